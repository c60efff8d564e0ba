//! The best alignment of two sequences, and the posterior over all of them.

use std::ops::RangeInclusive;

use anyhow::{Result, ensure};
use dioid::Tensor;
use dioid::structured::{AffineAlignment, Alignment, Distribution, Mode};

use crate::fasta::Record;
use crate::posterior::Posterior;
use crate::scoring::Scoring;

/// The most pairs of letters without a band.
const MOST_PAIRS: usize = 1 << 24;

/// One column of an alignment.
pub struct Column {
    /// The place of its letter in each sequence, or `None` for a gap.
    pub places: [Option<usize>; 2],
    /// How likely it is that its letters face each other, or that its one letter faces none.
    pub probability: f32,
}

pub struct Aligned {
    pub columns: Vec<Column>,
    pub score: f32,
    pub log_partition: f32,
    pub entropy: f32,
    pub posterior: Posterior,
}

impl Aligned {
    pub fn new(records: [&Record; 2], scoring: &Scoring) -> Result<Self> {
        let lens @ [n, m] = records.map(|record| record.letters.len());
        ensure!(
            scoring.band.is_some() || n.saturating_mul(m) <= MOST_PAIRS,
            "{n} letters against {m} make more than the limit of {MOST_PAIRS} pairs; a --band has no limit"
        );
        let (least, band) = (n.abs_diff(m), scoring.band.unwrap_or(usize::MAX).min(n + m));
        ensure!(
            least <= band || scoring.local,
            "--band {band}: the lengths, {n} and {m}, need at least {least}"
        );

        let matrix = scoring.substitutions()?;
        let [a, b] = [
            Tensor::from_vec(matrix.symbols(records[0])?, [1, n])?,
            Tensor::from_vec(matrix.symbols(records[1])?, [1, m])?,
        ];
        let substitution = Tensor::from_vec(matrix.scores, [matrix.letters.len(); 2])?;
        // The values of `j - i` in a band that is wider by so much below and above.
        let offsets =
            |below: usize, above: usize| -((band + below) as isize)..=(band + above) as isize;

        let Some([open, extend]) = scoring.affine_gaps().map(|gaps| gaps.map(Tensor::scalar))
        else {
            let gap = Tensor::scalar(scoring.gap);
            let model = Alignment::from_sequences(&a, &b, &substitution, &gap, &gap)?.band(band);
            let posterior = posterior(&model, Alignment::diagonal_marginals, offsets(0, 0), lens)?;
            return Self::of(&model, posterior, |steps| steps);
        };
        let mode = if scoring.local { Mode::Local } else { Mode::Global };
        let model = AffineAlignment::from_sequences(&a, &b, &substitution, &open, &extend)?
            .mode(mode)
            .band(band);
        let offsets = offsets(n.saturating_sub(m), m.saturating_sub(n));
        let posterior = posterior(&model, AffineAlignment::diagonal_marginals, offsets, lens)?;
        Self::of(&model, posterior, |pairs| with_gaps(&pairs, (!scoring.local).then_some(lens)))
    }

    /// `complete` turns the best structure's indices into the places of all columns.
    fn of(
        model: &dyn Distribution,
        posterior: Posterior,
        complete: impl Fn(Vec<Places>) -> Vec<Places>,
    ) -> Result<Self> {
        let best = model.best()?;
        let indices = best.indices.into_vec::<i64>()?;
        let steps = indices
            .as_chunks::<2>()
            .0
            .iter()
            .map(|step| step.map(|place| usize::try_from(place).ok()));
        let unpaired = posterior.unpaired();
        let column = |places: Places| {
            let probability = match places {
                [Some(i), Some(j)] => posterior.at(i, j),
                [Some(i), None] => unpaired[0][i],
                [None, j] => j.map_or(0.0, |j| unpaired[1][j]),
            };
            Column { places, probability }
        };
        Ok(Self {
            columns: complete(steps.take_while(|&step| step != [None; 2]).collect())
                .into_iter()
                .map(column)
                .collect(),
            score: best.score.item()?,
            log_partition: model.log_partition()?.item()?,
            entropy: model.entropy()?.item()?,
            posterior,
        })
    }
}

type Places = [Option<usize>; 2];

/// The marginals of all pairs, or of the `diagonals` with these offsets if those are fewer.
fn posterior<M: Distribution>(
    model: &M,
    diagonals: fn(&M, RangeInclusive<isize>) -> dioid::Result<Tensor>,
    offsets: RangeInclusive<isize>,
    lens: [usize; 2],
) -> Result<Posterior> {
    let is_narrow = offsets.end().abs_diff(*offsets.start()) < lens[1];
    let first = is_narrow.then_some(*offsets.start());
    let marginals = if is_narrow { diagonals(model, offsets)? } else { model.marginals()? };
    Ok(Posterior { lens, first, values: marginals.into_vec()? })
}

/// The columns of some pairs and of the letters between them. With the sequences' `lens`, the ends count too.
fn with_gaps(pairs: &[Places], lens: Option<[usize; 2]>) -> Vec<Places> {
    let (mut columns, mut next) = (Vec::new(), lens.and(Some([0, 0])));
    for pair @ [i, j] in pairs.iter().map(|pair| pair.map(Option::unwrap_or_default)).chain(lens) {
        let [from_a, from_b] = next.replace([i + 1, j + 1]).unwrap_or(pair);
        columns.extend(
            (from_a..i).map(|i| [Some(i), None]).chain((from_b..j).map(|j| [None, Some(j)])),
        );
        columns.extend((Some(pair) != lens).then_some(pair.map(Some)));
    }
    columns
}
