//! The gradient of a loop: a loop the other way, which recomputes each step.
//!
//! | Forward | Its cotangent or gradient, in the backward loop |
//! | --- | --- |
//! | a carry | a carry |
//! | a sequence, or a stacked result | a stacked result, or a sequence |
//! | a shared argument, or a summed result | a summed result, or a shared argument |
//!
//! If a carry is [live](crate::activity) at only some steps, the backward loop also carries *flags*
//! that tell whether it is.

use std::ops::Range;
use std::sync::Arc;

use dioid_tensor::op::BackwardContext;
use dioid_tensor::{Result, Tensor};

use crate::activity::Liveness;
use crate::operations::{Collect, Gradients, History, Loop, Roles};
use crate::pullback::{pull, set_gradients, wanted_inputs};
use crate::records::{TryVec, borrowed, chosen, close, picked, record};

/// The backward loop of a loop, and where its inputs and outputs belong.
pub struct Reversal {
    /// Its inputs are the flags of `flagged`, the cotangents of `carried`, the history, the sequences,
    /// the cotangents of `stacked`, the shared inputs, the cotangents of `summed`, and `constants`.
    pub reverse: Loop,
    /// The same steps as one or two loops, in the order in which they run; only [`of`](Self::of) makes them.
    /// The second takes neither the flags nor the constants.
    pub stages: Vec<Loop>,
    /// For each of its outputs, the forward input whose gradient that is, if any.
    pub targets: Vec<Option<usize>>,
    /// The carries that have cotangents at some step.
    carried: Vec<usize>,
    flagged: Vec<usize>,
    /// The stacked outputs that have cotangents, where the history counts after the others.
    pub stacked: Vec<usize>,
    summed: Vec<usize>,
    constants: Vec<Tensor>,
    history: Option<History>,
}

impl Reversal {
    pub(super) fn new(forward: &Loop, liveness: &Liveness) -> Result<Self> {
        let Liveness { seeded, reached, .. } = liveness;
        let carried = chosen(forward.roles.carries, &|carry| seeded[carry] || reached[carry]);
        let mut reversal = Self::carrying(carried, forward, liveness)?;
        reversal.constants = close(&mut reversal.reverse.body).iter().map(Tensor::bare).collect();
        Ok(reversal)
    }

    /// With the constants still in the body.
    fn carrying(carried: Vec<usize>, forward: &Loop, liveness: &Liveness) -> Result<Self> {
        let (body, roles) = forward.with_history(true);
        let Liveness { seeded, reached, intermittent, gated, .. } = liveness;
        let flagged = if gated.is_empty() { Vec::new() } else { intermittent.clone() };
        let [stacked, summed] = [Collect::Stack, Collect::Sum].map(|role| {
            chosen(seeded.len(), &|result| roles.results[result] == role && seeded[result])
        });
        let others = chosen(reached.len(), &|input| input >= roles.carries && reached[input]);

        let (varying, shared) = body.arguments.split_at(roles.varying());
        let stand_ins = |values: &[usize]| picked(&body.values, values);
        let results = |results: &[usize]| stand_ins(&picked(&body.results, results));
        let groups = [
            results(&flagged).iter().map(|carry| flag(false, carry)).try_vec()?,
            results(&carried),
            stand_ins(varying),
            results(&stacked),
            stand_ins(shared),
            results(&summed),
        ];
        let step = record(&groups.concat(), |mut rest| {
            let [flags, of_carries, varying, of_stacks, shared, of_sums] =
                groups.each_ref().map(|group| rest.split_off(..group.len()).unwrap_or_default());
            let used = |result| {
                let own = flagged.iter().position(|&carry| carry == result);
                own.filter(|_| gated.contains(&result)).map(|at| flags[at].clone())
            };
            let all = [&carried[..], &stacked, &summed].concat();
            let seeds = all.into_iter().zip([of_carries, of_stacks, of_sums].concat());
            let (roots, cotangents): (Vec<_>, Vec<_>) = seeds.filter(|&(at, _)| seeded[at]).unzip();
            let (arguments, targets) =
                ([varying, shared].concat(), [&carried[..], &others].concat());
            let mut results = pull(&body, &arguments, &targets, &roots, &cotangents, &used)?;
            for (gradient, &input) in results.iter_mut().zip(&targets) {
                if input >= varying.len() {
                    *gradient = gradient.widened()?;
                }
            }
            Ok([flags_before(liveness, flags)?, results].concat())
        })?;

        let carries = carried.len() + flagged.len();
        let role =
            |&input: &usize| if input < varying.len() { Collect::Stack } else { Collect::Sum };
        let results = std::iter::repeat_n(Collect::Carry, carries).chain(others.iter().map(role));
        let sequences = varying.len() + stacked.len();
        let name = if forward.roles.carries > 0 { "scan" } else { "map" };
        let roles = Roles { carries, sequences, results: results.collect() };
        let mut reverse = Loop::new(name, step, roles, forward.length, !forward.reverse);
        reverse.recomputes = true;

        let mut targets = vec![None; flagged.len()];
        targets.extend(carried.iter().map(|&at| reached[at].then_some(at)));
        targets.extend(others.into_iter().map(Some));
        let (stages, constants, history) = Default::default();
        Ok(Self { reverse, stages, targets, carried, flagged, stacked, summed, constants, history })
    }

