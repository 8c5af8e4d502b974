//! Decodes the log's messages in order.
//!
//! The reader yields each message once, puts fragments together, and gives every operation what the operations before
//! it in its transaction say about it: its change number, its statement and its audience. A message with `part == 0`
//! begins a transaction, and voids one that had not ended, since a producer that restarts sends that one again. What to
//! do at a hole in the sequence is the caller's choice.

use std::sync::Arc;

use txtrail_schemas::{Audience, Damage, Head, Header, Message, Operation, Reassembly, Statement};

use crate::state::CONTINUES_KEY;

/// An operation at its place in a transaction. It is never a `Statement` or an `Address`, which the reader consumes.
#[derive(Debug)]
#[non_exhaustive]
pub struct Item {
    pub operation: Operation,
    /// The number in `header__change_seq`. An operation that takes none has that of the next change.
    pub number: u64,
    /// Who made the change and when, if the source records that.
    pub statement: Option<Arc<Statement>>,
    audience: Option<Arc<Audience>>,
}

impl Item {
    /// Puts another operation at the same place.
    pub fn with(&self, operation: Operation) -> Self {
        Self { operation, number: self.number, statement: self.statement.clone(), audience: self.audience.clone() }
    }

    /// Lists the sinks that a change or call is for. An empty list means all.
    pub fn sinks(&self) -> &[String] {
        self.audience.as_ref().map_or(&[], |audience| &audience.sinks)
    }
}

#[derive(Default)]
pub struct LogReader {
    head: Head,
    /// The sink whose changes and calls are wanted, or None for those of every sink.
    sink: Option<String>,
    reassembly: Reassembly,
    open: Option<OpenTransaction>,
}

struct OpenTransaction {
    next_number: u64,
    statement: Option<Arc<Statement>>,
    audience: Option<Arc<Audience>>,
    /// The changes and calls that follow are addressed to other sinks.
    is_for_others: bool,
}

impl LogReader {
    /// Makes a reader that has read everything up to `head`.
    pub fn after(head: Head) -> Self {
        Self { head, ..Self::default() }
    }

    /// Leaves out the changes and calls that are addressed only to other sinks. They still take their numbers.
    pub fn for_sink(self, sink: &str) -> Self {
        Self { sink: Some(sink.into()), ..self }
    }

    /// Returns the position after the last message that was read.
    pub fn head(&self) -> &Head {
        &self.head
    }

    /// Tells whether messages are missing between the last one that was read and this one.
    pub fn has_hole_before(&self, header: &Header) -> bool {
        let begins_log = self.head.sequence == 0 && header.sequence == 1;
        !(begins_log || self.head.is_followed_by(header) || self.head.has_seen(header))
    }

    /// Appends a message's operations to `items`, or none of them if it is damaged.
    ///
    /// Returns false for a message that was read before, or whose transaction began before the reader joined.
    pub fn read(&mut self, message: &Message, items: &mut Vec<Item>) -> Result<bool, Damage> {
        let header = &message.header;
        if self.head.has_seen(header) {
            return Ok(false);
        }
        if header.part == 0 {
            let next_number = header.first_change;
            self.open = Some(OpenTransaction { next_number, statement: None, audience: None, is_for_others: false });
        }
        let (is_joined, before) = (self.open.is_some(), items.len());
        if let Some(open) = &mut self.open {
            let each = |operation| open.take(operation, self.sink.as_deref(), items);
            self.reassembly.read_each(message, each).inspect_err(|_| items.truncate(before))?;
        }
        self.open.take_if(|_| header.last);
        self.head.advance(header);
        Ok(is_joined)
    }
}

impl OpenTransaction {
    fn take(&mut self, operation: Operation, sink: Option<&str>, items: &mut Vec<Item>) {
        let number = self.next_number;
        match operation {
            Operation::Statement(statement) => return self.statement = Some(Arc::new(statement)),
            Operation::Address(address) => {
                let audience = Audience { sinks: address.sinks };
                self.is_for_others = sink.is_some_and(|sink| !audience.includes(sink));
                return self.audience = Some(Arc::new(audience));
            }
            Operation::Change(ref change) => self.next_number += u64::from(change.kind.is_numbered()),
            Operation::Call(_) => self.next_number += 1,
            Operation::Note(_) | Operation::Define(_) | Operation::Mark(_) | Operation::Resync(_) => {}
        }
        if !(self.is_for_others && matches!(operation, Operation::Change(_) | Operation::Call(_))) {
            items.push(Item { operation, number, statement: self.statement.clone(), audience: self.audience.clone() });
        }
    }
}

