//! Says what an erasure would do in one target as it is now, and changes nothing.

use txtrail_runtime::Result;
use txtrail_runtime::erasure::Erasure;
use txtrail_schemas::{Definition, TableName};

use super::search::{Found, Search};
use crate::erasure::{ErasureListing, Key, Reach, Subject, limits_of_search, records_of};
use crate::plan::{NewColumn, Query};
use crate::query::{Discontinuities, Renames, field, typed_value};
use crate::sql::driver::{SqlRead, select};
use crate::sql::parking::ErrorTables;
use crate::sql::{Database, Reader};

/// Lists what the erasure would do. `table` is its table as the log has it.
pub(crate) async fn list_erasure(database: &Database, erasure: &Erasure, table: &Definition) -> Result<ErasureListing> {
    let (settings, mut reader) = (database.settings(), Reader::open(database).await?);
    let stored = match &mut reader {
        Some(reader) => reader.snapshot().await?.unwrap_or_default(),
        None => Default::default(),
    };
    let stream = stored.checkpoint.head.stream;
    let records = records_of(erasure, stored.records.iter(), stream);
    let mut listing = ErasureListing::new(settings, erasure, table, (&records, stream))?;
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
        count(&mut listing, &found)?;
        listing.add_keys(erasure, &subject, &found.lives)?;
        let past = Discontinuities::read(store, target, &record.definition.table_name()).await?;
        listing.warnings.extend(limits_of_search(settings, &subject, &past));
        for key in found.lives.open_keys()?.into_iter().chain([subject.key.clone()]) {
            let Some(replica) = replica_with(target, &subject, &key).await? else { continue };
            listing.warn_of_replica(&replica, &subject, &key);
        }
    }
    Ok(listing)
}

fn count(listing: &mut ErasureListing, found: &Found) -> Result<()> {
    let rows = found.rows()?;
    for (table, _) in found.tables.iter().zip(&rows).filter(|(_, (_, rows))| *rows > 0) {
        let strict = table.erased.iter().filter(|it| it.column.not_null);
        listing.warnings.extend(strict.map(|it| format!("{} of {} loses its NOT NULL", it.column.name, table.name)));
    }
    listing.tables.extend(rows.into_iter().map(|(table, rows)| (table.to_string(), rows)));
    listing.parked_changes += found.parked.len() as u64;
    listing.events += found.events.rows as u64;
    Ok(())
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
