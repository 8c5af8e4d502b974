//! Times as people type them.

use chrono::{DateTime, FixedOffset, NaiveDate, NaiveDateTime};
use txtrail_runtime::{Error, Result, now_micros};
use txtrail_sink::query::utc;

const SECOND: i64 = 1_000_000;
const DAY_SECONDS: i64 = 86_400;
const FORMS: &str =
    "write 2026-03-02 14:00 (local time), 2026-03-02 14:00 UTC, 2026-03-02T14:00:00+01:00, 2h ago or now";

#[derive(Debug, PartialEq)]
pub struct Time {
    pub micros: i64,
    /// The offset of the zone that the time was meant in.
    offset_seconds: i64,
}

impl Time {
    pub fn any(words: &[String]) -> Result<Self> {
        parse(words.join(" ").trim(), now_micros(), local_offset)
    }

    /// Parses a time that is not in the future.
    pub fn past(words: &[String]) -> Result<Self> {
        let time = Self::any(words)?;
        if time.micros > now_micros() {
            return Err(Error::config(format!("{time} is in the future")).help(FORMS));
        }
        Ok(time)
    }
}

impl std::fmt::Display for Time {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let short = |micros| utc(micros).trim_end_matches('0').trim_end_matches('.').to_owned();
        match FixedOffset::east_opt(self.offset_seconds as i32).filter(|_| self.offset_seconds != 0) {
            Some(zone) => {
                write!(f, "{} {zone} ({} UTC)", short(self.micros + self.offset_seconds * SECOND), short(self.micros))
            }
            None => write!(f, "{} UTC", short(self.micros)),
        }
    }
}

pub fn rfc3339(micros: i64) -> String {
    utc(micros).replace(' ', "T") + "Z"
}

/// Returns how far this machine's zone is ahead of UTC at a moment, both in seconds.
fn local_offset(seconds: i64) -> i64 {
    // SAFETY: all zeros are a valid `tm`, and the call writes only to that.
    unsafe {
        let mut local: libc::tm = std::mem::zeroed();
        libc::localtime_r(&seconds, &mut local);
        local.tm_gmtoff
    }
}

fn parse(text: &str, now_micros: i64, local_offset: fn(i64) -> i64) -> Result<Time> {
    let upper = text.to_ascii_uppercase();
    let unreadable = || Error::config(format!("{text:?} is no time")).help(FORMS);
    if let Some(span) = if upper == "NOW" { Some("0S") } else { upper.strip_suffix("AGO") } {
        let micros = span_seconds(span).and_then(|it| it.checked_mul(SECOND)).filter(|it| *it <= now_micros);
        let micros = now_micros - micros.ok_or_else(unreadable)?;
        return Ok(Time { micros, offset_seconds: local_offset(micros / SECOND) });
    }
    let (clock, zone) = split_zone(&upper).ok_or_else(unreadable)?;
    let micros = wall_clock(clock.trim()).map(|it| it.and_utc().timestamp_micros());
    let micros =
        micros.filter(|it| *it >= 0 && DateTime::from_timestamp_micros(*it).is_some()).ok_or_else(unreadable)?;
    let mut offsets: Vec<_> = zone.into_iter().collect();
    if zone.is_none() {
        let seconds = micros / SECOND;
        offsets.extend([-DAY_SECONDS, DAY_SECONDS].map(|apart| local_offset(seconds + apart)));
        offsets.retain(|&offset| local_offset(seconds - offset) == offset);
        offsets.dedup();
    }
    match offsets[..] {
        [offset_seconds] => Ok(Time { micros: micros - offset_seconds * SECOND, offset_seconds }),
        _ => Err(Error::config(format!("the local clocks changed around {text}, and skipped or repeated it"))
            .help("add the zone, as in +01:00 or UTC")),
    }
}

