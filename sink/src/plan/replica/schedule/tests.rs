use proptest::prelude::*;
use proptest::sample::select;
use txtrail_schemas::Change;

use super::Unsent;
use super::model::{CODE, Database, ID, Index, Link, NOTE, RowChange, Schema, TABLES, Table, Values};
use crate::fixtures::seeded;
use crate::plan::{Layout, Planner, Reaction, Write, may_rewrite_too_often};

/// Inserts the row if its table lacks the id. Otherwise it deletes that row, or sets one or two of its columns.
#[derive(Clone, Debug)]
struct Attempt {
    table: usize,
    values: Values,
    sets: Option<[usize; 2]>,
}

fn attempts(most: usize) -> impl Strategy<Value = Vec<Attempt>> {
    let (value, place) =
        (|| prop::option::weighted(0.7, 0..5i64), || select(&[ID, CODE, 2, 3, NOTE, NOTE, NOTE, NOTE][..]));
    let values = (0..5i64, [value(), value(), value(), value()]).prop_map(|(id, [a, b, c, d])| [Some(id), a, b, c, d]);
    let attempt = (0..TABLES, values, prop::option::weighted(0.65, [place(), place()]));
    prop::collection::vec(attempt.prop_map(|(table, values, sets)| Attempt { table, values, sets }), 0..most)
}

fn schemas(reactions: &'static [Reaction]) -> impl Strategy<Value = Schema> {
    let index = select(&[Index::Plain, Index::Plain, Index::NullsCollide, Index::WhereNoteIsOdd, Index::OnHalf][..]);
    let table = (prop::bool::weighted(0.85), prop::option::weighted(0.7, index), prop::bool::weighted(0.08));
    let table = table.prop_map(|(keyed, index, has_trigger)| Table { keyed, index, has_trigger });
    let link = ((0..TABLES, 1..4usize), (0..TABLES, select(&[ID, ID, CODE][..])), select(reactions), select(reactions));
    let link = link.prop_map(|((child, column), (parent, parent_column), on_delete, on_update)| Link {
        child,
        column,
        parent,
        parent_column,
        on_delete,
        on_update,
    });
    (prop::array::uniform3(table), prop::collection::vec(link, 0..5)).prop_map(|(tables, mut links)| {
        let schema = Schema { tables, links: Vec::new() };
        links.retain(|link| schema.is_unique(link.parent, link.parent_column));
        Schema { links, ..schema }
    })
}

impl Attempt {
    fn on(&self, database: &Database) -> RowChange {
        let old = database.rows[self.table].iter().copied().find(|row| row[ID] == self.values[ID]);
        let update = |(mut row, places): (Values, [usize; 2])| {
            for place in places {
                row[place] = if place == ID { self.values[NOTE].or(row[ID]) } else { self.values[place] };
            }
            row
        };
        RowChange {
            table: self.table,
            old,
            new: if old.is_some() { old.zip(self.sets).map(update) } else { Some(self.values) },
        }
    }
}

#[derive(Clone, Copy, Debug)]
struct Settings {
    whole_rows: bool,
    sparing: bool,
}

fn settings() -> impl Strategy<Value = Settings> {
    any::<(bool, bool)>().prop_map(|(whole_rows, sparing)| Settings { whole_rows, sparing })
}

/// A target before a batch, and the batch.
struct Case {
    schema: Schema,
    layouts: Vec<Layout>,
    before: Database,
    changes: Vec<Change>,
    /// The target after the changes one by one, unless it refuses one.
    in_order: Option<Database>,
}

impl Case {
    fn empty(schema: &Schema, sparing: bool) -> Self {
        let layouts = (0..TABLES).map(|it| if sparing { schema.layout(it).sparing() } else { schema.layout(it) });
        let (before, changes) = Default::default();
        Self { schema: schema.clone(), layouts: layouts.collect(), before, changes, in_order: None }
    }

    /// Makes the attempts that a source with the schema `source` allows. Of those that the target then refuses, only
    /// the one with the number `kept` is made.
    fn new(
        schema: &Schema,
        source: &Schema,
        settings: Settings,
        [before, batch]: [&[Attempt]; 2],
        kept: usize,
    ) -> Self {
        let mut case = Self::empty(schema, settings.sparing);
        for attempt in before.iter().map(|it| Attempt { sets: Some([2, 3]), ..it.clone() }) {
            let mut next = case.before.clone();
            if next.change(schema, attempt.on(&case.before)).is_some() {
                case.before = next;
            }
        }
        let (mut rows, mut target, mut refusals) = (case.before.clone(), case.before.clone(), 0);
        for attempt in batch {
            let mut next = rows.clone();
            let Some(made) = next.change(source, attempt.on(&rows)) else { continue };
            let changes: Vec<_> =
                made.iter().map(|it| it.logged(settings.whole_rows || !schema.tables[it.table].keyed)).collect();
            let one_by_one: Vec<_> = changes.chunks(1).flat_map(|one| case.plan(one, Unsent::MayBeAny)).collect();
            let after = target.after(schema, &one_by_one);
            refusals += usize::from(after.is_none());
            if after.is_some() || refusals == kept {
                (rows, target) = (next, after.unwrap_or(target));
                case.changes.extend(changes);
            }
        }
        Self { in_order: (kept == 0 || refusals < kept).then_some(target), ..case }
    }

