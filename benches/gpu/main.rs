//! Times operators on `cuda:0` by device events, and prints a line of `name,milliseconds` for each.
//! The `real` rows are cuBLAS's SGEMM, and `benches/peers/gpu.py` times PyTorch on the same jobs.
//!
//! With `--quick` every job is tiny, which shows only that it runs.

use std::process::ExitCode;

use dioid::approx::{Multiplier, Quantiser, Table8, linear};
use dioid::banded::{self, Banded};
use dioid::checkpoint::Strategy;
use dioid::conv::{Conv2d, ConvTranspose2d};
use dioid::flow::scan;
use dioid::optim::{AdamW, Sgd, clip_by_norm_queued};
use dioid::rnn::{Cell, Layer, LayerOptions};
use dioid::semiring::{Semiring, matmul};
use dioid::structured::{Ctc, Distribution, Dtw, LinearChain, Reduction, Transducer};
use dioid::{DType, Device, Key, Result, Tensor, Tree, vjp_detached};

struct Bench {
    device: Device,
    quick: bool,
}

impl Bench {
    fn size(&self, full: usize) -> usize {
        if self.quick { full.min(3) } else { full }
    }

    fn time(
        &self,
        name: &str,
        shapes: &[&[usize]],
        f: impl Fn(&[Tensor]) -> Result<Tensor>,
    ) -> Result<()> {
        self.time_from(&self.device, name, shapes, &f)
    }

    /// Times the forward pass, and both. The inputs are at `home`.
    fn time_from(
        &self,
        home: &Device,
        name: &str,
        shapes: &[&[usize]],
        f: &dyn Fn(&[Tensor]) -> Result<Tensor>,
    ) -> Result<()> {
        let key = Key::new(0).to_device(home)?;
        let input =
            |(shape, index): (&&[usize], i64)| key.fold_in(index)?.normal(shape, DType::F32);
        let inputs = shapes.iter().zip(0..).map(input).collect::<Result<Vec<_>>>()?;
        let (y, tracked) = (f(&inputs)?.to_stand_in(), inputs.tracked());
        let cotangent = key.normal(y.shape(), y.dtype())?;
        self.time_call(name, &|| f(&inputs).map(drop))?;
        self.time_call(&format!("{name}-grad"), &|| {
            vjp_detached(&f(&tracked)?, &cotangent, &tracked).map(drop)
        })
    }

    /// Prints the fastest of ten runs, after one that loads the kernels.
    fn time_call(&self, name: &str, call: &dyn Fn() -> Result<()>) -> Result<()> {
        call()?;
        let (gpu, runs) =
            (dioid_tensor::cuda::gpu(&self.device)?, 0..if self.quick { 1 } else { 10 });
        let fastest = runs
            .map(|_| gpu.time(call))
            .try_fold(f64::INFINITY, |best, run| run.map(|run| run.min(best)))?;
        println!("{name},{:.4}", 1e3 * fastest);
        Ok(())
    }

    fn run(&self) -> Result<()> {
        println!("job,milliseconds on {}", dioid_tensor::cuda::gpu(&self.device)?.name());
        let families = [
            Self::products,
            Self::budgets,
            Self::bands,
            Self::convolutions,
            Self::multipliers,
            Self::basics,
            Self::indices,
            Self::optimisers,
            Self::layers,
            Self::models,
            Self::losses,
        ];
        families.into_iter().try_for_each(|family| family(self))
    }

    fn products(&self) -> Result<()> {
        let size = |full| self.size(full);
        for (batch, side) in [(1, 2048), (16, 256), (4096, 17)] {
            let shape = [size(batch), size(side), size(side)];
            for semiring in &[Semiring::REAL, Semiring::LOG, Semiring::MAX_PLUS, Semiring::ENTROPY]
            {
                let lifted = [semiring.components().as_slice(), &shape].concat();
                self.time(&format!("{semiring}-{batch}x{side}"), &[&lifted, &lifted], |x| {
                    matmul(&x[0], &x[1], semiring)
                })?;
            }
        }
        Ok(())
    }

    fn budgets(&self) -> Result<()> {
        let (shape, budget) = ([self.size(8192); 2], self.size(256 << 20));
        for (name, home, strategy) in [
            ("direct", &self.device, Strategy::DIRECT),
            ("shard", &self.device, Strategy::shard(budget)?),
            ("offload", &Device::CPU, Strategy::offload(budget, &self.device)?),
        ] {
            let log = strategy.wrap(&Semiring::LOG);
            self.time_from(home, &format!("log-8192-{name}"), &[&shape, &shape], &|x| {
                matmul(&x[0], &x[1], &log)
            })?;
        }
        Ok(())
    }

