//! Plans what the source's dump does not lead to: what only the target has, and what no dump or pipeline carries.

use txtrail_runtime::Finding;
use txtrail_runtime::db::postgres::identifier;

use super::super::archive::Entry;
use super::super::catalog::{Constraint, ExtensionTable, Relation};
use super::super::text;
use super::{Planner, Rank, is_sinks_comment, is_txtrails};
use crate::Phase;

impl<'a> Planner<'a> {
    pub(super) fn leftovers(&mut self) {
        for present in self.target.schema.relations.values() {
            match self.source.relation(&present.sql_name) {
                Some(table) => self.surplus_parts(table, present),
                None if present.parents.iter().any(|it| self.source.relation(it).is_some()) => {
                    self.surplus(format!("table {}", present.sql_name), &format!("DROP TABLE {};", present.sql_name));
                }
                None => {}
            }
        }
        self.surplus_entries();
        self.surplus_objects();
        self.beside_the_dump();
        self.uncopied_data();
    }

    fn surplus(&mut self, label: String, drop: &str) {
        let fix = format!("add it to the source too, or run this in the target: {}", drop.trim());
        self.drift(format!("{label} is only in the target"), fix);
    }

    fn surplus_parts(&mut self, table: &'a Relation, present: &'a Relation) {
        for index in present.indexes.iter().filter(|it| table.index(&it.name).is_none() && !it.is_attached) {
            // The sink makes a primary key of whichever index it finds rows by.
            let is_sinks = index.is_primary
                && table.primary_key().is_none()
                && (index.name == format!("{}_pkey", table.name) || index.name.starts_with("txtrail_"))
                && table.indexes.iter().any(|it| it.unique_columns == index.unique_columns);
            if is_sinks {
                // A foreign key that came first would depend on it.
                let label = format!("removal of the sink's key on {}", table.sql_name);
                self.side_step(Rank::First, Phase::Cutover, label, index.drop_sql(table));
            } else if !self.claimed.contains(&index.oid) {
                self.surplus(index.label(table), &index.drop_sql(table));
            }
        }
        for constraint in present.constraints.iter().filter(|it| it.is_local) {
            if !self.is_wanted(table, constraint) {
                let drop = format!("ALTER TABLE {} DROP CONSTRAINT {};", table.sql_name, identifier(&constraint.name));
                self.surplus(constraint.label(&table.sql_name), &drop);
            }
        }
    }

    /// Tells whether the source has a constraint of this name on the table, or on one that it is a partition of.
    fn is_wanted(&self, table: &Relation, constraint: &Constraint) -> bool {
        let mut parents = table.parents.iter().filter_map(|it| self.source.relation(it));
        table.constraint(&constraint.name).is_some() || parents.any(|it| self.is_wanted(it, constraint))
    }

    fn surplus_entries(&mut self) {
        for entry in &self.target.schema.entries {
            let Some(table) = self.target.relation_of(entry).next().filter(|_| entry.kind != "COMMENT").or_else(|| {
                let subject = entry.dependencies.iter().find_map(|id| self.target.by_id.get(id))?;
                self.target.relation_of(subject).next()
            }) else {
                continue;
            };
            let is_in_source = self.source.entries.get(&entry.key()).is_some_and(|it| !is_txtrails(it));
            if is_in_source || self.source.relation(&table.sql_name).is_none() {
                continue;
            }
            let name = &table.sql_name;
            match &*entry.kind {
                "COMMENT" if is_sinks_comment(entry) => {
                    let label = format!("removal of the sink's comment on {name}");
                    self.side_step(Rank::Object, Phase::BeforeLoad, label, format!("COMMENT ON TABLE {name} IS NULL;"));
                }
                "TRIGGER" | "RULE" | "POLICY" if !is_txtrails(entry) && !entry.tag.ends_with(" _RETURN") => {
                    self.surplus(entry.label(), &entry.drop_sql);
                }
                "ROW SECURITY" => {
                    self.surplus(entry.label(), &format!("ALTER TABLE {name} DISABLE ROW LEVEL SECURITY;"))
                }
                _ => {}
            }
        }
    }

