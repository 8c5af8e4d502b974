//! Reads how far a sink has come. This creates nothing, and ends nobody's session.

use std::collections::BTreeMap;

use txtrail_runtime::Result;
use txtrail_runtime::link::Recovered;
use txtrail_schemas::{Kind, TableId, Value};

use super::database::Database;
use super::driver::SqlRead;
use super::reader::Reader;
use super::store::{OwnTable, Owner, TableSpec, text_at};
use crate::plan::NewColumn;
use crate::status::TargetStatus;

/// Uses the connection in `kept`, if there is one. It leaves its own there, unless it fails.
pub(crate) async fn status(database: &Database, kept: &mut Option<Reader>) -> Result<TargetStatus> {
    let reader = match kept.take() {
        None => Reader::open(database).await?,
        reader => reader,
    };
    let Some(mut reader) = reader else { return Ok(TargetStatus::default()) };
    let (stored, state) = (reader.snapshot().await?.unwrap_or_default(), reader.read_state().await?);
    let (store, target) = reader.parts();
    let parked = count_parked(target, database.owner()).await?;
    let suspensions = store.events().field("kind").is(Value::text("suspend"));
    let mut events = store.events().select(target, &["at", "table_name", "detail"], Some(suspensions)).await?;
    events.sort_by_cached_key(|row| text_at(row, 0));
    let reasons = events.iter().map(|row| (text_at(row, 1), text_at(row, 2))).collect();
    let refusal = store.refusal(target).await?;
    target.rollback().await?;
    *kept = Some(reader);
    let status = TargetStatus::new(database.settings(), stored, state, &parked, &reasons);
    Ok(TargetStatus { stop: refusal.or(status.stop), ..status })
}

async fn count_parked(target: &mut dyn SqlRead, owner: &Owner) -> Result<BTreeMap<Option<TableId>, u64>> {
    let spec = TableSpec::public("ReplicatedRowsErrors", [NewColumn::own("TableId", Kind::Int64)]);
    let mut counts = BTreeMap::new();
    let Some(table) = OwnTable::find(target, owner, &spec).await? else { return Ok(counts) };
    for row in table.select(target, &["TableId"], None).await? {
        *counts.entry(text_at(&row, 0).parse().ok()).or_default() += 1;
    }
    Ok(counts)
}

/// Reads what a producer without Kafka would start from.
pub(crate) async fn log_end(database: &Database) -> Result<Recovered> {
    let Some(mut reader) = Reader::open(database).await? else { return Ok(Recovered::default()) };
    let (store, target) = reader.parts();
    let head = store.find_checkpoint(target).await?.map(|it| it.checkpoint.head).filter(|head| head.sequence > 0);
    Ok(Recovered { head, state: store.read_state(target).await?, lost: None })
}
