//! The table of operators, devices and dtypes in `docs/cuda.md`, against what runs.

use dioid::approx::{self, Multiplier, Table8};
use dioid::banded::{self, Banded};
use dioid::checkpoint::{Schedule, Strategy, chain, checkpoint};
use dioid::conv::{Conv2d, ConvTranspose2d};
use dioid::optim::AdamW;
use dioid::rnn::{Cell, Layer, LayerOptions};
use dioid::semiring::{Algebra, Semiring, einsum, matmul};
use dioid::structured::{
    AffineAlignment, Alignment, BinaryTree, Ctc, DependencyTree, Distribution, Dtw, LinearChain,
    MonotonicAlignment, Pcfg, Reduction, SemiMarkov, SpanningTree, Transducer, gaussian,
};
use dioid::{DType, Device, ErrorKind, Key, Result, Tensor, flow, grad_detached};
use testkit::DTYPES;

use crate::each_device;

const PAGE: &str = include_str!("../../../../../docs/cuda.md");

/// Makes tensors of ones.
struct Ones<'a>(&'a Device, DType);

impl Ones<'_> {
    fn of(&self, shape: &[usize]) -> Result<Tensor> {
        Ok(Tensor::ones(shape, self.1)?.to_device(self.0)?.tracked())
    }

    fn integers(&self, shape: &[usize]) -> Result<Tensor> {
        Ones(self.0, DType::I64).of(shape)
    }
}

/// Max-plus once more, without gradients.
struct CustomMaxPlus;

impl Algebra for CustomMaxPlus {
    type Value = i64;

    fn zero(&self) -> i64 {
        i64::MIN
    }

    fn one(&self) -> i64 {
        0
    }

    fn add(&self, a: i64, b: i64) -> i64 {
        a.max(b)
    }

    fn is_commutative(&self) -> bool {
        true
    }

    fn mul(&self, a: i64, b: i64) -> i64 {
        a.saturating_add(b)
    }
}

