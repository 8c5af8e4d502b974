//! A captured table as the stream has reached it, and what a statement or the catalog shows to have become of it.
//!
//! MySQL has no ids for tables or columns, so they are handed out here, and follow the statements in the binlog.

use serde::{Deserialize, Serialize};
use txtrail_log::heritage::Heritage;
use txtrail_runtime::config::Config;
use txtrail_runtime::db::mysql::{Base, ColumnType, ENGINE};
use txtrail_runtime::{Error, Result};
use txtrail_schemas::{DataType, Definition, Effect, Reference, TableId, TableName};

use super::catalog::{Entry, Shape};
use super::fill::fill;
use super::labels;
use super::sql::{Declared, Edit, ForeignKey, Initial};
use crate::capture::{
    RECOMPUTED, Rules, SourceColumn, SourceTable, TYPE_CHANGED, TableNames, changes_type, heritage_of, same_name,
};

pub(crate) const KEYS_CHANGED: &str = "its cascading foreign keys changed";

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Tracked {
    pub id: TableId,
    pub table: TableName,
    /// Settings go on applying after a rename, so that no column that was left out slips in.
    pub former_names: Vec<TableName>,
    pub columns: Vec<Known>,
    pub key: Vec<i32>,
    key_has_prefix: bool,
    pub references: Vec<Reference>,
    last_column: i32,
    /// Columns that statements added, and that no table map or catalog has shown yet.
    added: Vec<(String, Initial)>,
    /// Generated columns that statements have added since the catalog last agreed, with the names in their expressions.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    added_generated: Vec<(String, Vec<String>)>,
    /// The catalog has agreed with it since the last statement about it.
    pub confirmed: bool,
    /// Foreign keys that are not in `references` may have changed its rows.
    pub missed_cascades: bool,
    /// As in `Shape`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub period_end: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Known {
    pub id: i32,
    pub name: String,
    pub former_names: Vec<String>,
    pub native: String,
    pub nullable: bool,
    /// By a statement, since a table map or the catalog last showed it.
    pub modified: bool,
    /// The table's triggers leave it out.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub unstaged: bool,
    /// The default of a key's column, as SQL.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub default: Option<String>,
    /// Of a generated column.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub expression: Option<Expression>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Expression {
    /// The ids of the columns that it reads.
    inputs: Vec<i32>,
    digest: String,
}

/// New facts about a table, and what they mean for the rows that the sinks have.
pub(crate) struct Update {
    pub tracked: Tracked,
    /// By column id: what old rows hold in it.
    pub fills: Vec<(i32, String)>,
    pub reload: Option<&'static str>,
    /// Changes of the table were missed, for the reason in `reload`.
    pub gap: bool,
}

impl Known {
    pub(crate) fn column_type(&self) -> ColumnType {
        ColumnType::parse(&self.native).unwrap_or_else(|| ColumnType::new(Base::Blob(4), &[]))
    }
}

impl Update {
    pub(crate) fn of(tracked: Tracked) -> Self {
        Self { tracked, fills: Vec::new(), reload: None, gap: false }
    }
}

impl Tracked {
    pub(crate) fn new(id: TableId, shape: &Shape) -> Self {
        Self { id, table: shape.table.clone(), ..Self::default() }.observe(shape).tracked
    }

    pub(crate) fn column(&self, name: &str) -> Option<&Known> {
        self.columns.iter().find(|column| same_name(&column.name, name))
    }

    pub(crate) fn has_or_adds(&self, name: &str) -> bool {
        self.column(name).is_some() || self.added.iter().any(|(added, _)| same_name(added, name))
    }

