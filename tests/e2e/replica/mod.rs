//! The replica ends equal to the source.

mod existing_tables;
mod keys;
mod large_values;
mod names;
mod selection;
mod transactions;
mod values;
