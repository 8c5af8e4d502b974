//! Reports what a transaction holds: rows under their relation messages, truncates, and the event trigger's notes.

use std::slice::from_ref;
use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use txtrail_runtime::config::Config;
use txtrail_runtime::db::postgres::Session;
use txtrail_runtime::{Error, Result, own_table_comment};
use txtrail_schemas::{ChangeKind, Statement, TableId, TableName};

use super::facts::Facts;
use super::infer::infer;
use super::inventory::{Inventory, Server, is_wanted};
use super::layout::Layout;
use super::notes::{Described, Note};
use super::pgoutput::{Event, Oid, Old, Relation, Tuple};
use super::position::Snapshot;
use super::setup::leaves_out;
use super::tables::Tables;
use super::tracked::{Evidence, Tracked};
use crate::capture::{Annotation, Change, Feed, Reload};

pub(crate) struct Changes {
    config: Arc<Config>,
    trusts_notes: bool,
    with_generated: bool,
    relations: Relations,
    open: OpenChanges,
    /// Room for a change's old and new row.
    rows: [Vec<u8>; 2],
}

/// What the stream's relation messages have said.
#[derive(Default)]
struct Relations {
    last: HashMap<Oid, Relation>,
    /// The table of the message just before this event.
    previous: Option<Oid>,
    notes_table: Option<Oid>,
    /// The partitions that log only their key, and their roots.
    keyed_partitions: HashMap<Oid, Oid>,
    /// The partitioned tables with rows in a partition that their facts lack.
    strayed: HashSet<Oid>,
}

/// What is known of the open transaction.
#[derive(Default)]
struct OpenChanges {
    xid: u64,
    /// Waits for a change of a captured table.
    statement: Option<Statement>,
    rewritten: Vec<Oid>,
}

impl Changes {
    pub(crate) fn new(config: Arc<Config>, server: &Server) -> Self {
        let (relations, open, rows) = Default::default();
        Self {
            config,
            trusts_notes: server.has_true_notes(),
            with_generated: server.with_generated(),
            relations,
            open,
            rows,
        }
    }

    pub(crate) fn follow_server(&mut self, server: &Server) {
        (self.trusts_notes, self.with_generated) = (server.has_true_notes(), server.with_generated());
    }

    pub(crate) fn begin(&mut self, xid: u64) {
        self.open = OpenChanges { xid, ..OpenChanges::default() };
    }

    pub(crate) fn relation(&mut self, relation: Relation, tables: &mut Tables) {
        let (oid, known) = (relation.oid, &mut self.relations);
        // A partition's message follows its root's, and only that says whether its old rows are whole.
        let root = known.previous.replace(oid).and_then(|root| tables.get(root)).map(|it| &it.facts);
        let root = root.filter(|root| root.partitioned && tables.get(oid).is_none() && relation.schema != "txtrail");
        known.strayed.extend(root.filter(|root| !root.filenodes.contains_key(&oid)).map(|root| root.oid));
        match root.filter(|_| !relation.full_identity) {
            Some(root) => known.keyed_partitions.insert(oid, root.oid),
            None => known.keyed_partitions.remove(&oid),
        };
        if self.trusts_notes && relation.schema == "txtrail" && relation.name == "notes" {
            known.notes_table = Some(oid);
        }
        tables.forget_layout(oid);
        known.last.insert(oid, relation);
    }

    /// Adds, to an error of the sender, the table that it has described last if it failed right after that.
    pub(crate) fn name_table(&self, error: Error) -> Error {
        match self.relations.previous.and_then(|oid| self.relations.last.get(&oid)) {
            Some(it) => error.context(format!("cannot read a change of {}", TableName::new(&it.schema, &it.name))),
            None => error,
        }
    }

    /// Notes that the next relation message does not follow another.
    pub(crate) fn end_relations(&mut self) {
        self.relations.previous = None;
    }

    pub(crate) async fn publish(
        &mut self,
        event: Event<'_>,
        session: &mut Session,
        tables: &mut Tables,
        feed: &mut Feed,
    ) -> Result<()> {
        let (oids, kind, old, new) = match &event {
            Event::Insert { table, new } if Some(*table) == self.relations.notes_table => {
                return Box::pin(self.note(*new, session, tables, feed)).await;
            }
            Event::Insert { table, new } => (from_ref(table), ChangeKind::Insert, None, Some(*new)),
            Event::Update { table, old, new } => (from_ref(table), ChangeKind::Update, *old, Some(*new)),
            Event::Delete { table, old } => (from_ref(table), ChangeKind::Delete, Some(*old), None),
            Event::Truncate { tables } => (&tables[..], ChangeKind::Truncate, None, None),
            _ => return Ok(()),
        };
        for &table in oids {
            loop {
                match tables.layout(table) {
                    None => Box::pin(self.lay_out(table, session, tables, feed)).await?,
                    Some(None) => break,
                    Some(Some(layout)) => {
                        match old.iter().map(|it| it.tuple).chain(new).find_map(|it| layout.unknown_label(it)) {
                            Some(label) => Box::pin(tables.learn_label(session, table, label, feed)).await?,
                            None => break self.change(layout, kind, old, new, feed)?,
                        }
                    }
                }
            }
        }
        Ok(())
    }

