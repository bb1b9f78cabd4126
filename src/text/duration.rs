//! Durations as people type them.

use std::time::Duration;

use super::{clip, printable};

/// Reads `250ms`, `90s`, `1h 30m` or `2d`. A day is 24 hours.
pub fn parse_duration(text: &str) -> Result<Duration, String> {
    let exact = |span: jiff::Span| span.to_duration(jiff::SpanRelativeTo::days_are_24_hours()).ok();
    let duration = text.trim().parse().ok().and_then(exact).and_then(|signed| Duration::try_from(signed).ok());
    duration
        .ok_or_else(|| format!("expected a duration such as 30s, 10m or 2d, found `{}`", printable(&clip(text, 60))))
}

/// Prints what [`parse_duration`] reads.
pub fn show_duration(duration: Duration) -> String {
    format!("{:#}", jiff::SignedDuration::try_from(duration).unwrap_or(jiff::SignedDuration::MAX))
}
