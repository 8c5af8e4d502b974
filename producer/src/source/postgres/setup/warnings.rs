//! Says what capture will go without, and what the set-up would do to others.

use txtrail_runtime::Finding;
use txtrail_runtime::db::postgres::qualified;

use super::super::event_trigger;
use super::super::inventory::Obstacle;
use super::super::neighbours::ALLOW;
use super::{Planner, RunAs};

impl Planner<'_> {
    pub(super) fn warnings(&self) -> Vec<Finding> {
        let (server, neighbours) = (&self.inventory.server, &self.inventory.neighbours);
        let (mut warnings, administrator) = (Vec::new(), server.provider.administrator());
        let exposing = neighbours.exposing_publication(self.config);
        let shared = exposing.filter(|_| !self.is_logged).map(String::from);
        let fix = match shared.or(self.spares_publication.then(|| self.config.publication())) {
            Some(name) => format!("that needs txtrail's own tables in the publication {name}: {ALLOW}"),
            None if !server.only_administrators_own && (server.has_hooks || self.inventory.has_other_pipelines) => {
                format!(
                    "have {administrator} take over the schema txtrail and its tables, which others have altered or use too, \
                 and then start once as that role"
                )
            }
            None => format!(
                "start once as {administrator}; or have that role run the setup that `txtrail check` prints with manage = false"
            ),
        };
        let mut parts = self.inventory.captured.iter().flat_map(|(it, _)| &it.parts);
        let unrecorded = match parts.find(|part| part.user_trigger.is_none()) {
            _ if !self.publishes_notes => Some("the publication lacks txtrail.notes".into()),
            Some(part) if !self.has_records => {
                Some(format!("{} lacks a trigger that this role cannot add", part.table))
            }
            _ => None,
        };
        if let Some(why) = unrecorded.filter(|_| self.config.records_user()) {
            let has_column = self.config.sinks.iter().any(|sink| sink.ct.user);
            let effect = if has_column { ", so user = true would record no one" } else { "" };
            let message = format!("users and statement times go unrecorded, since {why}{effect}");
            warnings.push(Finding { message, fix: Some(fix.clone()) });
        }
        if !self.guarded {
            warnings.push(event_trigger::warning(fix));
        }
        if self.run_as == RunAs::Producer && !self.has_records {
            warnings.push(Finding {
                message: "another role owns txtrail's tables in the source, so `txtrail remove` will not restore the \
                          replica identities that this one changes"
                    .into(),
                fix: Some("connect as that role, or set manage = false and have it run the setup".into()),
            });
        }
        if self.keeps_old_trigger() {
            warnings.push(Finding {
                message: "the source has an older event trigger, which can make the application wait or fail".into(),
                fix: Some(format!(
                    "have {administrator} run the script that replaces it, which `txtrail check --setup` prints"
                )),
            });
        }
        for part in self.inventory.captured.iter().flat_map(|(it, _)| &it.parts).filter(|it| it.identity == 'f') {
            warnings.extend(self.obstacle(part).map(|Obstacle { publication, .. }| Finding {
                message: format!(
                    "updates of {} fail, since the publication {publication} does not allow its REPLICA IDENTITY FULL",
                    part.table
                ),
                fix: Some(format!("ALTER TABLE ONLY {} REPLICA IDENTITY DEFAULT", qualified(&part.table))),
            }));
        }
        if let Some(name) = exposing.filter(|_| self.is_logged) {
            warnings.push(Finding {
                message: format!(
                    "the publication {name} has txtrail's own tables, and a subscriber that lacks them halts"
                ),
                fix: Some("create the tables of the schema txtrail in each of its subscribers".into()),
            });
        }
        warnings
    }
}
