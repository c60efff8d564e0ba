//! The operations that run elementwise [`Code`] over whole tensors.

use std::ops::Range;

use dioid_cpu::parallel::{Cut, ELEMENT_WORK, Split, Threads};
use dioid_cpu::pointwise::{Code, Function, Place, Rows};
use dioid_cpu::simd::{Level, Real};
use dioid_tensor::internal::{
    BatchContext, Batched, CHUNK, Cursor, Dims, Planning, PreparedForward, Reader,
    broadcast_shapes, hooks,
};
use dioid_tensor::op::{ForwardContext, Input, ShapeContext};
use dioid_tensor::{DType, Element, Op, Result};
use smallvec::SmallVec;

use super::assembly::{List, SMALL};
use super::short_row::{self, SHORT};
use crate::aligned::AlignedBuffer;
use crate::records::TryVec;

/// A comparison or a selection whose truth values are numbers.
#[derive(Clone, Copy)]
pub struct Pointwise(pub Function);

impl Op for Pointwise {
    hooks!(Planning);

    fn name(&self) -> &str {
        "select"
    }

    fn shapes(&self, cx: &mut ShapeContext<'_>) -> Result<()> {
        let mut shape = Dims::new();
        for input in 0..cx.input_count() {
            shape = broadcast_shapes(&shape, cx.input(input)?.shape())
                .expect("the original operation checked this");
        }
        cx.output(&shape, cx.input(0)?.dtype())
    }

    fn forward(&self, cx: &mut ForwardContext<'_>) -> Result<()> {
        let inputs: Vec<_> = (0..cx.input_count()).map(Place::Input).collect();
        let mut code = Code::default();
        code.push(self.0, &inputs, Place::Output(0));
        Fused::new(code, cx.output_shape(0)?, 1).forward(cx)
    }
}

impl Planning for Pointwise {
    fn pointwise(&self) -> Option<Function> {
        Some(self.0)
    }

    fn batch(&self, cx: &BatchContext<'_>) -> Batched {
        cx.apply_broadcast(*self)
    }
}

/// A run of elementwise operations of one shape, on inputs that broadcast to it.
pub struct Fused {
    code: Code,
    shape: Dims,
    outputs: usize,
    /// For each input, if it is fixed and soon repeats.
    patterns: Vec<Option<Pattern>>,
}

/// An input, broadcast and written out so far that any stretch of [`SMALL`] elements can be borrowed.
struct Pattern {
    values: AlignedBuffer,
    period: usize,
}

/// How the kernel gets at an input.
enum FusedInput<'a, T> {
    /// Element `i` is `values[i % period]`.
    Slice { values: &'a [T], period: usize },
    /// Through the next reader.
    Gathered,
}

struct FusedOutputs<'a, T>(List<&'a mut [T]>);

impl<T: Send> Split for FusedOutputs<'_, T> {
    fn split(self, cut: Cut) -> (Self, Self) {
        let (first, rest) = self.0.into_iter().map(|out| out.split(cut)).unzip();
        (Self(first), Self(rest))
    }
}

impl Fused {
    pub fn new(code: Code, shape: &[usize], outputs: usize) -> Self {
        Self { code, shape: Dims::from_slice(shape), outputs, patterns: Vec::new() }
    }

