//! The elementwise product. On the CPU it is each multiplier's [definition](crate::cpu::Unit::products).

#[cfg(feature = "cuda")]
mod cuda;

use dioid_cpu::parallel::ELEMENT_WORK;
use dioid_tensor::internal::{BatchContext, Batched, Planning, broadcast, hooks, map_chunks};
use dioid_tensor::op::{BackwardContext, ForwardContext, SaveContext, ShapeContext};
use dioid_tensor::{DType, Op, Result, Tensor};

use crate::multiplier::Multiplier;
use crate::operands::check_float;

const OP: &str = "approx_multiply";

/// The product of each activation in `input` with its `weight`, bit for bit. The operands broadcast.
///
/// ```
/// use dioid_approx::{Multiplier, Tensor, multiply};
///
/// let x = Tensor::from_vec(vec![1.5f32, -3.0, 4.0], [3])?;
/// let y = multiply(&x, &Tensor::scalar(1.5f32), &Multiplier::mitchell(24)?)?;
/// assert_eq!(y.to_vec::<f32>()?, [2.0, -4.0, 6.0]);
/// # Ok::<(), dioid_approx::Error>(())
/// ```
///
/// # Errors
/// If an operand is not f32, or the shapes do not broadcast.
pub fn multiply(input: &Tensor, weight: &Tensor, multiplier: &Multiplier) -> Result<Tensor> {
    check_float(OP, "input", input)?;
    check_float(OP, "weight", weight)?;
    Tensor::apply(Multiply(multiplier.clone()), &[input, weight])
}

#[derive(Clone)]
struct Multiply(Multiplier);

impl Op for Multiply {
    hooks!(Planning, CudaOp);

    fn name(&self) -> &str {
        OP
    }

    fn shapes(&self, cx: &mut ShapeContext<'_>) -> Result<()> {
        let [x, w] = cx.inputs()?;
        cx.output(&broadcast(("input", x.shape()), ("weight", w.shape()))?, DType::F32)
    }

    fn forward(&self, cx: &mut ForwardContext<'_>) -> Result<()> {
        let (operands, shape, out) = (cx.inputs()?, cx.output_shape(0)?, cx.output::<f32>(0)?);
        if out.is_empty() {
            return Ok(());
        }
        self.0.with_unit(operands, |unit| {
            map_chunks(operands, shape, out, ELEMENT_WORK * (2 + unit.work()), &|[x, w], out| {
                unit.products(x, w, out);
                Ok(())
            })
        })
    }

    fn save(&self, cx: &mut SaveContext<'_>) {
        cx.keep_factors();
    }

    fn backward(&self, cx: &mut BackwardContext<'_>) -> Result<()> {
        let g = cx.cotangent(0)?;
        (0..2).try_for_each(|input| {
            cx.set_gradient_with(input, |cx| {
                (&g * cx.input(1 - input))?.sum_to(cx.input_shape(input)?)
            })
        })
    }
}

impl Planning for Multiply {
    fn options(&self) -> String {
        self.0.to_string()
    }

    fn batch(&self, cx: &BatchContext<'_>) -> Batched {
        if (0..2).any(|operand| cx.varies[operand] && self.0.ranges_over(operand)) {
            return Ok(None);
        }
        cx.apply_broadcast(self.clone())
    }
}
