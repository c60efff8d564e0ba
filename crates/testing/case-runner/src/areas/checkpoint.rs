//! Memory strategies and schedules.

use dioid_checkpoint::{Schedule, Strategy, Tensor};

use crate::case::{Case, Failure, Result};

fn unknown<T>(name: &str) -> Result<T> {
    Err(Failure::Error(format!("there is no strategy {name:?}")))
}

pub fn strategy(case: &Case) -> Result<Strategy> {
    let strategy = match case.text("strategy").unwrap_or("direct") {
        "direct" => Strategy::DIRECT,
        "checkpoint" => Strategy::CHECKPOINT,
        "shard" => Strategy::shard(case.integer("budget")?)?,
        name => return unknown(name),
    };
    Ok(strategy.min_size(case.optional_integer("min_size")?.unwrap_or(0)))
}

pub fn chain(case: &Case) -> Result<Vec<(&'static str, Tensor)>> {
    let schedule = match case.text("strategy")? {
        "direct" => Schedule::DIRECT,
        "every" => Schedule::every(case.integer("every")?)?,
        "budget" => Schedule::budget(case.integer("budget")?)?,
        name => return unknown(name),
    };
    let semiring = super::semiring::plain(case)?;
    Ok(vec![(
        "y",
        dioid_checkpoint::chain(case.input("xs")?, case.optional("init"), &semiring, schedule)?,
    )])
}
