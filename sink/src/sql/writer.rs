//! The three things that every write to a target needs, which are read and undone together.

use txtrail_runtime::config::{OnError, OutputKind};
use txtrail_runtime::{Error, Result};
use txtrail_schemas::ChangeKind;

use super::database::Database;
use super::loads::Loads;
use super::parking::{ErrorTables, Parking};
use super::tables::Tables;
use super::tenants;
use super::transaction::Transaction;
use crate::destination::{Flow, Interrupt};
use crate::plan::{
    Checks, Entry, HistoryPlan, PARTIAL_ROWS, Unsent, Write, links_below, plan_history, plan_rows, set_places,
};

pub(super) struct Writer {
    pub transaction: Transaction,
    pub tables: Tables,
    pub parking: Parking,
}

impl Writer {
    pub(super) async fn connect(database: &Database, checks: Checks) -> Result<Self> {
        let mut transaction = Transaction::connect(database, checks, ErrorTables::specs().into()).await?;
        let parking = Parking::open(&mut transaction).await?;
        let tables = Tables::new(database.settings().clone(), Vec::new(), transaction.store());
        Ok(Self { transaction, tables, parking })
    }

    /// Connects for a command that corrects replicas beside a running sink. Each change is judged by itself.
    pub(super) async fn connect_to_correct(database: &Database) -> Result<Self> {
        Self::connect(database, Checks::EachChange).await
    }

    /// Locks the checkpoint, and only then reads what belongs to it.
    pub(super) async fn begin_beside_sink(&mut self) -> Result<()> {
        self.transaction.begin_beside_sink().await?;
        self.reload().await?;
        tenants::expect_unchanged(self.tables.settings(), self.tables.catalog().records())
    }

    /// Reads what is stored with the checkpoint.
    pub(super) async fn reload(&mut self) -> Result<()> {
        let (store, target) = self.transaction.parts();
        self.tables = Tables::new(self.tables.settings().clone(), store.read_records(target).await?, store);
        self.parking.reload(target).await
    }

    pub(super) async fn rollback(&mut self) -> Result<()> {
        if self.transaction.rollback().await? { self.reload().await } else { Ok(()) }
    }

    pub(super) fn loads(&mut self) -> Loads<'_> {
        Loads::new(&mut self.transaction, &mut self.tables)
    }

    pub(super) async fn open_for(&mut self, entries: &[Entry]) -> Flow {
        self.tables.open_for(&mut self.transaction, entries).await?;
        while self.tables.has_given_up_load() {
            self.loads().swap_ready().await?;
            self.tables.open_for(&mut self.transaction, entries).await?;
        }
        Ok(())
    }

    /// Returns why a change is to be parked for its history untried, if the history tables cannot follow their table.
    pub(super) fn history_refusal(&self, Entry { change, .. }: &Entry) -> Option<&str> {
        if self.tables.settings().on_error != OnError::Park || !change.kind.is_numbered() {
            return None;
        }
        let record = self.tables.catalog().find(change.table)?;
        record.history_refusal.as_deref().filter(|_| self.tables.settings().takes(&record.definition.table_name()))
    }

    /// Parks a change that its history has refused, and `with_replica` for its replica too.
    pub(super) async fn park_history(&mut self, entry: &Entry, error: &Error, with_replica: bool) -> Result<()> {
        let Self { transaction, tables, parking } = self;
        // The ACD rows that a retry writes need their transaction's row.
        entry.transaction.in_acd.update(|has_rows| has_rows || tables.settings().writes(OutputKind::Acd));
        transaction.move_to(entry.seq());
        let definition = tables.catalog().get(entry.change.table)?.definition.source();
        parking.park_history(transaction, definition, entry, error, with_replica).await?;
        transaction.send_queued(256).await
    }

    /// Tells whether a change cannot be written together with others, to its replica or to its history.
    pub(super) fn must_isolate(&self, entry: &Entry) -> bool {
        self.must_apply_alone(entry) || self.history_refusal(entry).is_some()
    }

    /// Plans the history of the changes, and an event for each table that lacks values there.
    pub(super) fn plan_history(&self, entries: &[Entry], in_acd: &[u64]) -> Vec<Write> {
        let HistoryPlan { mut writes, partial } = plan_history(self.tables.open_tables(), entries, in_acd);
        for entry in partial {
            let name = self.tables.catalog().find(entry.change.table).map(|record| record.definition.table_name());
            self.transaction.store().add_event(&mut writes, "gap", name.as_ref(), entry.seq(), PARTIAL_ROWS);
        }
        writes
    }

    /// Plans the replicas' rows for a first try, which hopes for the best where the source has not sent old values.
    pub(super) fn plan_hopefully(&self, entries: &[Entry]) -> Vec<Write> {
        plan_rows(self.tables.open_tables(), entries, Unsent::SeldomReused)
    }

    /// Plans the replicas' rows and then the history, for whole transactions whose versions are plain.
    pub(super) fn plan(&self, entries: &[Entry]) -> Vec<Write> {
        let mut writes = self.tables.plan_rows(entries);
        writes.append(&mut self.plan_history(entries, &[]));
        writes.extend(super::versions::plan_plain(self, entries));
        writes
    }

    /// Tells whether the change meets a parked one, or is a cascade that goes on to other tables.
    pub(super) fn must_apply_alone(&self, Entry { change, .. }: &Entry) -> bool {
        if change.kind != ChangeKind::Cascade {
            return self.parking.has_any(change.table) && self.parking.meets(change, self.tables.layout_for(change));
        }
        self.parking.has_any(change.table)
            || self.tables.settings().writes(OutputKind::Replica)
                && !links_below(self.tables.catalog(), change.table, set_places(change).as_deref()).is_empty()
    }
}

/// Ends a command that corrects replicas, since it has no log to read again after a replay.
pub(super) fn without_replay<T>(flow: Flow<T>) -> Result<T> {
    flow.map_err(|interrupt| match interrupt {
        Interrupt::Failed(error) => error,
        Interrupt::Again(_) => {
            Error::stop("a table of the target had to be altered first").help("run the command again")
        }
    })
}
