//! Random DDL, rows and restarts on MariaDB, MySQL and SQLite sources.
//!
//! Each statement is first tried on a twin of the source that txtrail does not know. One that the twin takes must
//! succeed on the source too, and the replicas must end equal.

mod mysql;
mod sqlite;

use super::Product;
use crate::harness::{Database, Pipeline, Process, Random, Way, create_user, pause};

/// Few names, so that they are dropped and used again.
const TABLES: [&str; 4] = ["ash", "elm", "fir", "oak"];
const COLUMNS: [&str; 4] = ["p", "q", "r", "s"];
/// These are there from the start, and a foreign key links them.
const FAMILY: [&str; 2] = ["parent", "child"];

enum Statement {
    Plain(String),
    /// With triggers, this goes through `txtrail alter`, as the documentation asks.
    Alter(String),
}

/// The table that the next statements are about.
struct Table {
    name: &'static str,
    /// Beside `id`. None if the table does not exist.
    columns: Option<Vec<String>>,
}

/// Makes statements that belong together. They end at the first that the twin refuses.
type Generator = fn(&mut Random, &Table) -> Vec<Statement>;

struct Application {
    pipeline: Pipeline,
    twin: Database,
    uses_triggers: bool,
}

impl Application {
    /// False if the twin refuses it.
    fn run(&self, statement: &Statement) -> bool {
        let (Statement::Plain(sql) | Statement::Alter(sql)) = statement;
        if self.twin.try_rows(sql).is_err() {
            return false;
        }
        eprintln!("{sql};");
        match statement {
            // Arguments are split at spaces, and a comment parts words as well.
            Statement::Alter(_) if self.uses_triggers => {
                self.pipeline.txtrail(&format!("alter {}", sql.replace(' ', "/**/"))).succeeds();
            }
            _ => self.pipeline.source.run(sql),
        }
        true
    }

    fn table(&self, name: &'static str) -> Table {
        let mut columns = self.twin.column_names(name);
        let exists = !columns.is_empty();
        columns.retain(|column| column != "id");
        Table { name, columns: exists.then_some(columns) }
    }

    fn assert_equal(&self) {
        eprintln!("-- catching up");
        self.pipeline.catch_up();
        for name in TABLES.into_iter().chain(FAMILY) {
            match self.table(name).columns {
                Some(_) => self.pipeline.assert_equal(&[name]),
                None => assert!(!self.pipeline.target.has_table(name), "{name} is gone from the source"),
            }
        }
        // With triggers, changes may come between a statement that fires none and the reload for it.
        assert!(self.uses_triggers || self.pipeline.events("repair") == 0, "the sink had to repair a row");
    }
}

/// `grants` are all that the source's user has; `*` is the source's database.
fn assert_ends_equal(product: Product, capture: &str, grants: &[&str]) {
    let (family, generator): (_, Generator) = match product {
        Product::Sqlite => (sqlite::FAMILY, sqlite::statements),
        _ => (mysql::FAMILY, mysql::statements),
    };
    let pipeline = Pipeline::between(product.database(family), product.database(""), Way::Direct);
    if !grants.is_empty() {
        pipeline.set_text("source.url", &create_user(&pipeline.source, grants).url());
    }
    pipeline.set_text("source.capture", capture);
    pipeline.set_text("sink.on_drop", "drop");
    pipeline.catch_up();
    let application = Application { pipeline, twin: product.database(family), uses_triggers: capture == "triggers" };
    let (mut random, mut taken) = (Random::seeded(), 0);
    for round in 0..6 {
        let mut processes = if round % 2 == 0 { application.pipeline.spawn_stages() } else { Vec::new() };
        for _ in 0..20 {
            let table = application.table(random.pick(&TABLES));
            taken += generator(&mut random, &table).iter().take_while(|it| application.run(it)).count();
            pause(random.below(100) * u64::from(!processes.is_empty()));
        }
        processes.iter_mut().for_each(|process| assert!(process.is_running(), "{}", process.log()));
        processes.into_iter().for_each(Process::kill);
        if round % 3 != 0 {
            application.assert_equal();
        }
    }
    assert!(taken > 80, "the twin took only {taken} statements");
}

const FOR_THE_BINLOG: &[&str] = &["REPLICATION SLAVE, REPLICATION CLIENT ON *.*", "SELECT, LOCK TABLES ON *"];
const FOR_TRIGGERS: &[&str] = &[
    "PROCESS, SUPER ON *.*",
    "SELECT, TRIGGER, LOCK TABLES, ALTER, CREATE, INSERT, UPDATE, DELETE, CREATE ROUTINE, EXECUTE ON *",
];

#[test]
fn from_mariadbs_binlog() {
    assert_ends_equal(Product::MariaDb, "log", FOR_THE_BINLOG);
}

#[test]
#[ignore = "scripts/test --all"]
fn from_mysqls_binlog() {
    assert_ends_equal(Product::Oracle, "log", FOR_THE_BINLOG);
}

#[test]
#[ignore = "scripts/test --all"]
fn from_mariadb_by_triggers() {
    assert_ends_equal(Product::MariaDb, "triggers", FOR_TRIGGERS);
}

#[test]
#[ignore = "scripts/test --all"]
fn from_mysql_by_triggers() {
    assert_ends_equal(Product::Oracle, "triggers", FOR_TRIGGERS);
}

#[test]
#[ignore = "scripts/test --all"]
fn from_sqlite() {
    assert_ends_equal(Product::Sqlite, "triggers", &[]);
}
