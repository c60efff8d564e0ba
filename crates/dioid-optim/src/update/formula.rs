//! What an algorithm tells the fused update.

use dioid_cpu::simd::{Isa, Real, Vector};
#[cfg(feature = "cuda")]
use dioid_tensor::{Result, Tensor};

use super::rounding::Dither;

/// One step's elementwise formula, for an algorithm that keeps `N` moments of each parameter.
pub trait Formula<const N: usize>: Copy + Send + Sync + 'static {
    /// The operation's name.
    const NAME: &'static str;

    /// The next parameter `p` and moments, for the gradient `g`. Implementations are `#[inline(always)]`.
    fn next<T: Real, S: Isa>(
        self,
        p: Vector<T, S>,
        g: Vector<T, S>,
        moments: [Vector<T, S>; N],
    ) -> (Vector<T, S>, [Vector<T, S>; N]);

    /// The same by basic operations on wide tensors, for a device: the parameter, then the moments.
    #[cfg(feature = "cuda")]
    fn of_tensors(self, p: Tensor, g: Tensor, moments: &[Tensor]) -> Result<Vec<Tensor>>;
}

/// Takes a parameter, its gradient and its moments, and gives the next parameter and moments.
pub struct Update<R, const N: usize> {
    pub formula: R,
    pub dither: Dither,
}
