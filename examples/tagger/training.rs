//! Fitting a model to tagged sentences.

use std::num::NonZeroUsize;

use anyhow::{Result, ensure};
use dioid_optim::AdamW;
use dioid_struct::Distribution;
use dioid_tensor::{Device, Key, Tensor, Tree, grad_detached};

use crate::batch::Batch;
use crate::corpus::Sentence;
use crate::encoder::Encoder;
use crate::features::{self, Vocabulary};
use crate::model::{Kind, Model, UNSEEN, Weights};

/// The share of the features that a BiLSTM's training leaves out. Otherwise it would learn the words
/// by heart, and not how to tag a new one from its context.
const FEATURE_DROPOUT: f64 = 0.15;

/// How to train.
#[derive(Clone, Copy, Debug, clap::Args)]
#[command(next_help_heading = "Training")]
pub struct Options {
    /// What to train
    #[arg(long, value_enum, default_value_t = Self::DEFAULT.model)]
    pub model: Kind,

    /// Passes over the training sentences [default: 5, or 10 for bilstm]
    #[arg(long, value_name = "N")]
    pub epochs: Option<NonZeroUsize>,

    /// Sentences in each step
    #[arg(long, value_name = "N", default_value_t = Self::DEFAULT.batch_size)]
    pub batch_size: NonZeroUsize,

    /// AdamW's learning rate
    #[arg(long, value_name = "RATE", default_value_t = Self::DEFAULT.learning_rate)]
    pub learning_rate: f64,

    /// Decides the order of the sentences, and a BiLSTM's start and dropout
    #[arg(long, value_name = "N", default_value_t = Self::DEFAULT.seed)]
    pub seed: u64,
}

impl Options {
    pub const DEFAULT: Self = Self {
        model: Kind::Crf,
        epochs: None,
        batch_size: NonZeroUsize::new(32).unwrap(),
        learning_rate: 0.03,
        seed: 0,
    };
}

/// A sentence in numbers.
struct Example {
    features: Vec<i64>,
    tags: Vec<i64>,
}

/// Maximises the likelihood of the sentences' tags.
pub fn train(sentences: &[Sentence], options: Options, device: &Device) -> Result<Model> {
    let Options { model, epochs, batch_size, learning_rate, seed } = options;
    let epochs = epochs.map_or(if model == Kind::Crf { 5 } else { 10 }, NonZeroUsize::get);
    let (features, tags, examples) = number(sentences);
    let encoder = || Encoder::new(features.len(), tags.len(), &Key::new(seed));
    let encoder = (model == Kind::Bilstm).then(encoder).transpose()?;
    let mut weights = Weights::with(&features, &tags, Tensor::zeros)?
        .with_encoder(encoder)
        .to_device(device)?
        .tracked();
    let mut optimiser = AdamW::new().learning_rate(learning_rate).init(&weights)?;

    let bar = common::progress_bar("training", examples.len().saturating_mul(epochs));
    for epoch in 1..=epochs {
        bar.set_prefix(format!("epoch {epoch}/{epochs}"));
        if model == Kind::Bilstm {
            // Dropout makes the steps noisy, so they shrink towards the end.
            optimiser
                .set_learning_rate(learning_rate * (1.0 - (epoch - 1) as f64 / epochs as f64))?;
        }
        let key = Key::new(seed).fold_in(epoch as i64)?;
        let order = key.permutation(examples.len())?;
        for (step, picks) in (0i64..).zip(order.as_slice::<i64>()?.chunks(batch_size.get())) {
            let batch: Vec<_> = picks.iter().map(|&pick| &examples[pick as usize]).collect();
            let loss = loss(&weights, &batch, &key.fold_in(step)?.to_device(device)?)?;
            weights = optimiser.step(&weights, &grad_detached(&loss, &weights)?)?;

            bar.set_message(format!("loss {:6.2}, ", loss.item::<f32>()?));
            bar.inc(batch.len() as u64);
        }
        ensure!(weights.are_usable()?, "training diverged in epoch {epoch}; lower --learning-rate");
    }
    Ok(Model { features, tags, weights: weights.detach() })
}

