//! Rebasing on a device, out of basic operations.

use dioid_tensor::cuda::{Context, CudaOp};
use dioid_tensor::{Axis, DType, Result, Tensor};

use super::{Conserve, LARGEST_SHIFT, Rebase};

impl CudaOp for Rebase {
    fn forward(&self, cx: &mut Context<'_>) -> Result<()> {
        let state = match cx.all_inputs() {
            [state, other, is_replaced] => is_replaced.select(other, state)?,
            inputs => inputs[0].clone(),
        };
        let state = if self.leading() == 0 { state.unsqueeze(0)? } else { state };
        let scores = if *self == Self::Least { state.neg()? } else { state.clone() };
        let leaders =
            scores.is_finite()?.select(&scores, f64::NEG_INFINITY)?.argmax(Axis::keepdim(-1))?;
        let count = if *self == Self::Expectation { state.shape()[0] } else { 1 };
        let of_component = |component| {
            let [scores, values] = self.sources(component, count);
            state.index(0, values)?.gather(-1, &leaders.index(0, scores)?)
        };
        let values = Tensor::stack(&(0..count).map(of_component).collect::<Result<Vec<_>>>()?, 0)?;
        let shifts = values.is_finite()?.select((&values + 0.5)?.floor(), 0)?;
        let all = shifts.broadcast_to(leaders.shape())?;
        let alarms = all.abs()?.gt(LARGEST_SHIFT)?.to_dtype(DType::F64)?;
        cx.set_outputs(vec![(&state - &shifts)?, all, alarms])
    }
}

impl CudaOp for Conserve {
    fn forward(&self, cx: &mut Context<'_>) -> Result<()> {
        let [g, totals] = cx.inputs()?;
        let (row, sizes) = (Axis::keepdim(-1), g.abs()?);
        let excess = ((g.sum(row)? - totals.to_dtype(DType::F32))? / sizes.sum(row))?;
        cx.set_outputs(vec![excess.is_finite()?.select(g - sizes * &excess, g)?])
    }
}
