//! Publishes one staged transaction, a window of operations at a time.

use txtrail_runtime::{Error, Result};
use txtrail_schemas::{Address, Audience, Call, ChangeKind, Kind, Operation, Statement, cells};

use super::chain::Chains;
use super::{Encoded, Object, Staged, Staging, Step};
use crate::output::Output;
use crate::writer::Transaction;

/// Operations that were staged out of turn are put in order within this much.
const WINDOW_BYTES: usize = 16 << 20;

#[derive(Default)]
pub struct Open {
    pub last: u64,
    window: Vec<Waiting>,
    bytes: usize,
    chains: Chains,
    /// As last published.
    sites: Vec<String>,
    statement: Option<Statement>,
}

struct Waiting {
    sites: Vec<String>,
    statement: Option<Statement>,
    content: Content,
}

enum Content {
    Change(Encoded),
    Call(Box<Call>),
}

fn call(staged: &mut Staged) -> Content {
    let texts = |row| cells(row).map(|(value, _)| value.to_text(Kind::Text));
    let arguments = texts(&staged.names[1]).flatten().zip(texts(&staged.values[1])).collect();
    let document = (staged.object == Object::Document).then(|| staged.data.take().unwrap_or_default());
    Content::Call(Box::new(Call { name: staged.name.clone(), arguments, document }))
}

impl Staging {
    pub(super) async fn take(&mut self, mut staged: Staged, output: &mut Output) -> Result<()> {
        if self.open.is_none() {
            let position = staged.last.to_string();
            let id = staged.transaction.clone().unwrap_or_else(|| position.clone());
            output.begin(Transaction { id, position, committed_micros: staged.committed_micros });
            self.open = Some(Open { last: staged.last, ..Open::default() });
        }
        let bytes = staged.values.iter().map(Vec::len).sum::<usize>() + staged.data.as_ref().map_or(0, String::len);
        let content = match staged.object {
            Object::Definition => return self.prepare(&staged, output).await,
            Object::Method | Object::Document => call(&mut staged),
            Object::Table(_) => match self.encode(&staged, output).await? {
                Some(change) => Content::Change(change),
                None => return Ok(()),
            },
        };
        let user = staged.user.filter(|_| self.config.records_user());
        let statement = user.map(|user| Statement { user, time_micros: staged.time_micros });
        let Some(open) = &mut self.open else { return Ok(()) };
        open.window.push(Waiting { sites: staged.sites, statement, content });
        open.bytes += bytes + 2 * size_of::<Waiting>();
        if open.bytes >= WINDOW_BYTES { self.publish_window(output).await } else { Ok(()) }
    }

    async fn encode(&mut self, staged: &Staged, output: &mut Output) -> Result<Option<Encoded>> {
        let mut step = self.capture.encode(staged, output)?;
        if matches!(step, Step::Prepare) {
            self.prepare(staged, output).await?;
            step = self.capture.encode(staged, output)?;
        }
        match step {
            Step::Publish(change) => Ok(Some(change)),
            Step::Skip => Ok(None),
            Step::Prepare => {
                Err(Error::lost(format!("staged operation {} does not fit {}", staged.number, staged.name)))
            }
        }
    }

    async fn prepare(&mut self, staged: &Staged, output: &mut Output) -> Result<()> {
        self.publish_window(output).await?;
        self.capture.prepare(staged, output).await
    }

    async fn publish_window(&mut self, output: &mut Output) -> Result<()> {
        let Some(open) = &mut self.open else { return Ok(()) };
        let changes: Vec<_> = open
            .window
            .iter()
            .map(|it| if let Content::Change(change) = &it.content { Some(change) } else { None })
            .collect();
        let (order, broken) = open.chains.order(&changes, output.definitions(), open.bytes >= WINDOW_BYTES);
        for table in broken {
            if let Some(name) = output.definitions().get(&table).map(|definition| definition.table_name()) {
                tracing::warn!(
                    "{name} will be loaded again: a transaction's staged changes of one row do not follow each other"
                );
                output.reload(table, Audience::default());
            }
        }
        let mut window: Vec<_> = open.window.drain(..).map(Some).collect();
        open.bytes = 0;
        for Waiting { sites, statement, content } in order.into_iter().filter_map(|place| window[place].take()) {
            if sites != open.sites {
                open.sites.clone_from(&sites);
                output.put(Operation::Address(Address { sinks: sites }));
            }
            if let Some(statement) = statement.filter(|it| Some(it) != open.statement.as_ref()) {
                output.put(Operation::Statement(open.statement.insert(statement).clone()));
            }
            match content {
                Content::Call(call) => output.put(Operation::Call(call)),
                Content::Change(change) => {
                    let columns = output.definitions().get(&change.table).map_or(0, |it| it.columns.len());
                    let width = if change.kind == ChangeKind::Truncate { 0 } else { columns };
                    output.change(
                        change.table,
                        change.kind,
                        change.in_load,
                        width,
                        [&change.rows[0], &change.rows[1]],
                    )?;
                    self.capture.follow(&change, output)?;
                }
            }
            output.send_if_full().await?;
        }
        Ok(())
    }

    /// Ends the open transaction, if there is one, at the bookmark.
    pub(super) async fn commit(&mut self, output: &mut Output) -> Result<()> {
        self.publish_window(output).await?;
        self.bookmark.print(output.bookmark_mut());
        if self.open.take().is_some() {
            output.commit();
        }
        Ok(())
    }
}
