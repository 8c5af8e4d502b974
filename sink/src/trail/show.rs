//! The changes of one row, or of one transaction.

use txtrail_runtime::config::{Ddl, Pattern};
use txtrail_runtime::{Error, Result};
use txtrail_schemas::{Kind, Row, Value, cells};

use super::Trail;
use super::changes::{Change, Operation, Pairing, truncates};
use super::events::What;
use super::place::Seq;
use super::spool::{Spool, sort_key};
use super::table::{OPERATION, SEQ, TRANSACTION, Table, project};
use super::users::{Among, Users, hex_id};

/// Key changes beyond these are shown, but get no note.
const MAX_NOTED_MOVES: usize = 10;

/// Changes, in commit order.
pub struct Story {
    pub notes: Vec<String>,
    pub(super) tables: Vec<Table>,
    /// Rows of change tables, each after its table's place in `tables`.
    rows: Spool,
    users: Users,
}

pub struct Shown<'a> {
    pub change_seq: String,
    /// As the source numbers it, or else in hex.
    pub transaction: String,
    pub committed_micros: i64,
    pub user: Option<String>,
    pub table: String,
    pub operation: Operation,
    /// Of the columns that the table had.
    pub cells: Vec<Cell<'a>>,
}

/// A value is `Value::Unchanged` where the history does not have it.
pub struct Cell<'a> {
    pub name: &'a str,
    pub kind: Kind,
    pub is_key: bool,
    pub changed: bool,
    pub old: Option<Value<'a>>,
    pub new: Option<Value<'a>>,
}

impl Change {
    pub fn cells<'a>(&'a self, table: &'a Table) -> impl Iterator<Item = (usize, Cell<'a>)> {
        let [mut olds, mut news] = [&self.old, &self.new].map(|row| row.iter().flat_map(Row::cells));
        table.columns.iter().enumerate().filter_map(move |(place, kept)| {
            let (old, new) = (olds.next(), news.next());
            let changed = old.map(|it| it.1) != new.map(|it| it.1);
            let (old, new, column) = (old.map(|it| it.0), new.map(|it| it.0), &kept.column);
            let is_void = |value: &Value| *value == Value::Null && kept.dropped || !kept.exists_at(self.seq);
            let cell = Cell { name: &column.name, kind: column.data_type.kind, is_key: kept.is_key, changed, old, new };
            (!old.iter().chain(&new).all(is_void)).then_some((place, cell))
        })
    }
}

/// The decimal id that 32 hex digits stand for, unless they are a hash.
pub fn plain_id(hex: &str) -> String {
    u64::from_str_radix(hex, 16).map_or_else(|_| hex.into(), |id| id.to_string())
}

impl Story {
    fn new() -> Result<Self> {
        Ok(Self { notes: Vec::new(), tables: Vec::new(), rows: Spool::new()?, users: Users::new()? })
    }

    /// A row of the table that is next to be pushed.
    fn add(&self, row: &[u8]) -> Result<()> {
        let key = sort_key(cells(row).take(OPERATION + 1).map(|(value, _)| value));
        self.rows.add(&key, &[&self.tables.len().to_le_bytes()[..], row].concat())
    }

    /// Each with its table's place.
    pub(super) fn changes(&self, mut each: impl FnMut(usize, Change) -> Result<()>) -> Result<()> {
        let mut pairing = Pairing::default();
        self.rows.by_key(|_, record| {
            let Some((place, row)) = record.split_first_chunk() else { return Ok(()) };
            let place = usize::from_le_bytes(*place);
            pairing.take(&self.tables[place], row)?.map_or(Ok(()), |change| each(place, change))
        })?;
        pairing.end()
    }

    pub fn each(&self, mut each: impl FnMut(&Shown) -> Result<()>) -> Result<()> {
        self.changes(|place, change| {
            let table = &self.tables[place];
            each(&Shown {
                change_seq: change.seq.to_string(),
                transaction: plain_id(&change.transaction),
                committed_micros: change.committed_micros,
                user: if change.user.is_some() { change.user.clone() } else { self.users.of(table, &change)? },
                table: table.name.to_string(),
                operation: change.operation,
                cells: change.cells(table).map(|(_, cell)| cell).collect(),
            })
        })
    }
}

