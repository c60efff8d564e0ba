//! Max-plus and min-plus on i32 and i64.

use dioid_semiring::DType::{self, I32, I64};
use dioid_semiring::{
    Semiring, Tensor, add, closure, matmul, matmul_argmax, mul, power, sum, sum_argmax,
};
use testkit::{Rng, each_level, views};

use crate::check::SHAPES;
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
    fn times(&self, a: i64, b: i64) -> i64 {
        if [a, b].contains(&self.zero) {
            self.zero
        } else {
            a.saturating_add(b).clamp(self.least, self.greatest)
        }
    }

    /// The sum and its witness.
    fn best(&self, terms: impl Iterator<Item = i64>) -> (i64, i64) {
        let distance = |term: i64| term.abs_diff(self.zero);
        terms.zip(0..).fold((self.zero, -1), |best, term| {
            if distance(term.0) > distance(best.0) { term } else { best }
        })
    }

    /// Small values; the largest whose sums are plain; those just beyond; and the type's limits.
    fn pools(&self) -> [Vec<i64>; 5] {
        let (zero, edge) = (self.zero, self.greatest >> 3);
        [
            vec![-2, -1, 0, 1, 2, zero],
            vec![zero, zero, zero, zero, edge, -edge, edge - 1, 1 - edge],
            vec![zero, zero, zero, edge + 1, -edge - 1, edge, -edge],
            vec![zero, self.least, self.least + 1, self.greatest - 1, self.greatest, -1, 0, 1],
            vec![zero, zero - zero.signum(), zero / 2, zero / 2 - zero.signum()],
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
fn products_absorb_saturate_and_name_their_winners() {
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
            let want: (Vec<_>, Vec<_>) = (0..layout.outputs()).map(output).unzip();
            let [a, b] = both.map(|x| views(&x).swap_remove(rng.below(5)));
            let case = format!("{} {} {shapes:?} of {pool:?}", ring.semiring, ring.dtype);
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
                (0..9).map(|i| ring.best(all[i * len..][..len].iter().copied())).unzip();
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
fn elementwise_operations_absorb_and_saturate() {
    for ring in rings() {
        let all = ring.pools().concat();
        let (a, b) = (ring.tensor(&all, &[all.len(), 1]), ring.tensor(&all, &[all.len()]));
        let pairs = all.iter().flat_map(|&a| all.iter().map(move |&b| [a, b]));
        let want: (Vec<_>, Vec<_>) =
            pairs.map(|[a, b]| (ring.best([a, b].into_iter()).0, ring.times(a, b))).unzip();
        assert_eq!(
            (
                whole(&add(&a, &b, &ring.semiring).unwrap()),
                whole(&mul(&a, &b, &ring.semiring).unwrap())
            ),
            want
        );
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
fn a_huge_power_saturates() {
    for ring in rings() {
        let x = ring.tensor(&[1, ring.zero, ring.zero, -1], &[2, 2]);
        let got = whole(&power(&x, u64::MAX, &ring.semiring).unwrap());
        assert_eq!(got, [ring.greatest, ring.zero, ring.zero, ring.least]);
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
