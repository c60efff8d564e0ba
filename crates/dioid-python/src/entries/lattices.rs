//! The lattices of `dioid.structured`, and `dioid.dtw`.

use dioid::structured::{AffineAlignment, Dtw, Mode, MonotonicAlignment, Transducer};
use dioid::{Result, Tensor};

use super::Entry;
use super::structured::{Method, REDUCTIONS, answer, offsets};
use crate::arguments::Arguments;

pub const MODELS: &[(&str, Entry)] = &[
    ("Dtw", dtw),
    ("MonotonicAlignment", monotonic_alignment),
    ("Transducer", transducer),
    ("AffineAlignment", affine_alignment),
];

pub const DTW: &[(&str, Entry)] = &[("pairwise", pairwise)];

fn dtw(args: &Arguments<'_>) -> Result<Vec<Tensor>> {
    let diagonals: Method<Dtw> = |model, args| Ok(vec![model.diagonal_marginals(offsets(args)?)?]);
    answer(args, &[("diagonal_marginals", diagonals)], |own| {
        let model = match own.optional("x") {
            Some(x) => Dtw::from_series(x, own.tensor("y")?, own.option("gamma")?)?,
            None => Dtw::new(own.tensor("scores")?)?,
        };
        own.with(
            model.band(own.band()?).schedule(own.schedule()?),
            &[("lengths_a", Dtw::lengths_a), ("lengths_b", Dtw::lengths_b)],
        )
    })
}

fn pairwise(args: &Arguments<'_>) -> Result<Vec<Tensor>> {
    let mut pairs = Dtw::pairwise(args.tensor("xs")?)?;
    if let Some(lengths) = args.optional("lengths_a") {
        pairs = pairs.lengths(lengths)?;
    }
    if let Some(ys) = args.optional("ys") {
        pairs = pairs.against(ys, args.optional("lengths_b"))?;
    }
    Ok(vec![pairs.band(args.option::<Option<usize>>("band")?.unwrap_or(usize::MAX)).distances()?])
}

fn monotonic_alignment(args: &Arguments<'_>) -> Result<Vec<Tensor>> {
    answer(args, &[], |own| {
        own.with(
            MonotonicAlignment::new(own.tensor("scores")?)?.schedule(own.schedule()?),
            &[
                ("token_lengths", MonotonicAlignment::token_lengths),
                ("frame_lengths", MonotonicAlignment::frame_lengths),
            ],
        )
    })
}

fn transducer(args: &Arguments<'_>) -> Result<Vec<Tensor>> {
    let loss: Method<Transducer> =
        |model, args| Ok(vec![model.loss(args.choice("reduction", &REDUCTIONS)?)?]);
    answer(args, &[("loss", loss)], |own| {
        let (targets, blank) = (|| own.tensor("targets"), || own.option("blank"));
        let model = match (own.optional("logits"), own.optional("encoder")) {
            (Some(logits), _) => Transducer::from_logits(logits, targets()?)?.blank(blank()?)?,
            (_, Some(encoder)) => {
                Transducer::from_additive(encoder, own.tensor("decoder")?, targets()?)?
                    .blank(blank()?)?
            }
            _ => Transducer::new(own.tensor("blanks")?, own.tensor("emits")?)?,
        };
        own.with(
            model.schedule(own.schedule()?),
            &[
                ("input_lengths", Transducer::input_lengths),
                ("target_lengths", Transducer::target_lengths),
            ],
        )
    })
}

fn affine_alignment(args: &Arguments<'_>) -> Result<Vec<Tensor>> {
    let diagonals: Method<AffineAlignment> =
        |model, args| Ok(vec![model.diagonal_marginals(offsets(args)?)?]);
    answer(args, &[("diagonal_marginals", diagonals)], |own| {
        let (open, extend) = (own.tensor("gap_open")?, own.tensor("gap_extend")?);
        let model = match own.optional("substitution") {
            Some(matrix) => AffineAlignment::from_sequences(
                own.tensor("a")?,
                own.tensor("b")?,
                matrix,
                open,
                extend,
            )?,
            None => AffineAlignment::new(own.tensor("matches")?, open, extend)?,
        };
        let mode = own.choice("mode", &[("global", Mode::Global), ("local", Mode::Local)])?;
        own.with(
            model.mode(mode).band(own.band()?).schedule(own.schedule()?),
            &[("lengths_a", AffineAlignment::lengths_a), ("lengths_b", AffineAlignment::lengths_b)],
        )
    })
}
