//! The times and ids in history rows, and in the messages that match them.

use chrono::{DateTime, Datelike, NaiveDateTime, Timelike};

/// A transaction's texts, made once for all its rows.
#[derive(Debug)]
pub struct Stamps {
    pub committed: Vec<u8>,
    /// 32 upper-case hex digits.
    pub hex_id: [u8; 32],
    clock: [u8; 16],
}

impl Stamps {
    pub fn new(id: &str, committed_micros: i64, clock_micros: i64) -> Self {
        let number =
            id.parse().unwrap_or_else(|_| uuid::Uuid::new_v5(&uuid::Uuid::NAMESPACE_OID, id.as_bytes()).as_u128());
        let mut stamps = Self { committed: Vec::with_capacity(26), hex_id: [0; 32], clock: clock_digits(clock_micros) };
        uuid::Uuid::from_u128(number).simple().encode_upper(&mut stamps.hex_id);
        put_timestamp(&mut stamps.committed, committed_micros);
        stamps
    }

    pub fn change_seq(&self, number: u64) -> [u8; 35] {
        change_seq(self.clock, number)
    }
}

fn time(micros: i64) -> NaiveDateTime {
    DateTime::from_timestamp_micros(micros).unwrap_or_default().naive_utc()
}

/// Fills `digits` with the number, with zeros before it.
fn fill(digits: &mut [u8], mut number: u64) {
    for digit in digits.iter_mut().rev() {
        (*digit, number) = (b'0' + (number % 10) as u8, number / 10);
    }
}

fn clock_digits(micros: i64) -> [u8; 16] {
    let (time, mut digits) = (time(micros), [0; 16]);
    let fields = [time.month(), time.day(), time.hour(), time.minute(), time.second(), time.nanosecond() / 10_000_000];
    fill(
        &mut digits,
        fields
            .into_iter()
            .fold(time.year() as u64, |number, field| number.wrapping_mul(100).wrapping_add(field.into())),
    );
    digits
}

fn change_seq(clock: [u8; 16], number: u64) -> [u8; 35] {
    let mut digits = [0; 35];
    digits[..16].copy_from_slice(&clock);
    fill(&mut digits[16..], number);
    digits
}

pub fn put_change_seq(out: &mut Vec<u8>, clock_micros: i64, number: u64) {
    out.extend_from_slice(&change_seq(clock_digits(clock_micros), number));
}

pub fn put_timestamp(out: &mut Vec<u8>, micros: i64) {
    let (time, mut text) = (time(micros), *b"0000-00-00 00:00:00.000000");
    let fields = [
        time.year() as u32,
        time.month(),
        time.day(),
        time.hour(),
        time.minute(),
        time.second(),
        time.nanosecond() / 1000,
    ];
    for (field, digits) in fields.into_iter().zip([0..4, 5..7, 8..10, 11..13, 14..16, 17..19, 20..26]) {
        fill(&mut text[digits], field.into());
    }
    out.extend_from_slice(&text);
}

#[test]
fn stamps_have_their_fixed_widths() {
    let stamps = Stamps::new("88213", 1_772_460_431_070_009, 1_772_460_431_070_009);
    assert_eq!(stamps.committed, b"2026-03-02 14:07:11.070009");
    assert_eq!(&stamps.change_seq(42), b"20260302140711070000000000000000042");
    assert_eq!(&stamps.hex_id, b"00000000000000000000000000015895");
}
