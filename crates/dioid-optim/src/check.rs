//! Checks of arguments. NaN is outside every range.

use dioid_tensor::internal::describe;
use dioid_tensor::{DynTree, Result, Tree, bail};

pub fn non_negative(op: &str, name: &str, value: f64) -> Result<()> {
    require(op, name, value, value.is_finite() && value >= 0.0, "finite and at least 0")
}

pub fn positive(op: &str, name: &str, value: f64) -> Result<()> {
    require(op, name, value, value.is_finite() && value > 0.0, "finite and above 0")
}

/// The share of a moving average that survives a step.
pub fn decay_rate(op: &str, name: &str, value: f64) -> Result<()> {
    require(op, name, value, (0.0..1.0).contains(&value), "at least 0 and below 1")
}

/// A limit, which infinity lifts.
pub fn limit(op: &str, name: &str, value: f64) -> Result<()> {
    require(op, name, value, value >= 0.0, "at least 0")
}

fn require(op: &str, name: &str, value: f64, holds: bool, range: &str) -> Result<()> {
    if !holds {
        bail!(Value, op, "{name} is {value:?} but must be {range}");
    }
    Ok(())
}

/// Refuses a tree with a stand-in among its leaves.
pub fn has_data(op: &str, name: &str, tree: &DynTree) -> Result<()> {
    match tree.named_leaves().iter().find(|(_, leaf)| leaf.is_stand_in()) {
        Some((path, _)) => bail!(NoData, op, "{} is a stand-in", describe(name, path)),
        None => Ok(()),
    }
}
