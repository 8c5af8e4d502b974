//! Plans owners and privileges, as far as the target has the roles and its user may. The rest is listed.

use std::collections::BTreeMap;

use txtrail_runtime::db::postgres::identifier;

use super::super::archive::Entry;
use super::super::catalog::{Grant, Object};
use super::super::text;
use super::{Planner, Rank, State};
use crate::Phase;

/// The first version with the privilege `MAINTAIN`.
const WITH_MAINTAIN: u32 = 170_000;

impl<'a> Planner<'a> {
    /// Plans the schema `public`, which a dump may not mention.
    pub(super) fn public_schema(&mut self) {
        let is_public = |it: &&Object| it.kind == "SCHEMA" && it.identity == "public";
        let Some(public) = self.source.schemas.iter().copied().find(is_public) else { return };
        let Some(existing) = self.target.counterpart(public) else {
            self.step(Phase::BeforeLoad, "schema public".into(), "CREATE SCHEMA public;");
            return self.owner_and_privileges(public, "");
        };
        // Its usual owner differs between versions, so one that cannot be carried is not worth a word.
        let target = &self.target.schema.server;
        let may_give = target.is_superuser || existing.is_ours && target.roles.get(&public.owner) == Some(&true);
        let is_given = may_give && public.owner != "pg_database_owner";
        let owner = if is_given { self.owner(public, Some(existing), "") } else { &existing.owner };
        self.privileges(public, Some(existing), owner);
    }

    pub(super) fn owner_and_privileges(&mut self, object: &'a Object, schema: &str) {
        let existing = self.target.counterpart(object);
        // These follow the step that makes the object.
        if let (None, Some(State::Pending(phase))) = (existing, self.states.get(&self.current.0)) {
            self.current.1 = *phase;
        }
        let owner = self.owner(object, existing, schema);
        self.privileges(object, existing, owner);
    }

