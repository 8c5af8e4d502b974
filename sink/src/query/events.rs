//! Reads `events`: where a table's history is not the whole story.

use foldhash::HashMap;
use txtrail_runtime::Result;
use txtrail_schemas::{Row, TableName, Value};

use super::erased::Erased;
use super::position::{stored_time, utc};
use crate::plan::{ChangeSeq, PARTIAL_ROWS, Query, Test, UNCHANGED_ROWS};
use crate::sql::driver::SqlRead;
use crate::sql::{Reader, Store, text_at};

/// Stretches of partial rows that are closer than this count as one.
const PARTIAL_SLACK_MICROS: i64 = 60_000_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum EventKind {
    Load,
    Gap,
    /// Changes from here on, if they were committed before the event was written, may have NULL for values.
    Partial,
    Schema,
    Park,
    Repair,
    /// A rule has adapted values of one column.
    Unfit,
    /// Changes before here are deleted.
    Purge,
    /// Versions that ended before here are deleted.
    VersionsPurge,
    /// One row's earlier changes have lost values.
    Erase,
}

#[derive(Clone, Debug, PartialEq)]
pub(super) struct Event {
    pub kind: EventKind,
    /// Changes from here on come after it.
    pub seq: ChangeSeq,
    /// When it was written, which is the latest that it can have happened in the source.
    pub at_micros: i64,
    pub detail: String,
    table: Option<String>,
}

/// The events in the history's order. Of parks and repairs, only a table's first after each load is kept.
pub(crate) struct Events(Vec<Event>);

impl Events {
    /// Takes rows of `at`, `kind`, `table_name`, `change_seq` and `detail`, in any order, and keeps them all.
    pub(crate) fn from_rows(rows: &[Row]) -> Result<Self> {
        let mut events: Vec<_> = rows.iter().filter_map(|row| Event::parse(row).transpose()).collect::<Result<_>>()?;
        events.sort_by_key(|event| (event.seq, event.at_micros));
        Ok(Self(events))
    }

    pub(super) async fn read(reader: &mut Reader) -> Result<Self> {
        let (store, target) = reader.parts();
        Self::read_some(store, target, None).await
    }

    async fn read_some(store: &Store, target: &mut dyn SqlRead, test: Option<Test<'_>>) -> Result<Self> {
        let (own, wanted) =
            (store.events(), store.events().fields(&["at", "kind", "table_name", "change_seq", "detail"]));
        let query = Query { order: &own.fields(&["change_seq", "at"]), ..own.query(&wanted, test) };
        let (mut events, mut latest) = (Vec::<Event>::new(), HashMap::default());
        let mut keep = |row: &[u8]| {
            let Some(event) = Event::parse(&Row::from_encoded(row.to_vec()))? else { return Ok(()) };
            let last = |what| latest.get(&(event.table.clone(), what)).copied();
            match (event.kind, last(event.kind)) {
                (EventKind::Park | EventKind::Repair, earlier) if earlier > last(EventKind::Load) => {}
                (EventKind::Partial, Some::<usize>(earlier))
                    if event.seq.clock_micros < events[earlier].at_micros + PARTIAL_SLACK_MICROS =>
                {
                    events[earlier].at_micros = event.at_micros.max(events[earlier].at_micros);
                }
                _ => {
                    latest.insert((event.table.clone(), event.kind), events.len());
                    events.push(event);
                }
            }
            Ok(())
        };
        target.scan(&query, &mut keep).await?;
        Ok(Self(events))
    }

    /// Lists a table's events, also under its earlier names.
    pub(super) fn of(&self, table: &TableName) -> Vec<Event> {
        let (mut name, mut found) = (table.to_string(), Vec::new());
        let mut names = vec![name.clone()];
        for event in self.0.iter().rev().filter(|it| !matches!(it.kind, EventKind::Purge | EventKind::VersionsPurge)) {
            if event.table.as_ref().map_or(event.kind == EventKind::Gap, |it| *it == name) {
                found.push(event.clone());
                if let Some(earlier) = event.earlier_table_name() {
                    name = earlier.into();
                    names.push(name.clone());
                }
            }
        }
        found.reverse();
        // A purge has the name of its own day, and a place in the past.
        for kind in [EventKind::Purge, EventKind::VersionsPurge] {
            let purged = |it: &&Event| it.kind == kind && it.table.as_ref().is_some_and(|it| names.contains(it));
            found.extend(self.0.iter().rfind(purged).cloned());
        }
        found
    }
}

