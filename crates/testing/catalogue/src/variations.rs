//! Further options and ways in, for operators that the other families list.

use dioid::approx::{self, LinearLayer, Multiplier, Quantiser, Table8};
use dioid::checkpoint::{Strategy, plan};
use dioid::conv::{Conv2d, ConvTranspose2d};
use dioid::flow::Recurrent;
use dioid::optim::Sgd;
use dioid::rnn::{Activation, Cell, Layer, LayerOptions, Stack, StackConfig, StackOptions};
use dioid::semiring::{Semiring, matmul};
use dioid::structured::{Alignment, DependencyTree, Distribution, Reduction};
use dioid::{DType, Device, Key, Result, Tensor, Tree, grad, grad_detached};

use crate::arguments::Arguments;
use crate::arguments::Kind::{Between, Bool, Bytes, Single};
use crate::operator::{Operator, operators};
use crate::structured::ctc;

pub fn all() -> Vec<Operator> {
    let all = [tensors(), products(), sequences()].into_iter().flatten();
    all.map(|own| Operator { name: format!("varied {}", own.name), ..own }).collect()
}

fn tensors() -> Vec<Operator> {
    operators![a;
        "to_vec" => {
            let x = a.real("m n")?.to_dtype(DType::F64)?;
            Tensor::from_slice(&x.to_vec::<f64>()?, x.dims::<2>()?)?
        },
        "item" => Tensor::scalar(a.tensor("1", Single)?.item::<f32>()?),
        "to_device" => a.real("m n")?.to_device(&Device::CPU)?,
        "stand_in" => Tensor::scalar(Tensor::stand_in(a.shape("m n"), DType::F32)?.sum(a.signed(0))?.len() as i64),
        "second derivative" => {
            let (x, weight) = (a.real("m k")?, a.real("k n")?);
            let first = grad(&x.matmul(&weight)?.logsumexp(1)?.sum_all()?, &x)?;
            grad_detached(&first.square()?.sum_all()?, &weight)?
        },
        "set_learning_rate" => {
            let parameters = a.real("m n")?;
            let mut optimiser = Sgd::new().init(&parameters)?;
            optimiser.set_learning_rate(a.number(0.1))?;
            optimiser.step(&parameters, &a.real("m n")?)?.detach()
        },
    ]
}

fn products() -> Vec<Operator> {
    operators![a;
        "offload" => {
            let (lhs, rhs) = (a.real("b m k")?, a.real("k n")?);
            let ring = Strategy::offload(a.count(1 << 20), lhs.device())?.min_size(a.count(0) as u64).wrap(&Semiring::MAX_PLUS);
            matmul(&lhs.to_device(&Device::CPU)?, &rhs.to_device(&Device::CPU)?, &ring)?
        },
        "plan" => {
            let ring = Strategy::shard(a.count(1 << 20))?.wrap(&Semiring::LOG);
            let plans = plan(&(a.real("b m k")?, a.real("k n")?), |(lhs, rhs)| matmul(&lhs, &rhs, &ring))?;
            Tensor::scalar(plans.len() as i64)
        },
        "conv2d" => {
            let options = Conv2d::new().stride([a.count(1), a.count(3)]).dilation(a.count(1));
            let options = if a.flag() { options.same_lower() } else { options.asymmetric_padding(a.count(2), [a.count(0), a.count(1)]) };
            options.apply(&a.real("b c m n")?, &a.real("h c s w")?)?
        },
        "conv_transpose2d" => {
            let options = ConvTranspose2d::new().dilation([a.count(1), a.count(2)]).groups(a.count(2));
            let options = match [a.flag(), a.flag()] {
                [true, true] => options.same_lower(),
                [true, false] => options.output_size([a.count(4), a.count(9)]),
                _ => options.asymmetric_padding([a.count(1), a.count(0)], a.count(0)),
            };
            options.apply(&a.real("b 2c m n")?, &a.real("2c h s w")?)?
        },
        "table" => {
            let multiplier = Multiplier::table(&a.tensor("4 4", Between(1, 3))?.to_dtype(DType::F32)?)?;
            let layer = LinearLayer::init(&Key::new(0), 4, a.count(2), &multiplier)?.without_bias();
            (multiplier.to_table()?, layer.apply(&a.tensor("m 4", Single)?)?.detach())
        },
        "circuit" => {
            let table = Table8::new(&a.tensor("256 1", Bytes)?.to_dtype(DType::U16)?.broadcast_to(a.shape("256 256"))?)?;
            let input = Quantiser::range(a.number(-1.0) as f32, a.number(2.0) as f32)?;
            let multiplier = Multiplier::quantised(&if a.flag() { table.to_signed() } else { table }, input, input)?;
            approx::linear(&a.tensor("m k", Single)?, &a.tensor("n k", Single)?, None, &multiplier)?
        },
    ]
}

