//! Changing the device.

use crate::op::{BackwardContext, ForwardContext, Planning, SaveContext, ShapeContext, hooks};
use crate::{Device, Op, Result, Tensor, bail};

impl Tensor {
    /// The tensor on `device`. Gradients come back the same way, and a broadcast view stays one.
    ///
    /// With its own device, the tensor itself is returned.
    ///
    /// # Errors
    /// If the memory there is full, or a device has failed.
    pub fn to_device(&self, device: &Device) -> Result<Self> {
        if self.device == *device {
            return Ok(self.clone());
        }
        Self::apply(Transfer { from: self.device.clone(), to: device.clone() }, &[self])
    }
}

struct Transfer {
    from: Device,
    to: Device,
}

impl Op for Transfer {
    hooks!(Planning);

    fn name(&self) -> &str {
        "to_device"
    }

    fn shapes(&self, cx: &mut ShapeContext<'_>) -> Result<()> {
        let [x] = cx.inputs()?;
        cx.output(x.shape(), x.dtype())
    }

    fn forward(&self, _: &mut ForwardContext<'_>) -> Result<()> {
        bail!(Unsupported, "", "there is no path from {} to {} here", self.from, self.to)
    }

    fn save(&self, _: &mut SaveContext<'_>) {}

    fn backward(&self, cx: &mut BackwardContext<'_>) -> Result<()> {
        cx.set_gradient(0, cx.cotangent(0)?.to_device(&self.from)?)
    }
}

impl Planning for Transfer {
    #[cfg(feature = "cuda")]
    fn evaluate(&self, inputs: &[&Tensor], _: bool) -> Result<Option<Vec<Tensor>>> {
        Ok(Some(vec![crate::cuda::transfer(&inputs[0].bare(), &self.to)?]))
    }

    fn options(&self) -> String {
        self.to.to_string()
    }

    fn destination(&self) -> Option<&Device> {
        Some(&self.to)
    }
}
