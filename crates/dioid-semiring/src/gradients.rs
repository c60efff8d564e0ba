//! The pair of gradients of a product, in any semiring.

use dioid_cpu::matrix::MatMut;
#[cfg(feature = "cuda")]
use dioid_tensor::cuda;
use dioid_tensor::internal::{
    BatchContext, Batched, Dims, FloatElement, Planning, by_item, hooks, write_wide,
};
use dioid_tensor::op::{BackwardContext, ForwardContext, SaveContext, ShapeContext};
use dioid_tensor::{DType, Element, Op, Result, Tensor, try_float};

use crate::batch::moved;

/// Which operands of a product need a gradient. The op that computes them has one output for each.
#[derive(Clone)]
pub struct Wanted {
    operands: [bool; 2],
    shapes: [Dims; 2],
    dtype: DType,
}

/// The buffers of the wanted gradients.
pub type Gradients<'a, T> = (Option<MatMut<'a, T>>, Option<MatMut<'a, T>>);

impl Wanted {
    /// Applies the gradient op to `inputs`, and sets its results.
    pub fn backward<O: Op>(
        cx: &mut BackwardContext<'_>,
        inputs: &[Tensor],
        op: impl FnOnce(Self) -> O,
    ) -> Result<()> {
        let operands = [cx.wants(0), cx.wants(1)];
        let shapes = [cx.input_shape(0)?, cx.input_shape(1)?].map(Dims::from_slice);
        let op = op(Self { operands, shapes, dtype: cx.input_dtype(0)? });
        let gradients = Tensor::apply_many(op, &inputs.iter().collect::<Vec<_>>())?;
        let wanted = (0..2).filter(|&operand| operands[operand]);
        wanted.zip(gradients).try_for_each(|(operand, gradient)| cx.set_gradient(operand, gradient))
    }

    /// The gradient op's rule for a loop: the steps become a batch axis, after `leading` others.
    pub fn batch<O: Op>(
        &self,
        cx: &BatchContext<'_>,
        leading: usize,
        op: impl FnOnce(Self) -> O,
    ) -> Batched {
        let mut wanted = self.clone();
        wanted.shapes.iter_mut().for_each(|shape| shape.insert(leading, cx.steps));
        let inputs = moved((0..cx.inputs.len()).map(|input| cx.stacked(input)), 0, leading)?;
        moved(cx.apply(op(wanted), &inputs)?.into_iter().flatten().map(Ok), leading, 0).map(Some)
    }

    /// The product's `[m, k, n]`.
    pub fn size(&self) -> [usize; 3] {
        let [a, b] = &self.shapes;
        [a[a.len() - 2], a[a.len() - 1], b[b.len() - 1]]
    }

    pub fn declare(&self, cx: &mut ShapeContext<'_>) -> Result<()> {
        let mut wanted = self.shapes.iter().zip(self.operands).filter(|(_, wanted)| *wanted);
        wanted.try_for_each(|(shape, _)| cx.output(shape, self.dtype))
    }

    /// Both gradients as zeros; one that is not wanted is empty.
    pub fn buffers<'a, T: Element>(&self, cx: &mut ForwardContext<'a>) -> Result<[&'a mut [T]; 2]> {
        let [lhs, rhs] = self.operands;
        let da = if lhs { cx.zeroed_output(0)? } else { &mut [][..] };
        Ok([da, if rhs { cx.zeroed_output(usize::from(lhs))? } else { &mut [] }])
    }

    /// Lets `f` add to the gradients, which start as zeros of the wide type with one row for each
    /// of `count` products, and then rounds them.
    pub fn write<F: FloatElement>(
        &self,
        cx: &mut ForwardContext<'_>,
        count: usize,
        f: impl FnOnce(Gradients<'_, F::Wide>) -> Result<()>,
    ) -> Result<()> {
        let [lhs, rhs] = self.operands;
        let [da, db] = self.buffers::<F>(cx)?;
        write_wide(da, |da| {
            write_wide(db, |db| {
                if F::DTYPE != F::DTYPE.wide() {
                    da.fill(Default::default());
                    db.fill(Default::default());
                }
                f((lhs.then(|| by_item(da, count)), rhs.then(|| by_item(db, count))))
            })
        })
    }
}

/// The kernel of a built-in product's gradient.
pub trait Backward: Copy + Send + Sync + 'static {
    const NAME: &str;
    /// The axes before the batch.
    const LEADING: usize = 0;

    /// Writes the wanted gradients, of the operands' type `F`.
    fn run<F: FloatElement>(&self, wanted: &Wanted, cx: &mut ForwardContext<'_>) -> Result<()>;

    /// The same on a device, for the operands in `sides`. No size is 0.
    #[cfg(feature = "cuda")]
    fn cuda(&self, inputs: &[Tensor], terms: usize, sides: &[usize]) -> Result<Vec<Tensor>>;
}

/// Runs `kernel` on `inputs` as an operation, and sets the gradients that it gives.
pub fn backward(
    cx: &mut BackwardContext<'_>,
    inputs: &[Tensor],
    kernel: impl Backward,
) -> Result<()> {
    Wanted::backward(cx, inputs, |wanted| GradientOp { kernel, wanted })
}

struct GradientOp<K> {
    kernel: K,
    wanted: Wanted,
}

impl<K: Backward> Op for GradientOp<K> {
    hooks!(Planning, CudaOp);

    fn name(&self) -> &str {
        K::NAME
    }

    fn shapes(&self, cx: &mut ShapeContext<'_>) -> Result<()> {
        self.wanted.declare(cx)
    }

    fn forward(&self, cx: &mut ForwardContext<'_>) -> Result<()> {
        let dtype = self.wanted.dtype;
        try_float!(dtype, F => self.kernel.run::<F>(&self.wanted, cx))
    }

    fn save(&self, _: &mut SaveContext<'_>) {}
}

impl<K: Backward> Planning for GradientOp<K> {
    fn batch(&self, cx: &BatchContext<'_>) -> Batched {
        self.wanted.batch(cx, K::LEADING, |wanted| Self { kernel: self.kernel, wanted })
    }
}

#[cfg(feature = "cuda")]
impl<K: Backward> cuda::CudaOp for GradientOp<K> {
    fn forward(&self, cx: &mut cuda::Context<'_>) -> Result<()> {
        if self.wanted.size().contains(&0) {
            return (0..cx.declared().len())
                .try_for_each(|output| cx.zeroed_output(output).map(drop));
        }
        let sides: Vec<_> = (0..2).filter(|&side| self.wanted.operands[side]).collect();
        cx.set_outputs(self.kernel.cuda(cx.all_inputs(), self.wanted.size()[1], &sides)?)
    }
}

/// One product's part of the gradients.
pub fn gradients_of<'a, T: Copy>(
    all: &'a mut Gradients<'_, T>,
    slot: usize,
    [m, k, n]: [usize; 3],
) -> Gradients<'a, T> {
    (all.0.as_mut().map(|da| da.item(slot, m, k)), all.1.as_mut().map(|db| db.item(slot, k, n)))
}