    /// Returns this table, once it is seen to have `shape`.
    pub(crate) fn observe(&self, shape: &Shape) -> Update {
        let mut update = Update::of(Self { columns: Vec::new(), added: Vec::new(), ..self.clone() });
        let (new, unexplained) =
            (&mut update.tracked, Some("its columns changed in a way that the log does not explain"));
        for column in &shape.columns {
            let (name, native, nullable) = (column.name.clone(), column.column_type.to_string(), column.nullable);
            let old = self.column(&name);
            new.last_column += i32::from(old.is_none());
            match (old, self.added.iter().find(|(added, _)| same_name(added, &name))) {
                // Outside strict mode, NULLs become zeros.
                (Some(old), _) if old.nullable && !nullable => update.reload = Some("a column became NOT NULL"),
                (Some(_), _) => {}
                (None, Some((_, Initial::Implicit))) if nullable => {}
                (None, Some((_, initial))) => match fill(initial, column) {
                    Some(text) => update.fills.push((new.last_column, text)),
                    None => update.reload = Some("old rows got values in a new column that the log does not have"),
                },
                (None, None) => update.reload = unexplained,
            }
            let (id, former_names) =
                old.map_or((new.last_column, Vec::new()), |old| (old.id, old.former_names.clone()));
            let (default, expression) =
                old.map(|old| (old.default.clone(), old.expression.clone())).unwrap_or_default();
            new.columns.push(Known {
                id,
                name,
                former_names,
                native,
                nullable,
                modified: false,
                unstaged: false,
                default,
                expression,
            });
        }
        if self.columns.iter().any(|old| new.column(&old.name).is_none()) {
            update.reload = unexplained;
        }
        new.key = shape.key.iter().filter_map(|name| Some(new.column(name)?.id)).collect();
        (new.key_has_prefix, new.period_end) = (shape.key_has_prefix, shape.period_end.clone());
        new.forget_broken_keys();
        for (place, column) in shape.columns.iter().enumerate() {
            column.declared.iter().for_each(|declared| new.declare(place, declared));
        }
        update
    }

    fn declare(&mut self, place: usize, declared: &Declared) {
        let expression = declared.generated.as_ref().map(|generated| Expression {
            inputs: generated.inputs.iter().filter_map(|name| Some(self.column(name)?.id)).collect(),
            digest: generated.digest.clone(),
        });
        let column = &mut self.columns[place];
        column.default = declared.default.clone().filter(|_| self.key.contains(&column.id));
        column.expression = expression;
    }

    /// Lists the generated columns that are computed from any of these, by way of others too.
    fn computed_from(&self, inputs: &[i32]) -> Vec<i32> {
        let mut found = Vec::new();
        while let Some(column) = self.columns.iter().find(|column| {
            let mut read = column.expression.iter().flat_map(|expression| &expression.inputs);
            !found.contains(&column.id) && read.any(|id| inputs.contains(id) || found.contains(id))
        }) {
            found.push(column.id);
        }
        found
    }

    /// Takes the names of the tables whose rows it has got, so that their rules apply.
    pub(crate) fn inherit(&mut self, parents: &[TableNames]) -> Heritage {
        let heritage = heritage_of(&self.describe(), parents);
        self.former_names.retain(|name| !heritage.tables.contains(name));
        self.former_names.extend(heritage.tables.iter().cloned());
        for column in &mut self.columns {
            let Some(names) = heritage.columns.get(&column.id) else { continue };
            column.former_names.retain(|name| !names.contains(name));
            column.former_names.extend(names.iter().cloned());
        }
        heritage
    }

    /// Returns this table, once the catalog is seen to have `entry`.
    pub(crate) fn confirm(&self, entry: &Entry) -> Update {
        let mut update = self.observe(&entry.shape);
        let new = &mut update.tracked;
        (new.references, new.confirmed, new.missed_cascades) = (new.resolve(&entry.foreign_keys), true, false);
        new.added_generated.clear();
        let same = |one: &Tracked, other: &Tracked| one.references.iter().all(|it| other.references.contains(it));
        if self.missed_cascades || !same(self, new) || !same(new, self) {
            update.reload = Some(KEYS_CHANGED);
        }
        update
    }

