//! The best alignment of two sequences, and the posterior over all of them.

use anyhow::{Result, ensure};
use dioid::Tensor;
use dioid::structured::{Alignment, Distribution};

/// The most pairs of letters. Each takes about 40 bytes.
const MOST_PAIRS: usize = 1 << 24;

/// Scores are in nats: an alignment is `e` times as likely as one that scores 1 less.
#[derive(Debug, clap::Args)]
pub struct Scoring {
    /// The score of two equal letters
    #[arg(long = "match", value_name = "SCORE", default_value_t = 2.0, value_parser = score, allow_negative_numbers = true)]
    equal: f32,

    /// The score of two different letters
    #[arg(long, value_name = "SCORE", default_value_t = -2.0, value_parser = score, allow_negative_numbers = true)]
    mismatch: f32,

    /// The score of a letter that faces a gap; a penalty is negative
    #[arg(long, value_name = "SCORE", default_value_t = -3.0, value_parser = score, allow_negative_numbers = true)]
    gap: f32,

    /// Let neither sequence get more than this many letters ahead
    #[arg(long, value_name = "LETTERS")]
    band: Option<usize>,
}

fn score(text: &str) -> Result<f32> {
    let score: f32 = text.parse()?;
    ensure!(score.abs() <= 1e4, "it must be from -10000 to 10000");
    Ok(score)
}

/// One column of an alignment.
pub struct Column {
    /// The place of its letter in each sequence, or `None` for a gap.
    pub places: [Option<usize>; 2],
    /// How likely it is that its letters face each other, or that its one letter faces a gap.
    pub probability: f32,
}

pub struct Aligned {
    pub columns: Vec<Column>,
    pub score: f32,
    pub log_partition: f32,
    pub entropy: f32,
    /// For `[N, M]` pairs of letters, how likely it is that they face each other.
    pub posterior: Vec<f32>,
}

impl Aligned {
    pub fn new([a, b]: [&[u8]; 2], scoring: &Scoring) -> Result<Self> {
        let (n, m, band) = (a.len(), b.len(), scoring.band.unwrap_or(usize::MAX));
        ensure!(
            n.saturating_mul(m) <= MOST_PAIRS,
            "{n} letters against {m} make more than the limit of {MOST_PAIRS} pairs"
        );
        let least = n.abs_diff(m);
        ensure!(least <= band, "--band {band}: the lengths, {n} and {m}, need at least {least}");

        let is_equal = Tensor::from_slice(a, [1, n, 1])?.eq(Tensor::from_slice(b, [1, 1, m])?)?;
        let [equal, mismatch, gap] =
            [scoring.equal, scoring.mismatch, scoring.gap].map(Tensor::scalar);
        let model = Alignment::new(&is_equal.select(equal, mismatch)?, &gap, &gap)?.band(band);

        let (best, posterior) = (model.best()?, model.marginals()?.into_vec::<f32>()?);
        let [gaps_a, gaps_b] = model.gap_marginals()?.map(Tensor::into_vec::<f32>);
        let (gaps_a, gaps_b, steps) = (gaps_a?, gaps_b?, best.indices.into_vec::<i64>()?);
        let columns = steps.as_chunks::<2>().0.iter().map_while(|step| {
            let places = step.map(|place| usize::try_from(place).ok());
            let probability = match places {
                [Some(i), Some(j)] => posterior[i * m + j],
                [Some(i), None] => gaps_a[i],
                [None, j] => gaps_b[j?],
            };
            Some(Column { places, probability })
        });
        Ok(Self {
            columns: columns.collect(),
            score: best.score.item()?,
            log_partition: model.log_partition()?.item()?,
            entropy: model.entropy()?.item()?,
            posterior,
        })
    }
}
