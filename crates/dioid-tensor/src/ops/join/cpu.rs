//! Putting tensors together on the CPU.

use dioid_cpu::float::Float;

use crate::cpu::strided::Reader;
use crate::cpu::wide::wide_values;
use crate::layout::{Region, around};
use crate::op::{ForwardContext, Input};
use crate::{Element, Result, try_float, with_element};

/// Lays the inputs side by side along the middle axis of the output.
pub fn join([outer, len, inner]: [usize; 3], cx: &mut ForwardContext<'_>) -> Result<()> {
    fn place<T: Element>(
        input: Input<'_>,
        out: &mut [T],
        pitch: usize,
        width: usize,
    ) -> Result<()> {
        let (reader, dense) = (Reader::<T>::new(input)?, input.layout().range());
        let data = input.data::<T>()?;
        for (i, row) in out.chunks_mut(pitch).enumerate() {
            match &dense {
                Some(range) => {
                    row[..width].copy_from_slice(&data[range.start + i * width..][..width])
                }
                None => reader.copy(i * width, &mut row[..width]),
            }
        }
        Ok(())
    }

    let (inputs, mut at) = (cx.all_inputs(), 0);
    let mut out = cx.all_outputs().next().unwrap_or_default();
    for &input in inputs.iter().filter(|input| input.layout().len() > 0) {
        let (width, rest) = (input.layout().len() / outer, out.borrow(at..outer * len * inner));
        with_element!(input.dtype(), T => place::<T>(input, rest.typed()?, len * inner, width))?;
        at += width;
    }
    Ok(())
}

/// Adds each input to its region of an output of zeros, in the wide dtype.
pub fn assemble(regions: &[Region], cx: &mut ForwardContext<'_>) -> Result<()> {
    let shape = cx.output_shape(0)?;
    try_float!(cx.input(0)?.dtype(), F => {
        let out = cx.zeroed_output::<<F as Float>::Wide>(0)?;
        for (&input, region) in cx.all_inputs().iter().zip(regions) {
            let (part, [_, len, inner]) = (wide_values::<F>(input)?, around(shape, region.axis));
            // With a step of 1, the slice of each outer index is one run.
            let (runs, run) = if region.step == 1 { (1, region.len * inner) } else { (region.len, inner) };
            for (i, values) in part.chunks_exact(run.max(1)).enumerate() {
                let along = region.start.wrapping_add_signed((i % runs) as isize * region.step);
                for (sum, value) in out[(i / runs * len + along) * inner..].iter_mut().zip(values) {
                    *sum += value;
                }
            }
        }
        Ok(())
    })
}
