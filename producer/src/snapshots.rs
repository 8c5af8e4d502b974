//! Shows the source to a comparison.
//!
//! The changes after a sink's checkpoint come from Kafka as far as the source has forgotten them, and from there on
//! from the source itself, through the code that a producer runs. They are published to no one.

use std::ops::RangeInclusive;
use std::rc::Rc;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use async_trait::async_trait;
use bytes::Bytes;
use tracing::instrument::WithSubscriber;
use tracing::subscriber::NoSubscriber;
use txtrail_log::LogReader;
use txtrail_log::kafka::{records, state_topic};
use txtrail_log::state::LOAD_KEY;
use txtrail_runtime::config::Config;
use txtrail_runtime::db::SourceUrl;
use txtrail_runtime::kafka::{Cluster, Reader};
use txtrail_runtime::link::{MessageBatch, ProducerState, queue};
use txtrail_runtime::snapshot::{EachRow, Since, SnapshotReader};
use txtrail_runtime::{Error, Result};
use txtrail_schemas::{Change, ChangeKind, Definition, Head, Header, Message, Operation, Row};

use crate::capture::{Capture, Chunking, Definitions, Range, Rows, Shaped, Shapes, former_names, stored_definitions};
use crate::source::factory::connector;
use crate::source::{Attempt, OpenSnapshot, Purpose, SourceReader, Visibility};

/// The limit for the changes of the wanted tables that are on their way to the sink.
const MAX_BYTES: usize = 48 << 20;
const KEYS_AT_ONCE: usize = 500;
/// What the one worker that reads the source's log has beside its own connection.
const REPLAY_CONNECTIONS: usize = 2;

pub struct SourceSnapshots {
    config: Arc<Config>,
    cluster: Option<Cluster>,
    /// Reads the cluster, from the first `connect` on. All workers share it, since each would have buffers of its own.
    consumer: Arc<Mutex<Option<Reader>>>,
    connected: Option<Connected>,
}

struct Connected {
    reader: Box<dyn SourceReader>,
    /// With the rules that follow names from before a gap.
    config: Arc<Config>,
    state: ProducerState,
    definitions: Definitions,
    shapes: Shapes,
    snapshot: Option<OpenSnapshot>,
}

impl SourceSnapshots {
    pub fn new(config: Arc<Config>, cluster: Option<Cluster>) -> Self {
        Self { config, cluster, consumer: Arc::default(), connected: None }
    }

    /// Returns how many readers may be at work at once. Those of SQLite could keep its writers waiting without a break.
    pub fn most_workers(&self) -> Result<usize> {
        Ok(match self.config.source.url()? {
            SourceUrl::Postgres(_) | SourceUrl::MySql(_) => self.config.load_workers(),
            SourceUrl::Sqlite(_) => 1,
        })
    }

    /// Returns what makes a further reader of the same source, on any thread.
    pub fn maker(&self) -> impl FnOnce() -> Self + Clone + Send + use<> {
        let (config, cluster, consumer) = (self.config.clone(), self.cluster.clone(), self.consumer.clone());
        move || Self { config, cluster, consumer, connected: None }
    }

    fn consumer(&self) -> MutexGuard<'_, Option<Reader>> {
        self.consumer.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn connected(&mut self) -> Result<&mut Connected> {
        self.connected.as_mut().ok_or_else(|| Error::transient("the source is not connected"))
    }

    /// Reads Kafka until the source can go on, and returns that bookmark.
    fn bridge(&mut self, since: &Since, gathered: &mut Gathered) -> Result<String> {
        let forgotten = || Error::transient("the source no longer has the changes after the sink's checkpoint");
        let reader = &self.connected.as_ref().ok_or_else(forgotten)?.reader;
        let mut reached = Ok(reader.reaches(since.bookmark).then(|| since.bookmark.to_owned()));
        if let (Ok(None), Some(cluster), Some(offset)) = (&reached, &self.cluster, since.offset)
            && let Some(consumer) = &*self.consumer()
        {
            records::read_log_after(cluster, consumer, offset, |bytes| {
                reached = gathered.take(&bytes, |_| true).map(|end| end.filter(|it| reader.reaches(it)));
                matches!(reached, Ok(None))
            })?;
        }
        reached?.ok_or_else(forgotten)
    }
}

