//! Chains of products under a schedule.

use dioid_checkpoint::{Schedule, Tensor};

use crate::case::{Case, Failure, Result};

pub fn chain(case: &Case) -> Result<Vec<(&'static str, Tensor)>> {
    let schedule = match case.text("strategy")? {
        "direct" => Schedule::DIRECT,
        "every" => Schedule::every(case.integer("every")?)?,
        "budget" => Schedule::budget(case.integer("budget")?)?,
        name => return Err(Failure::Error(format!("there is no schedule {name:?}"))),
    };
    let semiring = super::semiring::plain(case)?;
    let y = dioid_checkpoint::chain(case.input("xs")?, case.optional("init"), &semiring, schedule)?;
    Ok(vec![("y", y)])
}
