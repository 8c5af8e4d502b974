//! Fits the source's schema to the target's server, and lists by name what does not carry.
//!
//! Between MariaDB and Oracle's MySQL, the target itself judges each statement: `PREPARE` parses it and changes nothing.

use std::collections::HashSet;

use txtrail_runtime::db::mysql::{Flavor, literal};
use txtrail_runtime::{Finding, Result};

use super::catalog::Catalog;
use super::connection::{Connection, Statement};
use super::program::{Context, Program, Sort};
use super::table::{Kind, Part, Table};
use super::tokens::{Renaming, closing, edited, tokens};

/// Errors of syntax, and an unknown type.
const NOT_UNDERSTOOD: [&str; 3] = ["1064", "1149", "4161"];
/// The modes that both servers have.
const SHARED_MODES: &str = "ALLOW_INVALID_DATES ANSI ANSI_QUOTES ERROR_FOR_DIVISION_BY_ZERO HIGH_NOT_PRECEDENCE \
    IGNORE_SPACE NO_AUTO_VALUE_ON_ZERO NO_BACKSLASH_ESCAPES NO_DIR_IN_CREATE NO_ENGINE_SUBSTITUTION NO_UNSIGNED_SUBTRACTION \
    NO_ZERO_DATE NO_ZERO_IN_DATE ONLY_FULL_GROUP_BY PAD_CHAR_TO_FULL_LENGTH PIPES_AS_CONCAT REAL_AS_FLOAT \
    STRICT_ALL_TABLES STRICT_TRANS_TABLES TRADITIONAL";
/// The table options that both servers have, besides the engine and the character set.
const SHARED_OPTIONS: [&str; 4] = ["ROW_FORMAT", "KEY_BLOCK_SIZE", "STATS_PERSISTENT", "COMMENT"];

pub(super) struct Translation<'a> {
    connection: &'a mut Connection,
    target: &'a Catalog,
    /// The target is of the other flavor.
    crosses: bool,
    collations: HashSet<String>,
    untranslated: Vec<Finding>,
}

/// Rewrites the source's catalog as the target is to have it.
pub(super) async fn translate(
    source: &mut Catalog,
    target: &Catalog,
    connection: &mut Connection,
) -> Result<Vec<Finding>> {
    rename(source, &target.database);
    let list = match target.flavor {
        Flavor::MariaDb => "SELECT FULL_COLLATION_NAME FROM information_schema.COLLATION_CHARACTER_SET_APPLICABILITY",
        Flavor::Oracle => "SELECT COLLATION_NAME FROM information_schema.COLLATIONS",
    };
    let collations = connection.rows(list).await?.concat().iter().map(|it| it.replace("utf8_", "utf8mb3_")).collect();
    let crosses = source.flavor != target.flavor;
    let mut it = Translation { connection, target, crosses, collations, untranslated: Vec::new() };
    source.collation = it.collation(&source.collation, "the database");
    for (name, mut table) in std::mem::take(&mut source.tables) {
        it.fit(&mut table);
        if !crosses || it.cross(&mut table).await? {
            source.tables.insert(name, table);
        }
    }
    for mut program in std::mem::take(&mut source.programs) {
        if it.carries(&mut program).await? {
            source.programs.push(program);
        }
    }
    Ok(it.untranslated)
}

fn rename(source: &mut Catalog, to: &str) {
    let names = source.tables.keys().chain(source.programs.iter().map(|it| &it.name));
    let renaming = Renaming { from: &source.database, to, objects: names.map(|it| it.to_lowercase()).collect() };
    for program in &mut source.programs {
        program.sql = renaming.apply(&program.sql, program.sql_mode());
    }
    for part in source.tables.values_mut().flat_map(|table| &mut table.parts) {
        part.sql = renaming.apply(&part.sql, "");
    }
}

