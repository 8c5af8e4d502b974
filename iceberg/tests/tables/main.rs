//! Tables in a real catalog in a folder.
