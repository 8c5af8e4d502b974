//! Compares and repairs one table at a time, and waits for a pipeline that is on the move.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;
use std::time::{Duration, Instant};

use txtrail_runtime::config::{OnExistingRows, OnTruncate, OutputKind, Pattern, SinkConfig};
use txtrail_runtime::snapshot::SnapshotReader;
use txtrail_runtime::{Error, ErrorKind, Result};
use txtrail_schemas::TableName;

use super::compare::{Comparer, Comparison, Glance};
use super::digest::Fault;
use super::replicas::{Replicas, Subject};
use super::share::Share;
use super::verdict::{Outcome, Verdict};
use crate::destination::Stored;
use crate::plan::{RenamedOut, ReplicaState, TableRecord, reload_advice};
use crate::shaping::TableShape;

/// A running pipeline moves the checkpoint sooner than this, by a heartbeat if need be.
const STANDSTILL: Duration = Duration::from_secs(8);
const FIRST_MESSAGE: Duration = Duration::from_secs(3);
/// How long a pipeline that moves is waited for, from the last table that could be compared.
const PATIENCE: Duration = Duration::from_secs(120);

const ROWS_AT_ONCE: usize = 2000;
const ROWS_A_ROUND: usize = 100_000;
/// How many rows are repaired at most. Each round reads the table again, so past this a reload is quicker.
const MAX_ROWS: u64 = 500_000;
const MAX_SPREADS: usize = 3;
/// The producer's state is kept as text, and parsed in three forms.
const COPIES_OF_STATE: usize = 4;

#[derive(Default)]
struct Round {
    /// How many rows differed before it, if they could be counted and repaired.
    left: Option<u64>,
    spreads: bool,
}

pub struct Verifier<'a> {
    config: Rc<SinkConfig>,
    source: &'a mut dyn SnapshotReader,
    target: Box<dyn Replicas>,
    is_connected: bool,
    records: BTreeMap<TableName, TableRecord>,
    /// About how much memory the tables' definitions take, here and in the source's reader.
    catalog_bytes: usize,
    /// The checkpoint's sequence number, and when that was first seen.
    sequence: u64,
    moved: Instant,
    succeeded: Instant,
}

impl<'a> Verifier<'a> {
    pub(crate) async fn connect(
        config: Rc<SinkConfig>,
        target: Box<dyn Replicas>,
        source: &'a mut dyn SnapshotReader,
    ) -> Result<Self> {
        if !config.writes(OutputKind::Replica) {
            return Err(Error::config(format!("the sink {} writes no replica", &*config.name))
                .help("name another sink, or add \"replica\" to its `write`"));
        }
        let (now, records) = (Instant::now(), BTreeMap::new());
        let mut verifier = Self {
            config,
            source,
            target,
            is_connected: false,
            records,
            catalog_bytes: 0,
            sequence: 0,
            moved: now,
            succeeded: now,
        };
        // A sink that was started just before this command needs a moment for its first message.
        while !verifier.try_to_connect().await? && now.elapsed() < FIRST_MESSAGE {
            tokio::time::sleep(FIRST_MESSAGE / 20).await;
        }
        verifier.reconnect().await.map(|()| verifier)
    }

    pub(super) async fn reconnect(&mut self) -> Result<()> {
        if self.is_connected || self.try_to_connect().await? {
            return Ok(());
        }
        Err(Error::stop(format!("the sink {} has applied nothing yet", &*self.config.name))
            .help("start it with `txtrail run`"))
    }

    /// Connects, unless the sink has applied nothing, and tells which.
    async fn try_to_connect(&mut self) -> Result<bool> {
        let Some((Stored { checkpoint, records }, state)) = self.target.connect().await? else { return Ok(false) };
        if self.sequence != checkpoint.head.sequence {
            (self.sequence, self.moved) = (checkpoint.head.sequence, Instant::now());
        }
        self.catalog_bytes = COPIES_OF_STATE * state.values().map(String::len).sum::<usize>();
        self.source.connect(state).await.inspect_err(|_| self.target.disconnect())?;
        self.records.clear();
        for record in records.into_iter().filter(|record| record.state != ReplicaState::Retired) {
            self.records.entry(record.definition.table_name()).or_insert(record);
        }
        self.is_connected = true;
        Ok(true)
    }

    pub(super) fn disconnect(&mut self) {
        self.is_connected = false;
        self.target.disconnect();
        self.source.disconnect();
    }

    pub(super) fn settings(&self) -> &SinkConfig {
        &self.config
    }

    pub(super) fn catalog_bytes(&self) -> usize {
        self.catalog_bytes
    }

    pub(super) fn room_in_source(&self) -> usize {
        self.source.room_for_readers()
    }

    pub(super) fn renew_patience(&mut self) {
        self.succeeded = Instant::now();
    }

    pub(super) fn comparer<'b>(&'b mut self, share: &'b Share) -> Comparer<'b> {
        Comparer { sink: &self.config, source: self.source, target: &mut *self.target, share }
    }

