//! The table `txtrail.<pipeline>_<sink>`, whose changes decide a sink's commits.
//!
//! Its rows have the state's entries and the last commit's intent. Its properties have the checkpoint and the requests.
//!
//! A catalog can assert where a ref stands, but not what a property says. So the table has one tag with a random name,
//! the *guard*. Every move of the checkpoint asserts the guard and replaces it, which makes it a compare-and-swap even
//! if it writes no snapshot.

use std::collections::{BTreeMap, HashMap};
use std::rc::Rc;

use iceberg::spec::{NestedField, PrimitiveType, Schema, SnapshotReference, SnapshotRetention, Type};
use iceberg::{TableCreation, TableRequirement, TableUpdate};
use serde::{Deserialize, Serialize};
use txtrail_runtime::{Error, ErrorKind, Result};
use txtrail_schemas::{TableName, Value, cells};

use super::intent::{Intent, Stamp};
use super::{ATTEMPTS, LakeOptions, State, superseded};
use crate::snapshot::{Delta, Draft, MAIN, head_of, live_files, ref_unchanged};
use crate::{Catalog, Loaded, Outcome, TableChange, failure, read_rows, write_data};

const NAMESPACE: &str = "txtrail";
const VERSION: &str = "1";

const VERSION_PROPERTY: &str = "txtrail.version";
const OWNER_PROPERTY: &str = "txtrail.sink";
const HEAD_PROPERTY: &str = "txtrail.head";
const REQUEST_PREFIX: &str = "txtrail.request.";

const COMMIT_ROW: &str = "commit";
const INTENT_ROW: &str = "intent";
const ENTRY_PREFIX: &str = "entry/";

#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Head {
    /// The guard's name, which is empty before the first commit.
    pub guard: String,
    /// The number of the last commit that wrote rows.
    pub commit: u64,
    pub progress: Progress,
    pub checkpoint: String,
    pub rank: (i64, u64),
}

/// How far the last commit is known to have come.
#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Progress {
    Decided,
    /// An erasure has ended everywhere but in the state table's own earlier snapshots.
    Purging,
    #[default]
    Finished,
}

pub(crate) struct StateTable {
    catalog: Rc<dyn Catalog>,
    loaded: Loaded,
    head: Head,
    /// Whether this copy of the sink has moved the head.
    has_advanced: bool,
}

impl StateTable {
    pub(super) async fn find(catalog: &Rc<dyn Catalog>, options: &LakeOptions) -> Result<Option<Self>> {
        let Some(loaded) = catalog.load(&name(options)).await? else { return Ok(None) };
        let property = |name| loaded.metadata.properties().get(name).map(String::as_str);
        let name = &loaded.name;
        if property(OWNER_PROPERTY) != Some(&owner(options)) {
            return Err(Error::stop(format!("the lake has a table {name} that is not this sink's"))
                .help("give the sink or the pipeline another name"));
        }
        if property(VERSION_PROPERTY) != Some(VERSION) {
            return Err(Error::newer_format(format!("a newer txtrail has written {name}")));
        }
        Ok(Some(Self { catalog: catalog.clone(), head: head_in(&loaded)?, loaded, has_advanced: false }))
    }

    pub(super) async fn create(catalog: &Rc<dyn Catalog>, options: &LakeOptions) -> Result<()> {
        let name = name(options);
        let text = |id, name| NestedField::optional(id, name, Type::Primitive(PrimitiveType::String)).into();
        let schema = Schema::builder().with_fields([text(1, "key"), text(2, "value")]).build().map_err(failure)?;
        let properties = [
            (VERSION_PROPERTY.to_owned(), VERSION.to_owned()),
            (OWNER_PROPERTY.to_owned(), owner(options)),
            ("comment".to_owned(), txtrail_runtime::own_table_comment(&options.pipeline)),
        ];
        let creation = TableCreation::builder().name(name.name.clone()).schema(schema).properties(properties).build();
        catalog.create(&name, creation).await.map(drop)
    }

    /// Reads the table with its state, and the intent of a commit that may be unfinished.
    pub(super) async fn read(
        catalog: &Rc<dyn Catalog>,
        options: &LakeOptions,
    ) -> Result<Option<(Self, State, Intent)>> {
        for _ in 0..ATTEMPTS {
            let Some(table) = Self::find(catalog, options).await? else { return Ok(None) };
            match table.contents().await {
                Ok((state, intent)) => return Ok(Some((table, state, intent))),
                // A running sink may have expired the snapshot meanwhile.
                Err(error) => match table.explain(error).await {
                    error if error.kind() == ErrorKind::Superseded => {}
                    error => return Err(error.context(format!("cannot read {}", table.loaded.name))),
                },
            }
        }
        Err(busy(&name(options)))
    }

