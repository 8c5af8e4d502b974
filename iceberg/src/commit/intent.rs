//! What a commit is to do to the tables, in a form that is stored with its decision and can be carried out again.

use std::collections::{BTreeMap, HashMap};
use std::path::Path;

use futures_util::{StreamExt, TryStreamExt, stream};
use serde::{Deserialize, Serialize};
use txtrail_runtime::{Error, ErrorKind, Result, failpoint};
use txtrail_schemas::TableName;
use uuid::Uuid;

use super::state_table::busy;
use super::steps::{self, Step};
use super::{ATTEMPTS, Move, superseded};
use crate::snapshot::{Draft, READS_AT_ONCE};
use crate::{Catalog, Loaded, Outcome, Table, TableChange};

/// Followed by the id of a sink's state table, it names the property with the number of that sink's last commit.
const COMMIT_PREFIX: &str = "txtrail.commit.";
const POSITION: &str = "txtrail.position";
/// Their cache bounds the memory that they take together.
const PREPARED_AT_ONCE: usize = 16;

/// What tables record of a commit.
pub(super) struct Stamp {
    pub writer: Uuid,
    pub commit: u64,
    pub rank: (i64, u64),
}

impl Stamp {
    /// Returns the entries for a snapshot's summary.
    pub(super) fn notes(&self) -> HashMap<String, String> {
        HashMap::from([("txtrail.commit".into(), self.commit.to_string()), self.position()])
    }

    fn position(&self) -> (String, String) {
        (POSITION.into(), format!("{}:{}", self.rank.0, self.rank.1))
    }

    fn key(&self) -> String {
        format!("{COMMIT_PREFIX}{}", self.writer)
    }

    fn is_on(&self, table: &Loaded) -> Result<bool> {
        let last = table.metadata.properties().get(&self.key()).and_then(|it| it.parse().ok()).unwrap_or(0);
        if last > self.commit { Err(superseded()) } else { Ok(last == self.commit) }
    }
}

/// Tables are known by their ids, since a name may pass to another table.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct Intent {
    tables: BTreeMap<Uuid, TableIntent>,
    moves: Vec<(Uuid, Move)>,
}

#[derive(Serialize, Deserialize)]
struct TableIntent {
    name: TableName,
    steps: Vec<Step>,
}

async fn load(catalog: &dyn Catalog, name: &TableName, id: Uuid) -> Result<Option<Loaded>> {
    Ok(catalog.load(name).await?.filter(|table| table.metadata.uuid() == id))
}

impl Intent {
    /// Has the tables write their files.
    pub(super) async fn prepare(catalog: &dyn Catalog, tables: &mut [&mut Table], moves: &[Move]) -> Result<Self> {
        let mut intent = Self::default();
        let dirty = stream::iter(tables.iter_mut().filter(|table| table.is_dirty()));
        let prepare = async |table: &mut &mut Table| Ok::<_, Error>((table.prepare().await?, table.loaded().clone()));
        let mut prepared: Vec<_> = dirty.map(prepare).buffered(PREPARED_AT_ONCE).try_collect().await?;
        prepared.retain(|(deltas, _)| !deltas.is_empty());
        // A load that ends makes way for the next one, which may begin in the same commit.
        prepared.sort_by_key(|(deltas, _)| !deltas.iter().any(|delta| delta.adopts_load || delta.drops_branch));
        for (deltas, base) in prepared {
            let new = || TableIntent { name: base.name.clone(), steps: Vec::new() };
            let steps = &mut intent.tables.entry(base.metadata.uuid()).or_insert_with(new).steps;
            for delta in &deltas {
                steps.push(Step::new(&base.metadata, delta)?);
            }
        }
        // What each name stands for after the moves so far.
        let mut named: HashMap<&TableName, Option<Uuid>> = HashMap::new();
        for next in moves {
            let (Move::Rename { from, .. } | Move::Drop(from)) = next;
            let id = match named.insert(from, None) {
                Some(id) => id,
                None => catalog.load(from).await?.map(|table| table.metadata.uuid()),
            };
            let Some(id) = id else { continue };
            if let Move::Rename { to, .. } = next {
                let is_taken = match named.insert(to, Some(id)) {
                    Some(holder) => holder.is_some(),
                    None => catalog.load(to).await?.is_some(),
                };
                if is_taken {
                    return Err(Error::stop(format!("cannot rename {from}, since the lake already has a table {to}"))
                        .help(format!("rename or drop {to}, and start again")));
                }
            }
            intent.moves.push((id, next.clone()));
        }
        Ok(intent)
    }

