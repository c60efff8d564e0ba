//! Each quantity of each structured model.

use dioid::structured::gaussian::{self, Covariance};
use dioid::structured::{
    Alignment, BinaryTree, Ctc, DependencyTree, Distribution, LinearChain, Reduction, Schedule,
    SemiMarkov,
};
use dioid::{Key, Result};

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
        quantities("ctc", ctc),
        quantities("alignment", |a| {
            let model = Alignment::new(&a.real("b t n")?, &a.real("")?, &a.real("n")?)?;
            Ok(model.lengths_a(&a.lengths()?)?.band(a.shape("n")[0]))
        }),
        operators![a;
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
    let with_best = move |a: &mut dyn Arguments| {
        let model = model(a)?;
        Result::Ok((a.indices(model.best()?.indices)?, model))
    };
    operators![a;
        format!("{name} log_partition") => model(a)?.log_partition()?,
        format!("{name} marginals") => model(a)?.marginals()?,
        format!("varied {name} counts") => model(a)?.counts()?.into_values().collect::<Vec<_>>(),
        format!("varied {name} topk") => model(a)?.topk(a.count(3))?.score,
        format!("varied {name} kl") => model(a).and_then(|model| model.kl(&model))?,
        format!("{name} entropy") => model(a)?.entropy()?,
        format!("{name} best") => model(a)?.best()?.score,
        format!("{name} indicator") => with_best(a).and_then(|(best, model)| model.indicator(&best))?,
        format!("{name} log_prob") => with_best(a).and_then(|(best, model)| model.log_prob(&best))?,
        format!("random {name} sample") => model(a)?.sample(&Key::new(0), a.count(3))?,
    ]
}
