//! Holds the comparison to its promises, on schemas that are made at random.

use std::collections::HashSet;

use proptest::prelude::*;
use proptest::sample::{select, subsequence};
use txtrail_schemas::TableName;

use super::compare::{Change, compare};
use super::defaults::DefaultValue;
use super::model::{Action, Column, Counter, Engine, ForeignKey, Index, IndexKind, Schema, Table};
use super::wanted::{OWN_PREFIX, Wanted};

const TABLES: [&str; 3] = ["one", "two", "three"];
const COLUMNS: [&str; 3] = ["a", "b", "c"];
/// These collide with each other and with tables, or are too long.
const NAMES: &str = "|x|X|one|one_x|two_pkey|primary|é{40}";

fn columns() -> impl Strategy<Value = Vec<String>> {
    subsequence(COLUMNS.map(String::from).to_vec(), 1..=2).prop_shuffle()
}

fn column(name: &'static str) -> impl Strategy<Value = Column> {
    let native = select(&["integer", "bigint", "varchar(9)", "text", "date"][..]);
    let default = prop::option::of(select(&["1", "word", "0000-00-00"][..]));
    (native, any::<bool>(), default, prop::bool::weighted(0.2)).prop_map(|(native, not_null, default, counts)| Column {
        name: name.into(),
        native: native.into(),
        not_null: not_null || counts,
        default: default.filter(|_| !counts).map(|text| DefaultValue::Literal(text.into())),
        counter: counts.then_some(Counter::Declared),
        ..Column::default()
    })
}

fn table(name: &'static str) -> impl Strategy<Value = Wanted> {
    let index = (NAMES, select(&[IndexKind::Unique, IndexKind::Plain][..]), columns())
        .prop_map(|(name, kind, columns)| Index { name, ..Index::on(kind, &columns) });
    let actions = select(&[Action::None, Action::Cascade, Action::SetDefault][..]);
    let key =
        (NAMES, select(&COLUMNS[..]), select(&TABLES[..]), actions).prop_map(|(name, column, parent, on_delete)| {
            let (columns, parent, parent_columns) =
                (vec![column.into()], TableName::new("s", parent), vec!["a".into()]);
            ForeignKey { name, columns, parent, parent_columns, on_delete, ..ForeignKey::default() }
        });
    let parts = (COLUMNS.map(column), prop::collection::vec(index, 0..4), prop::collection::vec(key, 0..3));
    parts.prop_map(move |(columns, mut indexes, foreign_keys)| {
        indexes.insert(0, Index::on(IndexKind::Primary, &["a".into()]));
        let (name, columns) = (TableName::new("s", name), columns.into());
        Wanted { table: Table { name, columns, indexes, foreign_keys, ..Table::default() }, is_followed: false }
    })
}

fn with(mut target: Schema, changes: &[(TableName, Change)]) -> Schema {
    changes.iter().for_each(|(name, change)| change.apply(target.tables.entry(name.clone()).or_default()));
    target
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 300,
        rng_seed: proptest::test_runner::RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn a_plan_that_is_cut_short_ends_the_same_and_leaves_nothing_either_way(
        wanted in TABLES.map(table),
        engine in select(&[Engine::Postgres, Engine::MySql, Engine::Sqlite][..]),
        cut: prop::sample::Index,
    ) {
        let plan = |target: &Schema| {
            let mut changes = compare(engine, &wanted, target).changes;
            changes.sort_by_key(|(_, change)| change.phase());
            changes
        };
        let changes = plan(&Schema::default());
        let (whole, half) = (with(Schema::default(), &changes), with(Schema::default(), &changes[..cut.index(changes.len())]));
        prop_assert_eq!(&with(half.clone(), &plan(&half)), &whole);
        let again = compare(engine, &wanted, &whole);
        prop_assert!(again.changes.is_empty() && again.drift.is_empty(), "{:?}", again.changes);

        let mut names: HashSet<_> = TABLES.iter().map(|name| (String::new(), name.to_string())).collect();
        for table in whole.tables.values() {
            let scope = if engine == Engine::MySql { table.name.name.clone() } else { String::new() };
            for index in table.indexes.iter().filter(|it| it.kind != IndexKind::Primary) {
                prop_assert!(index.name.len() < 64 && names.insert((scope.clone(), index.name.to_lowercase())));
            }
        }

        let old = Schema { tables: wanted.iter().map(|it| (it.table.name.clone(), it.table.clone())).collect(), ..Schema::default() };
        let mut new: Vec<_> = whole.tables.into_values().map(|table| Wanted { table, is_followed: true }).collect();
        new.iter_mut().for_each(|it| it.table.indexes.retain(|index| !index.name.starts_with(OWN_PREFIX)));
        let back = compare(Engine::Postgres, &new, &old);
        prop_assert!(back.changes.is_empty() && back.drift.is_empty(), "{:?}", back.changes);
    }
}
