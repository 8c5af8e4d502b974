//! Puts a claim's lines together into operations.

use tokio::sync::oneshot;
use txtrail_runtime::config::EVERY_SITE;
use txtrail_runtime::link::QueueSender;
use txtrail_runtime::{Error, Result};
use txtrail_schemas::{ChangeKind, Kind, Value, cells};

use super::ledger::Bookmark;
use crate::capture::ShapedTables;
use crate::publish::lake::{Lake, Record};
use crate::source::Marker;

pub(crate) const COLUMNS_A_LINE: usize = 55;
const DELIVERY_BYTES: usize = 256 << 10;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Object {
    Table(ChangeKind),
    Method,
    Document,
    /// `ObjectType` "definition", with `OperationType` 6; its `Data` is the database's own affair.
    Definition,
}

/// An operation as it was staged.
#[derive(Debug)]
pub(crate) struct Staged {
    pub number: u64,
    /// The number and time of its transaction's last operation.
    pub last: u64,
    pub committed_micros: i64,
    pub transaction: Option<String>,
    pub object: Object,
    /// `ActualObjectName`.
    pub name: String,
    /// Empty for every sink.
    pub sites: Vec<String>,
    pub data: Option<String>,
    pub user: Option<String>,
    pub time_micros: i64,
    /// What the database's triggers tell its producer; for a lake, the route's id.
    pub context: String,
    /// Of the old and the new row, as `Value::put` writes them.
    pub names: [Vec<u8>; 2],
    pub values: [Vec<u8>; 2],
}

impl Staged {
    /// Makes the stop for an operation that no definition of its table explains.
    pub(crate) fn misfit(&self) -> Error {
        Error::lost(format!("staged operation {} does not fit {}", self.number, self.name))
    }

    fn bytes(&self) -> usize {
        let rows = self.names.iter().chain(&self.values).map(Vec::capacity).sum::<usize>();
        size_of::<Self>() + 256 + rows + self.data.as_ref().map_or(0, String::len)
    }

    fn record(&self) -> Record<'_> {
        let kind = if let Object::Table(kind) = self.object { Some(kind) } else { None };
        let [transaction, user, data] = [&self.transaction, &self.user, &self.data].map(Option::as_deref);
        let Self { number, last, time_micros, .. } = *self;
        Record { lake: &self.context, table: &self.name, kind, number, last, transaction, user, time_micros, data }
    }

    /// Tells whether it is `earlier` again, for another site.
    fn repeats(&self, earlier: &Self) -> bool {
        self.sites.first().is_some_and(|site| !earlier.sites.is_empty() && !earlier.sites.contains(site))
            && (self.last, self.object, &self.name, &self.context)
                == (earlier.last, earlier.object, &earlier.name, &earlier.context)
            && (&self.names, &self.values, &self.data) == (&earlier.names, &earlier.values, &earlier.data)
    }
}

pub(crate) enum Delivery {
    Operations(Vec<Staged>),
    /// Asks, for the lakes' sake, what the rules make of the tables once the claim's definitions are known.
    AskShapes(oneshot::Sender<ShapedTables>),
    EndOfClaim,
    /// All that was due at this time has come.
    Passed {
        marker: Marker,
        micros: i64,
    },
    Failure(Error),
}

pub(crate) struct Lines {
    deliveries: QueueSender<Delivery>,
    /// Without one, rows for lakes are passed over.
    lake: Option<Lake>,
    /// Transactions up to this one are in the log already.
    published: u64,
    current: Option<Staged>,
    whole: Vec<Staged>,
    bytes: usize,
}

fn damaged() -> Error {
    Error::stop("a staged row is damaged, or of a newer format")
        .help("upgrade txtrail, or correct the row")
        .with_code(crate::stop::STAGED_ROW)
}

fn session_ended() -> Error {
    Error::transient("the session has ended")
}

impl Lines {
    pub(super) fn new(lake: Option<Lake>, deliveries: QueueSender<Delivery>) -> Self {
        Self { deliveries, lake, published: 0, current: None, whole: Vec::new(), bytes: 0 }
    }

    pub(super) fn begin(&mut self, bookmark: Bookmark) {
        self.published = bookmark.last;
        self.lake.iter_mut().for_each(|lake| lake.begin(bookmark.claim.identity, bookmark.claim.number));
    }

