//! Cuts what `SHOW CREATE` prints into words, each with its place, so that a statement can be compared and edited.

use std::collections::HashSet;
use std::ops::Range;

use txtrail_runtime::db::mysql::identifier;

/// A word, a quoted text or a sign.
#[derive(Clone, Copy)]
pub(super) struct Token<'a> {
    pub text: &'a str,
    pub at: usize,
}

impl Token<'_> {
    pub(super) fn is(&self, word: &str) -> bool {
        self.text.eq_ignore_ascii_case(word)
    }

    pub(super) fn is_any(&self, words: &[&str]) -> bool {
        words.iter().any(|word| self.is(word))
    }

    pub(super) fn is_string(&self) -> bool {
        self.text.starts_with('\'')
    }

    /// Returns it as a name, without its quotes.
    pub(super) fn name(&self) -> String {
        let inner = self.text.get(1..self.text.len() - 1).unwrap_or_default();
        match self.text.get(..1) {
            Some(quote @ ("`" | "\"")) => inner.replace(&quote.repeat(2), quote),
            _ => self.text.into(),
        }
    }

    pub(super) fn end(&self) -> usize {
        self.at + self.text.len()
    }

    pub(super) fn span(&self) -> Range<usize> {
        self.at..self.end()
    }
}

/// Splits text that the server has printed itself.
pub(super) fn tokens(sql: &str) -> Vec<Token<'_>> {
    tokens_in_mode(sql, "")
}

/// Splits text that was written under an `sql_mode`. Comments are left out, but not the code within `/*! */`.
pub(super) fn tokens_in_mode<'a>(sql: &'a str, sql_mode: &str) -> Vec<Token<'a>> {
    let (escapes, quotes_names) = (!sql_mode.contains("NO_BACKSLASH_ESCAPES"), sql_mode.contains("ANSI_QUOTES"));
    let in_word = |it: char| it.is_ascii_alphanumeric() || "_$".contains(it) || !it.is_ascii();
    let (mut tokens, mut at, mut in_code) = (Vec::new(), 0, false);
    while let Some(first) = sql[at..].chars().next() {
        let rest = &sql[at..];
        let through = |from, end: &str| rest[from..].find(end).map_or(rest.len(), |it: usize| from + it + end.len());
        let code = rest.strip_prefix("/*!").or_else(|| rest.strip_prefix("/*M!"));
        let (length, counts) = match (first, code) {
            (_, Some(code)) => {
                in_code = true;
                (rest.len() - code.trim_start_matches(|it: char| it.is_ascii_digit()).len(), false)
            }
            ('*', _) if in_code && rest.starts_with("*/") => {
                in_code = false;
                (2, false)
            }
            ('/', _) if rest.starts_with("/*") => (through(2, "*/"), false),
            ('#', _) => (through(1, "\n"), false),
            ('-', _) if rest.strip_prefix("--").is_some_and(|it| it.starts_with(char::is_whitespace)) => {
                (through(2, "\n"), false)
            }
            ('\'' | '"' | '`', _) => {
                let is_text = first == '\'' || first == '"' && !quotes_names;
                (quoted_length(rest.as_bytes(), escapes && is_text), true)
            }
            _ if in_word(first) => (rest.find(|it| !in_word(it)).unwrap_or(rest.len()), true),
            _ => (1, !first.is_ascii_whitespace()),
        };
        tokens.extend(counts.then_some(Token { text: &rest[..length], at }));
        at += length;
    }
    tokens
}

/// Measures the quoted text with which `text` begins.
fn quoted_length(text: &[u8], escapes: bool) -> usize {
    let mut at = 1;
    while let Some(&byte) = text.get(at) {
        match byte {
            b'\\' if escapes => at += 2,
            _ if byte != text[0] => at += 1,
            _ if text.get(at + 1) == Some(&byte) => at += 2,
            _ => return at + 1,
        }
    }
    text.len()
}

