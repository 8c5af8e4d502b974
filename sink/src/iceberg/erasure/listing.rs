//! Says what an erasure would do in a lake as it is now, and changes nothing.

use std::collections::BTreeMap;

use txtrail_iceberg::{Cache, MAIN};
use txtrail_runtime::Result;
use txtrail_runtime::erasure::Erasure;
use txtrail_schemas::{Definition, cells};

use super::keys::KeyFields;
use super::search::search;
use super::{count_quotes, subject};
use crate::erasure::{ErasureListing, Key, Lives, Quotes, Subject, limits_of_search, records_of};
use crate::iceberg::state::{self, Placement};
use crate::iceberg::tables::Tables;
use crate::iceberg::writer::Writer;
use crate::iceberg::{IcebergTarget, events, routes};
use crate::query::Discontinuities;

/// `table` is the erasure's table as the log has it.
pub(crate) async fn list_erasure(
    target: &IcebergTarget,
    erasure: &Erasure,
    table: &Definition,
) -> Result<ErasureListing> {
    let (catalog, settings) = (target.catalog(false).await?, &target.settings);
    let found = target.lake_in(catalog.clone()).await?.read_state().await?.unwrap_or_default();
    let (stored, _) = state::read(&found, BTreeMap::new())?;
    let stream = stored.checkpoint.head.stream;
    let records = records_of(erasure, stored.records.iter(), stream);
    let mut listing = ErasureListing::new(settings, erasure, table, (&records, stream))?;
    // This writer only opens tables, and nothing of it is committed.
    let writer = &mut Writer::new(target, Tables::new(target, catalog, Cache::new(None)?), found, Vec::new());
    let past = events::past(writer).await?;
    for record in records {
        let subject = match subject(writer, (record, stream), erasure, &past) {
            Err(_) if record.displaced => continue,
            subject => subject?,
        };
        let found = search(writer, (&subject, erasure), None).await?;
        for (origin, table) in found.tables.iter().enumerate() {
            listing.tables.push((table.name.to_string(), found.lives.count(origin)?));
        }
        listing.events += count_quotes(writer, &Quotes::new(&subject, &found.lives)).await?;
        listing.add_keys(erasure, &subject, &found.lives)?;
        let past = Discontinuities::new(&past, &record.definition.table_name());
        listing.warnings.extend(limits_of_search(settings, &subject, &past));
        look_at_replica(writer, (&subject, &found.lives), &mut listing).await?;
    }
    Ok(listing)
}

/// Warns if the replica has the row.
async fn look_at_replica(
    writer: &mut Writer,
    (subject, lives): (&Subject<'_>, &Lives),
    listing: &mut ErasureListing,
) -> Result<()> {
    let Some(replica) = &subject.record.replica else { return Ok(()) };
    let Some(slot) = routes::open_rows(writer, replica, MAIN).await? else { return Ok(()) };
    let table = writer.tables.get(slot)?;
    let Some(fields) = KeyFields::find(subject, Placement { table: replica, schema: table.schema() }) else {
        return Ok(());
    };
    let keys = lives.open_keys()?.into_iter().chain([subject.key.clone()]);
    let keys = keys.filter(|key| subject.former_key.as_ref() != Some(key));
    let keys: Vec<Key> = keys.filter_map(|key| fields.respell(&key)).collect();
    let mut look = |row: &[u8]| {
        if let Some(key) = fields.read(&Vec::from_iter(cells(row).map(|(value, _)| value)))?
            && keys.contains(&key)
        {
            listing.warn_of_replica(&replica.name, subject, &key);
        }
        Ok(())
    };
    let wanted: Vec<_> = fields.fields().cloned().collect();
    table.scan_where(Some(&|file| fields.may_be_in(file, Some(&keys))), &wanted, &mut look).await
}
