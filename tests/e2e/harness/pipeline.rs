//! A source, a target, their configuration, and the command that runs between them.

use std::cell::RefCell;
use std::fs;
use std::path::PathBuf;

use super::process::{Outcome, Process};
use super::servers::{scratch_path, unique_name};
use super::settings::Settings;
use super::{Database, Dialect, Kafka, Lake, Postgres};

#[derive(Clone, Copy, PartialEq)]
pub enum Way {
    /// Through Kafka, with the default mode.
    Batch,
    /// Through Kafka, with `mode = "transactional"`.
    Transactional,
    /// `run`, without Kafka.
    Direct,
}

/// Its sink is named `main`, and writes the replica and both kinds of history.
pub struct Pipeline {
    pub name: String,
    pub source: Database,
    pub target: Database,
    pub folder: PathBuf,
    way: Way,
    settings: RefCell<Settings>,
}

impl Pipeline {
    /// On the shared servers, through Kafka, with the SQL run on the source. Nothing is started.
    #[track_caller]
    pub fn postgres(sql: &str) -> Self {
        Self::on(Postgres::shared(), Way::Batch, sql)
    }

    #[track_caller]
    pub fn going(way: Way, sql: &str) -> Self {
        Self::on(Postgres::shared(), way, sql)
    }

    #[track_caller]
    pub fn on(postgres: &Postgres, way: Way, sql: &str) -> Self {
        Self::between(postgres.database(sql), postgres.database(""), way)
    }

    /// From PostgreSQL into a lake in a folder, without Kafka.
    #[track_caller]
    pub fn lake(sql: &str) -> Self {
        Self::between(Postgres::shared().database(sql), Lake::folder(), Way::Direct)
    }

