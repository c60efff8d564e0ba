//! Warping paths, monotonic and affine alignments, and transducers.

use dioid_struct::{AffineAlignment, Dtw, Mode, MonotonicAlignment, Tensor, Transducer};

use super::structured::{Outputs, quantity, with};
use crate::case::{Case, Result};

/// The scores with this name of the model whose names start with `prefix`.
fn scores<'a>(case: &'a Case, prefix: &str, name: &str) -> Result<&'a Tensor> {
    case.input(&format!("{prefix}{name}"))
}

fn band(case: &Case) -> Result<usize> {
    Ok(case.optional_integer("band")?.unwrap_or(usize::MAX))
}

pub fn dtw(case: &Case) -> Result<Outputs> {
    quantity(case, |case, prefix| {
        let own = |name| scores(case, prefix, name);
        let model = match case.op.as_str() {
            "dtw" => Dtw::new(own("scores")?)?,
            _ => Dtw::from_series(own("x")?, own("y")?, case.number("gamma")?)?,
        };
        with(
            case,
            model.band(band(case)?),
            &[("lengths_a", Dtw::lengths_a), ("lengths_b", Dtw::lengths_b)],
        )
    })
}

pub fn monotonic(case: &Case) -> Result<Outputs> {
    quantity(case, |case, prefix| {
        with(
            case,
            MonotonicAlignment::new(scores(case, prefix, "scores")?)?,
            &[
                ("token_lengths", MonotonicAlignment::token_lengths),
                ("frame_lengths", MonotonicAlignment::frame_lengths),
            ],
        )
    })
}

pub fn transducer(case: &Case) -> Result<Outputs> {
    quantity(case, |case, prefix| {
        let (own, targets) = (|name| scores(case, prefix, name), || case.input("targets"));
        let mut model = match case.op.as_str() {
            "transducer" => Transducer::new(own("blanks")?, own("emits")?)?,
            "transducer_logits" => Transducer::from_logits(own("logits")?, targets()?)?,
            _ => Transducer::from_additive(own("encoder")?, own("decoder")?, targets()?)?,
        };
        if let Some(blank) = case.optional_integer("blank")? {
            model = model.blank(blank)?;
        }
        with(
            case,
            model,
            &[
                ("input_lengths", Transducer::input_lengths),
                ("target_lengths", Transducer::target_lengths),
            ],
        )
    })
}

pub fn affine(case: &Case) -> Result<Outputs> {
    quantity(case, |case, prefix| {
        let own = |name| scores(case, prefix, name);
        let (open, extend) = (own("gap_open")?, own("gap_extend")?);
        let model = match case.op.as_str() {
            "affine" => AffineAlignment::new(own("matches")?, open, extend)?,
            _ => AffineAlignment::from_sequences(
                case.input("a")?,
                case.input("b")?,
                own("substitution")?,
                open,
                extend,
            )?,
        };
        let mode = if case.text("mode").is_ok_and(|mode| mode == "local") {
            Mode::Local
        } else {
            Mode::Global
        };
        with(
            case,
            model.mode(mode).band(band(case)?),
            &[("lengths_a", AffineAlignment::lengths_a), ("lengths_b", AffineAlignment::lengths_b)],
        )
    })
}
