//! Turns a parser's complaint into a message with the line and the nearest valid spelling.
//!
//! The line itself is never shown, since it may hold a password.

use std::ops::Range;

use crate::Error;

pub(super) fn locate(error: Error, span: Option<Range<usize>>, text: &str, file: &str) -> Error {
    error.context(line(span, text, file))
}

pub(super) fn line(span: Option<Range<usize>>, text: &str, file: &str) -> String {
    match span.and_then(|span| text.get(..span.start)) {
        Some(before) => format!("{file}, line {}", before.matches('\n').count() + 1),
        None => file.into(),
    }
}

/// Text from a web page or a word processor has characters that only look like TOML's.
pub(super) fn name_lookalike(error: Error, span: Option<Range<usize>>, text: &str) -> Error {
    let Some((before, after)) = span.and_then(|span| text.split_at_checked(span.start)) else { return error };
    let line = before.rsplit('\n').take(1).chain(after.split('\n').take(1)).flat_map(str::chars);
    let lookalike = line.filter(|it| !it.is_ascii()).find_map(|it| match it {
        '‘' | '’' | '“' | '”' | '„' => Some("this line has typographic quotes; write \" in their place"),
        _ if it.is_whitespace() || it == '\u{200b}' => {
            Some("this line has a no-break or invisible space; type it again")
        }
        _ => None,
    });
    match lookalike {
        Some(help) if error.advice().is_none() => error.help(help),
        _ => error,
    }
}

pub(super) fn explain(message: &str) -> Error {
    let words: Vec<_> = message.split('`').skip(1).step_by(2).collect();
    match words.split_first() {
        _ if message.starts_with("invalid type: string") => {
            let expected = message.rsplit_once(", expected ").map_or("something else", |(_, expected)| expected);
            Error::config(format!("expected {}, not a string", expected.replace("struct ", "a section: ")))
        }
        Some((given, valid)) if message.starts_with("unknown ") => {
            let what = if message.starts_with("unknown field") { "key" } else { "value" };
            let shown = if given.contains("://") { "…" } else { given };
            Error::config(format!("unknown {what} `{shown}`")).help(suggest(given, valid))
        }
        Some((key, [])) if message.starts_with("missing field") => Error::config(format!("the key `{key}` is missing")),
        _ => Error::config(message.trim()),
    }
}

/// Tells whether one word may be a slip for the other.
pub fn is_near(given: &str, word: &str) -> bool {
    strsim::normalized_damerau_levenshtein(&given.to_lowercase(), &word.to_lowercase()) >= 0.7
}

/// Names the nearest of the `valid` words, or all of them if none is near.
pub fn suggest(given: &str, valid: &[&str]) -> String {
    let likeness = |word: &str| strsim::normalized_damerau_levenshtein(&given.to_lowercase(), &word.to_lowercase());
    match valid.iter().max_by(|a, b| likeness(a).total_cmp(&likeness(b))) {
        Some(nearest) if likeness(nearest) >= 0.5 => format!("did you mean `{nearest}`?"),
        _ => {
            let mut seen = std::collections::HashSet::new();
            let distinct = valid.iter().copied().filter(|word| seen.insert(*word));
            format!("choose from: {}", distinct.take(30).collect::<Vec<_>>().join(", "))
        }
    }
}
