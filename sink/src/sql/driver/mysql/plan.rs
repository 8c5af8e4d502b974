//! The SQL of a statement, for one row at a time or for many.

use std::cell::{Cell, RefCell};
use std::rc::Rc;

use txtrail_runtime::db::mysql::{Base, ColumnType, Flavor, qualified};
use txtrail_runtime::{Error, ErrorKind, Result};
use txtrail_schemas::{Kind, Value};

use super::catalog::{Index, Stored, Table};
use super::types::{compares_loosely, is_text};
use super::{lenient, literal};
use crate::plan::{Action, Expect, Field, Statement, folds};
use crate::sql::driver::list;

/// How many keys one delete names. With more, the server may give up on the index.
const MAX_KEYS: usize = 500;
/// How many keys one update names. Each row that it finds is tested against them all.
const MAX_CASES: usize = 200;

/// A column, and the values that go into it.
pub(super) struct Slot {
    pub quoted: String,
    pub column: Stored,
    pub kind: Kind,
    matching: Matching,
    takes_blank: bool,
    /// Stands for the value while a large row is written, if the server has that already.
    staged: RefCell<Option<String>>,
}

#[derive(Clone, Copy, PartialEq)]
enum Matching {
    Plain,
    Bytes,
    /// The column's own comparison finds the row by an index, and the bytes decide.
    Both,
    Folded,
}

/// Turns an expression of this type into one that equals only the very same value.
pub(super) fn exactly(expression: &str, column: &ColumnType) -> String {
    match column.base {
        Base::Geometry(_) => format!("CAST({expression} AS BINARY)"),
        _ if is_text(column) || column.base == Base::Json => {
            format!("CAST(CONVERT({expression} USING utf8mb4) AS BINARY)")
        }
        _ => expression.into(),
    }
}

impl Slot {
    pub(super) fn new(table: &Table, field: &Field, folded: bool) -> Result<Self> {
        let column = table.column(&field.column.name)?.clone();
        let stored = &column.column_type;
        let as_in_source =
            || ColumnType::parse(&field.values.native).is_some_and(|it| it.collation == stored.collation);
        let matching = match stored.base {
            Base::Json | Base::Geometry(_) => Matching::Bytes,
            _ if !is_text(stored) => Matching::Plain,
            _ if folded && folds(&field.values) && !as_in_source() => Matching::Folded,
            _ if compares_loosely(stored) && !as_in_source() => Matching::Both,
            _ => Matching::Plain,
        };
        let takes_blank = lenient::takes_blank(&field.values, stored);
        Ok(Self {
            quoted: column.quoted(),
            column,
            kind: field.values.kind,
            matching,
            takes_blank,
            staged: RefCell::default(),
        })
    }

    fn is_blank(&self, value: Value) -> bool {
        self.takes_blank && value == Value::text("")
    }

    pub(super) fn stage(&self, expression: Option<String>) {
        self.staged.replace(expression);
    }

    pub(super) fn put(&self, out: &mut String, value: Value) -> Result<()> {
        if let Some(expression) = &*self.staged.borrow() {
            out.push_str(expression);
            return Ok(());
        }
        if self.is_blank(value) {
            out.push_str("''");
            return Ok(());
        }
        let Stored { name, column_type, .. } = &self.column;
        literal::put(out, value, self.kind, column_type).ok_or_else(|| literal::refusal(name, column_type))
    }

    /// Appends the test that the column has the value. `equals` is `=` or `<=>`.
    pub(super) fn put_test(&self, out: &mut String, equals: &str, value: Value) -> Result<()> {
        let Self { quoted, column: Stored { column_type, .. }, .. } = self;
        if matches!(self.matching, Matching::Plain | Matching::Both) {
            out.extend([quoted, equals]);
            self.put(out, value)?;
        }
        if self.matching != Matching::Plain {
            let mut literal = String::new();
            self.put(&mut literal, value)?;
            let [stored, wanted] = [quoted, &literal].map(|side| match self.matching {
                Matching::Folded => exactly(&format!("lower(rtrim({side}))"), column_type),
                _ => exactly(side, column_type),
            });
            out.extend([if self.matching == Matching::Both { " AND " } else { "" }, &stored, equals, &wanted]);
        }
        Ok(())
    }
}

/// What a statement must have found.
#[derive(Clone, Copy)]
pub(super) enum Check {
    Nothing,
    FoundSome,
    Found(u64),
    /// Each row of an insert met one with its key.
    Overwritten(u64),
}

