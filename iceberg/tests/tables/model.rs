//! Random steps on a table, which must always have the rows that a list in memory has.

use std::collections::BTreeMap;

use iceberg::spec::{PrimitiveType, SchemaRef};
use txtrail_iceberg::{Edit, LOAD, MAIN, Savepoint, Table};
use txtrail_schemas::{Value, cells};

use crate::lake::{Random, Sink, field, row, scan, schema};

const KEY: i32 = 1;

/// By field id. A NULL has no entry.
type Row = BTreeMap<i32, i64>;

#[derive(Clone)]
struct Model {
    rows: Vec<Row>,
    field_ids: Vec<i32>,
    has_key: bool,
}

impl Model {
    fn schema(&self) -> SchemaRef {
        schema(self.field_ids.iter().map(|id| field(*id, PrimitiveType::Long)))
    }

    fn identity(&self) -> Vec<i32> {
        if self.has_key { vec![KEY] } else { self.field_ids.clone() }
    }

    fn stored(&self, values: &Row) -> Vec<u8> {
        row(self.field_ids.iter().map(|id| values.get(id).copied().map_or(Value::Null, Value::Integer)))
    }

    fn stored_rows(&self) -> Vec<Vec<u8>> {
        let mut rows: Vec<_> = self.rows.iter().map(|row| self.stored(row)).collect();
        rows.sort();
        rows
    }

    fn place_of(&self, row: &Row) -> Option<usize> {
        self.rows.iter().position(|own| if self.has_key { own.get(&KEY) == row.get(&KEY) } else { own == row })
    }

    /// Values are few, so that rows meet.
    fn any_row(&self, random: &mut Random) -> Row {
        let value = |id: &i32| match *id {
            KEY => Some((KEY, random.below(if self.has_key { 150 } else { 6 }) as i64)),
            id => [None, Some((id, 1)), Some((id, 2))][random.below(3)],
        };
        self.field_ids.iter().filter_map(value).collect()
    }

    /// Makes some changes here and in the table.
    fn change(&mut self, table: &mut Table, random: &mut Random) {
        for _ in 0..random.below(25) {
            let mut row = self.any_row(random);
            let kind = random.below(7);
            if kind < 2 && !self.rows.is_empty() {
                row = self.rows[random.below(self.rows.len())].clone();
            }
            let (place, stored) = (self.place_of(&row), self.stored(&row));
            if let Some(place) = place.filter(|_| kind < 3 || self.has_key) {
                self.rows.swap_remove(place);
            }
            match kind {
                0..3 => table.delete(&stored),
                3 if place.is_none() => table.load(&stored),
                _ => table.insert(&stored),
            }
            .unwrap();
            self.rows.extend((kind >= 3).then_some(row));
        }
    }
}

struct Run {
    random: Random,
    sink: Sink,
    other: Sink,
    table: Table,
    model: Model,
    committed: Model,
    savepoints: Vec<(Savepoint, Model)>,
    last_field_id: i32,
}

impl Run {
    async fn new(seed: u64) -> Self {
        let model = Model { rows: Vec::new(), field_ids: vec![KEY, 2, 3], has_key: seed.is_multiple_of(2) };
        let sink = Sink::new().await;
        sink.create("t", &model.schema(), None).await;
        let (table, other) = (sink.table("t", MAIN, model.identity(), model.has_key).await, sink.other().await);
        let committed = model.clone();
        Self { random: Random(seed), sink, other, table, model, committed, savepoints: Vec::new(), last_field_id: 3 }
    }

    async fn step(&mut self) {
        match self.random.below(100) {
            0..36 => self.model.change(&mut self.table, &mut self.random),
            36..50 => self.commit().await,
            50..58 => self.savepoints.push((self.table.savepoint().await.unwrap(), self.model.clone())),
            58..63 if !self.savepoints.is_empty() => {
                self.savepoints.truncate(1 + self.random.below(self.savepoints.len()));
                let (savepoint, model) = self.savepoints.last().cloned().unwrap();
                self.table.roll_back(savepoint).unwrap();
                self.model = model;
            }
            63..69 => self.find().await,
            69..73 => assert_eq!(scan(&mut self.table).await, self.model.stored_rows()),
            73..77 => self.alter().await,
            77..81 => self.rewrite().await,
            81..84 => self.table.compact().await.unwrap(),
            84..88 => self.damage_cache(),
            88..94 => self.compact_elsewhere().await,
            94..96 => self.reload().await,
            96..99 => {
                self.model = self.committed.clone();
                self.table = self.sink.table("t", MAIN, self.model.identity(), self.model.has_key).await;
                self.savepoints.clear();
            }
            99 => {
                self.table.clear();
                self.model.rows.clear();
            }
            _ => {}
        }
        self.table.spill().await.unwrap();
    }

    async fn commit(&mut self) {
        self.sink.commit(&mut [&mut self.table]).await;
        if self.random.below(2) == 0 {
            self.sink.lake.keep_up(&mut [&mut self.table]).await.unwrap();
        }
        assert_eq!(self.sink.rows("t").await, self.model.stored_rows());
        assert!(!self.table.is_dirty());
        self.committed = self.model.clone();
        self.savepoints.clear();
    }

