//! Foreign keys whose effects the source does not log, and the cascades that stand for them.
//!
//! A cascade is a change of the child table. Its old row has values only in the foreign key's columns, and names
//! every row that has them. Its new row has what those columns become, or is empty if the rows are deleted.

use serde::{Deserialize, Serialize};

use crate::{Definition, Row, TableName, Value};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
pub enum Effect {
    None,
    Cascade,
    SetNull,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Reference {
    /// Ids of the child's columns.
    pub columns: Vec<i32>,
    pub parent: TableName,
    pub parent_columns: Vec<String>,
    pub on_delete: Effect,
    pub on_update: Effect,
    /// The source matches its text without regard to case.
    pub folded: bool,
}

impl Reference {
    /// The old and new row of the cascade into `child`, if there is one, when a parent's row is updated or, with no
    /// `new`, deleted. Both have the values of `parent_columns`; an unchanged one in `new` is as in `old`.
    pub fn cascade(&self, child: &Definition, old: &[Value], new: Option<&[Value]>) -> Option<[Row; 2]> {
        let new: Option<Vec<_>> = new.map(|new| {
            new.iter().zip(old).map(|(&new, &old)| if new == Value::Unchanged { old } else { new }).collect()
        });
        if old.contains(&Value::Null) || new.as_deref() == Some(old) {
            return None;
        }
        let row = |values: &[Value]| {
            Row::new(child.columns.iter().map(|column| {
                let at = self.columns.iter().position(|id| *id == column.id);
                at.and_then(|at| values.get(at).copied()).unwrap_or(Value::Unchanged)
            }))
        };
        match (if new.is_some() { self.on_update } else { self.on_delete }, new) {
            (Effect::None, _) => None,
            (Effect::SetNull, _) => Some([row(old), row(&vec![Value::Null; old.len()])]),
            (Effect::Cascade, new) => Some([row(old), new.map(|new| row(&new)).unwrap_or_default()]),
        }
    }
}
