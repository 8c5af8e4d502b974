//! Expires snapshots, and deletes the files that only they held.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::time::Duration;

use futures_util::{StreamExt, TryStreamExt, stream};
use iceberg::spec::{ManifestFile, Snapshot, SnapshotReference, TableMetadata};
use iceberg::{TableRequirement, TableUpdate};
use serde::Deserialize;
use txtrail_runtime::{Error, Result, failpoint, now_micros};

use super::{load_whole, may_delete};
use crate::snapshot::{ADOPTS_LOAD, LOAD, MAIN, READS_AT_ONCE, is_own, read_entries, read_list, ref_unchanged};
use crate::{Catalog, Loaded, Outcome, TableChange};

const BATCH: usize = 250;

/// Which snapshots stay, beside those of branches and tags.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Retention {
    /// Those that were still current within `age`, and at most `count` of them.
    Recent {
        age: Duration,
        count: usize,
    },
    Current,
}

impl Retention {
    /// Returns the time before which snapshots go, and how many go at least.
    fn limits(self, table: &TableMetadata) -> (i64, usize) {
        match self {
            Self::Recent { age, count } => {
                let age_ms = i64::try_from(age.as_millis()).unwrap_or(i64::MAX);
                ((now_micros() / 1000).saturating_sub(age_ms), table.snapshots().len().saturating_sub(count))
            }
            Self::Current => (i64::MAX, 0),
        }
    }

    /// Rules out most tables without a request.
    pub(super) fn may_expire(self, known: &Loaded) -> bool {
        let (table, may_lack_snapshots) = (&known.metadata, known.metadata_location.is_none());
        let (cutoff_ms, excess) = self.limits(table);
        let mut earlier = table.snapshots().filter(|it| Some(it.snapshot_id()) != table.current_snapshot_id());
        may_lack_snapshots || excess > 0 || earlier.any(|snapshot| snapshot.timestamp_ms() < cutoff_ms)
    }
}

type Refs = BTreeMap<String, SnapshotReference>;

/// Reads a table's branches and tags, which the `iceberg` crate lists only in its JSON.
fn refs(table: &TableMetadata) -> Result<Refs> {
    #[derive(Deserialize)]
    struct Json {
        refs: Option<Refs>,
    }
    let json = serde_json::to_vec(table).and_then(|json| serde_json::from_slice::<Json>(&json));
    Ok(json.map_err(|error| Error::stop(error.to_string()))?.refs.unwrap_or_default())
}

/// Names the tags and branches that users have made. txtrail never expires their snapshots, not even for an erasure.
pub(super) fn kept_refs(table: &Loaded) -> Result<Vec<String>> {
    Ok(refs(&table.metadata)?.into_keys().filter(|name| name != MAIN && name != LOAD).collect())
}

fn lineage(table: &TableMetadata, head: Option<i64>) -> impl Iterator<Item = i64> {
    let parent = |id: &i64| table.snapshot_by_id(*id)?.parent_snapshot_id();
    std::iter::successors(head, parent).take(table.snapshots().len())
}

/// Lists the snapshots that may go, oldest first.
fn choose<'a>(table: &'a TableMetadata, refs: &Refs, retention: Retention) -> Vec<&'a Snapshot> {
    let on_main: HashSet<_> = lineage(table, table.current_snapshot_id()).collect();
    let mut pinned: HashSet<_> = refs.values().map(|it| it.snapshot_id).collect();
    for (_, branch) in refs.iter().filter(|(name, it)| it.is_branch() && *name != LOAD) {
        pinned.extend(lineage(table, Some(branch.snapshot_id)).take_while(|id| !on_main.contains(id)));
    }
    // A snapshot ages from when it was replaced, since until then readers chose it.
    let children = table.snapshots().filter_map(|it| Some((it.parent_snapshot_id()?, it.timestamp_ms())));
    let successors = table.history().windows(2).map(|pair| (pair[0].snapshot_id, pair[1].timestamp_ms));
    let replaced_ms: HashMap<_, _> = children.chain(successors).collect();
    let (cutoff_ms, excess) = retention.limits(table);
    let mut free: Vec<_> = table.snapshots().filter(|it| !pinned.contains(&it.snapshot_id())).collect();
    free.sort_by_key(|it| it.sequence_number());
    let is_old = |it: &Snapshot| replaced_ms.get(&it.snapshot_id()).copied().unwrap_or(it.timestamp_ms()) < cutoff_ms;
    free.into_iter().enumerate().filter(|(place, it)| *place < excess || is_old(it)).map(|(_, it)| &**it).collect()
}

