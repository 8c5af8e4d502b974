//! Everything that the catalog says about capture, read at one go.

use std::collections::{HashMap, HashSet};

use serde::Deserialize;
use txtrail_log::LeftOut;
use txtrail_runtime::config::Config;
use txtrail_runtime::db::postgres::{Session, identifier, literal, qualified};
use txtrail_runtime::{Error, Result, own_table_comment};
use txtrail_schemas::TableName;

use super::connection::{as_list, as_object};
use super::event_trigger::{EDITION, HOOKS};
use super::facts::Facts;
use super::neighbours::Neighbours;
use super::pgoutput::Oid;
use super::provider::Provider;
use super::tracked::{Tracked, TrackedTables};
use super::types::Types;
use crate::capture::{Listed, may_leave_out, refusal};

pub(crate) const PUBLISHERS: &str = include_str!("publishers.sql");
pub(crate) const FORMER_IDENTITY: &str = include_str!("former_identity.sql");
const NEWER_RECORDS: &str = "SELECT 'txtrail.identities' FROM txtrail.identities WHERE version <> 1
    UNION ALL SELECT 'txtrail.pipelines' FROM txtrail.pipelines WHERE version <> 1
    UNION ALL SELECT 'txtrail.publications' FROM txtrail.publications WHERE version <> 1 LIMIT 1";

#[derive(Clone, Deserialize)]
pub(crate) struct Server {
    pub wal_level: String,
    pub superuser: bool,
    pub provider: Provider,
    /// None if `txtrail.notes` does not exist.
    pub owns_notes: Option<bool>,
    /// txtrail's own tables are unlogged where a publication would send them to others.
    pub notes_are_logged: bool,
    /// txtrail's tables of what it has changed exist, and may be read.
    pub has_records: bool,
    pub event_trigger: bool,
    pub event_trigger_edition: u32,
    /// This role owns the event trigger and its function, as far as they exist.
    pub may_replace_trigger: bool,
    /// The schema `txtrail` and its notes belong to superusers, or to what a managed service has in their place.
    pub only_administrators_own: bool,
    /// Their owners have all the rights that this role has.
    pub no_lesser_role_owns: bool,
    /// Someone has added to txtrail's tables what could run when they are written.
    pub has_hooks: bool,
    /// Of the schema `txtrail` or its notes, if it is neither a superuser nor a role such as txtrail's.
    pub foreign_owner: Option<String>,
    pub newest_table: Oid,
    pub publication: Option<Publication>,
}

#[derive(Clone, Deserialize)]
pub(crate) struct Publication {
    pub all_tables: bool,
    pub via_root: bool,
    /// It publishes every kind of change.
    pub complete: bool,
    pub with_generated: bool,
    pub comment: Option<String>,
    pub has_notes: bool,
}

#[derive(Deserialize)]
pub(crate) struct Candidate {
    pub oid: Oid,
    pub table: TableName,
    /// The table, and then its partitions.
    pub parts: Vec<Part>,
    /// The tables that it inherits from, however far up.
    pub ancestors: Vec<Ancestor>,
    comment: Option<String>,
    readable: bool,
    /// Its schema may be used.
    reachable: bool,
    /// Row security applies to txtrail's role.
    pub hides_rows: bool,
    pub owned: bool,
    pub membership: Option<Oid>,
    /// The publication names it, rather than its schema or all tables.
    pub listed: bool,
    /// Changes with the publication's options, and with whatever else could have kept the table's changes out of it.
    pub publication_stamp: Option<String>,
    /// The publication has only some of its rows or columns.
    pub filtered: bool,
    /// Another publication names it too.
    pub shared: bool,
}

#[derive(Clone, Deserialize)]
pub(crate) struct Ancestor {
    pub oid: Oid,
    pub table: TableName,
}

#[derive(Deserialize)]
pub(crate) struct Part {
    pub oid: Oid,
    pub table: TableName,
    pub identity: char,
    /// Of the index that is its replica identity, if one is.
    identity_columns: Vec<String>,
    pub obstacles: Vec<Obstacle>,
    /// No publication allows a FULL identity then.
    pub has_virtual: bool,
    pub logged: bool,
    pub owned: bool,
    pub user_trigger: Option<String>,
}

/// A publication under which a table's updates fail if its replica identity is FULL.
#[derive(Deserialize)]
pub(crate) struct Obstacle {
    pub publication: String,
    /// Otherwise it leaves out generated columns.
    pub has_column_list: bool,
}

