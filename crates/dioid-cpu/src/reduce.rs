//! Reductions along the rows or down the columns of a matrix.

use crate::contract::{Algebra, MaxPlus, Order, Source};
use crate::dispatch;
use crate::matrix::{MatMut, MatRef};
use crate::memory::{Result, Scratch};
use crate::parallel::{Cut, ELEMENT_WORK, Threads};
use crate::simd::{Isa, Lane, Level, Mask, Real, Vector, for_vectors};
use crate::tuning::{CONTIGUOUS_BLOCK, FOLD_ROWS, SOURCE_PIECE, STRIDED_BLOCK};

/// A reduction over vectors. Implementations mark each method `#[inline(always)]`.
pub trait Reducer<T: Lane>: Sync {
    /// The result for no values.
    fn identity(&self) -> T;

    /// Takes `values` into `state`.
    fn fold<S: Isa>(&self, state: Vector<T, S>, values: Vector<T, S>) -> Vector<T, S>;

    /// Reduces the lanes of a state.
    fn total<S: Isa>(&self, state: Vector<T, S>) -> T;
}

#[derive(Clone, Copy, Debug)]
pub struct Sum;

impl<T: Real> Reducer<T> for Sum {
    #[inline(always)]
    fn identity(&self) -> T {
        T::zero()
    }

    #[inline(always)]
    fn fold<S: Isa>(&self, state: Vector<T, S>, values: Vector<T, S>) -> Vector<T, S> {
        state + values
    }

    #[inline(always)]
    fn total<S: Isa>(&self, state: Vector<T, S>) -> T {
        state.reduce_sum()
    }
}

/// The ⊕ of a selective algebra, but NaN if any value is.
#[derive(Clone, Copy, Debug)]
pub struct Extreme<A>(pub A);

/// The maximum, or NaN if any value is.
pub const MAX: Extreme<MaxPlus> = Extreme(MaxPlus);

impl<T: Real, A: Algebra<T>> Reducer<T> for Extreme<A> {
    #[inline(always)]
    fn identity(&self) -> T {
        self.0.zero()
    }

    #[inline(always)]
    fn fold<S: Isa>(&self, state: Vector<T, S>, values: Vector<T, S>) -> Vector<T, S> {
        // No term beats a NaN, so one that has entered the state stays.
        values.is_nan().select(values, self.0.add(state, values))
    }

    #[inline(always)]
    fn total<S: Isa>(&self, state: Vector<T, S>) -> T {
        if state.is_nan().any() { T::nan() } else { self.0.total(state) }
    }
}

/// Reduces `f(values)`, a vector at a time.
#[inline(always)]
pub fn fold_with<T: Lane, S: Isa, R: Reducer<T>>(
    isa: S,
    reducer: &R,
    values: &[T],
    f: impl Fn(Vector<T, S>) -> Vector<T, S>,
) -> T {
    let (lanes, identity) = (Vector::<T, S>::LANES, Vector::splat(isa, reducer.identity()));
    let (mut state, mut rest) = (identity, values);
    if values.len() >= 8 * lanes {
        // Four chains hide the latency of one.
        let (mut states, groups) = ([identity; 4], values.chunks_exact(4 * lanes));
        rest = groups.remainder();
        for group in groups {
            for i in 0..4 {
                states[i] = reducer.fold(states[i], f(Vector::load(isa, &group[i * lanes..])));
            }
        }
        state =
            reducer.fold(reducer.fold(states[0], states[1]), reducer.fold(states[2], states[3]));
    }
    for_vectors::<T, S>(
        isa,
        rest.len(),
        #[inline(always)]
        |at, n| {
            let mapped = f(Vector::load(isa, &rest[at..][..n]));
            let inside =
                if n == lanes { mapped } else { Mask::first(isa, n).select(mapped, identity) };
            state = reducer.fold(state, inside);
        },
    );
    reducer.total(state)
}

/// Reduces a slice.
#[inline(always)]
pub fn fold<T: Lane, S: Isa, R: Reducer<T>>(isa: S, reducer: &R, values: &[T]) -> T {
    fold_with(
        isa,
        reducer,
        values,
        #[inline(always)]
        |values| values,
    )
}

/// `out[i]` = the reduction of row `i`.
#[inline(never)]
fn fold_rows<T: Lane, R: Reducer<T>>(
    level: Level,
    reducer: &R,
    matrix: MatRef<'_, T>,
    out: &mut [T],
) {
    dispatch!(level, |isa| {
        for (i, slot) in out.iter_mut().enumerate() {
            *slot = fold(isa, reducer, matrix.row(i));
        }
    });
}

