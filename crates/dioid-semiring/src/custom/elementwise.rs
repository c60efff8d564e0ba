//! A user's ⊕ or ⊗, element by element.

use dioid_cpu::parallel::{ELEMENT_WORK, Threads};
use dioid_tensor::op::{BackwardContext, ForwardContext, SaveContext, ShapeContext};
use dioid_tensor::{Op, Result, Tensor};

use super::{Algebra, Custom, chain};

#[derive(Clone, Copy, PartialEq)]
pub enum Operation {
    Add,
    Mul,
}

/// Takes two operands of one shape. With `gradient_of`, it takes a cotangent too, and gives that
/// operand's gradient.
pub struct Elementwise<A> {
    semiring: Custom<A>,
    operation: Operation,
    gradient_of: Option<usize>,
}

impl<A> Elementwise<A> {
    pub fn new(semiring: &Custom<A>, operation: Operation) -> Self {
        Self { semiring: semiring.clone(), operation, gradient_of: None }
    }
}

impl<A: Algebra> Op for Elementwise<A> {
    fn name(&self) -> &str {
        [["custom_add", "custom_add_backward"], ["custom_mul", "custom_mul_backward"]]
            [self.operation as usize][usize::from(self.gradient_of.is_some())]
    }

    fn shapes(&self, cx: &mut ShapeContext<'_>) -> Result<()> {
        let a = cx.input(0)?;
        cx.output(a.shape(), a.dtype())
    }

    fn forward(&self, cx: &mut ForwardContext<'_>) -> Result<()> {
        let (a, b) = (cx.input(0)?.values::<A::Value>()?, cx.input(1)?.values::<A::Value>()?);
        let g = self.gradient_of.map(|_| cx.input(2)?.values::<A::Value>()).transpose()?;
        let (algebra, adds) = (&*self.semiring.0, self.operation == Operation::Add);
        Threads::ALL.rows(a.len(), 4 * ELEMENT_WORK, cx.output::<A::Value>(0)?, |run, out, _| {
            let pairs = out.iter_mut().zip(a[run.clone()].iter().zip(&b[run.clone()]));
            let (Some(operand), Some(g)) = (self.gradient_of, &g) else {
                pairs.for_each(|(slot, (&a, &b))| {
                    *slot = if adds { algebra.add(a, b) } else { algebra.mul(a, b) }
                });
                return Ok(());
            };
            for ((slot, (&a, &b)), &g) in pairs.zip(&g[run]) {
                match if adds {
                    algebra.add_derivatives(a, b)
                } else {
                    algebra.mul_derivatives(a, b)
                } {
                    Some(slopes) => *slot = chain(g, slopes[operand]),
                    None => {
                        return self.semiring.no_derivatives(if adds {
                            "add_derivatives"
                        } else {
                            "mul_derivatives"
                        });
                    }
                }
            }
            Ok(())
        })
    }

    fn save(&self, cx: &mut SaveContext<'_>) {
        cx.keep_inputs();
    }

    fn backward(&self, cx: &mut BackwardContext<'_>) -> Result<()> {
        if self.gradient_of.is_some() {
            dioid_tensor::bail!(Gradient, "", "a custom semiring has no second derivative");
        }
        (0..2).try_for_each(|operand| {
            let op =
                Self { gradient_of: Some(operand), ..Self::new(&self.semiring, self.operation) };
            cx.set_gradient_with(operand, |cx| {
                Tensor::apply(op, &[&cx.input(0)?, &cx.input(1)?, &cx.cotangent(0)?])
            })
        })
    }
}
