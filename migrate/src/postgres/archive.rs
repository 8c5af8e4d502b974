//! Reads the table of contents of an archive in `pg_dump`'s custom format.
//!
//! Unlike a script, it has each object's statements apart, whatever a function's body looks like, with the object's oid
//! and what it depends on. It has none of psql's commands.

use txtrail_runtime::{Error, Result};

/// The format's minor versions that have added a field.
const WITH_ALGORITHM: u8 = 15;
const WITH_RELKIND: u8 = 16;

/// The oids of a catalog and of a row in it.
pub(super) type ObjectId = (u32, u32);

pub(super) struct Entry {
    /// Its number in this archive.
    pub id: i64,
    pub object: ObjectId,
    /// Such as `TABLE` or `FK CONSTRAINT`.
    pub kind: String,
    pub schema: String,
    /// Its name without quotes, after its table's if it is part of one.
    pub tag: String,
    pub sql: String,
    pub drop_sql: String,
    pub tablespace: String,
    pub access_method: String,
    pub owner: String,
    pub dependencies: Vec<i64>,
}

impl Entry {
    /// Returns what is the same for this object in any database.
    pub(super) fn key(&self) -> [&str; 4] {
        let rest = match &*self.kind {
            "OPERATOR" | "OPERATOR CLASS" | "OPERATOR FAMILY" => &self.drop_sql,
            "DEFAULT ACL" => &self.owner,
            _ => "",
        };
        [&self.kind, &self.schema, &self.tag, rest]
    }

    /// Names it for a person.
    pub(super) fn label(&self) -> String {
        let (tag, within) =
            (&self.tag, if self.schema.is_empty() { String::new() } else { format!("{}.", self.schema) });
        let in_schema = if self.schema.is_empty() { String::new() } else { format!(" in {}", self.schema) };
        match &*self.kind {
            "COMMENT" | "SECURITY LABEL" => format!("{} on {tag}{in_schema}", self.kind.to_lowercase()),
            "USER MAPPING" => tag.clone(),
            "ACL" => format!("privileges on {tag}{in_schema}"),
            "DEFAULT ACL" => format!("{tag} of {}{in_schema}", self.owner),
            "FK CONSTRAINT" => format!("foreign key {within}{tag}"),
            "TABLE ATTACH" => format!("partition {within}{tag}"),
            "INDEX ATTACH" => format!("index partition {within}{tag}"),
            "SEQUENCE OWNED BY" => format!("column of sequence {within}{tag}"),
            kind => format!("{} {within}{tag}", kind.to_lowercase()),
        }
    }
}

/// Lists the entries, each after those that it depends on.
pub(super) fn entries(archive: &[u8]) -> Result<Vec<Entry>> {
    read(archive).ok_or_else(|| {
        Error::stop("cannot read what pg_dump wrote").help("put a pg_dump of version 18 in PATH, or upgrade txtrail")
    })
}

fn read(archive: &[u8]) -> Option<Vec<Entry>> {
    let (&[1, minor @ 14..=255, _, integer_bytes @ 1..=4, offset_bytes, 1], rest) =
        archive.strip_prefix(b"PGDMP")?.split_first_chunk()?
    else {
        return None;
    };
    let mut reader = Reader { rest, minor, integer_bytes: integer_bytes.into(), offset_bytes: offset_bytes.into() };
    // The compression, seven parts of a date, the database's name and two versions.
    reader.take(if minor >= WITH_ALGORITHM { 1 } else { 1 + reader.integer_bytes })?;
    reader.take(7 * (1 + reader.integer_bytes))?;
    (0..3).try_for_each(|_| reader.text().map(drop))?;
    let entries = (0..reader.integer()?).map(|_| reader.entry()).collect();
    // A later format passes only if it has the same fields.
    if reader.rest.is_empty() { entries } else { None }
}

struct Reader<'a> {
    rest: &'a [u8],
    minor: u8,
    integer_bytes: usize,
    offset_bytes: usize,
}

impl<'a> Reader<'a> {
    fn take(&mut self, count: usize) -> Option<&'a [u8]> {
        self.rest.split_off(..count)
    }

    fn integer(&mut self) -> Option<i64> {
        let (sign, digits) = self.take(1 + self.integer_bytes)?.split_first()?;
        let size = digits.iter().rev().fold(0, |size, &digit| size << 8 | i64::from(digit));
        Some(if *sign == 0 { size } else { -size })
    }

    /// Reads a string, which is empty in place of NULL.
    fn text(&mut self) -> Option<String> {
        let length = self.integer()?.try_into().unwrap_or(0);
        String::from_utf8(self.take(length)?.into()).ok()
    }

    fn entry(&mut self) -> Option<Entry> {
        let (id, _has_data) = (self.integer()?, self.integer()?);
        let object = (self.text()?.parse().ok()?, self.text()?.parse().ok()?);
        let (tag, kind, _section) = (self.text()?, self.text()?, self.integer()?);
        let (sql, drop_sql, _copy) = (self.text()?, self.text()?, self.text()?);
        let (schema, tablespace, access_method) = (self.text()?, self.text()?, self.text()?);
        if self.minor >= WITH_RELKIND {
            self.integer()?;
        }
        let (owner, _with_oids, mut dependencies) = (self.text()?, self.text()?, Vec::new());
        while let Some(dependency) = Some(self.text()?).filter(|it| !it.is_empty()) {
            dependencies.push(dependency.parse().ok()?);
        }
        self.take(1 + self.offset_bytes)?;
        Some(Entry { id, object, kind, schema, tag, sql, drop_sql, tablespace, access_method, owner, dependencies })
    }
}
