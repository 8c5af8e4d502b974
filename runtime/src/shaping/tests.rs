use std::collections::BTreeMap;

use bigdecimal::BigDecimal;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use txtrail_schemas::{Change, ChangeKind, Column, DataType, Definition, Kind, Row, Value};

use super::{Filter, Mask, MaskKey, RowRules, Shape, Undecided};
use crate::Result;

const SECRET: &str = "0123456789abcdef";

/// Has the columns `id`, which is its key, and then `a`, `b` and so on.
fn table(kinds: &[Kind]) -> Definition {
    let names = ["id".into()].into_iter().chain(('a'..='z').map(String::from));
    let column = |((id, name), &kind)| Column {
        id,
        name,
        data_type: DataType { kind, ..DataType::default() },
        fill: None,
        expression: None,
    };
    Definition {
        id: 1,
        engine: "postgres".into(),
        schema: "public".into(),
        name: "t".into(),
        columns: (1..).zip(names).zip([Kind::Int32].iter().chain(kinds)).map(column).collect(),
        computed: Vec::new(),
        key: vec![0],
        key_deferrable: false,
        key_defaults: Vec::new(),
        references: Vec::new(),
    }
}

fn shape(table: &Definition, filter: &str, masks: &[(&str, Mask)]) -> Result<Shape> {
    let filter = (!filter.is_empty()).then(|| filter.parse::<Filter>().unwrap());
    let masks: BTreeMap<_, _> = masks.iter().map(|&(name, mask)| (name.to_owned().into(), mask)).collect();
    let rules = [RowRules { filter: filter.as_ref(), masks: &masks }];
    Shape::new(table, &rules, &|_| true, &|_| Vec::new(), Some(MaskKey::new(SECRET)?))
}

fn masked(mask: Mask, kind: Kind, value: Value) -> Option<String> {
    let row = shape(&table(&[kind]), "", &[("a", mask)]).unwrap().row(&Row::new([Value::Integer(1), value]));
    row.values().nth(1).unwrap().to_text(Kind::Text)
}

fn admits(filter: &str, kind: Kind, value: Value) -> bool {
    shape(&table(&[kind]), filter, &[]).unwrap().admits(&Row::new([Value::Integer(1), value])).unwrap()
}

#[test]
fn masks_give_what_the_manual_says() {
    let ada = "48eef52843ab78cd641876afd0f93ce36cd8f1140d12da77c82ac27f919a849d";
    for (mask, kind, raw, expected) in [
        (Mask::Hash, Kind::Text, "ada@example.org", Some(ada)),
        (Mask::Hash, Kind::Char, "ada@example.org  ", Some(ada)),
        (Mask::Redact, Kind::Text, "", Some("***")),
        (Mask::Last4, Kind::Text, "åäö€12é4", Some("****12é4")),
        (Mask::Last4, Kind::Char, "12345  ", Some("*2345")),
        (Mask::Last4, Kind::Text, "é1", Some("é1")),
        (Mask::Year, Kind::Date, "0044-03-15 BC", Some("0044-01-01 BC")),
        (Mask::Year, Kind::Date, "0000-00-00", Some("0000-00-00")),
        (Mask::Year, Kind::Date, "infinity", Some("infinity")),
        (Mask::Year, Kind::Instant, "2026-07-08 09:10:11.5+00", Some("2026-01-01 00:00:00+00")),
        (Mask::Year, Kind::Text, "555-0100", None),
        (Mask::Null, Kind::Text, "x", None),
    ] {
        assert_eq!(masked(mask, kind, Value::text(raw)).as_deref(), expected, "{raw}");
        assert_eq!(masked(mask, kind, Value::Null), None);
    }
    let number = Value::Integer(4_111_111);
    assert_eq!(masked(Mask::Hash, Kind::Int64, number), masked(Mask::Hash, Kind::Text, Value::text("4111111")));
    assert_eq!(masked(Mask::Last4, Kind::Int64, number).unwrap(), "***1111");
}

#[test]
fn a_masked_column_gets_a_type_and_a_fill_for_its_results() {
    let mut raw = table(&[Kind::Int64, Kind::Date, Kind::Uuid]);
    (raw.columns[1].fill, raw.columns[2].fill) = (Some("123456".into()), Some("2026-05-06".into()));
    let masks = [("id", Mask::Hash), ("a", Mask::Last4), ("b", Mask::Year), ("c", Mask::Null)];
    let shape = shape(&raw, "", &masks).unwrap();
    let columns =
        shape.definition().columns.iter().map(|it| (it.data_type.kind, it.data_type.size, it.fill.as_deref()));
    let expected = [
        (Kind::Text, Some(64), None),
        (Kind::Text, None, Some("**3456")),
        (Kind::Date, None, Some("2026-01-01")),
        (Kind::Uuid, None, None),
    ];
    assert_eq!(Vec::from_iter(columns), expected);
}

