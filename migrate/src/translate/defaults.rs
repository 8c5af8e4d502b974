//! Reads a column's default, and tells which columns can have it. All that is not known to be plain is an `Expression`.

use chrono::NaiveDate;

use super::model::Engine;
use super::types::Family;

#[derive(Clone, Debug, PartialEq)]
pub(super) enum DefaultValue {
    /// A number, a text or a moment, without quotes. A boolean is 1 or 0.
    Literal(String),
    /// In lower-case hexadecimal digits.
    Bytes(String),
    Now {
        part: Clock,
        in_utc: bool,
    },
    Expression(String),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Clock {
    Timestamp,
    Date,
    Time,
}

/// The spellings of the present, without spaces, digits and empty parentheses. Each says whether it is in UTC.
const CLOCKS: [(&str, Clock, bool); 29] = [
    ("current_timestamp", Clock::Timestamp, false),
    ("now", Clock::Timestamp, false),
    ("localtimestamp", Clock::Timestamp, false),
    ("transaction_timestamp", Clock::Timestamp, false),
    ("statement_timestamp", Clock::Timestamp, false),
    ("clock_timestamp", Clock::Timestamp, false),
    ("('now'::text)::timestampwithtimezone", Clock::Timestamp, false),
    ("utc_timestamp", Clock::Timestamp, true),
    ("timezone('utc'::text,now)", Clock::Timestamp, true),
    ("nowattimezone'utc'::text", Clock::Timestamp, true),
    ("current_timestampattimezone'utc'::text", Clock::Timestamp, true),
    ("datetime('now')", Clock::Timestamp, true),
    ("datetime('now','localtime')", Clock::Timestamp, false),
    ("strftime('%y-%m-%d%h:%m:%s+:','now')", Clock::Timestamp, true),
    ("current_date", Clock::Date, false),
    ("curdate", Clock::Date, false),
    ("('now'::text)::date", Clock::Date, false),
    ("(now)::date", Clock::Date, false),
    ("((nowattimezone'utc'::text))::date", Clock::Date, true),
    ("utc_date", Clock::Date, true),
    ("date('now')", Clock::Date, true),
    ("date('now','localtime')", Clock::Date, false),
    ("current_time", Clock::Time, false),
    ("curtime", Clock::Time, false),
    ("localtime", Clock::Time, false),
    ("time('now','localtime')", Clock::Time, false),
    ("((nowattimezone'utc'::text))::timewithouttimezone", Clock::Time, true),
    ("utc_time", Clock::Time, true),
    ("time('now')", Clock::Time, true),
];

impl DefaultValue {
    /// Reads the SQL of a default of a column with the type `native`. Gives None for NULL.
    pub(super) fn parse(engine: Engine, sql: &str, native: &str) -> Option<Self> {
        let (bare, family) = (without_casts(sql), Family::of(native));
        let (lower, is_bits) = (bare.to_lowercase(), engine == Engine::MySql && family == Family::Other("bit".into()));
        let prefixed = |letter| lower.strip_prefix(letter)?.strip_prefix('\'')?.strip_suffix('\'');
        let digits = prefixed('x').or(lower.strip_prefix("0x").filter(|_| engine == Engine::MySql));
        let value = match (&*lower, unquote(engine, bare)) {
            ("" | "null", _) => return None,
            ("true" | "false", _) if engine == Engine::Postgres && matches!(family, Family::Text(_)) => {
                Some(Self::Literal(lower.clone()))
            }
            ("true", _) => Some(Self::Literal("1".into())),
            ("false", _) => Some(Self::Literal("0".into())),
            _ if is_bits => prefixed('b').and_then(|bits| bytes_of_bits(bits, native)),
            (_, Some(text)) => Self::of_text(engine, text, &family),
            // Such a type, as `money` is, has its own way to print a number.
            _ if engine == Engine::Postgres && matches!(family, Family::Other(_)) && is_number(bare) => None,
            _ if is_number(bare) => Some(Self::Literal(with_scale(bare, &family))),
            _ => digits.and_then(bytes).or_else(|| now(engine, sql, &family)),
        };
        Some(value.unwrap_or_else(|| Self::Expression(sql.into())))
    }

    fn of_text(engine: Engine, text: String, family: &Family) -> Option<Self> {
        match family {
            // MySQL's catalog has these for the characters and bytes that it cannot show.
            _ if engine == Engine::MySql && text.contains(['?', '\u{fffd}']) => None,
            Family::Bytes(_) if engine == Engine::Postgres => bytes(text.strip_prefix("\\x")?),
            Family::Bytes(_) => Some(Self::Bytes(text.bytes().map(|byte| format!("{byte:02x}")).collect())),
            _ => Some(Self::Literal(with_scale(&text, family))),
        }
    }