/// Takes each row of `matrix` into `states`, one state a column.
#[inline(never)]
pub fn fold_columns<T: Lane, R: Reducer<T>>(
    level: Level,
    reducer: &R,
    matrix: MatRef<'_, T>,
    states: &mut [T],
) {
    dispatch!(level, |isa| {
        for start in (0..matrix.rows()).step_by(FOLD_ROWS) {
            for_vectors::<T, _>(
                isa,
                states.len(),
                #[inline(always)]
                |at, n| {
                    let mut state = Vector::load(isa, &states[at..][..n]);
                    for i in start..matrix.rows().min(start + FOLD_ROWS) {
                        state = reducer.fold(state, Vector::load(isa, &matrix.row(i)[at..][..n]));
                    }
                    state.store(&mut states[at..][..n]);
                },
            );
        }
    });
}

/// Reduces the middle axis of `values`, whose sizes are `[outer, len, inner]`, none of them 0.
///
/// A long axis is reduced in blocks, and the blocks' results in turn. That keeps the error of a sum
/// small, and gives threads work whose bounds the sizes alone fix.
#[inline(never)]
pub fn axis<T: Lane, R: Reducer<T>>(
    reducer: &R,
    values: &[T],
    [outer, len, inner]: [usize; 3],
    out: &mut [T],
    threads: Threads,
) -> Result<()> {
    let (level, block) =
        (Level::current(), if inner == 1 { CONTIGUOUS_BLOCK } else { STRIDED_BLOCK });
    if len > block {
        let blocks = len.div_ceil(block);
        let mut partial = Scratch::matrix(outer * blocks, inner)?;
        let to = partial.mat_mut(outer * blocks, inner);
        threads.rows(to.rows(), block * inner * ELEMENT_WORK, to, |run, mut to, threads| {
            run.enumerate().try_for_each(|(slot, index)| {
                let (item, start) = (index / blocks, index % blocks * block);
                let rows = block.min(len - start);
                let values = &values[(item * len + start) * inner..];
                axis(reducer, values, [1, rows, inner], to.row(slot), threads)
            })
        })?;
        return axis(reducer, &partial, [outer, blocks, inner], out, threads);
    }
    let (out, work) = (MatMut::new(out, outer, inner), len * ELEMENT_WORK);
    threads.rows(outer, inner * work, out, |run, mut out, threads| {
        if let (1, Some(out)) = (inner, out.as_slice()) {
            fold_rows(level, reducer, MatRef::new(values, outer, len).row_block(run), out);
            return Ok(());
        }
        run.enumerate().try_for_each(|(slot, item)| {
            let matrix = MatRef::new(&values[item * len * inner..], len, inner);
            // Threads get stretches of a row that are long enough for the prefetcher.
            threads.runs(Cut::Cols, inner, 256, work, out.row(slot), |cols, states, _| {
                states.fill(reducer.identity());
                fold_columns(level, reducer, matrix.block(0..len, cols), states);
                Ok(())
            })
        })
    })
}

/// `out[i]` = the reduction of row `first + i` of `source`, whatever its order.
#[inline(never)]
pub fn rows_of<T: Lane, R: Reducer<T>>(
    level: Level,
    reducer: &R,
    source: &dyn Source<T>,
    first: usize,
    out: &mut [T],
) -> Result<()> {
    let (rows, cols, by_rows) = (out.len(), source.shape()[1], source.order() == Order::Rows);
    let in_place = source.in_place().map(|matrix| matrix.row_block(first..first + rows));
    if let Some(matrix) = in_place.filter(|matrix| by_rows && matrix.has_rows()) {
        fold_rows(level, reducer, matrix, out);
        return Ok(());
    }
    out.fill(reducer.identity());
    if let Some(columns) = in_place.map(MatRef::t).filter(MatRef::has_rows) {
        fold_columns(level, reducer, columns, out);
        return Ok(());
    }
    let (height, width) =
        if by_rows { (FOLD_ROWS, SOURCE_PIECE) } else { (SOURCE_PIECE, FOLD_ROWS) };
    let mut buffer = Scratch::matrix(height.min(rows), width.min(cols) + 1)?;
    let (partial, buffer) = buffer.split_at_mut(height.min(rows));
    for (index, out) in out.chunks_mut(height).enumerate() {
        let row = first + index * height;
        for col in (0..cols).step_by(width) {
            let (height, width) = (out.len(), width.min(cols - col));
            if by_rows {
                source.read(level, row, col, MatMut::new(buffer, height, width));
                let partial = &mut partial[..height];
                fold_rows(level, reducer, MatRef::new(buffer, height, width), partial);
                fold_columns(level, reducer, MatRef::new(partial, 1, height), out);
            } else {
                source.read(level, col, row, MatMut::new(buffer, width, height));
                fold_columns(level, reducer, MatRef::new(buffer, width, height), out);
            }
        }
    }
    Ok(())
}

#[inline(never)]
pub fn has_nan<T: Real>(level: Level, values: &[T]) -> bool {
    dispatch!(level, |isa| {
        let mut found = Mask::<T, _>::none(isa);
        for_vectors::<T, _>(
            isa,
            values.len(),
            #[inline(always)]
            |at, n| found = found | Vector::load(isa, &values[at..][..n]).is_nan(),
        );
        found.any()
    })
}
