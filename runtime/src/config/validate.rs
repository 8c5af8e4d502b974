//! Mistakes that no single value shows.

use std::ops::Range;

use toml::Spanned;

use super::rule::Transfer;
use super::{AcdTruncate, Capture, Config, Deferred, EVERY_SITE, OutputKind, SinkConfig};
use crate::Error;
use crate::db::{ChangeLog, SourceUrl};
use crate::shaping::{Mask, MaskKey, RowRules};

type Checked = Result<(), (Range<usize>, Error)>;

fn require<T>(holds: bool, at: &Spanned<T>, message: &str) -> Checked {
    if holds { Ok(()) } else { Err((at.span(), Error::config(message))) }
}

pub fn is_name(name: &str, longest: usize) -> bool {
    (1..=longest).contains(&name.len()) && name.chars().all(|c| c.is_ascii_alphanumeric() || "_-.".contains(c))
}

fn check_url(url: &Spanned<Deferred>) -> Checked {
    if url.get_ref().is_literal() {
        url.get_ref().resolve().and_then(|text| SourceUrl::parse(&text)).map_err(|error| (url.span(), error))?;
    }
    Ok(())
}

/// Checks the key that a rule's `hash` needs. One from the environment is checked by the process that reads it.
fn check_mask_key<T>(key: &Option<Spanned<Deferred>>, rules: RowRules, at: &Spanned<T>, section: &str) -> Checked {
    let hashes = rules.masks.values().any(|mask| *mask == Mask::Hash);
    require(!hashes || key.is_some(), at, &format!("this table's mask hash needs a mask_key in {section}"))?;
    let Some(key) = key.as_ref().filter(|key| key.get_ref().is_literal()) else { return Ok(()) };
    key.get_ref().resolve().and_then(|secret| MaskKey::new(&secret)).map(drop).map_err(|error| (key.span(), error))
}

impl Config {
    pub(super) fn validate(&self) -> Checked {
        let source = &self.source;
        require(is_name(self.pipeline(), 48), &self.pipeline, "pipeline takes 1 to 48 letters, digits, _ - or .")?;
        check_url(&source.url)?;
        if let Some(at) = &self.topics {
            let topics = at.get_ref();
            require(self.kafka.is_some(), at, "[topics] needs a [kafka] section")?;
            require(topics.partitions > 0, at, "[topics] needs one partition or more")?;
            let avro = topics.encoding == super::Encoding::Avro;
            require(
                avro == topics.registry.is_some(),
                at,
                "[topics] has encoding = \"avro\" and registry both, or neither",
            )?;
        }
        self.validate_capture()?;
        if let Some(at) = &source.start_position {
            require(!source.load, at, "start_position needs load = false")?;
            require(
                source.url().ok().is_none_or(|url| url.change_log() == Some(ChangeLog::Binlog)),
                at,
                "start_position is for MySQL and MariaDB",
            )?;
        }
        if let Some(slot) = &source.slot {
            let plain = slot.get_ref().chars().all(|c| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '_');
            require(plain && is_name(slot.get_ref(), 63), slot, "slot takes 1 to 63 lower-case letters, digits or _")?;
        }
        if let Some(name) = &source.publication {
            require((1..=63).contains(&name.get_ref().len()), name, "publication takes 1 to 63 bytes")?;
        }
        for table in source.table.iter() {
            let one_way = table.columns.is_none() || table.exclude_columns.is_empty();
            require(one_way, &table.name, "give this table either columns or exclude_columns")?;
            require(table.key.iter().all(|name| table.keeps(&[name])), &table.name, "this table's key is left out")?;
            check_mask_key(&source.mask_key, table.row_rules(), &table.name, "[source]")?;
        }
        self.sinks.iter().enumerate().try_for_each(|(place, sink)| self.validate_sink(sink, &self.sinks[..place]))
    }

