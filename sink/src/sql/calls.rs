//! Method calls and documents. Each is written at its position in its source transaction, and so shares its checkpoint.

use txtrail_runtime::config::OnError;
use txtrail_runtime::{Error, ErrorKind, Result, failpoint};
use txtrail_schemas::{Call, Kind, Value, put_timestamp};

use super::parking::storable_name;
use super::store::{OwnTable, TableSpec};
use super::writer::Writer;
use crate::destination::{Flow, Interrupt, Replay};
use crate::plan::history::acd;
use crate::plan::{Entry, NewColumn};

const DOCUMENTS: &str = "InboundDocuments";

/// Runs a method, and does what `on_error` says if the target refuses.
pub(super) async fn take_call(writer: &mut Writer, entry: &Entry<Call>) -> Result<()> {
    let Err(error) = run_method(writer, &entry.change).await? else { return Ok(()) };
    // With "suspend" there is no table to suspend.
    if writer.tables.settings().on_error != OnError::Stop {
        return writer.parking.park_call(&mut writer.transaction, entry, &error).await;
    }
    Err(error
        .context(format!("cannot call {}", storable_name(&entry.change.name)))
        .detail(entry.transaction.describe()))
}

/// Runs a method. The inner error is a refusal, after which nothing of the method is left.
pub(super) async fn run_method(writer: &mut Writer, call: &Call) -> Result<Result<()>> {
    let refusal = |why: String, way_out: &str| {
        Error::new(ErrorKind::Refused, why).help(format!("{way_out} and start again, or set on_error = \"park\""))
    };
    if !writer.tables.settings().methods.iter().any(|listed| **listed == call.name) {
        return Ok(Err(refusal("the sink's `methods` does not list it".into(), "add it there")));
    }
    let target = writer.transaction.target();
    target.savepoint().await?;
    let outcome = target.call(call).await?;
    failpoint("sink.after_call");
    target.end_savepoint(outcome.is_ok()).await?;
    let failed = |error: Error| format!("it is in `methods`, but failed: {}", error.summary());
    Ok(outcome.map_err(|error| refusal(failed(error), "mend the target's procedure")))
}

/// The table `InboundDocuments`, which is opened when the first document comes.
#[derive(Default)]
pub(super) struct Documents(Option<OwnTable>);

impl Documents {
    pub(super) async fn store(&mut self, writer: &mut Writer, at: &Entry<()>, name: &str, document: &str) -> Flow {
        let owner = writer.transaction.owner().clone();
        if self.0.is_none() {
            self.0 = OwnTable::find(writer.transaction.target(), &owner, &spec()).await?;
        }
        let Some(table) = &self.0 else {
            // Sinks share the table, so it is created in a transaction of its own.
            writer.rollback().await?;
            OwnTable::open(writer.transaction.target(), &owner, &spec()).await?;
            return Err(Interrupt::Again(Replay::TableChanged));
        };
        let (seq, mut created, mut writes) = (at.seq().to_string(), Vec::new(), Vec::new());
        put_timestamp(&mut created, at.time_micros());
        let texts = [&seq, name, document, &at.transaction.id].map(Value::text);
        table.add(&mut writes, texts.into_iter().chain([acd::user(at), Value::Text(&created)]));
        let Err(error) = writer.transaction.target().write(&writes).await else { return Ok(()) };
        let error = error.context(format!("cannot store the document {}", storable_name(name)));
        let help = format!("mend {DOCUMENTS} in the target and start again");
        Err(if error.is_about_data() { error.detail(at.transaction.describe()).help(help) } else { error }.into())
    }
}

pub(super) fn spec() -> TableSpec {
    let columns = [
        NewColumn::change_seq("ChangeSeq"),
        NewColumn::own("DocumentName", Kind::Text),
        NewColumn::own("Document", Kind::Text),
        NewColumn::text("TransactionId", 64),
        NewColumn::text("ChangeUser", 256),
        NewColumn::own("TimeCreated", Kind::Timestamp),
    ];
    TableSpec::public(DOCUMENTS, columns).keyed(1)
}