/// The features and the tags that occur, and the sentences in terms of them.
fn number(sentences: &[Sentence]) -> (Vocabulary, Vocabulary, Vec<Example>) {
    let (mut features, mut tags) = (Vocabulary::default(), Vocabulary::default());
    let intern = |names: &mut Vocabulary, name: &str| {
        names.get_index_of(name).unwrap_or_else(|| names.insert_full(name.to_owned()).0) as i64
    };
    intern(&mut features, UNSEEN);
    let example = |sentence: &Sentence| {
        let mut numbers = Vec::new();
        features::for_each(&sentence.words, |name| numbers.push(intern(&mut features, name)));
        let tags = sentence.tags.iter().map(|tag| intern(&mut tags, tag)).collect();
        Example { features: numbers, tags }
    };
    let examples = sentences.iter().map(example).collect();
    (features, tags, examples)
}

/// The mean over `examples` of the negative log-probability of their tags.
fn loss(weights: &Weights, examples: &[&Example], key: &Key) -> dioid_tensor::Result<Tensor> {
    let (features, tags): (Vec<_>, Vec<_>) =
        examples.iter().map(|example| (&example.features[..], &example.tags[..])).unzip();
    let (mut batch, tags) = (Batch::new(&features, weights.device())?, tags.concat());
    if weights.kind() == Kind::Bilstm {
        batch = batch.with_dropout(FEATURE_DROPOUT, key)?;
    }
    let tags = batch.pad(&Tensor::from_slice(&tags, [tags.len()])?.to_device(weights.device())?)?;
    weights.chain(&batch, Some(key))?.log_prob(&tags)?.mean_all()?.neg()
}

#[cfg(test)]
pub mod tests {
    use super::*;
    use crate::corpus;

    pub fn trained(sentences: &[Sentence], options: Options) -> Model {
        train(sentences, options, &Device::CPU).unwrap()
    }

    pub const CRF: Options = Options::DEFAULT;
    pub const BILSTM: Options = Options { model: Kind::Bilstm, ..CRF };

    /// The bits of every weight.
    pub fn bits(model: &Model) -> Vec<u32> {
        let values = model.weights.leaves().into_iter().flat_map(|leaf| leaf.into_vec().unwrap());
        values.map(f32::to_bits).collect()
    }

    #[test]
    fn the_built_in_corpus_is_learnt() {
        let model = trained(&corpus::built_in_training(), CRF);
        let seen = model.evaluate(&corpus::built_in_training()).unwrap().percent();
        let held_out = model.evaluate(&corpus::built_in_test()).unwrap().percent();
        assert!(seen > 97.0 && held_out > 93.0, "{seen}% and {held_out}%");
    }

    #[test]
    fn a_bilstm_learns_the_built_in_corpus() {
        let model = trained(&corpus::built_in_training(), BILSTM);
        let held_out = model.evaluate(&corpus::built_in_test()).unwrap().percent();
        assert!(held_out > 93.0, "{held_out}%");
    }

    #[test]
    fn only_a_bilstm_sees_a_distant_word() {
        // The last tags follow from the first word, which is beyond their features and the transitions.
        let sentences = corpus::parse(&"a/S x/X z/A z/A\nb/S x/X z/B z/B\n".repeat(100));
        let percents = [CRF, BILSTM]
            .map(|options| trained(&sentences, options).evaluate(&sentences).unwrap().percent());
        assert_eq!(percents, [75.0, 100.0]);
    }

    #[test]
    fn the_seed_alone_decides_the_result() {
        let sentences = corpus::built_in_training();
        for options in [CRF, BILSTM] {
            let with_seed = |seed| {
                let options = Options { seed, epochs: NonZeroUsize::new(2), ..options };
                bits(&trained(&sentences, options))
            };
            assert!(with_seed(1) == with_seed(1) && with_seed(1) != with_seed(2));
        }
    }

    #[test]
    fn unseen_features_keep_no_score() {
        let model = trained(&corpus::parse("a/A b/B\nb/B"), CRF);
        // The first leaf is the emissions, and their first row is the unseen feature's.
        assert_eq!(bits(&model)[..2], [0, 0]);
    }

    #[test]
    fn divergence_is_an_error() {
        let options = Options { learning_rate: 1e30, ..Options::DEFAULT };
        let outcome = train(&corpus::built_in_test(), options, &Device::CPU);
        common::assert_fails(outcome, "lower --learning-rate");
    }
}