    async fn find(&mut self) {
        let rows: Vec<_> = (0..20).map(|_| self.model.any_row(&mut self.random)).collect();
        let stored: Vec<_> = rows.iter().map(|row| self.model.stored(row)).collect();
        let found = self.table.find(&stored.iter().map(Vec::as_slice).collect::<Vec<_>>()).await.unwrap();
        let present = |row| self.model.place_of(row).map(|place| self.model.stored(&self.model.rows[place]));
        assert_eq!(found, rows.iter().map(present).collect::<Vec<_>>());
    }

    /// Drops a column, or adds one anywhere after the key.
    async fn alter(&mut self) {
        let model = &mut self.model;
        if model.field_ids.len() > 3 {
            let id = model.field_ids.remove(1 + self.random.below(3));
            model.rows.iter_mut().for_each(|row| _ = row.remove(&id));
        } else {
            self.last_field_id += 1;
            model.field_ids.insert(1 + self.random.below(3), self.last_field_id);
        }
        self.table.set_schema(model.schema(), model.identity(), model.has_key).await.unwrap();
    }

    /// Deletes the rows of some keys, and fills the last column of others.
    async fn rewrite(&mut self) {
        let (residue, last) = (self.random.below(5) as i64, *self.model.field_ids.last().unwrap());
        let mut edit = |stored: &[u8], out: &mut Vec<u8>| {
            let mut values: Vec<_> = cells(stored).map(|(value, _)| value).collect();
            let Value::Integer(key) = values[0] else { panic!("a row has no key") };
            *values.last_mut().unwrap() = Value::Integer(2);
            out.extend(row(values));
            Ok(*[Edit::Delete, Edit::Changed].get(((key + residue) % 5) as usize).unwrap_or(&Edit::Keep))
        };
        let count = self.table.rewrite(&|_| true, &mut edit, self.random.below(3) == 0).await.unwrap();
        let class = |row: &Row| (row[&KEY] + residue) % 5;
        assert_eq!(count, self.model.rows.iter().filter(|row| class(row) < 2).count() as u64);
        self.model.rows.retain(|row| class(row) != 0);
        self.model.rows.iter_mut().filter(|row| class(row) == 1).for_each(|row| _ = row.insert(last, 2));
    }

    /// Removes each file of the key map, cuts it short, changes a byte of it, or leaves it.
    fn damage_cache(&mut self) {
        let folders = std::fs::read_dir(self.sink.cache_folder.path().join("keys")).into_iter().flatten();
        let files = folders.flat_map(|folder| std::fs::read_dir(folder.unwrap().path()).unwrap());
        let mut random = Random(self.random.below(1 << 32) as u64);
        for path in files.map(|file| file.unwrap().path()) {
            let mut bytes = std::fs::read(&path).unwrap();
            let place = random.below(bytes.len().max(1));
            match random.below(4) {
                0 => bytes.truncate(place),
                1 => bytes.get_mut(place).into_iter().for_each(|byte| *byte ^= 1),
                2 => {
                    std::fs::remove_file(path).unwrap();
                    continue;
                }
                _ => {}
            }
            std::fs::write(path, bytes).unwrap();
        }
    }

    /// Has another writer move all rows of some files, or half of them, or compact, so that the next commit must be redone.
    async fn compact_elsewhere(&mut self) {
        let mut table = self.other.table("t", MAIN, Vec::new(), false).await;
        let share = self.random.below(3) as i64;
        let mut edit = |stored: &[u8], out: &mut Vec<u8>| {
            out.extend_from_slice(stored);
            let moves = matches!(cells(stored).next(), Some((Value::Integer(key), _)) if key % share == 0);
            Ok(if moves { Edit::Changed } else { Edit::Keep })
        };
        if share > 0 {
            table.rewrite(&|file| file.record_count() % 4 > 0, &mut edit, false).await.unwrap();
        } else {
            table.compact().await.unwrap();
        }
        self.other.commit(&mut [&mut table]).await;
    }

    /// Fills the load's branch over some commits, which readers must not see, and then swaps it in.
    async fn reload(&mut self) {
        self.commit().await;
        let mut model = Model { rows: Vec::new(), ..self.model.clone() };
        self.last_field_id += 1;
        *model.field_ids.last_mut().unwrap() = self.last_field_id;
        let mut load = self.sink.table("t", LOAD, Vec::new(), false).await;
        load.clear();
        load.set_schema(model.schema(), model.identity(), model.has_key).await.unwrap();
        for _ in 0..self.random.below(3) {
            model.change(&mut load, &mut self.random);
            self.model.change(&mut self.table, &mut self.random);
            self.sink.commit(&mut [&mut self.table, &mut load]).await;
            assert_eq!(self.sink.rows("t").await, self.model.stored_rows());
        }
        model.change(&mut load, &mut self.random);
        self.table.adopt(load).await.unwrap();
        self.model = model;
        self.model.change(&mut self.table, &mut self.random);
        self.commit().await;
        assert!(self.table.loaded().metadata.snapshot_for_ref(LOAD).is_none());
    }
}

async fn follow(seeds: std::ops::Range<u64>) {
    for seed in seeds {
        println!("seed {seed}");
        let mut run = Run::new(seed).await;
        for _ in 0..150 {
            run.step().await;
        }
        run.commit().await;
    }
}

#[tokio::test]
async fn a_table_has_the_rows_of_its_model() {
    follow(0..2).await;
}

#[tokio::test]
#[ignore = "scripts/test --all"]
async fn a_table_has_the_rows_of_its_model_for_many_seeds() {
    follow(2..24).await;
}
