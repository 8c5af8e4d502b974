//! A table's structure, and the steps that change it.

use txtrail_runtime::{Error, Result};
use txtrail_schemas::{Column, DataType, Definition, Kind, TableName};

/// A table as the target has it.
#[derive(Clone, Debug, Default, serde::Deserialize)]
pub struct Structure {
    pub columns: Vec<Existing>,
    /// The columns of each unique index that is checked at once and covers every row.
    pub unique_keys: Vec<Vec<String>>,
    /// It has some other constraint that compares rows.
    pub other_unique: bool,
    pub has_triggers: bool,
    /// The tables that it shares a foreign key with, either way.
    pub links: Vec<TableName>,
    /// A foreign key deletes its rows with their parent's.
    pub cascades: bool,
    /// As `Target::has_cased_columns`.
    #[serde(default)]
    pub cased_names: bool,
}

#[derive(Clone, Debug, Default, serde::Deserialize)]
pub struct Existing {
    pub name: String,
    pub native: String,
    /// The type without its limits, so that a conversion to it cuts nothing.
    pub unlimited: String,
    pub generated: bool,
    /// It may be given in an insert, but not in an update.
    pub fixed: bool,
}

impl Structure {
    pub fn column(&self, name: &str) -> Option<&Existing> {
        self.columns.iter().find(|column| self.same_name(&column.name, name))
    }

    pub fn same_name(&self, one: &str, other: &str) -> bool {
        if self.cased_names { one == other } else { one.eq_ignore_ascii_case(other) }
    }

    /// Fails if the table would take two of the source's columns for one.
    pub fn tell_apart(&self, definition: &Definition) -> Result<()> {
        let mut seen = foldhash::HashSet::default();
        match definition.columns.iter().find(|it| !self.cased_names && !seen.insert(it.name.to_ascii_lowercase())) {
            Some(twin) => Err(Error::stop(format!(
                "{} has two columns called {}, in different case, which the target takes for one",
                definition.table_name(),
                twin.name
            ))
            .help("leave one out with exclude_columns")),
            None => Ok(()),
        }
    }
}

/// One step of a change to a table's structure.
#[derive(Clone, Debug, PartialEq)]
pub enum Ddl {
    /// `AddKey` follows for `key`, sooner or later. A target may build that key here, and then do nothing there.
    Create {
        columns: Vec<Column>,
        key: Vec<String>,
        deferrable: bool,
    },
    Rename(TableName),
    Drop,
    AddKey {
        columns: Vec<String>,
        deferrable: bool,
    },
    DropKey,
    AddIndex(Vec<String>),
    /// Serves the cascades of a foreign key, which find rows by these fields. Does nothing if an index does already.
    AddLookup {
        by: Vec<Column>,
        folded: bool,
    },
    /// Puts the columns in this order, as far as that costs the table nothing that its users added.
    Order(Vec<String>),
    /// Rows that exist get the column's fill.
    AddColumn(Column),
    /// Sets a column that exists to its fill.
    Fill(Column),
    DropColumn(String),
    RenameColumn {
        from: String,
        to: String,
    },
    /// Converts each value through its text.
    Retype(Column),
}

/// A column of txtrail's own, whose type each target spells for itself.
pub fn own_column(name: String, kind: Kind, size: Option<i32>) -> Column {
    let scale = (kind == Kind::Timestamp).then_some(6);
    let data_type = DataType { kind, size, scale, ..DataType::default() };
    Column { id: 0, name, data_type, fill: None, expression: None }
}
