//! Reads what only the text of a `CREATE TABLE` shows.

use txtrail_runtime::db::sqlite::{Token, tokens};
use txtrail_schemas::TableName;

use crate::translate::model::{Counter, Deferral, Table};

/// Begin the clauses of a column that the model has no place for.
const EXTRAS: [&str; 8] = ["CONSTRAINT", "PRIMARY", "UNIQUE", "CHECK", "COLLATE", "REFERENCES", "AS", "ON"];

/// A column or a constraint of the table.
pub(super) struct Item<'a> {
    pub words: Vec<Token<'a>>,
    /// Its text, from the comma or parenthesis before it.
    pub text: &'a str,
}

/// Cuts a declaration into its items, and returns them with the text from its closing parenthesis on.
pub(super) fn items(sql: &str) -> (Vec<Item<'_>>, &str) {
    let (all, mut items, mut depth, mut start) = (tokens(sql), Vec::new(), 0, 0);
    for (place, token) in all.iter().enumerate() {
        depth += i32::from(token.is("(")) - i32::from(token.is(")"));
        let closes = depth == 0 && token.is(")");
        if closes || depth == 1 && token.is(",") {
            items.push(Item { words: all[start + 1..place].to_vec(), text: &sql[all[start].at..all[place - 1].end()] });
        }
        if closes {
            return (items, &sql[token.at..]);
        } else if depth == 1 && token.is_any(&["(", ","]) {
            start = place;
        }
    }
    (items, "")
}

/// Completes a table that the pragmas have described, and adds to `others` what is not translated.
pub(super) fn complete(table: &mut Table, others: &mut Vec<(TableName, String)>) {
    let (items, _) = items(&table.declaration);
    let mut deferrals = Vec::new();
    for Item { words, .. } in &items {
        let follows = |place: usize, word| words.get(place + 1).is_some_and(|next: &Token| next.is(word));
        for (place, word) in words.iter().enumerate() {
            let rest = || &table.declaration[word.at..end_of_clause(&words[place..])];
            if word.is("CHECK") {
                others.push((table.name.clone(), rest().split_whitespace().collect::<Vec<_>>().join(" ")));
            } else if word.is("ON") && follows(place, "CONFLICT") {
                others.push((table.name.clone(), format!("ON CONFLICT after {}", words[0].text)));
            } else if word.is("REFERENCES") {
                deferrals.push(Deferral::Never);
            } else if word.is("INITIALLY") && follows(place, "DEFERRED") && place > 1 && !words[place - 2].is("NOT") {
                deferrals.last_mut().into_iter().for_each(|last| *last = Deferral::ByDefault);
            } else if word.is("AUTOINCREMENT") {
                let counted = table.columns.iter_mut().filter(|it| it.counter.is_some());
                counted.for_each(|column| column.counter = Some(Counter::Declared));
            }
        }
    }
    for (column, Item { words, .. }) in table.columns.iter_mut().zip(&items) {
        column.has_extras = words.iter().skip(1).any(|word| word.is_any(&EXTRAS));
    }
    table.foreign_keys.iter_mut().zip(deferrals).for_each(|(key, deferral)| key.deferral = deferral);
    table.foreign_keys.iter_mut().for_each(|key| key.name.clear());
    table.indexes.iter_mut().filter(|it| it.name.starts_with("sqlite_")).for_each(|index| index.name.clear());
}

/// Finds where the parentheses after the first word end.
fn end_of_clause(words: &[Token]) -> usize {
    let mut depth = 0;
    let closes = |word: &&Token| {
        depth += i32::from(word.is("(")) - i32::from(word.is(")"));
        depth == 0 && word.is(")")
    };
    words.iter().find(closes).or(words.last()).map_or(0, Token::end)
}
