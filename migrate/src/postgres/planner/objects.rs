//! Plans whatever is no table or index.

use txtrail_runtime::Finding;
use txtrail_runtime::db::postgres::{identifier, literal};

use super::super::archive::Entry;
use super::super::catalog::{Object, Relation, Server};
use super::{Planner, Rank, State, run_in_target};
use crate::Phase;
use crate::plan::VIEW_ROWS;

/// The kinds of entry that do nothing to rows that are written.
const PASSIVE: [&str; 26] = [
    "ACCESS METHOD",
    "AGGREGATE",
    "CAST",
    "COLLATION",
    "CONVERSION",
    "DOMAIN",
    "EXTENSION",
    "FOREIGN DATA WRAPPER",
    "FUNCTION",
    "INDEX ATTACH",
    "OPERATOR",
    "OPERATOR CLASS",
    "OPERATOR FAMILY",
    "PROCEDURAL LANGUAGE",
    "PROCEDURE",
    "SCHEMA",
    "SEQUENCE OWNED BY",
    "SERVER",
    "SHELL TYPE",
    "STATISTICS",
    "TEXT SEARCH CONFIGURATION",
    "TEXT SEARCH DICTIONARY",
    "TEXT SEARCH PARSER",
    "TEXT SEARCH TEMPLATE",
    "TRANSFORM",
    "TYPE",
];
/// Those that act on rows or refuse them, and are added without reading any.
const ACTIVE: [&str; 6] = ["CHECK CONSTRAINT", "EVENT TRIGGER", "POLICY", "ROW SECURITY", "RULE", "TRIGGER"];
const FOR_SUPERUSERS: [&str; 10] = [
    "ACCESS METHOD",
    "EVENT TRIGGER",
    "FOREIGN DATA WRAPPER",
    "OPERATOR CLASS",
    "OPERATOR FAMILY",
    "PROCEDURAL LANGUAGE",
    "SERVER",
    "TEXT SEARCH PARSER",
    "TEXT SEARCH TEMPLATE",
    "TRANSFORM",
];
/// How long a refresh may keep a view's readers waiting. Without a unique index it cannot be concurrent.
const READERS_WAIT: &str = "1s";
const NEEDS_SUPERUSER: &str = "it takes a superuser";
/// A function's body may name what comes later.
const UNCHECKED: &str = "SET check_function_bodies = off;\n";

/// Says why the target's user cannot create an extension, and what to do.
pub(in super::super) fn extension_obstacle(name: &str, target: &Server) -> Option<(&'static str, String)> {
    match target.available_extensions.iter().find(|it| it.name == name) {
        None => Some(("the target's server does not have it", "install it there".into())),
        Some(it) if it.needs_superuser && !target.is_administrator => {
            Some((NEEDS_SUPERUSER, format!("have one create the extension {name} in the target, in the same schema")))
        }
        Some(_) => None,
    }
}

impl<'a> Planner<'a> {
    pub(super) fn other(&mut self, entry: &'a Entry) {
        let (kind, object) = (&*entry.kind, self.source.objects_by_id.get(&entry.object).copied());
        let phase = if ACTIVE.contains(&kind) { Phase::Cutover } else { Phase::BeforeLoad };
        if let Some(existing) = self.target.entries.get(&entry.key()).copied() {
            // A user mapping's text may have a password.
            if kind != "USER MAPPING" && !self.is_same(entry, existing) {
                self.changed(entry, existing, phase);
            }
        } else if let Some((why, fix)) = self.refusal(entry, object) {
            self.states.insert(entry.id, State::Refused(entry.label()));
            self.untranslated(format!("{}: {why}", entry.label()), fix);
        } else if kind != "POLICY" || self.has_roles_of(entry) {
            let rank = match kind {
                "INDEX ATTACH" => Rank::IndexAttachment,
                "EVENT TRIGGER" => Rank::Last,
                _ => Rank::Object,
            };
            let unchecked = if matches!(kind, "FUNCTION" | "PROCEDURE") { UNCHECKED } else { "" };
            self.ranked_step(rank, phase, entry.label(), format!("{unchecked}{}", entry.sql));
        }
    }

