//! Linear chains.

use dioid_struct::{LinearChain, Tensor};

use crate::case::{Case, Failure, Result};

fn chain(case: &Case) -> Result<LinearChain> {
    let mut chain = match case.optional("edges") {
        Some(edges) => LinearChain::from_edges(edges)?,
        None => LinearChain::new(case.input("emissions")?, case.input("transitions")?)?,
    };
    let options = [
        ("start", LinearChain::start as fn(_, &_) -> _),
        ("end", LinearChain::end),
        ("lengths", LinearChain::lengths),
    ];
    for (name, set) in options {
        if let Some(tensor) = case.optional(name) {
            chain = set(chain, tensor)?;
        }
    }
    Ok(chain)
}

pub fn quantity(case: &Case) -> Result<Vec<(&'static str, Tensor)>> {
    let chain = chain(case)?;
    Ok(match case.text("quantity")? {
        "log_partition" => vec![("log_partition", chain.log_partition()?)],
        "marginals" => vec![("marginals", chain.marginals()?)],
        "edge_marginals" => vec![("edge_marginals", chain.edge_marginals()?)],
        "log_prob" => vec![("log_prob", chain.log_prob(case.input("tags")?)?)],
        "viterbi" => {
            let best = chain.viterbi()?;
            vec![("score", best.score), ("path", best.path)]
        }
        other => return Err(Failure::Unsupported(format!("a chain has no quantity {other:?}"))),
    })
}