impl Translation<'_> {
    fn list(&mut self, message: String, fix: impl Into<String>) {
        let finding = Finding { message, fix: Some(fix.into()) };
        if !self.untranslated.contains(&finding) {
            self.untranslated.push(finding);
        }
    }

    fn refuse(&mut self, object: String) {
        self.list(format!("the target's server does not understand the {object}"), "write it anew for the target");
    }

    /// Returns a collation that the target has: the same, or the other server's for the same rules, or the binary one.
    fn nearest_collation(&self, name: &str) -> String {
        let is_known = |it: &String| self.collations.contains(&it.replace("utf8_", "utf8mb3_"));
        let near = [
            name.into(),
            name.replace("_0900_bin", "_nopad_bin"),
            name.replace("_nopad_bin", "_0900_bin"),
            name.replace("_0900_", "_uca1400_nopad_"),
            name.replace("_nopad", "").replace("_uca1400_", "_0900_"),
            name.replace("_uca1400_ai_ci", "_unicode_ci"),
            name.replace("_nopad", ""),
        ];
        near.into_iter().find(is_known).unwrap_or_else(|| format!("{}_bin", name.split('_').next().unwrap_or(name)))
    }

    fn collation(&mut self, name: &str, owner: &str) -> String {
        let nearest = self.nearest_collation(name);
        if nearest != name {
            self.list(
                format!("the target lacks the collation {name}, so {owner} gets {nearest}"),
                "check that the application's text still sorts and compares as it should",
            );
        }
        nearest
    }

    fn with_known_collations(&mut self, sql: &str, owner: &str) -> String {
        let words: Vec<_> = tokens(sql).into_iter().filter(|it| !it.is("=")).collect();
        let named = words.windows(2).filter(|it| it[0].is("COLLATE") && it[1].text.contains('_'));
        edited(sql, named.map(|it| (it[1].span(), self.collation(&it[1].name(), owner))).collect())
    }

    /// Makes the changes that any target may need.
    fn fit(&mut self, table: &mut Table) {
        let (name, owner) = (table.name.clone(), format!("the table {}", table.name));
        if let Some(engine) = table.option("ENGINE").filter(|it| *it != "InnoDB") {
            self.list(
                format!("{owner} gets the engine InnoDB in place of {engine}, since a sink writes no other"),
                "change its engine after the cutover; a way back needs InnoDB at the source too",
            );
            table.set_option("ENGINE", "ENGINE=InnoDB");
            ["ROW_FORMAT", "PAGE_CHECKSUM", "TRANSACTIONAL"].iter().for_each(|option| table.set_option(option, ""));
        }
        if tokens(&table.options).iter().any(|it| it.is("VERSIONING")) {
            self.list(
                format!("the past versions of the rows of {name} are not copied"),
                "keep the source if you need them",
            );
        }
        table.options = self.with_known_collations(&table.options, &owner);
        for part in table.parts.iter_mut().filter(|part| part.kind == Kind::Column) {
            part.sql = self.with_known_collations(&part.sql, &owner);
            if let Some((start, collation)) = part.data_type.rsplit_once(' ').filter(|it| it.1.contains('_')) {
                part.data_type = format!("{start} {}", self.nearest_collation(collation));
            }
            let words = tokens(&part.sql);
            let in_doubt =
                words.windows(2).any(|it| it[1].is_string() && it[1].text.contains('?') && !it[0].is("COMMENT"));
            if in_doubt && part.data_type.contains(" utf8mb4_") {
                self.list(
                    format!(
                        "a ? in the {} may stand for a character such as an emoji, which the catalog hides",
                        part.describe(&name)
                    ),
                    "if it does, declare the column at the target with ALTER TABLE … MODIFY before the first start",
                );
            }
        }
    }

    /// Rewrites a table for the other flavor, and tells whether it can be created at all.
    async fn cross(&mut self, table: &mut Table) -> Result<bool> {
        let name = table.name.clone();
        let kept = ["ENGINE", "CHARSET", "COLLATE"].into_iter().chain(SHARED_OPTIONS);
        let kept: Vec<_> = kept.filter_map(|option| Some(format!("{option}={}", table.option(option)?))).collect();
        if tokens(&table.options).iter().filter(|it| !it.is("DEFAULT")).count() > 3 * kept.len() {
            self.refuse(format!("other options of the table {name}, which has {}", table.options));
        }
        table.options = kept.join(" ");
        for part in &mut table.parts {
            if part.sql.contains("/*!8") || part.sql.contains("/*M!") {
                self.refuse(format!("last words of the {}", part.describe(&name)));
            }
            if self.target.flavor == Flavor::Oracle {
                self.for_oracle(&name, part);
            }
        }
        // MariaDB would skip those words, and enforce it.
        table.parts.retain(|part| !part.says(&["NOT", "ENFORCED"]));
        if self.understands(table.create(|_| true).into()).await? {
            return Ok(true);
        }
        let partitions = std::mem::take(&mut table.partitions);
        for part in std::mem::take(&mut table.parts) {
            if self.understands(format!("CREATE TABLE txtrail_trial (txtrail_trial int, {})", part.sql).into()).await? {
                table.parts.push(part);
            } else if part.kind == Kind::Column {
                self.refuse(format!(
                    "{}, so the table {name} is left to the sink, without its indexes",
                    part.describe(&name)
                ));
                return Ok(false);
            } else {
                self.refuse(part.describe(&name));
            }
        }
        table.partitions = partitions;
        if !self.understands(table.create(|_| true).into()).await? {
            self.refuse(format!("partitions of {name}"));
            table.partitions.clear();
        }
        Ok(true)
    }

    fn for_oracle(&mut self, table: &str, part: &mut Part) {
        // Oracle's server wants a check's name to be the only such in the database.
        if let Some(number) = part.name.strip_prefix("CONSTRAINT_").filter(|_| part.kind == Kind::Check) {
            let name = format!("{}_check_{number}", table.chars().take(48).collect::<String>());
            part.sql = part.sql.replacen(&part.name, &name.replace('`', "``"), 1);
            part.name = name;
        }
        let words = tokens(&part.sql);
        let Some(data_type) = words.get(1).filter(|_| part.kind == Kind::Column) else { return };
        let mut edits = Vec::new();
        if data_type.is_any(&["uuid", "inet4", "inet6"]) {
            let message = format!("the {} gets a text type in place of {}", part.describe(table), data_type.text);
            self.list(message, "check that the application compares and sorts it as it should");
            edits.push((data_type.span(), "varchar(45) CHARACTER SET ascii".into()));
        }
        // It also wants parentheses around a default that is an expression, or belongs to a long column.
        if let Some(at) = words.iter().position(|it| it.is("DEFAULT")).map(|at| at + 1).filter(|&at| at < words.len()) {
            let is_call = words.get(at + 1).is_some_and(|it| it.is("(")) && !words[at].is("(");
            let is_long = ["text", "blob"].iter().any(|it| data_type.text.ends_with(it));
            let is_clock = words[at].is("current_timestamp") && data_type.is_any(&["timestamp", "datetime"]);
            let last = if is_call { closing(&words, at + 1).unwrap_or(at) } else { at };
            if is_call && words[at].is("nextval") {
                self.refuse(format!("default of the {}", part.describe(table)));
                edits.push((words[at - 1].at..words[last].end(), String::new()));
            } else if is_call && !is_clock || is_long && words[at].is_string() {
                let span = words[at].at..words[last].end();
                edits.push((span.clone(), format!("({})", &part.sql[span])));
            }
        }
        part.sql = edited(&part.sql, edits);
    }

    /// Fits a program to the target, and tells whether that can have it.
    async fn carries(&mut self, program: &mut Program) -> Result<bool> {
        let Context { sql_mode, character_set_client, collation_connection, .. } = &mut program.context;
        *collation_connection = collation_connection.as_deref().map(|it| self.nearest_collation(it));
        // The server prints a view anew, with names that its creator's character set may lack.
        if program.sort == Sort::View && !program.sql.is_ascii() {
            *character_set_client = None;
        }
        if !self.crosses {
            return Ok(true);
        }
        if let Some(modes) = sql_mode {
            let shared: Vec<_> =
                modes.split(',').filter(|mode| SHARED_MODES.split(' ').any(|it| it == *mode)).collect();
            *modes = shared.join(",");
        }
        if program.sort == Sort::View {
            program.sql = self.with_known_collations(&program.sql, &format!("the {}", program.describe()));
        } else if let Some(end) = program.sql.find('\n').filter(|_| program.sort == Sort::Function) {
            let head = self.with_known_collations(&program.sql[..end], &format!("the {}", program.describe()));
            program.sql.replace_range(..end, &head);
        }
        let context = Context { sql_mode: program.context.sql_mode.clone(), ..Context::default() };
        let is_understood = self.understands(Statement { sql: program.split_definer().1, context }).await?;
        if !is_understood {
            self.refuse(program.describe());
        }
        Ok(is_understood)
    }

    async fn understands(&mut self, Statement { sql, context }: Statement) -> Result<bool> {
        // The text goes ahead, since the context may read a literal in another way.
        let prepare = "PREPARE txtrail_trial FROM @txtrail_trial";
        let mode = context.sql_mode.map_or("@txtrail_sql_mode".into(), |it| literal(&it));
        let outcome = self
            .connection
            .rows(&format!("SET @txtrail_trial = {}, sql_mode = {mode}; {prepare}", literal(&sql)))
            .await;
        if mode.starts_with('\'') {
            self.connection.rows("SET sql_mode = @txtrail_sql_mode").await?;
        }
        match outcome {
            Err(error) if error.kind() == txtrail_runtime::ErrorKind::Transient => Err(error),
            outcome => Ok(!outcome.is_err_and(|error| error.has_code(&NOT_UNDERSTOOD))),
        }
    }
}
