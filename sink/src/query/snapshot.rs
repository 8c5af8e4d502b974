//! Reads the change tables in one snapshot of the target.

use std::rc::Rc;

use txtrail_runtime::config::{Config, OutputKind, Pattern, SinkConfig, suggest};
use txtrail_runtime::shaping::MaskKey;
use txtrail_runtime::{Error, Result};
use txtrail_schemas::Value;

use super::changes::{Change, Pairing, truncates};
use super::events::{Event, Events};
use super::position::utc;
use super::table::{OPERATION, SEQ, Table};
use crate::destination::Stored;
use crate::plan::{ChangeSeq, Comparison, Query, ReplicaState, TableRecord, Test};
use crate::sql::driver::select;
use crate::sql::{Database, Reader, expect_unchanged, text_at};

pub(super) struct Snapshot {
    reader: Reader,
    settings: Rc<SinkConfig>,
    records: Vec<TableRecord>,
    events: Events,
    head: ChangeSeq,
    by_triggers: bool,
    loads_first: bool,
    source_key: Result<Option<MaskKey>>,
}

impl Snapshot {
    pub(super) async fn take(database: &Database, config: &Config) -> Result<Self> {
        let settings = database.settings().clone();
        let nothing = || {
            Error::stop(format!("the sink {} has written nothing to its target yet", &*settings.name))
                .help("start it with `txtrail run` or `txtrail sink`")
        };
        let mut reader = Reader::open(database).await?.ok_or_else(nothing)?;
        let Stored { checkpoint, mut records } = reader.snapshot().await?.ok_or_else(nothing)?;
        expect_unchanged(&settings, records.iter())?;
        records.sort_by_key(|record| record.definition.table_name());
        // Answers use the source's names. The records' tables have the target's.
        records.iter_mut().for_each(|record| record.definition = record.definition.source().clone().into());
        let (events, head) =
            (Events::read(&mut reader).await?, ChangeSeq::new(checkpoint.head.clock_micros, checkpoint.head.change));
        Ok(Self {
            reader,
            settings,
            records,
            events,
            head,
            by_triggers: config.source.uses_triggers(),
            loads_first: config.source.load,
            source_key: config.source.mask_key(),
        })
    }

    pub(super) fn reader(&mut self) -> &mut Reader {
        &mut self.reader
    }

    pub(super) fn settings(&self) -> &Rc<SinkConfig> {
        &self.settings
    }

    pub(super) fn source_key(&self) -> Result<Option<MaskKey>> {
        self.source_key.clone()
    }

    pub(super) fn records(&self) -> &[TableRecord] {
        &self.records
    }

    pub(super) fn events(&self) -> &Events {
        &self.events
    }

    /// Returns the last change that the sink has applied.
    pub(super) fn head(&self) -> ChangeSeq {
        self.head
    }

    /// Tells whether a table that had rows when its capture began has been loaded.
    pub(super) fn loads_first(&self) -> bool {
        self.loads_first
    }

    /// Finds a table by its name in the source, or else by its replica's.
    pub(super) fn record(&self, name: &Pattern) -> Result<TableRecord> {
        let known = || self.records.iter().filter(|it| !it.displaced);
        let mut found: Vec<_> = known().filter(|it| name.matches(&it.definition.table_name())).collect();
        if found.is_empty() {
            found.extend(known().filter(|it| it.replica.as_ref().is_some_and(|replica| name.matches(&replica.name))));
        }
        if found.iter().any(|it| it.state != ReplicaState::Retired) {
            found.retain(|it| it.state != ReplicaState::Retired);
        }
        Ok(match found[..] {
            [one] => one.clone(),
            [] => {
                let names: Vec<_> = known()
                    .flat_map(|it| [it.definition.table_name().to_string(), it.definition.name.clone()])
                    .collect();
                return Err(Error::config(format!("{name} is no table that this sink has seen"))
                    .help(suggest(&name.to_string(), &names.iter().map(|it| &**it).collect::<Vec<_>>())));
            }
            _ => {
                let names: Vec<_> = found.iter().map(|it| it.definition.table_name().to_string()).collect();
                return Err(Error::config(format!("{name} is more than one table"))
                    .help(format!("name one of {}", names.join(", "))));
            }
        })
    }

    pub(super) fn keeps(&self, record: &TableRecord, output: OutputKind) -> bool {
        let is_behind = output == OutputKind::Ct && record.unrecorded;
        self.settings.writes(output) && self.settings.takes(&record.definition.table_name()) && !is_behind
    }

