//! Works out the steps that give the target the source's schema, with no I/O.

mod grants;
mod programs;
mod tables;

use txtrail_runtime::Finding;
use txtrail_runtime::db::mysql::{identifier, literal};

use super::catalog::Catalog;
use super::connection::{ANY_PARENT_KEY, Statement};
use super::program::Program;
use crate::{Phase, Plan, Step};

/// Within a phase, each stage waits for the one before.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Stage {
    Database,
    Sequences,
    Tables,
    Routines,
    Views,
    Grants,
    Triggers,
    Events,
    Cleanup,
    /// Its statements find rows that break a constraint.
    Validation,
}

/// How a step is carried out.
#[derive(Clone)]
pub(super) struct Action {
    pub step: Step,
    pub stage: Stage,
    /// The actions of a stage run at the same time, but those of one lane in their order.
    pub lane: String,
    pub statements: Vec<Statement>,
}

pub(super) struct Comparison<'a> {
    /// As the target is to have it.
    source: &'a Catalog,
    target: &'a Catalog,
    /// The two servers print the same schema in different words, so objects are compared by less.
    crosses: bool,
    /// The tables whose key the configuration chooses.
    keyed_by_settings: &'a [String],
    /// A view needs an index, and others may need that view.
    views_need_indexes: bool,
    actions: Vec<Action>,
    plan: Plan,
}

pub(super) fn compare(source: &Catalog, target: &Catalog, keyed_by_settings: &[String]) -> (Plan, Vec<Action>) {
    let crosses = source.flavor != target.flavor;
    let views_need_indexes = source.programs.iter().any(Program::needs_index);
    let (actions, plan) = Default::default();
    let mut it = Comparison { source, target, crosses, keyed_by_settings, views_need_indexes, actions, plan };
    // On the way back from the other flavor, the source has only the nearest collation to the target's.
    let keeps_collation = crosses && target.tables.values().any(|table| !table.is_made_by_sink());
    if source.collation != target.collation && !keeps_collation {
        let alter = format!("ALTER DATABASE {} COLLATE {}", identifier(&target.database), literal(&source.collation));
        it.add(Phase::BeforeLoad, Stage::Database, "", "the database's collation".into(), vec![alter.into()]);
    }
    it.tables();
    let carried = it.programs();
    it.grants(&carried);
    let Comparison { mut actions, mut plan, .. } = it;
    actions.sort_by_key(|action| (action.step.phase, action.stage));
    plan.steps = actions.iter().map(|action| action.step.clone()).collect();
    (plan, actions)
}

/// Works out only the actions that restore what was set aside in the target.
pub(super) fn restoration(target: &Catalog) -> Vec<Action> {
    let (actions, plan) = Default::default();
    let mut it = Comparison {
        source: target,
        target,
        crosses: true,
        keyed_by_settings: &[],
        views_need_indexes: false,
        actions,
        plan,
    };
    it.make_all(target.set_aside.as_deref().unwrap_or_default());
    it.actions
}

impl Comparison<'_> {
    fn add(&mut self, phase: Phase, stage: Stage, lane: &str, object: String, statements: Vec<Statement>) {
        let sql = statements.iter().map(script).collect::<Vec<_>>().join("\n");
        self.actions.push(Action { step: Step { phase, object, sql }, stage, lane: lane.into(), statements });
    }

    fn drift(&mut self, message: String, fix: String) {
        self.plan.drift.push(Finding { message, fix: Some(fix) });
    }

    fn untranslated(&mut self, message: String, fix: String) {
        self.plan.untranslated.push(Finding { message, fix: Some(fix) });
    }

    /// Reports something that only the target has. It may be there on purpose, so no step drops it.
    fn extra(&mut self, object: String, drop: String) {
        // What did not carry to the other flavor was written anew by the user, or stayed behind.
        if !self.crosses {
            self.drift(
                format!("the target has the {object}, which the source lacks"),
                format!("at the target: {drop}"),
            );
        }
    }

    /// Returns the phase for what needs tables. Once a sink runs, it is the one to create them and their columns.
    fn earliest_phase(&self) -> Phase {
        if self.target.has_sink { Phase::AfterLoad } else { Phase::BeforeLoad }
    }

    fn phase_of_views(&self) -> Phase {
        if self.views_need_indexes { Phase::AfterLoad } else { self.earliest_phase() }
    }

    /// Finds a database that the statement names and the target's server lacks.
    fn missing_database(&self, sql: &str) -> Option<String> {
        let is_missing = |name: &String| self.source.databases.contains(name) && !self.target.databases.contains(name);
        let words = super::tokens::tokens(sql);
        let qualifiers = words.windows(3).filter(|it| it[2].is(".") && !it[0].is(".")).map(|it| it[1].name());
        qualifiers.filter(|name| !self.source.tables.contains_key(name)).find(is_missing)
    }
}

/// Writes a statement as the server's own client would take it.
fn script(Statement { sql, context }: &Statement) -> String {
    // The script is in UTF-8, whatever the object was first written in.
    let mut context = context.clone();
    context.character_set_client.take_if(|_| !sql.is_ascii());
    let settings = context.assignments().join(", ");
    match (settings.is_empty(), context.sql_mode.is_some()) {
        (true, _) if sql.contains(" FOREIGN KEY (") => format!("SET foreign_key_checks = 0 {ANY_PARENT_KEY};\n{sql};"),
        (true, _) => format!("{sql};"),
        (false, false) => format!("SET {settings};\n{sql};\nSET NAMES utf8mb4;"),
        (false, true) => {
            format!("SET {settings};\nDELIMITER ;;\n{sql}\n;;\nDELIMITER ;\nSET NAMES utf8mb4, sql_mode = DEFAULT;")
        }
    }
}
