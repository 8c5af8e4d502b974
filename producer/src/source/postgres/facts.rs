//! What PostgreSQL's catalog says of a table, whether read now or written into the log by the event trigger.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use txtrail_runtime::Result;
use txtrail_runtime::db::postgres::Session;
use txtrail_schemas::TableName;

use super::pgoutput::{Oid, Relation};

pub(crate) const DESCRIBE: &str = include_str!("describe.sql");

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Facts {
    pub oid: Oid,
    pub schema: String,
    pub name: String,
    pub partitioned: bool,
    /// The highest column number ever used.
    pub last_number: i16,
    /// Of the table, or of each partition. A rewrite or truncate changes one.
    pub filenodes: BTreeMap<Oid, u32>,
    /// Of each partition, at any level.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub attachments: BTreeMap<Oid, Attachment>,
    pub attributes: Vec<Attribute>,
    pub key: Option<Index>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Attachment {
    pub parent: Oid,
    /// The version of its row in `pg_inherits`, which is new each time that it is attached.
    pub stamp: String,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Attribute {
    pub number: i16,
    pub name: String,
    pub type_oid: Oid,
    pub modifier: i32,
    /// The version of its catalog row, which `ALTER … TYPE` changes even if the type stays.
    pub stamp: String,
    pub expression: Option<String>,
    pub is_virtual: bool,
    /// What rows older than the column hold; partitions may differ. Never stored, as the column may be left out.
    #[serde(default, skip_serializing)]
    pub missing: Vec<Option<String>>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Index {
    pub numbers: Vec<i16>,
    pub primary: bool,
    pub deferrable: bool,
    /// One for each column.
    pub defaults: Vec<Option<String>>,
}

impl Attribute {
    /// Tells whether the stream has its values. `with_generated` says that the publication sends stored generated columns.
    pub(crate) fn is_sent(&self, with_generated: bool) -> bool {
        self.expression.is_none() || with_generated && !self.is_virtual
    }
}

impl Facts {
    pub(crate) async fn read(session: &mut Session, tables: &[Oid]) -> Result<Vec<Self>> {
        if tables.is_empty() { Ok(Vec::new()) } else { session.records(&Self::query(tables)).await }
    }

    pub(crate) fn query(tables: &[Oid]) -> String {
        let oids = tables.iter().map(Oid::to_string).collect::<Vec<_>>().join(",");
        DESCRIBE.replace("(wanted)", &format!("('{{{oids}}}'::oid[])"))
    }

    pub(crate) fn table_name(&self) -> TableName {
        TableName::new(&self.schema, &self.name)
    }

    pub(crate) fn has_partition(&self, table: Oid) -> bool {
        self.partitioned && (self.attachments.contains_key(&table) || self.filenodes.contains_key(&table))
    }

    pub(crate) fn attribute(&self, number: i16) -> Option<&Attribute> {
        self.attributes.binary_search_by_key(&number, |attribute| attribute.number).ok().map(|at| &self.attributes[at])
    }

    pub(crate) fn sent(&self, with_generated: bool) -> impl Iterator<Item = &Attribute> {
        self.attributes.iter().filter(move |attribute| attribute.is_sent(with_generated))
    }

    pub(crate) fn has_columns_of(&self, relation: &Relation, with_generated: bool) -> bool {
        let sent = self.sent(with_generated).map(|it| (&it.name, it.type_oid, it.modifier));
        sent.eq(relation.columns.iter().map(|it| (&it.name, it.type_oid, it.modifier)))
    }

    /// Tells whether the default replica identity finds a row.
    pub(crate) fn has_plain_primary_key(&self) -> bool {
        self.key.as_ref().is_some_and(|key| key.primary && !key.deferrable)
    }
}