    pub(super) fn is_empty(&self) -> bool {
        self.tables.is_empty() && self.moves.is_empty()
    }

    /// Writes the manifests, before the decision. It fits the steps to what other engines have done, and fails if that
    /// cannot be done, while the sink can still read its changes again.
    pub(super) async fn draft(
        &mut self,
        catalog: &dyn Catalog,
        stamp: &Stamp,
        cache: Option<&Path>,
    ) -> Result<Vec<TableChange>> {
        let draft = async |(id, intent): (&Uuid, &mut TableIntent)| {
            let changed = |how: &str| Error::transient(format!("another engine has {how} {}", intent.name));
            let table = load(catalog, &intent.name, *id).await?.ok_or_else(|| changed("dropped or renamed"))?;
            if stamp.is_on(&table)? {
                return Err(superseded());
            }
            if intent.steps.iter().any(|step| step.overrides_schema(&table.metadata)) {
                return Err(changed("altered"));
            }
            match change(table, &intent.steps, stamp, cache).await {
                Ok((change, steps)) => {
                    intent.steps = steps;
                    Ok(change)
                }
                Err(error) if steps::is_outdated(&error) => Err(error.with_kind(ErrorKind::Transient)),
                Err(error) => Err(error),
            }
        };
        stream::iter(&mut self.tables).map(draft).buffered(READS_AT_ONCE).try_collect().await
    }

    /// Gives a decided commit to the tables that lack it, and returns all of its tables that still exist.
    pub(super) async fn apply(
        &self,
        catalog: &dyn Catalog,
        stamp: &Stamp,
        cache: Option<&Path>,
        mut drafted: Option<Vec<TableChange>>,
    ) -> Result<Vec<Loaded>> {
        let (mut done, mut known, mut doubt) = (BTreeMap::new(), Vec::new(), None);
        for attempt in 0.. {
            if let Some(changes) = drafted.take().filter(|changes| !changes.is_empty()) {
                match catalog.commit(changes).await? {
                    Outcome::Done(tables) => known = tables,
                    Outcome::Conflict => {}
                    Outcome::Unknown(error) => doubt = Some(error.with_kind(ErrorKind::Transient)),
                }
            }
            // Only the table's own record counts: a catalog may report success for a table that lost a race.
            if known.len() + done.len() < self.tables.len() {
                known = self.load_tables(catalog, |id| !done.contains_key(id)).await?;
            }
            let mut lacking = Vec::new();
            for table in known.drain(..) {
                match self.tables.get(&table.metadata.uuid()) {
                    Some(_) if stamp.is_on(&table)? => _ = done.insert(table.metadata.uuid(), table),
                    Some(intent) => lacking.push((table, intent)),
                    None => {}
                }
            }
            match lacking.first() {
                None => break,
                Some((table, _)) if attempt == ATTEMPTS || doubt.is_some() => {
                    return Err(doubt.unwrap_or_else(|| busy(&table.name)));
                }
                Some(_) => {}
            }
            let again = stream::iter(lacking).map(|(table, intent)| change(table, &intent.steps, stamp, cache));
            drafted = Some(again.buffered(READS_AT_ONCE).map_ok(|(change, _)| change).try_collect().await?);
        }
        for (_, lost) in self.tables.iter().filter(|(id, _)| !done.contains_key(id) && self.last_move(**id).is_none()) {
            tracing::warn!(
                help = "run `txtrail reload` for it",
                "another engine has dropped or renamed {}, which may lack the last commit",
                lost.name
            );
        }
        Ok(done.into_values().collect())
    }

    /// Leaves out a table that has lost its name, as by this commit's moves, which begin once all tables have it.
    async fn load_tables(&self, catalog: &dyn Catalog, wanted: impl Fn(&Uuid) -> bool) -> Result<Vec<Loaded>> {
        let tables = stream::iter(self.tables.iter().filter(|(id, _)| wanted(id)));
        let loads = tables.map(|(id, intent)| load(catalog, &intent.name, *id)).buffered(READS_AT_ONCE);
        Ok(loads.try_collect::<Vec<_>>().await?.into_iter().flatten().collect())
    }

