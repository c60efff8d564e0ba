//! Every way of calling a product or a sum, against the reference.

use dioid_semiring::{
    Argmax, Axis, DType, Result, Tensor, matmul, matmul_argmax, sum, sum_argmax, vjp,
};
use testkit::{FLOATS, Rng, each_level, tensor, values};

use super::reference::{ALL, INF, NAN, Reference, Ring, SELECTIVE};
use crate::common::{Bounds, Near};

/// Each semiring with each of `dtypes`, and the boolean one once.
pub fn rings(dtypes: &[DType]) -> Vec<(Ring, DType)> {
    let pairs = ALL.iter().flat_map(|&ring| dtypes.iter().map(move |&d| (ring, ring.dtype(d))));
    let mut pairs: Vec<_> = pairs.collect();
    pairs.dedup();
    pairs
}

pub fn all_rings() -> Vec<(Ring, DType)> {
    rings(&FLOATS)
}

/// Ordinary values. Booleans are so sparse that a sum of `depth` products is often false.
pub fn operand(rng: &mut Rng, ring: Ring, shape: &[usize], depth: usize, dtype: DType) -> Tensor {
    match ring {
        Ring::Boolean => {
            let share = (0.7 / depth.max(1) as f64).sqrt();
            rng.sprinkle(&Tensor::zeros(shape, dtype).unwrap(), &[1.0], share)
        }
        Ring::MaxTimes => rng.normal(shape, 1.0, dtype).abs().unwrap(),
        _ => rng.normal(shape, 2.0, dtype),
    }
}

pub fn operands(rng: &mut Rng, ring: Ring, shapes: [&[usize]; 2], dtype: DType) -> [Tensor; 2] {
    let depth = shapes[0][shapes[0].len() - 1];
    shapes.map(|shape| operand(rng, ring, shape, depth, dtype))
}

/// A random cotangent of about `scale`, with NaN and infinities at the outputs that pass nothing.
fn cotangent(ring: Ring, reference: &Reference, scale: f64, dtype: DType) -> Tensor {
    let mut rng = Rng::new(5);
    let draw = |y: &Near| match rng.below(8) {
        pick @ 0..=6 if ring.is_dead(y.value) => [NAN, INF, -INF][pick % 3],
        7 => 0.0,
        _ => scale * (3.0 * rng.fraction() - 1.0),
    };
    tensor(&reference.y.iter().map(draw).collect::<Vec<_>>(), &reference.layout.shape, dtype)
}

/// What one call must give.
struct Expected {
    case: String,
    y: Bounds,
    argmax: Option<Vec<i64>>,
    /// The cotangent, and the gradient of each input.
    gradients: Option<(Tensor, Vec<Bounds>)>,
}

impl Expected {
    /// Runs at every SIMD level with every subset of the inputs tracked, with and without witnesses.
    fn check(
        &self,
        inputs: &[&Tensor],
        plain: &(dyn Fn(&[Tensor]) -> Result<Tensor> + Sync),
        witnessed: &(dyn Fn(&[Tensor]) -> Result<Argmax> + Sync),
    ) {
        let subsets = if inputs[0].dtype().is_float() { 1 << inputs.len() } else { 1 };
        each_level(|| {
            for subset in 0..subsets {
                let tracked: Vec<_> = (0..inputs.len()).filter(|i| subset >> i & 1 == 1).collect();
                let mut inputs: Vec<_> = inputs.iter().map(|x| x.detach()).collect();
                tracked.iter().for_each(|&i| inputs[i] = inputs[i].tracked());
                let case = &format!("{} with {tracked:?} tracked", self.case);
                self.check_values(&plain(&inputs).expect(case), &inputs, &tracked, case);
                if let (Some(want), true) = (&self.argmax, subset == 0 || subset == subsets - 1) {
                    let Argmax { values, indices: argmax, .. } = witnessed(&inputs).expect(case);
                    self.check_values(&values, &inputs, &tracked, case);
                    assert_eq!(argmax.shape(), values.shape(), "{case}");
                    let got = argmax.to_vec::<i64>().unwrap();
                    let wrong =
                        got.iter().zip(want).enumerate().find(|(_, (got, want))| got != want);
                    assert_eq!(wrong, None, "a witness of {case}");
                }
            }
        });
    }