    /// For the gradients that `cx` wants.
    ///
    /// Usually only the last step or two differ in their live carries. The others then make a second stage
    /// that has no gates, since gates keep the planner from summing a weight's gradient in one product.
    pub fn of(forward: &Loop, cx: &BackwardContext<'_>) -> Result<Self> {
        let mut liveness = liveness(forward, cx, cx.cotangents());
        let is_gated = !liveness.gated.is_empty();
        let reversal = Self::new(forward, &liveness)?;
        let stages = match liveness.settled.take().filter(|_| is_gated) {
            Some((last, live)) => {
                liveness.gated.clear();
                liveness.seeded.iter_mut().zip(live).for_each(|(seeded, live)| *seeded &= live);
                let others = Self::carrying(reversal.carried.clone(), forward, &liveness)?.reverse;
                vec![reversal.reverse.with_length(last), others.with_length(forward.length - last)]
            }
            None => vec![reversal.reverse.clone()],
        };
        Ok(Self { stages, history: is_gated.then(|| history_op(forward, cx)), ..reversal })
    }

    /// The history of the forward loop on `inputs`, as a backward loop that will be differentiated
    /// must read it.
    pub fn history(&self, inputs: &[Tensor], history: Vec<Tensor>) -> Result<Vec<Tensor>> {
        self.history.clone().map_or(Ok(history.clone()), |op| tracked_history(op, inputs, &history))
    }

