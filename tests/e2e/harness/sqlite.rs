//! SQLite files, read and written by the system's `sqlite3` rather than by the library in txtrail.

use std::path::PathBuf;
use std::process::Command;

use super::database::{Database, Dialect, Engine};
use super::servers::{scratch_path, unique_name};

pub struct Sqlite {
    name: String,
    file: PathBuf,
}

impl Sqlite {
    /// With no SQL, the file does not exist yet.
    #[track_caller]
    pub fn database(sql: &str) -> Database {
        let name = unique_name("db");
        let database = Database::new(Self { file: scratch_path(&format!("{name}.sqlite")), name });
        if !sql.is_empty() {
            database.run(sql);
        }
        database
    }
}

impl Engine for Sqlite {
    fn dialect(&self) -> Dialect {
        Dialect::Sqlite
    }

    fn name(&self) -> &str {
        &self.name
    }

    fn url(&self, _: Option<&str>) -> String {
        format!("sqlite:{}", self.file.display())
    }

    fn client(&self, _: Option<&str>) -> Command {
        let mut client = Command::new("sqlite3");
        client.args(["-batch", "-bail", "-init", "/dev/null", "-nullvalue", "NULL", "-cmd", ".timeout 60000"]);
        client.arg(&self.file);
        client
    }

    fn dumper(&self) -> Command {
        let mut dumper = self.client(None);
        dumper.arg(".dump");
        dumper
    }

    fn columns_query(&self, table: &str) -> String {
        let table = table.trim_matches('"').replace("\"\"", "\"").replace('\'', "''");
        format!("SELECT name, type FROM pragma_table_info('{table}')")
    }

    fn hex_of(&self, column: &str, _: &str) -> String {
        let column = format!("\"{}\"", column.replace('"', "\"\""));
        // A real's own text has only 15 digits.
        format!(
            "CASE typeof({column}) WHEN 'null' THEN NULL WHEN 'real' THEN hex(quote({column})) ELSE hex({column}) END"
        )
    }
}
