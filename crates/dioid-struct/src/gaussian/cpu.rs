//! The kernels, which take blocks of samples with one sample in each lane.
//!
//! So no lane is idle however few the features and the states are. With full covariances, each state and block
//! takes one matrix product of the differences to the state's mean.

use dioid_cpu::contract::{Arithmetic, Contraction, Plain};
use dioid_cpu::dispatch;
use dioid_cpu::matrix::{MatMut, MatRef};
use dioid_cpu::memory::{self, Scratch};
use dioid_cpu::parallel::{self, Cut, Threads};
use dioid_cpu::reduce::{self, Sum};
use dioid_cpu::simd::{self, Isa, Level, Real, Vector};
use dioid_cpu::transpose::transpose;
use dioid_tensor::Result;
use dioid_tensor::op::ForwardContext;

use crate::backend::cpu::WideFloat;

/// The samples of a block. As the step from line to line, an odd number of tiles spreads them over the cache.
const BLOCK: usize = 5 * TILE;
/// The samples that a kernel holds in registers: up to eight vectors.
const TILE: usize = 32;
/// The moments are summed in at most so many parts, which threads take.
const PARTS: usize = 32;

/// Writes some rows of `from` to the lines of a block, with zeros past the last.
fn load<T: Real>(level: Level, from: MatRef<'_, T>, block: &mut [T]) {
    if from.rows() < BLOCK {
        block.fill(T::zero());
    }
    transpose(level, from, MatMut::strided(block, from.cols(), from.rows(), BLOCK));
}

/// Writes each line of a block less its number in `centre`.
fn subtract<T: Real>(level: Level, block: &[T], centre: &[T], out: &mut [T]) {
    dispatch!(level, |isa| {
        for ((line, &centre), out) in
            block.chunks_exact(BLOCK).zip(centre).zip(out.chunks_exact_mut(BLOCK))
        {
            simd::map(
                isa,
                [line],
                out,
                #[inline(always)]
                |[x]| x - Vector::splat(isa, centre),
            );
        }
    });
}

pub fn log_density<T: WideFloat>(cx: &mut ForwardContext<'_>) -> Result<()> {
    let (inputs @ [x, means, roots, _], out) = (cx.inputs()?, cx.output::<T>(0)?);
    let (samples, features, states) = (x.shape()[0], x.shape()[1], means.shape()[0]);
    if out.is_empty() {
        return Ok(());
    }
    let (is_full, level) = (roots.shape().len() == 3, Level::current());
    let [x, means, roots, peaks] = inputs.map(|input| input.values::<T>());
    let (x, means, roots, peaks) = (x?, means?, roots?, peaks?);
    let (x, means) = (MatRef::new(&x, samples, features), MatRef::new(&means, states, features));
    let roots = MatRef::new(&roots, states, roots.len() / states);
    let (zeros, ones) = (vec![T::zero(); features], vec![T::one(); features]);

    let (work, out) = (states * (4 * roots.cols() + 32), MatMut::new(out, samples, states));
    Threads::ALL.runs(Cut::Rows, samples, BLOCK, work, out, |run, mut out, _| {
        let (mut block, mut densities) =
            (Scratch::matrix(features, BLOCK)?, Scratch::matrix(states, BLOCK)?);
        let mut room = Scratch::matrix(if is_full { 2 * features } else { 0 }, BLOCK)?;
        for rows in parallel::pieces(run.clone(), BLOCK) {
            load(level, x.row_block(rows.clone()), &mut block);
            for (state, out) in densities.chunks_exact_mut(BLOCK).enumerate() {
                let (mean, root, peak) = (means.row(state), roots.row(state), peaks[state]);
                if is_full {
                    let (differences, whitened) = room.split_at_mut(features * BLOCK);
                    subtract(level, &block, mean, differences);
                    let (root, differences) = (
                        MatRef::new(root, features, features),
                        MatRef::new(differences, features, BLOCK),
                    );
                    Contraction::new(&Plain(Arithmetic), &root.t(), &differences)
                        .threads(Threads::ONE)
                        .write(MatMut::new(whitened, features, BLOCK))?;
                    diagonal_density(level, whitened, [&zeros, &ones], peak, out);
                } else {
                    diagonal_density(level, &block, [mean, root], peak, out);
                }
            }
            let own = out.row_block(rows.start - run.start..rows.end - run.start);
            transpose(level, densities.mat(states, BLOCK).block(0..states, 0..rows.len()), own);
        }
        Ok(())
    })
}

