//! Random DDL, rows and restarts end in equal tables.

use super::Role;
use crate::harness::{Process, Random, Way, pause};

/// Few names, so that they are dropped and used again.
const TABLES: [&str; 4] = ["ash", "elm", "fir", "oak"];
const COLUMNS: [&str; 4] = ["p", "q", "r", "s"];
/// Each holds every number that a test writes, and casts to the others.
const TYPES: [&str; 5] = ["int", "bigint", "numeric", "text", "varchar(20)"];

/// Beside these columns a table has `id`, which is unique even while it is not the key.
struct Table {
    name: &'static str,
    columns: Vec<&'static str>,
    constraint: Option<String>,
}

struct Application {
    random: Random,
    tables: Vec<Table>,
    statements: u64,
}

impl Application {
    fn next_statement(&mut self) -> String {
        self.statements += 1;
        let name = self.random.pick(&TABLES);
        let Some(index) = self.tables.iter().position(|table| table.name == name) else {
            return self.create_or_rename(name);
        };
        match self.random.below(20) {
            0 => format!("DROP TABLE {}", self.tables.remove(index).name),
            1 => format!("TRUNCATE {name}"),
            2..=8 => format!("ALTER TABLE {name} {}", self.alteration(index)),
            _ => self.row_change(index),
        }
    }

    fn create_or_rename(&mut self, name: &'static str) -> String {
        if !self.tables.is_empty() && self.random.below(3) == 0 {
            let index = self.random.index(&self.tables);
            return format!("ALTER TABLE {} RENAME TO {name}", std::mem::replace(&mut self.tables[index].name, name));
        }
        let key = format!("key_{}", self.statements);
        self.tables.push(Table { name, columns: vec!["p"], constraint: Some(key.clone()) });
        format!("CREATE TABLE {name} (id int CONSTRAINT {key} PRIMARY KEY, p int); INSERT INTO {name} VALUES (0, 0)")
    }

    fn alteration(&mut self, index: usize) -> String {
        let (random, table) = (&mut self.random, &mut self.tables[index]);
        let (column, kind) = (random.pick(&COLUMNS), random.pick(&TYPES));
        match (table.columns.iter().position(|it| *it == column), random.below(6)) {
            (_, 0) => match table.constraint.take() {
                Some(key) => format!("DROP CONSTRAINT {key}"),
                None => {
                    let key = table.constraint.insert(format!("key_{}", self.statements));
                    format!("ADD CONSTRAINT {key} PRIMARY KEY (id)")
                }
            },
            (Some(place), 1 | 2) => format!("DROP {}", table.columns.remove(place)),
            (Some(_), _) => format!("ALTER {column} TYPE {kind} USING {column}::int + {}", random.below(2)),
            (None, 1 | 2) if !table.columns.is_empty() => {
                let place = random.index(&table.columns);
                format!("RENAME {} TO {column}", std::mem::replace(&mut table.columns[place], column))
            }
            (None, _) => {
                table.columns.push(column);
                format!("ADD {column} {kind} {}", random.pick(&["", "DEFAULT 7", "DEFAULT (random() * 99)::int"]))
            }
        }
    }

    fn row_change(&mut self, index: usize) -> String {
        let (Table { name, columns, .. }, value) = (&self.tables[index], self.random.below(1000));
        match self.random.below(5) {
            0 => format!("DELETE FROM {name} WHERE id % 7 = {value} % 7"),
            1 | 2 if !columns.is_empty() => {
                format!("UPDATE {name} SET {} = {value} WHERE id % 2 = {value} % 2", self.random.pick(columns))
            }
            _ => {
                let values = format!(", {value} + n").repeat(columns.len());
                format!("INSERT INTO {name} SELECT {}0 + n{values} FROM generate_series(1, 4) n", self.statements)
            }
        }
    }

    fn next_transaction(&mut self) -> String {
        let statements: Vec<_> = (0..=self.random.below(3)).map(|_| self.next_statement()).collect();
        format!("BEGIN; {}; COMMIT;\n", statements.join("; "))
    }
}

fn assert_ends_equal(role: Role, way: Way) {
    let pipeline = role.going(way, "CREATE TABLE anchor (id int PRIMARY KEY)");
    pipeline.set_text("sink.on_drop", "drop");
    pipeline.catch_up();
    let mut application = Application { random: Random::seeded(), tables: Vec::new(), statements: 0 };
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
            let mut copied = TABLES.to_vec();
            copied.retain(|table| pipeline.target.has_table(table));
            pipeline.assert_equal(&copied);
            assert_eq!(copied.len(), application.tables.len());
        }
    }
}

#[test]
fn with_the_event_trigger() {
    assert_ends_equal(Role::Superuser, Way::Batch);
}

#[test]
fn with_the_event_trigger_in_transactional_mode() {
    assert_ends_equal(Role::Superuser, Way::Transactional);
}

#[test]
fn by_polling() {
    assert_ends_equal(Role::Owner, Way::Batch);
}

#[test]
fn by_polling_without_kafka() {
    assert_ends_equal(Role::Owner, Way::Direct);
}
