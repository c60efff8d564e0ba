//! The best paths of a group, with each row's tags in the lanes.

use dioid_cpu::logspace::largest_term;
use dioid_cpu::matrix::MatRef;
use dioid_cpu::memory::{self, Result, Scratch};
use dioid_cpu::simd::{self, Isa, Mask, Real, Vector, cover_vectors, for_vectors};
use dioid_cpu::{dispatch, reduce};

use super::bounds::{centred, is_centred, lowered, state};
use super::close_calls::{CloseCalls, KeptStates, Onward};
use crate::chain::dense::moves::Operand;
use crate::chain::dense::stepwise::StepwiseForward;
use crate::chain::dense::trellis::{ForwardStep, RowGroup, TrellisStep};

/// Writes the group's best scores and paths. Shared transitions come as an operand and, if dense, transposed.
pub fn run<T: Real>(
    group: &RowGroup<'_, T>,
    operand: Option<&Operand<T>>,
    columns: Option<MatRef<'_, T>>,
    best: &mut [f64],
    paths: &mut [&mut [i64]],
) -> Result<()> {
    let (mut trellis, mut taken) = (Scratch::new(group.len())?, vec![0.0; group.rows.len()]);
    let firsts = sweep(group, operand, &mut trellis, &mut taken)?;
    let mut onward = Onward::new(group.scores, columns)?;
    trace_back(group, &mut onward, &trellis, paths)?;
    let mut close_calls = CloseCalls::new(group.scores, columns)?;
    for (slot, &row) in group.order.iter().enumerate() {
        let (trellis, at) = (&trellis[..], row - group.rows.start);
        let mut states = RowStates { group, onward: &mut onward, trellis, firsts: &firsts, slot };
        best[at] = close_calls.settle(row, &mut states, taken[slot], paths[at]);
    }
    Ok(())
}

/// Fills the trellis, and gives where each step begins in it. Each slot's `taken` gets what is taken out
/// of its states, or NaN if one of them is NaN or +inf.
fn sweep<T: Real>(
    group: &RowGroup<'_, T>,
    operand: Option<&Operand<T>>,
    trellis: &mut [T],
    taken: &mut [f64],
) -> Result<Vec<usize>> {
    let tags = group.tags();
    let mut firsts = memory::with_capacity(group.steps.len())?;
    let mut incoming = Scratch::matrix(group.reaching(0), tags)?;
    group.start(&mut incoming);
    let mut first = 0;
    for index in group.steps.clone() {
        let rows = group.reaching(index);
        let (len, (earlier, states)) = (rows * tags, trellis.split_at_mut(first));
        let incoming = &mut incoming[..len];
        if let Some(&before) = firsts.last() {
            let step =
                TrellisStep { index, rows, before: before..before + len, here: first..first + len };
            let before = &earlier[step.before.clone()];
            match operand {
                Some(operand) => operand.multiply::<true>(
                    MatRef::new(before, rows, tags),
                    incoming,
                    group.threads,
                )?,
                None => StepwiseForward::<T, true>(group).advance(&step, before, incoming)?,
            }
        }
        dispatch!(group.level, |isa| simd::specialised::<T, _, _>(
            isa,
            tags,
            #[inline(always)]
            |tags| {
                for (slot, &row) in group.order[..rows].iter().enumerate() {
                    let terms = [&incoming[slot * tags..], group.scores.emissions(row, index)];
                    let states = &mut states[slot * tags..][..tags];
                    taken[slot] += enter(isa, terms, is_centred::<T>(index), states);
                }
            },
        ));
        firsts.push(first);
        first += len;
    }
    Ok(firsts)
}

/// Writes one row's states at one step, and gives what it takes out of them.
#[inline(always)]
fn enter<T: Real, S: Isa>(isa: S, terms: [&[T]; 2], centre: bool, states: &mut [T]) -> f64 {
    let (incoming, emissions) = (&terms[0][..states.len()], &terms[1][..states.len()]);
    let mut is_poisoned = Mask::none(isa);
    cover_vectors::<T, S>(
        isa,
        states.len(),
        #[inline(always)]
        |at, n| {
            let incoming = Vector::load(isa, &incoming[at..][..n]);
            let emission = Vector::load(isa, &emissions[at..][..n]);
            is_poisoned =
                is_poisoned | !(incoming + emission).lt(Vector::splat(isa, T::infinity()));
            state(incoming, emission).store(&mut states[at..][..n]);
        },
    );
    if is_poisoned.any() {
        return f64::NAN;
    }
    if !centre {
        return 0.0;
    }
    let top = reduce::fold(isa, &reduce::MAX, states);
    simd::update(
        isa,
        [],
        states,
        #[inline(always)]
        |state, []| centred(state, Vector::splat(isa, top)),
    );
    top.as_f64()
}

