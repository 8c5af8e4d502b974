//! Works out the steps that give the target the source's schema.
//!
//! SQLite cannot add a foreign key to a table. But a foreign key has no part in how rows are stored, so a table is created
//! without its keys, and at the cutover its text in `sqlite_schema` is replaced by the source's, as SQLite's manual
//! describes for such changes. That is done only where the two texts differ in nothing else.

use rusqlite::Connection;
use txtrail_runtime::db::sqlite::{Token, identifier, literal, tokens};
use txtrail_runtime::{Finding, Result};

use super::catalog::{Catalog, Column, Object, PRAGMAS, columns};
use super::foreign_keys::without_foreign_keys;
use super::{SOURCE, TARGET};
use crate::{Phase, Plan, Step};

const WAIT: &str = "let the sink catch up with `txtrail wait`";

struct Comparison<'a> {
    connection: &'a Connection,
    source: &'a Catalog,
    target: &'a Catalog,
    /// For what needs tables. Once a sink runs, it is the one to create them and their columns.
    earliest_phase: Phase,
    /// Tables and views that are made again, and so lose their indexes and triggers.
    remade: Vec<String>,
    /// Tables that the target cannot be given now, nor therefore their indexes and triggers.
    left_out: Vec<String>,
    plan: Plan,
}

pub(super) fn compare(connection: &Connection) -> Result<Plan> {
    let (source, target) = (&Catalog::read(connection, SOURCE)?, &Catalog::read(connection, TARGET)?);
    let earliest_phase = if target.has_sink { Phase::AfterLoad } else { Phase::BeforeLoad };
    let (remade, left_out, plan) = Default::default();
    let mut it = Comparison { connection, source, target, earliest_phase, remade, left_out, plan };
    for ((name, wanted), _) in PRAGMAS.iter().zip(&source.pragmas).zip(&target.pragmas).filter(|((_, a), b)| a != b) {
        it.add(Phase::BeforeLoad, (*name).into(), format!("PRAGMA {name} = {wanted};"));
    }
    let of_kind = |kind| source.objects.iter().filter(move |it| it.kind == kind);
    of_kind("table").filter(|it| it.is_virtual()).try_for_each(|table| it.virtual_table(table))?;
    of_kind("table").filter(|it| !it.is_virtual()).try_for_each(|table| it.table(table))?;
    it.extras();
    of_kind("index").for_each(|index| _ = it.replace(Phase::AfterLoad, index, false));
    for view in of_kind("view") {
        if it.replace(earliest_phase, view, false) {
            it.remade.push(view.name.clone());
        }
    }
    // Triggers fire in an order that follows from that of their creation.
    let mut reordered = Vec::new();
    for trigger in of_kind("trigger") {
        if it.replace(Phase::Cutover, trigger, reordered.contains(&&trigger.table)) {
            reordered.push(&trigger.table);
        }
    }
    it.plan.steps.sort_by_key(|step| step.phase);
    Ok(it.plan)
}

/// Tells whether two statements differ at most in spaces, comments, and the case of keywords.
fn is_same(one: &str, other: &str) -> bool {
    let word =
        |it: &Token| if it.text.starts_with(['\'', '"']) { it.text.into() } else { it.text.to_ascii_lowercase() };
    tokens(one).iter().map(word).eq(tokens(other).iter().map(word))
}

fn has(names: &[String], name: &str) -> bool {
    names.iter().any(|it| it.eq_ignore_ascii_case(name))
}

/// Ends a statement, which may end with a comment.
fn ended(sql: &str) -> String {
    format!("{};", &sql[..tokens(sql).last().map_or(0, Token::end)])
}