    /// Says why an object cannot be made, and what to do.
    fn refusal(&self, entry: &Entry, object: Option<&Object>) -> Option<(&'static str, String)> {
        let (kind, source, target) = (&*entry.kind, &self.source.schema.server, &self.target.schema.server);
        let is_privileged = |it: &Object| {
            kind != "AGGREGATE"
                && (it.is_leakproof || it.language.as_ref().is_some_and(|it| source.untrusted_languages.contains(it)))
        };
        let needs_superuser = FOR_SUPERUSERS.contains(&kind) && !target.is_administrator
            || !target.is_superuser
                && (kind == "SHELL TYPE"
                    || kind == "CAST" && (entry.sql.contains(" WITHOUT FUNCTION") || !self.casts_own_type(entry))
                    || object.is_some_and(is_privileged));
        match kind {
            "EXTENSION" => extension_obstacle(&entry.tag, target),
            "USER MAPPING" => Some(("it may hold a password", "create it in the target yourself".into())),
            _ if needs_superuser => {
                let when = if ACTIVE.contains(&kind) { " after the cutover" } else { "" };
                Some((NEEDS_SUPERUSER, format!("have one run this in the target{when}: {}", entry.sql.trim())))
            }
            _ if PASSIVE.contains(&kind) || ACTIVE.contains(&kind) => None,
            _ => Some(("txtrail does not know this kind of object", "create it in the target yourself".into())),
        }
    }

    fn casts_own_type(&self, entry: &Entry) -> bool {
        let mut dependencies = entry.dependencies.iter().filter_map(|id| self.source.by_id.get(id));
        dependencies.any(|it| matches!(&*it.kind, "TYPE" | "DOMAIN" | "TABLE" | "VIEW"))
    }

    /// Tells whether the target has the roles that a policy names, and lists the policy if not.
    fn has_roles_of(&mut self, entry: &Entry) -> bool {
        let roles =
            self.source.schema.policies.iter().find(|it| it.oid == entry.object.1).map_or(&[][..], |it| &it.roles);
        let lacking: Vec<_> = roles.iter().filter(|it| !self.target.schema.server.roles.contains_key(*it)).collect();
        let Some(role) = lacking.first() else { return true };
        let message = format!("{}: the target has no role {role}", entry.label());
        let fix = "create that role there before the cutover".into();
        // Unless it is for no one there, its lack would change what a role may see.
        if lacking.len() == roles.len() {
            self.untranslated(message, fix)
        } else {
            self.drift(message, fix)
        }
        self.withhold();
        false
    }

    fn is_same(&mut self, entry: &'a Entry, existing: &Entry) -> bool {
        if entry.sql == existing.sql {
            return true;
        }
        let dependencies = || entry.dependencies.iter().filter_map(|id| self.source.by_id.get(id).copied());
        let table = [entry].into_iter().chain(dependencies()).flat_map(|it| self.source.relation_of(it)).next();
        let from = match (&*entry.kind, table) {
            ("FUNCTION" | "PROCEDURE", _) => return self.probes.same_routine(&entry.sql, &existing.sql),
            ("TRIGGER" | "RULE", Some(Relation { sql_name, .. })) => format!("{sql_name} old, {sql_name} new"),
            ("POLICY" | "STATISTICS", Some(table)) => table.sql_name.clone(),
            ("DOMAIN" | "CHECK CONSTRAINT", _) => {
                let mut domains = [entry].into_iter().chain(dependencies()).filter(|it| it.kind == "DOMAIN");
                let Some(domain) = domains.find_map(|it| self.source.objects_by_id.get(&it.object)) else {
                    return false;
                };
                format!("(SELECT NULL::{} AS value) checked", domain.identity)
            }
            _ => return false,
        };
        self.probes.same_clauses(&entry.sql, &existing.sql, &from)
    }

    fn changed(&mut self, entry: &'a Entry, existing: &Entry, phase: Phase) {
        let replacing = entry.sql.replacen("CREATE ", "CREATE OR REPLACE ", 1);
        // A routine's first line has its arguments and its result.
        let keeps_signature = entry.sql.lines().next() == existing.sql.lines().next();
        let sql = match &*entry.kind {
            "FUNCTION" | "PROCEDURE" | "AGGREGATE" if keeps_signature => format!("{UNCHECKED}{replacing}"),
            "TRIGGER" if !entry.sql.starts_with("CREATE") => entry.sql.clone(),
            "SEQUENCE OWNED BY" => entry.sql.clone(),
            "POLICY" if !self.has_roles_of(entry) => return,
            "TRIGGER" | "RULE" | "POLICY" | "STATISTICS" | "CHECK CONSTRAINT" => {
                self.remade.insert(entry.id);
                format!("{}{}", existing.drop_sql, entry.sql)
            }
            "TYPE" if self.add_labels(entry) => return,
            kind => {
                let fix = match kind {
                    "TYPE" | "DOMAIN" => format!("alter it in the target to be: {}", entry.sql.trim()),
                    "EXTENSION" => format!("ALTER EXTENSION {} SET SCHEMA in the target", identifier(&entry.tag)),
                    "SERVER" => "alter it in the target to be as in the source".into(),
                    _ => run_in_target(&existing.drop_sql),
                };
                return self.obstacle(format!("{} differs from the source's", entry.label()), fix);
            }
        };
        self.step(phase, entry.label(), sql);
    }

