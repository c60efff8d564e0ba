//! Semiring products and sums.

use dioid_checkpoint::Strategy;
use dioid_semiring::{self as semiring, Argmax, Axis, Semiring, Tensor};

use crate::case::{Case, Failure, Result};

/// The case's semiring, under its strategy if it has one.
pub fn named(case: &Case) -> Result<Semiring> {
    let strategy = match case.text("strategy").unwrap_or("direct") {
        "direct" => Strategy::DIRECT,
        "checkpoint" => Strategy::CHECKPOINT,
        "shard" => Strategy::shard(case.integer("budget")?)?,
        name => return Err(Failure::Error(format!("there is no strategy {name:?}"))),
    };
    Ok(strategy.min_size(case.optional_integer("min_size")?.unwrap_or(0)).wrap(&plain(case)?))
}

pub fn plain(case: &Case) -> Result<Semiring> {
    let name = case.text("semiring")?;
    if name == "kmax" {
        // A case gives k as the size of its first input's component axis.
        let first =
            case.optional("a").or(case.optional("xs")).map_or_else(|| case.input("x"), Ok)?;
        return Ok(Semiring::kmax(first.shape().first().copied().unwrap_or(1))?);
    }
    let all = [
        Semiring::REAL,
        Semiring::LOG,
        Semiring::MAX_PLUS,
        Semiring::MIN_PLUS,
        Semiring::MAX_TIMES,
        Semiring::MAX_MIN,
        Semiring::BOOLEAN,
        Semiring::ENTROPY,
        Semiring::CROSS_ENTROPY,
        Semiring::KL,
    ];
    let found = all.into_iter().find(|semiring| semiring.name() == name);
    found.ok_or_else(|| Failure::Unsupported(format!("there is no semiring {name:?}")))
}

fn witnessed(result: Argmax) -> Vec<(&'static str, Tensor)> {
    vec![("y", result.values), ("argmax", result.indices)]
}

pub fn matmul(case: &Case) -> Result<Vec<(&'static str, Tensor)>> {
    let (a, b, semiring) =
        (case.input("a")?, case.input(if case.flag("square") { "a" } else { "b" })?, &named(case)?);
    if case.flag("argmax") {
        return Ok(witnessed(semiring::matmul_argmax(a, b, semiring)?));
    }
    Ok(vec![("y", semiring::matmul(a, b, semiring)?)])
}

pub fn sum(case: &Case) -> Result<Vec<(&'static str, Tensor)>> {
    let (x, axis, semiring) = (case.input("x")?, case.integer("axis")?, &named(case)?);
    let axis = if case.flag("keepdim") { Axis::keepdim(axis) } else { axis.into() };
    if case.flag("argmax") {
        return Ok(witnessed(semiring::sum_argmax(x, axis, semiring)?));
    }
    Ok(vec![("y", semiring::sum(x, axis, semiring)?)])
}

pub fn einsum(case: &Case) -> Result<Vec<(&'static str, Tensor)>> {
    let operands = Vec::from_iter((0..).map_while(|at| case.optional(&format!("operands.{at}"))));
    Ok(vec![("y", semiring::einsum(case.text("equation")?, &operands, &named(case)?)?)])
}
