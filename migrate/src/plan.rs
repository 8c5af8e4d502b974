//! What a target lacks of its source's schema, and when each part may be added.

use serde::Serialize;
use txtrail_runtime::Finding;

/// How the object of a step that fills a materialised view begins.
pub(crate) const VIEW_ROWS: &str = "rows of materialized view ";

/// The earliest moment at which a step is safe.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Phase {
    /// What the rows need, and what does not act on them: types, functions, sequences, tables with their keys, views.
    BeforeLoad,
    /// What would slow a load: indexes and unique constraints.
    AfterLoad,
    /// What must not act on replicated rows, such as triggers and foreign keys. None takes longer for a larger table.
    Cutover,
    /// What reads every row and lets the application work meanwhile, such as the validation of a foreign key.
    AfterCutover,
}

#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Step {
    pub phase: Phase,
    /// Names the object for a person, such as `index public.orders_by_day`.
    pub object: String,
    /// Statements for the target, as its own client would take them.
    pub sql: String,
}

#[derive(Clone, Default, Serialize)]
#[non_exhaustive]
pub struct Plan {
    /// In an order that works, within each phase.
    pub steps: Vec<Step>,
    /// Objects that the target has in another form, and that no safe step puts right. They are in a cutover's way.
    pub drift: Vec<Finding>,
    /// Objects that cannot be carried to this target, each by its name.
    pub untranslated: Vec<Finding>,
    /// Data that no pipeline copies, such as large objects. It is in a cutover's way.
    pub uncopied: Vec<Finding>,
}

impl Plan {
    /// Leaves out the refreshes of materialised views, which every cutover takes although the target lacks nothing.
    pub fn without_refreshes(mut self) -> Self {
        self.steps.retain(|step| step.phase != Phase::AfterCutover || !step.object.starts_with(VIEW_ROWS));
        self
    }

    pub fn steps_of(&self, phase: Phase) -> Vec<&Step> {
        self.steps.iter().filter(|step| step.phase == phase).collect()
    }
}
