//! Cuts the texts of events that may quote a row's values.

use txtrail_runtime::Result;

use super::lives::{Key, Lives};
use super::subject::Subject;
use crate::plan::ChangeSeq;

/// Stands where a text was cut.
pub(crate) const ERASED: &str = "[erased]";
/// Only these name a row, or repeat what a target has said.
const QUOTING_KINDS: [&str; 3] = ["park", "suspend", "repair"];
/// A message shows this much of a value.
const SHOWN_CHARACTERS: usize = 60;

pub(crate) struct Quotes<'a> {
    subject: &'a Subject<'a>,
    lives: &'a Lives,
    table_names: Vec<String>,
}

impl<'a> Quotes<'a> {
    pub(crate) fn new(subject: &'a Subject<'a>, lives: &'a Lives) -> Self {
        Self { subject, lives, table_names: subject.renames.table_names().iter().map(ToString::to_string).collect() }
    }

    /// Takes an event's kind, `change_seq`, table and detail, and returns what is to be left of the detail, if not all.
    pub(crate) fn cut(&self, [kind, seq, table, detail]: &[String; 4]) -> Result<Option<String>> {
        if !QUOTING_KINDS.contains(&&**kind) || !self.table_names.contains(table) || detail.ends_with(ERASED) {
            return Ok(None);
        }
        let number = ChangeSeq::stored(seq)?.number;
        let named = self.lives.keys_at(number)?.iter().find_map(|key| end_of_key(detail, key));
        let kept = match (named, self.subject.definition().key.is_empty()) {
            (Some(end), false) => Some(end).filter(|end| *end < detail.len()),
            // A row that has no key is named by its values.
            (Some(_), true) => detail.find('('),
            (None, _) if kind == "suspend" && !detail.contains(" = ") => detail.find(['"', '\'', '(']),
            (None, true) if self.lives.has_change(number)? => detail.find('('),
            (None, _) => None,
        };
        Ok(kept.map(|end| format!("{} {ERASED}", detail[..end].trim_end())))
    }
}

/// Finds where a text has finished naming this key, whatever its columns were called then.
fn end_of_key(text: &str, key: &Key) -> Option<usize> {
    key.iter().try_fold(0, |from, value| {
        let named = format!(" = {value:.SHOWN_CHARACTERS$}");
        let ends = text[from..].match_indices(&named).map(|(at, _)| from + at + named.len());
        ends.into_iter().find(|&end| text[end..].starts_with([',', ')'])).map(|end| end + 1)
    })
}