    /// Returns this table after one `ALTER TABLE`, whose clauses all name columns as they were before it.
    pub(crate) fn edit(&self, edits: &[Edit]) -> Update {
        let mut update = Update::of(Self { confirmed: false, ..self.clone() });
        let new = &mut update.tracked;
        let dropped = |name: &str| edits.iter().any(|it| matches!(it, Edit::Drop(own) if same_name(own, name)));
        let modified = |name: &str| edits.iter().any(|it| matches!(it, Edit::Modify(own) if same_name(own, name)));
        new.columns.retain(|column| !dropped(&column.name));
        new.added.retain(|(name, _)| !dropped(name));
        let retyped: Vec<_> = new.columns.iter().filter(|it| modified(&it.name)).map(|it| it.id).collect();
        if !new.computed_from(&retyped).is_empty() {
            update.reload = Some("a generated column is computed from a column that changed");
        }
        for column in &mut new.columns {
            if modified(&column.name) && std::mem::replace(&mut column.modified, true) {
                update.reload = Some("a column's type changed twice");
            }
            if modified(&column.name) && labels::has_unknown(&column.column_type()) {
                update.reload = Some("a column's labels may have changed");
            }
            if let Some(to) = renamed(edits, &column.name) {
                column.former_names.push(std::mem::replace(&mut column.name, to));
            }
        }
        new.period_end = new.period_end.take().map(|name| renamed(edits, &name).unwrap_or(name));
        for (name, initial) in &mut new.added {
            if modified(name) {
                *initial = Initial::Unknown;
            }
            *name = renamed(edits, name).unwrap_or(std::mem::take(name));
        }
        for edit in edits {
            match edit {
                Edit::Add(name, initial) => match new.added.iter_mut().find(|(other, _)| same_name(other, name)) {
                    // With IF NOT EXISTS, either statement may have done nothing.
                    Some((_, earlier)) if earlier != initial => *earlier = Initial::Unknown,
                    Some(_) => {}
                    None => new.added.push((name.clone(), initial.clone())),
                },
                Edit::Generate(name, inputs) => new.added_generated.push((name.clone(), inputs.clone())),
                Edit::AddCascade => new.missed_cascades = true,
                Edit::DropConstraint => new.missed_cascades |= !new.references.is_empty(),
                Edit::Rewrite => update.reload = Some("a statement changed its rows without logging them"),
                _ => {}
            }
        }
        new.forget_broken_keys();
        update.reload = update.reload.or(new.missed_cascades.then_some("its foreign keys changed"));
        update
    }

    fn forget_broken_keys(&mut self) {
        let whole = |ids: &[i32]| ids.iter().all(|id| self.columns.iter().any(|column| column.id == *id));
        self.references.retain(|reference| whole(&reference.columns));
        if !whole(&self.key) {
            self.key.clear();
        }
    }

    pub(crate) fn resolve(&self, foreign_keys: &[ForeignKey]) -> Vec<Reference> {
        let resolve = |key: &ForeignKey| {
            let columns: Vec<_> = key.columns.iter().map(|name| self.column(name)).collect::<Option<_>>()?;
            Some(Reference {
                columns: columns.iter().map(|column| column.id).collect(),
                parent: key.parent.clone(),
                parent_columns: key.parent_columns.clone(),
                on_delete: key.on_delete,
                on_update: key.on_update,
                folded: columns.iter().any(|column| column.native.ends_with("_ci")),
            })
        };
        foreign_keys.iter().filter_map(resolve).collect()
    }

    /// Lists the columns that one is generated from.
    fn inputs_of(&self, column: &Known) -> Vec<i32> {
        let goes_by = |it: &Known, name: &str| it.former_names.iter().chain([&it.name]).any(|own| same_name(own, name));
        let names = self.added_generated.iter().filter(|(name, _)| goes_by(column, name)).flat_map(|(_, names)| names);
        let named = names.flat_map(|name| self.columns.iter().filter(move |it| goes_by(it, name))).map(|it| it.id);
        column.expression.iter().flat_map(|expression| &expression.inputs).copied().chain(named).collect()
    }

    pub(crate) fn describe(&self) -> SourceTable {
        let column = |it: &Known| SourceColumn {
            id: it.id,
            names: it.former_names.iter().chain([&it.name]).cloned().collect(),
            data_type: labels::published(it.column_type()).data_type(),
            expression: None,
            is_withheld: it.unstaged,
            inputs: self.inputs_of(it),
        };
        let default = |id: &i32| self.columns.iter().find(|column| column.id == *id)?.default.clone();
        let defaults =
            Some(self.key.iter().map(default).collect::<Vec<_>>()).filter(|it| it.iter().any(Option::is_some));
        SourceTable {
            id: self.id,
            engine: ENGINE,
            names: self.former_names.iter().chain([&self.table]).cloned().collect(),
            columns: self.columns.iter().map(column).collect(),
            key: self.key.clone(),
            key_defaults: defaults.unwrap_or_default(),
            references: self.references.clone(),
            ignores_case: true,
            ..SourceTable::default()
        }
    }

    pub(crate) fn definition(&self, config: &Config) -> Result<Definition> {
        self.describe().define(&config.source.table)
    }