    /// Lists the sink's tables that match, or all. `captured` are the source's, which the sink may not know yet.
    pub fn tables(&self, captured: Vec<TableName>, patterns: &[Pattern]) -> Result<Vec<TableName>> {
        let known = self.records.keys().cloned();
        let is_asked_for = |table: &TableName| self.config.takes(table) || self.renamed_out(table).is_some();
        let all: BTreeSet<_> = known.chain(captured).filter(is_asked_for).collect();
        if let Some(unknown) = patterns.iter().find(|pattern| !all.iter().any(|table| pattern.matches(table))) {
            let names: Vec<_> = all.iter().flat_map(|table| [table.to_string(), table.name.clone()]).collect();
            let names: Vec<_> = names.iter().map(|it| &**it).collect();
            let error = Error::config(format!("{unknown} is no table of the sink {}", &*self.config.name));
            return Err(if names.is_empty() {
                error
            } else {
                error.help(txtrail_runtime::config::suggest(&unknown.to_string(), &names))
            });
        }
        Ok(all.into_iter().filter(|table| patterns.is_empty() || patterns.iter().any(|it| it.matches(table))).collect())
    }

    /// Lists up to `limit` keys.
    pub async fn verify(&mut self, table: &TableName, limit: usize) -> Result<Verdict> {
        Ok(match self.compare(table, limit, false).await? {
            Ok((subject, comparison)) => Verdict::of(subject.table(), &comparison, limit),
            Err(error) => {
                let mut verdict = Verdict::unknown(table);
                verdict.explain(Some(&error));
                verdict
            }
        })
    }

    /// Unless `thorough`, a small replica passes if it has the source's present rows.
    async fn compare(
        &mut self,
        table: &TableName,
        limit: usize,
        thorough: bool,
    ) -> Result<Result<(Subject, Comparison)>> {
        let compare = async |this: &mut Self| {
            let subject = this.subject(table)?;
            let alone = Share::among(1);
            let mut comparer = this.comparer(&alone);
            if !thorough && let Glance::Equal(comparison) = comparer.glance(&subject).await? {
                return Ok((subject, *comparison));
            }
            comparer.exactly(&subject, None, limit).await.map(|comparison| (subject, comparison))
        };
        self.patiently(compare).await
    }

    /// Tries again for as long as that may help. The outer error is a server that cannot be reached.
    async fn patiently<T>(&mut self, mut attempt: impl AsyncFnMut(&mut Self) -> Result<T>) -> Result<Result<T>> {
        let delay = self.config.commit_delay();
        for tries in 1u32.. {
            self.reconnect().await?;
            let (stood_still, outcome) = (self.moved.elapsed() > STANDSTILL + delay, attempt(self).await);
            let Err(error) = &outcome else {
                self.succeeded = Instant::now();
                return Ok(outcome);
            };
            self.disconnect();
            // The first try may have gone by what was read long before.
            let waits =
                error.kind() == ErrorKind::Transient && !stood_still && self.succeeded.elapsed() < PATIENCE + delay;
            if tries > 1 && !waits {
                return Ok(outcome);
            } else if tries == 10 {
                tracing::info!("waiting, because {}", error.summary());
            }
            tokio::time::sleep(Duration::from_millis(20) * (tries - 1).min(50)).await;
        }
        unreachable!("patience ends first")
    }

    /// Says why a table that the sink's `tables` name by a former name is not written.
    fn renamed_out(&self, table: &TableName) -> Option<String> {
        let out = self.records.get(table)?.renamed_out(&self.config, self.records.values())?;
        out.is_named.then_some(out.why)
    }

    pub(super) fn subject(&self, table: &TableName) -> Result<Subject> {
        if let Some(why) = self.renamed_out(table) {
            return Err(Error::stop(format!("the replica of {table} stands still: {why}")).help(RenamedOut::HELP));
        }
        let (mut names, mut records) = (vec![table.clone()], Vec::new());
        while let Some(name) = names.get(records.len()) {
            let record = self.records.get(name);
            let reload = || reload_advice(&self.config, name);
            let record = match record.map(|record| (record, record.state)) {
                Some((record, ReplicaState::Live)) => record,
                Some((record, ReplicaState::Suspended)) if !record.unwanted || !self.config.takes(name) => {
                    return Err(Error::stop(format!("the replica of {name} is suspended")).help(reload()));
                }
                Some(_) => return Err(Error::transient(format!("{name} is being loaded")).help("let the load end")),
                None => {
                    return Err(
                        Error::transient(format!("the sink does not have {name}")).help("let the pipeline catch up")
                    );
                }
            };
            // A parent counts only if cascades pass through it: the source logs those that begin there.
            for parent in record.definition.references.iter().map(|reference| &reference.parent) {
                let passes = self.records.get(parent).is_some_and(|it| !it.definition.references.is_empty());
                if passes && !names.contains(parent) {
                    names.push(parent.clone());
                }
            }
            records.push(record.clone());
        }
        let replica = records[0].replica.as_ref().map(|replica| replica.name.clone());
        let replica = replica.ok_or_else(|| {
            Error::stop(format!("{table} has no replica")).help(format!("run `txtrail reload {table}`"))
        })?;
        let shapes = records.iter().map(|it| TableShape::as_recorded(&self.config, it)).collect::<Result<_>>()?;
        Ok(Subject { records, shapes, replica })
    }