#[test]
fn what_cannot_be_worked_out_is_refused() {
    let deep = ["(".repeat(5000) + "a" + &")".repeat(5000), "NOT ".repeat(900) + "a", "a = 1 OR ".repeat(5000) + "a"];
    let wrong =
        ["", "a =", "lower(a) = 'x'", "a + 1 = 2", "a IN (SELECT 1)", "a::int = 1", "t.a = 1", "a = 1; DROP TABLE t"];
    for filter in wrong.into_iter().chain(["a LIKE b", "a LIKE 'x\\'", "a = ‘x’"]).chain(deep.iter().map(|it| &**it))
    {
        assert!(filter.parse::<Filter>().is_err(), "{filter:.40}");
    }
    assert!(format!("a{}", " IS TRUE".repeat(490)).parse::<Filter>().is_err());
    let raw = table(&[Kind::Text, Kind::Date, Kind::Json, Kind::Enum]);
    for filter in ["e = 1", "a = 1", "id = 'x'", "b > '2026-02-30'", "c = '{}'", "d > 'x'", "id LIKE '1%'", "a = b"] {
        assert!(shape(&raw, filter, &[]).is_err(), "{filter}");
    }
    for mask in [("id", Mask::Redact), ("c", Mask::Year), ("e", Mask::Null)] {
        assert!(shape(&raw, "", &[mask]).is_err(), "{mask:?}");
    }
    assert!(MaskKey::new(&SECRET[1..]).is_err());
}

#[test]
fn long_conditions_are_worked_out() {
    let list = Vec::from_iter((0..20_000).map(|number| number.to_string())).join(", ");
    for filter in ["a = 0 OR ".repeat(300) + "a = 7", format!("a IN ({list})")] {
        assert!(admits(&filter, Kind::Int32, Value::Integer(7)) && !admits(&filter, Kind::Int32, Value::Null));
    }
}

#[test]
fn only_the_same_key_opens_what_is_sealed() {
    let (key, other) = (MaskKey::new(SECRET).unwrap(), MaskKey::new(&SECRET.repeat(2)).unwrap());
    let sealed = key.seal(b"ada").unwrap();
    assert_eq!(key.unseal(&sealed).unwrap(), b"ada");
    assert!(other.unseal(&sealed).is_none() && key.unseal(&sealed[2..]).is_none() && key.unseal("ada").is_none());
    assert!(key.seal(b"ada").unwrap() != sealed && key.fingerprint() != other.fingerprint());
}

fn cell() -> impl Strategy<Value = Value<'static>> {
    prop::sample::select(vec![Value::Null, Value::Unchanged, Value::text("in"), Value::text("out")])
}

fn value() -> impl Strategy<Value = Vec<u8>> {
    let bytes = prop::collection::vec(any::<u8>(), 0..12);
    prop_oneof![bytes, "[-+0-9:. TBCé]{0,24}".prop_map(String::into_bytes)]
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, cases: 500, ..Default::default() })]

    #[test]
    fn decimals_are_compared_exactly(numbers in ["-?[019]{1,20}(\\.[019]{1,20})?", "-?[019]{1,3}(\\.[019]{1,19})?"]) {
        let [one, other] = numbers.each_ref().map(|it| it.parse::<BigDecimal>().unwrap());
        for (sign, expected) in [("<", one < other), ("=", one == other), (">", one > other)] {
            let filter = format!("a {sign} {}", numbers[1]);
            prop_assert_eq!(admits(&filter, Kind::Decimal, Value::text(&numbers[0])), expected);
        }
    }

    #[test]
    fn an_update_is_what_takes_the_filtered_table_from_its_old_row_to_its_new(cells in [cell(), cell(), cell(), cell()]) {
        let shape = shape(&table(&[Kind::Text; 2]), "a = 'in'", &[("b", Mask::Hash)]).unwrap();
        let [old, new] = [0, 2].map(|at| Row::new([Value::Integer(1), cells[at], cells[at + 1]]));
        let (whole, none) = (new.over(&old), Row::default());
        let expected = match (shape.admits(&old), shape.admits(&whole)) {
            (Ok(true), Ok(true)) => Ok(Some((ChangeKind::Update, shape.row(&old), shape.row(&new)))),
            (Ok(true), Ok(false)) => Ok(Some((ChangeKind::Delete, shape.row(&old), none))),
            (Ok(false), Ok(true)) if !whole.is_partial() => Ok(Some((ChangeKind::Insert, none, shape.row(&whole)))),
            (Ok(false), Ok(false)) => Ok(None),
            _ => Err(Undecided),
        };
        let left = shape.change(&Change { table: 1, kind: ChangeKind::Update, in_load: false, old, new });
        prop_assert_eq!(left.map(|it| it.map(|it| (it.kind, it.old, it.new))), expected);
    }

    #[test]
    fn no_condition_or_value_makes_it_panic(
        words in prop::collection::vec("a|id|NOT|AND|OR|IN|IS|NULL|LIKE|BETWEEN|[(),=<-]|1e999999|'[-0-9:.%_ ]{0,12}'", 1..8),
        literal in "[-+0-9:. TeZ]{0,24}",
        kind in prop::sample::select(vec![
            Kind::Decimal, Kind::Float32, Kind::Char, Kind::Date, Kind::Instant, Kind::Duration, Kind::Uuid, Kind::Any,
        ]),
        text in value(),
    ) {
        let (raw, row) = (table(&[kind]), Row::new([Value::Integer(1), Value::Text(&text)]));
        for filter in [words.join(" "), format!("a < '{literal}'"), "a = a".into()] {
            if filter.parse::<Filter>().is_ok() && let Ok(shape) = shape(&raw, &filter, &[]) {
                prop_assert!(shape.admits(&row).is_ok());
            }
        }
        for mask in [Mask::Hash, Mask::Last4, Mask::Year] {
            prop_assert!(shape(&raw, "", &[("a", mask)]).ok().is_none_or(|shape| shape.row(&row).width() == 2));
        }
    }
}