impl Candidate {
    /// Refuses a table that no way of capture could read.
    pub(crate) fn require_readable(&self) -> Result<()> {
        let schema = (!self.reachable).then(|| format!("GRANT USAGE ON SCHEMA {}", identifier(&self.table.schema)));
        let table = (!self.readable).then(|| format!("GRANT SELECT ON {}", qualified(&self.table)));
        let grants = schema.into_iter().chain(table).reduce(|schema, table| format!("{schema} and {table}"));
        grants.map_or(Ok(()), |it| Err(refusal(&self.table, "permission denied", &format!("{it} to the url's user"))))
    }

    /// Refuses a new table that could not be defined or loaded, beside the `known` ones.
    pub(crate) fn require_loadable(&self, config: &Config, facts: &Facts, known: &TrackedTables) -> Result<()> {
        if self.hides_rows && (config.source.load || !known.is_empty()) {
            return Err(self.row_security());
        }
        Tracked { with_generated: true, ..self.track(facts, &Types::default(), known) }.definition(config).map(drop)
    }

    /// Returns the table with these facts: as one of the `known` ones, or else with the names of its parents among those.
    pub(crate) fn track(&self, facts: &Facts, types: &Types, known: &TrackedTables) -> Tracked {
        if let Some(old) = known.get(&self.oid) {
            return old.with(facts.clone(), types);
        }
        let mut new = Tracked::default().with(facts.clone(), types);
        new.inherit(&self.ancestors, known.values());
        new
    }

    pub(crate) fn row_security(&self) -> Error {
        refusal(&self.table, "row security would hide rows from a load", "give the url's user BYPASSRLS")
    }
}

/// Tells whether the configuration asks for a table. A wildcard does not mean those that pg_repack works in.
pub(crate) fn is_wanted(config: &Config, table: &TableName) -> bool {
    let suffix = ["log_", "table_"].iter().find_map(|prefix| table.name.strip_prefix(prefix));
    let is_repacks = table.schema == "repack" && suffix.is_some_and(|oid| oid.parse::<Oid>().is_ok());
    config.source.captures(table) && !(is_repacks && may_leave_out(config, table))
}

impl Part {
    /// Tells whether a publication of all its columns lets it be updated.
    pub(crate) fn has_identity(&self, facts: &Facts) -> bool {
        match self.identity {
            'd' => facts.has_plain_primary_key(),
            'f' => !self.has_virtual,
            _ => !self.identity_columns.is_empty(),
        }
    }

    /// Tells whether its updates and deletes log the table's key, once any FULL identity is taken back.
    pub(crate) fn logs_key_of(&self, facts: &Facts) -> bool {
        let is_logged =
            |number: &i16| facts.attribute(*number).is_some_and(|it| self.identity_columns.contains(&it.name));
        match self.identity {
            'i' => facts.key.as_ref().is_some_and(|key| !key.deferrable && key.numbers.iter().all(is_logged)),
            'n' => false,
            _ => facts.has_plain_primary_key(),
        }
    }
}

pub(crate) struct Inventory {
    pub version: u32,
    pub server: Server,
    /// The records have this pipeline with its slot and publication.
    pub enrolled: bool,
    /// They say that txtrail made the publication.
    pub made_publication: bool,
    /// They have another pipeline too.
    pub has_other_pipelines: bool,
    /// Is false for any but a superuser, until `event_trigger::Permission` has tried it.
    pub may_create_event_trigger: bool,
    pub neighbours: Neighbours,
    /// What txtrail replaced with FULL, as a clause, in the tables that have an obstacle to it.
    pub former_identities: HashMap<Oid, String>,
    pub captured: Vec<(Candidate, Facts)>,
    pub others: Vec<Candidate>,
}

/// Returns the publication's comment, once a log has its changes.
pub(crate) fn claim(config: &Config) -> String {
    format!("Read by txtrail pipeline {} through slot {}", config.pipeline(), config.slot())
}

fn with_publication(config: &Config, query: &str) -> String {
    format!(
        "WITH named (publication) AS (VALUES ({}::name)) SELECT * FROM (\n{query}) found",
        literal(&config.publication())
    )
}

/// What txtrail's own tables in the source say.
#[derive(Default, Deserialize)]
struct Records {
    enrolled: bool,
    made_publication: bool,
    has_other_pipelines: bool,
    former_identities: HashMap<Oid, String>,
}

