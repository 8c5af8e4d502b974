//! What the sink needs of a database. A target holds its SQL, its types and its bulk path, and decides nothing.

mod mysql;
mod postgres;
mod sqlite;

use std::rc::Rc;

use async_trait::async_trait;
use txtrail_runtime::config::{SinkConfig, Url};
use txtrail_runtime::{Error, ErrorKind, Result};
use txtrail_schemas::{Column, DataType, Definition, Kind, Row, TableName, Value};

pub async fn open(pipeline: &str, config: &SinkConfig) -> Result<Box<dyn Target>> {
    match config.url()? {
        Url::Postgres(address) => Ok(Box::new(postgres::Postgres::open(address, pipeline, config).await?)),
        Url::Sqlite(path) => Ok(Box::new(sqlite::Sqlite::open(&path, config)?)),
        Url::MySql(address) => Ok(Box::new(mysql::MySql::open(address, pipeline, config).await?)),
    }
}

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

/// A column of the target, and the type of the values that go into it.
#[derive(Clone, Debug)]
pub struct Field {
    pub column: Existing,
    pub values: DataType,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Expect {
    /// Each row finds one. Otherwise the error is `ErrorKind::Missing`.
    One,
    /// Likewise, none.
    None,
    Any,
}

/// A row of values has those of `by`, then those of `set`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Action {
    Insert,
    /// Inserts, or overwrites the row that has its `key` columns.
    Upsert,
    Update(Expect),
    Delete(Expect),
}

#[derive(Debug)]
pub struct Statement {
    pub table: TableName,
    pub action: Action,
    pub by: Vec<Field>,
    pub set: Vec<Field>,
    /// Of an upsert; or, with `exact`, those of `by` that an index may have.
    pub key: Vec<String>,
    /// `by` is a whole row: NULL matches NULL, values match by their text, and of equal rows one is taken.
    pub exact: bool,
    /// Its rows depend on each other, and go one by one.
    pub in_order: bool,
    /// Text in `by` matches as in the source: without regard to case or trailing spaces.
    pub folded: bool,
}

impl Statement {
    pub fn new(table: &TableName, action: Action, by: Vec<Field>, set: Vec<Field>) -> Self {
        Self { table: table.clone(), action, by, set, key: Vec::new(), exact: false, in_order: false, folded: false }
    }

    pub fn fields(&self) -> impl Iterator<Item = &Field> + Clone {
        self.by.iter().chain(&self.set)
    }
}

/// Whether `folded` applies to a column with these values.
pub fn folds(values: &DataType) -> bool {
    matches!(values.kind, Kind::Text | Kind::Char)
}

/// A statement and its rows.
#[derive(Debug)]
pub struct Write {
    pub statement: Rc<Statement>,
    /// As `Value::put` writes them, row after row.
    pub values: Vec<u8>,
    pub rows: usize,
}

impl Write {
    pub fn new(statement: &Rc<Statement>) -> Self {
        Self { statement: statement.clone(), values: Vec::new(), rows: 0 }
    }

    pub fn one<'a>(statement: &Rc<Statement>, values: impl IntoIterator<Item = Value<'a>>) -> Self {
        let mut write = Self::new(statement);
        let row = write.add_row();
        values.into_iter().for_each(|value| value.put(row));
        write
    }

    /// Where the caller is to append one row's values.
    pub fn add_row(&mut self) -> &mut Vec<u8> {
        self.rows += 1;
        &mut self.values
    }

    /// The last of `writes` if it has this statement, or else a new one after it.
    pub fn last_of<'a>(writes: &'a mut Vec<Self>, statement: &Rc<Statement>) -> &'a mut Self {
        if !writes.last().is_some_and(|last| Rc::ptr_eq(&last.statement, statement)) {
            writes.push(Self::new(statement));
        }
        writes.last_mut().expect("just made sure")
    }
}

/// Reads rows. Their values are as the log would have them for each field's type.
pub struct Query<'a> {
    pub table: &'a TableName,
    pub wanted: &'a [Field],
    /// Each has one of `=`, `<`, `<=`, `>` and `>=`.
    pub tests: Vec<(&'a Field, &'static str, Value<'a>)>,
    /// As in `Statement`.
    pub folded: bool,
    /// Rising.
    pub order: &'a [Field],
    pub limit: Option<u64>,
}

