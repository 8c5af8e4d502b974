//! Works out which of the history's images belong to one row, whatever keys it has had.
//!
//! Each image is a step of its key. An insert, a delete and either half of a change of key are *edges*, which cut a
//! key's steps into *lives*: the stretches in which one row had that key. A change of key links two lives, and the row is
//! all the lives that are linked. The steps may be a whole table's, so SQLite keeps them, in a temporary file.

use rusqlite::{Connection, OptionalExtension, Params, Row, params};
use txtrail_runtime::{Error, Result};

const START: &str = "PRAGMA temp_store = FILE; PRAGMA journal_mode = OFF; PRAGMA cache_size = -16384;
    CREATE TABLE steps (key TEXT, point INT, is_edge INT, is_certain INT, is_recent INT, is_half INT, other_key TEXT,
        origin INT, pair TEXT, txid TEXT, holder INT, stored_key BLOB, locator BLOB);
    CREATE TABLE lives (key TEXT, first INT, last INT, is_open INT, UNIQUE (key, first));
    CREATE TABLE links (key TEXT, point INT);
    CREATE TABLE spared (key TEXT, point INT, other_key TEXT);
    CREATE TABLE updates (holder INT, stored_key BLOB, locator BLOB);
    CREATE INDEX locators ON updates (locator);
    BEGIN";
const INDEXES: &str = "CREATE INDEX IF NOT EXISTS keys ON steps (key, point);
    CREATE INDEX IF NOT EXISTS pairs ON steps (pair, origin, point % 2);
    CREATE INDEX IF NOT EXISTS txids ON steps (txid) WHERE txid IS NOT NULL";
const PARTNER: &str = "FROM steps b WHERE (b.pair, b.origin, b.point % 2) = (a.pair, a.origin, 1 - a.point % 2)";
const TAKEN: &str = "lives CROSS JOIN steps ON steps.key = lives.key AND point BETWEEN first AND last";
const FIRST: i64 = -4;
const LAST: i64 = i64::MAX - 1;
const MAX_NAMED_KEYS: usize = 10;

/// The values of a key, as canonical text.
pub(crate) type Key = Vec<String>;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Side {
    Old,
    New,
}

/// Orders the images of all changes: a change's old image has an even point, and its new one the next.
pub(crate) fn point(number: u64, side: Side) -> i64 {
    (number.min(1 << 61) * 2) as i64 + i64::from(side == Side::New)
}

/// One image of a row.
#[derive(Default)]
pub(crate) struct Step {
    pub key: Key,
    pub point: i64,
    /// The row takes or leaves its key here.
    pub is_edge: bool,
    /// It is just what one change made or found, at its own point. Only such steps decide where lives end.
    pub is_certain: bool,
    /// It was committed after the erasure was asked for.
    pub is_recent: bool,
    /// Its change has another image, perhaps under another key.
    pub is_half: bool,
    /// Numbers the table that it is from.
    pub origin: usize,
    /// What the two images of a change have in common, within their table.
    pub pair: Option<String>,
    /// Its point counts from the start of this transaction.
    pub txid: Option<String>,
    /// Numbers the way to its row, if that is to be updated.
    pub holder: Option<usize>,
    /// The values that find its row, as `Value::put` writes them.
    pub stored_key: Vec<u8>,
    pub locator: Vec<u8>,
}

/// The rows of one holder that have this key and, if there is one, this locator.
pub(crate) struct Update {
    pub holder: usize,
    pub stored_key: Vec<u8>,
    pub locator: Option<Vec<u8>>,
}

struct Life {
    first: i64,
    last: i64,
    came_from: Option<String>,
    went_to: Option<String>,
    /// No edge ends it.
    is_open: bool,
}

pub(crate) struct Lives {
    connection: Connection,
    /// No life goes on past this point.
    last: i64,
}

fn failed(error: rusqlite::Error) -> Error {
    Error::stop(format!("cannot use a temporary file: {error}")).help("set TMPDIR to a folder with room")
}

