//! The k-best semiring. An element is a descending list of scores, ⊕ keeps the best of two lists, and ⊗
//! keeps the best sums of one score from each.

mod cpu;
#[cfg(feature = "cuda")]
mod cuda;

use dioid_tensor::internal::{Dims, ProductPlan};
use dioid_tensor::op::ForwardContext;
use dioid_tensor::{Axis, DType, Result, Tensor, bail, try_float};

use crate::op::{Product, ProductOp, Residual, Signature, Wanted};
use crate::rules::{Constant, Domain, Properties, Rules, sum_by_product};
use crate::wide;

/// The most components. Their pairs still leave room in a witness for thousands of terms.
const MOST: usize = 1 << 15;

#[derive(Clone, Copy)]
pub struct KMax(usize);

impl KMax {
    pub fn new(k: usize) -> Result<Self> {
        if !(1..=MOST).contains(&k) {
            let op = "Semiring::kmax";
            bail!(Value, op, "k is {k}, but the number of components must be from 1 to {MOST}");
        }
        Ok(Self(k))
    }
}

impl Rules for KMax {
    fn properties(&self) -> Properties<'_> {
        let (components, domain) = (Some(self.0), Some(Domain::Descending));
        Properties { name: "kmax", components, domain, ..Default::default() }
    }

    fn constant(&self, which: Constant, dtype: DType) -> Result<Tensor> {
        let mut scores = vec![f64::NEG_INFINITY; self.0];
        if which == Constant::One {
            scores[0] = 0.0;
        }
        Tensor::from_vec(scores, [self.0])?.to_dtype(dtype)
    }

    fn matmul(&self, plan: &ProductPlan) -> Result<Tensor> {
        ProductOp::new(*self).apply(plan)
    }

    fn sum(&self, x: &Tensor, axis: Axis) -> Result<Tensor> {
        sum_by_product(self, x, axis)
    }

    /// Each pair of elements is a product of two 1 by 1 matrices.
    fn mul(&self, a: &Tensor, b: &Tensor) -> Result<Tensor> {
        let batch = [self.0, a.len() / self.0, 1, 1];
        let plan = ProductPlan::new("mul", &a.reshape(batch)?, &b.reshape(batch)?, 1)?;
        self.matmul(&plan)?.reshape(a.shape())
    }

    fn read(&self, y: &Tensor) -> Result<Tensor> {
        y.permute((1..y.rank()).chain([0]).collect::<Dims>())?.contiguous()
    }
}

/// The residual tells what each score was made from, as `term · P + pair` for one of the `P`
/// [pairs](cpu::pairs) of components. It is -1 if the score is not finite.
impl Product for KMax {
    fn signature(&self) -> Signature {
        let names = ["kmax_matmul", "kmax_matmul_backward"];
        let residual = Residual::Witnesses(cpu::pairs(self.0).count());
        Signature { names, leading: 1, residual, ..Default::default() }
    }

    fn forward(&self, cx: &mut ForwardContext<'_>) -> Result<()> {
        let witnesses = cx.extra(0)?;
        try_float!(cx.input(0)?.dtype(), F => {
            wide::forward::<F, _>(cx, witnesses, &|both, y, out| cpu::product(self.0, both, y, out))
        })
    }

    fn gradients(&self, wanted: &Wanted, cx: &mut ForwardContext<'_>) -> Result<()> {
        try_float!(wanted.dtype, F => {
            wanted.run::<F, _>(cx, &|saved, out| cpu::gradients(self.0, saved, out))
        })
    }
}
