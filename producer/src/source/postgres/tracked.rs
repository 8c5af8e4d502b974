//! A captured table as the stream has reached it: its facts, its types and the names that it has had.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};
use txtrail_log::heritage::Heritage;
use txtrail_runtime::Result;
use txtrail_runtime::config::Config;
use txtrail_runtime::db::postgres::{ENGINE, Session};
use txtrail_schemas::{Definition, TableName};

use super::facts::{Attribute, Facts};
use super::inventory::Ancestor;
use super::pgoutput::Oid;
use super::types::{Type, Types};
use crate::capture::{SourceColumn, SourceTable, TableNames, heritage_of};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Tracked {
    pub facts: Facts,
    /// One for each attribute.
    pub types: Vec<Type>,
    pub with_generated: bool,
    /// The table's row in the publication, or a hash of its triggers' versions. A new one means that it was out for a while.
    pub membership: Option<Oid>,
    /// See `Candidate::publication_stamp`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub publication_stamp: Option<String>,
    /// PostgreSQL lets it be `SET UNLOGGED`, as the publication does not name it, and no event trigger would tell.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub may_go_unlogged: bool,
    /// Settings go on applying after a rename, so that no column that was left out slips in.
    pub former_names: BTreeSet<TableName>,
    pub former_column_names: BTreeSet<(i16, String)>,
    /// The partitions that it has lost. One that is captured as a table of its own keeps this table's rules.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub former_partitions: BTreeSet<Oid>,
}

pub(crate) type TrackedTables = foldhash::HashMap<Oid, Tracked>;

/// Where new facts come from.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Evidence {
    /// The event trigger, right after one command.
    Trigger { rewrote: bool, created_table: bool },
    /// The catalog, after any number of commands.
    Catalog,
}

impl Tracked {
    /// Returns this table with new facts.
    pub(crate) fn with(&self, facts: Facts, types: &Types) -> Self {
        let type_of = |attribute: &Attribute| {
            let same =
                |(old, _): &(&Attribute, _)| (old.type_oid, old.modifier) == (attribute.type_oid, attribute.modifier);
            types.of(attribute).or_else(|| Some(self.typed().find(same)?.1)).cloned().unwrap_or_else(Type::text)
        };
        let mut next = Self { types: facts.attributes.iter().map(type_of).collect(), facts, ..self.clone() };
        if self.facts.oid != 0 && self.facts.table_name() != next.facts.table_name() {
            next.former_names.insert(self.facts.table_name());
        }
        let gone = self
            .facts
            .attributes
            .iter()
            .filter(|old| next.facts.attribute(old.number).is_none_or(|new| new.name != old.name));
        next.former_column_names.extend(gone.map(|old| (old.number, old.name.clone())).collect::<Vec<_>>());
        let partitions = self.facts.attachments.keys().chain(self.facts.filenodes.keys());
        next.former_partitions
            .extend(partitions.filter(|&&oid| self.facts.partitioned && !next.facts.has_partition(oid)));
        next
    }