impl Connected {
    /// Finds a sink's table in the state, which must describe it alike, for rows to be read as the sink would get them.
    /// Returns the definition that the source reports rows under.
    fn raw(&self, table: &Definition) -> Result<Rc<Definition>> {
        let shape = |it: &Definition| {
            let columns = it.columns.iter().map(|column| (column.id, column.name.clone(), column.data_type.clone()));
            (it.table_name(), it.key.clone(), columns.collect::<Vec<_>>())
        };
        let raw = self.definitions.get(&table.id).ok_or_else(altered)?;
        let published = self.shapes.in_force(raw)?.map_or(&**raw, Shaped::definition);
        (shape(published) == shape(table)).then(|| raw.clone()).ok_or_else(altered)
    }

    /// Hands on what the rules leave of the open snapshot's rows in these ranges, and ends it. None stands for all rows.
    async fn scan(&mut self, table: &Definition, ranges: &[Option<Range>], each: &mut EachRow<'_>) -> Result<()> {
        let (raw, mut left) = (self.raw(table)?, [Vec::new(), Vec::new()]);
        let shaped = self.shapes.get(table.id)?;
        let mut pass = |row: &[u8]| {
            let Some(shaped) = shaped else { return each(row) };
            left[1].clear();
            let kind = shaped.put_change(ChangeKind::Load, [&[], row], &mut left).map_err(|_| altered())?;
            kind.map_or(Ok(()), |_| each(&left[1]))
        };
        for range in ranges {
            self.reader.scan(&raw, range.as_ref(), &mut Rows::Verify(&mut pass)).await?;
        }
        self.reader.release().await
    }

    /// Tells whether the source can be asked for rows by the published values of so many columns of their key.
    fn searches_by_key(&self, table: &Definition, columns: usize) -> bool {
        let is_masked = |id| self.shapes.find(table.id).is_some_and(|shaped| shaped.mask(id).is_some());
        self.snapshot.as_ref().is_some_and(|it| it.chunking == Chunking::TextKey)
            && !table.key_columns().take(columns).any(|column| is_masked(column.id))
    }
}

#[async_trait(?Send)]
impl SnapshotReader for SourceSnapshots {
    async fn connect(&mut self, mut state: ProducerState) -> Result<()> {
        if let Some(cluster) = &self.cluster {
            let mut shared = self.consumer();
            let consumer = shared.take().map_or_else(|| cluster.reader("verify"), Ok)?;
            // A sink that has skipped a hole lacks the notes in it.
            state = state_topic::read(cluster, shared.insert(consumer))?;
        }
        state.retain(|key, _| !key.starts_with(LOAD_KEY));
        let config = former_names::inherit(&self.config, &state)?;
        let (connector, shapes) = (connector(&config)?, Shapes::new(config.clone(), &state)?);
        let (reader, definitions) = (connector.reader(Purpose::Verify(&state)).await?, stored_definitions(&state)?);
        self.connected = Some(Connected { reader, config, state, definitions, shapes, snapshot: None });
        Ok(())
    }

    fn room_for_readers(&self) -> usize {
        self.connected.as_ref().map_or(1, |it| it.reader.room_for_readers(REPLAY_CONNECTIONS))
    }

    fn disconnect(&mut self) {
        self.connected = None;
    }

    async fn pin(&mut self) -> Result<()> {
        self.connected()?.reader.pin().await
    }

    async fn hold(&mut self, table: &Definition, exact: bool) -> Result<u64> {
        let connected = self.connected()?;
        let (table, visibility) = (connected.raw(table)?, if exact { Visibility::Applied } else { Visibility::Any });
        match connected.reader.open(&table, visibility).await? {
            Attempt::Done(snapshot) => Ok(connected.snapshot.insert(snapshot).estimated_rows),
            Attempt::Busy => Err(Error::transient("the table's writers left no moment for a snapshot")),
            Attempt::Outdated => Err(altered()),
        }
    }

    fn may_have_large_rows(&self) -> bool {
        self.connected.as_ref().and_then(|it| it.snapshot.as_ref()).is_some_and(|it| it.may_have_large_rows)
    }