    fn plan(&self, changes: &[Change], unsent: Unsent) -> Vec<Write> {
        let mut planner = Planner::new(unsent);
        changes.iter().for_each(|change| planner.add(&self.layouts[change.table as usize], change));
        planner.finish()
    }

    fn planned(&self, unsent: Unsent) -> Option<Database> {
        self.before.after(&self.schema, &self.plan(&self.changes, unsent))
    }
}

const ANY_REACTION: &[Reaction] =
    &[Reaction::Refuse, Reaction::Refuse, Reaction::Cascade, Reaction::Cascade, Reaction::SetNull];

proptest! {
    #![proptest_config(seeded(600))]

    #[test]
    fn a_plan_does_what_its_changes_do_in_order(
        schema in schemas(ANY_REACTION), settings in settings(), before in attempts(40), batch in attempts(40)
    ) {
        let case = Case::new(&schema, &schema, settings, [&before, &batch], 0);
        prop_assert_eq!(&case.planned(Unsent::MayBeAny), &case.in_order, "{:?}", case.changes);
        prop_assert!(case.planned(Unsent::SeldomReused).is_none_or(|it| Some(it) == case.in_order));
    }

    #[test]
    fn a_plan_is_refused_if_one_of_its_changes_would_be(
        schema in schemas(&[Reaction::Refuse]), settings in settings(), before in attempts(30), batch in attempts(30), kept in 1..6usize
    ) {
        let case = Case::new(&schema, &schema.bare(), settings, [&before, &batch], kept);
        prop_assert_eq!(&case.planned(Unsent::MayBeAny), &case.in_order, "{:?}", case.changes);
    }

    #[test]
    fn cascades_that_only_the_target_has_reach_the_same_rows(
        schema in schemas(ANY_REACTION), settings in settings(), before in attempts(40), batch in attempts(40)
    ) {
        let case = Case::new(&schema, &schema.bare(), settings, [&before, &batch], 0);
        for planned in [Unsent::MayBeAny, Unsent::SeldomReused].into_iter().filter_map(|unsent| case.planned(unsent)) {
            prop_assert_eq!(&Some(planned), &case.in_order, "{:?}", case.changes);
        }
    }
}

/// Customers, their orders, and the orders' lines, which go with them.
fn shop() -> Case {
    let link = |child, on_delete| Link {
        child,
        column: 2,
        parent: child - 1,
        parent_column: ID,
        on_delete,
        on_update: Reaction::Refuse,
    };
    let table = |index| Table { keyed: true, index, has_trigger: false };
    let tables = [Some(Index::Plain), Some(Index::Plain), None].map(table);
    Case::empty(&Schema { tables, links: vec![link(1, Reaction::Refuse), link(2, Reaction::Cascade)] }, false)
}

/// Each sale inserts an order and its line, updates one of ten customers, and deletes an old order.
fn sale(number: i64) -> [RowChange; 5] {
    let row = |id, parent, note| Some([Some(id), Some(id), Some(parent), None, Some(note)]);
    let (customer, old) = (number % 10, 1_000_000 + number);
    let change = |table, old, new| RowChange { table, old, new };
    [
        change(1, None, row(number, customer, 0)),
        change(2, None, row(number, number, 0)),
        change(0, row(customer, 0, number - 10), row(customer, 0, number)),
        change(1, row(old, customer, 0), None),
        change(2, row(old, old, 0), None),
    ]
}

#[test]
fn a_batch_of_sales_is_a_few_statements() {
    for whole_rows in [true, false] {
        let changes: Vec<_> = (0..500).flat_map(sale).map(|it| it.logged(whole_rows)).collect();
        let writes = shop().plan(&changes, Unsent::SeldomReused);
        assert!(writes.len() <= 7, "{}", writes.len());
        assert_eq!(writes.iter().map(|write| write.rows).sum::<usize>(), 4 * 500 + 10);
    }
}

#[test]
fn a_hard_row_leaves_the_others_in_their_sets() {
    let recode = |number: i64| {
        let [old, new] = [number, number + 1].map(|code| Some([Some(77), Some(100 + code), None, None, None]));
        RowChange { table: 0, old, new }
    };
    let changes = (0..2500).flat_map(|number| sale(number).into_iter().chain([recode(number)]));
    let writes = shop().plan(&changes.map(|it| it.logged(true)).collect::<Vec<_>>(), Unsent::MayBeAny);
    assert_eq!(writes.iter().filter(|write| write.rows == 2500).count(), 4);
    assert!(may_rewrite_too_often(&writes) && !may_rewrite_too_often(&writes[..1000]));
}

#[test]
fn a_parent_has_one_ledger_however_many_refer_to_it() {
    let mut schema = shop().schema;
    schema.links = vec![schema.links[0]; 100];
    // The other is that of its second unique index.
    assert_eq!(schema.layout(0).dependencies.ids().count(), 2);
}
