//! Accounts, what they are granted on a database, and what the URL's user may do.

use std::collections::BTreeSet;

use txtrail_runtime::db::mysql::identifier;

#[derive(Clone, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Account {
    user: String,
    /// Empty for a role of MariaDB.
    host: String,
}

impl Account {
    pub(super) fn new(user: &str, host: &str) -> Self {
        Self { user: user.into(), host: host.to_lowercase() }
    }

    /// Reads `user@host` or `'user'@'host'`.
    pub(super) fn parse(text: &str) -> Self {
        let quoted = text.strip_prefix('\'').and_then(|it| it.strip_suffix('\''));
        let (user, host) = match quoted {
            Some(text) => text.rsplit_once("'@'").unwrap_or((text, "")),
            None => text.rsplit_once('@').unwrap_or((text, "")),
        };
        Self::new(user, host)
    }
}

impl std::fmt::Display for Account {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&identifier(&self.user))?;
        if self.host.is_empty() { Ok(()) } else { write!(f, "@{}", identifier(&self.host)) }
    }
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Grant {
    pub account: Account,
    /// `TABLE`, `FUNCTION` or the like, or empty for the whole database.
    pub sort: String,
    pub object: String,
    pub is_grantable: bool,
    pub privilege: String,
    pub column: String,
}

/// What the URL's user holds, by itself and through its active roles.
#[derive(Default)]
pub(super) struct Rights {
    pub account: Account,
    on_server: BTreeSet<String>,
    on_database: BTreeSet<String>,
}

impl Rights {
    /// Reads the lines of `SHOW GRANTS`. They may hold a password's hash, so they are not kept.
    pub(super) fn new<'a>(account: Account, database: &str, lines: impl Iterator<Item = &'a str>) -> Self {
        let mut rights = Self { account, ..Self::default() };
        for line in lines {
            let Some((privileges, rest)) = line.strip_prefix("GRANT ").and_then(|it| it.split_once(" ON ")) else {
                continue;
            };
            let pattern =
                rest.strip_prefix('`').and_then(|it| it.split_once("`.* TO ")).map(|it| it.0.replace("``", "`"));
            let held = match pattern {
                Some(pattern) if matches(&pattern, database) => &mut rights.on_database,
                None if rest.starts_with("*.* TO ") => &mut rights.on_server,
                _ => continue,
            };
            held.extend(privileges.split(',').map(|it| it.trim().to_owned()));
            held.extend(rest.contains(" WITH GRANT OPTION").then(|| "GRANT OPTION".into()));
        }
        rights
    }

    pub(super) fn has_on_server(&self, privilege: &str) -> bool {
        holds(&self.on_server, privilege)
    }

    pub(super) fn has(&self, privilege: &str) -> bool {
        self.has_on_server(privilege) || holds(&self.on_database, privilege)
    }

    pub(super) fn may_define_as(&self, account: &Account) -> bool {
        *account == self.account
            || ["SET USER", "SET_USER_ID", "SET_ANY_DEFINER"].iter().any(|it| self.has_on_server(it))
    }
}

fn holds(held: &BTreeSet<String>, privilege: &str) -> bool {
    held.contains(privilege) || privilege != "GRANT OPTION" && held.contains("ALL PRIVILEGES")
}

/// Tells whether a grant's pattern, which has the wildcards of `LIKE`, covers a database.
fn matches(pattern: &str, name: &str) -> bool {
    let (mut rest, mut after) = (pattern.chars(), name.chars());
    match (rest.next(), after.next()) {
        (None, end) => end.is_none(),
        (Some('%'), next) => matches(rest.as_str(), name) || next.is_some() && matches(pattern, after.as_str()),
        (Some('\\'), next) => rest.next() == next && matches(rest.as_str(), after.as_str()),
        (Some(sign), next) => {
            next.is_some_and(|it| sign == '_' || sign == it) && matches(rest.as_str(), after.as_str())
        }
    }
}
