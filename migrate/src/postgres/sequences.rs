//! Sets the target's sequences, in three round trips however many there are.
//!
//! A sequence that the target has taken further than the source is left alone, unless it cycles. So a cutover that is run
//! again after the application has started cannot have a number given out twice.

use std::collections::HashMap;

use futures_util::try_join;
use serde::Deserialize;
use txtrail_runtime::db::postgres::{Session, literal};
use txtrail_runtime::{Error, Result};

use super::runner::patiently;

#[derive(Deserialize)]
struct Sequence {
    name: String,
    cycles: bool,
    ascends: bool,
    is_extensions: bool,
    is_readable: bool,
}

#[derive(Deserialize)]
struct Position {
    last_value: i64,
    is_called: bool,
}

pub(super) async fn copy(source: &mut Session, target: &mut Session) -> Result<usize> {
    let list = include_str!("sequences.sql");
    let (mut sequences, theirs) = try_join!(source.records::<Sequence>(list), target.records::<Sequence>(list))?;
    let is_readable: HashMap<_, _> = theirs.iter().map(|it| (&it.name, it.is_readable)).collect();
    sequences.retain(|it| !it.is_extensions || it.is_readable && is_readable.get(&it.name) == Some(&true));
    // The plan has listed those that the user may not read.
    sequences.retain(|it| it.is_readable || is_readable.contains_key(&it.name));
    if let Some(lacking) = sequences.iter().find(|it| !is_readable.contains_key(&it.name)) {
        return Err(
            Error::stop(format!("the target lacks the sequence {}", lacking.name)).help("run `txtrail schema apply`")
        );
    }
    if sequences.is_empty() {
        return Ok(0);
    }
    let (wanted, present) =
        try_join!(positions(source, &sequences, "source"), positions(target, &sequences, "target"))?;
    let mut sql = String::new();
    for ((sequence, wanted), present) in sequences.iter().zip(wanted).zip(present) {
        let order = present.last_value.cmp(&wanted.last_value);
        let is_ahead = present.is_called && if sequence.ascends { order.is_ge() } else { order.is_le() };
        if sequence.cycles || !is_ahead {
            sql +=
                &format!("SELECT setval({}, '{}', {});", literal(&sequence.name), wanted.last_value, wanted.is_called);
        }
    }
    patiently(async || target.run(&sql).await).await.map_err(|it| it.context("cannot set the target's sequences"))?;
    Ok(sequences.len())
}

async fn positions(session: &mut Session, sequences: &[Sequence], role: &str) -> Result<Vec<Position>> {
    let sql: String = sequences.iter().map(|it| format!("SELECT last_value, is_called FROM {};", it.name)).collect();
    let read = async {
        let rows = patiently(async || session.rows(&sql).await).await?;
        let position = |row: &[Option<String>]| match row {
            [Some(value), Some(is_called)] => {
                Some(Position { last_value: value.parse().ok()?, is_called: is_called == "t" })
            }
            _ => None,
        };
        let positions: Vec<_> = rows.iter().filter_map(|row| position(row)).collect();
        Some(positions)
            .filter(|it| it.len() == sequences.len())
            .ok_or_else(|| Error::transient("they changed meanwhile"))
    };
    read.await.map_err(|error| error.context(format!("cannot read the {role}'s sequences")))
}
