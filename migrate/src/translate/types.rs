//! What a type holds, as far as keys, defaults and a wider type depend on that. The sink chooses the types.

const UNLIMITED: u32 = u32::MAX;

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Family {
    Boolean,
    Integer {
        bytes: u8,
        unsigned: bool,
    },
    /// With its digits before and after the point.
    Decimal {
        whole: u32,
        scale: u32,
    },
    Float {
        bytes: u8,
    },
    /// With the most characters.
    Text(u32),
    /// With the most bytes.
    Bytes(u32),
    Date,
    /// With the digits of a second.
    Time(u32),
    Timestamp {
        digits: u32,
        zoned: bool,
    },
    Json,
    /// With its name.
    Other(String),
}

impl Family {
    /// Reads a type as a catalog or the sink spells it.
    pub(super) fn of(native: &str) -> Self {
        let native = native.to_lowercase();
        let native = native.split(" collate ").next().unwrap_or_default();
        let (before, rest) = native.split_once('(').unwrap_or((native, ""));
        let (limits, after) = rest.rsplit_once(')').unwrap_or_default();
        let number = |place| limits.split(',').nth(place).and_then(|it| it.trim().parse::<u32>().ok());
        let name = format!("{}{after}", before.trim_end()).replace(" zerofill", "");
        let (unsigned, size) = (name.ends_with(" unsigned"), number(0).unwrap_or(UNLIMITED));
        let integer = |bytes| Self::Integer { bytes, unsigned };
        match name.trim_end_matches(" unsigned") {
            "boolean" => Self::Boolean,
            "tinyint" => integer(1),
            "smallint" => integer(2),
            "mediumint" => integer(3),
            "int" | "integer" => integer(4),
            "bigint" => integer(8),
            "numeric" | "decimal" => match (number(0), number(1).unwrap_or(0)) {
                (Some(digits), scale) => Self::Decimal { whole: digits.saturating_sub(scale), scale },
                (None, _) => Self::Decimal { whole: UNLIMITED, scale: UNLIMITED },
            },
            "real" | "float" => Self::Float { bytes: 4 },
            "double" | "double precision" => Self::Float { bytes: 8 },
            "char" | "character" | "varchar" | "character varying" => Self::Text(size),
            "tinytext" | "text" | "mediumtext" | "longtext" => Self::Text(UNLIMITED),
            "binary" | "varbinary" => Self::Bytes(size),
            "bytea" | "tinyblob" | "blob" | "mediumblob" | "longblob" => Self::Bytes(UNLIMITED),
            "date" => Self::Date,
            "time" => Self::Time(number(0).unwrap_or(0)),
            "time without time zone" => Self::Time(number(0).unwrap_or(6)),
            "datetime" | "timestamp" => Self::Timestamp { digits: number(0).unwrap_or(0), zoned: name == "timestamp" },
            "timestamp without time zone" => Self::Timestamp { digits: number(0).unwrap_or(6), zoned: false },
            "timestamp with time zone" => Self::Timestamp { digits: number(0).unwrap_or(6), zoned: true },
            "json" | "jsonb" => Self::Json,
            other => Self::Other(other.into()),
        }
    }

    /// Tells whether it is the same sort of type as `other`, and has room for all of its values.
    pub(super) fn holds(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Integer { bytes, unsigned }, Self::Integer { bytes: fewer, unsigned: was_unsigned }) => {
                if unsigned == was_unsigned { bytes >= fewer } else { *was_unsigned && bytes > fewer }
            }
            (Self::Decimal { whole, scale }, Self::Decimal { whole: before, scale: after }) => {
                whole >= before && scale >= after
            }
            (Self::Text(more), Self::Text(less))
            | (Self::Bytes(more), Self::Bytes(less))
            | (Self::Time(more), Self::Time(less)) => more >= less,
            (Self::Timestamp { digits, zoned }, Self::Timestamp { digits: fewer, zoned: was_zoned }) => {
                digits >= fewer && zoned == was_zoned
            }
            _ => self == other,
        }
    }

    pub(super) fn is_unlimited(&self) -> bool {
        matches!(self, Self::Text(UNLIMITED) | Self::Bytes(UNLIMITED))
    }

    pub(super) fn is_number(&self) -> bool {
        matches!(self, Self::Integer { .. } | Self::Decimal { .. } | Self::Float { .. })
    }

    pub(super) fn is_integer(&self) -> bool {
        matches!(self, Self::Integer { .. })
    }
}
