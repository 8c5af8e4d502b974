use iceberg::spec::Type;
use proptest::prelude::*;
use proptest::test_runner::{Config, RngAlgorithm, TestRng, TestRunner};
use txtrail_schemas::{DataType, Kind, Value, cells};

use super::{Converter, literals};
use crate::iceberg::types::{promotes, stored_type};

fn of_kind(kind: Kind) -> DataType {
    DataType { kind, ..DataType::default() }
}

fn numeric(size: i32, scale: i32) -> DataType {
    DataType { size: Some(size), scale: Some(scale), ..of_kind(Kind::Decimal) }
}

fn array(element: &str) -> DataType {
    DataType { native: format!("{element}[]"), ..of_kind(Kind::Array) }
}

fn converter(data_type: &DataType, chosen: Option<&str>) -> Converter {
    Converter::new("postgres", data_type, &stored_type("postgres", data_type, chosen).unwrap(), None)
}

/// Gives the text that comes back for a value's text, or None if the value is refused.
fn round_trip(data_type: &DataType, chosen: Option<&str>, text: &str) -> Option<String> {
    let (converter, [mut given, mut stored, mut restored]) = (converter(data_type, chosen), Default::default());
    assert!(Value::put_parsed(data_type.kind, text.as_bytes(), &mut given));
    if converter.store(cells(&given).next()?.0, &mut stored).is_err() {
        assert!(stored.is_empty());
        return None;
    }
    converter.restore(cells(&stored).next()?.0, &mut restored).unwrap();
    cells(&restored).next()?.0.to_text(data_type.kind)
}

fn check<S: Strategy>(strategy: S, test: impl Fn(S::Value)) {
    let config = Config { cases: 2000, failure_persistence: None, ..Config::default() };
    let mut runner = TestRunner::new_with_rng(config, TestRng::deterministic_rng(RngAlgorithm::ChaCha));
    let run = |value| {
        test(value);
        Ok(())
    };
    runner.run(&strategy, run).unwrap();
}

