//! Guessing what a mistyped name was meant to be.

use super::printable;

/// The candidate that `text` is most likely a slip for.
pub fn did_you_mean<'a>(text: &str, candidates: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    const LONGEST: usize = 200;
    if text.is_empty() || text.len() > LONGEST {
        return None;
    }
    let text = text.to_lowercase();
    let distance = |candidate: &'a str| {
        let lower = candidate.to_lowercase();
        let extends = text.len().min(lower.len()) >= 3 && (lower.starts_with(&text) || text.starts_with(&lower));
        let distance = strsim::osa_distance(&text, &lower);
        (distance <= text.len().max(lower.len()) / 3 || extends).then_some((distance, candidate))
    };
    let near = candidates.into_iter().filter(|candidate| candidate.len() <= LONGEST).filter_map(distance);
    near.min_by_key(|(distance, _)| *distance).map(|(_, candidate)| candidate)
}

/// A question to end a message with, or nothing.
pub fn hint<'a>(text: &str, candidates: impl IntoIterator<Item = &'a str>) -> String {
    did_you_mean(text, candidates).map_or(String::new(), |near| format!("; did you mean `{}`?", printable(near)))
}
