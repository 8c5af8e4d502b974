//! A catalog that speaks Iceberg's REST protocol.
//!
//! A commit is never sent again on a guess. An answer that does not say whether it was applied is an unknown outcome,
//! which the caller settles by reading the tables.

mod client;
mod http;
mod login;
mod settings;
mod vending;

use std::cell::{Cell, RefCell};
use std::collections::{HashMap, HashSet};
use std::future::ready;
use std::sync::Arc;

use async_trait::async_trait;
use futures_util::{StreamExt, TryStreamExt, stream};
use iceberg::spec::{NestedField, PrimitiveType, Schema};
use iceberg::{TableCreation, TableRequirement, TableUpdate};
use serde_json::{Value, json};
use txtrail_runtime::{Error, Findings, Result};
use txtrail_schemas::TableName;
use url::Url;

use self::client::{Client, is_missing, namespace_path, table_path};
use self::http::Answer;
use self::vending::{Stores, TableAnswer};
use super::{CONCURRENCY, Catalog, Loaded, Outcome, TableChange, folder_name, unique_folder_name};
use crate::store::failure;

const TRANSACTIONS: &str = "POST /v1/{prefix}/transactions/commit";

pub(super) struct RestCatalog {
    client: Arc<Client>,
    stores: Stores,
    /// A catalog that lists no endpoints is taken to have transactions, until it refuses one.
    has_transactions: Cell<bool>,
    /// Those that are known to exist.
    namespaces: RefCell<HashSet<String>>,
}

impl RestCatalog {
    pub(super) async fn connect(url: &Url) -> Result<Self> {
        let client = Arc::new(Client::connect(url).await?);
        let has_transactions = client.endpoints.as_ref().is_none_or(|all| all.iter().any(|it| it == TRANSACTIONS));
        let (stores, namespaces) = Default::default();
        Ok(Self { client, stores, has_transactions: has_transactions.into(), namespaces })
    }

    fn loaded(&self, name: &TableName, answer: &Answer) -> Result<Loaded> {
        let table: TableAnswer = self.client.read(answer)?;
        let store = self.stores.for_table(&self.client, table_path(name)?, &table)?;
        let (metadata, metadata_location) = (Arc::new(table.metadata), table.metadata_location);
        Ok(Loaded { name: name.clone(), metadata, metadata_location, store })
    }

    async fn make_namespace(&self, namespace: &str) -> Result<()> {
        if self.namespaces.borrow().contains(namespace) {
            return Ok(());
        }
        // Whoever may use a namespace need not have the right to create one.
        let mut answer = self.client.get(&namespace_path(namespace)?).await?;
        if is_missing(&answer) {
            answer = self.client.post("namespaces", &json!({ "namespace": [namespace], "properties": {} })).await?;
        }
        if answer.status != 409 {
            let failed = |error: Error| error.context(format!("cannot create the namespace {namespace}"));
            self.client.require_success(&answer).map_err(failed)?;
        }
        self.namespaces.borrow_mut().insert(namespace.into());
        Ok(())
    }

    /// Asks for a table. If it is only `staged`, the catalog says what the table would be, and does not create it.
    async fn post_table(&self, name: &TableName, creation: &TableCreation, staged: bool) -> Result<Answer> {
        let mut properties = creation.properties.clone();
        properties.insert("format-version".into(), (creation.format_version as u8).to_string());
        let mut body =
            json!({ "name": name.name, "schema": creation.schema, "properties": properties, "stage-create": staged });
        if let Some(spec) = &creation.partition_spec {
            // Bound, it has the ids that some catalogs insist on.
            body["partition-spec"] = json!(spec.clone().bind(creation.schema.clone()).map_err(failure)?);
        }
        if let Some(order) = &creation.sort_order {
            body["write-order"] = json!(order);
        }
        if let Some(location) = &creation.location {
            body["location"] = json!(location);
        }
        self.client.post(&format!("{}/tables", namespace_path(&name.schema)?), &body).await
    }

    /// Some catalogs put names into a location as they are, and readers then fail at a `#`, for example. Returns a
    /// plain location beside the one that such a catalog would choose.
    async fn plain_location(&self, name: &TableName, creation: &TableCreation) -> Result<Option<String>> {
        if folder_name(&name.schema) == name.schema && folder_name(&name.name) == name.name {
            return Ok(None);
        }
        let staged = self.post_table(name, creation, true).await?;
        let staged: Value = serde_json::from_slice(&staged.body).unwrap_or_default();
        let chosen = staged["metadata"]["location"].as_str().unwrap_or_default();
        let Some(parent) = chosen.strip_suffix(&format!("/{}", name.name)) else { return Ok(None) };
        let parent = match parent.strip_suffix(&format!("/{}", name.schema)) {
            Some(warehouse) if name.schema.contains(['#', '?', '/']) => {
                format!("{warehouse}/{}", folder_name(&name.schema))
            }
            _ => parent.into(),
        };
        Ok(Some(format!("{parent}/{}", unique_folder_name(&name.name))))
    }

