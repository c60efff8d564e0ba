//! A small CNN, trained on one approximate multiplier and tested on several.

use dioid::approx::{Conv2d, Conv2dLayer, LinearLayer, Multiplier, Quantiser, Table8};
use dioid::optim::AdamW;
use dioid::{DType, Key, Result, Tensor, Tree, grad_detached, impl_tree};

const SIDE: usize = 8;
const CLASSES: usize = 4;
const CHANNELS: usize = 8;

struct Network {
    conv: Conv2dLayer,
    linear: LinearLayer,
}
impl_tree!(Network { conv, linear });

impl Network {
    fn new(key: &Key, multiplier: &Multiplier) -> Result<Self> {
        let keys = key.split(2)?;
        Ok(Self {
            conv: Conv2dLayer::init(
                &keys.index(0)?,
                1,
                CHANNELS,
                3,
                &Conv2d::new().padding(1),
                multiplier,
            )?,
            linear: LinearLayer::init(&keys.index(1)?, CHANNELS * 4, CLASSES, multiplier)?,
        })
    }

    fn with_multiplier(&self, multiplier: &Multiplier) -> Self {
        Self {
            conv: self.conv.with_multiplier(multiplier),
            linear: self.linear.with_multiplier(multiplier),
        }
    }

    fn logits(&self, pictures: &Tensor) -> Result<Tensor> {
        let count = pictures.shape()[0];
        let features = self.conv.apply(pictures)?.relu()?;
        // Max pooling over each quarter of the picture.
        let pooled =
            features.reshape([count, CHANNELS, 2, SIDE / 2, 2, SIDE / 2])?.max(5)?.max(3)?;
        self.linear.apply(&pooled.reshape([count, CHANNELS * 4])?)
    }
}

/// Noisy pictures of one line each, and their labels: across, down, falling or rising.
fn pictures(key: &Key, count: usize) -> Result<(Tensor, Tensor)> {
    let keys = key.split(3)?;
    let below = |key: Key, end: usize| key.integers([count], 0..end as i64);
    let (labels, offsets) = (below(keys.index(0)?, CLASSES)?, below(keys.index(1)?, SIDE)?);
    let mut pixels =
        (keys.index(2)?.uniform([count * SIDE * SIDE], DType::F32)? * 0.3)?.to_vec::<f32>()?;
    let lines = labels.to_vec::<i64>()?.into_iter().zip(offsets.to_vec::<i64>()?);
    for (picture, (label, offset)) in pixels.chunks_mut(SIDE * SIDE).zip(lines) {
        let at = offset as usize;
        for i in 0..SIDE {
            let (row, column) = [(at, i), (i, at), (i, at + i), (i, at + SIDE - i)][label as usize];
            picture[row * SIDE + column % SIDE] += 0.7;
        }
    }
    Ok((Tensor::from_vec(pixels, [count, 1, SIDE, SIDE])?, labels))
}

fn cross_entropy(logits: &Tensor, labels: &Tensor) -> Result<Tensor> {
    logits.log_softmax(-1)?.gather(1, &labels.unsqueeze(1)?)?.mean_all()?.neg()
}

fn train(multiplier: &Multiplier) -> Result<Network> {
    let mut network = Network::new(&Key::new(0), multiplier)?.tracked();
    let mut optimiser = AdamW::new().learning_rate(0.02).init(&network)?;
    for step in 0..160 {
        let (x, labels) = pictures(&Key::new(1).fold_in(step)?, 16)?;
        let loss = cross_entropy(&network.logits(&x)?, &labels)?;
        network = optimiser.step(&network, &grad_detached(&loss, &network)?)?;
    }
    Ok(network.detach())
}

pub fn run() -> Result<()> {
    let network = train(&Multiplier::truncated(8, 6)?)?;
    let (x, labels) = pictures(&Key::new(2), 200)?;
    let exact = network.with_multiplier(&Multiplier::chopped(24)?).logits(&x)?;

    // The accuracy, and the mean error of the logits relative to their mean size.
    let evaluate = |multiplier: &Multiplier| -> Result<(f32, f32)> {
        let logits = network.with_multiplier(multiplier).logits(&x)?;
        let accuracy = logits.argmax(-1)?.eq(&labels)?.to_dtype(DType::F32)?.mean_all()?;
        let error = ((logits - &exact)?.abs()?.mean_all()? / exact.abs()?.mean_all())?;
        Ok((accuracy.item()?, error.item()?))
    };
    let circuit = |mask: u16| {
        let table = Table8::unsigned(|x, w| (u16::from(x) * u16::from(w)) & mask);
        Multiplier::quantised(&table, Quantiser::DYNAMIC, Quantiser::DYNAMIC)
    };

    // Each of these changes the logits, but not enough to spoil the answers.
    for (name, multiplier, errors) in [
        ("truncated", Multiplier::truncated(8, 6)?, 1e-3..0.1),
        ("Mitchell's", Multiplier::mitchell(8)?, 5e-3..0.4),
        ("the exact table", circuit(!0)?, 1e-4..0.1),
        ("the table without 4 bits", circuit(!15)?, 1e-4..0.2),
    ] {
        let (accuracy, error) = evaluate(&multiplier)?;
        assert!(
            accuracy > 0.85 && errors.contains(&error),
            "{name}: accuracy {accuracy}, error {error}"
        );
    }

    // A circuit that always gives 0 leaves little better than chance.
    let (accuracy, error) = evaluate(&circuit(0)?)?;
    assert!(accuracy < 0.6 && error > 0.5, "a dead circuit: accuracy {accuracy}, error {error}");
    Ok(())
}
