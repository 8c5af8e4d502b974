//! Everything that the catalog says about capture, read at one go.

use std::collections::HashMap;

use serde::Deserialize;
use txtrail_runtime::config::{Config, suggest};
use txtrail_runtime::postgres::{Session, literal};
use txtrail_runtime::{Error, Result, own_table_comment};
use txtrail_schemas::TableName;

use super::facts::Facts;
use super::pgoutput::Oid;
use super::tracked::Tracked;

#[derive(Clone, Deserialize)]
pub struct Server {
    pub wal_level: String,
    pub superuser: bool,
    /// None if `txtrail.notes` does not exist.
    pub owns_notes: Option<bool>,
    pub event_trigger: bool,
    pub only_superusers_own: bool,
    /// Of the schema `txtrail` or its notes, if it is neither a superuser nor a role such as txtrail's.
    pub foreign_owner: Option<String>,
    pub newest_table: Oid,
    pub publication: Option<Publication>,
}

#[derive(Clone, Deserialize)]
pub struct Publication {
    all_tables: bool,
    pub via_root: bool,
    /// It publishes every kind of change.
    pub complete: bool,
    pub with_generated: bool,
    pub comment: Option<String>,
    pub has_notes: bool,
}

#[derive(Deserialize)]
pub struct Candidate {
    pub oid: Oid,
    pub table: TableName,
    /// The table and its partitions.
    pub parts: Vec<Part>,
    comment: Option<String>,
    pub readable: bool,
    pub owned: bool,
    pub membership: Option<Oid>,
    /// The publication names it, rather than its schema or all tables.
    pub listed: bool,
    /// The publication has only some of its rows or columns.
    pub filtered: bool,
    /// Another publication names it too.
    pub shared: bool,
}

#[derive(Deserialize)]
pub struct Part {
    pub oid: Oid,
    pub table: TableName,
    pub identity: char,
    pub logged: bool,
    pub user_trigger: Option<String>,
}

pub struct Inventory {
    pub version: u32,
    pub server: Server,
    pub captured: Vec<(Candidate, Facts)>,
    pub others: Vec<Candidate>,
}

fn with_publication(config: &Config, query: &str) -> String {
    format!(
        "WITH named (publication) AS (VALUES ({}::name)) SELECT * FROM (\n{query}) found",
        literal(&config.publication())
    )
}

impl Server {
    pub async fn read(session: &mut Session, config: &Config) -> Result<Self> {
        session.record(&with_publication(config, include_str!("server.sql"))).await
    }

    /// A publication of all tables would also carry a look-alike that no one chose to publish.
    pub fn has_true_notes(&self) -> bool {
        self.foreign_owner.is_none() || self.publication.as_ref().is_some_and(|publication| !publication.all_tables)
    }

    pub fn with_generated(&self) -> bool {
        self.publication.as_ref().is_some_and(|publication| publication.with_generated)
    }
}

impl Inventory {
    pub async fn read(session: &mut Session, config: &Config) -> Result<Self> {
        let server = Server::read(session, config).await?;
        let candidates: Vec<Candidate> =
            session.records(&with_publication(config, include_str!("candidates.sql"))).await?;
        let own = Some(own_table_comment(config.pipeline()));
        let (captured, others): (Vec<_>, _) =
            candidates.into_iter().partition(|it| config.source.captures(&it.table) && it.comment != own);
        let oids: Vec<_> = captured.iter().map(|candidate| candidate.oid).collect();
        let mut facts: HashMap<_, _> =
            Facts::read(session, &oids).await?.into_iter().map(|facts| (facts.oid, facts)).collect();
        let captured = captured.into_iter().filter_map(|it| facts.remove(&it.oid).map(|facts| (it, facts))).collect();
        Ok(Self { version: session.version, server, captured, others })
    }

    /// Refuses settings that name what does not exist: a misspelt column would not be left out.
    pub fn check_names(&self, config: &Config, tracked: &foldhash::HashMap<Oid, Tracked>) -> Result<()> {
        let tables = || self.captured.iter().map(|(it, _)| it).chain(&self.others).map(|it| it.table.to_string());
        let nearest_table =
            |given: String| suggest(&given, &tables().collect::<Vec<_>>().iter().map(|it| &**it).collect::<Vec<_>>());
        for pattern in config.source.tables.iter().filter(|pattern| pattern.is_exact()) {
            if !self.captured.iter().any(|(it, _)| pattern.matches(&it.table)) {
                tracing::warn!(
                    help = nearest_table(pattern.to_string()),
                    "source.tables names {pattern}, which is no table to capture"
                );
            }
        }
        for settings in config.source.table.iter().filter(|settings| settings.name().is_exact()) {
            let known = tracked.values().filter(|it| it.names().any(|name| settings.name().matches(&name)));
            let live = self
                .captured
                .iter()
                .map(|(_, facts)| facts)
                .filter(|facts| settings.name().matches(&facts.table_name()));
            let mut columns: Vec<_> = live
                .chain(known.clone().map(|it| &it.facts))
                .flat_map(|it| &it.attributes)
                .map(|it| &*it.name)
                .collect();
            columns.extend(known.flat_map(|it| &it.former_column_names).map(|(_, name)| &**name));
            let ahead = "to name something that does not exist yet, end the table's name with *";
            if columns.is_empty() && !self.others.iter().any(|it| settings.name().matches(&it.table)) {
                return Err(Error::config(format!("[[source.table]] names {}, which is no table", settings.name()))
                    .help(format!("{} ({ahead})", nearest_table(settings.name().to_string()))));
            }
            if let Some(name) = settings.named_columns().find(|name| !columns.is_empty() && !columns.contains(name)) {
                return Err(Error::config(format!("[[source.table]] {} has no column {name}", settings.name()))
                    .help(format!("{} ({ahead})", suggest(name, &columns))));
            }
        }
        Ok(())
    }
}