/// All rows step back together, so that their chains of dependent loads overlap.
fn trace_back<T: Real>(
    group: &RowGroup<'_, T>,
    onward: &mut Onward<'_, T>,
    trellis: &[T],
    paths: &mut [&mut [i64]],
) -> Result<()> {
    let (tags, mut next) = (group.tags(), vec![None; group.rows.len()]);
    group.backwards(|TrellisStep { index: step, rows, here, .. }| {
        let states = &trellis[here];
        dispatch!(group.level, |isa| simd::specialised::<T, _, _>(
            isa,
            tags,
            #[inline(always)]
            |tags| {
                for (slot, (next, &row)) in next[..rows].iter_mut().zip(group.order).enumerate() {
                    let transitions = onward.to(row, step, *next);
                    let tag = first_best(isa, &states[slot * tags..][..tags], transitions);
                    (*next, paths[row - group.rows.start][step]) = (Some(tag), tag as i64);
                }
            },
        ));
        Ok(())
    })
}

/// The lowest index of the largest `a[i] + b[i]`; any index if none is above -inf.
#[inline(always)]
fn first_best<T: Real, S: Isa>(isa: S, a: &[T], b: &[T]) -> usize {
    // Which vector holds the winner cannot be predicted, so 64 tags are searched without a branch.
    let top = Vector::splat(isa, largest_term(isa, a, b));
    for (index, (a, b)) in a.chunks(64).zip(b[..a.len()].chunks(64)).enumerate() {
        let reaching = terms_reaching(a, b, top);
        if reaching != 0 {
            return index * 64 + (reaching.trailing_zeros() as usize).min(a.len() - 1);
        }
    }
    0
}

/// A bit for each of up to 64 `a[i] + b[i]` that is at least `bar`.
#[inline(always)]
fn terms_reaching<T: Real, S: Isa>(a: &[T], b: &[T], bar: Vector<T, S>) -> u64 {
    let (isa, b, mut bits) = (bar.isa(), &b[..a.len()], 0);
    for_vectors::<T, S>(
        isa,
        a.len(),
        #[inline(always)]
        |at, n| {
            let own = Vector::load_or(isa, &a[at..][..n], T::neg_infinity());
            bits |= (own + Vector::load(isa, &b[at..][..n])).ge(bar).bits() << at;
        },
    );
    bits
}

/// One slot of the trellis.
struct RowStates<'a, 'b, T> {
    group: &'a RowGroup<'a, T>,
    onward: &'a mut Onward<'b, T>,
    trellis: &'a [T],
    /// Where each step begins in the trellis.
    firsts: &'a [usize],
    slot: usize,
}

impl<T: Real> KeptStates<T> for RowStates<'_, '_, T> {
    fn read(&self, step: usize, to: &mut [T]) {
        to.copy_from_slice(&self.trellis[self.firsts[step] + self.slot * to.len()..][..to.len()]);
    }

    fn last_close_call(&mut self, path: &[i64], end: usize, excess: T) -> Option<usize> {
        let (tags, row) = (self.group.tags(), self.group.order[self.slot]);
        dispatch!(self.group.level, |isa| {
            for step in (0..end).rev() {
                let states = &self.trellis[self.firsts[step] + self.slot * tags..][..tags];
                let transitions =
                    self.onward.to(row, step, path.get(step + 1).map(|&tag| tag as usize));
                let own = states[path[step] as usize] + transitions[path[step] as usize];
                let bar = lowered(Vector::splat(isa, own)) - Vector::splat(isa, excess);
                let mut contenders = 0;
                for (states, transitions) in states.chunks(64).zip(transitions.chunks(64)) {
                    contenders += terms_reaching(states, transitions, bar).count_ones();
                }
                if contenders > 1 {
                    return Some(step);
                }
            }
            None
        })
    }
}
