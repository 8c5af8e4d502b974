use std::rc::Rc;

use proptest::prelude::*;
use txtrail_schemas::{Kind, Row, Value, cells};

use super::*;
use crate::fixtures::{Source, column, definition, seeded, steps, structure};
use crate::plan::{Action, HistoryLayout, NewColumn, OpenTable, SourceTransaction, TargetDefinition, TargetTable};

const NAMES: [&str; 6] = ["id", "small", "large", "from", "to", "seq"];

/// A row of the versions table. Times are whole seconds of the first minute of 1970.
#[derive(Clone, Debug)]
struct Stored {
    row: [i64; 3],
    from: i64,
    to: Option<i64>,
}

fn open_table(keyed: bool) -> Rc<VersionsTable> {
    let columns: Vec<_> = NAMES[..3].iter().zip(0..).map(|(name, id)| column(id, name, Kind::Int64)).collect();
    let definition = TargetDefinition::from(definition(columns.clone(), Vec::from_iter(keyed.then_some(0))));
    let (table, structure) = (TargetTable { columns, ..TargetTable::default() }, structure(NAMES));
    let headers: Vec<_> = NAMES[3..].iter().map(|name| NewColumn::own(name, Kind::Text)).collect();
    let layout = HistoryLayout::new(&headers, &definition, &table, &structure).unwrap();
    let versioning = Versioning { state: VersionsState::Current, ..Versioning::default() };
    Rc::new(VersionsTable::new(layout, &definition, (&table, &structure), &versioning).unwrap())
}

fn apply(stored: &mut Vec<Stored>, writes: &[Write]) {
    let number = |(value, _): (Value, &[u8])| match value {
        Value::Integer(number) => Some(number),
        Value::Text(time) => str::from_utf8(&time[17..19]).unwrap().parse().ok(),
        _ => None,
    };
    for write in writes {
        for values in write.each_row().map(|row| cells(row).map(number).collect::<Vec<_>>()) {
            if write.statement.action == Action::Insert {
                let row = [3, 4, 5].map(|at| values[at].unwrap());
                stored.push(Stored { row, from: values[0].unwrap(), to: values[1] });
                continue;
            }
            let (to, by) = values.split_last().unwrap();
            let found =
                stored.iter_mut().filter(|it| it.to.is_none() && by.iter().zip(it.row).all(|it| *it.0 == Some(it.1)));
            found.take(if write.statement.exact { 1 } else { usize::MAX }).for_each(|it| it.to = *to);
        }
    }
}

fn rows_at(stored: &[Stored], time: i64) -> Vec<[i64; 3]> {
    let held = stored.iter().filter(|it| it.from <= time && it.to.is_none_or(|to| time < to));
    let mut rows: Vec<_> = held.map(|it| it.row).collect();
    rows.sort_unstable();
    rows
}

/// Counts the rows of `after` that `before` lacks.
fn count_new(before: &[[i64; 3]], after: &[[i64; 3]]) -> usize {
    let mut new = after.to_vec();
    for row in before {
        new.iter().position(|it| it == row).map(|at| new.remove(at));
    }
    new.len()
}

fn transaction(second: i64) -> Rc<SourceTransaction> {
    Rc::new(SourceTransaction::out_of_order("1".into(), second * 1_000_000))
}

proptest! {
    #![proptest_config(seeded(1000))]

    #[test]
    fn versions_are_the_committed_states_and_no_others(batches in prop::collection::vec(prop::collection::vec(steps(), 0..5), 0..4), keyed: bool) {
        let tables = OpenTables::from_iter([(1, OpenTable { versions: Some(open_table(keyed)), ..OpenTable::default() })]);
        let (mut source, mut states, mut stored) = (Source::new(keyed), vec![Vec::new()], Vec::new());
        for batch in batches {
            let mut entries = Vec::new();
            for steps in batch {
                let at = Entry { change: (), number: 0, transaction: transaction(states.len() as i64), statement: None };
                entries.extend(steps.iter().filter_map(|step| source.whole_step(step)).map(|it| at.with(it)));
                states.push(source.rows());
            }
            for (_, writes) in plan(&tables, &entries) {
                prop_assert!(writes.len() <= 2);
                apply(&mut stored, &writes);
            }
        }
        for (time, state) in (0..).zip(&states) {
            prop_assert_eq!(&rows_at(&stored, time), state);
        }
        prop_assert_eq!(stored.len(), states.windows(2).map(|pair| count_new(&pair[0], &pair[1])).sum::<usize>());
    }

    #[test]
    fn a_load_writes_only_what_differs(before in steps(), unlogged in steps(), keyed: bool, stored_first: bool) {
        let (table, mut source) = (open_table(keyed), Source::new(keyed));
        let [old, new] = [before, unlogged].map(|steps| {
            steps.iter().for_each(|step| drop(source.step(step)));
            source.rows()
        });
        let (mut net, mut timeline) = (Net::new(&table, true), Timeline::new(&table));
        let mut sides = [(StepKind::Add, &new), (StepKind::Stored, &old)];
        sides.rotate_left(stored_first.into());
        for (kind, rows) in sides {
            rows.iter().for_each(|row| net.add(Step { kind, row: Row::new(row.map(Value::Integer)), number: 0 }));
        }
        net.drain().for_each(|outcome| timeline.add(outcome, transaction(1).moment()));
        let mut stored: Vec<_> = old.iter().map(|&row| Stored { row, from: 0, to: None }).collect();
        apply(&mut stored, &timeline.into_writes());
        prop_assert_eq!(stored.len(), old.len() + count_new(&old, &new));
        prop_assert_eq!([rows_at(&stored, 0), rows_at(&stored, 1)], [old, new]);
    }
}
