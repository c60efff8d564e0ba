//! A chain's quantities as operations, and their gradient.

use dioid_cpu::memory;
use dioid_cpu::simd::Real;
use dioid_tensor::internal::{FloatElement, wide_values, write_wide};
use dioid_tensor::op::{BackwardContext, ForwardContext, SaveContext, ShapeContext};
use dioid_tensor::{DType, Op, Result, Tensor, bail, try_float};

use super::handover;
use super::inference::{Sweeps, kept_planes, weight};
use super::scores::{Form, Part, SCORED, Scores};
use super::trellis::{PLACES, place};
use super::viterbi::viterbi;
use crate::centring::{log_probability, restored};

#[derive(Clone, Copy, PartialEq)]
pub enum Quantity {
    LogPartition,
    LogProb,
    Viterbi,
    Marginals,
    EdgeMarginals,
}

impl Quantity {
    fn has_gradient(self) -> bool {
        !matches!(self, Self::Marginals | Self::EdgeMarginals)
    }
}

/// Takes the parts of its [`Form`]. A quantity with a gradient has as extra outputs its f64 results
/// and, unless it is the best score, the planes that the forward sweep keeps and which rows it handed over.
pub struct Inference {
    pub form: Form,
    pub quantity: Quantity,
}

impl Op for Inference {
    fn name(&self) -> &str {
        ["log_partition", "log_prob", "best", "marginals", "edge_marginals"][self.quantity as usize]
    }

    fn shapes(&self, cx: &mut ShapeContext<'_>) -> Result<()> {
        let (Form { rows, steps, tags, .. }, dtype) = (self.form, cx.input(0)?.dtype());
        match self.quantity {
            Quantity::Marginals => cx.output(&[rows, steps, tags], dtype),
            Quantity::EdgeMarginals => {
                cx.output(&[rows, steps.saturating_sub(1), tags, tags], dtype)
            }
            Quantity::Viterbi => {
                cx.output(&[rows], dtype)?;
                cx.output(&[rows, steps], DType::I64)?;
                cx.extra(&[rows], DType::F64)
            }
            Quantity::LogPartition | Quantity::LogProb => {
                cx.output(&[rows], dtype)?;
                cx.extra(&[rows], DType::F64)?;
                cx.extra(
                    &[rows.saturating_mul(kept_planes(&self.form)), steps, tags],
                    dtype.wide(),
                )?;
                cx.extra(&[rows], DType::Bool)
            }
        }
    }

    fn forward(&self, cx: &mut ForwardContext<'_>) -> Result<()> {
        try_float!(cx.input(0)?.dtype(), F => self.run::<F>(cx))
    }

    fn save(&self, cx: &mut SaveContext<'_>) {
        if self.quantity.has_gradient() {
            cx.keep_inputs();
            cx.keep_output(1);
        }
    }

    fn backward(&self, cx: &mut BackwardContext<'_>) -> Result<()> {
        if !self.quantity.has_gradient() {
            bail!(Gradient, "", "has no gradient rule; detach it if none should pass");
        }
        let wanted = SCORED.map(|part| self.form.input(part).is_some_and(|input| cx.wants(input)));
        let mut inputs = cx.all_inputs()?;
        let form = if self.quantity == Quantity::Viterbi {
            inputs.extend([cx.output(1)?, cx.cotangent(0)?, cx.extra(0)?]);
            self.form.with_tags()
        } else {
            inputs.extend([cx.cotangent(0)?, cx.extra(0)?, cx.extra(1)?, cx.extra(2)?]);
            self.form
        };
        let op = Counts { form, quantity: self.quantity, wanted };
        let targets: Vec<_> = op.targets().collect();
        let gradients = Tensor::apply_many(op, &inputs.iter().collect::<Vec<_>>())?;
        targets
            .into_iter()
            .zip(gradients)
            .try_for_each(|(input, gradient)| cx.set_gradient(input, gradient))
    }
}

/// Lets `f` add to `out`, as zeros of the wide type, and then rounds it.
fn add_wide<F: FloatElement>(
    out: &mut [F],
    f: impl FnOnce(&mut [F::Wide]) -> Result<()>,
) -> Result<()> {
    write_wide(out, |wide| {
        if F::DTYPE != F::DTYPE.wide() {
            wide.fill(Default::default());
        }
        f(wide)
    })
}

