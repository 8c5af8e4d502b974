//! Keeps the filters and masks of `[[source.table]]` on the captured tables.
//!
//! A source reports raw rows under a raw definition, which also has the columns that are only filtered by. The log gets
//! neither: `Tables` publishes what `Shapes` leaves of them. The state has a record of each such table, by which the next
//! session knows the raw definition, and whether the rules have changed.
//!
//! The configuration describes the source as it is, and the stream may be behind that. So until the stream has reached the
//! catalog, a rule may name a column that is yet to come, and a mask that was taken out goes on applying: its column may
//! have been dropped, and the changes from before that must not show it.

mod provenance;
mod table;

use std::collections::BTreeMap;
use std::sync::Arc;

pub(crate) use provenance::Provenance;
pub(crate) use table::Shaped;
use table::{Binding, Record};
use txtrail_log::annotations::MASKS_KEY;
use txtrail_log::state::{TABLE_KEY, entries, entry};
use txtrail_runtime::config::Config;
use txtrail_runtime::link::ProducerState;
use txtrail_runtime::shaping::{Mask, MaskKey};
use txtrail_runtime::{Error, Finding, Result};
use txtrail_schemas::{Column, Definition, TableId};

use super::cursor::Cursor;
use super::output::Output;
use super::reload::{COLUMN_GAINED, without_fills};
use super::rules::{Definitions, Rules};
use crate::source::log_warning;

/// A table's id follows. Its value is a `Record`.
const KEY: &str = "shaped/1/";
const RULES_CHANGED: &str = "its rules changed";

/// Reads the raw definitions of the tables that are published under others.
pub(super) fn raw_definitions(state: &ProducerState) -> Result<impl Iterator<Item = (TableId, Definition)>> {
    Ok(entries::<Record>(state, KEY)?.into_iter().map(|(table, record)| (table, record.raw)))
}

/// Reads the `mask_key`, which is needed only if a rule hashes.
fn mask_key(config: &Config) -> Result<Option<MaskKey>> {
    let mut masks = config.source.table.iter().flat_map(|rule| rule.row_rules().masks.values());
    if masks.any(|mask| *mask == Mask::Hash) {
        config.source.mask_key()
    } else {
        Ok(config.source.mask_key().ok().flatten())
    }
}

/// Returns the definition that would be published of a table as the catalog has it.
pub(crate) fn forecast_shape(
    config: &Config,
    raw: Definition,
    provenance: Provenance,
    warnings: &mut Vec<Finding>,
) -> Result<Definition> {
    let (key, provenance, lingering) = (mask_key(config)?, provenance.complete(&raw, None), &BTreeMap::new());
    let binding =
        Binding { config, raw: &raw, provenance, key: key.as_ref(), lingering, is_current: true, is_new: true };
    let Some(shaped) = binding.bind()? else { return Ok(raw) };
    warnings.extend(shaped.derived.iter().map(|column| shaped.warning(column)));
    Ok(shaped.definition().clone())
}

/// What the rules add to an alteration.
#[derive(Default)]
pub(super) struct Shift {
    pub redefines: bool,
    pub reload: Option<&'static str>,
}

enum Known {
    Bound(Arc<Shaped>),
    /// The last session has published it under other rules, and its source has yet to report it in this one.
    Stale {
        record: Box<Record>,
        published: Box<Definition>,
    },
}

impl Known {
    fn record(&self) -> &Record {
        match self {
            Self::Bound(shaped) => &shaped.record,
            Self::Stale { record, .. } => record,
        }
    }

    fn published(&self) -> &Definition {
        match self {
            Self::Bound(shaped) => shaped.definition(),
            Self::Stale { published, .. } => published,
        }
    }
}

