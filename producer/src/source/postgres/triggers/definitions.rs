//! Reports staged definitions.

use std::collections::HashSet;

use serde::{Deserialize, Serialize};
use txtrail_log::state::entry;
use txtrail_runtime::db::postgres::Session;
use txtrail_runtime::link::ProducerState;
use txtrail_runtime::{Error, Result};
use txtrail_schemas::Step;

use super::super::facts::{Attribute, Facts};
use super::super::pgoutput::Oid;
use super::super::tables::Tables;
use super::super::tracked::Evidence;
use super::super::types::Types;
use crate::capture::{Feed, Reload};
use crate::source::staging::Staged;

pub(crate) const RECORD_KEY: &str = "postgres/staging";

/// What the state says of the database whose staging tables are read.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
struct StagingRecord {
    /// The oid of `txtrail.staging` in the last definition.
    staging: Option<Oid>,
    unloaded_up_to: Oid,
}

pub(crate) struct StagedDefinitions {
    record: StagingRecord,
    /// The record as the state has it.
    noted: Option<StagingRecord>,
    /// Spares a round trip for each table that has only built-in types.
    types: Types,
}

#[derive(Deserialize)]
struct Described {
    origin: Oid,
    finding: Found,
}

#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
enum Found {
    Surveyed {
        facts: Facts,
        mended: bool,
        membership: Option<Oid>,
    },
    /// Found by a trigger.
    Met(Facts),
    /// Found by a trigger whose snapshot is older than the table's last change.
    Glimpsed(PartialFacts),
}

#[derive(Deserialize)]
struct PartialFacts {
    oid: Oid,
    schema: String,
    name: String,
    numbers: Vec<i16>,
    names: Vec<String>,
    types: Vec<Oid>,
}

impl PartialFacts {
    /// Fills in the rest from the facts before it and those of the catalog, which is ahead. Files and stamps stay
    /// the old ones, so that the next whole definition still shows a rewrite.
    fn complete(self, old: &Facts, catalog: &Facts) -> Facts {
        let attribute = |((number, name), type_oid): ((i16, String), Oid)| {
            let (before, after) = (old.attribute(number), catalog.attribute(number));
            let mut modifiers = [before, after].into_iter().flatten().filter(|it| it.type_oid == type_oid);
            let first = modifiers.next().map(|it| it.modifier);
            let modifier = first.filter(|&first| modifiers.all(|it| it.modifier == first)).unwrap_or(-1);
            Attribute { number, name, type_oid, modifier, ..before.or(after).cloned().unwrap_or_default() }
        };
        let attributes: Vec<_> = self.numbers.into_iter().zip(self.names).zip(self.types).map(attribute).collect();
        Facts {
            oid: self.oid,
            schema: self.schema,
            name: self.name,
            last_number: attributes.last().map_or(0, |it| it.number).max(old.last_number),
            key: old
                .key
                .clone()
                .filter(|_| old.key == catalog.key || catalog.oid == 0)
                .filter(|key| key.numbers.iter().all(|number| attributes.iter().any(|it| it.number == *number))),
            attributes,
            ..old.clone()
        }
    }
}

impl StagedDefinitions {
    /// Goes on from the state. Without one, `unloaded_up_to` is the newest table that a first start does not load.
    pub(crate) fn new(state: &ProducerState, unloaded_up_to: Oid) -> Result<Self> {
        let noted = entry(state, RECORD_KEY)?;
        Ok(Self {
            record: noted.unwrap_or(StagingRecord { staging: None, unloaded_up_to }),
            noted,
            types: Types::default(),
        })
    }

    pub(crate) fn unloaded_up_to(&self) -> Oid {
        self.record.unloaded_up_to
    }

    pub(crate) fn note(&mut self, feed: &mut Feed) {
        if self.noted.replace(self.record) != Some(self.record) {
            feed.note(RECORD_KEY, Some(&self.record));
        }
    }

    pub(crate) async fn take(
        &mut self,
        staged: &Staged,
        left_out: &HashSet<Oid>,
        session: &mut Session,
        tables: &mut Tables,
        feed: &mut Feed,
    ) -> Result<()> {
        let Described { origin, finding } = serde_json::from_str(staged.data.as_deref().unwrap_or_default())
            .map_err(|error| Error::lost(format!("the staged definition of {} is damaged: {error}", staged.name)))?;
        // In a restored dump, the same oids may stand for other tables.
        if self.record.staging.replace(origin).is_some_and(|old| old != origin) {
            tracing::warn!("the source was restored from a dump, so every table will be loaded again");
            tables.start_over(feed);
            self.record.unloaded_up_to = 0;
        }
        self.note(feed);
        let (facts, membership, doubt) = match finding {
            Found::Surveyed { facts, mended, membership } => {
                (facts, membership, mended.then_some(Reload::Gap("its triggers were missing or disabled")))
            }
            Found::Met(facts) => (facts, None, None),
            Found::Glimpsed(partial) => {
                let catalog = Facts::read(session, &[partial.oid]).await?.pop().unwrap_or_default();
                let old = tables.get(partial.oid).map_or(&catalog, |it| &it.facts);
                let facts = partial.complete(old, &catalog);
                let grew = facts.last_number > old.last_number;
                (
                    facts,
                    None,
                    grew.then_some(Reload::Altered("a transaction that is older than a new column wrote to it first")),
                )
            }
        };
        if left_out.contains(&facts.oid) && tables.get(facts.oid).is_none() {
            return Ok(());
        }
        retire_namesakes(&facts, session, tables, feed).await?;
        tables.look_up_ancestors(session, facts.oid).await?;
        self.types.refresh(session, &facts.attributes).await?;
        let mut new = tables.get(facts.oid).cloned().unwrap_or_default().with(facts, &self.types);
        new.membership = membership.or(new.membership);
        tables.observe(new, Evidence::Catalog, doubt, feed)
    }
}

/// Ends a table that was dropped and made again before its successor begins, which then goes on with its history.
async fn retire_namesakes(facts: &Facts, session: &mut Session, tables: &mut Tables, feed: &mut Feed) -> Result<()> {
    let namesake = |it: &&Facts| it.oid != facts.oid && (&it.schema, &it.name) == (&facts.schema, &facts.name);
    for oid in tables.all().values().map(|it| &it.facts).filter(namesake).map(|it| it.oid).collect::<Vec<_>>() {
        if Facts::read(session, &[oid]).await?.is_empty() {
            tables.retire(oid, Step::Dropped, feed);
        }
    }
    Ok(())
}
