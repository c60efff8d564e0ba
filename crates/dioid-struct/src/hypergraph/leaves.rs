//! Between a row's scores and its hypergraph's leaves: scores are gathered, and gradients are scattered.

use dioid_cpu::matrix::{MatMut, MatRef};
use dioid_cpu::simd::{Level, Real};
use dioid_cpu::transpose::transpose;

use super::graph::{Hypergraph, Leaves};
use crate::backend::cpu::RowGradient;
use crate::backend::derived::{Derived, MAIN};
use crate::backend::structures::Part;

/// A matrix of lines for each input of one distribution.
pub type RowScores<'a, I> = &'a [MatRef<'a, I>];

/// What a row's leaves hold, given the scores of `p` and then those of `q`.
#[derive(Clone, Copy)]
pub enum LeafScores<'a, I> {
    /// The scores, which are also the costs.
    Own(RowScores<'a, I>),
    /// The scores of `p`, with those of `q` as their costs.
    Costed(RowScores<'a, I>, RowScores<'a, I>),
    /// The scores of `p`, with given costs. Those of the inputs that other scores are derived from are tangents.
    Given(RowScores<'a, I>, RowScores<'a, I>),
    /// The scores of `p`, with their excess over those of `q` as their costs.
    Compared(RowScores<'a, I>, RowScores<'a, I>),
    /// Where `p` allows a part: 1 if `q` forbids it, NaN if `q` has NaN or +inf, and otherwise 0.
    Forbidden(RowScores<'a, I>, RowScores<'a, I>),
    /// Where `p` allows a part: 1 if its given cost is not finite, and otherwise 0.
    Unbounded(RowScores<'a, I>, RowScores<'a, I>),
}

/// Fills the leaves of a chart of `T`. Behind this trait, charts are compiled once for either type of score.
pub trait ReadLeaves<T> {
    /// Puts the leaves' scores in `scores`, and their costs in `costs` unless that is empty.
    fn read(&self, level: Level, graph: &Hypergraph, scores: &mut [T], costs: &mut [T]);
}

/// The most leaves of a group of several runs. They are transposed on the stack.
const GROUP_CELLS: usize = 2048;

/// The hypergraph's runs of leaves. Strided runs whose scores lie side by side, such as a span's labels, come
/// together: they are the columns of a matrix.
fn groups(graph: &Hypergraph) -> impl Iterator<Item = &[(usize, Leaves)]> {
    let mut rest = &graph.leaves[..];
    std::iter::from_fn(move || {
        let &(at, Leaves { first, len, stride }) = rest.first()?;
        let follows = |&(index, &(own_at, own)): &(usize, &(usize, Leaves))| {
            (index + 1) * len <= GROUP_CELLS
                && (own_at, own.len, own.stride) == (at + index * len, len, stride)
                && own.first == Part { offset: first.offset + index, ..first }
        };
        let is_strided = stride.is_some_and(|stride| stride != 1);
        let count =
            if is_strided { rest.iter().enumerate().take_while(follows).count() } else { 1 };
        rest.split_off(..count.max(1))
    })
}

/// What gives a group's scores if they are not stored, with each leaf's cell and offset.
fn derived<'a>(
    graph: &'a Hypergraph,
    group: &'a [(usize, Leaves)],
) -> Option<(&'a Derived, impl Iterator<Item = (usize, usize)>)> {
    let derived = graph.derived.as_deref().filter(|_| group[0].1.first.input == MAIN)?;
    let of_run = |&(at, run): &(usize, Leaves)| {
        (at..at + run.len).zip(offsets(run.first.offset, run.stride.unwrap_or_default()))
    };
    Some((derived, group.iter().flat_map(of_run)))
}

