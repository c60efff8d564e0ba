//! The expectation semirings: entropy, cross-entropy and KL.
//!
//! An element is `(x, u, h)`, or `(x, h)` for entropy. ⊗ adds components. With `p` and `q` the softmaxes
//! of the terms' `x` and `u`, ⊕ gives their log sums `X` and `U`, and the mean of a *cost* `c`:
//!
//! ```text
//! H = Σ p·c,  where c = h + λ·log p - μ·log q
//! ```
//!
//! Up to a constant for each result, `c` is a value `α` of the left factor plus a value `β` of the right
//! one. So with `x` and `y` the shifted exponentials and `S = x y`, its mean takes two more real products:
//!
//! ```text
//! D = ((x ∘ α) y + x (y ∘ β)) / S
//! ```
//!
//! Results for which those cannot be trusted are recomputed term by term, as in the log semiring.
//!
//! The gradient needs `c - H`. Late in a long scan both are huge, and the rounding error of `H` would
//! enter every step's gradient whole. So `α` and `β` are taken relative to a *baseline*, which is the `h`
//! of each line's likeliest entry.

mod cpu;
#[cfg(feature = "cuda")]
mod cuda;
pub mod kind;

use dioid_tensor::internal::ProductPlan;
use dioid_tensor::op::ForwardContext;
use dioid_tensor::{Axis, DType, Result, Tensor, try_float};

use self::kind::Expectation;
use crate::op::{Product, ProductOp, Residual, Signature, Wanted};
use crate::rules::{Constant, Properties, Rules, Sizes, absorbing_sum, sum_by_product};
use crate::wide;

impl Rules for Expectation {
    fn properties(&self) -> Properties<'_> {
        Properties {
            name: ["entropy", "cross_entropy", "kl", "mean"][*self as usize],
            components: Some(self.count()),
            lifts_pairs: self.has_q(),
            is_logarithmic: true,
            ..Default::default()
        }
    }

    fn constant(&self, which: Constant, dtype: DType) -> Result<Tensor> {
        let mut parts = vec![0.0; self.count()];
        if which == Constant::Zero {
            parts[..self.count() - 1].fill(f64::NEG_INFINITY);
        }
        Tensor::from_vec(parts, [self.count()])?.to_dtype(dtype)
    }

    fn matmul(&self, plan: &ProductPlan) -> Result<Tensor> {
        ProductOp::new(*self).apply(plan)
    }

    fn sum(&self, x: &Tensor, axis: Axis) -> Result<Tensor> {
        sum_by_product(self, x, axis)
    }

    fn mul(&self, a: &Tensor, b: &Tensor) -> Result<Tensor> {
        let last = self.count() - 1;
        let scores = absorbing_sum(&a.slice(0, ..last)?, &b.slice(0, ..last)?, f64::NEG_INFINITY)?;
        let h = (a.slice(0, last..)? + b.slice(0, last..))?;
        Tensor::concat(&[scores, h.is_finite()?.select(&h, h.detach())?], 0)
    }

    fn read(&self, y: &Tensor) -> Result<Tensor> {
        y.index(0, self.count() - 1)
    }

    /// Where `x` is -inf, `h` means nothing; where only `u` is, `H` is +inf. A sum of one term
    /// applies both rules.
    fn canonical(&self, y: &Tensor) -> Result<Tensor> {
        self.sum(&y.unsqueeze(1)?, 1.into())
    }

    fn scratch(&self, sizes: &Sizes) -> (f64, f64) {
        let [a, b, y] = sizes.elements();
        (if sizes.backward { 4.0 * a + 5.0 * b + 8.0 * y } else { 3.0 * (a + b + y) }, 0.0)
    }
}

/// The residual has the result's shape. It holds the shifted sums of `x` and of `u`, as the log product
/// saves them, and then `D` less the baselines. That is NaN where `H` was recomputed, and +inf where `H`
/// passes no gradient.
impl Product for Expectation {
    fn signature(&self) -> Signature {
        let name = ["entropy_matmul", "cross_entropy_matmul", "kl_matmul", "log_matmul_tangent"]
            [*self as usize];
        let names = [name, "expectation_matmul_backward"];
        let residual = Residual::Sums;
        Signature { names, leading: 1, residual, keeps_operands: true, ..Default::default() }
    }

    fn forward(&self, cx: &mut ForwardContext<'_>) -> Result<()> {
        try_float!(cx.input(0)?.dtype(), F => {
            let saved = cx.extra(0)?;
            wide::forward::<F, _>(cx, saved, &|both, y, saved| cpu::product(*self, both, y, saved))
        })
    }

    fn gradients(&self, wanted: &Wanted, cx: &mut ForwardContext<'_>) -> Result<()> {
        try_float!(wanted.dtype, F => {
            wanted.run::<F, _>(cx, &|saved, out| cpu::gradients(*self, saved, out))
        })
    }
}
