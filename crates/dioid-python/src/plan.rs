//! A function at fixed shapes, as stateless passes that write into a framework's buffers.
//!
//! The residuals lie end to end in one buffer of bytes. So a framework sees one more tensor, whatever their
//! number and their dtypes.

use std::ops::Range;

use dioid::graph::{Function, Split};
use dioid::{DType, Destination, Error, ErrorKind, Result, Tensor};

use crate::arrays::{self, Room};

/// Each residual starts on a cache line.
const ALIGNMENT: usize = 64;

/// A traced function from tensors to tensors.
pub type Traced = Function<Vec<Tensor>, Vec<Tensor>>;

pub struct Plan {
    whole: Traced,
    /// Absent if no residuals are kept.
    split: Option<Split<Vec<Tensor>, Vec<Tensor>>>,
    /// Each residual's stand-in, and its bytes in the buffer.
    residuals: Vec<(Tensor, Range<usize>)>,
    /// Stand-ins for the outputs, and then for the buffer.
    pub results: Vec<Tensor>,
}

impl Plan {
    /// The residuals are those for the gradients of the `wanted` inputs.
    pub fn new(op: &str, whole: Traced, wanted: &[usize]) -> Result<Self> {
        // A gradient that does not exist is an error only once it is asked for, so the split may fail here.
        let split = (!wanted.is_empty()).then(|| whole.split(wanted).ok()).flatten();
        let (mut residuals, mut end) = (Vec::new(), 0usize);
        for like in split.iter().flat_map(|split| &split.forward.outputs().1) {
            let start = end.next_multiple_of(ALIGNMENT);
            end = start.saturating_add(like.len().saturating_mul(like.dtype().size()));
            if end > isize::MAX as usize {
                return Err(Error::new(
                    ErrorKind::OutOfMemory,
                    op,
                    "the residuals' size overflows",
                ));
            }
            residuals.push((like.clone(), start..end));
        }
        let results = [&whole.outputs()[..], &[Tensor::stand_in([end], DType::U8)?]].concat();
        Ok(Self { whole, split, residuals, results })
    }

    /// Whether it has constants in a GPU's memory.
    pub fn holds_gpu_memory(&self) -> bool {
        let passes = self
            .split
            .iter()
            .flat_map(|split| split.forward.constants().chain(split.backward.constants()));
        self.whole
            .constants()
            .chain(passes)
            .any(|x| !x.device().is_cpu() && x.device_address().is_ok())
    }

    /// Writes the results, each into bytes of its own.
    pub fn forward(&self, op: &str, inputs: &Vec<Tensor>, mut rooms: Vec<Room<'_>>) -> Result<()> {
        let mut buffer = rooms.pop().unwrap_or(Room::Host(&mut []));
        self.check_buffer(op, buffer.len())?;
        let mut all = destinations(rooms, self.whole.outputs())?;
        let Some(split) = &self.split else { return self.whole.run_into(inputs, all) };
        let mut taken = 0;
        for (like, Range { start, end }) in &self.residuals {
            let (own, rest) = buffer.split_at(start - taken).1.split_at(end - start);
            all.push(own.holding(like.dtype())?);
            (buffer, taken) = (rest, *end);
        }
        split.forward.run_into(inputs, all)
    }

    /// Stand-ins for the gradients.
    pub fn gradients(&self) -> &[Tensor] {
        self.split.as_ref().map_or(&[], |split| split.backward.outputs())
    }

    /// Writes the gradients, from the inputs, the buffer that the forward pass filled, and the cotangents.
    pub fn backward(
        &self,
        op: &str,
        (inputs, buffer, cotangents): (Vec<Tensor>, Tensor, Vec<Tensor>),
        gradients: Vec<Room<'_>>,
    ) -> Result<()> {
        self.check_buffer(op, buffer.len())?;
        let Some(split) = &self.split else { return Ok(()) };
        let buffer = buffer.contiguous()?;
        let bytes = match buffer.device().is_cpu() {
            true => buffer.as_slice::<u8>()?.as_ptr(),
            false => std::ptr::without_provenance(buffer.device_address()? as usize),
        };
        let view = |(like, place): &(Tensor, Range<usize>)| {
            let (first, layout) = (bytes.wrapping_add(place.start), (like.shape(), like.strides()));
            // SAFETY: the stand-in is contiguous, and `place` has its size. Those bytes belong to the buffer.
            unsafe { arrays::view(buffer.device(), first, like.dtype(), layout, buffer.clone()) }
        };
        let all = (inputs, self.residuals.iter().map(view).collect::<Result<_>>()?, cotangents);
        split.backward.run_into(&all, destinations(gradients, self.gradients())?)
    }

    fn check_buffer(&self, op: &str, found: usize) -> Result<()> {
        match self.residuals.last().map_or(0, |(_, place)| place.end) {
            due if due == found => Ok(()),
            due => {
                let message = format!("the residuals have {found} bytes, not {due}");
                Err(Error::new(ErrorKind::Shape, op, message))
            }
        }
    }
}

fn destinations<'a>(rooms: Vec<Room<'a>>, like: &[Tensor]) -> Result<Vec<Destination<'a>>> {
    rooms.into_iter().zip(like).map(|(room, like)| room.holding(like.dtype())).collect()
}
