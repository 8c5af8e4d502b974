//! The connection that a sink writes through, and the transaction on it.
//!
//! Every transaction begins by locking the checkpoint, so a second copy of the sink waits, and then finds that it has lost.

use std::time::Duration;

use txtrail_runtime::config::{OnError, SinkConfig};
use txtrail_runtime::{Error, ErrorKind, Result, failpoint};
use txtrail_schemas::{Definition, TableName};

use super::database::Database;
use super::driver::{Dialect, Durability, SqlWrite};
use super::store::{Owner, Store, StoredCheckpoint, TableSpec, lost_race};
use super::structures::Structures;
use super::tenants::Claims;
use super::versions::Pending;
use crate::destination::{Checkpoint, Flow, Interrupt};
use crate::plan::{ChangeSeq, Checks, Ddl, Moment, SourceTransaction, Structure, Write};

/// This is well within the time after which a target ends a silent transaction.
const KEEP_ALIVE_INTERVAL: Duration = Duration::from_secs(3);

pub(super) struct Transaction {
    target: Box<dyn SqlWrite>,
    store: Store,
    owner: Owner,
    /// The checkpoint as it is committed.
    stored: StoredCheckpoint,
    /// A random number that marks this session's checkpoints.
    session: u32,
    is_open: bool,
    checks: Checks,
    /// The position in the history that events are recorded at.
    position: ChangeSeq,
    /// The time of the source transaction that it follows.
    moment: Moment,
    pending_versions: Pending,
    /// Writes to txtrail's own tables, which are sent with the checkpoint at the latest.
    queued: Vec<Write>,
    /// A refusal may suspend its table, in place of stopping the sink.
    may_suspend: bool,
    table_work: Option<TableWork>,
    structures: Structures,
    /// The open transaction has no savepoints, and any refusal fails all of it.
    is_hurried: bool,
    /// Counts the steps that were tried on tables.
    steps: u64,
}

/// What a transaction between two of the log's has set aside.
pub(super) struct Between {
    checks: Checks,
    position: ChangeSeq,
    connection: Option<Box<dyn SqlWrite>>,
}

/// Work on one table's structure, which is undone by itself if the target refuses some of it.
struct TableWork {
    /// How many writes were queued before it.
    queued: usize,
    /// The savepoint is set only once there is something to undo, since most such work only looks.
    has_savepoint: bool,
}

/// A target transaction that is sent whole, in one round trip with others.
pub(super) struct SmallTransaction {
    pub writes: Vec<Write>,
    pub checkpoint: Checkpoint,
}

impl Transaction {
    /// Connects, and creates the store's tables and `other_tables` where they are missing.
    pub(super) async fn connect(database: &Database, checks: Checks, other_tables: Vec<TableSpec>) -> Result<Self> {
        let (mut target, owner) = (database.connect().await?, database.owner().clone());
        let store = Store::open(&mut *target, &owner, other_tables).await?;
        let (stored, session) = (StoredCheckpoint::new(Checkpoint::default(), 0), uuid::Uuid::new_v4().as_fields().0);
        let (position, queued) = Default::default();
        let may_suspend = database.settings().on_error != OnError::Stop;
        Ok(Self {
            target,
            store,
            owner,
            stored,
            session,
            is_open: false,
            checks,
            position,
            moment: Moment::default(),
            pending_versions: Pending::default(),
            queued,
            may_suspend,
            table_work: None,
            structures: Structures::default(),
            is_hurried: false,
            steps: 0,
        })
    }

    pub(super) fn target(&mut self) -> &mut dyn SqlWrite {
        &mut *self.target
    }

    pub(super) fn store(&self) -> &Store {
        &self.store
    }

    pub(super) fn parts(&mut self) -> (&Store, &mut dyn SqlWrite) {
        (&self.store, &mut *self.target)
    }

    pub(super) fn owner(&self) -> &Owner {
        &self.owner
    }

    pub(super) fn dialect(&self) -> &Dialect {
        self.target.dialect()
    }

    pub(super) fn checkpoint(&self) -> &Checkpoint {
        &self.stored.checkpoint
    }

    pub(super) fn is_open(&self) -> bool {
        self.is_open
    }

    pub(super) fn checks(&self) -> Checks {
        self.checks
    }

    /// Takes the checks and the first position of a source transaction, for whatever is begun from now on.
    pub(super) fn follow(&mut self, source: &SourceTransaction) {
        (self.checks, self.position, self.moment) = (source.checks, source.start(), source.moment());
    }

    /// Returns the time that the stream has reached.
    pub(super) fn moment(&self) -> Moment {
        let committed = self.stored.checkpoint.head.clock_micros;
        Moment { micros: self.moment.micros.max(committed), clock_micros: self.moment.clock_micros.max(committed) }
    }