impl Records {
    fn query(config: &Config, candidates: &[Candidate]) -> String {
        let (pipeline, publication) = (literal(config.pipeline()), literal(&config.publication()));
        let names = format!("{pipeline}, {publication}, {}", literal(&config.slot()));
        let parts = candidates.iter().flat_map(|it| &it.parts);
        let harmed = parts
            .filter(|it| it.identity == 'f' && (it.has_virtual || !it.obstacles.is_empty()))
            .map(|it| it.oid.to_string());
        let harmed = harmed.collect::<Vec<_>>().join(",");
        format!(
            "SELECT EXISTS (SELECT FROM txtrail.pipelines JOIN txtrail.publications USING (publication)
                 WHERE (pipeline, publication, slot) = ({names})
                     AND (made_slot OR slot IN (SELECT slot_name FROM pg_replication_slots))) AS enrolled,
             EXISTS (SELECT FROM txtrail.publications WHERE publication = {publication} AND found IS NULL) AS made_publication,
             EXISTS (SELECT FROM txtrail.pipelines WHERE pipeline <> {pipeline}) AS has_other_pipelines,
             (SELECT coalesce(json_object_agg(c.oid, clause), '{{}}')
                 FROM unnest('{{{harmed}}}'::oid[]) c (oid), LATERAL (\n{FORMER_IDENTITY}) former (clause)) AS former_identities"
        )
    }
}

impl Server {
    pub(crate) async fn read(session: &mut Session, config: &Config) -> Result<Self> {
        let server: Self = session.record(&Self::query(config)).await?;
        server.check_format(session).await.map(|()| server)
    }

    fn query(config: &Config) -> String {
        with_publication(config, &include_str!("server.sql").replace("/* hooks.sql */", HOOKS))
    }

    async fn check_format(&self, session: &mut Session) -> Result<()> {
        if self.has_records
            && let Some(table) = session.value(NEWER_RECORDS).await?
        {
            return Err(Error::stop(format!("{table} in the source is of a newer format")).help("upgrade txtrail"));
        }
        Ok(())
    }

    /// Tells whether the records have the pipeline. If they `had`, it stops: a slot and a publication that a removal spared
    /// would let it go on past changes that were logged without their old rows.
    pub(crate) async fn is_recorded(&self, session: &mut Session, config: &Config, had: bool) -> Result<bool> {
        let query = format!(
            "SELECT 1 FROM txtrail.pipelines JOIN txtrail.publications USING (publication) WHERE pipeline = {}",
            literal(config.pipeline())
        );
        let recorded = self.has_records && session.value(query).await?.is_some();
        if had && !recorded && !self.is_claimed(config) {
            return Err(Error::lost(
                "the source does not know this pipeline: it was removed, or the schema txtrail dropped",
            ));
        }
        // A crash empties unlogged records, which must not pass for a removal.
        Ok(recorded && self.notes_are_logged)
    }

    pub(crate) fn check_wal_level(&self) -> Result<()> {
        if self.wal_level != "logical" {
            return Err(Error::stop(format!(
                "the source has wal_level = {}, and capture needs logical",
                self.wal_level
            ))
            .help(self.provider.enable_decoding()));
        }
        Ok(())
    }

    pub(crate) fn has_current_trigger(&self) -> bool {
        self.event_trigger && self.event_trigger_edition >= EDITION
    }

    /// Tells whether the notes can be trusted.
    /// A publication of all tables would also carry a look-alike that no one chose to publish.
    pub(crate) fn has_true_notes(&self) -> bool {
        self.foreign_owner.is_none() || self.publication.as_ref().is_some_and(|publication| !publication.all_tables)
    }

    /// Tells whether the event trigger's notes reach the stream.
    pub(crate) fn follows_ddl(&self) -> bool {
        self.event_trigger && self.has_true_notes() && self.publication.as_ref().is_some_and(|it| it.has_notes)
    }

    /// Tells whether the publication's comment says that a log has its changes.
    pub(crate) fn is_claimed(&self, config: &Config) -> bool {
        self.publication.as_ref().is_some_and(|publication| publication.comment == Some(claim(config)))
    }

    pub(crate) fn publishes_roots(&self) -> bool {
        self.publication.as_ref().is_some_and(|publication| publication.via_root)
    }

