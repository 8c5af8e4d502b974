//! Tells whether two definitions are the same although their texts differ.
//!
//! Versions print one definition differently, and a server does not always print what it has read from a dump as the
//! dump had it. So the target reads both texts into temporary objects, and prints them again. That is rolled back.

use std::collections::HashMap;

use txtrail_runtime::Result;
use txtrail_runtime::db::postgres::{Session, literal};

use super::runner::patiently;
use super::text;

/// The pairs of statements that make a temporary object, with whether both make the same. None is not yet asked.
#[derive(Default)]
pub(super) struct Probes(HashMap<[String; 2], Option<bool>>);

impl Probes {
    /// Takes a pair for the same until `ask` has been called.
    fn same(&mut self, texts: [&str; 2], statement: impl Fn(&str) -> String) -> bool {
        texts[0] == texts[1] || self.0.entry(texts.map(statement)).or_default().unwrap_or(true)
    }

    pub(super) fn same_query(&mut self, one: &str, other: &str) -> bool {
        self.same([one, other], |query| format!("CREATE TEMPORARY VIEW txtrail_probe AS {query}"))
    }

    /// Compares expressions that read the tables in `from`.
    pub(super) fn same_expression(&mut self, one: &str, other: &str, from: &str) -> bool {
        self.same([one, other], |it| {
            format!("CREATE TEMPORARY VIEW txtrail_probe AS SELECT ({it}) IS NULL FROM {from}")
        })
    }

    /// Compares statements or clauses, whose expressions are in parentheses.
    pub(super) fn same_clauses(&mut self, one: &str, other: &str, from: &str) -> bool {
        let (ones, others) = (text::groups(one), text::groups(other));
        ones.len() == others.len()
            && ones.iter().zip(others).enumerate().all(|(place, (one, other))| {
                match (one.strip_suffix(')'), other.strip_suffix(')')) {
                    (Some(one), Some(other)) if place % 2 == 1 => self.same_expression(one, other, from),
                    _ => *one == other,
                }
            })
    }

    /// Compares the statements that create a function or a procedure.
    pub(super) fn same_routine(&mut self, one: &str, other: &str) -> bool {
        self.same([one, other], |sql| {
            let (create, rest) =
                text::tokens(sql).take(4).fold((0, sql), |(at, rest), it| (at + it.len(), &rest[it.len()..]));
            let schema: usize = text::tokens(rest).take_while(|it| *it != ".").map(str::len).sum();
            format!("{}pg_temp{}", &sql[..create], &rest[schema..])
        })
    }

    /// Asks the target about the open pairs, and tells whether there were any.
    pub(super) async fn ask(&mut self, target: &mut Session) -> Result<bool> {
        let open: Vec<_> = self.0.iter_mut().filter(|(_, answer)| answer.is_none()).collect();
        if open.is_empty() {
            return Ok(false);
        }
        let print = |statement: &String| format!("pg_temp.txtrail_print({})", literal(statement));
        let questions = open.iter().map(|([one, other], _)| format!("SELECT {} = {};", print(one), print(other)));
        let sql = format!("BEGIN; {};\n{}", include_str!("probe.sql"), String::from_iter(questions));
        let ask = async || {
            let rows = target.rows(&sql).await;
            target.run("ROLLBACK").await.and(rows)
        };
        let rows = patiently(ask).await.map_err(|error| error.context("cannot compare definitions in the target"))?;
        for (place, (_, answer)) in open.into_iter().enumerate() {
            *answer = Some(rows.get(place).is_some_and(|row| row[..] == [Some("t".into())]));
        }
        Ok(true)
    }
}
