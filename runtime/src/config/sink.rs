//! The settings of one `[[sink]]`.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Deserializer};
use toml::Spanned;
use txtrail_schemas::TableName;

use super::rule::{Rule, rules_for};
use super::scalar::{OneOrMany, Workers, choice};
use super::{ColumnRule, Constant, Deferred, Pattern, Period, SinkTableConfig, Text, any_matches};
use crate::db::{TargetUrl, iceberg};
use crate::shaping::MaskKey;
use crate::{Error, Result};

const COMMIT_INTERVAL: Duration = Duration::from_secs(60);

// The first value of each is its default.
choice!(OutputKind { Replica = "replica", Ct = "ct", Acd = "acd", Versions = "versions" });
choice!(Mode { Batch = "batch", Transactional = "transactional" });
choice!(Constraints { Enforce = "enforce", Skip = "skip" });
choice!(OnExistingRows { Stop = "stop", Replace = "replace", Merge = "merge" });
choice!(OnTruncate { Truncate = "truncate", Ignore = "ignore" });
choice!(OnDrop { Ignore = "ignore", Drop = "drop" });
choice!(OnConflict { Repair = "repair", Error = "error" });
choice!(OnError { Stop = "stop", Park = "park", Suspend = "suspend" });
choice!(Ddl { Apply = "apply", Ignore = "ignore" });
choice!(MaskOrder { Big = "big", Little = "little" });
choice!(KeyUpdate { Change = "change", DeleteAdd = "delete_add" });
choice!(AcdTruncate { Marker = "marker", Deletes = "deletes" });

#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields, remote = "Self")]
pub struct SinkConfig {
    #[serde(default = "main")]
    pub name: Text,
    pub(super) url: Spanned<Deferred>,
    #[serde(default = "replica_and_ct")]
    pub(super) write: OneOrMany<OutputKind>,
    /// The target is to replace the source, so `check` fails at whatever a move lacks.
    #[serde(default)]
    pub migrate: bool,
    #[serde(default)]
    pub mode: Mode,
    pub(super) load_workers: Option<Workers>,
    #[serde(default = "Pattern::everything")]
    pub tables: OneOrMany<Pattern>,
    pub schema: Option<Text>,
    #[serde(default)]
    pub rename: BTreeMap<Pattern, Text>,
    #[serde(default, rename = "column")]
    pub column_rules: OneOrMany<ColumnRule>,
    #[serde(default)]
    pub table: OneOrMany<SinkTableConfig>,
    pub(super) mask_key: Option<Spanned<Deferred>>,
    #[serde(default)]
    pub(super) constants: BTreeMap<Text, Spanned<Constant>>,
    #[serde(default)]
    pub constraints: Constraints,
    #[serde(default)]
    pub on_existing_rows: OnExistingRows,
    #[serde(default)]
    pub on_truncate: OnTruncate,
    #[serde(default)]
    pub on_drop: OnDrop,
    #[serde(default)]
    pub on_conflict: OnConflict,
    #[serde(default)]
    pub on_error: OnError,
    #[serde(default)]
    pub methods: OneOrMany<Text>,
    #[serde(default)]
    pub alter_shared_publications: bool,
    #[serde(default)]
    pub ended_pipelines: OneOrMany<Text>,
    /// How often a lake gets a commit, while not much is waiting.
    pub commit_interval: Option<Period>,
    /// For how long a lake's tables keep their earlier snapshots.
    #[serde(default, deserialize_with = "Period::of_keep")]
    pub keep_snapshots: Option<Period>,
    /// The folder for a lake's key maps, and for rows that wait for a commit.
    pub cache_dir: Option<Text>,
    /// The source's rules.
    #[serde(skip)]
    pub(super) rules: Vec<Rule>,
    #[serde(default, rename = "ct")]
    ct_section: CtSection,
    #[serde(skip)]
    pub ct: CtConfig,
    #[serde(default, rename = "acd")]
    acd_section: AcdSection,
    #[serde(skip)]
    pub acd: AcdConfig,
    #[serde(default)]
    pub versions: VersionsConfig,
}

impl<'de> Deserialize<'de> for SinkConfig {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let sink = Self::deserialize(deserializer)?;
        Ok(Self { ct: sink.ct_section.settings(), acd: sink.acd_section.settings(), ..sink })
    }
}

fn main() -> Text {
    "main".into()
}

fn replica_and_ct() -> OneOrMany<OutputKind> {
    OneOrMany(vec![OutputKind::Replica, OutputKind::Ct])
}

impl SinkConfig {
    /// Returns the address of its target, if that is an Iceberg lake.
    pub fn lake_address(&self) -> Result<Option<iceberg::Address>> {
        iceberg::Address::parse(&self.url.get_ref().resolve()?).map_err(|error| error.context("sink.url"))
    }

