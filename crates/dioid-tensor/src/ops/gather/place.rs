//! Where indices point.

use crate::layout::{Dims, resolve_axis};
use crate::op::batch::BatchContext;
use crate::{DType, Result, Tensor, bail};

/// How indices pick from a tensor.
#[derive(Clone)]
pub struct Place {
    pub source: Dims,
    pub picked: Dims,
    pub axis: usize,
    /// Whether an index names a whole slice, or one element.
    pub slices: bool,
    /// Whether the indices are known to be in range, which saves a device their check.
    pub in_range: bool,
}

impl Place {
    pub fn check(&self, indices: &[i64]) -> Result<()> {
        let len = self.source[self.axis];
        if let Some(index) = indices.iter().find(|&&index| index as u64 >= len as u64) {
            bail!(Value, "", "{}", self.out_of_range(&index.to_string()));
        }
        Ok(())
    }

    pub fn out_of_range(&self, index: &str) -> String {
        let (axis, len) = (self.axis, self.source[self.axis]);
        format!("index {index} is out of range for axis {axis} of size {len}")
    }

    /// The place for a gradient. A forward pass on real indices has checked them.
    pub fn after(&self, indices: &Tensor) -> Self {
        Self { in_range: self.in_range || !indices.is_stand_in(), ..self.clone() }
    }

    /// Also gives the indices as i64, and broadcast if they name elements.
    pub fn new(
        op: &str,
        x: &Tensor,
        axis: isize,
        indices: &Tensor,
        slices: bool,
    ) -> Result<(Self, Tensor)> {
        let (axis, source) = (resolve_axis(op, axis, x.rank())?, Dims::from_slice(x.shape()));
        if !indices.dtype().is_integer() {
            bail!(DType, op, "indices are {}, not integers", indices.dtype());
        }
        let (mut indices, mut picked) = (indices.to_dtype(DType::I64)?, source.clone());
        if slices {
            picked.remove(axis);
            picked.insert_from_slice(axis, indices.shape());
        } else {
            let shape = indices.shape();
            let fits = |i: usize| i == axis || shape[i] == source[i] || shape[i] == 1;
            if shape.len() != x.rank() || !(0..x.rank()).all(fits) {
                let advice = "; the ranks must match, so `unsqueeze` them";
                let hint = if shape.len() < x.rank() { advice } else { "" };
                bail!(
                    Shape,
                    op,
                    "indices {shape:?} do not fit shape {source:?} outside axis {axis}{hint}"
                );
            }
            picked[axis] = indices.shape()[axis];
            indices = indices.broadcast_to(&picked)?;
        }
        Ok((Self { source, picked, axis, slices, in_range: false }, indices))
    }

    /// The same place in each of many steps. Input 1 holds the indices, which are also given.
    pub fn batched(&self, cx: &BatchContext<'_>) -> Result<(Self, Tensor)> {
        let (source, picked) = (cx.with_steps(&self.source), cx.with_steps(&self.picked));
        let mut place = Self { source, picked, axis: self.axis + 1, ..*self };
        if !self.slices {
            return Ok((place, cx.stacked(1)?));
        }
        if !cx.varies[1] {
            return Ok((place, cx.inputs[1].clone()));
        }
        // Slices that differ from step to step are picked element by element.
        let mut sizes = Dims::from_elem(1, place.source.len());
        (sizes[0], sizes[place.axis]) = (cx.steps, cx.shape(1).iter().product());
        (place.picked, place.slices) = (place.source.clone(), false);
        place.picked[place.axis] = sizes[place.axis];
        let indices = cx.inputs[1].reshape(sizes)?.broadcast_to(&place.picked)?;
        Ok((place, indices))
    }
}
