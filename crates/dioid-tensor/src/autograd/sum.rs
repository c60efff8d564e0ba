//! Adding up the gradients that reach one tensor.

use super::Slot;
use crate::layout::Region;
use crate::op::Gradient;
use crate::{Result, Tensor, ops};

#[derive(Default)]
pub struct GradientSum {
    /// In the wide dtype once there are two, so that f16 and bf16 are rounded only at the end.
    whole: Option<Box<Tensor>>,
    parts: Vec<(Region, Tensor)>,
    /// The elements that `parts` hold.
    pending: usize,
}

impl GradientSum {
    pub fn add(&mut self, gradient: Gradient, slot: &Slot) -> Result<()> {
        match gradient {
            Gradient::Whole(gradient) => self.add_whole(gradient),
            Gradient::Nothing => Ok(()),
            Gradient::Part(region, gradient) => {
                // Parts wait until they outweigh the whole, so each costs only its own size.
                if self.pending > slot.shape.iter().product() {
                    self.flush(slot)?;
                }
                self.pending = self.pending.saturating_add(gradient.len());
                self.parts.push((region, gradient));
                Ok(())
            }
        }
    }

    fn add_whole(&mut self, gradient: Tensor) -> Result<()> {
        let wide = gradient.dtype().wide();
        match &mut self.whole {
            Some(sum) => **sum = sum.to_dtype(wide)?.add(gradient.to_dtype(wide)?)?,
            None => self.whole = Some(Box::new(gradient)),
        }
        Ok(())
    }

    fn flush(&mut self, slot: &Slot) -> Result<()> {
        self.pending = 0;
        if self.parts.is_empty() {
            return Ok(());
        }
        let parts = std::mem::take(&mut self.parts);
        self.add_whole(ops::assemble(&slot.shape, slot.dtype.wide(), parts)?)
    }

    /// The sum, if anything was added.
    pub fn finish(mut self, slot: &Slot) -> Result<Option<Tensor>> {
        self.flush(slot)?;
        self.whole.map(|sum| sum.to_dtype(slot.dtype)).transpose()
    }
}
