//! txtrail's own tables in a lake: `events`, `transactions` and `inbounddocuments`, in the namespace `txtrail`.
//!
//! A table has one writer. So the first sink that needs one of these gets its plain name, and any other adds its own.

use iceberg::spec::{NestedField, PrimitiveType, Schema, Type};
use txtrail_iceberg::{MAIN, failure};
use txtrail_runtime::{Result, now_micros};
use txtrail_schemas::{TableName, Value};

use super::IcebergTarget;
use super::tables::{Slot, append_only};
use super::writer::Writer;
use crate::plan::history::acd;
use crate::plan::{ChangeSeq, Entry, SourceTransaction};

#[derive(Clone, Copy, PartialEq)]
pub(super) enum OwnTable {
    Events,
    Transactions,
    Documents,
}

impl OwnTable {
    pub(super) const ALL: [Self; 3] = [Self::Events, Self::Transactions, Self::Documents];

    /// Returns its plain name, and the one for a sink that finds that taken.
    pub(super) fn names(self, target: &IcebergTarget) -> [TableName; 2] {
        let plain = match self {
            Self::Events => "events",
            Self::Transactions => "transactions",
            Self::Documents => "inbounddocuments",
        };
        let own = format!("{plain}_{}_{}", target.pipeline, &*target.settings.name).to_lowercase();
        [TableName::new("txtrail", plain), TableName::new("txtrail", own)]
    }

    /// Lists its columns after `pipeline` and `sink`, and names the one that it is partitioned by.
    fn columns(self) -> (&'static [&'static str], &'static str) {
        match self {
            Self::Events => (&["at", "kind", "table_name", "change_seq", "detail"], "at"),
            Self::Transactions => (&["txid", "change_seq", "committed_at", "position", "changes"], "committed_at"),
            Self::Documents => (
                &["changeseq", "documentname", "document", "transactionid", "changeuser", "timecreated"],
                "timecreated",
            ),
        }
    }

    fn schema(self) -> Result<Schema> {
        let (columns, time) = self.columns();
        let field = |(name, id): (&&str, i32)| {
            let stored = match *name {
                name if name == time => PrimitiveType::Timestamp,
                "changes" => PrimitiveType::Long,
                _ => PrimitiveType::String,
            };
            NestedField::optional(id, name, Type::Primitive(stored)).into()
        };
        let fields = ["pipeline", "sink"].iter().chain(columns).zip(1..).map(field);
        Schema::builder().with_fields(fields).build().map_err(failure)
    }

    /// Opens it, unless this sink has not written it yet.
    pub(super) async fn open(self, writer: &mut Writer) -> Result<Option<Slot>> {
        let names = self.names(&writer.target);
        if let Some(slot) = names.iter().find_map(|name| writer.tables.slot(name, MAIN)) {
            return Ok(Some(slot));
        }
        for name in &names {
            if let Some(table) = writer.tables.find_any(name).await?.filter(|it| writer.target.owns(it)) {
                return writer.tables.open_found(name, table, MAIN, append_only).await.map(Some);
            }
        }
        Ok(None)
    }

    async fn open_or_create(self, writer: &mut Writer) -> Result<Slot> {
        if let Some(slot) = self.open(writer).await? {
            return Ok(slot);
        }
        let ([plain, own], tables, day) = (self.names(&writer.target), &mut writer.tables, Some(self.columns().1));
        let (name, table) = match tables.create(&plain, self.schema()?, day).await {
            Ok(table) => (plain, table),
            Err(error) if tables.find_any(&plain).await?.is_none_or(|it| writer.target.owns(&it)) => return Err(error),
            Err(_) => (own.clone(), tables.create(&own, self.schema()?, day).await?),
        };
        tables.open_found(&name, table, MAIN, append_only).await
    }
}

/// Stored rows that are yet to be given to their tables.
#[derive(Default)]
pub(super) struct OwnRows {
    bytes: Vec<u8>,
    /// Each row's table, and where the row ends.
    rows: Vec<(OwnTable, usize)>,
}

impl OwnRows {
    pub(super) fn len(&self) -> usize {
        self.rows.len()
    }

    pub(super) fn truncate(&mut self, rows: usize) {
        self.rows.truncate(rows);
        self.bytes.truncate(self.rows.last().map_or(0, |(_, end)| *end));
    }

    fn add(&mut self, target: &IcebergTarget, table: OwnTable, values: &[Value]) {
        let owner = [Value::text(&target.pipeline), Value::text(&target.settings.name)];
        owner.iter().chain(values).for_each(|value| value.put(&mut self.bytes));
        self.rows.push((table, self.bytes.len()));
    }

    pub(super) fn add_event(
        &mut self,
        target: &IcebergTarget,
        kind: &str,
        table: Option<&TableName>,
        at: ChangeSeq,
        detail: &str,
    ) {
        let (table, at) = (table.map(TableName::to_string), at.to_string());
        let (now, table) = (Value::Integer(now_micros()), table.as_deref().map_or(Value::Null, Value::text));
        self.add(target, OwnTable::Events, &[now, Value::text(kind), table, Value::text(&at), Value::text(detail)]);
    }

    pub(super) fn add_transaction(&mut self, target: &IcebergTarget, transaction: &SourceTransaction, changes: u64) {
        let SourceTransaction { id, position, committed_micros, first_change, .. } = transaction;
        let (seq, committed) = (transaction.stamps().change_seq(*first_change), Value::Integer(*committed_micros));
        let values =
            [Value::text(id), Value::Text(&seq), committed, Value::text(position), Value::Integer(changes as i64)];
        self.add(target, OwnTable::Transactions, &values);
    }

    pub(super) fn add_document(&mut self, target: &IcebergTarget, at: &Entry<()>, name: &str, document: &str) {
        let seq = at.seq().to_string();
        let [seq, name, document, id] = [&seq, name, document, &at.transaction.id].map(Value::text);
        let values = [seq, name, document, id, acd::user(at), Value::Integer(at.time_micros())];
        self.add(target, OwnTable::Documents, &values);
    }
}

/// Gives the waiting rows to their tables. No work is open.
pub(super) async fn write(writer: &mut Writer) -> Result<()> {
    let OwnRows { bytes, rows } = std::mem::take(&mut writer.own_rows);
    for own in OwnTable::ALL.into_iter().filter(|own| rows.iter().any(|(table, _)| table == own)) {
        let slot = own.open_or_create(writer).await?;
        let (table, mut start) = (writer.tables.edit(slot).await?, 0);
        for &(its, end) in &rows {
            if its == own {
                table.insert(&bytes[start..end])?;
            }
            start = end;
        }
        table.spill().await?;
        writer.backlog.has_work = true;
    }
    writer.backlog.bytes += bytes.len();
    Ok(())
}
