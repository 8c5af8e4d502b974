//! Copies and replaces whole tables' rows, inside the transaction.

use txtrail_runtime::Result;
use txtrail_runtime::db::mysql::{Base, ColumnType, qualified};
use txtrail_schemas::{Kind, TableName, Value, cells};

use super::QUOTES;
use super::catalog::{Stored, Table};
use super::connection::Connection;
use super::plan::{Slot, exactly};
use super::types::is_text;
use super::{json, lenient, literal, scan};
use crate::plan::{Field, Query, Replacement, RowCopy, Scope, TargetColumn};
use crate::sql::driver::list;

/// A column of the table `s`, whose values go into one of the table `t`.
struct Pair<'a> {
    field: &'a Field,
    from: &'a Stored,
    to: &'a Stored,
}

/// Converts `expression` for another column, into the form that a change would have given it.
fn converted(expression: String, kind: Kind, from: &ColumnType, to: &ColumnType) -> String {
    let trimmed = |text: &str| format!("trim(TRAILING '.' FROM trim(TRAILING '0' FROM {text}))");
    let text = match from.base {
        _ if from == to => return expression,
        _ if is_text(from) && matches!(to.base, Base::Integer(_) | Base::Decimal) => {
            return format!("CAST({expression} AS DECIMAL(65, {}))", to.number(1));
        }
        _ if !is_text(to) => return expression,
        _ if is_text(from) => expression,
        _ if kind == Kind::Boolean => format!("elt(1 + ({expression} <> 0), 'f', 't')"),
        _ if kind.is_binary() => format!("concat('\\\\x', lower(hex(CAST({expression} AS BINARY))))"),
        Base::Float => format!("{expression} * 1e0"),
        Base::Time | Base::DateTime | Base::Timestamp => {
            let time = if from.number(0) > 0 { trimmed(&expression) } else { expression };
            format!("concat({time}, '{}')", if kind == Kind::Instant { "+00" } else { "" })
        }
        _ => expression,
    };
    let text = if to.base == Base::Char { format!("rtrim({text})") } else { text };
    match to.charset().zip(to.collation.as_ref()) {
        Some((charset, collation)) => format!("CONVERT({text} USING {charset}) COLLATE {collation}"),
        None => text,
    }
}

impl<'a> Pair<'a> {
    fn new(field: &'a Field, from: (&'a Table, &str), to: &'a Table) -> Result<Self> {
        Ok(Self { field, from: from.0.column(from.1)?, to: to.column(&field.column.name)? })
    }

    fn stored(&self) -> String {
        format!("t.{}", self.to.quoted())
    }

    fn loaded(&self) -> String {
        converted(
            format!("s.{}", self.from.quoted()),
            self.field.values.kind,
            &self.from.column_type,
            &self.to.column_type,
        )
    }

    /// Compares the keys. Where collations differ it does so both ways: either index then serves, and the stricter
    /// decides.
    fn same_key(&self) -> String {
        let (from, to) = (&self.from.column_type, &self.to.column_type);
        let forth = format!("{} = {}", self.stored(), self.loaded());
        if is_text(from) && is_text(to) && from.collation != to.collation && to.base != Base::Char {
            return format!(
                "{forth} AND s.{} = {}",
                self.from.quoted(),
                converted(self.stored(), Kind::Text, to, from)
            );
        }
        forth
    }

    fn equal(&self) -> String {
        format!(
            "{} <=> {}",
            exactly(&self.stored(), &self.to.column_type),
            exactly(&self.loaded(), &self.to.column_type)
        )
    }

    fn holds(&self, value: Value, scratch: &mut String) -> bool {
        if value == Value::text("") && lenient::takes_blank(&self.field.values, &self.to.column_type) {
            return true;
        }
        scratch.clear();
        let parses = || value.to_text(Kind::Json).is_none_or(|text| json::parses_exactly(&text));
        literal::put(scratch, value, self.field.values.kind, &self.to.column_type).is_some()
            && (self.to.column_type.base != Base::Json || parses())
    }
}

fn all(tests: impl Iterator<Item = String>) -> String {
    tests.chain(["TRUE".into()]).collect::<Vec<_>>().join(" AND ")
}

fn statements(replacement: &Replacement, table: &Table, from: &Table, pairs: &[Pair]) -> Vec<String> {
    let (table, from, merge) = (qualified(&table.physical), qualified(&from.physical), replacement.merge);
    let (scope, columns) = (&replacement.scope, pairs.iter().map(|it| (it.to.quoted(), it.loaded())));
    let (names, values): (Vec<_>, Vec<_>) = columns.chain(QUOTES.constants(scope)).unzip();
    let insert = format!("INSERT INTO {table} ({}) SELECT {} FROM {from} s", names.join(", "), values.join(", "));
    let key: Vec<_> = pairs.iter().filter(|pair| replacement.key.contains(&pair.field.column.name)).collect();
    let Some(first) = key.first() else {
        return (!merge).then(|| QUOTES.delete(&table, scope)).into_iter().chain([insert]).collect();
    };
    let (within, equal) = (QUOTES.and_within(scope, "t."), all(pairs.iter().map(Pair::equal)));
    let same_key = all(key.iter().map(|pair| pair.same_key())) + &within;
    let updates = !replacement.reinserts || merge;
    let kept = if updates { same_key.clone() } else { format!("{same_key} AND {equal}") };
    let assignments = list(pairs, |pair| format!("{} = {}", pair.stored(), pair.loaded()));
    let steps = [
        (!merge).then(|| {
            format!(
                "DELETE t FROM {table} t LEFT JOIN {from} s ON {kept} WHERE s.{} IS NULL{within}",
                first.from.quoted()
            )
        }),
        updates.then(|| format!("UPDATE {table} t JOIN {from} s ON {same_key} SET {assignments} WHERE NOT ({equal})")),
        Some(format!("{insert} LEFT JOIN {table} t ON {same_key} WHERE {} IS NULL", first.stored())),
    ];
    steps.into_iter().flatten().collect()
}

