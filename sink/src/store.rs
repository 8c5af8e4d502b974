//! txtrail's own tables in the target.
//!
//! The checkpoint moves by an update that names the position that it expects to replace, and shares
//! the data's transaction, so of two sinks that race, one changes no row and rolls back.

use std::rc::Rc;

use serde::Deserialize;
use serde::de::DeserializeOwned;
use txtrail_runtime::link::State;
use txtrail_runtime::{Error, ErrorKind, ReloadRequest, Result, now_micros};
use txtrail_schemas::{Head, Kind, Row, TableId, TableName, Value};
use uuid::Uuid;

use crate::batch::Origin;
use crate::history::{put_change_seq, put_timestamp};
use crate::schema::Record;
use crate::target::{Action, Ddl, Expect, Field, Statement, Target, Write, own_column};

/// Of checkpoints, of what is stored for each table, and of the producer's state.
const VERSION: i64 = 1;
const NAME: Option<i32> = Some(64);

/// Stored as a JSON array, since it is sent twice with each transaction.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(from = "(Uuid, u64, u64, i64, String, Option<i64>, u32)")]
pub struct Checkpoint {
    pub head: Head,
    /// Of the head's message in Kafka; none without Kafka.
    pub offset: Option<i64>,
    /// The session that wrote it.
    pub writer: u32,
}

impl Checkpoint {
    pub fn text(&self) -> String {
        let Head { stream, sequence, change, clock_micros, bookmark } = &self.head;
        serde_json::to_string(&(stream, sequence, change, clock_micros, bookmark, self.offset, self.writer))
            .expect("plain data")
    }
}

impl From<(Uuid, u64, u64, i64, String, Option<i64>, u32)> for Checkpoint {
    fn from(
        (stream, sequence, change, clock_micros, bookmark, offset, writer): (
            Uuid,
            u64,
            u64,
            i64,
            String,
            Option<i64>,
            u32,
        ),
    ) -> Self {
        Self { head: Head { stream, sequence, change, clock_micros, bookmark }, offset, writer }
    }
}

/// One of txtrail's own tables. Its first two columns are the pipeline and the sink.
pub struct OwnTable {
    pub name: TableName,
    pub fields: Vec<Field>,
    pub insert: Rc<Statement>,
    owner: [String; 2],
}

pub struct Plan<'a> {
    pub name: &'a str,
    /// Its name is the interface's, wherever it is.
    pub public: bool,
    pub columns: Vec<(String, Kind, Option<i32>)>,
    /// How many of the first columns are its key.
    pub key: usize,
    pub indexes: &'a [&'a str],
}

impl<'a> Plan<'a> {
    pub fn new(name: &'a str, key: usize, columns: &[(&str, Kind, Option<i32>)]) -> Self {
        let columns = [("pipeline", Kind::Text, NAME), ("sink", Kind::Text, NAME)].iter().chain(columns);
        Self {
            name,
            public: false,
            key,
            indexes: &[],
            columns: columns.map(|(name, kind, size)| (name.to_string(), *kind, *size)).collect(),
        }
    }
}

impl OwnTable {
    pub async fn open(target: &mut dyn Target, owner: [&str; 2], plan: Plan<'_>) -> Result<Self> {
        let name = target.own_table(plan.name, plan.public);
        let columns: Vec<_> =
            plan.columns.iter().map(|(name, kind, size)| own_column(target.fold(name), *kind, *size)).collect();
        let mut structure = target.inspect(&name).await?;
        if structure.is_none() {
            let key: Vec<_> = columns[..plan.key].iter().map(|column| column.name.clone()).collect();
            let mut steps = vec![Ddl::Create { columns: columns.clone(), required: key.clone() }];
            steps.extend((!key.is_empty()).then_some(Ddl::AddKey { columns: key, deferrable: false }));
            steps.extend(plan.indexes.iter().map(|column| Ddl::AddIndex(vec![target.fold(column)])));
            let created = create(target, &name, &steps).await;
            structure = target.inspect(&name).await?;
            // Another sink may have been first.
            if structure.is_none() {
                created.map_err(|error| error.context(format!("cannot create {name} in the target")))?;
            }
        }
        let field = |column: &txtrail_schemas::Column| {
            let found = structure.as_ref().and_then(|structure| structure.column(&column.name));
            let missing = || Error::stop(format!("{name} in the target has no column {}", column.name));
            Ok(Field { column: found.ok_or_else(missing)?.clone(), values: column.data_type.clone() })
        };
        let fields: Vec<_> = columns.iter().map(field).collect::<Result<_>>()?;
        let insert = Rc::new(Statement::new(&name, Action::Insert, Vec::new(), fields.clone()));
        Ok(Self { name, fields, insert, owner: owner.map(Into::into) })
    }

