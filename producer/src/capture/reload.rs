//! Decides whether the rows that the sinks have outlast a change to their table.

use std::rc::Rc;

use txtrail_schemas::{Column, DataType, Definition};

/// Why a table is loaded again.
#[derive(Clone, Copy)]
pub(crate) enum Reload<'a> {
    /// Its rows may have changed by DDL, which is no history.
    Altered(&'a str),
    /// The same goes for the tables that foreign keys cascade into from it.
    Cascading(&'a str),
    /// Changes and their cascades may be missing from the stream, and so from the history.
    Gap(&'a str),
}

/// A table that a source has begun to capture.
pub(crate) struct NewTable {
    pub definition: Rc<Definition>,
    /// It may have rows that the sinks lack. With `load = false`, those of the first start do not.
    pub needs_load: bool,
    /// The source has not kept its changes from before this moment.
    pub found_late: bool,
}

/// A captured table as a source sees it now.
pub(crate) struct Alteration<'a> {
    pub definition: Rc<Definition>,
    /// The highest id that a column of the table had before.
    pub last_column: i32,
    /// A cause for a reload that no definition shows.
    pub reload: Option<Reload<'a>>,
    /// A chunk may have been read after a statement that left the definition as it was.
    pub restarts_load: bool,
}

impl<'a> Alteration<'a> {
    /// Makes the report of a table that is as it was, for the sake of settings that may not be.
    pub(crate) fn none(definition: Rc<Definition>) -> Self {
        Self { definition, last_column: 0, reload: None, restarts_load: false }
    }

    pub(super) fn reason_to_reload(&self, published: &Definition) -> Option<Reload<'a>> {
        self.reload.or_else(|| compare(published, &self.definition, self.last_column).map(Reload::Altered))
    }

    /// Tells whether more than the columns' fills differs.
    pub(super) fn redefines(&self, published: &Definition) -> bool {
        without_fills(published) != without_fills(&self.definition)
    }

    /// Tells whether rows that are read now would not be those of the published definition.
    pub(crate) fn outdates(&self, published: &Definition) -> bool {
        self.reason_to_reload(published).is_some() || self.redefines(published)
    }
}

pub(super) fn without_fills(definition: &Definition) -> Definition {
    let mut definition = definition.clone();
    definition.columns.iter_mut().for_each(|column| column.fill = None);
    definition
}

pub(super) const COLUMN_GAINED: &str = "a column that was left out is captured now";
pub(crate) const TYPE_CHANGED: &str = "a column's type changed";

/// Says why rows under `old` may not be those under `new`. No column of the old table had an id above `last_column`.
pub(crate) fn compare(old: &Definition, new: &Definition, last_column: i32) -> Option<&'static str> {
    let key = |it: &Definition| (it.key_columns().map(|column| column.id).collect::<Vec<_>>(), it.key_deferrable);
    let gains = |before: &[Column], after: &[Column]| {
        after.iter().any(|column| column.id <= last_column && before.iter().all(|it| it.id != column.id))
    };
    if key(old) != key(new) {
        Some("its key changed")
    } else if changes_type(old, new, |before, after| !after.holds(before)) {
        Some(TYPE_CHANGED)
    } else {
        (gains(&old.columns, &new.columns) || gains(&old.computed, &new.computed)).then_some(COLUMN_GAINED)
    }
}

/// Tells whether `differs` is true of some column's old and new type.
pub(crate) fn changes_type(old: &Definition, new: &Definition, differs: impl Fn(&DataType, &DataType) -> bool) -> bool {
    new.columns.iter().any(|after| old.column(after.id).is_some_and(|it| differs(&it.data_type, &after.data_type)))
}