/// What a transaction's rows say of it.
pub(super) struct Extent {
    pub first: Seq,
    pub last: Seq,
    pub committed_micros: i64,
    /// Why the story may not be that of one whole transaction.
    pub doubts: Vec<String>,
}

impl Trail {
    pub async fn show_row(mut self, name: &Pattern, key: &[String]) -> Result<Story> {
        let table = self.table(name).await?;
        let (values, mut story) = (parse_key(&table, key)?, Story::new()?);
        let tests = values
            .iter()
            .filter_map(|(place, value)| Some((&table.fields[table.headers() + place], "=", value.values().next()?)));
        // An update that changes the key has only one of its two rows among these.
        let (mut halves, before_images) = (Vec::new(), self.settings.ct.before_images);
        let read = self.read_rows(&table, tests.collect(), |row| {
            let [Some(seq), Some(letter)] = [SEQ, OPERATION].map(|at| cells(row).nth(at)?.0.to_text(Kind::Text)) else {
                return Ok(());
            };
            match &*letter {
                "B" => halves.push((seq, "U")),
                "U" if halves.pop_if(|(of, _)| *of == seq).is_none() && before_images => halves.push((seq, "B")),
                _ => {}
            }
            story.add(row)
        });
        read.await.map_err(|error| error.context(format!("cannot look up that key in {}", table.ct)))?;
        for (seq, letter) in &halves {
            let tests =
                [(SEQ, &**seq), (OPERATION, *letter)].map(|(at, text)| (&table.fields[at], "=", Value::text(text)));
            self.read_rows(&table, tests.into(), |row| story.add(row)).await?;
        }
        self.read_rows(&table, vec![truncates(&table)], |row| story.add(row)).await?;
        self.read_users(&table, Among::Values(&values), &mut story.users).await?;
        if self.first(&table, Seq::default(), Some(truncates(&table))).await?.is_some() {
            self.read_users(&table, Among::Truncates, &mut story.users).await?;
        }
        self.read_firsts(&mut story.users).await?;
        let notes = self.row_notes(&table);
        story.tables.push(table);
        story.notes = [moves(&story)?, notes].concat();
        Ok(story)
    }

    fn row_notes(&self, table: &Table) -> Vec<String> {
        let told = table.events.iter().filter(|it| !matches!(it.what, What::Park | What::Repair));
        let mut whys: Vec<_> = told.map(|it| it.describe()).chain(table.cascades()).collect();
        if !self.settings.ct.before_images {
            whys.push("with before_images = false, old values and a change to another key are missing".into());
        }
        if self.settings.ct.ddl == Ddl::Ignore {
            whys.push("with ddl = \"ignore\", truncates and new columns are missing".into());
        }
        whys.into_iter().map(|why| format!("Not among the changes: {why}.")).chain(self.claims_note(table)).collect()
    }

    pub async fn show_transaction(mut self, id: &str) -> Result<Story> {
        let (mut story, extent) = self.read_transaction(id).await?;
        let plain = if is_hex(id) { plain_id(id) } else { id.into() };
        for table in &story.tables {
            self.read_users(table, Among::Transaction(&plain), &mut story.users).await?;
        }
        self.read_firsts(&mut story.users).await?;
        story.notes.extend(extent.doubts.iter().map(|why| format!("This may not be one whole transaction: {why}.")));
        Ok(story)
    }

    pub(super) async fn read_transaction(&mut self, id: &str) -> Result<(Story, Extent)> {
        let hex = if is_hex(id) { id.to_ascii_uppercase() } else { hex_id(id) };
        let (mut story, mut purges, mut doubts) = (Story::new()?, Vec::new(), Vec::new());
        for record in self.records.clone().into_iter().filter(|it| it.ct.is_some()) {
            let ct = record.ct.as_ref().map(|it| it.name.clone()).unwrap_or_default();
            if self.survey.target.inspect(&ct).await?.is_none() {
                story.notes.push(format!("The change table {ct} is missing from the target, with whatever it had."));
                continue;
            }
            let (table, mut found) = (self.open_table(record).await?, false);
            let tests = vec![(&table.fields[TRANSACTION], "=", Value::text(&hex))];
            self.read_rows(&table, tests, |row| story.add(row).map(|()| found = true)).await?;
            purges.extend(table.purge().cloned());
            story.tables.extend(found.then_some(table));
        }
        let (mut first, mut last) = (None, None);
        story.changes(|_, change| {
            first.get_or_insert((change.seq, change.committed_micros));
            last = Some((change.seq, change.committed_micros));
            Ok(())
        })?;
        let purge = purges.into_iter().max_by_key(|it| it.seq);
        let Some(((first, committed_micros), (last, ended_micros))) = first.zip(last) else {
            let error = Error::stop(format!("no change table of this sink has a change of transaction {id}"));
            return Err(purge.into_iter().fold(error, |error, it| error.detail(it.describe())).help(
                "give the id that `history show TABLE KEY` prints, the source's own, or a header__transaction_id",
            ));
        };
        doubts.extend(purge.filter(|it| it.seq.next_tick() > first).map(|it| it.describe()));
        doubts.extend((committed_micros != ended_micros).then(|| "the source has used this id more than once".into()));
        story.notes.extend(story.tables.first().and_then(|table| self.claims_note(table)));
        story.notes.extend(self.cascade_notes(&story));
        Ok((story, Extent { first, last, committed_micros, doubts }))
    }

