//! The SQL that reverses a transaction in the source.

use std::collections::BTreeSet;

use txtrail_runtime::config::Ddl;
use txtrail_runtime::{Error, Result};
use txtrail_schemas::{Kind, Row, Value};

use super::change_list::{ChangeList, plain_id};
use super::changes::{Cell, Change, Operation};
use super::position::utc;
use super::snapshot::Snapshot;
use super::source_sql::{By, Pair, SourceSql};
use super::table::{Table, project};
use super::timeline::lacks_values;
use super::transaction::Extent;
use crate::spool::{Spool, sort_key};

const MAX_NAMED_ROWS: usize = 20;
const MAX_JOINED_INSERTS: usize = 1000;
const MAX_JOINED_BYTES: usize = 4 << 20;

pub struct Script {
    pub committed_micros: i64,
    pub warnings: Vec<String>,
    engine: SourceSql,
    /// The statements, each after its table's place, in the order of the changes that they reverse.
    statements: Spool,
}

impl Script {
    /// Hands over the statements in the order to run them, as one transaction.
    pub fn each(&self, mut each: impl FnMut(&str) -> Result<()>) -> Result<()> {
        self.engine.opening().iter().try_for_each(|it| each(it))?;
        let (mut inserts, mut bytes) = (Vec::new(), 0);
        self.statements.in_order_added(true, |record| {
            let Some((table, sql)) = record.split_first_chunk() else { return Ok(()) };
            let sql = String::from_utf8_lossy(sql);
            let waits = self.engine == SourceSql::Postgres && sql.starts_with("INSERT");
            if !waits || inserts.len() == MAX_JOINED_INSERTS || bytes > MAX_JOINED_BYTES {
                bytes = 0;
                together(std::mem::take(&mut inserts), &mut each)?;
            }
            if !waits {
                return each(&format!("{sql};"));
            }
            bytes += sql.len();
            inserts.push((usize::from_le_bytes(*table), sql.into_owned()));
            Ok(())
        })?;
        together(inserts, &mut each)?;
        each("COMMIT;")
    }
}

/// Hands over consecutive inserts. PostgreSQL logs a cascade's children after their parent, so in reverse they come
/// before it. Foreign keys are checked at the end of a statement, so inserts into several tables share one.
fn together(inserts: Vec<(usize, String)>, each: &mut impl FnMut(&str) -> Result<()>) -> Result<()> {
    if inserts.iter().all(|(table, _)| *table == inserts[0].0) {
        return inserts.iter().try_for_each(|(_, sql)| each(&format!("{sql};")));
    }
    let parts: Vec<_> = inserts.iter().zip(1..).map(|((_, sql), at)| format!("  row{at} AS ({sql})")).collect();
    each(&format!("WITH\n{}\nSELECT;", parts.join(",\n")))
}

pub(super) async fn script(snapshot: &mut Snapshot, list: ChangeList, extent: Extent) -> Result<Script> {
    if let Some(doubt) = extent.doubts.first() {
        return Err(Error::stop(format!("this may not be one whole transaction: {doubt}")));
    }
    if let Some(table) = list.tables.iter().find(|it| it.record.displaced) {
        return Err(Error::stop(format!("the {} that it changed is gone, and another table has the name", table.name)));
    }
    let engine = SourceSql::of(list.tables.first().map_or("", |it| &it.record.definition.engine));
    let (statements, keys, mut lost) = (Spool::new()?, Spool::new()?, BTreeSet::new());
    list.changes(|place, change| {
        let table = &list.tables[place];
        let dropped = change.cells(table).filter(|(at, cell)| table.columns[*at].dropped && cell.changed);
        lost.extend(
            dropped.map(|(_, cell)| format!("The column {} of {} is gone, and left out.", cell.name, table.name)),
        );
        lost.extend(rule_notes(table, &change));
        if let Some(sql) = reverse(engine, table, &change)? {
            statements.add(&[], &[&place.to_le_bytes()[..], sql.as_bytes()].concat())?;
        }
        identities(table, &change).try_for_each(|row| keys.add(&identity_key(table, &row), &[]))
    })?;
    keys.index()?;
    let mut warnings: Vec<_> = list.notes.iter().cloned().chain(lost).collect();
    let keeps_classes = !snapshot.reader().target().dialect().losses.classes;
    for table in &list.tables {
        warnings.extend(later_changes(snapshot, table, &extent, &keys).await?);
        let unseen = table.breaks().filter(|it| it.seq > extent.first).map(|it| it.describe()).chain(table.cascades());
        warnings.extend(unseen.map(|why| format!("Rows of {} may have changed later, unseen: {why}.", table.name)));
        warnings.extend(table.unfit_notes());
        let untyped = table.columns.iter().filter(|it| it.column.data_type.kind == Kind::Any && !keeps_classes);
        warnings.extend(untyped.map(|it| {
            format!("The history has {} of {} as text, whatever its values were.", it.column.name, table.name)
        }));
    }
    if snapshot.settings().ct.ddl == Ddl::Ignore {
        warnings.push("With ddl = \"ignore\", truncates and new columns are not in the history.".into());
    }
    Ok(Script { committed_micros: extent.committed_micros, warnings, engine, statements })
}