impl Inference {
    fn run<F: FloatElement>(&self, cx: &mut ForwardContext<'_>) -> Result<()> {
        let scores = Scores::read::<F>(self.form, cx, true)?;
        if !self.quantity.has_gradient() {
            return add_wide(cx.zeroed_output::<F>(0)?, |out| match self.quantity {
                _ if scores.is_empty() || out.is_empty() => Ok(()),
                Quantity::Marginals => {
                    Sweeps::new(&scores, true)?.marginals(out, &mut [])?;
                    handover::marginals(&scores, Part::Emissions, out)
                }
                _ => {
                    Sweeps::new(&scores, false)?.marginals(&mut [], out)?;
                    handover::marginals(&scores, Part::Moves, out)
                }
            });
        }
        let mut results = memory::zeroed::<f64>(self.form.rows)?;
        if self.quantity == Quantity::Viterbi {
            let paths = cx.output::<i64>(1)?;
            paths.fill(-1);
            if !scores.is_empty() {
                viterbi(&scores, &mut results, paths)?;
            }
        } else {
            if !scores.is_empty() {
                Sweeps::new(&scores, true)?
                    .log_partitions(&mut results, cx.extra(1)?.unwrap_or_default())?;
            }
            let is_handed = handover::log_partitions(&scores, &mut results)?;
            cx.extra::<bool>(2)?.into_iter().for_each(|kept| kept.copy_from_slice(&is_handed));
        }
        match self.form.input(Part::Tags) {
            Some(_) if scores.is_empty() => {}
            Some(input) => {
                let paths = cx.input(input)?.values::<i64>()?;
                scores.check_tags(&paths, &results)?;
                let rows = results.iter_mut().zip(paths.chunks(self.form.steps)).enumerate();
                for (row, (log_z, path)) in rows.filter(|(_, (log_z, _))| log_z.is_finite()) {
                    *log_z = log_probability(scores.of_path(row, path), *log_z);
                }
            }
            None => {
                for (result, &offset) in results.iter_mut().zip(&scores.offsets) {
                    *result = restored(*result, offset);
                }
            }
        }
        // A result that overflows the wide type is infinite, and passes no gradient.
        results.iter_mut().for_each(|result| *result = F::Wide::of(*result).as_f64());
        cx.extra::<f64>(0)?.into_iter().for_each(|kept| kept.copy_from_slice(&results));
        for (slot, result) in cx.output::<F>(0)?.iter_mut().zip(results) {
            *slot = F::narrow(Real::of(result));
        }
        Ok(())
    }
}

/// The gradient of a quantity: each part's uses by a path, less its expected uses.
///
/// Takes the parts of its [`Form`], the cotangent and the quantity's extra outputs.
struct Counts {
    form: Form,
    quantity: Quantity,
    /// In the order of [`SCORED`].
    wanted: [bool; 4],
}

impl Counts {
    /// The input that each output is the gradient of.
    fn targets(&self) -> impl Iterator<Item = usize> {
        SCORED
            .into_iter()
            .filter(|&part| self.wanted[part as usize])
            .filter_map(|part| self.form.input(part))
    }

    fn run<F: FloatElement>(&self, cx: &mut ForwardContext<'_>) -> Result<()> {
        let mut outputs = 0..;
        let mut next =
            |part: Part| match self.wanted[part as usize].then(|| outputs.next()).flatten() {
                Some(output) => cx.zeroed_output::<F>(output),
                None => Ok(Default::default()),
            };
        let [moves, emissions, start, end] =
            [next(Part::Moves)?, next(Part::Emissions)?, next(Part::Start)?, next(Part::End)?];
        add_wide(moves, |moves| {
            add_wide(emissions, |emissions| {
                add_wide(start, |start| {
                    add_wide(end, |end| self.count::<F>(cx, [moves, emissions, start, end]))
                })
            })
        })
    }

