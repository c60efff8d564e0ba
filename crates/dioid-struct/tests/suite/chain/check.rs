//! Every quantity and gradient of a chain, against the reference.

use dioid_struct::{DType, Distribution, LinearChain, Result, Tensor, vjp};
use testkit::{Rng, bits, each_level, tensor, values};

use super::model::{INF, Model, NAN};
use super::reference::Row;

/// The error allowed in f32 and narrower, as a share of `max(1, |value|)`, on short, tame rows.
pub const TIGHT: f64 = 2e-5;

/// The least and the greatest value of each element, after one rounding to the dtype.
struct Bounds([Tensor; 2]);

impl Bounds {
    /// Elements that are `exact` may not be off at all.
    fn new(
        want: &[f64],
        shape: &[usize],
        (dtype, tolerance): (DType, f64),
        exact: impl Fn(usize) -> bool,
    ) -> Self {
        Self([-tolerance, tolerance].map(|tolerance| {
            let end = |(at, &x): (usize, &f64)| {
                if exact(at) || x.is_infinite() { x } else { x + tolerance * x.abs().max(1.0) }
            };
            tensor(&want.iter().enumerate().map(end).collect::<Vec<_>>(), shape, dtype)
        }))
    }

    fn hold(&self, got: &Tensor, what: &str) {
        assert_eq!((got.dtype(), got.shape()), (self.0[0].dtype(), self.0[0].shape()), "{what}");
        let [least, most] = self.0.each_ref().map(values);
        for (at, got) in values(got).into_iter().enumerate() {
            let range = least[at]..=most[at];
            assert!(range.contains(&got), "element {at} of {what} is {got}, not in {range:?}");
        }
    }
}

/// The quantities that have a gradient.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Total {
    LogPartition,
    LogProb,
    Viterbi,
}

pub const TOTALS: [Total; 3] = [Total::LogPartition, Total::LogProb, Total::Viterbi];

impl Total {
    pub fn of(self, chain: &LinearChain, tags: &Tensor) -> Result<Tensor> {
        match self {
            Self::LogPartition => chain.log_partition(),
            Self::LogProb => chain.log_prob(tags),
            Self::Viterbi => Ok(chain.best()?.score),
        }
    }
}

/// A total's values, a cotangent, and the gradient of each input.
struct Differentiated {
    values: Bounds,
    cotangent: Tensor,
    gradients: Vec<Bounds>,
}

pub struct Expected {
    model: Model,
    /// The dtype and the tolerance.
    precision: (DType, f64),
    rows: Vec<Row>,
    /// The paths whose `log_prob` is taken: the best in every third row, and otherwise random.
    gold: Vec<Vec<usize>>,
}

impl Expected {
    pub fn new(model: &Model, dtype: DType, tolerance: f64) -> Self {
        let (model, mut rng) = (model.rounded(dtype), Rng::new(1));
        let rows: Vec<_> = (0..model.size[0]).map(|row| Row::new(&model, row)).collect();
        let gold = rows.iter().enumerate().map(|(row, reference)| match row % 3 {
            1 if reference.best_score > -INF => reference.best_path.clone(),
            _ => model.random_path(&mut rng, row),
        });
        let precision = (dtype, if dtype == DType::F64 { tolerance * 1e-5 } else { tolerance });
        Self { gold: gold.collect(), model, precision, rows }
    }

    fn differentiate(&self, total: Total) -> Differentiated {
        let (model, mut results, mut cotangent) = (&self.model, vec![], vec![]);
        let mut sums = model.parts.clone().map(|part| vec![0.0; part.map_or(0, |part| part.len())]);
        let weights = values(&tensor(&[0.7, -1.3, 1.0, 0.0, 0.01], &[5], self.precision.0));
        for (row, reference) in self.rows.iter().enumerate() {
            let (log_z, gold) = (reference.log_partition, &self.gold[row][..]);
            let (result, path, expected) = match total {
                Total::LogPartition => (log_z, &[][..], 1.0),
                Total::LogProb if log_z == -INF => (-INF, gold, -1.0),
                Total::LogProb => (model.score_of(row, gold) - log_z, gold, -1.0),
                Total::Viterbi => (reference.best_score, &reference.best_path[..], 0.0),
            };
            // A row that is infinite or empty passes nothing, whatever its cotangent holds.
            let overflows = self.precision.0 != DType::F64 && (result as f32).is_infinite();
            let passes = result.is_finite() && !overflows && model.length(row) > 0;
            let g = if passes { weights[row % 5] } else { [NAN, INF, 1.0][row % 3] };
            if passes {
                model.along(row, path, |part, at| sums[part][at] += g);
                reference
                    .expected_uses(model, row, |part, at, p| sums[part][at] += g * expected * p);
            }
            results.push(result);
            cotangent.push(g);
        }
        let gradient = |part: usize| {
            let unused = |at: usize| !model.get(part, at).is_finite();
            Bounds::new(&sums[part], &model.shape(part), self.precision, unused)
        };
        Differentiated {
            values: Bounds::new(&results, &model.size[..1], self.precision, |r| {
                model.length(r) == 0
            }),
            cotangent: tensor(&cotangent, &model.size[..1], self.precision.0),
            gradients: model.present().into_iter().map(gradient).collect(),
        }
    }

