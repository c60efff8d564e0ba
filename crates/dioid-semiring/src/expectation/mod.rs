//! Entropy, cross-entropy and KL.
//!
//! All three have `H = Σ p·c` with `c = h + λ·log p - μ·log q`. Up to a constant for each result, `c`
//! is a value `α` of the left factor plus a value `β` of the right one. So with `x` and `y` the shifted
//! exponentials and `S = x y`, its mean is `D = ((x ∘ α) y + x (y ∘ β)) / S`: two more real products.
//! Results for which those cannot be trusted are recomputed term by term, as in the log semiring.
//!
//! The gradient needs `c - H`. Late in a long scan both are huge, and the rounding error of `H` would
//! enter every step's gradient whole. So `α` and `β` are taken relative to a *baseline*: the `h` of each
//! line's likeliest entry.

mod backward;
mod exact;
mod forward;
mod sides;

use dioid_cpu::contract::{Widened, for_products};
use dioid_cpu::matrix::MatRef;
#[cfg(feature = "cuda")]
use dioid_tensor::cuda;
use dioid_tensor::internal::{
    BatchContext, Batched, FloatElement, Matrices, Operands, Planning, ProductPlan, by_item, hooks,
    write_wide,
};
use dioid_tensor::op::{BackwardContext, ForwardContext, SaveContext, ShapeContext};
use dioid_tensor::{DType, Element, Op, Result, Tensor, try_float};

use self::sides::Item;
use crate::gradients::{self, Backward, Wanted};
use crate::memory::Sizes;
use crate::outputs::Planes;
use crate::rules::{Constant, Rules, absorbing_sum};

#[derive(Clone, Copy, PartialEq)]
pub enum Expectation {
    Entropy,
    CrossEntropy,
    Kl,
}

impl Expectation {
    fn count(self) -> usize {
        self.scores() + 1
    }

    fn has_q(self) -> bool {
        self != Self::Entropy
    }

    /// `λ`, the weight of `log p` in `c`.
    fn own_weight(self) -> f64 {
        [-1.0, 0.0, 1.0][self as usize]
    }

    /// Components `x`, `u` and `h` of one item. Entropy has no `u`, and gets `x` again.
    fn item<'a, T: Element>(self, all: &Matrices<'a, T>, item: usize) -> [MatRef<'a, T>; 3] {
        let batch = all.count() / self.count();
        [0, self.count() - 2, self.count() - 1].map(|component| all.get(component * batch + item))
    }
}

impl Rules for Expectation {
    fn name(&self) -> &str {
        ["entropy", "cross_entropy", "kl"][*self as usize]
    }

    fn components(&self) -> Option<usize> {
        Some(self.count())
    }

    fn scores(&self) -> usize {
        1 + usize::from(self.has_q())
    }

    fn constant(&self, which: Constant, dtype: DType) -> Result<Tensor> {
        let mut parts =
            vec![if which == Constant::Zero { f64::NEG_INFINITY } else { 0.0 }; self.scores()];
        parts.push(0.0);
        Tensor::from_vec(parts, [self.count()])?.to_dtype(dtype)
    }

    fn matmul(&self, plan: &ProductPlan) -> Result<Tensor> {
        Tensor::apply(ExpectationProduct(*self), &[&plan.lhs, &plan.rhs])
    }

    fn mul(&self, a: &Tensor, b: &Tensor) -> Result<Tensor> {
        let scores = absorbing_sum(
            &a.slice(0, ..self.scores())?,
            &b.slice(0, ..self.scores())?,
            f64::NEG_INFINITY,
        )?;
        let h = (a.slice(0, self.scores()..)? + b.slice(0, self.scores()..))?;
        Tensor::concat(&[scores, h.is_finite()?.select(&h, h.detach())?], 0)
    }

    fn read(&self, y: &Tensor) -> Result<Tensor> {
        y.index(0, self.scores())
    }

    /// Where `x` is -inf, `h` means nothing; where only `u` is, `H` is +inf. A sum of one term
    /// applies both rules.
    fn canonical(&self, y: &Tensor) -> Result<Tensor> {
        self.sum(&y.unsqueeze(1)?, 1.into())
    }

    fn is_logarithmic(&self) -> bool {
        true
    }

    fn scratch(&self, sizes: &Sizes) -> (f64, f64) {
        let [a, b, y] = sizes.elements();
        (if sizes.backward { 4.0 * a + 5.0 * b + 8.0 * y } else { 3.0 * (a + b + y) }, 0.0)
    }
}

