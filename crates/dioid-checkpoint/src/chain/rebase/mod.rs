//! Taking the offset that a row of a state shares out of it.
//!
//! Where ⊗ is `+`, a state grows with every step, while the gradient depends only on the differences
//! within each row. At a million steps, f32 has no digits left for them. But a number that is subtracted
//! from a row of the left factor comes out of the same row of the product:
//!
//! ```text
//! state ⊗ x = ((state - shift) ⊗ x) + shift
//! ```
//!
//! So each step brings its rows' best entries to about 0, and the shifts are summed separately, in f64.
//! They are whole numbers, so scores that add up without rounding still do, and their ties stay ties.

#[cfg(feature = "cuda")]
mod cuda;

use dioid_semiring::Semiring;
use dioid_tensor::internal::{BatchContext, Batched, Dims, Planning, hooks, move_axis};
use dioid_tensor::op::{BackwardContext, ForwardContext, SaveContext, ShapeContext};
use dioid_tensor::{DType, Op, Result, Tensor};

/// An entry may be this many times as large without its offset as with it, which costs it four bits.
const MOST_CANCELLATION: f64 = 16.0;

/// A larger shift shows a step, such as a masked one, whose product has rounded away the state's last bits.
const LARGEST_SHIFT: f32 = 512.0;

/// Takes an f32 state `[.., n]`, and subtracts a shift from each row. It also gives the shifts as f64
/// `[.., 1]`, and as many *alarms*, which are 1 where a shift is too large.
///
/// It may take two more inputs: another state, and a bool that says to use that one. A `select` before
/// this operation would do the same, but would make each of a schedule's loops hold one state more.
#[derive(Clone, Copy, PartialEq)]
pub enum Rebase {
    /// Max-plus, and sampling.
    Greatest,
    /// Min-plus.
    Least,
    Log,
    /// The k best scores all move with the first.
    Ranks,
    /// Each log sum has its own shift, and `h` moves by its value at the greatest `x`.
    Expectation,
}

impl Rebase {
    /// How to rebase the states of a semiring, if they have an offset.
    pub fn of(semiring: &Semiring) -> Option<Self> {
        match (semiring.components(), semiring.is_logarithmic()) {
            _ if *semiring == Semiring::MAX_PLUS || semiring.key().is_some() => {
                Some(Self::Greatest)
            }
            _ if *semiring == Semiring::MIN_PLUS => Some(Self::Least),
            (None, true) => Some(Self::Log),
            (None, false) => None,
            (Some(_), true) => Some(Self::Expectation),
            (Some(_), false) => Some(Self::Ranks),
        }
    }

    /// The last state with the sum of the shifts added back, in f64. Entries that are not finite take no
    /// part, so no gradient passes through them.
    ///
    /// It is `None` if a shift was too large, or if an entry lost its digits to the shifts. That happens
    /// to one that stays near 0 while the best of its row grows, where not every state leads to every other.
    pub fn restore(
        self,
        state: &Tensor,
        offset: &Tensor,
        alarms: &Tensor,
    ) -> Result<Option<Tensor>> {
        let finite = state.is_finite()?;
        let mut live = finite.clone();
        if self == Self::Expectation {
            // Where no term is left, `H` is 0.
            let last = state.shape()[0] - 1;
            let h = live.slice(0, last..)?.and(live.slice(0, ..1))?;
            live = Tensor::concat(&[live.slice(0, ..last)?, h], 0)?;
        }
        let state = state.to_dtype(DType::F64)?;
        let restored = live.select(&state + offset, finite.select(0, state.detach()))?;
        if restored.is_stand_in() {
            return Ok(Some(restored));
        }
        let bound = (restored.detach().abs()?.maximum(4)? * MOST_CANCELLATION)?;
        let is_inexact = state.detach().abs()?.gt(bound)?.and(&live)?.or(alarms.gt(0))?;
        Ok((!is_inexact.max_all()?.item::<bool>()?).then_some(restored))
    }

    /// The axes before the batch.
    fn leading(self) -> usize {
        usize::from(matches!(self, Self::Ranks | Self::Expectation))
    }

    /// For one of `count` components: the one in which the best entry is sought, and the one whose
    /// value there is the shift.
    fn sources(self, component: usize, count: usize) -> [usize; 2] {
        match self {
            Self::Expectation if component + 1 == count => [0, component],
            Self::Expectation => [component; 2],
            _ => [0; 2],
        }
    }

    /// The index of the best finite score, if there is one.
    fn leader(self, scores: &[f32]) -> Option<usize> {
        let sign = if self == Self::Least { -1.0 } else { 1.0 };
        let (mut leader, mut best) = (None, f32::NEG_INFINITY);
        for (at, &score) in scores.iter().enumerate() {
            if sign * score > best && score.is_finite() {
                (leader, best) = (Some(at), sign * score);
            }
        }
        leader
    }
}

