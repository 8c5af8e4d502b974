//! What the tests are written with. Only `postgres` knows an engine: another one joins by
//! implementing [`database::Engine`], and its databases go to [`Pipeline::between`].

mod background;
mod bank;
mod database;
mod kafka;
mod pipeline;
mod postgres;
mod process;
mod random;
mod servers;
mod settings;

pub use background::{Background, pause, wait_until};
pub use bank::Bank;
pub use database::{Database, PASSWORD};
pub use kafka::Kafka;
pub use pipeline::{Pipeline, Way};
pub use postgres::{Postgres, create_role};
pub use process::Process;
pub use random::Random;
pub use servers::output_of;

/// Makes three tests of a function that takes a [`Way`].
macro_rules! test_each_way {
    ($function:ident) => {
        mod $function {
            use crate::harness::Way;

            #[test]
            fn batch() {
                super::$function(Way::Batch);
            }

            #[test]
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
