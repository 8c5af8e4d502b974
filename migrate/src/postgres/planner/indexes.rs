//! Plans indexes, and the constraints that have one.

use txtrail_runtime::db::postgres::identifier;

use super::super::archive::Entry;
use super::super::catalog::{Index, Relation};
use super::super::runner::ConcurrentBuild;
use super::super::text;
use super::tables::without_identity;
use super::{Planner, Rank, run_in_target};
use crate::Phase;

impl<'a> Planner<'a> {
    pub(super) fn index_or_constraint(&mut self, entry: &'a Entry) {
        let oid = entry.object.1;
        let dependencies = entry.dependencies.iter().filter_map(|id| self.source.by_id.get(id).copied());
        let tables: Vec<_> =
            [entry].into_iter().chain(dependencies).flat_map(|it| self.source.relation_of(it)).collect();
        for table in tables {
            let is_it =
                |it: &&Index| if entry.kind == "INDEX" { it.oid == oid } else { it.constraint_oid == Some(oid) };
            if let Some(index) = table.indexes.iter().find(is_it) {
                return self.index(entry, table, index);
            }
            if let Some(constraint) = table.constraints.iter().find(|it| entry.kind != "INDEX" && it.oid == oid) {
                return self.constraint(table, constraint);
            }
        }
        // It is a domain's.
        self.other(entry)
    }

    fn index(&mut self, entry: &'a Entry, table: &'a Relation, index: &'a Index) {
        let (phase, present) = (self.index_phase(table, index), self.target.relation(&table.sql_name));
        let Some(existing) = present.and_then(|it| it.index(&index.name)) else {
            let is_spare =
                |it: &&Index| table.index(&it.name).is_none() && !self.claimed.contains(&it.oid) && !it.is_broken;
            let spare: Vec<_> = present.iter().flat_map(|it| &it.indexes).filter(is_spare).collect();
            if let Some(renamed) = spare.iter().find(|it| self.is_same_index(table, index, it)) {
                self.claimed.insert(renamed.oid);
                let sql = format!("ALTER INDEX {} RENAME TO {};", renamed.sql_name, identifier(&index.name));
                self.step(Phase::BeforeLoad, entry.label(), sql);
            } else if let Some(other) = spare.iter().find(|it| it.is_primary && index.is_primary) {
                self.differing_index(table, other);
            } else if let Some((other_table, other)) = self.target.indexes.get(&*index.sql_name).copied() {
                self.differing_index(other_table, other);
            } else {
                self.build(entry, table, index, phase, "");
            }
            return;
        };
        let is_loose = existing.constraint.is_none() && !existing.is_attached && table.kind != 'p';
        if !existing.is_broken && self.is_same_index(table, index, existing) {
            let dumped = self.target.entries.get(&entry.key()).map_or(Vec::new(), |it| text::statements(&it.sql));
            let lacking: Vec<_> =
                without_identity(&entry.sql).into_iter().skip(1).filter(|it| !dumped.contains(it)).collect();
            if !lacking.is_empty() {
                self.side_step(Rank::Object, phase, format!("options of {}", entry.label()), lacking.join("\n"));
            }
        } else if !is_loose {
            self.differing_index(table, existing);
        } else if !existing.is_broken && index.can_be_built_first() && index.definition == existing.definition {
            // An earlier run has built it, and ended before it added the constraint.
            self.step(phase, entry.label(), finish(entry, table, index));
        } else {
            self.remade.insert(entry.id);
            self.build(entry, table, index, phase, &format!("DROP INDEX {};\n", index.sql_name));
        }
    }

    fn index_phase(&self, table: &Relation, index: &Index) -> Phase {
        let root = self.source.relation(&table.root).unwrap_or(table);
        let has_plain_key = root.primary_key().is_some_and(|it| it.is_immediate) && self.settings.key(root).is_none();
        let may_be_key =
            index.unique_columns.is_some() && !has_plain_key && (table.bound.is_none() || index.is_attached);
        let is_identity =
            text::after(&table.replica_identity, &["INDEX"]).is_some_and(|it| text::leading_name(it) == index.name);
        // A partition that joins a table of the target brings the indexes that this has.
        let joins = table.bound.is_some()
            && self.target.relation(&table.root).is_some()
            && self.target.relation(&table.sql_name).is_none_or(|it| it.bound.is_none());
        if index.is_primary || may_be_key || is_identity || joins { Phase::BeforeLoad } else { Phase::AfterLoad }
    }

    fn is_same_index(&mut self, table: &Relation, one: &Index, other: &Index) -> bool {
        let is_unique = |it: &Index| it.definition.starts_with("CREATE UNIQUE");
        let (shape, other_shape) = match (&one.constraint, &other.constraint) {
            (Some(one), Some(other)) => (Some(&**one), Some(&**other)),
            (None, None) => (text::after(&one.definition, &["USING"]), text::after(&other.definition, &["USING"])),
            _ => return false,
        };
        is_unique(one) == is_unique(other)
            && self.probes.same_clauses(shape.unwrap_or_default(), other_shape.unwrap_or_default(), &table.sql_name)
    }

    fn differing_index(&mut self, table: &Relation, existing: &Index) {
        self.claimed.insert(existing.oid);
        let message = format!("{} differs from the source's", existing.label(table));
        self.obstacle(message, format!("with the pipeline stopped, {}", run_in_target(&existing.drop_sql(table))));
    }

    fn build(&mut self, entry: &Entry, table: &Relation, index: &Index, phase: Phase, drop: &str) {
        let sql = self.placed(entry, &format!("{drop}{}", without_identity(&entry.sql).join("\n")));
        let tablespace = self.tablespace(entry).unwrap_or("''".into());
        let job = self.step(phase, entry.label(), sql);
        job.scans = Some(table.sql_name.clone());
        if table.kind != 'p' && (index.constraint.is_none() || index.can_be_built_first()) {
            let statements = vec![
                format!("SET default_tablespace = {tablespace}"),
                format!("DROP INDEX CONCURRENTLY IF EXISTS {}", index.sql_name),
                index.definition.replacen(" INDEX ", " INDEX CONCURRENTLY ", 1),
            ];
            job.concurrently = Some(ConcurrentBuild { statements, finish: finish(entry, table, index) });
        }
    }
}

/// Spells what an entry does beside building its index.
fn finish(entry: &Entry, table: &Relation, index: &Index) -> String {
    let (name, kind) = (identifier(&index.name), if index.is_primary { "PRIMARY KEY" } else { "UNIQUE" });
    let constraint = format!("ALTER TABLE ONLY {} ADD CONSTRAINT {name} {kind} USING INDEX {name};", table.sql_name);
    let constraint = index.constraint.as_ref().map(|_| &*constraint);
    constraint.into_iter().chain(without_identity(&entry.sql).into_iter().skip(1)).collect::<Vec<_>>().join("\n")
}

impl Index {
    /// Tells whether it is a constraint's, and refuses no more rows without that.
    fn can_be_built_first(&self) -> bool {
        self.constraint.is_some() && self.is_immediate && !self.is_exclusion
    }

    pub(super) fn label(&self, table: &Relation) -> String {
        format!(
            "{} {} on {}",
            if self.constraint.is_some() { "constraint" } else { "index" },
            self.name,
            table.sql_name
        )
    }

    pub(super) fn drop_sql(&self, table: &Relation) -> String {
        match self.constraint {
            Some(_) => format!("ALTER TABLE {} DROP CONSTRAINT {};", table.sql_name, identifier(&self.name)),
            None => format!("DROP INDEX {};", self.sql_name),
        }
    }
}
