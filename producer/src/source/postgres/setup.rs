//! Decides what the source still needs for capture, as SQL.

use txtrail_runtime::config::Config;
use txtrail_runtime::postgres::{identifier, literal, qualified};
use txtrail_runtime::{Error, Result};
use txtrail_schemas::TableName;

use super::facts::{DESCRIBE, Facts};
use super::inventory::{Candidate, Inventory};

/// Each group of statements runs in a transaction of its own.
#[derive(Default)]
pub struct Plan {
    pub shared: Vec<String>,
    pub tables: Vec<(TableName, Vec<String>)>,
}

impl Plan {
    pub fn is_empty(&self) -> bool {
        self.shared.is_empty() && self.tables.is_empty()
    }

    pub fn script(&self) -> String {
        let groups = [&self.shared].into_iter().chain(self.tables.iter().map(|(_, statements)| statements));
        groups
            .filter(|group| !group.is_empty())
            .map(|group| format!("BEGIN;\n{};\nCOMMIT;\n", group.join(";\n")))
            .collect()
    }
}

/// Who would run the plan.
#[derive(Clone, Copy, PartialEq)]
pub enum Hands {
    /// The producer's own role.
    Own,
    /// A superuser, who is shown the SQL.
    Administrator,
    /// No one: the plan has only what capture cannot do without.
    Nobody,
}

pub fn plan(config: &Config, inventory: &Inventory, hands: Hands) -> Result<Plan> {
    let server = &inventory.server;
    let superuser = hands == Hands::Administrator || hands == Hands::Own && server.superuser;
    let has_notes = hands != Hands::Nobody && (superuser || server.owns_notes != Some(false));
    if let Some(owner) = server.foreign_owner.as_ref().filter(|_| has_notes) {
        return Err(Error::stop(format!(
            "the schema txtrail in the source belongs to {owner}, who could forge what txtrail notes there"
        ))
        .help("drop that schema; or, if the role is txtrail's, give it REPLICATION"));
    }
    let publishes_notes = has_notes || server.publication.as_ref().is_some_and(|it| it.has_notes);
    let installs_trigger = superuser && server.only_superusers_own && !server.event_trigger;
    let guarded = publishes_notes && (server.event_trigger || installs_trigger);
    let planner =
        Planner { config, inventory, hands, has_notes, guarded, publication: identifier(&config.publication()) };

    let mut plan = Plan::default();
    if has_notes && (server.owns_notes.is_none() || !server.has_records) {
        plan.shared.push(include_str!("install.sql").trim().into());
    }
    if installs_trigger {
        let script = include_str!("follow_ddl.sql").trim().replace("/* describe.sql */", DESCRIBE);
        plan.shared.push(script.replace("/* keep_identity.sql */", &keep_identity("part.oid")));
    }
    if has_notes && (!inventory.enrolled || server.publication.is_none()) {
        let names = [config.pipeline(), &config.publication(), &config.slot()].map(literal).join(", ");
        let named = format!("(VALUES ({names})) named (pipeline, publication, slot)");
        plan.shared.push(include_str!("enrol.sql").trim().replace("/* named */", &named));
    }
    plan.shared.extend(planner.publication_statements());
    for (candidate, facts) in &inventory.captured {
        plan.tables.push((candidate.table.clone(), planner.capture(candidate, facts)?));
    }
    // A publication that the user named may serve others too.
    if hands == Hands::Own && config.publication_is_own() {
        plan.tables.extend(
            inventory
                .others
                .iter()
                .filter(|it| it.listed && it.owned)
                .map(|it| (it.table.clone(), planner.release(it))),
        );
    }
    plan.tables.retain(|(_, statements)| !statements.is_empty());
    Ok(plan)
}

/// Records a table's replica identity, unless that is FULL. The last that anyone chose is the one to restore.
fn keep_identity(oid: &str) -> String {
    include_str!("keep_identity.sql").trim().replace("/* table */", oid)
}

struct Planner<'a> {
    config: &'a Config,
    inventory: &'a Inventory,
    hands: Hands,
    /// txtrail's own tables will exist, and may be used.
    has_notes: bool,
    /// The event trigger will follow DDL.
    guarded: bool,
    publication: String,
}

