//! Values as a filter compares them: numbers exactly, times by the calendar, and text by its bytes.

use std::borrow::Cow;
use std::cmp::Ordering;

use bigdecimal::{BigDecimal, ToPrimitive};
use chrono::{DateTime, Datelike, NaiveDate, NaiveDateTime, NaiveTime, Timelike};
use txtrail_schemas::{DataType, Kind, Value};

/// So many digits fit an `i64`.
const FIXED_DIGITS: usize = 18;

/// The types whose values are compared in the same way.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Class {
    /// Integers, decimals, and booleans as 0 and 1.
    Exact,
    Float32,
    Float64,
    Text,
    /// Text whose spaces at the end do not count.
    Padded,
    /// Labels, which have no order that all engines agree on.
    Label,
    Uuid,
    /// Dates and timestamps without a zone.
    Calendar,
    Instant,
    /// Times of day, and MySQL's durations.
    Clock,
    /// In SQLite, a column whose values each have a type of their own.
    Dynamic,
}

impl Class {
    /// Gives None for a type that a filter can only test for NULL.
    pub(super) fn of(data_type: &DataType) -> Option<Self> {
        let native = data_type.native.to_lowercase();
        Some(match data_type.kind {
            Kind::Boolean | Kind::Int16 | Kind::Int32 | Kind::Int64 | Kind::Decimal => Self::Exact,
            Kind::Float32 => Self::Float32,
            Kind::Float64 => Self::Float64,
            Kind::Text => Self::Text,
            Kind::Char => Self::Padded,
            Kind::Enum | Kind::Set => Self::Label,
            Kind::Uuid => Self::Uuid,
            Kind::Date | Kind::Timestamp => Self::Calendar,
            Kind::Instant => Self::Instant,
            Kind::Time | Kind::Duration => Self::Clock,
            Kind::Bits if data_type.size == Some(1) => Self::Exact,
            Kind::Other if matches!(native.rsplit('.').next(), Some("citext" | "name" | "\"char\"")) => Self::Text,
            Kind::Any if native.starts_with("date") || native.starts_with("timestamp") => Self::Instant,
            Kind::Any if native.starts_with("time") => Self::Clock,
            Kind::Any => Self::Dynamic,
            _ => return None,
        })
    }

    fn is_number(self) -> bool {
        matches!(self, Self::Exact | Self::Float32 | Self::Float64 | Self::Dynamic)
    }

    pub(super) fn is_text(self) -> bool {
        matches!(self, Self::Text | Self::Padded | Self::Label | Self::Dynamic)
    }

    pub(super) fn compares_with(self, other: Self) -> bool {
        let is_time = |class| matches!(class, Self::Calendar | Self::Instant);
        self == other
            || self.is_number() && other.is_number()
            || self.is_text() && other.is_text()
            || is_time(self) && is_time(other)
    }

