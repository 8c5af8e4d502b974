use apache_avro::reader::datum::GenericDatumReader;
use apache_avro::writer::datum::GenericDatumWriter;
use bytes::Bytes;
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use crate::avro::{PREFIX, SCHEMA};
use crate::*;

const HEADER: Header = Header {
    stream: uuid::Uuid::max(),
    sequence: 7,
    part: 0,
    last: true,
    transaction_id: "88213",
    position: "0/16B3748",
    committed_micros: 1,
    clock_micros: 2,
    first_change: 3,
    changes: 4,
    bookmark: "here",
};

fn encoded(value: Value) -> Vec<u8> {
    Row::new([value]).encoded().to_vec()
}

fn row(width: usize) -> impl Strategy<Value = Row> {
    let value = prop_oneof![
        Just(encoded(Value::Null)),
        Just(encoded(Value::Unchanged)),
        any::<bool>().prop_map(|v| encoded(Value::Boolean(v))),
        any::<i64>().prop_map(|v| encoded(Value::Integer(v))),
        any::<f64>().prop_map(|v| encoded(Value::Float(v))),
        any::<Vec<u8>>().prop_map(|v| encoded(Value::Bytes(&v))),
        any::<String>().prop_map(|v| encoded(Value::text(&v))),
    ];
    vec(value, width).prop_map(|values| Row::from_encoded(values.concat()))
}

fn define(name: String, load: bool) -> Operation {
    let enumeration = Some(Enumeration { schema: "s".into(), name: "e".into(), labels: vec![name.clone()] });
    let data_type = DataType {
        kind: Kind::Enum,
        native: "s.e".into(),
        scale: Some(-2),
        bytes: Some(1 << 40),
        enumeration,
        ..DataType::default()
    };
    let column = Column { id: 1, name: name.clone(), data_type, fill: Some("x".into()), expression: None };
    let definition = Definition {
        id: 9,
        engine: "postgres".into(),
        schema: "s".into(),
        name,
        columns: vec![column.clone()],
        computed: vec![column],
        key: vec![0],
        key_deferrable: false,
        key_defaults: vec![Some("0".into())],
        references: vec![Reference {
            columns: vec![1],
            parent: TableName::new("s", "p"),
            parent_columns: vec!["id".into()],
            on_delete: Effect::SetNull,
            on_update: Effect::None,
            folded: true,
        }],
    };
    Operation::Define(Box::new(Define { definition, load: load.then(Audience::default) }))
}

fn operations() -> impl Strategy<Value = Vec<Operation>> {
    let change = (any::<i64>(), any::<bool>(), row(3), row(3)).prop_map(|(table, in_load, old, new)| Change {
        table,
        kind: ChangeKind::Update,
        in_load,
        old,
        new,
    });
    let operation = prop_oneof![
        change.prop_map(Operation::Change),
        any::<(String, i64)>().prop_map(|(user, time_micros)| Operation::Statement(Statement { user, time_micros })),
        any::<(String, Option<String>)>().prop_map(|(key, value)| Operation::Note(Note { key, value })),
        any::<(String, bool)>().prop_map(|(name, load)| define(name, load)),
        any::<i64>().prop_map(|table| Operation::Mark(Mark { table, step: Step::LoadEnd })),
        vec(any::<String>(), 0..3).prop_map(|sinks| Operation::Resync(Resync { sinks })),
        vec(any::<String>(), 0..3).prop_map(|sinks| Operation::Address(Address { sinks })),
        any::<(String, Option<String>)>().prop_flat_map(|(name, document)| {
            let call = move |arguments| Call { name: name.clone(), arguments, document: document.clone() };
            vec(any::<(String, Option<String>)>(), 0..3).prop_map(call).prop_map(Box::new).prop_map(Operation::Call)
        }),
    ];
    vec(operation, 0..6)
}

fn message(operations: &[Operation]) -> Vec<u8> {
    let (mut body, mut message) = (Vec::new(), Vec::new());
    operations.iter().for_each(|operation| operation.put(&mut body));
    HEADER.put(&mut message, operations.len(), &body);
    message
}

fn read(message: Vec<u8>) -> Result<Vec<Operation>, Damage> {
    let (bytes, mut operations) = (Bytes::from(message), Vec::new());
    Reassembly::default().read(&Message::open(&bytes)?, &mut operations)?;
    Ok(operations)
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn a_message_reads_back_as_written(operations in operations()) {
        prop_assert_eq!(read(message(&operations)), Ok(operations));
    }

    #[test]
    fn the_avro_library_reads_and_writes_the_same_bytes(operations in operations()) {
        let message = message(&operations);
        let body = &message[PREFIX.len()..];
        let value = GenericDatumReader::builder(&SCHEMA).build()?.read_value(&mut &*body)?;
        prop_assert_eq!(GenericDatumWriter::builder(&SCHEMA).build()?.write_value_to_vec(value)?, body);
    }

    #[test]
    fn a_cut_message_is_refused(operations in operations(), at: prop::sample::Index) {
        let mut message = message(&operations);
        message.truncate(at.index(message.len()));
        prop_assert!(read(message).is_err());
    }

    #[test]
    fn damage_never_panics(operations in operations(), flips in vec(any::<(prop::sample::Index, u8)>(), 1..8)) {
        let mut message = message(&operations);
        for (at, byte) in flips {
            *at.get_mut(&mut message) = byte;
        }
        if let Ok(operations) = read(message) {
            prop_assert_eq!(read(self::message(&operations)).map(|again| again.len()), Ok(operations.len()));
        }
    }

    #[test]
    fn floats_survive_their_text(double: f64, single: f32) {
        for (kind, value) in [(Kind::Float64, double), (Kind::Float32, single.into())] {
            let (text, mut parsed) = (Value::Float(value).to_text(kind).unwrap(), Vec::new());
            prop_assert!(Value::put_parsed(kind, text.as_bytes(), &mut parsed));
            prop_assert_eq!(parsed, encoded(Value::Float(value)));
        }
    }

    #[test]
    fn places_come_out_in_the_order_asked(row in row(5), places in vec(0..5usize, 0..6)) {
        let (cells, mut picked) = (row.cells().collect::<Vec<_>>(), Vec::new());
        row.put_places(&places, &mut picked);
        prop_assert_eq!(picked, places.iter().flat_map(|&place| cells[place].1.to_vec()).collect::<Vec<_>>());
    }
}

#[test]
fn foreign_bytes_and_other_formats_are_told_apart() {
    let mut other = message(&[]);
    other[5] ^= 1;
    assert_eq!(read(other), Err(Damage::OtherFormat));
    assert_eq!(read(b"{}".to_vec()), Err(Damage::Foreign));
}