    /// Gradients that are not wanted are empty.
    fn count<F: FloatElement>(
        &self,
        cx: &ForwardContext<'_>,
        mut gradients: [&mut [F::Wide]; 4],
    ) -> Result<()> {
        let first = self.form.input_count();
        let is_handed = match self.quantity {
            Quantity::Viterbi => Default::default(),
            _ => cx.input(first + 3)?.values::<bool>()?,
        };
        // The planes that were kept stand in for the emissions.
        let is_kept = self.form.is_factored() && kept_planes(&self.form) > 0;
        let swept = self.quantity != Quantity::Viterbi && (!is_kept || is_handed.contains(&true));
        let scores = Scores::read::<F>(self.form, cx, swept)?;
        if scores.is_empty() {
            return Ok(());
        }
        let (g, results) =
            (wide_values::<F>(cx.input(first)?)?, cx.input(first + 1)?.values::<f64>()?);
        // An empty row's cotangent must not set the scale of the others': it may well be 1 / 0.
        let of = |row: usize| match scores.lengths[row] {
            0 => Default::default(),
            _ => weight(g[row], results[row]),
        };
        let weights: Vec<_> = (0..self.form.rows).map(of).collect();
        // A shared part may be used so often that adding the uses one by one in f32 would drift.
        let mut tallies: [Vec<f64>; 4] = Default::default();
        let by_paths = self.form.is_factored() && self.form.input(Part::Tags).is_some();
        for part in [Part::Start, Part::End].into_iter().chain(by_paths.then_some(Part::Moves)) {
            tallies[part as usize] = memory::zeroed(gradients[part as usize].len())?;
        }
        if self.quantity != Quantity::Viterbi {
            let negated = self.quantity == Quantity::LogProb;
            let weights: Vec<_> =
                weights.iter().map(|&weight| if negated { -weight } else { weight }).collect();
            let saved = cx.input(first + 2)?.values()?;
            let unless_handed =
                |(&weight, &is_handed)| if is_handed { Default::default() } else { weight };
            let own: Vec<_> = weights.iter().zip(&*is_handed).map(unless_handed).collect();
            expected(&scores, &saved, &own, &mut gradients, &mut tallies)?;
            handover::add_expected(&scores, &is_handed, &weights, &mut gradients, &mut tallies)?;
            // The sweeps keep a NaN row out of what all rows share, but a NaN cotangent must show there.
            if weights.iter().zip(&*results).any(|(g, y)| g.as_f64().is_nan() && y.is_finite()) {
                let moves = self.form.is_factored().then_some(Part::Moves);
                for part in [Part::Start, Part::End].into_iter().chain(moves) {
                    gradients[part as usize].fill(Real::of(f64::NAN));
                }
            }
        }
        if let Some(input) = self.form.input(Part::Tags) {
            let paths = cx.input(input)?.values::<i64>()?;
            for row in (0..self.form.rows).filter(|&row| results[row].is_finite()) {
                scores.along(row, &paths, |part, index| {
                    if let Some(tally) = tallies[part as usize].get_mut(index) {
                        *tally += weights[row].as_f64();
                    } else if let Some(count) = gradients[part as usize].get_mut(index) {
                        *count += weights[row];
                    }
                });
            }
        }
        for (gradient, tallies) in gradients.into_iter().zip(tallies) {
            for (count, tally) in gradient.iter_mut().zip(tallies) {
                *count = Real::of(count.as_f64() + tally);
            }
        }
        Ok(())
    }
}

/// Writes each part's expected number of uses, with `weights` for the rows. Those of `start` and
/// `end` go to `tallies`.
fn expected<T: Real>(
    scores: &Scores<'_, T>,
    saved: &[T],
    weights: &[T],
    gradients: &mut [&mut [T]; 4],
    tallies: &mut [Vec<f64>; 4],
) -> Result<()> {
    let (Form { rows, steps, tags, .. }, [moves, emissions, ..]) = (scores.form, gradients);
    // The first and the last tags' marginals are the gradients of `start` and `end`.
    let held = if emissions.is_empty() { steps.min(PLACES) } else { steps };
    let mut own = memory::zeroed(if emissions.is_empty() { rows * held * tags } else { 0 })?;
    let nodes = if emissions.is_empty() { &mut own } else { &mut **emissions };
    Sweeps::new(scores, true)?.gradients(saved, weights, nodes, moves)?;
    for (row, &length) in scores
        .lengths
        .iter()
        .enumerate()
        .filter(|&(row, &length)| length > 0 && !weights[row].is_nan())
    {
        let last = if held == steps { length - 1 } else { place(length - 1, true) };
        for (part, step) in [(Part::Start, 0), (Part::End, last)] {
            for (tag, tally) in tallies[part as usize].iter_mut().enumerate() {
                *tally += nodes[(row * held + step) * tags + tag].as_f64();
            }
        }
    }
    Ok(())
}

impl Op for Counts {
    fn name(&self) -> &str {
        "linear_chain_backward"
    }

    fn shapes(&self, cx: &mut ShapeContext<'_>) -> Result<()> {
        self.targets().try_for_each(|input| {
            let input = cx.input(input)?;
            cx.output(input.shape(), input.dtype())
        })
    }

    fn forward(&self, cx: &mut ForwardContext<'_>) -> Result<()> {
        try_float!(cx.input(0)?.dtype(), F => self.run::<F>(cx))
    }

    fn save(&self, _: &mut SaveContext<'_>) {}
}