    pub(super) fn pending_versions(&mut self) -> &mut Pending {
        &mut self.pending_versions
    }

    pub(super) fn position(&self) -> ChangeSeq {
        self.position
    }

    pub(super) fn move_to(&mut self, position: ChangeSeq) {
        self.position = position;
    }

    /// Reads the checkpoint. Whatever is read after it is void if it has moved, which `begin` finds out.
    pub(super) async fn read_checkpoint(&mut self) -> Result<()> {
        self.stored = self.store.read_checkpoint(&mut *self.target).await?;
        self.target.finish_schema_changes().await
    }

    /// Opens the transaction, unless it is open. This fails if the checkpoint has moved since it was read.
    pub(super) async fn begin(&mut self) -> Result<()> {
        if !std::mem::replace(&mut self.is_open, true) {
            let lock = self.store.checkpoint_write(&self.stored, &self.stored);
            self.target.begin(self.checks, Some(lock)).await.map_err(lost_race)?;
            failpoint("sink.after_begin");
        }
        Ok(())
    }

    /// Opens the transaction wherever the checkpoint stands, and reads that. A running sink waits until it ends.
    pub(super) async fn begin_beside_sink(&mut self) -> Result<()> {
        self.is_open = true;
        self.target.begin(self.checks, Some(self.store.checkpoint_lock(&self.owner))).await?;
        self.read_checkpoint().await?;
        let head = &self.stored.checkpoint.head;
        self.position = ChangeSeq::new(head.clock_micros, head.change + 1);
        Ok(())
    }

    /// Opens a transaction that belongs to no message, and that `end_between` commits. With a `connection`, it is the
    /// one that is open there.
    pub(super) async fn begin_between(&mut self, connection: Option<Box<dyn SqlWrite>>) -> Result<Between> {
        let (checks, position, head) = (self.checks, self.position, &self.stored.checkpoint.head);
        (self.checks, self.position) = (Checks::EachChange, ChangeSeq::new(head.clock_micros, head.change + 1));
        self.forget_structures();
        let connection = connection.map(|other| std::mem::replace(&mut self.target, other));
        if connection.is_some() {
            self.is_open = true;
            let lock = self.store.checkpoint_write(&self.stored, &self.stored);
            self.target.lock_checkpoint(lock).await.map_err(lost_race)?;
        }
        self.begin().await.map(|()| Between { checks, position, connection })
    }

    pub(super) async fn end_between(&mut self, Between { checks, position, connection }: Between) -> Result<()> {
        let outcome = self.commit_in_place().await;
        (self.checks, self.position) = (checks, position);
        connection.into_iter().for_each(|own| self.target = own);
        outcome
    }

    /// Commits, and gives the checkpoint a new mark where it stands. Another copy of the sink must then read anew.
    pub(super) async fn commit_in_place(&mut self) -> Result<()> {
        self.session = uuid::Uuid::new_v4().as_fields().0;
        self.commit(Some(&self.stored.checkpoint.clone())).await
    }

    /// Opens the transaction, and has it wait for as few answers as it can. Tells whether the target can do that. If so,
    /// an error may be about any step so far, and may have closed the connection.
    pub(super) async fn hurry(&mut self) -> Result<bool> {
        self.begin().await?;
        self.is_hurried = self.target.hurry();
        Ok(self.is_hurried)
    }

    pub(super) fn is_hurried(&self) -> bool {
        self.is_hurried
    }

    /// Goes on from the same checkpoint, on a new connection.
    pub(super) async fn reconnect(&mut self, database: &Database) -> Result<()> {
        (self.target, self.is_open) = (database.connect().await?, false);
        self.rollback().await.map(drop)
    }

    /// Waits for work elsewhere, and meanwhile shows that the open transaction is not frozen.
    pub(super) async fn kept_alive<T>(&mut self, work: impl Future<Output = T>) -> Result<T> {
        let mut work = std::pin::pin!(work);
        loop {
            match tokio::time::timeout(KEEP_ALIVE_INTERVAL, &mut work).await {
                Ok(outcome) => return Ok(outcome),
                Err(_) => self.target.keep_alive().await?,
            }
        }
    }

    /// Undoes the transaction, and tells whether one was open.
    pub(super) async fn rollback(&mut self) -> Result<bool> {
        self.queued.clear();
        (self.structures, self.is_hurried, self.pending_versions) = Default::default();
        if std::mem::take(&mut self.is_open) { self.target.rollback().await.map(|()| true) } else { Ok(false) }
    }

