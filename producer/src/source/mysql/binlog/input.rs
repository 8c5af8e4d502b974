//! Reads the server's bytes, none past the end.

use std::io::Read;

use txtrail_runtime::{Error, Result};

#[cold]
pub fn damaged() -> Error {
    Error::lost("the binlog is damaged, or has a form that this version cannot read")
}

#[derive(Clone, Copy)]
pub struct Input<'a>(pub &'a [u8]);

impl<'a> Input<'a> {
    #[inline]
    pub fn take(&mut self, count: usize) -> Result<&'a [u8]> {
        self.0.split_off(..count).ok_or_else(damaged)
    }

    #[inline]
    pub fn byte(&mut self) -> Result<u8> {
        self.0.split_off_first().copied().ok_or_else(damaged)
    }

    #[inline]
    pub fn little(&mut self, count: usize) -> Result<u64> {
        self.take(count).map(little)
    }

    #[inline]
    pub fn big(&mut self, count: usize) -> Result<u64> {
        self.take(count).map(big)
    }

    /// An integer whose first byte tells its length.
    pub fn packed(&mut self) -> Result<usize> {
        Ok(match self.byte()? {
            252 => self.little(2)?,
            253 => self.little(3)?,
            254 => self.little(8)?,
            small => small.into(),
        } as usize)
    }

    /// Bytes that follow their packed count.
    pub fn counted(&mut self) -> Result<&'a [u8]> {
        let count = self.packed()?;
        self.take(count)
    }

    /// Bytes that follow their count, which takes `width` bytes.
    #[inline]
    pub fn prefixed(&mut self, width: usize) -> Result<&'a [u8]> {
        let count = self.little(width)?;
        self.take(count as usize)
    }

    /// Bytes up to a zero, or the end.
    pub fn terminated(&mut self) -> &'a [u8] {
        let (text, rest) = self.0.split_at(memchr::memchr(0, self.0).unwrap_or(self.0.len()));
        self.0 = rest.get(1..).unwrap_or_default();
        text
    }

    /// Reads items until nothing is left.
    pub fn all<T>(mut self, mut item: impl FnMut(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        std::iter::from_fn(|| (!self.0.is_empty()).then(|| item(&mut self))).collect()
    }
}

#[inline]
pub fn little(bytes: &[u8]) -> u64 {
    bytes.iter().rev().fold(0, |sum, &byte| sum << 8 | u64::from(byte))
}

#[inline]
pub fn big(bytes: &[u8]) -> u64 {
    bytes.iter().fold(0, |sum, &byte| sum << 8 | u64::from(byte))
}

/// Of one to eight bytes, the least significant first.
#[inline]
pub fn signed(bytes: &[u8]) -> i64 {
    let spare = 64 - 8 * bytes.len() as u32;
    (little(bytes) as i64).wrapping_shl(spare).wrapping_shr(spare)
}

#[inline]
pub fn bit(bitmap: &[u8], place: usize) -> bool {
    bitmap.get(place / 8).is_some_and(|byte| byte >> (place % 8) & 1 == 1)
}

pub fn utf8(bytes: &[u8]) -> Result<String> {
    str::from_utf8(bytes).map(Into::into).map_err(|_| damaged())
}

/// Undoes MariaDB's compression of an event or a value.
pub fn inflate(mut input: Input, out: &mut Vec<u8>) -> Result<()> {
    let head = input.byte()?;
    let length = input.big((head & 7).into())?;
    let read = match head & 0xf8 {
        0x80 => flate2::bufread::ZlibDecoder::new(input.0).take(length + 1).read_to_end(out),
        0x88 => flate2::bufread::DeflateDecoder::new(input.0).take(length + 1).read_to_end(out),
        _ => return Err(damaged()),
    };
    if read.is_ok_and(|read| read as u64 == length) { Ok(()) } else { Err(damaged()) }
}
