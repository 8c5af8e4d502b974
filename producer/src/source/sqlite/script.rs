//! The SQL that brings the triggers in line with the tables and the configuration, and stages what that changes.

use std::collections::BTreeSet;

use rusqlite::Connection;
use txtrail_log::LeftOut;
use txtrail_runtime::config::Config;
use txtrail_runtime::db::sqlite::{as_value, identifier, literal};
use txtrail_runtime::{Error, ErrorKind, Result};
use txtrail_schemas::{Column, Kind, Step, TableId, TableName, Value, cells};

use super::catalog::{Entry, Shape};
use super::inventory::{Inventory, Located, fingerprint};
use super::tracked::{Announcement, Tracked};
use super::{stage, triggers};
use crate::capture::{Verdict, add_fills, may_leave_out, unprepared};
use crate::source::Setup;
use crate::source::staging::COLUMNS_A_LINE;

pub(crate) const SHARED: [&str; 5] =
    ["ReplicatedRows3_mst", "ShadowValues", "ReplicationOperationCounter", "txtrail_claims", "txtrail_captured"];
/// Writers wait while a new column is looked at, so a larger table is loaded again instead.
const MOST_ROWS_TO_SCAN: usize = 100_000;

#[derive(Default)]
pub(crate) struct Occasion {
    /// Tables whose definitions the log lacks.
    pub unknown: BTreeSet<TableId>,
    /// Tables are loaded even with `load = false`.
    pub after_gap: bool,
    /// A table that was altered in this transaction, with its triggers off.
    pub altered: Option<(TableId, Located)>,
    /// A DBA will run the script, so it takes in the new tables that `manage = false` leaves out.
    pub for_administrator: bool,
}

pub(crate) struct Script<'a> {
    /// Only if the script will run in the transaction that it is written in.
    locked: Option<&'a Connection>,
    config: &'a Config,
    inventory: &'a Inventory,
    pub sql: String,
    /// The tables that the configuration asks for, and that it gives no triggers.
    pub left_out: Vec<LeftOut>,
    changes_schema: bool,
}

pub(crate) fn drop_objects(objects: &[&Entry]) -> String {
    objects.iter().rev().map(|it| format!("DROP {} {};\n", it.kind.to_uppercase(), identifier(&it.name))).collect()
}

/// Writes and runs the script, under the write lock. Returns what is installed then.
pub(crate) fn install(connection: &Connection, config: &Config, occasion: &Occasion) -> Result<Inventory> {
    let inventory = Inventory::read(connection, config)?;
    let script = Script::write((connection, true), config, &inventory, occasion)?;
    // Without a zero byte at the end, SQLite copies the rest of the script for each statement.
    connection
        .execute_batch(&(script.sql + "\0"))
        .map_err(|error| Error::from(error).context("cannot make the triggers"))?;
    Inventory::read(connection, config)
}