    /// Opens the change table of the table that `record` finds.
    pub(super) async fn table(&mut self, name: &Pattern) -> Result<Table> {
        let record = self.record(name)?;
        let source = record.definition.table_name();
        if !self.keeps(&record, OutputKind::Ct) {
            return Err(Error::stop(format!("this sink does not keep a change table for {source}"))
                .help("put \"ct\" in the sink's `write`, and the table in its `tables`; history starts from there"));
        }
        self.open_table(record).await
    }

    pub(super) async fn open_table(&mut self, record: TableRecord) -> Result<Table> {
        let events = self.events.of(&record.definition.table_name());
        Table::open(self.reader.target(), &self.settings, record, events).await
    }

    /// Reads rows as `Pairing` takes them.
    pub(super) async fn read_rows(
        &mut self,
        table: &Table,
        tests: Vec<Test<'_>>,
        mut each: impl FnMut(&[u8]) -> Result<()>,
    ) -> Result<()> {
        let query = Query { tests, order: &table.fields[..=OPERATION], ..Query::new(&table.ct, &table.fields) };
        self.reader.target().scan(&query, &mut each).await
    }

    pub(super) async fn read_changes(
        &mut self,
        table: &Table,
        from: ChangeSeq,
        mut each: impl FnMut(Change) -> Result<()>,
    ) -> Result<()> {
        let (from, mut pairing) = (from.to_string(), Pairing::default());
        let tests = vec![table.fields[SEQ].test(Comparison::AtLeast, Value::text(&from))];
        self.read_rows(table, tests, |row| pairing.take(table, row)?.map_or(Ok(()), &mut each)).await?;
        pairing.end()
    }

    /// Finds the position of the first row from `from` on that passes the test.
    pub(super) async fn first(
        &mut self,
        table: &Table,
        from: ChangeSeq,
        test: Option<Test<'_>>,
    ) -> Result<Option<ChangeSeq>> {
        let (from, seq) = (from.to_string(), &table.fields[..=SEQ]);
        let tests = [seq[0].test(Comparison::AtLeast, Value::text(&from))].into_iter().chain(test).collect();
        let query = Query { tests, order: seq, limit: Some(1), ..Query::new(&table.ct, seq) };
        select(self.reader.target(), &query).await?.pop().map(|row| ChangeSeq::stored(&text_at(&row, 0))).transpose()
    }

    /// Looks in a second snapshot for a later TRUNCATE or ALTER TABLE, which the first does not hide.
    pub(super) async fn expect_no_rewrite(&mut self, table: &Table) -> Result<()> {
        self.reader.target().rollback().await?;
        let records = self.reader.snapshot().await?.map(|it| it.records).unwrap_or_default();
        let counted = |events: &[Event]| events.iter().filter(|it| it.is_counted()).count();
        if records.contains(&table.record)
            && counted(&Events::read(&mut self.reader).await?.of(&table.name)) == counted(&table.events)
            && self.first(table, self.head.next(), Some(truncates(table))).await?.is_none()
        {
            return Ok(());
        }
        Err(Error::stop(format!("{} was truncated, altered or loaded while it was read", table.name)).help("try again"))
    }

    /// Looks in a second snapshot for a later ALTER TABLE of the versions table.
    pub(super) async fn expect_same_versions(&mut self, record: &TableRecord) -> Result<()> {
        self.reader.target().rollback().await?;
        let records = self.reader.snapshot().await?.map(|it| it.records).unwrap_or_default();
        if records.iter().any(|it| it.versions == record.versions) {
            return Ok(());
        }
        Err(Error::stop(format!("{} was altered while it was read", record.definition.table_name())).help("try again"))
    }

    /// Returns a caveat for a time after the sink's last transaction.
    pub(super) fn lag_note(&self, micros: i64) -> Option<String> {
        let reached = match self.head.number {
            0 => "The sink has applied no change yet".into(),
            _ => format!("The sink's last transaction is of {} UTC", &utc(self.head.clock_micros)[..22]),
        };
        (self.head.clock_micros <= micros)
            .then(|| format!("{reached}; if the pipeline is behind, later ones are missing here."))
    }

    /// Returns a caveat for whatever takes a transaction to be the source's.
    pub(super) fn claims_note(&self, record: &TableRecord) -> Option<String> {
        (self.by_triggers && record.definition.engine != txtrail_runtime::db::postgres::ENGINE).then(|| {
            "With triggers on this source, one transaction here may be several of the source's, at the time of the last."
                .into()
        })
    }
}