    /// Gives a new table the names of its `ancestors`, and of those `others` that it was a partition of.
    pub(crate) fn inherit<'a>(&mut self, ancestors: &[Ancestor], others: impl Iterator<Item = &'a Self>) -> Heritage {
        let oid = self.facts.oid;
        let is_parent = |it: &&Self| {
            it.facts.has_partition(oid)
                || it.former_partitions.contains(&oid)
                || ancestors.iter().any(|ancestor| ancestor.oid == it.facts.oid)
        };
        let listed = ancestors.iter().map(|it| TableNames { table: vec![it.table.clone()], columns: Vec::new() });
        let parents: Vec<_> = others.filter(is_parent).map(|it| it.describe().into_names()).chain(listed).collect();
        let heritage = heritage_of(&self.describe(), &parents);
        self.former_names.extend(heritage.tables.iter().cloned());
        for (&id, names) in &heritage.columns {
            self.former_column_names.extend(names.iter().map(|name| (id as i16, name.clone())));
        }
        heritage
    }

    /// Returns this table with facts from its place in the stream. The catalog's types may be ahead of that place, so a change
    /// within a type that it already has is left to the survey, which waits for the stream. Enums have `learn_label`.
    pub(crate) async fn with_streamed(&self, facts: Facts, session: &mut Session) -> Result<Self> {
        let is_known = |new: &Attribute| {
            self.typed().any(|(old, its_type)| {
                (old.type_oid, old.modifier) == (new.type_oid, new.modifier) && its_type.data_type.enumeration.is_none()
            })
        };
        let types = Types::read(session, facts.attributes.iter().filter(|it| !is_known(it))).await?;
        Ok(self.with(facts, &types))
    }

    /// Tells whether the state has all this already.
    pub(crate) fn is_stored_as(&self, stored: &Self) -> bool {
        serde_json::to_string(self).ok() == serde_json::to_string(stored).ok()
    }

    pub(crate) fn typed(&self) -> impl Iterator<Item = (&Attribute, &Type)> {
        self.facts.attributes.iter().zip(&self.types)
    }

    pub(crate) fn names(&self) -> impl Iterator<Item = TableName> {
        self.former_names.iter().cloned().chain([self.facts.table_name()])
    }

    pub(crate) fn describe(&self) -> SourceTable {
        let column = |(attribute, its_type): (&Attribute, &Type)| {
            let former = self.former_column_names.iter().filter(|(number, _)| *number == attribute.number);
            SourceColumn {
                id: attribute.number.into(),
                names: former.map(|(_, name)| name).chain([&attribute.name]).cloned().collect(),
                data_type: its_type.data_type.clone(),
                expression: attribute.expression.clone().filter(|_| !attribute.is_sent(self.with_generated)),
                is_withheld: false,
                inputs: attribute.expression.as_deref().map(|sql| self.named_in(sql)).unwrap_or_default(),
            }
        };
        let key = self.facts.key.as_ref();
        SourceTable {
            id: self.facts.oid.into(),
            engine: ENGINE,
            names: self.names().collect(),
            columns: self.typed().map(column).collect(),
            key: key.iter().flat_map(|key| &key.numbers).map(|&number| number.into()).collect(),
            key_deferrable: key.is_some_and(|key| key.deferrable),
            key_defaults: key.map(|key| key.defaults.clone()).unwrap_or_default(),
            ..SourceTable::default()
        }
    }

    /// Lists the columns whose names, of today or earlier, stand as words in an expression.
    fn named_in(&self, sql: &str) -> Vec<i32> {
        let is_in_word = |it: char| it.is_alphanumeric() || it == '_';
        let is_named = |name: &str| {
            sql.match_indices(&name.replace('"', "\"\""))
                .any(|(at, found)| !sql[..at].ends_with(is_in_word) && !sql[at + found.len()..].starts_with(is_in_word))
        };
        let today = self.facts.attributes.iter().map(|it| (it.number, &it.name));
        let names = today.chain(self.former_column_names.iter().map(|(number, name)| (*number, name)));
        names.filter(|(_, name)| is_named(name)).map(|(number, _)| number.into()).collect()
    }

    pub(crate) fn definition(&self, config: &Config) -> Result<Definition> {
        self.describe().define(&config.source.table)
    }

    /// Gives the columns that are newer than `old` the value that earlier rows hold.
    pub(crate) fn add_fills(&self, old: &Self, definition: &mut Definition) {
        for column in definition.columns.iter_mut().filter(|column| column.id > old.facts.last_number.into()) {
            column.fill = self.facts.attribute(column.id as i16).and_then(|it| it.missing.first()?.clone());
        }
    }

    /// Tells whether an index leads a load through the table in chunks.
    pub(crate) fn has_chunk_key(&self) -> bool {
        let plain = |number: &i16| self.typed().any(|(it, its_type)| it.number == *number && its_type.plain_order);
        self.facts.key.as_ref().is_some_and(|key| !key.deferrable && key.numbers.iter().all(plain))
    }
}
