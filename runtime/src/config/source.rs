//! The settings of `[source]`, and of its tables.

use std::collections::BTreeMap;
use std::ops::Range;

use serde::Deserialize;
use toml::Spanned;
use txtrail_schemas::TableName;

use super::rule::Rule;
use super::scalar::{OneOrMany, Workers, choice};
use super::{Deferred, Pattern, Rate, Text, any_matches};
use crate::Result;
use crate::db::SourceUrl;
use crate::shaping::{Filter, Mask, MaskKey, RowRules};

choice!(Capture { Log = "log", Triggers = "triggers" });

#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct SourceConfig {
    pub(super) url: Spanned<Deferred>,
    pub(super) capture: Option<Spanned<Capture>>,
    #[serde(default = "Pattern::everything")]
    pub tables: OneOrMany<Pattern>,
    #[serde(default)]
    pub exclude: OneOrMany<Pattern>,
    #[serde(default = "yes")]
    pub load: bool,
    pub load_rate: Option<Rate>,
    pub(super) load_workers: Option<Workers>,
    pub(super) start_position: Option<Spanned<Text>>,
    #[serde(default = "yes")]
    pub manage: bool,
    #[serde(default)]
    pub alter_shared_publications: bool,
    pub(super) slot: Option<Spanned<Text>>,
    pub(super) publication: Option<Spanned<Text>>,
    pub(super) record_user: Option<bool>,
    #[serde(default)]
    pub trust_username: bool,
    #[serde(default)]
    pub table: OneOrMany<TableConfig>,
    pub(super) mask_key: Option<Spanned<Deferred>>,
    #[serde(skip)]
    mask_key_line: String,
    pub(super) rule: Option<Spanned<OneOrMany<Rule>>>,
}

#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct TableConfig {
    pub(super) name: Spanned<Pattern>,
    pub columns: Option<OneOrMany<Text>>,
    #[serde(default)]
    pub exclude_columns: OneOrMany<Text>,
    #[serde(default)]
    pub key: OneOrMany<Text>,
    #[serde(rename = "where")]
    filter: Option<Spanned<Filter>>,
    mask: Option<Spanned<BTreeMap<Text, Mask>>>,
    #[serde(skip)]
    inherited: bool,
    #[serde(skip)]
    inherits_wildcard: bool,
    /// The names that its table's columns had before a gap. Each list has the latest last.
    #[serde(skip)]
    former_columns: Vec<Vec<String>>,
    #[serde(skip)]
    lines: TableLines,
}

/// Where a table's settings stand, as `txtrail.toml, line 12`, for a mistake that only the table shows.
#[derive(Clone, Default)]
#[non_exhaustive]
pub struct TableLines {
    pub name: String,
    pub filter: String,
    pub mask: String,
}

fn yes() -> bool {
    true
}

impl SourceConfig {
    pub fn url(&self) -> Result<SourceUrl> {
        SourceUrl::parse(&self.url.get_ref().resolve()?).map_err(|error| error.context("source.url"))
    }

    pub fn mask_key(&self) -> Result<Option<MaskKey>> {
        let key = self.mask_key.as_ref().map(|key| MaskKey::new(&key.get_ref().resolve()?));
        key.transpose().map_err(|error| error.context(&self.mask_key_line))
    }

    /// Notes where its rules stand, by what describes the place of a span in the file.
    pub(super) fn locate(&mut self, place: impl Fn(Range<usize>) -> String) {
        self.mask_key_line = self.mask_key.as_ref().map(|key| place(key.span())).unwrap_or_default();
        self.table.0.iter_mut().for_each(|table| table.locate(&place));
    }

    pub fn captures(&self, table: &TableName) -> bool {
        any_matches(&self.tables, table) && !any_matches(&self.exclude, table)
    }

    /// Tells whether a table is captured, where a bare name means a table of the schema `default`.
    pub fn captures_in(&self, table: &TableName, default: &str) -> bool {
        let matches = |pattern: &Pattern| pattern.reaches(&table.schema, default) && pattern.matches(table);
        self.tables.iter().any(matches) && !self.exclude.iter().any(matches)
    }

    /// Tells whether capture is by triggers. It needs the URL only if `capture` is not given.
    pub fn uses_triggers(&self) -> bool {
        self.capture.as_ref().map_or_else(
            || self.url().is_ok_and(|url| url.change_log().is_none()),
            |it| *it.get_ref() == Capture::Triggers,
        )
    }

