//! The conditional random field, and tagging with it.

use dioid_struct::{Distribution, LinearChain};
use dioid_tensor::{DType, Device, Key, Result, Tensor, Tree, impl_tree};

use crate::batch::Batch;
use crate::corpus::Sentence;
use crate::encoder::Encoder;
use crate::features::{self, PER_WORD, Vocabulary};

/// The name of feature 0, which stands for all that training did not see. Its scores stay 0.
pub const UNSEEN: &str = "unseen";

/// The sentences that are tagged at a time.
const TAGGING_BATCH: usize = 64;

/// Where a word's scores come from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Kind {
    /// A CRF over each word's features
    Crf,
    /// The same, with a bidirectional LSTM over the sentence
    Bilstm,
}

/// The scores of a linear-chain CRF with `F` features and `C` tags.
#[derive(Clone, Debug)]
pub struct Weights {
    /// `[F, C]`: a tag on a word that has a feature.
    emissions: Tensor,
    /// `[C, C]`: the column's tag after the row's.
    transitions: Tensor,
    /// `[C]`: a tag on the first word.
    start: Tensor,
    /// `[C]`: a tag on the last word.
    end: Tensor,
    /// Adds to the emissions' scores.
    encoder: Option<Encoder>,
}
impl_tree!(Weights { emissions, transitions, start, end, encoder });

impl Weights {
    /// Weights without an encoder, whose tensors `make` gives from their shapes.
    pub fn with(
        features: &Vocabulary,
        tags: &Vocabulary,
        make: impl Fn(Vec<usize>, DType) -> Result<Tensor>,
    ) -> Result<Self> {
        let (features, tags) = (features.len(), tags.len());
        Ok(Self {
            emissions: make(vec![features, tags], DType::F32)?,
            transitions: make(vec![tags, tags], DType::F32)?,
            start: make(vec![tags], DType::F32)?,
            end: make(vec![tags], DType::F32)?,
            encoder: None,
        })
    }

    pub fn with_encoder(self, encoder: Option<Encoder>) -> Self {
        Self { encoder, ..self }
    }

    pub fn device(&self) -> &Device {
        self.emissions.device()
    }

    pub fn kind(&self) -> Kind {
        if self.encoder.is_some() { Kind::Bilstm } else { Kind::Crf }
    }

    /// Whether every weight is a number small enough that no sum of them overflows.
    pub fn are_usable(&self) -> Result<bool> {
        let largest = |leaf: &Tensor| leaf.detach().abs()?.max_all()?.item::<f32>();
        self.leaves().iter().try_fold(true, |usable, leaf| Ok(usable && largest(leaf)? < 1e20))
    }

    /// The distribution over the tags of each sentence of `batch`. Training gives a key for dropout.
    pub fn chain(&self, batch: &Batch, key: Option<&Key>) -> Result<LinearChain> {
        // Each word is scored once, and only the scores are padded.
        let mut scores = batch.pad(&batch.sum_of(&self.emissions)?)?;
        if let Some(encoder) = &self.encoder {
            scores = (scores + encoder.scores(batch, key))?;
        }
        LinearChain::new(&scores, &self.transitions)?
            .start(&self.start)?
            .end(&self.end)?
            .lengths(batch.lengths())
    }
}

/// A trained tagger.
#[derive(Clone, Debug)]
pub struct Model {
    /// Starts with [`UNSEEN`].
    pub features: Vocabulary,
    pub tags: Vocabulary,
    pub weights: Weights,
}

/// How a model did on tagged sentences.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Score {
    pub words: usize,
    pub correct: usize,
    /// The words whose right tag the model does not have. They count as wrong.
    pub unknown_tags: usize,
}

impl Score {
    pub fn percent(self) -> f64 {
        100.0 * self.correct as f64 / self.words as f64
    }
}

impl Model {
    /// Each word's tag on the best path, and the probability of that tag over all paths.
    pub fn tag(&self, words: &[String]) -> Result<Vec<(&str, f32)>> {
        let batch = Batch::new(&[self.encode(words)], self.weights.device())?;
        let chain = self.weights.chain(&batch, None)?;
        let path = chain.best()?.indices;
        let probabilities = chain.marginals()?.gather(2, &path.unsqueeze(2)?)?.to_vec()?;
        let guess =
            |(tag, probability): (i64, f32)| (self.tags[tag as usize].as_str(), probability);
        Ok(path.into_vec()?.into_iter().zip(probabilities).map(guess).collect())
    }

    /// Compares the best path of each sentence with its tags.
    pub fn evaluate(&self, sentences: &[Sentence]) -> Result<Score> {
        let mut score = Score::default();
        for sentences in sentences.chunks(TAGGING_BATCH) {
            let encoded: Vec<_> = sentences.iter().map(|s| self.encode(&s.words)).collect();
            let batch = Batch::new(&encoded, self.weights.device())?;
            let paths = self.weights.chain(&batch, None)?.best()?.indices;
            let paths = paths.to_device(&Device::CPU)?.unbind(0)?;
            for (sentence, path) in sentences.iter().zip(paths) {
                for (tag, guess) in sentence.tags.iter().zip(path.into_vec::<i64>()?) {
                    let right = self.tags.get_index_of(tag);
                    score.words += 1;
                    score.correct += usize::from(right == Some(guess as usize));
                    score.unknown_tags += usize::from(right.is_none());
                }
            }
        }
        Ok(score)
    }

    /// The numbers of the words' features, end to end.
    fn encode(&self, words: &[String]) -> Vec<i64> {
        let mut numbers = Vec::with_capacity(words.len() * PER_WORD);
        let number = |name: &str| self.features.get_index_of(name).unwrap_or(0) as i64;
        features::for_each(words, |name| numbers.push(number(name)));
        numbers
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::corpus;

    /// The word "b" favours tag B three to one, and any other word tag A four to one.
    fn model() -> Model {
        let features = Vocabulary::from([UNSEEN, "bias=", "word=b"].map(String::from));
        let tags = Vocabulary::from(["A", "B"].map(String::from));
        let emissions = [1.0, 1.0, 4.0, 1.0, 1.0, 12.0].map(f32::ln);
        let weights = Weights {
            emissions: Tensor::from_slice(&emissions, [3, 2]).unwrap(),
            ..Weights::with(&features, &tags, Tensor::zeros).unwrap()
        };
        Model { features, tags, weights }
    }

    #[test]
    fn each_tag_comes_with_its_marginal() {
        let model = model();
        let guesses = model.tag(&["B".into(), "other".into()]).unwrap();
        let shown: Vec<_> = guesses.iter().map(|(tag, p)| format!("{tag} {p:.4}")).collect();
        assert_eq!(shown, ["B 0.7500", "A 0.8000"]);
    }

    #[test]
    fn padding_is_not_scored_and_unknown_tags_are_wrong() {
        let sentences = corpus::parse(&"b/B\na/A b/A c/NEW\n".repeat(TAGGING_BATCH));
        let [words, correct, unknown_tags] = [4, 2, 1].map(|count| count * TAGGING_BATCH);
        assert_eq!(model().evaluate(&sentences).unwrap(), Score { words, correct, unknown_tags });
    }
}