/// Makes text of a statement. MariaDB prints a binary column's default as raw bytes, which become a hexadecimal literal.
pub(super) fn as_text(mut sql: &[u8]) -> String {
    if let Ok(text) = str::from_utf8(sql) {
        return text.into();
    }
    let mut text = String::new();
    while let Some(start) = sql.iter().position(|byte| b"'`".contains(byte)) {
        let (quoted, rest) = sql[start..].split_at(quoted_length(&sql[start..], sql[start] == b'\''));
        text += &String::from_utf8_lossy(&sql[..start]);
        text += &str::from_utf8(quoted).map_or_else(|_| hexadecimal(quoted), Into::into);
        sql = rest;
    }
    text + &String::from_utf8_lossy(sql)
}

fn hexadecimal(quoted: &[u8]) -> String {
    let (mut bytes, mut digits) = (quoted.get(1..quoted.len() - 1).unwrap_or_default().iter(), String::new());
    while let Some(&first) = bytes.next() {
        let byte = match (first, if b"\\'".contains(&first) { bytes.next() } else { None }) {
            (b'\\', Some(b'0')) => 0,
            (b'\\', Some(b'n')) => b'\n',
            (b'\\', Some(b'r')) => b'\r',
            (b'\\', Some(b'Z')) => 26,
            (_, second) => *second.unwrap_or(&first),
        };
        digits += &format!("{byte:02x}");
    }
    format!("x'{digits}'")
}

/// Replaces parts of a text, which must not overlap.
pub(super) fn edited(sql: &str, mut edits: Vec<(Range<usize>, String)>) -> String {
    edits.sort_by_key(|(range, _)| std::cmp::Reverse(range.start));
    edits.into_iter().fold(sql.to_owned(), |mut sql, (range, text)| {
        sql.replace_range(range, &text);
        sql
    })
}

/// Returns the place of the parenthesis that closes the one at `open`.
pub(super) fn closing(tokens: &[Token], open: usize) -> Option<usize> {
    let mut depth = 0;
    (open..tokens.len()).find(|&at| {
        depth += i32::from(tokens[at].is("(")) - i32::from(tokens[at].is(")"));
        depth == 0
    })
}

/// Reduces a statement to what stays the same when a server takes it and prints it again.
pub(super) fn normal(tokens: &[Token]) -> Vec<String> {
    let is_introducer =
        |at: usize| tokens[at].text.starts_with('_') && tokens.get(at + 1).is_some_and(|next| next.is_string());
    let word = |token: &Token| match token.text.get(..1) {
        Some("'" | "`" | "\"") => token.name(),
        _ => token.text.to_ascii_lowercase().replace("utf8mb3", "utf8"),
    };
    (0..tokens.len()).filter(|&at| !is_introducer(at)).map(|at| word(&tokens[at])).collect()
}

/// Puts the target's database in place of the source's, where that qualifies a name.
pub(super) struct Renaming<'a> {
    pub from: &'a str,
    pub to: &'a str,
    /// The names of all that the database holds, in lower case.
    pub objects: HashSet<String>,
}

impl Renaming<'_> {
    pub(super) fn apply(&self, sql: &str, sql_mode: &str) -> String {
        const BEFORE_OBJECTS: [&str; 9] =
            ["FROM", "JOIN", "INTO", "UPDATE", "TABLE", "CALL", "TRIGGER", "REFERENCES", "INSERT"];
        if self.from == self.to {
            return sql.into();
        }
        let words = tokens_in_mode(sql, sql_mode);
        let is = |at: usize, sign| words.get(at).is_some_and(|it| it.is(sign));
        // In `shop.orders`, `shop` may also be a table that is called like its database.
        let is_ambiguous = self.objects.contains(&self.from.to_lowercase());
        let is_database = |&at: &usize| {
            let stands_for_object = words[at - 1].is_any(&BEFORE_OBJECTS)
                || is(at + 3, ".")
                || is(at + 3, "(")
                || is(at - 1, "ON") && is(at + 3, "FOR");
            is(at + 1, ".")
                && !is(at - 1, ".")
                && words[at].name() == self.from
                && words.get(at + 2).is_some_and(|it| self.objects.contains(&it.name().to_lowercase()))
                && (!is_ambiguous || stands_for_object || is(at - 1, "(") && is(at + 3, "JOIN"))
        };
        edited(sql, (1..words.len()).filter(is_database).map(|at| (words[at].span(), identifier(self.to))).collect())
    }
}