    pub(super) async fn is_unfinished(&self, catalog: &dyn Catalog, stamp: &Stamp) -> Result<bool> {
        let tables = self.load_tables(catalog, |_| true).await?;
        let mut is_unfinished = tables.iter().any(|table| matches!(stamp.is_on(table), Ok(false)));
        for (id, Move::Rename { from, .. } | Move::Drop(from)) in &self.moves {
            is_unfinished = is_unfinished || load(catalog, from, *id).await?.is_some();
        }
        Ok(is_unfinished)
    }

    /// Makes each move whose table still has the name that the move takes from it.
    pub(super) async fn make_moves(&self, catalog: &dyn Catalog) -> Result<()> {
        for (id, next @ (Move::Rename { from, .. } | Move::Drop(from))) in &self.moves {
            if load(catalog, from, *id).await?.is_some() {
                match next {
                    Move::Rename { to, .. } => catalog.rename(from, to).await?,
                    Move::Drop(_) => catalog.drop_table(from).await?,
                }
                failpoint("lake.after_move");
            }
        }
        Ok(())
    }

    fn last_move(&self, id: Uuid) -> Option<&Move> {
        self.moves.iter().rev().find(|(moved, _)| *moved == id).map(|(_, last)| last)
    }

    /// Loads a table under the name that it has after the moves.
    async fn load_moved(&self, catalog: &dyn Catalog, name: &TableName, id: Uuid) -> Result<Option<Loaded>> {
        match self.last_move(id) {
            Some(Move::Drop(_)) => Ok(None),
            Some(Move::Rename { to, .. }) => load(catalog, to, id).await,
            None => load(catalog, name, id).await,
        }
    }

    /// Loads the tables whose earlier snapshots must go.
    pub(super) async fn erased_tables(&self, catalog: &dyn Catalog) -> Result<Vec<Loaded>> {
        let mut erased = Vec::new();
        for (id, intent) in self.tables.iter().filter(|(_, intent)| intent.steps.iter().any(Step::expires_earlier)) {
            erased.extend(self.load_moved(catalog, &intent.name, *id).await?);
        }
        Ok(erased)
    }

    /// Tells the open tables what has become of them.
    pub(super) async fn report(
        &self,
        catalog: &dyn Catalog,
        changed: Vec<Loaded>,
        tables: &mut [&mut Table],
    ) -> Result<()> {
        let changed: HashMap<_, _> = changed.into_iter().map(|table| (table.metadata.uuid(), table)).collect();
        for table in tables {
            let (name, id) = (table.loaded().name.clone(), table.loaded().metadata.uuid());
            let now = match (self.last_move(id), changed.get(&id)) {
                (Some(Move::Drop(_)), _) => continue,
                (Some(_), _) => self.load_moved(catalog, &name, id).await?,
                (None, Some(now)) => Some(now.clone()),
                (None, None) if self.tables.contains_key(&id) => None,
                // Its changes have cancelled each other out.
                (None, None) if table.is_dirty() => Some(table.loaded().clone()),
                (None, None) => continue,
            };
            let gone = || Error::transient(format!("another engine has dropped or renamed {name}"));
            table.committed(now.ok_or_else(gone)?).await?;
        }
        Ok(())
    }
}

/// Drafts a table's part of a commit on the table as it is now. It also returns the steps as they were taken.
async fn change(
    table: Loaded,
    steps: &[Step],
    stamp: &Stamp,
    cache: Option<&Path>,
) -> Result<(TableChange, Vec<Step>)> {
    let doing = format!("cannot commit to {}", table.name);
    let mut draft = Draft::new(table);
    let taken = steps::take(&mut draft, steps, &stamp.notes(), cache).await.map_err(|error| error.context(doing))?;
    let properties = HashMap::from([(stamp.key(), stamp.commit.to_string()), stamp.position()]);
    draft.edit(|table| table.set_properties(properties))?;
    Ok((draft.into_change(), taken))
}
