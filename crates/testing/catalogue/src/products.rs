//! Dense, banded and sharded products, and what is made of them.

use dioid::banded::{self, Banded};
use dioid::checkpoint::{Schedule, Strategy, chain};
use dioid::semiring::{self, Algebra, Semiring, matmul};
use dioid::{DType, Key, Result, Tensor};

use crate::arguments::Kind::{Bool, Positive, Real, Single};
use crate::arguments::{Arguments, Kind};
use crate::operator::{Operator, operators};

/// The real semiring, as a user would write it.
struct CustomReal;

impl Algebra for CustomReal {
    type Value = f32;

    fn zero(&self) -> f32 {
        0.0
    }

    fn one(&self) -> f32 {
        1.0
    }

    fn add(&self, a: f32, b: f32) -> f32 {
        a + b
    }

    fn mul(&self, a: f32, b: f32) -> f32 {
        a * b
    }

    fn add_derivatives(&self, _: f32, _: f32) -> Option<[f32; 2]> {
        Some([1.0; 2])
    }

    fn mul_derivatives(&self, a: f32, b: f32) -> Option<[f32; 2]> {
        Some([b, a])
    }

    fn is_commutative(&self) -> bool {
        true
    }
}

pub fn all() -> Vec<Operator> {
    let scalars = [
        (Semiring::REAL, Real),
        (Semiring::LOG, Real),
        (Semiring::MAX_PLUS, Real),
        (Semiring::MIN_PLUS, Real),
        (Semiring::MAX_TIMES, Positive),
        (Semiring::MAX_MIN, Real),
        (Semiring::BOOLEAN, Bool),
        (Semiring::custom(CustomReal), Single),
    ];
    let bands = scalars[..4].iter().flat_map(|(ring, _)| bands(ring));
    scalars
        .iter()
        .flat_map(|(ring, kind)| dense(ring, *kind))
        .chain(bands)
        .chain(others())
        .chain(layouts())
        .collect()
}

/// An operator whose name starts with its semiring's.
fn over(
    ring: &Semiring,
    name: &str,
    call: impl Fn(&mut dyn Arguments, &Semiring) -> Result<Tensor> + Send + Sync + 'static,
) -> Operator {
    let ring = ring.clone();
    Operator::new(&format!("{ring} {name}"), move |a| call(a, &ring))
}

fn dense(ring: &Semiring, kind: Kind) -> [Operator; 7] {
    [
        over(ring, "matmul", move |a, ring| {
            matmul(&a.tensor("b m k", kind)?, &a.tensor("b k n", kind)?, ring)
        }),
        over(ring, "sum", move |a, ring| semiring::sum(&a.tensor("m n", kind)?, a.signed(0), ring)),
        over(ring, "add", move |a, ring| {
            semiring::add(&a.tensor("m n", kind)?, &a.tensor("n", kind)?, ring)
        }),
        over(ring, "mul", move |a, ring| {
            semiring::mul(&a.tensor("m n", kind)?, &a.tensor("n", kind)?, ring)
        }),
        over(ring, "dot", move |a, ring| {
            semiring::dot(&a.tensor("m n", kind)?, &a.tensor("n", kind)?, ring)
        }),
        over(ring, "einsum", move |a, ring| {
            let operands =
                [a.tensor("b m k", kind)?, a.tensor("k n n", kind)?, a.tensor("n c", kind)?];
            semiring::einsum("...ij,jkk,kl->l...", &operands, ring)
        }),
        over(ring, "power", move |a, ring| {
            semiring::power(&a.tensor("b m m", kind)?, a.count(2) as u64, ring)
        }),
    ]
}

/// The answer of a product of lifted scores.
fn lifted(a: &mut dyn Arguments, ring: &Semiring) -> Result<Tensor> {
    let mut operand = |shape| match [Semiring::CROSS_ENTROPY, Semiring::KL].contains(ring) {
        true => ring.lift_pair(&a.real(shape)?, &a.real(shape)?),
        false => ring.lift(&a.real(shape)?),
    };
    ring.read(&matmul(&operand("b m k")?, &operand("k n")?, ring)?)
}

