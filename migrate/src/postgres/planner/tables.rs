//! Plans tables: a new one as the dump has it, and what one lacks that the sink or an earlier run has made.

use txtrail_runtime::db::postgres::identifier;

use super::super::archive::Entry;
use super::super::catalog::{Column, Constraint, Relation};
use super::super::text;
use super::{Planner, Rank, run_in_target};
use crate::Phase;

impl<'a> Planner<'a> {
    pub(super) fn table(&mut self, entry: &'a Entry) {
        let Some(table) = self.source.relation_of(entry).next() else { return self.other(entry) };
        let Some(present) = self.target.relation(&table.sql_name) else {
            let sql = self.placed(entry, &without_identity(&entry.sql).join("\n"));
            self.step(Phase::BeforeLoad, entry.label(), sql);
            return self.replica_identity(table, None);
        };
        if let Some(difference) = self.unmendable(table, present) {
            let message = format!("table {} {difference}", table.sql_name);
            return self.obstacle(message, remake(table, present));
        }
        if !self.columns(table, present) {
            return self.withhold();
        }
        self.inheritance(table, present);
        for check in &table.constraints {
            let is_separate = |kind| self.dumped.contains(&(kind, check.oid));
            if check.is_local && !["CHECK CONSTRAINT", "FK CONSTRAINT", "CONSTRAINT"].into_iter().any(is_separate) {
                // Nothing needs a check but its comment, which sees to that itself.
                let state = self.states.remove(&entry.id);
                self.constraint(table, check);
                self.states.remove(&entry.id);
                self.states.extend(state.map(|state| (entry.id, state)));
            }
        }
        self.table_options(entry, table, present);
        self.replica_identity(table, Some(present));
    }

