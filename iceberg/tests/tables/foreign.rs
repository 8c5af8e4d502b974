//! Another engine's position deletes, which name several data files in one file and have no bounds.

use std::collections::HashMap;

use iceberg::spec::{
    DataContentType, DataFileBuilder, DataFileFormat, FormatVersion, ManifestList, ManifestListWriter,
    ManifestWriterBuilder, Operation, PrimitiveType, Snapshot, SnapshotReference, SnapshotRetention, Summary,
};
use iceberg::{Result, TableUpdate};
use txtrail_iceberg::{Loaded, MAIN, Outcome, TableChange, write_data};
use txtrail_schemas::Value;

use crate::lake::{Sink, field, row, schema};

const SNAPSHOT_ID: i64 = 4711;

/// Writes a snapshot that adds one delete file with these rows.
async fn snapshot_with_deletes(table: &Loaded, rows: Vec<u8>) -> Result<Snapshot> {
    let columns = schema([field(2147483546, PrimitiveType::String), field(2147483545, PrimitiveType::Long)]);
    let written = write_data(table, &columns, rows.into()).await.unwrap().remove(0);
    let mut file = DataFileBuilder::default();
    file.content(DataContentType::PositionDeletes).file_format(DataFileFormat::Parquet);
    file.file_path(written.file_path().into()).file_size_in_bytes(written.file_size_in_bytes());
    let file = file.record_count(written.record_count()).build().unwrap();

    let (io, metadata) = (table.store.file_io(), &table.metadata);
    let (parent, sequence_number) = (metadata.current_snapshot().unwrap(), metadata.next_sequence_number());
    let output = io.new_output(format!("{}/metadata/deletes.avro", metadata.location()))?;
    let spec = metadata.default_partition_spec().as_ref().clone();
    let mut manifest = ManifestWriterBuilder::new(output, Some(SNAPSHOT_ID), metadata.current_schema().clone(), spec)
        .build_v2_deletes();
    manifest.add_file(file, sequence_number)?;
    let earlier =
        ManifestList::parse_with_version(&io.new_input(parent.manifest_list())?.read().await?, FormatVersion::V2)?;
    let path = format!("{}/metadata/list.avro", metadata.location());
    let output = io.new_output(&path)?.writer().await?;
    let mut list = ManifestListWriter::v2(output, SNAPSHOT_ID, Some(parent.snapshot_id()), sequence_number);
    list.add_manifests(earlier.consume_entries().into_iter().chain([manifest.write_manifest_file().await?]))?;
    list.close().await?;
    Ok(Snapshot::builder()
        .with_snapshot_id(SNAPSHOT_ID)
        .with_parent_snapshot_id(Some(parent.snapshot_id()))
        .with_sequence_number(sequence_number)
        .with_timestamp_ms(metadata.last_updated_ms() + 1)
        .with_manifest_list(path)
        .with_summary(Summary { operation: Operation::Delete, additional_properties: HashMap::new() })
        .with_schema_id(metadata.current_schema_id())
        .build())
}

#[tokio::test]
async fn another_engines_deletes_are_honoured_and_split_by_data_file() {
    let number = |number| row([Value::Integer(number)]);
    let mut sink = Sink::new().await;
    for (name, has_seen_them) in [("before", true), ("during", false)] {
        sink.create(name, &schema([field(1, PrimitiveType::Long)]), None).await;
        let mut table = sink.table(name, MAIN, vec![1], false).await;
        for file in [[1, 1, 2, 3], [4, 5, 6, 7], [8, 9, 10, 11]] {
            file.into_iter().for_each(|value| table.insert(&number(value)).unwrap());
            sink.commit(&mut [&mut table]).await;
        }
        let (base, files) = (sink.load(name).await, sink.files(name).await);
        let first_rows =
            files[..2].iter().flat_map(|live| row([Value::text(live.file.file_path()), Value::Integer(0)]));
        let snapshot = snapshot_with_deletes(&base, first_rows.collect()).await.unwrap();
        let reference = SnapshotReference::new(SNAPSHOT_ID, SnapshotRetention::branch(None, None, None));
        let updates = vec![
            TableUpdate::AddSnapshot { snapshot },
            TableUpdate::SetSnapshotRef { ref_name: MAIN.into(), reference },
        ];
        let outcome = sink.catalog.commit(vec![TableChange { base, requirements: Vec::new(), updates }]).await;
        assert!(matches!(outcome, Ok(Outcome::Done(_))));

        if has_seen_them {
            table = sink.table(name, MAIN, vec![1], false).await;
        }
        table.delete(&number(1)).unwrap();
        sink.commit(&mut [&mut table]).await;
        assert_eq!(sink.rows(name).await, [2, 3, 5, 6, 7, 8, 9, 10, 11].map(number));
        let deleted = |live: &txtrail_iceberg::LiveFile| live.deletes.iter().map(|file| file.record_count()).collect();
        assert_eq!(sink.files(name).await.iter().map(deleted).collect::<Vec<Vec<_>>>(), [vec![2], vec![1], vec![]]);
    }
}
