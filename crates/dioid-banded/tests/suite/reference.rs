//! The definitions, one term at a time and in f64.

use dioid_banded::{
    Banded, DType, Result, Semiring, Tensor, dense_matmul, matmul, matmul_dense, vjp,
};
use testkit::{Rng, assert_close, tensor, values};

pub const INF: f64 = f64::INFINITY;
pub const SEMIRINGS: [Semiring; 4] =
    [Semiring::REAL, Semiring::LOG, Semiring::MAX_PLUS, Semiring::MIN_PLUS];

pub fn zero(semiring: &Semiring) -> f64 {
    match semiring.name() {
        "real" => 0.0,
        "min_plus" => INF,
        _ => -INF,
    }
}

/// How one matrix is stored.
#[derive(Clone, Copy, Debug)]
pub enum Stored {
    Band { n: usize, lu: isize, ld: isize },
    Dense { rows: usize, cols: usize },
}

pub fn band(n: usize, (lu, ld): (isize, isize)) -> Stored {
    Stored::Band { n, lu, ld }
}

impl Stored {
    pub fn shape(self, batch: &[usize]) -> Vec<usize> {
        match self {
            Self::Band { n, lu, ld } => [batch, &[n, (lu + ld + 1) as usize]].concat(),
            Self::Dense { rows, cols } => [batch, &[rows, cols]].concat(),
        }
    }

    pub fn len(self) -> usize {
        self.shape(&[]).iter().product()
    }

    /// The index of entry `[r, c]`, if it is stored.
    pub fn index(self, r: isize, c: isize) -> Option<usize> {
        let inside = |i: isize, size: usize| (0..size as isize).contains(&i);
        match self {
            Self::Band { n, lu, ld } => {
                (inside(r, n) && inside(c, n) && (-lu..=ld).contains(&(r - c)))
                    .then(|| (c * (lu + ld + 1) + r - c + lu) as usize)
            }
            Self::Dense { rows, cols } => {
                (inside(r, rows) && inside(c, cols)).then(|| r as usize * cols + c as usize)
            }
        }
    }

    /// The entry at an index, unless that slot lies outside the matrix.
    pub fn entry(self, index: usize) -> Option<(isize, isize)> {
        let width = self.shape(&[])[1];
        let (x, y) = ((index / width) as isize, (index % width) as isize);
        let (r, c) = if let Self::Band { lu, .. } = self { (x + y - lu, x) } else { (x, y) };
        self.index(r, c).map(|_| (r, c))
    }

    /// `x` with NaN in the slots outside the matrix.
    pub fn poisoned(self, x: &Tensor) -> Tensor {
        let slots = values(x).into_iter().enumerate();
        let kept = slots.map(|(i, value)| self.entry(i % self.len()).map_or(f64::NAN, |_| value));
        tensor(&kept.collect::<Vec<_>>(), x.shape(), x.dtype())
    }

    pub fn banded(self, data: &Tensor) -> Result<Banded> {
        let Self::Band { lu, ld, .. } = self else { panic!("{self:?} is not a band") };
        Banded::new(data.clone(), lu, ld)
    }
}

/// ⊕ of the terms `a ⊗ b`, and its derivative along each factor. A term is rounded as `dtype` rounds it.
pub fn sum(
    semiring: &Semiring,
    factors: &[[f64; 2]],
    dtype: DType,
) -> (f64, Vec<Option<[f64; 2]>>) {
    if *semiring == Semiring::REAL {
        let derivatives = factors.iter().map(|&[a, b]| Some([b, a])).collect();
        return (factors.iter().map(|[a, b]| a * b).sum(), derivatives);
    }
    let (zero, mut derivatives) = (zero(semiring), vec![None; factors.len()]);
    if factors.as_flattened().iter().any(|factor| factor.is_nan()) {
        return (f64::NAN, derivatives);
    }
    let round = |term: f64| if dtype == DType::F64 { term } else { f64::from(term as f32) };
    let term = |&[a, b]: &[f64; 2]| if a == zero || b == zero { zero } else { round(a + b) };
    let terms: Vec<_> = factors.iter().map(term).collect();
    let best = terms.iter().copied().fold(zero, if zero > 0.0 { f64::min } else { f64::max });
    if best.is_infinite() {
        return (best, derivatives);
    }
    if *semiring != Semiring::LOG {
        derivatives[terms.iter().position(|&term| term == best).unwrap()] = Some([1.0; 2]);
        return (best, derivatives);
    }
    let total: f64 = terms.iter().map(|term| (term - best).exp()).sum();
    let weight = |term: &f64| Some([(term - best).exp() / total; 2]).filter(|w| w[0] > 0.0);
    (best + total.ln(), terms.iter().map(weight).collect())
}

/// For each matrix of a result, the index of the operand's matrix that it reads.
pub fn sources(operand: &Tensor, result: &Tensor) -> Vec<usize> {
    let [own, all] = [operand, result].map(|x| &x.shape()[..x.rank() - 2]);
    let indices = Tensor::arange(own.iter().product()).unwrap().reshape(own).unwrap();
    values(&indices.broadcast_to(all).unwrap()).into_iter().map(|index| index as usize).collect()
}

/// The error of a result that is computed in the wide type and rounded once.
pub fn tolerance(dtype: DType) -> f64 {
    match dtype {
        DType::F64 => 1e-12,
        DType::F32 => 2e-5,
        DType::F16 => 5.1e-4,
        _ => 3.93e-3,
    }
}