fn encode(key: &Key) -> String {
    serde_json::to_string(key).expect("plain data")
}

fn decode(row: &Row) -> rusqlite::Result<Key> {
    Ok(serde_json::from_str(&row.get::<_, String>(0)?).unwrap_or_default())
}

impl Lives {
    /// With `last_change`, later changes are no part of any life.
    pub(crate) fn new(last_change: Option<u64>) -> Result<Self> {
        let connection = Connection::open("").map_err(failed)?;
        connection.execute_batch(START).map_err(failed)?;
        Ok(Self { connection, last: last_change.map_or(LAST, |number| point(number, Side::New)) })
    }

    fn run(&self, sql: &str, values: impl Params) -> Result<usize> {
        self.connection.prepare_cached(sql).and_then(|mut it| it.execute(values)).map_err(failed)
    }

    fn one<T>(&self, sql: &str, values: impl Params, read: fn(&Row) -> rusqlite::Result<T>) -> Result<Option<T>> {
        self.connection.prepare_cached(sql).and_then(|mut it| it.query_row(values, read).optional()).map_err(failed)
    }

    fn all<T>(&self, sql: &str, values: impl Params, read: fn(&Row) -> rusqlite::Result<T>) -> Result<Vec<T>> {
        let rows = self.connection.prepare_cached(sql).and_then(|mut it| it.query_map(values, read)?.collect());
        rows.map_err(failed)
    }

    fn number(&self, sql: &str, values: impl Params) -> Result<Option<i64>> {
        Ok(self.one(sql, values, |row| row.get(0))?.flatten())
    }

    fn exists(&self, from: &str, values: impl Params) -> Result<bool> {
        Ok(self.number(&format!("SELECT 1 FROM {from} LIMIT 1"), values)?.is_some())
    }

    fn index(&self) -> Result<()> {
        self.connection.execute_batch(INDEXES).map_err(failed)
    }

    pub(crate) fn add(&self, step: Step) -> Result<()> {
        let Step { key, point, is_edge, is_certain, is_recent, is_half, origin, pair, txid, holder, .. } = &step;
        let (key, origin, holder) = (encode(key), *origin as i64, holder.map(|it| it as i64));
        let (stored, locator) = (&step.stored_key, &step.locator);
        let values =
            params![key, point, is_edge, is_certain, is_recent, is_half, origin, pair, txid, holder, stored, locator];
        self.run("INSERT INTO steps VALUES (?, ?, ?, ?, ?, ?, NULL, ?, ?, ?, ?, ?, ?)", values).map(drop)
    }

    /// Lists the first few keys that have steps.
    pub(crate) fn keys(&self) -> Result<Vec<Key>> {
        self.all("SELECT DISTINCT key FROM steps LIMIT 100", [], decode)
    }

    pub(crate) fn has_key(&self, key: &Key) -> Result<bool> {
        self.exists("steps WHERE key = ?", [encode(key)])
    }

    /// Tells whether some change has only one of its two images here, as one that changes the key may.
    pub(crate) fn has_lone_halves(&self) -> Result<bool> {
        self.index()?;
        self.exists(&format!("steps a WHERE is_half AND NOT EXISTS (SELECT 1 {PARTNER})"), [])
    }

    pub(crate) fn has_recent_steps(&self) -> Result<bool> {
        self.exists("steps WHERE is_recent", [])
    }

    pub(crate) fn has_unplaced_steps(&self) -> Result<bool> {
        self.index()?;
        self.exists("steps WHERE txid IS NOT NULL", [])
    }

    /// Gives the steps of a transaction their points, from the number of its first change.
    pub(crate) fn place(&self, txid: &str, first_change: u64) -> Result<()> {
        let sql = "UPDATE steps SET point = point + ?2, txid = NULL, is_certain = 1 WHERE txid = ?1";
        self.run(sql, params![txid, point(first_change, Side::Old)]).map(drop)
    }