    /// Gives an enum the labels that it lacks, if it differs in no other way.
    fn add_labels(&mut self, entry: &Entry) -> bool {
        let Some(object) = self.source.objects_by_id.get(&entry.object).copied() else { return false };
        let present = self.target.counterpart(object).and_then(|it| it.labels.as_ref());
        let (Some(labels), Some(present)) = (&object.labels, present) else { return false };
        if !labels.iter().filter(|it| present.contains(it)).eq(present) {
            return false;
        }
        for (place, label) in labels.iter().enumerate().filter(|(_, it)| !present.contains(it)) {
            let next = labels[place..].iter().find(|it| present.contains(it));
            let before = next.map_or(String::new(), |it| format!(" BEFORE {}", literal(it)));
            let sql = format!("ALTER TYPE {} ADD VALUE IF NOT EXISTS {}{before};", object.identity, literal(label));
            self.step(Phase::BeforeLoad, format!("label {label} of {}", entry.label()), sql);
        }
        true
    }

    /// Plans a view. One that is part of a cycle is dumped as a placeholder, and later as a rule that replaces that.
    pub(super) fn view(&mut self, entry: &'a Entry) {
        let Some(view) = self.source.relation_of(entry).find(|it| it.query.is_some()) else { return self.other(entry) };
        let (name, rule) = (&view.sql_name, format!("{} _RETURN", view.name));
        let is_placeholder =
            entry.kind != "RULE" && self.source.entries.contains_key(&["RULE", &view.schema, &rule, ""]);
        let (label, present) = (format!("view {name}"), self.target.relation(name));
        if let Some(present) = present {
            if is_placeholder {
                return;
            }
            let [query, other] = [view, present].map(|it| it.query.as_deref().unwrap_or_default());
            if view.kind != present.kind || view.options != present.options || !self.probes.same_query(query, other) {
                let keeps_columns = present.columns.len() <= view.columns.len()
                    && present.columns.iter().zip(&view.columns).all(|(one, other)| {
                        (&one.name, &one.data_type, &one.collation) == (&other.name, &other.data_type, &other.collation)
                    });
                if (view.kind, present.kind) != ('v', 'v') || !keeps_columns {
                    let kind = match present.kind {
                        'v' => "VIEW",
                        'm' => "MATERIALIZED VIEW",
                        _ => "TABLE",
                    };
                    let drop = format!("DROP {kind} {name} CASCADE;");
                    return self.obstacle(format!("{label} differs from the source's"), run_in_target(&drop));
                }
                let rest = entry.sql.strip_prefix("CREATE VIEW");
                let sql = rest.map_or(entry.sql.clone(), |rest| format!("CREATE OR REPLACE VIEW{rest}"));
                self.step(Phase::BeforeLoad, label, sql);
            }
        } else {
            let sql = self.placed(entry, &entry.sql);
            self.step(Phase::BeforeLoad, entry.label(), sql);
        }
        if view.kind == 'm' && view.is_populated {
            self.view_rows(view, present.is_some_and(|it| it.is_populated));
        }
    }

    /// Has a materialised view filled after the load, and refreshed once the target has the source's last rows.
    fn view_rows(&mut self, view: &Relation, is_filled: bool) {
        let (name, label) = (&view.sql_name, format!("{VIEW_ROWS}{}", view.sql_name));
        // The functions that it calls may count on the usual path.
        let with_path = |sql: &str| format!("RESET search_path;\n{sql}\nSET search_path = '';");
        let mut refresh = format!("REFRESH MATERIALIZED VIEW {name};");
        if !is_filled {
            self.side_step(Rank::Last, Phase::AfterLoad, label.clone(), with_path(&refresh));
        }
        let sql = if view.indexes.iter().any(|it| it.unique_columns.is_some()) {
            refresh = format!("REFRESH MATERIALIZED VIEW CONCURRENTLY {name};");
            refresh.clone()
        } else {
            format!("SET statement_timeout = '{READERS_WAIT}';\n{refresh}\nSET statement_timeout = 0;")
        };
        self.side_step(Rank::Last, Phase::AfterCutover, label, with_path(&sql)).if_it_fails = Some(Finding {
            message: format!("the materialized view {name} was not refreshed, and has older rows than its tables"),
            fix: Some(format!("run this in the target, and then refresh the views that read it: {refresh}")),
        });
    }

