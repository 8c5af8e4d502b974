//! Sets the target's sequences, in three round trips however many there are.
//!
//! A sequence that the target has taken further than the source is left alone, unless it cycles. So a cutover that is run
//! again after the application has started cannot have a number given out twice.

use std::collections::HashMap;

use futures_util::try_join;
use serde::Deserialize;
use txtrail_runtime::db::postgres::{Session, identifier, literal};
use txtrail_runtime::{Error, Finding, Result};

use super::runner::patiently;
use super::settings::Settings;

#[derive(Deserialize)]
struct Sequence {
    name: String,
    cycles: bool,
    ascends: bool,
    is_extensions: bool,
    is_readable: bool,
    is_writable: bool,
    owning_table: Option<String>,
}

#[derive(Deserialize)]
struct Position {
    last_value: i64,
    is_called: bool,
}

/// The source's sequences that a cutover has to set, and what keeps it from that.
#[derive(Default)]
pub(super) struct Survey {
    sequences: Vec<Sequence>,
    /// Those that the target lacks, or whose value the source's user may not read.
    pub lacking: Vec<Finding>,
    /// Those that the target's user may not set.
    pub forbidden: Vec<Finding>,
}

pub(super) async fn survey(source: &mut Session, target: &mut Session, settings: &Settings) -> Result<Survey> {
    let list = include_str!("sequences.sql");
    let (ours, theirs) = try_join!(source.records::<Sequence>(list), target.records::<Sequence>(list))?;
    let (theirs, mut survey) = (HashMap::<_, _>::from_iter(theirs.iter().map(|it| (&it.name, it))), Survey::default());
    let finding = |message, fix| Finding { message, fix: Some(fix) };
    let grant = |what: String, to: &Session| {
        format!("GRANT {what} TO {}, with USAGE on its schema", identifier(&to.backend.address.user))
    };
    for sequence in ours {
        let name = &sequence.name;
        let is_left_out = [name].into_iter().chain(&sequence.owning_table).any(|it| settings.excludes(it));
        match theirs.get(name) {
            Some(it) if sequence.is_readable && it.is_readable && it.is_writable => survey.sequences.push(sequence),
            _ if is_left_out || sequence.is_extensions => {}
            None => survey.lacking.push(finding(
                format!("the target lacks the sequence {name}"),
                "if `txtrail schema apply` does not add it, create it there, or add it to source.exclude".into(),
            )),
            Some(_) if !sequence.is_readable => survey.lacking.push(finding(
                format!("the source's user may not read the sequence {name}"),
                grant(format!("SELECT ON {name}"), source),
            )),
            Some(_) => survey.forbidden.push(finding(
                format!("the target's user may not set the sequence {name}"),
                grant(format!("SELECT, UPDATE ON {name}"), target),
            )),
        }
    }
    Ok(survey)
}

pub(super) async fn copy(source: &mut Session, target: &mut Session, settings: &Settings) -> Result<usize> {
    let Survey { sequences, lacking, forbidden } = survey(source, target, settings).await?;
    if let Some(Finding { message, fix }) = lacking.into_iter().chain(forbidden).next() {
        return Err(Error::stop(message).help(fix.unwrap_or_default()));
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
