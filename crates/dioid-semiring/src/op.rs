//! The two operations that every semiring's product is made of: the product, and its gradient.
//!
//! They declare the shapes, save what the backward pass reads, and tell loops how to batch their steps.
//! The arithmetic comes from the semiring's [`Product`].

use std::sync::Arc;

use dioid_cpu::matrix::MatMut;
use dioid_cpu::memory;
use dioid_tensor::internal::{
    BatchContext, Batched, Dims, FloatElement, Matrices, Planning, PreparedForward, ProductPlan,
    apply_shared, by_item, hooks, move_axis, write_wide,
};
use dioid_tensor::op::{BackwardContext, ForwardContext, Input, SaveContext, ShapeContext};
use dioid_tensor::{DType, Element, Op, Result, Tensor, bail};

use crate::wide::{Batch, WideOperands};

/// The kernels of a semiring's product.
pub trait Product: DeviceProduct + Send + Sync {
    fn signature(&self) -> Signature;

    /// Writes the outputs on the CPU.
    fn forward(&self, cx: &mut ForwardContext<'_>) -> Result<()>;

    /// Writes the wanted gradients on the CPU. The inputs are the cotangent, the residual if there is
    /// one, and the operands if they are kept.
    fn gradients(&self, _wanted: &Wanted, _cx: &mut ForwardContext<'_>) -> Result<()> {
        bail!(Gradient, "", "has no gradient")
    }

    /// Sets the gradients of the inputs of [`gradients`](Self::gradients), if the signature says that it can.
    fn second_derivatives(&self, _wanted: &Wanted, _cx: &mut BackwardContext<'_>) -> Result<()> {
        bail!(Gradient, "", "has no gradient rule; detach its inputs if none should pass")
    }

    /// A faster [`forward`](Self::forward), or with `wanted` [`gradients`](Self::gradients), as in [`Planning::prepare`].
    fn step(
        &self,
        _wanted: Option<&Wanted>,
        _inputs: &[Input<'_>],
    ) -> Result<Option<PreparedForward>> {
        Ok(None)
    }
}

/// The same kernels on a device.
pub trait DeviceProduct {
    #[cfg(feature = "cuda")]
    fn forward_on(&self, cx: &mut dioid_tensor::cuda::Context<'_>) -> Result<()> {
        Err(cx.no_path())
    }

    /// The gradient of each wanted operand. No size is 0.
    #[cfg(feature = "cuda")]
    fn gradients_on(
        &self,
        _: &Wanted,
        cx: &dioid_tensor::cuda::Context<'_>,
    ) -> Result<Vec<Tensor>> {
        Err(cx.no_path())
    }
}

#[cfg(not(feature = "cuda"))]
impl<T> DeviceProduct for T {}

/// What the operations need to know of a [`Product`].
#[derive(Clone, Copy, Default)]
pub struct Signature {
    /// The names of the product's operation and of the gradient's.
    pub names: [&'static str; 2],
    /// The number of axes before the batch.
    pub leading: usize,
    /// Whether a second output holds the witnesses, as i64.
    pub argmax: bool,
    pub residual: Residual,
    /// Whether the gradient reads the operands.
    pub keeps_operands: bool,
    pub has_second_derivatives: bool,
}

/// What a product saves of each result for its backward pass.
#[derive(Clone, Copy, Default, PartialEq)]
pub enum Residual {
    #[default]
    Nothing,
    /// A float of the wide type.
    Sums,
    /// An i32, which takes this many values for each term.
    Witnesses(usize),
}

/// Takes two operands whose batch axes are equal.
#[derive(Clone)]
pub struct ProductOp {
    pub kernels: Arc<dyn Product>,
    signature: Signature,
}

impl ProductOp {
    pub fn new(kernels: impl Product + 'static) -> Self {
        Self { signature: kernels.signature(), kernels: Arc::new(kernels) }
    }

    pub fn apply(self, plan: &ProductPlan) -> Result<Tensor> {
        Tensor::apply(self, &[&plan.lhs, &plan.rhs])
    }

    /// The gradients of some `operands` of these `shapes`, from the `inputs` of [`Product::gradients`].
    pub fn gradients(
        &self,
        operands: [bool; 2],
        shapes: [&[usize]; 2],
        inputs: &[Tensor],
    ) -> Result<Vec<Tensor>> {
        let wanted =
            Wanted { operands, shapes: shapes.map(Dims::from_slice), dtype: inputs[0].dtype() };
        Tensor::apply_many(GradientOp { product: self.clone(), wanted }, &Vec::from_iter(inputs))
    }

    /// Sets the operands' gradients, given what the forward pass left for them.
    pub fn backward_from(
        &self,
        residual: Option<Tensor>,
        cx: &mut BackwardContext<'_>,
    ) -> Result<()> {
        let mut inputs = Vec::from_iter([cx.cotangent(0)?].into_iter().chain(residual));
        if self.signature.keeps_operands {
            inputs.extend([cx.input(0)?, cx.input(1)?]);
        }
        let operands = [cx.wants(0), cx.wants(1)];
        let shapes = [cx.input_shape(0)?, cx.input_shape(1)?];
        let gradients = self.gradients(operands, shapes, &inputs)?;
        let sides = (0..2).filter(|&side| operands[side]);
        sides.zip(gradients).try_for_each(|(side, gradient)| cx.set_gradient(side, gradient))
    }
}

/// Declares the result of a product, and checks that an i32 can hold any of its witnesses.
pub fn declare_result(cx: &mut ShapeContext<'_>, residual: Residual) -> Result<Dims> {
    let (a, b) = (cx.input(0)?, cx.input(1)?);
    let shape = ProductPlan::folded_shape(a.shape(), b.shape());
    if let Residual::Witnesses(per_term) = residual {
        let (k, limit) = (a.shape()[a.shape().len() - 1], i32::MAX as usize / per_term);
        if k > limit && !shape.contains(&0) {
            bail!(Shape, "", "the inner size {k} is above the limit of {limit}");
        }
    }
    cx.output(&shape, a.dtype()).map(|()| shape)
}

impl Op for ProductOp {
    hooks!(Planning, CudaOp);

    fn name(&self) -> &str {
        self.signature.names[0]
    }

    fn shapes(&self, cx: &mut ShapeContext<'_>) -> Result<()> {
        let shape = declare_result(cx, self.signature.residual)?;
        if self.signature.argmax {
            cx.output(&shape, DType::I64)?;
        }
        match self.signature.residual {
            Residual::Nothing => Ok(()),
            Residual::Sums => cx.extra(&shape, cx.input(0)?.dtype().wide()),
            Residual::Witnesses(_) => cx.extra(&shape, DType::I32),
        }
    }

    fn forward(&self, cx: &mut ForwardContext<'_>) -> Result<()> {
        self.kernels.forward(cx)
    }

    fn save(&self, cx: &mut SaveContext<'_>) {
        if self.signature.keeps_operands {
            cx.keep_inputs();
        }
    }

    fn backward(&self, cx: &mut BackwardContext<'_>) -> Result<()> {
        let has_residual = self.signature.residual != Residual::Nothing;
        self.backward_from(has_residual.then(|| cx.extra(0)).transpose()?, cx)
    }
}

impl Planning for ProductOp {
    /// The steps become a batch axis. So they join the rows or the columns if the other operand is the
    /// same at every step.
    fn batch(&self, cx: &BatchContext<'_>) -> Batched {
        let leading = self.signature.leading;
        let operand = |input: usize| match cx.varies[input] {
            true => move_axis(&cx.inputs[input], 0, leading),
            false => Ok(cx.inputs[input].clone()),
        };
        let plan = ProductPlan::new(self.name(), &operand(0)?, &operand(1)?, leading)?;
        let outputs = apply_shared(Arc::new(self.clone()), &[&plan.lhs, &plan.rhs], true)?;
        outputs.into_iter().map(|y| move_axis(&plan.unfold(y)?, leading, 0).map(Some)).collect()
    }

    fn prepare(&self, inputs: &[Input<'_>], _: bool) -> Result<Option<PreparedForward>> {
        self.kernels.step(None, inputs)
    }
}

/// Has one output for each wanted gradient.
#[derive(Clone)]
pub struct GradientOp {
    pub product: ProductOp,
    pub wanted: Wanted,
}

/// The place of the residual among the inputs of a [`GradientOp`].
pub const RESIDUAL: usize = 1;

impl Op for GradientOp {
    hooks!(Planning, CudaOp);

    fn name(&self) -> &str {
        self.product.signature.names[1]
    }

    fn shapes(&self, cx: &mut ShapeContext<'_>) -> Result<()> {
        let Wanted { shapes, dtype, .. } = &self.wanted;
        self.wanted.sides().try_for_each(|side| cx.output(&shapes[side], *dtype))
    }

    fn forward(&self, cx: &mut ForwardContext<'_>) -> Result<()> {
        self.product.kernels.gradients(&self.wanted, cx)
    }

    fn save(&self, cx: &mut SaveContext<'_>) {
        if self.product.signature.has_second_derivatives {
            cx.keep_inputs();
        }
    }

    fn backward(&self, cx: &mut BackwardContext<'_>) -> Result<()> {
        self.product.kernels.second_derivatives(&self.wanted, cx)
    }
}

impl Planning for GradientOp {
    fn is_shortcut(&self, input: usize) -> bool {
        self.product.signature.has_second_derivatives && input == RESIDUAL
    }

    fn batch(&self, cx: &BatchContext<'_>) -> Batched {
        let (mut op, leading) = (self.clone(), self.product.signature.leading);
        op.wanted.shapes.iter_mut().for_each(|shape| shape.insert(leading, cx.steps));
        let inputs = (0..cx.inputs.len()).map(|input| move_axis(&cx.stacked(input)?, 0, leading));
        let gradients = cx.apply(op, &inputs.collect::<Result<Vec<_>>>()?)?.into_iter().flatten();
        gradients.map(|gradient| move_axis(&gradient, leading, 0).map(Some)).collect()
    }

    fn prepare(&self, inputs: &[Input<'_>], _: bool) -> Result<Option<PreparedForward>> {
        self.product.kernels.step(Some(&self.wanted), inputs)
    }
}

/// The operands of a product, and which of them need a gradient.
#[derive(Clone)]
pub struct Wanted {
    operands: [bool; 2],
    shapes: [Dims; 2],
    pub dtype: DType,
}

/// The buffers of the wanted gradients.
pub type Gradients<'a, T> = (Option<MatMut<'a, T>>, Option<MatMut<'a, T>>);

/// What the backward pass of a built-in product reads.
pub struct Saved<'a, T, R> {
    pub cotangent: &'a dyn Batch<T>,
    pub residual: Matrices<'a, R>,
    /// Only some gradients depend on the operands' values.
    pub operands: Option<WideOperands<'a, T>>,
    /// `[m, k, n]`.
    pub size: [usize; 3],
}

type BackwardKernel<'k, T, R> =
    dyn Fn(&Saved<'_, T, R>, Gradients<'_, T>) -> memory::Result<()> + 'k;

impl Wanted {
    /// 0 if the left operand needs a gradient, and 1 if the right one does.
    pub fn sides(&self) -> impl Iterator<Item = usize> + use<> {
        let operands = self.operands;
        (0..2).filter(move |&side| operands[side])
    }

    /// The product's `[m, k, n]`.
    pub fn size(&self) -> [usize; 3] {
        let [a, b] = &self.shapes;
        [a[a.len() - 2], a[a.len() - 1], b[b.len() - 1]]
    }

    /// Both gradients as zeros. One that is not wanted is empty.
    pub fn buffers<'a, T: Element>(&self, cx: &mut ForwardContext<'a>) -> Result<[&'a mut [T]; 2]> {
        let [lhs, rhs] = self.operands;
        let da = if lhs { cx.zeroed_output(0)? } else { &mut [][..] };
        Ok([da, if rhs { cx.zeroed_output(usize::from(lhs))? } else { &mut [] }])
    }

    /// The wanted ones of two buffers, with one row for each of `count` matrices.
    pub fn by_item<'a, T: Copy>(
        &self,
        [da, db]: [&'a mut [T]; 2],
        count: usize,
    ) -> Gradients<'a, T> {
        (self.operands[0].then(|| by_item(da, count)), self.operands[1].then(|| by_item(db, count)))
    }

    /// Lets `kernel` add to gradients that start as zeros of the wide type, and then rounds them to `F`.
    pub fn run<F: FloatElement, R: Element>(
        &self,
        cx: &mut ForwardContext<'_>,
        kernel: &BackwardKernel<'_, F::Wide, R>,
    ) -> Result<()> {
        let (cotangent, residual) =
            (Matrices::<F>::new(cx.input(0)?)?, Matrices::new(cx.input(1)?)?);
        let (count, size, [da, db]) = (cotangent.count(), self.size(), self.buffers::<F>(cx)?);
        if size.contains(&0) {
            return Ok(());
        }
        let matrices = |input| Matrices::<F>::new(cx.input(input)?);
        let stored = if cx.input_count() > 2 { Some((matrices(2)?, matrices(3)?)) } else { None };
        let operands = stored.as_ref().map(|(lhs, rhs)| WideOperands { lhs, rhs, count, size });
        let saved = Saved { cotangent: &cotangent, residual, operands, size };
        write_wide(da, |da| {
            write_wide(db, |db| {
                if F::DTYPE != F::DTYPE.wide() {
                    da.fill(Default::default());
                    db.fill(Default::default());
                }
                Ok(kernel(&saved, self.by_item([da, db], count))?)
            })
        })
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
