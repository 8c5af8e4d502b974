//! Views, routines, triggers, events and sequences: whatever one statement creates whole.

use serde::{Deserialize, Serialize};
use txtrail_runtime::db::mysql::{identifier, literal};

use super::accounts::Account;
use super::tokens::{normal, tokens, tokens_in_mode};

/// In an order in which they can be created.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Sort {
    Sequence,
    Package,
    PackageBody,
    Function,
    Procedure,
    View,
    Trigger,
    Event,
}

impl Sort {
    /// Finds the sort that the catalog calls so.
    pub(super) fn named(name: &str) -> Option<Self> {
        use Sort::*;
        let all = [Sequence, Package, PackageBody, Function, Procedure, View, Trigger, Event];
        all.into_iter().find(|sort| sort.keyword() == name)
    }

    pub(super) fn keyword(self) -> &'static str {
        match self {
            Self::Sequence => "SEQUENCE",
            Self::Package => "PACKAGE",
            Self::PackageBody => "PACKAGE BODY",
            Self::Function => "FUNCTION",
            Self::Procedure => "PROCEDURE",
            Self::View => "VIEW",
            Self::Trigger => "TRIGGER",
            Self::Event => "EVENT",
        }
    }
}

/// The settings of the session that creates a program, which it keeps and runs under. None stands for txtrail's own.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Context {
    pub sql_mode: Option<String>,
    pub character_set_client: Option<String>,
    pub collation_connection: Option<String>,
    pub time_zone: Option<String>,
}

impl Context {
    /// Lists the settings that it names, as assignments.
    pub(super) fn assignments(&self) -> Vec<String> {
        let all = [
            ("sql_mode", &self.sql_mode),
            ("character_set_client", &self.character_set_client),
            ("collation_connection", &self.collation_connection),
            ("time_zone", &self.time_zone),
        ];
        all.into_iter().filter_map(|(name, value)| Some(format!("{name} = {}", literal(value.as_ref()?)))).collect()
    }
}

/// When a trigger fires. Those that fire at the same moment have an order.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct Firing {
    pub table: String,
    /// Such as `BEFORE INSERT`.
    pub moment: String,
}

/// Is also the stored form of a trigger or event that is set aside.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Program {
    pub sort: Sort,
    pub name: String,
    /// Empty if the user may not see it.
    pub sql: String,
    #[serde(flatten)]
    pub context: Context,
    pub firing: Option<Firing>,
}

impl Program {
    pub(super) fn is(&self, other: &Self) -> bool {
        self.sort == other.sort && self.name == other.name
    }

    pub(super) fn describe(&self) -> String {
        format!("{} {}", self.sort.keyword().to_lowercase(), self.name)
    }

    pub(super) fn drop_statement(&self) -> String {
        format!("DROP {} IF EXISTS {}", self.sort.keyword(), identifier(&self.name))
    }

    pub(super) fn sql_mode(&self) -> &str {
        self.context.sql_mode.as_deref().unwrap_or_default()
    }

    /// Returns its definer, and the statement without the clause that names it.
    pub(super) fn split_definer(&self) -> (Option<Account>, String) {
        // The server quotes names here, and so no backslash escapes.
        let words = tokens_in_mode(&self.sql, "NO_BACKSLASH_ESCAPES");
        let start = words.iter().take(5).position(|it| it.is("DEFINER"));
        let (first, last, account) = match &words[start.unwrap_or(words.len())..] {
            [first, _, user, at, host, ..] if at.is("@") => (first, host, Account::new(&user.name(), &host.name())),
            [first, _, role, ..] => (first, role, Account::new(&role.name(), "")),
            _ => return (None, self.sql.clone()),
        };
        (Some(account), format!("{}{}", &self.sql[..first.at], self.sql[last.end()..].trim_start()))
    }

    /// Tells whether the two do the same, whoever their definers are.
    pub(super) fn is_like(&self, other: &Self) -> bool {
        let words = |it: &Self| normal(&tokens_in_mode(&it.split_definer().1, it.sql_mode()));
        let modes = |it: &Self| it.sql_mode().replace("NO_AUTO_CREATE_USER", "").replace(',', "");
        words(self) == words(other) && modes(self) == modes(other)
    }

    /// Tells whether it is a view with an index hint or a full-text search, which cannot be created before that index.
    pub(super) fn needs_index(&self) -> bool {
        self.sort == Sort::View && tokens(&self.sql).iter().any(|it| it.is_any(&["INDEX", "AGAINST"]))
    }

    /// Tells whether its text has this name, other than as a column or an alias.
    pub(super) fn names(&self, name: &str, qualifier: &str) -> bool {
        let words = tokens_in_mode(&self.sql, self.sql_mode());
        words.windows(4).any(|it| {
            let is_column = it[2].is(".") && (it[1].name() != qualifier || it[0].is("."));
            it[3].name() == name && !is_column && !it[2].is("AS")
        })
    }
}
