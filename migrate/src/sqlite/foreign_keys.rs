//! Takes the foreign keys out of a `CREATE TABLE`.

use std::ops::Range;

use txtrail_runtime::db::sqlite::{Token, tokens};

pub(super) fn without_foreign_keys(sql: &str) -> String {
    let mut sql = sql.to_owned();
    while let Some(key) = first_key(&tokens(&sql)) {
        sql.replace_range(key, " ");
    }
    sql
}

/// Finds the text of the first foreign key, be it a column's or the table's. `REFERENCES` can be no name without quotes.
fn first_key(words: &[Token]) -> Option<Range<usize>> {
    let is = |at: usize, word: &str| words.get(at).is_some_and(|it| it.is(word));
    let references = words.iter().position(|it| it.is("REFERENCES"))?;
    let open = words[..references].iter().rposition(|it| it.is("("))?;
    let is_tables = is(references - 1, ")") && open >= 2 && is(open - 2, "FOREIGN") && is(open - 1, "KEY");
    let mut start = if is_tables { open - 2 } else { references };
    if start >= 2 && is(start - 2, "CONSTRAINT") {
        start -= 2;
    }
    let mut end = references + 2;
    if is(end, "(") {
        end += words[end..].iter().position(|it| it.is(")"))? + 1;
    }
    loop {
        end += match () {
            () if is(end, "ON") && (is(end + 2, "SET") || is(end + 2, "NO")) => 4,
            () if is(end, "ON") => 3,
            () if is(end, "MATCH") || is(end, "INITIALLY") || is(end, "NOT") && is(end + 1, "DEFERRABLE") => 2,
            () if is(end, "DEFERRABLE") => 1,
            () => break,
        };
    }
    // A table's constraints need no commas between them.
    if is_tables && is(start.checked_sub(1)?, ",") && (is(end, ",") || is(end, ")")) {
        start -= 1;
    }
    Some(words[start].at..words.get(end - 1)?.end())
}