    /// Gives a table's settings to its latest name, and to its columns' latest names. Each list has the latest name
    /// last.
    pub fn follow_renames(&mut self, names: &[TableName], columns: &[Vec<String>]) {
        let Some(latest) = names.last() else { return };
        let mut renamed = Vec::new();
        let applies = |it: &&mut TableConfig| names.iter().any(|name| it.name().matches(name));
        for settings in self.table.0.iter_mut().filter(|it| !it.name().is_derived()).filter(applies) {
            renamed.push(settings.renamed(latest, columns));
            settings.name.get_mut().leave_out(latest);
            settings.inherited = true;
        }
        self.table.0.append(&mut renamed);
    }

    pub fn start_position(&self) -> Option<&str> {
        self.start_position.as_ref().map(|position| &**position.get_ref())
    }
}

impl TableConfig {
    pub fn name(&self) -> &Pattern {
        self.name.get_ref()
    }

    pub fn row_rules(&self) -> RowRules<'_> {
        static NONE: BTreeMap<Text, Mask> = BTreeMap::new();
        RowRules {
            filter: self.filter.as_ref().map(Spanned::get_ref),
            masks: self.mask.as_ref().map_or(&NONE, Spanned::get_ref),
        }
    }

    /// Tells whether it has a `where` or a `mask`.
    pub fn shapes_rows(&self) -> bool {
        self.filter.is_some() || !self.row_rules().masks.is_empty()
    }

    /// Tells whether its name, as the user wrote it, has no wildcard.
    pub fn names_one_table(&self) -> bool {
        self.name().is_exact() && !self.inherits_wildcard
    }

    /// Lists the names that a column with these had before a gap.
    pub fn names_before_gap<'a>(&'a self, names: &'a [String]) -> impl Iterator<Item = &'a String> {
        self.former_columns.iter().filter(|former| former.last().is_some_and(|it| names.contains(it))).flatten()
    }

    pub fn lines(&self) -> &TableLines {
        &self.lines
    }

    /// Works out its `lines`, by what describes the place of a span in the file.
    pub(super) fn locate(&mut self, place: impl Fn(Range<usize>) -> String) {
        let or_name = |span: Option<_>| place(span.unwrap_or(self.name.span()));
        let (filter, mask) = (self.filter.as_ref().map(Spanned::span), self.mask.as_ref().map(Spanned::span));
        self.lines = TableLines { name: or_name(None), filter: or_name(filter), mask: or_name(mask) };
    }

    /// Tells whether a column that has or had these names is captured.
    pub fn keeps(&self, names: &[&str]) -> bool {
        let lists = |listed: &[Text]| listed.iter().any(|name| names.contains(&&**name));
        self.columns.as_deref().is_none_or(lists) && !lists(&self.exclude_columns)
    }

    fn renamed(&self, table: &TableName, columns: &[Vec<String>]) -> Self {
        let latest = |name: &Text| {
            let once_so_named = columns.iter().filter(|names| names.iter().any(|it| **it == **name));
            Vec::from_iter(once_so_named.filter_map(|names| Some(Text(names.last()?.clone()))))
        };
        let follow =
            |listed: &OneOrMany<Text>| OneOrMany([listed.to_vec(), listed.iter().flat_map(latest).collect()].concat());
        let key = self.key.iter().map(|name| latest(name).pop().unwrap_or_else(|| name.clone())).collect();
        Self {
            name: Spanned::new(self.name.span(), Pattern::exactly(table)),
            columns: self.columns.as_ref().map(follow),
            exclude_columns: follow(&self.exclude_columns),
            key: OneOrMany(key),
            filter: self.filter.clone(),
            mask: self.mask.clone(),
            inherited: true,
            inherits_wildcard: !self.name().is_exact(),
            former_columns: columns.to_vec(),
            lines: self.lines.clone(),
        }
    }

    /// Tells whether `follow_renames` has touched it, so that it may name what is gone.
    pub fn is_inherited(&self) -> bool {
        self.inherited
    }

    pub fn named_columns(&self) -> impl Iterator<Item = &str> {
        let kept = self.columns.as_deref().unwrap_or_default();
        kept.iter().chain(&*self.exclude_columns).chain(&*self.key).map(|name| &**name)
    }
}