    fn validate_capture(&self) -> Checked {
        let source = &self.source;
        if let Some(at) = &source.capture {
            let has_log = source.url().ok().is_none_or(|url| url.change_log().is_some());
            require(has_log || *at.get_ref() == Capture::Triggers, at, "SQLite is captured by triggers only")?;
        }
        if let Some(at) = &source.start_position {
            require(!source.uses_triggers(), at, "start_position needs capture = \"log\"")?;
        }
        let Some(at) = &source.rule else { return Ok(()) };
        // A sink's process may lack the source's URL.
        require(source.uses_triggers() || source.url().is_err(), at, "[[source.rule]] needs capture = \"triggers\"")?;
        for rule in self.rules() {
            let to_lake = rule.transfer == Transfer::DataLake;
            require(
                to_lake == rule.lake.is_some(),
                at,
                "a rule has transfer = \"data_lake\" and lake both, or neither",
            )?;
            let lake = rule.lake.as_ref().filter(|lake| lake.is_literal()).map(|lake| lake.as_written().trim());
            let known = |url: &str| url.starts_with("file://") || url.starts_with("s3://");
            require(lake.is_none_or(known), at, "a rule's lake starts with file:// or s3://")?;
            if !to_lake && &*rule.to_site != EVERY_SITE {
                self.sink(Some(&rule.to_site)).map_err(|error| (at.span(), error.context("a rule's to_site")))?;
            }
        }
        Ok(())
    }

    fn validate_sink(&self, sink: &SinkConfig, earlier: &[SinkConfig]) -> Checked {
        let at = &sink.url;
        match at.get_ref().is_literal().then(|| sink.lake_address()) {
            Some(Ok(None)) => check_url(at)?,
            Some(Err(error)) => return Err((at.span(), error)),
            Some(Ok(Some(_))) | None => {}
        }
        require(is_name(&sink.name, 48), at, "this sink's name takes 1 to 48 letters, digits, _ - or .")?;
        require(earlier.iter().all(|other| other.name != sink.name), at, "give each sink a name of its own")?;
        require(!sink.write.is_empty(), at, "this sink's write names none of replica, ct, acd and versions")?;
        for (name, constant) in &sink.constants {
            let is_plain = (1..=63).contains(&name.len()) && !name.contains('\0');
            require(is_plain, constant, "a constant's name takes 1 to 63 bytes")?;
            let twins = sink.constants.keys().filter(|other| other.eq_ignore_ascii_case(name));
            require(twins.count() == 1, constant, "two constants have this name, but for its case")?;
        }
        for rule in sink.column_rules.iter() {
            rule.mistake().map_or(Ok(()), |message| require(false, &rule.name, message))?;
        }
        for table in sink.table.iter() {
            let one_way = table.columns.is_none() || table.exclude_columns.is_empty();
            require(one_way, &table.name, "give this table either columns or exclude_columns")?;
            check_mask_key(&sink.mask_key, table.row_rules(), &table.name, "its [[sink]]")?;
        }
        let deletes = sink.writes(OutputKind::Acd) && sink.acd.truncate == AcdTruncate::Deletes;
        require(!deletes || sink.writes(OutputKind::Replica), at, "truncate = \"deletes\" needs \"replica\" in write")?;
        let names = [&sink.schema, &sink.ct.schema, &sink.acd.schema, &sink.versions.schema]
            .into_iter()
            .flatten()
            .chain(sink.rename.values());
        require(names.into_iter().all(|name| !name.is_empty()), at, "this sink has an empty schema or table name")?;
        let has_schema = [&sink.schema, &sink.ct.schema, &sink.acd.schema, &sink.versions.schema]
            .iter()
            .any(|schema| schema.is_some())
            || sink.rename.values().any(|name| name.contains('.'));
        require(
            !has_schema || sink.target_url().ok().is_none_or(|url| url.has_schemas()),
            at,
            "SQLite has no schemas; take this sink's schema settings out, and rename to names without a dot",
        )?;
        let onto_itself = sink.url == self.source.url && sink.schema.is_none() && sink.rename.is_empty();
        require(
            !onto_itself || !sink.writes(OutputKind::Replica),
            at,
            "this sink would write its replica onto the source's own tables; give it another url, or a schema",
        )
    }
}
