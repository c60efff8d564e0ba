//! The families that are timed, and their sizes.

use dioid::approx::{Multiplier, Quantiser, Table8, linear};
use dioid::banded::{self, Banded};
use dioid::conv::ConvTranspose2d;
use dioid::flow::{map, scan};
use dioid::rnn::{Cell, Layer, LayerOptions};
use dioid::semiring::{Semiring, einsum, matmul};
use dioid::structured::{BinaryTree, Ctc, DependencyTree, Distribution, LinearChain, Reduction};
use dioid::{Result, Tensor};

use crate::models;

pub type Call = Box<dyn Fn() -> Result<Tensor> + Sync>;

pub struct Family {
    pub name: &'static str,
    /// Round, odd, thin, tall and small.
    pub sizes: [&'static [usize]; 5],
    /// The shapes of the float inputs.
    pub inputs: fn(&[usize]) -> Vec<Vec<usize>>,
    /// A number in proportion to the arithmetic.
    pub work: fn(&[usize]) -> usize,
    /// Does what a user would do once, and gives what is timed.
    pub call: fn(&[usize], Vec<Tensor>) -> Result<Call>,
    /// The forms that have no meaning for it, and `gradients`.
    pub lacks: &'static [&'static str],
}

pub fn timed(f: impl Fn() -> Result<Tensor> + Sync + 'static) -> Result<Call> {
    Ok(Box::new(f))
}

pub fn all() -> Vec<Family> {
    [
        products(),
        bands(),
        structures(),
        models::lattices(),
        models::others(),
        multipliers(),
        layers(),
        loops(),
    ]
    .into_iter()
    .flatten()
    .collect()
}

fn products() -> Vec<Family> {
    let real = Family {
        name: "real product",
        sizes: [
            &[1, 512, 512, 512],
            &[1, 509, 515, 517],
            &[1, 16, 2048, 2048],
            &[1, 32768, 64, 32],
            &[1, 96, 96, 96],
        ],
        inputs: |s| vec![vec![s[0], s[1], s[2]], vec![s[0], s[2], s[3]]],
        work: |s| s.iter().product(),
        call: |_, x| timed(move || x[0].matmul(&x[1])),
        lacks: &["masked"],
    };
    let log = Family {
        name: "log product",
        call: |_, x| timed(move || matmul(&x[0], &x[1], &Semiring::LOG)),
        lacks: &[],
        ..real
    };
    let max_plus = Family {
        name: "max-plus product",
        call: |_, x| timed(move || matmul(&x[0], &x[1], &Semiring::MAX_PLUS)),
        ..log
    };
    let entropy = Family {
        name: "entropy product",
        sizes: [
            &[4, 128, 128, 128],
            &[4, 125, 131, 133],
            &[4, 32, 256, 256],
            &[4, 2048, 64, 32],
            &[1, 64, 64, 64],
        ],
        inputs: |s| vec![vec![2, s[0], s[1], s[2]], vec![2, s[0], s[2], s[3]]],
        call: |_, x| timed(move || matmul(&x[0], &x[1], &Semiring::ENTROPY)),
        ..real
    };
    let sizes: [&[usize]; 5] = [
        &[4096, 16, 16, 16],
        &[4093, 17, 17, 17],
        &[4096, 8, 24, 24],
        &[2048, 40, 16, 12],
        &[64, 16, 16, 16],
    ];
    let small_log = Family { name: "small log products", sizes, ..log };
    let small_max_plus = Family { name: "small max-plus products", sizes, ..max_plus };
    let wide = Family {
        name: "log product of scores scaled by 100",
        call: |_, x| {
            let (a, b) = ((&x[0] * 100)?, (&x[1] * 100)?);
            timed(move || matmul(&a, &b, &Semiring::LOG))
        },
        ..log
    };
    let network = Family {
        name: "log einsum of three factors",
        sizes: [&[64, 64], &[63, 67], &[1, 512], &[1024, 16], &[4, 64]],
        inputs: |s| vec![vec![s[0], s[1], s[1]], vec![s[0], s[1], s[1]], s.to_vec()],
        work: |s| s[0] * s[1] * s[1],
        call: |_, x| timed(move || einsum("bij,bjk,bk->bi", &x, &Semiring::LOG)),
        lacks: &[],
    };
    vec![real, log, wide, max_plus, entropy, small_log, small_max_plus, network]
}