    fn change(
        &mut self,
        layout: &Layout,
        kind: ChangeKind,
        old: Option<Old>,
        new: Option<Tuple>,
        feed: &mut Feed,
    ) -> Result<()> {
        self.rows.iter_mut().for_each(|row| {
            row.clear();
            row.shrink_to(1 << 20);
        });
        let (table, keyed) = (layout.definition(), &self.relations.keyed_partitions);
        let trusts_nulls = keyed.is_empty() || keyed.values().all(|&root| table.id != TableId::from(root));
        let may_be_ambiguous = kind != ChangeKind::Truncate
            && layout.encode(old, new, kind == ChangeKind::Insert, trusts_nulls, &mut self.rows)?;
        if let Some(statement) = self.open.statement.take() {
            feed.annotate(Annotation::Statement(statement));
        }
        let holds = |snapshot: &str| Snapshot::parse(snapshot).is_some_and(|snapshot| snapshot.sees(self.open.xid));
        feed.change(Change { table, kind, rows: &mut self.rows, may_be_ambiguous }, holds)
    }

    /// Brings the table's definition to that of its last relation message.
    async fn lay_out(&mut self, table: Oid, session: &mut Session, tables: &mut Tables, feed: &mut Feed) -> Result<()> {
        let unknown = || Error::stop("the source sent rows of an unknown table");
        let relation = self.relations.last.get(&table).ok_or_else(unknown)?;
        let name = TableName::new(&relation.schema, &relation.name);
        let is_current =
            |it: &Tracked| it.facts.table_name() == name && it.facts.has_columns_of(relation, it.with_generated);
        if tables.get(table).map_or(name.schema != "txtrail" && is_wanted(&self.config, &name), |it| !is_current(it)) {
            self.follow_relation(relation, session, tables, feed).await?;
        }
        // The partition may be gone again before the survey looks, and would leave its rows behind.
        if self.relations.strayed.remove(&table) {
            feed.reload(table.into(), Reload::Altered("it has rows in a partition that is not known"));
        }
        tables.lay_out(relation);
        Ok(())
    }

    async fn follow_relation(
        &self,
        relation: &Relation,
        session: &mut Session,
        tables: &mut Tables,
        feed: &mut Feed,
    ) -> Result<()> {
        let catalog = Facts::read(session, &[relation.oid]).await?.pop();
        let (old, comment) =
            (tables.get(relation.oid), format!("SELECT obj_description({}, 'pg_class')", relation.oid));
        if old.is_none() && session.value(comment).await? == Some(own_table_comment(self.config.pipeline())) {
            return Ok(());
        }
        // A publication of all tables has a new one before the survey has seen it.
        if old.is_none() {
            let inventory = Inventory::read_one(session, &self.config, relation.oid).await?;
            if let Some(table) = leaves_out(&self.config, &inventory, tables.all()) {
                feed.leave_out(table);
                return Ok(());
            }
            tables.learn_ancestors(&inventory);
        }
        let old = tables.get(relation.oid);
        let fits = |flag: &bool| old.is_some_and(|old| old.facts.has_columns_of(relation, *flag));
        let usual = self.with_generated;
        let with_generated = [usual, !usual].into_iter().find(fits).unwrap_or(usual);
        let (facts, certain) = infer(old.map(|old| &old.facts), relation, catalog.as_ref(), with_generated);
        let new = old.cloned().unwrap_or_default().with_streamed(facts, session).await?;
        let new = Tracked { with_generated, ..new };
        let doubt = (!certain && old.is_some_and(|old| !old.facts.has_columns_of(relation, with_generated)))
            .then_some(Reload::Altered("its columns changed in a way that the log does not explain"));
        tables.observe(new, Evidence::Catalog, doubt, feed)
    }

    async fn note(
        &mut self,
        row: Tuple<'_>,
        session: &mut Session,
        tables: &mut Tables,
        feed: &mut Feed,
    ) -> Result<()> {
        match Note::parse(row)? {
            Note::Statement { login, username, time_micros } if self.config.records_user() => {
                let user = if self.config.source.trust_username && !username.is_empty() { username } else { login };
                self.open.statement = Some(Statement { user, time_micros });
            }
            Note::Rewrite(table) => self.open.rewritten.push(table),
            Note::Unlogged(table) => _ = feed.reload(table.into(), Reload::Gap("it was unlogged for a while")),
            Note::Definition(Described { tag, facts }) => {
                // An earlier release's event trigger may describe a table as it was before a column that is known by now.
                let known = tables.get(facts.oid).filter(|it| it.facts.last_number <= facts.last_number);
                let Some(old) = known else { return Ok(()) };
                let evidence = Evidence::Trigger {
                    rewrote: self.open.rewritten.contains(&facts.oid),
                    created_table: tag == "CREATE TABLE",
                };
                let new = old.with_streamed(facts, session).await?;
                tables.observe(new, evidence, None, feed)?;
            }
            Note::Partitions(partitions) => {
                let Some(mut new) = tables.get(partitions.root).cloned() else { return Ok(()) };
                let adds_up = partitions.apply(&mut new.facts);
                let doubt = (!adds_up).then_some(Reload::Altered("a partition was attached or removed"));
                tables.observe(new, Evidence::Trigger { rewrote: false, created_table: true }, doubt, feed)?;
            }
            Note::Statement { .. } | Note::Other => {}
        }
        Ok(())
    }
}
