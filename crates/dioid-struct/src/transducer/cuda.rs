//! A transducer's picks of its logits on a CUDA device, by the kernels of `kernels/transducer.cu`.

use dioid_tensor::cuda::{
    self, Arguments, Context, CudaOp, Grid, Module, address, address_or_null, arguments, module,
};
use dioid_tensor::{Result, Tensor};

use super::logits::{Gradient, Picked};
use super::picks::Pick;
use crate::backend::cuda::{Marks, Symbols};
use crate::backend::product;

const TRANSDUCER: Module = module!("transducer");

/// The lattice refuses faulty lengths.
impl CudaOp for Pick {
    fn forward(&self, cx: &mut Context<'_>) -> Result<()> {
        let ([targets, lengths], out) = (cx.inputs()?.map(cuda::dense), cx.output(0)?);
        let (values, lengths, mut marks) = (targets?, lengths?, Marks::default());
        let [rows, longest] = values.dims()?;
        let inputs = arguments![
            address(&values)?,
            address(&lengths)?,
            rows,
            longest,
            self.symbols,
            self.blank
        ];
        let targets = Symbols {
            name: "targets",
            values,
            alphabet: ("V", self.symbols),
            blank: Some(self.blank),
        };
        targets.mark(&mut marks, "");
        marks.check(cx, out.device(), |marks| {
            let (grid, arguments) =
                (Grid::over(out.len() / 2), inputs.then(arguments![address(&out)?, marks]));
            cuda::launch_named(&TRANSDUCER, "picks", out.device(), grid, arguments)
        })
    }
}

/// Launches a warp for each line of the logits. The next two inputs are the kernel's next arguments, before the `outputs`.
fn launch(
    family: &str,
    [logits, symbols, first, second]: [&Tensor; 4],
    outputs: Arguments,
) -> Result<()> {
    let (logits, symbols) = (cuda::resident(logits)?, cuda::dense(symbols)?);
    let (first, second, sizes) = (cuda::dense(first)?, cuda::dense(second)?, logits.dims::<4>()?);
    let lines = arguments![cuda::view(&logits)?, sizes, address(&symbols)?].into_struct();
    let arguments = lines.then(arguments![address(&first)?, address(&second)?]).then(outputs);
    cuda::launch(
        &TRANSDUCER,
        family,
        &logits,
        Grid::over(product(&sizes[..3]).saturating_mul(32)),
        arguments,
    )
}

impl CudaOp for Picked {
    fn forward(&self, cx: &mut Context<'_>) -> Result<()> {
        let kept = (cx.declared().len() > 1).then(|| cx.output(1)).transpose()?;
        launch(
            "normalise",
            cx.inputs()?,
            arguments![address(&cx.output(0)?)?, address_or_null(kept.as_ref())?],
        )
    }
}

impl CudaOp for Gradient {
    fn forward(&self, cx: &mut Context<'_>) -> Result<()> {
        launch("differentiate", cx.inputs()?, arguments![address(&cx.output(0)?)?])
    }
}