/// Returns the sinks that may join the log at this message, if it begins a reload of every table.
pub(crate) fn reload_audience(message: &Message) -> Option<Audience> {
    let mut operations = Vec::new();
    Reassembly::default().read(message, &mut operations).ok()?;
    match operations.into_iter().next()? {
        Operation::Resync(resync) => Some(Audience { sinks: resync.sinks }),
        _ => None,
    }
}

/// Returns the checkpoint that this message goes on from, if it is the first in Kafka of a pipeline that ran without.
pub(crate) fn continued_head(message: &Message) -> Option<Head> {
    if message.header.sequence != 1 {
        return None;
    }
    let mut operations = Vec::new();
    Reassembly::default().read(message, &mut operations).ok()?;
    match operations.into_iter().next()? {
        Operation::Note(note) if note.key == CONTINUES_KEY => serde_json::from_str(&note.value?).ok(),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use bytes::Bytes;
    use txtrail_schemas::{Address, Change, ChangeKind, Row};

    use super::*;

    fn change(kind: ChangeKind) -> Operation {
        Operation::Change(Change { table: 1, kind, in_load: false, old: Row::default(), new: Row::default() })
    }

    fn address(sink: &str) -> Operation {
        Operation::Address(Address { sinks: vec![sink.into()] })
    }

    fn header(sequence: u64, part: u64, last: bool) -> Header<'static> {
        Header {
            stream: Head::default().stream,
            sequence,
            part,
            last,
            transaction_id: "7",
            position: "",
            committed_micros: 0,
            clock_micros: 0,
            first_change: 10,
            changes: 0,
            bookmark: "",
        }
    }

    fn encode(header: Header, operations: &[Operation]) -> Vec<u8> {
        let (mut body, mut message) = (Vec::new(), Vec::new());
        operations.iter().for_each(|operation| operation.put(&mut body));
        header.put(&mut message, operations.len(), &body);
        message
    }

    /// Returns each item's number and user, or None if the reader passes the message over.
    fn read(reader: &mut LogReader, header: Header, operations: &[Operation]) -> Option<Vec<String>> {
        let (bytes, mut items) = (Bytes::from(encode(header, operations)), Vec::new());
        let is_new = reader.read(&Message::open(&bytes).unwrap(), &mut items).unwrap();
        let show = |item: &Item| format!("{}{}", item.number, item.statement.as_ref().map_or("", |it| &it.user));
        is_new.then(|| items.iter().map(show).collect())
    }

    #[test]
    fn numbers_statements_and_audiences_last_until_a_transaction_begins_again() {
        let (insert, load) = (|| change(ChangeKind::Insert), || change(ChangeKind::Load));
        let statement = Operation::Statement(Statement { user: " ann".into(), time_micros: 0 });
        let reader = &mut LogReader::default().for_sink("ours");
        let first = [insert(), statement, load(), insert(), address("theirs"), insert()];
        assert_eq!(read(reader, header(1, 0, false), &first).unwrap(), ["10", "11 ann", "11 ann"]);
        let second = [insert(), address("ours"), insert(), address("theirs")];
        assert_eq!(read(reader, header(2, 1, false), &second).unwrap(), ["14 ann"]);
        assert_eq!(read(reader, header(3, 0, true), &[insert()]).unwrap(), ["10"]);
    }

    #[test]
    fn repeats_and_the_rest_of_an_unseen_transaction_are_passed_over() {
        let (reader, insert) = (&mut LogReader::default(), [change(ChangeKind::Insert)]);
        assert!(!reader.has_hole_before(&header(1, 0, true)) && reader.has_hole_before(&header(5, 1, true)));
        assert_eq!(read(reader, header(5, 1, true), &insert), None);
        assert!(!reader.has_hole_before(&header(6, 0, true)) && reader.has_hole_before(&header(7, 0, true)));
        assert_eq!(read(reader, header(6, 0, true), &insert).unwrap(), ["10"]);
        assert!(!reader.has_hole_before(&header(6, 0, true)));
        assert_eq!(read(reader, header(6, 0, true), &insert), None);
    }

    #[test]
    fn a_damaged_message_yields_nothing_and_is_not_counted_as_read() {
        let mut bytes = encode(header(1, 0, true), &[change(ChangeKind::Insert)]);
        bytes.push(0);
        let (mut reader, mut items) = (LogReader::default(), Vec::new());
        assert_eq!(reader.read(&Message::open(&bytes.into()).unwrap(), &mut items), Err(Damage::Malformed));
        assert_eq!((items.len(), reader.head().sequence), (0, 0));
    }
}
