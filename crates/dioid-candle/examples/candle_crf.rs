//! Trains a tagger whose layers are candle's and whose CRF head is dioid's.
//!
//! The sentences are made up. A word tells only whether it is a name, so a name's first word (B) differs from its
//! later ones (I) by the tag before it alone. A softmax over each word cannot learn that, and a CRF can.

use candle_core::{DType, Device, Result, Tensor};
use candle_nn::{AdamW, Embedding, Init, Linear, Module, Optimizer, VarBuilder, VarMap};
use dioid::structured::{Distribution, LinearChain};

/// Words below `NAMES` are names.
const WORDS: usize = 40;
const NAMES: u32 = 16;
const TAGS: [&str; 3] = ["O", "B", "I"];

struct Tagger {
    embedding: Embedding,
    output: Linear,
    transitions: Tensor,
    start: Tensor,
}

impl Tagger {
    fn new(weights: VarBuilder) -> Result<Self> {
        let tags = TAGS.len();
        Ok(Self {
            embedding: candle_nn::embedding(WORDS, 16, weights.pp("embedding"))?,
            output: candle_nn::linear(16, tags, weights.pp("output"))?,
            transitions: weights.get_with_hints((tags, tags), "transitions", Init::Const(0.0))?,
            start: weights.get_with_hints(tags, "start", Init::Const(0.0))?,
        })
    }

    fn emissions(&self, words: &Tensor) -> Result<Tensor> {
        self.output.forward(&self.embedding.forward(words)?)
    }

    /// The mean negative log-likelihood of the `tags`.
    fn loss(&self, words: &Tensor, tags: &Tensor) -> Result<Tensor> {
        let inputs = [&self.emissions(words)?, &self.transitions, &self.start, tags];
        let log_prob = dioid_candle::call(inputs, |[emissions, transitions, start, tags]| {
            LinearChain::new(&emissions, &transitions)?.start(&start)?.log_prob(&tags)
        })?;
        log_prob.mean_all()?.neg()
    }

    fn decode(&self, words: &Tensor) -> Result<Tensor> {
        let inputs = [&self.emissions(words)?, &self.transitions, &self.start];
        dioid_candle::call(inputs, |[emissions, transitions, start]| {
            Ok(LinearChain::new(&emissions, &transitions)?.start(&start)?.best()?.indices)
        })
    }
}

/// The words and the tags of 32 sentences of 12 words.
fn batch() -> Result<(Tensor, Tensor)> {
    let words = Tensor::rand(0f32, WORDS as f32, (32, 12), &Device::Cpu)?;
    let words = words.to_dtype(DType::U32)?.minimum(WORDS as u32 - 1)?;
    let is_name = words.lt(NAMES)?.to_dtype(DType::I64)?;
    let follows_name = is_name.narrow(1, 0, 11)?.pad_with_zeros(1, 1, 0)?;
    Ok((words, (&is_name + (&is_name * follows_name)?)?))
}

/// The share of fresh words that a trained tagger gets right.
fn train() -> Result<f32> {
    let weights = VarMap::new();
    let tagger = Tagger::new(VarBuilder::from_varmap(&weights, DType::F32, &Device::Cpu))?;
    let mut optimiser = AdamW::new_lr(weights.all_vars(), 0.05)?;
    for step in 0..=100 {
        let (words, tags) = batch()?;
        let loss = tagger.loss(&words, &tags)?;
        optimiser.backward_step(&loss)?;
        if step % 20 == 0 {
            println!("step {step:3}: loss {:.3}", loss.to_scalar::<f32>()?);
        }
    }
    let (words, tags) = batch()?;
    tagger.decode(&words)?.eq(&tags)?.to_dtype(DType::F32)?.mean_all()?.to_scalar()
}

fn main() -> Result<()> {
    println!("{:.1}% of the tags of fresh sentences are right", 100.0 * train()?);
    Ok(())
}

#[test]
fn it_learns_every_tag() -> Result<()> {
    assert_eq!(train()?, 1.0);
    Ok(())
}
