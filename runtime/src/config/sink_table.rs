//! The `[[sink.table]]`s: which rows and columns of a table one sink takes, and for how long it keeps their history.

use std::collections::BTreeMap;

use serde::Deserialize;
use toml::Spanned;

use super::scalar::OneOrMany;
use super::{Pattern, Period, Text};
use crate::shaping::{Filter, Mask, RowRules};

#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct SinkTableConfig {
    pub(super) name: Spanned<Pattern>,
    pub columns: Option<OneOrMany<Text>>,
    #[serde(default)]
    pub exclude_columns: OneOrMany<Text>,
    #[serde(rename = "where")]
    filter: Option<Filter>,
    #[serde(default)]
    mask: BTreeMap<Text, Mask>,
    #[serde(default, deserialize_with = "Period::of_keep")]
    pub keep: Option<Period>,
    #[serde(skip)]
    pub(super) line: String,
}

impl SinkTableConfig {
    pub fn name(&self) -> &Pattern {
        self.name.get_ref()
    }

    /// Names its file and line, for a mistake that only its table shows.
    pub fn line(&self) -> &str {
        &self.line
    }

    /// Tells whether it leaves out or masks anything.
    pub fn shapes(&self) -> bool {
        self.columns.is_some() || !self.exclude_columns.is_empty() || self.filter.is_some() || !self.mask.is_empty()
    }

    pub fn row_rules(&self) -> RowRules<'_> {
        RowRules { filter: self.filter.as_ref(), masks: &self.mask }
    }
}