    /// Returns the role that will own the object in the target.
    fn owner(&mut self, object: &'a Object, existing: Option<&'a Object>, schema: &str) -> &'a str {
        let (source, target) = (&self.source.schema.server, &self.target.schema.server);
        let (wanted, present) = (&object.owner, existing.map_or(&target.user, |it| &it.owner));
        // On the way back, the source's user may own what it could not give to its owner when it was the target's.
        let is_stand_in = existing.is_some()
            && source.has_had_sink
            && *wanted == source.user
            && source.roles.get(present) != Some(&true);
        if wanted == present || is_stand_in {
            return present;
        }
        let may_become = target.roles.get(wanted);
        let may_give = target.is_superuser
            || may_become == Some(&true)
                && existing.is_none_or(|it| it.is_ours)
                && object.kind != "EVENT TRIGGER"
                && self.may_create_in(schema, wanted);
        if may_become.is_none() {
            self.lacks_role(wanted);
            return present;
        } else if !may_give {
            self.untranslated(
                format!("ownership by {wanted}: the target's user may not hand objects to that role"),
                format!(
                    "GRANT {} TO {} in the target, let that role create in its schemas, and run `txtrail schema apply`",
                    identifier(wanted),
                    identifier(&target.user)
                ),
            );
            return present;
        }
        // A sequence that belongs to a column goes with its table.
        let is_linked = object.sequence.as_ref().is_some_and(|it| it.is_identity)
            || existing.and_then(|it| it.sequence.as_ref()).is_some_and(|it| it.table.is_some());
        if !is_linked {
            let kind = object.kind.replace('-', " ").replace(" OBJECT", "");
            let sql = format!("ALTER {kind} {} OWNER TO {};", object.identity, identifier(wanted));
            let rank = if kind == "EVENT TRIGGER" { Rank::Last } else { Rank::Object };
            self.side_step(rank, Phase::BeforeLoad, format!("owner of {}", object.label()), sql);
        }
        wanted
    }

    /// Tells whether a role may create in a schema of the target, once that has its owner and privileges.
    fn may_create_in(&self, schema: &str, role: &str) -> bool {
        let is_it = |it: &&Object| it.kind == "SCHEMA" && text::leading_name(&it.identity) == schema;
        let Some(wanted) = self.source.schemas.iter().copied().find(is_it) else { return true };
        let existing = self.target.counterpart(wanted);
        let is_for_role = |it: &Grant| it.grantee.as_ref().is_some_and(|it| it.is_empty() || it == role);
        let lets = |schema: &Object| schema.grants.iter().any(|it| it.privilege == "CREATE" && is_for_role(it));
        match existing {
            Some(existing) if !existing.is_ours => existing.owner == role || lets(existing),
            _ => {
                lets(wanted)
                    || wanted.owner == role
                    || wanted.owner == "pg_database_owner" && role == self.target.schema.server.owner
            }
        }
    }

    fn privileges(&mut self, object: &'a Object, existing: Option<&'a Object>, owner: &'a str) {
        let (source, target) = (&self.source.schema.server, &self.target.schema.server);
        let present = existing.map_or(&object.initial_grants, |it| &it.grants);
        let is_known = |it: &&Grant| it.privilege != "MAINTAIN" || source.version.min(target.version) >= WITH_MAINTAIN;
        let role = |it: &'a Grant| it.grantee.as_deref().unwrap_or(owner);
        let covers = |one: &'a Grant, other: &'a Grant| {
            (role(one), &one.privilege, &one.column) == (role(other), &other.privilege, &other.column)
        };
        let mut changes = BTreeMap::<_, Vec<_>>::new();
        for grant in object.grants.iter().filter(is_known) {
            let is_enough = |it: &Grant| it.is_grantable || !grant.is_grantable || role(grant) == owner;
            if present.iter().any(|it| covers(it, grant) && is_enough(it)) {
                continue;
            } else if role(grant).is_empty() || target.roles.contains_key(role(grant)) {
                let option = if grant.is_grantable { " WITH GRANT OPTION" } else { "" };
                changes.entry((Change::Grant, role(grant), option)).or_default().push(grant.spelled());
            } else {
                self.lacks_role(role(grant));
            }
        }
        for grant in present.iter().filter(is_known).filter(|it| !object.grants.iter().any(|wanted| covers(wanted, it)))
        {
            // The source says nothing about a role that it lacks, nor about its owner's rights and those that the sink needs.
            let is_judged = grant.grantee.as_ref().is_none_or(|it| {
                it.is_empty() || source.roles.contains_key(it) && *it != target.user && *it != object.owner
            });
            if is_judged {
                let change = if role(grant) == owner { Change::RevokeOwners } else { Change::Revoke };
                changes.entry((change, role(grant), " CASCADE")).or_default().push(grant.spelled());
            }
        }
        for ((change, role, rest), privileges) in changes {
            let role = if role.is_empty() { "PUBLIC".into() } else { identifier(role) };
            let (verb, preposition) = if change == Change::Grant { ("GRANT", "TO") } else { ("REVOKE", "FROM") };
            let sql = format!("{verb} {} ON {} {preposition} {role}{rest};", privileges.join(", "), object.in_grant());
            let label = format!("privileges of {role} on {}", object.label());
            if existing.is_some_and(|it| !it.is_ours) {
                let fix = format!("have its owner run this in the target: {sql}");
                self.untranslated(format!("{label}: the target's user may not set them"), fix);
            } else if change == Change::RevokeOwners {
                self.side_step(Rank::Last, Phase::Cutover, label, sql);
            } else {
                self.side_step(Rank::Object, Phase::BeforeLoad, label, sql);
            }
        }
    }

    fn lacks_role(&mut self, role: &str) {
        self.untranslated(
            format!(
                "role {role}: the target has none of that name, so what it owns or was granted is not handed to it"
            ),
            "create that role in the target, and run `txtrail schema apply`".into(),
        );
    }

    /// Lists privileges that were changed on what is built in, or part of an extension.
    pub(super) fn built_in_privileges(&mut self, entry: &'a Entry) {
        let is_planned = entry.dependencies.iter().any(|id| self.source.by_id.contains_key(id));
        let is_there = self.target.entries.get(&entry.key()).is_some_and(|it| it.sql == entry.sql);
        if !is_planned && !is_there && entry.tag != "SCHEMA public" {
            let message = format!("{}: it is built in, or an extension's", entry.label());
            self.untranslated(message, format!("have its owner run this in the target: {}", entry.sql.trim()));
        }
    }

    /// Plans default privileges. They come last, so that they reach none of the objects that the move makes.
    pub(super) fn default_privileges(&mut self, entry: &'a Entry) {
        let roles = &self.target.schema.server.roles;
        let done = self.target.entries.get(&entry.key()).map_or(Vec::new(), |it| text::statements(&it.sql));
        let mut statements = text::statements(&entry.sql);
        statements.retain(|statement| {
            let grantee = text::after(statement, &["TO", "FROM"]).unwrap_or_default();
            let grantee = (!grantee.starts_with("PUBLIC")).then(|| text::leading_name(grantee));
            let lacking =
                [Some(&entry.owner), grantee.as_ref()].into_iter().flatten().find(|it| !roles.contains_key(*it));
            lacking.inspect(|role| self.lacks_role(role)).is_none()
        });
        // A REVOKE may undo a GRANT that the target has, so all are repeated.
        if statements.iter().all(|it| done.contains(it)) {
        } else if roles.get(&entry.owner) == Some(&true) {
            self.side_step(Rank::Last, Phase::Cutover, entry.label(), statements.join("\n"));
        } else {
            let fix = format!("have that role run this in the target: {}", statements.join(" "));
            self.untranslated(format!("{}: the target's user may not set them", entry.label()), fix);
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Change {
    /// It comes first, since revoking on a table also revokes on its columns.
    Revoke,
    Grant,
    /// The sink needs the owner's privileges until the cutover.
    RevokeOwners,
}

impl Grant {
    fn spelled(&self) -> String {
        self.column.as_ref().map_or(self.privilege.clone(), |column| format!("{} ({column})", self.privilege))
    }
}

impl Object {
    fn label(&self) -> String {
        format!("{} {}", self.kind.to_lowercase(), self.identity)
    }

    /// Names it as `GRANT` does.
    fn in_grant(&self) -> String {
        let kind = match &*self.kind {
            "VIEW" | "MATERIALIZED VIEW" | "FOREIGN TABLE" => "TABLE",
            "AGGREGATE" => "FUNCTION",
            "SERVER" => "FOREIGN SERVER",
            "FOREIGN-DATA WRAPPER" => "FOREIGN DATA WRAPPER",
            kind => kind,
        };
        format!("{kind} {}", self.identity)
    }
}
