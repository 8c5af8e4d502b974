//! A filter that knows its columns' places and types, and tests rows with SQL's three-valued logic.

use std::cmp::Ordering;

use regex::bytes::Regex;
use txtrail_schemas::{Column, Value};

use super::comparable::{Class, Comparable};
use super::filter::{Comparison, Filter, Operand, Test, Tree};
use crate::{Error, Result};

pub(super) struct Condition {
    tree: Tree<Check>,
    /// The places of the columns that it reads.
    pub(super) places: Vec<usize>,
}

enum Check {
    Compare(Term, Ordering, Term),
    /// The literals are sorted.
    Among(Term, Vec<Comparable<'static>>),
    Like(Term, Regex),
    IsNull(usize),
    Constant(Option<bool>),
}

enum Term {
    Column(usize, Class),
    Literal(Comparable<'static>),
    Null,
}

/// Finds a column by its name, and whether that is in quotes.
type Find<'a> = &'a dyn Fn(&str, bool) -> Result<usize>;

struct Binder<'a> {
    columns: &'a [Column],
    find: Find<'a>,
    places: Vec<usize>,
}

impl Condition {
    pub(super) fn bind(filter: &Filter, columns: &[Column], find: Find) -> Result<Self> {
        let mut binder = Binder { columns, find, places: Vec::new() };
        Ok(Self { tree: binder.tree(&filter.tree)?, places: binder.places })
    }

    pub(super) fn holds(&self, row: &[Value]) -> bool {
        truth(&self.tree, row) == Some(true)
    }
}

fn truth(tree: &Tree<Check>, row: &[Value]) -> Option<bool> {
    // One part with the `deciding` truth decides all of them.
    let connect = |parts: &[Tree<Check>], deciding: bool| {
        let mut outcome = Some(!deciding);
        for part in parts {
            match truth(part, row) {
                Some(it) if it == deciding => return Some(deciding),
                Some(_) => {}
                None => outcome = None,
            }
        }
        outcome
    };
    match tree {
        Tree::All(parts) => connect(parts, false),
        Tree::Any(parts) => connect(parts, true),
        Tree::Not(inner) => truth(inner, row).map(|it| !it),
        Tree::Is(inner, wanted) => Some(truth(inner, row) == *wanted),
        Tree::Leaf(Check::Constant(truth)) => *truth,
        Tree::Leaf(Check::IsNull(place)) => Some(matches!(row.get(*place), Some(Value::Null))),
        Tree::Leaf(Check::Compare(one, wanted, other)) => {
            one.with(row, |one| other.with(row, |other| one.compare(other) == *wanted))?
        }
        Tree::Leaf(Check::Among(term, literals)) => {
            term.with(row, |value| literals.binary_search_by(|literal| literal.compare(value)).is_ok())
        }
        Tree::Leaf(Check::Like(term, pattern)) => {
            term.with(row, |value| matches!(value, Comparable::Text(text) if pattern.is_match(text)))
        }
    }
}

impl Term {
    /// Gives None for NULL.
    fn with<T>(&self, row: &[Value], work: impl FnOnce(&Comparable) -> T) -> Option<T> {
        match self {
            Self::Column(place, class) => Some(work(&class.value(*row.get(*place)?)?)),
            Self::Literal(literal) => Some(work(literal)),
            Self::Null => None,
        }
    }
}

impl Binder<'_> {
    fn tree(&mut self, tree: &Tree<Test>) -> Result<Tree<Check>> {
        let mut each = |trees: &[Tree<Test>]| trees.iter().map(|tree| self.tree(tree)).collect::<Result<_>>();
        Ok(match tree {
            Tree::All(trees) => Tree::All(each(trees)?),
            Tree::Any(trees) => Tree::Any(each(trees)?),
            Tree::Not(inner) => Tree::Not(Box::new(self.tree(inner)?)),
            Tree::Is(inner, truth) => Tree::Is(Box::new(self.tree(inner)?), *truth),
            Tree::Leaf(Test::Compare(one, how, other)) => Tree::Leaf(self.compare(one, *how, other)?),
            Tree::Leaf(Test::In(one, list)) => self.among(one, list)?,
            Tree::Leaf(Test::Like(one, pattern)) => match self.column(one)? {
                Some((place, class)) if class.is_text() => {
                    Tree::Leaf(Check::Like(Term::Column(place, class), pattern.clone()))
                }
                _ => return Err(Error::config("LIKE needs a column of text on its left")),
            },
            Tree::Leaf(Test::IsNull(one)) => Tree::Leaf(match self.place(one)? {
                Some(place) => Check::IsNull(place),
                None => Check::Constant(Some(matches!(one, Operand::Null))),
            }),
        })
    }