fn bands() -> Vec<Family> {
    fn product(x: Vec<Tensor>, semiring: Semiring) -> Result<Call> {
        let band = |x: &Tensor| {
            let half = x.shape()[2] as isize / 2;
            Banded::new(x.clone(), half, half)
        };
        let (a, b) = (band(&x[0])?, band(&x[1])?);
        timed(move || Ok(banded::matmul(&a, &b, &semiring)?.data().clone()))
    }
    let real = Family {
        name: "real banded product",
        sizes: [&[4, 4096, 33], &[3, 4099, 37], &[4, 16384, 17], &[1, 2048, 129], &[1, 512, 33]],
        inputs: |s| vec![s.to_vec(); 2],
        work: |s| s[0] * s[1] * s[2] * s[2],
        call: |_, x| product(x, Semiring::REAL),
        lacks: &["masked"],
    };
    let log = Family {
        name: "log banded product",
        call: |_, x| product(x, Semiring::LOG),
        lacks: &[],
        ..real
    };
    let max_plus = Family {
        name: "max-plus banded product",
        call: |_, x| product(x, Semiring::MAX_PLUS),
        ..log
    };
    vec![real, log, max_plus]
}

fn structures() -> Vec<Family> {
    let few = Family {
        name: "chain of few tags",
        sizes: [&[32, 128, 16], &[31, 127, 17], &[2, 2048, 16], &[2048, 32, 16], &[4, 128, 16]],
        inputs: |s| vec![s.to_vec(), vec![s[2], s[2]]],
        work: |s| s[0] * s[1] * s[2] * s[2],
        call: |_, x| timed(move || LinearChain::new(&x[0], &x[1])?.log_partition()),
        lacks: &[],
    };
    let many = Family {
        name: "chain of many tags",
        sizes: [&[8, 128, 512], &[7, 127, 517], &[2, 512, 512], &[128, 16, 512], &[4, 32, 512]],
        ..few
    };
    let few_best = Family {
        name: "Viterbi of few tags",
        call: |_, x| timed(move || Ok(LinearChain::new(&x[0], &x[1])?.best()?.score)),
        lacks: &["gradients"],
        ..few
    };
    let many_best = Family { name: "Viterbi of many tags", sizes: many.sizes, ..few_best };
    let ctc = Family {
        name: "CTC",
        sizes: [
            &[16, 400, 32, 80],
            &[15, 397, 29, 77],
            &[16, 1600, 32, 20],
            &[2, 1600, 32, 160],
            &[1, 400, 32, 80],
        ],
        inputs: |s| vec![vec![s[1], s[0], s[2]]],
        work: |s| s[0] * s[1] * s[3],
        call: |s, x| {
            let symbols = (0..s[0] * s[3]).map(|at| (1 + at * at % (s[2] - 1)) as i64).collect();
            let targets = Tensor::from_vec(symbols, [s[0], s[3]])?;
            let (frames, lengths) =
                (Tensor::full([s[0]], s[1] as i64)?, Tensor::full([s[0]], s[3] as i64)?);
            timed(move || Ctc::new(&x[0], &targets, &frames, &lengths)?.loss(Reduction::None))
        },
        lacks: &[],
    };
    let spans = Family {
        name: "binary tree",
        sizes: [&[16, 40, 16], &[15, 41, 13], &[64, 28, 16], &[2, 160, 16], &[1, 40, 16]],
        inputs: |s| vec![vec![s[0], s[1], s[1], s[2]]],
        work: |s| s[0] * s[1] * s[1] * (s[1] + 3 * s[2]),
        call: |_, x| timed(move || BinaryTree::new(&x[0])?.log_partition()),
        lacks: &[],
    };
    let arcs = Family {
        name: "dependency tree",
        sizes: [&[16, 40], &[15, 41], &[64, 28], &[2, 160], &[1, 40]],
        inputs: |s| vec![vec![s[0], s[1], s[1]]],
        work: |s| s[0] * s[1].pow(3),
        call: |_, x| timed(move || DependencyTree::new(&x[0])?.log_partition()),
        lacks: &[],
    };
    vec![few, many, few_best, many_best, ctc, spans, arcs]
}

fn multipliers() -> Vec<Family> {
    fn layer(x: Vec<Tensor>, multiplier: Multiplier) -> Result<Call> {
        timed(move || linear(&x[0], &x[1], None, &multiplier))
    }
    let truncated = Family {
        name: "truncated multiplier",
        sizes: [
            &[256, 1024, 512],
            &[253, 1021, 515],
            &[32, 1024, 1024],
            &[8192, 128, 32],
            &[64, 256, 128],
        ],
        inputs: |s| vec![vec![s[0], s[1]], vec![s[2], s[1]]],
        work: |s| s.iter().product(),
        call: |_, x| layer(x, Multiplier::truncated(8, 6)?),
        // Their gradients are real products.
        lacks: &["f64", "f16", "masked", "gradients"],
    };
    let mitchell = Family {
        name: "Mitchell's multiplier",
        call: |_, x| layer(x, Multiplier::mitchell(24)?),
        ..truncated
    };
    let table = Family {
        name: "table multiplier",
        call: |_, x| layer(x, Multiplier::from_fn(8, |x, w| x + w - 1.0)?),
        ..truncated
    };
    let circuit = Family {
        name: "8-bit multiplier",
        call: |_, x| {
            let circuit = Table8::unsigned(|x, w| (u16::from(x) * u16::from(w)) & !63);
            layer(x, Multiplier::quantised(&circuit, Quantiser::DYNAMIC, Quantiser::DYNAMIC)?)
        },
        ..truncated
    };
    vec![truncated, mitchell, table, circuit]
}

