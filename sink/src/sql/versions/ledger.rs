//! Nets any number of steps in bounded memory, and writes their outcomes as of one moment.
//!
//! Steps that outgrow memory are sorted on disk by their rows' identities, so that each row's come together. All
//! versions are closed before any is opened, since the target may take two keys for equal that the source does not.

use std::hash::BuildHasher;
use std::rc::Rc;

use foldhash::HashSet;
use foldhash::fast::RandomState;
use txtrail_runtime::{Error, Result, tasks};
use txtrail_schemas::Row;

use super::apply;
use crate::destination::Flow;
use crate::plan::Moment;
use crate::plan::versions::{Net, Outcome, Step, StepKind, Timeline, VersionsTable};
use crate::spool::Spool;
use crate::sql::writer::Writer;

const MAX_HELD_BYTES: usize = 8 << 20;
/// What a step takes in memory beside its row, by the time that it is planned.
const STEP_BYTES: usize = 256;
const PAGE_BYTES: usize = 1 << 20;
const STEP_KINDS: [StepKind; 4] = [StepKind::Remove, StepKind::Add, StepKind::Stored, StepKind::Carried];

/// One table's share of a ledger.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Lane(usize);

#[derive(Default)]
pub(super) struct Ledger {
    /// Each lane's table, unless its steps were discarded.
    tables: Vec<Option<Rc<VersionsTable>>>,
    nets: Vec<Net>,
    used: HashSet<usize>,
    held: Vec<(Lane, Step)>,
    held_bytes: usize,
    spool: Option<Spool>,
    hasher: RandomState,
}

/// Makes what comes before a row in a spool.
fn heading(lane: Lane, kind: u8, number: u64) -> Vec<u8> {
    [&(lane.0 as u64).to_be_bytes()[..], &number.to_be_bytes(), &[kind]].concat()
}

fn read_record(record: &[u8]) -> Result<(Lane, u8, u64, Row)> {
    let read = || {
        let (lane, rest) = record.split_first_chunk()?;
        let (number, rest) = rest.split_first_chunk()?;
        let (kind, row) = rest.split_first()?;
        let (lane, number) = (Lane(u64::from_be_bytes(*lane) as usize), u64::from_be_bytes(*number));
        Some((lane, *kind, number, Row::from_encoded(row.to_vec())))
    };
    read().ok_or_else(|| Error::transient("a temporary file is damaged"))
}

/// The outcomes of a ledger that is on disk.
struct Spooled {
    closed: Spool,
    others: Spool,
}

impl Spooled {
    fn net(mut nets: Vec<Net>, steps: &Spool) -> Result<Self> {
        let (spooled, mut group) = (Self { closed: Spool::new()?, others: Spool::new()? }, (Lane(0), Vec::new()));
        let end_group = |nets: &mut [Net], lane: Lane| nets[lane.0].drain().try_for_each(|it| spooled.add(lane, it));
        steps.by_key(|key, record| {
            let (lane, kind, number, row) = read_record(record)?;
            if group.1 != key {
                end_group(&mut nets, std::mem::replace(&mut group, (lane, key.to_vec())).0)?;
            }
            nets[lane.0].add(Step { kind: STEP_KINDS[usize::from(kind) % STEP_KINDS.len()], row, number });
            Ok(())
        })?;
        end_group(&mut nets, group.0).map(|()| spooled)
    }

    fn add(&self, lane: Lane, outcome: Outcome) -> Result<()> {
        let (spool, kind, number, row) = match outcome {
            Outcome::Close(row) => (&self.closed, b'c', 0, row),
            Outcome::Open { row, number } => (&self.others, b'o', number, row),
            Outcome::Amend(row) => (&self.others, b'a', 0, row),
        };
        spool.add_joined(&[], [&heading(lane, kind, number), row.encoded()])
    }

    fn read(record: Vec<u8>) -> Result<(Lane, Outcome)> {
        let (lane, kind, number, row) = read_record(&record)?;
        let outcome = match kind {
            b'c' => Outcome::Close(row),
            b'o' => Outcome::Open { row, number },
            _ => Outcome::Amend(row),
        };
        Ok((lane, outcome))
    }
}

