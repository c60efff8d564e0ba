//! Printing tensors as NumPy prints arrays.

use std::fmt;

use dioid_cpu::float::Float;
use dioid_cpu::simd::Real;

use crate::dtype::{Number, Stored};
use crate::layout::Layout;
use crate::{DType, Element, Result, Tensor, with_element, with_float};

/// A tensor with more elements shows only [`EDGE`] at each end of each axis.
const THRESHOLD: usize = 1000;
const EDGE: usize = 3;
/// Many short axes cannot be shortened; past this many elements none is shown.
const MOST_SHOWN: usize = 50_000;
const LINE_WIDTH: usize = 75;
const PRECISION: usize = 8;

/// The values, as NumPy's `array2string` gives them. A precision (`{:.3}`) limits the digits after the point.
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
        let device = self.device();
        let device = if device.is_cpu() { String::new() } else { format!(", device={device}") };
        let (shape, dtype) = (self.shape(), self.dtype());
        write!(f, "Tensor({values}, shape={shape:?}, dtype={dtype}{device}{tracked})")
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
    let numbers: Result<Vec<_>> = with_element!(tensor.dtype(), T => {
        elements::<T>(tensor, &places).map(|values| values.into_iter().map(T::to_number).collect())
    });
    let numbers = match numbers {
        Ok(numbers) => numbers,
        Err(error) => return format!("<unreadable: {error}>"),
    };
    let words = words(&numbers, tensor.dtype(), precision.unwrap_or(PRECISION).min(32));
    let mut printer = Printer {
        text: String::new(),
        words: words.iter(),
        comma,
        shorten,
        line_start: -(indent as isize),
        // The closing brackets need room, and so does a comma after them.
        room: LINE_WIDTH - tensor.rank() - comma.len(),
    };
    printer.block(tensor.shape(), indent);
    printer.text
}

/// The elements at these places in the tensor's storage. No others leave a device.
fn elements<T: Element>(tensor: &Tensor, places: &[usize]) -> Result<Vec<T>> {
    if tensor.device().is_cpu() {
        let data = tensor.as_input().data::<T>()?;
        return Ok(places.iter().map(|&at| data[at]).collect());
    }
    let len = places.iter().max().map_or(0, |last| last + 1);
    let flat = Tensor { layout: Layout::contiguous("", &[len])?, ..tensor.bare() };
    let indices = Tensor::from_vec(places.iter().map(|&at| at as i64).collect(), [places.len()])?;
    flat.take(0, &indices.to_device(tensor.device())?)?.into_vec()
}

struct Printer<'a> {
    text: String,
    words: std::slice::Iter<'a, String>,
    comma: &'a str,
    shorten: bool,
    /// Where the current line starts in `text`; the first one starts before it.
    line_start: isize,
    /// How far along a line a number may reach.
    room: usize,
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
                let end = (self.text.len() as isize - self.line_start) as usize + 1 + next;
                if inner.is_empty() && end <= self.room {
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
    // Whole numbers with more digits than the dtype keeps would show some that mean nothing.
    let largest = match dtype.size() {
        8 => 1e8,
        4 => 1e6,
        _ => 1e3,
    };
    let scientific =
        high >= largest || low < rounded(1e-4, dtype) || rounded(high / low, dtype) > 1e3;
    // Each is split into what is aligned right, its decimals, and its exponent.
    let parts = numbers.iter().map(|number| match *number {
        Number::Int(value) if dtype == DType::Bool => (format!("{:>5}", value != 0), None),
        Number::Int(value) => (value.to_string(), None),
        Number::Float(value) if !value.is_finite() => (value.to_string().to_lowercase(), None),
        Number::Float(value) => {
            let (whole, decimals, exponent) = split(&digits(value, dtype, precision, scientific));
            (whole, Some((decimals, exponent)))
        }
    });
    let parts: Vec<_> = parts.collect();
    let tails = || parts.iter().filter_map(|(_, tail)| tail.as_ref());
    let places = tails().map(|(decimals, _)| decimals.len()).max().unwrap_or(0);
    let powers =
        tails().map(|(_, exponent)| exponent.abs().to_string().len()).max().unwrap_or(0).max(2) + 1;
    let word = |(head, tail): &(String, Option<(String, i32)>), number: Number| match (tail, number)
    {
        // All get as many digits as the one that needs the most.
        (Some(_), Number::Float(value)) if scientific => {
            let (whole, decimals, exponent) = split(&format!("{value:.places$e}"));
            format!("{whole}.{decimals:0<places$}e{exponent:+0powers$}")
        }
        (Some((decimals, _)), _) => format!("{head}.{decimals:<places$}"),
        (None, _) => head.clone(),
    };
    let words: Vec<_> =
        parts.iter().zip(numbers).map(|(part, &number)| word(part, number)).collect();
    let width = words.iter().map(String::len).max().unwrap_or(0);
    words.iter().map(|word| format!("{word:>width$}")).collect()
}

/// A printed float's whole part, its decimals without trailing zeros, and its exponent.
fn split(text: &str) -> (String, String, i32) {
    let (mantissa, exponent) = text.split_once('e').unwrap_or((text, "0"));
    let (whole, decimals) = mantissa.split_once('.').unwrap_or((mantissa, ""));
    (whole.to_owned(), decimals.trim_end_matches('0').to_owned(), exponent.parse().unwrap_or(0))
}

/// The nearest value of a float dtype.
fn rounded(value: f64, dtype: DType) -> f64 {
    with_float!(dtype, F => F::from_number(Number::Float(value)).widen().as_f64(), else => value)
}

/// The fewest digits, up to `precision` after the point, that tell `value` from its neighbours.
fn digits(value: f64, dtype: DType, precision: usize, scientific: bool) -> String {
    let with = |places: usize| {
        if scientific { format!("{value:.places$e}") } else { format!("{value:.places$}") }
    };
    let reads_back = |text: &String| text.parse().is_ok_and(|read| rounded(read, dtype) == value);
    (0..precision).map(with).find(reads_back).unwrap_or_else(|| with(precision))
}