    pub(super) fn sequence(&mut self, entry: &'a Entry) {
        let object = self.source.objects_by_id.get(&entry.object).copied();
        let Some((object, wanted)) = object.and_then(|it| Some((it, it.sequence.as_ref()?))) else {
            return self.other(entry);
        };
        let (name, table) = (&object.identity, wanted.table.as_ref().and_then(|it| self.target.relation(it)));
        let column = table.zip(wanted.column.as_ref()).and_then(|(table, name)| table.column(name));
        let existing = self.target.counterpart(object).or_else(|| {
            let is_its = |it: &&Object| {
                it.sequence
                    .as_ref()
                    .is_some_and(|it| it.is_identity && (&it.table, &it.column) == (&wanted.table, &wanted.column))
            };
            let is_identity = wanted.is_identity && column.is_some_and(|it| !it.identity.is_empty());
            is_identity.then(|| self.target.schema.objects.iter().find(is_its)).flatten()
        });
        let Some((existing, present)) = existing.and_then(|it| Some((it, it.sequence.as_ref()?))) else {
            // An identity column must be NOT NULL first.
            let waits = wanted.is_identity && table.is_some() && !column.is_some_and(|it| it.not_null);
            // In a table that the sink may be writing, it gets its ALWAYS at the cutover.
            let always = " ADD GENERATED ALWAYS AS IDENTITY";
            let sql = entry.sql.replacen(always, " ADD GENERATED BY DEFAULT AS IDENTITY", column.iter().len());
            self.step(if waits { Phase::AfterLoad } else { Phase::BeforeLoad }, entry.label(), sql);
            return;
        };
        if wanted.is_identity != present.is_identity {
            let fix = run_in_target(&format!("DROP SEQUENCE {name} CASCADE;"));
            return self.obstacle(format!("sequence {name} is an identity's in only one of the two databases"), fix);
        }
        if existing.identity != *name {
            let sql = format!("ALTER SEQUENCE {} RENAME TO {};", existing.identity, identifier(&entry.tag));
            self.step(Phase::BeforeLoad, entry.label(), sql);
        }
        if wanted.options != present.options {
            let sql = format!("ALTER SEQUENCE {name} {};", wanted.options);
            self.step(Phase::BeforeLoad, format!("options of {}", entry.label()), sql);
        }
    }

    /// Plans a comment or a security label.
    pub(super) fn remark(&mut self, entry: &'a Entry) {
        let is_lost = entry.dependencies.iter().any(|id| self.remade.contains(id));
        // An extension brings its own comment, and a database is not made here.
        if ["EXTENSION ", "DATABASE "].iter().any(|it| entry.tag.starts_with(it))
            || !is_lost && self.target.entries.get(&entry.key()).is_some_and(|it| it.sql == entry.sql)
        {
            return;
        }
        let subject = entry.dependencies.iter().find_map(|id| self.source.by_id.get(id).copied());
        let object = subject.and_then(|it| self.source.objects_by_id.get(&it.object).copied());
        let is_foreign = object.and_then(|it| self.target.counterpart(it)).is_some_and(|it| !it.is_ours);
        if is_foreign || entry.kind == "SECURITY LABEL" && !self.target.schema.server.is_superuser {
            let message = format!("{}: the target's user may not set it", entry.label());
            return self.untranslated(message, format!("have its owner run this in the target: {}", entry.sql.trim()));
        }
        // A constraint that a table's own entry has is added late to a table that exists.
        let table = subject.filter(|it| it.kind == "TABLE").and_then(|it| self.source.relation_of(it).next());
        let is_late = entry.tag.starts_with("CONSTRAINT ")
            && table.is_some_and(|it| self.target.relation(&it.sql_name).is_some());
        let phase = if is_late { Phase::Cutover } else { Phase::BeforeLoad };
        self.ranked_step(Rank::Last, phase, entry.label(), &entry.sql);
    }
}