/// Adds each derived leaf's value in `marginals`, times the product of its score's Hessian with the `tangents`.
pub fn scatter_curvature<I: Real, T: Real>(
    graph: &Hypergraph,
    marginals: &[T],
    tangents: RowScores<'_, I>,
    gradients: &mut [RowGradient<'_, I>],
) {
    for (derived, leaves) in graph.leaves.chunks(1).filter_map(|run| derived(graph, run)) {
        for (cell, offset) in leaves {
            derived.add_curvature(tangents, offset, marginals[cell].as_f64(), gradients);
        }
    }
}

/// Adds each leaf's value in `marginals` to the gradient of its score, which is taken at these `inputs`.
pub fn scatter<I: Real, T: Real>(
    graph: &Hypergraph,
    marginals: &[T],
    inputs: RowScores<'_, I>,
    gradients: &mut [RowGradient<'_, I>],
) {
    let (level, mut room) = (Level::current(), None);
    for group in groups(graph) {
        if let Some((derived, leaves)) = derived(graph, group) {
            for (cell, offset) in leaves.filter(|&(cell, _)| marginals[cell] != T::zero()) {
                derived.add(inputs, offset, marginals[cell].as_f64(), gradients);
            }
            continue;
        }
        let first = group[0].1.first;
        match &mut gradients[first.input] {
            RowGradient::Unwanted => {}
            RowGradient::Own(lines) => {
                add(level, graph, group, marginals, lines.row(first.line), &mut room)
            }
            RowGradient::Shared(line) => add(level, graph, group, marginals, line, &mut room),
        }
    }
}

#[inline(always)]
fn add<T: Real, U: Real>(
    level: Level,
    graph: &Hypergraph,
    group: &[(usize, Leaves)],
    marginals: &[T],
    line: &mut [U],
    room: &mut Option<[T; GROUP_CELLS]>,
) {
    let ((at, Leaves { first, len, stride }), count) = (group[0], group.len());
    let (first, leaves) = (first.offset, &marginals[at..][..count * len]);
    let add = |(gradient, leaf): (&mut U, &T)| *gradient += U::of(leaf.as_f64());
    match stride {
        Some(1) => line[first..][..len].iter_mut().zip(leaves).for_each(add),
        Some(stride) if count > 1 => {
            let by_span = room.get_or_insert_with(|| [T::zero(); GROUP_CELLS]);
            transpose(level, MatRef::new(leaves, count, len), MatMut::new(by_span, len, count));
            for (at, leaves) in offsets(first, stride).zip(by_span.chunks_exact(count).take(len)) {
                line[at..][..count].iter_mut().zip(leaves).for_each(add);
            }
        }
        Some(stride) => {
            offsets(first, stride).zip(leaves).for_each(|(at, leaf)| add((&mut line[at], leaf)))
        }
        None => {
            let picks = graph.picks[first..].iter();
            picks.zip(leaves).for_each(|(&at, leaf)| add((&mut line[at], leaf)))
        }
    }
}

#[inline(always)]
fn offsets(first: usize, stride: isize) -> impl Iterator<Item = usize> {
    (0..isize::MAX).map(move |index| first.wrapping_add_signed(index * stride))
}

impl<I: Real, T: Real> ReadLeaves<T> for LeafScores<'_, I> {
    fn read(&self, level: Level, graph: &Hypergraph, scores: &mut [T], costs: &mut [T]) {
        let (Self::Own(p)
        | Self::Costed(p, _)
        | Self::Given(p, _)
        | Self::Compared(p, _)
        | Self::Forbidden(p, _)
        | Self::Unbounded(p, _)) = *self;
        update(level, graph, (p, None), scores, set);
        let leaves = ..graph.leaf_count;
        match *self {
            Self::Own(_) if costs.is_empty() => {}
            Self::Own(_) => costs[leaves].copy_from_slice(&scores[leaves]),
            Self::Costed(_, q) => update(level, graph, (q, None), costs, set),
            Self::Given(_, given) => update(level, graph, (p, Some(given)), costs, set),
            Self::Compared(_, q) => {
                update(level, graph, (q, None), costs, set);
                costs[leaves].iter_mut().zip(&*scores).for_each(|(cost, &own)| *cost = own - *cost);
            }
            Self::Forbidden(_, q) | Self::Unbounded(_, q) => {
                let (undefined, inputs) = match self {
                    Self::Forbidden(..) => (T::nan(), (q, None)),
                    _ => (T::one(), (p, Some(q))),
                };
                update(level, graph, inputs, scores, |own, score| match own {
                    _ if own == T::neg_infinity() => own,
                    _ if score == T::neg_infinity() => T::one(),
                    _ if !score.is_finite() => undefined,
                    _ => T::zero(),
                })
            }
        }
    }
}

/// Gives a leaf its score. As a named function, it lets all callers share one copy of [`update`].
fn set<T>(_: T, score: T) -> T {
    score
}

/// Updates each leaf that holds a score, from its value and that score, or its cost if those are `given`.
#[inline(never)]
fn update<I: Real, T: Real>(
    level: Level,
    graph: &Hypergraph,
    (inputs, given): (RowScores<'_, I>, Option<RowScores<'_, I>>),
    plane: &mut [T],
    updated: impl Fn(T, T) -> T,
) {
    let put = |cell: &mut T, score: I| *cell = updated(*cell, T::of(score.as_f64()));
    let mut room = None;
    for group in groups(graph) {
        if let Some((derived, leaves)) = derived(graph, group) {
            for (cell, offset) in leaves {
                plane[cell] = updated(plane[cell], T::of(derived.score(inputs, given, offset)));
            }
            continue;
        }
        let (at, Leaves { first, len, stride }) = group[0];
        let line = given.unwrap_or(inputs)[first.input].row(first.line);
        let cells = plane[at..][..group.len() * len].iter_mut();
        match stride {
            Some(1) => {
                cells.zip(&line[first.offset..][..len]).for_each(|(cell, &score)| put(cell, score))
            }
            Some(stride) if group.len() > 1 => {
                let scores = MatRef::strided(line, first.offset, [len, group.len()], [stride, 1]);
                let transposed = room.get_or_insert_with(|| [I::zero(); GROUP_CELLS]);
                transpose(level, scores, MatMut::new(transposed, group.len(), len));
                cells.zip(&*transposed).for_each(|(cell, &score)| put(cell, score))
            }
            Some(stride) => {
                cells.zip(offsets(first.offset, stride)).for_each(|(cell, at)| put(cell, line[at]))
            }
            None => {
                cells.zip(&graph.picks[first.offset..]).for_each(|(cell, &at)| put(cell, line[at]))
            }
        }
    }
}