/// Lists enough of the staying snapshots that whatever file stays is held by one of them, or by no expired snapshot.
///
/// A snapshot of txtrail's holds its parent's files and new ones, unless it ends a load. If its parent stays, and it is
/// later than all that expire, it need not be read.
fn staying<'a>(table: &'a TableMetadata, expired: &[&Snapshot]) -> Vec<&'a Snapshot> {
    let gone: HashSet<_> = expired.iter().map(|it| it.snapshot_id()).collect();
    let last_gone = expired.iter().map(|it| it.sequence_number()).max();
    let stays = |id: i64| !gone.contains(&id) && table.snapshot_by_id(id).is_some();
    let is_implied = |it: &Snapshot| {
        is_own(it)
            && !it.summary().additional_properties.contains_key(ADOPTS_LOAD)
            && it.parent_snapshot_id().is_some_and(stays)
            && Some(it.sequence_number()) > last_gone
    };
    table.snapshots().map(|it| &**it).filter(|it| stays(it.snapshot_id()) && !is_implied(it)).collect()
}

/// Reads the snapshots' manifest lists, and returns each manifest once, by path.
pub(super) async fn manifests_of(table: &Loaded, snapshots: &[&Snapshot]) -> Result<HashMap<String, ManifestFile>> {
    let mut lists = stream::iter(snapshots).map(|it| read_list(table, it)).buffer_unordered(READS_AT_ONCE);
    let mut manifests = HashMap::new();
    while let Some(list) = lists.try_next().await? {
        manifests.extend(list.into_iter().map(|manifest| (manifest.manifest_path.clone(), manifest)));
    }
    Ok(manifests)
}

/// Calls `each` with the path of every file that the manifests hold.
pub(super) async fn each_file(
    table: &Loaded,
    manifests: &HashMap<String, ManifestFile>,
    mut each: impl FnMut(&str),
) -> Result<()> {
    let mut read = stream::iter(manifests.values()).map(|it| read_entries(table, it)).buffer_unordered(READS_AT_ONCE);
    while let Some(entries) = read.try_next().await? {
        entries.iter().for_each(|entry| each(entry.file.file_path()));
    }
    Ok(())
}

/// The files that only expired snapshots hold. One outside the table's folder may be shared, and is left alone.
struct Unheld {
    data: Vec<String>,
    metadata: Vec<String>,
}

/// Strips what engines spell differently in a location: Spark turns `file:///a` into `file:/a`.
fn plain(location: &str) -> &str {
    location.strip_prefix("file:").unwrap_or(location).trim_start_matches('/')
}

async fn unheld(table: &Loaded, expired: &[&Snapshot]) -> Result<Unheld> {
    let kept = manifests_of(table, &staying(&table.metadata, expired)).await?;
    let mut manifests = manifests_of(table, expired).await?;
    manifests.retain(|path, _| !kept.contains_key(path));
    let mut data = HashSet::new();
    each_file(table, &manifests, |path| _ = data.insert(path.to_owned())).await?;
    if !data.is_empty() {
        each_file(table, &kept, |path| _ = data.remove(path)).await?;
    }
    let folder = format!("{}/", plain(table.metadata.location()));
    let metadata = manifests.into_keys().chain(expired.iter().map(|it| it.manifest_list().to_owned()));
    Ok(Unheld {
        data: data.into_iter().filter(|path| plain(path).starts_with(&folder)).collect(),
        metadata: metadata.filter(|path| plain(path).starts_with(&folder)).collect(),
    })
}

/// Expires one batch. It returns the table as it is then, and whether that was all.
pub(super) async fn expire(catalog: &dyn Catalog, known: &Loaded, retention: Retention) -> Result<(Loaded, bool)> {
    let table = load_whole(catalog, known).await?;
    let refs = refs(&table.metadata)?;
    let mut expired = choose(&table.metadata, &refs, retention);
    if expired.is_empty() || !may_delete(&table) {
        return Ok((table, true));
    }
    let is_all = expired.len() <= BATCH;
    expired.truncate(BATCH);
    let mut files = unheld(&table, &expired).await?;
    if retention == Retention::Current {
        // Once the snapshots are gone, a crash would leave no trace of erased values in another engine's files.
        table.store.delete(&std::mem::take(&mut files.data)).await?;
    }
    let mut requirements = vec![TableRequirement::UuidMatch { uuid: table.metadata.uuid() }];
    requirements.extend(refs.keys().map(|name| ref_unchanged(&table.metadata, name)));
    // Older servers take one snapshot in each update.
    let updates = expired.iter().map(|it| TableUpdate::RemoveSnapshots { snapshot_ids: vec![it.snapshot_id()] });
    let change = TableChange { base: table.clone(), requirements, updates: updates.collect() };
    let now = match catalog.commit(vec![change]).await? {
        Outcome::Done(mut tables) => tables.pop(),
        Outcome::Conflict | Outcome::Unknown(_) => catalog.load_whole(&table.name).await?,
    };
    let is_done = |now: &Loaded| {
        now.metadata.uuid() == table.metadata.uuid()
            && expired.iter().all(|it| now.metadata.snapshot_by_id(it.snapshot_id()).is_none())
            // A snapshot that came meanwhile may have been made from one that has expired.
            && now.metadata.last_sequence_number() == table.metadata.last_sequence_number()
    };
    let now = now.filter(is_done).ok_or_else(|| Error::transient("another writer has changed the table meanwhile"))?;
    failpoint("lake.after_expiry");
    table.store.delete(&[files.data, files.metadata].concat()).await?;
    Ok((now, is_all))
}
