//! Works out a plan from two schemas. It does no I/O.
//!
//! The source's dump is walked in its order. A step is taken no earlier than those of the objects that it depends on, and
//! is held back while one of those is in the way.

mod indexes;
mod leftovers;
mod objects;
mod privileges;
mod tables;

use std::collections::{HashMap, HashSet};

use txtrail_runtime::db::postgres::identifier;
use txtrail_runtime::{Finding, own_table_comment};

pub(super) use self::objects::extension_obstacle;
use super::archive::{Entry, ObjectId};
use super::catalog::{Index, Object, Relation, Schema};
use super::probe::Probes;
use super::runner::Job;
use super::settings::Settings;
use super::text;
use crate::{Phase, Plan, Step};

/// Where a step stands within its phase, before the dump's order counts.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Rank {
    First,
    Object,
    /// A table that is attached after it has its indexes keeps them. The server would otherwise make its own.
    TableAttachment,
    IndexAttachment,
    /// What would get in the way of other steps.
    Last,
}

/// What has become of one of the source's entries, if the target does not simply have it.
#[derive(Clone)]
enum State {
    /// It is whole after this phase.
    Pending(Phase),
    /// What depends on it is left out without a word: it is txtrail's own, or a finding stands for it.
    Withheld,
    /// It cannot be made in the target. This is its label.
    Refused(String),
}

/// A schema, with its parts by their names.
struct Side<'a> {
    schema: &'a Schema,
    entries: HashMap<[&'a str; 4], &'a Entry>,
    by_id: HashMap<i64, &'a Entry>,
    relations: HashMap<(&'a str, &'a str), &'a Relation>,
    indexes: HashMap<&'a str, (&'a Relation, &'a Index)>,
    objects: HashMap<(&'a str, &'a str), &'a Object>,
    objects_by_id: HashMap<ObjectId, &'a Object>,
    schemas: Vec<&'a Object>,
}

impl<'a> Side<'a> {
    fn new(schema: &'a Schema) -> Self {
        let indexes = |table: &'a Relation| table.indexes.iter().map(move |it| (&*it.sql_name, (table, it)));
        Self {
            schema,
            indexes: schema.relations.values().flat_map(indexes).collect(),
            entries: schema.entries.iter().map(|it| (it.key(), it)).collect(),
            by_id: schema.entries.iter().map(|it| (it.id, it)).collect(),
            relations: schema.relations.values().map(|it| ((&*it.schema, &*it.name), it)).collect(),
            objects: schema.objects.iter().map(|it| ((&*it.kind, &*it.identity), it)).collect(),
            schemas: schema.objects.iter().filter(|it| it.kind == "SCHEMA").collect(),
            objects_by_id: schema.objects.iter().map(|it| (it.id, it)).collect(),
        }
    }

    /// Finds the table or view that an entry is, or that its tag begins with.
    fn relation_of(&self, entry: &'a Entry) -> impl Iterator<Item = &'a Relation> {
        let ends = entry.tag.match_indices(' ').map(|(end, _)| end).chain([entry.tag.len()]);
        ends.rev().filter_map(|end| self.relations.get(&(&*entry.schema, &entry.tag[..end])).copied())
    }

    fn relation(&self, name: &str) -> Option<&'a Relation> {
        self.schema.relations.get(name)
    }

    /// Finds the object that is the same as one of the other side's.
    fn counterpart(&self, object: &'a Object) -> Option<&'a Object> {
        self.objects.get(&(&*object.kind, &*object.identity)).copied()
    }
}

pub(super) struct Planner<'a> {
    source: Side<'a>,
    target: Side<'a>,
    settings: &'a Settings,
    probes: &'a mut Probes,
    /// The rows of the source's catalogs that have an entry of their own.
    dumped: HashSet<(&'a str, u32)>,
    states: HashMap<i64, State>,
    /// The entries whose objects are dropped and made again, and so lose their comments.
    remade: HashSet<i64>,
    /// The target's indexes that a step renames or drops.
    claimed: HashSet<u32>,
    /// The entry that is being planned, and the earliest phase of its steps.
    current: (i64, Phase),
    jobs: Vec<(Rank, Job)>,
    plan: Plan,
}

impl<'a> Planner<'a> {
    pub(super) fn new(source: &'a Schema, target: &'a Schema, settings: &'a Settings, probes: &'a mut Probes) -> Self {
        Self {
            source: Side::new(source),
            target: Side::new(target),
            settings,
            probes,
            dumped: source.entries.iter().map(|it| (&*it.kind, it.object.1)).collect(),
            states: HashMap::new(),
            remade: HashSet::new(),
            claimed: HashSet::new(),
            current: (0, Phase::BeforeLoad),
            jobs: Vec::new(),
            plan: Plan::default(),
        }
    }

    /// Returns the plan, and a job for each of its steps.
    pub(super) fn plan(mut self) -> (Plan, Vec<Job>) {
        self.public_schema();
        for entry in &self.source.schema.entries {
            self.entry(entry);
        }
        self.current = (0, Phase::BeforeLoad);
        self.leftovers();
        self.jobs.sort_by_key(|(rank, job)| (job.phase, *rank));
        let jobs: Vec<_> = self.jobs.into_iter().map(|(_, job)| job).collect();
        let step = |job: &Job| Step { phase: job.phase, object: job.object.clone(), sql: job.sql.clone() };
        (Plan { steps: jobs.iter().map(step).collect(), ..self.plan }, jobs)
    }

