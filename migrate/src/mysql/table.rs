//! Takes apart what `SHOW CREATE TABLE` prints, which has a line for each column, index and constraint.

use txtrail_runtime::db::mysql::identifier;
use txtrail_runtime::{Error, Result};

use super::tokens::{Token, closing, edited, normal, tokens};

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Kind {
    Column,
    PrimaryKey,
    Index,
    Check,
    ForeignKey,
    /// Such as a period.
    Other,
}

#[derive(Clone)]
pub(super) struct Part {
    pub kind: Kind,
    pub name: String,
    pub sql: String,
    /// A column's type and collation, as the catalog has them.
    pub data_type: String,
}

#[derive(Clone)]
pub(super) struct Table {
    pub name: String,
    pub parts: Vec<Part>,
    /// What follows the parentheses, up to the partitions, without the auto-increment counter.
    pub options: String,
    pub partitions: String,
    /// The next auto-increment value.
    pub counter: Option<u64>,
}

impl Part {
    fn new(sql: &str) -> Self {
        let words = tokens(sql);
        let kind = match words.as_slice() {
            [first, ..] if first.text.starts_with('`') => Kind::Column,
            [first, ..] if first.is("PRIMARY") => Kind::PrimaryKey,
            [first, second, ..] if first.is("KEY") || second.is("KEY") => Kind::Index,
            [_, _, third, ..] if third.is("FOREIGN") => Kind::ForeignKey,
            [_, _, third, ..] if third.is("CHECK") => Kind::Check,
            _ => Kind::Other,
        };
        let name = match kind {
            Kind::PrimaryKey => "PRIMARY".into(),
            _ => words.iter().find(|it| it.text.starts_with('`')).map(Token::name).unwrap_or_default(),
        };
        Self { kind, name, sql: sql.into(), data_type: String::new() }
    }

    /// Tells whether it has these keywords in a row.
    pub(super) fn says(&self, phrase: &[&str]) -> bool {
        tokens(&self.sql).windows(phrase.len()).any(|words| words.iter().zip(phrase).all(|(word, it)| word.is(it)))
    }

    pub(super) fn is_generated(&self) -> bool {
        self.says(&["GENERATED", "ALWAYS", "AS", "("])
    }

    /// Drivers read such a column as true or false, and any other `tinyint` as a number.
    pub(super) fn is_boolean(&self) -> bool {
        self.says(&["tinyint", "(", "1", ")"]) && !self.says(&[")", "unsigned"])
    }

    /// Tells whether it is an index of a kind that takes an `ALTER TABLE` of its own.
    pub(super) fn is_special_index(&self) -> bool {
        ["FULLTEXT", "SPATIAL", "VECTOR"].iter().any(|kind| self.sql.starts_with(kind))
    }

    /// Lists the names within its `nth` pair of parentheses.
    pub(super) fn columns(&self, nth: usize) -> Vec<String> {
        let words = tokens(&self.sql);
        let open = (0..words.len()).filter(|&at| words[at].is("(")).nth(nth);
        let within = open.and_then(|open| words.get(open..closing(&words, open)?)).unwrap_or_default();
        within.iter().filter(|it| it.text.starts_with('`')).map(Token::name).collect()
    }

    /// Returns the table that a foreign key refers to, as SQL.
    pub(super) fn parent(&self) -> String {
        let words = tokens(&self.sql).into_iter().skip_while(|it| !it.is("REFERENCES")).skip(1);
        words.take_while(|it| !it.is("(")).map(|it| it.text).collect()
    }

    /// Reduces it to what counts in a comparison. A column's type is compared apart.
    pub(super) fn normal(&self) -> Vec<String> {
        let mut words = normal(&tokens(&self.sql));
        let mut remove = |phrase: &[&str], more: usize| {
            while let Some(at) = words.windows(phrase.len()).skip(1).position(|it| it == phrase) {
                words.drain(at + 1..words.len().min(at + 1 + phrase.len() + more));
            }
        };
        match self.kind {
            Kind::Column => {
                remove(&["character", "set"], 1);
                remove(&["collate"], 1);
                // Releases differ in whether they print an integer's width.
                let has_width =
                    words.get(1).is_some_and(|it| it.ends_with("int")) && words.get(2).is_some_and(|it| it == "(");
                if has_width && !self.is_boolean() && !self.says(&["zerofill"]) {
                    words.drain(2..words.len().min(5));
                }
            }
            Kind::ForeignKey => ["delete", "update"].into_iter().for_each(|change| {
                remove(&["on", change, "restrict"], 0);
                remove(&["on", change, "no", "action"], 0);
            }),
            _ => {}
        }
        words
    }

