//! Carries the grants on the database and its objects. None is ever revoked.

use std::collections::BTreeMap;

use txtrail_runtime::db::mysql::identifier;

use super::{Comparison, Stage};
use crate::mysql::accounts::Grant;
use crate::mysql::program::{Program, Sort};

impl Comparison<'_> {
    pub(super) fn grants(&mut self, programs: &[Program]) {
        let (source, target) = (self.source, self.target);
        // The server keeps the grants of a table that is dropped.
        let has_object = |grant: &Grant| {
            let is_program = |it: &Program| it.sort < Sort::Trigger && it.name.eq_ignore_ascii_case(&grant.object);
            grant.sort.is_empty() || source.tables.contains_key(&grant.object) || programs.iter().any(is_program)
        };
        let is_held = |grant: &Grant| {
            target.grants.contains(grant) || target.grants.contains(&Grant { is_grantable: true, ..grant.clone() })
        };
        // The two users of the pipeline have what each was given for its part.
        let is_pipelines = |grant: &Grant| [source, target].iter().any(|it| it.rights.account == grant.account);
        let mut lacking: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for grant in source.grants.iter().filter(|it| it.privilege != "USAGE" && !is_pipelines(it)) {
            let is_carried = !self.crosses || !["DELETE HISTORY", "SHOW CREATE ROUTINE"].contains(&&*grant.privilege);
            if is_carried && has_object(grant) && !is_held(grant) {
                lacking
                    .entry((&grant.account, &grant.sort, &grant.object, grant.is_grantable))
                    .or_default()
                    .push(grant);
            }
        }
        for ((account, ..), grants) in lacking {
            let (object, sql) = self.grant_statement(&grants);
            let may_grant =
                target.rights.has("GRANT OPTION") && grants.iter().all(|it| target.rights.has(&it.privilege));
            if target.has_account(account) && may_grant {
                self.add(self.phase_of_views(), Stage::Grants, "", object, vec![sql.into()]);
            } else {
                let why =
                    if may_grant { "that account is not known at the target" } else { "the target's user may not" };
                self.untranslated(format!("the {object} are not carried: {why}"), format!("at the target: {sql}"));
            }
        }
    }

    /// Names and writes grants that one statement makes.
    fn grant_statement(&self, grants: &[&Grant]) -> (String, String) {
        let Grant { account, sort, object, is_grantable, .. } = grants[0];
        let privilege = |it: &&Grant| match &*it.column {
            "" => it.privilege.clone(),
            column => format!("{} ({})", it.privilege, identifier(column)),
        };
        let database = &self.target.database;
        let (name, on) = match &**sort {
            "" if self.target.grants_take_patterns => {
                ("the database", format!("{}.*", identifier(&database.replace('_', "\\_").replace('%', "\\%"))))
            }
            "" => ("the database", format!("{}.*", identifier(database))),
            _ => (&**object, format!("{sort} {}.{}", identifier(database), identifier(object))),
        };
        let privileges = grants.iter().map(privilege).collect::<Vec<_>>().join(", ");
        let option = if *is_grantable { " WITH GRANT OPTION" } else { "" };
        (format!("grants on {name} to {account}"), format!("GRANT {privileges} ON {on} TO {account}{option}"))
    }
}
