//! Between a row's scores and its circuit's leaves, both ways.

use dioid_cpu::matrix::{MatMut, MatRef};
use dioid_cpu::simd::{Level, Real};
use dioid_cpu::transpose::transpose;

use super::chart::Source;
use super::circuit::{Circuit, Leaves, Part};
use super::slopes::Slopes;

/// The most leaves of a group of several runs. They are transposed on the stack.
const GROUP_CELLS: usize = 2048;

/// The circuit's runs of leaves. Strided runs whose scores lie side by side, such as a span's labels, come
/// together: they are the columns of a matrix.
fn groups(circuit: &Circuit) -> impl Iterator<Item = &[(usize, Leaves)]> {
    let mut rest = &circuit.leaves[..];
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

/// Adds each leaf's flow to the slope of its score.
pub fn spread<I: Real, T: Real>(
    level: Level,
    circuit: &Circuit,
    flows: &[T],
    slopes: &mut [Slopes<'_, I>],
) {
    let mut room = None;
    for group in groups(circuit) {
        let first = group[0].1.first;
        match &mut slopes[first.input] {
            Slopes::Unwanted => {}
            Slopes::Own(lines) => {
                add(level, circuit, group, flows, lines.row(first.line), &mut room)
            }
            Slopes::Shared(line) => add(level, circuit, group, flows, line, &mut room),
        }
    }
}

#[inline(always)]
fn add<T: Real, U: Real>(
    level: Level,
    circuit: &Circuit,
    group: &[(usize, Leaves)],
    flows: &[T],
    line: &mut [U],
    room: &mut Option<[T; GROUP_CELLS]>,
) {
    let ((at, Leaves { first, len, stride }), count) = (group[0], group.len());
    let (first, flows) = (first.offset, &flows[at..][..count * len]);
    let add = |(slope, flow): (&mut U, &T)| *slope += U::of(flow.as_f64());
    match stride {
        Some(1) => line[first..][..len].iter_mut().zip(flows).for_each(add),
        Some(stride) if count > 1 => {
            let turned = room.get_or_insert_with(|| [T::zero(); GROUP_CELLS]);
            transpose(level, MatRef::new(flows, count, len), MatMut::new(turned, len, count));
            for (at, flows) in offsets(first, stride).zip(turned.chunks_exact(count).take(len)) {
                line[at..][..count].iter_mut().zip(flows).for_each(add);
            }
        }
        Some(stride) => {
            offsets(first, stride).zip(flows).for_each(|(at, flow)| add((&mut line[at], flow)))
        }
        None => circuit.picks[first..]
            .iter()
            .zip(flows)
            .for_each(|(&at, flow)| add((&mut line[at], flow))),
    }
}

#[inline(always)]
fn offsets(first: usize, stride: isize) -> impl Iterator<Item = usize> {
    (0..isize::MAX).map(move |index| first.wrapping_add_signed(index * stride))
}

/// Puts the leaves' scores in `scores`, and their costs in `costs` unless that is empty.
pub fn read<I: Real, T: Real>(
    level: Level,
    circuit: &Circuit,
    source: Source<'_, I>,
    scores: &mut [T],
    costs: &mut [T],
) {
    let (Source::Own(first)
    | Source::Costed([first, _])
    | Source::Compared([first, _])
    | Source::Forbidden([first, _])) = source;
    gather(level, circuit, first, scores, |_, score| score);
    if !costs.is_empty() {
        costs[..circuit.leaf_count].copy_from_slice(&scores[..circuit.leaf_count]);
    }
    match source {
        Source::Own(_) => {}
        Source::Costed([_, second]) => gather(level, circuit, second, costs, |_, score| score),
        Source::Compared([_, second]) => {
            gather(level, circuit, second, costs, |own, score| own - score)
        }
        Source::Forbidden([_, second]) => {
            gather(level, circuit, second, scores, |own, score| match own {
                _ if own == T::neg_infinity() => own,
                _ if score == T::neg_infinity() => T::one(),
                _ => T::zero(),
            })
        }
    }
}

/// Updates each leaf from its score.
fn gather<I: Real, T: Real>(
    level: Level,
    circuit: &Circuit,
    inputs: &[MatRef<'_, I>],
    plane: &mut [T],
    update: impl Fn(T, T) -> T,
) {
    let set = |cell: &mut T, score: I| *cell = update(*cell, T::of(score.as_f64()));
    let mut room = None;
    for group in groups(circuit) {
        let (at, Leaves { first, len, stride }) = group[0];
        let line = inputs[first.input].row(first.line);
        let cells = plane[at..][..group.len() * len].iter_mut();
        match stride {
            Some(1) => {
                cells.zip(&line[first.offset..][..len]).for_each(|(cell, &score)| set(cell, score))
            }
            Some(stride) if group.len() > 1 => {
                let scores = MatRef::strided(line, first.offset, [len, group.len()], [stride, 1]);
                let turned = room.get_or_insert_with(|| [I::zero(); GROUP_CELLS]);
                transpose(level, scores, MatMut::new(turned, group.len(), len));
                cells.zip(&*turned).for_each(|(cell, &score)| set(cell, score))
            }
            Some(stride) => {
                cells.zip(offsets(first.offset, stride)).for_each(|(cell, at)| set(cell, line[at]))
            }
            None => cells
                .zip(&circuit.picks[first.offset..])
                .for_each(|(cell, &at)| set(cell, line[at])),
        }
    }
}
