//! Deletes many rows of a keyless table in two scans, where no index would find each.
//!
//! SQL has no name for one of several equal rows here, so the first scan counts the copies of each, and the second deletes
//! all copies. Both go by one expression, which is a hash table: a checksum of the stored row picks a bucket, and the
//! bucket has the same tests that a single delete would have. So a checksum that came out wrong could only miss a row.

use foldhash::HashMap;
use txtrail_runtime::db::mysql::{Base, qualified};
use txtrail_runtime::db::postgres::TextRow;
use txtrail_runtime::{Error, ErrorKind, Result};
use txtrail_schemas::{Value, cells};

use super::catalog::text;
use super::plan::{Plan, Slot};
use crate::sql::driver::list;

/// If a row has more copies that are to stay, a single delete soon finds one.
const MAX_RESTORED_COPIES: usize = 64;
/// A float counts with this part of its size, so that it fits an integer.
const MAX_FLOAT: f64 = 1e12;
const FLOAT_STEPS: f64 = 1024.0;

/// The rows that one pair of scans is for.
pub(super) struct Sweep<'a> {
    plan: &'a Plan,
    wanted: Vec<Wanted<'a>>,
    /// Keeps the scans from other tenants' rows, for whose locks a delete would wait.
    tenant_test: String,
}

struct Wanted<'a> {
    row: &'a [u8],
    tests: String,
    checksum: u64,
    copies: usize,
}

/// What to do, in this order, once the copies are counted.
#[derive(Default)]
pub(super) struct Steps<'a> {
    /// The statement that deletes all copies of some rows, and how many those are.
    pub delete: Option<(String, u64)>,
    /// The copies among those that are to stay.
    pub restored: Vec<&'a [u8]>,
    /// The rows to delete one by one.
    pub single: Vec<&'a [u8]>,
}

impl<'a> Sweep<'a> {
    /// Takes as many of the rows as a statement of about `max_bytes` holds.
    pub(super) fn new(plan: &'a Plan, rows: &mut impl Iterator<Item = &'a [u8]>, max_bytes: usize) -> Result<Self> {
        let (mut found, mut bytes) = (HashMap::<String, (&[u8], usize)>::default(), 0);
        while bytes < max_bytes
            && let Some(row) = rows.next()
        {
            let mut tests = String::new();
            plan.put_tests(&mut tests, &mut cells(row).map(|(value, _)| value))?;
            bytes += tests.len() + " CASE WHEN  THEN 100000 END,".len();
            found.entry(tests).or_insert((row, 0)).1 += 1;
        }
        let wanted = found.into_iter().map(|(tests, (row, copies))| {
            let texts = plan.slots().zip(cells(row)).map(|(slot, (value, _))| wanted_text(slot, value));
            let checksum = texts.zip(1..).map(|(text, weight)| weight * u64::from(crc32fast::hash(&text))).sum();
            Wanted { row, tests, checksum, copies }
        });
        let wanted: Vec<_> = wanted.collect();
        let tenant_test = plan.tenant_test(cells(wanted.first().map_or(&[], |it| it.row)).map(|(value, _)| value))?;
        Ok(Self { plan, wanted, tenant_test })
    }

    /// Spells the expression that gives a stored row's place in `wanted`, or NULL.
    fn place_among(&self, wanted: &[&Wanted]) -> String {
        let mut buckets = vec![String::new(); wanted.len()];
        for (place, Wanted { tests, checksum, .. }) in wanted.iter().enumerate() {
            buckets[(checksum % wanted.len() as u64) as usize] += &format!(" WHEN {tests} THEN {place}");
        }
        let terms =
            self.plan.slots().zip(1..).filter_map(|(slot, weight)| {
                stored_text(slot).map(|text| format!("+{weight}*IFNULL(CRC32({text}),0)"))
            });
        let buckets = list(buckets, |tests| if tests.is_empty() { "NULL".into() } else { format!("CASE{tests} END") });
        format!("ELT(1+(0{})%{}, {buckets})", terms.collect::<String>(), wanted.len())
    }

    /// Spells the query that counts the stored copies of each row.
    pub(super) fn count(&self) -> String {
        let (place, table) = (self.place_among(&Vec::from_iter(&self.wanted)), qualified(&self.plan.table.physical));
        format!("SELECT {place} AS txtrail_place, count(*) FROM {table} WHERE {} GROUP BY 1", self.tenant_test)
    }

