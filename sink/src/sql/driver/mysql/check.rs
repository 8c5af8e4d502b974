//! Looks at a MySQL or MariaDB target, and changes nothing.

use std::collections::BTreeSet;

use async_trait::async_trait;
use txtrail_runtime::db::mysql::{ColumnType, identifier, qualified, require_privileges};
use txtrail_runtime::{Findings, Result};
use txtrail_schemas::TableName;

use super::MySql;
use super::ddl::{fit_key_types, table_bodies};
use super::step::{OWN_INDEX, alter_table};
use super::types::{index_parts, is_text, off_row, without_width};
use crate::plan::{Ddl, NewColumn, SourceType, TargetColumn};
use crate::sql::driver::SqlCheck;

const PRIVILEGES: [&str; 8] = ["SELECT", "INSERT", "UPDATE", "DELETE", "CREATE", "ALTER", "DROP", "INDEX"];

#[async_trait(?Send)]
impl SqlCheck for MySql {
    async fn becomes_text(&mut self, data_type: &SourceType) -> Result<bool> {
        Ok(is_text(&self.types.spell(data_type)))
    }

    async fn is_as_made(&mut self, column: &TargetColumn, data_type: &SourceType) -> Result<bool> {
        let Some(found) = ColumnType::parse(&column.native) else { return Ok(true) };
        let wanted = without_width(self.types.spell(data_type));
        // The server fills in the lengths that were left out.
        let fits = |it: &ColumnType| {
            (&it.base, it.unsigned) == (&found.base, found.unsigned)
                && (it.numbers.is_empty() || it.numbers == found.numbers)
        };
        Ok(fits(&wanted) || fits(&off_row(&wanted)))
    }

    async fn column_types(
        &mut self,
        columns: &[NewColumn],
        key: &[String],
        deferrable: bool,
    ) -> Result<Vec<[String; 2]>> {
        let mut types: Vec<_> = columns.iter().map(|column| self.types.spell(&column.data_type)).collect();
        if !deferrable {
            fit_key_types(&mut types, columns, key);
        }
        let spell = |(column, stored): (&NewColumn, &ColumnType)| {
            [stored.to_string(), if key.contains(&column.name) { stored.clone() } else { off_row(stored) }.to_string()]
        };
        Ok(columns.iter().zip(&types).map(spell).collect())
    }

    async fn creation(&mut self, table: &TableName, steps: &[Ddl]) -> Result<Vec<String>> {
        let [Ddl::Create { columns, key, deferrable }, rest @ ..] = steps else { return Ok(Vec::new()) };
        let elsewhere = table.schema != self.connection().session().backend.address.database;
        let schema = elsewhere.then(|| format!("CREATE DATABASE IF NOT EXISTS {}", identifier(&table.schema)));
        let [body, _] = table_bodies(&self.types, &self.policy, columns, key, *deferrable);
        let indexes = rest.iter().filter_map(|step| {
            let Ddl::AddIndex(names) = step else { return None };
            let by = names.iter().filter_map(|name| columns.iter().find(|column| column.name == *name));
            let types: Vec<_> = by.map(|column| (&*column.name, self.types.spell(&column.data_type))).collect();
            let parts = index_parts(&types.iter().map(|(name, stored)| (*name, stored)).collect::<Vec<_>>());
            Some(alter_table(table, &format!("ADD INDEX {OWN_INDEX}index ({parts})")))
        });
        Ok(schema.into_iter().chain([format!("CREATE TABLE {} {body}", qualified(table))]).chain(indexes).collect())
    }

    async fn check_privileges(&mut self, tables: &[TableName], findings: &mut Findings) -> Result<()> {
        for schema in tables.iter().map(|table| &*table.schema).collect::<BTreeSet<_>>() {
            findings.passes(require_privileges(self.connection().session(), Some(schema), &PRIVILEGES).await);
        }
        if self.connection().session().value("SELECT @@read_only").await?.is_some_and(|it| it != "0" && it != "OFF") {
            findings.warn("the target is read-only to all but administrators", "SET GLOBAL read_only = OFF");
        }
        Ok(())
    }
}
