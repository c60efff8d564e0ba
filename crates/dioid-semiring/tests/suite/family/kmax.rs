//! The k best scores.

use dioid_semiring::DType::{self, BF16, F32, F64};
use dioid_semiring::{Semiring, Tensor, matmul, sum};
use testkit::{FLOATS, Rng, check_gradients, tensor, values};

use super::check::{
    Factors, Model, Outcome, SHARED, check_product, check_shapes, check_sums, check_threads,
    check_views, plus,
};
use crate::common::{INF, NAN, Near};

struct Best(usize);

/// `x` with each element's components in descending order.
pub fn sorted(x: &Tensor) -> Tensor {
    let (mut all, places) = (values(x), x.len() / x.shape()[0]);
    for place in 0..places {
        let mut list: Vec<_> = all[place..].iter().copied().step_by(places).collect();
        list.sort_by(|a, b| b.total_cmp(a));
        all[place..].iter_mut().step_by(places).zip(list).for_each(|(slot, score)| *slot = score);
    }
    tensor(&all, x.shape(), x.dtype())
}

impl Best {
    /// Small whole numbers, so that many candidates tie.
    fn tied(
        &self,
        rng: &mut Rng,
        shape: &[usize],
        specials: &[f64],
        share: f64,
        dtype: DType,
    ) -> Tensor {
        let scores = rng.integers(&[&[self.0], shape].concat(), -2..=2, dtype);
        sorted(&rng.sprinkle(&scores, specials, share))
    }
}

impl Model for Best {
    fn semiring(&self) -> Semiring {
        Semiring::kmax(self.0).unwrap()
    }

    fn operand(&self, rng: &mut Rng, shape: &[usize], dtype: DType) -> Tensor {
        sorted(&rng.normal(&[&[self.0], shape].concat(), 2.0, dtype))
    }

    fn output(&self, [a, b]: &Factors, double: bool) -> Vec<Outcome> {
        let count = self.0;
        let sources = (0..a[0].len() * count * count)
            .map(|at| [at / count / count, at / count % count, at % count]);
        let mut all: Vec<_> =
            sources.map(|[k, p, q]| (plus(a[p][k], b[q][k], double), [k, p, q])).collect();
        if all.iter().any(|(score, _)| score.is_nan()) {
            all = vec![(NAN, [0; 3]); count];
        } else {
            all.sort_by(|x, y| y.0.partial_cmp(&x.0).unwrap());
            all.resize(count, (-INF, [0; 3]));
        }
        let one = Near { value: 1.0, error: if double { 1e-14 } else { 4e-6 } };
        let outcome = |(value, [k, p, q]): (f64, [usize; 3])| Outcome {
            y: Near { value, error: 0.0 },
            dead: !value.is_finite(),
            derivatives: if value.is_finite() {
                vec![([0, p, k], one), ([1, q, k], one)]
            } else {
                vec![]
            },
        };
        all.into_iter().map(outcome).collect()
    }
}

#[test]
fn every_shape_and_dtype_matches_sorting() {
    for (count, dtype) in [1, 2, 3, 5].into_iter().zip(FLOATS).chain([(4, F32)]) {
        check_shapes(&Best(count), dtype);
    }
}

#[test]
fn views_match_sorting() {
    check_views(&Best(3), F32);
    check_views(&Best(2), BF16);
}

#[test]
fn ties_infinities_and_nan_follow_the_rules() {
    let mut rng = Rng::new(1);
    let specials: [(&[f64], f64); 5] = [
        (&[0.0, -0.0], 0.5),
        (&[-INF], 0.7),
        (&[-INF, -INF, INF], 0.2),
        (&[3e38, -3e38], 0.3),
        (&[NAN], 0.01),
    ];
    for (best, (specials, share)) in (1..=9).flat_map(|count| specials.map(|s| (Best(count), s))) {
        let dtype = [F32, F32, F64][best.0 % 3];
        for k in [1, 2, 7] {
            let [a, b] =
                [[3, k], [k, 19]].map(|shape| best.tied(&mut rng, &shape, specials, share, dtype));
            check_product(&best, &a, &b);
        }
        check_sums(&best, &best.tied(&mut rng, &[5, 18], specials, share, dtype));
    }
}

#[test]
fn missing_candidates_are_padded() {
    let best = Semiring::kmax(5).unwrap();
    let scores = best.lift(&tensor(&[1.0, 3.0, 2.0, 0.0, -INF, 7.0], &[2, 3], F32)).unwrap();
    let lists = best.read(&sum(&scores, -1, &best).unwrap()).unwrap();
    assert_eq!(lists.shape(), [2, 5]);
    assert_eq!(values(&lists), [3.0, 2.0, 1.0, -INF, -INF, 7.0, 0.0, -INF, -INF, -INF]);
}

#[test]
fn a_long_list_is_taken_from_many_scores() {
    let (best, scores) = (Semiring::kmax(1000).unwrap(), Rng::new(2).normal(&[3000], 1.0, F32));
    let list = sum(&best.lift(&scores).unwrap(), 1, &best).unwrap();
    assert_eq!(values(&list), values(&sorted(&scores))[..1000]);
}

#[test]
fn gradients_match_differences() {
    let (best, mut rng) = (Best(3), Rng::new(3));
    let both = [&[2, 2, 3][..], &[3, 2]].map(|shape| best.operand(&mut rng, shape, F64));
    check_gradients(&both, |x| matmul(&x[0], &x[1], &best.semiring()));
}

#[test]
fn bits_do_not_depend_on_threads() {
    let (best, mut rng) = (Best(3), Rng::new(4));
    for shapes in SHARED {
        let [a, b] = shapes.map(|shape| best.tied(&mut rng, shape, &[-INF], 0.1, F32));
        check_threads(&best.semiring(), &a, &b);
    }
}
