//! Tables in a real catalog in a folder.

mod files;
mod foreign;
mod growth;
mod lake;
mod model;