    /// Finds the edges. It comes after the last step.
    ///
    /// An ACD row whose transaction is not known goes before all others. A version that a load has opened has the number of
    /// the next change, and so goes before that.
    fn link(&self) -> Result<()> {
        self.index()?;
        let sql = format!(
            "UPDATE steps AS a SET is_edge = 1, other_key = (SELECT b.key {PARTNER} AND b.key <> a.key)
                 WHERE is_certain AND EXISTS (SELECT 1 {PARTNER} AND b.key <> a.key);
             UPDATE steps SET point = point % 2 - 2, is_edge = 0, is_certain = 0 WHERE txid IS NOT NULL;
             UPDATE steps AS a SET point = point - 2 WHERE NOT is_certain AND pair IS NULL
                 AND NOT EXISTS (SELECT 1 FROM steps b WHERE (b.key, b.point) = (a.key, a.point) AND b.is_certain);
             CREATE INDEX edges ON steps (key, point) WHERE is_edge"
        );
        self.connection.execute_batch(&sql).map_err(failed)
    }

    fn life_at(&self, key: &str, point: i64) -> Result<Life> {
        let edge = |test: &str, order: &str, point: i64| {
            let sql = format!(
                "SELECT point, other_key FROM steps WHERE is_edge AND key = ? AND point {test} ?
                 ORDER BY point {order}, other_key IS NULL LIMIT 1"
            );
            self.one(&sql, params![key, point], |row| Ok((row.get::<_, i64>(0)?, row.get::<_, Option<String>>(1)?)))
        };
        // A row is still there at the point at which it leaves.
        let cut = point + (point & 1);
        let (first, came_from) = match edge("<", "DESC", cut)? {
            Some((at, other)) if at & 1 == 1 => (at, other),
            Some((at, _)) => (at + 1, None),
            None => (FIRST, None),
        };
        let (last, went_to, is_open) = match edge(">=", "", cut)?.filter(|(at, _)| *at <= self.last) {
            Some((at, other)) if at & 1 == 0 => (at, other, false),
            Some((at, _)) => (at - 1, None, false),
            None => (self.last, None, true),
        };
        Ok(Life { first, last, came_from, went_to, is_open })
    }

    fn take(&self, key: &str, Life { first, last, came_from, went_to, is_open }: Life) -> Result<()> {
        if self.run("INSERT OR IGNORE INTO lives VALUES (?, ?, ?, ?)", params![key, first, last, is_open])? > 0 {
            for (other, point) in [(came_from, first - 1), (went_to, last + 1)] {
                other.map(|other| self.run("INSERT INTO links VALUES (?, ?)", params![other, point])).transpose()?;
            }
        }
        Ok(())
    }

    /// Takes the row that last had one of these keys when the erasure was asked for, and those that were deleted under
    /// it before. An earlier row that went on to another key is spared, since that key names it.
    pub(crate) fn take_rows(&self, keys: &[Key]) -> Result<()> {
        self.link()?;
        for key in keys.iter().map(encode) {
            let sql = "SELECT coalesce(max(point) FILTER (WHERE NOT is_recent), min(point)) FROM steps
                       WHERE key = ? AND is_certain AND point <= ?";
            let latest = self.life_at(&key, self.number(sql, params![key, self.last])?.unwrap_or(FIRST))?;
            let (start, end, has_moved) = (latest.first, latest.last, latest.went_to.is_some());
            self.take(&key, latest)?;
            let (next, mut from) = ("SELECT min(point) FROM steps WHERE key = ? AND point BETWEEN ? AND ?", FIRST);
            while let Some(point) = self.number(next, params![key, from, self.last])? {
                let life = self.life_at(&key, point)?;
                from = life.last + 1;
                let certain = "steps WHERE key = ? AND point BETWEEN ? AND ? AND is_certain";
                if life.first > end && (has_moved || self.exists(certain, params![key, life.first, life.last])?) {
                    break;
                }
                match &life.went_to {
                    Some(other) if life.first < start => {
                        self.run("INSERT INTO spared VALUES (?, ?, ?)", params![key, life.last, other])?;
                    }
                    _ => self.take(&key, life)?,
                }
            }
        }
        let (next, mut done) = ("SELECT key, point FROM links WHERE rowid = ?", 0);
        while let Some((key, point)) = self.one(next, [done + 1], |row| Ok((row.get::<_, String>(0)?, row.get(1)?)))? {
            self.take(&key, self.life_at(&key, point)?)?;
            done += 1;
        }
        Ok(())
    }

