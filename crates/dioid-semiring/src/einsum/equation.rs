//! An equation's text, and the labels that it gives to the operands' axes.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::fmt;

use dioid_tensor::{Error, ErrorKind, Result};

use super::OP;
use super::network::Network;

/// A message shows so many characters on each side of a fault.
const SHOWN: usize = 30;

/// What stands for axes in a term.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Symbol {
    Ellipsis,
    Letter(char),
}

/// The symbols of an operand or of the result, with their positions among the characters.
#[derive(Default)]
struct Term {
    start: usize,
    symbols: Vec<(Symbol, usize)>,
}

pub struct Equation {
    text: Vec<char>,
    operands: Vec<Term>,
    result: Option<Term>,
}

/// One label: a letter, or one of the axes of `...`, counted from the last.
type Name = (Symbol, Reverse<usize>);

/// What the operands have shown of a label.
struct Seen {
    label: usize,
    /// The operand that gave it its size.
    operand: usize,
    count: usize,
}

impl Equation {
    pub fn parse(text: &str) -> Result<Self> {
        let mut equation =
            Self { text: text.chars().collect(), operands: Vec::new(), result: None };
        let (mut term, mut is_result, mut at) = (Term::default(), false, 0);
        while at < equation.text.len() {
            let (symbol, len) = match equation.text[at..] {
                ['.', '.', '.', ..] => (Some(Symbol::Ellipsis), 3),
                [',', ..] | ['-', '>', ..] if is_result => {
                    return Err(equation.fault(at, "there can be only one result"));
                }
                [separator @ ',', ..] | [separator @ '-', '>', ..] => {
                    is_result = separator == '-';
                    let len = 1 + usize::from(is_result);
                    equation.operands.push(std::mem::replace(
                        &mut term,
                        Term { start: at + len, symbols: Vec::new() },
                    ));
                    (None, len)
                }
                [space, ..] if space.is_whitespace() => (None, 1),
                [letter, ..] if letter.is_ascii_alphabetic() || !letter.is_ascii() => {
                    (Some(Symbol::Letter(letter)), 1)
                }
                _ => {
                    let text =
                        format!("{:?} is no letter, comma, `...` or `->`", equation.text[at]);
                    return Err(equation.fault(at, &text));
                }
            };
            if let Some(symbol) = symbol {
                let is_unique = is_result || symbol == Symbol::Ellipsis;
                if is_unique && term.symbols.iter().any(|&(earlier, _)| earlier == symbol) {
                    let place = if is_result { "the result" } else { "an operand" };
                    return Err(equation.fault(at, &format!("{place} has {symbol} twice")));
                }
                term.symbols.push((symbol, at));
            }
            at += len;
        }
        match is_result {
            true => equation.result = Some(term),
            false => equation.operands.push(term),
        }
        Ok(equation)
    }

    /// The labels for operands of these shapes. An axis that broadcasts has a label of its own.
    pub fn bind(&self, shapes: &[&[usize]]) -> Result<Network> {
        if shapes.len() != self.operands.len() {
            let at = self.operands.get(shapes.len()).map_or(self.text.len(), |term| term.start);
            let text = format!(
                "the equation has {} operands, but {} were given",
                self.operands.len(),
                shapes.len()
            );
            return Err(self.fault(at, &text));
        }
        let (mut seen, mut sizes, mut operands) =
            (BTreeMap::<Name, Seen>::new(), Vec::new(), Vec::new());
        for (operand, &shape) in shapes.iter().enumerate() {
            let (axes, mut labels) = (self.axes(operand, shape)?, Vec::new());
            for (&(name, at), &size) in axes.iter().zip(shape) {
                let known = seen.entry(name).or_insert_with(|| {
                    sizes.push(size);
                    Seen { label: sizes.len() - 1, operand, count: 0 }
                });
                // The axes of a diagonal do not broadcast.
                let own =
                    axes.iter().position(|axis| axis.0 == name).map_or(size, |axis| shape[axis]);
                let (other, by) =
                    if own == size { (sizes[known.label], known.operand) } else { (own, operand) };
                if other != size && (by == operand || (other != 1 && size != 1)) {
                    let text = format!(
                        "{} has size {other} in operand {by} {:?}, but {size} in operand {operand} {shape:?}",
                        name.0, shapes[by]
                    );
                    return Err(self.error(ErrorKind::Shape, at, &text));
                }
                if other == 1 && size != 1 {
                    sizes.push(size);
                    (known.label, known.operand) = (sizes.len() - 1, operand);
                } else if other != size {
                    sizes.push(1);
                }
                known.count += 1;
                labels.push(if other == size { known.label } else { sizes.len() - 1 });
            }
            operands.push(labels);
        }
        Ok(Network { operands, result: self.result_labels(&seen)?, sizes })
    }