    async fn contents(&self) -> Result<(State, Intent)> {
        let (fields, mut rows) = (self.loaded.metadata.current_schema().as_struct().fields(), BTreeMap::new());
        for live in live_files(&self.loaded, MAIN).await? {
            let mut each = |_, row: &[u8]| {
                let mut values = cells(row).map(|(value, _)| value);
                let mut text = || match values.next() {
                    Some(Value::Text(text)) if live.deletes.is_empty() => {
                        Ok(String::from_utf8_lossy(text).into_owned())
                    }
                    _ => Err(damaged(&self.loaded)),
                };
                rows.insert(text()?, text()?);
                Ok(())
            };
            read_rows(&self.loaded.store, &live.file, fields, None, &mut each).await?;
        }
        if rows.get(COMMIT_ROW).map_or(Ok(0), |it| it.parse()) != Ok(self.head.commit) {
            return Err(damaged(&self.loaded));
        }
        let intent = match rows.get(INTENT_ROW).filter(|_| self.head.progress == Progress::Decided) {
            Some(text) => {
                serde_json::from_str(text).map_err(|error| damaged(&self.loaded).detail(error.to_string()))?
            }
            None => Intent::default(),
        };
        let entries = rows.into_iter().filter_map(|(key, value)| Some((key.strip_prefix(ENTRY_PREFIX)?.into(), value)));
        Ok((
            State { checkpoint: self.head.checkpoint.clone(), rank: self.head.rank, entries: entries.collect() },
            intent,
        ))
    }

    pub(crate) fn catalog(&self) -> Rc<dyn Catalog> {
        self.catalog.clone()
    }

    pub(crate) fn loaded(&self) -> &Loaded {
        &self.loaded
    }

    pub(super) fn head(&self) -> &Head {
        &self.head
    }

    pub(crate) fn has_advanced(&self) -> bool {
        self.has_advanced
    }

    pub(super) fn stamp(&self, head: &Head) -> Stamp {
        Stamp { writer: self.loaded.metadata.uuid(), commit: head.commit, rank: head.rank }
    }

    /// Takes newer metadata, unless another copy has moved the head in it.
    pub(crate) fn refresh(&mut self, now: Loaded) {
        if head_in(&now).is_ok_and(|head| head.guard == self.head.guard) {
            self.loaded = now;
        }
    }

    /// Makes sure that no other copy of the sink can commit what it has written so far.
    pub(crate) async fn fence(&mut self) -> Result<()> {
        self.advance(self.head.clone(), None).await
    }

    /// Moves the head from where this copy last saw it, and replaces the rows if there are new ones.
    pub(super) async fn advance(
        &mut self,
        mut head: Head,
        rows: Option<(&BTreeMap<String, String>, &Intent)>,
    ) -> Result<()> {
        head.guard = format!("txtrail_guard_{}", uuid::Uuid::new_v4().simple());
        let mut delta = None;
        if let Some((entries, intent)) = rows {
            let rows = encode(head.commit, entries, intent)?;
            let added = write_data(&self.loaded, self.loaded.metadata.current_schema(), rows.into()).await?;
            delta = Some(Delta { clears: true, added, ..Delta::empty(MAIN) });
        }
        for _ in 0..ATTEMPTS {
            let change = self.draft(&head, delta.as_ref()).await?;
            let (now, doubt) = match self.catalog.commit(vec![change]).await? {
                Outcome::Done(mut tables) => (tables.pop(), None),
                Outcome::Conflict => (self.catalog.load(&self.loaded.name).await?, None),
                Outcome::Unknown(error) => (self.catalog.load(&self.loaded.name).await?, Some(error)),
            };
            let now = now.filter(|now| now.metadata.uuid() == self.loaded.metadata.uuid()).ok_or_else(superseded)?;
            match (head_in(&now)?.guard, doubt) {
                (found, _) if found == head.guard => {
                    (self.loaded, self.head, self.has_advanced) = (now, head, true);
                    return Ok(());
                }
                (found, _) if found != self.head.guard => return Err(superseded()),
                // If the request still arrives, the next commit finds the guard gone.
                (_, Some(error)) => return Err(error.with_kind(ErrorKind::Transient)),
                (_, None) => self.loaded = now,
            }
        }
        Err(busy(&self.loaded.name))
    }