    /// Says what a literal of this class looks like.
    pub(super) fn example(self) -> &'static str {
        match self {
            Self::Exact | Self::Float32 | Self::Float64 => "a number, TRUE or FALSE",
            Self::Text | Self::Padded | Self::Label | Self::Dynamic => "text in single quotes",
            Self::Uuid => "a UUID in single quotes",
            Self::Calendar => "a date such as '2026-01-31' or '2026-01-31 14:00:00', with no zone",
            Self::Instant => "a time such as '2026-01-31' or '2026-01-31 14:00:00+01:00'",
            Self::Clock => "a time such as '14:00:00'",
        }
    }

    /// Reads a column's value. It gives None for NULL.
    pub(super) fn value(self, value: Value<'_>) -> Option<Comparable<'_>> {
        Some(match value {
            Value::Null | Value::Unchanged => return None,
            Value::Boolean(flag) => Comparable::integer(flag.into()),
            Value::Integer(number) => Comparable::integer(number),
            Value::Float(number) => Comparable::Float(number),
            Value::Bytes(&[bit]) if self == Self::Exact => Comparable::integer(bit.into()),
            Value::Bytes(bytes) => Comparable::Bytes(bytes),
            Value::Text(text) => {
                let parsed = || {
                    let text = str::from_utf8(text).ok()?;
                    match self {
                        // SQLite keeps a time as the application wrote it.
                        Self::Calendar | Self::Instant => stored_time(text).or_else(|| self.quoted(text)),
                        _ => self.quoted(text),
                    }
                };
                match self {
                    Self::Text | Self::Label | Self::Dynamic => Comparable::Text(text.into()),
                    Self::Padded => Comparable::Text(unpadded(text).into()),
                    _ => parsed().unwrap_or(Comparable::Text(text.into())),
                }
            }
        })
    }

    /// Reads a literal in quotes.
    pub(super) fn quoted(self, text: &str) -> Option<Comparable<'static>> {
        let owned = |bytes: &[u8]| Comparable::Text(bytes.to_vec().into());
        match self {
            Self::Text | Self::Label | Self::Dynamic => Some(owned(text.as_bytes())),
            Self::Padded => Some(owned(unpadded(text.as_bytes()))),
            Self::Exact => exact(text.trim()),
            Self::Float32 => text.trim().parse::<f32>().ok().map(|it| Comparable::Float(it.into())),
            Self::Float64 => text.trim().parse().ok().map(Comparable::Float),
            Self::Uuid => uuid::Uuid::try_parse(text.trim()).ok().map(|it| owned(it.as_bytes())),
            Self::Calendar | Self::Instant => typed_time(text.trim(), self == Self::Instant),
            Self::Clock => clock_micros(text.trim()).map(Comparable::integer),
        }
    }

    /// Reads a number without quotes.
    pub(super) fn number(self, digits: &str) -> Option<Comparable<'static>> {
        match self {
            Self::Exact | Self::Dynamic => exact(digits),
            // As in PostgreSQL and MySQL, a single-precision value is widened to meet the number.
            Self::Float32 | Self::Float64 => digits.parse().ok().map(Comparable::Float),
            _ => None,
        }
    }
}

pub(super) fn unpadded(text: &[u8]) -> &[u8] {
    &text[..text.iter().rposition(|&byte| byte != b' ').map_or(0, |last| last + 1)]
}

fn exact(text: &str) -> Option<Comparable<'static>> {
    fixed(text).or_else(|| text.parse().ok().map(Comparable::Decimal)).or_else(|| match &*text.to_lowercase() {
        "t" | "true" => Some(Comparable::integer(1)),
        "f" | "false" => Some(Comparable::integer(0)),
        // Infinity and NaN.
        word => word.parse().ok().map(Comparable::Float),
    })
}

/// Reads a decimal of few digits, which most are, without an allocation.
fn fixed(text: &str) -> Option<Comparable<'static>> {
    let (sign, digits) = text.strip_prefix('-').map_or((1, text), |rest| (-1, rest));
    let (whole, fraction) = digits.split_once('.').unwrap_or((digits, ""));
    let add = |sum: i64, digit: u8| digit.is_ascii_digit().then(|| sum * 10 + i64::from(digit - b'0'));
    let fits = (1..=FIXED_DIGITS).contains(&(whole.len() + fraction.len()));
    let units = fits.then(|| whole.bytes().chain(fraction.bytes()).try_fold(0, add))??;
    Some(Comparable::Fixed { units: sign * units, scale: fraction.len() as u32 })
}

/// Reads `[-]H:MM[:SS[.ffffff]]`, with any number of hours.
fn clock_micros(text: &str) -> Option<i64> {
    let (sign, text) = text.strip_prefix('-').map_or((1, text), |rest| (-1, rest));
    let (text, fraction) = text.split_once('.').unwrap_or((text, ""));
    let mut parts = text.split(':').map(|part| part.parse::<u16>().ok().map(i64::from));
    let (hours, minutes, seconds) = (parts.next()??, parts.next()??, parts.next().unwrap_or(Some(0))?);
    let digits = fraction.chars().chain(['0'; 6]).take(6);
    let micros = digits.map(|digit| digit.to_digit(10)).try_fold(0, |sum, digit| Some(sum * 10 + i64::from(digit?)))?;
    let is_time = parts.next().is_none() && minutes < 60 && seconds < 60 && fraction.len() <= 6;
    is_time.then_some(sign * (((hours * 60 + minutes) * 60 + seconds) * 1_000_000 + micros))
}

/// Reads a date or timestamp as the log has it. Calendar libraries lack its far years and MySQL's zero days.
fn stored_time(text: &str) -> Option<Comparable<'static>> {
    let (text, is_bc) = text.strip_suffix(" BC").map_or((text, false), |rest| (rest, true));
    let (date, time) = text.split_once(' ').unwrap_or((text, "0:0"));
    let mut parts = date.splitn(3, '-').map(|part| part.parse::<i32>().ok());
    let (year, month, day) = (parts.next()??, parts.next()??, parts.next()??);
    let micros = clock_micros(time.strip_suffix("+00").unwrap_or(time))?;
    Some(Comparable::Time { year: if is_bc { 1 - year } else { year }, month, day, micros })
}

