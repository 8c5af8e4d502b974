//! PostgreSQL judges what `where` means.

use crate::harness::{Pipeline, Random, Way};

const TABLES: usize = 60;
const ROWS: u64 = 60;

/// A column, its type, and literals of it. Columns of one family are also compared with each other.
struct Column {
    name: &'static str,
    declared: &'static str,
    family: Family,
    literals: &'static [&'static str],
}

#[derive(Clone, Copy, PartialEq)]
enum Family {
    Number,
    Text,
    Time,
    Flag,
    Uuid,
}

#[rustfmt::skip]
const COLUMNS: [Column; 10] = [
    Column { name: "whole", declared: "bigint", family: Family::Number,
        literals: &["0", "1", "-1", "10", "10.5", "9007199254740993", "9007199254740992", "'7'"] },
    Column { name: "exact", declared: "numeric", family: Family::Number,
        literals: &["0", "10.50", "10.5", "10.500000000000000000001", "-0.1", "1e1", "9007199254740993", "'NaN'"] },
    Column { name: "ratio", declared: "float8", family: Family::Number,
        literals: &["0", "-0.1", "0.1", "10.5", "1e300", "'NaN'", "'-Infinity'"] },
    Column { name: "word", declared: r#"text COLLATE "C""#, family: Family::Text,
        literals: &["''", "'a'", "'A'", "'a '", "'ab'", "'a%'", "'a_b'", "'å'", "'it''s'", r"'a\b'"] },
    Column { name: "other", declared: r#"varchar(9) COLLATE "C""#, family: Family::Text,
        literals: &["'a'", "'B'", "'ab'", "'åb'"] },
    Column { name: "day", declared: "date", family: Family::Time,
        literals: &["'2026-01-01'", "'2025-12-31'", "'0999-02-03'", "'infinity'"] },
    Column { name: "stamp", declared: "timestamp", family: Family::Time,
        literals: &["'2026-01-01'", "'2026-01-01 00:00:00.000001'", "'2025-12-31T23:59:59'", "'-infinity'"] },
    Column { name: "instant", declared: "timestamptz", family: Family::Time,
        literals: &["'2026-01-01 01:00:00+01:00'", "'2026-01-01 00:00:00Z'", "'2025-12-31 23:30:00-02'", "'2026-01-01'"] },
    Column { name: "flag", declared: "boolean", family: Family::Flag, literals: &["TRUE", "FALSE"] },
    Column { name: "token", declared: "uuid", family: Family::Uuid,
        literals: &["'00000000-0000-0000-0000-00000000000a'", "'F0000000-0000-0000-0000-000000000000'"] },
];
const PATTERNS: [&str; 9] = ["'a%'", "'%b'", "'_'", "'_b'", r"'a\%'", r"'a\\%'", "'%'", "'a!_%' ESCAPE '!'", "'%''%'"];

fn literal(column: &Column, random: &mut Random) -> &'static str {
    if random.below(8) == 0 { "NULL" } else { random.pick(column.literals) }
}

fn test(random: &mut Random) -> String {
    let column = &COLUMNS[random.index(&COLUMNS)];
    let (name, not) = (column.name, random.pick(&["", "NOT "]));
    let (sign, shape) = (random.pick(&["=", "<>", "!=", "<", "<=", ">", ">="]), random.below(8));
    let [a, b, c] = [(); 3].map(|()| literal(column, random));
    match shape {
        0 => format!("{name} IS {not}NULL"),
        1 => format!("{name} {not}IN ({a}, {b}, {c})"),
        2 => format!("{name} {not}BETWEEN {a} AND {b}"),
        3 => {
            let kin: Vec<_> = COLUMNS.iter().filter(|it| it.family == column.family).collect();
            format!("{name} {sign} {}", random.pick(&kin).name)
        }
        4 | 5 if column.family == Family::Text => format!("{name} {not}LIKE {}", random.pick(&PATTERNS)),
        4 if column.family == Family::Flag => format!("{not}{name}"),
        6 => format!("{a} {sign} {name}"),
        _ => format!("{name} {sign} {a}"),
    }
}

fn condition(random: &mut Random, depth: u64) -> String {
    match random.below(if depth == 0 { 1 } else { 7 }) {
        0 => test(random),
        1 => format!("NOT ({})", condition(random, depth - 1)),
        2 => format!("({}) IS {}", condition(random, depth - 1), random.pick(&["NOT TRUE", "FALSE", "NOT UNKNOWN"])),
        3 | 4 => format!("{} OR {}", condition(random, depth - 1), condition(random, depth - 1)),
        _ => format!("({}) AND {}", condition(random, depth - 1), condition(random, depth - 1)),
    }
}

/// Makes the table `name` of random rows, whose keys begin at `first`.
fn rows(name: &str, first: u64, random: &mut Random) -> String {
    let row = |id| format!("({id}, {})", COLUMNS.each_ref().map(|column| literal(column, random)).join(", "));
    let columns = COLUMNS.each_ref().map(|it| format!("{} {}", it.name, it.declared)).join(", ");
    let values = Vec::from_iter((first..first + ROWS).map(row)).join(", ");
    format!("CREATE TABLE {name} (id int PRIMARY KEY, {columns}); INSERT INTO {name} VALUES {values};")
}

#[test]
fn loads_and_changes_leave_the_rows_that_postgres_finds() {
    let mut random = Random::seeded();
    let conditions = Vec::from_iter((0..TABLES).map(|table| condition(&mut random, table as u64 % 4)));
    let each = |sql: &dyn Fn(usize) -> String| Vec::from_iter((0..TABLES).map(sql));
    let create = each(&|at| format!("CREATE TABLE t{at} (LIKE first INCLUDING ALL); INSERT INTO t{at} TABLE first;"));
    let samples = rows("first", 0, &mut random) + &rows("second", 10, &mut random);
    let pipeline = Pipeline::going(Way::Direct, &format!("SET timezone = 'UTC'; {samples} {}", create.concat()));
    pipeline.set(r#"source.tables = ["t*"]"#);
    pipeline.set(r#"sink.write = ["replica"]"#);
    let rules = each(&|at| format!(r#"{{ name = "t{at}", columns = ["id"], where = {:?} }}"#, conditions[at]));
    pipeline.set(&format!("source.table = [{}]", rules.join(", ")));
    let assert_judged = || {
        let keys = |at, rest: &str| format!("SELECT {at}, string_agg(id::text, ' ' ORDER BY id) FROM t{at} {rest}");
        let judged = each(&|at| keys(at, &format!("WHERE {}", conditions[at]))).join(" UNION ALL ");
        let expected = pipeline.source.rows(&format!("SET timezone = 'UTC'; {judged} ORDER BY 1"));
        let found = pipeline.target.rows(&(each(&|at| keys(at, "")).join(" UNION ALL ") + " ORDER BY 1"));
        (0..TABLES).for_each(|at| assert_eq!(found[at], expected[at], "{}", conditions[at]));
    };
    pipeline.catch_up();
    assert_judged();

    let set = COLUMNS.each_ref().map(|it| format!("{0} = excluded.{0}", it.name)).join(", ");
    let change = |at| {
        format!("DELETE FROM t{at} WHERE id < 10; INSERT INTO t{at} TABLE second ON CONFLICT (id) DO UPDATE SET {set};")
    };
    pipeline.replicate(&each(&change).concat());
    assert_judged();
    assert_eq!(pipeline.events("gap"), 0);
}
