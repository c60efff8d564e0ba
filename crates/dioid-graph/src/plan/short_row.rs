//! Elementwise [`Code`] on so few elements that finding them would take longer than the arithmetic.
//!
//! A loop's step knows its layouts beforehand, so the place of every element is worked out once.

use dioid_cpu::memory::with_unspecified;
use dioid_cpu::pointwise::{Code, Rows};
use dioid_cpu::simd::{Level, Real};
use dioid_tensor::internal::{Layout, PreparedForward};
use dioid_tensor::op::Input;
use dioid_tensor::{Element, Result};

use super::assembly::{List, MOST_INPUTS};
use crate::records::TryVec;

/// The most elements of a short row. Beyond this, a reader gathers them sooner than a table does.
pub const SHORT: usize = 128;

/// Where an input's elements are, once it is broadcast.
enum Source<T> {
    /// They are the same at every step.
    Fixed(Vec<T>),
    /// In order, from this place in its memory on.
    Contiguous(usize),
    /// At these places.
    Scattered(Vec<usize>),
}

impl<T: Element> Source<T> {
    fn new(input: &Input<'_>, shape: &[usize]) -> Result<Self> {
        let places = places(input.layout(), shape);
        Ok(match (input.layout().range(), input.memory()) {
            (Some(range), _) if range.len() == places.len() => Self::Contiguous(range.start),
            (_, Some(memory)) => {
                let values = memory.typed::<T>()?;
                Self::Fixed(places.iter().map(|&at| values[at]).collect())
            }
            _ => Self::Scattered(places),
        })
    }
}

/// The place in memory of each element of `layout`, broadcast to `shape`.
fn places(layout: &Layout, shape: &[usize]) -> Vec<usize> {
    let place = |mut index: usize| {
        let mut at = layout.offset();
        let own = layout.shape().iter().zip(layout.strides());
        for (&size, (&own_size, &stride)) in shape.iter().rev().zip(own.rev()) {
            at = at.wrapping_add_signed((index % size % own_size) as isize * stride);
            index /= size;
        }
        at
    };
    (0..shape.iter().product()).map(place).collect()
}

/// Runs `code` on inputs with these layouts, which broadcast to a `shape` of 1 to [`SHORT`] elements.
pub fn prepare<T: Real + Element>(
    code: Code,
    shape: &[usize],
    inputs: &[Input<'_>],
) -> Result<PreparedForward> {
    let sources = inputs.iter().map(|input| Source::<T>::new(input, shape)).try_vec()?;
    let width = shape.iter().product();
    let level = Level::current().for_rows_of::<T>(width);
    Ok(Box::new(move |cx| {
        with_unspecified(|room: &mut [T; MOST_INPUTS * SHORT]| {
            let (mut inputs, mut outputs, mut room) = (List::new(), List::new(), &mut room[..]);
            for (source, input) in sources.iter().zip(cx.all_inputs()) {
                let (values, ..) = input.strided::<T>()?;
                inputs.push(match source {
                    Source::Fixed(values) => &values[..],
                    &Source::Contiguous(start) => &values[start..start + width],
                    Source::Scattered(places) => {
                        let row;
                        (row, room) = room.split_at_mut(width);
                        row.iter_mut().zip(places).for_each(|(slot, &at)| *slot = values[at]);
                        row
                    }
                });
            }
            for out in cx.all_outputs() {
                outputs.push(out.typed()?);
            }
            Ok(code.run(level, Rows { steps: 1, width, reverse: false }, &inputs, &mut outputs)?)
        })
    }))
}