    fn check_values(&self, y: &Tensor, inputs: &[Tensor], tracked: &[usize], case: &str) {
        self.y.hold(y, "the result", case);
        assert_eq!(y.is_tracked(), !tracked.is_empty(), "{case}");
        if let (Some((g, bounds)), true) = (&self.gradients, y.is_tracked()) {
            let targets: Vec<_> = tracked.iter().map(|&i| inputs[i].clone()).collect();
            for (&i, gradient) in tracked.iter().zip(vjp(y, g, &targets).expect(case)) {
                bounds[i].hold(&gradient, &format!("gradient {i}"), case);
            }
        }
    }
}

pub fn check_product(ring: Ring, a: &Tensor, b: &Tensor) {
    check_product_with(ring, a, b, 1.0);
}

/// As [`check_product`], with cotangents of about `scale`.
pub fn check_product_with(ring: Ring, a: &Tensor, b: &Tensor, scale: f64) {
    let (reference, dtype, semiring) = (Reference::new(ring, a, b), a.dtype(), &ring.semiring());
    let gradients = reference.has_gradients().then(|| {
        let g = cotangent(ring, &reference, scale, dtype);
        let [da, db] = reference.gradients(&values(&g));
        (g, vec![Bounds::new(&da, a.shape(), dtype), Bounds::new(&db, b.shape(), dtype)])
    });
    let expected = Expected {
        case: format!("{semiring} {dtype} {:?} by {:?} (g ~ {scale:e})", a.shape(), b.shape()),
        y: Bounds::new(&reference.y, &reference.layout.shape, dtype),
        argmax: SELECTIVE.contains(&ring).then_some(reference.argmax),
        gradients,
    };
    expected.check(&[a, b], &|x| matmul(&x[0], &x[1], semiring), &|x| {
        matmul_argmax(&x[0], &x[1], semiring)
    });
}

/// The reference for a sum is the product with a row of ones.
pub fn check_sum(ring: Ring, x: &Tensor, axis: isize, keepdim: bool) {
    let (at, dtype) = (axis.rem_euclid(x.rank() as isize) as usize, x.dtype());
    let (mut shape, depth, semiring) = (x.shape().to_vec(), x.shape()[at], &ring.semiring());
    let lines = [shape[..at].iter().product(), depth, shape[at + 1..].iter().product()];
    let ones = tensor(&vec![ring.one(); depth], &[1, depth], dtype);
    let reference = Reference::new(ring, &ones, &x.reshape(lines).unwrap());
    shape.splice(at..=at, keepdim.then_some(1));
    let gradients = reference.has_gradients().then(|| {
        let g = cotangent(ring, &reference, 1.0, dtype).reshape(&shape[..]).unwrap();
        let [_, dx] = reference.gradients(&values(&g));
        (g, vec![Bounds::new(&dx, x.shape(), dtype)])
    });
    let expected = Expected {
        case: format!("the {semiring} sum of {dtype} {:?} along {axis}", x.shape()),
        y: Bounds::new(&reference.y, &shape, dtype),
        argmax: SELECTIVE.contains(&ring).then_some(reference.argmax),
        gradients,
    };
    let axis = if keepdim { Axis::keepdim(axis) } else { axis.into() };
    expected.check(&[x], &|x| sum(&x[0], axis, semiring), &|x| sum_argmax(&x[0], axis, semiring));
}

/// [`check_sum`] along each axis, counted from either end.
pub fn check_sums(ring: Ring, x: &Tensor) {
    let rank = x.rank() as isize;
    for axis in 0..rank {
        check_sum(ring, x, axis, false);
        check_sum(ring, x, axis - rank, true);
    }
}