    fn source<'a, T: Element>(
        &'a self,
        index: usize,
        input: &Input<'a>,
        len: usize,
    ) -> Result<FusedInput<'a, T>> {
        Ok(match (self.patterns.get(index), input.layout().range(), input.memory()) {
            (Some(Some(Pattern { values, period })), ..) => {
                FusedInput::Slice { values: values.slice().typed()?, period: *period }
            }
            (_, Some(range), Some(memory)) if range.len() == len => {
                FusedInput::Slice { values: &memory.typed()?[range], period: len }
            }
            _ => FusedInput::Gathered,
        })
    }

    fn run<T: Real + Element>(&self, cx: &mut ForwardContext<'_>) -> Result<()> {
        let (len, level) = (self.shape.iter().product(), Level::current());
        let (mut sources, mut readers, mut outputs) =
            (List::new(), SmallVec::<[_; 8]>::new(), List::new());
        for (index, input) in cx.all_inputs().iter().enumerate() {
            sources.push(self.source::<T>(index, input, len)?);
            if let FusedInput::Gathered = sources[index] {
                readers.push(Reader::<T>::broadcast(*input, &self.shape)?);
            }
        }
        for index in 0..self.outputs {
            outputs.push(cx.output::<T>(index)?);
        }
        let stretches = |run: Range<usize>,
                         outputs: &mut [&mut [T]],
                         cursors: &mut [Cursor<'_, '_, T>]| {
            let most = if cursors.is_empty() { SMALL } else { CHUNK };
            for start in run.clone().step_by(most) {
                let (width, mut cursors) = (most.min(run.end - start), cursors.iter_mut());
                let (mut inputs, mut parts) = (List::new(), List::new());
                for source in &sources {
                    inputs.push(match *source {
                        FusedInput::Slice { values, period } => {
                            &values[if start < period { start } else { start % period }..][..width]
                        }
                        FusedInput::Gathered => {
                            cursors.next().expect("each has a reader").chunk(start, width)
                        }
                    });
                }
                outputs
                    .iter_mut()
                    .for_each(|out| parts.push(&mut out[start - run.start..][..width]));
                let rows = Rows { steps: 1, width, reverse: false };
                self.code.run(level, rows, &inputs, &mut parts)?;
            }
            Ok(())
        };
        if readers.is_empty() && len <= SMALL {
            return stretches(0..len, &mut outputs, &mut []);
        }
        let work = self.code.size() * ELEMENT_WORK;
        Threads::ALL.runs(
            Cut::Rows,
            len,
            CHUNK,
            work,
            FusedOutputs(outputs),
            |run, mut outputs, _| {
                let mut cursors = SmallVec::<[_; 8]>::new();
                readers.iter().for_each(|reader| cursors.push(reader.cursor()));
                stretches(run, &mut outputs.0, &mut cursors)
            },
        )
    }

    fn pattern<T: Element>(&self, input: Input<'_>) -> Result<Option<Pattern>> {
        let own = input.shape().iter().zip(input.layout().strides());
        let axes = own.skip_while(|&(&size, &stride)| size == 1 || stride == 0).count();
        let period: usize = self.shape[self.shape.len() - axes..].iter().product();
        if input.memory().is_none() || period > 4 * SMALL {
            return Ok(None);
        }
        let mut values =
            AlignedBuffer::new(T::DTYPE, (period + SMALL).min(self.shape.iter().product()))?;
        Reader::<T>::broadcast(input, &self.shape)?.copy(0, values.slice_mut().typed()?);
        Ok(Some(Pattern { values, period }))
    }
}

impl Op for Fused {
    hooks!(Planning);

    fn name(&self) -> &str {
        "fused"
    }

    fn shapes(&self, cx: &mut ShapeContext<'_>) -> Result<()> {
        (0..self.outputs).try_for_each(|_| cx.output(&self.shape, cx.input(0)?.dtype()))
    }

    fn forward(&self, cx: &mut ForwardContext<'_>) -> Result<()> {
        if cx.input(0)?.dtype() == DType::F32 { self.run::<f32>(cx) } else { self.run::<f64>(cx) }
    }
}

impl Planning for Fused {
    fn prepare(&self, inputs: &[Input<'_>], _: bool) -> Result<Option<PreparedForward>> {
        if (1..=SHORT).contains(&self.shape.iter().product()) {
            let prepare = match inputs[0].dtype() {
                DType::F32 => short_row::prepare::<f32>,
                _ => short_row::prepare::<f64>,
            };
            return prepare(self.code.clone(), &self.shape, inputs).map(Some);
        }
        let pattern = |&input: &Input<'_>| match input.dtype() {
            DType::F32 => self.pattern::<f32>(input),
            _ => self.pattern::<f64>(input),
        };
        let fused = Self::new(self.code.clone(), &self.shape, self.outputs);
        let fused = Self { patterns: inputs.iter().map(pattern).try_vec()?, ..fused };
        Ok(Some(Box::new(move |cx| fused.forward(cx))))
    }
}