    /// The name of each of an operand's axes, and where the equation has it.
    fn axes(&self, operand: usize, shape: &[usize]) -> Result<Vec<(Name, usize)>> {
        let Term { start, symbols } = &self.operands[operand];
        let letters = symbols.iter().filter(|(symbol, _)| *symbol != Symbol::Ellipsis).count();
        if letters > shape.len() || (letters < shape.len() && letters == symbols.len()) {
            let at = symbols.get(shape.len()).or(symbols.last()).map_or(*start, |&(_, at)| at);
            let text = format!(
                "operand {operand} has {letters} letters, but {} axes, {shape:?}",
                shape.len()
            );
            return Err(self.error(ErrorKind::Shape, at, &text));
        }
        let names = |&(symbol, at): &(Symbol, usize)| {
            let count = if symbol == Symbol::Ellipsis { shape.len() - letters } else { 1 };
            (0..count).rev().map(move |axis| ((symbol, Reverse(axis)), at))
        };
        Ok(symbols.iter().flat_map(names).collect())
    }

    fn result_labels(&self, seen: &BTreeMap<Name, Seen>) -> Result<Vec<usize>> {
        let Some(Term { start, symbols }) = &self.result else {
            let kept =
                seen.iter().filter(|(name, seen)| name.0 == Symbol::Ellipsis || seen.count == 1);
            return Ok(kept.map(|(_, seen)| seen.label).collect());
        };
        let of = |symbol: Symbol| {
            let names = (symbol, Reverse(usize::MAX))..=(symbol, Reverse(0));
            seen.range(names).map(|(_, seen)| seen.label)
        };
        let count = of(Symbol::Ellipsis).count();
        if count > 0 && symbols.iter().all(|&(symbol, _)| symbol != Symbol::Ellipsis) {
            return Err(self.fault(
                *start,
                &format!("`...` stands for {count} axes, so the result must have it too"),
            ));
        }
        match symbols
            .iter()
            .find(|&&(symbol, _)| symbol != Symbol::Ellipsis && of(symbol).count() == 0)
        {
            Some(&(letter, at)) => {
                Err(self.fault(at, &format!("the result has {letter}, but no operand does")))
            }
            None => Ok(symbols.iter().flat_map(|&(symbol, _)| of(symbol)).collect()),
        }
    }

    fn fault(&self, at: usize, text: &str) -> Error {
        self.error(ErrorKind::Value, at, text)
    }

    /// The error that shows the equation with a mark under the character `at`.
    fn error(&self, kind: ErrorKind, at: usize, text: &str) -> Error {
        let (first, end) = (at.saturating_sub(SHOWN), self.text.len().min(at + SHOWN));
        let shown =
            self.text[first..end].iter().map(|&own| if own.is_control() { ' ' } else { own });
        let (shown, indent) = (String::from_iter(shown), at - first);
        Error::new(
            kind,
            OP,
            format!("{text}, at position {at} of the equation\n  {shown}\n  {:indent$}^", ""),
        )
        .with_index(at)
    }
}

impl fmt::Display for Symbol {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Ellipsis => f.write_str("`...`"),
            Self::Letter(letter) => write!(f, "{letter:?}"),
        }
    }
}
