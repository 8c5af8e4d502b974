//! Parses a rule's `where`, and refuses all of SQL that txtrail cannot work out itself.

use regex::bytes::{Regex, RegexBuilder};
use serde::{Deserialize, Deserializer};
use sqlparser::ast::{BinaryOperator, Expr, InTarget, UnaryOperator, Value};
use sqlparser::dialect::GenericDialect;
use sqlparser::parser::{Parser, ParserError};
use sqlparser::tokenizer::Token;

use crate::config::from_text;

/// The parser's tree is as deep as a chain of `AND`s or `OR`s is long, and is freed by recursion.
const MAX_WORDS: usize = 1000;
/// The parser's own limit takes more stack than a thread may have.
const MAX_DEPTH: usize = 20;
const MAX_BYTES: usize = 1 << 20;
const CHAINED: &str = "in this where, one IS follows another; put the first in parentheses";
const KNOWN: &str = "comparisons of columns and values, IN, BETWEEN, LIKE, IS NULL, AND, OR and NOT";

/// A condition on a row, by its columns' names.
#[derive(Clone, Debug)]
pub struct Filter {
    /// The condition in one spelling, whatever its spaces and the case of its keywords.
    text: String,
    pub(super) tree: Tree<Test>,
}

#[derive(Clone, Debug)]
pub(super) enum Tree<T> {
    All(Vec<Self>),
    Any(Vec<Self>),
    Not(Box<Self>),
    /// `IS TRUE`, `IS FALSE`, or with None `IS UNKNOWN`.
    Is(Box<Self>, Option<bool>),
    Leaf(T),
}

#[derive(Clone, Debug)]
pub(super) enum Test {
    Compare(Operand, Comparison, Operand),
    In(Operand, Vec<Operand>),
    Like(Operand, Regex),
    IsNull(Operand),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Comparison {
    Equal,
    Less,
    Greater,
}

#[derive(Clone, Debug)]
pub(super) enum Operand {
    Column { name: String, is_quoted: bool },
    Number(String),
    Text(String),
    Null,
}

impl Filter {
    pub fn text(&self) -> &str {
        &self.text
    }

    /// Lists the columns that it names, as they are written.
    pub fn columns(&self) -> Vec<&str> {
        let (mut names, mut open) = (Vec::new(), vec![&self.tree]);
        while let Some(tree) = open.pop() {
            let operands: Vec<_> = match tree {
                Tree::All(trees) | Tree::Any(trees) => {
                    open.extend(trees);
                    continue;
                }
                Tree::Not(tree) | Tree::Is(tree, _) => {
                    open.push(tree);
                    continue;
                }
                Tree::Leaf(Test::Compare(one, _, other)) => vec![one, other],
                Tree::Leaf(Test::In(one, list)) => list.iter().chain([one]).collect(),
                Tree::Leaf(Test::Like(one, _) | Test::IsNull(one)) => vec![one],
            };
            names.extend(operands.into_iter().filter_map(|operand| match operand {
                Operand::Column { name, .. } => Some(&**name),
                _ => None,
            }));
        }
        names.sort_unstable();
        names.dedup();
        names
    }
}

impl std::str::FromStr for Filter {
    type Err = String;

