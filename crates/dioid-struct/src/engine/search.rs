//! The operation that gives structures: the best, the k best, or samples.

use dioid_cpu::memory::collected;
use dioid_cpu::simd::Real;
use dioid_tensor::op::{BackwardContext, ForwardContext, SaveContext, ShapeContext};
use dioid_tensor::{DType, Element, Op, Result};

use super::batch::{Inputs, Setup, parts, product};
use super::chart::Source;
use super::circuit::Circuit;
use super::inference::recompute;
use super::kernel::{MAX, SUM};
use super::quantity::Quantity;
use super::ranked::Ranked;
use super::sweep::{Subject, Sweep};
use super::walk::{Map, Trail, Walk};

#[derive(Clone, Copy, PartialEq)]
pub enum Goal {
    Best,
    Top(usize),
    /// The last input holds a key for each row and sample.
    Samples(usize),
}

/// Takes the inputs of its setup. Gives indices and, except for samples, their scores.
///
/// Best scores are added in f64, so that a long row or a large mask does not blur the choice.
#[derive(Clone)]
pub struct Search {
    pub setup: Setup,
    pub goal: Goal,
}

impl Search {
    fn result_shape(&self) -> Vec<usize> {
        match self.goal {
            Goal::Best => vec![self.setup.rows],
            Goal::Top(count) | Goal::Samples(count) => vec![self.setup.rows, count],
        }
    }

    fn run<I: Real + Element>(&self, cx: &mut ForwardContext<'_>) -> Result<()> {
        let (inputs, rows) = (Inputs::<I>::read(&self.setup, cx)?, self.setup.rows);
        let (keys, scores) = match self.goal {
            Goal::Samples(_) => {
                (cx.input(self.setup.input_count())?.values::<i64>()?, Default::default())
            }
            _ => (Default::default(), cx.output::<I>(1)?),
        };
        let indices = cx.output::<i64>(0)?;
        indices.fill(-1);
        scores.fill(I::neg_infinity());
        let mut tasks = collected(rows, parts(indices, rows).zip(parts(scores, rows)))?;
        let count = product(&self.result_shape()[1..]);
        inputs.for_rows(&mut tasks, 1, |row, subject, inputs, (indices, scores), circuit| {
            let source = Source::Own(inputs);
            match self.goal {
                Goal::Best => {
                    scores[0] = I::of(walk::<I, f64, MAX>(subject, source, circuit, &[0], indices)?)
                }
                Goal::Top(_) => rank(subject, source, circuit, scores, indices)?,
                Goal::Samples(_) => {
                    walk::<I, I, SUM>(
                        subject,
                        source,
                        circuit,
                        &keys[row * count..][..count],
                        indices,
                    )?;
                }
            }
            Ok(())
        })
    }
}

/// Writes a structure for each key, unless the row has none. Gives the row's total.
fn walk<I: Real, T: Real, const P: usize>(
    subject: Subject<'_>,
    source: Source<'_, I>,
    circuit: &mut Circuit,
    keys: &[i64],
    indices: &mut [i64],
) -> Result<f64> {
    let mut walks = collected(keys.len(), keys.iter().map(|&key| Walk::new(key)))?;
    let total = Sweep::<I, T, P>::new(subject, source, circuit)?.reverse(
        false,
        &mut |chart, circuit, total| {
            if I::of(total.score).is_finite() {
                let (map, mut trail) = (Map::new(chart, circuit)?, Trail::new(circuit)?);
                for (walk, indices) in walks.iter_mut().zip(parts(indices, keys.len())) {
                    walk.through(&map, &mut trail);
                    subject.model.encode(&trail.parts, indices);
                }
            }
            Ok(())
        },
    )?;
    parts(indices, keys.len()).for_each(|indices| subject.model.tidy(indices));
    Ok(total.score)
}

/// Writes as many of the best structures as there are `scores`, or all that exist.
fn rank<I: Real>(
    subject: Subject<'_>,
    source: Source<'_, I>,
    circuit: &mut Circuit,
    scores: &mut [I],
    indices: &mut [i64],
) -> Result<()> {
    let (chart, circuit) = Sweep::<I, f64, MAX>::new(subject, source, circuit)?.whole()?;
    if chart.total(circuit).score.is_nan() {
        scores.fill(I::nan());
        return Ok(());
    }
    let (mut ranked, mut met) = (Ranked::new(Map::new(&chart, circuit)?)?, Vec::new());
    for (rank, indices) in parts(indices, scores.len()).enumerate() {
        met.clear();
        match ranked.next(rank, &mut met)?.map(I::of) {
            Some(score) if score > I::neg_infinity() => scores[rank] = score,
            _ => break,
        }
        subject.model.encode(&met, indices);
    }
    Ok(())
}

impl Op for Search {
    fn name(&self) -> &str {
        match self.goal {
            Goal::Best => "best",
            Goal::Top(_) => "topk",
            Goal::Samples(_) => "sample",
        }
    }

    fn shapes(&self, cx: &mut ShapeContext<'_>) -> Result<()> {
        let shape = self.result_shape();
        cx.output(&[&shape[..], &self.setup.model.indices().shape].concat(), DType::I64)?;
        match self.goal {
            Goal::Samples(_) => Ok(()),
            _ => cx.output(&shape, cx.input(0)?.dtype()),
        }
    }

    fn forward(&self, cx: &mut ForwardContext<'_>) -> Result<()> {
        if cx.input(0)?.dtype() == DType::F32 { self.run::<f32>(cx) } else { self.run::<f64>(cx) }
    }

    #[cfg(feature = "cuda")]
    fn cuda_check(&self, cx: &dioid_tensor::cuda::Context<'_>) -> Result<()> {
        super::cuda::check(self, &self.setup, cx)
    }

    #[cfg(feature = "cuda")]
    fn cuda(&self, cx: &dioid_tensor::cuda::Context<'_>) -> Result<Vec<dioid_tensor::Tensor>> {
        super::cuda::search(self, cx)
    }

    fn save(&self, cx: &mut SaveContext<'_>) {
        cx.keep_inputs();
        cx.keep_output(0);
    }

    fn backward(&self, cx: &mut BackwardContext<'_>) -> Result<()> {
        let inputs = [cx.all_inputs()?, vec![cx.output(0)?, cx.cotangent(1)?]].concat();
        recompute(cx, &self.setup, Quantity::Score, &inputs)
    }
}