pub(crate) struct Shapes {
    config: Arc<Config>,
    key: Option<MaskKey>,
    tables: BTreeMap<TableId, Known>,
    /// The tables that rules with nothing to do so far apply to. They are held against those again with the others.
    idle: BTreeMap<TableId, Provenance>,
    /// The tables whose last rows a lake may have yet to get.
    retired: BTreeMap<String, Arc<Shaped>>,
    /// The stream has reached the catalog in this session.
    is_settled: bool,
}

/// The captured tables, by each name that their rows may be staged under, with their filters and masks if they have any.
pub(crate) type ShapedTables = BTreeMap<String, Option<Arc<Shaped>>>;

impl Shapes {
    pub(crate) fn new(config: Arc<Config>, state: &ProducerState) -> Result<Self> {
        let (key, (tables, idle, retired)) = (mask_key(&config)?, Default::default());
        let mut shapes = Self { config, key, tables, idle, retired, is_settled: false };
        for (table, record) in entries::<Record>(state, KEY)? {
            let Some(published) = entry::<Definition>(state, &format!("{TABLE_KEY}{table}"))? else { continue };
            let bound = shapes.bind(&record.raw, record.provenance.clone(), Some(&record), false).ok().flatten();
            let known = match bound.filter(|it| it.record == record && *it.definition() == without_fills(&published)) {
                Some(shaped) => Known::Bound(shaped.into()),
                None => Known::Stale { record: record.into(), published: published.into() },
            };
            shapes.tables.insert(table, known);
        }
        Ok(shapes)
    }

    /// Binds the rules to a table, of which the state has the record `noted`.
    fn bind(
        &self,
        raw: &Definition,
        provenance: Provenance,
        noted: Option<&Record>,
        is_new: bool,
    ) -> Result<Option<Shaped>> {
        let (config, key, is_current, none) = (&*self.config, self.key.as_ref(), self.is_settled, BTreeMap::new());
        let lingering = noted.filter(|_| !is_current).map_or(&none, |it| &it.masks);
        let is_new = is_new || noted.is_some_and(|it| it.awaits_masked_column);
        Binding { config, raw, provenance, key, lingering, is_current, is_new }.bind()
    }

    pub(super) fn is_empty(&self) -> bool {
        self.tables.is_empty()
    }

    /// Returns what a table's rows have to pass. Fails if they are published under rules that this process lacks.
    #[inline]
    pub(crate) fn get(&self, table: TableId) -> Result<Option<&Shaped>> {
        match self.tables.get(&table) {
            None => Ok(None),
            Some(Known::Bound(shaped)) => Ok(Some(shaped)),
            Some(Known::Stale { published, .. }) => Err(other_rules(published)),
        }
    }

    /// Does as `get`, and also fails if this process has rules that the producer has not applied yet.
    pub(crate) fn in_force(&self, raw: &Definition) -> Result<Option<&Shaped>> {
        let unapplied = || self.bind(raw, Provenance::default().complete(raw, None), None, false);
        match self.get(raw.id)? {
            None if !matches!(unapplied(), Ok(None)) => Err(other_rules(raw)),
            found => Ok(found),
        }
    }

    /// Looks a table up for what its rules are. Rows go by `get`.
    #[inline]
    pub(crate) fn find(&self, table: TableId) -> Option<&Shaped> {
        if let Known::Bound(shaped) = self.tables.get(&table)? { Some(shaped) } else { None }
    }

    pub(super) fn provenance(&self, table: TableId) -> Provenance {
        let known = self.tables.get(&table).map(|it| &it.record().provenance);
        known.or(self.idle.get(&table)).cloned().unwrap_or_default()
    }

    /// Tells whether a column that is NOT NULL in the source is published, and never as NULL.
    pub(super) fn keeps_not_null(&self, table: TableId, column: i32) -> bool {
        self.find(table).is_none_or(|shaped| {
            let nulls = |it: &Column| shaped.mask(column).is_some_and(|mask| mask.may_give_null(it.data_type.kind));
            shaped.definition().column(column).is_some_and(|it| !nulls(it))
        })
    }

