//! What each answer looks like.

use std::fmt::{self, Display};

use serde_json::json;
use txtrail_ops::history::{
    Cell, ChangeList, ListedChange, Operation, Position, Purged, Rows, Script, Time, rfc3339, utc,
};
use txtrail_runtime::Result;
use txtrail_schemas::{Kind, Row, Value};

use super::output::{Printer, as_cells, csv_cell, json_row, readable};
use crate::report::harmless;

#[derive(Clone, Copy)]
pub(super) enum Format {
    Table,
    Csv,
    Json,
}

pub(super) fn change_list(out: &mut Printer, change_list: &ChangeList, only_key: bool, json: bool) -> Result<()> {
    if json {
        return out.json(json!({ "notes": change_list.notes }), "changes", |item| {
            change_list.each(|it| item(&change_as_json(it)))
        });
    }
    let line = |it: &ListedChange, each: &mut dyn FnMut(&[&dyn Display]) -> Result<()>| {
        let (user, word) = (it.user.as_deref().unwrap_or("?"), it.operation.word());
        each(&[&utc(it.committed_micros), &it.transaction, &user, &it.table, &word, &what_changed(it)])
    };
    let headings = ["committed (UTC)", "transaction", "user", "table", "operation", "values"];
    if out.table(&headings, &|each| change_list.each(|it| line(it, each)))? == 0 {
        out.line(match only_key {
            true => "The history has no change with this key. Is it spelled as the source prints it?",
            false => "The history has no such change.",
        })?;
    }
    out.notes(&change_list.notes)
}

fn what_changed(change: &ListedChange) -> impl Display {
    let has_key = change.cells.iter().any(|cell| cell.is_key);
    fmt::from_fn(move |f| {
        let mut separator = "";
        for &Cell { name, kind, is_key, changed, old, new } in &change.cells {
            match (old, new) {
                (Some(old), Some(new)) if changed => {
                    write!(f, "{separator}{name}: {} → {}", readable(old, kind), readable(new, kind))?;
                }
                _ if change.operation == Operation::Update && has_key && !is_key => continue,
                (_, Some(value)) | (Some(value), None) => write!(f, "{separator}{name} = {}", readable(value, kind))?,
                (None, None) => continue,
            }
            separator = ", ";
        }
        Ok(())
    })
}