    /// Says how the target's table differs, if it must be made again for that.
    fn unmendable(&mut self, table: &Relation, present: &Relation) -> Option<&'static str> {
        let shared = |one: &Relation, other: &Relation| -> Vec<String> {
            one.columns.iter().filter(|it| other.column(&it.name).is_some()).map(|it| it.name.clone()).collect()
        };
        let has_same_key = match (&table.partition_key, &present.partition_key) {
            (Some(one), Some(other)) => self.probes.same_clauses(one, other, &table.sql_name),
            (one, other) => one == other,
        };
        if !has_same_key {
            Some("is not partitioned in the target as it is in the source")
        } else if table.kind != present.kind {
            Some("is another kind of object in the target")
        // A dump puts inherited columns first.
        } else if table.parents.is_empty() && shared(table, present) != shared(present, table) {
            Some("has its columns in another order in the target")
        } else {
            None
        }
    }

    /// Tells whether the target has the source's columns once the steps are taken.
    fn columns(&mut self, table: &'a Relation, present: &'a Relation) -> bool {
        let (name, drift_before) = (&table.sql_name, self.plan.drift.len());
        let is_followed = self.target.schema.server.has_had_sink
            && self.source.relation(&table.root).is_some_and(|root| self.settings.replicates(root));
        let way_out = |sql: String| match is_followed {
            true => format!("`txtrail wait` lets the sink follow the change; if it does not, {}", run_in_target(&sql)),
            false => run_in_target(&sql),
        };
        let mut has_others = false;
        for column in present.columns.iter().filter(|it| table.column(&it.name).is_none()) {
            has_others = true;
            let drop = format!("ALTER TABLE {name} DROP COLUMN {};", column.name);
            self.drift(format!("column {name}.{} is only in the target", column.name), way_out(drop));
        }
        for column in &table.columns {
            let label = format!("column {name}.{}", column.name);
            let Some(existing) = present.column(&column.name) else {
                let add = format!("ALTER TABLE {name} ADD COLUMN IF NOT EXISTS {};", self.declaration(column));
                // The sink adds a column at its place in the stream, with the value that older rows have in it.
                if has_others || is_followed && column.generated.is_empty() {
                    self.drift(format!("{label} is not in the target"), way_out(add));
                } else {
                    if present.bound.is_none() {
                        self.step(Phase::BeforeLoad, label, add);
                    }
                    self.not_null(table, column, None);
                }
                continue;
            };
            if column.data_type != existing.data_type || column.collation != existing.collation {
                // The sink leaves out domains, and keeps the values of a type that it does not know as text.
                let is_text = column.base_type.is_some() && matches!(&*existing.data_type, "text" | "text[]");
                let is_base = [Some(&column.data_type), column.base_type.as_ref()].contains(&Some(&existing.data_type));
                let using =
                    (is_text && !is_base).then(|| format!(" USING {}::text::{}", column.name, column.data_type));
                let using = using.unwrap_or_default();
                let retype =
                    format!("ALTER TABLE {name} ALTER COLUMN {} TYPE {}{using};", column.name, column.full_type());
                if !is_base && !is_text {
                    let types = format!("{} in the source, and {} in the target", column.data_type, existing.data_type);
                    self.drift(format!("{label} is {types}"), way_out(retype));
                } else if present.columns.iter().any(|it| it.is_generated_from(column)) {
                    self.drift(
                        format!("{label} lacks its own type or collation in the target"),
                        remake(table, present),
                    );
                } else if present.parents.is_empty() {
                    self.step(Phase::BeforeLoad, format!("type of {label}"), retype);
                }
            }
            self.generation(table, present, column, existing);
            self.not_null(table, column, Some(existing));
        }
        self.plan.drift.len() == drift_before
    }

    fn declaration(&self, column: &Column) -> String {
        let rest = match (&column.default, &*column.generated) {
            (Some(expression), "s") => format!(" GENERATED ALWAYS AS ({expression}) STORED"),
            (Some(expression), "v") => format!(" GENERATED ALWAYS AS ({expression}) VIRTUAL"),
            (Some(default), _) if !self.has_separate_default(column) => format!(" DEFAULT {default}"),
            _ => String::new(),
        };
        format!("{} {}{rest}", column.name, column.full_type())
    }

    fn has_separate_default(&self, column: &Column) -> bool {
        column.default_oid.is_some_and(|oid| self.dumped.contains(&("DEFAULT", oid)))
    }

    fn has_same_default(&mut self, table: &Relation, column: &Column, existing: &Column) -> bool {
        match (&column.default, &existing.default) {
            (Some(one), Some(other)) => self.probes.same_expression(one, other, &table.sql_name),
            (one, other) => one == other,
        }
    }

    /// Plans how a column gets its values: by a default, an expression or an identity.
    fn generation(&mut self, table: &Relation, present: &Relation, column: &Column, existing: &Column) {
        let label = format!("column {}.{}", table.sql_name, column.name);
        let alter = format!("ALTER TABLE {} ALTER COLUMN {}", table.sql_name, column.name);
        let has_same_default = self.has_same_default(table, column, existing);
        if column.generated != existing.generated || !column.generated.is_empty() && !has_same_default {
            return self
                .drift(format!("{label} is not generated in the target as in the source"), remake(table, present));
        }
        if !has_same_default && !self.has_separate_default(column) {
            let change = column.default.as_ref().map_or("DROP DEFAULT".into(), |it| format!("SET DEFAULT {it}"));
            let sql = format!("ALTER TABLE ONLY {} ALTER COLUMN {} {change};", table.sql_name, column.name);
            self.step(Phase::BeforeLoad, format!("default of {label}"), sql);
        }
        match (&*column.identity, &*existing.identity) {
            _ if table.bound.is_some() => {}
            ("", "a" | "d") => self.drift(
                format!("{label} is an identity only in the target"),
                run_in_target(&format!("{alter} DROP IDENTITY;")),
            ),
            ("a", "d" | "") | ("d", "a") => {
                let when = if column.identity == "a" { "ALWAYS" } else { "BY DEFAULT" };
                // A running sink has planned its statements for the column as it is.
                let sql = format!("{alter} SET GENERATED {when};");
                self.side_step(Rank::Object, Phase::Cutover, format!("identity of {label}"), sql);
            }
            _ => {}
        }
    }

    fn not_null(&mut self, table: &Relation, column: &Column, existing: Option<&Column>) {
        let (name, label) = (&table.sql_name, format!("NOT NULL of column {}.{}", table.sql_name, column.name));
        let named = column.not_null_name.as_ref().filter(|_| self.target.schema.server.version >= 180_000);
        let is_unproven = column.not_null_name.as_ref().is_some_and(|it| table.constraint(it).is_some());
        let present_name = existing.and_then(|it| it.not_null_name.as_ref());
        match (column.not_null, existing.is_some_and(|it| it.not_null)) {
            (true, false) if !is_unproven => {
                let sql = match named.filter(|_| table.parents.is_empty()) {
                    Some(it) => {
                        format!("ALTER TABLE {name} ADD CONSTRAINT {} NOT NULL {};", identifier(it), column.name)
                    }
                    None => format!("ALTER TABLE {name} ALTER COLUMN {} SET NOT NULL;", column.name),
                };
                self.side_step(Rank::Object, Phase::AfterLoad, label, sql).scans = Some(name.clone());
            }
            (false, true) => {
                let sql = format!("ALTER TABLE {name} ALTER COLUMN {} DROP NOT NULL;", column.name);
                self.side_step(Rank::Last, Phase::Cutover, label, sql);
            }
            // It is named after the table that the sink loaded.
            (true, true) if present_name.is_some_and(|it| it.starts_with("txtrail_load_")) => {
                let usual = format!("{}_{}_not_null", table.name, text::leading_name(&column.name));
                let (old, new) = (present_name.map_or("", |it| it), named.unwrap_or(&usual));
                if new.len() < 64 && !new.starts_with("txtrail_load_") {
                    let sql =
                        format!("ALTER TABLE {name} RENAME CONSTRAINT {} TO {};", identifier(old), identifier(new));
                    self.step(Phase::BeforeLoad, label, sql);
                }
            }
            _ => {}
        }
    }

    pub(super) fn separate_default(&mut self, entry: &'a Entry) {
        let with_column = |table: &'a Relation| {
            Some((table, table.columns.iter().find(|it| it.default_oid == Some(entry.object.1))?))
        };
        let Some((table, column)) = self.source.relation_of(entry).find_map(with_column) else {
            return self.other(entry);
        };
        let existing = self.target.relation(&table.sql_name).and_then(|it| it.column(&column.name));
        if !existing.is_some_and(|existing| self.has_same_default(table, column, existing)) {
            self.step(Phase::BeforeLoad, entry.label(), &entry.sql);
        }
    }

    /// Has a table that the sink made inherit as the source's does. It needs its parents' constraints for that.
    fn inheritance(&mut self, table: &Relation, present: &Relation) {
        let name = &table.sql_name;
        for parent in present.parents.iter().filter(|it| !table.parents.contains(it)) {
            let sql = match present.bound {
                Some(_) => format!("ALTER TABLE {parent} DETACH PARTITION {name};"),
                None => format!("ALTER TABLE {name} NO INHERIT {parent};"),
            };
            self.drift(format!("table {name} is part of {parent} only in the target"), run_in_target(&sql));
        }
        for parent in table.parents.iter().filter(|it| table.bound.is_none() && !present.parents.contains(it)) {
            // A parent that is new comes with its valid checks.
            let checks = self.target.relation(parent).or(self.source.relation(parent)).map(|it| &it.constraints);
            let is_lacking = |it: &&Constraint| {
                table.constraint(&it.name).is_some_and(|own| !own.is_local && own.is_valid)
                    && present.constraint(&it.name).is_none()
            };
            let add = |it: &Constraint| {
                format!("ALTER TABLE {name} ADD CONSTRAINT {} {};\n", identifier(&it.name), it.definition)
            };
            let checks: String = checks.into_iter().flatten().filter(is_lacking).map(add).collect();
            let sql = format!("{checks}ALTER TABLE {name} INHERIT {parent};");
            self.side_step(Rank::Object, Phase::AfterLoad, format!("inheritance of {name} from {parent}"), sql);
        }
    }

    pub(super) fn partition(&mut self, entry: &'a Entry) {
        let Some(table) = self.source.relation_of(entry).next() else { return self.other(entry) };
        match self.target.relation(&table.sql_name).filter(|it| it.bound.is_some()) {
            None => _ = self.ranked_step(Rank::TableAttachment, Phase::BeforeLoad, entry.label(), &entry.sql),
            Some(present) if present.bound != table.bound => {
                let message = format!("partition {} has other bounds in the target", table.sql_name);
                self.obstacle(message, remake(table, present));
            }
            Some(_) => {}
        }
    }

    fn table_options(&mut self, entry: &'a Entry, table: &Relation, present: &Relation) {
        let (name, dumped) = (&table.sql_name, self.target.entries.get(&entry.key()));
        let done = dumped.map_or(Vec::new(), |it| text::statements(&it.sql));
        // These follow CREATE TABLE, and set such things as a column's storage.
        let is_lacking = |it: &&str| !done.contains(it) && !it.ends_with(" SET NOT NULL;");
        let mut sql: Vec<_> =
            without_identity(&entry.sql).into_iter().skip(1).filter(is_lacking).map(String::from).collect();
        let options = table.options.iter().filter(|it| !present.options.contains(it));
        sql.extend(options.map(|option| format!("ALTER TABLE {name} SET ({option});")));
        if present.forces_row_security && !table.forces_row_security {
            sql.push(format!("ALTER TABLE {name} NO FORCE ROW LEVEL SECURITY;"));
        }
        if present.is_unlogged && !table.is_unlogged {
            sql.push(format!("ALTER TABLE {name} SET LOGGED;"));
        }
        if !sql.is_empty() {
            self.step(Phase::BeforeLoad, format!("options of table {name}"), sql.join("\n"));
        }
    }

    /// Plans a replica identity, after the index that it may name.
    fn replica_identity(&mut self, table: &Relation, present: Option<&Relation>) {
        let (wanted, has) = (&table.replica_identity, present.map_or("DEFAULT", |it| &it.replica_identity));
        // The sink gives that to a table which the target publishes.
        let is_needed = has == "FULL" && !self.target.schema.server.publications.is_empty();
        if table.is_table() && wanted != has && !is_needed {
            let sql = format!("ALTER TABLE ONLY {} REPLICA IDENTITY {wanted};", table.sql_name);
            self.side_step(Rank::Last, Phase::BeforeLoad, format!("replica identity of {}", table.sql_name), sql);
        }
    }

    /// Plans a check or a foreign key, which is added without reading rows and validated once the application runs.
    pub(super) fn constraint(&mut self, table: &'a Relation, wanted: &Constraint) {
        let is_whole = self.target.relation(&table.sql_name).is_some_and(|it| it.constraint(&wanted.name).is_some());
        if !wanted.is_foreign_key || table.kind != 'p' || is_whole || self.target.schema.server.version >= 180_000 {
            return self.unvalidated_constraint(&table.sql_name, wanted);
        }
        // Before version 18 a partitioned table's foreign key must be valid. It takes over its partitions' without a scan.
        for leaf in &table.leaves {
            self.unvalidated_constraint(leaf, wanted);
        }
        if wanted.is_valid {
            let sql = format!(
                "ALTER TABLE {} ADD CONSTRAINT {} {};",
                table.sql_name,
                identifier(&wanted.name),
                wanted.definition
            );
            self.step(Phase::AfterCutover, wanted.label(&table.sql_name), sql);
        }
    }

    fn unvalidated_constraint(&mut self, table: &str, wanted: &Constraint) {
        let (name, label) = (identifier(&wanted.name), wanted.label(table));
        let existing = self.target.relation(table).and_then(|it| it.constraint(&wanted.name));
        let same = existing.filter(|it| self.probes.same_clauses(wanted.condition(), it.condition(), table));
        if same.is_none() {
            let (drop, unproven) =
                (format!("DROP CONSTRAINT {name}, "), if wanted.is_valid { " NOT VALID" } else { "" });
            if existing.is_some() {
                self.remade.insert(self.current.0);
            }
            let drop = if existing.is_some() { &drop } else { "" };
            let sql = format!("ALTER TABLE {table} {drop}ADD CONSTRAINT {name} {}{unproven};", wanted.definition);
            self.step(Phase::Cutover, label.clone(), sql);
        }
        if wanted.is_valid && !same.is_some_and(|it| it.is_valid) {
            let sql = format!("ALTER TABLE {table} VALIDATE CONSTRAINT {name};");
            let job = self.side_step(Rank::Object, Phase::AfterCutover, label, sql);
            job.scans = Some(table.into());
        }
    }
}

