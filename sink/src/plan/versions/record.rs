//! What a sink knows of one table's versions. It is part of a stored record.

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum VersionsState {
    /// They stand still until a load, which the sink asks for.
    #[default]
    Waiting,
    /// They take every change, also during a reload.
    Current,
    /// They stand still until someone reloads the table.
    Suspended,
}

/// A time in which the versions have every change that the source logged.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Period {
    pub from_micros: i64,
    pub until_micros: Option<i64>,
    /// A load began it. Otherwise it lacks any row that was there before it and has not changed.
    pub is_loaded: bool,
}

/// A column that the versions table has gained.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct ColumnChange {
    pub id: i32,
    pub micros: i64,
    /// The id of the column that has its earlier values, if it replaces one of another type.
    pub set_aside: Option<i32>,
    /// The present versions have their values in the new column.
    pub is_carried: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Versioning {
    pub state: VersionsState,
    pub periods: Vec<Period>,
    /// No version begins or ends before this. A load's time is not a commit's, and the next commit's may be earlier.
    pub floor_micros: i64,
    /// When a reload last found rows that differed.
    pub corrected_micros: Option<i64>,
    pub column_changes: Vec<ColumnChange>,
    /// The present versions lack the values by which changes find them, so the next load replaces them all.
    pub is_outdated: bool,
    /// The ids of the columns by which its index finds a present version.
    pub indexed: Option<Vec<i32>>,
}

impl Versioning {
    pub(crate) fn is_unused(&self) -> bool {
        *self == Self::default()
    }

    pub(crate) fn has_open_period(&self) -> bool {
        self.periods.last().is_some_and(|it| it.until_micros.is_none())
    }

    /// Has the versions take changes from this time on.
    pub(crate) fn start(&mut self, micros: i64, is_loaded: bool) {
        if self.periods.last().is_some_and(|it| !it.is_loaded) {
            self.end_period(micros);
        }
        if !self.has_open_period() {
            self.periods.push(Period { from_micros: micros, until_micros: None, is_loaded });
        }
        self.state = VersionsState::Current;
    }

    /// Notes that changes may be missing from this time on.
    pub(crate) fn end_period(&mut self, micros: i64) {
        if let Some(period) = self.periods.last_mut() {
            period.until_micros.get_or_insert(micros);
        }
    }

    /// Has the versions stand still, and miss changes from this time on.
    pub(crate) fn stop(&mut self, state: VersionsState, micros: i64) {
        self.end_period(micros);
        self.state = state;
    }

    pub(crate) fn period_at(&self, micros: i64) -> Option<&Period> {
        self.periods.iter().rfind(|it| it.from_micros <= micros && it.until_micros.is_none_or(|until| micros < until))
    }

    /// Follows a table whose columns have been given other ids.
    pub(crate) fn renumber(&mut self, ids: &[(i32, i32)]) {
        let new = |id: i32| ids.iter().find(|(from, _)| *from == id).map_or(i32::MIN, |(_, to)| *to);
        for change in &mut self.column_changes {
            (change.id, change.set_aside) = (new(change.id), change.set_aside.map(new));
        }
        self.indexed.iter_mut().flatten().for_each(|id| *id = new(*id));
    }
}