fn diagonal_density<T: Real>(
    level: Level,
    block: &[T],
    [mean, root]: [&[T]; 2],
    peak: T,
    out: &mut [T],
) {
    dispatch!(level, |isa| {
        let (lanes, vectors) = (isa.lanes::<T>(), (TILE / isa.lanes::<T>()).min(8));
        for first in (0..BLOCK).step_by(vectors * lanes) {
            let mut sums = [Vector::of(isa, 0.0); 8];
            for ((line, &mean), &root) in block.chunks_exact(BLOCK).zip(mean).zip(root) {
                let (line, mean, root) = (
                    &line[first..][..vectors * lanes],
                    Vector::splat(isa, mean),
                    Vector::splat(isa, root),
                );
                for v in 0..vectors {
                    let z = (Vector::load(isa, &line[v * lanes..][..lanes]) - mean) * root;
                    sums[v] = z.mul_add(z, sums[v]);
                }
            }
            for v in 0..vectors {
                let density = sums[v].mul_add(Vector::of(isa, -0.5), Vector::splat(isa, peak));
                density.store(&mut out[first + v * lanes..][..lanes]);
            }
        }
    });
}

/// Two passes: one for the means, and one for the moments about them, whose first ones correct their rounding.
pub fn moments<T: WideFloat>(cx: &mut ForwardContext<'_>) -> Result<()> {
    let ([x, weights], is_full) = (cx.inputs()?, cx.output_shape(2)?.len() == 3);
    let (samples, features, states) = (x.shape()[0], x.shape()[1], weights.shape()[1]);
    let (totals, means, scatters) =
        (cx.output::<T>(0)?, cx.zeroed_output::<T>(1)?, cx.output::<T>(2)?);
    if states == 0 {
        return Ok(());
    }
    let (x, weights, width) = (x.values::<T>()?, weights.values::<T>()?, scatters.len() / states);
    let data = [MatRef::new(&x, samples, features), MatRef::new(&weights, samples, states)];
    let share = |sums: &[f64], feature: usize| {
        if sums[0] == 0.0 { 0.0 } else { sums[1 + feature] / sums[0] }
    };
    let firsts = sums_about(data, means, 0)?;
    for (at, mean) in means.iter_mut().enumerate() {
        *mean = T::of(share(&firsts[at / features * (1 + features)..], at % features));
    }
    for (state, sums) in
        sums_about(data, means, width)?.chunks_exact(1 + features + width).enumerate()
    {
        totals[state] = T::of(sums[0]);
        for (feature, mean) in means[state * features..][..features].iter_mut().enumerate() {
            *mean += T::of(share(sums, feature));
        }
        for (at, scatter) in scatters[state * width..][..width].iter_mut().enumerate() {
            // Both triangles come from one, so that the result is symmetric to the bit.
            let (i, j) = if is_full { (at / features, at % features) } else { (at, at) };
            let (i, j) = (i.min(j), i.max(j));
            let second = sums[1 + features + if is_full { i * features + j } else { i }]
                - sums[1 + i] * share(sums, j);
            *scatter = T::of(if i == j && second < 0.0 { 0.0 } else { second });
        }
    }
    Ok(())
}