    /// Gives None if the catalog turns out to have no transactions.
    async fn commit_together(&self, changes: &[TableChange]) -> Result<Option<Outcome>> {
        let body = json!({ "table-changes": changes.iter().map(commit_body).collect::<Vec<_>>() });
        let sent = self.client.post("transactions/commit", &body).await;
        let status = sent.as_ref().map_or(0, |answer| answer.status.as_u16());
        if matches!(status, 405 | 406 | 501) || matches!(status, 400 | 404) && self.client.endpoints.is_none() {
            self.has_transactions.set(false);
            return Ok(None);
        }
        if let Some(outcome) = self.unless_applied(&sent)? {
            return Ok(Some(outcome));
        }
        // The answer has no metadata.
        let loads = stream::iter(changes).map(|change| self.load(&change.base.name));
        let seen: Result<Vec<_>> = loads.buffered(CONCURRENCY).try_collect().await;
        Ok(Some(seen.map_or_else(Outcome::Unknown, |seen| {
            let tables = seen.into_iter().zip(changes).map(|(seen, change)| seen.filter(|it| is_as_left(it, change)));
            tables.collect::<Option<_>>().map_or(Outcome::Conflict, Outcome::Done)
        })))
    }

    /// Sends several requests at once, and begins no more after one has failed.
    async fn commit_apart(&self, changes: &[TableChange]) -> Result<Outcome> {
        let has_failed = &Cell::new(false);
        let commits = stream::iter(changes).take_while(|_| ready(!has_failed.get())).map(|change| async move {
            let outcome = self.commit_one(change).await;
            has_failed.set(has_failed.get() || !matches!(outcome, Ok(Outcome::Done(_))));
            outcome.map_err(|error| error.context(format!("cannot commit to {}", change.base.name)))
        });
        let (mut tables, mut has_conflict) = (Vec::new(), false);
        for outcome in commits.buffered(CONCURRENCY).collect::<Vec<_>>().await {
            match outcome? {
                Outcome::Done(table) => tables.extend(table),
                Outcome::Conflict => has_conflict = true,
                unknown => return Ok(unknown),
            }
        }
        Ok(if has_conflict { Outcome::Conflict } else { Outcome::Done(tables) })
    }

    async fn commit_one(&self, change: &TableChange) -> Result<Outcome> {
        let sent = self.client.post(&table_path(&change.base.name)?, &commit_body(change)).await;
        if let Some(outcome) = self.unless_applied(&sent)? {
            return Ok(outcome);
        }
        let TableAnswer { metadata, metadata_location, .. } = match self.client.read(&sent?) {
            Ok(answer) => answer,
            Err(error) => return Ok(Outcome::Unknown(error)),
        };
        let seen = Loaded { metadata: Arc::new(metadata), metadata_location, ..change.base.clone() };
        Ok(if is_as_left(&seen, change) { Outcome::Done(vec![seen.abridged()?]) } else { Outcome::Conflict })
    }

    /// Returns the outcome of a commit that the catalog has not confirmed. A refusal is an error.
    fn unless_applied(&self, sent: &Result<Answer>) -> Result<Option<Outcome>> {
        match sent {
            Ok(answer) if answer.status.is_success() => Ok(None),
            Ok(answer) if answer.status == 409 || is_missing(answer) => Ok(Some(Outcome::Conflict)),
            Ok(answer) if answer.is_transient() => Ok(Some(Outcome::Unknown(self.client.refusal(answer)))),
            Ok(answer) => Err(self.client.refusal(answer)),
            Err(error) => Ok(Some(Outcome::Unknown(error.clone()))),
        }
    }

    /// Stages a table, to learn where its files would be and with which credentials, and tries to write there.
    async fn check_storage(&self, findings: &mut Findings) -> Result<()> {
        let name = TableName::new("txtrail", "txtrail_check");
        let field = NestedField::optional(1, "id", PrimitiveType::Int.into());
        let schema = Schema::builder().with_fields([Arc::new(field)]).build().map_err(failure)?;
        let creation = TableCreation::builder().name(name.name.clone()).schema(schema).build();
        let answer = self.post_table(&name, &creation, true).await?;
        if !answer.status.is_success() && answer.status != 403 {
            findings.warn(
                "the right to write the lake's files was not tried, since the catalog stages no table in the \
                 namespace txtrail",
                "create that namespace and check again, or let the first start tell",
            );
            return Ok(());
        }
        let table = self.loaded(&name, &answer).map_err(|error| error.context("cannot create tables"))?;
        table.store.check_writable(table.metadata.location()).await
    }
}

