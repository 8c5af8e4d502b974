//! Commits a sink's state and its tables' changes, exactly once.
//!
//! A commit has three steps:
//!
//! 1. Every file is written. Nothing refers to them yet.
//! 2. The state table takes the new state and the *intent*: what each table is to get. This decides the commit. It is
//!    conditional on the state that this copy of the sink last saw, so a second copy loses here.
//! 3. The tables take their snapshots, in one request. Each records the commit's number.
//!
//! Whoever finds a decided commit finishes it before anything else, for the tables that lack its number. So a crash, a
//! lost answer and a catalog that applies tables in turn are all the same case.
//!
//! Steps 2 and 3 are separate requests, since a catalog that applies tables in turn may go on to the tables after the
//! state table has lost a race.

mod intent;
mod state_table;
mod steps;

use std::collections::{BTreeMap, HashSet};
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use txtrail_runtime::{Error, ErrorKind, Result, failpoint};
use txtrail_schemas::TableName;

use self::intent::Intent;
pub(crate) use self::state_table::StateTable;
use self::state_table::{Head, Progress};
use crate::upkeep::{self, Schedule};
use crate::{Catalog, Table};

/// How often a request is made anew after another writer came first.
pub(crate) const ATTEMPTS: usize = 10;

/// What a sink stores beside its tables.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct State {
    pub checkpoint: String,
    /// The checkpoint as two numbers, of which later ones are greater. Snapshots record it as their position.
    pub rank: (i64, u64),
    pub entries: BTreeMap<String, String>,
}

/// A change of the catalog. Those of a commit are made in their order, after its tables have changed under their old
/// names.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Move {
    Rename { from: TableName, to: TableName },
    Drop(TableName),
}

#[derive(Clone)]
pub struct LakeOptions {
    pub pipeline: String,
    pub sink: String,
    pub cache_folder: Option<PathBuf>,
    pub keep_snapshots: Duration,
}

/// One sink's view of a catalog. After an error, `resume` must come next, and tables must be opened anew.
pub struct Lake {
    catalog: Rc<dyn Catalog>,
    options: LakeOptions,
    resumed: Option<Resumed>,
}

struct Resumed {
    table: StateTable,
    state: State,
    schedule: Schedule,
}

impl Lake {
    /// Reads and writes nothing.
    pub async fn open(catalog: Rc<dyn Catalog>, options: LakeOptions) -> Result<Self> {
        Ok(Self { catalog, options, resumed: None })
    }

    /// Reads the state of the last commit that was decided, and changes nothing.
    pub async fn read_state(&self) -> Result<Option<State>> {
        Ok(StateTable::read(&self.catalog, &self.options).await?.map(|(_, state, _)| state))
    }

    /// Tells whether the last commit has yet to reach some of its tables.
    pub async fn is_unfinished(&self) -> Result<bool> {
        match StateTable::read(&self.catalog, &self.options).await? {
            Some((table, _, intent)) => intent.is_unfinished(&*self.catalog, &table.stamp(table.head())).await,
            None => Ok(false),
        }
    }

    /// Creates the state table if there is none, and finishes the last commit.
    pub async fn resume(&mut self) -> Result<State> {
        self.resumed = None;
        let mut found = StateTable::read(&self.catalog, &self.options).await?;
        if found.is_none() {
            StateTable::create(&self.catalog, &self.options).await?;
            found = StateTable::read(&self.catalog, &self.options).await?;
        }
        let (table, state, intent) = found.ok_or_else(superseded)?;
        let mut resumed = Resumed { table, state, schedule: Schedule::default() };
        let stamp = resumed.table.stamp(resumed.table.head());
        let finished = async {
            intent.apply(&*self.catalog, &stamp, self.options.cache_folder.as_deref(), None).await?;
            resumed.conclude(&intent).await
        };
        if let Err(error) = finished.await {
            return Err(resumed.table.explain(error).await);
        }
        Ok(self.resumed.insert(resumed).state.clone())
    }

    /// Commits the state with all that waits in the tables. They must include every open table that has changed.
    pub async fn commit(&mut self, state: &State, tables: &mut [&mut Table], moves: &[Move]) -> Result<()> {
        let mut resumed = self.resumed.take().ok_or_else(not_resumed)?;
        if let Err(error) = resumed.commit(self.options.cache_folder.as_deref(), state, tables, moves).await {
            return Err(resumed.table.explain(error).await);
        }
        self.resumed = Some(resumed);
        Ok(())
    }

