//! A table's structure, and the steps that change it.

use std::rc::Rc;

use serde::Deserialize;
use txtrail_schemas::{Column, DataType, Definition, Kind, Row, TableName, Value};

use super::columns::Adapter;
use super::keys::Keys;

/// What sets a relation apart from an ordinary, durable table in which a statement does just what it says.
#[derive(Clone, Debug, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub(crate) enum Obstacle {
    /// It is something else, such as "a view".
    NoTable {
        what: String,
    },
    /// It, or this partition of it, is emptied by a crash.
    Unlogged {
        table: String,
    },
    ForeignPartition {
        table: String,
    },
    /// A policy applies to the sink's role.
    RowSecurity,
    /// A rule rewrites statements of one kind, but never a COPY.
    Rule {
        name: String,
        on_insert: bool,
    },
    /// It lacks the column of one of the sink's constants.
    NoConstant {
        column: String,
    },
    /// Other tables inherit from it, and this trigger may send new rows to them.
    RoutingTrigger {
        name: String,
    },
}

/// A table as the target has it.
#[derive(Clone, Debug, Default, serde::Deserialize)]
pub(crate) struct Structure {
    pub columns: Vec<TargetColumn>,
    /// The columns of each unique index that is checked at once and covers every row.
    pub unique_keys: Vec<Vec<String>>,
    /// The columns of each index that no two committed rows share, whenever and however it is checked.
    pub unique_at_commit: Vec<Vec<String>>,
    /// It has some other constraint that compares rows.
    pub other_unique: bool,
    pub keys: Keys,
    /// The columns of each index that finds any row by `=`, in order. A name is empty where that does not hold.
    pub indexes: Vec<Vec<String>>,
    /// The names of the triggers that the sink's statements fire.
    pub triggers: Vec<String>,
    pub partitioned: bool,
    pub obstacles: Vec<Obstacle>,
    /// The tables that it shares a foreign key with, either way.
    pub links: Vec<TableName>,
    /// A foreign key deletes its rows with their parent's.
    pub cascades: bool,
    /// `id` and `ID` are two columns.
    #[serde(default)]
    pub cased_names: bool,
    /// The tables that inherit from it, however far down. Partitions are not among them.
    #[serde(default)]
    pub heirs: Vec<TableName>,
    /// The columns of each unique index that lacks one of the sink's constants.
    #[serde(default)]
    pub unique_across_tenants: Vec<Vec<String>>,
}

#[derive(Clone, Debug, Default, serde::Deserialize)]
pub(crate) struct TargetColumn {
    pub name: String,
    pub native: String,
    /// The type without its limits, so that a conversion to it cuts nothing.
    pub unlimited: String,
    /// What `native` is without domains, if it may have any. A composite type is text here.
    #[serde(default)]
    pub base_type: Option<String>,
    pub generated: bool,
    /// It may be given in an insert, but not in an update.
    pub fixed: bool,
    /// The target calls two different texts equal in it.
    pub ignores_case: bool,
    /// It is the `my_row_id` that MySQL can put first in a table that has no key.
    #[serde(default)]
    pub invisible_key: bool,
    #[serde(default)]
    pub not_null: bool,
    /// An insert must give it a value, since it is `NOT NULL` and has no default.
    #[serde(default)]
    pub required: bool,
    /// The topmost table that it is inherited from, if any.
    #[serde(default)]
    pub inherited_from: Option<TableName>,
    /// The schema of its type's operators, if the search path lacks that.
    #[serde(default)]
    pub operator_schema: Option<String>,
    /// What a rule makes of the values that it cannot hold.
    #[serde(skip)]
    pub adapter: Option<Rc<Adapter>>,
}

impl Structure {
    pub(crate) fn column(&self, name: &str) -> Option<&TargetColumn> {
        self.columns.iter().find(|column| self.same_name(&column.name, name))
    }

    /// Tells whether writing it may fire a trigger or meet a foreign key.
    pub(crate) fn has_side_effects(&self) -> bool {
        self.has_triggers() || !self.links.is_empty()
    }

    pub(crate) fn has_triggers(&self) -> bool {
        !self.triggers.is_empty()
    }

    /// Tells whether the server has put a column of its own before all the others.
    pub(crate) fn has_invisible_key(&self) -> bool {
        self.columns.first().is_some_and(|column| column.invisible_key)
    }

    pub(crate) fn same_name(&self, one: &str, other: &str) -> bool {
        if self.cased_names { one == other } else { one.eq_ignore_ascii_case(other) }
    }
}