    pub fn between(source: Database, target: Database, way: Way) -> Self {
        if (source.dialect(), target.dialect()) == (Dialect::MySql, Dialect::Postgres) && !target.is_lake() {
            // The tables arrive in a schema named for the source's database.
            target.run(&format!("ALTER DATABASE {} SET search_path = {}, public", target.name(), source.name()));
        }
        let name = unique_name("pipe");
        let folder = scratch_path(&name);
        fs::create_dir(&folder).unwrap();
        let pipeline = Self { name, source, target, folder, way, settings: RefCell::default() };
        pipeline.set_text("source.url", &pipeline.source.url());
        pipeline.set_text("sink.url", &pipeline.target.url());
        pipeline.set(r#"sink.write = ["replica", "ct", "acd"]"#);
        if pipeline.target.is_lake() {
            pipeline.set_text("sink.commit_interval", "200ms");
        }
        if way != Way::Direct {
            pipeline.set_text("kafka.brokers", &Kafka::shared().addresses);
        }
        if way == Way::Transactional {
            pipeline.set_text("sink.mode", "transactional");
        }
        pipeline
    }

    /// Sets a line of TOML, such as `sink.ct.user = true`; see [`Settings::set`].
    pub fn set(&self, line: &str) {
        self.settings.borrow_mut().set(line);
    }

    pub fn set_text(&self, key: &str, text: &str) {
        self.set(&format!("{key} = {text:?}"));
    }

    /// Takes `kafka`, or a sink, out of the configuration.
    pub fn remove_section(&self, section: &str) {
        self.settings.borrow_mut().remove(section);
    }

    /// Adds a sink that writes what `main` does, and returns its target.
    pub fn add_full_sink(&self, name: &str, target: Database) -> Database {
        self.set_text(&format!("{name}.url"), &target.url());
        self.set(&format!(r#"{name}.write = ["replica", "ct", "acd"]"#));
        if (self.source.dialect(), target.dialect()) == (Dialect::MySql, Dialect::Postgres) && !target.is_lake() {
            target.run(&format!("ALTER DATABASE {} SET search_path = {}, public", target.name(), self.source.name()));
        }
        target
    }

    /// Adds a sink with default settings and a new database, which it returns.
    pub fn add_sink(&self, name: &str) -> Database {
        let target = Postgres::shared().database("");
        self.set_text(&format!("{name}.url"), &target.url());
        target
    }

    pub fn configuration(&self) -> String {
        self.settings.borrow().render(&self.name)
    }

    pub fn log_topic(&self) -> String {
        format!("{}.log", self.name)
    }

    pub fn state_topic(&self) -> String {
        format!("{}.state", self.name)
    }

    pub fn slot(&self) -> String {
        format!("txtrail_{}", self.name)
    }

    pub fn spawn_with(&self, arguments: &str, environment: &[(&str, &str)]) -> Process {
        // Renamed into place, since a process started just before may be reading the file.
        let draft = self.folder.join("draft");
        fs::write(&draft, self.configuration()).unwrap();
        fs::rename(draft, self.folder.join("txtrail.toml")).unwrap();
        Process::spawn(&self.folder, arguments, environment)
    }

    pub fn spawn(&self, arguments: &str) -> Process {
        self.spawn_with(arguments, &[])
    }

    #[track_caller]
    pub fn txtrail(&self, arguments: &str) -> Outcome {
        self.spawn(arguments).wait()
    }

    /// The commands that together move rows from the source to every target.
    pub fn stages(&self) -> Vec<String> {
        if self.way == Way::Direct {
            return vec!["run".into()];
        }
        let sinks = self.settings.borrow().sinks().into_iter();
        let sinks = sinks.map(|name| format!("sink {name}"));
        ["produce".into()].into_iter().chain(sinks).collect()
    }

    pub fn spawn_stages(&self) -> Vec<Process> {
        self.stages().iter().map(|it| self.spawn(it)).collect()
    }

    /// Runs each stage until it has caught up. The outcome is the first failure's, if any.
    #[track_caller]
    pub fn try_catch_up(&self) -> Outcome {
        let mut last = None;
        for stage in self.stages() {
            let outcome = self.txtrail(&format!("{stage} --until-caught-up"));
            if !outcome.status.success() {
                return outcome;
            }
            last = Some(outcome);
        }
        last.expect("there is a stage")
    }

    #[track_caller]
    pub fn catch_up(&self) {
        self.try_catch_up().succeeds();
    }

    /// Does the first load, so that whatever follows is a change.
    #[track_caller]
    pub fn loaded(self) -> Self {
        self.catch_up();
        self
    }

    /// Runs the SQL on the source while txtrail is stopped, then catches up.
    #[track_caller]
    pub fn replicate(&self, sql: &str) {
        self.source.run(sql);
        self.catch_up();
    }

    #[track_caller]
    pub fn assert_equal(&self, tables: &[&str]) {
        for table in tables {
            self.target.assert_copy_of(&self.source, table);
        }
    }

    /// For a running pipeline whose source is at rest.
    #[track_caller]
    pub fn await_equal(&self, tables: &[&str]) {
        for table in tables {
            self.target.await_copy_of(&self.source, table);
        }
    }

    /// What `verify` finds with these arguments, as `orders missing 4711` or `orders unknown`.
    #[track_caller]
    pub fn differences(&self, arguments: &str) -> Vec<String> {
        let (outcome, mut found) = (self.txtrail(&format!("verify --json {arguments}")), Vec::new());
        let report: serde_json::Value = serde_json::from_str(&outcome.output).expect(&outcome.log);
        for table in report["tables"].as_array().unwrap() {
            let name = table["table"].as_str().unwrap().rsplit('.').next().unwrap();
            if table["outcome"] == "unknown" {
                eprintln!("{name}: {}", table["reason"]);
                found.push(format!("{name} unknown"));
            }
            for key in table["keys"].as_array().unwrap() {
                let values: Vec<_> =
                    key["values"].as_array().unwrap().iter().map(|it| it.as_str().unwrap_or("NULL")).collect();
                found.push(format!("{name} {} {}", key["fault"].as_str().unwrap(), values.join(",")));
            }
        }
        assert_eq!(outcome.status.code(), Some(i32::from(!found.is_empty())), "{}", outcome.log);
        found
    }

    /// How many events of this kind the target has recorded.
    #[track_caller]
    pub fn events(&self, kind: &str) -> u64 {
        let events = format!("{} WHERE kind = '{kind}'", self.target.own_table("events"));
        self.target.count(&events)
    }
}