impl Comparison<'_> {
    fn add(&mut self, phase: Phase, object: String, sql: String) {
        self.plan.steps.push(Step { phase, object, sql });
    }

    fn drift(&mut self, message: String, fix: String) {
        self.plan.drift.push(Finding { message, fix: Some(fix) });
    }

    /// Creates an object unless the target has it so, and tells whether it did.
    fn replace(&mut self, phase: Phase, wanted: &Object, anyway: bool) -> bool {
        let found = self.target.find(wanted).filter(|it| !has(&self.remade, &it.table));
        if has(&self.left_out, &wanted.table) || !anyway && found.is_some_and(|it| is_same(&it.sql, &wanted.sql)) {
            return false;
        }
        let drop = found.map(|it| format!("DROP {} {};\n", it.kind.to_uppercase(), identifier(&it.name)));
        self.add(phase, wanted.describe(), drop.unwrap_or_default() + &ended(&wanted.sql));
        true
    }

    /// Lists the target's tables that the source lacks, but for history tables.
    fn extra_tables(&self) -> impl Iterator<Item = &Object> {
        let is_history =
            |it: &&Object| self.source.objects.iter().any(|table| it.name.starts_with(&format!("{}_", table.name)));
        self.target
            .objects
            .iter()
            .filter(move |it| it.kind == "table" && self.source.find(it).is_none() && !is_history(it))
    }

    fn extras(&mut self) {
        let (source, target) = (self.source, self.target);
        let tables: Vec<_> = self.extra_tables().map(|it| it.name.clone()).collect();
        for found in target.objects.iter().filter(|it| source.find(it).is_none()) {
            let drop = format!("DROP {} IF EXISTS {}", found.kind.to_uppercase(), identifier(&found.name));
            let is_on_shared_table = source.objects.iter().any(|it| it.name.eq_ignore_ascii_case(&found.table));
            if found.name.starts_with("txtrail_") {
                if is_on_shared_table {
                    self.add(Phase::AfterLoad, format!("removal of the {}", found.describe()), drop + ";");
                }
            } else if is_on_shared_table || found.kind == "view" || tables.contains(&found.name) {
                let message = format!("the target has the {}, which the source lacks", found.describe());
                self.drift(message, format!("{WAIT}; if it remains, at the target: {drop}"));
            }
        }
    }

    fn table(&mut self, wanted: &Object) -> Result<()> {
        let (name, bare) = (&wanted.name, without_foreign_keys(&wanted.sql));
        let text = match self.target.find(wanted) {
            _ if has(&self.left_out, name) => return Ok(()),
            None if self.target.has_sink && self.extra_tables().next().is_some() => {
                let fix = format!("{WAIT}, or drop the table that the source no longer has");
                self.drift(format!("the target lacks the table {name}, which may be a renamed one"), fix);
                self.left_out.push(name.clone());
                return Ok(());
            }
            None => {
                self.add(self.earliest_phase, wanted.describe(), ended(&bare));
                &bare
            }
            Some(found) if is_same(&without_foreign_keys(&found.sql), &bare) => &found.sql,
            Some(found) if self.rebuild(wanted, found, &bare)? => &bare,
            Some(_) => {
                self.left_out.push(name.clone());
                return Ok(());
            }
        };
        if !is_same(text, &wanted.sql) {
            // The view changes the schema's version, by which every connection knows to read it again.
            let sql = format!(
                "PRAGMA writable_schema = ON;\nUPDATE sqlite_schema SET sql = {} WHERE type = 'table' AND name = {} COLLATE NOCASE;\n\
                 PRAGMA writable_schema = OFF;\nCREATE VIEW txtrail_changed AS SELECT 1;\nDROP VIEW txtrail_changed;",
                literal(&wanted.sql),
                literal(name)
            );
            self.add(Phase::Cutover, format!("foreign keys of {name}"), sql);
        }
        Ok(())
    }

    /// Makes a table again with its rows, unless its columns have drifted.
    fn rebuild(&mut self, wanted: &Object, found: &Object, bare: &str) -> Result<bool> {
        let (name, table, drift_before) = (&wanted.name, identifier(&wanted.name), self.plan.drift.len());
        let (due, present) = (columns(self.connection, SOURCE, name)?, columns(self.connection, TARGET, &found.name)?);
        let is_in = |column: &Column, all: &[Column]| all.iter().any(|it| it.name.eq_ignore_ascii_case(&column.name));
        for Column { name: column, .. } in present.iter().filter(|it| !is_in(it, &due)) {
            let fix = format!("{WAIT}; if it remains, at the target: ALTER TABLE {table} DROP {}", identifier(column));
            self.drift(format!("the target has the column {name}.{column}, which the source lacks"), fix);
        }
        let (copied, lacking): (Vec<_>, Vec<_>) =
            due.iter().filter(|it| !it.is_generated).partition(|it| is_in(it, &present));
        for Column { name: column, .. } in lacking.iter().filter(|_| self.target.has_sink) {
            let fix = format!("{WAIT}; if it remains, run `txtrail reload {name}`");
            self.drift(format!("the target lacks the column {name}.{column}"), fix);
        }
        if self.plan.drift.len() > drift_before {
            return Ok(false);
        }
        // The old way to rename leaves alone what views, triggers and other tables' foreign keys name.
        let copied = copied.iter().map(|it| identifier(&it.name)).collect::<Vec<_>>().join(", ");
        let sql = format!(
            "PRAGMA foreign_keys = OFF;\nPRAGMA legacy_alter_table = ON;\nALTER TABLE {table} RENAME TO txtrail_rebuilt;\n{}\n\
             INSERT OR ABORT INTO {table} ({copied}) SELECT {copied} FROM txtrail_rebuilt;\nDROP TABLE txtrail_rebuilt;",
            ended(bare)
        );
        self.add(self.earliest_phase, format!("definition of the table {name}"), sql);
        self.remade.push(name.clone());
        Ok(true)
    }

    /// No pipeline captures a virtual table, such as a full-text index. Its shadow tables are copied at the cutover.
    fn virtual_table(&mut self, wanted: &Object) -> Result<()> {
        let source = self.source;
        if !source.has_module_of(wanted) {
            let owned = source.objects.iter().filter(|it| it.kind == "table" && wanted.may_own(&it.name));
            self.left_out.extend(owned.map(|it| it.name.clone()));
            if self.target.find(wanted).is_none() {
                let message = format!("txtrail lacks the module of the virtual table {}", wanted.name);
                let fix = "create and fill it at the target with a program that has the module".into();
                self.plan.uncopied.push(Finding { message, fix: Some(fix) });
            }
            return Ok(());
        }
        let (mut differs, mut sql) = (self.replace(Phase::BeforeLoad, wanted, false), String::new());
        if self.loses_row_ids(wanted)? {
            let table = identifier(&wanted.name);
            let sql = format!("INSERT INTO {table} ({table}) VALUES ('rebuild');");
            self.add(Phase::Cutover, format!("contents of the virtual table {}", wanted.name), sql);
            return Ok(());
        }
        for table in source.shadows.iter().filter(|it| wanted.may_own(it) && !it[wanted.name.len() + 1..].contains('_'))
        {
            let [from, to] = [SOURCE, TARGET].map(|schema| format!("{schema}.{}", identifier(table)));
            differs = differs || self.rows_differ("*", table)?;
            sql += &format!("\nDELETE FROM {to};\nINSERT INTO {to} SELECT * FROM {from};");
        }
        if differs && !sql.is_empty() {
            let sql = format!("-- With the source's file attached as {SOURCE}.{sql}");
            self.add(Phase::Cutover, format!("contents of the virtual table {}", wanted.name), sql);
        }
        Ok(())
    }

    /// Tells whether a full-text index points to a table's rows by ids that no column holds, and that differ in the target.
    fn loses_row_ids(&self, index: &Object) -> Result<bool> {
        let content = index.argument("content").unwrap_or_default();
        let is_content = |it: &&Object| it.kind == "table" && it.name.eq_ignore_ascii_case(&content);
        let Some(table) = self.source.objects.iter().find(is_content) else { return Ok(false) };
        let id = index.argument("content_rowid").unwrap_or_else(|| "rowid".into());
        // Any primary key but the row id has an index.
        let names_id = "SELECT 1 FROM pragma_table_info(?1, ?2) WHERE name = ?3 COLLATE NOCASE
            OR pk AND NOT EXISTS (SELECT 1 FROM pragma_index_list(?1, ?2) WHERE origin = 'pk')";
        if self.connection.prepare_cached(names_id)?.exists([&table.name, SOURCE, &id])? {
            return Ok(false);
        }
        let is_alike = |found: &Object| is_same(&without_foreign_keys(&found.sql), &without_foreign_keys(&table.sql));
        Ok(!self.target.find(table).is_some_and(is_alike) || self.rows_differ("rowid, *", &table.name)?)
    }

    fn rows_differ(&self, columns: &str, table: &str) -> Result<bool> {
        let [one, other] = [SOURCE, TARGET].map(|it| format!("SELECT {columns} FROM {it}.{}", identifier(table)));
        let has_more = |one: &str, other: &str| self.connection.prepare(&format!("{one} EXCEPT {other}"))?.exists([]);
        Ok(has_more(&one, &other)? || has_more(&other, &one)?)
    }
}
