//! The SQL that takes a snapshot of a table and reads its rows, with no global lock.

use txtrail_log::state::Key;
use txtrail_runtime::Result;
use txtrail_runtime::config::Config;
use txtrail_runtime::db::TextRow;
use txtrail_runtime::db::mysql::{Base, ColumnType, Flavor, Session, identifier, qualified};
use txtrail_schemas::{Definition, Row};

use super::charsets::Charsets;
use super::connection::{for_each_row, lock_briefly};
use super::position::{Bookmark, Position};
use super::selected::{self, RowReader};
use super::server;
use super::tracked::Tracked;
use crate::capture::{Range, Rows, Rules};

pub(crate) const BEGIN: &str = "START TRANSACTION WITH CONSISTENT SNAPSHOT, READ ONLY";
/// In a table that is not InnoDB's, a plain read would queue behind the writers that txtrail's own lock holds back.
const SELECT: &str = "SELECT HIGH_PRIORITY";

/// What a stream tells a reader of a table.
pub(crate) struct LoadPermit {
    pub tracked: Tracked,
    pub fence: Fence,
}

/// What a load's snapshot is held against.
pub(crate) enum Fence {
    /// It must see all up to this bookmark, on the server with this identity.
    Binlog { identity: String, published: Bookmark },
    /// The table must still have the triggers with this tag.
    Triggers { tag: String },
}

/// Parses a snapshot's name into its server, and the marker of the place in the binlog that it reaches.
pub(crate) fn parse_snapshot(text: &str) -> Option<(&str, u64)> {
    text.split_once(' ').and_then(|(server, marker)| Some((server, marker.parse().ok()?)))
}

fn typed_columns(tracked: &Tracked, definition: &Definition) -> Vec<(String, ColumnType)> {
    let kept = tracked.columns.iter().filter(|column| definition.column(column.id).is_some());
    kept.map(|column| (column.name.clone(), column.column_type())).collect()
}

/// Returns the query for a range, or for the whole table.
fn select(tracked: &Tracked, definition: &Definition, range: Option<&Range>) -> String {
    let columns = typed_columns(tracked, definition);
    let list: Vec<_> = columns.iter().map(|(name, it)| selected::expression(&identifier(name), it)).collect();
    let key: Vec<_> = definition.key_places().into_iter().map(|place| &columns[place]).collect();
    // MariaDB uses no index to compare rows, so each column is compared by itself.
    let tests = |values: &Key, last: usize, test: &str| {
        let tests = key.iter().zip(values).take(last + 1).enumerate().map(|(at, ((name, it), value))| {
            format!("{} {} {}", identifier(name), if at == last { test } else { "=" }, selected::constant(value, it))
        });
        tests.collect::<Vec<_>>().join(" AND ")
    };
    let order = key.iter().map(|(name, _)| format!("t.{}", identifier(name))).collect::<Vec<_>>().join(", ");
    let after = |last: &Option<Key>| match last {
        None => format!("ORDER BY {order}"),
        Some(last) => {
            let after: Vec<_> = (0..key.len()).map(|at| tests(last, at, ">")).collect();
            format!("WHERE {} ORDER BY {order}", after.join(" OR "))
        }
    };
    let rest = match range.filter(|_| tracked.has_chunk_key()) {
        None => String::new(),
        Some(Range::After { key, rows }) => format!("{} LIMIT {rows}", after(key)),
        Some(Range::LastAfter { key, rows }) => format!("{} LIMIT 1 OFFSET {}", after(key), rows - 1),
        Some(Range::Span(span)) => {
            format!("WHERE t.{0} >= {1} AND t.{0} <= {2}", identifier(&key[0].0), span.start(), span.end())
        }
        Some(Range::Keys(keys)) => {
            format!("WHERE {}", keys.iter().map(|it| tests(it, key.len() - 1, "=")).collect::<Vec<_>>().join(" OR "))
        }
    };
    format!("{SELECT} {} FROM {} t {rest}", list.join(", "), qualified(&tracked.table))
}

/// Tells whether the types of the captured columns allow a row of many megabytes.
pub(crate) fn may_have_large_rows(tracked: &Tracked, definition: &Definition) -> bool {
    let is_large = |base| matches!(base, Base::Text(3..) | Base::Blob(3..) | Base::Json | Base::Geometry(_));
    typed_columns(tracked, definition).into_iter().any(|(_, it)| is_large(it.base))
}

/// Reads a range, and ends the snapshot if `rows` allows that.
pub(crate) async fn scan(
    session: &mut Session,
    charsets: &mut Charsets,
    config: &Config,
    tracked: &Tracked,
    definition: &Definition,
    range: Option<&Range>,
    rows: &mut Rows<'_, '_>,
) -> Result<()> {
    let columns = typed_columns(tracked, definition);
    for charset in columns.iter().filter_map(|(_, column_type)| column_type.charset()) {
        charsets.learn(session, charset).await?;
    }
    let end = if rows.end_snapshot() { "; ROLLBACK" } else { "" };
    let (reader, sql) = (RowReader::new(&columns, charsets)?, select(tracked, definition, range) + end);
    let name = |row: &[u8]| match Rules::of(&config.source.table, &tracked.describe().names).shape_rows() {
        true => "a row".into(),
        false => format!("a row ({})", definition.describe_key(&Row::from_encoded(row.into()))),
    };
    let mut row = Vec::new();
    let each = async |next| {
        row.clear();
        reader.put(next, &mut row).map_err(|error| error.context(name(&row)))?;
        rows.put(&row).await
    };
    for_each_row(session, sql, each).await
}

/// Returns the statement that keeps the table from being altered, and another from taking its name, until the transaction
/// ends.
pub(crate) fn keep(tracked: &Tracked) -> String {
    format!("{SELECT} 1 FROM {} LIMIT 1", qualified(&tracked.table))
}

/// Asks for the open snapshot's position. It is exact on MariaDB, or for a table that is locked.
pub(crate) enum SnapshotPosition {
    EndOfLog,
    OfSession,
}

impl SnapshotPosition {
    pub(crate) fn new(session: &Session, is_locked: bool) -> Self {
        if is_locked || session.flavor == Flavor::Oracle { Self::EndOfLog } else { Self::OfSession }
    }

    pub(crate) fn statement(&self, session: &Session) -> &'static str {
        match self {
            Self::EndOfLog => server::end_of_log_statement(session),
            Self::OfSession => "SHOW SESSION STATUS LIKE 'binlog_snapshot_%'",
        }
    }

    pub(crate) fn parse(&self, rows: Result<Vec<TextRow>>) -> Result<Option<Position>> {
        if matches!(self, Self::EndOfLog) {
            return Ok(Some(server::parse_end_of_log(rows)?.1));
        }
        let status = rows?;
        let value = |at: usize| status.get(at)?.get(1)?.as_deref();
        Ok(value(0).and_then(|file| Position::in_file(file, value(1)?.parse().ok()?)).map(|(_, position)| position))
    }
}

/// Opens a connection that holds the table's read lock, so that no write of it is under way. None if that takes too long.
pub(crate) async fn lock_out_writers(session: &mut Session, tracked: &Tracked) -> Result<Option<Session>> {
    const DENIED: &str = "1044";
    let grant = || format!("GRANT LOCK TABLES ON {}.* to the url's user", identifier(&tracked.table.schema));
    let locked = lock_briefly(session, &format!("LOCK TABLES {} READ", qualified(&tracked.table))).await;
    locked.map_err(|error| if error.has_code(&[DENIED]) { error.help(grant()) } else { error })
}
