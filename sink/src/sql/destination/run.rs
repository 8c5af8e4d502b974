//! Commits a run of the producer's own transactions: all at once, or else one by one.

use std::collections::BTreeMap;

use txtrail_runtime::{Error, ErrorKind};

use super::SqlDestination;
use crate::destination::{Batch, Flow, Interrupt, LoadStep, TableEvent, TransactionEnd};
use crate::plan::Entry;
use crate::sql::rows::Rows;
use crate::sql::runs::{Wave, waves};
use crate::sql::{commit, definitions, loads};

impl SqlDestination {
    /// Commits a run in one transaction. If the target refuses that, it takes each step by itself, to find the table.
    pub(super) async fn take_run(&mut self, mut run: Vec<Vec<LoadStep>>, ends: &[TransactionEnd]) -> Flow {
        let Some(last) = ends.last() else { return Ok(()) };
        self.follow(&last.transaction);
        self.prepare_for(&[]).await?;
        let mut has_events = false;
        for step in run.iter().flatten() {
            let LoadStep::Event(event) = step else { continue };
            self.holds.make_way(&mut self.writer, &event.change).await?;
            has_events = true;
        }
        let (steps, sequence) = (run.iter_mut().flatten().collect(), last.checkpoint.head.sequence);
        self.workers.fill((&mut self.writer, &mut self.unfit), steps, sequence).await?;
        let (unfit, is_hurried) = (self.unfit.clone(), has_events && self.writer.transaction.hurry().await?);
        let error = match self.take_together(&run, ends).await {
            Err(Interrupt::Failed(error)) if (is_hurried || ends.len() > 1) && may_be_about_one_table(&error) => error,
            outcome => return outcome,
        };
        tracing::debug!("taking one table at a time: {}", error.summary());
        if self.writer.rollback().await.is_err() {
            self.writer.transaction.reconnect(&self.database).await?;
            self.writer.reload().await?;
        }
        self.unfit = unfit;
        match self.take_one_by_one(run, ends).await {
            // That error was exact, and a replay would only come to it again.
            Err(Interrupt::Again(_)) if !is_hurried => Err(error.into()),
            outcome => outcome,
        }
    }

    async fn take_together(&mut self, run: &[Vec<LoadStep>], ends: &[TransactionEnd]) -> Flow {
        self.writer.transaction.begin().await?;
        for wave in waves(run.iter().flatten()) {
            Box::pin(self.take_wave(wave)).await?;
        }
        self.close_run(ends).await
    }

    async fn take_wave(&mut self, wave: Wave<'_>) -> Flow {
        wave.look_ahead(&mut self.writer).await?;
        let mut defined = Vec::new();
        for event in wave.definitions {
            let (writer, at) = (&mut self.writer, event.with(()));
            match event.change.clone() {
                TableEvent::Define(define) if writer.transaction.is_hurried() => {
                    let table = defined.push_mut(at.with(define.definition.id)).change;
                    writer.transaction.move_to(at.seq());
                    definitions::take(writer, *define).await?;
                    writer.tables.create_history(&mut writer.transaction, table).await?;
                }
                event => self.take_event(event, &at).await?,
            }
        }
        for table in defined {
            self.writer.transaction.move_to(table.seq());
            definitions::open(&mut self.writer, table.change).await?;
        }
        for event in wave.starts {
            self.take_event(event.change.clone(), &event.with(())).await?;
        }
        self.write_loaded(&wave.rows.concat()).await?;
        let Some(last) = wave.ends.last() else { return Ok(()) };
        self.writer.transaction.move_to(last.seq());
        loads::end(&mut self.writer, &Vec::from_iter(wave.ends.iter().map(|end| end.change))).await
    }

    async fn take_one_by_one(&mut self, run: Vec<Vec<LoadStep>>, ends: &[TransactionEnd]) -> Flow {
        for (steps, end) in run.into_iter().zip(ends) {
            self.follow(&end.transaction);
            self.writer.transaction.begin().await?;
            for step in steps {
                match step {
                    LoadStep::Rows(rows) => self.write_loaded(&rows).await?,
                    LoadStep::Event(event) => self.take_event(event.change.clone(), &event.with(())).await?,
                }
            }
            self.close_run(std::slice::from_ref(end)).await?;
        }
        Ok(())
    }

    async fn write_loaded(&mut self, rows: &[Entry]) -> Flow {
        if rows.is_empty() {
            return Ok(());
        }
        self.unfit.add(&mut self.writer, rows).await?;
        Rows::new(&mut self.writer).apply(rows).await
    }

    /// Commits the open transaction as if it had been one with all the notes of these.
    async fn close_run(&mut self, ends: &[TransactionEnd]) -> Flow {
        let Some(TransactionEnd { transaction, checkpoint, .. }) = ends.last() else { return Ok(()) };
        let notes: BTreeMap<_, _> = ends.iter().flat_map(|end| &end.notes).map(|note| (&note.key, note)).collect();
        let (transaction, checkpoint, notes) =
            (transaction.clone(), checkpoint.clone(), notes.into_values().cloned().collect());
        let ends = vec![TransactionEnd { entries: 0, transaction, changes: 0, checkpoint, notes }];
        commit::commit(&mut self.writer, &Batch { entries: Vec::new(), ends }).await?;
        self.unfit.flush(self.writer.tables.catalog());
        Ok(())
    }
}

/// Tells whether less at once may get further than work that ended like this.
fn may_be_about_one_table(error: &Error) -> bool {
    !matches!(error.kind(), ErrorKind::Transient | ErrorKind::Superseded) || error.overflow().is_some()
}
