//! Decides which triggers and functions to make or drop, as SQL.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use serde::{Deserialize, Serialize};
use txtrail_runtime::Result;
use txtrail_runtime::config::{Config, short_hash};
use txtrail_runtime::db::postgres::{Session, identifier, literal, qualified};
use txtrail_schemas::TableName;

use super::super::inventory::{Candidate, Inventory};
use super::super::pgoutput::Oid;
use super::super::setup;
use super::super::tracked::{Tracked, TrackedTables};
use super::function;
use super::install::expand;
use crate::capture::{Verdict, may_leave_out, refusal, unprepared};
use crate::source::Setup;

#[derive(Deserialize)]
struct Found {
    oid: Oid,
    table: TableName,
    owner: String,
    /// None if the table is being altered just now.
    shape: Option<i64>,
    triggers: Vec<Trigger>,
}

#[derive(Deserialize)]
struct Trigger {
    name: String,
    function: String,
    comment: Option<String>,
    body: String,
    /// Always, and on every partition.
    enabled: bool,
    membership: Oid,
}

/// A function's comment.
#[derive(Default, PartialEq, Serialize, Deserialize)]
struct Label {
    pipeline: String,
    table: Oid,
    owner: String,
    rules: String,
    clauses: String,
    /// Every name so far, since settings outlast a rename and `txtrail alter` has no state to look them up in.
    names: BTreeSet<TableName>,
    column_names: BTreeSet<(i16, String)>,
}

/// From least to most.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub(crate) enum Need {
    Nothing,
    /// The log lacks the table's present definition.
    Definition,
    /// Its function takes the slow path.
    Speed,
    /// Its function follows other rules.
    Rules,
    Triggers,
}

pub(crate) struct Work {
    pub oid: Oid,
    pub table: TableName,
    pub need: Need,
    pub is_published: bool,
    lock: String,
    changes: Vec<String>,
    definition: String,
}

impl Work {
    /// Returns the statements for one transaction, in which no column can change.
    pub(crate) fn statements(&self, with_changes: bool) -> Vec<String> {
        let changes = self.changes.iter().filter(|_| with_changes);
        [&self.lock].into_iter().chain(changes).chain([&self.definition]).cloned().collect()
    }
}

pub(crate) struct Plan {
    pub inventory: Inventory,
    /// Known tables first, so that a rename frees its old name before a new table takes it.
    pub captures: Vec<Work>,
    pub verdict: Verdict,
    /// The tables that are left out. The inventory does not have them among its captured ones.
    pub left_out: HashSet<Oid>,
    /// Of the new tables that are left out until a DBA has run this.
    unprepared: Vec<Work>,
    /// Of tables that have triggers and are not captured.
    pub releases: Vec<(TableName, Vec<String>)>,
    /// False if some table has to be looked at again.
    pub whole: bool,
}

/// Begins the names of a pipeline's functions.
pub(crate) fn prefix(config: &Config) -> String {
    format!("capture_{}_", short_hash(config.pipeline()))
}

/// Drops the pipeline's functions whose tables or triggers are gone.
pub(crate) fn drop_unused_functions(config: &Config) -> String {
    format!(
        "DO $$ DECLARE unused regprocedure; BEGIN
            FOR unused IN SELECT f.oid FROM pg_proc f WHERE pronamespace = 'txtrail'::regnamespace
                AND starts_with(proname, '{}') AND f.oid NOT IN (SELECT tgfoid FROM pg_trigger)
            LOOP EXECUTE 'DROP FUNCTION ' || unused; END LOOP;
        END $$",
        prefix(config)
    )
}

