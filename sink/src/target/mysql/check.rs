//! Looks at a MySQL or MariaDB target, and changes nothing.

use std::collections::BTreeSet;

use async_trait::async_trait;
use txtrail_runtime::mysql::{Address, require_privileges};
use txtrail_runtime::{Findings, Result};
use txtrail_schemas::{DataType, TableName};

use super::journal::Journal;
use super::types::{Types, is_text};
use super::{MySql, connect};
use crate::target::Examined;

const PRIVILEGES: [&str; 8] = ["SELECT", "INSERT", "UPDATE", "DELETE", "CREATE", "ALTER", "DROP", "INDEX"];

impl MySql {
    pub async fn examine(address: &Address) -> Result<Self> {
        let mut session = connect(address, true).await?;
        session.run("SET SESSION TRANSACTION READ ONLY").await?;
        Ok(Self {
            journal: Journal::new(&address.database, ["", ""], true),
            types: Types::read(&mut session).await?,
            folds_table_names: session.value("SELECT @@lower_case_table_names").await?.as_deref() != Some("0"),
            session,
            comment: String::new(),
            enforced: true,
            max_packet_bytes: 0,
            flushes: false,
            foreign_keys: Default::default(),
            tables: Default::default(),
            plans: Default::default(),
            transaction: Default::default(),
        })
    }
}

#[async_trait(?Send)]
impl Examined for MySql {
    async fn becomes_text(&mut self, data_type: &DataType) -> Result<bool> {
        Ok(is_text(&self.types.spell(data_type)))
    }

    async fn check_privileges(&mut self, tables: &[TableName], findings: &mut Findings) -> Result<()> {
        for schema in tables.iter().map(|table| &*table.schema).collect::<BTreeSet<_>>() {
            findings.passes(require_privileges(&mut self.session, Some(schema), &PRIVILEGES).await);
        }
        if self.session.value("SELECT @@read_only").await?.is_some_and(|it| it != "0" && it != "OFF") {
            findings.warn("the target is read-only to all but administrators", "SET GLOBAL read_only = OFF");
        }
        Ok(())
    }
}
