//! Creates and alters history tables.

use txtrail_runtime::config::{self, OutputKind};
use txtrail_schemas::{Column, TableName};

use super::columns;
use crate::destination::Flow;
use crate::plan::columns::Role;
use crate::plan::history::{admit_names, headers};
use crate::plan::schema::history::{self, Follows};
use crate::plan::{Catalog, Ddl, HistoryLayout, SourceKey, TableRecord, TargetTable, admit_inserts};
use crate::sql::tenants;
use crate::sql::transaction::Transaction;

/// Creates one history table, if the sink writes it and it is missing. Returns its name.
pub(super) async fn create_missing(
    transaction: &mut Transaction,
    catalog: &Catalog,
    record: &mut TableRecord,
    output: OutputKind,
) -> Flow<Option<TableName>> {
    let (definition, settings, naming) = (&record.definition, catalog.settings(), &transaction.dialect().naming);
    if !catalog.wants(definition, output) {
        return Ok(None);
    }
    let slot = match output {
        OutputKind::Ct => &mut record.ct,
        OutputKind::Versions => &mut record.versions,
        _ => &mut record.acd,
    };
    let headers = headers(settings, naming, output);
    admit_names(naming, &headers, definition)?;
    let name = slot.as_ref().map_or_else(|| definition.output_name(naming, settings, output), |it| it.name.clone());
    if transaction.inspect(&name).await?.is_some() {
        return Ok(Some(name));
    }
    if slot.is_some() {
        transaction.event("gap", definition, &format!("the history table {name} was missing, and was created again"));
    }
    for step in history::create(&headers, definition, output) {
        transaction.alter(&name, &definition.with_types(step, Role::History)).await?;
    }
    let columns = definition.columns.iter().map(|column| Column { fill: None, ..column.clone() }).collect();
    let types = Some(definition.types(Role::History));
    *slot = Some(TargetTable { name: name.clone(), columns, types, created: true, ..TargetTable::default() });
    Ok(Some(name))
}

/// Brings one history table in step with the record's definition, and lays it out, if the sink writes it.
pub(super) async fn open(
    transaction: &mut Transaction,
    catalog: &Catalog,
    record: &mut TableRecord,
    output: OutputKind,
) -> Flow<Option<HistoryLayout>> {
    let Some(name) = create_missing(transaction, catalog, record, output).await? else { return Ok(None) };
    let (definition, settings, naming) = (&record.definition, catalog.settings(), &transaction.dialect().naming);
    let (slot, adds, alters) = match output {
        OutputKind::Ct => (&mut record.ct, settings.ct.ddl, config::Ddl::Apply),
        OutputKind::Versions => (&mut record.versions, config::Ddl::Apply, config::Ddl::Apply),
        _ => (&mut record.acd, settings.acd.ddl, settings.acd.ddl),
    };
    let (headers, max_bytes) = (headers(settings, naming, output), naming.max_bytes);
    let mut structure = transaction.structure(&name).await?;
    admit_inserts(&name, &structure)?;
    if output == OutputKind::Ct && structure.has_invisible_key() {
        let head = &transaction.checkpoint().head;
        record.shifted_masks_end.get_or_insert((head.clock_micros, head.change));
    }
    let (key, is_shared) = (SourceKey::of(definition), settings.has_constants());
    if (is_shared || output == OutputKind::Versions) && slot.is_none() {
        transaction.admit_sharing(settings, &name).await?;
        if is_shared && transaction.target().is_made_by_txtrail(&name).await? {
            // MySQL keeps a table whose transaction was undone, and that may have been before its index was made.
            for step in history::create(&headers, definition, output).iter().skip(1) {
                transaction.alter(&name, step).await?;
            }
            *slot = Some(TargetTable { name: name.clone(), created: true, ..TargetTable::default() });
        }
    }
    let table =
        slot.get_or_insert_with(|| TargetTable { name: name.clone(), key: key.clone(), ..TargetTable::default() });
    let follows = Follows { adds: adds == config::Ddl::Apply, alters: alters == config::Ddl::Apply, is_shared };
    let columns_before = table.columns.len();
    let lacking = headers.iter().filter(|it| structure.column(&it.name).is_none());
    let mut steps: Vec<_> = lacking.cloned().map(Ddl::AddColumn).collect();
    steps.extend(history::steps(table, definition, &structure, follows, max_bytes));
    if output == OutputKind::Acd && table.key != key {
        table.key = key;
        let names = definition.key_columns().map(|column| Some(table.column(column.id)?.name.clone()));
        steps.extend(names.collect::<Option<Vec<_>>>().filter(|names| !names.is_empty()).map(Ddl::AddIndex));
    }
    let steps = columns::adjust_steps(transaction, settings, (table, Role::History), definition, steps).await?;
    for step in &steps {
        transaction.alter(&name, step).await?;
    }
    let mut has_other_columns = steps.iter().any(|step| !matches!(step, Ddl::AddIndex(_)));
    if is_shared && follows.alters && table.columns.len() != columns_before {
        has_other_columns |= tenants::widen(transaction, table, definition).await?;
    }
    if columns::retype(transaction, (table, Role::History), definition).await? || has_other_columns {
        structure = transaction.structure(&name).await?;
    }
    let structure = columns::with_adapters(transaction.target(), settings, definition, &table.columns, structure);
    Ok(Some(HistoryLayout::new(&headers, definition, table, &structure)?))
}
