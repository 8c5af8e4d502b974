//! Tests written once, and run between engines. Each picks pairs that cover every source and target, not all pairs.

mod access;
mod changes;
mod column_names;
mod column_rules;
mod crashes;
mod dependencies;
mod extremes;
mod keyless;
mod large_rows;
mod looking;
mod loops;
mod not_null;
mod parked_history;
mod parking;
mod random;
mod refused_steps;
mod renamed_columns;
mod schema;
mod several_sinks;
mod shapes;
mod two_sources;
mod types;
mod verify;

use std::sync::Arc;

use crate::harness::{Database, Dialect, Flavor, MySql, Pipeline, Postgres, Server, Sqlite, Way, create_user};

const DOCUMENT: &str = include_str!("../../../docs/databases.md");

#[derive(Clone, Copy, Debug, PartialEq)]
enum Product {
    Postgres,
    MariaDb,
    Oracle,
    Sqlite,
}

impl Product {
    /// On the shared server.
    #[track_caller]
    fn database(self, sql: &str) -> Database {
        match self {
            Self::Postgres => Postgres::shared().database(sql),
            Self::MariaDb => MySql::mariadb().database(sql),
            Self::Oracle => MySql::oracle().database(sql),
            Self::Sqlite => Sqlite::database(sql),
        }
    }

    /// An empty database, on a server that may crash.
    fn on_its_own_server(self) -> (Database, Option<Arc<Server>>) {
        let mysql = |flavor| {
            let mysql = MySql::start(flavor, &[]);
            (mysql.database(""), Some(mysql.server))
        };
        match self {
            Self::Postgres => {
                let postgres = Postgres::start(&["wal_sender_timeout=5s"]);
                (postgres.database(""), Some(postgres.server))
            }
            Self::MariaDb => mysql(Flavor::MariaDb),
            Self::Oracle => mysql(Flavor::Oracle),
            Self::Sqlite => (Sqlite::database(""), None),
        }
    }
}

#[derive(Clone, Copy)]
struct Route {
    source: Product,
    target: Product,
    /// The sink's.
    mode: &'static str,
}

impl Route {
    /// Without Kafka, and with the SQL run on the source. On MySQL the sink has only the documented privileges.
    #[track_caller]
    fn pipeline(self, sql: &str) -> Pipeline {
        let pipeline = self.between(self.source.database(sql), self.target.database(""), Way::Direct);
        if pipeline.target.dialect() == Dialect::MySql {
            let privileges = DOCUMENT.lines().find_map(|line| line.strip_prefix("GRANT ")?.split(" ON ").next());
            let grant = format!("{} ON {}.*", privileges.unwrap(), pipeline.target.name());
            pipeline.set_text("sink.url", &create_user(&pipeline.target, &[&grant]).url());
        }
        pipeline
    }

    fn between(self, source: Database, target: Database, way: Way) -> Pipeline {
        let pipeline = Pipeline::between(source, target, way);
        pipeline.set_text("sink.mode", self.mode);
        pipeline
    }
}

/// Makes a test for each `name: Source => Target, "mode";` of a function that takes a [`Route`].
macro_rules! test_routes {
    ($function:ident { $($(#[$attribute:meta])? $name:ident: $source:ident => $target:ident, $mode:literal;)* }) => {
        mod $function {
            use crate::engines::{Product, Route};
            $(
                #[test]
                $(#[$attribute])?
                fn $name() {
                    super::$function(Route { source: Product::$source, target: Product::$target, mode: $mode });
                }
            )*
        }
    };
}
use test_routes;