impl Plan {
    pub(crate) async fn read(session: &mut Session, config: &Config, known: &TrackedTables) -> Result<Self> {
        // Shapes come first: a function must never have a newer shape than columns.
        let query = expand(include_str!("found.sql"));
        let query = format!("WITH named (prefix) AS (VALUES ('{}')) SELECT * FROM (\n{query}) t", prefix(config));
        let mut found: BTreeMap<_, _> =
            session.records::<Found>(&query).await?.into_iter().map(|it| (it.oid, it)).collect();
        let mut inventory = Inventory::read(session, config).await?;
        let types = inventory.types(session).await?;
        let (mut captures, mut waiting, mut refusals, mut whole) = (Vec::new(), Vec::new(), Vec::new(), true);
        for (candidate, facts) in &inventory.captured {
            let Some(found @ Found { shape: Some(shape), .. }) = &found.remove(&candidate.oid) else {
                whole = false;
                continue;
            };
            let old = known.get(&candidate.oid);
            let is_new = old.is_none() && found.triggers.is_empty();
            let loadable = || if is_new { candidate.require_loadable(config, facts, known) } else { Ok(()) };
            if let Err(refusal) = candidate.require_readable().and_then(|()| loadable()) {
                refusals.push((candidate.table.clone(), refusal));
                continue;
            }
            let work = capture(config, found, *shape, candidate.track(facts, &types, known), old)?;
            let lets_wait = !config.source.manage && is_new && !known.is_empty() && may_leave_out(config, &work.table);
            match check(config, candidate, work.need) {
                Err(refusal) => refusals.push((work.table, refusal)),
                Ok(()) if lets_wait => waiting.push(work),
                Ok(()) => captures.extend((work.need > Need::Nothing).then_some(work)),
            }
        }
        let captured = inventory.captured.len() - refusals.len() - waiting.len();
        let mut verdict = Verdict::new(config, refusals, captured);
        verdict.left_out.extend(waiting.iter().map(|work| unprepared(&work.table)));
        let left_out = inventory.leave_out(&verdict.left_out);
        captures.sort_by_key(|work| !known.contains_key(&work.oid));
        let released = found.into_values().filter(|it| !it.triggers.is_empty());
        let releases = released.map(|it| (it.table.clone(), drop_triggers(&it))).collect();
        Ok(Self { inventory, captures, verdict, left_out, unprepared: waiting, releases, whole })
    }

    /// Returns all that a DBA has to run, after the `shared` statements, if capture cannot do without it.
    pub(crate) fn setup(&self, shared: Vec<String>) -> Option<Setup> {
        if shared.is_empty() && self.captures.iter().all(|work| work.need < Need::Rules) {
            return None;
        }
        let outdated = self.captures.iter().filter(|work| work.need >= Need::Speed);
        let tables = outdated.map(|work| (work.table.clone(), work.statements(true))).chain(self.releases.clone());
        let (lacks, script) = ("the staging tables or triggers that capture needs", script(shared, tables.collect()));
        Some(Setup { lacks, instruction: setup::INSTRUCTION, script })
    }

    /// Returns what a DBA would run to take in the tables that wait for that.
    pub(crate) fn optional_setup(&self) -> Option<String> {
        let tables = self.unprepared.iter().map(|work| (work.table.clone(), work.statements(true)));
        (!self.unprepared.is_empty()).then(|| script(Vec::new(), tables.collect()))
    }
}

fn script(shared: Vec<String>, tables: Vec<(TableName, Vec<String>)>) -> String {
    let script = setup::Plan { shared, tables, ..Default::default() }.script();
    format!("-- begin\nSET search_path = pg_catalog, pg_temp;\nSET standard_conforming_strings = on;\n{script}-- end")
}

fn check(config: &Config, candidate: &Candidate, need: Need) -> Result<()> {
    let (cause, remedy) = if !candidate.parts.iter().all(|part| part.logged) {
        ("it has an unlogged or foreign partition, whose rows can change with no trigger", "detach that")
    } else if need == Need::Triggers && config.source.manage && !candidate.parts.iter().all(|it| it.owned) {
        (
            "the url's user must be its owner, and that of any partition",
            "grant it the owner's role, or set manage = false",
        )
    } else {
        return Ok(());
    };
    Err(refusal(&candidate.table, cause, remedy))
}

fn drop_triggers(found: &Found) -> Vec<String> {
    let table = qualified(&found.table);
    found.triggers.iter().map(|it| format!("DROP TRIGGER IF EXISTS {} ON {table}", identifier(&it.name))).collect()
}