    pub(super) fn drop_clause(&self) -> String {
        let name = identifier(&self.name);
        match self.kind {
            Kind::Column => format!("DROP COLUMN {name}"),
            Kind::PrimaryKey => "DROP PRIMARY KEY".into(),
            Kind::Index => format!("DROP INDEX {name}"),
            Kind::ForeignKey => format!("DROP FOREIGN KEY {name}"),
            Kind::Check => format!("DROP CONSTRAINT {name}"),
            Kind::Other => format!("DROP PERIOD FOR {name}"),
        }
    }

    pub(super) fn describe(&self, table: &str) -> String {
        let kind = match self.kind {
            Kind::Column => "column",
            Kind::PrimaryKey => return format!("primary key of {table}"),
            Kind::Index => "index",
            Kind::Check => "check",
            Kind::ForeignKey => "foreign key",
            Kind::Other => "period",
        };
        format!("{kind} {table}.{}", self.name)
    }
}

impl Table {
    pub(super) fn parse(name: &str, sql: &str) -> Result<Self> {
        let unreadable = || Error::stop(format!("cannot read the definition of the table {name}")).help("report this");
        let words = tokens(sql);
        let open = words.iter().position(|it| it.is("(")).ok_or_else(unreadable)?;
        let close = closing(&words, open).ok_or_else(unreadable)?;
        let (mut parts, mut start, mut at) = (Vec::new(), words[open].end(), open + 1);
        while at <= close {
            if words[at].is("(") {
                at = closing(&words, at).ok_or_else(unreadable)?;
            } else if words[at].is(",") || at == close {
                parts.push(Part::new(sql[start..words[at].at].trim()));
                start = words[at].end();
            }
            at += 1;
        }
        let rest = &sql[start..];
        // The partitions begin a line, perhaps within a comment that names a version.
        let partitioned = tokens(rest).windows(2).find(|it| it[0].is("PARTITION") && it[1].is("BY")).map(|it| it[0].at);
        let (options, partitions) =
            rest.split_at(partitioned.and_then(|at| rest[..at].rfind('\n')).unwrap_or(rest.len()));
        let mut table = Self {
            name: name.into(),
            parts,
            options: options.into(),
            partitions: partitions.trim().into(),
            counter: None,
        };
        table.counter = table.option("AUTO_INCREMENT").and_then(|it| it.parse().ok());
        table.set_option("AUTO_INCREMENT", "");
        Ok(table)
    }

    /// Returns the value of an option that is printed as `NAME=value`.
    pub(super) fn option(&self, name: &str) -> Option<&str> {
        tokens(&self.options).windows(3).find(|it| it[0].name() == name && it[1].is("=")).map(|it| it[2].text)
    }

    /// Replaces such an option, name and all.
    pub(super) fn set_option(&mut self, name: &str, text: &str) {
        for sql in [&mut self.options, &mut self.partitions] {
            let words = tokens(sql);
            let found = words.windows(3).filter(|it| it[0].is(name) && it[1].is("="));
            let edits = found.map(|it| (it[0].at..it[2].end(), text.into())).collect();
            *sql = edited(sql, edits).trim().into();
        }
    }

    pub(super) fn parts_of(&self, kind: Kind) -> impl Iterator<Item = &Part> {
        self.parts.iter().filter(move |part| part.kind == kind)
    }

    pub(super) fn part(&self, like: &Part) -> Option<&Part> {
        self.parts_of(like.kind).find(|part| part.name.to_lowercase() == like.name.to_lowercase())
    }

    /// Tells whether a sink created it, and it is still as the sink made it.
    pub(super) fn is_made_by_sink(&self) -> bool {
        self.option("COMMENT").is_some_and(|it| it.starts_with(&format!("'{}", txtrail_runtime::own_table_comment(""))))
    }

    pub(super) fn create(&self, keeps: impl Fn(&Part) -> bool) -> String {
        let parts: Vec<_> = self.parts.iter().filter(|part| keeps(part)).map(|part| &*part.sql).collect();
        let (name, parts) = (identifier(&self.name), parts.join(",\n  "));
        let counter = self.counter.map(|next| format!("AUTO_INCREMENT={next} ")).unwrap_or_default();
        format!("CREATE TABLE {name} (\n  {parts}\n) {counter}{}\n{}", self.options, self.partitions).trim_end().into()
    }
}