impl Event {
    fn parse(row: &Row) -> Result<Option<Self>> {
        let [at, kind, table, seq, detail] = [0, 1, 2, 3, 4].map(|place| text_at(row, place));
        let kind = match &*kind {
            "load" => EventKind::Load,
            "gap" if detail == PARTIAL_ROWS => EventKind::Partial,
            "gap" => EventKind::Gap,
            "schema" => EventKind::Schema,
            "park" => EventKind::Park,
            "repair" => EventKind::Repair,
            "unfit" => EventKind::Unfit,
            "purge" => EventKind::Purge,
            "versions_purge" => EventKind::VersionsPurge,
            "erase" => EventKind::Erase,
            _ => return Ok(None),
        };
        let table = Some(table).filter(|it| !it.is_empty());
        Ok(Some(Self { kind, seq: ChangeSeq::stored(&seq)?, at_micros: stored_time(&at)?, detail, table }))
    }

    /// Tells whether it may be about this time or a later one.
    pub(super) fn may_follow(&self, micros: i64) -> bool {
        self.seq.next_tick().clock_micros > micros || self.kind != EventKind::Purge && self.at_micros >= micros
    }

    /// Tells whether a `Position` counts it.
    pub(super) fn is_counted(&self) -> bool {
        matches!(self.kind, EventKind::Load | EventKind::Gap | EventKind::Schema)
    }

    /// Tells whether it is a reload that found every row as the history had left it.
    pub(super) fn is_idle_load(&self) -> bool {
        self.kind == EventKind::Load && self.detail == UNCHANGED_ROWS
    }

    /// Tells whether one table's changes up to here are missing, while others have theirs.
    pub(super) fn is_own_gap(&self) -> bool {
        self.kind == EventKind::Gap && self.table.is_some()
    }

    /// Tells whether rows may have changed here, and left no history. Only a sink with a replica records the load that
    /// follows a rewrite, so any other must take each change of a type for one.
    pub(super) fn is_break(&self, sees_loads: bool) -> bool {
        match self.kind {
            EventKind::Load | EventKind::Gap => true,
            EventKind::Schema => {
                !(self.detail.starts_with("column ") || self.earlier_table_name().is_some())
                    || self.detail.ends_with("key changed")
                    || !sees_loads && self.detail.contains(" changed from ")
            }
            EventKind::Partial | EventKind::Park | EventKind::Repair | EventKind::Unfit => false,
            EventKind::Purge | EventKind::VersionsPurge | EventKind::Erase => false,
        }
    }

    /// Describes it in a clause, such as "the table was loaded (recorded at …)".
    pub(super) fn describe(&self) -> String {
        let what = match self.kind {
            EventKind::Load => "the table was loaded, and loaded rows are no history".into(),
            EventKind::Gap | EventKind::Partial => format!("the history has a gap: {}", self.detail),
            EventKind::Schema => format!("the table changed: {}", self.detail),
            EventKind::Park => format!("a change was parked: {}", self.detail),
            EventKind::Repair => format!("the replica disagreed with the source: {}", self.detail),
            EventKind::Unfit => self.detail.clone(),
            EventKind::VersionsPurge => {
                format!("versions that ended before {} UTC were purged", &utc(self.seq.clock_micros)[..22])
            }
            EventKind::Erase => self.erased().unwrap_or_default().describe(),
            EventKind::Purge => format!("changes up to {} UTC were purged", &utc(self.seq.clock_micros)[..22]),
        };
        format!("{what} (recorded at {} UTC)", &utc(self.at_micros)[..19])
    }

    pub(super) fn erased(&self) -> Option<Erased> {
        (self.kind == EventKind::Erase).then(|| serde_json::from_str(&self.detail).ok())?
    }

    fn earlier_table_name(&self) -> Option<&str> {
        let rest = self.detail.strip_prefix("renamed from ").filter(|_| self.kind == EventKind::Schema)?;
        rest.split("; column ").next()?.split("; key changed").next()
    }

