//! Stored rows in Parquet files.

use std::collections::HashMap;
use std::sync::Arc;

use iceberg::TableCreation;
use iceberg::spec::{
    DataFile, Datum, ListType, Literal, NestedField, NestedFieldRef, PrimitiveType as P, Schema, Transform, Type,
    UnboundPartitionSpec,
};
use proptest::prelude::*;
use proptest::strategy::ValueTree;
use proptest::test_runner::TestRunner;
use roaring::RoaringTreemap;
use tempfile::TempDir;
use txtrail_iceberg::{Loaded, connect, may_hold, read_deletes, read_rows, write_data, write_deletes};
use txtrail_runtime::db::iceberg::Address;
use txtrail_schemas::{TableName, Value, cells};

fn list(id: i32, element: P) -> Type {
    Type::List(ListType::new(NestedField::list_element(id, element.into(), false).into()))
}

/// Makes a table whose names clash once they are escaped. With `by_day`, its first column partitions it.
async fn table(types: Vec<Type>, by_day: bool) -> (Loaded, TempDir) {
    let name = |id| ["a.b", "a_x2Eb", "1 é"].get(id as usize - 1).map_or(format!("c{id}"), |name| name.to_string());
    let fields = types.into_iter().zip(1..).map(|(of, id)| Arc::new(NestedField::optional(id, name(id), of)));
    let schema = Schema::builder().with_fields(fields).build().unwrap();
    let spec = UnboundPartitionSpec::builder().add_partition_field(1, "day", Transform::Day).unwrap().build();
    let creation = TableCreation::builder().name("t".into()).schema(schema).partition_spec_opt(by_day.then_some(spec));
    let folder = tempfile::tempdir().unwrap();
    let catalog = connect(&Address::Folder(folder.path().into()), true).await.unwrap();
    (catalog.create(&TableName::new("s", "t"), creation.build()).await.unwrap().unwrap(), folder)
}

fn fields(table: &Loaded) -> &[NestedFieldRef] {
    table.metadata.current_schema().as_struct().fields()
}

async fn write(table: &Loaded, rows: &[Vec<u8>]) -> Vec<DataFile> {
    write_data(table, table.metadata.current_schema(), rows.concat().into()).await.unwrap()
}

async fn read(
    table: &Loaded,
    file: &DataFile,
    fields: &[NestedFieldRef],
    only: Option<&RoaringTreemap>,
) -> Vec<Vec<u8>> {
    let (mut rows, mut positions) = (Vec::new(), RoaringTreemap::new());
    let mut each = |position, row: &[u8]| {
        rows.push(row.to_vec());
        positions.insert(position);
        Ok(())
    };
    read_rows(&table.store, file, fields, only, &mut each).await.unwrap();
    assert_eq!(positions, only.cloned().unwrap_or_else(|| (0..file.record_count()).collect()));
    rows
}

fn row(values: &[Value]) -> Vec<u8> {
    let mut row = Vec::new();
    values.iter().for_each(|value| value.put(&mut row));
    row
}

fn any_cell(of: &Type) -> BoxedStrategy<Vec<u8>> {
    let odd = prop::sample::select(vec![f32::NAN, 0.0, -0.0, f32::INFINITY, f32::NEG_INFINITY]);
    let float = prop_oneof![odd, -9e9f32..9e9].prop_map(|it| row(&[Value::Float(it.into())]));
    // Mostly the greatest unit, which a bound that is cut short cannot raise.
    let character = prop_oneof![30 => Just(char::MAX), 1 => Just('\u{d7ff}'), 1 => any::<char>()];
    let byte = prop_oneof![30 => Just(u8::MAX), 1 => any::<u8>()];
    let bytes = |bytes: Vec<u8>| row(&[Value::Bytes(&bytes)]);
    let value = match of {
        Type::List(list) => prop::collection::vec(any_cell(&list.element_field.field_type), 0..4)
            .prop_map(move |it| bytes(it.concat()))
            .boxed(),
        Type::Primitive(P::Boolean) => any::<bool>().prop_map(|it| row(&[Value::Boolean(it)])).boxed(),
        Type::Primitive(P::Int | P::Date) => any::<i32>().prop_map(|it| row(&[Value::Integer(it.into())])).boxed(),
        Type::Primitive(P::Float | P::Double) => float.boxed(),
        Type::Primitive(P::Decimal { precision, .. }) => {
            let limit = 10i128.pow(*precision);
            any::<i128>().prop_map(move |it| bytes((it % limit).to_be_bytes().into())).boxed()
        }
        Type::Primitive(P::String) => {
            prop::collection::vec(character, 0..24).prop_map(|it| row(&[Value::text(&String::from_iter(it))])).boxed()
        }
        Type::Primitive(P::Binary) => prop::collection::vec(byte, 0..24).prop_map(bytes).boxed(),
        Type::Primitive(P::Uuid) => prop::collection::vec(any::<u8>(), 16).prop_map(bytes).boxed(),
        _ => any::<i64>().prop_map(|it| row(&[Value::Integer(it)])).boxed(),
    };
    prop_oneof![1 => Just(row(&[Value::Null])), 4 => value].boxed()
}