    /// Takes every image with one of these keys, and the other image of its change. Several rows may have such a key at
    /// once, so none can be followed.
    pub(crate) fn take_images(&self, keys: &[Key]) -> Result<()> {
        self.link()?;
        for key in keys.iter().map(encode) {
            self.run("INSERT OR IGNORE INTO lives VALUES (?, ?, ?, 1)", params![key, FIRST, self.last])?;
        }
        let moves = format!("FROM {TAKEN} WHERE is_open AND other_key NOT IN (SELECT key FROM lives WHERE is_open)");
        let sql = format!(
            "INSERT INTO spared SELECT NULL, NULL, other_key {moves} AND other_key IS NOT NULL;
             INSERT OR IGNORE INTO lives SELECT other_key, point + 1 - point % 2 * 2, point + 1 - point % 2 * 2, 0 {moves}"
        );
        self.connection.execute_batch(&sql).map_err(failed)
    }

    /// Lists some of the keys that changes link to the given one, and whose history stays.
    pub(crate) fn spared_keys(&self) -> Result<Vec<Key>> {
        let sql = "SELECT DISTINCT other_key FROM spared WHERE NOT EXISTS
                   (SELECT 1 FROM lives WHERE lives.key = spared.key AND point BETWEEN first AND last) LIMIT ?";
        self.all(sql, [MAX_NAMED_KEYS as i64], decode)
    }

    /// Lists some of the row's keys.
    pub(crate) fn taken_keys(&self) -> Result<Vec<Key>> {
        self.all("SELECT DISTINCT key FROM lives ORDER BY first LIMIT ?", [MAX_NAMED_KEYS as i64], decode)
    }

    /// Lists all the row's keys, unless they are many.
    pub(crate) fn few_keys(&self) -> Result<Option<Vec<Key>>> {
        Ok(Some(self.taken_keys()?).filter(|keys| keys.len() < MAX_NAMED_KEYS))
    }

    /// Lists the keys under which the row may still exist.
    pub(crate) fn open_keys(&self) -> Result<Vec<Key>> {
        self.all("SELECT DISTINCT key FROM lives WHERE is_open LIMIT ?", [MAX_NAMED_KEYS as i64], decode)
    }

    /// Lists the keys that the row had just before or after a change.
    pub(crate) fn keys_at(&self, number: u64) -> Result<Vec<Key>> {
        let points = [Side::New, Side::Old].map(|side| point(number, side));
        self.all("SELECT key FROM lives WHERE first <= ? AND last >= ?", points, decode)
    }

    /// Tells whether an image of this change is the row's.
    pub(crate) fn has_change(&self, number: u64) -> Result<bool> {
        let points = [Side::Old, Side::New].map(|side| point(number, side));
        self.exists(&format!("{TAKEN} AND point BETWEEN ? AND ?"), points)
    }

    /// Lists the keys of one table's images that are to be updated.
    pub(crate) fn keys_in(&self, origin: usize, most: usize) -> Result<Vec<Key>> {
        let sql = format!("SELECT DISTINCT steps.key FROM {TAKEN} WHERE origin = ? AND holder IS NOT NULL LIMIT ?");
        self.all(&sql, [origin as i64, most as i64], decode)
    }

    pub(crate) fn count(&self, origin: usize) -> Result<u64> {
        let sql = format!("SELECT count(*) FROM {TAKEN} WHERE origin = ? AND holder IS NOT NULL");
        Ok(self.number(&sql, [origin as i64])?.unwrap_or(0) as u64)
    }

