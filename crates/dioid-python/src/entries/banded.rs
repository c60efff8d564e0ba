//! `dioid.banded`. A banded matrix goes in as its data and two options, and comes out as its data.

use dioid::banded::{self, Banded, Semiring};
use dioid::{Result, Tensor};

use super::Entry;
use super::semiring::named;
use crate::arguments::Arguments;

pub const ENTRIES: &[(&str, Entry)] = &[
    ("matmul", |args| binary(args, banded::matmul)),
    ("add", |args| binary(args, banded::add)),
    ("mul", |args| binary(args, banded::mul)),
    ("matmul_dense", |args| {
        Ok(vec![banded::matmul_dense(&matrix(args, "a")?, args.tensor("x")?, &named(args)?)?])
    }),
    ("dense_matmul", |args| {
        Ok(vec![banded::dense_matmul(args.tensor("x")?, &matrix(args, "b")?, &named(args)?)?])
    }),
    ("from_dense", |args| {
        let (lu, ld) = (args.option("lu")?, args.option("ld")?);
        data(Banded::from_dense(args.tensor("x")?, lu, ld, &named(args)?))
    }),
    ("to_dense", |args| Ok(vec![matrix(args, "a")?.to_dense(&named(args)?)?])),
    ("transpose", |args| data(matrix(args, "a")?.transpose(&named(args)?))),
    ("reband", |args| {
        data(matrix(args, "a")?.reband(args.option("lu")?, args.option("ld")?, &named(args)?))
    }),
    ("shift", |args| {
        data(matrix(args, "a")?.shift(args.option("rows")?, args.option("cols")?, &named(args)?))
    }),
    ("from_scipy", |args| imported(args, Banded::from_scipy)),
    ("from_gbmv", |args| imported(args, Banded::from_gbmv)),
    ("from_gbsv", |args| imported(args, Banded::from_gbsv)),
    ("to_scipy", |args| Ok(vec![matrix(args, "a")?.to_scipy()?])),
    ("to_gbmv", |args| Ok(vec![matrix(args, "a")?.to_gbmv()?])),
    ("to_gbsv", |args| Ok(vec![matrix(args, "a")?.to_gbsv()?])),
];

/// The matrix whose data is the tensor `name`, and whose band is `name_lu` and `name_ld`.
pub fn matrix(args: &Arguments<'_>, name: &str) -> Result<Banded> {
    let [lu, ld] = ["lu", "ld"].map(|side| args.option(&format!("{name}_{side}")));
    Banded::new(args.tensor(name)?.clone(), lu?, ld?)
}

fn data(result: Result<Banded>) -> Result<Vec<Tensor>> {
    Ok(vec![result?.data().clone()])
}

fn binary(
    args: &Arguments<'_>,
    f: fn(&Banded, &Banded, &Semiring) -> Result<Banded>,
) -> Result<Vec<Tensor>> {
    data(f(&matrix(args, "a")?, &matrix(args, "b")?, &named(args)?))
}

fn imported(
    args: &Arguments<'_>,
    f: fn(&Tensor, usize, usize) -> Result<Banded>,
) -> Result<Vec<Tensor>> {
    data(f(args.tensor("ab")?, args.option("lower")?, args.option("upper")?))
}
