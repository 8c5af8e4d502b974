//! A sink's `constants`: columns that have one value in all its rows, and so set them apart from other pipelines'.

use serde::de::{Error as _, Visitor};
use serde::{Deserialize, Deserializer};
use txtrail_schemas::Kind;

use super::Deferred;
use crate::Error;

#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Constant {
    /// The value. A boolean is `true` or `false`.
    pub text: String,
    /// `Text`, `Int64` or `Boolean`.
    pub kind: Kind,
    /// The file and the line that it is written in.
    pub(super) location: String,
}

impl Constant {
    /// A text is part of a key, whose length MySQL limits.
    pub const MAX_CHARACTERS: usize = 128;

    fn new(text: String, kind: Kind) -> Self {
        Self { text, kind, location: String::new() }
    }

    /// Makes the error for a mistake in it that only a table shows.
    pub fn mistake(&self, message: String) -> Error {
        Error::config(message).context(&self.location)
    }
}

impl<'de> Deserialize<'de> for Constant {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Scalar;
        impl Visitor<'_> for Scalar {
            type Value = Constant;

            fn expecting(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
                f.write_str("a string in quotes, an integer or a boolean")
            }

            fn visit_bool<E: serde::de::Error>(self, flag: bool) -> Result<Constant, E> {
                Ok(Constant::new(flag.to_string(), Kind::Boolean))
            }

            fn visit_i64<E: serde::de::Error>(self, number: i64) -> Result<Constant, E> {
                Ok(Constant::new(number.to_string(), Kind::Int64))
            }

            fn visit_str<E: serde::de::Error>(self, text: &str) -> Result<Constant, E> {
                Ok(Constant::new(Deferred::from(text).resolve().map_err(E::custom)?, Kind::Text))
            }
        }
        let constant = deserializer.deserialize_any(Scalar)?;
        if !(1..=Self::MAX_CHARACTERS).contains(&constant.text.chars().count()) || constant.text.contains('\0') {
            return Err(D::Error::custom(format!("a constant takes 1 to {} characters", Self::MAX_CHARACTERS)));
        }
        Ok(constant)
    }
}
