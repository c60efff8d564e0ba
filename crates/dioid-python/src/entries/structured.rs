//! `dioid.structured`. A model has one entry, and the option `quantity` names the method.

use dioid::structured::{
    Alignment, Best, BinaryTree, Ctc, DependencyTree, Distribution, LinearChain, Reduction,
    Schedule, SemiMarkov,
};
use dioid::{Result, Tensor};

use super::{Entry, banded};
use crate::arguments::Arguments;

pub const ENTRIES: &[(&str, Entry)] = &[
    ("LinearChain", linear_chain),
    ("SemiMarkov", semi_markov),
    ("BinaryTree", binary_tree),
    ("DependencyTree", dependency_tree),
    ("Ctc", ctc),
    ("Alignment", alignment),
];

type Method<M> = fn(&M, &Arguments<'_>) -> Result<Vec<Tensor>>;

/// Calls one of the methods that every model has, or one of this model's `own`.
fn answer<M: Distribution>(
    args: &Arguments<'_>,
    model: &M,
    own: &[(&str, Method<M>)],
) -> Result<Vec<Tensor>> {
    let common: [(&str, Method<M>); 7] = [
        ("log_partition", |model, _| Ok(vec![model.log_partition()?])),
        ("log_prob", |model, args| Ok(vec![model.log_prob(args.tensor("indices")?)?])),
        ("marginals", |model, _| Ok(vec![model.marginals()?])),
        ("best", |model, _| model.best().map(both)),
        ("indicator", |model, args| Ok(vec![model.indicator(args.tensor("indices")?)?])),
        ("entropy", |model, _| Ok(vec![model.entropy()?])),
        ("sample", |model, args| Ok(vec![model.sample(&args.key()?, args.option("count")?)?])),
    ];
    args.choice("quantity", &[&common, own].concat())?(model, args)
}

fn both(best: Best) -> Vec<Tensor> {
    vec![best.score, best.indices]
}

fn linear_chain(args: &Arguments<'_>) -> Result<Vec<Tensor>> {
    let own: [(&str, Method<LinearChain>); 4] = [
        ("edge_marginals", |chain, _| Ok(vec![chain.edge_marginals()?])),
        ("topk", |chain, args| chain.topk(args.option("k")?).map(both)),
        ("cross_entropy", |p, args| Ok(vec![p.cross_entropy(&chain(args, "q_")?)?])),
        ("kl", |p, args| Ok(vec![p.kl(&chain(args, "q_")?)?])),
    ];
    answer(args, &chain(args, "")?, &own)
}

/// The chain whose arguments' names start with `prefix`.
fn chain(args: &Arguments<'_>, prefix: &str) -> Result<LinearChain> {
    let name = |name: &str| format!("{prefix}{name}");
    let emissions = || args.tensor(&name("emissions"));
    let chain = match args.optional(&name("edges")) {
        Some(edges) => LinearChain::from_edges(edges)?,
        None if args.is_given(&name("transitions_lu")) => {
            LinearChain::from_banded(emissions()?, &banded::matrix(args, &name("transitions"))?)?
        }
        None => LinearChain::new(emissions()?, args.tensor(&name("transitions"))?)?,
    };
    let schedule = match (args.option("budget")?, args.option("every")?) {
        (Some(bytes), _) => Schedule::budget(bytes)?,
        (_, Some(steps)) => Schedule::every(steps)?,
        _ => Schedule::DIRECT,
    };
    args.with(
        chain.schedule(schedule),
        &[
            (&name("start"), LinearChain::start),
            (&name("end"), LinearChain::end),
            (&name("lengths"), LinearChain::lengths),
            (&name("mask"), LinearChain::mask),
        ],
    )
}

fn semi_markov(args: &Arguments<'_>) -> Result<Vec<Tensor>> {
    let model = args.with(
        SemiMarkov::new(args.tensor("segments")?, args.tensor("transitions")?)?,
        &[("start", SemiMarkov::start), ("end", SemiMarkov::end), ("lengths", SemiMarkov::lengths)],
    )?;
    answer(args, &model, &[])
}

fn binary_tree(args: &Arguments<'_>) -> Result<Vec<Tensor>> {
    let model = BinaryTree::new(args.tensor("spans")?)?;
    answer(args, &args.with(model, &[("lengths", BinaryTree::lengths)])?, &[])
}

fn dependency_tree(args: &Arguments<'_>) -> Result<Vec<Tensor>> {
    let model = DependencyTree::new(args.tensor("arcs")?)?.multi_root(args.option("multi_root")?);
    answer(args, &args.with(model, &[("lengths", DependencyTree::lengths)])?, &[])
}

fn ctc(args: &Arguments<'_>) -> Result<Vec<Tensor>> {
    let [log_probs, targets, frames, lengths] =
        ["log_probs", "targets", "input_lengths", "target_lengths"].map(|name| args.tensor(name));
    let model = Ctc::new(log_probs?, targets?, frames?, lengths?)?
        .blank(args.option("blank")?)?
        .zero_infinity(args.option("zero_infinity")?);
    let own: [(&str, Method<Ctc>); 2] = [
        ("loss", |ctc, args| {
            let reductions =
                [("none", Reduction::None), ("sum", Reduction::Sum), ("mean", Reduction::Mean)];
            Ok(vec![ctc.loss(args.choice("reduction", &reductions)?)?])
        }),
        ("spans", |ctc, args| {
            let spans = ctc.spans(args.tensor("indices")?)?;
            Ok(vec![spans.first, spans.last, spans.probability])
        }),
    ];
    answer(args, &model, &own)
}

fn alignment(args: &Arguments<'_>) -> Result<Vec<Tensor>> {
    let [matches, gap_a, gap_b] = ["matches", "gap_a", "gap_b"].map(|name| args.tensor(name));
    let mut model = args.with(
        Alignment::new(matches?, gap_a?, gap_b?)?,
        &[("lengths_a", Alignment::lengths_a), ("lengths_b", Alignment::lengths_b)],
    )?;
    if let Some(band) = args.option("band")? {
        model = model.band(band);
    }
    let own: [(&str, Method<Alignment>); 2] = [
        ("gap_marginals", |model, _| Ok(model.gap_marginals()?.to_vec())),
        ("gap_indicators", |model, args| {
            Ok(model.gap_indicators(args.tensor("indices")?)?.to_vec())
        }),
    ];
    answer(args, &model, &own)
}