    fn owned<'a>(&'a self, values: impl IntoIterator<Item = Value<'a>>) -> impl Iterator<Item = Value<'a>> {
        self.owner.iter().map(|name| Value::text(name)).chain(values)
    }

    /// Adds a row of this sink, with the values of the columns after the first two.
    pub fn add<'a>(&'a self, writes: &mut Vec<Write>, values: impl IntoIterator<Item = Value<'a>>) {
        let row = Write::last_of(writes, &self.insert).add_row();
        self.owned(values).for_each(|value| value.put(row));
    }

    fn upsert<'a>(&'a self, key: usize, values: impl IntoIterator<Item = Value<'a>>) -> Write {
        let key = self.fields[..key].iter().map(|field| field.column.name.clone()).collect();
        let statement = Statement {
            key,
            in_order: true,
            ..Statement::new(&self.name, Action::Upsert, Vec::new(), self.fields.clone())
        };
        Write::one(&Rc::new(statement), self.owned(values))
    }

    /// Deletes this sink's rows that have `value` in the column at `place`.
    pub fn delete(&self, place: usize, value: Value) -> Write {
        let by = [0, 1, place].map(|place| self.fields[place].clone()).into();
        Write::one(
            &Rc::new(Statement::new(&self.name, Action::Delete(Expect::Any), by, Vec::new())),
            self.owned([value]),
        )
    }

    /// The columns at `places` of this sink's rows, or of those that have a value at some place.
    pub async fn select(
        &self,
        target: &mut dyn Target,
        places: std::ops::Range<usize>,
        filter: Option<(usize, Value<'_>)>,
    ) -> Result<Vec<Row>> {
        let filter = filter.map(|(place, value)| (&self.fields[place], value));
        let by: Vec<_> = self.fields.iter().zip(self.owned([])).chain(filter).collect();
        target.select(&self.name, &self.fields[places], &by).await
    }
}

async fn create(target: &mut dyn Target, name: &TableName, steps: &[Ddl]) -> Result<()> {
    target.begin(true).await?;
    for step in steps {
        if let Err(error) = target.alter(name, step).await {
            return target.rollback().await.and(Err(error));
        }
    }
    target.commit(false).await
}

/// The text of a row's value; empty for NULL.
pub fn text_at(row: &Row, place: usize) -> String {
    row.values().nth(place).and_then(|value| value.to_text(Kind::Text)).unwrap_or_default()
}

pub struct Store {
    checkpoints: OwnTable,
    move_checkpoint: Rc<Statement>,
    tables: OwnTable,
    state: OwnTable,
    events: OwnTable,
    transactions: OwnTable,
}

impl Store {
    pub async fn open(target: &mut dyn Target, pipeline: &str, sink: &str) -> Result<Self> {
        use Kind::{Boolean, Int64, Text, Timestamp};
        let (version, seq) = (("version", Int64, None), ("change_seq", Text, Some(35)));
        let mut open = async |name, key, columns: &[_]| {
            OwnTable::open(target, [pipeline, sink], Plan::new(name, key, columns)).await
        };
        let checkpoints = open("checkpoints", 2, &[version, ("position", Text, None)]).await?;
        let tables = open("tables", 3, &[("id", Int64, None), version, ("record", Text, None)]).await?;
        let state = open(
            "state",
            3,
            &[("name", Text, Some(128)), ("is_request", Boolean, None), version, ("value", Text, None)],
        )
        .await?;
        let events = [
            ("at", Timestamp, None),
            ("kind", Text, Some(16)),
            ("table_name", Text, None),
            seq,
            ("detail", Text, None),
        ];
        let events = open("events", 0, &events).await?;
        let transactions = [
            ("txid", Text, NAME),
            seq,
            ("committed_at", Timestamp, None),
            ("position", Text, Some(128)),
            ("changes", Int64, None),
        ];
        let transactions = open("transactions", 0, &transactions).await?;

        let (by, set) = ([0, 1, 3].map(|place| checkpoints.fields[place].clone()), checkpoints.fields[3].clone());
        let statement = Statement::new(&checkpoints.name, Action::Update(Expect::One), by.into(), vec![set]);
        let move_checkpoint = Rc::new(Statement { in_order: true, ..statement });
        Ok(Self { checkpoints, move_checkpoint, tables, state, events, transactions })
    }

