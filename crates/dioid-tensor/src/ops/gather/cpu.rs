//! Reading and adding at indices on the CPU.

use dioid_cpu::scatter::RepeatedSums;

use super::place::Place;
use crate::cpu::strided::{CHUNK, Reader};
use crate::cpu::wide::{elements, wide_values, write_wide};
use crate::layout::around;
use crate::op::{ForwardContext, Input};
use crate::ops::integer_sums::IntegerSums;
use crate::ops::unsuited;
use crate::{Result, with_element, with_float, with_integer};

/// The number of elements that one index picks, side by side.
fn width(place: &Place) -> usize {
    if place.slices { around(&place.source, place.axis)[2] } else { 1 }
}

/// Turns the indices into positions in the source, a chunk at a time, so that the loops for each
/// dtype are plain copies and additions. `f` also gets the chunk's range among the picked elements.
fn for_positions(
    place: &Place,
    indices: Input<'_>,
    f: &mut dyn FnMut(&[usize], std::ops::Range<usize>),
) -> Result<()> {
    let indices = elements::<i64>(indices)?;
    place.check(&indices)?;
    if place.picked.contains(&0) {
        return Ok(());
    }
    let ([outer, len, inner], width) = (around(&place.source, place.axis), width(place));
    let per_line = if place.slices { indices.len() } else { place.picked[place.axis] * inner };
    let (mut positions, mut filled, mut done) = ([0; CHUNK], 0, 0);
    for line in 0..outer {
        let own = if place.slices { &indices } else { &indices[line * per_line..][..per_line] };
        let mut column = 0;
        for &index in own {
            positions[filled] = (line * len + index as usize) * inner + column;
            column = if column + width == inner { 0 } else { column + 1 };
            filled += 1;
            if filled == CHUNK {
                f(&positions, done..done + CHUNK * width);
                (filled, done) = (0, done + CHUNK * width);
            }
        }
    }
    f(&positions[..filled], done..done + filled * width);
    Ok(())
}

pub fn gather(place: &Place, cx: &mut ForwardContext<'_>) -> Result<()> {
    let ([x, indices], width) = (cx.inputs()?, width(place));
    with_element!(x.dtype(), T => {
        let (out, reader) = (cx.output::<T>(0)?, Reader::<T>::new(x)?);
        let dense = x.layout().range().map(|range| x.data::<T>().map(|data| &data[range])).transpose()?;
        for_positions(place, indices, &mut |positions, picked| {
            if let (Some(x), 1) = (dense, width) {
                return out[picked].iter_mut().zip(positions).for_each(|(slot, &at)| *slot = x[at]);
            }
            for (run, &at) in out[picked].chunks_exact_mut(width).zip(positions) {
                match dense {
                    Some(x) => run.copy_from_slice(&x[at..at + width]),
                    None => reader.copy(at, run),
                }
            }
        })
    })
}

pub fn scatter(place: &Place, cx: &mut ForwardContext<'_>) -> Result<()> {
    let (values, indices, base) = (cx.input(0)?, cx.input(1)?, cx.all_inputs().get(2).copied());
    let (dtype, width) = (values.dtype(), width(place));
    with_float!(dtype, F => write_wide(cx.zeroed_output::<F>(0)?, |out| {
        match base {
            Some(base) => out.copy_from_slice(&wide_values::<F>(base)?),
            None if dtype != dtype.wide() => out.fill(0.0),
            None => {}
        }
        let (values, [outer, len, inner]) = (wide_values::<F>(values)?, around(&place.source, place.axis));
        let terms = values.len().checked_div(outer * inner).unwrap_or(0);
        let mut sums = RepeatedSums::new(out, [len, inner], width, terms)?;
        for_positions(place, indices, &mut |positions, picked| {
            values[picked].chunks_exact(width).zip(positions).for_each(|(run, &at)| sums.add(at, run));
        })
    }), else => with_integer!(dtype, T => {
        let out = cx.output::<T>(0)?;
        let (mut sums, values) = (IntegerSums::zeros(out.len())?, elements::<T>(values)?);
        if let Some(base) = base {
            sums.add(0, &elements::<T>(base)?);
        }
        for_positions(place, indices, &mut |positions, picked| {
            values[picked].chunks_exact(width).zip(positions).for_each(|(run, &at)| sums.add(at, run));
        })?;
        sums.store(out)
    }, else => unsuited(dtype, "numbers")))
}
