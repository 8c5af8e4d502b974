//! What an erasure would do in one target.

use serde::Serialize;
use txtrail_runtime::Result;
use txtrail_runtime::config::SinkConfig;
use txtrail_runtime::erasure::Erasure;
use txtrail_schemas::{Definition, TableName};
use uuid::Uuid;

use super::lives::{Key, Lives};
use super::subject::{Subject, has_ids, stored_key};
use crate::plan::{Provenance, TableRecord};
use crate::shaping::TableShape;

#[derive(Default, Serialize)]
#[non_exhaustive]
pub struct ErasureListing {
    /// Each history table, with the number of its rows that lose values.
    pub tables: Vec<(String, u64)>,
    pub parked_changes: u64,
    pub events: u64,
    /// The first few keys that the row has had.
    pub keys: Vec<String>,
    #[serde(skip)]
    pub warnings: Vec<String>,
    /// The sink has a table for it, or is to get one.
    #[serde(skip)]
    pub has_table: bool,
    /// The request as this target may store it, if the sink's rules keep keys from there.
    #[serde(skip)]
    pub own_request: Option<Erasure>,
    /// The keys under which the source may still have the row.
    #[serde(skip)]
    pub open_keys: Vec<Vec<String>>,
    #[serde(skip)]
    pub table_names: Vec<TableName>,
    /// The asked columns that some history table has.
    #[serde(skip)]
    pub known_columns: Vec<String>,
}

/// Applies the settings' rules, which the sink may have yet to follow.
fn own_request(settings: &SinkConfig, table: &Provenance, erasure: &Erasure, by_id: bool) -> Result<Option<Erasure>> {
    let shape = TableShape::new(settings, table)?;
    let key = stored_key(settings, shape.provenance(), erasure, by_id)?;
    let mut own = Erasure { sink: Some(settings.name.to_string()), is_masked: true, ..erasure.clone() };
    let is_hashed = own.key.iter().map(|(_, text)| text).ne(&key);
    own.key.iter_mut().zip(key).for_each(|((_, text), stored)| *text = stored);
    Ok((is_hashed || shape.provenance().filter.is_some() || !settings.takes(&erasure.table)).then_some(own))
}

impl ErasureListing {
    /// Begins a listing for the erasure's `records`. `table` is its table as the log has it.
    pub(crate) fn new(
        settings: &SinkConfig,
        erasure: &Erasure,
        table: &Definition,
        (records, stream): (&[&TableRecord], Uuid),
    ) -> Result<Self> {
        let known = records.first().map_or_else(|| Provenance::new(table.clone()), |record| record.provenance());
        let by_id = records.first().is_none_or(|record| has_ids(erasure, record, stream));
        Ok(Self {
            has_table: !records.is_empty() || settings.takes(&erasure.table),
            own_request: own_request(settings, &known, erasure, by_id)?,
            ..Self::default()
        })
    }

    /// Adds the keys and names that one record's history has of the row.
    pub(crate) fn add_keys(&mut self, erasure: &Erasure, subject: &Subject, lives: &Lives) -> Result<()> {
        // A target that has the key from before its rules may hold the request, and needs that key to find those rows.
        if lives.has_key(&erasure.key.iter().map(|(_, text)| text.clone()).collect())? {
            self.own_request = None;
        }
        let record = subject.record;
        let is_shown = |key: &Key| subject.former_key.as_ref() != Some(key);
        self.keys.extend(lives.taken_keys()?.iter().filter(|it| is_shown(it)).map(|it| subject.describe(it)));
        if record.provenance.as_ref().is_none_or(|it| it.raw.key_columns().all(|key| !it.masks.contains_key(&key.id))) {
            self.open_keys.extend(lives.open_keys()?);
        }
        self.table_names.extend(subject.renames.table_names());
        let stored =
            || [&record.ct, &record.acd, &record.versions].into_iter().flatten().flat_map(|table| &table.columns);
        let known = subject.columns.iter().filter(|family| stored().any(|column| subject.is_of(family, column)));
        self.known_columns.extend(known.map(|family| family.name.clone()));
        for key in lives.spared_keys()? {
            let key = subject.describe(&key);
            self.warnings.push(match subject.is_unique() {
                true => format!("an earlier row had this key, and went on as ({key}); its history stays"),
                false => format!("the key is not unique, so a change from or to ({key}) is not followed further"),
            });
        }
        Ok(())
    }

    pub(crate) fn warn_of_replica(&mut self, replica: &TableName, subject: &Subject, key: &Key) {
        let warning = format!("the replica {replica} still has the row ({}), and keeps it", subject.describe(key));
        self.warnings.extend(Some(warning).filter(|it| !self.warnings.contains(it)));
    }
}