    /// Commits, and moves the checkpoint to `next`. With None the checkpoint stays, and the commit is durable.
    pub(super) async fn commit(&mut self, next: Option<&Checkpoint>) -> Result<()> {
        failpoint("sink.after_write");
        let next = next.map(|next| StoredCheckpoint::new(next.clone(), self.session));
        self.queued.extend(next.as_ref().map(|next| self.store.checkpoint_write(&self.stored, next)));
        let durability = if next.is_some() { Durability::Deferred } else { Durability::Durable };
        self.target.write_and_commit(&std::mem::take(&mut self.queued), durability).await?;
        failpoint("sink.after_commit");
        (self.is_open, self.structures, self.is_hurried) = Default::default();
        if let Some(next) = next {
            self.stored = next;
        }
        Ok(())
    }

    /// Commits each by itself, up to the first that the target refuses, and returns how many that were.
    pub(super) async fn commit_each(&mut self, transactions: Vec<SmallTransaction>) -> Result<usize> {
        let (mut all, mut checkpoints) = (Vec::new(), vec![self.stored.clone()]);
        for SmallTransaction { mut writes, checkpoint } in transactions {
            let next = StoredCheckpoint::new(checkpoint, self.session);
            writes.insert(0, self.store.checkpoint_write(&checkpoints[all.len()], &next));
            all.push(writes);
            checkpoints.push(next);
        }
        let done = match self.target.write_transactions(&all).await {
            Ok(()) => all.len(),
            Err(error) if error.kind() == ErrorKind::Transient => return Err(error),
            // The caller tries the refused one again, in a way that names the cause.
            Err(_) => {
                let stored = self.store.read_checkpoint(&mut *self.target).await?;
                let found = checkpoints.iter().position(|it| it.text == stored.text);
                found.ok_or_else(|| lost_race(Error::new(ErrorKind::Missing, "")))?
            }
        };
        self.stored = checkpoints.swap_remove(done);
        if done > 0 {
            failpoint("sink.after_commit");
        }
        Ok(done)
    }

    /// Returns the list of writes to txtrail's own tables that are yet to be sent.
    pub(super) fn queue(&mut self) -> &mut Vec<Write> {
        &mut self.queued
    }

    /// Sends the queued writes, if they have more than `kept` rows.
    pub(super) async fn send_queued(&mut self, kept: usize) -> Result<()> {
        if self.queued.iter().map(|write| write.rows).sum::<usize>() > kept {
            self.target.write(&std::mem::take(&mut self.queued)).await?;
        }
        Ok(())
    }