pub(super) struct Plan {
    pub statement: Rc<Statement>,
    pub table: Rc<Table>,
    name: String,
    by: Vec<Slot>,
    set: Vec<Slot>,
    /// What comes before and after the rows of an insert.
    insert: (String, String),
    /// The test for `while_null`, with the `AND` after it, or nothing.
    null_test: String,
    /// Its updates or deletes may go many to a statement.
    in_sets: bool,
    flavor: Flavor,
    /// How many warnings the last statement is to give.
    warnings: Cell<usize>,
}

impl Plan {
    pub(super) fn new(statement: &Rc<Statement>, table: Rc<Table>, flavor: Flavor) -> Result<Self> {
        let slots = |fields: &[Field]| {
            fields.iter().map(|it| Slot::new(&table, it, statement.folded)).collect::<Result<Vec<_>>>()
        };
        let (mut by, set, name) = (slots(&statement.by)?, slots(&statement.set)?, qualified(&table.physical));
        for slot in by.iter_mut().filter(|slot| statement.exact && compares_loosely(&slot.column.column_type)) {
            let is_indexed = table.indexes.iter().any(|index| index.columns.contains(&slot.column.physical));
            slot.matching = if is_indexed { Matching::Both } else { Matching::Bytes };
        }
        let overwrite =
            if statement.action == Action::Insert { String::new() } else { overwrite(&table, &by, &set, flavor) };
        let insert = (
            format!("INSERT INTO {name} ({}) VALUES ", list(by.iter().chain(&set), |it| it.quoted.clone())),
            overwrite,
        );
        let independent = !statement.in_order && !statement.exact && by.iter().all(|it| it.matching == Matching::Plain);
        let while_null = statement.while_null.as_ref().map(|name| table.column(name)).transpose()?;
        let null_test = while_null.map_or(String::new(), |column| format!("{} IS NULL AND ", column.quoted()));
        let closes = while_null.is_some() && set.len() == 1 && !statement.in_order && !statement.exact;
        let in_sets = closes
            || independent
                && match statement.action {
                    Action::Update(expect) => expect == Expect::One && updates_by_insert(&table, &by, &set),
                    _ => !by.is_empty(),
                };
        Ok(Self {
            statement: statement.clone(),
            table,
            name,
            by,
            set,
            insert,
            null_test,
            in_sets,
            flavor,
            warnings: Cell::new(0),
        })
    }

    pub(super) fn slots(&self) -> impl Iterator<Item = &Slot> {
        self.by.iter().chain(&self.set)
    }

    /// Tells how many warnings the statement that was just written gives if it stores every value exactly.
    pub(super) fn take_warnings(&self) -> usize {
        self.warnings.take()
    }

