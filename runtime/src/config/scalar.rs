//! Single values, read as people write them.

use std::collections::BTreeMap;
use std::marker::PhantomData;
use std::time::Duration;

use serde::de::value::MapAccessDeserializer;
use serde::de::{Error as _, IntoDeserializer, MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};

use crate::{Error, Result};

/// A string that may hold a secret. Its `${NAME}`s are read only when it is needed.
#[derive(Clone, PartialEq, Deserialize)]
#[serde(transparent)]
pub struct Deferred(String);

impl From<&str> for Deferred {
    fn from(text: &str) -> Self {
        Self(text.into())
    }
}

impl Deferred {
    pub fn resolve(&self) -> Result<String> {
        let (mut resolved, mut rest) = (String::new(), self.0.as_str());
        while let Some((before, after)) = rest.split_once("${")
            && let Some((name, after)) = after.split_once('}')
        {
            resolved.push_str(before);
            if name.is_empty() || !name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_') {
                resolved.push_str(&format!("${{{name}}}"));
            } else {
                let missing = |_| Error::config(format!("the environment variable {name} is not set"));
                resolved.push_str(&std::env::var(name).map_err(missing)?);
            }
            rest = after;
        }
        Ok((resolved + rest).trim().into())
    }

    pub(super) fn as_written(&self) -> &str {
        &self.0
    }

    pub(super) fn is_literal(&self) -> bool {
        !self.0.contains("${")
    }
}

/// A string whose `${NAME}`s are read with the file.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Text(pub(super) String);

impl From<String> for Text {
    fn from(text: String) -> Self {
        Self(text)
    }
}

impl<'de> Deserialize<'de> for Text {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        from_text(deserializer, |text| Ok(Self(text.into())))
    }
}

impl From<&str> for Text {
    fn from(text: &str) -> Self {
        Self(text.into())
    }
}

impl std::ops::Deref for Text {
    type Target = str;

    fn deref(&self) -> &str {
        &self.0
    }
}

/// Reads a string through `parse`. Failing inside the visitor gives the error the value's line.
pub(crate) fn from_text<'de, D: Deserializer<'de>, T>(
    deserializer: D,
    parse: impl FnOnce(&str) -> Result<T, String>,
) -> Result<T, D::Error> {
    struct Parse<F>(F);
    impl<T, F: FnOnce(&str) -> Result<T, String>> Visitor<'_> for Parse<F> {
        type Value = T;

        fn expecting(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
            f.write_str("a string in quotes")
        }

        fn visit_str<E: serde::de::Error>(self, text: &str) -> Result<T, E> {
            (self.0)(&Deferred(text.into()).resolve().map_err(E::custom)?).map_err(E::custom)
        }
    }
    deserializer.deserialize_str(Parse(parse))
}

/// An enum that is read from its words in any case. The first is the default.
macro_rules! choice {
    ($name:ident { $first:ident = $first_word:literal, $($variant:ident = $word:literal),+ }) => {
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
        #[allow(unreachable_pub, reason = "some of these enums are exported")]
        pub enum $name { #[default] $first, $($variant),+ }

        impl<'de> serde::Deserialize<'de> for $name {
            fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                crate::config::from_text(deserializer, |text| match &*text.to_lowercase() {
                    $first_word => Ok(Self::$first),
                    $($word => Ok(Self::$variant),)+
                    _ => Err(format!("unknown value `{text}`, expected `{}`", [$first_word, $($word),+].join("`, `"))),
                })
            }
        }
    };
}
pub(crate) use choice;

/// A list, or its one item alone.
#[derive(Clone)]
pub struct OneOrMany<T>(pub(super) Vec<T>);

impl<T> Default for OneOrMany<T> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<T> std::ops::Deref for OneOrMany<T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        &self.0
    }
}

impl<'de, T: Deserialize<'de>> Deserialize<'de> for OneOrMany<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Items<T>(PhantomData<T>);
        impl<'de, T: Deserialize<'de>> Visitor<'de> for Items<T> {
            type Value = Vec<T>;

            fn expecting(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
                f.write_str("a list")
            }

            fn visit_str<E: serde::de::Error>(self, text: &str) -> Result<Vec<T>, E> {
                Ok(vec![T::deserialize(text.into_deserializer())?])
            }

            fn visit_map<A: MapAccess<'de>>(self, map: A) -> Result<Vec<T>, A::Error> {
                Ok(vec![T::deserialize(MapAccessDeserializer::new(map))?])
            }

            fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Vec<T>, A::Error> {
                std::iter::from_fn(|| items.next_element().transpose()).collect()
            }
        }
        deserializer.deserialize_any(Items(PhantomData)).map(Self)
    }
}

/// Returns twelve hex digits that stand for a name, the same in every release.
pub fn short_hash(name: &str) -> String {
    uuid::Uuid::new_v5(&uuid::Uuid::NAMESPACE_OID, name.as_bytes()).simple().to_string()[..12].into()
}

