//! Decides how a history table follows a new definition. No value in it is ever lost or converted.

use txtrail_runtime::config::OutputKind;
use txtrail_schemas::{Column, Definition};

use super::changes::renames;
use crate::plan::catalog::TargetTable;
use crate::plan::names::fit;
use crate::plan::structure::{Ddl, NewColumn, Structure};

/// What the `ddl` setting allows.
#[derive(Clone, Copy)]
pub(crate) struct Follows {
    pub adds: bool,
    /// Renames and widens columns.
    pub alters: bool,
    /// Other tenants write the table too, and set their values aside under the same names.
    pub is_shared: bool,
}

/// Makes the steps that create a history table. Indexes that follow the source's key are not among them.
pub(crate) fn create(headers: &[NewColumn], definition: &Definition, output: OutputKind) -> Vec<Ddl> {
    let columns = definition.columns.iter().map(|it| NewColumn { fill: None, ..NewColumn::of(definition, it) });
    let (before, after) = headers.split_at(if output == OutputKind::Versions { 0 } else { headers.len() });
    let columns = before.iter().cloned().chain(columns).chain(after.iter().cloned()).collect();
    let index = (output == OutputKind::Ct).then(|| Ddl::AddIndex(vec![headers[0].name.clone()]));
    [Ddl::Create { columns, key: Vec::new(), deferrable: false }].into_iter().chain(index).collect()
}

/// Returns the steps that bring the table to `definition`. Leaves `history` as it is after them.
pub(crate) fn steps(
    history: &mut TargetTable,
    definition: &Definition,
    structure: &Structure,
    follows: Follows,
    max_bytes: usize,
) -> Vec<Ddl> {
    let mut names: Vec<_> = structure.columns.iter().map(|column| column.name.clone()).collect();
    let among = |names: &[String], name: &str| names.iter().any(|it| structure.same_name(it, name));
    history.columns.retain(|column| among(&names, &column.name) || definition.column(column.id).is_some());
    let (before, mut later) = (history.columns.clone(), Vec::new());
    let mut added = Vec::new();
    for column in &definition.columns {
        let column = Column { fill: None, ..column.clone() };
        let next_free = history.columns.iter().map(|it| it.id).min().unwrap_or(0).min(0) - 1;
        let Some(stored) = history.columns.iter_mut().find(|stored| stored.id == column.id) else {
            added.push(column);
            continue;
        };
        let (holds, widens) = (stored.data_type.holds(&column.data_type), column.data_type.holds(&stored.data_type));
        if !holds && !widens && follows.adds {
            // Its values stay, as those of a column that the source has dropped.
            stored.id = next_free;
            added.push(column);
        } else if follows.alters {
            stored.name.clone_from(&column.name);
            if widens && !holds {
                stored.data_type = column.data_type.clone();
                later.push(Ddl::Retype(NewColumn::of(definition, &column)));
            }
        }
    }

    // One that the table has though txtrail did not put it there is used as it is.
    let known = |name: &String| before.iter().any(|column| structure.same_name(&column.name, name));
    let (adopted, mut added): (Vec<_>, Vec<_>) =
        added.into_iter().partition(|it| among(&names, &it.name) && !known(&it.name));
    added.retain(|_| follows.adds);
    let live = history.columns.iter().filter(|it| definition.column(it.id).is_some());
    let taken: Vec<_> = live.chain(&added).map(|column| column.name.clone()).collect();
    if follows.is_shared {
        names = before.iter().map(|column| column.name.clone()).collect();
    }
    names.extend(taken.iter().chain(definition.columns.iter().map(|it| &it.name)).cloned());
    for dropped in history.columns.iter_mut().filter(|it| definition.column(it.id).is_none() && among(&taken, &it.name))
    {
        let numbered =
            (1..).map(|number| fit(&dropped.name, &format!("_{number}"), max_bytes)).find(|name| !among(&names, name));
        dropped.name = numbered.expect("numbers do not run out");
        names.push(dropped.name.clone());
    }

    // A reader may have renamed a column ahead of the source.
    let pending = |(old, new): &(&Column, &Column)| old.name != new.name && structure.column(&old.name).is_some();
    let pairs =
        before.iter().zip(&history.columns).filter(pending).map(|(old, new)| (old.name.clone(), new.name.clone()));
    let mut steps = renames(pairs.collect());
    steps.extend(later.into_iter().chain(NewColumn::all_of(definition, &added).into_iter().map(Ddl::AddColumn)));
    history.columns.extend(adopted.into_iter().chain(added));
    steps
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use txtrail_schemas::Kind;

    use super::*;
    use crate::fixtures::{column, definition, seeded, structure};

    fn definitions() -> impl Strategy<Value = Definition> {
        let names = prop_oneof![Just(["a", "b", "c", "a_1"]), Just(["A", "b", "C", "A_1"])].prop_shuffle();
        let kinds = prop::collection::vec(
            prop::option::of(prop::sample::select(&[Kind::Int32, Kind::Int64, Kind::Text][..])),
            4,
        );
        (names, kinds).prop_map(|(names, kinds)| {
            let column = |(id, (name, kind)): (i32, (&str, Option<Kind>))| {
                let mut column = column(id, name, kind?);
                column.data_type.native = format!("{kind:?}");
                Some(column)
            };
            definition((1..).zip(names.into_iter().zip(kinds)).filter_map(column).collect(), Vec::new())
        })
    }

    proptest! {
        #![proptest_config(seeded(2000))]

        #[test]
        fn no_column_is_lost_and_each_holds_what_it_gets(definitions in prop::collection::vec(definitions(), 1..5)) {
            let mut history = TargetTable { created: true, ..TargetTable::default() };
            let mut table: Vec<(i32, NewColumn)> = Vec::new();
            for definition in &definitions {
                let found = structure(table.iter().map(|(_, column)| &*column.name));
                let id_of = |name: &str| definition.columns.iter().find(|it| it.name == name).unwrap().id;
                for step in steps(&mut history, definition, &found, Follows { adds: true, alters: true, is_shared: false }, 63) {
                    let at = |name: &str| table.iter().position(|(_, column)| column.name.eq_ignore_ascii_case(name));
                    match step {
                        Ddl::AddColumn(column) if at(&column.name).is_none() => table.push((id_of(&column.name), column)),
                        Ddl::RenameColumn { from, to } if at(&to).is_none() => {
                            let at = at(&from).unwrap();
                            table[at].1.name = to;
                        }
                        Ddl::Retype(column) => {
                            let at = at(&column.name).unwrap();
                            prop_assert!(column.data_type.holds(&table[at].1.data_type));
                            table[at].1 = column;
                        }
                        other => prop_assert!(false, "{other:?}"),
                    }
                }
                for column in &definition.columns {
                    let (id, stored) = table.iter().find(|(_, it)| it.name == history.column(column.id).unwrap().name).unwrap();
                    prop_assert!(*id == column.id && stored.name == column.name && stored.data_type.holds(&column.data_type));
                }
            }
        }
    }
}
