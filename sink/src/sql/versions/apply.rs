//! Sends the writes of versions tables, and does what `on_error` says about the rows that the target refuses.

use txtrail_runtime::config::OnError;
use txtrail_runtime::{Error, ErrorKind};
use txtrail_schemas::{TableId, cells};

use crate::destination::Flow;
use crate::plan::versions::VersionsState;
use crate::plan::{Write, reload_advice};
use crate::sql::loosen;
use crate::sql::writer::Writer;

pub(super) async fn write(writer: &mut Writer, mut tables: Vec<(TableId, Vec<Write>)>) -> Flow {
    let catalog = writer.tables.catalog();
    tables.retain(|(table, _)| catalog.find(*table).is_some_and(|it| it.versioning.state != VersionsState::Suspended));
    let owners: Vec<_> = tables.iter().flat_map(|(table, writes)| writes.iter().map(|_| *table)).collect();
    let writes: Vec<_> = tables.into_iter().flat_map(|(_, writes)| writes).collect();
    if writer.transaction.try_write(&writes).await?.is_ok() {
        return Ok(());
    }
    Box::pin(isolate(writer, owners.into_iter().zip(writes).rev().collect())).await
}

/// Sends the writes, last first, and halves each that is refused until it has the row at fault.
async fn isolate(writer: &mut Writer, mut rest: Vec<(TableId, Write)>) -> Flow {
    let mut lacking = Vec::new();
    while let Some((table, write)) = rest.pop() {
        let Err(mut error) = writer.transaction.try_write(std::slice::from_ref(&write)).await? else { continue };
        if write.rows > 1 {
            rest.extend(write.into_halves().into_iter().rev().map(|half| (table, half)));
            continue;
        }
        let values = write.statement.fields().zip(cells(&write.values).map(|(value, _)| value));
        if loosen::unround(&mut writer.transaction, &write.statement.table, values).await? {
            writer.tables.close(|it| it == table);
            let Err(again) = writer.transaction.try_write(std::slice::from_ref(&write)).await? else { continue };
            error = again;
        }
        match writer.tables.settings().on_error {
            OnError::Stop => {
                let refusal = Error::new(ErrorKind::Refused, format!("cannot write to {}", write.statement.table))
                    .detail(format!("the target refused it: {}", error.summary()));
                return Err(refusal.help("mend the history table and start again, or set on_error = \"park\"").into());
            }
            OnError::Suspend => {
                super::suspend(writer, table, &error.summary()).await?;
                rest.retain(|(other, _)| *other != table);
            }
            OnError::Park if lacking.contains(&table) => {}
            OnError::Park => {
                lacking.push(table);
                tracing::warn!("{} has refused a row: {}", write.statement.table, error.summary());
                note_gap(writer, table, "the target has refused a version").await?;
            }
        }
    }
    Ok(())
}

/// Records that a table's versions lack a state of some row, unless they have been incomplete since its last load.
pub(super) async fn note_gap(Writer { transaction, tables, .. }: &mut Writer, table: TableId, why: &str) -> Flow {
    let mut record = tables.catalog().get(table)?.clone();
    if record.versioning.has_open_period() {
        let name = record.definition.table_name();
        record.versioning.end_period(transaction.checkpoint().head.clock_micros);
        tracing::warn!(help = reload_advice(tables.settings(), &name), "the versions of {name} lack a row: {why}");
        transaction.event("versions_gap", &record.definition, why);
    }
    Ok(tables.save(transaction, record).await?)
}
