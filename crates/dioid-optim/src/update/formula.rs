//! What an algorithm tells the fused update.

use dioid_cpu::simd::{Isa, Real, Vector};
#[cfg(feature = "cuda")]
use dioid_tensor::cuda::Arguments;

use super::rounding::Dither;

/// One step's elementwise formula, for an algorithm that keeps `N` moments of each parameter.
pub trait Formula<const N: usize>: Copy + Send + Sync + 'static {
    /// The operation's name, and its kernel's on a device.
    const NAME: &'static str;

    /// The next parameter `p` and moments, for the gradient `g`. Implementations are `#[inline(always)]`.
    fn next<T: Real, S: Isa>(
        self,
        p: Vector<T, S>,
        g: Vector<T, S>,
        moments: [Vector<T, S>; N],
    ) -> (Vector<T, S>, [Vector<T, S>; N]);

    /// The fields of that kernel's struct of coefficients.
    #[cfg(feature = "cuda")]
    fn coefficients(self) -> Arguments;
}

/// Takes a parameter, its gradient and its moments, and gives the next parameter and moments.
pub struct Update<R, const N: usize> {
    pub formula: R,
    pub dither: Dither,
}
