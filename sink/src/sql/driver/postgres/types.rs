//! Chooses a column's type here, and creates the enums that the source has.

use std::collections::{HashMap, HashSet};

use txtrail_runtime::db::postgres::{ENGINE, Session, identifier, literal, qualified};
use txtrail_runtime::{Error, ErrorKind, Result};
use txtrail_schemas::{DataType, Enumeration, Kind, TableName};

use super::{foreign, sql};
use crate::plan::{Field, SourceType, TargetColumn};
use crate::sql::driver::list;

/// The most that `character varying` may be declared with.
const MAX_LENGTH: i32 = 10 << 20;

/// Every server has these, so it is not asked about them.
const BUILT_IN: [&str; 18] = [
    "boolean",
    "smallint",
    "integer",
    "bigint",
    "real",
    "double precision",
    "numeric",
    "text",
    "character",
    "character varying",
    "bytea",
    "date",
    "time without time zone",
    "timestamp without time zone",
    "timestamp with time zone",
    "uuid",
    "json",
    "jsonb",
];

/// What is known to be there, for the length of a transaction that makes many tables.
#[derive(Default)]
struct Ensured {
    schemas: HashSet<String>,
    enums: Vec<Enumeration>,
}

pub(super) struct Types {
    ensured: Option<Ensured>,
    /// Where enums go, if not in the source's schema.
    schema: Option<String>,
    /// How this server spells the types that were asked for.
    spellings: HashMap<String, String>,
    /// The columns that the user's words make.
    chosen: HashMap<String, TargetColumn>,
}

/// Takes the limits out of a built-in type, as `format_type` does.
pub(super) fn unlimited(native: &str) -> String {
    match native.split_once('(').and_then(|(before, rest)| Some((before, rest.split_once(')')?.1))) {
        Some(("character", after)) => format!("bpchar{after}"),
        Some((before, after)) => format!("{before}{after}"),
        None => native.into(),
    }
}

/// Looks up a type in the user's words. The server refuses anything here that is more than a type's name.
async fn look_up(session: &mut Session, words: &str) -> Result<TargetColumn> {
    let unknown = || {
        Error::stop(format!("the target has no type {words}"))
            .help("write the type as in PostgreSQL's CREATE TABLE, such as text or numeric(12,2), or create it first")
    };
    let query = format!("SELECT oid FROM pg_type WHERE oid = to_regtype({}) AND typtype <> 'p'", literal(words));
    let oid = match session.value(query).await {
        Err(error) if error.kind() != ErrorKind::Transient => return Err(unknown().detail(error.summary())),
        found => found?.ok_or_else(unknown)?,
    };
    // A domain shows as its base type here, and has no limits of its own.
    let statement = session.prepare(&format!("SELECT NULL::{words}\n")).await?;
    let column = statement.columns().first().filter(|it| it.type_().oid().to_string() == oid);
    let modifier = column.map_or(-1, |it| it.type_modifier());
    let query = format!(
        "SELECT '' AS name, format_type(oid, {modifier}) AS native, format_type(oid, -1) AS unlimited, false AS generated,
             false AS fixed, typoutput::text LIKE '%citextout'
                 OR EXISTS (SELECT FROM pg_collation c WHERE c.oid = typcollation AND NOT collisdeterministic) AS ignores_case
         FROM pg_type WHERE oid = {oid}"
    );
    session.record(&query).await
}

/// Runs DDL in a transaction of its own: a new label cannot be used in the transaction that adds it.
/// Whatever goes this way is safe to repeat, and harmless if the sink's transaction rolls back.
pub(super) async fn run_apart(session: &mut Session, sql: String) -> Result<()> {
    let mut other = Session::open(&session.backend.address, "target").await?;
    other
        .run(format!("SET lock_timeout = '10s'; SELECT pg_advisory_xact_lock(hashtext('txtrail types')); {sql}"))
        .await?;
    // An open transaction refreshes its catalog cache only when it takes a new lock, as this does.
    session.run("SELECT pg_relation_size('pg_catalog.pg_seclabel')").await.map(drop)
}

impl Types {
    pub(super) fn new(schema: Option<&str>) -> Self {
        Self { schema: schema.map(Into::into), spellings: HashMap::new(), chosen: HashMap::new(), ensured: None }
    }

    /// Sets whether a schema or enum is looked for only once.
    pub(super) fn remember(&mut self, remembers: bool) {
        self.ensured = remembers.then(Ensured::default);
    }

    pub(super) async fn ensure_schema(&mut self, session: &mut Session, schema: &str) -> Result<()> {
        let (name, is_known) =
            (identifier(schema), self.ensured.as_mut().is_some_and(|it| !it.schemas.insert(schema.into())));
        if !is_known && session.value(format!("SELECT to_regnamespace({})", literal(&name))).await?.is_none() {
            run_apart(session, format!("CREATE SCHEMA IF NOT EXISTS {name}")).await?;
        }
        Ok(())
    }