    fn bands(&self) -> Result<()> {
        let [batch, n, side, vectors] = [16, 16384, 16, 64].map(|full| self.size(full));
        let band = |data: &Tensor| Banded::new(data.clone(), side as isize, side as isize);
        let (stored, dense) = ([batch, n, 2 * side + 1], [batch, vectors, n]);
        for semiring in &[Semiring::REAL, Semiring::LOG, Semiring::MAX_PLUS] {
            self.time(&format!("banded-{semiring}"), &[&stored, &stored], |x| {
                Ok(banded::matmul(&band(&x[0])?, &band(&x[1])?, semiring)?.data().clone())
            })?;
            self.time(&format!("banded-dense-{semiring}"), &[&dense, &stored], |x| {
                banded::dense_matmul(&x[0], &band(&x[1])?, semiring)
            })?;
        }
        Ok(())
    }

    fn convolutions(&self) -> Result<()> {
        let size = |full| self.size(full);
        for (name, channels, outputs, side, groups) in
            [("dcgan", 256, 128, 8, 1), ("to-rgb", 64, 3, 32, 1), ("depthwise", 64, 1, 64, 64)]
        {
            let shapes = [
                &[size(128), size(channels), size(side), size(side)][..],
                &[size(channels), size(outputs), 4, 4],
            ];
            let options = ConvTranspose2d::new().stride(2).padding(1).groups(size(groups));
            self.time(&format!("conv-{name}"), &shapes, |x| options.apply(&x[0], &x[1]))?;
        }
        let shapes = [[128, 64, 56, 56], [64, 1, 3, 3]].map(|shape| shape.map(size));
        let options = Conv2d::new().padding(1).groups(size(64));
        self.time("conv-separable", &[&shapes[0], &shapes[1]], |x| options.apply(&x[0], &x[1]))
    }

    fn multipliers(&self) -> Result<()> {
        let (shape, circuit) =
            ([self.size(2048); 2], Table8::signed(|x, w| (i16::from(x) * i16::from(w)) & !15));
        for (name, multiplier) in [
            ("truncated", Multiplier::truncated(8, 6)?),
            ("mitchell", Multiplier::mitchell(8)?),
            ("table", Multiplier::from_fn(8, |x, w| x + w - 1.0)?),
            ("circuit", Multiplier::quantised(&circuit, Quantiser::DYNAMIC, Quantiser::DYNAMIC)?),
        ] {
            self.time(&format!("approx-{name}"), &[&shape, &shape], |x| {
                linear(&x[0], &x[1], None, &multiplier)
            })?;
        }
        Ok(())
    }

    fn indices(&self) -> Result<()> {
        let key = Key::new(1).to_device(&self.device)?;
        for (name, sizes) in [("embedding", [50_000, 512, 32_768]), ("few-rows", [8, 1, 1 << 22])] {
            let [rows, width, count] = sizes.map(|full| self.size(full));
            let indices = key.integers([count], 0..rows as i64)?;
            self.time(name, &[&[rows, width]], |x| x[0].take(0, &indices))?;
        }
        self.time_call("permutation", &|| key.permutation(self.size(1 << 20)).map(drop))
    }

    fn optimisers(&self) -> Result<()> {
        let keys = Key::new(2).to_device(&self.device)?.split(2 * self.size(32))?;
        let leaves = keys.normal([self.size(1024); 2], DType::F32)?.unbind(0)?;
        let (p, g) = leaves.split_at(leaves.len() / 2);
        let (p, g) = (p.to_vec(), g.to_vec());
        for (name, optimiser) in
            [("adamw", AdamW::new().init(&p)), ("sgd", Sgd::new().momentum(0.9).init(&p))]
        {
            let optimiser = std::cell::RefCell::new(optimiser?);
            self.time_call(name, &|| optimiser.borrow_mut().step(&p, &g).map(drop))?;
        }
        self.time_call("clip", &|| clip_by_norm_queued(&g, 1.0).map(drop))
    }

