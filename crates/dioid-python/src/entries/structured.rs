//! `dioid.structured`. A model has one entry, and the option `quantity` names the method.

use std::ops::RangeInclusive;

use dioid::structured::{
    Alignment, Best, Ctc, Distribution, LinearChain, Reduction, Schedule, SemiMarkov,
};
use dioid::{Result, Tensor};

use super::{Entry, banded};
use crate::arguments::{Arguments, Plain, Setter};

pub const ENTRIES: &[(&str, Entry)] = &[
    ("LinearChain", linear_chain),
    ("SemiMarkov", semi_markov),
    ("Ctc", ctc),
    ("Alignment", alignment),
];

pub const REDUCTIONS: [(&str, Reduction); 3] =
    [("none", Reduction::None), ("sum", Reduction::Sum), ("mean", Reduction::Mean)];

pub type Method<M> = fn(&M, &Arguments<'_>) -> Result<Vec<Tensor>>;
type Divergence<M> = fn(&M, &M) -> Result<Tensor>;

/// The arguments of one of the two models of a divergence, whose names start with `prefix`.
#[derive(Clone, Copy)]
pub struct Member<'a> {
    args: &'a Arguments<'a>,
    prefix: &'a str,
}

impl<'a> Member<'a> {
    fn name(self, name: &str) -> String {
        format!("{}{name}", self.prefix)
    }

    pub fn tensor(self, name: &str) -> Result<&'a Tensor> {
        self.args.tensor(&self.name(name))
    }

    pub fn optional(self, name: &str) -> Option<&'a Tensor> {
        self.args.optional(&self.name(name))
    }

    pub fn choice<T: Clone>(self, name: &str, choices: &[(&str, T)]) -> Result<T> {
        self.args.choice(&self.name(name), choices)
    }

    pub fn band(self) -> Result<usize> {
        Ok(self.option::<Option<usize>>("band")?.unwrap_or(usize::MAX))
    }

    pub fn option<T: Plain>(self, name: &str) -> Result<T> {
        self.args.option(&self.name(name))
    }

    /// As [`Arguments::with`].
    pub fn with<M>(self, model: M, setters: &[(&str, Setter<M>)]) -> Result<M> {
        let mut setters = setters.iter();
        setters.try_fold(model, |model, &(name, set)| {
            self.args.with(model, &[(&self.name(name), set)])
        })
    }

    pub fn schedule(self) -> Result<Schedule> {
        match (self.option("budget")?, self.option("every")?) {
            (Some(bytes), _) => Schedule::budget(bytes),
            (_, Some(steps)) => Schedule::every(steps),
            _ => Ok(Schedule::DIRECT),
        }
    }
}

