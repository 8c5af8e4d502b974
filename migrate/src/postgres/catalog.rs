//! Reads one database's schema: its dump, and what the catalog says under the same snapshot.

use std::collections::{BTreeMap, HashMap};

use serde::Deserialize;
use txtrail_runtime::Result;
use txtrail_runtime::db::postgres::Session;

use super::archive::{self, Entry, ObjectId};
use super::program::{PgDump, Request};
use super::runner::patiently;

const NO_IDENTITIES: &str =
    r#"SELECT 0::oid AS relation, NULL::"char" AS identity, 0::oid AS identity_index, NULL::name AS index_name"#;
const POLICY_ROLES: &str =
    "SELECT oid::int8, ARRAY(SELECT rolname FROM pg_roles WHERE oid = ANY (polroles)) AS roles FROM pg_policy";

pub(super) struct Schema {
    pub server: Server,
    pub entries: Vec<Entry>,
    /// By their names in SQL.
    pub relations: BTreeMap<String, Relation>,
    pub objects: Vec<Object>,
    pub policies: Vec<Policy>,
    pub extension_tables: Vec<ExtensionTable>,
}

#[derive(Deserialize)]
pub(super) struct Server {
    pub user: String,
    pub database: String,
    /// The database's.
    pub owner: String,
    pub version: u32,
    pub is_superuser: bool,
    pub is_administrator: bool,
    pub may_create: bool,
    pub may_create_temporary: bool,
    /// Each role, and whether the user may act as it.
    pub roles: HashMap<String, bool>,
    /// Those in which the user may create.
    pub tablespaces: Vec<String>,
    pub extensions: Vec<String>,
    pub available_extensions: Vec<Extension>,
    pub untrusted_languages: Vec<String>,
    pub publications: Vec<String>,
    pub subscriptions: Vec<String>,
    /// The names of what `ALTER DATABASE … SET` has set.
    pub settings: Vec<String>,
    pub encoding: String,
    pub locale: String,
    escapes_strings: bool,
    /// A digest of their oids, if there are any.
    pub large_objects: Option<String>,
    pub has_had_sink: bool,
    has_identities: bool,
    shadows: Vec<String>,
    /// The tables and sequences that the user may not read, each with whether it is a sequence.
    pub unreadable: BTreeMap<String, bool>,
    /// Those in which the user may not create.
    pub closed_schemas: Vec<String>,
    pub schemas_with_tables: Vec<String>,
}

#[derive(Deserialize)]
pub(super) struct Extension {
    pub name: String,
    pub needs_superuser: bool,
}

/// A table or a view.
#[derive(Deserialize)]
pub(super) struct Relation {
    pub schema: String,
    pub name: String,
    pub sql_name: String,
    /// As in `pg_class.relkind`.
    pub kind: char,
    pub is_unlogged: bool,
    pub has_unlogged_rows: bool,
    pub is_populated: bool,
    pub forces_row_security: bool,
    pub query: Option<String>,
    pub partition_key: Option<String>,
    /// A partition's `FOR VALUES`.
    pub bound: Option<String>,
    /// The top of its partition tree, or itself.
    pub root: String,
    pub parents: Vec<String>,
    /// The partitions that hold its rows.
    pub leaves: Vec<String>,
    pub options: Vec<String>,
    /// As it would be without txtrail.
    pub replica_identity: String,
    pub columns: Vec<Column>,
    pub constraints: Vec<Constraint>,
    pub indexes: Vec<Index>,
}

#[derive(Deserialize)]
pub(super) struct Column {
    /// Quoted where it must be.
    pub name: String,
    pub data_type: String,
    /// Its type without domains, which the sink gives it.
    pub base_type: Option<String>,
    pub collation: Option<String>,
    pub not_null: bool,
    /// That constraint has a name from version 18 on.
    pub not_null_name: Option<String>,
    /// As in `pg_attribute.attidentity`.
    pub identity: String,
    /// As in `pg_attribute.attgenerated`.
    pub generated: String,
    pub default_oid: Option<u32>,
    /// Also the expression of a generated column.
    pub default: Option<String>,
}

/// A constraint that can be added as `NOT VALID`.
#[derive(Deserialize)]
pub(super) struct Constraint {
    pub oid: u32,
    pub name: String,
    pub is_foreign_key: bool,
    pub is_valid: bool,
    pub is_local: bool,
    pub definition: String,
}

#[derive(Deserialize)]
pub(super) struct Index {
    pub oid: u32,
    pub name: String,
    pub sql_name: String,
    pub is_primary: bool,
    pub is_immediate: bool,
    pub is_exclusion: bool,
    /// A concurrent build of it has not ended.
    pub is_broken: bool,
    /// It is a partition of its parent table's index.
    pub is_attached: bool,
    pub definition: String,
    pub constraint_oid: Option<u32>,
    pub constraint: Option<String>,
    /// Its columns, if it could be a key.
    pub unique_columns: Option<Vec<String>>,
}

/// Anything that has an owner.
#[derive(Deserialize)]
pub(super) struct Object {
    pub id: ObjectId,
    /// Such as `FOREIGN TABLE`.
    pub kind: String,
    /// Its name in SQL.
    pub identity: String,
    pub owner: String,
    /// The user has its owner's rights.
    pub is_ours: bool,
    pub grants: Vec<Grant>,
    /// Those that it has when it is new.
    pub initial_grants: Vec<Grant>,
    /// An enum's.
    pub labels: Option<Vec<String>>,
    /// A function's.
    pub language: Option<String>,
    pub is_leakproof: bool,
    pub sequence: Option<Sequence>,
}

