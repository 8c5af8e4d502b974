//! Deletes the days of history that `keep` has no more use for. A day's files go whole, and no row is read.

use iceberg::spec::{DataFile, Literal, PrimitiveLiteral, Transform};
use txtrail_iceberg::MAIN;
use txtrail_runtime::config::{OutputKind, Period};
use txtrail_runtime::{Result, now_micros};
use txtrail_schemas::TableName;

use super::events;
use super::own_tables::OwnTable;
use super::tables::{Slot, append_only};
use super::writer::Writer;
use crate::plan::ChangeSeq;
use crate::query::{admit_keeps, keep_of, utc};

const DAY_MICROS: i64 = 86_400_000_000;
/// The note that has the first days that were kept when all tables were last looked at.
const KEPT_KEY: &str = "sink/kept/1";

/// Returns the first day that has a moment within the period.
fn first_day(keep: Period, now: i64) -> i64 {
    (now - keep.0.as_micros().min(now as u128) as i64) / DAY_MICROS
}

/// Looks at the history tables that are open, and at all others if a day has become due since it last did.
pub(super) async fn purge(writer: &mut Writer) -> Result<()> {
    let (settings, past, now) = (writer.settings(), events::past(writer).await?, now_micros());
    if writer.catalog.records().next().is_none() {
        return Ok(());
    } else if let Err(error) = admit_keeps(&settings, &past, writer.catalog.records()) {
        tracing::warn!(help = error.advice(), "{}", error.summary());
        return Ok(());
    }
    let (mut due, mut acd_days) = (Vec::new(), Vec::new());
    for record in writer.catalog.records() {
        for (output, table) in [(OutputKind::Ct, &record.ct), (OutputKind::Acd, &record.acd)] {
            let Some(table) = table else { continue };
            let day = keep_of(&settings, &past, record, output).map(|keep| first_day(keep, now));
            due.extend(day.map(|day| (day, table.name.clone(), record.definition.table_name())));
            acd_days.extend((output == OutputKind::Acd).then_some(day));
        }
    }
    due.sort();
    let days = txtrail_runtime::config::short_hash(&format!("{due:?}"));
    let opens_all = writer.note(KEPT_KEY) != Some(&days);
    for (day, name, source) in due {
        let slot = match opens_all {
            true => writer.tables.open(&name, MAIN, append_only).await?,
            false => writer.tables.slot(&name, MAIN),
        };
        let Some(slot) = slot else { continue };
        delete_days(writer, slot, day, Some(&source)).await?;
    }
    // A transaction stays for as long as any ACD table may have one of its rows.
    if let Some(Some(day)) = acd_days.into_iter().min()
        && let Some(slot) = OwnTable::Transactions.open(writer).await?
    {
        delete_days(writer, slot, day, None).await?;
    }
    if opens_all {
        writer.set_note(KEPT_KEY, Some(days));
    }
    Ok(())
}

async fn delete_days(writer: &mut Writer, slot: Slot, first_day: i64, source: Option<&TableName>) -> Result<()> {
    let table = writer.tables.edit(slot).await?;
    let mut specs = table.loaded().metadata.partition_specs_iter();
    if !specs.all(|spec| matches!(spec.fields(), [only] if only.transform == Transform::Day)) {
        return Ok(());
    }
    drop(specs);
    let is_older = |file: &DataFile| {
        let day = file.partition().iter().next().flatten();
        matches!(day, Some(Literal::Primitive(PrimitiveLiteral::Int(day))) if i64::from(*day) < first_day)
    };
    let (rows, micros) = (table.remove_files(&is_older).await?, first_day * DAY_MICROS);
    if rows > 0 {
        let detail = format!("{rows} rows of {} from before {} UTC are deleted", table.loaded().name, utc(micros));
        writer.own_rows.add_event(&writer.target, "purge", source, ChangeSeq::new(micros, 0), &detail);
        (writer.backlog.has_work, writer.backlog.is_awaited) = (true, true);
    }
    Ok(())
}