/// Calls one of the methods that every model has, or one of this model's `own`.
pub fn answer<M: Distribution>(
    args: &Arguments<'_>,
    own: &[(&str, Method<M>)],
    build: fn(Member<'_>) -> Result<M>,
) -> Result<Vec<Tensor>> {
    let model = build(Member { args, prefix: "" })?;
    let divergences: [(&str, Divergence<M>); 2] =
        [("cross_entropy", M::cross_entropy), ("kl", M::kl)];
    if let Ok(divergence) = args.choice("quantity", &divergences) {
        return Ok(vec![divergence(&model, &build(Member { args, prefix: "q_" })?)?]);
    }
    let common: [(&str, Method<M>); 9] = [
        ("log_partition", |model, _| Ok(vec![model.log_partition()?])),
        ("log_prob", |model, args| Ok(vec![model.log_prob(args.tensor("indices")?)?])),
        ("marginals", |model, _| Ok(vec![model.marginals()?])),
        ("counts", |model, args| {
            let mut counts = model.counts()?;
            Ok(args.names.iter().filter_map(|name| counts.remove(name)).collect())
        }),
        ("best", |model, _| model.best().map(both)),
        ("topk", |model, args| model.topk(args.option("k")?).map(both)),
        ("indicator", |model, args| Ok(vec![model.indicator(args.tensor("indices")?)?])),
        ("entropy", |model, _| Ok(vec![model.entropy()?])),
        ("sample", |model, args| Ok(vec![model.sample(&args.key()?, args.option("count")?)?])),
    ];
    args.choice("quantity", &[&common, own].concat())?(&model, args)
}

pub fn offsets(args: &Arguments<'_>) -> Result<RangeInclusive<isize>> {
    Ok(args.option("first")?..=args.option("last")?)
}

fn both(best: Best) -> Vec<Tensor> {
    vec![best.score, best.indices]
}

fn linear_chain(args: &Arguments<'_>) -> Result<Vec<Tensor>> {
    let own: Method<LinearChain> = |chain, _| Ok(vec![chain.edge_marginals()?]);
    answer(args, &[("edge_marginals", own)], |own| {
        let (emissions, transitions) = (|| own.tensor("emissions"), || own.tensor("transitions"));
        let chain = match own.optional("edges") {
            Some(edges) => LinearChain::from_edges(edges)?,
            None if own.args.is_given(&own.name("transitions_lu")) => LinearChain::from_banded(
                emissions()?,
                &banded::matrix(own.args, &own.name("transitions"))?,
            )?,
            None if own.args.is_given(&own.name("packed")) => {
                LinearChain::from_packed(emissions()?, transitions()?, own.tensor("lengths")?)?
            }
            None => LinearChain::new(emissions()?, transitions()?)?,
        };
        own.with(
            chain.schedule(own.schedule()?),
            &[
                ("start", LinearChain::start),
                ("end", LinearChain::end),
                ("lengths", LinearChain::lengths),
                ("mask", LinearChain::mask),
            ],
        )
    })
}

fn semi_markov(args: &Arguments<'_>) -> Result<Vec<Tensor>> {
    answer(args, &[], |own| {
        own.with(
            SemiMarkov::new(own.tensor("segments")?, own.tensor("transitions")?)?,
            &[
                ("start", SemiMarkov::start),
                ("end", SemiMarkov::end),
                ("lengths", SemiMarkov::lengths),
            ],
        )
    })
}

fn ctc(args: &Arguments<'_>) -> Result<Vec<Tensor>> {
    let own: [(&str, Method<Ctc>); 2] = [
        ("loss", |ctc, args| Ok(vec![ctc.loss(args.choice("reduction", &REDUCTIONS)?)?])),
        ("spans", |ctc, args| {
            let spans = ctc.spans(args.tensor("indices")?)?;
            Ok(vec![spans.first, spans.last, spans.probability])
        }),
    ];
    answer(args, &own, |own| {
        let [log_probs, targets, frames, lengths] =
            ["log_probs", "targets", "input_lengths", "target_lengths"]
                .map(|name| own.tensor(name));
        let model =
            Ctc::new(log_probs?, targets?, frames?, lengths?)?.blank(own.option("blank")?)?;
        Ok(model.zero_infinity(own.option("zero_infinity")?).schedule(own.schedule()?))
    })
}

fn alignment(args: &Arguments<'_>) -> Result<Vec<Tensor>> {
    let own: [(&str, Method<Alignment>); 3] = [
        ("diagonal_marginals", |model, args| Ok(vec![model.diagonal_marginals(offsets(args)?)?])),
        ("gap_marginals", |model, _| Ok(model.gap_marginals()?.to_vec())),
        ("gap_indicators", |model, args| {
            Ok(model.gap_indicators(args.tensor("indices")?)?.to_vec())
        }),
    ];
    answer(args, &own, |own| {
        let (gap_a, gap_b) = (own.tensor("gap_a")?, own.tensor("gap_b")?);
        let model = match own.optional("substitution") {
            Some(matrix) => {
                Alignment::from_sequences(own.tensor("a")?, own.tensor("b")?, matrix, gap_a, gap_b)?
            }
            None => Alignment::new(own.tensor("matches")?, gap_a, gap_b)?,
        };
        own.with(
            model.band(own.band()?).schedule(own.schedule()?),
            &[("lengths_a", Alignment::lengths_a), ("lengths_b", Alignment::lengths_b)],
        )
    })
}
