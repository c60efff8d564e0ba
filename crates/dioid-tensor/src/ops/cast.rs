//! Changing the dtype.

use dioid_cpu::float::Float;
use dioid_cpu::parallel::ELEMENT_WORK;
use dioid_cpu::pointwise::Function;

use crate::cpu::strided::{self, CHUNK};
#[cfg(feature = "cuda")]
use crate::cuda;
use crate::op::batch::{BatchContext, Batched};
use crate::op::{
    BackwardContext, ForwardContext, Input, Planning, SaveContext, ShapeContext, hooks,
};
use crate::{DType, Element, Op, Result, Tensor, with_element, with_float};

impl Tensor {
    /// The values in another dtype, converted as by Rust's `as`.
    ///
    /// Floats are rounded to nearest. A float becomes an integer by rounding toward zero and
    /// saturating, with NaN as 0; integers wrap around; whatever is not 0 is `true`.
    /// Gradients pass between float dtypes. With its own dtype, the tensor itself is returned.
    ///
    /// ```
    /// # use dioid_tensor::{DType, Tensor};
    /// let x = Tensor::from_vec(vec![-1.0f32, 2.7, 300.0], [3])?;
    /// assert_eq!(x.to_dtype(DType::U8)?.to_vec::<u8>()?, [0, 2, 255]);
    /// # Ok::<(), dioid_tensor::Error>(())
    /// ```
    ///
    /// # Errors
    /// If the result is too large to allocate.
    pub fn to_dtype(&self, dtype: DType) -> Result<Self> {
        if dtype == self.dtype() { Ok(self.clone()) } else { Self::apply(Cast(dtype), &[self]) }
    }

    /// The tensor in the dtype that it is computed in: f32 for the 16-bit floats.
    #[doc(hidden)]
    pub fn widened(&self) -> Result<Self> {
        self.to_dtype(self.dtype().wide())
    }
}

pub struct Cast(pub DType);

impl Op for Cast {
    hooks!(Planning, CudaOp);

    fn name(&self) -> &str {
        "to_dtype"
    }

    fn shapes(&self, cx: &mut ShapeContext<'_>) -> Result<()> {
        cx.output(cx.input(0)?.shape(), self.0)
    }

    fn forward(&self, cx: &mut ForwardContext<'_>) -> Result<()> {
        let ([x], to) = (cx.inputs()?, self.0);
        if x.dtype().wide() == to {
            with_float!(x.dtype(), F => return convert(x, cx.output(0)?, &F::widen_slice), else => ());
        } else if to.wide() == x.dtype() {
            with_float!(to, F => return convert(x, cx.output(0)?, &F::narrow_slice), else => ());
        }
        // Through i64 or f64, which hold every value: two conversions a dtype instead of one a pair.
        if x.dtype().is_float() { through::<f64>(x, cx, to) } else { through::<i64>(x, cx, to) }
    }

    fn save(&self, _: &mut SaveContext<'_>) {}

    fn backward(&self, cx: &mut BackwardContext<'_>) -> Result<()> {
        cx.set_gradient_with(0, |cx| cx.cotangent(0)?.to_dtype(cx.input_dtype(0)?))
    }
}

impl Planning for Cast {
    fn pointwise(&self) -> Option<Function> {
        Some(Function::Copy)
    }

    fn batch(&self, cx: &BatchContext<'_>) -> Batched {
        cx.apply_broadcast(Self(self.0))
    }
}

#[cfg(feature = "cuda")]
impl cuda::CudaOp for Cast {
    fn forward(&self, cx: &mut cuda::Context<'_>) -> Result<()> {
        let ([x], out) = (cx.inputs()?, cx.output(0)?);
        cuda::map::copy(&out, x)
    }
}

fn convert<A: Element, B: Element>(
    x: Input<'_>,
    out: &mut [B],
    f: &(dyn Fn(&[A], &mut [B]) + Sync),
) -> Result<()> {
    strided::map::<A, B, 1>([x], x.shape(), out, ELEMENT_WORK, &|[x], out| {
        f(x, out);
        Ok(())
    })
}

fn numbers<A: Element, B: Element>(from: &[A], to: &mut [B]) {
    for (slot, value) in to.iter_mut().zip(from) {
        *slot = B::from_number(value.to_number());
    }
}

fn through<M: Element>(x: Input<'_>, cx: &mut ForwardContext<'_>, to: DType) -> Result<()> {
    type Read<'a, M> = dyn Fn(usize, &mut [M]) + Sync + 'a;

    fn write<M: Element, B: Element>(read: &Read<'_, M>, out: &mut [B]) -> Result<()> {
        strided::for_chunks(
            out,
            ELEMENT_WORK,
            || [M::default(); CHUNK],
            |middle, start, out| {
                read(start, &mut middle[..out.len()]);
                numbers(middle, out);
                Ok(())
            },
        )
    }

    let mut finish =
        |read: &Read<'_, M>| with_element!(to, B => write::<M, B>(read, cx.output(0)?));
    with_element!(x.dtype(), A => {
        let reader = strided::Reader::<A>::new(x)?;
        finish(&|start, middle| numbers(reader.cursor().chunk(start, middle.len()), middle))
    })
}
