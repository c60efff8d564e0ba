//! Linear chains, and the other structured models.

use dioid_struct::{
    Alignment, BinaryTree, Ctc, DependencyTree, Distribution, LinearChain, Reduction, SemiMarkov,
    Tensor,
};

use crate::case::{Case, Failure, Result};

type Outputs = Vec<(&'static str, Tensor)>;
type Setter<M> = fn(M, &Tensor) -> dioid_struct::Result<M>;

/// `model`, with each of the inputs that the case has.
fn with<M>(case: &Case, model: M, options: &[(&str, Setter<M>)]) -> Result<M> {
    let mut present = options.iter().filter_map(|(name, set)| Some((case.optional(name)?, set)));
    Ok(present.try_fold(model, |model, (tensor, set)| set(model, tensor))?)
}

/// The chain whose scores' names start with `prefix`.
fn read_chain(case: &Case, prefix: &str) -> Result<LinearChain> {
    let name = |name: &str| format!("{prefix}{name}");
    let chain = match case.optional(&name("edges")) {
        Some(edges) => LinearChain::from_edges(edges)?,
        None => {
            LinearChain::new(case.input(&name("emissions"))?, case.input(&name("transitions"))?)?
        }
    };
    with(
        case,
        chain,
        &[
            (&name("start"), LinearChain::start),
            (&name("end"), LinearChain::end),
            ("lengths", LinearChain::lengths),
            ("mask", LinearChain::mask),
        ],
    )
}

pub fn chain(case: &Case) -> Result<Outputs> {
    let chain = read_chain(case, "")?;
    Ok(match case.text("quantity")? {
        "edge_marginals" => vec![("edge_marginals", chain.edge_marginals()?)],
        "log_prob" => vec![("log_prob", chain.log_prob(case.input("tags")?)?)],
        "viterbi" => {
            let best = chain.best()?;
            vec![("score", best.score), ("path", best.indices)]
        }
        "topk" => {
            let best = chain.topk(case.integer("k")?)?;
            vec![("scores", best.score), ("paths", best.indices)]
        }
        "cross_entropy" => vec![("cross_entropy", chain.cross_entropy(&read_chain(case, "q_")?)?)],
        "kl" => vec![("kl", chain.kl(&read_chain(case, "q_")?)?)],
        _ => quantity(case, &chain)?,
    })
}

pub fn semi_markov(case: &Case) -> Result<Outputs> {
    let model = SemiMarkov::new(case.input("segments")?, case.input("transitions")?)?;
    quantity(
        case,
        &with(
            case,
            model,
            &[
                ("start", SemiMarkov::start),
                ("end", SemiMarkov::end),
                ("lengths", SemiMarkov::lengths),
            ],
        )?,
    )
}

pub fn cky(case: &Case) -> Result<Outputs> {
    quantity(
        case,
        &with(case, BinaryTree::new(case.input("spans")?)?, &[("lengths", BinaryTree::lengths)])?,
    )
}

pub fn dependency(case: &Case) -> Result<Outputs> {
    let model = DependencyTree::new(case.input("arcs")?)?.multi_root(case.flag("multi_root"));
    quantity(case, &with(case, model, &[("lengths", DependencyTree::lengths)])?)
}

pub fn ctc(case: &Case) -> Result<Outputs> {
    let [scores, targets, frames, lengths] =
        ["log_probs", "targets", "input_lengths", "target_lengths"].map(|name| case.input(name));
    let model = Ctc::new(scores?, targets?, frames?, lengths?)?
        .blank(case.optional_integer("blank")?.unwrap_or(0))?;
    if case.text("quantity")? != "loss" {
        return quantity(case, &model);
    }
    let reduction = match case.text("reduction").unwrap_or("mean") {
        "none" => Reduction::None,
        "sum" => Reduction::Sum,
        "mean" => Reduction::Mean,
        other => return Err(Failure::Unsupported(format!("there is no reduction {other:?}"))),
    };
    Ok(vec![("loss", model.zero_infinity(case.flag("zero_infinity")).loss(reduction)?)])
}

pub fn alignment(case: &Case) -> Result<Outputs> {
    let mut model =
        Alignment::new(case.input("match")?, case.input("gap_a")?, case.input("gap_b")?)?;
    if let Some(band) = case.optional_integer("band")? {
        model = model.band(band);
    }
    let model = with(
        case,
        model,
        &[("lengths_a", Alignment::lengths_a), ("lengths_b", Alignment::lengths_b)],
    )?;
    let mut outputs = quantity(case, &model)?;
    if case.text("quantity")? == "best" {
        outputs.extend(
            ["indicator_a", "indicator_b"]
                .into_iter()
                .zip(model.gap_indicators(&model.best()?.indices)?),
        );
    }
    Ok(outputs)
}

/// What every model has.
fn quantity(case: &Case, model: &dyn Distribution) -> Result<Outputs> {
    Ok(match case.text("quantity")? {
        "log_partition" => vec![("log_partition", model.log_partition()?)],
        "marginals" => vec![("marginals", model.marginals()?)],
        "entropy" => vec![("entropy", model.entropy()?)],
        "best" => {
            let best = model.best()?;
            vec![("score", best.score), ("indicator", model.indicator(&best.indices)?)]
        }
        other => return Err(Failure::Unsupported(format!("there is no quantity {other:?}"))),
    })
}