impl<'a> Script<'a> {
    pub(crate) fn write(
        (connection, locked): (&'a Connection, bool),
        config: &'a Config,
        inventory: &'a Inventory,
        occasion: &Occasion,
    ) -> Result<Self> {
        let (locked, left_out) = (locked.then_some(connection), inventory.left_out.clone());
        let mut script = Self { locked, config, inventory, sql: String::new(), left_out, changes_schema: false };
        script.share();
        for id in
            inventory.ids_with_objects().filter(|id| *id != triggers::CALLS && !inventory.tracked.contains_key(id))
        {
            script.define(&drop_objects(&inventory.objects(id)));
        }
        let captures = |table: &str| config.source.captures(&TableName::new("", table));
        let read_shape = |table: &str| Shape::read(connection, table, &inventory.entries);
        let mut kept = Vec::new();
        for (id, tracked) in &inventory.tracked {
            let altered = occasion.altered.as_ref().filter(|(altered, _)| altered == id);
            match altered.map(|(_, located)| located.clone()).or_else(|| inventory.find(tracked)) {
                Some(located) if captures(&located.table) => match read_shape(&located.table) {
                    Err(error) if error.kind() == ErrorKind::Config => script.retire(tracked, Step::Released),
                    shape => kept.push((tracked, located, shape?, altered.is_some())),
                },
                Some(_) => script.retire(tracked, Step::Released),
                None if inventory.entries.iter().any(|it| it.kind == "table" && it.name == tracked.definition.name) => {
                    script.retire(tracked, Step::Released)
                }
                None => script.retire(tracked, Step::Dropped),
            }
        }
        for (tracked, located, shape, altered) in &kept {
            script.follow(tracked, shape, located, *altered, occasion.unknown.contains(&tracked.definition.id))?;
        }
        let loads = config.source.load || inventory.last_id.is_some() || occasion.after_gap;
        let new =
            inventory.tables.iter().filter(|table| captures(table) && kept.iter().all(|it| it.1.table != **table));
        let leaves_new = !config.source.manage && !occasion.for_administrator && !kept.is_empty();
        let (mut refusals, mut added) = (Vec::new(), 0);
        for table in new.map(|table| TableName::new("", table)) {
            let id = inventory.last_id.unwrap_or(0) + added + 1;
            let observe = |shape| Ok((Tracked::new(id).observe(&shape, &[], config)?, shape));
            match read_shape(&table.name).and_then(observe) {
                Err(error) if error.kind() == ErrorKind::Config => refusals.push((table, error)),
                Err(error) => return Err(error),
                Ok(_) if leaves_new && may_leave_out(config, &table) => script.left_out.push(unprepared(&table)),
                Ok((tracked, shape)) => {
                    script.capture(tracked, &shape, loads);
                    added += 1;
                }
            }
        }
        script.left_out.extend(Verdict::new(config, refusals, kept.len() + added as usize).enforce()?);
        Ok(script)
    }

    /// Wraps the script for a DBA, if it does more than stage definitions.
    pub(crate) fn setup(&self) -> Option<Setup> {
        let script = format!("BEGIN IMMEDIATE;\n{}COMMIT;", self.sql);
        self.changes_schema.then_some(Setup {
            lacks: "up-to-date triggers",
            instruction: "run this on the source",
            script,
        })
    }

    fn define(&mut self, sql: &str) {
        self.sql += sql;
        self.changes_schema = true;
    }

    fn remake(&mut self, id: TableId, objects: &[String]) {
        // Those of a table that is not tracked are dropped already.
        if id == triggers::CALLS || self.inventory.tracked.contains_key(&id) {
            self.define(&drop_objects(&self.inventory.objects(id)));
        }
        objects.iter().for_each(|sql| self.define(&format!("{sql};\n")));
    }

    /// Stores a table's record. A row stays when its table is retired, so that no id is used twice.
    fn store(&mut self, id: TableId, tracked: Option<&Tracked>) {
        let json = tracked.map_or("NULL".into(), |it| literal(&serde_json::to_string(it).expect("plain data")));
        self.sql +=
            &format!("REPLACE INTO txtrail_captured VALUES ({}, {id}, {json});\n", literal(self.config.pipeline()));
    }

    fn share(&mut self) {
        if !SHARED.iter().all(|table| self.inventory.has(table)) {
            let values: Vec<_> = (1..=COLUMNS_A_LINE).map(|at| format!("Name{at} TEXT, Value{at}")).collect();
            self.define(&(include_str!("install.sql").trim_end().replace("{values}", &values.join(", ")) + ";\n"));
        }
        for (view, content) in triggers::VIEWS {
            if !self.inventory.has(view) {
                self.define(&format!(
                    "CREATE VIEW {view} AS SELECT '' AS name, '' AS {content}, '' AS site WHERE 0;\n"
                ));
            }
        }
        let calls = triggers::for_calls(self.config);
        if self.inventory.statements(triggers::CALLS) != calls {
            self.remake(triggers::CALLS, &calls);
        }
        if self.inventory.last_id.is_none() {
            self.store(triggers::CALLS, None);
        }
    }

    fn retire(&mut self, tracked: &Tracked, step: Step) {
        let table = tracked.definition.id;
        self.remake(table, &[]);
        self.store(table, None);
        self.sql += &stage::announcement(self.config, &tracked.definition.name, &Announcement::Retire { table, step });
    }

    fn announce(&mut self, mut tracked: Tracked, fills: Vec<(i32, String)>, reload: Option<&str>) {
        tracked.revision += 1;
        self.store(tracked.definition.id, Some(&tracked));
        let (revision, provenance) = (tracked.revision, tracked.provenance());
        let (name, mut definition) = (tracked.definition.name.clone(), Box::new(tracked.definition));
        add_fills(&mut definition, &fills);
        let define = Announcement::Define { definition, revision, reload: reload.map(Into::into), provenance };
        self.sql += &stage::announcement(self.config, &name, &define);
    }

    fn capture(&mut self, mut tracked: Tracked, shape: &Shape, loads: bool) {
        let objects = triggers::for_table(self.config, shape, &tracked.definition);
        tracked.made = fingerprint(&objects);
        self.remake(tracked.definition.id, &objects);
        self.announce(tracked, Vec::new(), loads.then_some("it is new"));
    }

    fn follow(&mut self, old: &Tracked, shape: &Shape, seen: &Located, altered: bool, unknown: bool) -> Result<()> {
        let (id, mut new) = (old.definition.id, old.observe(shape, &seen.columns, self.config)?);
        let objects = triggers::for_table(self.config, shape, &new.definition);
        new.made = fingerprint(&objects);
        if seen.doubt.is_some() || self.inventory.statements(id) != objects {
            self.remake(id, &objects);
        } else if new == *old && !unknown {
            return Ok(());
        }
        let replaced = !altered && new.has_uniques_beyond(old);
        let mut reload = (seen.doubt.or(new.reason_to_reload(old)))
            .or(replaced.then_some("REPLACE may have deleted rows by a new unique index"))
            .or(unknown.then_some("the log lacks its definition"));
        let mut fills = Vec::new();
        for column in new.definition.columns.iter().filter(|column| column.id > old.last_column) {
            let uniform = altered && shape.field(&column.name).is_some_and(|field| !field.generated);
            let value = self.locked.map(|it| shared_value(it, &shape.name, column, uniform)).transpose()?;
            match value.flatten() {
                Some(fill) => fills.extend(fill.map(|text| (column.id, text))),
                None => reload = reload.or(Some("its rows have values in a new column")),
            }
        }
        self.announce(new, fills, reload);
        Ok(())
    }
}

/// Returns what every row holds in a column, if that is NULL or a fill can say it. If they are `uniform`, one row tells.
fn shared_value(
    connection: &Connection,
    table: &str,
    column: &Column,
    uniform: bool,
) -> Result<Option<Option<String>>> {
    let limit = if uniform { 1 } else { MOST_ROWS_TO_SCAN };
    let query = format!("SELECT {} FROM {} LIMIT {limit}", identifier(&column.name), identifier(table));
    let mut statement = connection.prepare(&query)?;
    let (mut rows, mut first, mut count) = (statement.query([])?, Vec::new(), 0);
    while let Some(row) = rows.next()? {
        let (value, mut encoded) = (as_value(row.get_ref(0)?), Vec::new());
        value.put(&mut encoded);
        count += 1;
        if count > 1 && encoded != first || count == MOST_ROWS_TO_SCAN {
            return Ok(None);
        }
        first = encoded;
    }
    Ok(match (cells(&first).next().map_or(Value::Null, |(value, _)| value), column.data_type.kind) {
        (Value::Null, _) => Some(None),
        (Value::Text(text), Kind::Text) => {
            str::from_utf8(text).ok().filter(|it| !it.contains('\0')).map(|it| Some(it.into()))
        }
        (value @ Value::Integer(_), kind @ Kind::Int64) | (value @ Value::Float(_), kind @ Kind::Float64) => {
            Some(value.to_text(kind))
        }
        _ => None,
    })
}
