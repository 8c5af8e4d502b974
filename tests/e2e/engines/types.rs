//! Each type becomes what `docs/databases.md` says, and each value arrives exactly or is refused by name.

use super::extremes::{Extremes, MARIADB_ONLY, MYSQL, POSTGRES, SQLITE};
use super::{DOCUMENT, Product, Route, test_routes};
use crate::harness::{Pipeline, Random};

/// Odd values have keys from here on, which no message holds by chance.
const FIRST_ODD_KEY: usize = 860_200;

test_routes!(values_arrive_exactly_or_are_refused_by_name {
    postgres_to_mariadb: Postgres => MariaDb, "batch";
    postgres_to_oracle: Postgres => Oracle, "batch";
    postgres_to_sqlite: Postgres => Sqlite, "batch";
    mariadb_to_postgres: MariaDb => Postgres, "batch";
    mariadb_to_mariadb: MariaDb => MariaDb, "batch";
    #[ignore = "scripts/test --all"]
    mariadb_to_oracle: MariaDb => Oracle, "transactional";
    mariadb_to_sqlite: MariaDb => Sqlite, "transactional";
    oracle_to_postgres: Oracle => Postgres, "transactional";
    #[ignore = "scripts/test --all"]
    oracle_to_mariadb: Oracle => MariaDb, "transactional";
    #[ignore = "scripts/test --all"]
    oracle_to_oracle: Oracle => Oracle, "batch";
    #[ignore = "scripts/test --all"]
    oracle_to_sqlite: Oracle => Sqlite, "batch";
    sqlite_to_postgres: Sqlite => Postgres, "batch";
    sqlite_to_mariadb: Sqlite => MariaDb, "transactional";
    #[ignore = "scripts/test --all"]
    sqlite_to_oracle: Sqlite => Oracle, "batch";
    sqlite_to_sqlite: Sqlite => Sqlite, "batch";
});
fn values_arrive_exactly_or_are_refused_by_name(route: Route) {
    let (mut random, sample) = (Random::seeded(), Sample::of(route.source));
    let pipeline = route.pipeline(&sample.schema());
    // A change that the history refuses would be kept from the replica too.
    pipeline.set(r#"sink.write = ["replica"]"#);
    pipeline.set_text("sink.on_error", "park");
    pipeline.replicate(&(sample.insert_common(0..10, &mut random) + &sample.create_odd_tables()));
    assert_documented(&pipeline, route, &sample);
    pipeline.assert_equal(&["keyed", "keyless"]);

    // Few rows and many take different paths, and with no key every value must find its row.
    pipeline.replicate(&(sample.insert_common(10..50, &mut random) + &sample.insert_odd()));
    pipeline.source.run("UPDATE keyed SET id = -id WHERE id < 3; UPDATE keyless SET id = -id WHERE id < 45");
    pipeline.replicate("DELETE FROM keyless WHERE id BETWEEN -40 AND -5");

    for (key, column, value) in sample.odd() {
        let what = format!("{value} in {column}");
        assert_loaded_or_suspended(&pipeline, key, &column, &what);
        forget_if_parked(&pipeline, key, &column, &what);
    }
    pipeline.assert_equal(&["keyed", "keyless"]);
    assert_eq!(pipeline.events("repair"), 0);
    assert_eq!(pipeline.differences("--table keyed --table keyless"), [""; 0]);
    assert_reloaded_and_recorded(&pipeline, &sample, &mut random);
}

/// A reload applies a difference, so it compares each type too.
fn assert_reloaded_and_recorded(pipeline: &Pipeline, sample: &Sample, random: &mut Random) {
    pipeline.set(r#"sink.write = ["replica", "ct"]"#);
    pipeline.set(r#"sink.tables = ["keyless"]"#);
    pipeline.target.run(&format!("UPDATE keyless SET {} = NULL", column(random.index(&sample.types))));
    pipeline.txtrail("reload keyless").succeeds();
    pipeline.replicate(&sample.insert_common(50..60, random));

    let columns = pipeline.source.column_names("keyless").join(", ");
    pipeline.source.run("CREATE VIEW recent AS SELECT * FROM keyless WHERE id >= 50");
    pipeline.target.run(&format!("CREATE VIEW recent AS SELECT {columns} FROM keyless__ct"));
    pipeline.assert_equal(&["keyless", "recent"]);
}

/// A column for each type of one source.
struct Sample {
    types: Vec<&'static Extremes>,
    /// Begins each script.
    settings: &'static str,
    source: Product,
}

fn column(place: usize) -> String {
    format!("column_{place:02}")
}

impl Sample {
    fn of(source: Product) -> Self {
        let lenient = "SET sql_mode = 'STRICT_ALL_TABLES,ALLOW_INVALID_DATES';";
        let (types, settings) = match source {
            Product::Postgres => (POSTGRES.iter().collect(), ""),
            Product::MariaDb => (MYSQL.iter().chain(MARIADB_ONLY).collect(), lenient),
            Product::Oracle => (MYSQL.iter().collect(), lenient),
            Product::Sqlite => (SQLITE.iter().collect(), ""),
        };
        Self { types, settings, source }
    }

    fn schema(&self) -> String {
        let columns =
            self.types.iter().enumerate().map(|(place, it)| format!(", {} {} NULL", column(place), it.data_type));
        let columns: String = columns.collect();
        let mood = if self.source == Product::Postgres { "CREATE TYPE mood AS ENUM ('sad', 'SAD', '');" } else { "" };
        format!("{mood} CREATE TABLE keyed (id int PRIMARY KEY {columns}); CREATE TABLE keyless (id int {columns});")
    }

    /// Each column goes round its values and NULL, from a random start.
    fn insert_common(&self, keys: std::ops::Range<usize>, random: &mut Random) -> String {
        let starts: Vec<_> = self.types.iter().map(|it| random.index(it.common)).collect();
        let insert = |key| {
            let value = |(it, start): (&&Extremes, &usize)| {
                *it.common.get((start + key) % (it.common.len() + 1)).unwrap_or(&"NULL")
            };
            let values = self.types.iter().zip(&starts).map(value).collect::<Vec<_>>().join(", ");
            format!("INSERT INTO keyed VALUES ({key}, {values}); INSERT INTO keyless VALUES ({key}, {values});")
        };
        format!("{} BEGIN; {} COMMIT;", self.settings, keys.map(insert).collect::<String>())
    }

    /// The key, column and text of each odd value.
    fn odd(&self) -> impl Iterator<Item = (usize, String, &'static str)> {
        let values = self.types.iter().enumerate().flat_map(|(place, it)| it.odd.iter().map(move |odd| (place, *odd)));
        (FIRST_ODD_KEY..).zip(values).map(|(key, (place, value))| (key, column(place), value))
    }

    /// A table each, since a refused load suspends its table.
    fn create_odd_tables(&self) -> String {
        let create = |(key, column, value)| {
            let table = odd_table(key);
            let keyed = match self.source {
                Product::Sqlite => String::new(),
                _ => format!("ALTER TABLE {table} ADD PRIMARY KEY (id);"),
            };
            format!(
                "CREATE TABLE {table} AS SELECT id, {column} FROM keyed LIMIT 0;
                 {keyed} INSERT INTO {table} VALUES ({key}, {value});"
            )
        };
        self.odd().map(create).collect()
    }

    fn insert_odd(&self) -> String {
        let insert = |(key, column, value)| format!("INSERT INTO keyed (id, {column}) VALUES ({key}, {value});");
        self.odd().map(insert).collect()
    }
}

fn odd_table(key: usize) -> String {
    format!("odd_{:02}", key - FIRST_ODD_KEY)
}

fn assert_loaded_or_suspended(pipeline: &Pipeline, key: usize, column: &str, what: &str) {
    let (table, events) = (odd_table(key), pipeline.target.own_table("events"));
    let suspension = format!("SELECT detail FROM {events} WHERE kind = 'suspend' AND table_name LIKE '%{table}'");
    let error = pipeline.target.rows(&suspension).concat();
    if error.is_empty() {
        pipeline.assert_equal(&[&table]);
    } else {
        assert!([&table, column, &key.to_string()].iter().all(|it| error.contains(it)), "loading {what}: {error}");
    }
}

/// Takes a row that was refused by name out of the source, so that what is left must be equal.
fn forget_if_parked(pipeline: &Pipeline, key: usize, column: &str, what: &str) {
    let events = pipeline.target.own_table("events");
    let parking = format!("SELECT table_name, detail FROM {events} WHERE kind = 'park' AND detail LIKE '%{key}%'");
    let error = pipeline.target.rows(&parking).concat();
    if !error.is_empty() {
        assert!(error.contains("keyed") && error.contains(column), "streaming {what}: {error}");
        pipeline.source.run(&format!("DELETE FROM keyed WHERE id = {key}"));
    }
}

/// The document's rows are `| source | type | PostgreSQL | MySQL | MariaDB | SQLite |`.
fn assert_documented(pipeline: &Pipeline, route: Route, sample: &Sample) {
    let sources: &[&str] = match route.source {
        Product::Postgres => &["PostgreSQL"],
        Product::MariaDb => &["MySQL, MariaDB", "MariaDB"],
        Product::Oracle => &["MySQL, MariaDB", "MySQL"],
        Product::Sqlite => &["SQLite"],
    };
    let targets = [Product::Postgres, Product::Oracle, Product::MariaDb, Product::Sqlite];
    let place = 3 + targets.iter().position(|it| *it == route.target).unwrap();
    let rows =
        DOCUMENT.lines().map(|line| line.split('|').map(|cell| cell.trim_matches([' ', '`'])).collect::<Vec<_>>());
    let rows = rows.filter(|cells| cells.len() == 8 && sources.contains(&cells[1]));
    let mut documented: Vec<_> = rows.map(|cells| format!("{} -> {}", cells[2], cells[place])).collect();

    let columns = pipeline.target.columns("keyed");
    let made = sample.types.iter().zip(&columns[1..]);
    let mut made: Vec<_> = made.map(|(it, made)| format!("{} -> {}", it.data_type, short_type(made))).collect();
    documented.sort();
    made.sort();
    assert_eq!(made, documented);
}

/// Of `name|type`, as people write it: MariaDB gives integers a display width, and PostgreSQL's names are long.
fn short_type(column: &str) -> String {
    let data_type = column.split_once('|').unwrap().1;
    match data_type.split_once('(').and_then(|(name, rest)| Some((name, rest.split_once(')')?))) {
        Some((name, (_, rest))) if name.ends_with("int") || name == "year" => format!("{name}{rest}"),
        Some(("timestamp", (digits, " with time zone"))) => format!("timestamptz({digits})"),
        _ => data_type
            .replace(" without time zone", "")
            .replace("character varying", "varchar")
            .replace("character", "char"),
    }
}
