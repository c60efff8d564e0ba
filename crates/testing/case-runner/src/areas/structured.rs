//! Linear chains, and the other structured models.

use dioid_struct::{
    Alignment, BinaryTree, Ctc, DependencyTree, Distribution, LinearChain, Pcfg, Reduction,
    SemiMarkov, SpanningTree, Tensor,
};

use crate::case::{Case, Failure, Result};

pub type Outputs = Vec<(&'static str, Tensor)>;
type Setter<M> = fn(M, &Tensor) -> dioid_struct::Result<M>;

/// `model`, with each of the inputs that the case has.
pub fn with<M>(case: &Case, model: M, options: &[(&str, Setter<M>)]) -> Result<M> {
    let mut present = options.iter().filter_map(|(name, set)| Some((case.optional(name)?, set)));
    Ok(present.try_fold(model, |model, (tensor, set)| set(model, tensor))?)
}

/// The chain whose scores' names start with `prefix`. So it is for each model.
fn read_chain(case: &Case, prefix: &str) -> Result<LinearChain> {
    let name = |name: &str| format!("{prefix}{name}");
    let chain = match case.optional(&name("edges")) {
        Some(edges) => LinearChain::from_edges(edges)?,
        None => match (case.input(&name("emissions"))?, case.input(&name("transitions"))?) {
            (emissions, transitions) if case.op == "chain_packed" => {
                LinearChain::from_packed(emissions, transitions, case.input("lengths")?)?
            }
            (emissions, transitions) => LinearChain::new(emissions, transitions)?,
        },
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
    match case.text("quantity")? {
        "edge_marginals" => Ok(vec![("edge_marginals", read_chain(case, "")?.edge_marginals()?)]),
        _ => quantity(case, read_chain),
    }
}

pub fn semi_markov(case: &Case) -> Result<Outputs> {
    quantity(case, |case, prefix| {
        let name = |name: &str| format!("{prefix}{name}");
        with(
            case,
            SemiMarkov::new(case.input(&name("segments"))?, case.input(&name("transitions"))?)?,
            &[
                (&name("start"), SemiMarkov::start),
                (&name("end"), SemiMarkov::end),
                ("lengths", SemiMarkov::lengths),
            ],
        )
    })
}

pub fn cky(case: &Case) -> Result<Outputs> {
    quantity(case, |case, prefix| {
        let model = BinaryTree::new(case.input(&format!("{prefix}spans"))?)?;
        with(case, model, &[("lengths", BinaryTree::lengths)])
    })
}

pub fn dependency(case: &Case) -> Result<Outputs> {
    quantity(case, |case, prefix| {
        let model = DependencyTree::new(case.input(&format!("{prefix}arcs"))?)?;
        with(
            case,
            model.multi_root(case.flag("multi_root")),
            &[("lengths", DependencyTree::lengths)],
        )
    })
}

pub fn spanning(case: &Case) -> Result<Outputs> {
    quantity(case, |case, prefix| {
        let model = SpanningTree::new(case.input(&format!("{prefix}arcs"))?)?;
        with(case, model.multi_root(case.flag("multi_root")), &[("lengths", SpanningTree::lengths)])
    })
}

pub fn pcfg(case: &Case) -> Result<Outputs> {
    quantity(case, |case, prefix| {
        let own = |name| case.input(&format!("{prefix}{name}"));
        let model = Pcfg::new(own("terminals")?, own("rules")?, own("roots")?)?;
        with(case, model, &[("lengths", Pcfg::lengths)])
    })
}

fn read_ctc(case: &Case, prefix: &str) -> Result<Ctc> {
    let scores = case.input(&format!("{prefix}log_probs"))?;
    let [targets, frames, lengths] =
        ["targets", "input_lengths", "target_lengths"].map(|name| case.input(name));
    Ok(Ctc::new(scores, targets?, frames?, lengths?)?
        .blank(case.optional_integer("blank")?.unwrap_or(0))?)
}

pub fn ctc(case: &Case) -> Result<Outputs> {
    if case.text("quantity")? != "loss" {
        return quantity(case, read_ctc);
    }
    let reduction = match case.text("reduction").unwrap_or("mean") {
        "none" => Reduction::None,
        "sum" => Reduction::Sum,
        "mean" => Reduction::Mean,
        other => return Err(Failure::Unsupported(format!("there is no reduction {other:?}"))),
    };
    Ok(vec![(
        "loss",
        read_ctc(case, "")?.zero_infinity(case.flag("zero_infinity")).loss(reduction)?,
    )])
}

fn read_alignment(case: &Case, prefix: &str) -> Result<Alignment> {
    let [matches, gap_a, gap_b] =
        ["match", "gap_a", "gap_b"].map(|name| case.input(&format!("{prefix}{name}")));
    let mut model = Alignment::new(matches?, gap_a?, gap_b?)?;
    if let Some(band) = case.optional_integer("band")? {
        model = model.band(band);
    }
    with(case, model, &[("lengths_a", Alignment::lengths_a), ("lengths_b", Alignment::lengths_b)])
}

pub fn alignment(case: &Case) -> Result<Outputs> {
    let mut outputs = quantity(case, read_alignment)?;
    if case.text("quantity")? == "best" {
        let model = read_alignment(case, "")?;
        let indicators = model.gap_indicators(&model.best()?.indices)?;
        outputs.extend(["indicator_a", "indicator_b"].into_iter().zip(indicators));
    }
    Ok(outputs)
}

/// What every model has.
pub fn quantity<M: Distribution>(
    case: &Case,
    read: fn(&Case, &str) -> Result<M>,
) -> Result<Outputs> {
    let model = read(case, "")?;
    Ok(match case.text("quantity")? {
        "log_partition" => vec![("log_partition", model.log_partition()?)],
        "log_prob" => vec![("log_prob", model.log_prob(case.input("tags")?)?)],
        "marginals" => vec![("marginals", model.marginals()?)],
        "entropy" => vec![("entropy", model.entropy()?)],
        "cross_entropy" => vec![("cross_entropy", model.cross_entropy(&read(case, "q_")?)?)],
        "kl" => vec![("kl", model.kl(&read(case, "q_")?)?)],
        "best" => {
            let best = model.best()?;
            vec![("score", best.score), ("indicator", model.indicator(&best.indices)?)]
        }
        "viterbi" => {
            let best = model.best()?;
            vec![("score", best.score), ("path", best.indices)]
        }
        "topk" => {
            let best = model.topk(case.integer("k")?)?;
            vec![("scores", best.score), ("paths", best.indices)]
        }
        other => return Err(Failure::Unsupported(format!("there is no quantity {other:?}"))),
    })
}