    /// Queues a row of `events`, about one table or about none.
    pub(super) fn event<'a>(&mut self, kind: &str, table: impl Into<Option<&'a Definition>>, detail: &str) {
        self.event_by_name(kind, table.into().map(Definition::table_name).as_ref(), detail);
    }

    pub(super) fn event_by_name(&mut self, kind: &str, table: Option<&TableName>, detail: &str) {
        self.store.add_event(&mut self.queued, kind, table, self.position, detail);
    }

    /// Begins work on one table's structure, which `end_table_work` must follow. It may not send the queued writes.
    pub(super) fn begin_table_work(&mut self) {
        self.table_work = (self.may_suspend && !self.is_hurried)
            .then_some(TableWork { queued: self.queued.len(), has_savepoint: false });
    }

    /// Ends that work. The inner error is a refusal for which `on_error` suspends the table, and all the work is undone.
    pub(super) async fn end_table_work<T>(&mut self, outcome: Flow<T>) -> Flow<Result<T>> {
        let Some(TableWork { queued, has_savepoint }) = self.table_work.take() else { return outcome.map(Ok) };
        let outcome = match outcome {
            Err(Interrupt::Failed(error)) if error.kind() == ErrorKind::Stop || error.is_about_data() => Err(error),
            outcome => Ok(outcome?),
        };
        if has_savepoint {
            self.target.end_savepoint(outcome.is_ok()).await?;
        }
        if let Err(error) = &outcome {
            self.queued.truncate(queued);
            self.forget_structures();
            // A query that failed before the savepoint may have spoilt the whole transaction.
            if !has_savepoint && let Err(spoilt) = self.target.keep_alive().await {
                return Err(if spoilt.kind() == ErrorKind::Transient { spoilt } else { error.clone() }.into());
            }
        }
        Ok(outcome)
    }

    /// Opens the transaction for a step that the open work on a table may have to undo.
    async fn begin_step(&mut self) -> Result<()> {
        self.begin().await?;
        self.steps += 1;
        if self.table_work.as_mut().is_some_and(|work| !std::mem::replace(&mut work.has_savepoint, true)) {
            self.target.savepoint().await?;
        }
        Ok(())
    }

    /// Runs `step` under a savepoint. The inner error is a refusal that will last, after which the step is undone.
    pub(super) async fn attempt(
        &mut self,
        step: impl AsyncFnOnce(&mut dyn SqlWrite) -> Result<()>,
    ) -> Result<Result<()>> {
        self.begin_step().await?;
        if self.is_hurried {
            return step(&mut *self.target).await.map(Ok);
        }
        self.target.savepoint().await?;
        let outcome = step(&mut *self.target).await;
        self.end_attempt(outcome).await
    }

    async fn end_attempt(&mut self, outcome: Result<()>) -> Result<Result<()>> {
        if outcome.is_err() {
            self.forget_structures();
        }
        match outcome {
            Err(error) if error.kind() == ErrorKind::Transient => Err(error),
            outcome => self.target.end_savepoint(outcome.is_ok()).await.map(|()| outcome),
        }
    }

    /// Writes under a savepoint. The inner error is about the data.
    pub(super) async fn try_write(&mut self, writes: &[Write]) -> Result<Result<()>> {
        if writes.is_empty() {
            return Ok(Ok(()));
        }
        match self.attempt(async |target| target.write(writes).await).await? {
            Err(error) if !error.is_about_data() => Err(error.context("cannot write to the target")),
            outcome => Ok(outcome),
        }
    }

    /// Counts the attempts and schema steps so far, whatever came of them.
    pub(super) fn steps(&self) -> u64 {
        self.steps
    }

    /// Names tables that are about to be inspected, so that they are all read at once.
    pub(super) fn foresee(&mut self, tables: impl IntoIterator<Item = TableName>) {
        self.structures.foresee(tables);
    }

    /// Does the same for `has_rows`, and for tables that exist.
    pub(super) async fn foresee_rows(&mut self, tables: Vec<TableName>) -> Result<()> {
        self.structures.foresee_rows(&mut *self.target, tables).await
    }

    /// Forgets what was inspected, which someone may have altered since.
    pub(super) fn forget_structures(&mut self) {
        self.structures = Structures::default();
    }

    pub(super) async fn inspect(&mut self, table: &TableName) -> Result<Option<Structure>> {
        self.structures.get(&mut *self.target, table).await
    }

    pub(super) async fn has_rows(&mut self, table: &TableName) -> Result<bool> {
        self.structures.has_rows(&mut *self.target, table).await
    }

    /// Fails if another sink writes the table, and no constant sets its rows apart from this one's.
    pub(super) async fn admit_sharing(&mut self, settings: &SinkConfig, table: &TableName) -> Result<()> {
        let claims = match &mut self.structures.claims {
            Some(claims) => claims,
            unread => unread.insert(Claims::read(&mut *self.target, &self.owner, settings).await?),
        };
        claims.admit(&self.target.dialect().naming, table)
    }

    /// Inspects a table that must exist.
    pub(super) async fn structure(&mut self, table: &TableName) -> Result<Structure> {
        self.inspect(table).await?.ok_or_else(|| Error::stop(format!("{table} is missing from the target")))
    }

    /// Alters a table. A refusal is a stop.
    pub(super) async fn alter(&mut self, table: &TableName, ddl: &Ddl) -> Flow {
        const HELP: &str = "make that change in the target yourself, or remove what stands in its way, and start again; \
                            or set on_error = \"suspend\"";
        self.begin_step().await?;
        self.structures.follow(table, ddl);
        match self.target.alter(table, ddl).await {
            Err(Interrupt::Failed(error)) if error.kind() != ErrorKind::Transient => {
                let error = if error.advice().is_some() { error } else { error.help(HELP) };
                Err(error
                    .with_kind(ErrorKind::Stop)
                    .context(format!("cannot create or alter {table} in the target"))
                    .into())
            }
            outcome => outcome,
        }
    }

    /// Alters a table under a savepoint. The inner error is the target's refusal.
    pub(super) async fn try_alter(&mut self, table: &TableName, ddl: &Ddl) -> Flow<Result<()>> {
        if self.is_hurried {
            return self.alter(table, ddl).await.map(Ok);
        }
        self.begin_step().await?;
        self.structures.follow(table, ddl);
        self.target.savepoint().await?;
        let outcome = match self.target.alter(table, ddl).await {
            Err(Interrupt::Failed(error)) => Err(error),
            flow => Ok(flow?),
        };
        Ok(self.end_attempt(outcome).await?)
    }

    pub(super) async fn alter_if_exists(&mut self, table: &TableName, ddl: &Ddl) -> Flow {
        if self.inspect(table).await?.is_some() { self.alter(table, ddl).await } else { Ok(()) }
    }
}
