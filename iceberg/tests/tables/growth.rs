//! What a table costs its readers and its writer as commits and rows add up, in counts of files and rows.

use std::collections::{BTreeMap, HashMap, HashSet};

use iceberg::spec::{PrimitiveType, SchemaRef, Transform, UnboundPartitionSpec};
use txtrail_iceberg::{LiveFile, MAIN};
use txtrail_schemas::Value;

use crate::lake::{Random, Sink, field, row, schema};

fn key_and_text() -> SchemaRef {
    schema([field(1, PrimitiveType::Long), field(2, PrimitiveType::String)])
}

fn keyed(key: usize, text: &str) -> Vec<u8> {
    row([Value::Integer(key as i64), Value::text(text)])
}

fn sorted(model: &BTreeMap<usize, Vec<u8>>) -> Vec<Vec<u8>> {
    let mut rows: Vec<_> = model.values().cloned().collect();
    rows.sort();
    rows
}

/// Returns the files that a scan opens, and the rows that it reads from them.
fn scan_cost(files: &[LiveFile]) -> (usize, u64) {
    let all = files.iter().flat_map(|live| live.deletes.iter().chain([&live.file]));
    (all.clone().count(), all.map(|file| file.record_count()).sum())
}

#[tokio::test]
async fn what_comes_and_goes_between_commits_is_never_written_and_conflicts_are_counted() {
    let mut sink = Sink::new().await;
    sink.create("t", &key_and_text(), None).await;
    let mut table = sink.table("t", MAIN, vec![1], true).await;
    (0..100).for_each(|key| table.load(&keyed(key, "loaded")).unwrap());
    sink.commit(&mut [&mut table]).await;
    assert!(!sink.cache_folder.path().join("keys").exists(), "a load builds no key map");

    for version in 0..50 {
        table.delete(&keyed(1, "")).unwrap();
        table.insert(&keyed(1, &version.to_string())).unwrap();
        table.insert(&keyed(500, "brief")).unwrap();
        table.delete(&keyed(500, "")).unwrap();
    }
    table.insert(&keyed(2, "replaces")).unwrap();
    table.delete(&keyed(600, "")).unwrap();
    table.delete(&keyed(500, "")).unwrap();
    sink.commit(&mut [&mut table]).await;
    assert_eq!(scan_cost(&sink.files("t").await), (3, 100 + 2 + 2));
    let conflicts = table.take_conflicts();
    assert_eq!((conflicts.missing, conflicts.replaced), (2, 1));
}

#[tokio::test]
#[ignore = "scripts/test --all"]
async fn a_scan_after_a_thousand_commits_reads_less_than_twice_a_fresh_tables_rows() {
    const ROWS: usize = 50_000;
    const CHANGES: usize = 100;
    const COMMITS: usize = 1000;
    const DAY_MICROS: usize = 86_400_000_000;
    // Thousands of snapshots would only slow the test.
    let mut sink = Sink::keeping_snapshots(std::time::Duration::from_secs(3)).await;
    sink.create("t", &key_and_text(), None).await;
    let by_day = UnboundPartitionSpec::builder().add_partition_field(1, "day", Transform::Day).unwrap().build();
    sink.create(
        "t__ct",
        &schema([field(1, PrimitiveType::Timestamptz), field(2, PrimitiveType::String)]),
        Some(by_day),
    )
    .await;
    let mut table = sink.table("t", MAIN, vec![1], true).await;
    let mut history = sink.table("t__ct", MAIN, Vec::new(), false).await;
    let mut model: BTreeMap<_, _> = (0..ROWS).map(|key| (key, keyed(key, &format!("{key:040}")))).collect();
    model.values().for_each(|row| table.load(row).unwrap());

    let (mut random, mut written) = (Random(1), HashMap::new());
    for commit in 0..COMMITS {
        for _ in 0..CHANGES {
            let (key, text) = (random.below(ROWS * 11 / 10), format!("{commit:040}"));
            model.remove(&key).into_iter().for_each(|old| table.delete(&old).unwrap());
            if random.below(10) > 0 {
                table.insert(model.entry(key).or_insert(keyed(key, &text))).unwrap();
            }
            history.insert(&keyed(commit * DAY_MICROS / 300, &text)).unwrap();
        }
        sink.commit(&mut [&mut table, &mut history]).await;
        sink.lake.keep_up(&mut [&mut table, &mut history]).await.unwrap();
        let files = txtrail_iceberg::live_files(table.loaded(), MAIN).await.unwrap();
        let (opened, read) = scan_cost(&files);
        assert!(opened <= 12 && read < 2 * model.len() as u64, "commit {commit}: {opened} files, {read} rows");
        assert!(files.iter().all(|live| live.deletes.len() <= 2));
        written.extend(files.iter().map(|live| (live.file.file_path().to_owned(), live.file.record_count())));
    }
    assert_eq!(sink.rows("t").await, sorted(&model));
    let rewrites = written.values().sum::<u64>() / (COMMITS * CHANGES) as u64;
    // To rewrite the table at each commit would take 500.
    assert!(rewrites < 50, "{rewrites} rows were written for each change");

    let files = sink.files("t__ct").await;
    let days: HashSet<_> = files.iter().map(|live| live.file.partition()).collect();
    assert_eq!((days.len(), scan_cost(&files).1), (4, (COMMITS * CHANGES) as u64));
    assert!(files.len() <= days.len() + 4, "{} files of history", files.len());
}

#[tokio::test]
#[ignore = "scripts/test --all"]
async fn more_rows_than_memory_holds_are_written_in_few_files_and_can_be_rolled_back() {
    const ROWS: usize = 600_000;
    let mut sink = Sink::new().await;
    let mut tables = Vec::new();
    for name in ["a", "b"] {
        sink.create(name, &key_and_text(), None).await;
        tables.push(sink.table(name, MAIN, vec![1], true).await);
    }
    let [narrow, wide] = &mut tables[..] else { unreachable!() };
    let (mut model, text) = (BTreeMap::new(), "w".repeat(60_000));
    let mut savepoint = None;
    for key in 0..ROWS {
        narrow.load(model.entry(key).or_insert(keyed(key, &format!("{key:060}")))).unwrap();
        if key % 500 == 0 {
            if key == 100_000 {
                savepoint = Some(wide.savepoint().await.unwrap());
            }
            wide.insert(&keyed(key, &text)).unwrap();
            narrow.spill().await.unwrap();
            wide.spill().await.unwrap();
        }
    }
    wide.roll_back(savepoint.unwrap()).unwrap();
    sink.commit(&mut [narrow, wide]).await;
    assert_eq!(sink.rows("b").await.len(), 200);
    let stored = wide.loaded().store.list(&format!("{}/data", wide.loaded().metadata.location())).await.unwrap();
    assert_eq!(stored.len(), 1, "the files that were rolled back are removed");

    // A few deletes go to a second delete file, and leave the large one as it is.
    for (step, delete_files) in [(50, 1), (9973, 2), (9967, 2), (7, 1)] {
        for key in (0..ROWS).step_by(step) {
            model.remove(&key).into_iter().for_each(|old| narrow.delete(&old).unwrap());
        }
        sink.commit(&mut [narrow]).await;
        let files = sink.files("a").await;
        assert_eq!((files.len(), files.iter().map(|live| live.deletes.len()).max()), (2, Some(delete_files)));
    }
    assert_eq!(narrow.take_conflicts().missing, 0);
    assert!(sink.rows("a").await == sorted(&model));
}