impl Planner<'_> {
    fn publication_statements(&self) -> Vec<String> {
        let (name, found) = (&self.publication, &self.inventory.server.publication);
        let partitions =
            self.inventory.captured.iter().any(|(_, facts)| facts.partitioned) || self.hands != Hands::Nobody;
        let mut options = vec!["publish = 'insert, update, delete, truncate'", "publish_via_partition_root = true"];
        // From 18 on, updates fail if a FULL identity has generated columns that are not published.
        let generated = self.inventory.version >= 180_000 && self.hands != Hands::Nobody;
        options.extend(generated.then_some("publish_generated_columns = stored"));
        let mut statements = match found {
            None => vec![format!("CREATE PUBLICATION {name} WITH ({})", options.join(", "))],
            Some(it) if it.complete && (it.via_root || !partitions) && (it.with_generated || !generated) => Vec::new(),
            Some(_) => vec![format!("ALTER PUBLICATION {name} SET ({})", options.join(", "))],
        };
        if self.has_notes && !found.as_ref().is_some_and(|it| it.has_notes) {
            statements.push(format!("ALTER PUBLICATION {name} ADD TABLE txtrail.notes"));
        }
        statements
    }

    fn capture(&self, candidate: &Candidate, facts: &Facts) -> Result<Vec<String>> {
        let (table, mut statements) = (qualified(&candidate.table), Vec::new());
        let refuse = |why: &str, help: &str| {
            let help = format!("{help}; or leave it out with source.exclude");
            Err(Error::stop(format!("cannot capture {}: {why}", candidate.table)).help(help))
        };
        let has_virtual = facts.attributes.iter().any(|attribute| attribute.is_virtual);
        let needs_full = self.config.needs_old_rows(&candidate.table) || !facts.has_plain_primary_key();
        if !candidate.readable {
            return refuse("permission denied", &format!("GRANT SELECT ON {table} to the url's user"));
        } else if candidate.filtered {
            return refuse("the publication has only some of its rows or columns", "publish it whole");
        } else if !candidate.parts.iter().all(|part| part.logged) {
            return refuse("it has an unlogged or foreign partition, whose changes are not in the log", "detach that");
        } else if has_virtual && needs_full {
            return refuse(
                "PostgreSQL logs no whole old rows of a table with a virtual column",
                "make that column STORED",
            );
        } else if facts.partitioned && !facts.has_plain_primary_key() && !self.guarded && self.hands != Hands::Nobody {
            return refuse(
                "it has no primary key, so updates of a new partition would fail",
                "add one, or connect as a superuser",
            );
        }

        // Without the event trigger, a dropped key would make the application's updates fail.
        let is_full = candidate.parts.iter().any(|part| part.oid == candidate.oid && part.identity == 'f');
        let full = !has_virtual && (needs_full || is_full || !self.guarded && self.hands != Hands::Nobody);
        for part in &candidate.parts {
            let (name, oid) = (qualified(&part.table), part.oid);
            if part.identity != 'f' && full || !matches!(part.identity, 'd' | 'f') {
                statements.extend(self.has_notes.then(|| keep_identity(&oid.to_string())));
                statements.push(format!(
                    "ALTER TABLE ONLY {name} REPLICA IDENTITY {}",
                    if has_virtual { "DEFAULT" } else { "FULL" }
                ));
            }
            if self.config.records_user() && self.has_notes && part.user_trigger.is_none() {
                // The number keeps a restored dump's trigger from clashing with one that is made meanwhile.
                statements.push(format!(
                    "CREATE OR REPLACE TRIGGER txtrail_user_{oid} BEFORE INSERT OR UPDATE OR DELETE OR TRUNCATE ON {name}\n    \
                     EXECUTE FUNCTION txtrail.record_user();\nALTER TABLE ONLY {name} ENABLE ALWAYS TRIGGER txtrail_user_{oid}"
                ));
            }
        }
        if candidate.membership.is_none() {
            // Writers that began before would otherwise go on unpublished.
            statements.insert(
                0,
                format!(
                    "LOCK TABLE {}{table} IN SHARE ROW EXCLUSIVE MODE",
                    if facts.partitioned { "" } else { "ONLY " }
                ),
            );
            statements.push(format!("ALTER PUBLICATION {} ADD TABLE ONLY {table}", self.publication));
            if self.has_notes && self.inventory.server.publication.is_some() {
                statements.push(format!(
                    "UPDATE txtrail.publications SET added = added || {}::oid WHERE publication = {} AND found IS NOT NULL",
                    candidate.oid,
                    literal(&self.config.publication())
                ));
            }
        }
        if !statements.is_empty() && self.hands == Hands::Own && !candidate.owned {
            return refuse("the url's user must be its owner", "grant it the owner's role, or set manage = false");
        }
        Ok(statements)
    }

    fn release(&self, candidate: &Candidate) -> Vec<String> {
        let triggers = candidate.parts.iter().filter(|_| !candidate.shared).filter_map(|part| {
            Some(format!("DROP TRIGGER {} ON {}", identifier(part.user_trigger.as_ref()?), qualified(&part.table)))
        });
        [format!("ALTER PUBLICATION {} DROP TABLE ONLY {}", self.publication, qualified(&candidate.table))]
            .into_iter()
            .chain(triggers)
            .collect()
    }
}
