//! Rows with steps that a mask leaves out.
//!
//! The live steps are *closed up* at the front of each row, which is then an ordinary row with padding.
//! Results are *opened* again, so that each live step is back in its place.

#[cfg(feature = "cuda")]
use dioid_tensor::cuda::{self, Context, CudaOp, address, arguments};
use dioid_tensor::internal::hooks;
use dioid_tensor::op::{BackwardContext, ForwardContext, Input, SaveContext, ShapeContext};
use dioid_tensor::{DType, Element, Op, Result, Tensor};

#[cfg(feature = "cuda")]
use crate::backend::cuda::{STRUCTURED, row_blocks};
use crate::backend::product;

/// `x [B, .., T, ..]` with the steps that are `live [B, T]` first along `axis`, and then padding.
pub fn close(x: &Tensor, axis: usize, live: &Tensor) -> Result<Tensor> {
    Tensor::apply(MoveSteps { axis, opens: false }, &[x, live])
}

/// The reverse of [`close`]. `x` may have fewer steps than `live`.
pub fn open(x: &Tensor, axis: usize, live: &Tensor) -> Result<Tensor> {
    Tensor::apply(MoveSteps { axis, opens: true }, &[x, live])
}

/// Where the step `closed` of a closed-up row was.
pub fn position(live: Input<'_>, row: usize, closed: usize) -> Option<usize> {
    let (steps, live) = (live.shape()[1], live.values::<bool>().ok()?);
    (0..steps).filter(|&step| live[row * steps + step]).nth(closed)
}

/// Padding is 0 among scores, and -1 among indices.
struct MoveSteps {
    axis: usize,
    opens: bool,
}

impl MoveSteps {
    fn run<T: Element>(&self, cx: &mut ForwardContext<'_>, padding: T) -> Result<()> {
        let ([x, live], out) = (cx.inputs()?, cx.output::<T>(0)?);
        if out.is_empty() {
            return Ok(());
        }
        let (shape, pitch) = (x.shape(), live.shape()[1]);
        let (steps, width) = (shape[self.axis], product(&shape[self.axis + 1..]));
        let (x, live, lines_of_row) =
            (x.values::<T>()?, live.values::<bool>()?, product(&shape[1..self.axis]));
        for (line, (x, out)) in
            x.chunks(steps * width).zip(out.chunks_mut(steps * width)).enumerate()
        {
            let (mut opened, mut closed) = (0, 0);
            for run in live[line / lines_of_row * pitch..][..steps].chunk_by(|a, b| a == b) {
                let len = run.len() * width;
                if run[0] {
                    let (from, to) = if self.opens { (closed, opened) } else { (opened, closed) };
                    out[to..][..len].copy_from_slice(&x[from..][..len]);
                    closed += len;
                } else if self.opens {
                    out[opened..][..len].fill(padding);
                }
                opened += len;
            }
            if !self.opens {
                out[closed..].fill(padding);
            }
        }
        Ok(())
    }
}

impl Op for MoveSteps {
    hooks!(CudaOp);

    fn name(&self) -> &str {
        "chain_mask"
    }

    fn shapes(&self, cx: &mut ShapeContext<'_>) -> Result<()> {
        let x = cx.input(0)?;
        cx.output(x.shape(), x.dtype())
    }

    fn forward(&self, cx: &mut ForwardContext<'_>) -> Result<()> {
        match cx.input(0)?.dtype() {
            DType::F32 => self.run(cx, 0f32),
            DType::F64 => self.run(cx, 0f64),
            _ => self.run(cx, -1i64),
        }
    }

    fn save(&self, cx: &mut SaveContext<'_>) {
        cx.keep_input(1);
    }

    fn backward(&self, cx: &mut BackwardContext<'_>) -> Result<()> {
        let inverse = Self { opens: !self.opens, ..*self };
        cx.set_gradient(0, Tensor::apply(inverse, &[&cx.cotangent(0)?, &cx.input(1)?])?)
    }
}

#[cfg(feature = "cuda")]
impl CudaOp for MoveSteps {
    fn forward(&self, cx: &mut Context<'_>) -> Result<()> {
        let ([x, live], out) = (cx.inputs()?.map(cuda::dense), cx.output(0)?);
        let (x, live, (before, rest)) = (x?, live?, out.shape().split_at(self.axis));
        // The kernel moves words of 4 bytes.
        let (lines, width) = (product(before), product(&rest[1..]) * x.dtype().size() / 4);
        let padding = if x.dtype().is_float() { 0 } else { u32::MAX };
        let arrays = arguments![address(&x)?, address(&out)?, address(&live)?];
        let sizes = arguments![lines, product(&before[1..]), rest[0], width, live.shape()[1]];
        let arguments = arrays.then(sizes).then(arguments![padding, u32::from(self.opens)]);
        let grid = row_blocks(lines, rest[0].min(32) * width);
        cuda::launch_named(&STRUCTURED, "move_steps", x.device(), grid, arguments)
    }
}