    fn among(&mut self, one: &Operand, list: &[Operand]) -> Result<Tree<Check>> {
        let (mut column, mut literals, mut others) = (None, Vec::new(), Vec::new());
        for item in list {
            match self.compare(one, Comparison::Equal, item)? {
                Check::Compare(term @ Term::Column(..), _, Term::Literal(literal)) => {
                    column = Some(term);
                    literals.push(literal);
                }
                other => others.push(Tree::Leaf(other)),
            }
        }
        literals.sort_by(Comparable::compare);
        others.extend(column.map(|column| Tree::Leaf(Check::Among(column, literals))));
        Ok(Tree::Any(others))
    }

    fn compare(&mut self, one: &Operand, how: Comparison, other: &Operand) -> Result<Check> {
        let sides = [self.column(one)?, self.column(other)?];
        let name = |place: usize| &self.columns[place].name;
        if let [Some((left, class)), Some((right, other))] = sides
            && !class.compares_with(other)
        {
            return Err(Error::config(format!(
                "{} and {} have types that cannot be compared",
                name(left),
                name(right)
            )));
        }
        if let Some((place, _)) = sides.iter().flatten().find(|(_, it)| *it == Class::Label && how != Comparison::Equal)
        {
            return Err(
                Error::config(format!("the labels of {} have no order", name(*place))).help("list them with IN")
            );
        }
        let column = sides[0].or(sides[1]);
        let class = column.map_or(Class::Dynamic, |(_, class)| class);
        let term = |operand: &Operand, side: Option<(usize, Class)>| {
            let literal = match (operand, side) {
                (_, Some((place, class))) => return Ok(Term::Column(place, class)),
                (Operand::Number(digits), _) => class.number(digits),
                (Operand::Text(text), _) => class.quoted(text),
                _ => return Ok(Term::Null),
            };
            literal.map(Term::Literal).ok_or_else(|| {
                let column = column.map_or("a value", |(place, _)| name(place));
                Error::config(format!("{column} is compared with a value of another type"))
                    .help(format!("compare it with {}", class.example()))
            })
        };
        let wanted = match how {
            Comparison::Equal => Ordering::Equal,
            Comparison::Less => Ordering::Less,
            Comparison::Greater => Ordering::Greater,
        };
        Ok(Check::Compare(term(one, sides[0])?, wanted, term(other, sides[1])?))
    }

    fn place(&mut self, operand: &Operand) -> Result<Option<usize>> {
        let Operand::Column { name, is_quoted } = operand else { return Ok(None) };
        let place = (self.find)(name, *is_quoted)?;
        if !self.places.contains(&place) {
            self.places.push(place);
        }
        Ok(Some(place))
    }

    fn column(&mut self, operand: &Operand) -> Result<Option<(usize, Class)>> {
        let Some(place) = self.place(operand)? else { return Ok(None) };
        let Column { name, data_type, .. } = &self.columns[place];
        let class = Class::of(data_type).ok_or_else(|| {
            Error::config(format!("{name} has the type {}, whose values txtrail cannot compare", data_type.native))
                .help("test it with IS NULL or IS NOT NULL, or filter by another column")
        })?;
        Ok(Some((place, class)))
    }
}
