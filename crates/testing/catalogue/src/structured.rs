//! Each quantity of each structured model.

use dioid::structured::gaussian::{self, Covariance};
use dioid::structured::{
    AffineAlignment, Alignment, BinaryTree, Ctc, DependencyTree, Distribution, Dtw, LinearChain,
    Mode, MonotonicAlignment, Pcfg, Reduction, Schedule, SemiMarkov, SpanningTree, Transducer,
};
use dioid::{Key, Result, Tensor};

use crate::arguments::{Arguments, Kind};
use crate::operator::{Operator, operators};
use crate::products::band;

fn chain(a: &mut dyn Arguments) -> Result<LinearChain> {
    LinearChain::new(&a.real("b t c")?, &a.real("c c")?)?.start(&a.real("c")?)?.end(&a.real("c")?)
}

pub fn ctc(a: &mut dyn Arguments) -> Result<Ctc> {
    let (scores, targets) = (a.real("t b c")?, a.integers("b s", 1, "c", -1)?);
    let frames = a.integers("b", a.size("t").min(1 << 60) as i64, "t", 0)?;
    Ctc::new(&scores, &targets, &frames, &a.integers("b", (a.size("s") / 2) as i64, "s", 0)?)?
        .blank(a.count(0))
}

fn grammar(a: &mut dyn Arguments) -> Result<Pcfg> {
    let (terminals, inner) = (a.real("b t c")?, a.size("h"));
    let symbols = inner.saturating_add(a.size("c"));
    Pcfg::new(&terminals, &a.draw(&[inner, symbols, symbols], Kind::Real)?, &a.real("b h")?)
}

/// Scores with an axis for the symbols of a target and for its end, between some others.
fn with_end(a: &mut dyn Arguments, before: &str, after: &str) -> Result<Tensor> {
    let shape =
        [a.sizes().shape(before), vec![a.size("s").saturating_add(1)], a.sizes().shape(after)];
    a.draw(&shape.concat(), Kind::Real)
}