    fn from_str(written: &str) -> Result<Self, String> {
        if written.len() > MAX_BYTES {
            return Err(format!("this where is over the limit of {} MiB", MAX_BYTES >> 20));
        }
        let unreadable = |error: ParserError| match error {
            _ if written.contains(['‘', '’', '“', '”']) => {
                "this where has typographic quotes; write ' in their place".into()
            }
            ParserError::RecursionLimitExceeded => "this where is nested too deeply".into(),
            ParserError::TokenizerError(why) | ParserError::ParserError(why) => {
                format!("this where is no SQL condition: {}", why.split(" at Line").next().unwrap_or_default())
            }
        };
        let parser = Parser::new(&GenericDialect).with_recursion_limit(MAX_DEPTH);
        let mut parser = parser.try_with_sql(written).map_err(unreadable)?;
        let tokens = (0..).map(|place| &parser.token_at(place).token).take_while(|token| **token != Token::EOF);
        let tokens: Vec<_> = tokens.filter(|token| !matches!(token, Token::Whitespace(_) | Token::SemiColon)).collect();
        if tokens.iter().filter(|token| may_nest(token)).count() > MAX_WORDS {
            return Err(format!("this where has over {MAX_WORDS} names and operators; list the values with IN"));
        }
        let spell = |token: &&Token| match token {
            Token::Word(word) if word.quote_style.is_none() => word.value.to_lowercase(),
            Token::SingleQuotedString(text) => format!("'{}'", text.replace('\'', "''")),
            other => other.to_string(),
        };
        let text = tokens.iter().map(spell).collect::<Vec<_>>().join(" ");
        let expression = parser.parse_expr().map_err(unreadable)?;
        while parser.consume_token(&Token::SemiColon) {}
        parser.expect_token(&Token::EOF).map_err(unreadable)?;
        Ok(Self { text, tree: tree(&expression)? })
    }
}

/// Tells whether a token may add a level to the parser's tree, as the items of a list do not.
fn may_nest(token: &Token) -> bool {
    !matches!(token, Token::Comma | Token::Number(..) | Token::SingleQuotedString(_))
}

impl<'de> Deserialize<'de> for Filter {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        from_text(deserializer, str::parse)
    }
}

fn not(tree: Tree<Test>) -> Tree<Test> {
    Tree::Not(Box::new(tree))
}

fn tree(expression: &Expr) -> Result<Tree<Test>, String> {
    let unless = |negated: bool, tree| if negated { not(tree) } else { tree };
    let compare = |one, how, other| Ok::<_, String>(Tree::Leaf(Test::Compare(operand(one)?, how, operand(other)?)));
    let is = |inner: &Expr, truth| match inner {
        // The parser limits how deep parentheses go, and not how long such a chain is.
        Expr::IsTrue(_) | Expr::IsFalse(_) | Expr::IsUnknown(_) => Err(CHAINED.to_owned()),
        Expr::IsNotTrue(_) | Expr::IsNotFalse(_) | Expr::IsNotUnknown(_) => Err(CHAINED.to_owned()),
        _ => Ok(Tree::Is(Box::new(tree(inner)?), truth)),
    };
    Ok(match expression {
        Expr::Nested(inner) => tree(inner)?,
        Expr::UnaryOp { op: UnaryOperator::Not, expr } => not(tree(expr)?),
        Expr::BinaryOp { left, op, right } => match op {
            BinaryOperator::And => Tree::All(chain(expression, op)?),
            BinaryOperator::Or => Tree::Any(chain(expression, op)?),
            BinaryOperator::Eq => compare(left, Comparison::Equal, right)?,
            BinaryOperator::NotEq => not(compare(left, Comparison::Equal, right)?),
            BinaryOperator::Lt => compare(left, Comparison::Less, right)?,
            BinaryOperator::GtEq => not(compare(left, Comparison::Less, right)?),
            BinaryOperator::Gt => compare(left, Comparison::Greater, right)?,
            BinaryOperator::LtEq => not(compare(left, Comparison::Greater, right)?),
            _ => return Err(unknown(expression)),
        },
        Expr::Between { expr, negated, low, high } => {
            let outside = vec![compare(expr, Comparison::Less, low)?, compare(expr, Comparison::Greater, high)?];
            unless(!negated, Tree::Any(outside))
        }
        Expr::In { expr, target: InTarget::List(list), negated, global: false } => {
            let list = list.iter().map(operand).collect::<Result<_, _>>()?;
            unless(*negated, Tree::Leaf(Test::In(operand(expr)?, list)))
        }
        Expr::Like { negated, any: false, expr, pattern, escape_char } => {
            let escape = escape_char.as_deref().map_or(Ok(Operand::Text("\\".into())), operand)?;
            let (Operand::Text(pattern), Operand::Text(escape)) = (operand(pattern)?, escape) else {
                return Err("in this where, LIKE needs a pattern in single quotes".into());
            };
            unless(*negated, Tree::Leaf(Test::Like(operand(expr)?, like(&pattern, &escape)?)))
        }
        Expr::IsNull(inner) => Tree::Leaf(Test::IsNull(operand(inner)?)),
        Expr::IsNotNull(inner) => not(Tree::Leaf(Test::IsNull(operand(inner)?))),
        Expr::IsTrue(inner) => is(inner, Some(true))?,
        Expr::IsNotTrue(inner) => not(is(inner, Some(true))?),
        Expr::IsFalse(inner) => is(inner, Some(false))?,
        Expr::IsNotFalse(inner) => not(is(inner, Some(false))?),
        Expr::IsUnknown(inner) => is(inner, None)?,
        Expr::IsNotUnknown(inner) => not(is(inner, None)?),
        flag => not(Tree::Leaf(Test::Compare(operand(flag)?, Comparison::Equal, Operand::Number("0".into())))),
    })
}