    fn entry(&mut self, entry: &'a Entry) {
        self.current = (entry.id, Phase::BeforeLoad);
        if is_txtrails(entry) {
            return self.withhold();
        }
        for dependency in &entry.dependencies {
            match self.states.get(dependency) {
                None => {}
                Some(State::Pending(phase)) => self.current.1 = self.current.1.max(*phase),
                Some(State::Refused(needed))
                    if !is_remark(entry) && !self.target.entries.contains_key(&entry.key()) =>
                {
                    let message = format!("{} needs {needed}, which cannot be carried", entry.label());
                    return self
                        .obstacle(message, format!("create {needed} in the target, and run `txtrail schema apply`"));
                }
                Some(_) => return self.withhold(),
            }
        }
        match &*entry.kind {
            "ENCODING" | "STDSTRINGS" | "SEARCHPATH" | "DATABASE" | "DATABASE PROPERTIES" => {}
            "SCHEMA" if entry.tag == "public" => return,
            "TABLE" | "FOREIGN TABLE" => self.table(entry),
            "TABLE ATTACH" => self.partition(entry),
            "DEFAULT" => self.separate_default(entry),
            "CHECK CONSTRAINT" | "FK CONSTRAINT" | "CONSTRAINT" | "INDEX" => self.index_or_constraint(entry),
            "VIEW" | "MATERIALIZED VIEW" => self.view(entry),
            "RULE" if entry.tag.ends_with(" _RETURN") => self.view(entry),
            "SEQUENCE" => self.sequence(entry),
            "ACL" => self.built_in_privileges(entry),
            "DEFAULT ACL" => self.default_privileges(entry),
            "COMMENT" | "SECURITY LABEL" => self.remark(entry),
            _ => self.other(entry),
        }
        let is_carried = matches!(self.states.get(&entry.id), None | Some(State::Pending(_)));
        let object = self.source.objects_by_id.get(&entry.object).copied();
        if let Some(object) = object.filter(|_| is_carried && entry.kind != "SHELL TYPE") {
            self.owner_and_privileges(object, &entry.schema);
        }
    }

    /// Adds a step that what depends on the current entry must wait for.
    fn step(&mut self, phase: Phase, object: String, sql: impl AsRef<str>) -> &mut Job {
        self.ranked_step(Rank::Object, phase, object, sql)
    }

    fn ranked_step(&mut self, rank: Rank, phase: Phase, object: String, sql: impl AsRef<str>) -> &mut Job {
        let phase = phase.max(self.current.1);
        if let State::Pending(whole) = self.states.entry(self.current.0).or_insert(State::Pending(phase)) {
            *whole = phase.max(*whole);
        }
        self.side_step(rank, phase, object, sql)
    }

    /// Adds a step that nothing waits for.
    fn side_step(&mut self, rank: Rank, phase: Phase, object: String, sql: impl AsRef<str>) -> &mut Job {
        let (phase, sql) = (phase.max(self.current.1), sql.as_ref().trim().into());
        let place = self.jobs.len();
        self.jobs.push((rank, Job { phase, object, sql, concurrently: None, scans: None, if_it_fails: None }));
        &mut self.jobs[place].1
    }

    fn withhold(&mut self) {
        self.states.insert(self.current.0, State::Withheld);
    }

    fn drift(&mut self, message: String, fix: String) {
        self.plan.drift.push(Finding { message, fix: Some(fix) });
    }

    /// Notes drift that also holds back what depends on the current entry.
    fn obstacle(&mut self, message: String, fix: String) {
        self.withhold();
        self.drift(message, fix);
    }

    fn untranslated(&mut self, message: String, fix: String) {
        let finding = Finding { message, fix: Some(fix) };
        if !self.plan.untranslated.contains(&finding) {
            self.plan.untranslated.push(finding);
        }
    }

    /// Has statements create the entry's object in its tablespace, and with its access method.
    fn placed(&mut self, entry: &Entry, sql: &str) -> String {
        let mut sql = sql.trim().to_owned();
        if let Some(tablespace) = self.tablespace(entry) {
            sql = format!("SET default_tablespace = {tablespace};\n{sql}\nSET default_tablespace = '';");
        }
        if !matches!(&*entry.access_method, "" | "heap") {
            let set = "SET default_table_access_method =";
            sql = format!("{set} {};\n{sql}\n{set} heap;", identifier(&entry.access_method));
        }
        sql
    }

    fn tablespace(&mut self, Entry { tablespace, .. }: &Entry) -> Option<String> {
        if self.target.schema.server.tablespaces.contains(tablespace) {
            return Some(identifier(tablespace));
        }
        if !tablespace.is_empty() {
            self.untranslated(
                format!("tablespace {tablespace}: the target's user has none of that name, and takes the default"),
                "create it and grant CREATE on it before `txtrail schema apply`, or move tables there later".into(),
            );
        }
        None
    }
}

/// Tells whether an entry is one of txtrail's own outside its schema.
fn is_txtrails(entry: &Entry) -> bool {
    match &*entry.kind {
        "TRIGGER" | "EVENT TRIGGER" => {
            text::after(&entry.sql, &["FUNCTION"]).is_some_and(|it| it.starts_with("txtrail."))
        }
        "INDEX" => entry.tag.starts_with("txtrail_lookup_"),
        "COMMENT" => is_sinks_comment(entry),
        _ => false,
    }
}

fn is_sinks_comment(entry: &Entry) -> bool {
    let comment = text::after(&entry.sql, &["IS"]).and_then(|it| it.strip_prefix('\''));
    entry.tag.starts_with("TABLE ") && comment.is_some_and(|it| it.starts_with(&own_table_comment("")))
}

/// Tells whether an entry only says something about another.
fn is_remark(entry: &Entry) -> bool {
    matches!(&*entry.kind, "COMMENT" | "SECURITY LABEL" | "ACL")
}

/// Words the way out of drift.
fn run_in_target(sql: &str) -> String {
    format!("run this in the target, and then `txtrail schema apply`: {}", sql.trim())
}
