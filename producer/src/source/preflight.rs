//! What a look at the source finds before anything is changed there. `check` prints it, and a start obeys it.

use txtrail_runtime::config::Config;
use txtrail_runtime::{Error, Finding, Result};
use txtrail_schemas::Definition;

use crate::capture::{Listed, Provenance, Verdict, check_settings, forecast_shape, unmatched};

/// The SQL that gives a source what capture cannot do without.
pub(crate) struct Setup {
    /// Says what the source lacks.
    pub lacks: &'static str,
    /// Says who is to run the script, and where.
    pub instruction: &'static str,
    pub script: String,
}

impl Setup {
    /// Makes the stop for a producer that may not run the script itself.
    pub(crate) fn refusal(&self) -> Error {
        let Self { lacks, instruction, script } = self;
        Error::stop(format!("the source lacks {lacks}, and manage = false")).help(format!("{instruction}:\n{script}"))
    }
}

#[derive(Default)]
pub(crate) struct Preflight {
    /// Each is a stop, in the order found. Those of `ErrorKind::Lost` are about the position.
    pub problems: Vec<Error>,
    pub warnings: Vec<Finding>,
    pub setup: Option<Setup>,
    /// The scripts for a DBA that capture can do without.
    pub optional_setup: Vec<String>,
    /// The tables that would be captured, as they would be published.
    pub tables: Vec<Definition>,
}

impl Preflight {
    /// Notes a failure as a problem, so that the preflight can go on.
    pub(crate) fn passes<T>(&mut self, outcome: Result<T>) -> Option<T> {
        outcome.map_err(|error| self.problems.push(error)).ok()
    }

    pub(crate) fn warn(&mut self, message: impl Into<String>, fix: impl Into<String>) {
        self.warnings.push(Finding { message: message.into(), fix: Some(fix.into()) });
    }

    /// Notes a table that would be captured, or else why its filters and masks do not fit it.
    pub(crate) fn add_table(&mut self, config: &Config, raw: Definition, provenance: Provenance) {
        match forecast_shape(config, raw, provenance, &mut self.warnings) {
            Ok(published) => self.tables.push(published),
            // `check_names` has found the same mistake in the same line.
            Err(error) if self.problems.iter().any(|it| first_line(it) == first_line(&error)) => {}
            Err(error) => self.problems.push(error),
        }
    }

    /// Notes the tables that cannot be captured.
    pub(crate) fn forecast(&mut self, verdict: Verdict) {
        self.warnings.extend(verdict.left_out.iter().map(|table| table.warning()));
        self.problems.extend(verdict.stops);
    }

    /// Notes the settings that name what does not exist.
    pub(crate) fn check_names(&mut self, config: &Config, tables: &[Listed]) {
        self.warnings.extend(unmatched(config, tables));
        self.passes(check_settings(config, tables));
    }

    /// Runs a preflight for a start: logs its warnings, and fails with its first problem.
    pub(crate) async fn enforce<T>(config: &Config, preflight: impl AsyncFnOnce(&mut Self) -> Result<T>) -> Result<T> {
        let mut report = Self::default();
        let outcome = preflight(&mut report).await;
        report.warnings.iter().for_each(log_warning);
        let unprepared = report.setup.filter(|_| !config.source.manage).map(|setup| setup.refusal());
        report.problems.into_iter().chain(unprepared).next().map_or(outcome, Err)
    }
}

fn first_line(error: &Error) -> Option<String> {
    error.to_string().lines().next().map(Into::into)
}

pub(crate) fn log_warning(warning: &Finding) {
    tracing::warn!(help = warning.fix, "{}", warning.message);
}
