//! An erasure in the terms of one of a sink's tables: its key as that table has it, and the columns to erase.

use txtrail_runtime::config::SinkConfig;
use txtrail_runtime::erasure::{ColumnName, Erasure};
use txtrail_runtime::{Error, Result};
use txtrail_schemas::{Column, Definition, TableId};
use uuid::Uuid;

use super::lives::{Key, Lives};
use crate::plan::{Provenance, TableRecord, TargetTable, fit};
use crate::query::{Erased, Renames, typed_value};

/// A column of the source, and every name that it may have in a history table.
pub(crate) struct Family {
    pub id: Option<i32>,
    pub name: String,
    names: Vec<String>,
}

pub(crate) struct Subject<'a> {
    pub record: &'a TableRecord,
    pub renames: Renames,
    pub key_columns: Vec<Family>,
    pub key: Key,
    /// The key as it was stored before the sink hashed it, if the history may have that. It is never sent to the target.
    pub former_key: Option<Key>,
    /// An empty list means all but the key.
    pub columns: Vec<Family>,
    max_name_bytes: usize,
}

/// Lists the records that an erasure is about: its table's, and those of earlier tables whose name that has taken.
pub(crate) fn records_of<'a>(
    erasure: &Erasure,
    records: impl Iterator<Item = &'a TableRecord> + Clone,
    stream: Uuid,
) -> Vec<&'a TableRecord> {
    let named = records.clone().filter(|it| it.definition.table_name() == erasure.table);
    let own = records.clone().find(|it| has_ids(erasure, it, stream)).or(named.clone().find(|it| !it.displaced));
    let displaced = named.filter(|it| it.displaced && own.is_none_or(|own| own.definition.id != it.definition.id));
    own.into_iter().chain(displaced).filter(|it| it.has_place()).collect()
}

pub(crate) fn has_ids(erasure: &Erasure, record: &TableRecord, stream: Uuid) -> bool {
    erasure.stream == stream && erasure.table_id == record.definition.id
}

fn find<'a>(table: &'a Definition, column: &ColumnName, by_id: bool) -> Option<&'a Column> {
    let by_name = || table.columns.iter().find(|it| it.name == column.name);
    column.id.filter(|_| by_id).and_then(|id| table.column(id)).or_else(by_name)
}

/// Returns the key as a sink with these masks stores it.
pub(crate) fn stored_key(settings: &SinkConfig, table: &Provenance, erasure: &Erasure, by_id: bool) -> Result<Key> {
    let stored = |(name, text): &(ColumnName, String)| {
        let lacks = || Error::config(format!("{} has no column {}", erasure.table, name.name));
        let column = find(&table.raw, name, by_id).ok_or_else(lacks)?;
        let hidden = |how: &str| {
            Error::config(format!("the sink {how} {}, so it cannot find a row by that", name.name))
                .help("name the row by other columns, or pick another sink with --sink")
        };
        if table.left_out.contains(&column.id) {
            return Err(hidden("leaves out"));
        }
        match table.masks.get(&column.id).filter(|_| !erasure.is_masked) {
            None => Ok(text.clone()),
            Some(mask) => {
                let lost = || hidden("masks");
                let key = settings.mask_key()?.filter(|_| mask.starts_with("hash")).ok_or_else(lost)?;
                let value = typed_value(column, text).map_err(|_| lost())?;
                let hash = value.values().next().map(|value| key.hash(value, column.data_type.kind));
                Ok(String::from_utf8_lossy(&hash.ok_or_else(lost)?).into_owned())
            }
        }
    };
    erasure.key.iter().map(stored).collect()
}

