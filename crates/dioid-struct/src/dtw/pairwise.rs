//! The DTW distances of all pairs of two sets of series.

use dioid_cpu::memory;
use dioid_tensor::op::{BackwardContext, ForwardContext, SaveContext, ShapeContext};
use dioid_tensor::{DType, Op, Result, Tensor};

use super::pairs::{self, SeriesSet};
use super::{Dtw, LENGTHS};
use crate::arguments::Named;
use crate::backend::derived::SERIES;
use crate::backend::product;
use crate::distribution::{Distribution, Sealed};
use crate::model::checked_lengths;

/// The sets of series and the options of [`Dtw::pairwise`].
///
/// ```
/// use dioid_struct::{Dtw, Tensor};
///
/// // The series 0, 0, 3 and 0, 5.
/// let xs = Tensor::from_vec(vec![0.0f32, 0.0, 3.0, 0.0, 5.0, f32::NAN], [2, 3, 1])?;
/// let distances = Dtw::pairwise(&xs)?.lengths(&Tensor::from_vec(vec![3i64, 2], [2])?)?.distances()?;
/// assert_eq!(distances.to_vec::<f32>()?, [0.0, 2.0, 2.0, 0.0]);
/// # Ok::<(), dioid_struct::Error>(())
/// ```
#[doc(alias = "cdist_dtw", alias = "distance_matrix")]
#[derive(Clone, Debug)]
pub struct Pairwise {
    /// One set or two, each with its lengths.
    sets: Vec<(Tensor, Option<Tensor>)>,
    band: usize,
}

const OP: &str = "pairwise";

/// The backward pass takes as many pairs at once as have about this many numbers.
const CHUNK: usize = 1 << 22;

impl Pairwise {
    pub(super) fn new(xs: &Tensor) -> Result<Self> {
        let [_, _, features] = Named::new(OP, "xs", xs).sizes("[P, N, D]")?;
        Named::new(OP, "xs", xs).check_not_empty("D", features)?;
        Ok(Self { sets: vec![(xs.clone(), None)], band: usize::MAX })
    }

    /// Compares the first set with `ys [Q, M, D]`, and not with itself. `lengths` are as for that set.
    ///
    /// # Errors
    /// If a shape or a dtype is wrong.
    pub fn against(mut self, ys: &Tensor, lengths: Option<&Tensor>) -> Result<Self> {
        let (xs, [count, steps, _]) =
            (&self.sets[0].0, Named::new(OP, "ys", ys).sizes("[Q, M, D]")?);
        let ys =
            Named::new(OP, "ys", ys).scores("[Q, M, D]", &[count, steps, xs.shape()[2]], xs)?;
        let lengths = lengths
            .map(|own| Named::new(OP, LENGTHS[1], own).integers("[Q]", &[count]))
            .transpose()?;
        self.sets.splice(1.., [(ys, lengths)]);
        Ok(self)
    }

    /// Sets the steps of each series of the first set, as integers `[P]` from 0 to `N`.
    ///
    /// # Errors
    /// If the shape or the dtype is wrong.
    pub fn lengths(mut self, lengths: &Tensor) -> Result<Self> {
        self.sets[0].1 = Some(
            Named::new(OP, LENGTHS[0], lengths).integers("[P]", &self.sets[0].0.shape()[..1])?,
        );
        Ok(self)
    }

    /// As [`Dtw::band`], for each pair.
    #[must_use]
    pub fn band(self, band: usize) -> Self {
        Self { band, ..self }
    }

    /// The square root of each pair's least sum of squared differences, as `[P, Q]`, or `[P, P]` for one set. It is
    /// computed in f64. It is +inf if just one series is empty, and NaN if one holds a value that is not finite.
    ///
    /// The gradient follows each pair's best path, and is 0 where the distance is 0.
    ///
    /// # Errors
    /// If a length is out of range, or the tensors are not on the CPU.
    pub fn distances(&self) -> Result<Tensor> {
        let mut inputs = Vec::new();
        for (series, lengths) in [&self.sets[0], &self.sets[self.sets.len() - 1]] {
            let full = || {
                Tensor::scalar(series.shape()[1] as i64)
                    .to_device(series.device())?
                    .broadcast_to(&series.shape()[..1])
            };
            inputs.extend([series.to_dtype(DType::F64)?, lengths.clone().map_or_else(full, Ok)?]);
        }
        let op = Distances { band: self.band, is_symmetric: self.sets.len() == 1 };
        Tensor::apply(op, &Vec::from_iter(&inputs))?.to_dtype(self.sets[0].0.dtype())
    }
}