    pub(super) async fn column_for(&mut self, session: &mut Session, data_type: &SourceType) -> Result<TargetColumn> {
        let Some(words) = data_type.chosen() else {
            let native = self.spell(data_type);
            let ignores_case = native.ends_with("citext");
            return Ok(TargetColumn { unlimited: unlimited(&native), native, ignores_case, ..TargetColumn::default() });
        };
        if let Some(known) = self.chosen.get(words) {
            return Ok(known.clone());
        }
        let column = look_up(session, words).await?;
        self.chosen.insert(words.into(), column.clone());
        Ok(column)
    }

    pub(super) fn wider(&self, field: &Field) -> Option<&'static str> {
        match field.values.kind {
            _ if foreign::is_text_in_bytes(field) => Some("bytea"),
            // These are text wherever the server lacks their type.
            Kind::Text | Kind::Char | Kind::Enum | Kind::Array | Kind::Other => None,
            _ => (foreign::is_text(field) && self.spell(&field.values) != "text").then_some("text"),
        }
    }

    pub(super) fn enum_name(&self, enumeration: &Enumeration) -> TableName {
        TableName::new(self.schema.as_ref().unwrap_or(&enumeration.schema), &enumeration.name)
    }

    /// Spells the type that a column would have, if this server has it.
    pub(super) fn spell(&self, data_type: &SourceType) -> String {
        let DataType { kind, native, size, scale, enumeration, .. } = &**data_type;
        if let Some(words) = data_type.chosen() {
            return self.chosen.get(words).map_or(words, |column| &column.native).into();
        }
        if data_type.is_of(ENGINE) && !native.is_empty() {
            let brackets = if *kind == Kind::Array { "[]" } else { "" };
            return enumeration.as_ref().map_or(native.clone(), |it| qualified(&self.enum_name(it)) + brackets);
        }
        let fraction = scale.unwrap_or(6).clamp(0, 6);
        match (kind, size) {
            (Kind::Boolean, _) => "boolean".into(),
            (Kind::Int16, _) => "smallint".into(),
            (Kind::Int32, _) => "integer".into(),
            (Kind::Int64, _) => "bigint".into(),
            (Kind::Float32, _) => "real".into(),
            (Kind::Float64, _) => "double precision".into(),
            (Kind::Decimal, Some(digits)) => format!("numeric({digits},{})", scale.unwrap_or(0)),
            (Kind::Decimal, None) => "numeric".into(),
            // Only txtrail's own: another engine's values come without their padding.
            (Kind::Char, Some(length)) if native.is_empty() => format!("character({length})"),
            (Kind::Char | Kind::Text, Some(length @ ..=MAX_LENGTH)) => format!("character varying({})", length.max(&1)),
            (Kind::Bytes | Kind::Bits | Kind::Geometry, _) => "bytea".into(),
            (Kind::Duration, _) => "interval".into(),
            (Kind::Date, _) => "date".into(),
            (Kind::Time, _) => format!("time({fraction}) without time zone"),
            (Kind::Timestamp, _) => format!("timestamp({fraction}) without time zone"),
            (Kind::Instant, _) => format!("timestamp({fraction}) with time zone"),
            (Kind::Uuid, _) => "uuid".into(),
            (Kind::Json, _) => "json".into(),
            _ => "text".into(),
        }
    }

    /// Returns the field's column, as an expression whose text is the log's for its values.
    pub(super) fn canonical(&self, field: &Field) -> String {
        let (name, own) = (sql::name(field), self.spell(&field.values));
        // A cast to a domain would fail for a value that is older than a `NOT VALID` constraint of it.
        let (kind, stored) = (field.values.kind, field.column.base_type.as_deref().unwrap_or(&field.column.native));
        // The source's types have their schema, and those that the search path finds here do not.
        let is_own = |it: &str| own.strip_suffix(it).is_some_and(|schema| schema.is_empty() || schema.ends_with('.'));
        match (kind, &*field.column.unlimited) {
            // Days would be printed apart from the hours.
            (Kind::Duration, "interval") if !field.values.is_of(ENGINE) => {
                format!("(extract(epoch FROM {name}) || ' seconds')::interval")
            }
            (_, "text" | "character varying") | (Kind::Text | Kind::Char, "bytea") => name,
            (_, "boolean") if kind.is_integer() => format!("{name}::integer"),
            (_, "smallint" | "integer" | "bigint") if kind.is_integer() => name,
            _ if is_own(stored) || is_own(&field.column.native) => name,
            _ if field.values.is_of(ENGINE) && field.values.enumeration.is_some() => name,
            // A value that the source's type would round keeps its own text.
            _ => {
                let converted = format!("{name}::text::{own}");
                format!(
                    "CASE WHEN {converted}::text::{stored}::text = {name}::text THEN concat({converted})
                     WHEN {name}::text IS NOT NULL THEN concat({name}) END"
                )
            }
        }
    }

    pub(super) async fn prepare(&mut self, session: &mut Session, data_type: &SourceType) -> Result<String> {
        if data_type.chosen().is_some() {
            return Ok(self.column_for(session, data_type).await?.native);
        }
        let wanted = self.spell(data_type);
        let is_limit = |it: char| it.is_ascii_digit() || it == ',';
        let bare = match wanted.split_once('(') {
            Some((before, rest)) => {
                rest.trim_start_matches(is_limit).strip_prefix(')').map(|after| [before, after].concat())
            }
            None => Some(wanted.clone()),
        };
        if bare.is_some_and(|bare| BUILT_IN.contains(&&*bare)) {
            return Ok(wanted);
        }
        let is_due = |it: &&Enumeration| self.ensured.as_ref().is_none_or(|ensured| !ensured.enums.contains(it));
        if let Some(enumeration) = data_type.enumeration.as_ref().filter(|_| data_type.is_of(ENGINE)).filter(is_due) {
            match self.ensure_enum(session, enumeration).await {
                Err(error) if error.kind() == ErrorKind::Stop && !self.exists(session, &wanted).await? => {
                    tracing::warn!("the enum {wanted} becomes text: {}", error.summary());
                    return Ok("text".into());
                }
                Err(error) => return Err(error.context(format!("cannot add labels to the enum {wanted}"))),
                Ok(false) => return Ok("text".into()),
                Ok(true) => self.ensured.iter_mut().for_each(|it| it.enums.push(enumeration.clone())),
            }
        }
        if let Some(spelling) = self.spellings.get(&wanted) {
            return Ok(spelling.clone());
        }
        let spelling = if self.exists(session, &wanted).await? {
            // Only a type that the search path finds is spelt without its schema.
            let bare = format!("SELECT format_type(to_regtype({}), -1)", literal(&wanted));
            if data_type.enumeration.is_some() {
                session.value(bare).await?.unwrap_or_default()
            } else {
                wanted.clone()
            }
        } else {
            tracing::warn!("the target lacks the type {wanted}, which becomes text");
            "text".into()
        };
        self.spellings.insert(wanted, spelling.clone());
        Ok(spelling)
    }

    /// Tells whether the server has the type. It refuses anything here that is more than a type's name.
    pub(super) async fn exists(&self, session: &mut Session, spelling: &str) -> Result<bool> {
        let found = session.value(format!("SELECT to_regtype({})", literal(spelling))).await;
        Ok(found.map_err(|error: Error| error.context(format!("cannot look up the type {spelling}")))?.is_some())
    }

    /// Creates the enum or adds its labels. Returns false if some other type has its name.
    async fn ensure_enum(&mut self, session: &mut Session, enumeration: &Enumeration) -> Result<bool> {
        let place = self.enum_name(enumeration);
        let name = qualified(&place);
        let query = format!(
            "SELECT typtype, enumlabel FROM pg_type t LEFT JOIN pg_enum ON enumtypid = t.oid WHERE t.oid = to_regtype({})",
            literal(&name)
        );
        let rows = session.rows(query).await?;
        let Some(first) = rows.first() else {
            self.ensure_schema(session, &place.schema).await?;
            let create = format!("CREATE TYPE {name} AS ENUM ({})", list(&enumeration.labels, |label| literal(label)));
            return match run_apart(session, create).await {
                // Another sink was first, and its labels may differ.
                Err(error) if error.has_code(&["42710"]) => Err(error.with_kind(ErrorKind::Transient)),
                outcome => outcome.map(|()| true),
            };
        };
        if first[0].as_deref() != Some("e") {
            return Ok(false);
        }
        let has = |label: &&String| rows.iter().any(|row| row[1].as_ref() == Some(label));
        let mut statements = String::new();
        for (at, label) in enumeration.labels.iter().enumerate().filter(|(_, label)| !has(label)) {
            let before = enumeration.labels[at..].iter().find(has).map(|next| format!("BEFORE {}", literal(next)));
            statements += &format!(
                "ALTER TYPE {name} ADD VALUE IF NOT EXISTS {} {};",
                literal(label),
                before.unwrap_or_default()
            );
        }
        if !statements.is_empty() {
            run_apart(session, statements).await?;
        }
        Ok(true)
    }
}