impl Column {
    fn is_generated_from(&self, other: &Column) -> bool {
        let expression = self.default.as_deref().filter(|_| !self.generated.is_empty());
        expression.is_some_and(|it| text::tokens(it).any(|token| token == other.name))
    }

    fn full_type(&self) -> String {
        self.collation.as_ref().map_or(self.data_type.clone(), |it| format!("{} COLLATE {it}", self.data_type))
    }
}

impl Constraint {
    fn condition(&self) -> &str {
        self.definition.strip_suffix(" NOT VALID").unwrap_or(&self.definition)
    }

    pub(super) fn label(&self, table: &str) -> String {
        format!("{} {} on {table}", if self.is_foreign_key { "foreign key" } else { "check" }, self.name)
    }
}

/// Lists an entry's statements, but for a replica identity, which may be txtrail's.
pub(super) fn without_identity(sql: &str) -> Vec<&str> {
    let sets_identity = |it: &str| text::after(it, &["REPLICA"]).is_some_and(|rest| rest.starts_with("IDENTITY "));
    text::statements(sql).into_iter().filter(|it| !sets_identity(it)).collect()
}

/// Words the way out for a table that must be made again.
fn remake(table: &Relation, present: &Relation) -> String {
    let kind = match present.kind {
        'v' => "VIEW",
        'm' => "MATERIALIZED VIEW",
        'f' => "FOREIGN TABLE",
        _ => "TABLE",
    };
    format!(
        "stop the pipeline, run DROP {kind} {} CASCADE in the target, then `txtrail schema apply` and `txtrail reload {}`, \
         and start it again",
        table.sql_name, table.root
    )
}
