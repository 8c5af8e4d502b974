//! Tables in a real catalog in a folder.

mod growth;
mod lake;
mod model;