/// For each state: its weight, the first moments about its centre, and `width` second ones.
fn sums_about<T: Real>(
    [x, weights]: [MatRef<'_, T>; 2],
    centres: &[T],
    width: usize,
) -> memory::Result<Vec<f64>> {
    let (level, samples, features, states) = (Level::current(), x.rows(), x.cols(), weights.cols());
    let (pitch, part) =
        (1 + features + width, samples.div_ceil(PARTS).max(1).next_multiple_of(8 * BLOCK));
    let mut all =
        memory::zeroed::<f64>((states * pitch).saturating_mul(samples.div_ceil(part).max(1)))?;
    let threads = Threads::ALL.count(samples.saturating_mul(4 * states * (pitch + 8)));
    let parts = parallel::pieces(0..samples, part).zip(all.chunks_mut(states * pitch));
    parallel::for_each(parts.collect(), threads, |(run, sums)| {
        let (mut block, mut of_states) =
            (Scratch::matrix(features, BLOCK)?, Scratch::matrix(states, BLOCK)?);
        let is_full = width > features;
        let (mut room, mut products) =
            (Scratch::matrix(2 * features, BLOCK)?, Scratch::new(width)?);
        for rows in parallel::pieces(run, BLOCK) {
            load(level, x.row_block(rows.clone()), &mut block);
            load(level, weights.row_block(rows), &mut of_states);
            for (state, (weights, sums)) in
                of_states.chunks_exact(BLOCK).zip(sums.chunks_exact_mut(pitch)).enumerate()
            {
                let (centre, (firsts, seconds)) =
                    (&centres[state * features..][..features], sums.split_at_mut(1 + features));
                let squares = if is_full { &mut [][..] } else { &mut *seconds };
                dispatch!(level, |isa| add_diagonal(isa, &block, weights, centre, firsts, squares));
                if is_full {
                    let (differences, weighted) = room.split_at_mut(features * BLOCK);
                    subtract(level, &block, centre, differences);
                    dispatch!(level, |isa| {
                        for (line, out) in
                            differences.chunks_exact(BLOCK).zip(weighted.chunks_exact_mut(BLOCK))
                        {
                            simd::map(
                                isa,
                                [line, weights],
                                out,
                                #[inline(always)]
                                |[x, weight]| x * weight,
                            );
                        }
                    });
                    let [lhs, rhs] = [&*weighted, &*differences]
                        .map(|lines| MatRef::new(lines, features, BLOCK));
                    Contraction::new(&Plain(Arithmetic), &lhs, &rhs.t())
                        .threads(Threads::ONE)
                        .write(products.mat_mut(features, features))?;
                    seconds
                        .iter_mut()
                        .zip(&*products)
                        .for_each(|(sum, term)| *sum += term.as_f64());
                }
            }
        }
        Ok(())
    })?;
    let (sums, later) = all.split_at_mut(states * pitch);
    later
        .chunks(sums.len())
        .for_each(|part| sums.iter_mut().zip(part).for_each(|(sum, term)| *sum += term));
    all.truncate(states * pitch);
    Ok(all)
}

/// Adds a block's weight and first moments to `firsts`, and its squares to `squares` unless that is empty.
#[inline(always)]
fn add_diagonal<T: Real, S: Isa>(
    isa: S,
    block: &[T],
    weights: &[T],
    centre: &[T],
    firsts: &mut [f64],
    squares: &mut [f64],
) {
    const CHAINS: usize = 2;
    let (lanes, zero) = (isa.lanes::<T>(), Vector::of(isa, 0.0));
    firsts[0] += reduce::fold(isa, &Sum, weights).as_f64();
    for (feature, (line, &centre)) in block.chunks_exact(BLOCK).zip(centre).enumerate() {
        let (mut first, mut second, centre) =
            ([zero; CHAINS], [zero; CHAINS], Vector::splat(isa, centre));
        for (line, weights) in
            line.chunks_exact(CHAINS * lanes).zip(weights.chunks_exact(CHAINS * lanes))
        {
            for v in 0..CHAINS {
                let difference = Vector::load(isa, &line[v * lanes..][..lanes]) - centre;
                let weighted = difference * Vector::load(isa, &weights[v * lanes..][..lanes]);
                (first[v], second[v]) =
                    (first[v] + weighted, weighted.mul_add(difference, second[v]));
            }
        }
        firsts[1 + feature] += (first[0] + first[1]).reduce_sum().as_f64();
        if let Some(square) = squares.get_mut(feature) {
            *square += (second[0] + second[1]).reduce_sum().as_f64();
        }
    }
}