fn others() -> Vec<Operator> {
    let winners = |best: semiring::Argmax| [best.values, best.indices];
    operators![a;
        "entropy matmul" => lifted(a, &Semiring::ENTROPY)?,
        "cross_entropy matmul" => lifted(a, &Semiring::CROSS_ENTROPY)?,
        "kl matmul" => lifted(a, &Semiring::KL)?,
        "kmax matmul" => {
            let ring = Semiring::kmax(a.count(2))?;
            lifted(a, &ring)?
        },
        "random matmul" => lifted(a, &Semiring::sampled(&Key::new(1))?)?,
        "matmul_argmax" => winners(semiring::matmul_argmax(&a.real("b m k")?, &a.real("k n")?, &Semiring::MAX_PLUS)?),
        "sum_argmax" => winners(semiring::sum_argmax(&a.real("m n")?, a.signed(1), &Semiring::MIN_PLUS)?),
        "closure" => semiring::closure(&a.tensor("b n n", Positive)?, &Semiring::MIN_PLUS)?,
        "constants" => {
            let (ring, shape) = (Semiring::LOG, a.shape("m n"));
            [ring.zero(&shape, DType::F64)?, ring.one(&shape, DType::F64)?, ring.identity(shape[0], DType::F64)?]
        },
        "check_laws" => semiring::check_laws(&a.real("m")?, a.number(1e-4), &Semiring::LOG)?,
        "checkpointed matmul" => matmul(&a.real("b m k")?, &a.real("k n")?, &Strategy::CHECKPOINT.wrap(&Semiring::LOG))?,
        "sharded matmul" => {
            let ring = Strategy::shard(a.count(1 << 20))?.wrap(&Semiring::LOG);
            matmul(&a.real("b m k")?, &a.real("k n")?, &ring)?
        },
        "chain" => chain(&a.real("t b n n")?, Some(&a.real("m n")?), &Semiring::LOG, Schedule::every(a.count(2))?)?,
    ]
}

/// A band of `w` diagonals, one of them above the main one.
pub fn band(a: &mut dyn Arguments, shape: &str) -> Result<Banded> {
    let below = (a.size("w") as isize).wrapping_sub(2);
    Banded::new(a.real(shape)?, a.signed(1), a.signed(below))
}

fn bands(ring: &Semiring) -> [Operator; 8] {
    type Pair = fn(&Banded, &Banded, &Semiring) -> Result<Banded>;
    let pair = |name, op: Pair| {
        over(ring, name, move |a, ring| {
            Ok(op(&band(a, "b n w")?, &band(a, "n w")?, ring)?.data().clone())
        })
    };
    [
        pair("banded matmul", banded::matmul),
        pair("banded add", banded::add),
        pair("banded mul", banded::mul),
        over(ring, "banded matmul_dense", |a, ring| {
            banded::matmul_dense(&band(a, "n w")?, &a.real("b n m")?, ring)
        }),
        over(ring, "banded dense_matmul", |a, ring| {
            banded::dense_matmul(&a.real("b m n")?, &band(a, "n w")?, ring)
        }),
        over(ring, "banded to_dense", |a, ring| band(a, "b n w")?.to_dense(ring)),
        over(ring, "banded from_dense", |a, ring| {
            Ok(Banded::from_dense(&a.real("b n n")?, a.signed(2), a.signed(-1), ring)?
                .data()
                .clone())
        }),
        over(ring, "banded moves", |a, ring| {
            let moved =
                band(a, "b n w")?.reband(a.signed(2), a.signed(0), ring)?.transpose(ring)?;
            Ok(moved.shift(a.signed(1), a.signed(0), ring)?.data().clone())
        }),
    ]
}

fn layouts() -> Vec<Operator> {
    operators![a;
        "banded from_scipy" => Banded::from_scipy(&a.real("3 n")?, a.count(1), a.count(1))?.to_gbsv()?,
        "banded from_gbmv" => Banded::from_gbmv(&a.real("n 3")?, a.count(1), a.count(1))?.to_scipy()?,
        "banded from_gbsv" => Banded::from_gbsv(&a.real("n 4")?, a.count(1), a.count(1))?.to_gbmv()?,
    ]
}