/// From each set in f64 and its lengths, to the distances.
struct Distances {
    band: usize,
    is_symmetric: bool,
}

impl Op for Distances {
    fn name(&self) -> &str {
        OP
    }

    fn shapes(&self, cx: &mut ShapeContext<'_>) -> Result<()> {
        cx.output(&[cx.input(0)?.shape()[0], cx.input(2)?.shape()[0]], DType::F64)
    }

    fn forward(&self, cx: &mut ForwardContext<'_>) -> Result<()> {
        let (inputs, out) = (cx.inputs::<4>()?, cx.output::<f64>(0)?);
        if out.is_empty() {
            return Ok(());
        }
        let values = [inputs[0].values::<f64>()?, inputs[2].values()?];
        let set = |side: usize| {
            let (shape, all) = (inputs[2 * side].shape(), &values[side]);
            let lengths = checked_lengths(inputs[2 * side + 1], LENGTHS[side], shape[1])?;
            let series = lengths
                .iter()
                .enumerate()
                .map(|(at, len)| &all[at * shape[1] * shape[2]..][..len * shape[2]]);
            Result::<_>::Ok(SeriesSet {
                series: memory::collected(shape[0], series)?,
                features: shape[2],
            })
        };
        Ok(pairs::distances([&set(0)?, &set(1)?], self.band, self.is_symmetric, out)?)
    }

    fn save(&self, cx: &mut SaveContext<'_>) {
        cx.keep_inputs();
        cx.keep_outputs();
    }

    fn backward(&self, cx: &mut BackwardContext<'_>) -> Result<()> {
        let ([xs, lengths_a, ys, lengths_b], distances) =
            ([0, 1, 2, 3].map(|input| cx.input(input)), cx.output(0)?);
        let (xs, lengths_a, ys, lengths_b) = (xs?, lengths_a?, ys?, lengths_b?);
        // A distance is the square root of minus the best score.
        let counts = distances.is_finite()?.and(distances.gt(0)?)?;
        let weights = counts.select(cx.cotangent(0)? / (counts.select(&distances, 1)? * -2)?, 0)?;
        let ([count, n, features], [others, m, _]) = (xs.dims()?, ys.dims()?);
        let size = (CHUNK / product(&[others, n.saturating_add(m), features + 2]).max(1)).max(1);
        let (mut of_xs, mut of_ys) = (vec![xs.slice(0, ..0)?], ys.zeros_like());
        for first in (0..count).step_by(size).filter(|_| others > 0) {
            let rows = first..count.min(first + size);
            let pairs = [rows.len(), others];
            let spread = |own: Tensor| {
                let rest = own.shape()[2..].to_vec();
                own.broadcast_to([&pairs, &rest[..]].concat())?
                    .reshape([&[pairs[0] * others], &rest[..]].concat())
            };
            let [x, a] =
                [&xs, &lengths_a].map(|all| spread(all.slice(0, rows.clone())?.unsqueeze(1)?));
            let [y, b] = [&ys, &lengths_b].map(|all| spread(all.unsqueeze(0)?));
            let model =
                Dtw::from_series(&x?, &y?, 1.0)?.lengths_a(&a?)?.lengths_b(&b?)?.band(self.band);
            let weights = spread(weights.slice(0, rows)?)?;
            let slopes =
                model.problem()?.slopes(OP, &model.best()?.indices, weights, SERIES.to_vec())?;
            of_xs.push(slopes[0].reshape([pairs[0], others, n, features])?.sum(1)?);
            of_ys = (of_ys + slopes[1].reshape([pairs[0], others, m, features])?.sum(0)?)?;
        }
        cx.set_gradient_with(0, |_| {
            if others > 0 { Tensor::concat(&of_xs, 0) } else { Ok(xs.zeros_like()) }
        })?;
        cx.set_gradient_with(2, |_| Ok(of_ys))
    }
}