impl<'a> Query<'a> {
    pub fn new(table: &'a TableName, wanted: &'a [Field]) -> Self {
        Self { table, wanted, tests: Vec::new(), folded: false, order: &[], limit: None }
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

/// Makes a table's rows those of another.
pub struct Replacement {
    pub table: TableName,
    pub from: TableName,
    pub fields: Vec<Field>,
    /// Rows that have the same key are updated where they differ. With none, all are replaced.
    pub key: Vec<String>,
    /// Rows that `from` lacks stay.
    pub merge: bool,
    /// Nothing refers to its rows, and it has no other columns, so one that differs may be deleted and inserted.
    pub plain: bool,
}

/// A column of txtrail's own, whose type each target spells for itself.
pub fn own_column(name: String, kind: Kind, size: Option<i32>) -> Column {
    let scale = (kind == Kind::Timestamp).then_some(6);
    let data_type = DataType { kind, size, scale, ..DataType::default() };
    Column { id: 0, name, data_type, fill: None, expression: None }
}

#[async_trait(?Send)]
pub trait Target {
    /// The source's engine, from its definitions. Within one engine, a column keeps its type.
    fn set_source_engine(&mut self, engine: &str);

    /// A name or suffix that txtrail adds, as this database wants it.
    fn fold(&self, name: &str) -> String;

    fn max_name_bytes(&self) -> usize;

    /// Where a table goes whose schema is `source` in the source, and `chosen` in the settings.
    fn place(&self, chosen: Option<&str>, source: &str, name: String) -> TableName;

    /// Whether it takes `orders` and `Orders` for one table.
    fn folds_table_names(&self) -> bool;

    /// Whether it takes `id` and `ID` for two columns.
    fn has_cased_columns(&self) -> bool {
        false
    }

    /// Where a table of txtrail's own goes. A `public` one has its name from the interface.
    fn own_table(&self, name: &str, public: bool) -> TableName;

    /// Whether it can compute the source's generated columns.
    fn computes(&self) -> bool;

    /// Makes a type usable, creating it or adding labels.
    async fn prepare_type(&mut self, _data_type: &DataType) -> Result<()> {
        Ok(())
    }

    /// Finishes the schema steps of the last commit, where they cannot be part of it. Called after the checkpoint is read.
    async fn settle(&mut self) -> Result<()> {
        Ok(())
    }

    async fn inspect(&mut self, table: &TableName) -> Result<Option<Structure>>;

    /// Inside a transaction. May undo that and fail with `ErrorKind::Rewind`, to succeed when it is made again.
    async fn alter(&mut self, table: &TableName, ddl: &Ddl) -> Result<()>;

    /// With `defer`, constraints that allow it are checked at the commit.
    async fn begin(&mut self, defer: bool) -> Result<()>;

    /// Unless `durable`, a crash of the target may undo it, whole.
    async fn commit(&mut self, durable: bool) -> Result<()>;

    async fn rollback(&mut self) -> Result<()>;

    /// Savepoints do not nest.
    async fn savepoint(&mut self) -> Result<()>;

    /// Ends the savepoint, and keeps or undoes what was done since.
    async fn release(&mut self, keep: bool) -> Result<()>;

    /// In order, inside a transaction. A value that a column cannot hold exactly is refused.
    async fn write(&mut self, writes: &[Write]) -> Result<()>;

    /// Commits each list as a transaction of its own, in order, up to the first that fails.
    async fn write_transactions(&mut self, transactions: &[Vec<Write>]) -> Result<()>;

    /// Hands each row to `each` as it comes, as `Value::put` writes it. After an error from there, the target is unusable.
    async fn scan(&mut self, query: &Query<'_>, each: &mut dyn for<'r> FnMut(&'r [u8]) -> Result<()>) -> Result<()>;

    async fn has_rows(&mut self, table: &TableName) -> Result<bool>;

    /// Empties tables together, within the transaction. With `row_by_row`, constraints and triggers may be at work.
    async fn truncate(&mut self, tables: &[TableName], row_by_row: bool) -> Result<()>;

    /// Inserts a row into `to` for each of `from`: the `constants`, and the columns paired as (to, from).
    async fn copy_rows(
        &mut self,
        from: &TableName,
        to: &TableName,
        constants: &[(&Field, Value<'_>)],
        columns: &[(&Field, &str)],
    ) -> Result<()>;

    /// All at once, as far as foreign keys are concerned.
    async fn replace_rows(&mut self, replacements: &[Replacement]) -> Result<()>;
}

pub async fn select(target: &mut dyn Target, query: &Query<'_>) -> Result<Vec<Row>> {
    let mut rows = Vec::new();
    let mut keep = |row: &[u8]| {
        rows.push(Row::from_encoded(row.to_vec()));
        Ok(())
    };
    target.scan(query, &mut keep).await?;
    Ok(rows)
}

/// Runs `step` under a savepoint, and undoes it if the target refuses it for any reason that lasts.
pub async fn attempt(
    target: &mut dyn Target,
    step: impl AsyncFnOnce(&mut dyn Target) -> Result<()>,
) -> Result<Result<()>> {
    target.savepoint().await?;
    match step(target).await {
        Err(error) if matches!(error.kind(), ErrorKind::Transient | ErrorKind::Rewind) => Err(error),
        outcome => target.release(outcome.is_ok()).await.map(|()| outcome),
    }
}
