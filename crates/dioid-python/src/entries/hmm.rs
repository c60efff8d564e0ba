//! What `dioid.hmm` needs besides a chain's methods.

use dioid::structured::gaussian::{self, Covariance};
use dioid::structured::{Distribution, LinearChain};
use dioid::{Result, Tensor, grad_detached};

use super::Entry;
use crate::arguments::Arguments;

pub const ENTRIES: &[(&str, Entry)] =
    &[("expectations", expectations), ("log_density", log_density), ("moments", moments)];

/// Each packed row's `log Z`, and from the same sweep the counts of the emissions, the transitions and the start.
fn expectations(args: &Arguments<'_>) -> Result<Vec<Tensor>> {
    let [emissions, transitions, start] =
        ["emissions", "transitions", "start"].map(|name| args.tensor(name));
    let scores = [emissions?, transitions?, start?].map(Tensor::tracked);
    let chain = LinearChain::from_packed(&scores[0], &scores[1], args.tensor("lengths")?)?;
    let log_z = chain.start(&scores[2])?.log_partition()?;
    Ok([log_z.detach()].into_iter().chain(grad_detached(&log_z.sum_all()?, &scores)?).collect())
}

fn log_density(args: &Arguments<'_>) -> Result<Vec<Tensor>> {
    Ok(vec![gaussian::log_density(
        args.tensor("x")?,
        args.tensor("means")?,
        args.tensor("roots")?,
    )?])
}

fn moments(args: &Arguments<'_>) -> Result<Vec<Tensor>> {
    let covariance = if args.option("full")? { Covariance::Full } else { Covariance::Diagonal };
    let moments = gaussian::moments(args.tensor("x")?, args.tensor("weights")?, covariance)?;
    Ok(vec![moments.weight, moments.mean, moments.scatter])
}