#[derive(Deserialize, PartialEq)]
pub(super) struct Grant {
    /// None is the owner, and an empty name is `PUBLIC`.
    pub grantee: Option<String>,
    pub privilege: String,
    pub column: Option<String>,
    pub is_grantable: bool,
}

#[derive(Deserialize)]
pub(super) struct Sequence {
    pub options: String,
    /// With `column`, what it belongs to.
    pub table: Option<String>,
    pub column: Option<String>,
    pub is_identity: bool,
}

#[derive(Deserialize)]
pub(super) struct Policy {
    pub oid: u32,
    pub roles: Vec<String>,
}

/// A table in which an extension keeps rows of its user's.
#[derive(Deserialize)]
pub(super) struct ExtensionTable {
    pub extension: String,
    /// In SQL.
    pub name: String,
    /// The user has its owner's rights.
    pub is_ours: bool,
    /// Asks for `has_rows`, if the user may read them all.
    probe: Option<String>,
    /// Those that the extension brings do not count. None is unknown.
    pub has_rows: Option<bool>,
}

#[derive(Deserialize)]
struct Parts {
    extension_tables: Vec<ExtensionTable>,
    relations: Vec<Relation>,
    objects: Vec<Object>,
    policies: Vec<Policy>,
}

/// Spells an array of a query's rows.
fn rows_of(query: &str) -> String {
    format!("ARRAY(SELECT to_json(record) FROM (\n{query}\n) record)")
}

impl Server {
    fn query() -> String {
        let extensions = rows_of(include_str!("extensions.sql"));
        format!("SELECT *, {extensions} AS available_extensions FROM (\n{}) server", include_str!("server.sql"))
    }

    pub(super) async fn read(session: &mut Session) -> Result<Self> {
        session.record(&Self::query()).await
    }
}

impl Schema {
    /// `role` is "source" or "target". The dump lacks the tables in `left_out`, and their sequences.
    pub(super) async fn read(session: &mut Session, pg_dump: &PgDump, role: &str, left_out: &[String]) -> Result<Self> {
        let read = async || {
            let schema = Self::read_in_transaction(session, pg_dump, left_out).await;
            let ended = session.run("ROLLBACK").await;
            schema.and_then(|schema| ended.map(|_| schema))
        };
        patiently(read).await.map_err(|error| error.context(format!("cannot read the {role}'s schema")))
    }

    async fn read_in_transaction(session: &mut Session, pg_dump: &PgDump, left_out: &[String]) -> Result<Self> {
        let begin = format!(
            "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY;
             SELECT json_build_array(pg_export_snapshot(), server) FROM ({}) server",
            Server::query()
        );
        let (snapshot, server): (String, Server) = session.json(begin).await?;
        // It would fail to lock a table that the user may not read.
        let unreadable = server.unreadable.iter().filter(|(_, is_sequence)| !**is_sequence).map(|(name, _)| name);
        let mut excluded_tables: Vec<_> = unreadable.chain(&server.shadows).chain(left_out).cloned().collect();
        if !left_out.is_empty() {
            for row in session.rows(include_str!("owned_sequences.sql")).await? {
                let [Some(sequence), Some(table)] = &row[..] else { continue };
                excluded_tables.extend(left_out.contains(table).then(|| sequence.clone()));
            }
        }
        let (address, host) = (session.backend.address.clone(), session.backend.host.clone());
        let dump = pg_dump.dump(Request {
            address: &address,
            host: &host,
            snapshot: &snapshot,
            excluded_tables: &excluded_tables,
            escapes_strings: server.escapes_strings,
        });
        let identities = if server.has_identities { "TABLE txtrail.identities" } else { NO_IDENTITIES };
        let query = format!(
            "WITH identities AS ({identities}) SELECT {} AS relations, {} AS objects, {} AS policies,
                 {} AS extension_tables",
            rows_of(include_str!("relations.sql")),
            rows_of(include_str!("objects.sql")),
            rows_of(POLICY_ROLES),
            rows_of(include_str!("extension_tables.sql"))
        );
        let (dump, parts) = futures_util::join!(dump, session.record(&query));
        let (entries, Parts { relations, objects, policies, mut extension_tables }) =
            (archive::entries(&dump?)?, parts?);
        let probes: String = extension_tables.iter().filter_map(|it| it.probe.as_deref()).collect();
        if !probes.is_empty() {
            let answers = session.rows(probes).await?;
            for (table, answer) in extension_tables.iter_mut().filter(|it| it.probe.is_some()).zip(answers) {
                table.has_rows = Some(answer[..] == [Some("t".into())]);
            }
        }
        let relations = relations.into_iter().map(|it| (it.sql_name.clone(), it)).collect();
        Ok(Self { server, entries, relations, objects, policies, extension_tables })
    }
}

impl Relation {
    pub(super) fn is_table(&self) -> bool {
        matches!(self.kind, 'r' | 'p')
    }

    pub(super) fn column(&self, name: &str) -> Option<&Column> {
        self.columns.iter().find(|it| it.name == name)
    }

    pub(super) fn constraint(&self, name: &str) -> Option<&Constraint> {
        self.constraints.iter().find(|it| it.name == name)
    }

    pub(super) fn index(&self, name: &str) -> Option<&Index> {
        self.indexes.iter().find(|it| it.name == name)
    }

    pub(super) fn primary_key(&self) -> Option<&Index> {
        self.indexes.iter().find(|it| it.is_primary)
    }
}