    /// Lists what a schema event says after "column NAME".
    fn said_of<'a>(&'a self, column: &'a str) -> impl Iterator<Item = &'a str> {
        let clauses = self.detail.strip_prefix("column ").unwrap_or(&self.detail).split("; column ");
        clauses.filter_map(move |it| it.trim_end_matches("; key changed").strip_prefix(column)?.strip_prefix(' '))
    }

    fn earlier_column_name(&self, column: &str) -> Option<String> {
        let (text, end) = (format!("; {}; ", self.detail), format!(" renamed to {column}; "));
        Some(text.split_once(&end)?.0.rsplit_once("; column ")?.1.into())
    }
}

/// What has happened to a table that may keep its key from finding all of a row's history.
pub(crate) struct Discontinuities {
    /// Its change table has lost rows to a purge.
    pub is_purged: bool,
    pub has_changed_key: bool,
    /// It has had a gap, a reload or a column of another type, as a change of its rules brings about.
    pub may_have_changed_rules: bool,
}

impl Discontinuities {
    pub(crate) async fn read(store: &Store, target: &mut dyn SqlRead, table: &TableName) -> Result<Self> {
        Ok(Self::new(&Events::read_some(store, target, None).await?, table))
    }

    pub(crate) fn new(events: &Events, table: &TableName) -> Self {
        let events = events.of(table);
        let of_kind = |kind| events.iter().filter(move |it| it.kind == kind);
        Self {
            is_purged: of_kind(EventKind::Purge).next().is_some(),
            has_changed_key: of_kind(EventKind::Schema).any(|it| it.detail.ends_with("key changed")),
            may_have_changed_rules: events.iter().any(Event::is_own_gap)
                || of_kind(EventKind::Load).count() > 1
                || of_kind(EventKind::Schema).any(|it| it.detail.contains(" changed from ")),
        }
    }
}

/// One table's schema events, which have the names that it and its columns have had.
pub(crate) struct Renames {
    table: TableName,
    events: Vec<Event>,
}

impl Renames {
    pub(crate) async fn read(store: &Store, target: &mut dyn SqlRead, table: &TableName) -> Result<Self> {
        let test = store.events().field("kind").is(Value::text("schema"));
        Ok(Self::new(&Events::read_some(store, target, Some(test)).await?, table))
    }

    pub(crate) fn new(events: &Events, table: &TableName) -> Self {
        Self { table: table.clone(), events: events.of(table) }
    }

    pub(crate) fn has_changes(&self) -> bool {
        !self.events.is_empty()
    }

    /// Lists the table's names, the latest first.
    pub(crate) fn table_names(&self) -> Vec<TableName> {
        let schema = &*self.table.schema;
        let parse = |name: &str| {
            let in_same_schema = name.strip_prefix(&format!("{schema}.")).map(|rest| (schema, rest));
            let parts = in_same_schema.or(name.split_once('.')).filter(|_| !schema.is_empty());
            parts.map_or_else(|| TableName::new("", name), |(schema, name)| TableName::new(schema, name))
        };
        let earlier = self.events.iter().rev().filter_map(|event| event.earlier_table_name().map(parse));
        [self.table.clone()].into_iter().chain(earlier).collect()
    }

    pub(crate) fn column_names(&self, column: &str) -> Vec<String> {
        column_names(&self.events, column)
    }
}

/// Lists the names that a column has had during these events, the latest first.
pub(super) fn column_names(events: &[Event], column: &str) -> Vec<String> {
    let mut names = vec![column.to_owned()];
    for event in events.iter().rev().filter(|it| it.kind == EventKind::Schema) {
        names.extend(names.last().and_then(|name| event.earlier_column_name(name)));
    }
    names
}

/// Returns the events that added a column and that last changed its type, if there are any.
pub(super) fn origins(events: &[Event], column: &str) -> [Option<Event>; 2] {
    let (mut name, mut retyped) = (column.to_owned(), None);
    for event in events.iter().rev().filter(|it| it.kind == EventKind::Schema) {
        let earlier = event.earlier_column_name(&name);
        if earlier.is_none() && event.said_of(&name).any(|it| it.ends_with(" added")) {
            return [Some(event.clone()), retyped];
        }
        if retyped.is_none() && event.said_of(&name).any(|it| it.starts_with("changed from ")) {
            retyped = Some(event.clone());
        }
        name = earlier.unwrap_or(name);
    }
    [None, retyped]
}
