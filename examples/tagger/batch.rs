//! Sentences as tensors.

use std::borrow::Borrow;

use dioid_tensor::{DType, Device, Key, Result, Tensor};

use crate::features::PER_WORD;

/// `B` sentences with `N` words in all, the longest with `T`.
pub struct Batch {
    /// `[N, PER_WORD]`: the numbers of each word's features.
    features: Tensor,
    /// `[N, PER_WORD, 1]`: which of them count, if not all.
    kept: Option<Tensor>,
    /// `[B, T]`: which of the `N` words stands at each place. Padding repeats word 0.
    places: Tensor,
    /// `[B]`.
    lengths: Tensor,
}

impl Batch {
    /// Takes each sentence as the numbers of its words' features, end to end.
    pub fn new(sentences: &[impl Borrow<[i64]>], device: &Device) -> Result<Self> {
        let lengths: Vec<_> = sentences.iter().map(|each| each.borrow().len() / PER_WORD).collect();
        let longest = lengths.iter().copied().max().unwrap_or(0);
        let (mut places, mut words) = (Vec::new(), 0);
        for &length in &lengths {
            places.extend((0..longest).map(|t| if t < length { (words + t) as i64 } else { 0 }));
            words += length;
        }
        let lengths = lengths.into_iter().map(|length| length as i64).collect();
        Ok(Self {
            features: Tensor::from_vec(sentences.concat(), [words, PER_WORD])?.to_device(device)?,
            kept: None,
            places: Tensor::from_vec(places, [sentences.len(), longest])?.to_device(device)?,
            lengths: Tensor::from_vec(lengths, [sentences.len()])?.to_device(device)?,
        })
    }

    pub fn lengths(&self) -> &Tensor {
        &self.lengths
    }

    /// For each of the `N` words, the sum of its features' rows of `table`.
    pub fn sum_of(&self, table: &Tensor) -> Result<Tensor> {
        let rows = table.take(0, &self.features)?;
        self.kept.as_ref().map_or(Ok(rows.clone()), |kept| kept.select(rows, 0.0))?.sum(1)
    }

    /// Leaves out a random `share` of the features, as if they were unseen.
    pub fn with_dropout(self, share: f64, key: &Key) -> Result<Self> {
        let kept = key.uniform(self.features.shape(), DType::F32)?.ge(share)?.unsqueeze(2)?;
        Ok(Self { kept: Some(kept), ..self })
    }

    /// Lays out `[N, ...]` as `[B, T, ...]`.
    pub fn pad(&self, values: &Tensor) -> Result<Tensor> {
        values.take(0, &self.places)
    }
}