fn layers() -> Vec<Family> {
    // The batch, the channels in and out, the height and the width.
    let conv = Family {
        name: "transposed convolution",
        sizes: [
            &[16, 256, 128, 8, 8],
            &[15, 251, 131, 9, 7],
            &[4, 256, 128, 2, 128],
            &[1, 64, 32, 128, 128],
            &[1, 256, 128, 8, 8],
        ],
        inputs: |s| vec![vec![s[0], s[1], s[3], s[4]], vec![s[1], s[2], 4, 4]],
        work: |s| s.iter().product(),
        call: |_, x| {
            let layer = ConvTranspose2d::new().stride(2).padding(1).layer(x[1].clone(), None)?;
            let layer = if x[1].is_tracked() { layer } else { layer.prepare()? };
            timed(move || layer.apply(&x[0]))
        },
        lacks: &["masked"],
    };
    let to_rgb = Family {
        name: "convolution to 3 channels",
        sizes: [
            &[16, 64, 3, 32, 32],
            &[15, 61, 3, 33, 31],
            &[16, 64, 3, 128, 8],
            &[1, 64, 3, 256, 256],
            &[1, 64, 3, 32, 32],
        ],
        ..conv
    };
    let depthwise = Family {
        name: "depthwise convolution",
        sizes: [
            &[4, 64, 1, 64, 64],
            &[3, 67, 1, 65, 63],
            &[4, 64, 1, 256, 16],
            &[1, 16, 1, 512, 512],
            &[1, 32, 1, 32, 32],
        ],
        call: |s, x| {
            let options = ConvTranspose2d::new().stride(2).padding(1).groups(s[1]);
            timed(move || options.apply(&x[0], &x[1]))
        },
        ..conv
    };

    fn recurrent(cell: Cell, x: Vec<Tensor>) -> Result<Call> {
        // Scaled as fresh weights are, so that the gates do not saturate.
        let scaled = |weight: &Tensor| weight / (weight.shape()[0] as f64).sqrt();
        let layer = Layer::keras(cell, &scaled(&x[1])?, &scaled(&x[2])?, None)?;
        let layer = if x[1].is_tracked() { layer } else { layer.prepare()? };
        timed(move || Ok(layer.apply(&x[0], &LayerOptions::new().return_sequences(true))?.outputs))
    }
    let lstm = Family {
        name: "LSTM",
        sizes: [&[32, 64, 256], &[31, 63, 251], &[512, 32, 48], &[8, 32, 1024], &[2, 256, 256]],
        inputs: |s| vec![s.to_vec(), vec![s[2], 4 * s[2]], vec![s[2], 4 * s[2]]],
        work: |s| s[0] * s[1] * s[2] * s[2],
        call: |_, x| recurrent(Cell::LSTM, x),
        lacks: &["masked"],
    };
    let gru = Family {
        name: "GRU",
        inputs: |s| vec![s.to_vec(), vec![s[2], 3 * s[2]], vec![s[2], 3 * s[2]]],
        call: |_, x| recurrent(Cell::GRU, x),
        ..lstm
    };
    vec![conv, to_rgb, depthwise, lstm, gru]
}

fn loops() -> Vec<Family> {
    let linear = Family {
        name: "linear scan",
        sizes: [&[10_000, 16], &[9973, 17], &[20_000, 8], &[1000, 1024], &[1000, 16]],
        inputs: |s| vec![vec![s[1]], s.to_vec(), s.to_vec()],
        work: |s| s[0] * s[1],
        call: |_, x| {
            let step = |h: Tensor, (p, q): (Tensor, Tensor)| {
                ((p.tanh()? * h)? + q).map(|h| (h.clone(), h))
            };
            timed(move || Ok(scan(x[0].clone(), &(x[1].clone(), x[2].clone()), step)?.1))
        },
        lacks: &["masked"],
    };
    let dense = Family {
        name: "dense map",
        sizes: [&[2048, 4, 64], &[2039, 3, 67], &[8192, 1, 64], &[64, 512, 64], &[128, 4, 64]],
        inputs: |s| vec![s.to_vec(), vec![s[2], s[2]], vec![s[2]]],
        work: |s| s[0] * s[1] * s[2] * s[2],
        call: |_, x| timed(move || map(&x[0], |row| (row.matmul(&x[1])? + &x[2])?.tanh())),
        lacks: &["masked"],
    };
    vec![linear, dense]
}