    /// The checkpoint and its stored text. A sink that has none gets one before the first message.
    pub async fn read_checkpoint(&self, target: &mut dyn Target) -> Result<(Checkpoint, String)> {
        if let Some(row) = self.checkpoints.select(target, 2..4, None).await?.pop() {
            return Ok((parse(&self.checkpoints, &row)?, text_at(&row, 1)));
        }
        let (text, mut writes) = (Checkpoint::default().text(), Vec::new());
        self.checkpoints.add(&mut writes, [Value::Integer(VERSION), Value::text(&text)]);
        target.write_transactions(&[writes]).await.map_err(lost_race)?;
        Ok((Checkpoint::default(), text))
    }

    /// Fails with `ErrorKind::Missing` unless the stored text is `from`.
    pub fn checkpoint_write(&self, from: &str, to: &str) -> Write {
        Write::one(&self.move_checkpoint, self.checkpoints.owned([Value::text(from), Value::text(to)]))
    }

    /// Locks the checkpoint's row, and changes nothing.
    pub fn checkpoint_lock(&self) -> Write {
        let OwnTable { name, fields, .. } = &self.checkpoints;
        let statement = Statement::new(name, Action::Update(Expect::Any), fields[..2].into(), fields[1..2].into());
        Write::one(&Rc::new(statement), self.checkpoints.owned([Value::text(&self.checkpoints.owner[1])]))
    }

    pub async fn read_records(&self, target: &mut dyn Target) -> Result<Vec<Record>> {
        self.tables.select(target, 3..5, None).await?.iter().map(|row| parse(&self.tables, row)).collect()
    }

    pub fn record_write(&self, table: TableId, record: Option<&Record>) -> Write {
        let Some(record) = record else { return self.tables.delete(2, Value::Integer(table)) };
        let text = serde_json::to_string(record).expect("plain data");
        self.tables.upsert(3, [Value::Integer(table), Value::Integer(VERSION), Value::text(&text)])
    }

    pub async fn read_state(&self, target: &mut dyn Target, only_requests: bool) -> Result<State> {
        let rows = self.state.select(target, 2..6, only_requests.then_some((3, Value::Boolean(true)))).await?;
        Ok(rows.iter().map(|row| (text_at(row, 0), text_at(row, 3))).collect())
    }

    pub fn state_write(&self, key: &str, value: Option<&str>) -> Write {
        let Some(value) = value else { return self.state.delete(2, Value::text(key)) };
        let is_request = Value::Boolean(key.starts_with(ReloadRequest::KEY_PREFIX));
        self.state.upsert(3, [Value::text(key), is_request, Value::Integer(VERSION), Value::text(value)])
    }

    /// `place` is the clock and number of the change that it is at, or comes before.
    pub fn add_event(
        &self,
        writes: &mut Vec<Write>,
        kind: &str,
        table: Option<&TableName>,
        place: (i64, u64),
        detail: &str,
    ) {
        let (mut at, mut seq, table) = (Vec::new(), Vec::new(), table.map(TableName::to_string));
        put_timestamp(&mut at, now_micros());
        put_change_seq(&mut seq, place.0, place.1);
        let (table, detail) = (table.as_deref().map_or(Value::Null, Value::text), detail.replace('\0', "\\0"));
        self.events.add(writes, [Value::Text(&at), Value::text(kind), table, Value::Text(&seq), Value::text(&detail)]);
    }

    pub fn add_transaction(&self, writes: &mut Vec<Write>, origin: &Origin, changes: u64) {
        let mut seq = Vec::new();
        put_change_seq(&mut seq, origin.clock_micros, origin.first_change);
        let (id, position) = (Value::text(&origin.id), Value::text(&origin.position));
        self.transactions.add(
            writes,
            [id, Value::Text(&seq), Value::Text(&origin.stamps().committed), position, Value::Integer(changes as i64)],
        );
    }
}

/// What a failed write of the checkpoint means.
pub fn lost_race(error: Error) -> Error {
    match error.kind() {
        ErrorKind::Missing | ErrorKind::Duplicate => Error::new(
            ErrorKind::Superseded,
            "the checkpoint has moved: another copy of this sink runs, or the target went back",
        ),
        _ => error,
    }
}

/// Reads a version and a JSON text.
fn parse<T: DeserializeOwned>(table: &OwnTable, row: &Row) -> Result<T> {
    if row.values().next() != Some(Value::Integer(VERSION)) {
        return Err(Error::stop(format!("{} in the target has a newer format", table.name)).help("upgrade txtrail"));
    }
    serde_json::from_str(&text_at(row, 1))
        .map_err(|error| Error::stop(format!("{} in the target is damaged: {error}", table.name)))
}