    /// Takes a row of `ReplicatedRows3_mst` joined to one of `ShadowValues`, or to none, as `Value::put` writes it.
    ///
    /// Its values are: `OperationNumber`; the number and the time of its transaction's last operation; `TransactionId`,
    /// `ObjectType`, `OperationType`, `ActualObjectName`, `ToSite`, `ReplicationTransferType`, `Data`, `ChangeUser`,
    /// `TimeCreated`, `Context`, `OldNew`; then names and values in turn, up to the first name that is NULL.
    /// Numbers are integers, and times microseconds since 1970.
    ///
    /// Rows for lakes come first, by `Context`, `ActualObjectName`, last operation and number. The others come by last
    /// operation, number, `OldNew` and `LineNum`. Without transaction ids, a claim is one transaction.
    pub(crate) async fn take(&mut self, line: &[u8]) -> Result<()> {
        let mut cells = cells(line);
        let head: [Value; 14] = std::array::from_fn(|_| cells.next().map_or(Value::Unchanged, |(value, _)| value));
        let [Value::Integer(number), Value::Integer(last), .., side] = head else { return Err(damaged()) };
        if head[8] == Value::text("data_lake") {
            let Some(lake) = &mut self.lake else { return Ok(()) };
            return lake.write(&parse(head).ok_or_else(damaged)?.record());
        }
        if last as u64 <= self.published {
            return Ok(());
        }
        let staged = match &mut self.current {
            Some(current) if current.number == number as u64 => current,
            _ => {
                self.close_current().await?;
                self.current.insert(parse(head).ok_or_else(damaged)?)
            }
        };
        let side = usize::from(side == Value::text("N"));
        while let Some(((_, name), (_, value))) =
            cells.next().filter(|(name, _)| *name != Value::Null).zip(cells.next())
        {
            staged.names[side].extend_from_slice(name);
            staged.values[side].extend_from_slice(value);
        }
        Ok(())
    }

    async fn close_current(&mut self) -> Result<()> {
        let Some(mut staged) = self.current.take() else { return Ok(()) };
        if let Some(earlier) = self.whole.last_mut().filter(|earlier| staged.repeats(earlier)) {
            earlier.sites.append(&mut staged.sites);
            return Ok(());
        }
        if self.bytes >= DELIVERY_BYTES {
            self.deliver().await?;
        }
        self.bytes += staged.bytes();
        self.whole.push(staged);
        Ok(())
    }

    async fn deliver(&mut self) -> Result<()> {
        let (operations, bytes) = (std::mem::take(&mut self.whole), std::mem::take(&mut self.bytes));
        self.send(Delivery::Operations(operations), bytes).await
    }

    pub(super) async fn end(&mut self) -> Result<()> {
        let needs_shapes = self.lake.as_ref().is_some_and(Lake::needs_shapes);
        if let Some(lake) = self.lake.as_mut().filter(|_| !needs_shapes) {
            lake.end(&ShapedTables::default()).await?;
        }
        self.close_current().await?;
        self.deliver().await?;
        if needs_shapes {
            let (ask, answer) = oneshot::channel();
            self.send(Delivery::AskShapes(ask), 0).await?;
            if let Some(lake) = &mut self.lake {
                lake.end(&answer.await.map_err(|_| session_ended())?).await?;
            }
        }
        self.send(Delivery::EndOfClaim, 0).await
    }

    pub(super) async fn send(&self, delivery: Delivery, bytes: usize) -> Result<()> {
        if self.deliveries.send(delivery, bytes).await {
            self.deliveries.wait_for_room().await;
            Ok(())
        } else {
            Err(session_ended())
        }
    }
}

fn parse(head: [Value; 14]) -> Option<Staged> {
    let [number, last, committed, transaction, object, operation, name, site, _, data, user, time, context, _] = head;
    let integer = |value| if let Value::Integer(number) = value { Some(number) } else { None };
    let text = |value: Value| value.to_text(Kind::Text);
    let object = match (&*text(object)?, integer(operation)?) {
        ("table", 1) => Object::Table(ChangeKind::Insert),
        ("table", 2) => Object::Table(ChangeKind::Update),
        ("table", 3) => Object::Table(ChangeKind::Delete),
        ("table", 5) => Object::Table(ChangeKind::Truncate),
        ("method", 4) => Object::Method,
        ("xml", 1) => Object::Document,
        ("definition", 6) => Object::Definition,
        _ => return None,
    };
    Some(Staged {
        number: integer(number)? as u64,
        last: integer(last)? as u64,
        committed_micros: integer(committed)?,
        transaction: text(transaction),
        object,
        name: text(name)?,
        sites: text(site).into_iter().filter(|site| site != EVERY_SITE).collect(),
        data: text(data),
        user: text(user),
        time_micros: integer(time)?,
        context: text(context).unwrap_or_default(),
        names: Default::default(),
        values: Default::default(),
    })
}
