//! The options that score an alignment.

use std::fs;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};

use crate::matrix::Matrix;

/// Scores are in nats: an alignment is `e` times as likely as one that scores 1 less.
#[derive(Debug, clap::Args)]
pub struct Scoring {
    /// The score of two equal letters
    #[arg(long = "match", value_name = "SCORE", default_value_t = 2.0, value_parser = score, allow_negative_numbers = true)]
    equal: f32,

    /// The score of two different letters
    #[arg(long, value_name = "SCORE", default_value_t = -2.0, value_parser = score, allow_negative_numbers = true)]
    mismatch: f32,

    /// A substitution matrix in NCBI's format, such as BLOSUM62
    #[arg(long, value_name = "FILE", conflicts_with_all = ["equal", "mismatch"])]
    pub matrix: Option<PathBuf>,

    /// The score of a letter that faces a gap; a penalty is negative
    #[arg(long, value_name = "SCORE", default_value_t = -3.0, value_parser = score, allow_negative_numbers = true)]
    pub gap: f32,

    /// The score of a gap's first letter [default: that of --gap]
    #[arg(long, value_name = "SCORE", value_parser = score, allow_negative_numbers = true)]
    gap_open: Option<f32>,

    /// The score of each further letter of a gap [default: that of --gap]
    #[arg(long, value_name = "SCORE", value_parser = score, allow_negative_numbers = true)]
    gap_extend: Option<f32>,

    /// Align only the best-scoring stretch of each sequence
    #[arg(long)]
    pub local: bool,

    /// Let neither sequence get more than this many letters ahead
    #[arg(long, value_name = "LETTERS")]
    pub band: Option<usize>,
}

pub fn score(text: &str) -> Result<f32> {
    let score: f32 = text.parse()?;
    ensure!(score.abs() <= 1e4, "it must be from -10000 to 10000");
    Ok(score)
}

impl Scoring {
    pub fn substitutions(&self) -> Result<Matrix> {
        let Some(path) = &self.matrix else {
            return Ok(Matrix::uniform(self.equal, self.mismatch));
        };
        let read = || Matrix::parse(&common::decode(&fs::read(path)?)?);
        read().with_context(|| path.display().to_string())
    }

    /// The scores that open and extend a gap, unless the alignment is global and its gaps are linear.
    pub fn affine_gaps(&self) -> Option<[f32; 2]> {
        let given = [self.gap_open, self.gap_extend];
        (self.local || given != [None; 2]).then(|| given.map(|score| score.unwrap_or(self.gap)))
    }
}