    /// Lists what the application may have dropped. On a way back, the target has instead what could not be carried.
    fn surplus_objects(&mut self) {
        let is_shared = |schema: &str| self.source.schemas.iter().any(|it| text::leading_name(&it.identity) == schema);
        let is_surplus = |entry: &&Entry| {
            self.target
                .objects_by_id
                .get(&entry.object)
                .is_some_and(|it| it.is_ours && self.source.counterpart(it).is_none())
                && is_shared(&entry.schema)
                && !self.source.schema.server.has_had_sink
        };
        for entry in Vec::from_iter(self.target.schema.entries.iter().filter(is_surplus)) {
            let name = self.target.relation_of(entry).next().and_then(|it| text::after(&it.sql_name, &["."]));
            let comment = format!("TABLE {}", name.unwrap_or_default());
            match &*entry.kind {
                "VIEW" | "MATERIALIZED VIEW" | "FUNCTION" | "PROCEDURE" | "AGGREGATE" => {
                    self.surplus(entry.label(), &entry.drop_sql)
                }
                // It may be a history table, or hold someone's rows.
                "TABLE"
                    if !self
                        .target
                        .entries
                        .get(&["COMMENT", &entry.schema, &comment, ""])
                        .is_some_and(|it| is_sinks_comment(it)) =>
                {
                    let fix = "drop it there, if the application has dropped it in the source".into();
                    self.untranslated(format!("{}: only the target has it", entry.label()), fix);
                }
                _ => {}
            }
        }
    }

    fn beside_the_dump(&mut self) {
        let (source, target) = (&self.source.schema.server, &self.target.schema.server);
        for name in source.unreadable.keys() {
            let fix = format!("GRANT SELECT ON {name} TO {}, with USAGE on its schema", identifier(&source.user));
            let message = format!("the source's user may not read {name}, so it cannot be carried");
            match self.settings.excludes(name) {
                true => self.untranslated(message, fix),
                false => self.drift(message, format!("{fix}, or add it to source.exclude")),
            }
        }
        let own = self.settings.publication();
        let lists = [
            ("publication", &source.publications, &target.publications),
            ("subscription", &source.subscriptions, &target.subscriptions),
            ("database setting", &source.settings, &target.settings),
        ];
        for (kind, names, present) in lists {
            for name in names.iter().filter(|it| !present.contains(it) && **it != own) {
                let fix = "give it to the target yourself, if it is needed there".into();
                self.untranslated(format!("{kind} {name}: it is no part of the schema"), fix);
            }
        }
    }

    /// Lists data that no pipeline copies. It is out of the cutover's way once someone has copied it by hand.
    fn uncopied_data(&mut self) {
        let (source, target) = (self.source.schema, self.target.schema);
        let is_captured = |it: &ExtensionTable| it.is_ours && !self.settings.excludes(&it.name);
        let of_extensions =
            Vec::from_iter(source.extension_tables.iter().filter(|it| it.has_rows != Some(false) && !is_captured(it)));
        let mut list = |message: String, fix: String, has_copy: bool| match has_copy {
            true => self.untranslated(message, "make sure that the target's copy is current".into()),
            false => self.plan.uncopied.push(Finding { message, fix: Some(fix) }),
        };
        if source.server.large_objects.is_some() {
            list(
                "the source has large objects, whose contents no pipeline copies".into(),
                "once the application has stopped, copy them with `pg_dump --data-only --blobs --exclude-schema='*'`"
                    .into(),
                source.server.large_objects == target.server.large_objects,
            );
        }
        for ExtensionTable { extension, name, has_rows, .. } in of_extensions {
            // An extension that cannot be carried has its own finding.
            let is_empty = target.extension_tables.iter().any(|it| it.name == *name && it.has_rows == Some(false));
            list(
                format!("the rows that were added to {name}, of the extension {extension}, are not captured"),
                "copy them with `pg_dump --data-only --table`, once the target has the extension".into(),
                has_rows.is_none() || !is_empty,
            );
        }
        for Relation { sql_name, .. } in source.relations.values().filter(|it| it.has_unlogged_rows) {
            list(
                format!("{sql_name} is unlogged, so its rows are not captured"),
                format!("ALTER TABLE {sql_name} SET LOGGED in the source, copy its rows yourself, or TRUNCATE it"),
                target.relations.get(sql_name).is_some_and(|it| it.has_unlogged_rows),
            );
        }
    }
}
