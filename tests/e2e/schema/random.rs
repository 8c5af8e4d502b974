//! Under random DDL, rows and restarts, every statement of the application succeeds and the tables end equal.

use super::Role;
use crate::harness::{Pipeline, Postgres, Process, Random, Way, pause};

/// Few names, so that they are dropped and used again.
const TABLES: [&str; 4] = ["ash", "elm", "fir", "oak"];
const COLUMNS: [&str; 4] = ["p", "q", "r", "s"];
/// Each holds every number that a test writes, and casts to the others.
const TYPES: [&str; 5] = ["int", "bigint", "numeric", "text", "varchar(20)"];
/// A partitioned table is hashed by `id` into this many partitions, of which some may be missing.
const PARTITIONS: u64 = 3;

#[derive(PartialEq)]
enum Shape {
    Plain,
    /// The name of the partition for each remainder.
    Partitioned(Vec<Option<String>>),
    /// The name of a table that inherits from it.
    Parent(String),
}

/// Beside these columns a table has `id`, which is unique even while it is not the key.
struct Table {
    name: &'static str,
    columns: Vec<&'static str>,
    constraint: Option<String>,
    shape: Shape,
    /// Someone else's publication of it, with a column list. The table then keeps its key.
    publication: Option<String>,
}

struct Application {
    random: Random,
    tables: Vec<Table>,
    statements: u64,
    /// Only the event trigger can take back a FULL identity in time, and only a table with no history may lack it.
    publishes_columns: bool,
}

impl Application {
    fn next_statement(&mut self) -> String {
        self.statements += 1;
        let name = self.random.pick(&TABLES);
        let Some(index) = self.tables.iter().position(|table| table.name == name) else {
            return self.create_or_rename(name);
        };
        match self.random.below(24) {
            0 => format!("DROP TABLE {} CASCADE", self.tables.remove(index).name),
            1 => format!(
                "TRUNCATE {} {name}",
                if self.has_partitions(index) { "" } else { self.random.pick(&["", "ONLY"]) }
            ),
            2..=8 => format!("ALTER TABLE {name} {}", self.alterations(index)),
            9..=12 if self.has_partitions(index) => self.partition_change(index),
            13 | 14 => self.publication_change(index),
            _ => self.row_change(index),
        }
    }

    fn has_partitions(&self, index: usize) -> bool {
        matches!(self.tables[index].shape, Shape::Partitioned(_))
    }

    fn create_or_rename(&mut self, name: &'static str) -> String {
        if !self.tables.is_empty() && self.random.below(3) == 0 {
            let index = self.random.index(&self.tables);
            return format!("ALTER TABLE {} RENAME TO {name}", std::mem::replace(&mut self.tables[index].name, name));
        }
        let (key, below) = (format!("key_{}", self.statements), format!("below_{}", self.statements));
        let create = format!("CREATE TABLE {name} (id int CONSTRAINT {key} PRIMARY KEY, p int)");
        let (shape, sql) = match self.random.below(4) {
            0 | 1 => (Shape::Plain, format!("{create}; INSERT INTO {name} VALUES (0, 0)")),
            2 => (
                Shape::Partitioned((0..PARTITIONS).map(|at| (at == 0).then(|| below.clone())).collect()),
                format!("{create} PARTITION BY HASH (id); CREATE TABLE {below} PARTITION OF {name} {}", bounds(0)),
            ),
            _ => (
                Shape::Parent(below.clone()),
                format!(
                    "{create}; CREATE TABLE {below} () INHERITS ({name}); ALTER TABLE {below} REPLICA IDENTITY FULL"
                ),
            ),
        };
        self.tables.push(Table { name, columns: vec!["p"], constraint: Some(key), shape, publication: None });
        sql
    }