pub(super) async fn copy(
    connection: &mut Connection,
    RowCopy { from, to, constants, columns, scope }: &RowCopy<'_>,
) -> Result<()> {
    let (source, table) = (connection.table(from).await?, connection.table(to).await?);
    let pairs: Vec<_> =
        columns.iter().map(|(field, name)| Pair::new(field, (&source, name), &table)).collect::<Result<_>>()?;
    check_copy(connection, (from, scope), to, &pairs, &[]).await?;
    let (mut names, mut values): (Vec<_>, Vec<_>) = pairs.iter().map(|it| (it.to.quoted(), it.loaded())).unzip();
    for (field, value) in constants {
        let slot = Slot::new(&table, field, false)?;
        slot.put(values.push_mut(String::new()), *value)?;
        names.push(slot.quoted);
    }
    connection.touch(&source);
    connection.touch(&table);
    let (table, source) = (qualified(&table.physical), qualified(&source.physical));
    connection
        .run_exactly(&format!(
            "INSERT INTO {table} ({}) SELECT {} FROM {source} s WHERE TRUE{}",
            names.join(", "),
            values.join(", "),
            QUOTES.and_within(scope, "s.")
        ))
        .await
}

/// Replaces the rows, and names the shadows that changed none.
pub(super) async fn replace(connection: &mut Connection, replacements: &[Replacement]) -> Result<Vec<String>> {
    let (mut tables, mut steps, mut owners) = (Vec::new(), Vec::new(), Vec::new());
    for replacement in replacements {
        let (from, table) = (connection.table(&replacement.from).await?, connection.table(&replacement.table).await?);
        let pair = |field| Pair::new(field, (&from, &field.column.name), &table);
        let pairs: Vec<_> = replacement.fields.iter().map(pair).collect::<Result<_>>()?;
        check_copy(connection, (&replacement.from, &Scope::default()), &replacement.table, &pairs, &replacement.key)
            .await?;
        connection.touch(&from);
        connection.touch(&table);
        steps.extend(statements(replacement, &table, &from, &pairs));
        owners.resize(steps.len(), &replacement.from.name);
        tables.push(table.physical.clone());
    }
    let counts = connection.run_as_one(&tables, &steps).await?;
    let is_equal = |shadow: &String| owners.iter().zip(&counts).all(|(owner, rows)| *owner != shadow || *rows == 0);
    Ok(replacements.iter().map(|it| it.from.name.clone()).filter(is_equal).collect())
}

/// Puts each value whose column changes on the way to the test that a change's would get.
async fn check_copy(
    connection: &mut Connection,
    (from, scope): (&TableName, &Scope),
    to: &TableName,
    pairs: &[Pair<'_>],
    key: &[String],
) -> Result<()> {
    let differs = |it: &&Pair| it.from.column_type != it.to.column_type || it.from.nullable && !it.to.nullable;
    let checked: Vec<_> = pairs.iter().filter(differs).collect();
    if checked.is_empty() {
        return Ok(());
    }
    let naming: Vec<_> =
        pairs.iter().filter(|it| key.is_empty() || key.contains(&it.field.column.name)).take(8).collect();
    let field = |it: &&Pair| Field {
        column: TargetColumn { name: it.from.name.clone(), ..TargetColumn::default() },
        values: it.field.values.clone(),
    };
    let wanted: Vec<_> = naming.iter().chain(&checked).map(field).collect();
    let (has_triggers, mut scratch, mut refusal) = (connection.table(to).await?.has_triggers(), String::new(), None);
    let mut check = |row: &[u8]| {
        let mut values = checked.iter().zip(cells(row).skip(naming.len()));
        let unfit = values.find(|(pair, (value, _))| match value {
            Value::Null => !pair.to.nullable && !has_triggers,
            _ => !pair.holds(*value, &mut scratch),
        });
        if let (None, Some((pair, _))) = (&refusal, unfit) {
            let key = list(naming.iter().zip(cells(row)), |(it, (value, _))| {
                format!("{} = {:.60}", it.to.name, value.to_text(it.field.values.kind).unwrap_or_else(|| "NULL".into()))
            });
            refusal = Some(literal::refusal(&pair.to.name, &pair.to.column_type).context(format!("{to} ({key})")));
        }
        Ok(())
    };
    scan::read(connection, &Query { tests: scope.tests().collect(), ..Query::new(from, &wanted) }, &mut check).await?;
    refusal.map_or(Ok(()), Err)
}