impl Op for Rebase {
    hooks!(Planning, CudaOp);

    fn name(&self) -> &str {
        "rebase"
    }

    fn shapes(&self, cx: &mut ShapeContext<'_>) -> Result<()> {
        let mut shape = Dims::from_slice(cx.input(0)?.shape());
        cx.output(&shape, DType::F32)?;
        *shape.last_mut().expect("a state has columns") = 1;
        cx.output(&shape, DType::F64)?;
        cx.output(&shape, DType::F64)
    }

    fn forward(&self, cx: &mut ForwardContext<'_>) -> Result<()> {
        let is_replaced = cx.input_count() > 1 && cx.input(2)?.values::<bool>()?[0];
        let input = cx.input(usize::from(is_replaced))?;
        let (shape, state) = (input.shape(), input.values::<f32>()?);
        let (rebased, shifts) = (cx.output::<f32>(0)?, cx.output::<f64>(1)?);
        let (count, n) = (shape[..self.leading()].iter().product(), shape[shape.len() - 1]);
        let (rows, alarms) = (shifts.len() / count, cx.output::<f64>(2)?);
        for (at, (out, slot)) in rebased.chunks_exact_mut(n).zip(shifts).enumerate() {
            let row = |component: usize| &state[(component * rows + at % rows) * n..][..n];
            let [scores, values] = self.sources(at / rows, count).map(row);
            let shift = self.leader(scores).map(|leader| (values[leader] + 0.5).floor());
            let shift = shift.filter(|shift| shift.is_finite()).unwrap_or(0.0);
            out.iter_mut().zip(row(at / rows)).for_each(|(out, value)| *out = value - shift);
            (*slot, alarms[at]) = (shift.into(), f64::from(shift.abs() > LARGEST_SHIFT));
        }
        Ok(())
    }

    fn save(&self, cx: &mut SaveContext<'_>) {
        cx.keep_input(2);
    }

    /// The chain's result does not depend on the shifts, so they may count as constants.
    fn backward(&self, cx: &mut BackwardContext<'_>) -> Result<()> {
        let g = cx.cotangent(0)?;
        let gradient = match (self, &cx.cotangents()[1]) {
            (Self::Log | Self::Expectation, Some(totals)) => {
                Tensor::apply(Conserve, &[&g, totals])?
            }
            _ => g,
        };
        if cx.input_count() == 1 {
            return cx.set_gradient(0, gradient);
        }
        cx.set_gradient_with(0, |cx| cx.input(2)?.select(0, &gradient))?;
        cx.set_gradient_with(1, |cx| cx.input(2)?.select(&gradient, 0))
    }
}

impl Planning for Rebase {
    fn batch(&self, cx: &BatchContext<'_>) -> Batched {
        let [states] = cx.inputs else { return Ok(None) };
        let outputs = Tensor::apply_many(*self, &[&move_axis(states, 0, self.leading())?])?;
        outputs.iter().map(|x| move_axis(x, self.leading(), 0)).collect::<Result<_>>().map(Some)
    }
}

/// Takes a state's cotangent and its shifts', and scales each row of the first to sum to the second.
///
/// In exact arithmetic it does already. But softmax weights sum to 1 only to rounding, and over a million
/// steps that would build up. Each entry takes a share of the excess by its size, so signs and zeros stay.
struct Conserve;

impl Op for Conserve {
    hooks!(Planning, CudaOp);

    fn name(&self) -> &str {
        "rebase_backward"
    }

    fn shapes(&self, cx: &mut ShapeContext<'_>) -> Result<()> {
        cx.output(cx.input(0)?.shape(), DType::F32)
    }

    fn forward(&self, cx: &mut ForwardContext<'_>) -> Result<()> {
        let (g, totals) = (cx.input(0)?.values::<f32>()?, cx.input(1)?.values::<f64>()?);
        let n = g.len() / totals.len();
        let rows = g.chunks_exact(n).zip(cx.output::<f32>(0)?.chunks_exact_mut(n));
        for ((row, out), total) in rows.zip(totals.iter()) {
            let wide = row.iter().map(|&g| f64::from(g));
            let (sum, size) = wide.fold((0.0, 0.0), |(sum, size), g| (sum + g, size + g.abs()));
            let excess = ((sum - total) / size) as f32;
            for (out, &g) in out.iter_mut().zip(row) {
                *out = if excess.is_finite() { g - g.abs() * excess } else { g };
            }
        }
        Ok(())
    }
}

impl Planning for Conserve {
    fn batch(&self, cx: &BatchContext<'_>) -> Batched {
        cx.apply_stacked(Self)
    }
}
