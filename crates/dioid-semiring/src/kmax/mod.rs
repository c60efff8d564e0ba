//! The k best scores.

mod kernel;

use dioid_cpu::contract::for_products;
use dioid_cpu::simd::Level;
#[cfg(feature = "cuda")]
use dioid_tensor::cuda;
use dioid_tensor::internal::{
    BatchContext, Batched, Dims, FloatElement, Matrices, Operands, Planning, ProductPlan, by_item,
    hooks, write_wide,
};
use dioid_tensor::op::{BackwardContext, ForwardContext, SaveContext, ShapeContext};
use dioid_tensor::{DType, Op, Result, Tensor, bail, try_float};

use crate::gradients::{self, Backward, Wanted};
use crate::guard::Domain;
use crate::outputs::{Planes, check_witnesses};
use crate::rules::{Constant, Rules};

/// Its pairs of components still leave room in a witness for thousands of terms.
const MOST: usize = 1 << 15;

#[derive(Clone, Copy)]
pub struct KMax(usize);

impl KMax {
    pub fn new(k: usize) -> Result<Self> {
        if !(1..=MOST).contains(&k) {
            bail!(
                Value,
                "Semiring::kmax",
                "k is {k}, but the number of components must be from 1 to {MOST}"
            );
        }
        Ok(Self(k))
    }

    /// The pairs of components `(p, q)` whose sum can be among the best, in order.
    fn pairs(self) -> impl Iterator<Item = (usize, usize)> {
        (0..self.0).flat_map(move |p| (0..self.0 / (p + 1)).map(move |q| (p, q)))
    }
}

impl Rules for KMax {
    fn name(&self) -> &str {
        "kmax"
    }

    fn components(&self) -> Option<usize> {
        Some(self.0)
    }

    fn domain(&self) -> Option<Domain> {
        Some(Domain::Descending)
    }

    fn constant(&self, which: Constant, dtype: DType) -> Result<Tensor> {
        let mut scores = vec![f64::NEG_INFINITY; self.0];
        if which == Constant::One {
            scores[0] = 0.0;
        }
        Tensor::from_vec(scores, [self.0])?.to_dtype(dtype)
    }

    fn matmul(&self, plan: &ProductPlan) -> Result<Tensor> {
        Tensor::apply(*self, &[&plan.lhs, &plan.rhs])
    }

    fn read(&self, y: &Tensor) -> Result<Tensor> {
        y.permute((1..y.rank()).chain([0]).collect::<Dims>())?.contiguous()
    }
}

/// The extra output tells what each score was made from, as `term · P + pair` for one of the `P`
/// pairs of components, or is -1 if the score is not finite.
impl Op for KMax {
    hooks!(Planning, CudaOp);

    fn name(&self) -> &str {
        "kmax_matmul"
    }

    fn shapes(&self, cx: &mut ShapeContext<'_>) -> Result<()> {
        let [a, b] = cx.inputs()?;
        let shape = ProductPlan::folded_shape(a.shape(), b.shape());
        check_witnesses(a.shape(), &shape, self.pairs().count())?;
        cx.output(&shape, a.dtype())?;
        cx.extra(&shape, DType::I32)
    }

    fn forward(&self, cx: &mut ForwardContext<'_>) -> Result<()> {
        let dtype = cx.input(0)?.dtype();
        try_float!(dtype, F => self.product::<F>(cx))
    }

