//! The statements that write one table, and in what order its changes must come.

use std::cell::RefCell;
use std::rc::Rc;

use foldhash::HashMap;
use txtrail_runtime::{Error, Result};
use txtrail_schemas::{Change, Column, Definition, Row, TableName, Value};

use super::dependencies::Dependencies;
use crate::plan::catalog::key_names;
use crate::plan::statement::{Action, Expect, Field, Statement, Write};
use crate::plan::structure::{SourceType, Structure, TargetColumn};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Order {
    /// Only each key's net change matters.
    Netted,
    /// With no key or constraint, only how often each row is there matters.
    Counted,
    /// Its changes keep their order where a unique index or a foreign key makes them depend on each other.
    Dependent,
    /// With no key to tell its rows apart, its own changes come in source order.
    Own,
    /// Its changes come in source order with those of other such tables, and of tables with foreign keys.
    Shared,
}

/// What a table is written as.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Usage {
    Replica,
    /// A replica whose changes must all come in source order, as in `transactional` mode.
    OrderedReplica,
    /// The table that a load fills.
    Shadow {
        has_key: bool,
    },
}

pub(crate) struct Layout {
    pub order: Order,
    pub links: Vec<TableName>,
    pub(super) dependencies: Dependencies,
    /// The target fills some columns that the source does not have.
    pub has_own_columns: bool,
    /// It holds a load, so a change may find its row already changed, or not there yet.
    pub loading: bool,
    /// Nothing tells a row that was deleted and inserted from one that was updated.
    pub plain: bool,
    /// Its changes come in source order, and yet each would scan it, and nothing sees a run of them but its outcome.
    pub counts_runs: bool,
    /// Rows are found by their key; otherwise by all their values.
    pub keyed: bool,
    /// The places of the values that find a row.
    pub identity: Vec<usize>,
    pub insert: Rc<Statement>,
    /// Inserts a loaded row. It differs from `insert` only while the load's key is not built.
    pub load: Rc<Statement>,
    pub delete: Rc<Statement>,
    /// Deletes a row that may be there or not.
    pub clear: Rc<Statement>,
    /// Fails if the row is there.
    pub absent: Rc<Statement>,
    /// The statements for each of the definition's references.
    cascades: Vec<Cascade>,
    table: TableName,
    /// The table's column for each of the definition's.
    fields: Vec<Field>,
    /// The places that can be written.
    written: Vec<usize>,
    /// An update sets only the columns that it changed.
    sparing: bool,
    /// What an update that has every value and keeps its key sets.
    usual: Option<Update>,
    updates: RefCell<HashMap<Vec<usize>, Update>>,
}

#[derive(Clone)]
pub(crate) struct Update {
    pub statement: Rc<Statement>,
    places: Rc<[usize]>,
}

/// What a foreign key does to the table.
pub(crate) struct Cascade {
    /// The places of its columns, in rising order.
    pub places: Vec<usize>,
    pub delete: Rc<Statement>,
    pub update: Rc<Statement>,
}

fn names(fields: &[Field]) -> Vec<String> {
    fields.iter().map(|field| field.column.name.clone()).collect()
}

impl Cascade {
    fn new(table: &TableName, places: Vec<usize>, fields: &[Field], folded: bool, order: Order) -> Self {
        let by: Vec<_> = places.iter().map(|&place| fields[place].clone()).collect();
        let statement = |action, set, in_order| {
            Rc::new(Statement {
                in_order,
                folded,
                source_columns: names(fields),
                ..Statement::new(table, action, by.clone(), set)
            })
        };
        let delete =
            statement(Action::Delete(Expect::Any), Vec::new(), !matches!(order, Order::Netted | Order::Counted));
        // One may move the rows on that the one before it has moved.
        Self { places, delete, update: statement(Action::Update(Expect::Any), by.clone(), true) }
    }
}

impl Layout {
    pub(crate) fn new(table: &TableName, definition: &Definition, structure: &Structure, usage: Usage) -> Result<Self> {
        Self::with_identity(table, definition, structure, usage, definition.identity())
    }

    /// Finds the rows of a table with no key without the columns that it computes, which the source may have left empty.
    pub(crate) fn ignoring_generated(
        table: &TableName,
        definition: &Definition,
        structure: &Structure,
        usage: Usage,
    ) -> Result<Self> {
        let is_plain =
            |&place: &usize| structure.column(&definition.columns[place].name).is_none_or(|it| !it.generated);
        let mut identity = definition.identity();
        if !definition.has_usable_key() && identity.iter().any(is_plain) {
            identity.retain(is_plain);
        }
        Self::with_identity(table, definition, structure, usage, identity)
    }