#[tokio::test]
async fn any_rows_come_back_and_lie_within_their_bounds() {
    let decimals = [1, 9, 10, 18, 19, 38].map(|precision| P::Decimal { precision, scale: 1 });
    let others = [P::Boolean, P::Int, P::Long, P::Float, P::Double, P::Date, P::Time, P::Timestamp, P::Timestamptz];
    let all = [&decimals[..], &others, &[P::String, P::Binary, P::Uuid]].concat();
    let lists = all.iter().zip(100..).map(|(element, id)| list(id, element.clone()));
    let (table, _folder) = table(all.iter().cloned().map(Type::from).chain(lists).collect(), false).await;
    let any_row = fields(&table).iter().map(|field| any_cell(&field.field_type)).collect::<Vec<_>>();
    let mut runner = TestRunner::deterministic();
    for count in (1..30).map(|round| round % 5 + 1).chain([1500]) {
        let rows: Vec<_> = (0..count).map(|_| any_row.new_tree(&mut runner).unwrap().current().concat()).collect();
        let file = write(&table, &rows).await.remove(0);
        assert_eq!(read(&table, &file, fields(&table), None).await, rows);
        let last = RoaringTreemap::from([count - 1]);
        assert_eq!(read(&table, &file, fields(&table), Some(&last)).await, rows[rows.len() - 1..]);
        for ((value, _), field) in rows.iter().flat_map(|row| cells(row).zip(fields(&table))) {
            assert!(may_hold(&file, field, value), "{value:?} in {field}");
        }
    }
}

#[tokio::test]
async fn statistics_are_tight_and_an_old_file_is_read_by_a_newer_schema() {
    let narrow = P::Decimal { precision: 5, scale: 2 };
    let types = vec![P::Int.into(), P::Float.into(), narrow.into(), P::String.into(), list(9, P::Int)];
    let (table, _folder) = table(types, false).await;
    let (cents, text, numbers) = ((-5i128).to_be_bytes(), "é".repeat(20), row(&[Value::Integer(7), Value::Null]));
    let first =
        [Value::Integer(3), Value::Float(0.5), Value::Bytes(&cents), Value::text(&text), Value::Bytes(&numbers)];
    let second = [Value::Integer(5), Value::Float(f64::NAN), Value::Null, Value::Null, Value::Null];
    let file = write(&table, &[row(&first), row(&second)]).await.remove(0);
    let bounds = |id| (file.lower_bounds()[&id].clone(), file.upper_bounds()[&id].clone());
    assert_eq!(bounds(2), (Datum::float(0.5), Datum::float(0.5)));
    assert_eq!(bounds(4), (Datum::string("é".repeat(16)), Datum::string("é".repeat(15) + "ê")));
    assert_eq!(*file.nan_value_counts(), HashMap::from([(2, 1)]));
    for value in [Value::Integer(2), Value::Integer(6), Value::Null] {
        assert!(!may_hold(&file, &fields(&table)[0], value));
    }

    let wide = P::Decimal { precision: 30, scale: 2 };
    let newer =
        [(5, list(6, P::Long)), (20, P::Long.into()), (3, wide.into()), (2, P::Double.into()), (1, P::Long.into())];
    let newer = newer.map(|(id, of)| Arc::new(NestedField::optional(id, "renamed", of)));
    assert_eq!(read(&table, &file, &newer, None).await[0], row(&[first[4], Value::Null, first[2], first[1], first[0]]));
    let other_scale = [Arc::new(NestedField::optional(3, "c", P::Decimal { precision: 9, scale: 3 }.into()))];
    assert!(read_rows(&table.store, &file, &other_scale, None, &mut |_, _| Ok(())).await.is_err());
    let too_wide = row(&[Value::Integer(1 << 40), Value::Null, Value::Null, Value::Null, Value::Null]);
    assert!(write_data(&table, table.metadata.current_schema(), too_wide.into()).await.is_err());
}

#[tokio::test]
async fn rows_are_found_across_pages_and_row_groups_that_outgrow_memory() {
    let (table, _folder) = table(vec![P::Long.into(), list(9, P::Long), P::Binary.into()], false).await;
    let noise = (0..1_100_000u32).flat_map(|n| twox_hash::XxHash3_128::oneshot(&n.to_le_bytes()).to_le_bytes());
    let noise: Vec<u8> = noise.collect();
    let make = |n: i64| {
        let (numbers, blob) =
            (row(&vec![Value::Integer(n); n as usize % 3]), if n == 30_000 { &noise[..] } else { &[] });
        row(&[Value::Integer(n), Value::Bytes(&numbers), Value::Bytes(blob)])
    };
    let rows: Vec<_> = (0..100_000).map(make).collect();
    let file = write(&table, &rows).await.remove(0);
    assert_eq!(file.split_offsets().unwrap().len(), 2);
    assert!(read(&table, &file, fields(&table), None).await == rows);
    for only in [&[2, 3, 1026, 20_480, 30_000, 30_001, 99_999][..], &[50_480, 50_481, 95_000]] {
        let expected: Vec<_> = only.iter().map(|&position| make(position as i64)).collect();
        assert!(read(&table, &file, fields(&table), Some(&only.iter().collect())).await == expected);
    }
}

#[tokio::test]
async fn each_day_has_a_file_and_its_deletes_name_it() {
    let (table, _folder) = table(vec![P::Timestamptz.into()], true).await;
    let rows = [Value::Integer(5), Value::Integer(-1), Value::Null, Value::Integer(0)].map(|it| row(&[it]));
    let files = write(&table, &rows).await;
    let days: Vec<_> = files.iter().map(|file| file.partition().fields()[0].clone()).collect();
    assert_eq!(days, [None, Some(Literal::date(-1)), Some(Literal::date(0))]);
    assert_eq!(read(&table, &files[2], fields(&table), None).await, [&rows[0][..], &rows[3]]);

    let (path, positions) = (files[2].file_path(), (0..3000).chain([1 << 33]).collect());
    let deletes = write_deletes(&table, &files[2], &positions).await.unwrap();
    assert_eq!(deletes.partition(), files[2].partition());
    assert!(
        [deletes.lower_bounds(), deletes.upper_bounds()].iter().all(|it| it[&2_147_483_546] == Datum::string(path))
    );
    assert_eq!(read_deletes(&table.store, &deletes).await.unwrap(), HashMap::from([(path.into(), positions)]));
}