/// Flattens `a AND b AND c`, which the parser nests to the left.
fn chain(mut expression: &Expr, connective: &BinaryOperator) -> Result<Vec<Tree<Test>>, String> {
    let mut parts = Vec::new();
    while let Expr::BinaryOp { left, op, right } = expression
        && op == connective
    {
        parts.push(&**right);
        expression = left;
    }
    parts.into_iter().chain([expression]).rev().map(tree).collect()
}

fn operand(expression: &Expr) -> Result<Operand, String> {
    let literal = |value: &Value| match value {
        Value::Number(digits, false) => Ok(Operand::Number(digits.clone())),
        Value::Boolean(flag) => Ok(Operand::Number(u8::from(*flag).to_string())),
        Value::SingleQuotedString(text) | Value::NationalStringLiteral(text) => Ok(Operand::Text(text.clone())),
        Value::Null => Ok(Operand::Null),
        _ => Err(unknown(expression)),
    };
    match expression {
        Expr::Nested(inner) => operand(inner),
        Expr::Identifier(it) => Ok(Operand::Column { name: it.value.clone(), is_quoted: it.quote_style.is_some() }),
        Expr::Value(value) => literal(&value.value),
        Expr::TypedString(typed) => literal(&typed.value.value),
        Expr::UnaryOp { op: sign @ (UnaryOperator::Minus | UnaryOperator::Plus), expr } => match operand(expr)? {
            Operand::Number(digits) if !digits.starts_with(['-', '+']) => {
                Ok(Operand::Number(format!("{sign}{digits}")))
            }
            _ => Err(unknown(expression)),
        },
        _ => Err(unknown(expression)),
    }
}

fn unknown(expression: &Expr) -> String {
    let what = match expression {
        Expr::BinaryOp { op, .. } => format!("the operator {op} there"),
        Expr::Function(function) => format!("the function {}", function.name),
        Expr::CompoundIdentifier(_) => "a table's name before a column's".into(),
        Expr::Cast { .. } => "a cast".into(),
        Expr::ILike { .. } => "ILIKE".into(),
        Expr::In { .. } | Expr::Subquery(_) | Expr::Exists { .. } => "a subquery".into(),
        _ => "a part of this condition".into(),
    };
    format!("txtrail cannot work out {what}; a where may have {KNOWN}")
}

fn like(pattern: &str, escape: &str) -> Result<Regex, String> {
    if escape.chars().count() > 1 {
        return Err("in this where, ESCAPE takes one character".into());
    }
    let (mut expression, mut characters) = (String::from(r"\A"), pattern.chars());
    while let Some(character) = characters.next() {
        let itself = |character: char| regex::escape(&character.to_string());
        expression += &match character {
            _ if escape.starts_with(character) => {
                itself(characters.next().ok_or("in this where, a LIKE pattern ends with its escape character")?)
            }
            '%' => "(?-u:.)*".into(),
            '_' => ".".into(),
            _ => itself(character),
        };
    }
    let built = RegexBuilder::new(&(expression + r"\z")).dot_matches_new_line(true).build();
    built.map_err(|_| "in this where, a LIKE pattern is too long".into())
}