    /// Writes one statement for as many of the `left` rows as suit it, and counts those off.
    pub(super) fn put<'a>(
        &self,
        out: &mut String,
        values: &mut impl Iterator<Item = Value<'a>>,
        left: &mut usize,
        max_bytes: usize,
    ) -> Result<Check> {
        let (before, many) = (*left, self.in_sets && *left > 1);
        let expect = match self.statement.action {
            Action::Insert | Action::Upsert => {
                return self.put_inserts(out, values, left, max_bytes).map(|()| Check::Nothing);
            }
            Action::Update(expect) if many && !self.null_test.is_empty() => {
                self.put_cases(out, values, left, max_bytes).map(|()| expect)?
            }
            Action::Update(_) if many => {
                self.put_inserts(out, values, left, max_bytes)?;
                return Ok(Check::Overwritten((before - *left) as u64));
            }
            Action::Delete(expect) if many => self.put_deletes(out, values, left, max_bytes).map(|()| expect)?,
            Action::Update(expect) | Action::Delete(expect) => {
                *left -= 1;
                self.put_one(out, values).map(|()| expect)?
            }
        };
        Ok(match expect {
            Expect::One if before - *left == 1 => Check::FoundSome,
            Expect::One => Check::Found((before - *left) as u64),
            Expect::None => Check::Found(0),
            Expect::Any => Check::Nothing,
        })
    }

    /// Appends a value to store. It refuses a NULL for which the server might make up a number or take the present.
    fn put_stored(&self, out: &mut String, slot: &Slot, value: Value) -> Result<()> {
        if matches!(value, Value::Null | Value::Unchanged) && !slot.column.nullable && !self.table.has_triggers() {
            return Err(Error::new(ErrorKind::Refused, format!("column {} cannot be null", slot.column.name)));
        }
        if slot.is_blank(value)
            && let Some(blank) = lenient::blank(self.flavor, &slot.column.column_type)
        {
            out.push_str(blank);
            self.warnings.update(|count| count + usize::from(self.flavor == Flavor::MariaDb));
            return Ok(());
        }
        slot.put(out, value)
    }

    fn put_inserts<'a>(
        &self,
        out: &mut String,
        values: &mut impl Iterator<Item = Value<'a>>,
        left: &mut usize,
        max_bytes: usize,
    ) -> Result<()> {
        out.push_str(&self.insert.0);
        // The server counts overwritten rows only if there are several.
        let (before, least) = (*left, if self.by.is_empty() { 1 } else { 2 });
        while *left > 0 && (before - *left < least || out.len() < max_bytes) {
            out.push_str(if *left == before { "(" } else { ",(" });
            for (place, (slot, value)) in self.by.iter().chain(&self.set).zip(&mut *values).enumerate() {
                out.push_str(if place == 0 { "" } else { "," });
                self.put_stored(out, slot, value)?;
            }
            out.push(')');
            *left -= 1;
        }
        out.push_str(&self.insert.1);
        Ok(())
    }

    fn put_deletes<'a>(
        &self,
        out: &mut String,
        values: &mut impl Iterator<Item = Value<'a>>,
        left: &mut usize,
        max_bytes: usize,
    ) -> Result<()> {
        out.extend(["DELETE FROM ", &self.name, " WHERE "]);
        for row in 0..MAX_KEYS.min(*left) {
            if let [only] = &self.by[..] {
                out.extend(if row == 0 { [&only.quoted, " IN ("] } else { [",", ""] });
                only.put(out, values.next().unwrap_or(Value::Null))?;
            } else {
                out.push_str(if row == 0 { "(" } else { " OR " });
                self.put_tests(out, values)?;
            }
            *left -= 1;
            if out.len() >= max_bytes {
                break;
            }
        }
        out.push(')');
        Ok(())
    }

    /// Spells an update of one column, with a value for each key.
    fn put_cases<'a>(
        &self,
        out: &mut String,
        values: &mut impl Iterator<Item = Value<'a>>,
        left: &mut usize,
        max_bytes: usize,
    ) -> Result<()> {
        let (slot, mut keys) = (&self.set[0], Vec::new());
        out.extend(["UPDATE ", &self.name, " SET ", &slot.quoted, "=CASE"]);
        while *left > 0 && keys.len() < MAX_CASES && (keys.is_empty() || out.len() < max_bytes / 2) {
            let tests = keys.push_mut(String::new());
            self.put_tests(tests, values)?;
            out.extend([" WHEN ", tests, " THEN "]);
            slot.put(out, values.next().unwrap_or(Value::Null))?;
            *left -= 1;
        }
        out.extend([" END WHERE ", &self.null_test, "(", &keys.join(" OR "), ")"]);
        Ok(())
    }

    /// Spells a query for as many of the `left` keys as suit it, and counts those off. It gives a 1 for each that the
    /// table has, and a 0 for each other.
    pub(super) fn find_keys<'a>(
        &self,
        values: &mut impl Iterator<Item = Value<'a>>,
        left: &mut usize,
        max_bytes: usize,
    ) -> Result<String> {
        let (mut query, before) = (String::from("SELECT CONCAT(''"), *left);
        while *left > 0 && before - *left < MAX_KEYS && query.len() < max_bytes {
            query.extend([",EXISTS(SELECT 1 FROM ", &self.name, " WHERE "]);
            self.put_tests(&mut query, values)?;
            query.push(')');
            *left -= 1;
        }
        Ok(query + ")")
    }

    pub(super) fn put_tests<'a>(&self, out: &mut String, values: &mut impl Iterator<Item = Value<'a>>) -> Result<()> {
        out.push_str(if self.by.is_empty() { "TRUE" } else { "" });
        for (place, (slot, value)) in self.by.iter().zip(values).enumerate() {
            out.push_str(if place == 0 { "" } else { " AND " });
            slot.put_test(out, if self.statement.exact { "<=>" } else { "=" }, value)?;
        }
        Ok(())
    }

    /// Spells the test that a stored row is of the same tenant as this one.
    pub(super) fn tenant_test<'a>(&self, values: impl Iterator<Item = Value<'a>>) -> Result<String> {
        let mut test = String::from("TRUE");
        for (slot, value) in self.by.iter().zip(values).take(self.statement.constants) {
            test.push_str(" AND ");
            slot.put_test(&mut test, "=", value)?;
        }
        Ok(test)
    }

    fn put_one<'a>(&self, out: &mut String, values: &mut impl Iterator<Item = Value<'a>>) -> Result<()> {
        let mut tests = String::new();
        self.put_tests(&mut tests, values)?;
        let deletes = matches!(self.statement.action, Action::Delete(_));
        out.extend([if deletes { "DELETE FROM " } else { "UPDATE " }, &self.name]);
        for (place, (slot, value)) in self.set.iter().zip(values).enumerate() {
            out.extend([if place == 0 { " SET " } else { "," }, &slot.quoted, "="]);
            self.put_stored(out, slot, value)?;
        }
        // ON UPDATE would give them the target's clock.
        for column in
            self.table.columns.iter().filter(|it| it.stamped && self.set.iter().all(|slot| slot.column.name != it.name))
        {
            if !deletes && self.statement.source_columns.iter().any(|name| column.is_called(name)) {
                out.push_str(&format!(",{0}={0}", column.quoted()));
            }
        }
        out.extend([" WHERE ", &self.null_test, &tests, if self.statement.exact { " LIMIT 1" } else { "" }]);
        Ok(())
    }
}

