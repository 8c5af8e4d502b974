//! Lets one command at a time change a target's schema, so that no two carry out the same plan.

use std::fs::{File, TryLockError};
use std::path::Path;
use std::time::Duration;

use txtrail_runtime::config::{SinkConfig, short_hash};
use txtrail_runtime::db::{TargetUrl, mysql, postgres};
use txtrail_runtime::{Error, Result};

const RETRY_INTERVAL: Duration = Duration::from_millis(100);

/// Is held until it is dropped, or its process ends. Take it before making the plan that is to be carried out.
pub struct SchemaLock(Holder);

enum Holder {
    Postgres(Box<postgres::Session>),
    MySql(Box<mysql::Session>),
    /// The folder of a SQLite file. Closing the file itself would give up the locks that SQLite holds on it.
    Folder(File),
}

impl SchemaLock {
    /// Waits for as long as another command has the lock.
    pub async fn take(sink: &SinkConfig) -> Result<Self> {
        let mut lock = Self(match sink.target_url()? {
            TargetUrl::Postgres(address) => Holder::Postgres(postgres::Session::open(&address, "target").await?.into()),
            TargetUrl::MySql(address) => Holder::MySql(mysql::Session::open(&address, "target").await?.into()),
            TargetUrl::Sqlite(path) => Holder::Folder(open_folder(&path)?),
        });
        // A statement that waited in PostgreSQL would have a snapshot, which a concurrent index build waits for in turn.
        if !lock.try_to_take().await? {
            tracing::info!("waiting for another command that is changing the target's schema");
            while !lock.try_to_take().await? {
                tokio::time::sleep(RETRY_INTERVAL).await;
            }
        }
        Ok(lock)
    }

    async fn try_to_take(&mut self) -> Result<bool> {
        match &mut self.0 {
            Holder::Postgres(session) => {
                let take =
                    "SELECT pg_catalog.pg_try_advisory_lock(pg_catalog.hashtextextended('txtrail schema lock', 0))";
                Ok(session.value(take).await?.as_deref() == Some("t"))
            }
            Holder::MySql(session) => {
                let name = format!("txtrail schema lock {}", short_hash(&session.backend.address.database));
                Ok(session.value(format!("SELECT GET_LOCK({}, 0)", mysql::literal(&name))).await?.as_deref()
                    == Some("1"))
            }
            // A file system that has no such locks is no reason not to work.
            Holder::Folder(folder) => Ok(!matches!(folder.try_lock(), Err(TryLockError::WouldBlock))),
        }
    }
}

fn open_folder(database: &Path) -> Result<File> {
    let folder = database.parent().filter(|it| !it.as_os_str().is_empty()).unwrap_or(Path::new("."));
    File::open(folder).map_err(|error| {
        Error::stop(format!("cannot open the folder of {}: {error}", database.display())).help("check the target's url")
    })
}
