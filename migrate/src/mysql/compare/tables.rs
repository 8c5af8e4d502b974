//! Compares tables. Once a sink runs, it adds, drops, renames and retypes columns, each at its place among the changes.
//! A step that went ahead of it would make it write to columns that its rows do not fit, so those differences are drift.

use txtrail_runtime::db::mysql::identifier;

use super::{Comparison, Stage};
use crate::Phase;
use crate::mysql::table::{Kind, Part, Table};
use crate::mysql::tokens::{normal, tokens};

/// The options that are kept alike. Others say where a server puts its files.
#[rustfmt::skip]
const OPTIONS: [&str; 9] = [
    "COMMENT", "ROW_FORMAT", "KEY_BLOCK_SIZE", "COMPRESSION", "PAGE_COMPRESSED", "STATS_PERSISTENT", "STATS_AUTO_RECALC",
    "STATS_SAMPLE_PAGES", "MAX_ROWS",
];
const WAIT: &str = "let the sink catch up with `txtrail wait`";

/// Tells whether a column is the key that the sink or the server adds where every table must have one.
fn is_row_id(column: &str) -> bool {
    ["txtrail_row_id", "my_row_id"].contains(&column)
}

impl Comparison<'_> {
    pub(super) fn tables(&mut self) {
        let (source, target) = (self.source, self.target);
        // Those that a sink made may be history tables.
        let extra: Vec<_> = target.tables.values().filter(|it| !source.tables.contains_key(&it.name)).collect();
        for table in extra.iter().filter(|it| !it.is_made_by_sink()) {
            let drop = format!("DROP TABLE {}; but if it was renamed, {WAIT}", identifier(&table.name));
            self.extra(format!("table {}", table.name), drop);
        }
        for wanted in source.tables.values() {
            let found = match target.tables.get(&wanted.name) {
                Some(found) => found.clone(),
                None if target.has_sink && extra.iter().any(|it| self.may_become(it, wanted)) => {
                    let fix = format!("{WAIT}, or drop the table that the source no longer has");
                    self.drift(format!("the target lacks the table {}, which may be a renamed one", wanted.name), fix);
                    continue;
                }
                None => self.create(wanted),
            };
            self.alter(wanted, &found);
            self.foreign_keys(wanted, &found);
        }
    }

    fn may_become(&self, found: &Table, wanted: &Table) -> bool {
        found.parts_of(Kind::Column).take(1).all(|first| wanted.part(first).is_some())
    }

    /// Creates a table with what its rows need, and returns it as it is then.
    fn create(&mut self, wanted: &Table) -> Table {
        let has_key =
            wanted.parts_of(Kind::PrimaryKey).next().is_some() && !self.keyed_by_settings.contains(&wanted.name);
        let counter = wanted.parts_of(Kind::Column).find(|it| it.says(&["AUTO_INCREMENT"])).map(|it| &it.name);
        // The binlog lacks what a cascade does, so the sink looks for those rows itself.
        let cascading = |key: &&Part| key.says(&["DELETE", "CASCADE"]) || key.says(&["DELETE", "SET"]);
        let lookups: Vec<_> = wanted.parts_of(Kind::ForeignKey).filter(cascading).map(|key| key.columns(0)).collect();
        let key = wanted.parts_of(Kind::PrimaryKey).next().map(|it| it.columns(0)).unwrap_or_default();
        let is_needed = |part: &Part| match part.kind {
            Kind::ForeignKey => false,
            Kind::Index => {
                let columns = part.columns(0);
                let leads_with_counter = counter.is_some() && columns.first() == counter && key.first() != counter;
                let serves = |lookup: &Vec<_>| columns.starts_with(lookup) && !key.starts_with(lookup);
                !part.is_special_index() && (!has_key || leads_with_counter || lookups.iter().any(serves))
            }
            _ => true,
        };
        let object = format!("table {}", wanted.name);
        self.add(self.earliest_phase(), Stage::Tables, &wanted.name, object, vec![wanted.create(is_needed).into()]);
        Table { parts: wanted.parts.iter().filter(|it| is_needed(it)).cloned().collect(), ..wanted.clone() }
    }

    /// Adds a step of one `ALTER TABLE` for each list of clauses.
    fn change(&mut self, phase: Phase, table: &Table, object: String, changes: Vec<Vec<String>>) {
        let alter =
            |clauses: &Vec<String>| format!("ALTER TABLE {}\n  {}", identifier(&table.name), clauses.join(",\n  "));
        let statements: Vec<_> = changes.iter().filter(|it| !it.is_empty()).map(|it| alter(it).into()).collect();
        if !statements.is_empty() {
            self.add(phase, Stage::Tables, &table.name, object, statements);
        }
    }

    fn alter(&mut self, wanted: &Table, found: &Table) {
        let name = &wanted.name;
        let Some(mut columns) = self.columns(wanted, found) else { return };
        let (mut indexes, special) = self.indexes(wanted, found);
        columns.extend(self.options(wanted, found));
        // A key and its columns must change together, as must all that tells a table of the sink's from the source's.
        if !columns.is_empty() {
            columns.append(&mut indexes);
        }
        self.change(self.earliest_phase(), wanted, format!("definition of the table {name}"), vec![columns]);
        let partitions = |table: &Table| normal(&tokens(&table.partitions));
        if partitions(wanted) != partitions(found) && (!self.crosses || found.is_made_by_sink()) {
            let clause = if wanted.partitions.is_empty() { "REMOVE PARTITIONING" } else { &wanted.partitions };
            self.change(self.earliest_phase(), wanted, format!("partitions of {name}"), vec![vec![clause.into()]]);
        }
        let indexes = [indexes].into_iter().chain(special.into_iter().map(|it| vec![it])).collect();
        self.change(Phase::AfterLoad, wanted, format!("indexes and checks of {name}"), indexes);
    }

    fn is_same(&self, wanted: &Part, found: &Part) -> bool {
        let traits = |it: &Part| [&["NOT", "NULL"][..], &["AUTO_INCREMENT"], &["UNIQUE"]].map(|phrase| it.says(phrase));
        let has_default = |it: &Part| it.says(&["DEFAULT"]) && !it.says(&["DEFAULT", "NULL"]);
        match wanted.kind {
            Kind::Column if self.crosses => {
                traits(wanted) == traits(found)
                    && (has_default(found) || !has_default(wanted))
                    && wanted.is_generated() == found.is_generated()
                    && wanted.is_boolean() == found.is_boolean()
            }
            Kind::Index | Kind::PrimaryKey if self.crosses => {
                traits(wanted) == traits(found) && wanted.columns(0) == found.columns(0)
            }
            Kind::Check | Kind::Other if self.crosses => true,
            _ => wanted.normal() == found.normal(),
        }
    }

    /// Lists the clauses that give the columns their declarations, or gives None if the columns themselves have drifted.
    fn columns(&mut self, wanted: &Table, found: &Table) -> Option<Vec<String>> {
        let (table, drift_before, is_sinks) =
            (identifier(&wanted.name), self.plan.drift.len(), found.is_made_by_sink());
        let way_out = |clause: &str| format!("{WAIT}; if it remains, at the target: ALTER TABLE {table} {clause}");
        for column in found.parts_of(Kind::Column).filter(|it| wanted.part(it).is_none() && !is_row_id(&it.name)) {
            let message = format!("the target has the {}, which the source lacks", column.describe(&wanted.name));
            self.drift(message, way_out(&column.drop_clause()));
        }
        let order = |of: &Table, within: &Table| -> Vec<_> {
            of.parts_of(Kind::Column).filter(|it| within.part(it).is_some()).map(|it| it.name.to_lowercase()).collect()
        };
        let is_in_order = order(wanted, found) == order(found, wanted);
        let (mut clauses, mut place) = (Vec::new(), "FIRST".to_owned());
        for column in wanted.parts_of(Kind::Column) {
            let (object, sql) = (column.describe(&wanted.name), &column.sql);
            let (add, modify) = (format!("ADD COLUMN {sql} {place}"), format!("MODIFY {sql} {place}"));
            let is_virtual = |it: &Part| it.is_generated() && it.says(&[")", "VIRTUAL"]);
            let is_retyped = |other: &Part| other.data_type != column.data_type && !self.crosses;
            match found.part(column) {
                None if !self.target.has_sink || column.is_generated() => clauses.push(add),
                None => {
                    self.drift(format!("the target lacks the {object}"), way_out(&format!("{add}; then reload it")))
                }
                Some(other) if is_retyped(other) && self.target.has_sink && !is_sinks && !column.is_generated() => {
                    let message =
                        format!("the {object} is {} in the target, not {}", other.data_type, column.data_type);
                    self.drift(message, way_out(&modify));
                }
                Some(other) if is_virtual(column) != is_virtual(other) && column.is_generated() => {
                    clauses.extend([column.drop_clause(), add]);
                }
                Some(other) if is_sinks || !is_in_order || is_retyped(other) || !self.is_same(column, other) => {
                    clauses.push(modify);
                }
                Some(_) => {}
            }
            place = format!("AFTER {}", identifier(&column.name));
        }
        (self.plan.drift.len() == drift_before).then_some(clauses)
    }

    /// Lists the clauses for keys, indexes and checks, and apart from them those that each need a statement.
    fn indexes(&mut self, wanted: &Table, found: &Table) -> (Vec<String>, Vec<String>) {
        let (mut clauses, mut special) = (Vec::new(), Vec::new());
        let counts = |part: &&Part| !matches!(part.kind, Kind::Column | Kind::ForeignKey);
        let has_key = wanted.parts_of(Kind::PrimaryKey).next().is_some();
        for part in found.parts.iter().filter(counts).filter(|it| wanted.part(it).is_none()) {
            let is_key = part.kind == Kind::PrimaryKey;
            if is_key && part.columns(0).iter().any(|it| is_row_id(it)) && !has_key {
                continue;
            }
            // The sink makes indexes for cascades, and a primary key of a unique one.
            if part.name.starts_with("txtrail_") || is_key && found.is_made_by_sink() {
                clauses.push(part.drop_clause());
            } else {
                let drop = format!("ALTER TABLE {} {}", identifier(&found.name), part.drop_clause());
                self.extra(part.describe(&found.name), drop);
            }
        }
        // Each server names checks in its own way, and MariaDB keeps some with their columns.
        let checks = |table: &Table| table.parts.iter().filter(|it| it.says(&["CHECK", "("])).count();
        let has_checks = self.crosses && checks(found) >= checks(wanted);
        for part in wanted.parts.iter().filter(counts).filter(|it| it.kind != Kind::Check || !has_checks) {
            let (add, other) = (format!("ADD {}", part.sql), found.part(part));
            if other.is_some_and(|other| self.is_same(part, other)) {
                continue;
            }
            if part.kind == Kind::PrimaryKey && self.target.has_sink && !found.is_made_by_sink() {
                let clauses: Vec<_> = other.map(Part::drop_clause).into_iter().chain([add]).collect();
                let alter = format!("ALTER TABLE {} {}", identifier(&found.name), clauses.join(", "));
                let message = format!("the {} differs from the source's", part.describe(&found.name));
                self.drift(message, format!("{WAIT}; if it remains, at the target: {alter}"));
                continue;
            }
            clauses.extend(other.map(Part::drop_clause));
            if part.is_special_index() { &mut special } else { &mut clauses }.push(add);
        }
        (clauses, special)
    }

    fn options(&self, wanted: &Table, found: &Table) -> Vec<String> {
        if found.is_made_by_sink() {
            let resets = [("COMMENT", "COMMENT='' "), ("ROW_FORMAT", "ROW_FORMAT=DEFAULT ")];
            let resets: String = resets.iter().filter(|it| wanted.option(it.0).is_none()).map(|it| it.1).collect();
            let versioning = wanted.options.contains("WITH SYSTEM VERSIONING").then(|| "ADD SYSTEM VERSIONING".into());
            let options = wanted.options.replace(" WITH SYSTEM VERSIONING", "");
            return versioning.into_iter().chain([format!("{resets}{options}")]).collect();
        }
        let differs = |name: &&str| wanted.option(name) != found.option(name);
        let option =
            |name: &str| Some(format!("{name}={}", wanted.option(name).or((name == "COMMENT").then_some("''"))?));
        let mut options: Vec<_> = OPTIONS.into_iter().filter(differs).filter_map(option).collect();
        // A server leaves out a collation that is its character set's default.
        let charset = |table: &Table| table.option("CHARSET").map(|it| it.replace("utf8mb3", "utf8"));
        let collations = wanted.option("COLLATE").zip(found.option("COLLATE"));
        if !self.crosses && (charset(wanted) != charset(found) || collations.is_some_and(|(one, other)| one != other)) {
            options.extend(["CHARSET", "COLLATE"].into_iter().filter_map(option));
        }
        options
    }

    fn foreign_keys(&mut self, wanted: &Table, found: &Table) {
        let (name, table) = (&wanted.name, identifier(&wanted.name));
        for key in found.parts_of(Kind::ForeignKey).filter(|it| wanted.part(it).is_none()) {
            let message = format!("the target has the {}, which the source lacks", key.describe(name));
            self.drift(message, format!("at the target: ALTER TABLE {table} {}", key.drop_clause()));
        }
        let (mut drops, mut adds) = (Vec::new(), Vec::new());
        for key in wanted.parts_of(Kind::ForeignKey) {
            if found.part(key).is_some_and(|other| self.is_same(key, other)) {
                continue;
            }
            if let Some(database) = self.missing_database(&key.sql) {
                let message =
                    format!("the {} needs the database {database}, which the target lacks", key.describe(name));
                self.untranslated(message, "move that database first".into());
                continue;
            }
            drops.extend(found.part(key).map(Part::drop_clause));
            adds.push(format!("ADD {}", key.sql));
            let search = vec![orphan_search(&table, key).into()];
            self.add(
                Phase::AfterCutover,
                Stage::Validation,
                name,
                format!("rows of the {}", key.describe(name)),
                search,
            );
        }
        if !adds.is_empty() {
            adds.push("ALGORITHM=INPLACE".into());
        }
        self.change(Phase::Cutover, wanted, format!("foreign keys of {name}"), vec![drops, adds]);
    }
}

fn orphan_search(table: &str, key: &Part) -> String {
    let (mut is_set, mut matches) = (Vec::new(), Vec::new());
    for (child, parent) in key.columns(0).iter().zip(key.columns(1)) {
        is_set.push(format!("c.{} IS NOT NULL", identifier(child)));
        matches.push(format!("p.{} = c.{}", identifier(&parent), identifier(child)));
    }
    let (parent, is_set, matches) = (key.parent(), is_set.join(" AND "), matches.join(" AND "));
    format!(
        "SELECT 'orphan' FROM {table} c WHERE {is_set} AND NOT EXISTS (SELECT 1 FROM {parent} p WHERE {matches}) LIMIT 1"
    )
}
