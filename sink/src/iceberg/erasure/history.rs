//! Reads the keys of one history table as steps, and erases its rows.

use iceberg::spec::NestedFieldRef;
use txtrail_iceberg::{Edit, MAIN, Table};
use txtrail_runtime::config::OutputKind;
use txtrail_runtime::{Error, Result};
use txtrail_schemas::{Kind, TableName, Value, cells};

use super::keys::KeyFields;
use crate::erasure::{Image, Images, Key, Lives, Step, Subject};
use crate::iceberg::state::Placement;
use crate::iceberg::tables::{Slot, append_only};
use crate::iceberg::writer::Writer;
use crate::iceberg::{events, naming};
use crate::plan::TargetTable;
use crate::plan::history::headers;

pub(super) struct HistoryTable {
    pub name: TableName,
    pub slot: Slot,
    pub keys: KeyFields,
    images: Images,
    /// The headers that are read, and then the fields of the key.
    wanted: Vec<NestedFieldRef>,
    /// The ids of the fields that lose their values.
    erased: Vec<i32>,
}

impl HistoryTable {
    /// Gives None if the table is missing, or has no column for some part of the key.
    pub(super) async fn open(
        writer: &mut Writer,
        subject: &Subject<'_>,
        (output, table): (OutputKind, &TargetTable),
    ) -> Result<Option<Self>> {
        let Some(slot) = writer.tables.open(&table.name, MAIN, append_only).await? else { return Ok(None) };
        let (settings, schema) = (writer.settings(), writer.tables.get(slot)?.schema().clone());
        let Some(keys) = KeyFields::find(subject, Placement { table, schema: &schema }) else { return Ok(None) };
        let (images, all) = (Images::new(&settings, output), headers(&settings, &naming(subject.definition()), output));
        let header = |&place: &usize| {
            let lacks = || Error::stop(format!("the history table {} has no column {}", table.name, all[place].name));
            schema.as_struct().field_by_name(&all[place].name).cloned().ok_or_else(lacks)
        };
        let mut wanted = images.header_places().iter().map(header).collect::<Result<Vec<_>>>()?;
        wanted.extend(keys.fields().cloned());
        let erased = table.columns.iter().filter(|column| subject.erases(column));
        let erased = erased.filter_map(|column| Some(schema.as_struct().field_by_name(&column.name)?.id)).collect();
        Ok(Some(Self { name: table.name.clone(), slot, keys, images, wanted, erased }))
    }

    /// Reads the wanted values of a row. Gives None for one that is no image, or has none of the `keys`.
    fn image(&self, values: &[Value], keys: Option<&[Key]>) -> Result<Option<Image>> {
        let (headers, rest) = values.split_at(self.images.header_places().len());
        let key = self.keys.read(rest)?.filter(|key| keys.is_none_or(|keys| keys.contains(key)));
        let (Some(key), [locators @ .., time]) = (key, headers) else { return Ok(None) };
        let texts = locators.iter().map(|value| value.to_text(Kind::Text).unwrap_or_default());
        let texts: Vec<_> = texts.chain([events::text(Some(*time))]).collect();
        let Some(mut image) = self.images.read(&texts)? else { return Ok(None) };
        image.step.key = key;
        rest.iter().for_each(|value| value.put(&mut image.step.stored_key));
        locators.iter().for_each(|value| value.put(&mut image.step.locator));
        Ok(Some(image))
    }

    /// Adds a step for each row that has one of the `keys`, or with None for each. `origin` is its number among the
    /// tables.
    pub(super) async fn read(
        &self,
        table: &mut Table,
        keys: Option<&[Key]>,
        (lives, origin): (&Lives, usize),
        asked_micros: i64,
    ) -> Result<()> {
        let holder = (!self.erased.is_empty()).then_some(origin);
        let mut add = |row: &[u8]| {
            let values: Vec<_> = cells(row).map(|(value, _)| value).collect();
            let Some(Image { step, micros }) = self.image(&values, keys)? else { return Ok(()) };
            lives.add(Step { origin, holder, is_recent: micros > asked_micros, ..step })
        };
        table.scan_where(Some(&|file| self.keys.may_be_in(file, keys)), &self.wanted, &mut add).await
    }

    /// Writes the files that have the row's images anew, without their values.
    pub(super) async fn erase(&self, table: &mut Table, (lives, origin): (&Lives, usize)) -> Result<()> {
        lives.plan_updates(origin, false)?;
        let (keys, ids) =
            (lives.few_keys()?, Vec::from_iter(table.schema().as_struct().fields().iter().map(|it| it.id)));
        let places: Vec<_> = self.wanted.iter().map(|field| ids.iter().position(|id| *id == field.id)).collect();
        let mut edit = |row: &[u8], out: &mut Vec<u8>| {
            let all: Vec<_> = cells(row).map(|(value, _)| value).collect();
            let value = |place: &Option<usize>| place.and_then(|place| all.get(place).copied()).unwrap_or(Value::Null);
            match self.image(&Vec::from_iter(places.iter().map(value)), keys.as_deref())? {
                Some(Image { step, .. }) if lives.has_update(origin, &step)? => {}
                _ => return Ok(Edit::Keep),
            }
            for (value, id) in all.iter().zip(&ids) {
                if self.erased.contains(id) { Value::Null } else { *value }.put(out);
            }
            Ok(Edit::Changed)
        };
        table.rewrite(&|file| self.keys.may_be_in(file, keys.as_deref()), &mut edit, true).await.map(drop)
    }
}
