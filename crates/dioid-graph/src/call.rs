//! A record as one operation, which keeps only its inputs and recomputes the rest.

use dioid_tensor::internal::{Buffer, Record};
use dioid_tensor::op::{BackwardContext, ForwardContext, SaveContext, ShapeContext};
use dioid_tensor::{Op, Result, Tensor};

use crate::pullback::{Paths, chosen, pull};
use crate::records::{borrowed, close, like, record};

pub struct Call {
    pub name: &'static str,
    /// It has no captures.
    pub body: Record,
}

impl Op for Call {
    fn name(&self) -> &str {
        self.name
    }

    fn shapes(&self, cx: &mut ShapeContext<'_>) -> Result<()> {
        like(&self.body, &self.body.results)
            .try_for_each(|result| cx.output(result.shape(), result.dtype()))
    }

    fn evaluate(&self, inputs: &[&Tensor], _: bool) -> Result<Option<Vec<Tensor>>> {
        let inputs: Vec<_> = inputs.iter().map(|input| input.bare()).collect();
        self.body.replay(self.name, &inputs).map(Some)
    }

    /// The planner inlines calls and all else evaluates them, so copying here costs nobody.
    fn forward(&self, cx: &mut ForwardContext<'_>) -> Result<()> {
        let inputs = cx.all_inputs().iter().map(|input| {
            let mut buffer = Buffer::zeroed(input.dtype(), input.layout().len())?;
            input.copy_to(buffer.slice_mut())?;
            Tensor::from_buffer(buffer, input.shape())
        });
        let results = self.body.replay(self.name, &inputs.collect::<Result<Vec<_>>>()?)?;
        results
            .iter()
            .zip(cx.all_outputs())
            .try_for_each(|(result, out)| result.as_input().copy_to(out))
    }

    fn save(&self, cx: &mut SaveContext<'_>) {
        cx.keep_inputs();
    }

    /// The gradient is a call too, so that tracking it keeps nothing that it computes either.
    fn backward(&self, cx: &mut BackwardContext<'_>) -> Result<()> {
        let (mut inputs, cotangents) = (cx.all_inputs()?, cx.cotangents());
        let count = inputs.len();
        let wanted: Vec<_> = (0..count).map(|input| cx.wants(input)).collect();
        let paths = Paths::new(
            &self.body,
            &wanted,
            &cotangents.iter().map(Option::is_some).collect::<Vec<_>>(),
        );
        let targets = chosen(count, |input| paths.reaches(input));
        for input in chosen(count, |input| wanted[input] && !paths.reaches(input)) {
            cx.set_gradient(input, inputs[input].zeros_like())?;
        }
        let seeded =
            chosen(cotangents.len(), |output| cotangents[output].is_some() && paths.moves(output));
        inputs.extend(seeded.iter().filter_map(|&output| cotangents[output].clone()));

        let mut body = record(&inputs, |arguments| {
            let (arguments, cotangents) = arguments.split_at(count);
            pull(
                &self.body,
                arguments,
                &targets,
                seeded.iter().copied().zip(cotangents.iter().cloned()),
            )
        })?;
        inputs.extend(close(&mut body).iter().map(Tensor::bare));
        let gradients = Tensor::apply_many(Self { name: "recompute", body }, &borrowed(&inputs))?;
        targets
            .into_iter()
            .zip(gradients)
            .try_for_each(|(input, gradient)| cx.set_gradient(input, gradient))
    }

    fn body(&self) -> Option<&Record> {
        Some(&self.body)
    }
}
