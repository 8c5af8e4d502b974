//! Reads and writes the log's text for numbers, dates and arrays. What is read is exact, or is None.

use std::borrow::Cow;
use std::io::Write;

use chrono::{Datelike, NaiveDate};
use txtrail_schemas::Kind;

const SECOND_MICROS: i64 = 1_000_000;
const DAY_MICROS: i64 = 86_400 * SECOND_MICROS;
/// The number of 1970-01-01, where 0001-01-01 is 1.
const EPOCH_DAY: i32 = 719_163;

/// Reads up to 18 digits.
fn digits(text: &[u8]) -> Option<i64> {
    text.iter().try_fold(0, |number, digit| digit.is_ascii_digit().then(|| number * 10 + i64::from(digit - b'0')))
}

fn without_last_zeros(fraction: &[u8]) -> &[u8] {
    &fraction[..fraction.iter().rposition(|&digit| digit != b'0').map_or(0, |last| last + 1)]
}

/// Reads a number in units of `10^-scale`, if it then has at most `precision` digits, which is 38 or less.
pub(super) fn decimal(text: &[u8], precision: u32, scale: u32) -> Option<i128> {
    let (sign, text) = text.strip_prefix(b"-").map_or((1, text), |rest| (-1, rest));
    let (whole, fraction) = match text.iter().position(|&byte| byte == b'.') {
        Some(point) => (&text[..point], without_last_zeros(&text[point + 1..])),
        None => (text, &[][..]),
    };
    let whole = match whole {
        b"0" => &[],
        [] | [b'0', ..] => return None,
        _ => whole,
    };
    if whole.len() + scale as usize > precision as usize || fraction.len() > scale as usize {
        return None;
    }
    let add = |number: i128, digit: &u8| digit.is_ascii_digit().then(|| number * 10 + i128::from(digit - b'0'));
    let number = fraction.iter().try_fold(whole.iter().try_fold(0, add)?, add)?;
    Some(sign * number * 10i128.pow(scale - fraction.len() as u32))
}

pub(super) fn put_decimal(unscaled: i128, scale: u32, out: &mut Vec<u8>) {
    let (sign, scale) = (if unscaled < 0 { "-" } else { "" }, scale as usize);
    _ = write!(out, "{sign}{:0width$}", unscaled.unsigned_abs(), width = scale + 1);
    if scale > 0 {
        out.insert(out.len() - scale, b'.');
    }
}

/// Gives a number's text `scale` digits after the point, or more if it needs them.
pub(super) fn rescale(text: &mut Vec<u8>, scale: usize) {
    if !text.last().is_some_and(u8::is_ascii_digit) {
        return;
    }
    let point = text.iter().position(|&byte| byte == b'.').unwrap_or_else(|| {
        text.push(b'.');
        text.len() - 1
    });
    let kept = without_last_zeros(&text[point + 1..]).len().max(scale);
    text.resize(if kept == 0 { point } else { point + 1 + kept }, b'0');
}

/// Writes the fewest digits that mean this number, with no exponent.
pub(super) fn put_plain_float(number: f64, is_single: bool, out: &mut Vec<u8>) {
    _ = match number {
        f64::INFINITY => write!(out, "Infinity"),
        f64::NEG_INFINITY => write!(out, "-Infinity"),
        _ if is_single => write!(out, "{}", number as f32),
        _ => write!(out, "{number}"),
    };
}

/// Writes a float as PostgreSQL does in an array.
pub(super) fn put_array_float(number: f64, kind: Kind, out: &mut Vec<u8>) {
    let is_single = kind == Kind::Float32;
    let (text, most) = if is_single { (format!("{:e}", number as f32), 6) } else { (format!("{number:e}"), 15) };
    match text.split_once('e').and_then(|(digits, power)| Some((digits, power.parse::<i32>().ok()?))) {
        Some((digits, power)) if !(-4..most).contains(&power) => _ = write!(out, "{digits}e{power:+03}"),
        _ => put_plain_float(number, is_single, out),
    }
}

/// Reads a day of the years 1 to 9999, as days since 1970. Many readers fail on any other.
pub(super) fn date(text: &[u8]) -> Option<i64> {
    let [_, _, _, _, b'-', _, _, b'-', _, _] = text else { return None };
    let year = digits(&text[..4]).filter(|&year| year > 0)?;
    let date = NaiveDate::from_ymd_opt(year as i32, digits(&text[5..7])? as u32, digits(&text[8..])? as u32)?;
    Some((date.num_days_from_ce() - EPOCH_DAY).into())
}

