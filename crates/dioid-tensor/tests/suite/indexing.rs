//! Joining, gathering and scattering.

use dioid_tensor::DType::{BF16, Bool, I64};
use dioid_tensor::{Result, Tensor};
use testkit::{DTYPES, INTEGERS, Rng, values, views};

use crate::reference::{assert_is, indices, position, spread, with};

const SHAPES: [&[usize]; 5] = [&[4], &[3, 0], &[2, 3, 4], &[9, 10], &[1, 2, 1]];

fn cases() -> impl Iterator<Item = (dioid_tensor::DType, &'static [usize], usize)> {
    let shapes = DTYPES.into_iter().flat_map(|dtype| SHAPES.map(|shape| (dtype, shape)));
    shapes.flat_map(|(dtype, shape)| (0..shape.len()).map(move |axis| (dtype, shape, axis)))
}

#[test]
fn concat_takes_parts_of_any_size_and_layout() -> Result<()> {
    let mut rng = Rng::new(1);
    for (dtype, shape, axis) in cases() {
        let whole = rng.integers(&with(shape, axis, 7), 0..99, dtype);
        let ranges = [0..2, 2..2, 2..3, 3..7];
        let parts = ranges.map(|range| views(&whole.slice(axis as isize, range).unwrap()));
        for turn in 0..5 {
            let parts: Vec<_> = (0..4).map(|i| &parts[i][(i + turn) % parts[i].len()]).collect();
            let joined = Tensor::concat(&parts, axis as isize - shape.len() as isize)?;
            assert_is(&joined, (whole.shape(), dtype), &values(&whole), 0.0);
        }
    }
    Ok(())
}

#[test]
fn stack_undoes_unbind() -> Result<()> {
    let mut rng = Rng::new(2);
    for (dtype, shape, axis) in cases().filter(|(_, shape, axis)| shape[*axis] > 0) {
        let whole = rng.integers(shape, 0..99, dtype);
        for view in views(&whole) {
            let stacked = Tensor::stack(&view.unbind(axis as isize)?, axis as isize)?;
            assert_is(&stacked, (shape, dtype), &values(&whole), 0.0);
        }
    }
    Ok(())
}

type Read = fn(&Tensor, isize, &Tensor) -> Result<Tensor>;
type Add = fn(&Tensor, isize, &Tensor, &Tensor) -> Result<Tensor>;

/// `sources` holds the position in `x` of each element that `picks` names.
fn check(
    (read, add): (Read, Add),
    x: &Tensor,
    axis: usize,
    picks: &Tensor,
    shape: &[usize],
    sources: &[usize],
) {
    let (dtype, mut sums) = (x.dtype(), values(x));
    let picked: Vec<_> = sources.iter().map(|&at| sums[at]).collect();
    let added = Rng::new(3).integers(shape, 0..9, dtype);
    sources.iter().zip(values(&added)).for_each(|(&at, value)| sums[at] += value);
    for ((x, picks), added) in
        views(x).iter().zip(views(picks).iter().rev().cycle()).zip(views(&added).iter().cycle())
    {
        assert_is(&read(x, axis as isize, picks).unwrap(), (shape, dtype), &picked, 0.0);
        if dtype != Bool {
            assert_is(
                &add(x, axis as isize, picks, added).unwrap(),
                (x.shape(), dtype),
                &sums,
                0.0,
            );
        }
    }
}

#[test]
fn take_and_index_add_move_slices() {
    let mut rng = Rng::new(4);
    for (turn, (dtype, shape, axis)) in cases().enumerate() {
        let x = rng.integers(shape, 0..50, dtype);
        for outline in
            [&[0][..], &[], &[5], &[2, 3]].into_iter().take(if shape[axis] == 0 { 1 } else { 4 })
        {
            let picks = rng.integers(outline, 0..shape[axis] as i64, INTEGERS[turn % 6]);
            let (all, end) = (values(&picks), axis + outline.len());
            let result = [&shape[..axis], outline, &shape[axis + 1..]].concat();
            let source = |i: Vec<usize>| {
                let pick = all[position(outline, &i[axis..end])] as usize;
                position(shape, &[&i[..axis], &[pick], &i[end..]].concat())
            };
            let sources: Vec<_> = indices(&result).map(source).collect();
            check((Tensor::take, Tensor::index_add), &x, axis, &picks, &result, &sources);
        }
    }
}

#[test]
fn gather_and_scatter_add_move_elements() {
    let mut rng = Rng::new(5);
    for (dtype, shape, axis) in cases() {
        let (x, count) = (rng.integers(shape, 0..50, dtype), shape[axis].min(1) * 5);
        let result = with(shape, axis, count);
        for outline in [result.clone(), with(&vec![1; shape.len()], axis, count)] {
            let picks = rng.integers(&outline, 0..shape[axis] as i64, I64);
            let source =
                |(i, pick): (Vec<usize>, f64)| position(shape, &with(&i, axis, pick as usize));
            let sources: Vec<_> =
                indices(&result).zip(spread(&picks, &result)).map(source).collect();
            check((Tensor::gather, Tensor::scatter_add), &x, axis, &picks, &result, &sources);
        }
    }
}

#[test]
fn sixteen_bit_scatters_are_rounded_once() -> Result<()> {
    let (picks, ones) = (Tensor::zeros([1024], I64)?, Tensor::ones([1024], BF16)?);
    assert_eq!(values(&Tensor::zeros([2], BF16)?.index_add(0, &picks, &ones)?), [1024.0, 0.0]);
    Ok(())
}