/// Tells whether inserting the row, and overwriting the one that is in its way, does just what the update does.
fn updates_by_insert(table: &Table, by: &[Slot], set: &[Slot]) -> bool {
    let is_in = |slots: &[Slot], name: &String| slots.iter().any(|slot| slot.column.physical == *name);
    let is_the_key = |index: &Index| {
        !index.partial && index.columns.len() == by.len() && index.columns.iter().all(|name| is_in(by, name))
    };
    let finds_its_row = unique_indexes(table).any(is_the_key)
        && (unique_indexes(table).count() == 1 || guarded(by).is_some() && !may_have_period(table));
    let whole = table.columns.iter().all(|it| it.generated || is_in(by, &it.physical) != is_in(set, &it.physical));
    finds_its_row && whole && !table.has_triggers() && by.iter().all(|slot| !slot.column.generated)
}

/// MariaDB overwrites no row of a table with a key `WITHOUT OVERLAPS`, of which it lists only the columns.
fn may_have_period(table: &Table) -> bool {
    let is_time = |column: &&Stored| matches!(column.column_type.base, Base::Date | Base::DateTime | Base::Timestamp);
    unique_indexes(table).any(|index| table.columns_of(index).into_iter().filter(is_time).count() >= 2)
}

fn unique_indexes(table: &Table) -> impl Iterator<Item = &Index> {
    table.indexes.iter().filter(|index| index.unique)
}

/// Finds a column of the key that keeps its value exactly when it passes through `IF`.
fn guarded(by: &[Slot]) -> Option<&Slot> {
    let passes = |column: &ColumnType| {
        is_text(column) || matches!(column.base, Base::Integer(_) | Base::Binary | Base::VarBinary)
    };
    by.iter().find(|slot| passes(&slot.column.column_type))
}

/// Spells the clause by which an insert overwrites the row that has its key.
fn overwrite(table: &Table, by: &[Slot], set: &[Slot], flavor: Flavor) -> String {
    let name = qualified(&table.physical);
    let new = |quoted: &str| {
        if flavor == Flavor::MariaDb { format!("VALUES({quoted})") } else { format!("txtrail_row.{quoted}") }
    };
    // Another unique index may put another row in the way. A subquery with two rows then fails the statement.
    let guard = guarded(by).filter(|_| unique_indexes(table).count() > 1).map(|Slot { quoted, .. }| {
        let [stored, wanted] = [list(by, |it| format!("{name}.{}", it.quoted)), list(by, |it| new(&it.quoted))];
        format!(
            "{quoted}=IF(IF(({stored})=({wanted}),1,(SELECT 1 UNION ALL SELECT 2)),{name}.{quoted},{name}.{quoted}),"
        )
    });
    let prefixed = table.primary_key().filter(|key| key.partial);
    let assignments = list(set, |Slot { quoted, column, .. }| {
        let new = new(quoted);
        // A row whose key only begins alike is another row. The column refuses the NULL.
        match prefixed.is_some_and(|key| key.columns.contains(&column.physical)) {
            true => format!("{quoted}=IF({name}.{quoted}={new},{new},NULL)"),
            false => format!("{quoted}={new}"),
        }
    });
    let alias = if flavor == Flavor::MariaDb { "" } else { " AS txtrail_row" };
    format!("{alias} ON DUPLICATE KEY UPDATE {}{assignments}", guard.unwrap_or_default())
}