    /// Returns for how long it may hold changes back on purpose. Only a lake's sink does.
    pub fn commit_delay(&self) -> Duration {
        let usual = if matches!(self.lake_address(), Ok(Some(_))) { COMMIT_INTERVAL } else { Duration::ZERO };
        self.commit_interval.map_or(usual, |it| it.0)
    }

    /// Returns the address of a target that is a SQL database, and refuses any other.
    pub fn target_url(&self) -> Result<TargetUrl> {
        if self.lake_address()?.is_some() {
            return Err(Error::config(format!(
                "this needs a SQL database, and the sink {} writes a lake",
                &*self.name
            ))
            .help("name a sink that writes to PostgreSQL, MySQL or SQLite"));
        }
        TargetUrl::parse(&self.url.get_ref().resolve()?).map_err(|error| error.context("sink.url"))
    }

    pub fn mask_key(&self) -> Result<Option<MaskKey>> {
        self.mask_key.as_ref().map(|key| MaskKey::new(&key.get_ref().resolve()?)).transpose()
    }

    /// Returns for how long this kind of history is kept, where no `[[sink.table]]` says otherwise.
    pub fn keep(&self, output: OutputKind) -> Option<Period> {
        match output {
            OutputKind::Ct => self.ct_section.keep,
            OutputKind::Acd => self.acd_section.keep,
            OutputKind::Versions => self.versions.keep,
            OutputKind::Replica => None,
        }
    }

    /// Lists the constants, each with its column's name.
    pub fn constants(&self) -> impl Iterator<Item = (&str, &Constant)> {
        self.constants.iter().map(|(name, constant)| (&**name, constant.get_ref()))
    }

    /// Tells whether it may share its tables with other pipelines.
    pub fn has_constants(&self) -> bool {
        !self.constants.is_empty()
    }

    /// Tells whether it has a `[[sink.table]]` that leaves out or masks anything.
    pub fn shapes(&self) -> bool {
        self.table.iter().any(SinkTableConfig::shapes)
    }

    /// Tells whether the table is among its `tables`, and the rules send it here.
    pub fn takes(&self, table: &TableName) -> bool {
        any_matches(&self.tables, table) && rules_for(&self.rules, table).iter().any(|rule| rule.reaches(&self.name))
    }

    pub fn updates_all_columns(&self, table: &TableName) -> bool {
        rules_for(&self.rules, table).iter().any(|rule| rule.reaches(&self.name) && rule.update_all_columns)
    }

    pub fn writes(&self, output: impl Into<OutputKind>) -> bool {
        self.write.contains(&output.into())
    }

    /// Tells whether it keeps the rows that tables have, and so takes their loads.
    pub fn keeps_rows(&self) -> bool {
        self.writes(OutputKind::Replica) || self.writes(OutputKind::Versions)
    }
}

/// Declares a history table's settings, and the section of the file that has them and `keep`. Programs may build the
/// settings field by field, so those can get no further one.
macro_rules! history_section {
    ($section:ident, $settings:ident { $($field:ident: $type:ty = $default:expr,)+ }) => {
        #[derive(Clone, Deserialize)]
        #[serde(deny_unknown_fields, default)]
        pub struct $settings { $(pub $field: $type,)+ }

        impl Default for $settings {
            fn default() -> Self {
                $section::default().settings()
            }
        }

        #[derive(Clone, Deserialize)]
        #[serde(deny_unknown_fields, default)]
        struct $section {
            $($field: $type,)+
            #[serde(deserialize_with = "Period::of_keep")]
            keep: Option<Period>,
        }

        impl Default for $section {
            fn default() -> Self {
                Self { $($field: $default,)+ keep: None }
            }
        }

        impl $section {
            fn settings(&self) -> $settings {
                $settings { $($field: self.$field.clone(),)+ }
            }
        }
    };
}

history_section!(CtSection, CtConfig {
    suffix: Text = "__ct".into(),
    schema: Option<Text> = None,
    header_prefix: Text = "header__".into(),
    before_images: bool = true,
    user: bool = false,
    ddl: Ddl = Ddl::Apply,
    mask_order: MaskOrder = MaskOrder::Big,
});

history_section!(AcdSection, AcdConfig {
    suffix: Text = "_CNX_ACD".into(),
    schema: Option<Text> = None,
    key_update: KeyUpdate = KeyUpdate::Change,
    truncate: AcdTruncate = AcdTruncate::Marker,
    ddl: Ddl = Ddl::Apply,
});

#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields, default)]
#[non_exhaustive]
pub struct VersionsConfig {
    pub suffix: Text,
    pub schema: Option<Text>,
    pub header_prefix: Text,
    #[serde(deserialize_with = "Period::of_keep")]
    keep: Option<Period>,
}

impl Default for VersionsConfig {
    fn default() -> Self {
        Self { suffix: "__versions".into(), schema: None, header_prefix: "header__".into(), keep: None }
    }
}