    fn with_identity(
        table: &TableName,
        definition: &Definition,
        structure: &Structure,
        usage: Usage,
        identity: Vec<usize>,
    ) -> Result<Self> {
        let field = |column: &Column| {
            let existing = structure.column(&column.name).ok_or_else(|| {
                Error::stop(format!("the replica {table} has no column {}", column.name))
                    .help("add it there, name its column there with a column rule's rename, or leave it out with exclude_columns")
            })?;
            Ok(Field {
                column: TargetColumn { name: column.name.clone(), ..existing.clone() },
                values: SourceType::new(&definition.engine, &column.data_type),
            })
        };
        let fields: Vec<_> = definition.columns.iter().map(field).collect::<Result<_>>()?;
        let written: Vec<_> = (0..fields.len()).filter(|&place| !fields[place].column.generated).collect();
        let (keyed, key, loading) =
            (definition.has_usable_key(), key_names(definition), matches!(usage, Usage::Shadow { .. }));
        let in_key = |name: &String| key.iter().any(|it| structure.same_name(it, name));
        let is_key = |names: &Vec<String>| keyed && names.len() == key.len() && names.iter().all(in_key);
        let has_own_columns = structure.columns.iter().filter(|it| !it.generated).count() != written.len();
        let plain = !structure.has_side_effects() && !has_own_columns;
        // A partition may have indexes of its own.
        let other_unique = structure.other_unique || !structure.keys.unique.iter().all(|it| is_key(&it.columns));
        let order = match &structure.unique_keys[..] {
            _ if loading && keyed => Order::Netted,
            _ if loading => Order::Counted,
            _ if usage == Usage::OrderedReplica || structure.has_triggers() => Order::Shared,
            _ if !structure.links.is_empty() => Order::Dependent,
            [only] if is_key(only) && !other_unique => Order::Netted,
            [] if !keyed && plain && !other_unique => Order::Counted,
            _ if keyed => Order::Dependent,
            _ => Order::Own,
        };
        let in_order = matches!(order, Order::Own | Order::Shared) || order == Order::Dependent && !keyed;

        let pick = |places: &[usize]| places.iter().map(|&place| fields[place].clone()).collect::<Vec<_>>();
        let place_in_identity =
            |name: &String| identity.iter().position(|&place| structure.same_name(&fields[place].column.name, name));
        let indexes = structure.indexes.iter().map(|names| names.iter().map_while(place_in_identity).collect());
        let indexes: Vec<Vec<_>> = indexes.filter(|places: &Vec<_>| !keyed && !places.is_empty()).collect();
        let is_unconstrained = !keyed && plain && structure.unique_keys.is_empty() && !other_unique;
        let counts_runs = order == Order::Shared && is_unconstrained && indexes.is_empty();
        let statement = |action, by: &[usize], set: &[usize]| {
            let exact = !keyed && !by.is_empty() || fields.is_empty();
            Rc::new(Statement {
                key: key.clone(),
                exact,
                fires_triggers: structure.has_triggers()
                    || matches!(action, Action::Delete(_)) && structure.keys.cascades_fire_triggers,
                indexes: if by.is_empty() { Vec::new() } else { indexes.clone() },
                // Whole rows can be deleted in any order, if nothing watches.
                in_order: in_order && (!exact || by.is_empty() || structure.has_side_effects()),
                ..Statement::new(table, action, pick(by), pick(set))
            })
        };
        let delete = |expect| statement(Action::Delete(expect), &identity, &[]);
        let insert = statement(if loading && keyed { Action::Upsert } else { Action::Insert }, &[], &written);
        let cascades = definition.references.iter().map(|reference| {
            let places = (0..fields.len()).filter(|&place| reference.columns.contains(&definition.columns[place].id));
            Cascade::new(table, places.collect(), &fields, reference.folded, order)
        });
        let mut layout = Self {
            cascades: cascades.filter(|cascade| !cascade.places.is_empty()).collect(),
            order,
            links: structure.links.clone(),
            dependencies: match order {
                Order::Dependent => Dependencies::new(table, structure, &fields, if keyed { &identity } else { &[] }),
                _ => Dependencies::default(),
            },
            has_own_columns,
            loading,
            plain,
            counts_runs,
            keyed,
            load: if usage == (Usage::Shadow { has_key: false }) {
                statement(Action::Insert, &[], &written)
            } else {
                insert.clone()
            },
            insert,
            // The target's own cascade may have been first.
            delete: delete(if loading && keyed || structure.cascades { Expect::Any } else { Expect::One }),
            clear: delete(Expect::Any),
            absent: delete(if loading { Expect::Any } else { Expect::None }),
            table: table.clone(),
            identity,
            fields,
            written,
            sparing: false,
            usual: None,
            updates: RefCell::default(),
        };
        let usual = layout.written.iter().copied().filter(|place| !(keyed && layout.identity.contains(place)));
        layout.usual = layout.fields.iter().all(|field| !field.column.fixed).then(|| layout.update_of(usual.collect()));
        Ok(layout)
    }

