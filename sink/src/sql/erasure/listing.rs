//! Says what an erasure would do in one target as it is now, and changes nothing.

use serde::Serialize;
use txtrail_runtime::Result;
use txtrail_runtime::config::SinkConfig;
use txtrail_runtime::erasure::Erasure;
use txtrail_schemas::{Definition, TableName};

use super::history::Reach;
use super::lives::Key;
use super::search::{Found, Search};
use super::subject::{Subject, has_ids, records_of, stored_key};
use super::warnings::limits_of_search;
use crate::plan::{NewColumn, Provenance, Query};
use crate::query::{Discontinuities, Renames, field, typed_value};
use crate::shaping::TableShape;
use crate::sql::driver::{SqlRead, select};
use crate::sql::parking::ErrorTables;
use crate::sql::{Database, Reader};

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

/// Lists what the erasure would do. `table` is its table as the log has it.
pub(crate) async fn list_erasure(database: &Database, erasure: &Erasure, table: &Definition) -> Result<ErasureListing> {
    let (settings, mut reader) = (database.settings(), Reader::open(database).await?);
    let stored = match &mut reader {
        Some(reader) => reader.snapshot().await?.unwrap_or_default(),
        None => Default::default(),
    };
    let stream = stored.checkpoint.head.stream;
    let records = records_of(erasure, stored.records.iter(), stream);
    let known = records.first().map_or_else(|| Provenance::new(table.clone()), |record| record.provenance());
    let by_id = records.first().is_none_or(|record| has_ids(erasure, record, stream));
    let mut listing = ErasureListing {
        has_table: !records.is_empty() || settings.takes(&erasure.table),
        own_request: own_request(settings, &known, erasure, by_id)?,
        ..ErasureListing::default()
    };
    let Some((store, target)) = reader.as_mut().map(Reader::parts) else { return Ok(listing) };
    let errors = ErrorTables::find(target, database.owner()).await?;
    for record in records {
        let renames = Renames::read(store, target, &record.definition.table_name()).await?;
        let subject =
            match Subject::new(settings, (record, stream), erasure, renames, target.dialect().naming.max_bytes) {
                Err(_) if record.displaced => continue,
                subject => subject?,
            };
        let search = Search { settings, store, errors: errors.as_ref(), subject: &subject, erasure, last_change: None };
        let found = search.run(target, Reach::Key).await?;
        listing.add(&subject, &found)?;
        // A target that has the key from before its rules may hold the request, and needs that key to find those rows.
        if found.lives.has_key(&erasure.key.iter().map(|(_, text)| text.clone()).collect())? {
            listing.own_request = None;
        }
        let past = Discontinuities::read(store, target, &record.definition.table_name()).await?;
        listing.warnings.extend(limits_of_search(settings, &subject, &past));
        for key in found.lives.open_keys()?.into_iter().chain([subject.key.clone()]) {
            let Some(replica) = replica_with(target, &subject, &key).await? else { continue };
            let warning = format!("the replica {replica} still has the row ({}), and keeps it", subject.describe(&key));
            listing.warnings.extend(Some(warning).filter(|it| !listing.warnings.contains(it)));
        }
    }
    Ok(listing)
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
    fn add(&mut self, subject: &Subject, found: &Found) -> Result<()> {
        let (rows, record) = (found.rows()?, subject.record);
        for (table, _) in found.tables.iter().zip(&rows).filter(|(_, (_, rows))| *rows > 0) {
            let strict = table.erased.iter().filter(|it| it.column.not_null);
            self.warnings.extend(strict.map(|it| format!("{} of {} loses its NOT NULL", it.column.name, table.name)));
        }
        self.tables.extend(rows.into_iter().map(|(table, rows)| (table.to_string(), rows)));
        self.parked_changes += found.parked.len() as u64;
        self.events += found.events.rows as u64;
        let is_shown = |key: &Key| subject.former_key.as_ref() != Some(key);
        self.keys.extend(found.lives.taken_keys()?.iter().filter(|it| is_shown(it)).map(|it| subject.describe(it)));
        if record.provenance.as_ref().is_none_or(|it| it.raw.key_columns().all(|key| !it.masks.contains_key(&key.id))) {
            self.open_keys.extend(found.lives.open_keys()?);
        }
        self.table_names.extend(subject.renames.table_names());
        let stored =
            || [&record.ct, &record.acd, &record.versions].into_iter().flatten().flat_map(|table| &table.columns);
        let known = subject.columns.iter().filter(|family| stored().any(|column| subject.is_of(family, column)));
        self.known_columns.extend(known.map(|family| family.name.clone()));
        for key in found.lives.spared_keys()? {
            let key = subject.describe(&key);
            self.warnings.push(match subject.is_unique() {
                true => format!("an earlier row had this key, and went on as ({key}); its history stays"),
                false => format!("the key is not unique, so a change from or to ({key}) is not followed further"),
            });
        }
        Ok(())
    }
}

/// Names the replica, if it has a row with this key.
async fn replica_with(target: &mut dyn SqlRead, subject: &Subject<'_>, key: &Key) -> Result<Option<TableName>> {
    let Some(replica) = subject.record.replica.as_ref() else { return Ok(None) };
    let Some(structure) = target.inspect(&replica.name).await? else { return Ok(None) };
    let (mut fields, mut values) = (Vec::new(), Vec::new());
    for (family, text) in subject.key_columns.iter().zip(key).filter(|_| subject.former_key.as_ref() != Some(key)) {
        let Some(column) = family.id.and_then(|id| replica.column(id)) else { return Ok(None) };
        let found = field(&replica.name, &structure, &NewColumn::of(subject.definition(), column));
        let (Ok((_, field)), Ok(value)) = (found, typed_value(column, text)) else { return Ok(None) };
        fields.push(field);
        values.push(value);
    }
    let tests = fields.iter().zip(&values).filter_map(|(field, row)| Some(field.is(row.values().next()?))).collect();
    let query = Query { tests, limit: Some(1), ..Query::new(&replica.name, &fields) };
    Ok((!fields.is_empty() && !select(target, &query).await?.is_empty()).then(|| replica.name.clone()))
}
