//! Compares views, routines, triggers, events and sequences. One that differs is made again.

use txtrail_runtime::db::mysql::identifier;

use super::{Comparison, Stage};
use crate::Phase;
use crate::mysql::connection::Statement;
use crate::mysql::program::{Firing, Program, Sort};
use crate::mysql::set_aside;
use crate::mysql::tokens::tokens;

impl Comparison<'_> {
    /// Returns the programs that the target is to have.
    pub(super) fn programs(&mut self) -> Vec<Program> {
        let (wanted, found) = (self.wanted_programs(), &self.target.programs);
        for program in found.iter().filter(|it| !self.source.programs.iter().chain(&wanted).any(|other| other.is(it))) {
            self.extra(program.describe(), program.drop_statement());
        }
        self.make_all(&wanted);
        wanted
    }

    /// Makes those programs that the target lacks or has in another form.
    pub(super) fn make_all(&mut self, wanted: &[Program]) {
        let found = &self.target.programs;
        // Triggers fire in the order of their creation, so those after one that is made again are too.
        let mut remade: Vec<&Firing> = Vec::new();
        for program in wanted {
            let other = found.iter().find(|it| it.is(program));
            let is_in_place = program.firing.as_ref().is_none_or(|firing| {
                let peers =
                    |it: &&Program| it.firing.as_ref() == Some(firing) && wanted.iter().any(|other| other.is(it));
                let place = |all: &[Program]| all.iter().filter(peers).position(|it| it.is(program));
                !remade.contains(&firing) && place(wanted) == place(found)
            });
            if !is_in_place || !other.is_some_and(|other| self.serves_as(other, program)) {
                remade.extend(&program.firing);
                self.make(program, other.is_some());
            }
        }
        if self.target.set_aside.is_some() {
            let drop = vec![format!("DROP TABLE {}", set_aside::TABLE).into()];
            // Until the cutover is decided, it may be taken back, which drops the triggers again.
            self.add(Phase::AfterCutover, Stage::Cleanup, "", "the table of triggers that were set aside".into(), drop);
        }
    }

    /// Lists the source's programs as the target is to have them, in an order that works.
    fn wanted_programs(&mut self) -> Vec<Program> {
        let (source, stored) = (self.source, self.target.set_aside.as_deref().unwrap_or_default());
        // Each server words a trigger in its own way, and some did not carry at all.
        let mut wanted = if self.crosses { stored.to_vec() } else { Vec::new() };
        let (views, others): (Vec<_>, Vec<_>) = source.programs.iter().partition(|it| it.sort == Sort::View);
        for program in others.into_iter().chain(self.views_in_order(views)).filter(|it| !it.sql.is_empty()) {
            match stored.iter().find(|it| it.is(program)) {
                Some(_) if self.crosses => {}
                Some(original) if original.is_like(program) => wanted.push(original.clone()),
                _ => wanted.push(self.with_possible_definer(program)),
            }
        }
        wanted.sort_by_key(|program| program.sort);
        wanted
    }

    fn with_possible_definer(&mut self, program: &Program) -> Program {
        let (Some(definer), sql) = program.split_definer() else { return program.clone() };
        if self.target.can_define_as(&definer) {
            return program.clone();
        }
        let (object, own) = (program.describe(), &self.target.rights.account);
        let present = self.target.programs.iter().find(|it| it.is(program)).and_then(|it| it.split_definer().0);
        // A definer that someone has chosen at the target stays.
        if present.is_none_or(|it| it == *own) {
            self.untranslated(
                format!("the {object} gets the definer {own} in place of {definer}"),
                format!("create {definer} at the target, and let {own} list accounts and set definers"),
            );
        }
        Program { sql, ..program.clone() }
    }

    /// Puts each view after those that it reads, and leaves out those that cannot be created.
    fn views_in_order<'a>(&mut self, mut open: Vec<&'a Program>) -> Vec<&'a Program> {
        let (mut ordered, mut lost, database) = (Vec::new(), Vec::<&Program>::new(), &self.target.database);
        while !open.is_empty() {
            let is_ready = |view: &&Program| !open.iter().any(|it| !it.is(view) && view.names(&it.name, database));
            let view = open.remove(open.iter().position(is_ready).unwrap_or(0));
            let needed = lost.iter().find(|it| view.names(&it.name, database)).map(|it| it.describe());
            let needed = needed.or_else(|| Some(format!("database {}", self.missing_database(&view.sql)?)));
            let (why, fix) = match needed {
                _ if self.source.broken_views.contains(&view.name) => {
                    ("is broken at the source, or reads what its user may not".into(), "mend or drop it")
                }
                Some(needed) => (format!("needs the {needed}, which the target lacks"), "create that first"),
                None => {
                    ordered.push(view);
                    continue;
                }
            };
            self.untranslated(format!("the {} {why}", view.describe()), fix.into());
            lost.push(view);
        }
        ordered
    }

    fn serves_as(&self, found: &Program, wanted: &Program) -> bool {
        let [found_definer, wanted_definer] = [found, wanted].map(|it| it.split_definer().0);
        // The URL's user may have stood in for an account that exists by now.
        let awaits_definer = found_definer.as_ref() == Some(&self.target.rights.account)
            && wanted_definer.is_some_and(|it| it != self.target.rights.account);
        self.crosses || found.sql.is_empty() || found.is_like(wanted) && !awaits_definer
    }

    fn make(&mut self, program: &Program, exists: bool) {
        let table = program.firing.as_ref().map_or("", |it| &it.table);
        let (phase, stage, lane) = match program.sort {
            Sort::Sequence => (Phase::BeforeLoad, Stage::Sequences, &*program.name),
            Sort::View => (self.phase_of_views(), Stage::Views, ""),
            Sort::Trigger => (Phase::Cutover, Stage::Triggers, table),
            // An event may write at once, so it waits for the way back's capture.
            Sort::Event => (Phase::AfterCutover, Stage::Events, &*program.name),
            // A package and its body have one name.
            _ => (Phase::BeforeLoad, Stage::Routines, &*program.name),
        };
        let create = Statement { sql: program.sql.clone(), context: program.context.clone() };
        let statements = match program.sort {
            _ if !exists => vec![create],
            Sort::View => vec![Statement { sql: create.sql.replacen("CREATE ", "CREATE OR REPLACE ", 1), ..create }],
            Sort::Sequence => vec![alter_sequence(program).into()],
            _ => vec![program.drop_statement().into(), create],
        };
        self.add(phase, stage, lane, program.describe(), statements);
    }
}

/// Keeps the sequence itself, which the defaults of a sink's tables may use.
fn alter_sequence(sequence: &Program) -> String {
    let words = tokens(&sequence.sql);
    let settings = words.iter().skip(3).take_while(|it| !it.is("ENGINE")).map(|it| it.text).collect::<Vec<_>>();
    format!("ALTER SEQUENCE {} {}", identifier(&sequence.name), settings.join(" ").replace("- ", "-"))
}
