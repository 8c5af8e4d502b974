//! What tells one row from another: a 128-bit hash of its key, or of all its values if it has none.

use iceberg::spec::{NestedFieldRef, Schema};
use serde::{Deserialize, Serialize};
use twox_hash::XxHash3_128;
use txtrail_runtime::{Error, Result};
use txtrail_schemas::{Value, cells};

pub(crate) const HASH_BYTES: usize = 16;

/// It is two words because a `u128` would pad every entry that holds it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct RowHash(pub(super) u64, pub(super) u64);

impl RowHash {
    pub(crate) fn to_bytes(self) -> [u8; HASH_BYTES] {
        (u128::from(self.0) << 64 | u128::from(self.1)).to_le_bytes()
    }

    pub(crate) fn from_bytes(bytes: [u8; HASH_BYTES]) -> Self {
        Self::from_number(u128::from_le_bytes(bytes))
    }

    fn from_number(number: u128) -> Self {
        Self((number >> 64) as u64, number as u64)
    }
}

/// Says which fields some hashes were made of.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Signature {
    field_ids: Vec<i32>,
    /// A field with a higher id was added later, so it is NULL in the rows that were hashed.
    highest_field_id: i32,
}

impl Signature {
    /// Tells whether the hashes are still those that `now` gives for the same rows.
    pub(super) fn holds_for(&self, now: &Self) -> bool {
        now.field_ids.iter().filter(|id| **id <= self.highest_field_id).eq(&self.field_ids)
    }
}

/// Hashes the rows of one schema. NULLs are left out, so a new column changes no hash.
#[derive(Clone)]
pub(crate) struct Identity {
    /// In the order of their ids, each with its place in a row.
    fields: Vec<(NestedFieldRef, usize)>,
    highest_field_id: i32,
    seed: u64,
}

impl Identity {
    pub(crate) fn new(schema: &Schema, field_ids: &[i32], seed: u64) -> Result<Self> {
        let all = schema.as_struct().fields().iter().cloned().zip(0..);
        let mut fields: Vec<_> = all.filter(|(field, _)| field_ids.contains(&field.id)).collect();
        fields.sort_by_key(|(field, _)| field.id);
        match field_ids.iter().find(|id| !fields.iter().any(|(field, _)| field.id == **id)) {
            Some(id) => Err(Error::stop(format!("the table lacks its key's column with the field id {id}"))
                .help("run `txtrail reload` for the table")),
            None => Ok(Self { fields, highest_field_id: schema.highest_field_id(), seed }),
        }
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.fields.is_empty()
    }

    pub(crate) fn field_ids(&self) -> Vec<i32> {
        self.fields.iter().map(|(field, _)| field.id).collect()
    }

    pub(crate) fn signature(&self) -> Signature {
        Signature { field_ids: self.field_ids(), highest_field_id: self.highest_field_id }
    }

    /// Returns its own fields, and the identity that gives the same hashes for rows of those fields alone.
    pub(crate) fn projected(&self) -> (Vec<NestedFieldRef>, Self) {
        let fields: Vec<_> = self.fields.iter().map(|(field, _)| field.clone()).collect();
        (fields.clone(), Self { fields: fields.into_iter().zip(0..).collect(), ..*self })
    }

    pub(crate) fn hash(&self, row: &[u8], scratch: &mut Vec<u8>) -> RowHash {
        scratch.clear();
        let (mut rest, mut next) = (cells(row), 0);
        for (field, place) in &self.fields {
            if *place < next {
                (rest, next) = (cells(row), 0);
            }
            let cell = rest.nth(place - next);
            next = place + 1;
            let Some((value, bytes)) = cell.filter(|(value, _)| !matches!(value, Value::Null)) else { continue };
            scratch.extend_from_slice(&field.id.to_le_bytes());
            match value {
                // Another engine's rewrite may change a NaN's bits.
                Value::Float(float) if float.is_nan() => Value::Float(f64::NAN).put(scratch),
                // A large value is hashed where it lies, and stands here as a cell that no stored row has.
                _ if bytes.len() > 4096 => {
                    Value::Unchanged.put(scratch);
                    scratch.extend_from_slice(&XxHash3_128::oneshot_with_seed(self.seed, bytes).to_le_bytes());
                }
                _ => scratch.extend_from_slice(bytes),
            }
        }
        RowHash::from_number(XxHash3_128::oneshot_with_seed(self.seed, scratch))
    }
}
