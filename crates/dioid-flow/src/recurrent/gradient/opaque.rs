//! Finding which elements of its inputs an operation uses, when nothing is known of it.
//!
//! Each *candidate* is a guess at those elements, and a [probe](super::probe) must confirm it. There are
//! three ways to guess, as an input may hold the rows
//!
//! 1. along axes of their own, as the output does;
//! 2. flattened into a longer axis;
//! 3. in any other pattern, which the operation's own gradient shows.

use dioid_graph::internal::{TryVec, reapply};
use dioid_tensor::internal::{Step, partial_vjp};
use dioid_tensor::{Result, Tensor, Tree};

use super::masks::{any_to, count, everywhere, padded};
use super::probe::{Filler, agree, has_nan, is_unaffected};

/// One output of an operation, and where it is used.
pub struct UsedOutput<'a> {
    step: &'a Step,
    inputs: Vec<Tensor>,
    output: usize,
    /// The output's usage, with size 1 on the axes along which it is constant.
    mask: &'a Tensor,
    /// The output's values where it is used, and zeros elsewhere.
    expected: Tensor,
}

impl<'a> UsedOutput<'a> {
    /// `value` is that output of `step` for these `inputs`.
    pub fn new(
        step: &'a Step,
        inputs: Vec<Tensor>,
        (output, value): (usize, Tensor),
        mask: &'a Tensor,
    ) -> Result<Self> {
        let own = Self { step, inputs, output, mask, expected: mask.select(value, 0)? };
        if !has_nan(&own.expected)? {
            return Ok(own);
        }
        // A result that is NaN proves nothing, so the experiments run on numbers.
        let inputs = own.inputs.map_leaves(|x| match has_nan(x)? {
            true => Filler::Fractions.outside(&x.eq(x)?, x),
            false => Ok(x.clone()),
        })?;
        let Ok(expected) = own.run(&inputs) else { return Ok(own) };
        Ok(Self { inputs, expected, ..own })
    }

    /// The usage of each input.
    pub fn of_inputs(&self) -> Result<Vec<Tensor>> {
        let ordinary = self.inputs.map_leaves(ordinary)?;
        // A cotangent of NaN marks what the gradient reaches, however small its factor.
        let reached = self.gradients(&ordinary, f64::NAN, None).ok();
        let usage = |(input, x): (usize, &Tensor)| {
            let mut keep = everywhere(true, x)?;
            if !x.dtype().is_float() {
                return Ok(keep);
            }
            let mut candidates = self.lined_up(x)?;
            if let Some(reached) = &reached {
                candidates.push(reached[input].ne(&reached[input])?);
            }
            // If the output ignores the whole input, it confirms every candidate. But the gradient may
            // still read that input, as a straight-through estimator's does.
            let is_read = !self.output_depends_only_on(input, &everywhere(false, x)?)?;
            for candidate in candidates {
                if count(&candidate)? < candidate.len()
                    && (!is_read || self.output_depends_only_on(input, &candidate)?)
                    && self.gradients_depend_only_on(&ordinary, input, &candidate)?
                {
                    keep = keep.and(candidate)?;
                }
            }
            Ok(keep)
        };
        self.inputs.iter().enumerate().map(usage).try_vec()
    }

    /// The first two kinds of candidate for `x`, from each run of the output's axes.
    fn lined_up(&self, x: &Tensor) -> Result<Vec<Tensor>> {
        let (sizes, mut candidates) = (self.mask.shape(), Vec::new());
        let varying = || (0..sizes.len()).filter(|&axis| sizes[axis] > 1);
        for (first, last) in varying().flat_map(|first| varying().map(move |last| (first, last))) {
            let Some(run) = sizes.get(first..=last).filter(|run| !run.is_empty()) else { continue };
            let slices = any_to(self.mask.clone(), &padded(run, first, sizes.len()))?;
            for (offset, own) in x.shape().windows(run.len()).enumerate() {
                if run.iter().zip(own).all(|(&size, &own)| size == 1 || size == own) {
                    candidates.push(slices.reshape(padded(run, offset, x.rank()))?);
                }
            }
            let rows = slices.len();
            for (axis, &size) in x.shape().iter().enumerate() {
                if size > rows && size.is_multiple_of(rows) {
                    let repeated = slices.reshape([rows])?.broadcast_to([size / rows, rows])?;
                    for order in [repeated.transpose(0, 1)?, repeated] {
                        candidates.push(order.reshape(padded(&[size], axis, x.rank()))?);
                    }
                }
            }
        }
        Ok(candidates)
    }

    fn run(&self, inputs: &[Tensor]) -> Result<Tensor> {
        self.mask.select(&reapply(&self.step.op, inputs)?[self.output], 0)
    }

    fn output_depends_only_on(&self, input: usize, keep: &Tensor) -> Result<bool> {
        is_unaffected(std::slice::from_ref(&self.expected), &|filler| {
            Ok(vec![self.run(&filled(&self.inputs, input, keep, filler)?)?])
        })
    }

    /// Whether filling an input outside `keep` leaves every finite gradient as it is. The true inputs show
    /// what depends on their values, and the `ordinary` ones what their NaN would hide.
    fn gradients_depend_only_on(
        &self,
        ordinary: &[Tensor],
        input: usize,
        keep: &Tensor,
    ) -> Result<bool> {
        for inputs in [&self.inputs, ordinary] {
            let Ok(expected) = self.gradients(inputs, 1.0, None) else { continue };
            let Ok(found) = self.gradients(inputs, 1.0, Some((input, keep))) else {
                return Ok(false);
            };
            for (found, expected) in found.iter().zip(&expected) {
                if found.dtype().is_float()
                    && !agree(&expected.is_finite()?.select(found, expected)?, expected)?
                {
                    return Ok(false);
                }
            }
        }
        Ok(true)
    }

    /// The gradients of `inputs`, one of which may be filled, for ordinary cotangents times `scale`.
    fn gradients(
        &self,
        inputs: &[Tensor],
        scale: f64,
        fill: Option<(usize, &Tensor)>,
    ) -> Result<Vec<Tensor>> {
        let inputs = inputs.to_vec().tracked();
        let output = match fill {
            Some((input, keep)) => self.run(&filled(&inputs, input, keep, Filler::Fractions)?)?,
            None => self.run(&inputs)?,
        };
        let cotangent = (ordinary(&output.bare())? * scale)?;
        Ok(partial_vjp(vec![(output, cotangent)], &inputs)?.detach())
    }
}

fn filled(inputs: &[Tensor], input: usize, keep: &Tensor, filler: Filler) -> Result<Vec<Tensor>> {
    let mut inputs = inputs.to_vec();
    inputs[input] = filler.outside(keep, &inputs[input])?;
    Ok(inputs)
}

/// Fractions in place of all of a float tensor. They are others than the filler's.
fn ordinary(x: &Tensor) -> Result<Tensor> {
    match x.dtype().is_float() {
        true => Filler::Fractions.outside(&everywhere(false, x)?, x)?.neg()? + 1.0,
        false => Ok(x.clone()),
    }
}