    /// A rename, or up to three clauses on different columns.
    fn alterations(&mut self, index: usize) -> String {
        let keeps_key = self.has_partitions(index) || self.tables[index].publication.is_some();
        let (random, table) = (&mut self.random, &mut self.tables[index]);
        let (first, mut clauses) = (random.index(&COLUMNS), Vec::new());
        if !table.columns.is_empty() && !table.columns.contains(&COLUMNS[first]) && random.below(3) == 0 {
            let (place, new) = (random.index(&table.columns), COLUMNS[first]);
            return format!("RENAME {} TO {new}", std::mem::replace(&mut table.columns[place], new));
        }
        if !keeps_key && random.below(5) == 0 {
            clauses.push(match table.constraint.take() {
                Some(key) => format!("DROP CONSTRAINT {key}"),
                None => format!(
                    "ADD CONSTRAINT {} PRIMARY KEY (id)",
                    table.constraint.insert(format!("key_{}", self.statements))
                ),
            });
        }
        for &column in COLUMNS.iter().cycle().skip(first).take(1 + random.below(3) as usize) {
            let kind = random.pick(&TYPES);
            clauses.push(match (table.columns.iter().position(|it| *it == column), random.below(5)) {
                (Some(place), 0 | 1) => format!("DROP {}", table.columns.remove(place)),
                (Some(_), _) => format!(
                    "ALTER {column} DROP DEFAULT, ALTER {column} TYPE {kind} USING {column}::int + {}",
                    random.below(2)
                ),
                (None, _) => {
                    table.columns.push(column);
                    let default = random.pick(&["", "DEFAULT 7", "DEFAULT (random() * 99)::int"]);
                    format!(
                        "ADD {column} {kind} {default}{}",
                        random.pick(&["", &format!(", ALTER {column} SET DEFAULT 8")])
                    )
                }
            });
        }
        clauses.join(", ")
    }

    fn partition_change(&mut self, index: usize) -> String {
        let Table { name, shape: Shape::Partitioned(partitions), .. } = &mut self.tables[index] else { unreachable!() };
        let at = self.random.index(partitions);
        let (new, bounds) = (format!("below_{}", self.statements), bounds(at));
        match (partitions[at].take(), self.random.below(4)) {
            (None, 0 | 1) => format!("CREATE TABLE {} PARTITION OF {name} {bounds}", partitions[at].insert(new)),
            (None, _) => format!(
                "CREATE TABLE {new} (LIKE {name}); INSERT INTO {new} (id) SELECT {}0 + n FROM generate_series(1, 9) n
                 WHERE satisfies_hash_partition('{name}'::regclass, {PARTITIONS}, {at}, {}0 + n);
                 ALTER TABLE {name} ATTACH PARTITION {} {bounds}",
                self.statements,
                self.statements,
                partitions[at].insert(new.clone())
            ),
            (Some(old), 0) => format!("DROP TABLE {old}"),
            (Some(old), 1) => format!("TRUNCATE {}", partitions[at].insert(old)),
            (Some(old), _) => format!(
                "ALTER TABLE {name} DETACH PARTITION {old}; DELETE FROM {old} WHERE id % 2 = 0;
                 ALTER TABLE {name} ATTACH PARTITION {} {bounds}",
                partitions[at].insert(old.clone())
            ),
        }
    }

    fn publication_change(&mut self, index: usize) -> String {
        let table = &mut self.tables[index];
        let (name, new) = (table.name, format!("theirs_{}", self.statements));
        match table.publication.take() {
            Some(old) => format!("DROP PUBLICATION {old}"),
            None if table.constraint.is_none() => {
                format!("CREATE PUBLICATION {new} FOR TABLE ONLY {name} WITH (publish = 'insert')")
            }
            None => format!(
                "CREATE PUBLICATION {} FOR TABLE ONLY {name} {} WITH (publish_via_partition_root)",
                table.publication.insert(new),
                if self.publishes_columns { "(id)" } else { "" }
            ),
        }
    }