    async fn draft(&self, head: &Head, delta: Option<&Delta>) -> Result<TableChange> {
        let (mut draft, old_guard) = (Draft::new(self.loaded.clone()), &self.head.guard);
        let is_guarded = head_of(&self.loaded.metadata, old_guard).is_some();
        // Without a guard to assert, only a new snapshot tells other copies that the head has moved.
        if delta.is_some() || !is_guarded {
            draft.apply(delta.unwrap_or(&Delta::empty(MAIN)), &self.stamp(head).notes()).await?;
        }
        let snapshot_id = head_of(&draft.now().metadata, MAIN).ok_or_else(|| damaged(&self.loaded))?;
        let guard = SnapshotReference::new(snapshot_id, SnapshotRetention::Tag { max_ref_age_ms: None });
        let properties = HashMap::from([(HEAD_PROPERTY.into(), to_json(head)?)]);
        draft.edit(|table| table.remove_ref(old_guard).set_ref(&head.guard, guard)?.set_properties(properties))?;
        let mut change = draft.into_change();
        change.requirements.extend(is_guarded.then(|| ref_unchanged(&self.loaded.metadata, old_guard)));
        Ok(change)
    }

    /// Returns `Superseded` in place of an error that may come of another copy's work, such as a file that is gone.
    pub(crate) async fn explain(&self, error: Error) -> Error {
        if error.kind() != ErrorKind::Superseded
            && let Ok(Some(now)) = self.catalog.load(&self.loaded.name).await
            && head_in(&now).is_ok_and(|head| head.guard != self.head.guard)
        {
            return superseded();
        }
        error
    }

    pub(super) fn requests(&self) -> BTreeMap<String, String> {
        let properties = self.loaded.metadata.properties().iter();
        properties.filter_map(|(key, value)| Some((key.strip_prefix(REQUEST_PREFIX)?.into(), value.clone()))).collect()
    }

    pub(super) async fn put_request(
        catalog: &Rc<dyn Catalog>,
        options: &LakeOptions,
        key: &str,
        value: Option<&str>,
    ) -> Result<()> {
        let key = format!("{REQUEST_PREFIX}{key}");
        for _ in 0..ATTEMPTS {
            let base = match (Self::find(catalog, options).await?, value) {
                (Some(table), _) => table.loaded,
                (None, Some(_)) => {
                    Self::create(catalog, options).await?;
                    continue;
                }
                (None, None) => return Ok(()),
            };
            let update = match value {
                _ if base.metadata.properties().get(&key).map(String::as_str) == value => return Ok(()),
                Some(value) => TableUpdate::SetProperties { updates: HashMap::from([(key.clone(), value.into())]) },
                None => TableUpdate::RemoveProperties { removals: vec![key.clone()] },
            };
            let requirements = vec![TableRequirement::UuidMatch { uuid: base.metadata.uuid() }];
            match catalog.commit(vec![TableChange { base, requirements, updates: vec![update] }]).await? {
                Outcome::Done(_) => return Ok(()),
                Outcome::Conflict => {}
                Outcome::Unknown(error) => return Err(error),
            }
        }
        Err(busy(&name(options)))
    }
}

fn name(options: &LakeOptions) -> TableName {
    TableName::new(NAMESPACE, format!("{}_{}", options.pipeline, options.sink).to_lowercase())
}

/// Tells apart two sinks whose names give the same table.
fn owner(options: &LakeOptions) -> String {
    format!("{}/{}", options.pipeline, options.sink)
}

fn head_in(table: &Loaded) -> Result<Head> {
    let Some(text) = table.metadata.properties().get(HEAD_PROPERTY) else { return Ok(Head::default()) };
    serde_json::from_str(text).map_err(|error| damaged(table).detail(error.to_string()))
}

fn encode(commit: u64, entries: &BTreeMap<String, String>, intent: &Intent) -> Result<Vec<u8>> {
    let mut rows = Vec::new();
    let mut put = |key: &str, value: &str| [key, value].into_iter().for_each(|it| Value::text(it).put(&mut rows));
    put(COMMIT_ROW, &commit.to_string());
    entries.iter().for_each(|(key, value)| put(&format!("{ENTRY_PREFIX}{key}"), value));
    put(INTENT_ROW, &to_json(intent)?);
    Ok(rows)
}

fn to_json(value: &impl Serialize) -> Result<String> {
    serde_json::to_string(value).map_err(|error| Error::stop(error.to_string()))
}

fn damaged(table: &Loaded) -> Error {
    Error::stop(format!("something other than txtrail has changed {}", table.name))
        .help("set the table back to the last snapshot that txtrail wrote; or drop it and run `txtrail reload --all`")
}

pub(super) fn busy(name: &TableName) -> Error {
    Error::transient(format!("another writer came first at each of {ATTEMPTS} tries to commit to {name}"))
}
