//! The operation that gives structures: the best, the k best, or samples.

use dioid_cpu::matrix::MatRef;
use dioid_cpu::memory::collected;
use dioid_cpu::simd::Real;
use dioid_tensor::internal::hooks;
use dioid_tensor::op::{BackwardContext, ForwardContext, SaveContext, ShapeContext};
use dioid_tensor::{DType, Element, Op, Result};

use super::batch::{Inputs, Scores, Setup, parts, product};
use super::chart::{Source, Total};
use super::circuit::Circuit;
use super::inference::recompute;
use super::kernel::{MAX, SUM};
use super::quantity::Quantity;
use super::ranked::Ranked;
use super::sweep::{Subject, Sweep};
use super::walk::{Map, Trail, Walk};
use crate::centring::restored;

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
        inputs.for_rows(&mut tasks, 1, |row, subject, centred, (indices, scores), circuit| {
            match self.goal {
                Goal::Best => {
                    let score = best(subject, centred.inputs, circuit, indices)?;
                    scores[0] = I::of(restored(score, centred.offset));
                }
                Goal::Top(_) => rank(subject, centred, circuit, scores, indices)?,
                Goal::Samples(_) => {
                    let (source, keys) =
                        (Source::Own(centred.inputs), &keys[row * count..][..count]);
                    if walk::<I, I, SUM>(subject, source, circuit, keys, indices)?.is_blurred {
                        walk::<I, f64, SUM>(subject, source, circuit, keys, indices)?;
                    }
                }
            }
            Ok(())
        })
    }
}

/// One row's best score. Writes its structure over -1s, if it has one.
pub fn best<I: Real>(
    subject: Subject<'_>,
    inputs: &[MatRef<'_, I>],
    circuit: &mut Circuit,
    indices: &mut [i64],
) -> Result<f64> {
    Ok(walk::<I, f64, MAX>(subject, Source::Own(inputs), circuit, &[0], indices)?.score)
}

/// Writes a structure for each key, unless the row has none or its total is blurred. Gives the row's total.
fn walk<I: Real, T: Real, const P: usize>(
    subject: Subject<'_>,
    source: Source<'_, I>,
    circuit: &mut Circuit,
    keys: &[i64],
    indices: &mut [i64],
) -> Result<Total> {
    let mut walks = collected(keys.len(), keys.iter().map(|&key| Walk::new(key)))?;
    let total = Sweep::<I, T, P>::new(subject, source, circuit)?.reverse(
        false,
        &mut |chart, circuit, total| {
            if I::of(total.score).is_finite() && !total.is_blurred {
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
    Ok(total)
}

/// Writes as many of the best structures as there are `scores`, or all that exist.
fn rank<I: Real>(
    subject: Subject<'_>,
    centred: Scores<'_, I>,
    circuit: &mut Circuit,
    scores: &mut [I],
    indices: &mut [i64],
) -> Result<()> {
    let source = Source::Own(centred.inputs);
    let (total, chart, circuit) = Sweep::<I, f64, MAX>::new(subject, source, circuit)?.whole()?;
    if total.score.is_nan() {
        scores.fill(I::nan());
        return Ok(());
    }
    let (mut ranked, mut met) = (Ranked::new(Map::new(&chart, circuit)?)?, Vec::new());
    for (rank, indices) in parts(indices, scores.len()).enumerate() {
        met.clear();
        match ranked.next(rank, &mut met)? {
            Some(score) if I::of(score) > I::neg_infinity() => {
                scores[rank] = I::of(restored(score, centred.offset));
            }
            _ => break,
        }
        subject.model.encode(&met, indices);
    }
    Ok(())
}

impl Op for Search {
    hooks!(CudaOp);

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

    fn save(&self, cx: &mut SaveContext<'_>) {
        cx.keep_inputs();
        cx.keep_output(0);
    }

    fn backward(&self, cx: &mut BackwardContext<'_>) -> Result<()> {
        let inputs = [cx.all_inputs()?, vec![cx.output(0)?, cx.cotangent(1)?]].concat();
        recompute(cx, &self.setup, Quantity::Score, &inputs)
    }
}

#[cfg(feature = "cuda")]
impl dioid_tensor::cuda::CudaOp for Search {
    fn check(&self, cx: &dioid_tensor::cuda::Context<'_>) -> Result<()> {
        super::cuda::check(self, &self.setup, cx)
    }

    fn forward(&self, cx: &mut dioid_tensor::cuda::Context<'_>) -> Result<()> {
        super::cuda::search(self, cx)
    }
}