    /// Repairs the `tables` whose `verdicts` say that they differ. Only a comparison says that one is repaired.
    pub async fn repair(&mut self, tables: &[TableName], verdicts: &mut [Verdict], limit: usize) -> Result<()> {
        for _ in 0..MAX_SPREADS {
            if !self.repair_in_rounds(tables, verdicts).await? {
                break;
            }
            for (table, verdict) in tables.iter().zip(&mut *verdicts) {
                if matches!(verdict.outcome, Outcome::Equal | Outcome::Repaired) {
                    let now = self.verify(table, limit).await?;
                    if now.outcome != Outcome::Equal {
                        *verdict = Verdict { repaired: verdict.repaired, ..now };
                    }
                }
            }
        }
        Ok(())
    }

    /// Repairs in rounds, since one table may wait for another's rows. Tells whether that may have changed other rows.
    async fn repair_in_rounds(&mut self, tables: &[TableName], verdicts: &mut [Verdict]) -> Result<bool> {
        let (mut fewest, mut advanced, mut spreads) = (vec![u64::MAX; tables.len()], true, false);
        while std::mem::take(&mut advanced) {
            for ((table, verdict), fewest) in tables.iter().zip(&mut *verdicts).zip(&mut fewest) {
                if verdict.outcome == Outcome::Different {
                    let round = self.repair_once(table, verdict).await?;
                    spreads |= round.spreads;
                    if let Some(left) = round.left.filter(|left| left < fewest) {
                        (*fewest, advanced) = (left, true);
                    }
                }
            }
        }
        Ok(spreads)
    }

    async fn repair_once(&mut self, table: &TableName, verdict: &mut Verdict) -> Result<Round> {
        let reload = reload_advice(&self.config, table);
        let compared = self.compare(table, ROWS_A_ROUND, true).await?.and_then(|compared| {
            let too_many = || Error::stop("too many rows differ to mend them one by one").help(&reload);
            (compared.1.differences.counts.iter().sum::<u64>() <= MAX_ROWS).then_some(compared).ok_or_else(too_many)
        });
        verdict.explain(compared.as_ref().err());
        let Ok((subject, Comparison { mut differences, hasher, generated, .. })) = compared else {
            return Ok(Round::default());
        };
        let (left, mut spreads) = (differences.counts.iter().sum(), false);
        let mut why = differences.listed.iter().find_map(|it| self.reason_to_spare(&subject, it.fault));
        differences.listed.retain(|it| self.reason_to_spare(&subject, it.fault).is_none());
        for some in differences.listed.chunks(ROWS_AT_ONCE) {
            let repair = async |this: &mut Self| this.target.repair(this.source, &subject, &hasher, some).await;
            match self.patiently(repair).await? {
                Ok(repaired) => {
                    verdict.repaired += repaired.rows;
                    (spreads, why) = (spreads || repaired.spreads, why.or(repaired.refusal));
                }
                Err(error) => {
                    verdict.explain(Some(&error));
                    return Ok(Round { left: None, spreads });
                }
            }
        }
        if !generated.is_empty() && differences.listed.iter().any(|it| it.fault == Fault::Different) {
            let columns = generated.join(", ");
            let error = Error::stop(format!("some rows cannot be mended, and the replica computes {columns} itself"));
            why.get_or_insert(error.help("compute that alike on both sides, or leave it out with exclude_columns"));
        }
        match left {
            0 => verdict.outcome = Outcome::Repaired,
            _ => verdict.explain(Some(&why.unwrap_or_else(|| Error::stop("some rows cannot be mended").help(reload)))),
        }
        Ok(Round { left: Some(left), spreads })
    }

    /// Says why a row is left alone. A setting may let the replica keep what the source lacks, and that may be the only
    /// copy.
    fn reason_to_spare(&self, subject: &Subject, fault: Fault) -> Option<Error> {
        let found = subject.records[0].replica.as_ref().is_some_and(|replica| !replica.created);
        let spares_columns = !self.config.updates_all_columns(&subject.table().table_name());
        let setting = match fault {
            Fault::Extra if self.config.on_truncate == OnTruncate::Ignore => "on_truncate = \"ignore\"",
            Fault::Extra if found && self.config.on_existing_rows == OnExistingRows::Merge => {
                "on_existing_rows = \"merge\""
            }
            Fault::Different if spares_columns => "update_all_columns = false",
            _ => return None,
        };
        let error =
            Error::stop(format!("some rows are left as they are, since {setting} lets the replica keep its own"));
        Some(error.help("to lose those, repair with a copy of the configuration that lacks this setting"))
    }
}