#[async_trait(?Send)]
impl Catalog for RestCatalog {
    async fn load_whole(&self, name: &TableName) -> Result<Option<Loaded>> {
        let answer = self.client.get(&table_path(name)?).await?;
        let table = (!is_missing(&answer)).then(|| self.loaded(name, &answer));
        table.transpose().map_err(|error| error.context(format!("cannot load {name}")))
    }

    async fn create(&self, name: &TableName, creation: TableCreation) -> Result<Option<Loaded>> {
        table_path(name)?;
        self.make_namespace(&name.schema).await?;
        let mut creation = super::with_default_properties(creation);
        if creation.location.is_none() {
            creation.location = self.plain_location(name, &creation).await?;
        }
        let answer = self.post_table(name, &creation, false).await?;
        let table = (answer.status != 409).then(|| self.loaded(name, &answer));
        table.transpose().map_err(|error| error.context(format!("cannot create {name}")))
    }

    async fn commit(&self, changes: Vec<TableChange>) -> Result<Outcome> {
        if changes.len() > 1
            && self.has_transactions.get()
            && let Some(outcome) = self.commit_together(&changes).await?
        {
            return Ok(outcome);
        }
        self.commit_apart(&changes).await
    }

    async fn rename(&self, from: &TableName, to: &TableName) -> Result<()> {
        table_path(to)?;
        self.make_namespace(&to.schema).await?;
        let body = json!({ "source": identifier(from), "destination": identifier(to) });
        let answer = self.client.post("tables/rename", &body).await?;
        if answer.status == 409 || is_missing(&answer) {
            return Err(super::cannot_rename(from, to));
        }
        self.client.require_success(&answer).map_err(|error| error.context(format!("cannot rename {from} to {to}")))
    }

    async fn drop_table(&self, name: &TableName) -> Result<()> {
        let path = table_path(name)?;
        let mut answer = self.client.delete(&format!("{path}?purgeRequested=true")).await?;
        if matches!(answer.status.as_u16(), 400 | 403 | 406) {
            answer = self.client.delete(&path).await?;
            if answer.status.is_success() {
                tracing::warn!(help = "delete them", "the catalog has dropped {name}, but refuses to purge its files");
            }
        }
        if is_missing(&answer) {
            return Ok(());
        }
        self.client.require_success(&answer).map_err(|error| error.context(format!("cannot drop {name}")))
    }

    async fn check(&self, findings: &mut Findings) -> Result<()> {
        if self.client.base.scheme() == "http" && !http::is_loopback(&self.client.base) {
            findings.warn("tokens and credentials travel to and from the catalog without TLS", "use iceberg+https");
        }
        if !self.has_transactions.get() {
            findings.warn(
                "the catalog commits one table at a time, so a reader may see one table a commit ahead of another",
                "where that matters, read the snapshots that record the same position",
            );
        }
        let outcome = self.check_storage(findings).await;
        findings.passes(outcome);
        Ok(())
    }
}

fn identifier(name: &TableName) -> Value {
    json!({ "namespace": [name.schema], "name": name.name })
}

fn commit_body(TableChange { base, requirements, updates }: &TableChange) -> Value {
    let mut requirements = requirements.clone();
    let same_table = TableRequirement::UuidMatch { uuid: base.metadata.uuid() };
    if !requirements.contains(&same_table) {
        requirements.push(same_table);
    }
    json!({ "identifier": identifier(&base.name), "requirements": requirements, "updates": updates })
}

/// Tells whether a table's branches are where a change has put them. Another writer may have moved them on since. And
/// Apache's own catalog confirms a transaction even if one of its tables has lost a race and was left out.
fn is_as_left(seen: &Loaded, change: &TableChange) -> bool {
    let guards = change.requirements.iter().filter_map(|requirement| match requirement {
        TableRequirement::RefSnapshotIdMatch { r#ref, snapshot_id } => Some((r#ref, *snapshot_id)),
        _ => None,
    });
    let moves = change.updates.iter().filter_map(|update| match update {
        TableUpdate::SetSnapshotRef { ref_name, reference } => Some((ref_name, Some(reference.snapshot_id))),
        TableUpdate::RemoveSnapshotRef { ref_name } => Some((ref_name, None)),
        _ => None,
    });
    let heads: HashMap<_, _> = guards.chain(moves).collect();
    let head = |branch: &str| seen.metadata.snapshot_for_ref(branch).map(|snapshot| snapshot.snapshot_id());
    seen.metadata.uuid() == change.base.metadata.uuid() && heads.iter().all(|(branch, id)| head(branch) == *id)
}
