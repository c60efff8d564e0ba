//! Checks of values. They are operations, so they also run on devices and in every step of a loop,
//! and they copy nothing.

mod domain;
mod overflow;

use dioid_tensor::internal::{BatchContext, Batched, Dims, Layout, Planning, hooks};
use dioid_tensor::op::{BackwardContext, ForwardContext, SaveContext, ShapeContext};
use dioid_tensor::{DType, Op, Result, Tensor};
#[cfg(feature = "cuda")]
use dioid_tensor::{Device, Tree, cuda};

pub use self::domain::Domain;
pub use self::overflow::Overflow;
use crate::Semiring;

impl Semiring {
    /// `x`, the argument `name` of `op`, unless it holds a value that is no element of the semiring.
    /// Its dtype and components were checked.
    #[doc(hidden)]
    pub fn admit(&self, op: &'static str, name: &'static str, x: &Tensor) -> Result<Tensor> {
        match self.rules().domain() {
            Some(domain) if !x.is_empty() => {
                after(x, &self.guard(op, Check::Domain(domain, name), &[x])?)
            }
            _ => Ok(x.clone()),
        }
    }

    /// The `results` of a product of `factors`, unless they are integers that overflowed.
    pub(crate) fn refuse_overflow<const N: usize>(
        &self,
        op: &'static str,
        (factors, elementwise): ([&Tensor; 2], bool),
        mut results: [Tensor; N],
    ) -> Result<[Tensor; N]> {
        if let Some(semiring) = self.rules().selective()
            && factors[0].dtype().is_integer()
            && !factors.iter().any(|factor| factor.is_empty())
        {
            let check = Check::Overflow(Overflow { semiring, elementwise });
            let verdict = self.guard(op, check, &factors)?;
            for result in &mut results {
                *result = after(result, &verdict)?;
            }
        }
        Ok(results)
    }

    fn guard(&self, op: &'static str, check: Check, inputs: &[&Tensor]) -> Result<Tensor> {
        let guard = Guard {
            op,
            check,
            steps: Dims::new(),
            #[cfg(feature = "cuda")]
            block: self.budget(u64::MAX).map_or(usize::MAX, |bytes| (bytes / 4).max(8 << 10)),
        };
        Tensor::apply(guard, inputs)
    }
}

#[derive(Clone, Copy)]
enum Check {
    /// Of the argument with this name.
    Domain(Domain, &'static str),
    Overflow(Overflow),
}

/// Fails if its check does, and otherwise gives a bool that means nothing.
#[derive(Clone)]
struct Guard {
    /// The public function that errors name.
    op: &'static str,
    check: Check,
    /// The first axes, along which loops have stacked their steps. Errors leave them out.
    steps: Dims,
    /// The most elements that a device tests at once: their masks count against a memory budget.
    #[cfg(feature = "cuda")]
    block: usize,
}

impl Op for Guard {
    hooks!(Planning, CudaOp);

    fn name(&self) -> &str {
        self.op
    }

    fn shapes(&self, cx: &mut ShapeContext<'_>) -> Result<()> {
        cx.output(&self.steps, DType::Bool)
    }

    fn forward(&self, cx: &mut ForwardContext<'_>) -> Result<()> {
        match self.check {
            Check::Domain(domain, name) => domain.check(name, cx.input(0)?, self.steps.len())?,
            Check::Overflow(overflow) => overflow.check(cx.inputs()?, self.steps.len())?,
        }
        cx.output::<bool>(0)?.fill(false);
        Ok(())
    }
}

impl Planning for Guard {
    fn batch(&self, cx: &BatchContext<'_>) -> Batched {
        cx.apply_broadcast(Self { steps: cx.with_steps(&self.steps), ..*self })
    }
}

#[cfg(feature = "cuda")]
impl dioid_tensor::cuda::CudaOp for Guard {
    /// The device only looks for suspect values. If it finds one, the host decides and words the error.
    fn forward(&self, cx: &mut cuda::Context<'_>) -> Result<()> {
        for x in cx.all_inputs() {
            if cuda::any(x, |x| self.suspects(x))? {
                let copies = cx.all_inputs().to_vec().to_device(&Device::CPU)?;
                Tensor::apply(self.clone(), &copies.iter().collect::<Vec<_>>())?;
                break;
            }
        }
        cx.set_outputs(vec![cuda::zeroed_like(&cx.declared()[0], &self.steps)?])
    }
}

#[cfg(feature = "cuda")]
impl Guard {
    /// Bools, of which one is true if `x` may fail the check.
    fn suspects(&self, x: &Tensor) -> Result<Tensor> {
        let ranks = matches!(self.check, Check::Domain(Domain::Descending, _));
        let axes = (0..x.rank()).filter(|&axis| !(ranks && axis == self.steps.len()));
        match (axes.max_by_key(|&axis| x.shape()[axis]), self.check) {
            (Some(axis), _) if x.len() > self.block && x.shape()[axis] > 1 => {
                let (half, axis) = (x.shape()[axis] / 2, axis as isize);
                let any = |part: Tensor| self.suspects(&part)?.max_all();
                any(x.slice(axis, ..half)?)?.or(any(x.slice(axis, half..)?))
            }
            (_, Check::Domain(domain, _)) => domain.faults(x, self.steps.len()),
            (_, Check::Overflow(overflow)) => overflow.large_values(x),
        }
    }
}

/// The view without the repeats of its broadcast axes.
fn distinct(layout: &Layout) -> Layout {
    let sizes = layout.shape().iter().zip(layout.strides());
    let ranges = sizes.map(|(&size, &stride)| 0..if stride == 0 { 1 } else { size });
    layout.block(&ranges.collect::<Vec<_>>())
}

/// The index of the element at a row-major `position`.
fn unravel(mut position: usize, shape: &[usize]) -> Dims {
    let mut index = Dims::from_slice(shape);
    for slot in index.iter_mut().rev() {
        (*slot, position) = (position % *slot, position / *slot);
    }
    index
}

/// A view of `x` that waits for a guard's `verdict`. A loop drops the operations that no result needs.
fn after(x: &Tensor, verdict: &Tensor) -> Result<Tensor> {
    Tensor::apply(After, &[x, verdict])
}

struct After;

impl Op for After {
    hooks!(Planning);

    fn name(&self) -> &str {
        "checked"
    }

    fn shapes(&self, cx: &mut ShapeContext<'_>) -> Result<()> {
        let x = cx.input(0)?;
        cx.output(x.shape(), x.dtype())
    }

    fn forward(&self, cx: &mut ForwardContext<'_>) -> Result<()> {
        let x = cx.input(0)?;
        cx.all_outputs().try_for_each(|out| x.copy_to(out))
    }

    fn save(&self, _: &mut SaveContext<'_>) {}

    fn backward(&self, cx: &mut BackwardContext<'_>) -> Result<()> {
        cx.set_gradient_with(0, |cx| cx.cotangent(0))
    }
}

impl Planning for After {
    fn view(&self, input: &Layout, _: &Layout) -> Option<Layout> {
        Some(input.clone())
    }

    fn batch(&self, cx: &BatchContext<'_>) -> Batched {
        cx.apply_stacked(Self)
    }
}
