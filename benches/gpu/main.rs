//! Times operators on `cuda:0` by device events, and prints a line of `name,milliseconds` for each.
//! The `real` rows are cuBLAS's SGEMM, and `benches/peers/gpu.py` times PyTorch on the same jobs.
//!
//! With `--quick` every job is tiny, which shows only that it runs.

use std::process::ExitCode;

use dioid::conv::ConvTranspose2d;
use dioid::flow::scan;
use dioid::semiring::{Semiring, matmul};
use dioid::{DType, Device, Key, Result, Tensor, Tree, vjp};

struct Bench {
    device: Device,
    quick: bool,
}

impl Bench {
    /// Prints the fastest of ten runs of each pass, after one that loads the kernels.
    fn time(
        &self,
        name: &str,
        shapes: &[&[usize]],
        f: impl Fn(&[Tensor]) -> Result<Tensor>,
    ) -> Result<()> {
        let (gpu, key) =
            (dioid_tensor::cuda::gpu(&self.device)?, Key::new(0).to_device(&self.device)?);
        let input =
            |(shape, index): (&&[usize], i64)| key.fold_in(index)?.normal(shape, DType::F32);
        let inputs = shapes.iter().zip(0..).map(input).collect::<Result<Vec<_>>>()?;
        let (cotangent, tracked) = (key.normal(f(&inputs)?.shape(), DType::F32)?, inputs.tracked());
        let passes: [&dyn Fn() -> Result<()>; 2] =
            [&|| f(&inputs).map(drop), &|| vjp(&f(&tracked)?, &cotangent, &tracked).map(drop)];
        for (pass, suffix) in passes.into_iter().zip(["", "-grad"]) {
            pass()?;
            let runs = 0..if self.quick { 1 } else { 10 };
            let fastest = runs
                .map(|_| gpu.time(pass))
                .try_fold(f64::INFINITY, |best, run| run.map(|run| run.min(best)))?;
            println!("{name}{suffix},{:.4}", 1e3 * fastest);
        }
        Ok(())
    }

    fn run(&self) -> Result<()> {
        println!("job,milliseconds on {}", dioid_tensor::cuda::gpu(&self.device)?.name());
        let size = |full: usize| if self.quick { full.min(3) } else { full };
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
        let large = [size(8192), size(4096)];
        self.time("add", &[&large, &large], |x| &x[0] + &x[1])?;
        self.time("softmax", &[&large], |x| x[0].softmax(-1))?;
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