#[test]
fn a_value_comes_back_as_it_was_or_is_refused() {
    // The source's type, the chosen one, values that come back, and values that are refused.
    type Case<'a> = (DataType, Option<&'a str>, &'a [&'a str], &'a [&'a str]);
    let cases: &[Case] = &[
        (numeric(5, 2), None, &["0.00", "-0.05", "999.99"], &["NaN", "1000.00", "0.001", "1e2", ""]),
        (numeric(3, -2), None, &["0", "-99900"], &["100000"]),
        (numeric(2, 4), None, &["0.0099"], &["1.0000"]),
        (numeric(38, 0), None, &["-99999999999999999999999999999999999999"], &[]),
        (numeric(39, 0), None, &["NaN", "1"], &[]),
        (of_kind(Kind::Decimal), Some("decimal(9, 3)"), &["1.5", "100", "0"], &["1.0005", "Infinity"]),
        (of_kind(Kind::Decimal), Some("double"), &["0.1", "-Infinity", "NaN"], &["9007199254740993"]),
        (numeric(20, 0), Some("BIGINT"), &["9223372036854775807"], &["9223372036854775808"]),
        (of_kind(Kind::Date), None, &["0001-01-01", "9999-12-31"], &["0000-00-00", "2023-02-29", "0044-03-15 BC"]),
        (of_kind(Kind::Date), Some("text"), &["infinity", "12000-01-01"], &[]),
        (of_kind(Kind::Time), None, &["00:00:00", "23:59:59.999999", "10:00:10.1"], &["24:00:00"]),
        (of_kind(Kind::Duration), Some("time"), &["01:02:03"], &["-01:02:03", "838:59:59"]),
        (of_kind(Kind::Instant), None, &["1969-12-31 23:59:59.5+00"], &["-infinity", "0001-01-01 00:00:00+00 BC"]),
        (of_kind(Kind::Text), Some("timestamp"), &["2030-01-01 00:00:00"], &["2030-01-01 00:00:00+01", "2030"]),
        (
            of_kind(Kind::Text),
            Some("uuid"),
            &["00000000-0000-0000-0000-00000000000a"],
            &["0000000000000000000000000000000a"],
        ),
        (of_kind(Kind::Text), Some("int"), &["-7"], &["007", "1.0", "+1", "2147483648"]),
        (of_kind(Kind::Float64), Some("float"), &["0.5", "NaN", "-0.0"], &["0.1", "1e300"]),
        (of_kind(Kind::Int64), Some("double"), &["9007199254740992"], &["9007199254740993", "9223372036854775807"]),
        (of_kind(Kind::Int16), Some("boolean"), &["0", "1"], &["2"]),
        (of_kind(Kind::Bytes), Some("string"), &["\\x00ff"], &[]),
        (array("integer"), None, &["{}", "{1,NULL,-3}"], &["{{1},{2}}", "[0:1]={1,2}"]),
        (array("double precision"), None, &["{1,-0,0.0001,1e-05,1.5e+15,NaN,-Infinity}"], &[]),
        (array("real"), None, &["{0.1,100000,1e+06}"], &[]),
        (array("numeric(9,3)"), None, &["{1.250}"], &["{1.000,NaN}"]),
        (array("bytea"), None, &[r#"{"\\x00","\\x"}"#], &[]),
        (array("timestamp(3) with time zone"), None, &[r#"{"2030-01-01 00:00:00.25+00"}"#], &["{infinity}"]),
        (array("text"), None, &[r#"{"NULL",NULL,"","x,\"y\\","{",é}"#], &[]),
        (array("box"), None, &["{(1,1),(0,0);(2,2),(0,0)}"], &[]),
    ];
    for (data_type, chosen, fitting, unfit) in cases {
        fitting.iter().for_each(|text| assert_eq!(round_trip(data_type, *chosen, text).as_deref(), Some(*text)));
        unfit.iter().for_each(|text| assert_eq!(round_trip(data_type, *chosen, text), None, "{text}"));
    }
}

#[test]
fn every_decimal_moment_and_list_comes_back() {
    check((any::<i128>(), 1..=38u32, 0..=38u32), |(number, precision, scale)| {
        let (unscaled, scale) = (number % 10i128.pow(precision), scale.min(precision));
        let mut text = Vec::new();
        literals::put_decimal(unscaled, scale, &mut text);
        assert_eq!(literals::decimal(&text, precision, scale), Some(unscaled));
        let text = String::from_utf8(text).unwrap();
        assert_eq!(round_trip(&numeric(precision as i32, scale as i32), None, &text), Some(text));
    });
    check((-62_135_596_800_000_000..253_402_300_800_000_000i64, 0..=6u32), |(micros, zeros)| {
        let micros = micros - micros % 10i64.pow(zeros);
        let moment = chrono::DateTime::from_timestamp_micros(micros).unwrap().format("%F %T%.6f").to_string();
        let text = format!("{}+00", moment.trim_end_matches('0').trim_end_matches('.'));
        assert_eq!(literals::timestamp(text.as_bytes()), Some(micros));
        assert_eq!(round_trip(&of_kind(Kind::Instant), None, &text), Some(text));
    });
    let pieces = prop::sample::select(vec!["a", "é", "NULL", "\"", "\\", "{", "}", ",", " ", "\n"]);
    let element = prop::option::of(prop::collection::vec(pieces, 0..4).prop_map(|pieces| pieces.concat()));
    check(prop::collection::vec(element, 0..4), |elements| {
        let (converter, [mut list, mut text, mut stored]) = (converter(&array("text"), None), Default::default());
        elements.iter().for_each(|it| it.as_deref().map_or(Value::Null, Value::text).put(&mut list));
        converter.restore(Value::Bytes(&list), &mut text).unwrap();
        converter.store(cells(&text).next().unwrap().0, &mut stored).unwrap();
        assert_eq!(cells(&stored).next().unwrap().0, Value::Bytes(&list));
    });
}

#[test]
fn only_what_iceberg_allows_is_a_promotion() {
    let named = |name| -> Type { stored_type("postgres", &array("integer"), Some(name)).unwrap() };
    for (narrow, wide) in
        [("int", "long"), ("float", "double"), ("decimal(5,2)", "numeric(6,2)"), ("list<int>", "list<long>")]
    {
        assert!(promotes(&named(narrow), &named(wide)) && !promotes(&named(wide), &named(narrow)));
    }
    for (from, to) in [("decimal(5,2)", "decimal(9,3)"), ("int", "string"), ("date", "timestamp"), ("int", "list<int>")]
    {
        assert!(!promotes(&named(from), &named(to)));
    }
    for wrong in ["varchar(20)", "decimal(39,0)", "decimal", "list<int>", "int not null"] {
        assert!(stored_type("postgres", &of_kind(Kind::Int32), Some(wrong)).is_err());
    }
}