    pub(crate) fn with_generated(&self) -> bool {
        self.publication.as_ref().is_some_and(|publication| publication.with_generated)
    }
}

impl Inventory {
    pub(crate) async fn read(session: &mut Session, config: &Config) -> Result<Self> {
        Self::read_where(session, config, "").await
    }

    /// Reads it as if there were only this table, or the one that it is a partition of.
    pub(crate) async fn read_one(session: &mut Session, config: &Config, table: Oid) -> Result<Self> {
        Self::read_where(
            session,
            config,
            &format!("AND c.oid = coalesce(pg_partition_root({table}::oid), {table}::oid)"),
        )
        .await
    }

    async fn read_where(session: &mut Session, config: &Config, condition: &str) -> Result<Self> {
        #[derive(Deserialize)]
        struct Overview {
            server: Server,
            neighbours: Neighbours,
            candidates: Vec<Candidate>,
        }
        #[derive(Deserialize)]
        struct Details {
            records: Option<Records>,
            facts: Vec<Facts>,
        }
        let candidates =
            include_str!("candidates.sql").replace("/* publishers.sql */", PUBLISHERS).replace("/* only */", condition);
        let overview = format!(
            "SELECT {} AS server, {} AS neighbours, {} AS candidates",
            as_object(&Server::query(config)),
            as_object(&Neighbours::query(config)),
            as_list(&with_publication(config, &candidates))
        );
        let Overview { server, neighbours, candidates } = session.record(&overview).await?;
        server.check_format(session).await?;
        let records = if server.has_records { as_object(&Records::query(config, &candidates)) } else { "NULL".into() };
        let own = Some(own_table_comment(config.pipeline()));
        let (captured, others): (Vec<_>, _) =
            candidates.into_iter().partition(|it| is_wanted(config, &it.table) && it.comment != own);
        let oids: Vec<_> = captured.iter().map(|candidate| candidate.oid).collect();
        let details = format!("SELECT {records} AS records, {} AS facts", as_list(&Facts::query(&oids)));
        let Details { records, facts } = session.record(&details).await?;
        let Records { enrolled, made_publication, has_other_pipelines, former_identities } =
            records.unwrap_or_default();
        let mut facts: HashMap<_, _> = facts.into_iter().map(|facts| (facts.oid, facts)).collect();
        let captured = captured.into_iter().filter_map(|it| facts.remove(&it.oid).map(|facts| (it, facts))).collect();
        let version = session.version;
        Ok(Self {
            may_create_event_trigger: server.superuser,
            version,
            server,
            enrolled,
            made_publication,
            has_other_pipelines,
            neighbours,
            former_identities,
            captured,
            others,
        })
    }

    pub(crate) async fn types(&self, session: &mut Session) -> Result<Types> {
        Types::read(session, self.captured.iter().flat_map(|(_, facts)| &facts.attributes)).await
    }

    /// Takes these tables out of the captured ones, and returns their oids.
    pub(crate) fn leave_out(&mut self, tables: &[LeftOut]) -> HashSet<Oid> {
        let names: HashSet<_> = tables.iter().map(|it| &it.table).collect();
        self.captured.extract_if(.., |(it, _)| names.contains(&it.table)).map(|(it, _)| it.oid).collect()
    }

    pub(crate) fn captures(&self, table: Oid) -> bool {
        self.captured.binary_search_by_key(&table, |(candidate, _)| candidate.oid).is_ok()
    }

    /// Lists its tables, and the tracked ones with the names that they and their columns have had.
    pub(crate) fn listed(&self, tracked: &TrackedTables) -> Vec<Listed> {
        let columns = |facts: &Facts| facts.attributes.iter().map(|it| it.name.clone()).collect::<Vec<_>>();
        let captured = self.captured.iter().map(|(it, facts)| Listed {
            names: vec![it.table.clone()],
            columns: columns(facts),
            captured: true,
            is_in_catalog: true,
        });
        let others = self.others.iter().map(|it| Listed {
            names: vec![it.table.clone()],
            columns: Vec::new(),
            captured: false,
            is_in_catalog: true,
        });
        let known = tracked.values().map(|it| {
            let former = it.former_column_names.iter().map(|(_, name)| name.clone());
            Listed {
                names: it.names().collect(),
                columns: former.chain(columns(&it.facts)).collect(),
                captured: false,
                is_in_catalog: false,
            }
        });
        captured.chain(others).chain(known).collect()
    }
}
