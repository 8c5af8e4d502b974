//! Many single-row statements, and commits between them, in one round trip.
//!
//! They run as a PL/pgSQL block, which plans each distinct statement once, and checks on the server
//! that a statement found its row before the transaction commits.

use std::rc::Rc;

use foldhash::HashMap;
use txtrail_runtime::postgres::MISMATCH_CODE;
use txtrail_runtime::{Error, ErrorKind, Result};
use txtrail_schemas::{Value, cells};

use super::sql;
use crate::target::{Action, Expect, Statement, Write};

/// The number of the step that commits; statements follow it.
const COMMIT: usize = 0;

#[derive(Default)]
pub struct Program {
    statements: Vec<Rc<Statement>>,
    numbers: HashMap<*const Statement, usize>,
    /// The items of two array literals, each with a comma before it.
    steps: Vec<u8>,
    values: Vec<u8>,
    commits: bool,
}

impl Program {
    pub fn add(&mut self, write: &Write) {
        let number = *self.numbers.entry(Rc::as_ptr(&write.statement)).or_insert_with(|| {
            self.statements.push(write.statement.clone());
            self.statements.len()
        });
        (0..write.rows).for_each(|_| self.step(number));
        for ((value, _), field) in cells(&write.values).zip(write.statement.fields().cycle()) {
            self.values.push(b',');
            match value {
                Value::Null | Value::Unchanged => self.values.extend_from_slice(b"NULL"),
                Value::Text(text) => put_quoted(&mut self.values, text),
                Value::Bytes(_) => {
                    self.values.push(b'\\');
                    value.print(field.values.kind, &mut self.values);
                }
                _ => value.print(field.values.kind, &mut self.values),
            }
        }
    }

    pub fn commit(&mut self) {
        self.commits = true;
        self.step(COMMIT);
    }

    fn step(&mut self, number: usize) {
        self.steps.push(b',');
        self.steps.extend_from_slice(itoa::Buffer::new().format(number).as_bytes());
    }

    /// The block for the steps so far, if there are any.
    pub fn take(&mut self, defers: bool) -> Result<Option<String>> {
        let Self { statements, steps, values, commits, .. } = std::mem::take(self);
        if steps.is_empty() {
            return Ok(None);
        }
        let text = |items: &[u8]| {
            let text = std::str::from_utf8(items.get(1..).unwrap_or_default()).ok().filter(|text| !text.contains('\0'));
            text.map(str::to_owned).ok_or_else(|| {
                Error::new(ErrorKind::Refused, "PostgreSQL's text cannot hold a zero byte or broken UTF-8")
            })
        };
        let defer = if defers && commits { "SET CONSTRAINTS ALL DEFERRED;" } else { "" };
        let branches: Vec<_> =
            [format!("COMMIT; {defer}")].into_iter().chain(statements.iter().map(|it| branch(it))).collect();
        // No value can foresee the tag, so none can end the quotes.
        let tag = uuid::Uuid::new_v4().simple();
        Ok(Some(format!(
            "DO $b{tag}$ #variable_conflict use_variable
             DECLARE txtrail_values text[] := $v{tag}${{{}}}$v{tag}$; txtrail_at int := 0; txtrail_step int;
             BEGIN {defer} FOREACH txtrail_step IN ARRAY '{{{}}}'::int[] LOOP {} END LOOP; END $b{tag}$",
            text(&values)?,
            text(&steps)?,
            choose(&branches, 0)
        )))
    }
}

fn put_quoted(out: &mut Vec<u8>, mut text: &[u8]) {
    out.push(b'"');
    while let Some(special) = memchr::memchr2(b'"', b'\\', text) {
        out.extend_from_slice(&text[..special]);
        out.extend_from_slice(&[b'\\', text[special]]);
        text = &text[special + 1..];
    }
    out.extend_from_slice(text);
    out.push(b'"');
}

fn branch(statement: &Statement) -> String {
    let check = |found, words| format!("IF {found} THEN RAISE '{words}' USING ERRCODE = '{MISMATCH_CODE}'; END IF;");
    let check = match statement.action {
        Action::Update(Expect::One) | Action::Delete(Expect::One) => check("NOT FOUND", "the row is missing"),
        Action::Update(Expect::None) | Action::Delete(Expect::None) => check("FOUND", "the row exists"),
        _ => String::new(),
    };
    let sql = sql::for_row(statement, |place| format!("txtrail_values[txtrail_at + {}]", place + 1));
    format!("{sql}; {check} txtrail_at := txtrail_at + {};\n", statement.fields().count())
}

/// A binary search for the branch of `txtrail_step`, among those numbered from `first`.
fn choose(branches: &[String], first: usize) -> String {
    if let [only] = branches {
        return only.clone();
    }
    let (low, high) = branches.split_at(branches.len() / 2);
    let middle = first + low.len();
    format!("IF txtrail_step < {middle} THEN {} ELSE {} END IF;", choose(low, first), choose(high, middle))
}
