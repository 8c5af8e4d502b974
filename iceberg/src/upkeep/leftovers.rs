//! Finds the files that txtrail wrote for a table and never committed.
//!
//! No clock decides this. A copy of the sink commits only what it wrote since it read the state table's guard. So once
//! the guard has been replaced, a file that was listed before and that no snapshot holds can never be committed.

use std::collections::{HashMap, HashSet};

use iceberg::{TableRequirement, TableUpdate};
use serde::{Deserialize, Serialize};
use txtrail_runtime::Result;

use super::expiry::{each_file, manifests_of};
use super::{load_whole, may_delete};
use crate::{Catalog, Loaded, TableChange};

const SWEPT_PROPERTY: &str = "txtrail.swept";
/// A table with no more snapshots is swept whole. Of a larger one, only what came since the last sweep is read.
const FEW_SNAPSHOTS: usize = 32;

/// How far a table has been swept. A file whose name sorts later was not there yet, so only later snapshots hold it.
#[derive(Default, Serialize, Deserialize)]
struct Swept {
    name: String,
    sequence_number: i64,
}

pub(super) struct Leftovers {
    table: Loaded,
    paths: Vec<String>,
    swept: Option<Swept>,
}

fn name_of(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

impl Leftovers {
    /// The last commit must be finished, and nothing may wait in the table.
    pub(super) async fn find(catalog: &dyn Catalog, known: &Loaded) -> Result<Self> {
        let table = load_whole(catalog, known).await?;
        if !may_delete(&table) {
            return Ok(Self { table: known.clone(), paths: Vec::new(), swept: None });
        }
        let metadata = &table.metadata;
        let noted = metadata.properties().get(SWEPT_PROPERTY).filter(|_| metadata.snapshots().len() > FEW_SNAPSHOTS);
        let since: Swept = noted.and_then(|text| serde_json::from_str(text).ok()).unwrap_or_default();
        let mut listed = table.store.list(metadata.location()).await?;
        listed.retain(|it| table.owns(&it.path) && name_of(&it.path) > &*since.name);
        let last_name = listed.iter().map(|it| name_of(&it.path)).max().map(String::from);
        // By name, since a store may spell a folder otherwise than the manifests do.
        let mut unheld: HashMap<_, _> = listed.iter().map(|it| (name_of(&it.path), &it.path)).collect();
        let later = metadata.snapshots().filter(|it| it.sequence_number() > since.sequence_number);
        let later: Vec<_> = later.map(|it| &**it).collect();
        let mut manifests = manifests_of(&table, &later).await?;
        manifests.retain(|_, manifest| manifest.sequence_number > since.sequence_number);
        let lists = later.iter().map(|it| it.manifest_list());
        let held: HashSet<_> = lists.chain(manifests.keys().map(String::as_str)).map(name_of).collect();
        unheld.retain(|name, _| !held.contains(name));
        each_file(&table, &manifests, |path| _ = unheld.remove(name_of(path))).await?;
        let swept = last_name.filter(|_| later.len() > FEW_SNAPSHOTS);
        let swept = swept.map(|name| Swept { name, sequence_number: metadata.last_sequence_number() });
        Ok(Self { paths: unheld.into_values().cloned().collect(), table: known.clone(), swept })
    }

    pub(super) fn table(&self) -> &Loaded {
        &self.table
    }

    pub(super) fn has_files(&self) -> bool {
        !self.paths.is_empty()
    }

    /// If there are files, the guard must have been replaced since they were found.
    pub(super) async fn remove(self, catalog: &dyn Catalog) -> Result<()> {
        if self.has_files() {
            self.table.store.delete(&self.paths).await?;
            tracing::info!("removed {} files of {} that were never committed", self.paths.len(), self.table.name);
        }
        if let Some(swept) = self.swept.and_then(|swept| serde_json::to_string(&swept).ok()) {
            let requirements = vec![TableRequirement::UuidMatch { uuid: self.table.metadata.uuid() }];
            let updates = vec![TableUpdate::SetProperties { updates: HashMap::from([(SWEPT_PROPERTY.into(), swept)]) }];
            // If this is lost, the next sweep only reads more.
            _ = catalog.commit(vec![TableChange { base: self.table, requirements, updates }]).await?;
        }
        Ok(())
    }
}
