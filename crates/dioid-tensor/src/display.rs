//! Printing tensors as NumPy prints arrays.

use std::fmt::{self, Write};

use crate::dtype::{Number, Stored};
use crate::{DType, Tensor, with_element};

/// A tensor with more elements shows only [`EDGE`] at each end of each axis.
const THRESHOLD: usize = 1000;
const EDGE: usize = 3;
/// Many short axes cannot be shortened; past this many elements none is shown.
const MOST_SHOWN: usize = 50_000;
const LINE_WIDTH: usize = 75;
const PRECISION: usize = 8;

/// The values, as NumPy's `str` gives them. A precision (`{:.3}`) limits the digits after the point.
impl fmt::Display for Tensor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.is_stand_in() {
            return write!(f, "<stand-in {}{:?}>", self.dtype(), self.shape());
        }
        f.write_str(&render(self, f.precision(), "", 0))
    }
}

/// The values as NumPy's `repr` gives them, then the shape and the dtype.
impl fmt::Debug for Tensor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let values = if self.is_stand_in() {
            "<stand-in>".to_owned()
        } else {
            render(self, f.precision(), ",", 7)
        };
        let tracked = if self.is_tracked() { ", tracked" } else { "" };
        write!(f, "Tensor({values}, shape={:?}, dtype={}{tracked})", self.shape(), self.dtype())
    }
}

fn render(tensor: &Tensor, precision: Option<usize>, comma: &str, indent: usize) -> String {
    let shorten = tensor.len() > THRESHOLD;
    let shown = |&size: &usize| if shorten { size.min(2 * EDGE) } else { size };
    if tensor.is_empty() {
        return "[]".to_owned();
    }
    if tensor.shape().iter().map(shown).product::<usize>() > MOST_SHOWN {
        return "[...]".to_owned();
    }
    let mut places = vec![tensor.layout.offset()];
    for (size, &stride) in tensor.shape().iter().zip(tensor.layout.strides()) {
        let indices = (0..shown(size)).map(|i| if i < EDGE { i } else { size - shown(size) + i });
        let below =
            |&at: &usize| indices.clone().map(move |i| at.wrapping_add_signed(i as isize * stride));
        places = places.iter().flat_map(below).collect();
    }
    let numbers: Vec<_> = with_element!(tensor.dtype(), T => {
        let data = tensor.as_input().data::<T>().expect("the tensor has data of its dtype");
        places.iter().map(|&at| data[at].to_number()).collect()
    });
    let words = words(&numbers, tensor.dtype(), precision.unwrap_or(PRECISION).min(32));
    let mut printer = Printer {
        text: String::new(),
        words: words.iter(),
        comma,
        shorten,
        line_start: -(indent as isize),
    };
    printer.block(tensor.shape(), indent);
    printer.text
}

struct Printer<'a> {
    text: String,
    words: std::slice::Iter<'a, String>,
    comma: &'a str,
    shorten: bool,
    /// Where the current line starts in `text`; the first one starts before it.
    line_start: isize,
}

impl Printer<'_> {
    fn block(&mut self, shape: &[usize], indent: usize) {
        let Some((&size, inner)) = shape.split_first() else {
            return self.text.extend(self.words.next().map(String::as_str));
        };
        let gap = (self.shorten && size > 2 * EDGE).then_some(EDGE);
        self.text.push('[');
        for i in 0..gap.map_or(size, |_| 2 * EDGE + 1) {
            if i > 0 {
                self.text.push_str(self.comma);
                let next = if gap == Some(i) { 3 } else { self.words.as_slice()[0].len() };
                // The closing brackets need room too.
                let end = (self.text.len() as isize - self.line_start) as usize
                    + 1
                    + next
                    + indent.min(7) / 7;
                if inner.is_empty() && end < LINE_WIDTH {
                    self.text.push(' ');
                } else {
                    self.text.truncate(self.text.trim_end().len());
                    self.text.push_str(&"\n".repeat(inner.len().max(1)));
                    self.line_start = self.text.len() as isize;
                    self.text.push_str(&" ".repeat(indent + 1));
                }
            }
            if gap == Some(i) { self.text.push_str("...") } else { self.block(inner, indent + 1) }
        }
        self.text.push(']');
    }
}

/// The numbers, all as wide.
fn words(numbers: &[Number], dtype: DType, precision: usize) -> Vec<String> {
    let floats = numbers.iter().filter_map(|number| match *number {
        Number::Float(value) if value.is_finite() && value != 0.0 => Some(value.abs()),
        _ => None,
    });
    let (low, high) =
        floats.fold((f64::INFINITY, 0f64), |(low, high), size| (low.min(size), high.max(size)));
    let scientific = high >= 1e8 || low < 1e-4 || high / low > 1e3;
    // Each is split into what is aligned right, its decimals, and its exponent.
    let parts = numbers.iter().map(|number| match *number {
        Number::Int(value) if dtype == DType::Bool => (format!("{:>5}", value != 0), None),
        Number::Int(value) => (value.to_string(), None),
        Number::Float(value) if !value.is_finite() => (value.to_string().to_lowercase(), None),
        Number::Float(value) => {
            let text = digits(value, dtype, precision, scientific);
            let (mantissa, exponent) = text.split_once('e').unwrap_or((&text, "0"));
            let (whole, decimals) = mantissa.split_once('.').unwrap_or((mantissa, ""));
            (
                whole.to_owned(),
                Some((
                    decimals.trim_end_matches('0').to_owned(),
                    exponent.parse::<i32>().unwrap_or(0),
                )),
            )
        }
    });
    let parts: Vec<_> = parts.collect();
    let tails = || parts.iter().filter_map(|(_, tail)| tail.as_ref());
    let places = tails().map(|(decimals, _)| decimals.len()).max().unwrap_or(0);
    let powers =
        tails().map(|(_, exponent)| exponent.abs().to_string().len()).max().unwrap_or(0).max(2) + 1;
    let word = |(head, tail): &(String, Option<(String, i32)>)| {
        let mut word = head.clone();
        let written = match tail {
            Some((decimals, exponent)) if scientific => {
                write!(word, ".{decimals:0<places$}e{exponent:+0powers$}")
            }
            Some((decimals, _)) => write!(word, ".{decimals:<places$}"),
            None => Ok(()),
        };
        written.expect("writing to a string cannot fail");
        word
    };
    let words: Vec<_> = parts.iter().map(word).collect();
    let width = words.iter().map(String::len).max().unwrap_or(0);
    words.iter().map(|word| format!("{word:>width$}")).collect()
}

/// The fewest digits, up to `precision` after the point, that tell `value` from its neighbours.
fn digits(value: f64, dtype: DType, precision: usize, scientific: bool) -> String {
    let with = |places: usize| {
        if scientific { format!("{value:.places$e}") } else { format!("{value:.places$}") }
    };
    let reads_back = |text: &String| {
        let read = Number::Float(text.parse().unwrap_or(f64::NAN));
        with_element!(dtype, T => T::from_number(read).to_number()) == Number::Float(value)
    };
    (0..precision).map(with).find(reads_back).unwrap_or_else(|| with(precision))
}
