//! Cuts the rows of `events` that may quote a row's values.

use txtrail_runtime::Result;
use txtrail_schemas::{Row, Value};

use super::lives::{Key, Lives};
use super::subject::Subject;
use crate::plan::{Action, ChangeSeq, Expect, Write};
use crate::sql::driver::SqlRead;
use crate::sql::parking::ERASED;
use crate::sql::store::{Store, text_at};

/// Only these name a row, or repeat what a target has said.
const QUOTING_KINDS: [&str; 3] = ["park", "suspend", "repair"];
/// A message shows this much of a value.
const SHOWN_CHARACTERS: usize = 60;

/// Makes the write that cuts them. Each of its rows is one event.
pub(super) async fn plan(
    target: &mut dyn SqlRead,
    store: &Store,
    subject: &Subject<'_>,
    lives: &Lives,
) -> Result<Write> {
    let (own, by) = (store.events(), ["kind", "change_seq", "table_name", "detail"]);
    let (wanted, statement) = (own.fields(&by), own.statement(Action::Update(Expect::Any), &by, &["detail"]));
    let (mut all, names) = (Write::new(&statement), subject.renames.table_names());
    let names: Vec<_> = names.iter().map(ToString::to_string).collect();
    let mut add = |row: &[u8]| {
        let row = Row::from_encoded(row.to_vec());
        let [kind, seq, table, detail] = [0, 1, 2, 3].map(|place| text_at(&row, place));
        if !QUOTING_KINDS.contains(&&*kind) || !names.contains(&table) || detail.ends_with(ERASED) {
            return Ok(());
        }
        let number = ChangeSeq::stored(&seq)?.number;
        let named = lives.keys_at(number)?.iter().find_map(|key| end_of_key(&detail, key));
        let kept = match (named, subject.definition().key.is_empty()) {
            (Some(end), false) => Some(end).filter(|end| *end < detail.len()),
            // A row that has no key is named by its values.
            (Some(_), true) => detail.find('('),
            (None, _) if kind == "suspend" && !detail.contains(" = ") => detail.find(['"', '\'', '(']),
            (None, true) if lives.has_change(number)? => detail.find('('),
            (None, _) => None,
        };
        if let Some(end) = kept {
            let cut = format!("{} {ERASED}", detail[..end].trim_end());
            let write = own.write(&statement, row.values().chain([Value::text(&cut)]));
            all.add_row().extend(write.values);
        }
        Ok(())
    };
    target.scan(&own.query(&wanted, None), &mut add).await?;
    Ok(all)
}

/// Finds where a text has finished naming this key, whatever its columns were called then.
fn end_of_key(text: &str, key: &Key) -> Option<usize> {
    key.iter().try_fold(0, |from, value| {
        let named = format!(" = {value:.SHOWN_CHARACTERS$}");
        let ends = text[from..].match_indices(&named).map(|(at, _)| from + at + named.len());
        ends.into_iter().find(|&end| text[end..].starts_with([',', ')'])).map(|end| end + 1)
    })
}
