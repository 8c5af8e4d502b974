//! Tables in a real catalog in a folder.

mod files;
mod growth;
mod lake;
mod model;
