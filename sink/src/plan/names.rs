//! The names that a source table has in the target.

use txtrail_runtime::Result;
use txtrail_runtime::config::{OutputKind, SinkConfig, short_hash};
use txtrail_schemas::TableName;

use super::columns::NameLimits;

/// Joins a name and its suffix. Past the limit, a hash of the whole takes the place of the name's end.
pub(crate) fn fit(name: &str, suffix: &str, max_bytes: usize) -> String {
    let whole = format!("{name}{suffix}");
    if whole.len() <= max_bytes {
        return whole;
    }
    let tail = format!("_{}{}", short_hash(&whole), &suffix[..suffix.floor_char_boundary(max_bytes / 2)]);
    format!("{}{tail}", &name[..name.floor_char_boundary(max_bytes - tail.len())])
}

/// How a destination names and compares tables and columns.
pub(crate) struct Naming {
    pub schemas: Schemas,
    pub max_bytes: usize,
    /// The names and suffixes that txtrail adds are in lower case.
    pub adds_lowercase: bool,
    pub table_case: TableCase,
    /// `id` and `ID` are two columns.
    pub cased_columns: bool,
    pub limits: NameLimits,
}

/// Where a table goes if the settings choose no schema.
pub(crate) enum Schemas {
    /// It goes to a schema with the name of the source's, and txtrail's own tables have a schema to themselves.
    AsInSource,
    /// It goes to this one, as do txtrail's own tables.
    Default(String),
    /// There are no schemas, whatever the settings say.
    None,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum TableCase {
    Sensitive,
    /// `orders` and `Orders` are one table.
    Insensitive,
    /// As `Insensitive`, and the catalog has every name in lower case.
    Lowered,
}

impl Naming {
    /// Spells a name or suffix that txtrail adds.
    pub(crate) fn added(&self, name: &str) -> String {
        if self.adds_lowercase { name.to_lowercase() } else { name.into() }
    }

    /// Returns the name that the settings give to one output of a source table.
    pub(crate) fn wanted(&self, settings: &SinkConfig, source: &TableName, output: OutputKind) -> TableName {
        self.place(settings, source, output, false)
    }

    /// Does as `wanted`. A twin is set apart from the table that has its name in another case.
    pub(super) fn place(
        &self,
        settings: &SinkConfig,
        source: &TableName,
        output: OutputKind,
        is_twin: bool,
    ) -> TableName {
        let renamed = settings.rename.iter().find(|(pattern, _)| pattern.matches(source)).map(|(_, name)| &**name);
        let (schema, name) = match renamed.map(|name| name.split_once('.').ok_or(name)) {
            Some(Ok((schema, name))) => (Some(schema), name),
            other => (settings.schema.as_deref(), other.and_then(Result::err).unwrap_or(&source.name)),
        };
        let (own_schema, suffix) = match output {
            OutputKind::Replica => (None, ""),
            OutputKind::Ct => (settings.ct.schema.as_deref(), &*settings.ct.suffix),
            OutputKind::Acd => (settings.acd.schema.as_deref(), &*settings.acd.suffix),
            OutputKind::Versions => (settings.versions.schema.as_deref(), &*settings.versions.suffix),
        };
        let name = self.limits.table(name, is_twin && renamed.is_none());
        self.qualify(own_schema.or(schema), &source.schema, fit(&name, &self.added(suffix), self.max_bytes))
    }

    /// Names a table of txtrail's own. Among the users' tables, it gets the `prefix`.
    pub(crate) fn own_table(&self, prefix: &str, name: &str) -> TableName {
        let prefix = if matches!(self.schemas, Schemas::AsInSource) { "" } else { prefix };
        self.qualify(None, "txtrail", self.added(&format!("{prefix}{name}")))
    }

    fn qualify(&self, chosen: Option<&str>, in_source: &str, name: String) -> TableName {
        let schema = match &self.schemas {
            Schemas::AsInSource => chosen.unwrap_or(if in_source.is_empty() { "public" } else { in_source }),
            Schemas::Default(schema) => chosen.unwrap_or(schema),
            Schemas::None => "",
        };
        match self.table_case {
            TableCase::Lowered => TableName::new(schema.to_lowercase(), name.to_lowercase()),
            _ => TableName::new(schema, name),
        }
    }

    /// Spells a name so that two are equal if they name the same table.
    pub(crate) fn comparable(&self, name: TableName) -> TableName {
        match self.table_case {
            TableCase::Sensitive => name,
            _ => TableName::new(name.schema.to_ascii_lowercase(), name.name.to_ascii_lowercase()),
        }
    }

    pub(crate) fn is_same_table(&self, one: &TableName, other: &TableName) -> bool {
        one == other
            || self.table_case != TableCase::Sensitive && one.to_string().eq_ignore_ascii_case(&other.to_string())
    }
}

pub(crate) const SHADOW_PREFIX: &str = "txtrail_load_";

pub(crate) fn is_shadow(table: &TableName) -> bool {
    table.name.starts_with(SHADOW_PREFIX)
}

/// Makes a name for a load's shadow table. It is beside the replica, so that it gets that schema's default privileges.
pub(crate) fn shadow_name(replica: &TableName) -> TableName {
    TableName::new(&replica.schema, format!("{SHADOW_PREFIX}{}", &uuid::Uuid::new_v4().simple().to_string()[..16]))
}

#[cfg(test)]
proptest::proptest! {
    #![proptest_config(crate::fixtures::seeded(500))]

    #[test]
    fn long_names_fit_and_stay_apart(start in "[aé🦀]{10,70}", ends in ("[ab]{0,2}", "[ab]{0,2}"), suffix in "[_é]{0,40}") {
        let [one, two] = [&ends.0, &ends.1].map(|end| fit(&format!("{start}{end}"), &suffix, 63));
        assert!(one.len() <= 63);
        assert_eq!(one == two, ends.0 == ends.1);
    }
}