    fn layers(&self) -> Result<()> {
        let [steps, rows, units] = [128, 64, 512].map(|full| self.size(full));
        let options = LayerOptions::new().time_major(true).return_sequences(true);
        for (name, cell, gates) in [("lstm", Cell::LSTM, 4), ("gru", Cell::GRU, 3)] {
            let kernel = [gates * units, units];
            self.time(name, &[&[steps, rows, units], &kernel, &kernel], |x| {
                Ok(Layer::torch(cell, &x[1], &x[2], None)?.apply(&x[0], &options)?.outputs)
            })?;
            self.time(&format!("{name}-bf16"), &[&[steps, rows, units], &kernel, &kernel], |x| {
                let x = x.to_vec().map_leaves(|leaf| leaf.to_dtype(DType::BF16))?;
                Ok(Layer::torch(cell, &x[1], &x[2], None)?.apply(&x[0], &options)?.outputs)
            })?;
        }
        Ok(())
    }

    fn models(&self) -> Result<()> {
        for (rows, tags) in [(256, 17), (64, 256)] {
            let [batch, steps, size] = [rows, 128, tags].map(|full| self.size(full));
            let shapes = [&[batch, steps, size][..], &[size, size]];
            self.time(&format!("chain-{tags}"), &shapes, |x| {
                LinearChain::new(&x[0], &x[1])?.log_partition()
            })?;
            self.time(&format!("viterbi-{tags}"), &shapes, |x| {
                Ok(LinearChain::new(&x[0], &x[1])?.best()?.score)
            })?;
        }
        let [frames, rows, symbols, len] = [400, 64, 32, 80].map(|full| self.size(full));
        let targets = (0..rows * len).map(|at| (1 + at % (symbols - 1)) as i64).collect();
        let counts = |count: usize| Tensor::full([rows], count as i64);
        let [targets, counts, lengths] =
            [Tensor::from_vec(targets, [rows, len])?, counts(frames)?, counts(len)?]
                .to_device(&self.device)?;
        self.time("ctc", &[&[frames, rows, symbols]], |x| {
            Ctc::new(&x[0], &targets, &counts, &lengths)?.loss(Reduction::Sum)
        })
    }

    fn losses(&self) -> Result<()> {
        // From 1 to below `symbols`, in turn.
        let cycle = |shape: [usize; 2], symbols: usize| {
            let all = (0..shape[0] * shape[1]).map(|at| (1 + at % (symbols - 1)) as i64);
            Tensor::from_vec(all.collect(), shape)?.to_device(&self.device)
        };
        let [rows, steps, tags] = [256, 128, 17].map(|full| self.size(full));
        let gold = cycle([rows, steps], tags)?;
        self.time("crf", &[&[rows, steps, tags], &[tags, tags]], |x| {
            LinearChain::new(&x[0], &x[1])?.log_prob(&gold)
        })?;
        let [rows, frames, len, symbols] = [16, 200, 50, 1024].map(|full| self.size(full));
        let targets = cycle([rows, len], symbols)?;
        self.time("rnnt", &[&[rows, frames, len + 1, symbols]], |x| {
            Transducer::from_logits(&x[0], &targets)?.loss(Reduction::Sum)
        })?;
        let series = [128, 256, 8].map(|full| self.size(full));
        self.time("soft-dtw", &[&series, &series], |x| {
            Dtw::from_series(&x[0], &x[1], 1.0)?.log_partition()
        })
    }

    fn basics(&self) -> Result<()> {
        let size = |full| self.size(full);
        let large = [size(8192), size(4096)];
        self.time("add", &[&large, &large], |x| &x[0] + &x[1])?;
        self.time("cast", &[&large], |x| x[0].to_dtype(DType::BF16))?;
        self.time("sum", &[&large], |x| x[0].sum(-1))?;
        self.time("softmax", &[&large], |x| x[0].softmax(-1))?;
        self.time("log_softmax", &[&[size(2048), size(32_000)]], |x| x[0].log_softmax(-1))?;
        let [steps, rows, width] = [256, 64, 512].map(size);
        self.time("scan", &[&[steps, rows, width], &[width, width]], |x| {
            Ok(scan(x[0].index(0, 0)?, &x[0], |h, own| Ok(((own + h.matmul(&x[1]))?.tanh()?, ())))?
                .0)
        })
    }
}

fn main() -> ExitCode {
    let quick = std::env::args().any(|argument| argument == "--quick");
    let Err(error) = Device::cuda(0).and_then(|device| Bench { device, quick }.run()) else {
        return ExitCode::SUCCESS;
    };
    eprintln!("error: {error}");
    ExitCode::FAILURE
}
