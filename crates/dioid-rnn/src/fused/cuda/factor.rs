//! What kernels write and products read.

use dioid_tensor::cuda::{self, address, address_or_null};
use dioid_tensor::{Result, Tensor};

/// A wide `[D, _, _]`, and in a 16-bit layer its rounded copy, which has the same layout.
#[derive(Clone)]
pub struct Factor {
    pub wide: Tensor,
    pub rounded: Option<Tensor>,
}

/// For what no product reads.
impl From<Tensor> for Factor {
    fn from(wide: Tensor) -> Self {
        Self { wide, rounded: None }
    }
}

impl Factor {
    /// What a product takes.
    pub fn operand(&self) -> &Tensor {
        self.rounded.as_ref().unwrap_or(&self.wide)
    }

    /// The same view of both.
    pub fn view(&self, f: impl Fn(&Tensor) -> Result<Tensor>) -> Result<Self> {
        Ok(Self { wide: f(&self.wide)?, rounded: self.rounded.as_ref().map(f).transpose()? })
    }

    /// The kernels' `Sums`.
    pub fn argument(&self) -> Result<[u64; 3]> {
        let rounded = address_or_null(self.rounded.as_ref())?;
        Ok([address(&self.wide)?, rounded, cuda::strides(&self.wide)[0] as u64])
    }
}