impl Ledger {
    /// Opens a lane. With `knows_stored`, each present version that is to be closed will be among its steps.
    pub(super) fn open(&mut self, table: &Rc<VersionsTable>, knows_stored: bool) -> Lane {
        self.tables.push(Some(table.clone()));
        self.nets.push(Net::new(table, knows_stored));
        Lane(self.nets.len() - 1)
    }

    pub(super) fn discard(&mut self, lane: Lane) {
        self.tables[lane.0] = None;
    }

    pub(super) fn is_unused(&self, lane: Lane) -> bool {
        !self.used.contains(&lane.0)
    }

    /// Tells whether a row of this size can be added without going to disk.
    pub(super) fn has_room(&self, row: &Row) -> bool {
        self.spool.is_none() && self.held_bytes + STEP_BYTES + row.encoded().len() <= MAX_HELD_BYTES
    }

    pub(super) fn add(&mut self, lane: Lane, step: Step) -> Result<()> {
        self.used.insert(lane.0);
        if self.has_room(&step.row) {
            self.held_bytes += STEP_BYTES + step.row.encoded().len();
            // A row of the log would keep its whole message in memory.
            self.held.push((lane, Step { row: Row::from_encoded(step.row.encoded().to_vec()), ..step }));
            return Ok(());
        }
        let spool = self.spool.take().map_or_else(Spool::new, Ok)?;
        for (lane, Step { kind, row, number }) in self.held.drain(..).chain([(lane, step)]) {
            let Some(table) = &self.tables[lane.0] else { continue };
            let key = [lane.0 as u64, self.hasher.hash_one(table.identity(&row))].map(u64::to_be_bytes).concat();
            spool.add_joined(&key, [&heading(lane, kind as u8, number), row.encoded()])?;
        }
        self.spool = Some(spool);
        Ok(())
    }

    /// Writes the outcomes, and tells whether any version was closed or opened.
    pub(super) async fn write(mut self, writer: &mut Writer, at: Moment) -> Flow<bool> {
        let Some(spool) = self.spool.take() else {
            self.held.drain(..).for_each(|(lane, step)| self.nets[lane.0].add(step));
            let nets = self.nets.iter_mut().enumerate();
            let outcomes = nets.flat_map(|(place, net)| net.drain().map(move |it| (Lane(place), it))).collect();
            return self.write_outcomes(writer, outcomes, at).await;
        };
        let (nets, mut has_changed) = (std::mem::take(&mut self.nets), false);
        let netting = tasks::on_thread(move || Spooled::net(nets, &spool));
        let Spooled { closed, others } = writer.transaction.kept_alive(netting).await??;
        for spool in [closed, others] {
            let mut read = 0;
            while let page @ [_, ..] = &mut spool.page(read, PAGE_BYTES)?[..] {
                read += page.len();
                let outcomes = page.iter_mut().map(std::mem::take).map(Spooled::read).collect::<Result<_>>()?;
                has_changed |= self.write_outcomes(writer, outcomes, at).await?;
            }
        }
        Ok(has_changed)
    }

    async fn write_outcomes(&self, writer: &mut Writer, outcomes: Vec<(Lane, Outcome)>, at: Moment) -> Flow<bool> {
        let has_changed = outcomes.iter().any(|(_, outcome)| !matches!(outcome, Outcome::Amend(_)));
        let mut writes = Vec::new();
        for outcomes in outcomes.chunk_by(|one, next| one.0 == next.0) {
            let Some(table) = &self.tables[outcomes[0].0.0] else { continue };
            let mut timeline = Timeline::new(table);
            outcomes.iter().for_each(|(_, outcome)| timeline.add(outcome.clone(), at));
            writes.push((table.id, timeline.into_writes()));
        }
        drop(outcomes);
        apply::write(writer, writes).await.map(|()| has_changed)
    }
}
