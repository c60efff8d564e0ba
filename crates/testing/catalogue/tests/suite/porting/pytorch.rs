//! PyTorch, torchaudio and pytorch-crf.

use dioid::conv::Conv2d;
use dioid::optim::AdamW;
use dioid::rnn::{Cell, Stack, StackConfig, StackOptions};
use dioid::structured::{Ctc, Distribution, LinearChain, Reduction};
use dioid::{DType, Tensor, grad_detached};

use super::{agrees, amax, differs, shared_maximum};

#[test]
fn ties_and_kinks() {
    agrees("torch max(dim)", |[x]| x.max(1));
    differs("torch amax", |[x]| x.max(1));
    agrees("torch amax", |[x]| amax(x, 1));
    differs("torch max()", |[x]| x.max_all());
    agrees("torch max()", |[x]| amax(&x.reshape([x.len()])?, 0));
    differs("torch maximum", |[a, b]| a.maximum(b));
    agrees("torch maximum", |[a, b]| shared_maximum(a, b));
    agrees("torch kinks", |[x]| Ok([x.relu()?, x.abs()?]));
    differs("torch clamp", |[x]| x.clamp(-1.0, 1.0));
    agrees("torch clamp", |[x]| x.abs()?.lt(1)?.select(x, x.clamp(-1.0, 1.0)?.detach()));
    agrees("torch max_pool2d", |[x]| x.reshape([2, 3, 2, 2, 3, 2])?.max(5)?.max(3));
}

#[test]
fn basic_operations() {
    agrees("torch cross_entropy", |[logits, labels]| {
        logits.log_softmax(-1)?.gather(1, &labels.unsqueeze(1)?)?.mean_all()?.neg()
    });
    agrees("torch division", |[x]| {
        let x = (x - 4)?;
        Ok([(&x / 3)?, (x.to_dtype(DType::F32)? / 3)?])
    });
    agrees("torch masked softmax", |[live]| {
        live.select(Tensor::scalar(0f32), f64::NEG_INFINITY)?.softmax(1)?.eq(0)
    });
    differs("torch embedding", |[table, words]| table.take(0, words));
    agrees("torch embedding", |[table, words]| {
        let rows = table.take(0, words)?;
        words.eq(1)?.unsqueeze(-1)?.select(rows.detach(), rows)
    });
}

#[test]
fn layers() {
    agrees("torch conv2d same", |[x, weight]| Conv2d::new().same_upper().apply(x, weight));
    agrees("torch proj_size", |[x, lengths, weights @ ..]: &[_; 8]| {
        let keys = ["hh_l0", "hh_l1", "hr_l0", "hr_l1", "ih_l0", "ih_l1"];
        let dict = keys.iter().map(|key| format!("weight_{key}")).zip(weights.clone()).collect();
        let stack = Stack::from_state_dict(&StackConfig::new(Cell::LSTM).num_layers(2), &dict, "")?;
        let y = stack.apply(x, &StackOptions::new().time_major(true).lengths(lengths))?;
        Ok((y.outputs, y.h, y.c))
    });
}

#[test]
fn optimisers() {
    let step = |parameters: Vec<Tensor>| {
        let gradients = grad_detached(&parameters[0].square()?.sum_all()?, &parameters)?;
        AdamW::new().init(&parameters)?.step(&parameters, &gradients)
    };
    differs("torch unused parameter", |[used, idle]| step(vec![used.clone(), idle.clone()]));
    agrees("torch unused parameter", |[used, idle]| Ok((step(vec![used.clone()])?, idle.clone())));
    agrees("torch adam", |[x, gradient]| {
        AdamW::new().weight_decay(0.0).init(x)?.step(x, &(gradient + x * 0.5)?.detach())
    });
}

#[test]
fn structured_models() {
    agrees("torch ctc_loss", |[logits, targets, frames, symbols]| {
        Ctc::new(&logits.log_softmax(-1)?, targets, frames, symbols)?.loss(Reduction::Mean)
    });
    agrees("torchaudio forced_align", |[scores, targets]| {
        let (frames, symbols) = (Tensor::full([1], 6i64)?, Tensor::full([1], 2i64)?);
        let best = Ctc::new(&scores.transpose(0, 1)?, targets, &frames, &symbols)?.best()?;
        Ok([best.indices, best.score])
    });
    agrees("pytorch-crf", |[emissions, tags, lengths, transitions, start, end]| {
        let chain = LinearChain::new(&emissions.transpose(0, 1)?, transitions)?;
        let chain = chain.start(start)?.end(end)?.lengths(lengths)?;
        Ok([chain.log_prob(&tags.transpose(0, 1)?)?.sum_all()?, chain.best()?.indices])
    });
}