    /// Says how the progress of a table's load may be noted.
    pub(super) fn cursor(&self, table: TableId) -> Cursor {
        let Some(Record { raw, masks, filters, .. }) = self.tables.get(&table).map(Known::record) else {
            return Cursor::Plain;
        };
        if raw.key_columns().any(|column| masks.contains_key(&column.id)) {
            self.key.clone().map_or(Cursor::Unreadable, |key| Cursor::Sealed(key.into()))
        } else if filters.is_some() {
            Cursor::Published(None)
        } else {
            Cursor::Plain
        }
    }

    /// Binds the rules to a table's new raw definition. `before` is its last one, unless it is new.
    pub(super) fn follow(
        &mut self,
        raw: &Definition,
        before: Option<&Definition>,
        provenance: Provenance,
        output: &mut Output,
    ) -> Result<Shift> {
        let (table, none) = (raw.id, BTreeMap::new());
        let known = self.tables.get(&table);
        if known.is_none() && !self.config.source.table.iter().any(|rule| rule.shapes_rows()) {
            return Ok(Shift::default());
        }
        let old = known.map(Known::record);
        let provenance = provenance.complete(raw, old.map(|it| &it.provenance).or(self.idle.get(&table)));
        let shaped = self.bind(raw, provenance.clone(), old, before.is_none())?;
        let (new, published) = (shaped.as_ref().map(|it| &it.record), shaped.as_ref().map_or(raw, Shaped::definition));
        if let Some(error) = shaped.as_ref().and_then(|it| it.lacking.clone())
            && self.find(table).is_some_and(|it| !it.awaits_column())
        {
            return Err(error);
        }
        old.map_or(Ok(()), |old| refuse_unseen_rename(&self.config, old, &provenance, new, published))?;

        let was_published = known.map(Known::published).or(before);
        let mut shift = Shift::default();
        if let Some((before, was_published)) = before.zip(was_published) {
            let gains = |it: &Column| before.column(it.id).is_some() && was_published.column(it.id).is_none();
            if rules_differ(old, new, was_published, published) {
                warn_of_history(raw);
                shift.reload = Some(RULES_CHANGED);
            } else if published.columns.iter().any(gains) {
                shift.reload = Some(COLUMN_GAINED);
            }
            shift.redefines = shift.reload.is_some()
                || old.map_or(&none, |it| &it.masks) != new.map_or(&none, |it| &it.masks)
                || without_fills(was_published) != without_fills(published);
        }
        if old != new {
            output.note(format!("{KEY}{table}"), new);
        }
        if old.is_some_and(|it| !it.withheld().is_empty()) && new.is_none_or(|it| it.withheld().is_empty()) {
            output.forget(format!("{MASKS_KEY}{table}"));
        }
        let is_news = |column: &&String| !self.find(table).is_some_and(|it| it.derived.contains(column));
        shaped.iter().for_each(|it| it.derived.iter().filter(is_news).for_each(|name| log_warning(&it.warning(name))));

        self.tables.remove(&table);
        self.idle.remove(&table);
        match shaped {
            Some(shaped) => _ = self.tables.insert(table, Known::Bound(shaped.into())),
            None if Rules::of(&self.config.source.table, &provenance.names).shape_rows() => {
                self.idle.insert(table, provenance);
            }
            None => {}
        }
        Ok(shift)
    }

    /// Notes a table's masks, ahead of its definition. Returns the definition that is published.
    pub(super) fn announce<'a>(&'a self, raw: &'a Definition, output: &mut Output) -> &'a Definition {
        let Some(known) = self.tables.get(&raw.id) else { return raw };
        let withheld = known.record().withheld();
        if !withheld.is_empty() {
            output.note(format!("{MASKS_KEY}{}", raw.id), Some(&withheld));
        }
        known.published()
    }