/// Reads a date or timestamp as people write it. One with a zone is moved to UTC.
fn typed_time(text: &str, may_have_zone: bool) -> Option<Comparable<'static>> {
    let endless = |year| Some(Comparable::Time { year, month: 0, day: 0, micros: 0 });
    let text = text.to_uppercase();
    match &*text {
        "INFINITY" => return endless(i32::MAX),
        "-INFINITY" => return endless(i32::MIN),
        _ if text.find('-').is_none_or(|digits| digits < 4) => return None,
        _ if text.starts_with("0000-00-00") => return stored_time(&text),
        _ => {}
    }
    let text = text.replacen('T', " ", 1);
    let mut times = ["%F %T%.f", "%F %R"].into_iter().filter_map(|format| {
        let zoned = || DateTime::parse_from_str(&text, &format!("{format}%#z")).ok().filter(|_| may_have_zone);
        NaiveDateTime::parse_from_str(&text, format).ok().or_else(|| Some(zoned()?.naive_utc()))
    });
    let time = times.next().or_else(|| Some(NaiveDate::parse_from_str(&text, "%F").ok()?.and_time(NaiveTime::MIN)))?;
    let micros = i64::from(time.num_seconds_from_midnight()) * 1_000_000 + i64::from(time.nanosecond() / 1000);
    Some(Comparable::Time { year: time.year(), month: time.month() as i32, day: time.day() as i32, micros })
}

#[derive(Clone, Debug)]
pub(super) enum Comparable<'a> {
    /// `units` divided by ten to the power of `scale`.
    Fixed {
        units: i64,
        scale: u32,
    },
    Decimal(BigDecimal),
    Float(f64),
    Time {
        year: i32,
        month: i32,
        day: i32,
        micros: i64,
    },
    Text(Cow<'a, [u8]>),
    Bytes(&'a [u8]),
}

impl Comparable<'_> {
    fn integer(units: i64) -> Self {
        Self::Fixed { units, scale: 0 }
    }

    pub(super) fn compare(&self, other: &Comparable) -> Ordering {
        use Comparable::{Bytes, Decimal, Fixed, Float, Text};
        match (self, other) {
            (&Fixed { units, scale }, &Fixed { units: other_units, scale: other_scale }) => {
                let widened = |units, digits| i128::from(units) * i128::from(10_i64.pow(digits));
                widened(units, other_scale).cmp(&widened(other_units, scale))
            }
            (Decimal(one), Decimal(other)) => one.cmp(other),
            (&Fixed { units, scale }, Decimal(other)) => BigDecimal::new(units.into(), scale.into()).cmp(other),
            // As in PostgreSQL, NaN equals itself and is above every number.
            (Float(one), Float(other)) => one.partial_cmp(other).unwrap_or(one.is_nan().cmp(&other.is_nan())),
            (Float(_), &Fixed { units, scale: 0 }) => self.compare(&Float(units as f64)),
            (Float(_), &Fixed { units, scale }) => self.compare(&Decimal(BigDecimal::new(units.into(), scale.into()))),
            (Float(_), Decimal(other)) => self.compare(&Float(other.to_f64().unwrap_or(0.0).clamp(f64::MIN, f64::MAX))),
            (Decimal(_), Fixed { .. }) | (Fixed { .. } | Decimal(_), Float(_)) => other.compare(self).reverse(),
            (Text(one), Text(other)) => one.cmp(other),
            (Bytes(one), Bytes(other)) => one.cmp(other),
            _ => self.rank().cmp(&other.rank()),
        }
    }

    /// Orders times, and the values of different types that a SQLite column may hold: numbers, text, then bytes.
    fn rank(&self) -> (u8, [i32; 3], i64) {
        match *self {
            Self::Fixed { .. } | Self::Decimal(_) | Self::Float(_) => (0, [0; 3], 0),
            Self::Time { year, month, day, micros } => (1, [year, month, day], micros),
            Self::Text(_) => (2, [0; 3], 0),
            Self::Bytes(_) => (3, [0; 3], 0),
        }
    }
}
