//! Columns for a terminal.

use std::fmt;

/// A longer cell pushes its own row out of line, and no other.
const WIDEST: usize = 60;

pub struct Table<const N: usize> {
    /// A heading that starts with `>` is over figures, which align to the right.
    headings: [&'static str; N],
    rows: Vec<[String; N]>,
}

impl<const N: usize> Table<N> {
    pub fn new(headings: [&'static str; N], rows: impl IntoIterator<Item = [String; N]>) -> Self {
        Self { headings, rows: rows.into_iter().collect() }
    }
}

impl<const N: usize> fmt::Display for Table<N> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let headings = self.headings.map(|heading| heading.trim_start_matches('>').to_owned());
        let rows = || [&headings].into_iter().chain(&self.rows);
        let width = |column: usize| rows().map(|row| row[column].chars().count()).filter(|it| *it <= WIDEST).max();
        let widths: [usize; N] = std::array::from_fn(|column| width(column).unwrap_or_default());
        rows().try_for_each(|row| {
            let cells = row.iter().zip(widths).zip(self.headings).map(|((cell, width), heading)| {
                if heading.starts_with('>') { format!("{cell:>width$}") } else { format!("{cell:width$}") }
            });
            writeln!(out, "{}", cells.collect::<Vec<_>>().join("  ").trim_end())
        })
    }
}
