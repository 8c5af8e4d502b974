//! Finds the privileges that a move lacks. A catalog leaves out what its user may not see, without a word.

use txtrail_runtime::db::mysql::{Flavor, identifier};
use txtrail_runtime::{Error, Findings, Result};

use super::catalog::Catalog;
use super::program::Sort;
use super::set_aside;

const TO_CHANGE_TABLES: [&str; 6] = ["SELECT", "CREATE", "ALTER", "DROP", "INDEX", "REFERENCES"];

pub(super) fn privileges(source: &Catalog, target: &Catalog, findings: &mut Findings) {
    findings.passes(sees_all(source));
    findings.passes(can_create(source, target));
    findings.passes(may_create_code(target, "target", lacking(source, target)));
    if let Err(error) = can_restore(source) {
        findings.warn(format!("there can be no way back: {}", error.summary()), error.advice().unwrap_or_default());
    }
    for (catalog, role, loss) in [
        (source, "source", "the grants of other accounts are not carried"),
        (target, "target", "no definer or grant of another account is carried"),
    ] {
        if catalog.accounts.is_none() {
            let account = &catalog.rights.account;
            findings.warn(
                format!("{account} may not list the {role}'s accounts, so {loss}"),
                format!("GRANT SELECT ON mysql.* TO {account}, or set them yourself"),
            );
        }
    }
}

fn require<'a>(catalog: &Catalog, role: &str, needed: impl IntoIterator<Item = &'a str>, why: &str) -> Result<()> {
    let mut lacking: Vec<_> = needed.into_iter().filter(|it| !catalog.rights.has(it)).collect();
    lacking.sort_unstable();
    lacking.dedup();
    if lacking.is_empty() {
        return Ok(());
    }
    let (account, lacking, database) = (&catalog.rights.account, lacking.join(", "), identifier(&catalog.database));
    Err(Error::stop(format!("{account} lacks {lacking} at the {role}, {why}"))
        .help(format!("GRANT {lacking} ON {database}.* TO {account}")))
}

/// Fails if the source may have objects that the user does not see.
pub(super) fn sees_all(source: &Catalog) -> Result<()> {
    let rights = &source.rights;
    let lists_routines = ["EXECUTE", "ALTER ROUTINE", "CREATE ROUTINE"].iter().any(|it| rights.has(it))
        || ["SELECT", "SHOW_ROUTINE"].iter().any(|it| rights.has_on_server(it))
        || source.flavor == Flavor::MariaDb && source.accounts.is_some();
    let needed = ["SELECT", "SHOW VIEW", "TRIGGER", "EVENT"].into_iter().chain((!lists_routines).then_some("EXECUTE"));
    require(source, "source", needed, "so a part of the schema may be hidden from it")?;
    let hidden: Vec<_> = source.programs.iter().filter(|it| it.sql.is_empty()).map(|it| it.describe()).collect();
    if hidden.is_empty() {
        return Ok(());
    }
    let grant = if source.flavor == Flavor::MariaDb { "SELECT ON mysql.proc" } else { "SHOW_ROUTINE ON *.*" };
    Err(Error::stop(format!("{} may not read the source's {}", rights.account, hidden.join(", ")))
        .help(format!("GRANT {grant} TO {}", rights.account)))
}

/// Lists the sort of each program that the target is yet to get.
fn lacking<'a>(source: &'a Catalog, target: &'a Catalog) -> impl Iterator<Item = Sort> {
    source.programs.iter().filter(|it| !target.programs.iter().any(|other| other.is(it))).map(|it| it.sort)
}

fn can_create(source: &Catalog, target: &Catalog) -> Result<()> {
    let for_programs = lacking(source, target).flat_map(|sort| match sort {
        Sort::Sequence => &["INSERT"][..],
        Sort::View => &["CREATE VIEW", "SHOW VIEW"],
        Sort::Trigger => &["TRIGGER"],
        Sort::Event => &["EVENT"],
        _ => &["CREATE ROUTINE", "ALTER ROUTINE", "EXECUTE"],
    });
    require(target, "target", TO_CHANGE_TABLES.into_iter().chain(for_programs.copied()), "which the schema needs")
}

/// Fails if the server's binlog keeps the user from creating triggers or functions, and there are some.
pub(super) fn may_create_code(catalog: &Catalog, role: &str, mut sorts: impl Iterator<Item = Sort>) -> Result<()> {
    let is_barred = catalog.distrusts_creators && !catalog.rights.has_on_server("SUPER");
    if is_barred && sorts.any(|sort| matches!(sort, Sort::Trigger | Sort::Function)) {
        let account = &catalog.rights.account;
        return Err(Error::stop(format!(
            "the {role} writes a binlog, so {account} may not create triggers or functions"
        ))
        .help(format!("run SET GLOBAL log_bin_trust_function_creators = 1 at the {role}")));
    }
    Ok(())
}

/// Fails unless the user could set the source's triggers and events aside, and create them again exactly as they are.
pub(super) fn can_restore(source: &Catalog) -> Result<()> {
    require(source, "source", ["TRIGGER", "EVENT"], "so it cannot see what is to be set aside")?;
    let programs: Vec<_> = source.with_set_aside().into_iter().filter(set_aside::applies_to).collect();
    if programs.is_empty() {
        return Ok(());
    }
    require(
        source,
        "source",
        ["CREATE", "INSERT", "DELETE", "DROP"],
        "and so cannot set its triggers and events aside",
    )?;
    may_create_code(source, "source", programs.iter().map(|it| it.sort))?;
    let account = &source.rights.account;
    for program in programs {
        if let Some(definer) = program.split_definer().0.filter(|it| !source.rights.may_define_as(it)) {
            let privilege = match source.flavor {
                Flavor::MariaDb => "SET USER",
                Flavor::Oracle => "SET_ANY_DEFINER (before MySQL 8.2, SET_USER_ID)",
            };
            let what = program.describe();
            return Err(Error::stop(format!(
                "{account} could not restore the source's {what} with its definer {definer}"
            ))
            .help(format!("connect to the source as {definer}, or grant {privilege} on *.* to {account}")));
        }
    }
    Ok(())
}