    /// Tells whether a column of the target can have it.
    pub(super) fn fits(&self, engine: Engine, family: &Family) -> bool {
        match (self, family) {
            (Self::Expression(_), _) => false,
            (Self::Literal(text), _) if text.contains('\0') => false,
            _ if engine == Engine::Sqlite => true,
            (Self::Bytes(_), _) => matches!(family, Family::Bytes(_)),
            (Self::Now { .. }, Family::Text(_)) => true,
            (Self::Now { part, .. }, Family::Timestamp { .. } | Family::Date) => *part != Clock::Time,
            (Self::Now { part, .. }, _) => matches!(family, Family::Time(_)) && *part != Clock::Date,
            (Self::Literal(text), Family::Boolean) => text == "0" || text == "1",
            (Self::Literal(text), Family::Integer { .. }) => text.parse::<i128>().is_ok(),
            (Self::Literal(text), Family::Decimal { .. } | Family::Float { .. }) => is_number(text),
            (Self::Literal(text), Family::Date | Family::Timestamp { .. }) => {
                let day = text.get(..10).filter(|day| !day.starts_with("0000") && !text.ends_with("BC"));
                day.is_some_and(|day| NaiveDate::parse_from_str(day, "%Y-%m-%d").is_ok())
            }
            (Self::Literal(text), Family::Text(most)) => text.chars().count() <= *most as usize,
            (Self::Literal(_), _) => !matches!(family, Family::Bytes(_)),
        }
    }

    /// Tells whether both give a column of this family the same value, however each engine prints it.
    pub(super) fn means(&self, other: &Self, family: &Family) -> bool {
        match (self, other) {
            (Self::Now { .. }, Self::Now { .. }) => true,
            (Self::Literal(one), Self::Literal(other)) if matches!(family, Family::Float { .. }) => {
                one == other || one.parse::<f64>().is_ok_and(|one| other.parse() == Ok(one))
            }
            (Self::Literal(one), Self::Literal(other)) => canonical(one) == canonical(other),
            _ => self == other,
        }
    }
}

impl std::fmt::Display for DefaultValue {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Literal(text) => write!(f, "'{}'", text.escape_debug()),
            Self::Bytes(digits) => write!(f, "x'{digits}'"),
            Self::Now { .. } => f.write_str("the current time"),
            Self::Expression(sql) => f.write_str(sql),
        }
    }
}

pub(super) fn is_number(text: &str) -> bool {
    text.bytes().all(|byte| b"0123456789+-.eE".contains(&byte)) && text.parse().is_ok_and(f64::is_finite)
}

/// Spells a decimal as its column stores it, since the target may have that as text.
fn with_scale(text: &str, family: &Family) -> String {
    let (whole, fraction) = text.split_once('.').unwrap_or((text, ""));
    match *family {
        Family::Decimal { scale: scale @ 1..=1000, .. } if is_number(text) && !text.contains(['e', 'E']) => {
            format!("{whole}.{fraction:0<0$}", scale as usize)
        }
        _ => text.into(),
    }
}

/// Takes the zone, the zeros of a fraction and midnight off a number or a moment.
fn canonical(text: &str) -> &str {
    let text = text.strip_suffix("+00:00").or(text.strip_suffix("+00")).unwrap_or(text);
    let has_fraction = text.contains('.') && text.bytes().all(|byte| b"0123456789-:. ".contains(&byte));
    let text = if has_fraction { text.trim_end_matches('0').trim_end_matches('.') } else { text };
    text.strip_suffix(" 00:00:00").unwrap_or(text)
}

fn without_parentheses(sql: &str) -> &str {
    sql.trim().strip_prefix('(').and_then(|inner| inner.strip_suffix(')')).map_or(sql.trim(), without_parentheses)
}

/// Takes off what stands round a literal and leaves its value as it is. What is left of anything else may not be whole.
fn without_casts(sql: &str) -> &str {
    let (sql, in_type) = (without_parentheses(sql), |it: char| it.is_alphanumeric() || " _.,\"[]()".contains(it));
    let Some((value, name)) = sql.rsplit_once("::").filter(|(_, name)| name.chars().all(in_type)) else { return sql };
    let bare = without_casts(value);
    let text = unquote(Engine::Postgres, bare).unwrap_or_else(|| bare.into());
    let keeps_value = match Family::of(name) {
        Family::Integer { .. } => text.parse::<i128>().is_ok(),
        Family::Decimal { scale, .. } => text.split_once('.').is_none_or(|(_, digits)| digits.len() <= scale as usize),
        Family::Float { .. } => true,
        Family::Text(most) => text.chars().count() <= most as usize,
        // The first cast only names the type of a text in quotes.
        _ => bare == value,
    };
    if keeps_value || bare.eq_ignore_ascii_case("null") { bare } else { sql }
}