    /// Returns this table as the state may have it, which every sink stores: without the default of a new column that a
    /// rule may hide. A session that starts from that loads the table again.
    pub(crate) fn without_hidden_values(&self, config: &Config) -> Self {
        let names: Vec<_> = self.former_names.iter().chain([&self.table]).cloned().collect();
        let (rules, mut shown) = (Rules::of(&config.source.table, &names), self.clone());
        for (name, initial) in &mut shown.added {
            let is_hidden = || !rules.show(std::slice::from_ref(name)) || config.sinks.iter().any(|sink| sink.shapes());
            if matches!(initial, Initial::Constant(_)) && is_hidden() {
                *initial = Initial::Unknown;
            }
        }
        shown
    }

    /// Refuses a new column that may be one which the rules leave out, since that has gone at the same time, unexplained.
    pub(crate) fn refuse_unseen_rename(&self, before: &Self, definition: &Definition, config: &Config) -> Result<()> {
        let Some(new) = definition.columns.iter().find(|column| column.id > before.last_column) else { return Ok(()) };
        let SourceTable { names, columns, .. } = before.describe();
        let rules = Rules::of(&config.source.table, &names);
        let is_gone = |old: &&SourceColumn| self.columns.iter().all(|column| column.id != old.id);
        let gone = columns.iter().filter(is_gone).find(|old| !rules.keeps(&old.names));
        let Some(left_out) = gone.and_then(|column| column.names.last()) else { return Ok(()) };
        let (table, name) = (&self.table, &new.name);
        Err(Error::stop(format!(
            "the column {left_out} of {table}, which was left out, is gone, and may now be the column {name}"
        ))
        .help(format!(
            "add {name} to the exclude_columns of {table}; if it is another column, you may take it out again after one start"
        )))
    }

    /// Lists the columns that its triggers stage.
    pub(crate) fn staged_columns(&self) -> impl Iterator<Item = &Known> {
        self.columns.iter().filter(|column| !column.unstaged)
    }

    /// Tells whether one of its foreign keys can change a generated column that its definition has.
    pub(crate) fn recomputes(&self, definition: &Definition) -> bool {
        let sets =
            |reference: &&Reference| reference.on_update != Effect::None || reference.on_delete == Effect::SetNull;
        self.references.iter().filter(sets).any(|reference| self.changes_generated(&reference.columns, definition))
    }

    pub(crate) fn changes_generated(&self, set: &[i32], definition: &Definition) -> bool {
        self.computed_from(set).into_iter().any(|id| definition.column(id).is_some())
    }

    /// Tells whether the catalog has nothing new about the table's rows.
    pub(crate) fn is_unchanged(&self, entry: &Entry) -> bool {
        let mut new = self.confirm(entry).tracked;
        for (new, old) in new.columns.iter_mut().zip(&self.columns) {
            (new.unstaged, new.default) = (old.unstaged, old.default.clone());
            // An older txtrail took the catalog's question marks in labels as they were.
            if new.native.replace(labels::UNKNOWN, "?") == old.native {
                new.native.clone_from(&old.native);
            }
            // An older txtrail did not record expressions.
            new.expression.take_if(|_| old.expression.is_none());
        }
        new == *self
    }

    /// Tells whether an index leads a load through the table in chunks. A cascade within a table needs all its rows at once.
    pub(crate) fn has_chunk_key(&self) -> bool {
        let mut key = self.columns.iter().filter(|column| self.key.contains(&column.id));
        !self.key.is_empty()
            && !self.key_has_prefix
            && key.all(|column| super::selected::leads_chunks(&column.column_type()))
            && self.references.iter().all(|reference| reference.parent != self.table)
    }

    /// Says why its rows under `old` may not be those under `new`, for the causes that only MySQL has.
    pub(crate) fn reason_to_reload(&self, before: &Self, old: &Definition, new: &Definition) -> Option<&'static str> {
        // A year is a small integer in the log, but the server makes 2005 of a 5.
        let becomes_year = |old: &DataType, new: &DataType| old.native != new.native && new.native.starts_with("year");
        // Earlier cascades may have changed a generated column that was not known for one.
        let recomputed = (self.recomputes(new) && !before.recomputes(old)).then_some(RECOMPUTED);
        changes_type(old, new, becomes_year).then_some(TYPE_CHANGED).or(recomputed)
    }

    pub(crate) fn last_column(&self) -> i32 {
        self.last_column
    }
}

pub(crate) fn renamed(edits: &[Edit], name: &str) -> Option<String> {
    edits.iter().find_map(|edit| match edit {
        Edit::Rename(from, to) if same_name(from, name) && to != name => Some(to.clone()),
        _ => None,
    })
}
