//! A table as its triggers stage it. This is kept in the source, and changes in one transaction with them.
//!
//! SQLite has no ids for tables or columns, so they are handed out here.

use serde::{Deserialize, Serialize};
use txtrail_runtime::config::Config;
use txtrail_runtime::db::sqlite::ENGINE;
use txtrail_runtime::{Finding, Result};
use txtrail_schemas::{DataType, Definition, Kind, Step, TableId, TableName};

use super::catalog::{Field, Shape, Term, Unique};
use super::extensions::is_built_in;
use crate::capture::{
    Provenance, Rules, SourceColumn, SourceTable, TYPE_CHANGED, TableNames, changes_type, compare, gained_sites,
    sites_of,
};

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Tracked {
    /// Counts its staged definitions.
    pub revision: u64,
    /// It has no fills.
    pub definition: Definition,
    /// Settings go on applying after a rename, so that no column that was left out slips in.
    pub names: Vec<TableName>,
    /// All its columns, those that are left out too.
    pub columns: Vec<Known>,
    pub dropped_columns: Vec<String>,
    pub last_column: i32,
    /// The collations of the index that leads a load through the table in chunks; none if there is no such index.
    pub chunk_collations: Vec<String>,
    /// What the triggers know that REPLACE may delete by.
    uniques: Vec<String>,
    sites: Vec<String>,
    /// A hash of its triggers.
    pub made: String,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Known {
    id: i32,
    /// The last is today's.
    pub names: Vec<String>,
    /// The ids of the columns that it may be generated from.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    inputs: Vec<i32>,
}

/// The `Data` of a staged definition.
#[derive(Serialize, Deserialize)]
pub(crate) enum Announcement {
    Define {
        definition: Box<Definition>,
        revision: u64,
        reload: Option<String>,
        #[serde(default)]
        provenance: Provenance,
    },
    Retire {
        table: TableId,
        step: Step,
    },
}

fn kind(declared: &str) -> Kind {
    let declared = declared.to_ascii_uppercase();
    let has = |words: &[&str]| words.iter().any(|word| declared.contains(word));
    match () {
        () if has(&["INT"]) => Kind::Int64,
        () if has(&["CHAR", "CLOB", "TEXT"]) => Kind::Text,
        () if has(&["BLOB"]) => Kind::Bytes,
        () if has(&["REAL", "FLOA", "DOUB"]) => Kind::Float64,
        () => Kind::Any,
    }
}

fn with<T: PartialEq>(mut names: Vec<T>, newest: T) -> Vec<T> {
    names.retain(|name| *name != newest);
    names.push(newest);
    names
}

impl Tracked {
    /// Makes a table of which nothing is seen yet.
    pub(crate) fn new(id: TableId) -> Self {
        let definition =
            SourceTable { id, engine: ENGINE, ..SourceTable::default() }.define(&[]).expect("no key to miss");
        let (names, columns, dropped_columns, chunk_collations, uniques, sites, made) = Default::default();
        Self {
            revision: 0,
            definition,
            names,
            columns,
            dropped_columns,
            last_column: 0,
            chunk_collations,
            uniques,
            sites,
            made,
        }
    }

    pub(crate) fn all_names(&self) -> TableNames {
        TableNames { table: self.names.clone(), columns: self.columns.iter().map(|it| it.names.clone()).collect() }
    }

    pub(crate) fn provenance(&self) -> Provenance {
        Provenance::new(self.names.clone(), self.columns.iter().map(|it| (it.id, it.names.clone(), it.inputs.clone())))
    }

    pub(crate) fn column_names(&self) -> Vec<String> {
        self.columns.iter().filter_map(|column| column.names.last().cloned()).collect()
    }

    /// Returns this table, once it is seen to have `shape`, in which its columns go by `names`.
    pub(crate) fn observe(&self, shape: &Shape, names: &[String], config: &Config) -> Result<Self> {
        let table = TableName::new("", &shape.name);
        let mut new = Self { columns: Vec::new(), names: with(self.names.clone(), table.clone()), ..self.clone() };
        for field in &shape.fields {
            let old = self.columns.iter().zip(names).find(|(_, name)| name.eq_ignore_ascii_case(&field.name));
            new.last_column += i32::from(old.is_none());
            let (id, names) = old.map_or((new.last_column, Vec::new()), |(old, _)| (old.id, old.names.clone()));
            new.columns.push(Known { id, names: with(names, field.name.clone()), inputs: Vec::new() });
        }
        for (place, field) in shape.fields.iter().enumerate() {
            new.columns[place].inputs = field.inputs.iter().map(|&input| new.columns[input].id).collect();
        }
        let dropped = self.columns.iter().filter(|old| new.columns.iter().all(|it| it.id != old.id));
        new.dropped_columns.extend(dropped.flat_map(|old| old.names.clone()));
        new.uniques = shape.uniques.iter().map(|unique| new.signature(unique)).collect();
        new.sites = sites_of(config, &table);
        new.define(shape, config)?;
        Ok(new)
    }

    fn id_of(&self, name: &str) -> Option<i32> {
        let today = self.columns.iter().find(|it| it.names.last().is_some_and(|own| own == name));
        today.or_else(|| self.columns.iter().find(|it| it.names.iter().any(|own| own == name))).map(|it| it.id)
    }

    fn signature(&self, unique: &Unique) -> String {
        let terms = unique.terms.iter().map(|(term, collation)| match term {
            Term::Column(name) => format!("#{} {collation}", self.id_of(name).unwrap_or(0)),
            Term::Expression(sql) => format!("{sql} {collation}"),
        });
        terms.chain(unique.predicate.clone()).collect::<Vec<_>>().join(", ")
    }

    fn define(&mut self, shape: &Shape, config: &Config) -> Result<()> {
        let rules = Rules::of(&config.source.table, &self.names);
        let known = |field: &Field| self.columns.iter().find(|it| it.names.last() == Some(&field.name));
        let is_sound = |field: &&Field| field.not_null && known(field).is_some_and(|it| rules.keeps(&it.names));
        let index = (shape.uniques.iter().filter_map(|unique| Some((unique, unique.fields(shape)?))))
            .filter(|(unique, fields)| unique.primary || fields.iter().all(|it| is_sound(it) && !it.is_unreadable()))
            .min_by_key(|(unique, fields)| (!unique.primary, fields.len()));
        let columns = self.columns.iter().zip(&shape.fields).map(|(Known { id, names, .. }, field)| {
            let declared = &field.declared;
            // Only a load needs to compute it.
            let is_withheld = field.is_unreadable() && (config.source.load || self.definition.column(*id).is_none());
            let data_type = DataType { kind: kind(declared), native: declared.clone(), ..DataType::default() };
            SourceColumn { id: *id, names: names.clone(), data_type, is_withheld, ..SourceColumn::default() }
        });
        let key = index.iter().flat_map(|(_, fields)| fields).filter_map(|field| Some(known(field)?.id)).collect();
        let (id, names, columns) = (self.definition.id, self.names.clone(), columns.collect());
        let table = SourceTable { id, engine: ENGINE, names, columns, key, is_strict: true, ..SourceTable::default() };
        self.definition = table.define(&config.source.table)?;
        self.chunk_collations = index.iter().flat_map(|(unique, _)| &unique.terms).map(|it| it.1.clone()).collect();
        // Only the application can search by its own collations, and any index leads to a row by way of the first.
        let stored_by = shape.uniques.iter().take(1).flat_map(|unique| &unique.terms).map(|(_, collation)| collation);
        if !self.chunk_collations.iter().chain(stored_by).all(|collation| is_built_in(collation)) {
            self.chunk_collations.clear();
        }
        Ok(())
    }

    /// Warns of each column that is left out because only the application can compute it.
    pub(crate) fn unreadable_columns(&self, shape: &Shape, config: &Config) -> Vec<Finding> {
        let rules = Rules::of(&config.source.table, &self.names);
        let columns = self.columns.iter().zip(&shape.fields);
        let withheld = columns.filter(|(it, _)| rules.keeps(&it.names) && self.definition.column(it.id).is_none());
        let warning = |(_, Field { name, .. }): (_, &Field)| Finding {
            message: format!("the column {name} of {} is left out: only the application can compute it", shape.name),
            fix: Some("make it a STORED column, or name it in exclude_columns".into()),
        };
        withheld.map(warning).collect()
    }

    pub(crate) fn has_uniques_beyond(&self, old: &Self) -> bool {
        self.uniques.iter().any(|unique| !old.uniques.contains(unique))
    }

    /// Says why the sinks' rows under `old` may not be those under this. Any new type changes what a column stores.
    pub(crate) fn reason_to_reload(&self, old: &Self) -> Option<&'static str> {
        compare(&old.definition, &self.definition, old.last_column)
            .or(changes_type(&old.definition, &self.definition, DataType::ne).then_some(TYPE_CHANGED))
            .or((!gained_sites(&old.sites, &self.sites).is_empty()).then_some("the rules send it to another site"))
    }
}
