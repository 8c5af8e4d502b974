//! Loosens a column of the target that is stricter than the source's has turned out to be.
//!
//! A `NOT NULL` goes only if the source had it too, so one that a user added of their own accord keeps refusing rows. The
//! producer's note of such columns may come after the first NULL, which then proves just as well that the source has
//! dropped it.

use txtrail_runtime::config::OutputKind;
use txtrail_schemas::{Column, DataType, Definition, Kind, TableId, TableName, Value};

use super::transaction::Transaction;
use super::writer::Writer;
use crate::destination::Flow;
use crate::plan::{Ddl, Entry, Field, NewColumn, SourceType, Structure, TargetColumn};

/// Takes the ids of the columns that the source now has as `NOT NULL`, and lets the others be NULL in the replica.
pub(super) async fn follow_not_null(writer: &mut Writer, table: TableId, columns: Vec<i32>) -> Flow {
    let Writer { transaction, tables, .. } = writer;
    let Some(mut record) = tables.catalog().find(table).cloned() else { return Ok(()) };
    let mut freed = std::mem::replace(&mut record.not_null, columns);
    freed.retain(|id| !record.not_null.contains(id) && record.definition.column(*id).is_some());
    let is_due = !freed.is_empty() && tables.catalog().wants(&record.definition, OutputKind::Replica);
    if let Some(replica) = record.replica.as_ref().filter(|_| is_due) {
        let structure = transaction.inspect(&replica.name).await?.unwrap_or_default();
        let stored = freed.iter().filter_map(|id| structure.column(&replica.column(*id)?.name));
        for name in stored.filter(|it| it.not_null).map(|it| &it.name) {
            match transaction.try_alter(&replica.name, &Ddl::DropNotNull(name.clone())).await? {
                Ok(()) => transaction.event("schema", &record.definition, &format!("column {name} may now be NULL")),
                Err(error) => tracing::warn!("{name} stays NOT NULL in {}: {}", replica.name, error.summary()),
            }
        }
    }
    Ok(tables.save(transaction, record).await?)
}

/// Makes room for a change that its replica or shadow has refused, and tells whether it is worth another try.
pub(super) async fn for_replica(writer: &mut Writer, Entry { change, .. }: &Entry) -> Flow<bool> {
    let (record, Some(layout)) = (writer.tables.catalog().get(change.table)?, writer.tables.layout_for(change)) else {
        return Ok(false);
    };
    let values = || record.definition.columns.iter().zip(change.new.values());
    let is_null = |id: &i32| values().any(|(column, value)| column.id == *id && value == Value::Null);
    if !layout.loading && record.not_null.iter().any(is_null) {
        let kept = record.not_null.iter().copied().filter(|id| !is_null(id)).collect();
        return follow_not_null(writer, change.table, kept).await.map(|()| true);
    }
    let fields = (0..record.definition.columns.len()).map(|place| layout.field(place));
    let has_widened = unround(&mut writer.transaction, &layout.insert.table, fields.zip(change.new.values())).await?;
    writer.tables.close(|table| has_widened && table == change.table);
    Ok(has_widened)
}

/// Does the same for a change that a history table has refused.
pub(super) async fn for_history(writer: &mut Writer, Entry { change, .. }: &Entry) -> Flow<bool> {
    let (Writer { transaction, tables, .. }, mut has_widened) = (writer, false);
    let Some(open) = tables.open_tables().get(&change.table) else { return Ok(false) };
    for layout in open.ct.iter().map(|it| &it.layout).chain(open.acd.iter().map(|it| &it.layout)) {
        let fields = &layout.insert.set[layout.insert.set.len() - layout.positions.iter().flatten().count()..];
        for row in [&change.old, &change.new] {
            let stored = row.values().zip(&layout.positions).filter_map(|(value, position)| position.and(Some(value)));
            has_widened |= unround(transaction, &layout.insert.table, fields.iter().zip(stored)).await?;
        }
    }
    tables.close(|table| has_widened && table == change.table);
    Ok(has_widened)
}

/// Makes the step that gives a field's column this type of the source's engine.
fn retype(field: &Field, data_type: &DataType) -> Ddl {
    let data_type = field.values.of_same_engine(data_type);
    Ddl::Retype(NewColumn { data_type, ..NewColumn::own(&field.column.name, Kind::Text) })
}

/// Widens the columns that would round these values although they have the source's type, and tells whether any did.
pub(super) async fn unround(
    transaction: &mut Transaction,
    table: &TableName,
    values: impl Iterator<Item = (&Field, Value<'_>)>,
) -> Flow<bool> {
    let mut has_widened = false;
    for (field, value) in values {
        let Some(wider) = transaction.target().unrounded_type(field, Some(value)) else { continue };
        let (name, native) = (&field.column.name, &wider.native);
        tracing::warn!("{name} becomes {native} in {table}, since the source has values that its own type would round");
        has_widened |= transaction.try_alter(table, &retype(field, &wider)).await?.is_ok();
    }
    Ok(has_widened)
}

/// Widens a replica's columns as those of its shadow had to be, unless the user gave them other types.
pub(super) async fn like_shadow(
    transaction: &mut Transaction,
    replica: &TableName,
    shadow: &TableName,
    definition: &Definition,
) -> Flow {
    for Column { name, data_type, .. } in &definition.columns {
        let column = TargetColumn { name: name.clone(), native: data_type.native.clone(), ..TargetColumn::default() };
        let field = Field { column, values: SourceType::new(&definition.engine, data_type) };
        let Some(wider) = transaction.target().unrounded_type(&field, None) else { continue };
        let has = |structure: Structure, native: &str| structure.column(name).is_some_and(|it| it.native == native);
        if has(transaction.structure(shadow).await?, &wider.native)
            && has(transaction.structure(replica).await?, &data_type.native)
        {
            transaction.alter(replica, &retype(&field, &wider)).await?;
        }
    }
    Ok(())
}