/// The extra output has the result's shape. It holds the shifted sums of `x` and of `u`, as the log
/// product saves them, and then `D` less the baselines: NaN where `H` was recomputed, and +inf where it passes no gradient.
struct ExpectationProduct(Expectation);

impl Op for ExpectationProduct {
    hooks!(Planning, CudaOp);

    fn name(&self) -> &str {
        ["entropy_matmul", "cross_entropy_matmul", "kl_matmul"][self.0 as usize]
    }

    fn shapes(&self, cx: &mut ShapeContext<'_>) -> Result<()> {
        crate::log::declare(cx)
    }

    fn forward(&self, cx: &mut ForwardContext<'_>) -> Result<()> {
        let dtype = cx.input(0)?.dtype();
        try_float!(dtype, F => self.run::<F>(cx))
    }

    fn save(&self, cx: &mut SaveContext<'_>) {
        cx.keep_inputs();
    }

    fn backward(&self, cx: &mut BackwardContext<'_>) -> Result<()> {
        let inputs = [cx.input(0)?, cx.input(1)?, cx.cotangent(0)?, cx.extra(0)?];
        gradients::backward(cx, &inputs, ExpectationGradient(self.0))
    }
}

impl Planning for ExpectationProduct {
    fn batch(&self, cx: &BatchContext<'_>) -> Batched {
        crate::batch::product(cx, 1, Self(self.0))
    }
}

#[cfg(feature = "cuda")]
impl cuda::CudaOp for ExpectationProduct {
    fn forward(&self, cx: &mut cuda::Context<'_>) -> Result<()> {
        crate::cuda::expectation::product(self.0.own_weight(), cx)
    }
}

/// The size of a product that does as much work.
fn effort([m, k, n]: [usize; 3]) -> [usize; 3] {
    [m, k.max(64).saturating_mul(4), n]
}

impl ExpectationProduct {
    fn run<F: FloatElement>(&self, cx: &mut ForwardContext<'_>) -> Result<()> {
        let (kind, Operands { lhs, rhs, count, size: size @ [m, _, n] }) =
            (self.0, Operands::<F>::new(cx)?);
        let saved =
            cx.extra::<F::Wide>(0)?.map(|saved| Planes::new(by_item(saved, count), kind.count()));
        write_wide(cx.output::<F>(0)?, |y| {
            let out = (Planes::new(by_item(y, count), kind.count()), saved);
            Ok(for_products(
                count / kind.count(),
                effort(size),
                out,
                |items, (mut y, mut saved), threads| {
                    items.enumerate().try_for_each(|(slot, item)| {
                        let (a, b) = (
                            kind.item(&lhs, item).map(Widened),
                            kind.item(&rhs, item).map(Widened),
                        );
                        Item::new(kind, &a, &b, threads)?.forward(
                            y.item(slot, m, n),
                            saved.as_mut().map(|all| all.item(slot, m, n)),
                        )
                    })
                },
            )?)
        })
    }
}

/// Takes the operands, the cotangent and the extra output.
#[derive(Clone, Copy)]
struct ExpectationGradient(Expectation);

impl Backward for ExpectationGradient {
    const NAME: &str = "expectation_matmul_backward";
    const LEADING: usize = 1;

    fn run<F: FloatElement>(&self, wanted: &Wanted, cx: &mut ForwardContext<'_>) -> Result<()> {
        let (kind, Operands { lhs, rhs, count, size: size @ [m, k, n] }) =
            (self.0, Operands::<F>::new(cx)?);
        let (g, saved) =
            (Matrices::<F>::new(cx.input(2)?)?, Matrices::<F::Wide>::new(cx.input(3)?)?);
        wanted.write::<F>(cx, count, |(da, db)| {
            let out = [
                da.map(|da| Planes::new(da, kind.count())),
                db.map(|db| Planes::new(db, kind.count())),
            ];
            Ok(for_products(
                count / kind.count(),
                effort(size),
                out,
                |items, [mut da, mut db], threads| {
                    items.enumerate().try_for_each(|(slot, item)| {
                        let [a, b, g] =
                            [&lhs, &rhs, &g].map(|all| kind.item(all, item).map(Widened));
                        let out = [
                            da.as_mut().map(|da| da.item(slot, m, k)),
                            db.as_mut().map(|db| db.item(slot, k, n)),
                        ];
                        Item::new(kind, &a, &b, threads)?.backward(&g, kind.item(&saved, item), out)
                    })
                },
            )?)
        })
    }

    #[cfg(feature = "cuda")]
    fn cuda(&self, inputs: &[Tensor], _: usize, sides: &[usize]) -> Result<Vec<Tensor>> {
        crate::cuda::expectation::gradients(self.0.own_weight(), inputs, sides)
    }
}
