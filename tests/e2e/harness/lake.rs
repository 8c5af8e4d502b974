//! Iceberg lakes as targets. Their tables are read by pyiceberg, and queried in DuckDB's SQL; see `read_iceberg.py`.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::path::{Path, PathBuf};
use std::process::{Child, ChildStdout, Command, Stdio};
use std::sync::{LazyLock, Mutex, PoisonError};

use serde_json::{Value, json};

use super::S3;
use super::database::{Database, Dialect, Engine};
use super::servers::{Server, output_of, python, scratch_path, servers, unique_name};

pub struct Lake {
    name: String,
    url: String,
    /// How the reader finds the catalog.
    catalog: Value,
}

/// Apache's REST catalog, of a test's own. `scripts/servers` lists its logins and its switches.
pub struct RestCatalog {
    pub server: Server,
    address: String,
    s3_endpoint: Option<String>,
}

impl Lake {
    /// A folder that does not exist yet.
    pub fn folder() -> Database {
        Self::at(&scratch_path(&unique_name("lake")))
    }

    pub fn at(folder: &Path) -> Database {
        let url = format!("iceberg:{}", folder.display());
        Database::new(Self { name: unique_name("lake"), url, catalog: json!({ "folder": folder }) })
    }

    /// The folder of a lake that is one.
    pub fn path(lake: &Database) -> PathBuf {
        lake.url().strip_prefix("iceberg:").expect("a lake in a folder").into()
    }
}

impl RestCatalog {
    pub const TOKEN: &str = "catalog-token";
    pub const CREDENTIAL: &str = "txtrail:catalog+secret";

    /// Its files are in that server, or else on disk.
    pub fn start(s3: Option<&S3>) -> Self {
        let folder = scratch_path(&unique_name("iceberg"));
        let port = output_of(servers("iceberg", &folder).args(s3.map(|s3| &s3.server.folder)));
        let s3_endpoint = s3.map(|s3| s3.endpoint.clone());
        Self { server: Server { folder }, address: format!("127.0.0.1:{port}"), s3_endpoint }
    }

    pub fn switch(&self, name: &str, is_on: bool) {
        let file = self.server.folder.join(name);
        if is_on { fs::write(file, "") } else { fs::remove_file(file) }.unwrap();
    }

    /// Counts the requests since its start whose line, such as `POST /v1/oauth/tokens 200`, has this text.
    pub fn requests(&self, text: &str) -> usize {
        fs::read_to_string(self.server.folder.join("log")).unwrap().lines().filter(|it| it.contains(text)).count()
    }

    /// A sink's URL, with parameters such as `&token=x` at its end.
    ///
    /// For S3 it has an endpoint and a key, so that no client looks beyond this machine. The key is wrong, and the
    /// one that the catalog vends must take its place.
    pub fn url(&self, parameters: &str) -> String {
        let s3 = self.s3_endpoint.iter();
        let s3 = s3.map(|it| format!("&s3.endpoint={it}&s3.access-key-id=txtrail&s3.secret-access-key=wrong-secret"));
        format!("iceberg+http://{}?warehouse=lake{}{parameters}", self.address, String::from_iter(s3))
    }

    pub fn lake(&self) -> Database {
        let mut rest = json!({ "uri": format!("http://{}", self.address), "warehouse": "lake", "token": Self::TOKEN });
        if let Some(endpoint) = &self.s3_endpoint {
            let keys = [("access-key-id", "txtrail"), ("secret-access-key", S3::SECRET)];
            for (name, value) in keys.into_iter().chain([("endpoint", &**endpoint), ("region", "us-east-1")]) {
                rest[format!("s3.{name}")] = value.into();
            }
        }
        let url = self.url(&format!("&token={}", Self::TOKEN));
        Database::new(Lake { name: unique_name("lake"), url, catalog: json!({ "rest": rest }) })
    }
}

impl Engine for Lake {
    /// DuckDB's SQL is close to it, and txtrail's own tables have the same names.
    fn dialect(&self) -> Dialect {
        Dialect::Postgres
    }

    fn name(&self) -> &str {
        &self.name
    }

    fn url(&self, _: Option<&str>) -> String {
        self.url.clone()
    }

    fn client(&self, _: Option<&str>) -> Command {
        panic!("a lake has no transactions to hold open")
    }

    /// All tests share one reader, which ends with its standard input.
    fn answer(&self, sql: &str) -> Option<Result<Vec<String>, String>> {
        static READER: LazyLock<Mutex<(Child, BufReader<ChildStdout>)>> = LazyLock::new(|| {
            let mut command = python("read_iceberg.py");
            command.env("AWS_EC2_METADATA_DISABLED", "true").stdin(Stdio::piped()).stdout(Stdio::piped());
            let mut child = command.spawn().unwrap();
            let output = BufReader::new(child.stdout.take().unwrap());
            Mutex::new((child, output))
        });
        let (mut request, mut line) = (self.catalog.clone(), String::new());
        request["sql"] = sql.into();
        let mut reader = READER.lock().unwrap_or_else(PoisonError::into_inner);
        reader.0.stdin.as_mut().unwrap().write_all(format!("{request}\n").as_bytes()).unwrap();
        reader.1.read_line(&mut line).unwrap();
        let mut answer: Value = serde_json::from_str(&line).expect("the lake's reader answers");
        Some(match answer["error"].as_str() {
            Some(error) => Err(error.into()),
            None => Ok(serde_json::from_value(answer["rows"].take()).unwrap()),
        })
    }

    fn dumper(&self) -> Command {
        panic!("a lake has no dump")
    }

    /// The types are Iceberg's.
    fn columns_query(&self, table: &str) -> String {
        let columns = match (table.strip_suffix('"'), table.rsplit_once('.')) {
            (Some(open), _) => format!("{open}$columns\""),
            (None, Some((schema, name))) => format!("{schema}.\"{name}$columns\""),
            (None, None) => format!("\"{table}$columns\""),
        };
        format!("SELECT name, type FROM {columns}")
    }

    fn hex_of(&self, column: &str, data_type: &str) -> String {
        let column = format!("\"{}\"", column.replace('"', "\"\""));
        match data_type {
            "binary" => format!("hex({column})"),
            "boolean" => format!("hex(left({column}::text, 1))"),
            // As PostgreSQL writes an array, if no element needs quotes.
            _ if data_type.starts_with("list") => {
                let elements = format!("[coalesce(it::text, 'NULL') FOR it IN {column}]");
                format!("hex('{{' || array_to_string({elements}, ',') || '}}')")
            }
            _ => format!("hex({column}::text)"),
        }
    }
}
