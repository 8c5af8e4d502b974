//! Change tables and ACD tables.

mod acd;
mod ct;

const BOOK: &str = "
    CREATE TABLE book (id int PRIMARY KEY, title text NOT NULL, copies int);
    INSERT INTO book VALUES (1, 'Emma', 4)";