    /// Leaves alone the columns that an update did not change, and so never takes one for a delete and an insert.
    pub(crate) fn sparing(self) -> Self {
        Self { sparing: true, plain: false, usual: None, ..self }
    }

    pub(super) fn spares(&self) -> bool {
        self.sparing
    }

    pub(crate) fn fields(&self) -> impl Iterator<Item = &Field> {
        self.written.iter().map(|&place| &self.fields[place])
    }

    pub(crate) fn field(&self, place: usize) -> &Field {
        &self.fields[place]
    }

    /// Returns the statements of the foreign key whose columns the change names.
    pub(crate) fn cascade(&self, change: &Change) -> Option<&Cascade> {
        let named = || change.old.values().enumerate().filter(|(_, value)| *value != Value::Unchanged);
        self.cascades.iter().find(|cascade| named().map(|(place, _)| place).eq(cascade.places.iter().copied()))
    }

    pub(crate) fn put_row(&self, write: &mut Write, row: &Row) {
        if self.written.len() == row.width() {
            write.add_row().extend_from_slice(row.encoded());
        } else {
            row.put_places(&self.written, write.add_row());
        }
    }

    pub(crate) fn put_identity(&self, write: &mut Write, row: &Row) {
        row.put_places(&self.identity, write.add_row());
    }

    /// Returns the update from `old` to `new`, which sets the values that were sent, unless it can set none.
    pub(crate) fn update(&self, old: &Row, new: &Row, moves: bool) -> Option<Update> {
        let update = self.usual.clone().filter(|_| !moves && !new.is_partial()).unwrap_or_else(|| {
            let values: Vec<_> = old.cells().zip(new.cells()).collect();
            let sets = |&place: &usize| {
                let ((before, before_bytes), (after, after_bytes)) = values[place];
                let differs = before_bytes != after_bytes;
                after != Value::Unchanged
                    && if self.is_pinned(place) {
                        differs && before != Value::Unchanged
                    } else {
                        differs || !self.sparing
                    }
            };
            self.update_of(self.written.iter().copied().filter(sets).collect())
        });
        (!update.places.is_empty()).then_some(update)
    }

    /// Tells whether an update sets the column only when it is known to change.
    fn is_pinned(&self, place: usize) -> bool {
        self.fields[place].column.fixed || self.keyed && self.identity.contains(&place)
    }

    /// Takes from `before` the values that an update changes, so that they are set even if a later one changes them
    /// back.
    pub(crate) fn forget_changed(&self, before: &mut Row, old: &Row, new: &Row) {
        if self.sparing {
            let values = before.values().zip(old.cells().zip(new.cells())).enumerate();
            *before =
                Row::new(values.map(
                    |(place, (value, (old, new)))| {
                        if old.1 == new.1 || self.is_pinned(place) { value } else { Value::Unchanged }
                    },
                ));
        }
    }

    /// Returns an old row from which an update to `row` sets every column.
    pub(crate) fn bare(&self, row: &Row) -> Row {
        let values = row.values().enumerate();
        Row::new(values.map(|(place, value)| if self.identity.contains(&place) { value } else { Value::Unchanged }))
    }

    fn update_of(&self, mut places: Vec<usize>) -> Update {
        // An update that changes nothing must still find its row.
        if places.is_empty() {
            places.extend(
                self.identity.iter().find(|place| self.written.contains(place) && !self.fields[**place].column.fixed),
            );
        }
        let mut updates = self.updates.borrow_mut();
        // Which values are not sent can vary without end.
        if updates.len() > 256 {
            updates.clear();
        }
        let update = updates.entry(places).or_insert_with_key(|places| {
            let (like, expect) = (&self.delete, if self.loading { Expect::Any } else { Expect::One });
            let set = places.iter().map(|&place| self.fields[place].clone()).collect();
            let statement = Statement::new(&self.table, Action::Update(expect), like.by.clone(), set);
            let statement = Statement {
                key: like.key.clone(),
                exact: like.exact,
                indexes: like.indexes.clone(),
                in_order: like.in_order || like.exact,
                fires_triggers: like.fires_triggers,
                source_columns: names(&self.fields),
                ..statement
            };
            Update { statement: Rc::new(statement), places: places[..].into() }
        });
        update.clone()
    }

    pub(crate) fn put_update(&self, write: &mut Write, update: &Update, old: &Row, new: &Row) {
        self.put_identity(write, old);
        new.put_places(&update.places, &mut write.values);
    }
}

/// Tells whether an update changes the values at `key`.
pub(crate) fn moves(key: &[usize], old: &Row, new: &Row) -> bool {
    let reach = key.iter().max().map_or(0, |last| last + 1);
    let mut columns = old.cells().zip(new.cells()).take(reach).enumerate();
    columns.any(|(place, (old, new))| old.1 != new.1 && new.0 != Value::Unchanged && key.contains(&place))
}
