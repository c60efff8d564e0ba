//! The BiLSTM that gives a word's scores the context of its whole sentence.

use dioid_rnn::{Cell, Init, Stack, StackConfig, StackOptions};
use dioid_tensor::{DType, Key, Result, Tensor, TensorFile, impl_tree};

use crate::batch::Batch;

/// `E` and `H` of a fresh encoder. A saved one has whatever its file says.
const WIDTH: usize = 32;
const UNITS: usize = 48;

/// The standard deviation of fresh embeddings.
const SPREAD: f64 = 0.1;

/// The share of the LSTM's inputs and outputs that training drops.
const DROPOUT: f64 = 0.5;

/// An encoder for `F` features and `C` tags.
#[derive(Clone, Debug)]
pub struct Encoder {
    /// `[F, E]`. A word's vector is the sum of its features'.
    embeddings: Tensor,
    /// From `E` to `H` in each direction.
    lstm: Stack,
    /// `[2H, C]`.
    projection: Tensor,
}
impl_tree!(Encoder { embeddings, lstm, projection });

fn config() -> StackConfig {
    StackConfig::new(Cell::LSTM).bidirectional(true)
}

impl Encoder {
    /// An encoder to train. The embedding of feature 0, the unseen one, is zero and stays so.
    pub fn new(features: usize, tags: usize, key: &Key) -> Result<Self> {
        let (keys, scale) = (key.split(3)?, (2.0 * UNITS as f64).sqrt().recip());
        let seen = (keys.index(2)?.normal([features - 1, WIDTH], DType::F32)? * SPREAD)?;
        Ok(Self {
            embeddings: Tensor::concat(&[Tensor::zeros([1, WIDTH], DType::F32)?, seen], 0)?,
            lstm: Init::torch().stack(&keys.index(0)?, &config(), WIDTH, UNITS)?,
            projection: (keys.index(1)?.normal([2 * UNITS, tags], DType::F32)? * scale)?,
        })
    }

    /// The shapes that the encoder in `file` must have, given its LSTM.
    pub fn template(file: &TensorFile, features: usize, tags: usize) -> Result<Self> {
        let lstm = Stack::from_state_dict(&config(), file.tensors(), "encoder.lstm.")?;
        let (width, units) = (lstm.layers()[0].input_size(), lstm.layers()[0].units());
        Ok(Self {
            embeddings: Tensor::stand_in([features, width], DType::F32)?,
            lstm,
            projection: Tensor::stand_in([2 * units, tags], DType::F32)?,
        })
    }

    /// The `[B, T, C]` scores of each tag at each place. Training gives a key for dropout.
    pub fn scores(&self, batch: &Batch, key: Option<&Key>) -> Result<Tensor> {
        let dropout = |x: Tensor, place: i64| match key {
            Some(key) => {
                let kept = key.fold_in(place)?.uniform(x.shape(), DType::F32)?.ge(DROPOUT)?;
                kept.select(x / (1.0 - DROPOUT), 0.0)
            }
            None => Ok(x),
        };
        let words = batch.pad(&dropout(batch.sum_of(&self.embeddings)?, 0)?)?;
        let contexts =
            self.lstm.apply(&words, &StackOptions::new().lengths(batch.lengths()))?.outputs;
        dropout(contexts, 1)?.matmul(&self.projection)
    }
}
