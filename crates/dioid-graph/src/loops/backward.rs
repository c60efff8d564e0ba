//! The gradient of a loop: a loop the other way, which recomputes each step.
//!
//! | Forward | Its cotangent or gradient, in the backward loop |
//! | --- | --- |
//! | a carry | a carry |
//! | a sequence, or a stacked result | a stacked result, or a sequence |
//! | a shared argument, or a summed result | a summed result, or a shared argument |

use dioid_tensor::op::BackwardContext;
use dioid_tensor::{Result, Tensor};

use super::{Collect, Loop, Roles};
use crate::pullback::{Paths, chosen, pull};
use crate::records::{close, like, record};

/// The backward loop of a loop, and where its inputs and outputs belong.
pub struct Reversal {
    /// Its inputs are the cotangents of `carried`, the history, the sequences, the cotangents of
    /// `stacked`, the shared inputs, the cotangents of `summed`, and `constants`.
    pub reverse: Loop,
    /// The forward inputs whose gradients are its outputs. They start with `carried`.
    pub targets: Vec<usize>,
    /// The carries that have cotangents.
    pub carried: Vec<usize>,
    /// The stacked outputs that do, where the history counts after the others.
    pub stacked: Vec<usize>,
    summed: Vec<usize>,
    constants: Vec<Tensor>,
}

impl Reversal {
    /// `wanted` has a flag for each input, and `seeded` for each output and each history.
    fn new(forward: &Loop, mut wanted: Vec<bool>, mut seeded: Vec<bool>) -> Result<Self> {
        let (body, roles) = forward.with_history(true);
        // Gradients pass from step to step through carries that the caller did not ask about.
        let paths = loop {
            let (paths, mut grew) = (Paths::new(&body, &wanted, &seeded), false);
            for carry in 0..roles.carries {
                grew |= paths.moves(carry) && !std::mem::replace(&mut wanted[carry], true);
                grew |= paths.reaches(carry) && !std::mem::replace(&mut seeded[carry], true);
            }
            if !grew {
                break paths;
            }
        };
        let passes = |result: usize| seeded[result] && paths.moves(result);
        let carried = chosen(roles.carries, |carry| paths.reaches(carry) || passes(carry));
        let [stacked, summed] = [Collect::Stack, Collect::Sum].map(|role| {
            chosen(seeded.len(), |result| roles.results[result] == role && passes(result))
        });
        let targets = chosen(wanted.len(), |input| {
            if input < roles.carries { carried.contains(&input) } else { paths.reaches(input) }
        });

        let (varying, shared) = body.arguments.split_at(roles.varying());
        let results = |results: &[usize]| {
            results.iter().map(|&result| body.results[result]).collect::<Vec<_>>()
        };
        let groups = [
            results(&carried),
            varying.to_vec(),
            results(&stacked),
            shared.to_vec(),
            results(&summed),
        ];
        let mut step = record(groups.iter().flat_map(|group| like(&body, group)), |mut rest| {
            let [of_carries, varying, of_stacks, shared, of_sums] =
                groups.each_ref().map(|group| rest.split_off(..group.len()).unwrap_or_default());
            let seeds = [&carried[..], &stacked, &summed]
                .concat()
                .into_iter()
                .zip([of_carries, of_stacks, of_sums].concat());
            let gradients = pull(&body, &[varying, shared].concat(), &targets, seeds)?;
            let widen = |(gradient, &input): (Tensor, &usize)| {
                if input < varying.len() { Ok(gradient) } else { gradient.widened() }
            };
            gradients.into_iter().zip(&targets).map(widen).collect()
        })?;
        let constants = close(&mut step).iter().map(Tensor::bare).collect();

        let role = |&input: &usize| match input {
            _ if input < roles.carries => Collect::Carry,
            _ if input < roles.varying() => Collect::Stack,
            _ => Collect::Sum,
        };
        let results = targets.iter().map(role).collect();
        let roles =
            Roles { carries: carried.len(), sequences: varying.len() + stacked.len(), results };
        let reverse = Loop::new(
            if forward.roles.carries > 0 { "scan" } else { "map" },
            step,
            roles,
            forward.length,
            !forward.reverse,
        );
        Ok(Self { reverse, targets, carried, stacked, summed, constants })
    }

    /// For the gradients that `cx` wants.
    pub fn of(forward: &Loop, cx: &BackwardContext<'_>) -> Result<Self> {
        let wanted = (0..cx.input_count()).map(|input| cx.wants(input)).collect();
        let mut seeded: Vec<_> = cx.cotangents().iter().map(Option::is_some).collect();
        seeded.resize(forward.roles.results.len() + forward.roles.carries, false);
        Self::new(forward, wanted, seeded)
    }

    /// The backward loop's inputs.
    pub fn inputs(
        &self,
        forward: &Loop,
        history: Vec<Tensor>,
        cx: &BackwardContext<'_>,
    ) -> Result<Vec<Tensor>> {
        let inputs = cx.all_inputs()?;
        let (sequences, shared) = inputs[forward.roles.carries..].split_at(forward.roles.sequences);
        let given = |outputs: &[usize]| {
            outputs.iter().filter_map(|&output| cx.cotangents()[output].clone()).collect::<Vec<_>>()
        };
        let carries =
            self.carried.iter().map(|&carry| cx.cotangent(carry)).collect::<Result<Vec<_>>>()?;
        Ok([
            &carries[..],
            &history,
            sequences,
            &given(&self.stacked),
            shared,
            &given(&self.summed),
            &self.constants,
        ]
        .concat())
    }

    /// Sets every wanted gradient, from the backward loop's outputs.
    pub fn finish(
        targets: &[usize],
        gradients: Vec<Tensor>,
        cx: &mut BackwardContext<'_>,
    ) -> Result<()> {
        (0..cx.input_count()).for_each(|input| cx.set_no_gradient(input));
        targets.iter().zip(gradients).try_for_each(|(&input, gradient)| {
            cx.set_gradient_with(input, |cx| gradient.to_dtype(cx.input_dtype(input)?))
        })
    }
}

pub fn backward(forward: &Loop, cx: &mut BackwardContext<'_>) -> Result<()> {
    let reversal = Reversal::of(forward, cx)?;
    let history = (0..forward.roles.carries).map(|carry| cx.extra(carry)).collect::<Result<_>>()?;
    let inputs = reversal.inputs(forward, history, cx)?;
    Reversal::finish(&reversal.targets, reversal.reverse.apply(&inputs)?, cx)
}