    /// Hands over the numbers of the row's changes, in order.
    pub(crate) fn each_number(&self, mut each: impl FnMut(u64)) -> Result<()> {
        let sql = format!("SELECT DISTINCT point / 2 FROM {TAKEN} WHERE is_certain ORDER BY 1");
        let mut select = self.connection.prepare(&sql).map_err(failed)?;
        let mut numbers = select.query_map([], |row| row.get::<_, i64>(0)).map_err(failed)?;
        numbers.try_for_each(|number| number.map(|it| each(it as u64))).map_err(failed)
    }

    /// Plans a holder's updates. With `by_key`, a key whose images are all the row's gets a single one.
    pub(crate) fn plan_updates(&self, holder: usize, by_key: bool) -> Result<()> {
        let sql = format!(
            "WITH whole AS MATERIALIZED (
                 SELECT steps.key FROM {TAKEN} WHERE holder = ?1 AND ?2 GROUP BY 1
                 HAVING count(*) = (SELECT count(*) FROM steps b WHERE b.key = steps.key AND b.holder = ?1))
             INSERT INTO updates SELECT DISTINCT holder, stored_key, iif(steps.key IN whole, NULL, locator)
             FROM {TAKEN} WHERE holder = ?1"
        );
        self.run(&sql, params![holder as i64, by_key]).map(drop)
    }

    /// Tells whether an update is planned for the row of this step.
    pub(crate) fn has_update(&self, holder: usize, step: &Step) -> Result<bool> {
        let values = params![holder as i64, step.stored_key, step.locator];
        self.exists("updates WHERE holder = ? AND stored_key = ? AND locator = ?", values)
    }

    /// Returns some of the planned updates, after the first `done`.
    pub(crate) fn updates(&self, done: usize, most: usize) -> Result<Vec<Update>> {
        let read = |row: &Row| {
            Ok(Update { holder: row.get::<_, i64>(0)? as usize, stored_key: row.get(1)?, locator: row.get(2)? })
        };
        let sql = "SELECT holder, stored_key, locator FROM updates WHERE rowid > ? ORDER BY rowid LIMIT ?";
        self.all(sql, [done as i64, most as i64], read)
    }
}

#[cfg(test)]
mod tests {
    use std::collections::{BTreeMap, BTreeSet};

    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::fixtures::seeded(200))]

        /// Each step gives the row under one key another key, deletes it, or inserts it. Rows 0 and 1 were loaded.
        #[test]
        fn the_images_of_the_named_rows_are_taken_and_no_others(
            steps in prop::collection::vec((0..4usize, prop::option::weighted(0.8, 0..4usize)), 0..24), asked in 0..4usize,
        ) {
            let (lives, mut table) = (Lives::new(None).unwrap(), BTreeMap::from([(0, 0), (1, 1)]));
            let (mut changes, mut named, mut holder) = (Vec::new(), BTreeSet::new(), table.get(&asked).copied());
            for (number, (key, to)) in (2..).zip(steps) {
                let (row, old, new) = match table.remove(&key) {
                    Some(row) => (row, Some(key), to.map(|to| if table.contains_key(&to) { key } else { to })),
                    None => (number, None, Some(key)),
                };
                table.extend(new.map(|key| (key, row)));
                named.extend((old == Some(asked) && new.is_none()).then_some(row));
                holder = table.get(&asked).copied().or(holder);
                changes.push((number, row));
                for (side, key) in [(Side::Old, old), (Side::New, new)] {
                    let Some(key) = key else { continue };
                    let (key, point, pair) = (vec![key.to_string()], point(number, side), Some(number.to_string()));
                    let is_edge = old.is_none() || new.is_none();
                    lives.add(Step { key, point, is_edge, is_certain: true, pair, ..Step::default() }).unwrap();
                }
            }
            named.extend(holder);
            lives.take_rows(&[vec![asked.to_string()]]).unwrap();
            let mut found = Vec::new();
            lives.each_number(|number| found.push(number)).unwrap();
            prop_assert_eq!(found, Vec::from_iter(changes.iter().filter(|it| named.contains(&it.1)).map(|it| it.0)));
        }
    }
}
