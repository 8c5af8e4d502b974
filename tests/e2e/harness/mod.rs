//! What the tests are written with. An engine joins by implementing [`database::Engine`], and its
//! databases go to [`Pipeline::between`].

mod background;
mod bank;
mod connect;
mod contents;
mod database;
mod distance;
mod http;
mod kafka;
mod lake;
mod mysql;
mod pipeline;
mod pooler;
mod postgres;
mod process;
mod prometheus;
mod random;
mod registry;
mod s3;
mod servers;
mod settings;
mod shop;
mod sqlite;

pub use background::{Background, pause, wait_until};
pub use bank::Bank;
pub use connect::Connect;
pub use database::{Database, Dialect, PASSWORD};
pub use distance::Distance;
pub use http::http_get;
pub use kafka::{Kafka, distinct_ids};
pub use lake::{Lake, RestCatalog};
pub use mysql::{Flavor, MySql, create_user};
pub use pipeline::{Pipeline, Way};
pub use pooler::Pooler;
pub use postgres::{Postgres, create_role};
pub use process::Process;
pub use prometheus::{Prometheus, promtool};
pub use random::Random;
pub use registry::{Gate, Registry};
pub use s3::S3;
pub use servers::{Server, installed, output_of, python, scratch_path, servers, unique_name};
pub use shop::Shop;
pub use sqlite::Sqlite;

/// Makes three tests of a function that takes a [`Way`]. That of `transactional` mode is left to `scripts/test --all`,
/// unless `always` follows the name.
macro_rules! test_each_way {
    ($function:ident) => {
        crate::harness::test_each_way!($function, always, #[ignore = "scripts/test --all"]);
    };
    ($function:ident, always $(, #[$attribute:meta])?) => {
        mod $function {
            use crate::harness::Way;

            #[test]
            fn batch() {
                super::$function(Way::Batch);
            }

            #[test]
            $(#[$attribute])?
            fn transactional() {
                super::$function(Way::Transactional);
            }

            #[test]
            fn direct() {
                super::$function(Way::Direct);
            }
        }
    };
}
pub(crate) use test_each_way;

/// Makes two tests of a function that takes a shared [`MySql`]. Oracle's server is the slower, so its test is left to
/// `scripts/test --all`, unless `always` follows the name.
macro_rules! test_each_flavor {
    ($function:ident) => {
        crate::harness::test_each_flavor!($function, always, #[ignore = "scripts/test --all"]);
    };
    ($function:ident, always $(, #[$attribute:meta])?) => {
        mod $function {
            use crate::harness::MySql;

            #[test]
            fn mariadb() {
                super::$function(MySql::mariadb());
            }

            #[test]
            $(#[$attribute])?
            fn oracle() {
                super::$function(MySql::oracle());
            }
        }
    };
}
pub(crate) use test_each_flavor;