/// The calls that a row of the table stands for, each with its gradient if it has one.
fn calls(row: &str, ones: &Ones<'_>) -> Result<Vec<Result<Tensor>>> {
    let (x, cube, key) = (ones.of(&[2, 2])?, ones.of(&[1, 2, 2])?, Key::new(0));
    let images = ones.of(&[1, 1, 2, 2])?;
    let products = |semirings: &[Semiring]| {
        let lifted =
            |semiring: &Semiring| x.broadcast_to([semiring.components().unwrap_or(1), 2, 2]);
        let both = |own| {
            let square = matmul(&lifted(own)?, &lifted(own)?, own)?;
            let square = if own.components().is_some() { square } else { square.squeeze(0)? };
            einsum("ij,jk,kk,i->i", &[&square, &square, &square, &square.index(-1, 0)?], own)
        };
        semirings.iter().map(both).collect::<Vec<_>>()
    };
    let chains = || LinearChain::new(&cube, &x);
    let ctc = || {
        Ctc::new(
            &cube.transpose(0, 1)?,
            &ones.integers(&[1, 1])?,
            &ones.integers(&[1])?,
            &ones.integers(&[1])?,
        )
    };
    let common = |model: Result<&dyn Distribution, _>| match model {
        Ok(model) => vec![
            model.log_partition(),
            model.marginals().map(|marginals| marginals.detach()),
            model.best().map(|best| best.score),
            model.best().and_then(|best| model.log_prob(&best.indices)),
            model.best().and_then(|best| model.indicator(&best.indices)),
        ],
        Err(error) => vec![Err(dioid::Error::clone(error))],
    };
    let results = match row {
        "views, casts, comparisons, indexing" => vec![
            x.transpose(0, 1)?.contiguous(),
            x.to_dtype(DType::F64),
            x.eq(&x),
            x.take(0, &ones.integers(&[3])?),
        ],
        "`matmul`, softmax and the other float functions" => {
            vec![x.matmul(&x), x.softmax(0), x.tanh()]
        }
        "`map`, the scans, the recurrent loop" => vec![
            flow::map(&x, |row| row.flip(0)),
            flow::scan(x.index(0, 0)?, &x, |h, row| Ok((row, h))).map(|(_, all)| all),
            flow::Recurrent::new()
                .run(&cube, x.slice(0, ..1)?, |row, h| Ok((h, row)))
                .map(|y| y.outputs),
        ],
        "real and log products" => products(&[Semiring::REAL, Semiring::LOG]),
        "max-plus and min-plus" => products(&[Semiring::MAX_PLUS, Semiring::MIN_PLUS]),
        "max-times, max-min, k-best, sampling" => products(&[
            Semiring::MAX_TIMES,
            Semiring::MAX_MIN,
            Semiring::kmax(2)?,
            Semiring::sampled(&key)?,
        ]),
        "boolean" => products(&[Semiring::BOOLEAN]),
        "entropy, cross-entropy and KL products" => {
            products(&[Semiring::ENTROPY, Semiring::CROSS_ENTROPY, Semiring::KL])
        }
        "your own semiring, here one on i64" => products(&[Semiring::custom(CustomMaxPlus)]),
        "banded matrices" => {
            let band = Banded::new(x.clone(), 1, 0);
            let square =
                |ring| banded::matmul(&band.clone()?, &band.clone()?, ring)?.to_dense(ring);
            [Semiring::REAL, Semiring::LOG, Semiring::MAX_PLUS, Semiring::MIN_PLUS]
                .iter()
                .map(square)
                .collect()
        }
        "strategies, schedules, `checkpoint`" => {
            let strategies =
                [Strategy::CHECKPOINT, Strategy::shard(1)?].map(|own| own.wrap(&Semiring::LOG));
            let others = [
                chain(&cube, Some(&x), &Semiring::LOG, Schedule::every(1)?),
                checkpoint(&x, |x| x.tanh()),
            ];
            products(&strategies).into_iter().chain(others).collect()
        }
        "convolution" => vec![
            Conv2d::new().apply(&images, &images),
            ConvTranspose2d::new().apply(&images, &images),
        ],
        "approximate multipliers" => {
            let multiplier = Multiplier::mitchell(8)?;
            let convolved = approx::conv2d(&images, &images, None, &Conv2d::new(), &multiplier);
            vec![
                approx::multiply(&x, &x, &multiplier),
                approx::linear(&x, &x, None, &multiplier),
                convolved,
            ]
        }
        "`matmul8`" => {
            let table = Table8::unsigned(|_, _| 1);
            vec![approx::matmul8(
                &x,
                &x,
                &if ones.1 == DType::I8 { table.to_signed() } else { table },
            )]
        }
        "LSTM and GRU" => [(Cell::LSTM, 8), (Cell::GRU, 6)]
            .map(|(cell, width)| {
                let kernel = ones.of(&[2, width])?;
                Ok(Layer::keras(cell, &kernel, &kernel, None)?
                    .apply(&cube, &LayerOptions::new())?
                    .h)
            })
            .into(),
        "chains, CTC and lattices, in every form" => {
            let (gap, symbol) = (ones.of(&[])?, ones.integers(&[1, 1])?);
            let packed = || LinearChain::from_packed(&x, &x, &ones.integers(&[2])?);
            let others = vec![
                chains().and_then(|chain| chain.edge_marginals()),
                chains().and_then(|chain| chain.entropy()),
                chains().and_then(|chain| chain.cross_entropy(&chain)),
                chains().and_then(|chain| chain.kl(&chain)),
                chains().and_then(|chain| chain.mask(&ones.integers(&[1, 2])?)?.log_partition()),
                packed().and_then(|chain| chain.log_partition()),
                LinearChain::new(&cube, &cube).and_then(|chain| chain.log_partition()),
                ctc().and_then(|ctc| ctc.loss(Reduction::Sum)),
                ctc().and_then(|ctc| Ok(ctc.spans(&ctc.best()?.indices)?.first)),
                Transducer::from_logits(&images, &symbol).and_then(|own| own.loss(Reduction::Sum)),
            ];
            [
                common(chains().as_ref().map(|own| own as _)),
                common(ctc().as_ref().map(|own| own as _)),
                common(Dtw::from_series(&cube, &cube, 1.0).as_ref().map(|own| own as _)),
                common(MonotonicAlignment::new(&cube).as_ref().map(|own| own as _)),
                common(AffineAlignment::new(&cube, &gap, &gap).as_ref().map(|own| own as _)),
                common(Alignment::new(&cube, &gap, &gap).as_ref().map(|own| own as _)),
                others,
            ]
            .concat()
        }
        "their `sample`, `topk` and schedules" => vec![
            chains().and_then(|chain| chain.sample(&key, 1)),
            chains().and_then(|chain| Ok(chain.topk(2)?.score)),
            chains().and_then(|chain| chain.schedule(Schedule::every(1)?).log_partition()),
            ctc().and_then(|ctc| ctc.sample(&key, 1)),
            Dtw::new(&cube).and_then(|paths| Ok(paths.topk(2)?.score)),
        ],
        "segments, trees, grammars, `Dtw::pairwise`, Gaussian emissions" => [
            vec![
                gaussian::log_density(&x, &x, &x),
                Dtw::pairwise(&cube).and_then(|pairs| pairs.distances()),
            ],
            common(SemiMarkov::new(&images, &x).as_ref().map(|own| own as _)),
            common(BinaryTree::new(&cube.unsqueeze(3)?).as_ref().map(|own| own as _)),
            common(DependencyTree::new(&cube).as_ref().map(|own| own as _)),
            common(SpanningTree::new(&cube).as_ref().map(|own| own as _)),
            common(
                Pcfg::new(&cube, &ones.of(&[1, 3, 3])?, &ones.of(&[1])?)
                    .as_ref()
                    .map(|own| own as _),
            ),
        ]
        .concat(),
        "the optimisers, which leave all but floats unchanged" => {
            vec![AdamW::new().init(&x).and_then(|mut own| Ok(own.step(&x, &x.detach())?.detach()))]
        }
        _ => panic!("the table's row {row:?} has no calls"),
    };
    let with_gradient = |y: Tensor| match y.is_tracked() {
        true => grad_detached(&y.sum_all()?, &[x.clone(), cube.clone(), images.clone()]).map(|_| y),
        false => Ok(y),
    };
    Ok(results.into_iter().map(|result| result.and_then(with_gradient)).collect())
}

