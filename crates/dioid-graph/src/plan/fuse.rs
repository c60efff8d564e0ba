//! Joining runs of elementwise operations into one.
//!
//! The steps are taken in order. An elementwise one joins the open run of its shape and dtype, and a run
//! is closed when a step outside it reads one of its values, or when it is full.

use std::collections::HashMap;

use dioid_cpu::pointwise::Place;
use dioid_tensor::internal::{Record, Step};
use dioid_tensor::{Result, Tensor};

use super::assembly::{Assembly, fits, function_of, is_fusable};
use super::elementwise::Fused;
use crate::records::{Values, borrowed, dependents, like, output, rewrite};

/// `graph` with its elementwise operations fused. The arguments from `varying` on are the same in
/// every step; what depends on those alone stays as it is, to be hoisted.
pub fn fuse(graph: &Record, varying: usize) -> Result<Record> {
    let varies = dependents(graph, &|argument| argument < varying);
    let mut readers = vec![0; graph.values.len()];
    let reads = graph.steps.iter().flat_map(|step| &step.inputs).chain(&graph.results);
    reads.for_each(|&value| readers[value] += 1);

    rewrite(graph, |arguments| {
        let mut fuser =
            Fuser { graph, readers, values: Values::new(graph, arguments), open: Vec::new() };
        for step in &graph.steps {
            let fuses = varies[step.outputs.start]
                && is_fusable(output(graph, step).dtype())
                && like(graph, &step.inputs).all(|input| is_fusable(input.dtype()))
                && function_of(graph, step).is_some();
            let form = |step: &Step| (output(graph, step).shape(), output(graph, step).dtype());
            let joins = |run: &[&Step]| fuses && form(run[0]) == form(step);
            let feeds = |run: &[&Step]| run.iter().any(|s| step.inputs.contains(&s.outputs.start));
            fuser.close(&|run| {
                if joins(run) { !fits(&[run, &[step]].concat(), 0) } else { feeds(run) }
            })?;
            match fuser.open.iter_mut().find(|run| joins(run)) {
                Some(run) => run.push(step),
                None if fuses => fuser.open.push(vec![step]),
                None => fuser.values.apply(step)?,
            }
        }
        fuser.close(&|_| true)?;
        Ok(fuser.values.get(&graph.results))
    })
}

struct Fuser<'a> {
    graph: &'a Record,
    /// How often each value is read.
    readers: Vec<usize>,
    values: Values,
    /// Runs that may still grow, one for each shape and dtype. None reads another.
    open: Vec<Vec<&'a Step>>,
}

impl Fuser<'_> {
    /// Applies the chosen runs.
    fn close(&mut self, chosen: &dyn Fn(&[&Step]) -> bool) -> Result<()> {
        for run in self.open.extract_if(.., |run| chosen(run)) {
            let within = |value: usize| {
                run.iter().flat_map(|step| &step.inputs).filter(|&&read| read == value).count()
            };
            // Only what is read outside the run leaves the registers.
            let (mut outputs, mut places) = (Vec::new(), HashMap::new());
            for value in run.iter().map(|step| step.outputs.start) {
                if self.readers[value] > within(value) {
                    places.insert(value, Place::Output(outputs.len()));
                    outputs.push(value);
                }
            }
            let Assembly { code, inputs, .. } = Assembly::new(self.graph, &run, places);
            let fused = Fused::new(code, output(self.graph, run[0]).shape(), outputs.len());
            let results = Tensor::apply_many(fused, &borrowed(&self.values.get(&inputs)))?;
            self.values.set(outputs, results);
        }
        Ok(())
    }
}
