//! Banded matrices.

use dioid_banded::{self as banded, Banded, Tensor};

use super::semiring::named;
use crate::case::{Case, Result};

type Outputs = Vec<(&'static str, Tensor)>;

/// An input whose band is in the attributes `{prefix}lu` and `{prefix}ld`.
fn operand(case: &Case, name: &str, prefix: &str) -> Result<Banded> {
    let (lu, ld) = (case.integer(&format!("{prefix}lu"))?, case.integer(&format!("{prefix}ld"))?);
    Ok(Banded::new(case.input(name)?.clone(), lu, ld)?)
}

fn with_band(y: &Banded) -> Result<Outputs> {
    let band = Tensor::from_vec(vec![y.lu() as i64, y.ld() as i64], [2])?;
    Ok(vec![("y", y.data().clone()), ("band", band)])
}

pub fn from_dense(case: &Case) -> Result<Outputs> {
    let (lu, ld) = (case.integer("lu")?, case.integer("ld")?);
    with_band(&Banded::from_dense(case.input("x")?, lu, ld, &named(case)?)?)
}

pub fn to_dense(case: &Case) -> Result<Outputs> {
    Ok(vec![("y", operand(case, "x", "")?.to_dense(&named(case)?)?)])
}

pub fn transpose(case: &Case) -> Result<Outputs> {
    with_band(&operand(case, "x", "")?.transpose(&named(case)?)?)
}

pub fn reband(case: &Case) -> Result<Outputs> {
    let (lu, ld) = (case.integer("new_lu")?, case.integer("new_ld")?);
    with_band(&operand(case, "x", "")?.reband(lu, ld, &named(case)?)?)
}

pub fn shift(case: &Case) -> Result<Outputs> {
    let (rows, cols) = (case.integer("rows")?, case.integer("cols")?);
    with_band(&operand(case, "x", "")?.shift(rows, cols, &named(case)?)?)
}

pub fn arithmetic(case: &Case) -> Result<Outputs> {
    let op = match case.op.as_str() {
        "banded.add" => banded::add,
        "banded.mul" => banded::mul,
        _ => banded::matmul,
    };
    with_band(&op(&operand(case, "a", "a_")?, &operand(case, "b", "b_")?, &named(case)?)?)
}

pub fn matmul_dense(case: &Case) -> Result<Outputs> {
    let (a, b) = (operand(case, "a", "a_")?, case.input("b")?);
    Ok(vec![("y", banded::matmul_dense(&a, b, &named(case)?)?)])
}

pub fn dense_matmul(case: &Case) -> Result<Outputs> {
    let (a, b) = (case.input("a")?, operand(case, "b", "b_")?);
    Ok(vec![("y", banded::dense_matmul(a, &b, &named(case)?)?)])
}