/// One step of a change to a table's structure.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Ddl {
    /// `AddKey` follows for `key`, sooner or later. A target may build that key here, and then do nothing there.
    Create {
        columns: Vec<NewColumn>,
        key: Vec<String>,
        deferrable: bool,
    },
    Rename(TableName),
    Drop,
    AddKey {
        columns: Vec<String>,
        deferrable: bool,
        /// The source's engine, or empty for a table of txtrail's own.
        engine: String,
    },
    DropKey,
    AddIndex(Vec<String>),
    /// Serves the cascades of a foreign key, which find rows by these fields. Does nothing if an index does already.
    AddLookup {
        by: Vec<NewColumn>,
        folded: bool,
    },
    /// Puts the columns in this order, as far as that costs the table nothing that its users added.
    Order(Vec<String>),
    /// Rows that exist get the column's fill.
    AddColumn(NewColumn),
    /// Sets a column that exists to its fill.
    Fill(NewColumn),
    DropColumn(String),
    DropNotNull(String),
    RenameColumn {
        from: String,
        to: String,
    },
    /// Converts each value through its text.
    Retype(NewColumn),
}

/// The type of some values, and the engine in whose SQL `native` is. Within one engine, a column keeps its type.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct SourceType {
    data_type: DataType,
    /// This is empty for a type of txtrail's own, which each destination spells for itself.
    engine: String,
    /// The type that the user chose for their column, in the target's words.
    chosen: Option<String>,
}

impl SourceType {
    pub(crate) fn new(engine: &str, data_type: &DataType) -> Self {
        Self { data_type: data_type.clone(), engine: engine.into(), chosen: None }
    }

    /// Returns the same values, for a column that is to be made with this type of the target's.
    pub(crate) fn stored_as(&self, words: &str) -> Self {
        Self { chosen: Some(words.into()), ..self.clone() }
    }

    pub(crate) fn unchosen(&self) -> Self {
        Self { chosen: None, ..self.clone() }
    }

    pub(crate) fn chosen(&self) -> Option<&str> {
        self.chosen.as_deref()
    }

    pub(crate) fn of_same_engine(&self, data_type: &DataType) -> Self {
        Self::new(&self.engine, data_type)
    }

    pub(crate) fn is_of(&self, engine: &str) -> bool {
        self.engine == engine
    }

    pub(crate) fn is_own(&self) -> bool {
        self.engine.is_empty()
    }
}

impl std::ops::Deref for SourceType {
    type Target = DataType;

    fn deref(&self) -> &DataType {
        &self.data_type
    }
}

/// A column as the target should have it.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct NewColumn {
    pub name: String,
    pub data_type: SourceType,
    /// What rows older than the column hold in it, as canonical text.
    pub fill: Option<String>,
    /// What a generated column is computed by, in the source's SQL.
    pub expression: Option<String>,
    /// Its text is to be compared byte by byte, which makes an index on it far cheaper.
    pub sorts_by_bytes: bool,
    /// It is `NOT NULL` in a new table, even outside the key.
    pub not_null: bool,
}

impl NewColumn {
    pub(crate) fn of(definition: &Definition, column: &Column) -> Self {
        let (Column { name, fill, expression, .. }, engine) = (column.clone(), &definition.engine);
        Self {
            name,
            data_type: SourceType::new(engine, &column.data_type),
            fill,
            expression,
            sorts_by_bytes: false,
            not_null: false,
        }
    }

    pub(crate) fn all_of(definition: &Definition, columns: &[Column]) -> Vec<Self> {
        columns.iter().map(|column| Self::of(definition, column)).collect()
    }

    /// Returns its fill as a row of one value. SQLite's may be text, whatever the column's kind.
    pub(crate) fn fill_row(&self) -> Option<Row> {
        let (text, mut encoded) = (self.fill.as_ref()?, Vec::new());
        if !Value::put_parsed(self.data_type.kind, text.as_bytes(), &mut encoded) {
            Value::text(text).put(&mut encoded);
        }
        Some(Row::from_encoded(encoded))
    }

    /// Makes a column of txtrail's own.
    pub(crate) fn own(name: &str, kind: Kind) -> Self {
        let scale = (kind == Kind::Timestamp).then_some(6);
        let data_type = SourceType::new("", &DataType { kind, scale, ..DataType::default() });
        Self { name: name.into(), data_type, fill: None, expression: None, sorts_by_bytes: false, not_null: false }
    }

    pub(crate) fn text(name: &str, characters: i32) -> Self {
        Self::own(name, Kind::Text).sized(characters)
    }

    pub(crate) fn sized(mut self, size: i32) -> Self {
        self.data_type.data_type.size = Some(size);
        self
    }

    /// Makes a column of txtrail's own for a `ChangeSeq`.
    pub(crate) fn change_seq(name: &str) -> Self {
        Self { sorts_by_bytes: true, ..Self::text(name, 35) }
    }
}

/// What a target does not keep of the values that it takes.
#[derive(Clone, Copy, Default)]
pub(crate) struct Losses {
    /// A float's -0 becomes 0.
    pub sign_of_zero: bool,
    /// A value of `Kind::Any` becomes its text.
    pub classes: bool,
}