fn change_as_json(change: &ListedChange) -> impl Display {
    let row = move |old: bool| {
        let cells =
            change.cells.iter().filter_map(move |it| Some((it.name, it.kind, if old { it.old } else { it.new }?)));
        fmt::from_fn(move |f| match cells.clone().next() {
            Some(_) => json_row(cells.clone()).fmt(f),
            None => f.write_str("null"),
        })
    };
    let head = json!({
        "change_seq": change.change_seq, "transaction_id": change.transaction, "user": change.user,
        "committed_at": rfc3339(change.committed_micros), "table": change.table, "operation": change.operation.word(),
        "changed": change.cells.iter().filter(|it| it.changed).map(|it| it.name).collect::<Vec<_>>(),
    });
    let head = head.to_string();
    fmt::from_fn(move |f| write!(f, r#"{},"before":{},"after":{}}}"#, &head[..head.len() - 1], row(true), row(false)))
}

fn cells<'a>(rows: &'a Rows, row: &'a Row) -> impl Iterator<Item = (&'a str, Kind, Value<'a>)> {
    rows.columns.iter().zip(row.values()).map(|((name, kind), value)| (&**name, *kind, value))
}

pub(super) fn as_of(out: &mut Printer, rows: &Rows, time: &Time, format: Format) -> Result<()> {
    let Format::Json = format else { return plain(out, rows, &format!("{} as of {time}", rows.table), format) };
    let mut head = head(rows);
    head["as_of"] = json!(rfc3339(time.micros));
    out.json(head, "rows", |item| rows.each(|row| item(&json_row(cells(rows, row)))))
}

pub(super) fn net(out: &mut Printer, rows: &Rows, since: Position, format: Format) -> Result<()> {
    let Format::Json = format else { return plain(out, rows, &format!("Net changes of {}", rows.table), format) };
    let mut head = head(rows);
    head["since"] = json!(since.to_string());
    out.json(head, "changes", |item| {
        rows.each(|row| {
            let operation = json!(row.values().next().and_then(|it| it.to_text(Kind::Text)));
            item(&format_args!(r#"{{"operation":{operation},"row":{}}}"#, json_row(cells(rows, row).skip(1))))
        })
    })
}

fn head(rows: &Rows) -> serde_json::Value {
    json!({ "table": rows.table, "position": rows.position.map(|it| it.to_string()), "notes": rows.notes })
}

/// Prints rows as a table or as CSV. Beside CSV, all that is no row goes to standard error.
fn plain(out: &mut Printer, rows: &Rows, title: &str, format: Format) -> Result<()> {
    let names: Vec<_> = rows.columns.iter().map(|(name, _)| &**name).collect();
    let (title, position) = (harmless(title), rows.position.map(|it| format!("position: {it}")));
    if let Format::Csv = format {
        out.line(names.iter().map(|it| csv_cell(Value::text(it), Kind::Text)).collect::<Vec<_>>().join(","))?;
        let texts = |row: &Row| cells(rows, row).map(|(_, kind, value)| csv_cell(value, kind)).collect::<Vec<_>>();
        rows.each(|row| out.line(texts(row).join(",")))?;
        let notes = rows.notes.iter().map(|note| format!("note: {}", harmless(note)));
        [title].into_iter().chain(notes).chain(position).for_each(|line| eprintln!("{line}"));
        return Ok(());
    }
    out.line(format_args!("{title}\n"))?;
    let count = out.table(&names, &|each| {
        rows.each(|row| {
            let values: Vec<_> = cells(rows, row).map(|(_, kind, value)| readable(value, kind)).collect();
            each(&as_cells(&values))
        })
    })?;
    out.line(format_args!("\n{count} {}", if count == 1 { "row" } else { "rows" }))?;
    out.notes(&rows.notes)?;
    position.map_or(Ok(()), |it| out.line(it))
}

pub(super) fn script(out: &mut Printer, script: &Script, id: &str, json: bool) -> Result<()> {
    if json {
        let committed = rfc3339(script.committed_micros);
        let head = json!({ "transaction_id": id, "committed_at": committed, "warnings": script.warnings });
        return out.json(head, "statements", |item| script.each(|sql| item(&json!(sql))));
    }
    // A comment ends at a line's end, and `harmless` leaves none.
    out.line(format_args!(
        "-- Reverses transaction {}, committed {} UTC.",
        harmless(id),
        utc(script.committed_micros)
    ))?;
    out.line("-- Read it first, and run it on the source with a client that stops at an error.")?;
    out.line("-- The source's triggers will fire. Tables and columns that are not in the history are not restored.")?;
    for warning in script.warnings.iter().map(|it| harmless(it)) {
        eprintln!("warning: {warning}");
        out.line(format_args!("-- WARNING: {warning}"))?;
    }
    script.each(|sql| out.line(sql))
}

pub(super) fn purged(out: &mut Printer, purged: &Purged, before: &Time, dry_run: bool, json: bool) -> Result<()> {
    let Purged { change_tables, acd_transactions } = purged;
    if json {
        let head =
            json!({ "before": rfc3339(before.micros), "dry_run": dry_run, "acd_transactions": acd_transactions });
        let item = |(table, rows): &(String, u64)| json!({ "table": table, "rows": rows });
        return out.json(head, "change_tables", |each| change_tables.iter().try_for_each(|it| each(&item(it))));
    }
    if change_tables.is_empty() && *acd_transactions == 0 {
        return out.line(format_args!("The history has nothing from before {before}."));
    }
    out.line(format_args!("{} from before {before}:\n", if dry_run { "Would delete" } else { "Deleted" }))?;
    let acd = (*acd_transactions > 0).then(|| ("transactions, with their ACD rows".into(), *acd_transactions));
    let lines: Vec<_> =
        change_tables.iter().cloned().chain(acd).map(|(table, rows)| vec![table, rows.to_string()]).collect();
    out.table(&["table", "rows"], &|each| lines.iter().try_for_each(|line| each(&as_cells(line)))).map(drop)
}
