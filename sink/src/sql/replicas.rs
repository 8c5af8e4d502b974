//! Says which names and types the sink gives a source's tables, for whoever creates the replicas ahead of it.

use std::collections::HashMap;

use txtrail_runtime::config::{OutputKind, SinkConfig, Unfit};
use txtrail_runtime::db::sqlite;
use txtrail_runtime::{Findings, Result};
use txtrail_schemas::{Column, Definition, Kind, TableName};

use super::database::Database;
use super::store::Store;
use super::tables::columns::admit_types;
use crate::plan::columns::{Role, identifies_rows};
use crate::plan::schema::replica;
use crate::plan::{Catalog, Ddl, ReplicaState, TableRecord, TargetDefinition};

/// A replica as the sink would create it for a source of another engine.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Replica {
    pub source: TableName,
    pub name: TableName,
    pub columns: Vec<ReplicaColumn>,
    /// The key's columns, by their names in the target.
    pub key: Vec<String>,
    /// Two rows may share the key for a moment.
    pub key_deferrable: bool,
    /// The sink has met the table, and follows the changes to its columns.
    pub is_followed: bool,
    /// The sink has created it.
    pub is_created: bool,
}

#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct ReplicaColumn {
    pub source: String,
    pub name: String,
    /// Its type, in the target's words.
    pub native: String,
    /// The type that it gets in a row that would otherwise be too long for the target.
    pub off_row: String,
    /// A column rule may turn some of its values into NULL.
    pub gets_nulls: bool,
}

/// Describes the replica of each table that the sink takes. It asks the target nothing about any one table.
pub(crate) async fn replicas(database: &Database, tables: Vec<Definition>) -> Result<Vec<Replica>> {
    let (mut target, settings) = (database.examine(&mut Findings::default()).await?, database.settings());
    admit_types(&mut *target, settings).await?;
    let records = Store::find_records(&mut *target, database.owner()).await?;
    let current = records.iter().filter(|it| it.state != ReplicaState::Retired);
    let known: HashMap<_, _> = current.map(|it| (it.definition.table_name(), it)).collect();
    let (mut catalog, mut replicas) = (Catalog::new(settings.clone(), records.clone()), Vec::new());
    for (source, unused_id) in tables.into_iter().filter(|it| settings.takes(&it.table_name())).zip(i64::MIN..) {
        let record = known.get(&source.table_name()).copied();
        let source = Definition { id: record.map_or(unused_id, |it| it.definition.id), ..source };
        let table = catalog.map(&target.dialect().naming, source, record)?;
        let Ddl::Create { columns, key, deferrable } = table.with_types(replica::create(&table, false), Role::Replica)
        else {
            continue;
        };
        let types = target.column_types(&columns, &key, deferrable).await?;
        let describe = |((source, column), [native, off_row]): ((&Column, &Column), [String; 2])| ReplicaColumn {
            source: source.name.clone(),
            name: column.name.clone(),
            native,
            off_row,
            gets_nulls: gets_nulls(settings, &table, source, target.dialect().engine),
        };
        replicas.push(Replica {
            source: table.table_name(),
            name: table.output_name(&target.dialect().naming, settings, OutputKind::Replica),
            columns: table.source().columns.iter().zip(&table.columns).zip(types).map(describe).collect(),
            key,
            key_deferrable: deferrable,
            is_followed: record.is_some(),
            is_created: record.and_then(|it| it.replica.as_ref()).is_some_and(|it| it.created),
        });
        if record.is_none() {
            catalog.set(unused_id, Some(TableRecord { state: ReplicaState::Planned, ..TableRecord::new(table) }));
        }
    }
    Ok(replicas)
}

fn gets_nulls(settings: &SinkConfig, table: &TargetDefinition, column: &Column, target_engine: &str) -> bool {
    let kind = column.data_type.kind;
    let is_exact = kind.is_integer() || kind.is_binary() || matches!(kind, Kind::Boolean | Kind::Uuid | Kind::Enum);
    // SQLite lets any value into any column, as a source and as a target.
    let always_fits = target_engine == sqlite::ENGINE || is_exact && table.engine != sqlite::ENGINE;
    table.unfit(settings, column.id) == Some(Unfit::Null)
        && !identifies_rows(table.source(), column)
        && (table.has_own_type(column.id) || !always_fits)
}