    fn row_change(&mut self, index: usize) -> String {
        let (Table { name, columns, shape, .. }, value) = (&self.tables[index], self.random.below(1000));
        match self.random.below(5) {
            0 => format!("DELETE FROM {name} WHERE id % 7 = {value} % 7"),
            1 | 2 if !columns.is_empty() => {
                format!("UPDATE {name} SET {} = {value} WHERE id % 2 = {value} % 2", self.random.pick(columns))
            }
            _ => {
                let (id, values) =
                    (format!("{}0 + n", self.statements), format!(", {value} + n").repeat(columns.len()));
                let (into, fits) = match shape {
                    Shape::Parent(child) if value % 2 == 0 => (&**child, "true".into()),
                    Shape::Partitioned(partitions) => {
                        let present = partitions.iter().enumerate().filter(|(_, it)| it.is_some());
                        let tests = present.map(|(at, _)| {
                            format!(" OR satisfies_hash_partition('{name}'::regclass, {PARTITIONS}, {at}, {id})")
                        });
                        (*name, tests.fold("false".to_owned(), |all, test| all + &test))
                    }
                    _ => (*name, "true".into()),
                };
                format!("INSERT INTO {into} SELECT {id}{values} FROM generate_series(1, 6) n WHERE {fits}")
            }
        }
    }

    fn next_transaction(&mut self) -> String {
        let statements: Vec<_> = (0..=self.random.below(3)).map(|_| self.next_statement()).collect();
        format!("BEGIN; {}; COMMIT;\n", statements.join("; "))
    }

    fn assert_copied(&self, pipeline: &Pipeline) {
        assert_eq!(TABLES.iter().filter(|table| pipeline.target.has_table(table)).count(), self.tables.len());
        for Table { name, shape, .. } in &self.tables {
            let Shape::Parent(child) = shape else {
                pipeline.assert_equal(&[name]);
                continue;
            };
            // The replicas do not inherit from each other.
            let own_rows = format!("SELECT * FROM ONLY {name} ORDER BY id");
            assert_eq!(pipeline.target.rows(&own_rows), pipeline.source.rows(&own_rows), "{name}");
            pipeline.assert_equal(&[child]);
        }
    }
}

fn bounds(remainder: usize) -> String {
    format!("FOR VALUES WITH (MODULUS {PARTITIONS}, REMAINDER {remainder})")
}

fn assert_ends_equal(pipeline: Pipeline, publishes_columns: bool) {
    pipeline.set_text("sink.on_drop", "drop");
    pipeline.catch_up();
    let mut application =
        Application { random: Random::seeded(), tables: Vec::new(), statements: 0, publishes_columns };
    for round in 0..6 {
        let processes = if round % 2 == 0 { pipeline.spawn_stages() } else { Vec::new() };
        for _ in 0..12 {
            let sql = application.next_transaction();
            eprint!("{sql}");
            pipeline.source.run(&sql);
            pause(application.random.below(250) * u64::from(!processes.is_empty()));
        }
        processes.into_iter().for_each(Process::kill);
        if round % 3 != 0 {
            eprintln!("-- catching up");
            pipeline.catch_up();
            application.assert_copied(&pipeline);
        }
    }
}

const ANCHOR: &str = "CREATE TABLE anchor (id int PRIMARY KEY)";

#[test]
fn with_the_event_trigger() {
    assert_ends_equal(Role::Superuser.going(Way::Batch, ANCHOR), false);
}

#[test]
#[ignore = "scripts/test --all"]
fn with_the_event_trigger_in_transactional_mode() {
    assert_ends_equal(Role::Superuser.going(Way::Transactional, ANCHOR), false);
}

#[test]
#[ignore = "scripts/test --all"]
fn with_the_event_trigger_beside_column_lists() {
    let pipeline = Role::Superuser.on(Postgres::newest(), Way::Direct, ANCHOR);
    pipeline.set(r#"sink.write = ["replica"]"#);
    assert_ends_equal(pipeline, true);
}

#[test]
#[ignore = "scripts/test --all"]
fn by_polling() {
    assert_ends_equal(Role::Owner.going(Way::Batch, ANCHOR), false);
}

#[test]
#[ignore = "scripts/test --all"]
fn by_polling_without_kafka() {
    assert_ends_equal(Role::Owner.going(Way::Direct, ANCHOR), false);
}

#[test]
fn by_triggers() {
    let pipeline = Role::Owner.going(Way::Direct, ANCHOR);
    pipeline.set_text("source.capture", "triggers");
    assert_ends_equal(pipeline, false);
}
