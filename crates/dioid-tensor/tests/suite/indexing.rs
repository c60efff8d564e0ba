//! Joining, gathering and scattering.

use dioid_tensor::DType::{BF16, Bool, F32, F64, I8, I64};
use dioid_tensor::{Key, Result, Tensor, Tree, vjp};
use testkit::{
    DTYPES, FLOATS, INTEGERS, Rng, assert_close, assert_error, bits, each_level, tensor, values,
    views,
};

use crate::reference::{INF, NAN, assert_is, indices, position, spread, with};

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

#[test]
fn sums_at_repeated_indices_do_not_drift() {
    // Row 0 gets most terms, row 1 some, and row 2 about as many as are added plainly.
    let check = |dtype, count: usize, inner: usize, slices: bool| -> Result<()> {
        let (mut rng, shape) = (Rng::new(6), [2, count, inner]);
        let outline = if slices { &shape[1..2] } else { &shape[..] };
        let draws = rng.integers(outline, 0..count as i64, I64);
        let picks = (draws.lt(count / 8)?.to_dtype(I64)? + draws.lt(17)?.to_dtype(I64))?;
        let (read, add): (Read, Add) = if slices {
            (Tensor::take, Tensor::index_add)
        } else {
            (Tensor::gather, Tensor::scatter_add)
        };
        let (terms, table) =
            (tensor(&[0.1], &[], dtype), Tensor::zeros([2, 4, inner], dtype)?.tracked());

        // All terms are equal, so each sum is one product.
        let mut sums = vec![0.0; table.len()];
        let each = if slices { picks.unsqueeze(1)? } else { picks.clone() };
        for (index, pick) in indices(&shape).zip(spread(&each, &shape)) {
            sums[position(table.shape(), &with(&index, 1, pick as usize))] += 1.0;
        }
        sums.iter_mut().for_each(|sum| *sum *= values(&terms)[0]);
        let terms = terms.broadcast_to(shape)?;
        for found in
            [add(&table, 1, &picks, &terms)?, vjp(&read(&table, 1, &picks)?, &terms, &table)?]
        {
            assert_is(&found, (table.shape(), dtype), &sums, 4.0);
        }
        Ok(())
    };
    each_level(|| {
        for (dtype, slices) in FLOATS.into_iter().flat_map(|dtype| [(dtype, true), (dtype, false)])
        {
            for (count, inner) in [(16, 3), (17, 1), (20_000, 1), (1500, 19)] {
                check(dtype, count, inner, slices).unwrap();
            }
        }
    });
}

#[test]
fn small_terms_add_up_on_a_large_base_and_infinities_stay() -> Result<()> {
    for (dtype, large) in [(F32, 2f64.powi(26)), (F64, 2f64.powi(55))] {
        for width in [1, 5] {
            let base = tensor(&[large, 0.0, 0.0, INF], &[4, 1], dtype).broadcast_to([4, width])?;
            let mut terms = vec![1.0; 4000];
            (terms[2001], terms[2002], terms[2006]) = (-INF, INF, -INF);
            let picks = Tensor::arange(4)?.broadcast_to([1000, 4])?.reshape([4000])?;
            let terms = tensor(&terms, &[4000, 1], dtype).broadcast_to([4000, width])?;
            let sums = base.index_add(0, &picks, &terms)?.index(1, width - 1)?;
            assert_close(&sums.slice(0, 1..)?, &[-INF, NAN, INF], 0.0);
            assert!((values(&sums)[0] - large - 1000.0).abs() <= 24.0, "{sums}");
        }
    }
    Ok(())
}

#[test]
fn an_integer_sum_at_an_index_must_fit_in_the_end() -> Result<()> {
    let (base, picks) = (tensor(&[5.0, 100.0], &[2], I8), Tensor::ones([2], I64)?);
    for (name, add) in
        [("index_add", Tensor::index_add as Add), ("scatter_add", Tensor::scatter_add)]
    {
        assert_eq!(
            values(&add(&base, 0, &picks, &tensor(&[99.0, -72.0], &[2], I8))?),
            [5.0, 127.0]
        );
        let sums = add(&base, 0, &picks, &tensor(&[99.0, -71.0], &[2], I8));
        assert_error(sums, &[name, "the sum 128 does not fit i8"]);
    }
    Ok(())
}

#[test]
fn indices_and_steps_have_any_integer_dtype() -> Result<()> {
    let (x, picks) = (tensor(&[1.0, 2.0, 3.0], &[3], F32), Tensor::arange(3)?.flip(0)?);
    let all = |picks: &Tensor| -> Result<_> {
        let folded = Key::new(3).fold_in(picks)?.leaves().remove(0);
        Ok([
            x.take(0, picks)?,
            x.gather(0, picks)?,
            x.index_add(0, picks, &x)?,
            x.scatter_add(0, picks, &x)?,
            folded,
        ]
        .map(|y| bits(&y)))
    };
    for dtype in INTEGERS {
        assert_eq!(all(&picks.to_dtype(dtype)?)?, all(&picks)?);
    }
    Ok(())
}
