//! Hashes rows as the target would keep them, with a seed that is new each time, so that no miss can repeat.

use std::hash::BuildHasher;
use std::rc::Rc;

use foldhash::quality::RandomState;
use txtrail_runtime::db::sqlite;
use txtrail_schemas::{Definition, Kind, Value, cells};

use super::replicas::RoundTrip;
use crate::plan::columns::Adapter;
use crate::plan::{Field, Losses};

/// A row with no key is named by its first values.
const NAME_BYTES: usize = 64;

#[derive(Clone)]
pub(crate) struct Hasher {
    seed: RandomState,
    /// The places of the key's columns, if there is one.
    key: Vec<usize>,
    losses: Vec<Loss>,
    is_lossy: bool,
    room: [Vec<u8>; 2],
}

pub(crate) struct Hashed<'a> {
    pub hash: u64,
    /// Stands for the key, or for the whole row if there is none.
    pub identity: u64,
    /// The key, or the first values.
    pub name: &'a [u8],
}

/// What becomes of one column's values on the way to the target and back.
#[derive(Clone, Default)]
struct Loss {
    adapter: Option<Rc<Adapter>>,
    round_trip: Option<RoundTrip>,
    sign_of_zero: bool,
    /// The kind of a column whose values may be of any class, and are kept as their text or bytes.
    classes: Option<Kind>,
    /// SQLite's text goes into a column of moments, which prints it in its own way.
    is_moment: bool,
    /// The column is not compared.
    is_whole: bool,
}

/// Takes UTC's offset and the last zeros of a fraction off a moment.
fn bare_moment(text: &[u8]) -> &[u8] {
    let mut text = text.strip_suffix(b"+00:00").or(text.strip_suffix(b"+00")).unwrap_or(text);
    while text.contains(&b'.')
        && let [rest @ .., b'0' | b'.'] = text
    {
        text = rest;
    }
    text
}

impl Loss {
    fn is_none(&self) -> bool {
        self.adapter.is_none()
            && self.round_trip.is_none()
            && !self.sign_of_zero
            && self.classes.is_none()
            && !self.is_whole
    }

    fn put(&self, value: Value, out: &mut Vec<u8>) {
        match (self.classes, value) {
            _ if self.is_whole => Value::Null.put(out),
            _ if self.adapter.as_ref().is_some_and(|adapter| adapter.put(value, out)) => {}
            _ if self.round_trip.as_ref().is_some_and(|round_trip| round_trip(value, out)) => {}
            (_, Value::Text(text)) if self.is_moment => Value::Text(bare_moment(text)).put(out),
            (Some(Kind::Float64) | None, Value::Float(number)) if self.sign_of_zero => {
                Value::Float(number + 0.0).put(out)
            }
            (None, _) | (_, Value::Null | Value::Unchanged) | (Some(Kind::Any), Value::Text(_)) => value.put(out),
            (Some(Kind::Int64), Value::Integer(_)) | (Some(Kind::Float64), Value::Float(_)) => value.put(out),
            (Some(Kind::Bytes), Value::Text(bytes) | Value::Bytes(bytes)) => Value::Bytes(bytes).put(out),
            (Some(Kind::Text), Value::Text(bytes) | Value::Bytes(bytes)) => Value::Text(bytes).put(out),
            (Some(kind), _) => {
                let text = value.to_text(kind).unwrap_or_default();
                if !Value::put_parsed(kind, text.as_bytes(), out) {
                    if kind == Kind::Bytes { Value::Bytes(text.as_bytes()) } else { Value::text(&text) }.put(out);
                }
            }
        }
    }
}

impl Hasher {
    pub(crate) fn new(table: &Definition, losses: Losses) -> Self {
        let loss = |kind| Loss {
            adapter: None,
            round_trip: None,
            sign_of_zero: losses.sign_of_zero && matches!(kind, Kind::Float32 | Kind::Float64),
            classes: (losses.classes && (kind == Kind::Any || table.engine == sqlite::ENGINE)).then_some(kind),
            is_moment: false,
            is_whole: false,
        };
        let losses: Vec<_> = table.columns.iter().map(|column| loss(column.data_type.kind)).collect();
        Self {
            seed: RandomState::default(),
            key: if table.has_usable_key() { table.key_places() } else { Vec::new() },
            is_lossy: !losses.iter().all(Loss::is_none),
            losses,
            room: Default::default(),
        }
    }

    /// Adapts values as the rules of the replica's `fields` do.
    pub(crate) fn adapting(mut self, fields: &[Field]) -> Self {
        for (loss, Field { column, .. }) in self.losses.iter_mut().zip(fields) {
            loss.adapter.clone_from(&column.adapter);
            loss.is_moment =
                loss.classes.is_some() && ["timestamp", "datetime"].iter().any(|it| column.native.starts_with(it));
        }
        Self { is_lossy: !self.losses.iter().all(Loss::is_none), ..self }
    }

    /// Gives values the form in which the replica returns them.
    pub(crate) fn with_round_trips(mut self, round_trips: &[Option<RoundTrip>]) -> Self {
        self.losses.iter_mut().zip(round_trips).for_each(|(loss, round_trip)| loss.round_trip.clone_from(round_trip));
        Self { is_lossy: !self.losses.iter().all(Loss::is_none), ..self }
    }

    /// Leaves the columns at these places out of every hash.
    pub(crate) fn ignoring(mut self, places: &[usize]) -> Self {
        places.iter().for_each(|&place| self.losses[place].is_whole = true);
        Self { is_lossy: self.is_lossy || !places.is_empty(), ..self }
    }

    pub(crate) fn read<'a>(&'a mut self, mut row: &'a [u8]) -> Hashed<'a> {
        let [kept, key] = &mut self.room;
        if self.is_lossy {
            kept.clear();
            cells(row).zip(&self.losses).for_each(|((value, _), loss)| loss.put(value, kept));
            row = kept;
        }
        let (hash, cell) = (self.seed.hash_one(row), |place: usize| cells(row).nth(place).map_or(&[][..], |it| it.1));
        let name = match self.key[..] {
            [] => {
                let ends = cells(row).scan(0, |end, (_, bytes)| Some(*end + bytes.len()).inspect(|next| *end = *next));
                let name = &row[..ends.take_while(|&end| end <= NAME_BYTES).last().unwrap_or(0)];
                return Hashed { hash, identity: hash, name };
            }
            [only] => cell(only),
            _ => {
                key.clear();
                self.key.iter().for_each(|&place| key.extend_from_slice(cell(place)));
                key
            }
        };
        Hashed { hash, identity: self.seed.hash_one(name), name }
    }

    pub(crate) fn identity(&mut self, row: &[u8]) -> u64 {
        self.read(row).identity
    }

    /// Returns the identity of a row that was read before.
    pub(crate) fn identity_of(&self, hash: u64, name: &[u8]) -> u64 {
        if self.key.is_empty() { hash } else { self.seed.hash_one(name) }
    }
}
