//! The operations that cases name, one file an area.

mod banded;
mod chain;
mod conv;
mod semiring;

use crate::case::{Failure, Handler, Result};

pub fn handler(op: &str) -> Result<Handler> {
    match op {
        "semiring.matmul" => Ok(semiring::matmul),
        "semiring.sum" => Ok(semiring::sum),
        "banded.from_dense" => Ok(banded::from_dense),
        "banded.to_dense" => Ok(banded::to_dense),
        "banded.transpose" => Ok(banded::transpose),
        "banded.reband" => Ok(banded::reband),
        "banded.shift" => Ok(banded::shift),
        "banded.add" | "banded.mul" | "banded.matmul" => Ok(banded::arithmetic),
        "banded.matmul_dense" => Ok(banded::matmul_dense),
        "banded.dense_matmul" => Ok(banded::dense_matmul),
        "chain" | "chain_edges" => Ok(chain::quantity),
        "conv.transpose2d" => Ok(conv::transpose2d),
        _ => Err(Failure::Unsupported(format!("there is no op {op:?}"))),
    }
}