pub fn all() -> Vec<Operator> {
    let families = [
        quantities("chain", |a| chain(a)?.lengths(&a.lengths()?)),
        quantities("scheduled chain", |a| {
            Ok(chain(a)?.schedule(Schedule::budget(a.count(1 << 20))?))
        }),
        quantities("own chain", |a| {
            LinearChain::new(&a.real("b t c")?, &a.real("b c c")?)?.start(&a.real("b c")?)
        }),
        quantities("packed chain", |a| {
            let lengths = a.integers("b", a.size("t").min(1 << 60) as i64, "t", 0)?;
            LinearChain::from_packed(&a.real("bt c")?, &a.real("c c")?, &lengths)
        }),
        quantities("edges", |a| LinearChain::from_edges(&a.real("b t c c")?)),
        quantities("banded chain", |a| {
            LinearChain::from_banded(&a.real("b t n")?, &band(a, "n w")?)
        }),
        quantities("segments", |a| {
            SemiMarkov::new(&a.real("b t s c")?, &a.real("c c")?)?.lengths(&a.lengths()?)
        }),
        quantities("binary tree", |a| BinaryTree::new(&a.real("b t t c")?)?.lengths(&a.lengths()?)),
        quantities("dependency tree", |a| {
            DependencyTree::new(&a.real("b t t")?)?.lengths(&a.lengths()?)
        }),
        unranked("spanning tree", |a| SpanningTree::new(&a.real("b t t")?)?.lengths(&a.lengths()?)),
        unranked("grammar", grammar),
        quantities("ctc", ctc),
        quantities("alignment", |a| {
            let model = Alignment::new(&a.real("b t n")?, &a.real("")?, &a.real("n")?)?;
            Ok(model.lengths_a(&a.lengths()?)?.band(a.shape("n")[0]))
        }),
        quantities("dtw", |a| Dtw::new(&a.real("b t n")?)?.lengths_a(&a.lengths()?)),
        quantities("dtw of series", |a| {
            Ok(Dtw::from_series(&a.real("b t c")?, &a.real("b n c")?, a.number(2.0))?
                .band(a.shape("w")[0]))
        }),
        quantities("monotonic", |a| {
            MonotonicAlignment::new(&a.real("b t n")?)?.token_lengths(&a.lengths()?)
        }),
        quantities("transducer", |a| {
            let (emits, blanks) = (a.real("b t s")?, with_end(a, "b t", "")?);
            Transducer::new(&blanks, &emits)?.input_lengths(&a.lengths()?)
        }),
        quantities("affine", |a| {
            AffineAlignment::new(&a.real("b t n")?, &a.real("")?, &a.real("b")?)
        }),
        quantities("local affine", |a| {
            Ok(AffineAlignment::new(&a.real("b t n")?, &a.real("")?, &a.real("b")?)?
                .mode(Mode::Local))
        }),
        operators![a;
            "transducer of logits" => {
                let logits = with_end(a, "b t", "c")?;
                Transducer::from_logits(&logits, &a.integers("b s", 1, "c", -1)?)?.blank(a.count(0))?.loss(Reduction::Mean)?
            },
            "additive transducer" => {
                let (encoder, decoder) = (a.real("b t c")?, with_end(a, "b", "c")?);
                Transducer::from_additive(&encoder, &decoder, &a.integers("b s", 1, "c", -1)?)?.loss(Reduction::Mean)?
            },
            "affine of sequences" => {
                let (first, second) = (a.below("b t", "c")?, a.below("b n", "c")?);
                let model = AffineAlignment::from_sequences(&first, &second, &a.real("c c")?, &a.real("")?, &a.real("")?)?;
                (model.log_partition()?, model.best()?.score)
            },
            "dtw pairwise" => Dtw::pairwise(&a.real("m t c")?)?.against(&a.real("k n c")?, None)?.distances()?,
            "varied dtw diagonal_marginals" => {
                Dtw::from_series(&a.real("b t c")?, &a.real("b n c")?, 1.0)?.diagonal_marginals(a.signed(-1)..=a.signed(2))?
            },
            "grammar span_marginals" => grammar(a)?.span_marginals()?,
            "varied heads in conllu" => {
                let trees = DependencyTree::new(&a.real("b t t")?)?;
                trees.heads_from_conllu(&trees.heads_to_conllu(&a.below("b t", "t")?)?)?
            },
            "chain edge_marginals" => chain(a)?.edge_marginals()?,
            "chain topk" => chain(a)?.topk(a.count(3))?.score,
            "chain cross_entropy" => chain(a)?.cross_entropy(&chain(a)?)?,
            "chain kl" => chain(a)?.kl(&chain(a)?)?,
            "gaussian log_density" => gaussian::log_density(&a.real("m n")?, &a.real("c n")?, &a.tensor("c n", Kind::Positive)?)?,
            "gaussian moments" => {
                let moments = gaussian::moments(&a.real("m n")?, &a.tensor("m c", Kind::Positive)?, Covariance::Full)?;
                (moments.mean.detach(), moments.scatter.detach())
            },
            "masked chain" => {
                let chain = chain(a)?.mask(&a.tensor("b t", Kind::Bool)?)?;
                let best = a.indices(chain.best()?.indices)?;
                (chain.log_partition()?, chain.log_prob(&best)?, chain.marginals()?)
            },
            "ctc spans" => {
                let ctc = ctc(a)?;
                let spans = ctc.spans(&a.indices(ctc.best()?.indices)?)?;
                (spans.first, spans.last, spans.probability.detach())
            },
            "ctc loss" => ctc(a)?.loss(Reduction::Mean)?,
            "alignment gaps" => {
                let model = Alignment::new(&a.real("b t n")?, &a.real("b t")?, &a.real("b n")?)?;
                (model.gap_marginals()?, model.gap_indicators(&model.best()?.indices)?)
            },
        ],
    ];
    families.into_iter().flatten().collect()
}

fn quantities<D: Distribution + 'static>(
    name: &str,
    model: fn(&mut dyn Arguments) -> Result<D>,
) -> Vec<Operator> {
    let mut all = unranked(name, model);
    all.extend(operators![a; format!("varied {name} topk") => model(a)?.topk(a.count(3))?.score,]);
    all
}

/// All quantities but `topk`.
fn unranked<D: Distribution + 'static>(
    name: &str,
    model: fn(&mut dyn Arguments) -> Result<D>,
) -> Vec<Operator> {
    let with_best = move |a: &mut dyn Arguments| {
        let model = model(a)?;
        Result::Ok((a.indices(model.best()?.indices)?, model))
    };
    operators![a;
        format!("{name} log_partition") => model(a)?.log_partition()?,
        format!("{name} marginals") => model(a)?.marginals()?,
        format!("varied {name} counts") => model(a)?.counts()?.into_values().collect::<Vec<_>>(),
        format!("varied {name} kl") => model(a).and_then(|model| model.kl(&model))?,
        format!("{name} entropy") => model(a)?.entropy()?,
        format!("{name} best") => model(a)?.best()?.score,
        format!("{name} indicator") => with_best(a).and_then(|(best, model)| model.indicator(&best))?,
        format!("{name} log_prob") => with_best(a).and_then(|(best, model)| model.log_prob(&best))?,
        format!("random {name} sample") => model(a)?.sample(&Key::new(0), a.count(3))?,
    ]
}