    /// Does a bounded share of compaction, expiry and the removal of leftovers, for the tables in which nothing waits.
    /// If a table is open on both branches, both must be given.
    pub async fn keep_up(&mut self, tables: &mut [&mut Table]) -> Result<()> {
        let waiting: HashSet<_> =
            tables.iter().filter(|it| it.is_dirty()).map(|it| it.loaded().metadata.uuid()).collect();
        let clean = tables.iter_mut().filter(|it| !waiting.contains(&it.loaded().metadata.uuid()));
        let mut clean: Vec<&mut Table> = clean.map(|table| &mut **table).collect();
        let resumed = self.resumed.as_mut().ok_or_else(not_resumed)?;
        if let Err(error) = resumed.schedule.compact(&mut clean).await {
            return Err(resumed.table.explain(error).await);
        }
        let state = resumed.state.clone();
        self.commit(&state, &mut clean, &[]).await?;
        let resumed = self.resumed.as_mut().ok_or_else(not_resumed)?;
        resumed.schedule.tidy(&mut resumed.table, &clean, self.options.keep_snapshots).await
    }

    /// Sets or removes a request. Any process may, and no commit stands in its way.
    pub async fn put_request(&self, key: &str, value: Option<&str>) -> Result<()> {
        StateTable::put_request(&self.catalog, &self.options, key, value).await
    }

    pub async fn requests(&self) -> Result<BTreeMap<String, String>> {
        Ok(StateTable::find(&self.catalog, &self.options).await?.map(|table| table.requests()).unwrap_or_default())
    }
}

impl Resumed {
    async fn commit(
        &mut self,
        cache: Option<&Path>,
        state: &State,
        tables: &mut [&mut Table],
        moves: &[Move],
    ) -> Result<()> {
        let catalog = self.table.catalog();
        let mut intent = Intent::prepare(&*catalog, tables, moves).await?;
        let mut head = Head { checkpoint: state.checkpoint.clone(), rank: state.rank, ..self.table.head().clone() };
        let mut changed = Vec::new();
        if !intent.is_empty() || state.entries != self.state.entries {
            (head.commit, head.progress) = (head.commit + 1, Progress::Decided);
            let stamp = self.table.stamp(&head);
            let changes = intent.draft(&*catalog, &stamp, cache).await?;
            failpoint("lake.before_decision");
            self.table.advance(head, Some((&state.entries, &intent))).await?;
            failpoint("lake.after_decision");
            changed = intent.apply(&*catalog, &stamp, cache, Some(changes)).await?;
            failpoint("lake.after_tables");
            self.state = state.clone();
            self.conclude(&intent).await?;
        } else if *state != self.state {
            self.table.advance(Head { progress: Progress::Finished, ..head }, None).await?;
            self.state = state.clone();
        }
        intent.report(&*catalog, changed, tables).await
    }

    /// Does what is left of a commit whose tables have their snapshots.
    async fn conclude(&mut self, intent: &Intent) -> Result<()> {
        let catalog = self.table.catalog();
        intent.make_moves(&*catalog).await?;
        let erased = intent.erased_tables(&*catalog).await?;
        if !erased.is_empty() {
            upkeep::purge(&mut self.table, erased).await?;
            // The intents that the state table keeps have the bounds of files, and thus values.
            let head = self.table.head().clone();
            let head = Head { commit: head.commit + 1, progress: Progress::Purging, ..head };
            self.table.advance(head, Some((&self.state.entries, &Intent::default()))).await?;
        }
        if self.table.head().progress == Progress::Purging {
            let own = self.table.loaded().clone();
            upkeep::purge(&mut self.table, vec![own]).await?;
            self.table.advance(Head { progress: Progress::Finished, ..self.table.head().clone() }, None).await?;
        }
        upkeep::trim_state(&mut self.table).await;
        Ok(())
    }
}

fn not_resumed() -> Error {
    Error::transient("the lake's last commit has failed")
}

fn superseded() -> Error {
    Error::new(ErrorKind::Superseded, "the checkpoint has moved: another copy of this sink runs, or the lake went back")
}
