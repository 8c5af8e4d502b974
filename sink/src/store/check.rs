//! Reads what a sink has stored, and creates nothing.

use txtrail_runtime::Result;

use super::{OwnTable, parse, records_plan};
use crate::schema::Record;
use crate::target::Target;

/// `owner` is the pipeline and the sink.
pub async fn read_records_if_any(target: &mut dyn Target, owner: [&str; 2]) -> Result<Vec<Record>> {
    let plan = records_plan();
    if target.inspect(&target.own_table(plan.name, plan.public)).await?.is_none() {
        return Ok(Vec::new());
    }
    let table = OwnTable::open(target, owner, plan).await?;
    table.select(target, 3..5, None).await?.iter().map(|row| parse(&table, row)).collect()
}
