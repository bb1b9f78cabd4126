//! The examples in the README and the docs.

/// The language and the text of each fenced block of a page. There must be one.
pub fn blocks(page: &str) -> Vec<(&str, &str)> {
    let blocks: Vec<_> = page.split("```").skip(1).step_by(2).map(|block| block.split_once('\n').unwrap()).collect();
    assert!(!blocks.is_empty(), "the page has no examples");
    blocks
}

/// The text of each block in `language`. There must be one.
pub fn examples<'a>(page: &'a str, language: &str) -> Vec<&'a str> {
    let examples: Vec<_> = blocks(page).into_iter().filter(|(it, _)| *it == language).map(|(_, text)| text).collect();
    assert!(!examples.is_empty(), "the page has no {language} example");
    examples
}
