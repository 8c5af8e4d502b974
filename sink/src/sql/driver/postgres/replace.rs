//! The statement that turns replicas into their loaded rows, by the difference.

use txtrail_runtime::db::postgres::{literal, qualified};

use super::QUOTES;
use super::inheritance::Unpartitioned;
use super::sql::{converted, is_key, name};
use crate::plan::{Field, Replacement};
use crate::sql::driver::list;

/// The transaction's setting that names the shadows that changed no row. So no replacement waits for its answer.
pub(super) const EQUAL: &str = "txtrail.found_equal";

/// Spells the replacement. A single replica that is empty, as in a move, needs no comparison and no statistics for one.
pub(super) fn statement(replacements: &[Replacement], tables: &Unpartitioned) -> String {
    let analyze = format!("ANALYZE {}", list(replacements, |replacement| qualified(&replacement.from)));
    let by_difference = difference(replacements, tables);
    let [only] = replacements else { return format!("{analyze}; {by_difference}") };
    let is_first = format!(
        "SELECT NOT EXISTS (SELECT FROM {}) AND EXISTS (SELECT FROM {})",
        tables.only(&only.table),
        qualified(&only.from)
    );
    let block = format!(
        "BEGIN IF ({is_first}) THEN EXECUTE {}; ELSE {analyze}; EXECUTE {}; END IF; END",
        literal(&insert_all(only)),
        literal(&by_difference)
    );
    format!("DO {}", literal(&block))
}

fn loaded(field: &Field) -> String {
    converted(field, &format!("s.{}", name(field)))
}

fn insert_all(Replacement { table, from, fields, scope, .. }: &Replacement) -> String {
    let pairs = fields.iter().map(|field| (name(field), loaded(field))).chain(QUOTES.constants(scope));
    let (names, values): (Vec<_>, Vec<_>) = pairs.unzip();
    let names = if names.is_empty() { String::new() } else { format!("({})", names.join(", ")) };
    let (table, from) = (qualified(table), qualified(from));
    format!("INSERT INTO {table} {names} OVERRIDING SYSTEM VALUE SELECT {} FROM {from} s", values.join(", "))
}

/// Spells one statement, since foreign keys are checked at its end. Each step counts the one before, to run that first.
fn difference(replacements: &[Replacement], tables: &Unpartitioned) -> String {
    let steps = replacements.iter().enumerate().map(|(number, replacement)| steps(number, replacement, tables));
    let equal = list(replacements.iter().enumerate(), |(number, it)| {
        let is_untouched =
            ["deleted", "updated", "inserted"].map(|step| format!("NOT EXISTS (SELECT FROM {step}{number})"));
        format!("CASE WHEN {} THEN {} END", is_untouched.join(" AND "), literal(&it.from.name))
    });
    format!(
        "WITH {} SELECT set_config('{EQUAL}', concat_ws(' ', current_setting('{EQUAL}', true), array_to_string(ARRAY[{equal}], ' ')), true)",
        steps.collect::<Vec<_>>().join(",\n")
    )
}

fn steps(number: usize, replacement: &Replacement, tables: &Unpartitioned) -> String {
    let Replacement { table, from, fields, key, merge, reinserts, scope } = replacement;
    let (only, from) = (tables.only(table), qualified(from));
    let in_key = |field: &&Field| key.contains(&field.column.name);
    let mut same: Vec<_> = fields.iter().filter(in_key).map(|field| is_key(field, &loaded(field))).collect();
    if same.is_empty() {
        same.push("false".into());
    }
    let (same_key, within) = (same.join(" AND "), QUOTES.and_within(scope, "t."));
    let equal = format!(
        "ROW({})::text COLLATE \"C\" = ROW({})::text",
        list(fields, |field| format!("t.{}", name(field))),
        list(fields, |field| format!("{}::{}", loaded(field), field.column.native))
    );
    let assignments =
        list(fields.iter().filter(|field| !field.column.fixed), |field| format!("{} = {}", name(field), loaded(field)));
    let updates = (!reinserts || *merge) && !assignments.is_empty();
    let kept = if updates || *merge { same_key.clone() } else { format!("{same_key} AND {equal}") };

    let mut steps = vec![format!(
        "deleted{number} AS (DELETE FROM {only} t WHERE NOT {merge}{within}
             AND NOT EXISTS (SELECT FROM {from} s WHERE {kept}) RETURNING 1)"
    )];
    let mut after = format!("(SELECT count(*) FROM deleted{number}) >= 0");
    if updates {
        steps.push(format!(
            "updated{number} AS (UPDATE {only} t SET {assignments} FROM {from} s
                 WHERE {after}{within} AND {same_key} AND NOT {equal} RETURNING 1)"
        ));
        after += &format!(" AND (SELECT count(*) FROM updated{number}) >= 0");
    } else {
        steps.push(format!("updated{number} AS (SELECT WHERE false)"));
    }
    steps.push(format!(
        "inserted{number} AS ({} WHERE {after} AND NOT EXISTS (SELECT FROM {only} t WHERE {kept}{within}) RETURNING 1)",
        insert_all(replacement)
    ));
    steps.join(",\n")
}