/// Reads SQL that is one text in quotes, and nothing else.
fn unquote(engine: Engine, sql: &str) -> Option<String> {
    let quote = if engine == Engine::Sqlite && sql.starts_with('"') { '"' } else { '\'' };
    let (charset, rest) = sql.split_once(quote)?;
    if !charset.is_empty() && !charset.strip_prefix('_')?.chars().all(|it| it.is_ascii_alphanumeric()) {
        return None;
    }
    let (mut characters, mut text) = (rest.strip_suffix(quote)?.chars(), String::new());
    while let Some(character) = characters.next() {
        text.push(match character {
            _ if character == quote => characters.next().filter(|next| *next == quote)?,
            '\\' if engine == Engine::MySql => match characters.next()? {
                '0' => '\0',
                'n' => '\n',
                'r' => '\r',
                'Z' => '\x1a',
                escaped @ ('\\' | '\'') => escaped,
                _ => return None,
            },
            other => other,
        });
    }
    Some(text)
}

fn bytes(digits: &str) -> Option<DefaultValue> {
    digits.bytes().all(|byte| byte.is_ascii_hexdigit()).then(|| DefaultValue::Bytes(digits.into()))
}

fn bytes_of_bits(bits: &str, native: &str) -> Option<DefaultValue> {
    let size: usize = native.split(['(', ')']).nth(1)?.parse().ok()?;
    Some(DefaultValue::Bytes(format!("{:01$x}", u64::from_str_radix(bits, 2).ok()?, 2 * size.div_ceil(8))))
}

fn now(engine: Engine, sql: &str, family: &Family) -> Option<DefaultValue> {
    let words = sql.to_lowercase().replace(|it: char| it.is_whitespace() || it.is_ascii_digit(), "").replace("()", "");
    let (_, part, says_utc) = CLOCKS.iter().find(|(spelling, ..)| *spelling == without_parentheses(&words))?;
    let is_zoned = matches!(family, Family::Timestamp { zoned: true, .. });
    let in_utc = *says_utc || if engine == Engine::Sqlite { !words.contains("localtime") } else { is_zoned };
    // SQLite stores all that the clock gives, whatever the column's type.
    let part = match family {
        Family::Date if engine != Engine::Sqlite => Clock::Date,
        Family::Time(_) if engine != Engine::Sqlite => Clock::Time,
        _ => *part,
    };
    Some(DefaultValue::Now { part, in_utc })
}

#[test]
fn only_a_whole_literal_or_the_present_is_plain() {
    use Engine::{MySql, Postgres, Sqlite};
    let cases = [
        (Postgres, "'it''s::x'::character varying(9)", "text", Some("'it\\'s::x'")),
        (Postgres, "('-1'::integer)::numeric", "numeric", Some("'-1'")),
        (Postgres, "'\\x00ff'::bytea", "bytea", Some("x'00ff'")),
        (Postgres, "(now() AT TIME ZONE 'UTC'::text)", "date", Some("the current time")),
        (Postgres, "('a'::text || 'b'::text)", "text", None),
        (Postgres, "(now() + '1 day'::interval)", "date", None),
        (Postgres, "('now'::text)::date", "date", Some("the current time")),
        (Postgres, "(2.7)::integer", "numeric(5,2)", None),
        (Postgres, "'abc'::character varying(2)", "text", None),
        (Postgres, "('2020-01-01 10:00:00'::timestamp without time zone)::date", "text", None),
        (Postgres, "true", "text", Some("'true'")),
        (Postgres, "1", "money", None),
        (MySql, r"_utf8mb4'a\\b'", "text", Some(r"'a\\b'")),
        (MySql, "b'101'", "bit(9)", Some("x'0005'")),
        (MySql, "current_timestamp(3)", "datetime(3)", Some("the current time")),
        (MySql, "'?'", "text", None),
        (Sqlite, "FALSE", "BOOLEAN", Some("'0'")),
        (Sqlite, "(1) + (2)", "INT", None),
        (Sqlite, "datetime('now', '+1 day')", "TEXT", None),
    ];
    for (engine, sql, native, expected) in cases {
        let read = DefaultValue::parse(engine, sql, native).filter(|it| !matches!(it, DefaultValue::Expression(_)));
        assert_eq!(read.map(|it| it.to_string()).as_deref(), expected, "{sql}");
    }
}
