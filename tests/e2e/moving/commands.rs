//! `wait`, `schema apply`, `schema diff`, `init --migrate`, and what `check` says of a move.