    async fn changes(&mut self, since: &Since<'_>) -> Result<Vec<Change>> {
        since.tables.iter().try_for_each(|table| self.connected()?.raw(table).map(drop))?;
        let mut gathered = Gathered::new(since);
        let bookmark = self.bridge(since, &mut gathered)?;
        // The source numbers its messages anew.
        gathered.reader = LogReader::default().for_sink(since.sink);
        let (sender, mut batches) = queue::<MessageBatch>();
        let Connected { reader, config, state, snapshot, .. } = self.connected()?;
        let holds =
            |header: &Header| snapshot.as_ref().and_then(|it| it.holds.as_ref()).is_none_or(|holds| holds(header));
        let replay = async {
            let mut capture = Capture::new(config.clone(), Head::default(), state, sender)?;
            // What a producer says of its progress would mislead here.
            reader.replay(&bookmark, state, capture.feed()).with_subscriber(NoSubscriber::default()).await?;
            capture.send().await
        };
        let gather = async {
            while let Some(batch) = batches.next().await {
                batch.messages.split().try_for_each(|bytes| gathered.take(&bytes, holds).map(drop))?;
            }
            Ok(())
        };
        tokio::try_join!(replay, gather)?;
        gathered.changes.truncate(gathered.whole.0);
        Ok(gathered.changes)
    }

    async fn scan(&mut self, table: &Definition, keys: Option<&[Vec<String>]>, each: &mut EachRow<'_>) -> Result<()> {
        let connected = self.connected()?;
        let ranges = match keys.filter(|_| connected.searches_by_key(table, table.key.len())) {
            None => vec![None],
            Some(keys) => keys.chunks(KEYS_AT_ONCE).map(|some| Some(Range::Keys(some.to_vec()))).collect(),
        };
        connected.scan(table, &ranges, each).await
    }

    async fn scan_span(&mut self, table: &Definition, span: RangeInclusive<i64>, each: &mut EachRow<'_>) -> Result<()> {
        let connected = self.connected()?;
        let range = connected.searches_by_key(table, 1).then_some(Range::Span(span));
        connected.scan(table, &[range], each).await
    }

    async fn release(&mut self) -> Result<()> {
        self.connected()?.reader.release().await
    }
}

fn altered() -> Error {
    Error::transient("the table was altered, dropped or queued for a load, and the sink has not followed yet")
        .help("let the pipeline catch up")
}

/// Picks the wanted changes out of messages.
struct Gathered<'a> {
    since: &'a Since<'a>,
    reader: LogReader,
    changes: Vec<Change>,
    bytes: usize,
    /// How many changes are of whole transactions, and their bytes.
    whole: (usize, usize),
    /// The open transaction alters a wanted table, or loads it.
    alters: bool,
}

impl<'a> Gathered<'a> {
    fn new(since: &'a Since<'a>) -> Self {
        let (changes, bytes, whole, alters) = Default::default();
        Self { since, reader: LogReader::default().for_sink(since.sink), changes, bytes, whole, alters }
    }

    /// Takes a message. At a transaction's end, `counts` says whether to keep it, and its bookmark is returned.
    fn take(&mut self, bytes: &Bytes, counts: impl Fn(&Header) -> bool) -> Result<Option<String>> {
        let damaged = |damage| Error::unreadable(damage, None);
        let (message, mut items) = (Message::open(bytes).map_err(damaged)?, Vec::new());
        if !self.reader.read(&message, &mut items).map_err(damaged)? {
            return Ok(None);
        }
        if message.header.part == 0 {
            self.changes.truncate(self.whole.0);
            (self.bytes, self.alters) = (self.whole.1, false);
        }
        items.into_iter().for_each(|item| self.take_operation(item.operation));
        if self.bytes > MAX_BYTES {
            return Err(Error::transient("the sink is too far behind the source").help("let it catch up"));
        }
        if message.header.last && counts(&message.header) {
            if self.alters {
                return Err(altered());
            }
            self.whole = (self.changes.len(), self.bytes);
        }
        Ok(message.header.last.then(|| message.header.bookmark.into()))
    }

    fn take_operation(&mut self, operation: Operation) {
        let wanted = |table| self.since.tables.iter().any(|it| it.id == table);
        match operation {
            Operation::Define(define) => self.alters |= wanted(define.definition.id),
            Operation::Mark(mark) => self.alters |= wanted(mark.table),
            Operation::Change(change) if wanted(change.table) && change.kind != ChangeKind::Load => {
                // A row is a slice of its message, and would keep all of that in memory.
                let [old, new] = [&change.old, &change.new].map(|row| Row::from_encoded(row.encoded().into()));
                self.bytes += old.encoded().len() + new.encoded().len() + 3 * size_of::<Change>();
                self.changes.push(Change { old, new, ..change });
            }
            _ => {}
        }
    }
}