/// Parses a span such as `2H`, `90 MINUTES` or `1H 30M`.
fn span_seconds(mut text: &str) -> Option<i64> {
    let mut total = None;
    while !text.trim().is_empty() {
        let (number, rest) = text.trim().split_at(text.trim().find(|it: char| !it.is_ascii_digit())?);
        let rest = rest.trim_start();
        let (unit, rest) = rest.split_at(rest.find(|it: char| !it.is_ascii_alphabetic()).unwrap_or(rest.len()));
        let seconds = match unit {
            "S" | "SEC" | "SECS" | "SECOND" | "SECONDS" => 1,
            "M" | "MIN" | "MINS" | "MINUTE" | "MINUTES" => 60,
            "H" | "HOUR" | "HOURS" => 3600,
            "D" | "DAY" | "DAYS" => DAY_SECONDS,
            "W" | "WEEK" | "WEEKS" => 7 * DAY_SECONDS,
            _ => return None,
        };
        total = Some(number.parse::<i64>().ok()?.checked_mul(seconds)?.checked_add(total.unwrap_or(0))?);
        text = rest;
    }
    total
}

fn split_zone(text: &str) -> Option<(&str, Option<i64>)> {
    if let Some(clock) = text.strip_suffix("UTC").or(text.strip_suffix('Z')) {
        return Some((clock, Some(0)));
    }
    // A dash before the time of day is the date's.
    let Some(at) = text.rfind(['+', '-']).filter(|&at| text[..at].contains(':')) else { return Some((text, None)) };
    let zone = if text.len() - at == 3 { format!("{}:00", &text[at..]) } else { text[at..].into() };
    let whole = zone.len() <= 6;
    Some((&text[..at], Some(zone.parse::<FixedOffset>().ok().filter(|_| whole)?.local_minus_utc().into())))
}

fn wall_clock(text: &str) -> Option<NaiveDateTime> {
    let text = text.replacen('T', " ", 1);
    let with_time = ["%Y-%m-%d %H:%M:%S%.f", "%Y-%m-%d %H:%M"].map(|form| NaiveDateTime::parse_from_str(&text, form));
    let midnight = || NaiveDate::parse_from_str(&text, "%Y-%m-%d").ok()?.and_hms_opt(0, 0, 0);
    with_time.into_iter().find_map(Result::ok).or_else(midnight)
}

#[test]
fn times_are_read_as_they_were_meant() {
    // Summer time from 2026-03-29 01:00 to 2026-10-25 01:00 UTC.
    let berlin = |seconds| if (1_774_746_000..1_792_890_000).contains(&seconds) { 7200 } else { 3600 };
    let read = |text| parse(text, 1_772_460_000 * SECOND, berlin).ok().map(|it| it.to_string());
    let cases = [
        ("2026-03-02 14:00", "2026-03-02 14:00:00 +01:00 (2026-03-02 13:00:00 UTC)"),
        ("2026-07-01", "2026-07-01 00:00:00 +02:00 (2026-06-30 22:00:00 UTC)"),
        ("2026-03-29 03:00", "2026-03-29 03:00:00 +02:00 (2026-03-29 01:00:00 UTC)"),
        ("2026-03-02t14:00:10.25z", "2026-03-02 14:00:10.25 UTC"),
        ("2026-03-02 14:00 UTC", "2026-03-02 14:00:00 UTC"),
        ("2026-03-02 14:00:00+00", "2026-03-02 14:00:00 UTC"),
        ("2026-03-02T14:00:00-05:30", "2026-03-02 14:00:00 -05:30 (2026-03-02 19:30:00 UTC)"),
        ("now", "2026-03-02 15:00:00 +01:00 (2026-03-02 14:00:00 UTC)"),
        ("1h 30 minutes ago", "2026-03-02 13:30:00 +01:00 (2026-03-02 12:30:00 UTC)"),
    ];
    cases.into_iter().for_each(|(text, meant)| assert_eq!(read(text).as_deref(), Some(meant)));
    let unclear = ["2026-03-29 02:30", "2026-10-25 02:30", "2026-02-30", "14:00", "2026-03-02 14:00 CET", "26-03-02"];
    for text in unclear.into_iter().chain(["", "ago", "2 ago", "2 months ago", "99999999999999999w ago", "é:+é"]) {
        assert_eq!(read(text), None, "{text}");
    }
}
