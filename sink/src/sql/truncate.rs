//! Empties replicas, and records that in their history.

use txtrail_runtime::config::{AcdTruncate, OnError, OnTruncate, OutputKind};
use txtrail_runtime::{Error, ErrorKind, Result};
use txtrail_schemas::{Definition, cells};

use super::driver::SqlWrite;
use super::writer::Writer;
use crate::destination::Flow;
use crate::plan::history::acd;
use crate::plan::{AcdTable, Entry, Layout, RowCopy, refusal};

/// Applies the tables of one TRUNCATE together.
pub(super) async fn truncate(writer: &mut Writer, entries: &[Entry]) -> Flow {
    writer.open_for(entries).await?;
    let (Writer { transaction, tables, parking }, mut in_acd) = (&mut *writer, Vec::new());
    let (settings, mut names, mut row_by_row) = (tables.settings().clone(), Vec::new(), false);
    for entry in entries {
        transaction.move_to(entry.seq());
        // The versions take a shadow's rows for the source's.
        let is_emptied = |layout: &&Layout| {
            settings.on_truncate == OnTruncate::Truncate || layout.loading && settings.writes(OutputKind::Versions)
        };
        let Some(layout) = tables.layout_for(&entry.change).filter(is_emptied) else { continue };
        let definition = &tables.catalog().get(entry.change.table)?.definition;
        let acd = tables.open_tables()[&definition.id].acd.as_ref();
        if let Some(acd) = acd.filter(|_| !layout.loading && settings.acd.truncate == AcdTruncate::Deletes) {
            write_deletes(transaction.target(), definition, layout, acd, entry).await?;
            in_acd.push(entry.number);
        }
        parking.discard(transaction, definition, "a truncate");
        names.push(layout.insert.table.clone());
        row_by_row |= !layout.plain;
    }
    // They are sent apart only to find which of them the target refuses.
    if !names.is_empty() && entries.iter().all(|entry| writer.history_refusal(entry).is_none()) {
        let history = writer.plan_history(entries, &in_acd);
        let both = async |target: &mut dyn SqlWrite| target.write_and_truncate(&history, &names, row_by_row).await;
        if writer.transaction.attempt(both).await?.is_ok() {
            return Ok(());
        }
    }
    write_history(writer, entries, &in_acd).await?;
    if names.is_empty() {
        return Ok(());
    }
    let outcome = writer.transaction.attempt(async |target| target.truncate(&names, row_by_row).await).await?;
    let Err(error) = outcome else { return Ok(()) };
    for entry in entries {
        let refusal = refusal(writer.tables.catalog(), entry, "apply", &error);
        if settings.on_error == OnError::Stop || !error.is_about_data() {
            return Err(refusal
                .help("mend the target's table and start again, or set on_truncate = \"ignore\"")
                .into());
        }
        writer.loads().suspend(entry.change.table, &refusal.summary()).await?;
    }
    Ok(())
}

/// Writes the truncates' own history rows. Unless `on_error` is "stop", it parks those that are refused.
async fn write_history(writer: &mut Writer, entries: &[Entry], in_acd: &[u64]) -> Result<()> {
    if writer.tables.settings().on_error == OnError::Stop {
        let history = writer.plan_history(entries, in_acd);
        return writer.transaction.target().write(&history).await;
    }
    for entry in entries {
        let outcome = match writer.history_refusal(entry) {
            Some(why) => Err(Error::new(ErrorKind::Refused, why)),
            None => writer.transaction.try_write(&writer.plan_history(std::slice::from_ref(entry), in_acd)).await?,
        };
        if let Err(error) = outcome {
            writer.park_history(entry, &error, false).await?;
        }
    }
    Ok(())
}

/// Writes a `D` row into the ACD table for each row of the replica.
async fn write_deletes(
    target: &mut dyn SqlWrite,
    definition: &Definition,
    replica: &Layout,
    table: &AcdTable,
    entry: &Entry,
) -> Result<()> {
    let (mut headers, insert) = (Vec::new(), &table.layout.insert);
    acd::put_headers(entry, "D", &mut headers);
    let constants: Vec<_> = insert.set.iter().zip(cells(&headers).map(|(value, _)| value)).collect();
    let stored = (0..table.layout.positions.len()).filter(|&place| table.layout.positions[place].is_some());
    let named = insert.set[constants.len()..].iter().zip(stored).filter(|(_, place)| table.names_row_by(*place));
    let columns = named.map(|(field, place)| (field, &*definition.columns[place].name)).collect();
    target
        .copy_rows(&RowCopy {
            from: &replica.insert.table,
            to: &insert.table,
            constants,
            columns,
            scope: Default::default(),
        })
        .await
}
