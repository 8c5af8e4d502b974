//! Nets the changes of one source transaction, or a load's rows against the present versions.

use foldhash::HashMap;
use txtrail_schemas::{Change, ChangeKind, Row};

use super::table::{Identity, VersionsTable};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum StepKind {
    Remove,
    Add,
    /// The row is a present version. It may come before or after the other steps of its key.
    Stored,
    /// The same, and some of its values are still in columns that were set aside.
    Carried,
}

/// A row that goes or comes. An update is one of each.
#[derive(Clone)]
pub(crate) struct Step {
    pub kind: StepKind,
    pub row: Row,
    /// The number of its change.
    pub number: u64,
}

pub(crate) fn steps_of(change: &Change, number: u64) -> impl Iterator<Item = Step> {
    use ChangeKind::{Delete, Insert, Update};
    let step = move |kind, row: &Row| Step { kind, row: row.clone(), number };
    let old = matches!(change.kind, Update | Delete).then(|| step(StepKind::Remove, &change.old));
    old.into_iter().chain(matches!(change.kind, Insert | Update).then(|| step(StepKind::Add, &change.new)))
}

#[derive(Clone)]
pub(crate) enum Outcome {
    /// Ends the row's present version, if it has one.
    Close(Row),
    Open {
        row: Row,
        number: u64,
    },
    /// The version stays, and gets its carried values in their new columns.
    Amend(Row),
}

/// What has become of one key, or without a key, of the copies of one row.
#[derive(Default)]
struct NetRow {
    before: Option<Row>,
    after: Option<Row>,
    number: u64,
    /// How many copies have come, less those that have gone.
    surplus: i64,
    /// A key that is new to its table may have several present versions.
    stored: u32,
    is_carried: bool,
}

pub(crate) struct Net {
    /// The places of the key, if any.
    key: Vec<usize>,
    /// Every present version is among the steps.
    knows_stored: bool,
    places: HashMap<Identity, usize>,
    rows: Vec<NetRow>,
}

impl Net {
    pub(crate) fn new(table: &VersionsTable, knows_stored: bool) -> Self {
        Self { key: table.key().to_vec(), knows_stored, places: HashMap::default(), rows: Vec::new() }
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.rows.is_empty()
    }

    pub(crate) fn add(&mut self, Step { kind, row, number }: Step) {
        let place = *self.places.entry(Identity::of(&row, &self.key)).or_insert(self.rows.len());
        let is_first = place == self.rows.len();
        self.rows.extend(is_first.then(NetRow::default));
        let net = &mut self.rows[place];
        net.surplus += if kind == StepKind::Add { 1 } else { -1 };
        match kind {
            StepKind::Add => (net.after, net.number) = (Some(row), number),
            _ if self.key.is_empty() => net.before = Some(row),
            StepKind::Remove if is_first && !self.knows_stored => net.before = Some(row),
            StepKind::Remove => net.after = None,
            StepKind::Stored | StepKind::Carried => {
                (net.before, net.stored, net.is_carried) = (Some(row), net.stored + 1, kind == StepKind::Carried);
            }
        }
    }

    /// Hands out the outcomes, and starts anew. A row is closed before it is opened.
    pub(crate) fn drain(&mut self) -> impl Iterator<Item = Outcome> {
        // Clearing a map costs its capacity, which one large transaction would leave to all the small ones after it.
        self.places.clear();
        self.places.shrink_to(16);
        let (is_keyed, knows_stored) = (!self.key.is_empty(), self.knows_stored);
        self.rows.drain(..).flat_map(move |NetRow { before, after, number, surplus, stored, is_carried }| {
            let open = |row| Outcome::Open { row, number };
            let (close, other, copies) = match () {
                () if !is_keyed && surplus < 0 => (None, before.map(Outcome::Close), surplus.unsigned_abs()),
                () if !is_keyed => (None, after.map(open), surplus.unsigned_abs()),
                () if before == after && stored <= 1 => (None, after.filter(|_| is_carried).map(Outcome::Amend), 1),
                // An insert closes its key too, so that no key has two present versions whatever was missed.
                () => (before.or_else(|| after.clone().filter(|_| !knows_stored)), after.map(open), 1),
            };
            let copies = other.into_iter().flat_map(move |it| std::iter::repeat_n(it, copies as usize));
            close.map(Outcome::Close).into_iter().chain(copies)
        })
    }
}