pub(super) fn put_date(days: i64, out: &mut Vec<u8>) -> Option<()> {
    let date = NaiveDate::from_num_days_from_ce_opt(i32::try_from(days).ok()?.checked_add(EPOCH_DAY)?)?;
    write!(out, "{:04}-{:02}-{:02}", date.year(), date.month(), date.day()).ok()
}

/// Reads a time before 24:00, as microseconds.
pub(super) fn time(text: &[u8]) -> Option<i64> {
    let [_, _, b':', _, _, b':', _, _, rest @ ..] = text else { return None };
    let part = |start: usize, limit: i64| digits(&text[start..start + 2]).filter(|&number| number < limit);
    let fraction = if rest.is_empty() { rest } else { without_last_zeros(rest.strip_prefix(b".")?) };
    let unit = 10i64.pow(6usize.checked_sub(fraction.len())? as u32);
    Some(((part(0, 24)? * 60 + part(3, 60)?) * 60 + part(6, 60)?) * SECOND_MICROS + digits(fraction)? * unit)
}

pub(super) fn put_time(micros: i64, out: &mut Vec<u8>) {
    let (seconds, fraction) = (micros / SECOND_MICROS, micros % SECOND_MICROS);
    _ = write!(out, "{:02}:{:02}:{:02}", seconds / 3600, seconds / 60 % 60, seconds % 60);
    if fraction != 0 {
        _ = write!(out, ".{fraction:06}");
        out.truncate(without_last_zeros(out).len());
    }
}

/// Reads a moment that is in UTC or has no zone, as microseconds since 1970.
pub(super) fn timestamp(text: &[u8]) -> Option<i64> {
    let text = [&b"+00"[..], b"+00:00", b"Z"].into_iter().find_map(|zone| text.strip_suffix(zone)).unwrap_or(text);
    let (day, [b' ' | b'T', clock @ ..]) = text.split_at_checked(10)? else { return None };
    Some(date(day)? * DAY_MICROS + time(clock)?)
}

pub(super) fn put_timestamp(micros: i64, out: &mut Vec<u8>) -> Option<()> {
    put_date(micros.div_euclid(DAY_MICROS), out)?;
    out.push(b' ');
    put_time(micros.rem_euclid(DAY_MICROS), out);
    Some(())
}

/// Reads a UUID in the one spelling that it is printed in.
pub(super) fn uuid(text: &[u8]) -> Option<[u8; 16]> {
    let is_usual = text.len() == 36 && !text.iter().fold(false, |found, byte| found | byte.is_ascii_uppercase());
    uuid::Uuid::try_parse_ascii(text).ok().filter(|_| is_usual).map(uuid::Uuid::into_bytes)
}

/// Hands `each` the elements of one of PostgreSQL's arrays, if it has one dimension that begins at 1.
pub(super) fn array(text: &[u8], mut each: impl FnMut(Option<&[u8]>) -> Option<()>) -> Option<()> {
    let mut rest = text.strip_prefix(b"{")?.strip_suffix(b"}")?;
    while let Some(first) = rest.first() {
        let (element, after) = match first {
            b'{' => return None,
            b'"' => quoted(&rest[1..]).map(|(element, after)| (Some(element), after))?,
            _ => {
                let (element, after) = rest.split_at(memchr::memchr(b',', rest).unwrap_or(rest.len()));
                ((element != b"NULL").then_some(Cow::Borrowed(element)), after)
            }
        };
        each(element.as_deref())?;
        rest = if after.is_empty() { after } else { after.strip_prefix(b",")? };
    }
    Some(())
}

/// Reads up to a closing quote, and returns what follows that too.
fn quoted(mut rest: &[u8]) -> Option<(Cow<'_, [u8]>, &[u8])> {
    let mut unescaped = Vec::new();
    loop {
        let (plain, after) = rest.split_at(memchr::memchr2(b'"', b'\\', rest)?);
        if after[0] == b'"' && unescaped.is_empty() {
            return Some((plain.into(), &after[1..]));
        }
        unescaped.extend_from_slice(plain);
        if after[0] == b'"' {
            return Some((unescaped.into(), &after[1..]));
        }
        unescaped.push(*after.get(1)?);
        rest = &after[2..];
    }
}

/// Writes an element of an array, in quotes where PostgreSQL sets them.
pub(super) fn put_element(text: &[u8], out: &mut Vec<u8>) {
    let is_special = |byte: &u8| b"\"\\{}, \t\n\r\x0b\x0c".contains(byte);
    if !(text.is_empty() || text.eq_ignore_ascii_case(b"NULL") || text.iter().any(is_special)) {
        return out.extend_from_slice(text);
    }
    out.push(b'"');
    for &byte in text {
        if matches!(byte, b'"' | b'\\') {
            out.push(b'\\');
        }
        out.push(byte);
    }
    out.push(b'"');
}
