//! Checks of values.
//!
//! They are operations, so they also run on devices and in every step of a loop, and they copy nothing.

mod cpu;
#[cfg(feature = "cuda")]
mod cuda;

use dioid_tensor::internal::{BatchContext, Batched, Dims, Layout, Planning, hooks, same_dtype};
use dioid_tensor::op::{BackwardContext, ForwardContext, SaveContext, ShapeContext};
use dioid_tensor::{DType, Error, ErrorKind, Op, Result, Tensor, try_float};

use crate::rules::{Domain, Selective};
use crate::semiring::Semiring;

impl Semiring {
    /// Checks the dtypes and the components of two operands.
    pub(crate) fn check_pair(&self, op: &str, a: &Tensor, b: &Tensor) -> Result<()> {
        same_dtype(op, ("lhs", a.dtype()), ("rhs", b.dtype()))?;
        self.check(op, "lhs", a)?;
        self.check(op, "rhs", b)
    }

    /// `x`, the argument `name` of `op`, unless it holds a value that is no element of the semiring.
    /// Its dtype and components were checked.
    #[doc(hidden)]
    pub fn admit(&self, op: &'static str, name: &'static str, x: &Tensor) -> Result<Tensor> {
        match self.properties().domain {
            Some(domain) if !x.is_empty() => {
                after(x, &self.guard(op, Check::Domain(domain, name), &[x])?)
            }
            _ => Ok(x.clone()),
        }
    }

    /// [`admit`](Self::admit) for two operands.
    pub(crate) fn admit_pair(
        &self,
        op: &'static str,
        a: &Tensor,
        b: &Tensor,
    ) -> Result<[Tensor; 2]> {
        Ok([self.admit(op, "lhs", a)?, self.admit(op, "rhs", b)?])
    }

    /// Makes the `results` of a product an error if they are integers that overflowed. The factors are
    /// multiplied as matrices if `matrix_axes` is 2, and element by element if it is 0.
    pub(crate) fn refuse_overflow(
        &self,
        op: &'static str,
        factors: [&Tensor; 2],
        matrix_axes: usize,
        results: &mut [&mut Tensor],
    ) -> Result<()> {
        if let Some(semiring) = self.properties().selective
            && factors[0].dtype().is_integer()
            && !factors.iter().any(|factor| factor.is_empty())
        {
            let verdict = self.guard(op, Check::Overflow { semiring, matrix_axes }, &factors)?;
            for result in results {
                **result = after(result, &verdict)?;
            }
        }
        Ok(())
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
    /// The elements' condition, and the name of the argument.
    Domain(Domain, &'static str),
    Overflow {
        semiring: Selective,
        matrix_axes: usize,
    },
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
        let (x, steps) = (cx.input(0)?, self.steps.len());
        match self.check {
            Check::Domain(domain, name) => {
                try_float!(x.dtype(), F => cpu::check_domain::<F>(domain, name, x, steps))
            }
            Check::Overflow { semiring, matrix_axes } if x.dtype() == DType::I32 => {
                cpu::check_overflow::<i32>(semiring, cx.inputs()?, matrix_axes, steps)
            }
            Check::Overflow { semiring, matrix_axes } => {
                cpu::check_overflow::<i64>(semiring, cx.inputs()?, matrix_axes, steps)
            }
        }?;
        cx.output::<bool>(0)?.fill(false);
        Ok(())
    }
}

impl Planning for Guard {
    fn batch(&self, cx: &BatchContext<'_>) -> Batched {
        cx.apply_broadcast(Self { steps: cx.with_steps(&self.steps), ..*self })
    }
}

/// A view of `x` that depends on a guard's `verdict`. Without it, a loop would drop the guard as an
/// operation that no result needs.
fn after(x: &Tensor, verdict: &Tensor) -> Result<Tensor> {
    Tensor::apply(AfterGuard, &[x, verdict])
}

struct AfterGuard;

impl Op for AfterGuard {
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

impl Planning for AfterGuard {
    fn view(&self, input: &Layout, _: &Layout) -> Option<Layout> {
        Some(input.clone())
    }

    fn batch(&self, cx: &BatchContext<'_>) -> Batched {
        cx.apply_stacked(Self)
    }
}

/// Takes one bool for each matrix of a closure, which is true if `node` lies on a cycle that gains. It
/// fails if any is true, and otherwise gives them back.
pub struct RefuseGain {
    pub node: usize,
}

impl Op for RefuseGain {
    hooks!(CudaOp);

    fn name(&self) -> &str {
        "closure"
    }

    fn shapes(&self, cx: &mut ShapeContext<'_>) -> Result<()> {
        cx.output(cx.input(0)?.shape(), DType::Bool)
    }

    fn forward(&self, cx: &mut ForwardContext<'_>) -> Result<()> {
        let gains = cx.input(0)?.values::<bool>()?;
        if let Some(matrix) = gains.iter().position(|&gain| gain) {
            let place =
                if gains.len() > 1 { format!(" of matrix {matrix}") } else { String::new() };
            let message =
                format!("node {}{place} lies on a cycle that improves without end", self.node);
            return Err(Error::new(ErrorKind::Value, "", message).with_index(self.node));
        }
        cx.output::<bool>(0)?.fill(false);
        Ok(())
    }
}
