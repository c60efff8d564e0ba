//! Products and sums against a model that knows one output at a time.

use dioid_semiring::{Axis, DType, Result, Semiring, Tensor, matmul, sum, vjp};
use testkit::{Rng, bits, each_level, tensor, values, views, with_threads};

use crate::common::{Bounds, INF, Layout, NAN, Near};

/// One output's factors, by operand, component and term.
pub type Factors = [Vec<Vec<f64>>; 2];

/// One component of one output.
#[derive(Default)]
pub struct Outcome {
    pub y: Near,
    /// Whether it passes no gradient, whatever its cotangent holds.
    pub dead: bool,
    /// Its derivatives, each with the `[operand, component, term]` that it goes to.
    pub derivatives: Vec<([usize; 3], Near)>,
}

/// A semiring by its definition.
pub trait Model: Sync {
    fn semiring(&self) -> Semiring;

    /// Ordinary elements, in `shape` after the component axis.
    fn operand(&self, rng: &mut Rng, shape: &[usize], dtype: DType) -> Tensor;

    /// The components of one output, when the arithmetic is f64 if `double` and otherwise f32.
    fn output(&self, factors: &Factors, double: bool) -> Vec<Outcome>;
}

/// Operands' shapes: sizes around the edges of vectors and tiles, broadcasts, and empty axes.
pub const SHAPES: [[&[usize]; 2]; 22] = [
    [&[1, 1], &[1, 1]],
    [&[3, 4], &[4, 5]],
    [&[1, 33], &[33, 17]],
    [&[17, 31], &[31, 1]],
    [&[1, 67], &[67, 1]],
    [&[9, 1], &[1, 18]],
    [&[6, 8], &[8, 16]],
    [&[7, 15], &[15, 9]],
    [&[13, 17], &[17, 33]],
    [&[5, 3], &[3, 65]],
    [&[2, 300], &[300, 3]],
    [&[37, 2, 3], &[37, 3, 2]],
    [&[5, 3, 4], &[4, 2]],
    [&[3, 4], &[2, 3, 4, 2]],
    [&[2, 1, 3, 4], &[3, 4, 5]],
    [&[3, 1, 2, 1, 4], &[2, 2, 4, 3]],
    [&[3, 0], &[0, 4]],
    [&[2, 3, 0], &[0, 20]],
    [&[0, 3], &[3, 4]],
    [&[3, 4], &[4, 0]],
    [&[0, 3, 4], &[4, 2]],
    [&[0, 3, 4], &[0, 4, 2]],
];

/// The result, a cotangent and, unless the result has a NaN, the operands' gradients.
struct Reference {
    shape: Vec<usize>,
    y: Vec<Near>,
    g: Vec<f64>,
    gradients: Option<[Vec<Near>; 2]>,
}

impl Reference {
    fn new(model: &dyn Model, both: [&Tensor; 2], scale: f64) -> Self {
        let (components, dtype) = (model.semiring().components(), both[0].dtype());
        let (leading, count) = (components.as_slice(), components.unwrap_or(1));
        let [a, b] = both.map(|x| &x.shape()[leading.len()..]);
        let (layout, operands) = (Layout::new(a, b), both.map(values));
        let place = |at, [side, component, p]: [usize; 3]| {
            component * (operands[side].len() / count) + layout.places(at, p)[side]
        };
        let (mut rng, outputs) = (Rng::new(5), layout.outputs());
        let drawn = (0..count * outputs).map(|_| scale * (3.0 * rng.fraction() - 1.0));
        let mut g = values(&tensor(&drawn.collect::<Vec<_>>(), &[count * outputs], dtype));
        let mut y = vec![Near::default(); g.len()];
        let mut gradients = operands.each_ref().map(|x| vec![Near::default(); x.len()]);
        for at in 0..outputs {
            let factors = [0, 1].map(|side| {
                let line = |c| (0..layout.depth).map(move |p| place(at, [side, c, p]));
                (0..count).map(|c| line(c).map(|place| operands[side][place]).collect()).collect()
            });
            for (c, outcome) in model.output(&factors, dtype == DType::F64).into_iter().enumerate()
            {
                let g = &mut g[c * outputs + at];
                y[c * outputs + at] = outcome.y;
                match rng.below(8) {
                    pick @ 0..=6 if outcome.dead => *g = [NAN, INF, -INF][pick % 3],
                    7 => *g = 0.0,
                    _ => outcome.derivatives.into_iter().for_each(|(to, derivative)| {
                        gradients[to[0]][place(at, to)]
                            .add(*g * derivative.value, g.abs() * derivative.error)
                    }),
                }
            }
        }
        let gradients = y.iter().all(|y| !y.value.is_nan()).then_some(gradients);
        Self { shape: [leading, &layout.shape].concat(), y, g, gradients }
    }