fn create_triggers(found: &Found, function: &str) -> Vec<String> {
    let (table, mut statements) = (qualified(&found.table), drop_triggers(found));
    for (suffix, events, level) in [("", "INSERT OR UPDATE OR DELETE", "ROW"), ("_truncate", "TRUNCATE", "STATEMENT")] {
        // Triggers fire in the order of their names.
        let name = identifier(&format!("!txtrail_{function}{suffix}"));
        statements.push(format!(
            "CREATE OR REPLACE TRIGGER {name} AFTER {events} ON {table} FOR EACH {level}\n    \
             WHEN ('txtrail.staging'::regclass IS NOT NULL) EXECUTE FUNCTION txtrail.{function}();\n\
             ALTER TABLE {table} ENABLE ALWAYS TRIGGER {name}"
        ));
    }
    statements
}

fn capture(config: &Config, found: &Found, shape: i64, mut new: Tracked, old: Option<&Tracked>) -> Result<Work> {
    let (oid, table) = (found.oid, qualified(&found.table));
    // Triggers that came with a dump run a function that was written for another oid.
    let own = found.triggers.iter().find_map(|trigger| {
        let label: Label = serde_json::from_str(trigger.comment.as_ref()?).ok()?;
        (label.table == oid).then_some((trigger, label))
    });
    let fresh_name = || format!("{}{}", prefix(config), short_hash(&format!("{oid} {table}")));
    let name = own.as_ref().map_or_else(fresh_name, |(trigger, _)| trigger.function.clone());
    new.membership = own.as_ref().map(|(trigger, _)| trigger.membership);
    let is_published = old.is_some_and(|old| new.is_stored_as(old));

    if let Some((_, label)) = &own {
        new.former_names.extend(label.names.iter().cloned());
        new.former_column_names.extend(label.column_names.iter().cloned());
    }
    new.former_column_names.extend(new.facts.attributes.iter().map(|it| (it.number, it.name.clone())));
    let function::Function { clauses, body, rules } = function::write(config, &new, shape)?;
    let (pipeline, owner, names) = (config.pipeline().into(), found.owner.clone(), new.names().collect());
    let label = Label { pipeline, table: oid, owner, rules, clauses, names, column_names: new.former_column_names };
    let sound = found.triggers.len() == 2 && found.triggers.iter().all(|it| it.enabled && it.function == name);
    let need = match own.filter(|_| sound) {
        None => Need::Triggers,
        Some((_, stored)) if stored.rules != label.rules => Need::Rules,
        Some((trigger, stored)) if trigger.body != body || stored != label => Need::Speed,
        Some(_) if is_published => Need::Nothing,
        Some(_) => Need::Definition,
    };

    let mut changes = Vec::new();
    if need >= Need::Speed {
        changes = create_function(&name, &body, &label, new.facts.partitioned);
    }
    if need == Need::Triggers {
        changes.extend(create_triggers(found, &name));
    }
    let (pipeline, repaired) = (literal(config.pipeline()), need == Need::Triggers);
    Ok(Work {
        oid,
        table: found.table.clone(),
        need,
        is_published,
        lock: format!("LOCK TABLE {}{table} IN ACCESS SHARE MODE", if new.facts.partitioned { "" } else { "ONLY " }),
        changes,
        definition: format!(
            "SELECT txtrail.stage_survey({pipeline}, {}, {oid}, 'txtrail.{name}', {repaired})",
            literal(&table)
        ),
    })
}

fn create_function(name: &str, body: &str, label: &Label, partitioned: bool) -> Vec<String> {
    let (function, comment) = (format!("FUNCTION txtrail.{name}()"), serde_json::to_string(label).expect("plain data"));
    let mut statements = vec![
        format!(
            "CREATE OR REPLACE {function} RETURNS trigger LANGUAGE plpgsql SECURITY DEFINER\n{} AS {}",
            label.clauses,
            literal(body)
        ),
        format!("COMMENT ON {function} IS {}", literal(&comment)),
        format!("REVOKE ALL ON {function} FROM PUBLIC"),
    ];
    // A new partition gets its trigger with the rights of whoever makes it.
    statements.extend(partitioned.then(|| format!("GRANT EXECUTE ON {function} TO {}", identifier(&label.owner))));
    statements
}
