//! Checks of arguments. NaN is outside every range.

use std::collections::HashMap;

use dioid_tensor::internal::describe;
use dioid_tensor::{DynTree, Result, Tensor, Tree, bail};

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

/// Refuses a step in which a leaf of `gradients` looks more like a parameter than its partner does.
///
/// A parameter is usually a variable, and a gradient usually comes straight from `grad` or from clipping.
/// Either may also be a plain tensor, loaded or computed, which says nothing.
pub fn not_swapped(parameters: &[(String, Tensor)], gradients: &[(String, Tensor)]) -> Result<()> {
    for ((path, parameter), (_, gradient)) in parameters.iter().zip(gradients) {
        let (name, role) = if parameter.is_gradient() && !gradient.is_gradient() {
            ("parameters", "a gradient")
        } else if gradient.variable().is_some() && parameter.variable().is_none() {
            ("gradients", "a tracked variable")
        } else {
            continue;
        };
        let (leaf, call) = (describe(name, path), "step(&parameters, &gradients)");
        bail!(Value, "step", "{leaf} is {role}, so the arguments are swapped; call `{call}`");
    }
    Ok(())
}

/// Refuses a variable that is two leaves, since a step would make two variables of it.
pub fn not_shared(parameters: &[(String, Tensor)]) -> Result<()> {
    let mut paths = HashMap::new();
    for (path, leaf) in parameters {
        if let Some(first) = leaf.variable().and_then(|variable| paths.insert(variable, path)) {
            let [first, second] = [first, path].map(|path| describe("parameters", path));
            let advice = "keep a shared weight in the tree once";
            bail!(Structure, "step", "{first} and {second} are one variable; {advice}");
        }
    }
    Ok(())
}
