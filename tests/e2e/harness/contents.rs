//! A table's rows, in a form that differs between two databases only when a value does.
//!
//! Each engine prints a value's text or bytes in hex. Between engines, the source's type then says which
//! differences are only spelling: `t` and `1`, `12:00:00.500000` and `12:00:00.5`.

use super::Database;

/// A row's values in hex, or `NULL`.
pub type Row = Vec<String>;

type Spelling = fn(&str) -> Option<String>;

/// The rows of `database`'s table, sorted, spelled for a comparison of `source` with `target`.
pub fn contents(database: &Database, table: &str, [source, target]: [&Database; 2]) -> Result<Vec<Row>, String> {
    let values: Vec<_> =
        typed_columns(database, table)?.iter().map(|it| database.engine.hex_of(&it.0, &it.1)).collect();
    let lines = database.try_rows(&format!("SELECT {} FROM {table}", values.join(", ")))?;
    let mut rows: Vec<Row> = lines.iter().map(|line| line.split('|').map(str::to_owned).collect()).collect();
    for (place, (_, data_type)) in typed_columns(source, table)?.iter().enumerate() {
        // MariaDB and MySQL share a dialect, but not the spelling of these.
        let is_foreign = source.dialect() != target.dialect() || target.is_lake();
        let differs = is_foreign || ["float", "double"].contains(&data_type.as_str());
        let Some(spelling) = spelling(data_type).filter(|_| differs) else { continue };
        for value in rows.iter_mut().filter_map(|row| row.get_mut(place)) {
            if let Some(text) = text_of(value).and_then(|text| spelling(&text)) {
                *value = text.bytes().map(|byte| format!("{byte:02X}")).collect();
            }
        }
    }
    rows.sort();
    Ok(rows)
}

/// For a failure's message.
pub fn describe(row: Option<&Row>) -> String {
    let value = |hex: &String| format!("{:.200}", text_of(hex).unwrap_or_else(|| hex.clone()));
    row.map_or("no row".into(), |row| format!("{:?}", row.iter().map(value).collect::<Vec<_>>()))
}

fn typed_columns(database: &Database, table: &str) -> Result<Vec<(String, String)>, String> {
    let columns = database.try_rows(&database.engine.columns_query(table))?;
    Ok(columns.iter().filter_map(|it| it.rsplit_once('|')).map(|(name, kind)| (name.into(), kind.into())).collect())
}

fn text_of(hex: &str) -> Option<String> {
    let bytes = (0..hex.len()).step_by(2).map(|at| u8::from_str_radix(hex.get(at..at + 2)?, 16).ok());
    String::from_utf8(bytes.collect::<Option<_>>()?).ok()
}

fn spelling(data_type: &str) -> Option<Spelling> {
    Some(match data_type.split(['(', ' ']).next()? {
        _ if data_type.ends_with("[]") => return None,
        "boolean" => |text| Some(text.replace('t', "1").replace('f', "0")),
        "real" | "float" => |text| Some(format!("{:e}", text.parse::<f32>().ok()?)),
        "double" | "REAL" => |text| Some(format!("{:e}", text.parse::<f64>().ok()?)),
        "time" | "datetime" | "timestamp" => |text| Some(without_idle_zeros(text.split('+').next()?).into()),
        "char" => |text| Some(text.trim_end_matches(' ').into()),
        "character" if !data_type.contains("varying") => |text| Some(text.trim_end_matches(' ').into()),
        _ => return None,
    })
}

fn without_idle_zeros(time: &str) -> &str {
    if time.contains('.') { time.trim_end_matches('0').trim_end_matches('.') } else { time }
}
