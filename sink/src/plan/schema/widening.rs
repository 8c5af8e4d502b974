//! Compares two of a target's types, in its own words, by what they hold.
//!
//! Only types that are known to differ in nothing but their room are compared. A column that goes from one to the
//! other keeps every value as it is, and still takes what a writer sends who has not seen the change.

const UNLIMITED: u64 = 1 << 40;

/// Returns what a type has in common with those that it can be compared to, and the measures of its room.
fn room(native: &str) -> Option<(String, [u64; 2])> {
    let native = native.to_lowercase();
    let (native, collation) = native.split_once(" collate ").unwrap_or((&native, ""));
    let (name, numbers) = match native.split_once('(') {
        Some((before, rest)) => {
            let (numbers, after) = rest.split_once(')')?;
            (format!("{before}{after}"), numbers.split(',').map(|it| it.trim().parse().ok()).collect::<Option<_>>()?)
        }
        None => (native.to_string(), Vec::new()),
    };
    let (name, is_unsigned) = name.strip_suffix(" unsigned").map_or((&*name, false), |name| (name, true));
    let integer = |bits| ("integer", if is_unsigned { [0, bits] } else { [bits - 1, bits - 1] });
    let (family, measures) = match (name, &numbers[..]) {
        ("tinyint", _) => integer(8),
        ("smallint", _) => integer(16),
        ("mediumint", _) => integer(24),
        ("int" | "integer", _) => integer(32),
        ("bigint", _) => integer(64),
        _ if is_unsigned => return None,
        ("numeric" | "decimal", &[digits, scale]) => ("decimal", [u64::checked_sub(digits, scale)?, scale]),
        ("numeric", []) => ("decimal", [UNLIMITED; 2]),
        ("varchar" | "character varying", &[length]) => ("text", [length, 0]),
        ("character varying" | "text", []) => ("text", [UNLIMITED, 0]),
        ("mediumtext", []) => ("text", [UNLIMITED, 1]),
        ("longtext", []) => ("text", [UNLIMITED, 2]),
        ("varbinary", &[length]) => ("bytes", [length, 0]),
        ("blob", []) => ("bytes", [UNLIMITED, 0]),
        ("mediumblob", []) => ("bytes", [UNLIMITED, 1]),
        ("longblob", []) => ("bytes", [UNLIMITED, 2]),
        ("time" | "datetime" | "timestamp", _) => (name, [numbers.first().copied().unwrap_or(0), 0]),
        _ if name.ends_with(" time zone") => (name, [numbers.first().copied().unwrap_or(6), 0]),
        _ => return None,
    };
    Some((format!("{family} {collation}"), measures))
}

/// Tells whether a MySQL `enum` or `set` has the labels of another, and more after them.
fn has_more_labels(one: &str, other: &str) -> bool {
    let Some(((labels, rest), (fewer, other_rest))) = one.rsplit_once("')").zip(other.rsplit_once("')")) else {
        return false;
    };
    rest == other_rest && labels.strip_prefix(fewer).is_some_and(|more| more.starts_with("','"))
}

/// Tells whether the type `one` is known to hold every value of `other` as it is.
pub(crate) fn holds(one: &str, other: &str) -> bool {
    one == other
        || has_more_labels(one, other)
        || room(one).zip(room(other)).is_some_and(|((family, own), (other_family, other))| {
            family == other_family && own.iter().zip(other).all(|(own, other)| *own >= other)
        })
}

/// Tells whether it holds more than that.
pub(crate) fn is_wider(one: &str, other: &str) -> bool {
    holds(one, other) && !holds(other, one)
}

#[test]
fn only_more_room_of_the_same_sort_is_wider() {
    let wider = [
        ("bigint", "int(11)"),
        ("bigint", "int unsigned"),
        ("numeric(12,4)", "numeric(10,2)"),
        ("text", "character varying(20000)"),
        ("longtext COLLATE utf8mb4_bin", "varchar(5) COLLATE utf8mb4_bin"),
        ("timestamp with time zone", "timestamp(3) with time zone"),
        ("enum('a','b')", "enum('a')"),
    ];
    wider.iter().for_each(|(one, other)| assert!(is_wider(one, other) && !holds(other, one), "{one}"));
    let apart = [
        ("int unsigned", "int"),
        ("numeric(10,4)", "numeric(10,2)"),
        ("numeric", "bigint"),
        ("text", "integer"),
        ("bigint[]", "integer[]"),
        ("varchar(9) COLLATE latin1_bin", "varchar(5) COLLATE utf8mb4_bin"),
        ("timestamp with time zone", "timestamp without time zone"),
        ("enum('b','a')", "enum('a')"),
    ];
    apart.iter().for_each(|(one, other)| assert!(!holds(one, other) && !holds(other, one), "{one}"));
}