impl<'a> Subject<'a> {
    pub(crate) fn new(
        settings: &SinkConfig,
        (record, stream): (&'a TableRecord, Uuid),
        erasure: &Erasure,
        renames: Renames,
        max_name_bytes: usize,
    ) -> Result<Self> {
        let (by_id, table) = (has_ids(erasure, record, stream), record.provenance());
        let family = |name: &ColumnName| {
            let column = find(&table.raw, name, by_id);
            let (id, name) = (column.map(|it| it.id), column.map_or(&name.name, |it| &it.name).clone());
            let in_target = id.and_then(|id| record.definition.column(id)).map(|it| it.name.clone());
            Family { id, names: renames.column_names(&name).into_iter().chain(in_target).collect(), name }
        };
        let key = stored_key(settings, &table, erasure, by_id)?;
        let given = Some(Vec::from_iter(erasure.key.iter().map(|(_, text)| text.clone())));
        // A mask that came later shows as a change of the column's type, unless that has stayed the same.
        let keeps_type = |raw: &Column| {
            let shaped = record.definition.source().column(raw.id);
            table.masks.contains_key(&raw.id) && shaped.is_some_and(|it| it.data_type.native == raw.data_type.native)
        };
        let may_have_been_raw = renames.has_changes() || table.raw.columns.iter().any(keeps_type);
        let former_key = given.filter(|given| *given != key && may_have_been_raw);
        let key_columns = erasure.key.iter().map(|(name, _)| family(name)).collect();
        let columns = erasure.columns.iter().map(family).collect();
        Ok(Self { record, renames, key_columns, key, former_key, columns, max_name_bytes })
    }

    pub(crate) fn definition(&self) -> &Definition {
        self.record.definition.source()
    }

    /// Tells whether no two rows can have had the key at once.
    pub(crate) fn is_unique(&self) -> bool {
        let is_given = |column: &Column| self.key_columns.iter().any(|it| it.id == Some(column.id));
        self.definition().has_usable_key() && self.definition().key_columns().all(is_given)
    }

    /// Tells whether a column that the source no longer has may be an earlier one of the family. A history table sets a
    /// column aside under a numbered name when another takes its own.
    fn is_earlier(&self, family: &Family, stored: &Column) -> bool {
        let number = stored.name.rsplit_once('_').map(|(_, it)| it).filter(|it| it.parse::<u32>().is_ok());
        let suffix = number.map(|number| format!("_{number}"));
        let is_it = |name: &String| {
            name.eq_ignore_ascii_case(&stored.name)
                || suffix.iter().any(|it| fit(name, it, self.max_name_bytes).eq_ignore_ascii_case(&stored.name))
        };
        self.definition().column(stored.id).is_none() && family.names.iter().any(is_it)
    }

    /// Lists the columns in which a history table may have one of the key's values, the present one first.
    pub(crate) fn key_places<'t>(&self, family: &Family, table: &'t TargetTable) -> Vec<&'t Column> {
        let earlier = table.columns.iter().filter(|it| it.id < 0 && self.is_earlier(family, it));
        family.id.and_then(|id| table.column(id)).into_iter().chain(earlier).collect()
    }

    pub(crate) fn is_of(&self, family: &Family, stored: &Column) -> bool {
        family.id == Some(stored.id) || self.is_earlier(family, stored)
    }

    /// Tells whether the values of a history table's column are to go.
    pub(crate) fn erases(&self, stored: &Column) -> bool {
        let is_key = self.definition().key_columns().any(|it| it.id == stored.id)
            || self
                .key_columns
                .iter()
                .any(|it| it.id == Some(stored.id) || stored.id < 0 && self.is_earlier(it, stored));
        !is_key && (self.columns.is_empty() || self.columns.iter().any(|family| self.is_of(family, stored)))
    }

    /// Does the same for a value of a parked change of this table, or of an earlier one that had its name.
    pub(crate) fn erases_parked(&self, table: TableId, id: i32, name: &str) -> bool {
        let own = self.definition();
        let column = if table == own.id { own.column(id) } else { own.columns.iter().find(|it| it.name == name) };
        let (name, data_type) = (name.into(), Default::default());
        self.erases(column.unwrap_or(&Column { id: i32::MAX, name, data_type, fill: None, expression: None }))
    }

    /// Makes the detail of the `erase` event, given how many rows of the history and parked changes have lost values.
    pub(crate) fn summary(&self, erasure: &Erasure, lives: &Lives, rows: u64, parked: u64) -> Result<Erased> {
        let columns = self.definition().columns.iter().filter(|it| self.erases(it)).map(|it| it.name.clone());
        let mut erased = Erased::new(erasure.id, columns.collect());
        (erased.rows, erased.parked) = (rows, parked);
        // A sink that has nothing of the row may not be meant to see its key.
        erased.key = (rows + parked > 0).then(|| self.describe(&self.key));
        lives.each_number(|number| erased.add_change(number))?;
        Ok(erased)
    }

    /// Names a row for a message, such as `id = 4711`.
    pub(crate) fn describe(&self, key: &Key) -> String {
        let pairs = self.key_columns.iter().zip(key).map(|(column, text)| format!("{} = {text:.64}", column.name));
        pairs.collect::<Vec<_>>().join(", ")
    }
}