fn lists(cell: &str, dtype: DType) -> bool {
    cell.split(", ")
        .any(|word| word == "all" || word == dtype.name() || (word == "floats" && dtype.is_float()))
}

#[test]
fn exactly_what_the_manual_lists_runs() {
    each_device(|device| {
        let rows =
            PAGE.lines().skip_while(|line| !line.starts_with("| Operators | CPU | CUDA |")).skip(2);
        let rows: Vec<Vec<_>> = rows
            .take_while(|line| !line.is_empty())
            .map(|line| line.split('|').map(str::trim).collect())
            .collect();
        assert_eq!(rows.len(), 19);
        for (cells, dtype) in rows.iter().flat_map(|cells| DTYPES.map(|dtype| (cells, dtype))) {
            let (row, is_listed) =
                (cells[1], lists(cells[if device.is_cpu() { 2 } else { 3 }], dtype));
            for (call, result) in calls(row, &Ones(device, dtype)).unwrap().into_iter().enumerate()
            {
                assert_eq!(
                    result.is_ok(),
                    is_listed,
                    "{row}, call {call}, {dtype} on {device}: {result:?}"
                );
                if let (Err(error), true) = (result, lists(cells[2], dtype)) {
                    assert_eq!(error.kind(), ErrorKind::Unsupported, "{error}");
                    assert!(
                        error.to_string().contains(&format!("has no path on {device}")),
                        "{error}"
                    );
                }
            }
        }
    });
}
