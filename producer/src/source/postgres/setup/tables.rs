//! Plans what each table needs: its replica identity, the trigger that records users, and its place in the publication.

use txtrail_runtime::Result;
use txtrail_runtime::db::postgres::{identifier, literal, qualified};

use super::super::event_trigger::keep_identity;
use super::super::facts::Facts;
use super::super::inventory::{Candidate, Part};
use super::super::tracked::TrackedTables;
use super::super::types::Types;
use super::{OWN_DDL, Planner, RunAs};
use crate::capture::{Rules, may_leave_out, refusal};

impl Planner<'_> {
    pub(super) fn repairs(&self, candidate: &Candidate, facts: Option<&Facts>) -> Vec<Vec<String>> {
        let barred = || candidate.parts.iter().filter(|part| part.has_virtual || self.obstacle(part).is_some());
        let restore = |part: &Part| {
            let former = self.inventory.former_identities.get(&part.oid).filter(|_| self.has_records)?;
            Some(format!("ALTER TABLE ONLY {} REPLICA IDENTITY {former}", qualified(&part.table)))
        };
        let mut statements: Vec<_> = barred().filter_map(restore).collect();
        // Its updates would fail in any publication, and should not for the sake of txtrail's.
        let lacks_identity = facts.is_some_and(|facts| barred().any(|part| !part.has_identity(facts)));
        let is_ours = self.config.publication_is_own() || self.inventory.made_publication;
        if statements.is_empty() && lacks_identity && candidate.listed && is_ours && self.run_as == RunAs::Producer {
            statements.push(self.unpublish(candidate));
        }
        statements.into_iter().map(|statement| vec![OWN_DDL.into(), statement]).collect()
    }

    fn unpublish(&self, candidate: &Candidate) -> String {
        format!("ALTER PUBLICATION {} DROP TABLE ONLY {}", self.publication, qualified(&candidate.table))
    }

    /// Tells whether a table that needs a DBA is left out meanwhile. That goes for a new one, once capture has begun.
    pub(super) fn lets_wait(&self, candidate: &Candidate, known: &TrackedTables) -> bool {
        let is_new = !known.is_empty() && !known.contains_key(&candidate.oid);
        self.run_as == RunAs::Nobody && is_new && may_leave_out(self.config, &candidate.table)
    }

    pub(super) fn capture(
        &self,
        candidate: &Candidate,
        facts: &Facts,
        known: &TrackedTables,
    ) -> Result<Vec<Vec<String>>> {
        let refuse = |cause: &str, remedy: &str| Err(refusal(&candidate.table, cause, remedy));
        candidate.require_readable()?;
        if !known.contains_key(&candidate.oid) {
            candidate.require_loadable(self.config, facts, known)?;
        }
        let has_virtual = facts.attributes.iter().any(|attribute| attribute.is_virtual);
        let names: Vec<_> = candidate.track(facts, &Types::default(), known).names().collect();
        let sinks = self.config.sinks.iter().filter(|sink| sink.takes(&candidate.table));
        let mut sink_filters = sinks.flat_map(|sink| sink.table.iter()).filter(|it| it.row_rules().filter.is_some());
        let is_filtered = Rules::of(&self.config.source.table, &names).filter_rows()
            || sink_filters.any(|rule| names.iter().any(|name| rule.name().matches(name)));
        let needs_old_rows = is_filtered || self.config.needs_old_rows(&candidate.table);
        let needs_full = needs_old_rows || !facts.has_plain_primary_key();
        let mut blocked = candidate.parts.iter().filter_map(|part| Some((part, self.obstacle(part)?)));
        if candidate.filtered {
            return refuse("the publication has only some of its rows or columns", "publish it whole");
        } else if !candidate.parts.iter().all(|part| part.logged) {
            return refuse("it has an unlogged or foreign partition, whose changes are not in the log", "detach that");
        } else if has_virtual
            && (needs_old_rows || !candidate.parts.iter().all(|it| it.identity != 'f' && it.logs_key_of(facts)))
        {
            return refuse(
                "PostgreSQL logs no whole old rows of a table with a virtual column",
                "make that column STORED, or write only the replica, with no where, and make the key its replica identity",
            );
        } else if let Some((_, obstacle)) = blocked.find(|(part, _)| needs_old_rows || !part.logs_key_of(facts)) {
            let name = &obstacle.publication;
            let (purpose, other) = match (is_filtered, needs_old_rows) {
                (true, _) => ("its where", "take that where out"),
                (_, true) => ("its history", "write only its replica"),
                _ => ("finding its rows", "give it a primary key as its identity"),
            };
            let (cause, remedy) = match obstacle.has_column_list {
                true => ("has a column list for it", "publish the table there without a column list".into()),
                false => (
                    "leaves out its generated columns",
                    format!(
                        "once its subscribers have those as ordinary columns, and would not halt at them, \
                         ALTER PUBLICATION {} SET (publish_generated_columns = stored)",
                        identifier(name)
                    ),
                ),
            };
            return refuse(
                &format!(
                    "{purpose} needs REPLICA IDENTITY FULL, under which its updates would fail, since the publication \
                     {name} {cause}"
                ),
                &format!("{remedy}, or {other}"),
            );
        } else if facts.partitioned && !facts.has_plain_primary_key() && !self.guarded && self.run_as != RunAs::Nobody {
            return refuse(
                "it has no primary key, so updates of a new partition would fail",
                &format!("add one, or connect as {}", self.inventory.server.provider.administrator()),
            );
        } else if candidate.membership.is_none() && self.spares_publication {
            return Err(self.shared_publication(&format!("it lacks {}", candidate.table)));
        } else if facts.partitioned && self.spares_publication && !self.inventory.server.publishes_roots() {
            return Err(
                self.shared_publication(&format!("{} needs publish_via_partition_root = true", candidate.table))
            );
        }

        // Without the event trigger, a dropped key would make the application's updates fail.
        let is_full = candidate.parts.iter().any(|part| part.oid == candidate.oid && part.identity == 'f');
        let full = needs_full || is_full || !self.guarded && self.run_as != RunAs::Nobody;
        let prepared = candidate.parts.iter().map(|part| self.prepare_part(part, full));
        let mut groups: Vec<_> = prepared.filter(|statements| !statements.is_empty()).collect();
        if candidate.membership.is_none() {
            // For a plain table, the lock of its one group so far will do.
            let first = if facts.partitioned { None } else { groups.pop() };
            groups.push([first.unwrap_or_else(|| lock_writers(candidate, facts)), self.publish(candidate)].concat());
        }
        let alters_foreign_part =
            || candidate.parts.iter().any(|it| !it.owned && !self.prepare_part(it, full).is_empty());
        if !groups.is_empty() && self.run_as == RunAs::Producer && (!candidate.owned || alters_foreign_part()) {
            return refuse(
                "the url's user must be its owner, and that of any partition",
                "grant it the owner's role, or set manage = false",
            );
        }
        groups.iter_mut().for_each(|statements| statements.insert(0, OWN_DDL.into()));
        Ok(groups)
    }

    /// Prepares a part. The first statement that locks it takes the strongest lock of all that follow.
    fn prepare_part(&self, part: &Part, full: bool) -> Vec<String> {
        let (name, oid, mut statements) = (qualified(&part.table), part.oid, Vec::new());
        if !part.has_virtual
            && self.obstacle(part).is_none()
            && (part.identity != 'f' && full || !matches!(part.identity, 'd' | 'f'))
        {
            statements.extend(self.has_records.then(|| keep_identity(&oid.to_string())));
            statements.push(format!("ALTER TABLE ONLY {name} REPLICA IDENTITY FULL"));
        }
        if self.config.records_user() && self.has_records && self.publishes_notes && part.user_trigger.is_none() {
            // The number keeps a restored dump's trigger from clashing with one that is made meanwhile.
            statements.push(format!(
                "CREATE OR REPLACE TRIGGER txtrail_user_{oid} BEFORE INSERT OR UPDATE OR DELETE OR TRUNCATE ON {name}\n    \
                 EXECUTE FUNCTION txtrail.record_user();\nALTER TABLE ONLY {name} ENABLE ALWAYS TRIGGER txtrail_user_{oid}"
            ));
        }
        statements
    }

    fn publish(&self, candidate: &Candidate) -> Vec<String> {
        let table = qualified(&candidate.table);
        let mut statements = vec![format!("ALTER PUBLICATION {} ADD TABLE ONLY {table}", self.publication)];
        if self.has_records && self.inventory.server.publication.is_some() {
            statements.push(format!(
                "UPDATE txtrail.publications SET added = added || {}::oid WHERE publication = {} AND found IS NOT NULL",
                candidate.oid,
                literal(&self.config.publication())
            ));
        }
        statements
    }

    pub(super) fn release(&self, candidate: &Candidate) -> Vec<Vec<String>> {
        let triggers = candidate.parts.iter().filter(|_| !candidate.shared).filter_map(|part| {
            Some(format!("DROP TRIGGER {} ON {}", identifier(part.user_trigger.as_ref()?), qualified(&part.table)))
        });
        triggers.chain([self.unpublish(candidate)]).map(|statement| vec![OWN_DDL.into(), statement]).collect()
    }
}

/// Waits out the writers that began before the table is published, which would go on unpublished.
fn lock_writers(candidate: &Candidate, facts: &Facts) -> Vec<String> {
    let table = qualified(&candidate.table);
    if !facts.partitioned {
        return vec![format!("LOCK TABLE ONLY {table} IN SHARE ROW EXCLUSIVE MODE")];
    }
    // `lock_timeout` would count anew for each partition.
    let mut statements = vec![
        "SET LOCAL statement_timeout = '150ms'".into(),
        format!("LOCK TABLE {table} IN SHARE ROW EXCLUSIVE MODE"),
        "SET LOCAL statement_timeout = 0".into(),
    ];
    statements.extend((!facts.has_plain_primary_key()).then(|| {
        let check = format!(
            "BEGIN IF EXISTS (SELECT FROM pg_catalog.pg_partition_tree({}::oid), pg_catalog.pg_class c\n    \
             WHERE c.oid = relid AND relreplident <> 'f')\n\
             THEN RAISE lock_not_available USING MESSAGE = 'a partition was added meanwhile'; END IF; END",
            candidate.oid
        );
        format!("DO $$ {check} $$")
    }));
    statements
}
