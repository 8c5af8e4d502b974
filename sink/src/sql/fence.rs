//! Reads and writes a cutover's mark. See `crate::fence`.

use txtrail_runtime::{ErrorKind, Result};

use super::database::Database;
use super::driver::{Durability, write_alone};
use super::reader::Reader;
use super::store::Store;
use crate::fence::Fence;

pub(crate) async fn read(database: &Database) -> Result<Option<Fence>> {
    let Some(mut reader) = Reader::open(database).await? else { return Ok(None) };
    let (store, target) = reader.parts();
    Ok(store.find_checkpoint(target).await?.and_then(|stored| stored.fence))
}

/// Sets or lifts the mark, between two transactions of a sink that may be running. All before it is then durable.
pub(crate) async fn write(database: &Database, fence: Option<&Fence>) -> Result<()> {
    let mut target = database.connect().await?;
    let store = Store::open(&mut *target, database.owner(), Vec::new()).await?;
    loop {
        let stored = match store.find_checkpoint(&mut *target).await? {
            Some(stored) => stored,
            None => store.read_checkpoint(&mut *target).await?,
        };
        match write_alone(&mut *target, &[store.fence_write(&stored, fence)], Durability::Durable).await {
            Err(error) if error.kind() == ErrorKind::Missing => target.rollback().await?,
            outcome => return outcome,
        }
    }
}

/// Deletes the sink's checkpoint, state and records, and none of the users' rows.
pub(crate) async fn forget(database: &Database) -> Result<()> {
    if Reader::open(database).await?.is_none() {
        return Ok(());
    }
    let mut target = database.connect().await?;
    let writes = Store::open(&mut *target, database.owner(), Vec::new()).await?.forgetting_writes();
    write_alone(&mut *target, &writes, Durability::Durable).await
}