    fn cascade_notes(&self, story: &Story) -> Vec<String> {
        // Cascades also begin in tables that are not captured, but then not in this story.
        let is_told = |parent| story.tables.iter().any(|table| table.name == parent);
        let children = self.records.iter().map(|it| &it.definition);
        let children = children.filter(|it| it.references.iter().any(|reference| is_told(reference.parent.clone())));
        children
            .map(|it| format!("What foreign keys' cascades did to {} is not in the history.", it.table_name()))
            .collect()
    }
}

fn is_hex(id: &str) -> bool {
    id.len() == 32 && id.bytes().all(|byte| byte.is_ascii_hexdigit())
}

/// Where the row's life goes on under another key.
fn moves(story: &Story) -> Result<Vec<String>> {
    let mut notes = Vec::new();
    story.changes(|place, change| {
        let (table, key) = (&story.tables[place], story.tables[place].key());
        if let [Some(old), Some(new)] = [change.old, change.new].map(|row| row.map(|row| project(&row, &key)))
            && old != new
            && notes.len() < MAX_NOTED_MOVES
        {
            let [old, new] = [old, new].map(|it| if it.is_partial() { "?".into() } else { table.name_row(&key, &it) });
            notes.push(format!(
                "The key changed from ({old}) to ({new}); the other key has the rest of the row's life."
            ));
        }
        Ok(())
    })?;
    Ok(notes)
}

/// Places in `Table::columns`, each with its value.
fn parse_key(table: &Table, words: &[String]) -> Result<Vec<(usize, Row)>> {
    let key = table.key();
    let choices = if key.is_empty() { table.current() } else { key.clone() };
    let name = |place: &usize| &*table.columns[*place].column.name;
    let named = |word| choices.iter().find_map(|it| Some((*it, str::strip_prefix(word, name(it))?.strip_prefix('=')?)));
    let pairs: Vec<_> = match words.iter().map(|word| named(word)).collect() {
        Some(pairs) => pairs,
        None if words.len() == key.len() => key.iter().copied().zip(words.iter().map(|it| &**it)).collect(),
        None => Vec::new(),
    };
    if pairs.is_empty() || key.iter().any(|place| pairs.iter().all(|(given, _)| given != place)) {
        let form = choices.iter().map(|it| format!("{}=VALUE", name(it))).collect::<Vec<_>>().join(" ");
        return Err(match key.len() {
            0 => Error::config(format!("{} has no key", table.name)).help(format!("give one or more of {form}")),
            _ => Error::config(format!("that is no key of {}", table.name)).help(format!("give {form}")),
        });
    }
    let parse = |(place, text): (usize, &str)| {
        let (column, mut encoded) = (&table.columns[place].column, Vec::new());
        let text = match (column.data_type.kind, text) {
            (Kind::Boolean, "true" | "1") => "t".into(),
            (Kind::Boolean, "false" | "0") => "f".into(),
            (Kind::Uuid, _) => text.to_ascii_lowercase(),
            _ => text.into(),
        };
        match Value::put_parsed(column.data_type.kind, text.as_bytes(), &mut encoded) {
            true => Ok((place, Row::from_encoded(encoded))),
            false => Err(Error::config(format!(
                "{text} is no value of {}, which is {}",
                column.name, column.data_type.native
            ))),
        }
    };
    pairs.into_iter().map(parse).collect()
}