/// Whether time comes first, a sequence in that order, and its mask.
fn sequence(a: &mut dyn Arguments, width: &str) -> Result<(bool, Tensor, Tensor)> {
    let time_major = a.flag();
    let axes = if time_major { "t b" } else { "b t" };
    Ok((time_major, a.real(&format!("{axes} {width}"))?, a.tensor(axes, Bool)?))
}

/// Whether to ask for every step's output. With the last alone, a huge sequence would be valid.
fn keeps_all(a: &mut dyn Arguments, sequence: &Tensor) -> bool {
    a.flag() || sequence.len() > 1 << 20
}

fn sequences() -> Vec<Operator> {
    operators![a;
        "recurrent" => {
            let (time_major, xs, mask) = sequence(a, "h")?;
            let options = Recurrent::new().time_major(time_major).mask(&mask).go_backwards(a.flag()).return_sequences(keeps_all(a, &xs));
            let y = options.unroll(a.flag()).run(&xs, a.real("b h")?, |x, h| (x * h)?.tanh().map(|h| (h.clone(), h)))?;
            [y.outputs, y.states]
        },
        "gru" => {
            let (time_major, x, mask) = sequence(a, "k")?;
            let cell = Cell::GRU_RESET_BEFORE.activation(Activation::Softsign).recurrent_activation(Activation::HardSigmoid);
            let layer = Layer::onnx(cell, &a.real("1 3h k")?, &a.real("1 3h h")?, Some(&a.real("1 6h")?))?;
            let options = LayerOptions::new().time_major(time_major).mask(&mask).go_backwards(a.flag()).unroll(a.flag());
            let options = options.return_sequences(keeps_all(a, &x));
            layer.route(&x, &options)?;
            layer.apply(&x, &options)?.outputs
        },
        "stack" => {
            let (time_major, x, _) = sequence(a, "k")?;
            let stack = Stack::onnx(Cell::LSTM, &a.real("2 4h k")?, &a.real("2 4h h")?, None)?;
            stack.apply(&x, &StackOptions::new().time_major(time_major).force_loop(a.flag()))?.outputs
        },
        "state dict" => {
            let dict = [("weight_ih_l0".to_owned(), a.real("4h k")?), ("weight_hh_l0".to_owned(), a.real("4h h")?)];
            let config = StackConfig::new(Cell::LSTM).num_layers(a.count(1));
            Stack::from_state_dict(&config, &dict.into(), "")?.leaves()
        },
        "stream" => {
            let layer = Layer::keras(Cell::LSTM, &a.real("k 4h")?, &a.real("h 4h")?, None)?;
            let mut stream = layer.stream(&LayerOptions::new())?;
            let first = stream.feed_masked(&a.real("b t k")?, &a.tensor("b t", Bool)?)?;
            stream.reset();
            [first, stream.step(&a.real("b k")?)?].detach()
        },
        "dependency tree" => DependencyTree::new(&a.real("b t t")?)?.multi_root(true).log_partition()?,
        "ctc" => ctc(a)?.zero_infinity(true).loss(Reduction::Sum)?,
        "alignment" => {
            let model = Alignment::new(&a.real("b n t")?, &a.real("")?, &a.real("")?)?;
            model.lengths_b(&a.lengths()?)?.log_partition()?
        },
    ]
}
