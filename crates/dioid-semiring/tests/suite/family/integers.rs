//! Max-plus and min-plus on i32 and i64.

use dioid_semiring::DType::{self, I32, I64};
use dioid_semiring::{
    Semiring, Tensor, add, closure, matmul, matmul_argmax, mul, power, sum, sum_argmax,
};
use testkit::{Rng, assert_error, each_level, views};

use super::check::SHAPES;
use crate::common::Layout;

struct Ring {
    semiring: Semiring,
    dtype: DType,
    least: i64,
    greatest: i64,
    zero: i64,
}

fn rings() -> impl Iterator<Item = Ring> {
    let ends = [(I32, i32::MIN.into(), i32::MAX.into()), (I64, i64::MIN, i64::MAX)];
    ends.into_iter().flat_map(|(dtype, least, greatest)| {
        [(Semiring::MAX_PLUS, least), (Semiring::MIN_PLUS, greatest)].map(|(semiring, zero)| Ring {
            semiring,
            dtype,
            least,
            greatest,
            zero,
        })
    })
}

fn whole(x: &Tensor) -> Vec<i64> {
    x.to_dtype(I64).unwrap().to_vec().unwrap()
}

impl Ring {
    /// The exact product, or `None` for the zero.
    fn times(&self, a: i64, b: i64) -> Option<i128> {
        (![a, b].contains(&self.zero)).then(|| i128::from(a) + i128::from(b))
    }

    /// The sum and its witness, if the sum fits.
    fn best(&self, terms: impl Iterator<Item = Option<i128>>) -> Option<(i64, i64)> {
        let live = terms.zip(0..).filter_map(|(term, p)| Some((term?, p)));
        let Some((best, p)) = live.min_by_key(|(term, _)| term * i128::from(self.zero.signum()))
        else {
            return Some((self.zero, -1));
        };
        let fits = |&best: &i64| best != self.zero && (self.least..=self.greatest).contains(&best);
        Some((i64::try_from(best).ok().filter(fits)?, p))
    }

    /// The same for plain values.
    fn best_of(&self, values: &[i64]) -> (i64, i64) {
        self.best(values.iter().map(|&value| self.times(value, 0))).unwrap()
    }

    /// The largest values whose sums f32 or f64 holds, and those just beyond; small values; large ones
    /// whose sums fit; the type's limits; and values whose sums overflow only where they are likely
    /// to lose.
    fn pools(&self) -> [Vec<i64>; 10] {
        let (zero, edge) = (self.zero, self.greatest >> 3);
        let around = |most: i64| vec![zero, zero, most, -most, most - 1, 1 - most];
        let in_f64 = edge.min((1 << 52) - 1);
        [
            around((1 << 23) - 1),
            around((1 << 23) + 1),
            around(in_f64),
            around(in_f64 + 2),
            vec![-2, -1, 0, 1, 2, zero],
            vec![zero, zero, zero, zero, edge, -edge, edge - 1, 1 - edge],
            vec![zero, zero, zero, edge + 1, -edge - 1, edge, -edge],
            vec![zero, self.least, self.least + 1, self.greatest - 1, self.greatest, -1, 0, 1],
            vec![zero, zero - zero.signum(), zero / 2, zero / 2 - zero.signum()],
            vec![zero - 9 * zero.signum(), -1, 0, 1, 2, 3, 4, 5],
        ]
    }

    fn tensor(&self, values: &[i64], shape: &[usize]) -> Tensor {
        Tensor::from_slice(values, shape).unwrap().to_dtype(self.dtype).unwrap()
    }

    fn draw(&self, rng: &mut Rng, pool: &[i64], shape: &[usize]) -> Tensor {
        let picks = (0..shape.iter().product()).map(|_: usize| pool[rng.below(pool.len())]);
        self.tensor(&picks.collect::<Vec<_>>(), shape)
    }
}

#[test]
fn products_absorb_and_name_their_winners_or_overflow() {
    let mut rng = Rng::new(1);
    let large: [[&[usize]; 2]; 2] = [[&[14, 270], &[270, 70]], [&[2, 8300], &[8300, 3]]];
    for ring in rings() {
        for (shapes, pool) in
            SHAPES.iter().chain(&large).flat_map(|shapes| ring.pools().map(|pool| (shapes, pool)))
        {
            let both = shapes.map(|shape| ring.draw(&mut rng, &pool, shape));
            let (layout, [a, b]) = (Layout::new(shapes[0], shapes[1]), both.each_ref().map(whole));
            let output = |at| {
                ring.best(
                    (0..layout.depth)
                        .map(|p| layout.places(at, p))
                        .map(|[i, j]| ring.times(a[i], b[j])),
                )
            };
            let want: Option<(Vec<_>, Vec<_>)> = (0..layout.outputs()).map(output).collect();
            let [a, b] = both.map(|x| views(&x).swap_remove(rng.below(5)));
            let case = format!("{} {} {shapes:?} of {pool:?}", ring.semiring, ring.dtype);
            let Some(want) = want else {
                let words = ["does not fit", ring.dtype.name()];
                assert_error(matmul(&a, &b, &ring.semiring), &words);
                assert_error(matmul_argmax(&a, &b, &ring.semiring), &words);
                continue;
            };
            each_level(|| {
                let (y, best) = (
                    matmul(&a, &b, &ring.semiring).unwrap(),
                    matmul_argmax(&a, &b, &ring.semiring).unwrap(),
                );
                assert_eq!((y.dtype(), y.shape()), (ring.dtype, &layout.shape[..]), "{case}");
                assert_eq!(whole(&y), want.0, "{case}");
                assert_eq!((whole(&best.values), whole(&best.indices)), want, "{case}");
            });
        }
    }
}

