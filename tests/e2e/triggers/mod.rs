//! `capture = "triggers"`.