    /// Plans the deletes from what `count` has given.
    pub(super) fn steps(&self, counts: &[TextRow]) -> Result<Steps<'a>> {
        let counts = counts.iter().filter_map(|row| text(row, 0).parse().ok().zip(text(row, 1).parse().ok()));
        let (counts, table): (HashMap<usize, usize>, _) = (counts.collect(), &self.plan.table);
        // A copy can be put back only if the source has all its values.
        let is_whole = self.plan.slots().all(|slot| !slot.column.generated)
            && table.columns.iter().filter(|column| !column.generated).count() == self.plan.slots().count();
        let (mut steps, mut together, mut deleted) = (Steps::default(), Vec::new(), 0);
        for (place, wanted) in self.wanted.iter().enumerate() {
            let stored = counts.get(&place).copied().unwrap_or(0);
            match stored.checked_sub(wanted.copies) {
                None => return Err(Error::new(ErrorKind::Missing, "a row is missing")),
                Some(staying) if staying == 0 || is_whole && staying <= MAX_RESTORED_COPIES => {
                    together.push(wanted);
                    deleted += stored as u64;
                    steps.restored.extend(std::iter::repeat_n(wanted.row, staying));
                }
                Some(_) => steps.single.extend(std::iter::repeat_n(wanted.row, wanted.copies)),
            }
        }
        let (name, within) = (qualified(&table.physical), &self.tenant_test);
        let delete = || format!("DELETE FROM {name} WHERE {within} AND {} IS NOT NULL", self.place_among(&together));
        Ok(Steps { delete: (deleted > 0).then(|| (delete(), deleted)), ..steps })
    }
}

/// Spells the text by which a stored value counts in the checksum, unless its type does not count.
fn stored_text(Slot { quoted, column, .. }: &Slot) -> Option<String> {
    Some(match column.column_type.base {
        Base::Integer(_) | Base::Decimal | Base::Bit | Base::Year => format!("{quoted}+0"),
        Base::Float | Base::Double => {
            format!("CAST(FLOOR(LEAST(ABS({quoted}*1e0),{MAX_FLOAT:e})*{FLOAT_STEPS}) AS UNSIGNED)")
        }
        Base::Date | Base::DateTime | Base::Timestamp | Base::Time => quoted.clone(),
        Base::Binary | Base::VarBinary | Base::Blob(_) => quoted.clone(),
        Base::Char | Base::VarChar | Base::Text(_) | Base::Uuid => format!("RTRIM(CONVERT({quoted} USING utf8mb4))"),
        _ => return None,
    })
}

/// Returns what `stored_text` gives for a value. Where that is NULL or nothing, it is empty, whose checksum is 0.
fn wanted_text(slot: &Slot, value: Value) -> Vec<u8> {
    let column = &slot.column.column_type;
    let literal = || {
        let mut literal = String::new();
        _ = slot.put(&mut literal, value);
        literal.trim_matches('\'').to_string()
    };
    let with_decimals = |text: &str, decimals: u32| match text.split_once('.').unwrap_or((text, "")) {
        (whole, _) if decimals == 0 => whole.to_string(),
        (whole, fraction) => format!("{whole}.{fraction:0<0$}", decimals as usize),
    };
    let text = match (column.base, value) {
        (_, Value::Null | Value::Unchanged) => String::new(),
        (Base::Binary | Base::VarBinary | Base::Blob(_), Value::Bytes(bytes) | Value::Text(bytes)) => {
            return bytes.into();
        }
        (Base::Integer(_) | Base::Bit | Base::Year | Base::Date, _) => literal(),
        (Base::Decimal, _) => with_decimals(&literal(), column.number(1)),
        (Base::Float | Base::Double, _) => {
            ((literal().parse().map_or(0.0, f64::abs).min(MAX_FLOAT) * FLOAT_STEPS) as u64).to_string()
        }
        (Base::DateTime | Base::Timestamp, _) => {
            let moment = literal();
            with_decimals(&if moment.contains(' ') { moment } else { moment + " 00:00:00" }, column.number(0))
        }
        (Base::Time, _) => with_decimals(&literal(), column.number(0)),
        (Base::Uuid, _) => literal().to_ascii_lowercase(),
        (Base::Char | Base::VarChar | Base::Text(_), _) => {
            value.to_text(slot.kind).unwrap_or_default().trim_end_matches(' ').into()
        }
        _ => String::new(),
    };
    text.into_bytes()
}
