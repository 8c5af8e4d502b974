//! Takes apart the SQL that `pg_dump` and the server print, in which a backslash escapes nothing.

/// Cuts SQL into words, quoted texts, comments and single other characters.
pub(super) fn tokens(mut sql: &str) -> impl Iterator<Item = &str> {
    std::iter::from_fn(move || {
        let is_word = |it: char| it.is_alphanumeric() || it == '_' || !it.is_ascii();
        let first = sql.chars().next()?;
        let closed_by = |start: usize, end: &str| sql[start..].find(end).map_or(sql.len(), |at| start + at + end.len());
        let word_end = |start: usize| sql[start..].find(|it| !is_word(it)).map_or(sql.len(), |at| start + at);
        let length = match first {
            // A doubled quote ends one token and begins the next.
            '\'' | '"' => closed_by(1, &sql[..1]),
            '-' if sql.starts_with("--") => closed_by(2, "\n"),
            '$' if sql[word_end(1)..].starts_with('$') => closed_by(word_end(1) + 1, &sql[..=word_end(1)]),
            _ if is_word(first) => word_end(0),
            _ => 1,
        };
        let (token, rest) = sql.split_at(length);
        sql = rest;
        Some(token)
    })
}

/// Cuts SQL where `is_cut` says so of a token and of the depth in parentheses before it. A cut follows its token.
fn cut(sql: &str, is_cut: impl Fn(&str, i32) -> bool) -> Vec<&str> {
    let (mut pieces, mut start, mut end, mut depth) = (Vec::new(), 0, 0, 0);
    for token in tokens(sql) {
        end += token.len();
        if is_cut(token, depth) {
            pieces.push(&sql[start..end]);
            start = end;
        }
        depth += i32::from(token == "(") - i32::from(token == ")");
    }
    pieces.push(&sql[start..]);
    pieces
}

/// Lists the statements, each with its semicolon. It is not for a function with `BEGIN ATOMIC`.
pub(super) fn statements(sql: &str) -> Vec<&str> {
    let pieces = cut(sql, |token, depth| token == ";" && depth == 0);
    pieces.into_iter().map(str::trim).filter(|it| !it.is_empty()).collect()
}

/// Cuts after each outermost parenthesis, so that every second piece is what one encloses, with the closing one.
pub(super) fn groups(sql: &str) -> Vec<&str> {
    cut(sql, |token, depth| matches!((token, depth), ("(", 0) | (")", 1)))
}

/// Returns what follows the last of these keywords.
pub(super) fn after<'a>(sql: &'a str, keywords: &[&str]) -> Option<&'a str> {
    let pieces = cut(sql, |token, depth| depth == 0 && keywords.contains(&token));
    pieces[1..].last().map(|it| it.trim_start())
}

/// Reads the name with which the SQL begins, without its quotes.
pub(super) fn leading_name(sql: &str) -> String {
    if !sql.starts_with('"') {
        return tokens(sql).next().unwrap_or_default().into();
    }
    let parts: Vec<_> = tokens(sql).take_while(|it| it.starts_with('"')).map(|it| it.trim_matches('"')).collect();
    parts.join("\"")
}

#[test]
fn quoted_text_is_never_cut() {
    let first = r#"CREATE "a;""(" é ('x'';)', (1; 2)) AS $_$ ; $$ ) $_$ $1 -- it's;
        TO "b TO ""c";"#;
    assert_eq!(statements(&format!("{first}\n\nGRANT;\n")), [first, "GRANT;"]);
    assert_eq!(groups(first)[1], "'x'';)', (1; 2))");
    assert_eq!(after(first, &["TO"]).map(leading_name).as_deref(), Some("b TO \"c"));
    for end in (0..first.len()).filter(|&end| first.is_char_boundary(end)) {
        assert_eq!(groups(&first[..end]).concat(), first[..end]);
    }
}
