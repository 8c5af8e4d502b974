//! Reads one chunk of a table, under the definition that the stream has reached.

use txtrail_runtime::postgres::{MISSING_CODES, identifier, literal, qualified};
use txtrail_runtime::{Error, ErrorKind, Result};
use txtrail_schemas::{Definition, Row, TableId};

use super::facts::Facts;
use super::pgoutput::Oid;
use super::position::Snapshot;
use super::tables::Verdict;
use super::tracked::{Tracked, Witness};
use super::types::Types;
use super::{Postgres, is_lock_timeout};
use crate::output::{Key, Output, key_of};
use crate::source::{Chunk, Range};

fn only(tracked: &Tracked) -> String {
    format!("{}{}", if tracked.facts.partitioned { "" } else { "ONLY " }, qualified(&tracked.facts.table_name()))
}

fn select(tracked: &Tracked, definition: &Definition, range: &Range) -> String {
    let columns = definition.columns.iter().map(|it| identifier(&it.name)).collect::<Vec<_>>().join(", ");
    let key = definition.key_columns().map(|it| identifier(&it.name)).collect::<Vec<_>>().join(", ");
    let values = |key: &Key| key.iter().map(|value| literal(value)).collect::<Vec<_>>().join(", ");
    let rest = match range {
        _ if !tracked.has_chunk_key() => String::new(),
        Range::After { key: None, rows } => format!("ORDER BY {key} LIMIT {rows}"),
        Range::After { key: Some(last), rows } => {
            format!("WHERE ({key}) > ({}) ORDER BY {key} LIMIT {rows}", values(last))
        }
        Range::Keys(keys) => {
            format!("WHERE ({key}) IN (({}))", keys.iter().map(values).collect::<Vec<_>>().join("), ("))
        }
    };
    format!("SELECT {columns} FROM {} {rest}", only(tracked))
}

impl Postgres {
    pub(super) async fn read_one_chunk(
        &mut self,
        table: TableId,
        range: Range<'_>,
        output: &mut Output,
    ) -> Result<Option<Chunk>> {
        let Some(tracked) = self.tables.tracked.get(&(table as Oid)).cloned() else { return Ok(None) };
        let failed = |error: Error| match error.kind() {
            ErrorKind::Transient => error,
            _ => error.with_kind(ErrorKind::Stop).context(format!("cannot load {}", tracked.facts.table_name())),
        };
        // Tables that are found together are defined before any is loaded, since foreign keys may link them.
        if self.awaits_proof || self.survey.has_findings() || !self.earlier_writers_are_done(&tracked).await? {
            return Ok(None);
        }
        let chunk = match self.take_snapshot(&tracked, output).await {
            Ok(Some((snapshot, estimated_rows))) => {
                let chunk = self.copy(&tracked, &range, output).await.map_err(failed)?;
                Some(Chunk { snapshot: (!tracked.has_chunk_key()).then_some(snapshot), estimated_rows, ..chunk })
            }
            Err(error) if !is_lock_timeout(&error) => return Err(failed(error)),
            _ => None,
        };
        self.session.run("ROLLBACK").await?;
        Ok(chunk)
    }

    /// A transaction that wrote to the table before it was published, or that an earlier session
    /// published while it waited for a standby, is in neither the stream nor a snapshot until it ends.
    async fn earlier_writers_are_done(&mut self, tracked: &Tracked) -> Result<bool> {
        let earlier = self.writers.get(&tracked.facts.oid);
        if earlier.is_some_and(Vec::is_empty) {
            return Ok(true);
        }
        let stores = tracked.facts.filenodes.keys().map(Oid::to_string).collect::<Vec<_>>().join(",");
        let rows = self.session.rows(format!(
            "SELECT virtualtransaction FROM pg_locks WHERE relation = ANY ('{{{stores}}}') AND mode = 'RowExclusiveLock' AND granted
             AND database = (SELECT oid FROM pg_database WHERE datname = current_database())"
        ));
        let mut writers: Vec<_> = rows.await?.into_iter().flatten().flatten().collect();
        writers.retain(|writer| earlier.is_none_or(|earlier| earlier.contains(writer)));
        let done = writers.is_empty();
        self.writers.insert(tracked.facts.oid, writers);
        Ok(done)
    }

    /// Opens a transaction that holds the table. None if the catalog is ahead of the stream, or the snapshot behind it.
    async fn take_snapshot(&mut self, tracked: &Tracked, output: &Output) -> Result<Option<(String, u64)>> {
        let oid = tracked.facts.oid;
        let stores = tracked.facts.filenodes.keys().map(Oid::to_string).collect::<Vec<_>>().join(",");
        let begin = format!(
            "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY; LOCK TABLE {} IN ACCESS SHARE MODE;
             SELECT pg_current_snapshot(), sum(greatest(reltuples, 0))::int8 FROM pg_class WHERE oid = ANY ('{{{stores}}}')",
            only(tracked)
        );
        let row = match self.session.rows(begin).await {
            // Renamed or dropped, which the survey will find.
            Err(error) if error.has_code(&MISSING_CODES) => return Ok(None),
            rows => rows?.pop().unwrap_or_default(),
        };
        let [Some(text), estimate] = &row[..] else { return Ok(None) };
        self.see(Snapshot::parse(text));
        let Some(facts) = Facts::read(&mut self.session, &[oid]).await?.pop() else { return Ok(None) };
        let types = Types::read(&mut self.session, facts.attributes.iter()).await?;
        if !matches!(self.tables.compare(&tracked.with(facts, &types), Witness::Catalog, output)?, Verdict::Same) {
            self.survey.hurry();
            return Ok(None);
        }
        let estimate = estimate.as_deref().and_then(|rows| rows.parse().ok()).unwrap_or(0);
        Ok(self.unseen.is_empty().then(|| (text.clone(), estimate)))
    }

    async fn copy(&mut self, tracked: &Tracked, range: &Range<'_>, output: &mut Output) -> Result<Chunk> {
        let definition = output.definitions()[&tracked.facts.oid.into()].clone();
        let kinds: Vec<_> = definition.columns.iter().map(|column| column.data_type.kind).collect();
        let (mut chunk, mut last) = (Chunk::default(), Vec::new());
        output.begin_chunk(definition.id);
        let publish = async |row: &[u8]| {
            (chunk.rows, chunk.bytes) = (chunk.rows + 1, chunk.bytes + row.len() as u64);
            row.clone_into(&mut last);
            output.load_row(definition.id, kinds.len(), row).await
        };
        self.session.scan(&select(tracked, &definition, range), &kinds, publish).await?;
        chunk.last_key = (chunk.rows > 0).then(|| key_of(&definition, &Row::from_encoded(last)));
        Ok(chunk)
    }
}
