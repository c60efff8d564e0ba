//! ⊕ and ⊗ entry by entry.

use dioid_banded::{DType, Semiring, Tensor, add, mul, vjp};
use testkit::{FLOATS, Rng, assert_close, tensor};

use crate::reference::{INF, Product, SEMIRINGS, band, sources, sum, tolerance, zero};

const BANDS: [(isize, isize); 5] = [(1, 2), (0, 0), (3, -2), (-1, 4), (9, 1)];

/// Asserts both passes of `add` or `mul`, whose result should have the band `result`.
fn check(adds: bool, pair: Product, result: (isize, isize), semiring: &Semiring, dtype: DType) {
    let (mut rng, out) = (Rng::new(9), band(7, result));
    let specials: &[f64] = if *semiring == Semiring::REAL { &[0.0] } else { &[INF, -INF] };
    let operands = pair.operands([&[3], &[2, 1]], |shape| {
        let x = rng.integers(shape, -1..=1, dtype);
        rng.sprinkle(&x, specials, 0.2)
    });
    let [a, b] = operands.each_ref().map(Tensor::tracked);
    let op = if adds { add } else { mul };
    let y = op(&pair.lhs.banded(&a).unwrap(), &pair.rhs.banded(&b).unwrap(), semiring).unwrap();
    assert_eq!((y.lu(), y.ld()), result);
    let g = out.poisoned(&rng.integers(y.data().shape(), -2..=2, dtype));

    let (entries, cotangents) = (operands.each_ref().map(testkit::values), testkit::values(&g));
    let (items, stored) = ([sources(&a, &g), sources(&b, &g)], [pair.lhs, pair.rhs]);
    let one = if *semiring == Semiring::REAL { 1.0 } else { 0.0 };
    let (mut want, mut gradients) = (Vec::new(), [vec![0.0; a.len()], vec![0.0; b.len()]]);
    for (slot, g) in cotangents.into_iter().enumerate() {
        let places = [0, 1].map(|side| {
            let (r, c) = out.entry(slot % out.len())?;
            Some((
                side,
                items[side][slot / out.len()] * stored[side].len() + stored[side].index(r, c)?,
            ))
        });
        // A sum has one term for each stored entry, and a product one if both are stored.
        let terms: Vec<_> = match places {
            _ if adds => places.iter().flatten().map(|&place| [Some(place), None]).collect(),
            [Some(_), Some(_)] => vec![places],
            _ => vec![],
        };
        let factor =
            |place: Option<(usize, usize)>| place.map_or(one, |(side, i)| entries[side][i]);
        let factors: Vec<_> = terms.iter().map(|term| term.map(factor)).collect();
        let (value, derivatives) = sum(semiring, &factors, dtype);
        for (term, derivatives) in terms.into_iter().zip(derivatives) {
            for ((side, i), derivative) in
                term.into_iter().flatten().zip(derivatives.unwrap_or([0.0; 2]))
            {
                gradients[side][i] += g * derivative;
            }
        }
        want.push(value);
    }
    assert_close(y.data(), &want, tolerance(dtype));
    for (got, want) in vjp(y.data(), &g, &[a, b]).unwrap().iter().zip(&gradients) {
        assert_close(got, want, tolerance(dtype));
    }
}

#[test]
fn sums_and_products_match_their_definitions() {
    for (a, b) in BANDS.iter().flat_map(|&a| BANDS.map(|b| (a, b))) {
        let (pair, lu) = (Product { lhs: band(7, a), rhs: band(7, b) }, a.0.min(b.0));
        for semiring in &SEMIRINGS {
            for dtype in FLOATS {
                check(true, pair, (a.0.max(b.0), a.1.max(b.1)), semiring, dtype);
                check(false, pair, (lu, a.1.min(b.1).max(-lu)), semiring, dtype);
            }
        }
    }
}

#[test]
fn disjoint_bands_multiply_to_the_zero_whatever_they_hold() {
    let nan = tensor(&[f64::NAN; 3], &[3, 1], DType::F32);
    let [main, above] = [(0, 0), (1, -1)].map(|own| band(3, own).banded(&nan).unwrap());
    for semiring in &SEMIRINGS {
        assert_close(mul(&main, &above, semiring).unwrap().data(), &[zero(semiring); 3], 0.0);
    }
}
