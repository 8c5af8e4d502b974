//! The storage settings and the credentials that a catalog sends with a table.

use std::cell::RefCell;
use std::collections::HashMap;
use std::sync::Arc;

use async_trait::async_trait;
use iceberg::spec::TableMetadata;
use object_store::CredentialProvider;
use object_store::aws::AwsCredential;
use serde::Deserialize;
use tokio::sync::Mutex;
use txtrail_runtime::{Error, Result};

use super::client::{Client, Sent};
use crate::store::Store;
use crate::store::s3::{self, Buckets, Connections, Properties};

const EXPIRY: &str = "s3.session-token-expires-at-ms";
/// How long credentials are taken to last if the catalog does not say. AWS gives none for less.
const USUAL_LIFE_MILLIS: i64 = 15 * 60 * 1000;
/// Keeps a wrong clock from causing a request to the catalog for each one to S3.
const SHORTEST_USE_MILLIS: i64 = 1000;

/// A catalog's answer about one table.
#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(super) struct TableAnswer {
    pub(super) metadata: TableMetadata,
    pub(super) metadata_location: Option<String>,
    #[serde(default)]
    config: Sent,
    storage_credentials: Option<Vec<StorageCredential>>,
}

#[derive(Deserialize)]
struct StorageCredential {
    prefix: String,
    config: Sent,
}

/// Gives each table its store. Tables with the same settings and no credentials of their own share one.
#[derive(Default)]
pub(super) struct Stores {
    connections: Connections,
    shared: RefCell<HashMap<Properties, Store>>,
}

/// One table's credentials. It renews them by loading the table again, which every catalog that vends them serves.
struct Vended {
    client: Arc<Client>,
    table_path: String,
    lease: Mutex<Lease>,
}

struct Lease {
    credential: Arc<AwsCredential>,
    renew_at_millis: i64,
}

impl TableAnswer {
    /// Returns the table's own properties. Of the credentials, those with the longest prefix count.
    fn properties(&self) -> Properties {
        let folder = format!("{}/", self.metadata.location());
        let fitting = self.storage_credentials.iter().flatten().filter(|it| folder.starts_with(&it.prefix));
        let best = fitting.max_by_key(|it| it.prefix.len());
        self.config.iter().chain(best.into_iter().flat_map(|it| it.config.iter())).collect()
    }
}

impl Stores {
    pub(super) fn for_table(&self, client: &Arc<Client>, table_path: String, answer: &TableAnswer) -> Result<Store> {
        let own = answer.properties();
        let lease = Lease::of(&own)?;
        let mut properties = client.properties.clone();
        properties.extend(own);
        properties.retain(|name, _| s3::PROPERTIES.contains(&name.as_str()));
        let store =
            |properties, credentials| Store::new(Buckets::new(properties, credentials, self.connections.clone()));
        Ok(match lease {
            Some(lease) => {
                store(properties, Some(Arc::new(Vended { client: client.clone(), table_path, lease: lease.into() })))
            }
            None => self.shared.borrow_mut().entry(properties).or_insert_with_key(|it| store(it.clone(), None)).clone(),
        })
    }
}

impl Lease {
    fn of(properties: &Properties) -> Result<Option<Self>> {
        let now = chrono::Utc::now().timestamp_millis();
        let expiry = properties.get(EXPIRY).and_then(|millis| millis.parse::<i64>().ok());
        let life = expiry.map_or(USUAL_LIFE_MILLIS, |expiry| expiry.saturating_sub(now));
        let renew_at_millis = now + (life / 2).max(SHORTEST_USE_MILLIS);
        Ok(s3::credential(properties)?.map(|credential| Self { credential: Arc::new(credential), renew_at_millis }))
    }
}

impl Vended {
    async fn renew(&self) -> Result<Lease> {
        let answer = self.client.get(&self.table_path).await?;
        // A new session finds out what became of the table.
        let gone = || Error::transient("the catalog no longer gives them for this table");
        if super::client::is_missing(&answer) {
            return Err(gone());
        }
        Lease::of(&self.client.read::<TableAnswer>(&answer)?.properties())?.ok_or_else(gone)
    }
}

#[async_trait]
impl CredentialProvider for Vended {
    type Credential = AwsCredential;

    async fn get_credential(&self) -> object_store::Result<Arc<AwsCredential>> {
        let mut lease = self.lease.lock().await;
        if chrono::Utc::now().timestamp_millis() >= lease.renew_at_millis {
            *lease = self.renew().await.map_err(|error| {
                let source = Box::new(error.context("cannot renew the credentials for S3"));
                object_store::Error::Generic { store: "S3", source }
            })?;
        }
        Ok(lease.credential.clone())
    }
}

impl std::fmt::Debug for Vended {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("Vended")
    }
}