/// Parses a number with a unit, and multiplies it by that unit's factor.
fn quantity(text: &str, units: &[(&str, f64)]) -> Option<f64> {
    let text = text.to_lowercase();
    let (number, unit) = text.split_at(text.find(|c: char| c.is_alphabetic())?);
    let (_, factor) = units.iter().find(|(name, _)| *name == unit)?;
    Some(number.trim().parse::<f64>().ok()? * factor).filter(|amount| (1e-3..1e15).contains(amount))
}

#[derive(Clone, Copy, Debug)]
pub struct Period(pub Duration);

impl Period {
    pub(super) fn week() -> Self {
        Self(Duration::from_secs(7 * 86400))
    }

    /// Reads a `keep`. Elsewhere `6M` often means months, and to take it for minutes would delete nearly all history.
    pub(super) fn of_keep<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Self>, D::Error> {
        from_text(deserializer, |text| match text.ends_with('M') {
            true => Err(format!("`{text}` may mean months or minutes; give days, such as 180d")),
            false => text.parse().map(Some),
        })
    }
}

impl std::str::FromStr for Period {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let units = [("ms", 0.001), ("s", 1.0), ("m", 60.0), ("h", 3600.0), ("d", 86400.0), ("w", 604_800.0)];
        let seconds = quantity(text, &units).ok_or(format!("`{text}` is no time such as 30s, 5m, 12h or 7d"))?;
        Ok(Self(Duration::from_secs_f64(seconds)))
    }
}

impl<'de> Deserialize<'de> for Period {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        from_text(deserializer, str::parse)
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Rate {
    pub bytes_per_second: f64,
}

impl<'de> Deserialize<'de> for Rate {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let units = [
            ("b/s", 1.0),
            ("kb/s", 1e3),
            ("mb/s", 1e6),
            ("gb/s", 1e9),
            ("kib/s", 1024.0),
            ("mib/s", 1_048_576.0),
            ("gib/s", 1_073_741_824.0),
        ];
        from_text(deserializer, |text| {
            let rate = quantity(text, &units).filter(|&rate| rate >= 1.0);
            Ok(Self { bytes_per_second: rate.ok_or(format!("`{text}` is no rate such as 500kB/s or 20MB/s"))? })
        })
    }
}

/// How many connections a load may use.
#[derive(Clone, Copy, Debug)]
pub(super) struct Workers(pub(super) usize);

impl Workers {
    pub(super) const DEFAULT: Self = Self(4);
    const MOST: i64 = 32;
}

impl<'de> Deserialize<'de> for Workers {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Count;
        impl Visitor<'_> for Count {
            type Value = Workers;

            fn expecting(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
                write!(f, "a whole number from 1 to {}", Workers::MOST)
            }

            fn visit_i64<E: serde::de::Error>(self, count: i64) -> Result<Workers, E> {
                match count {
                    1..=Workers::MOST => Ok(Workers(count as usize)),
                    _ => Err(E::custom(format!("load_workers takes a whole number from 1 to {}", Workers::MOST))),
                }
            }
        }
        deserializer.deserialize_i64(Count)
    }
}

/// The promises rest on these.
const FIXED_PROPERTIES: [&str; 13] = [
    "acks",
    "request.required.acks",
    "auto.offset.reset",
    "check.crcs",
    "delivery.report.only.error",
    "enable.auto.commit",
    "enable.idempotence",
    "enable.partition.eof",
    "group.id",
    "isolation.level",
    "transactional.id",
    "bootstrap.servers",
    "metadata.broker.list",
];

/// librdkafka's properties. A key without quotes, which TOML reads as nested tables, means the same.
pub(super) fn properties<'de, D: Deserializer<'de>>(deserializer: D) -> Result<BTreeMap<String, Deferred>, D::Error> {
    let mut open: Vec<_> = toml::Table::deserialize(deserializer)?.into_iter().collect();
    let mut properties = BTreeMap::new();
    while let Some((key, value)) = open.pop() {
        let text = match value {
            toml::Value::Table(inner) => {
                open.extend(inner.into_iter().map(|(name, value)| (format!("{key}.{name}"), value)));
                continue;
            }
            _ if FIXED_PROPERTIES.contains(&&*key) => {
                return Err(D::Error::custom(format!("txtrail sets {key} itself; remove it")));
            }
            toml::Value::String(text) => text,
            toml::Value::Integer(number) => number.to_string(),
            toml::Value::Float(number) => number.to_string(),
            toml::Value::Boolean(flag) => flag.to_string(),
            _ => return Err(D::Error::custom(format!("{key} must be a string, a number or a boolean"))),
        };
        properties.insert(key, Deferred(text));
    }
    Ok(properties)
}
