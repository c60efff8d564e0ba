//! A BiLSTM-CRF tagger: trained on ragged sentences, saved, and loaded into a fresh model.

use std::path::Path;

use dioid::optim::{AdamW, clip_by_norm};
use dioid::rnn::{Cell, Init, Stack, StackConfig, StackOptions};
use dioid::structured::{Distribution, LinearChain};
use dioid::{DType, Key, Result, Tensor, TensorFile, Tree, grad_detached, impl_tree};

const WORDS: usize = 8;
const TAGS: usize = 4;
const STEPS: usize = 10;
const WIDTH: usize = 6;
const UNITS: usize = 12;

struct Tagger {
    embeddings: Tensor,
    lstm: Stack,
    projection: Tensor,
    transitions: Tensor,
}
impl_tree!(Tagger { embeddings, lstm, projection, transitions });

impl Tagger {
    fn new(key: &Key) -> Result<Self> {
        let keys = key.split(3)?;
        let config = StackConfig::new(Cell::LSTM).bidirectional(true);
        Ok(Self {
            embeddings: keys.index(0)?.normal([WORDS, WIDTH], DType::F32)?,
            lstm: Init::torch().stack(&keys.index(1)?, &config, WIDTH, UNITS)?,
            projection: (keys.index(2)?.normal([2 * UNITS, TAGS], DType::F32)? * 0.2)?,
            transitions: Tensor::zeros([TAGS, TAGS], DType::F32)?,
        })
    }

    fn chain(&self, batch: &Batch) -> Result<LinearChain> {
        let x = self.embeddings.take(0, &batch.words)?;
        let states = self.lstm.apply(&x, &StackOptions::new().lengths(&batch.lengths))?;
        let emissions = states.outputs.matmul(&self.projection)?;
        LinearChain::new(&emissions, &self.transitions)?.lengths(&batch.lengths)
    }
}

struct Batch {
    words: Tensor,
    lengths: Tensor,
    tags: Tensor,
}
impl_tree!(Batch { words, lengths, tags });

impl Batch {
    /// A tag tells whether the word before is odd, and whether the word after is. Padding has the tag -1.
    fn new(key: &Key, rows: usize) -> Result<Self> {
        let keys = key.split(2)?;
        let words = keys.index(0)?.integers([rows, STEPS], 0..WORDS as i64)?;
        let lengths = keys.index(1)?.integers([rows], 1..STEPS as i64 + 1)?;
        let mut tags = Vec::new();
        for (row, length) in words.to_vec::<i64>()?.chunks(STEPS).zip(lengths.to_vec::<i64>()?) {
            let row = &row[..length as usize];
            let odd = |t: Option<usize>| t.and_then(|t| row.get(t)).map_or(0, |word| word % 2);
            tags.extend(
                (0..row.len()).map(|t: usize| 2 * odd(t.checked_sub(1)) + odd(Some(t + 1))),
            );
            tags.extend((row.len()..STEPS).map(|_| -1));
        }
        Ok(Self { words, lengths, tags: Tensor::from_vec(tags, [rows, STEPS])? })
    }
}

/// What the file holds.
struct Saved {
    model: Tagger,
    probe: Batch,
    log_partition: Tensor,
}
impl_tree!(Saved { model, probe, log_partition });

impl Saved {
    fn new(model: Tagger, key: &Key) -> Result<Self> {
        let probe = Batch::new(key, 4)?;
        let log_partition = model.chain(&probe)?.log_partition()?;
        Ok(Self { model, probe, log_partition })
    }
}

/// The share of unseen words that Viterbi tags rightly.
fn accuracy(model: &Tagger) -> Result<f64> {
    let test = Batch::new(&Key::new(2), 200)?;
    let right = model.chain(&test)?.best()?.indices.eq(&test.tags)?.and(&test.tags.ge(0)?)?;
    let count = right.to_dtype(DType::I64)?.sum_all()?.item::<i64>()?;
    Ok(count as f64 / test.lengths.sum_all()?.item::<i64>()? as f64)
}

pub fn train_and_save(path: &Path) -> Result<()> {
    let mut model = Tagger::new(&Key::new(0))?.tracked();
    let mut optimiser = AdamW::new().learning_rate(0.02).init(&model)?;
    for step in 0..150 {
        let batch = Batch::new(&Key::new(1).fold_in(step)?, 16)?;
        let loss = model.chain(&batch)?.log_prob(&batch.tags)?.neg()?.mean_all()?;
        let clipped = clip_by_norm(&grad_detached(&loss, &model)?, 1.0)?;
        assert!(clipped.norm.is_finite(), "the gradient at step {step} is not finite");
        model = optimiser.step(&model, &clipped.gradients)?;
    }
    TensorFile::new(&Saved::new(model, &Key::new(3))?)?
        .with_metadata("task", "odd neighbours")
        .save(path)
}

pub fn load_and_check(path: &Path) -> Result<()> {
    assert!(std::fs::metadata(path)?.len() < 30_000);
    let file = TensorFile::load(path)?;
    assert_eq!(file.metadata()["task"], "odd neighbours");

    let fresh = Saved::new(Tagger::new(&Key::new(4))?, &Key::new(5))?;
    let Saved { model, probe, log_partition } = file.restore(&fresh)?;
    let (before, after) = (accuracy(&fresh.model)?, accuracy(&model)?);
    assert!(before < 0.6 && after > 0.95, "the accuracy went from {before} to {after}");

    let again = model.chain(&probe)?.log_partition()?;
    let error = ((again - &log_partition)? / &log_partition)?.abs()?.max_all()?.item::<f32>()?;
    assert!(error < 1e-3, "the probe's log-partition has a relative error of {error}");
    Ok(())
}

pub fn run() -> Result<()> {
    let path = std::env::temp_dir().join(format!("bilstm_crf_{}.safetensors", std::process::id()));
    train_and_save(&path)?;
    load_and_check(&path)?;
    std::fs::remove_file(&path)?;
    Ok(())
}
