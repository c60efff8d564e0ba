//! Running a function so that its outputs land in the caller's memory.

use dioid_tensor::internal::{Record, apply_into};
use dioid_tensor::{Destination, Result, Tensor, Tree, bail, borrowing};

use crate::function::Function;
use crate::records::{output, viewed};

const OP: &str = "run_into";

impl<X: Tree, Y: Tree> Function<X, Y> {
    /// As [`run`](Self::run), with one destination for each leaf of the output. No gradient passes.
    ///
    /// The operation that makes an output writes it there, if they are on one device. An output that is an
    /// input, or a view in another order, is copied.
    ///
    /// ```
    /// use dioid_graph::{Destination, Tensor, trace};
    ///
    /// let (x, mut squares) = (Tensor::arange(3)?, [0i64; 3]);
    /// trace(&x, |x| &x * &x)?.run_into(&x, vec![Destination::new(&mut squares)])?;
    /// assert_eq!(squares, [0, 1, 4]);
    /// # Ok::<(), dioid_graph::Error>(())
    /// ```
    ///
    /// # Errors
    /// As `run`; if the destinations differ from the outputs in number, dtype or size; and if an input is
    /// a stand-in or belongs to a loop's body. The destinations may then be partly written.
    pub fn run_into(&self, inputs: &X, destinations: Vec<Destination<'_>>) -> Result<()> {
        self.check_inputs(OP, inputs)?;
        replay_into(&self.record, &inputs.leaves(), destinations)
    }
}

fn replay_into(record: &Record, inputs: &[Tensor], given: Vec<Destination<'_>>) -> Result<()> {
    let (results, count) = (&record.results, given.len());
    if results.len() != count {
        bail!(Structure, OP, "there are {} outputs, but {count} destinations", results.len());
    }
    for (index, (destination, &value)) in given.iter().zip(results).enumerate() {
        destination.check(OP, format_args!("output {index}"), &record.values[value])?;
    }
    let mut read = inputs.iter().chain(record.captures.iter().map(|(_, capture)| capture));
    if read.any(|x| x.is_stand_in() || x.is_recorded()) {
        bail!(NoData, OP, "an input or a constant is a stand-in, or belongs to a loop's body");
    }

    let origins = origins(record);
    // A destination is taken from here once it is written.
    let mut open: Vec<_> = given.into_iter().map(Some).collect();
    borrowing(|scope| {
        let outputs = record.replay_with(OP, inputs, &mut |step, inputs, with_residuals| {
            let owners: Vec<_> =
                step.made().map(|value| origins.iter().position(|&own| own == value)).collect();
            let mut own: Vec<_> = owners.iter().map(|&owner| open[owner?].take()).collect();
            let made = apply_into(&*step.op, inputs, with_residuals, &mut own, scope)?;
            for (owner, unused) in owners.into_iter().zip(own) {
                owner.into_iter().zip(unused).for_each(|(owner, room)| open[owner] = Some(room));
            }
            Ok(made)
        })?;
        let mut rest = outputs.iter().zip(open).filter_map(|(y, room)| Some((y, room?)));
        rest.try_for_each(|(y, room)| y.write_to(room))
    })
}

/// For each result, the earliest value that has the same elements in the same order.
fn origins(record: &Record) -> Vec<usize> {
    let mut origins = record.results.clone();
    for step in record.steps.iter().rev() {
        let Some(view) = viewed(record, step) else { continue };
        let (source, len) = (step.inputs[0], output(record, step).len());
        if view.range() == Some(0..len) && record.values[source].len() == len {
            origins
                .iter_mut()
                .filter(|own| **own == step.outputs.start)
                .for_each(|own| *own = source);
        }
    }
    origins
}
