//! Finds the privileges and extensions that a move lacks, without a dump.

use futures_util::try_join;
use txtrail_runtime::db::postgres::{Session, identifier};
use txtrail_runtime::{Error, Findings, Result};

use super::catalog::Server;
use super::planner::extension_obstacle;
use super::settings::Settings;

pub(super) async fn check(
    source: &mut Session,
    target: &mut Session,
    settings: &Settings,
    findings: &mut Findings,
) -> Result<()> {
    let (source, target) = try_join!(Server::read(source), Server::read(target))?;
    let grant = |what: String, to: &Server| format!("GRANT {what} TO {}", identifier(&to.user));
    for (privilege, has_it) in [("CREATE", target.may_create), ("TEMPORARY", target.may_create_temporary)] {
        if !has_it {
            let error = Error::stop(format!("the target's user lacks {privilege} on its database"));
            let on_database = format!("{privilege} ON DATABASE {}", identifier(&target.database));
            findings.problem(error.help(grant(on_database, &target)));
        }
    }
    for schema in target.closed_schemas.iter().filter(|it| source.schemas_with_tables.contains(it)) {
        let error = Error::stop(format!("the target's user may not create in the schema {schema}"));
        findings.problem(error.help(grant(format!("USAGE, CREATE ON SCHEMA {schema}"), &target)));
    }
    let names = Vec::from_iter(source.unreadable.keys().map(|it| &**it).filter(|it| !settings.excludes(it))).join(", ");
    if !names.is_empty() {
        let error = Error::stop(format!("the source's user may not read {names}, which a move needs"));
        findings.problem(error.help(grant(format!("SELECT ON {names}"), &source) + ", with USAGE on the schemas"));
    }
    for name in source.extensions.iter().filter(|it| !target.extensions.contains(it)) {
        if let Some((why, fix)) = extension_obstacle(name, &target) {
            findings.warn(format!("the extension {name} cannot be carried: {why}"), fix);
        }
    }
    let locale = |it: &Server| format!("the encoding {} and the locale {}", it.encoding, it.locale);
    let plain = |it: &Server| locale(it).to_lowercase().replace('-', "");
    if plain(&source) != plain(&target) {
        findings.warn(
            format!("the source has {}, and the target {}", locale(&source), locale(&target)),
            "create the target with the source's, unless text may sort differently after the move",
        );
    }
    if target.version / 10_000 < source.version / 10_000 && !source.has_had_sink {
        findings.warn(
            "the target is an older PostgreSQL than the source, and may refuse parts of its schema",
            "try `txtrail schema apply` early",
        );
    }
    Ok(())
}
