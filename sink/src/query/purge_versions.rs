//! Deletes the versions that ended before some time. A present version stays, however old it is.

use std::time::Instant;

use txtrail_runtime::Result;
use txtrail_runtime::config::SinkConfig;
use txtrail_schemas::{Row, TableName, Value};

use super::cutoffs::Cutoffs;
use super::position::{stored_time, utc};
use super::table::field;
use crate::plan::versions::{VALID_TO, headers};
use crate::plan::{ChangeSeq, Checks, Comparison, Query, TableRecord};
use crate::sql::driver::{Condition, Durability, SqlRead, SqlWrite, Trim, write_alone};
use crate::sql::{Store, text_at};

const STEP_ROWS: u64 = 5000;

/// The versions to delete from one table.
pub(super) struct EndedVersions {
    source: TableName,
    pub table: TableName,
    pub rows: u64,
    valid_to: String,
    /// Where each step ends.
    steps: Vec<ChangeSeq>,
}

impl EndedVersions {
    pub(super) async fn find(
        target: &mut dyn SqlRead,
        settings: &SinkConfig,
        record: &TableRecord,
        before_micros: i64,
    ) -> Result<Option<Self>> {
        let Some(table) = record.versions.as_ref().map(|it| it.name.clone()) else { return Ok(None) };
        let Some(structure) = target.inspect(&table).await? else { return Ok(None) };
        let header = headers(&settings.versions, &target.dialect().naming).swap_remove(VALID_TO);
        let (to, end) = ([field(&table, &structure, &header)?.1], utc(ChangeSeq::new(before_micros, 0).clock_micros));
        let (mut steps, mut rows) = (Vec::new(), 0);
        let mut count = |row: &[u8]| {
            let after = ChangeSeq::new(stored_time(&text_at(&Row::from_encoded(row.to_vec()), 0))?, 0).next_tick();
            steps.truncate((rows / STEP_ROWS) as usize);
            steps.push(after);
            rows += 1;
            Ok(())
        };
        let tests = vec![to[0].test(Comparison::Below, Value::text(&end))];
        let query = Query { tests, order: &to, estimated_rows: Some(u64::MAX), ..Query::new(&table, &to) };
        target.scan(&query, &mut count).await?;
        steps.dedup();
        let (source, valid_to) = (record.definition.table_name(), to[0].column.name.clone());
        Ok((rows > 0).then_some(Self { source, table, rows, valid_to, steps }))
    }

    /// Deletes them in steps, once the event that says so is durable.
    pub(super) async fn delete(&self, target: &mut dyn SqlWrite, store: &Store, cutoffs: Cutoffs) -> Result<()> {
        let (Self { source, table, rows, valid_to, steps }, mut event) = (self, Vec::new());
        let Some(&end) = steps.last() else { return Ok(()) };
        let detail = format!("{rows} versions of {table} that ended before {} UTC are deleted", utc(end.clock_micros));
        store.add_event(&mut event, "versions_purge", Some(source), end, &detail);
        write_alone(target, &event, Durability::Durable).await?;
        for &step in steps {
            let (before, began) = (utc(step.clock_micros), Instant::now());
            target.begin(Checks::EachChange, None).await?;
            target
                .trim(&Trim { table, conditions: &[Condition::Compares(valid_to, Comparison::Below, &before)] })
                .await?;
            target.commit(if step == end { Durability::Durable } else { Durability::Deferred }).await?;
            cutoffs.rest(began).await;
        }
        Ok(())
    }
}