async fn later_changes(snapshot: &mut Snapshot, table: &Table, extent: &Extent, keys: &Spool) -> Result<Vec<String>> {
    let (mut warnings, mut more, places) = (Vec::new(), 0, identity(table));
    snapshot
        .read_changes(table, extent.last.next(), |change| {
            let mut met = None;
            for row in identities(table, &change) {
                let mut same = false;
                keys.find(&identity_key(table, &row), |_| {
                    same = true;
                    Ok(())
                })?;
                met = met.or(same.then(|| format!("the row ({})", table.name_row(&places, &row))));
                met = met.or(row.is_partial().then(|| "a row that may be one of these".into()));
            }
            let Some(what) = met.or((change.operation == Operation::Truncate).then(|| "all rows".into())) else {
                return Ok(());
            };
            let (word, id, time) =
                (change.operation.word(), plain_id(&change.transaction), utc(change.committed_micros));
            if warnings.len() < MAX_NAMED_ROWS {
                warnings.push(format!(
                    "Changed later: {what} of {}; {word} in transaction {id} at {time} UTC.",
                    table.name
                ));
            } else {
                more += 1;
            }
            Ok(())
        })
        .await?;
    warnings.extend((more > 0).then(|| format!("Rows of {} have {more} more later changes.", table.name)));
    Ok(warnings)
}

/// Returns the places of the values that tell rows apart.
fn identity(table: &Table) -> Vec<usize> {
    let key = table.key();
    if key.is_empty() {
        table.current().into_iter().filter(|&at| table.columns[at].added.is_none()).collect()
    } else {
        key
    }
}

fn identities(table: &Table, change: &Change) -> impl Iterator<Item = Row> {
    let places = identity(table);
    change.old.iter().chain(&change.new).map(move |row| project(row, &places))
}

fn identity_key(table: &Table, row: &Row) -> Vec<u8> {
    sort_key([Value::Integer(table.record.definition.id)].into_iter().chain(row.values()))
}

/// Says what rules may have hidden of a change that can be reversed all the same.
fn rule_notes(table: &Table, change: &Change) -> Vec<String> {
    let (name, mut notes) = (&table.name, Vec::new());
    for withheld in table.withheld_at(change.seq) {
        if withheld.is_filtered {
            notes.push(format!("The history has only some rows of {name}, and changes to the others stay."));
        }
        let masked = table.columns.iter().filter(|it| withheld.masked.contains(&it.column.id));
        notes.extend(masked.filter(|_| change.operation == Operation::Update).map(|it| {
            format!("The column {} of {name} is masked, and a change that its mask hides stays.", it.column.name)
        }));
    }
    if let Some(provenance) = table.record.provenance.as_ref().filter(|_| change.operation != Operation::Insert) {
        let left_out = provenance.raw.columns.iter().filter(|it| provenance.left_out.contains(&it.id));
        notes.extend(
            left_out.map(|it| format!("The column {} of {name} is not in the history, and left out.", it.name)),
        );
    }
    notes
}

/// Spells the statement that reverses a change, unless that touched only columns that are gone.
fn reverse(engine: SourceSql, table: &Table, change: &Change) -> Result<Option<String>> {
    const OTHER_SINK: &str = "undo it from a sink that has the source's own rows, or by hand";
    let is_whole_row = matches!(change.operation, Operation::Insert | Operation::Delete);
    if is_whole_row && table.withheld_at(change.seq).any(|it| it.is_filtered) {
        let (word, name) = (change.operation.word(), &table.name);
        return Err(Error::stop(format!("{name} had a where, so its {word} may stand for an update")).help(OTHER_SINK));
    }
    let cells: Vec<_> = change.cells(table).filter(|(place, _)| !table.columns[*place].dropped).collect();
    let pairs = |old: bool, wanted: &dyn Fn(&Cell) -> bool| -> Result<Vec<Pair>> {
        let pair = |(place, cell): &(usize, _)| {
            let (kept, Cell { old: before, new: after, .. }) = (&table.columns[*place], cell);
            if table.withheld_at(change.seq).any(|it| it.masked.contains(&kept.column.id)) {
                let (column, name) = (&kept.column.name, &table.name);
                return Err(
                    Error::stop(format!("the history has only masked values of {column} in {name}")).help(OTHER_SINK)
                );
            }
            let what = format!("the history lacks a value of {} in {}", kept.column.name, table.name);
            if let Some(erased) = change.erased.iter().find(|it| it.place == *place) {
                return Err(Error::stop(what).detail(table.erasures.describe(erased.erasure)));
            }
            match (if old { *before } else { *after }, &kept.replaced) {
                (None | Some(Value::Unchanged), Some(event)) => Err(Error::stop(what).detail(event.describe())),
                (None | Some(Value::Unchanged), None) => Err(lacks_values(&what)),
                (Some(value), _) => Ok((&kept.column, value)),
            }
        };
        cells.iter().filter(|(_, cell)| wanted(cell)).map(pair).collect()
    };
    let by = || {
        let whole_key = table.is_keyed() && table.key().iter().all(|&at| table.columns[at].exists_at(change.seq));
        if whole_key { pairs(false, &|cell| cell.is_key).map(By::Key) } else { pairs(false, &|_| true).map(By::Values) }
    };
    Ok(match change.operation {
        Operation::Insert => Some(engine.delete(&table.name, &by()?)),
        Operation::Delete => Some(engine.insert(&table.name, &pairs(true, &|_| true)?)),
        Operation::Update => {
            let is_erased = |name: &str| change.erased.iter().any(|it| table.columns[it.place].column.name == name);
            let set = pairs(true, &|cell| cell.changed || cell.old == Some(Value::Unchanged) && !is_erased(cell.name))?;
            if set.is_empty() { None } else { Some(engine.update(&table.name, &set, &by()?)) }
        }
        Operation::Truncate => {
            return Err(Error::stop(format!("it truncated {}, whose rows are not in the history", table.name)));
        }
    })
}