    /// The backward loop's inputs, from the forward loop's and the cotangents of its outputs.
    pub fn inputs(
        &self,
        forward: &Loop,
        inputs: &[Tensor],
        history: &[Tensor],
        cotangents: &[Option<Tensor>],
    ) -> Result<Vec<Tensor>> {
        let (sequences, shared) = inputs[forward.roles.carries..].split_at(forward.roles.sequences);
        let given = |outputs| picked(cotangents, outputs).into_iter().flatten().collect::<Vec<_>>();
        let or_zeros = |&carry: &usize| {
            cotangents[carry].clone().unwrap_or_else(|| inputs[carry].zeros_like())
        };
        let is_live = |&carry: &usize| flag(cotangents[carry].is_some(), &inputs[carry]);
        Ok([
            &self.flagged.iter().map(is_live).try_vec()?,
            &self.carried.iter().map(or_zeros).collect::<Vec<_>>(),
            history,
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
        targets: &[Option<usize>],
        outputs: Vec<Tensor>,
        cx: &mut BackwardContext<'_>,
    ) -> Result<()> {
        set_gradients(narrowed(by_input(targets, outputs, cx.input_count()), cx)?, cx)
    }
}

fn flag(value: bool, carry: &Tensor) -> Result<Tensor> {
    Tensor::scalar(value).to_device(carry.device())
}

/// The flags of the step before, from those of this step.
fn flags_before(liveness: &Liveness, flags: &[Tensor]) -> Result<Vec<Tensor>> {
    let Liveness { intermittent, reach, steady, .. } = liveness;
    let before = |(&carry, own): (&usize, &Tensor)| {
        let mut feeding = intermittent.iter().zip(flags).filter(|(from, _)| reach[**from][carry]);
        feeding.try_fold(flag(steady[carry], own)?, |any, (_, flag)| any.or(flag))
    };
    intermittent.iter().zip(flags).map(before).try_vec()
}

fn liveness(forward: &Loop, cx: &BackwardContext<'_>, cotangents: &[Option<Tensor>]) -> Liveness {
    Liveness::new(forward, &wanted_inputs(cx), &seeded(cotangents))
}

fn seeded(cotangents: &[Option<Tensor>]) -> Vec<bool> {
    cotangents.iter().map(Option::is_some).collect()
}

fn history_op(forward: &Loop, cx: &BackwardContext<'_>) -> History {
    History { steps: forward.clone(), seeded: seeded(cx.cotangents()) }
}

/// The `history` of a loop on `inputs`, with its gradient passing through `op`.
fn tracked_history(op: History, inputs: &[Tensor], history: &[Tensor]) -> Result<Vec<Tensor>> {
    let detached: Vec<_> = history.iter().map(Tensor::detach).collect();
    Tensor::apply_many(op, &[borrowed(inputs), borrowed(&detached)].concat())
}

fn by_input(targets: &[Option<usize>], outputs: Vec<Tensor>, inputs: usize) -> Gradients {
    let mut gradients = vec![None; inputs];
    for (target, output) in targets.iter().zip(outputs) {
        if let &Some(input) = target {
            gradients[input] = Some(output);
        }
    }
    gradients
}

/// The wanted gradients, in their inputs' dtypes. Sums over the steps come in the wide dtype.
fn narrowed(mut gradients: Gradients, cx: &BackwardContext<'_>) -> Result<Gradients> {
    for (input, gradient) in gradients.iter_mut().enumerate() {
        if let Some(wide) = gradient.take().filter(|_| cx.wants(input)) {
            *gradient = Some(wide.to_dtype(cx.input_dtype(input)?)?);
        }
    }
    Ok(gradients)
}

/// Passes `cotangents` back through the steps of `range` alone.
fn through(
    forward: &Loop,
    range: Range<usize>,
    history: &[Tensor],
    cotangents: &[Option<Tensor>],
    cx: &BackwardContext<'_>,
) -> Result<Gradients> {
    let (part, roles) = (forward.with_length(range.len()), &forward.roles);
    let rows = |x: &Tensor| x.slice(0, range.clone());
    let (mut inputs, mut cotangents) = (cx.all_inputs()?, cotangents.to_vec());
    for sequence in &mut inputs[roles.carries..roles.varying()] {
        *sequence = rows(sequence)?;
    }
    for (output, cotangent) in cotangents.iter_mut().enumerate() {
        if roles.results.get(output).is_none_or(|&role| role == Collect::Stack) {
            *cotangent = cotangent.as_ref().map(rows).transpose()?;
        }
    }
    let history = history.iter().map(rows).try_vec()?;
    let reversal = Reversal::new(&part, &liveness(&part, cx, &cotangents))?;
    let reverse_inputs = reversal.inputs(&part, &inputs, &history, &cotangents)?;
    Ok(by_input(&reversal.targets, reversal.reverse.apply(&reverse_inputs)?, inputs.len()))
}

/// The gradients by two loops: over the last step, and over the others, which usually need no gates.
fn with_last_step_peeled(
    forward: &Loop,
    history: &[Tensor],
    cx: &BackwardContext<'_>,
) -> Result<Gradients> {
    let Loop { length, reverse, roles: Roles { carries, .. }, .. } = *forward;
    let [last, others] =
        if reverse { [0..1, 1..length] } else { [length - 1..length, 0..length - 1] };
    let mut cotangents = cx.cotangents().to_vec();
    let of_last = through(forward, last.clone(), history, &cotangents, cx)?;
    cotangents[..carries].clone_from_slice(&of_last[..carries]);
    let mut gradients = through(forward, others.clone(), history, &cotangents, cx)?;

    for (input, (gradient, of_last)) in gradients.iter_mut().zip(of_last).enumerate().skip(carries)
    {
        *gradient = match (of_last, gradient.take()) {
            (None, None) => None,
            (of_last, of_others) if input < forward.roles.varying() => {
                let zeros = cx.input(input)?.zeros_like();
                let mut parts = [
                    of_others.map_or_else(|| zeros.slice(0, others.clone()), Ok)?,
                    of_last.map_or_else(|| zeros.slice(0, last.clone()), Ok)?,
                ];
                parts.rotate_left(usize::from(reverse));
                Some(Tensor::concat(&parts, 0)?)
            }
            (Some(of_last), Some(of_others)) => Some((of_last + of_others)?),
            (of_last, of_others) => of_last.or(of_others),
        };
    }
    Ok(gradients)
}

pub fn backward(forward: &Loop, cx: &mut BackwardContext<'_>) -> Result<()> {
    let (liveness, inputs) = (liveness(forward, cx, cx.cotangents()), cx.all_inputs()?);
    let history = (0..forward.roles.carries).map(|carry| cx.extra(carry)).try_vec()?;
    let gradients = if forward.length > 1 && !liveness.gated.is_empty() {
        let history = tracked_history(history_op(forward, cx), &inputs, &history)?;
        with_last_step_peeled(forward, &history, cx)?
    } else {
        let reversal = Reversal::new(forward, &liveness)?;
        let reverse_inputs = reversal.inputs(forward, &inputs, &history, cx.cotangents())?;
        by_input(&reversal.targets, reversal.reverse.apply(&reverse_inputs)?, inputs.len())
    };
    let mut gradients = narrowed(gradients, cx)?;
    if let Some(repair) = forward.repair {
        gradients = repair(Arc::new(forward.with_length(forward.length)), cx, gradients)?;
    }
    set_gradients(gradients, cx)
}
