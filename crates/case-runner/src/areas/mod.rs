//! The operations that cases name, one file an area.

mod chain;
mod semiring;

use crate::case::{Failure, Handler, Result};

pub fn handler(op: &str) -> Result<Handler> {
    match op {
        "semiring.matmul" => Ok(semiring::matmul),
        "semiring.sum" => Ok(semiring::sum),
        "chain" | "chain_edges" => Ok(chain::quantity),
        _ => Err(Failure::Unsupported(format!("there is no op {op:?}"))),
    }
}