#[test]
fn sums_name_their_winners() {
    let mut rng = Rng::new(2);
    for ring in rings() {
        for (len, pool) in
            [0, 1, 3, 70].into_iter().flat_map(|len| ring.pools().map(|pool| (len, pool)))
        {
            let x = ring.draw(&mut rng, &pool, &[9, len]);
            let all = whole(&x);
            let want: (Vec<_>, Vec<_>) =
                (0..9).map(|i| ring.best_of(&all[i * len..][..len])).unzip();
            for (x, axis) in [(x.transpose(0, 1).unwrap().contiguous().unwrap(), 0), (x, 1)] {
                let (y, best) = (
                    sum(&x, axis, &ring.semiring).unwrap(),
                    sum_argmax(&x, axis, &ring.semiring).unwrap(),
                );
                assert_eq!((y.dtype(), &whole(&y)), (ring.dtype, &want.0));
                assert_eq!((whole(&best.values), whole(&best.indices)), want);
            }
        }
    }
}

#[test]
fn elementwise_operations_absorb_or_overflow() {
    for ring in rings() {
        let all = ring.pools().concat();
        let (a, b) = (ring.tensor(&all, &[all.len(), 1]), ring.tensor(&all, &[all.len()]));
        let pairs = all.iter().flat_map(|&a| all.iter().map(move |&b| [a, b]));
        let want: Vec<_> = pairs.clone().map(|pair| ring.best_of(&pair).0).collect();
        assert_eq!(whole(&add(&a, &b, &ring.semiring).unwrap()), want);
        for [a, b] in pairs {
            let got = mul(&ring.tensor(&[a], &[]), &ring.tensor(&[b], &[1]), &ring.semiring);
            match ring.best([ring.times(a, b)].into_iter()) {
                Some((want, _)) => assert_eq!(whole(&got.unwrap()), [want]),
                None => drop(assert_error(got, &["mul", &format!("[0] is {a} + {b}")])),
            }
        }
    }
}

#[test]
fn an_overflow_is_named_with_its_place() {
    for ring in rings() {
        let long = ring.greatest / 2 + 5;
        let (a, b) = (ring.tensor(&[1, long], &[2, 1, 1]), ring.tensor(&[1, 2, long], &[1, 3]));
        let sum = format!("at [1, 0, 2] is {long} + {long} = {}", 2 * i128::from(long));
        assert_error(matmul(&a, &b, &ring.semiring), &["matmul", &sum]);
        let zero = ring.zero;
        let path = ring.tensor(&[zero, long, zero, zero, zero, long, zero, zero, zero], &[3, 3]);
        assert_error(closure(&path, &ring.semiring), &["closure", "does not fit"]);
    }
}

#[test]
fn the_zero_is_a_limit_of_the_type() {
    for ring in rings() {
        assert_eq!(
            whole(&ring.semiring.identity(2, ring.dtype).unwrap()),
            [0, ring.zero, ring.zero, 0]
        );
    }
}

#[test]
fn a_huge_power_is_exact_or_refused() {
    for ring in rings() {
        let x = ring.tensor(&[1, ring.zero, ring.zero, -1], &[2, 2]);
        let most = ring.greatest - 1;
        let got = whole(&power(&x, most as u64, &ring.semiring).unwrap());
        assert_eq!(got, [most, ring.zero, ring.zero, -most]);
        assert_error(power(&x, u64::MAX, &ring.semiring), &["power", "does not fit"]);
    }
}

#[test]
fn a_closure_is_exact_beyond_what_floats_hold() {
    for ring in rings() {
        let (long, zero) = (ring.greatest / 2 - 3, ring.zero);
        let x = ring.tensor(&[zero, long, zero, zero, zero, long + 1, zero, zero, zero], &[3, 3]);
        let got = whole(&closure(&x, &ring.semiring).unwrap());
        assert_eq!(got, [0, long, 2 * long + 1, zero, 0, long + 1, zero, zero, 0]);
    }
}