/// One of the three products.
#[derive(Clone, Copy, Debug)]
pub struct Product {
    pub lhs: Stored,
    pub rhs: Stored,
}

impl Product {
    /// The three products of size `n` that have `own` as a band, with `other` or with `p` vectors.
    pub fn all(n: usize, own: (isize, isize), other: (isize, isize), p: usize) -> [Self; 3] {
        [
            Self { lhs: band(n, other), rhs: band(n, own) },
            Self { lhs: band(n, own), rhs: Stored::Dense { rows: n, cols: p } },
            Self { lhs: Stored::Dense { rows: p, cols: n }, rhs: band(n, own) },
        ]
    }

    pub fn result(self) -> Stored {
        match (self.lhs, self.rhs) {
            (Stored::Band { n, lu, ld }, Stored::Band { lu: up, ld: down, .. }) => {
                band(n, (lu + up, ld + down))
            }
            (Stored::Band { .. }, dense) | (dense, _) => dense,
        }
    }

    pub fn apply(self, a: &Tensor, b: &Tensor, semiring: &Semiring) -> Result<Tensor> {
        match (self.lhs, self.rhs) {
            (Stored::Dense { .. }, rhs) => dense_matmul(a, &rhs.banded(b)?, semiring),
            (lhs, Stored::Dense { .. }) => matmul_dense(&lhs.banded(a)?, b, semiring),
            (lhs, rhs) => Ok(matmul(&lhs.banded(a)?, &rhs.banded(b)?, semiring)?.data().clone()),
        }
    }

    /// Operands of the given batch shapes, with NaN outside the matrices.
    pub fn operands(
        self,
        batches: [&[usize]; 2],
        mut draw: impl FnMut(&[usize]) -> Tensor,
    ) -> [Tensor; 2] {
        [(self.lhs, batches[0]), (self.rhs, batches[1])]
            .map(|(stored, batch)| stored.poisoned(&draw(&stored.shape(batch))))
    }

    /// A cotangent of `y`, with NaN outside the matrices.
    pub fn cotangent(self, y: &Tensor) -> Tensor {
        self.result().poisoned(&Rng::new(7).integers(y.shape(), -2..=2, y.dtype()))
    }

    /// The result and both gradients.
    pub fn both_passes(self, [a, b]: &[Tensor; 2], semiring: &Semiring) -> [Tensor; 3] {
        let (a, b) = (a.tracked(), b.tracked());
        let y = self.apply(&a, &b, semiring).unwrap();
        let [da, db] = vjp(&y, &self.cotangent(&y), &[a, b]).unwrap();
        [y, da, db]
    }

    /// What the result and both gradients should be, for the cotangent `g`.
    pub fn expected(self, [a, b]: &[Tensor; 2], g: &Tensor, semiring: &Semiring) -> [Vec<f64>; 3] {
        let (out, items) = (self.result(), sources(a, g).into_iter().zip(sources(b, g)));
        let (dtype, [a, b, g]) = (a.dtype(), [a, b, g].map(values));
        let (mut y, mut da, mut db) = (Vec::new(), vec![0.0; a.len()], vec![0.0; b.len()]);
        for (left, right) in items {
            for entry in (0..out.len()).map(|slot| out.entry(slot)) {
                let (i, j) = entry.unwrap_or((-1, -1));
                let ks = match (self.lhs, self.rhs) {
                    (_, Stored::Band { lu, ld, .. }) => j - lu..=j + ld,
                    (Stored::Band { lu, ld, .. }, _) => i - ld..=i + lu,
                    _ => panic!("no operand is banded"),
                };
                let places = ks.filter_map(|k| {
                    let (p, q) = (self.lhs.index(i, k)?, self.rhs.index(k, j)?);
                    Some([left * self.lhs.len() + p, right * self.rhs.len() + q])
                });
                let places: Vec<_> = places.collect();
                let factors: Vec<_> = places.iter().map(|&[p, q]| [a[p], b[q]]).collect();
                let (value, derivatives) = sum(semiring, &factors, dtype);
                for ([p, q], derivatives) in places.into_iter().zip(derivatives) {
                    if let Some([along_a, along_b]) = derivatives {
                        da[p] += g[y.len()] * along_a;
                        db[q] += g[y.len()] * along_b;
                    }
                }
                y.push(value);
            }
        }
        [y, da, db]
    }

    /// Asserts both passes, with the gradients wanted together and each alone.
    #[track_caller]
    pub fn check(self, operands: &[Tensor; 2], semiring: &Semiring) {
        let y = self.apply(&operands[0], &operands[1], semiring).unwrap();
        self.check_with(operands, &self.cotangent(&y), semiring);
    }

    #[track_caller]
    pub fn check_with(self, operands: &[Tensor; 2], g: &Tensor, semiring: &Semiring) {
        println!("{self:?} in {semiring}, {}", g.dtype());
        let ([y, gradients @ ..], tol) =
            (self.expected(operands, g, semiring), tolerance(g.dtype()));
        let tracked = operands.each_ref().map(Tensor::tracked);
        let got = self.apply(&tracked[0], &tracked[1], semiring).unwrap();
        assert_close(&got, &y, tol);
        for wanted in [0..2, 0..1, 1..2] {
            let found = vjp(&got, g, &tracked[wanted.clone()].to_vec()).unwrap();
            for (found, gradient) in found.iter().zip(&gradients[wanted]) {
                assert_close(found, gradient, tol);
            }
        }
    }
}