    /// Runs `f` at every SIMD level with every subset of `inputs`, the last operands, tracked.
    fn check(
        &self,
        case: &str,
        inputs: &[&Tensor],
        f: &(dyn Fn(&[Tensor]) -> Result<Tensor> + Sync),
    ) {
        let dtype = inputs[0].dtype();
        let (want, g) =
            (Bounds::new(&self.y, &self.shape, dtype), tensor(&self.g, &self.shape, dtype));
        let gradients = self.gradients.iter().flat_map(|both| &both[2 - inputs.len()..]);
        let bounds: Vec<_> =
            gradients.zip(inputs).map(|(near, x)| Bounds::new(near, x.shape(), dtype)).collect();
        each_level(|| {
            for subset in 0..1 << inputs.len() {
                let tracked: Vec<_> = (0..inputs.len()).filter(|i| subset >> i & 1 == 1).collect();
                let mut inputs: Vec<_> = inputs.iter().map(|x| x.detach()).collect();
                tracked.iter().for_each(|&i| inputs[i] = inputs[i].tracked());
                let case = &format!("{case} with {tracked:?} tracked");
                let y = f(&inputs).expect(case);
                want.hold(&y, "the result", case);
                if subset > 0 && !bounds.is_empty() {
                    let targets: Vec<_> = tracked.iter().map(|&i| inputs[i].clone()).collect();
                    for (&i, gradient) in tracked.iter().zip(vjp(&y, &g, &targets).expect(case)) {
                        bounds[i].hold(&gradient, &format!("gradient {i}"), case);
                    }
                }
            }
        });
    }
}

/// Checks a product, and its gradients for cotangents of about `scale`.
pub fn check_product_with(model: &dyn Model, a: &Tensor, b: &Tensor, scale: f64) {
    let semiring = &model.semiring();
    let case =
        format!("{semiring} {} {:?} by {:?} (g ~ {scale:e})", a.dtype(), a.shape(), b.shape());
    Reference::new(model, [a, b], scale).check(&case, &[a, b], &|x| matmul(&x[0], &x[1], semiring));
}

pub fn check_product(model: &dyn Model, a: &Tensor, b: &Tensor) {
    check_product_with(model, a, b, 1.0);
}

/// Checks the sum along each axis, counted from either end, as a product with a row of ones.
pub fn check_sums(model: &dyn Model, x: &Tensor) {
    let (semiring, shape) = (&model.semiring(), x.shape());
    let leading = semiring.components().into_iter().count();
    for at in leading..x.rank() {
        let lines =
            [shape[leading..at].iter().product(), shape[at], shape[at + 1..].iter().product()];
        let ones = semiring.one([1, shape[at]], x.dtype()).unwrap();
        let terms = x.reshape([&shape[..leading], &lines].concat()).unwrap();
        let mut reference = Reference::new(model, [&ones, &terms], 1.0);
        for (axis, kept) in
            [(at.into(), None), (Axis::keepdim(at as isize - x.rank() as isize), Some(1))]
        {
            reference.shape = [&shape[..at], kept.as_slice(), &shape[at + 1..]].concat();
            let case = format!("the {semiring} sum of {} {shape:?} along {axis:?}", x.dtype());
            reference.check(&case, &[x], &|x| sum(&x[0], axis, semiring));
        }
    }
}

/// Checks products and sums of ordinary elements, of many shapes.
pub fn check_shapes(model: &dyn Model, dtype: DType) {
    let mut rng = Rng::new(1);
    for shapes in SHAPES {
        let [a, b] = shapes.map(|shape| model.operand(&mut rng, shape, dtype));
        check_product(model, &a, &b);
    }
    for shape in [&[1][..], &[70], &[3, 17, 5], &[18, 1, 2], &[0], &[2, 0, 3]] {
        check_sums(model, &model.operand(&mut rng, shape, dtype));
    }
}

/// Checks operands that are strided, flipped, padded or broadcast.
pub fn check_views(model: &dyn Model, dtype: DType) {
    let mut rng = Rng::new(2);
    let [a, b] = [[2, 5, 18], [2, 18, 7]].map(|shape| {
        let x = model.operand(&mut rng, &shape, dtype);
        let spread = |axis| x.slice(axis, ..1).unwrap().broadcast_to(x.shape()).unwrap();
        [views(&x), [-1, -2, -3].map(spread).to_vec()].concat()
    });
    for (at, left) in a.iter().enumerate() {
        check_product(model, left, &b[at]);
        check_product(model, left, &b[(at + 3) % b.len()]);
        check_sums(model, left);
    }
}

/// Asserts that a product and its gradients have the same bits on one, two and three threads.
pub fn check_threads(semiring: &Semiring, a: &Tensor, b: &Tensor) {
    let run = || {
        let both = [a.tracked(), b.tracked()];
        let y = matmul(&both[0], &both[1], semiring).unwrap();
        let [da, db] = vjp(&y, &Rng::new(3).normal(y.shape(), 1.0, y.dtype()), &both).unwrap();
        [y, da, db].map(|x| bits(&x))
    };
    let alone = with_threads(1, run);
    for threads in [2, 3] {
        let same = with_threads(threads, run) == alone;
        assert!(same, "{semiring} {:?} by {:?} on {threads} threads", a.shape(), b.shape());
    }
}

/// Shapes with enough work to share: by rows, by columns, by the batch and by the inner axis.
pub const SHARED: [[&[usize]; 2]; 4] = [
    [&[100, 130], &[130, 110]],
    [&[2, 90], &[90, 2000]],
    [&[23, 20, 30], &[23, 30, 20]],
    [&[5, 9000], &[9000, 6]],
];

/// `x ⊗ y` where ⊗ is `+` and -inf annihilates, rounded to the working precision.
pub fn plus(x: f64, y: f64, double: bool) -> f64 {
    match x + y {
        _ if x.is_nan() || y.is_nan() => NAN,
        _ if x == -INF || y == -INF => -INF,
        sum if double => sum,
        sum => (sum as f32).into(),
    }
}
