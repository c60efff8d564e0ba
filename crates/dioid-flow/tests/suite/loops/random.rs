//! Random bodies, made of every basic operation.

use dioid_flow::DType::{F64, I64};
use dioid_flow::{Result, Scan, Tensor, map};
use dioid_tensor::Axis;
use proptest::collection::vec;
use testkit::{Rng, property};

use super::plain::{Leaves, check, normals};

const KINDS: usize = 34;

/// One operation on `[3, 3]` tensors. All are bounded or smooth enough that rounding stays small.
fn apply(kind: usize, [a, b, c]: [&Tensor; 3], ids: &Tensor) -> Result<Tensor> {
    match kind {
        0 | 1 => a + b,
        2 => a - b,
        3 | 4 => a * b,
        5 => a / (b.square()? + 1),
        6 => a.tanh(),
        7 => a.sigmoid()?.log()?.neg(),
        8 => a.sin()?.exp(),
        9 => (a.abs()? + 1)?.powf(0.3),
        10 => a.maximum(b + 0.013)?.minimum(1.7),
        11 => (a + 0.017)?.gt(b)?.select(b, c),
        12 => ids.lt(1)?.select(a, 0.5),
        13 | 14 => a.matmul(b),
        15 => a.transpose(0, 1),
        16 => a.flip(1)?.contiguous(),
        17 => a.sum(0)? + b,
        18 => a.mean(Axis::keepdim(-1))?.broadcast_to([3, 3]),
        19 => (a * b.sum_all())?.cos(),
        20 => a.softmax(0)? + b.log_softmax(-1),
        21 => a.logsumexp(1)?.unsqueeze(1)? * b,
        22 => (a.sin()? + Tensor::arange(3)?.to_dtype(F64))?.max(1)? + b,
        23 => Tensor::concat(&[a.slice(1, 1..)?, b.slice_step(1, 1.., 2)?], -1),
        24 => Tensor::stack(&[a.index(0, 2)?, b.index(1, 0)?, c.index(0, 1)?], 1),
        25 => a.take(1, &ids.index(0, 0)?),
        26 => a.gather(0, ids),
        27 => a.index_add(0, &ids.index(1, 1)?, b),
        28 => a.scatter_add(1, ids, b),
        29 => a.take(0, ids)?.sum(1),
        30 => a.detach() * b,
        31 => a.reshape([3, 1, 3])?.matmul(&b.reshape([3, 3, 1])?)?.reshape([3])? + c,
        32 => map(a, |row| (row * b)?.tanh()?.sum(0)),
        _ => Ok(Scan::new()
            .reverse(true)
            .run(c.index(0, 0)?, a, |h, x| Ok(((&h * x)?.cos()?, (h * b.index(0, 1))?)))?
            .1),
    }
}

/// A kind, its three operands and its indices, as picks among what exists so far.
type Line = (usize, [usize; 4]);

fn run(lines: &[Line], [h, x, w]: [&[Tensor]; 3]) -> Result<(Leaves, Leaves)> {
    let (mut pool, ids): (Leaves, Leaves) =
        [w, x, h].concat().into_iter().partition(|leaf| leaf.dtype() == F64);
    for &(kind, [a, b, c, index]) in lines {
        let operands = [a, b, c].map(|back| &pool[pool.len() - 1 - back % pool.len()]);
        pool.push(apply(kind, operands, &ids[index % ids.len()])?);
    }
    let mut picks = pool.iter().rev().step_by(2).cycle().cloned();
    // Carries contract, so that a long loop does not magnify rounding.
    let carries =
        picks.by_ref().take(h.len()).map(|carry| carry.tanh()? * 0.1).collect::<Result<_>>()?;
    Ok((carries, vec![picks.next().unwrap(), pool[pool.len() - 2].clone()]))
}

#[test]
fn planned_and_stepwise_runs_equal_the_plain_loop() {
    let line = (0..KINDS, [0..7usize, 0..9, 0..9, 0..2]);
    property(
        300,
        (vec(line, 1..12), 0..3usize, 1..9usize, 0..1000u64),
        |(lines, carries, steps, seed)| {
            let (square, sequence): (&[usize], &[usize]) = (&[3, 3], &[steps, 3, 3]);
            let [init, mut xs, mut shared] =
                normals(seed, [&[square; 2][..carries], &[sequence; 2], &[square; 2]], F64);
            let mut rng = Rng::new(seed);
            xs.push(rng.integers(sequence, 0..3, I64));
            shared.push(rng.integers(square, 0..3, I64));
            check(&[init, xs, shared], &|h, x, w| run(&lines, [h, x, w]));
        },
    );
}

#[test]
fn long_elementwise_bodies_are_cut_into_runs() {
    property(20, vec((0..13usize, [0..30usize, 0..30, 0..30, 0..2]), 30..90), |mut lines| {
        lines.iter_mut().step_by(2).for_each(|line| line.0 = 6);
        let (square, sequence): (&[usize], &[usize]) = (&[3, 3], &[4, 3, 3]);
        let [init, mut xs, shared] =
            normals(1, [&[square; 2], &[sequence; 10], &[square; 10]], F64);
        xs.push(Rng::new(2).integers(sequence, 0..3, I64));
        check(&[init, xs, shared], &|h, x, w| run(&lines, [h, x, w]));
    });
}