    /// Takes the news that the stream has reached the catalog. Lists the tables to bind again, the first time.
    pub(super) fn settle(&mut self) -> Vec<TableId> {
        if std::mem::replace(&mut self.is_settled, true) {
            return Vec::new();
        }
        self.tables.keys().chain(self.idle.keys()).copied().collect()
    }

    pub(super) fn retire(&mut self, table: TableId, output: &mut Output) {
        self.idle.remove(&table);
        let Some(known) = self.tables.remove(&table) else { return };
        output.forget(format!("{KEY}{table}"));
        if !known.record().withheld().is_empty() {
            output.forget(format!("{MASKS_KEY}{table}"));
        }
        let has_lake = || self.config.routes(&known.published().table_name()).iter().any(|it| it.lake.is_some());
        if let Known::Bound(shaped) = &known
            && has_lake()
        {
            self.retired.extend(shaped.record.provenance.names.iter().map(|name| (name.to_string(), shaped.clone())));
        }
    }

    /// Returns the rules of all the `captured` tables, and of those that were retired since the last call. A name means
    /// the table that has it, or else one that had it.
    pub(super) fn take_snapshot(&mut self, captured: &Definitions) -> ShapedTables {
        let bound = |table| if let Known::Bound(it) = self.tables.get(table)? { Some(it.clone()) } else { None };
        let mut all: ShapedTables =
            std::mem::take(&mut self.retired).into_iter().map(|(name, it)| (name, Some(it))).collect();
        for (table, known) in &self.tables {
            all.extend(known.record().provenance.names.iter().map(|name| (name.to_string(), bound(table))));
        }
        all.extend(captured.iter().map(|(table, it)| (it.table_name().to_string(), bound(table))));
        all
    }
}

/// Tells whether the rules make something else of the rows that the sinks have.
fn rules_differ(
    old: Option<&Record>,
    new: Option<&Record>,
    was_published: &Definition,
    published: &Definition,
) -> bool {
    let filters = |record: Option<&Record>| record?.filters.clone();
    let mask = |record: Option<&Record>, column: &Column| {
        let mask = *record?.masks.get(&column.id)?;
        Some((mask, record?.key.clone().filter(|_| mask == Mask::Hash)))
    };
    let mut kept = published.columns.iter().filter(|column| was_published.column(column.id).is_some());
    filters(old) != filters(new) || kept.any(|column| mask(old, column) != mask(new, column))
}

/// Refuses a new column that may be a masked one, since that has gone at the same time.
fn refuse_unseen_rename(
    config: &Config,
    old: &Record,
    provenance: &Provenance,
    new: Option<&Record>,
    published: &Definition,
) -> Result<()> {
    let rules = Rules::of(&config.source.table, &provenance.names);
    let is_gone = |it: &&Column| !provenance.has_column(it.id) && rules.mask(old.provenance.names_of(it.id)).is_some();
    let is_suspect =
        |it: &&Column| !old.provenance.has_column(it.id) && new.is_none_or(|record| !record.masks.contains_key(&it.id));
    let Some((gone, suspect)) = old.raw.columns.iter().find(is_gone).zip(published.columns.iter().find(is_suspect))
    else {
        return Ok(());
    };
    let (table, gone, suspect) = (published.table_name(), &gone.name, &suspect.name);
    Err(Error::config(format!("the masked column {gone} of {table} is gone, and may now be the column {suspect}"))
        .help(format!("give the mask to {suspect}; if it is another column, take the mask of {gone} out")))
}

fn warn_of_history(table: &Definition) {
    tracing::warn!(
        help = "remove what must go with `txtrail history erase` or `txtrail history purge`",
        "the where, mask or mask_key of {} has changed: it is loaded again, but its history and Kafka keep what they have",
        table.table_name()
    );
}

fn other_rules(table: &Definition) -> Error {
    let table = table.table_name();
    Error::stop(format!("{table} is published under another where, mask or mask_key than this configuration has"))
        .help("use the producer's configuration, or start the producer with this one and let it catch up")
}