    /// Checks the chain of `inputs` at every SIMD level: untracked, tracked, and with each input
    /// tracked alone.
    pub fn check(&self, inputs: &[Tensor]) {
        let (model, [rows, steps, tags]) = (&self.model, self.model.size);
        let case = format!("{:?} {} {:?}", model.form, self.precision.0, model.size);
        let marginals = |of: fn(&Row) -> &Vec<f64>, shape: &[usize]| {
            let all: Vec<_> = self.rows.iter().flat_map(of).copied().collect();
            Bounds::new(&all, shape, self.precision, |at| all[at] == 0.0)
        };
        let nodes = marginals(|row| &row.nodes, &model.size);
        let edges = marginals(|row| &row.edges, &[rows, steps.saturating_sub(1), tags, tags]);
        let best: Vec<_> = self.rows.iter().map(|row| row.best_path.clone()).collect();
        let (best, gold) = (model.padded(&best, -1), model.padded(&self.gold, i64::MIN));
        let totals = TOTALS.map(|total| (total, self.differentiate(total)));
        let all: Vec<_> = (0..inputs.len()).collect();
        each_level(|| {
            let chain = model.chain(inputs).unwrap();
            nodes.hold(&chain.marginals().unwrap(), &format!("the marginals of {case}"));
            edges.hold(&chain.edge_marginals().unwrap(), &format!("the edge marginals of {case}"));
            let path = chain.best().unwrap().indices;
            assert_eq!(path.shape(), best.shape());
            assert_eq!(path.to_vec::<i64>().unwrap(), best.to_vec::<i64>().unwrap(), "{case}");

            for chosen in [&all[..0], &all].into_iter().chain(all.chunks(1)) {
                let mut inputs = inputs.to_vec();
                chosen.iter().for_each(|&i| inputs[i] = inputs[i].tracked());
                let chain = model.chain(&inputs).unwrap();
                let targets: Vec<_> = chosen.iter().map(|&i| inputs[i].clone()).collect();
                for (total, want) in &totals {
                    let what = format!("{total:?} of {case} with {chosen:?} tracked");
                    let got = total.of(&chain, &gold).unwrap();
                    want.values.hold(&got, &what);
                    if !chosen.is_empty() {
                        let gradients = vjp(&got, &want.cotangent, &targets).unwrap();
                        for (&i, gradient) in chosen.iter().zip(gradients) {
                            want.gradients[i].hold(&gradient, &format!("gradient {i} of {what}"));
                        }
                    }
                }
            }
        });
    }
}

pub fn check_within(model: &Model, dtypes: &[DType], tolerance: f64) {
    for &dtype in dtypes {
        Expected::new(model, dtype, tolerance).check(&model.tensors(dtype));
    }
}

pub fn check(model: &Model, dtypes: &[DType]) {
    check_within(model, dtypes, TIGHT);
}

/// Each total followed by its gradients, and then both marginals and the best path.
pub fn everything(model: &Model, dtype: DType) -> Vec<Tensor> {
    let inputs: Vec<_> = model.tensors(dtype).iter().map(Tensor::tracked).collect();
    let (chain, mut rng, mut all) = (model.chain(&inputs).unwrap(), Rng::new(2), vec![]);
    for total in TOTALS {
        let result = total.of(&chain, &model.random_tags(&mut rng)).unwrap();
        let gradients = vjp(&result, &rng.normal(result.shape(), 1.0, dtype), &inputs).unwrap();
        all.extend([result].into_iter().chain(gradients));
    }
    all.extend([chain.marginals(), chain.edge_marginals()].map(Result::unwrap));
    all.push(chain.best().unwrap().indices);
    all
}

pub fn all_bits(model: &Model, dtype: DType) -> Vec<Vec<u64>> {
    everything(model, dtype).iter().map(bits).collect()
}
