//! A schema in words that every engine shares.

use std::collections::{BTreeMap, BTreeSet};

use txtrail_schemas::TableName;

use super::defaults::DefaultValue;
use super::types::Family;

/// The comment of a table that a translation has created.
pub(super) const OWN_COMMENT: &str = "Translated from another engine by txtrail";

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Engine {
    Postgres,
    MySql,
    Sqlite,
}

impl std::fmt::Display for Engine {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(match self {
            Self::Postgres => "PostgreSQL",
            Self::MySql => "MySQL",
            Self::Sqlite => "SQLite",
        })
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Schema {
    pub tables: BTreeMap<TableName, Table>,
    /// The namespaces that exist, among those that were asked for.
    pub namespaces: BTreeSet<String>,
    /// Names that no new index or foreign key can have, beyond those of the tables' own. Each comes with its table, whose
    /// name is empty if the whole namespace is meant.
    pub reserved: Vec<(TableName, String)>,
    /// What the model has no words for, each described for a person. Its table's name is empty if it has none.
    pub others: Vec<(TableName, String)>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Table {
    pub name: TableName,
    pub columns: Vec<Column>,
    pub indexes: Vec<Index>,
    pub foreign_keys: Vec<ForeignKey>,
    /// txtrail created it, so its types are the sink's, and it is to have no rule that the source lacks.
    pub is_own: bool,
    pub is_partitioned: bool,
    /// Its `CREATE TABLE`, in an engine that is altered by editing that.
    pub declaration: String,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Column {
    pub name: String,
    /// Its type, in the words of the engine that has it or is to have it.
    pub native: String,
    /// The type that it may have instead, in a row that would be too long.
    pub off_row: Option<String>,
    pub not_null: bool,
    pub default: Option<DefaultValue>,
    pub counter: Option<Counter>,
    pub is_generated: bool,
    /// Two texts that differ in case or accents may be equal in it.
    pub ignores_case: bool,
    /// It has more than this model holds, which declaring it anew would lose.
    pub has_extras: bool,
}

/// What numbers the rows that are inserted without a value for a column.
#[derive(Clone, Debug, PartialEq)]
pub(super) enum Counter {
    /// `AUTO_INCREMENT`, `AUTOINCREMENT`, or an identity that is yet to be made.
    Declared,
    /// A sequence, by its quoted name.
    Sequence(String),
    /// SQLite numbers every `INTEGER PRIMARY KEY`, whether that was meant or not.
    RowId,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum IndexKind {
    Primary,
    Unique,
    #[default]
    Plain,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Index {
    /// It is empty where the engine has made one up.
    pub name: String,
    pub kind: IndexKind,
    pub parts: Vec<Part>,
    /// Says why it is more than its parts, as in "it is partial".
    pub obstacle: Option<String>,
    /// Its build has failed or is under way.
    pub is_invalid: bool,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Part {
    pub column: String,
    pub descending: bool,
    /// The index has only so many characters or bytes of each value.
    pub prefix: Option<u32>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) enum Action {
    #[default]
    None,
    Restrict,
    Cascade,
    SetNull,
    SetDefault,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) enum Deferral {
    #[default]
    Never,
    OnRequest,
    ByDefault,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct ForeignKey {
    /// It is empty where the engine keeps none.
    pub name: String,
    pub columns: Vec<String>,
    pub parent: TableName,
    pub parent_columns: Vec<String>,
    pub on_delete: Action,
    pub on_update: Action,
    pub deferral: Deferral,
    /// The rows that were there before it have not been checked.
    pub is_unchecked: bool,
    pub obstacle: Option<String>,
}

impl Table {
    pub(super) fn column(&self, name: &str) -> Option<&Column> {
        self.columns.iter().find(|column| column.name == name)
    }

    pub(super) fn primary_key(&self) -> Option<&Index> {
        self.indexes.iter().find(|index| index.kind == IndexKind::Primary)
    }

    pub(super) fn usable_indexes(&self) -> impl Iterator<Item = &Index> {
        self.indexes.iter().filter(|index| index.obstacle.is_none() && !index.is_invalid)
    }

    /// Tells whether an index begins with the whole of these columns.
    pub(super) fn has_lookup(&self, columns: &[String]) -> bool {
        self.usable_indexes().any(|index| {
            let first = index.parts.iter().take(columns.len()).filter(|part| part.prefix.is_none());
            first.map(|part| &part.column).eq(columns)
        })
    }

    /// Tells whether no two rows share the values of these columns, by an index on just them.
    pub(super) fn has_unique(&self, columns: &[String]) -> bool {
        self.usable_indexes().any(|index| index.is_unique() && index.has_just(columns))
    }
}

impl Column {
    pub(super) fn family(&self) -> Family {
        Family::of(&self.native)
    }
}

impl Index {
    pub(super) fn on(kind: IndexKind, columns: &[String]) -> Self {
        let parts = columns.iter().map(|column| Part { column: column.clone(), ..Part::default() }).collect();
        Self { kind, parts, ..Self::default() }
    }

    pub(super) fn is_unique(&self) -> bool {
        self.kind != IndexKind::Plain
    }

    pub(super) fn columns(&self) -> Vec<String> {
        self.parts.iter().map(|part| part.column.clone()).collect()
    }

    pub(super) fn has_prefix(&self) -> bool {
        self.parts.iter().any(|part| part.prefix.is_some())
    }

    /// Tells whether it has these columns, in any order, and no other.
    pub(super) fn has_just(&self, columns: &[String]) -> bool {
        self.parts.len() == columns.len() && self.parts.iter().all(|part| columns.contains(&part.column))
    }

    /// Tells whether it does all that `other` would. An index is read backwards as well as forwards.
    pub(super) fn serves(&self, other: &Self) -> bool {
        let turns =
            |index: &Self| Vec::from_iter(index.parts.windows(2).map(|it| it[0].descending != it[1].descending));
        self.columns() == other.columns() && (self.is_unique() || !other.is_unique()) && turns(self) == turns(other)
    }

    pub(super) fn describe(&self, table: &TableName) -> String {
        let kind = match self.kind {
            IndexKind::Primary => return format!("primary key of {table}"),
            IndexKind::Unique => "unique index",
            IndexKind::Plain => "index",
        };
        describe(kind, &self.name, &self.columns(), table)
    }
}

impl Action {
    const NAMES: [(Self, &str); 5] = [
        (Self::None, "NO ACTION"),
        (Self::Restrict, "RESTRICT"),
        (Self::Cascade, "CASCADE"),
        (Self::SetNull, "SET NULL"),
        (Self::SetDefault, "SET DEFAULT"),
    ];

    pub(super) fn parse(words: &str) -> Option<Self> {
        Self::NAMES.iter().find(|(_, name)| *name == words).map(|(action, _)| *action)
    }

    pub(super) fn words(self) -> &'static str {
        Self::NAMES.iter().find(|(action, _)| *action == self).map_or("NO ACTION", |(_, name)| name)
    }
}

impl ForeignKey {
    /// Tells whether it links the same columns, and does the same to their rows. MySQL has one meaning for both refusals.
    pub(super) fn means(&self, other: &Self) -> bool {
        let effects = |key: &Self| {
            [key.on_delete, key.on_update].map(|it| if it == Action::Restrict { Action::None } else { it })
        };
        self.links_as(other) && effects(self) == effects(other)
    }

    pub(super) fn links_as(&self, other: &Self) -> bool {
        (&self.columns, &self.parent, &self.parent_columns) == (&other.columns, &other.parent, &other.parent_columns)
    }

    pub(super) fn describe(&self, table: &TableName) -> String {
        describe("foreign key", &self.name, &self.columns, table)
    }
}

fn describe(kind: &str, name: &str, columns: &[String], table: &TableName) -> String {
    match name {
        "" => format!("{kind} on ({}) of {table}", columns.join(", ")),
        name => format!("{kind} {name} of {table}"),
    }
}