    fn save(&self, _: &mut SaveContext<'_>) {}

    fn backward(&self, cx: &mut BackwardContext<'_>) -> Result<()> {
        gradients::backward(cx, &[cx.cotangent(0)?, cx.extra(0)?], KMaxGradient)
    }
}

impl Planning for KMax {
    fn batch(&self, cx: &BatchContext<'_>) -> Batched {
        crate::batch::product(cx, 1, *self)
    }
}

#[cfg(feature = "cuda")]
impl cuda::CudaOp for KMax {
    fn forward(&self, cx: &mut cuda::Context<'_>) -> Result<()> {
        crate::cuda::winners::kmax(self.pairs().count(), cx)
    }
}

type Outputs<'a, T> = (Planes<'a, T>, Option<Planes<'a, i32>>);

impl KMax {
    fn product<F: FloatElement>(self, cx: &mut ForwardContext<'_>) -> Result<()> {
        let Operands { lhs, rhs, count, size: [m, k, n] } = Operands::<F>::new(cx)?;
        let (components, batch, level) = (self.0, count / self.0, Level::current());
        let witnesses = cx.extra::<i32>(0)?.map(|out| Planes::new(by_item(out, count), components));
        write_wide(cx.output::<F>(0)?, |y| {
            let (out, size) = (
                (Planes::new(by_item(y, count), components), witnesses),
                [m, k.saturating_mul(4 * components), n],
            );
            Ok(for_products(batch, size, out, |items, (mut y, mut witnesses), threads| {
                if items.is_empty() {
                    return Ok(());
                }
                let mut packed = kernel::Factors::new(level, components, [m, k, n])?;
                items.enumerate().try_for_each(|(slot, item)| {
                    packed.poison.fill(Default::default());
                    for component in 0..components {
                        packed.take::<F>(
                            component,
                            lhs.get(component * batch + item),
                            rhs.get(component * batch + item),
                        )?;
                    }
                    packed.product(
                        (y.item(slot, m, n), witnesses.as_mut().map(|all| all.item(slot, m, n))),
                        threads,
                    )
                })
            })?)
        })
    }
}

/// Takes the cotangent and the witnesses.
#[derive(Clone, Copy)]
struct KMaxGradient;

impl Backward for KMaxGradient {
    const NAME: &str = "kmax_matmul_backward";
    const LEADING: usize = 1;

    fn run<F: FloatElement>(&self, wanted: &Wanted, cx: &mut ForwardContext<'_>) -> Result<()> {
        let (g, witnesses) =
            (Matrices::<F>::new(cx.input(0)?)?, Matrices::<i32>::new(cx.input(1)?)?);
        let (components, [m, k, n]) = (cx.input(0)?.shape()[0], wanted.size());
        let (batch, pairs) = (g.count() / components, Vec::from_iter(KMax(components).pairs()));
        wanted.write::<F>(cx, g.count(), |(da, db)| {
            let out = (
                da.map(|da| Planes::new(da, components)),
                db.map(|db| Planes::new(db, components)),
            );
            Ok(for_products(batch, [m, 64 * components, n], out, |items, (mut da, mut db), _| {
                for ((slot, item), rank) in
                    items.enumerate().flat_map(|item| (0..components).map(move |rank| (item, rank)))
                {
                    let (g, witnesses) =
                        (g.get(rank * batch + item), witnesses.get(rank * batch + item));
                    for (i, j) in (0..m).flat_map(|i| (0..n).map(move |j| (i, j))) {
                        let Ok(source) = usize::try_from(witnesses.get(i, j)) else { continue };
                        let (term, (p, q)) = (source / pairs.len(), pairs[source % pairs.len()]);
                        da.iter_mut()
                            .for_each(|da| da.0[p].row(slot)[i * k + term] += g.get(i, j).widen());
                        db.iter_mut()
                            .for_each(|db| db.0[q].row(slot)[term * n + j] += g.get(i, j).widen());
                    }
                }
                Ok(())
            })?)
        })
    }

    #[cfg(feature = "cuda")]
    fn cuda(&self, inputs: &[Tensor], terms: usize, sides: &[usize]) -> Result<Vec<Tensor>> {
        let pairs = KMax(inputs[0].shape()[0]).pairs().count();
        crate::cuda::winners::gradients(
            crate::selective::Selective::MaxPlus,
            Some(pairs),
            inputs,
            terms,
            sides,
        )
    }
}
