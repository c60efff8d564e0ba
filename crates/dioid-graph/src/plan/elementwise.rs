//! The operations that run elementwise [`Code`].

use std::collections::HashMap;
use std::sync::Arc;

use dioid_cpu::parallel::{Cut, ELEMENT_WORK, Split, Threads};
use dioid_cpu::pointwise::{Code, Function, MAX_PLACES, Place, Rows};
use dioid_cpu::simd::{Level, Real};
use dioid_tensor::internal::{
    BatchContext, Batched, Buffer, CHUNK, Dims, Reader, Record, Step, broadcast_shapes,
};
use dioid_tensor::op::{ForwardContext, Input, ShapeContext};
use dioid_tensor::{DType, Element, Op, Result, Tensor};
use smallvec::SmallVec;

use crate::loops::{Collect, Roles};
use crate::records::{borrowed, like};

/// The most inputs of a fused run. Lists of this many stay off the heap.
const MOST_INPUTS: usize = 16;

/// Up to this many elements, a step's fixed costs matter.
const SMALL: usize = 2048;

type List<T> = SmallVec<[T; MOST_INPUTS]>;

/// The 16-bit types are left out: they are rounded after each operation.
pub fn is_fusable(dtype: DType) -> bool {
    matches!(dtype, DType::F32 | DType::F64)
}

/// A step's function, if it can be fused.
pub fn function_of(graph: &Record, step: &Step) -> Option<Function> {
    let (function, dtype) = (step.op.pointwise()?, graph.values[step.outputs.start].dtype());
    (is_fusable(dtype) && like(graph, &step.inputs).all(|input| input.dtype() == dtype))
        .then_some(function)
}

/// Whether these steps make one [`Code`], with `spare` places left.
pub fn fits(steps: &[&Step], spare: usize) -> bool {
    let mut inputs: Vec<_> = steps.iter().flat_map(|step| &step.inputs).collect();
    inputs.retain(|&&input| steps.iter().all(|step| step.outputs.start != input));
    inputs.sort_unstable();
    inputs.dedup();
    inputs.len() <= MOST_INPUTS && inputs.len() + steps.len() + spare <= MAX_PLACES
}

/// Code, and the values behind its places.
pub struct Assembly {
    pub code: Code,
    pub inputs: Vec<usize>,
    places: HashMap<usize, Place>,
}

impl Assembly {
    /// The code of fusable `steps`. A value without one of the given `places` becomes an input or
    /// gets a register.
    pub fn new(graph: &Record, steps: &[&Step], places: HashMap<usize, Place>) -> Self {
        let mut assembly = Self { code: Code::default(), inputs: Vec::new(), places };
        for (index, step) in steps.iter().enumerate() {
            let arguments: Vec<_> =
                step.inputs.iter().map(|&value| assembly.place(value)).collect();
            let result =
                *assembly.places.entry(step.outputs.start).or_insert(Place::Register(index));
            assembly.code.push(
                function_of(graph, step).expect("the steps are fusable"),
                &arguments,
                result,
            );
        }
        assembly
    }

    fn place(&mut self, value: usize) -> Place {
        *self.places.entry(value).or_insert_with(|| {
            self.inputs.push(value);
            Place::Input(self.inputs.len() - 1)
        })
    }
}

/// A comparison or a selection whose truth values are numbers.
#[derive(Clone, Copy)]
pub struct Pointwise(pub Function);

impl Op for Pointwise {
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
        let mut code = Code::default();
        code.push(
            self.0,
            &(0..cx.input_count()).map(Place::Input).collect::<Vec<_>>(),
            Place::Output(0),
        );
        Fused::new(code, cx.output_shape(0)?, 1).forward(cx)
    }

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
    /// The inputs that were written out at the full shape, once.
    expanded: Vec<Option<Buffer>>,
}

struct Outputs<'a, T>(List<&'a mut [T]>);

impl<T: Send> Split for Outputs<'_, T> {
    fn split(self, cut: Cut) -> (Self, Self) {
        let (first, rest) = self.0.into_iter().map(|out| out.split(cut)).unzip();
        (Self(first), Self(rest))
    }
}

impl Fused {
    pub fn new(code: Code, shape: &[usize], outputs: usize) -> Self {
        Self { code, shape: Dims::from_slice(shape), outputs, expanded: Vec::new() }
    }

    /// An input's elements, if they lie side by side at the full shape.
    fn dense<'a, T: Element>(
        &'a self,
        index: usize,
        input: &Input<'a>,
        len: usize,
    ) -> Result<Option<&'a [T]>> {
        Ok(match (self.expanded.get(index), input.layout().range(), input.memory()) {
            (Some(Some(expanded)), ..) => Some(expanded.slice().typed()?),
            (_, Some(range), Some(memory)) if range.len() == len => Some(&memory.typed()?[range]),
            _ => None,
        })
    }

    fn run<T: Real + Element>(&self, cx: &mut ForwardContext<'_>) -> Result<()> {
        let (len, level) = (self.shape.iter().product(), Level::current());
        let (mut dense, mut readers, mut outputs) =
            (List::new(), SmallVec::<[_; 8]>::new(), List::new());
        for (index, input) in cx.all_inputs().iter().enumerate() {
            dense.push(self.dense::<T>(index, input, len)?);
            if dense[index].is_none() {
                readers.push(Reader::<T>::broadcast(*input, &self.shape)?);
            }
        }
        for index in 0..self.outputs {
            outputs.push(cx.output::<T>(index)?);
        }
        let row = |width| Rows { steps: 1, width, reverse: false };
        if readers.is_empty() && len <= SMALL {
            return Ok(self.code.run(
                level,
                row(len),
                &dense.iter().flatten().copied().collect::<List<_>>(),
                &mut outputs,
            )?);
        }
        let work = self.code.size() * ELEMENT_WORK;
        Threads::ALL.runs(
            Cut::Rows,
            len,
            CHUNK,
            work,
            Outputs(outputs),
            |run, Outputs(mut outputs), _| {
                let mut cursors: SmallVec<[_; 8]> = readers.iter().map(Reader::cursor).collect();
                let most = if readers.is_empty() { run.len().max(1) } else { CHUNK };
                for start in run.clone().step_by(most) {
                    let (width, mut cursors) = (most.min(run.end - start), cursors.iter_mut());
                    let inputs = dense.iter().map(|dense| match dense {
                        Some(all) => &all[start..][..width],
                        None => cursors
                            .next()
                            .expect("one for each input that is not dense")
                            .chunk(start, width),
                    });
                    let mut outputs: List<_> = outputs
                        .iter_mut()
                        .map(|out| &mut out[start - run.start..][..width])
                        .collect();
                    self.code.run(level, row(width), &inputs.collect::<List<_>>(), &mut outputs)?;
                }
                Ok(())
            },
        )
    }

    fn expand<T: Element>(&self, input: Input<'_>, len: usize) -> Result<Buffer> {
        let mut buffer = Buffer::zeroed(T::DTYPE, len)?;
        Reader::<T>::broadcast(input, &self.shape)?.copy_all(buffer.slice_mut().typed()?);
        Ok(buffer)
    }
}

impl Op for Fused {
    fn name(&self) -> &str {
        "fused"
    }

    fn shapes(&self, cx: &mut ShapeContext<'_>) -> Result<()> {
        (0..self.outputs).try_for_each(|_| cx.output(&self.shape, cx.input(0)?.dtype()))
    }

    fn forward(&self, cx: &mut ForwardContext<'_>) -> Result<()> {
        if cx.input(0)?.dtype() == DType::F32 { self.run::<f32>(cx) } else { self.run::<f64>(cx) }
    }

    fn prepare(&self, inputs: &[Input<'_>], _: bool) -> Result<Option<Arc<dyn Op>>> {
        let len = self.shape.iter().product();
        let expand = |&input: &Input<'_>| match input.dtype() {
            _ if len > SMALL || input.memory().is_none() => Ok(None),
            DType::F32 => self.expand::<f32>(input, len).map(Some),
            _ => self.expand::<f64>(input, len).map(Some),
        };
        let expanded = inputs.iter().map(expand).collect::<Result<_>>()?;
        Ok(Some(Arc::new(Self {
            expanded,
            ..Self::new(self.code.clone(), &self.shape, self.outputs)
        })))
    }
}

/// A whole inner loop that is elementwise, run by one kernel.
///
/// Its inputs are the carries and the code's inputs, all contiguous. Its first outputs are the
/// carries' *trails*, which hold every value from the first to the last.
pub struct Recurrence {
    code: Code,
    rows: Rows,
    shape: Dims,
    carries: usize,
    outputs: usize,
}

impl Recurrence {
    /// The outputs of the loop over `body`, if that is small and elementwise.
    pub fn apply(
        body: &Record,
        roles: &Roles,
        steps: usize,
        reverse: bool,
        inputs: &[Tensor],
    ) -> Result<Option<Vec<Tensor>>> {
        let (carries, all) = (roles.carries, body.steps.iter().collect::<Vec<_>>());
        let (before, after) = (&body.arguments[..carries], &body.results[..carries]);
        let Some(form) = like(body, before).next() else { return Ok(None) };
        let mut made =
            like(body, before).chain(all.iter().map(|step| &body.values[step.outputs.start]));
        if form.len() > SMALL
            || !is_fusable(form.dtype())
            || roles.results.contains(&Collect::Sum)
            || made.any(|value| (value.shape(), value.dtype()) != (form.shape(), form.dtype()))
            || all.iter().any(|step| function_of(body, step).is_none())
            || !fits(&all, 3 * carries)
        {
            return Ok(None);
        }

        let mut places: HashMap<_, _> = before
            .iter()
            .enumerate()
            .map(|(carry, &value)| (value, Place::Before(carry)))
            .collect();
        let mut outputs = carries;
        for (index, &value) in body.results.iter().enumerate() {
            if !body.arguments.contains(&value) {
                places.entry(value).or_insert_with(|| {
                    outputs += usize::from(index >= carries);
                    Place::Output(if index < carries { index } else { outputs - 1 })
                });
            }
        }
        let mut assembly = Assembly::new(body, &all, places);
        for (carry, &value) in after.iter().enumerate() {
            let from = assembly.place(value);
            if from != Place::Output(carry) {
                assembly.code.push(Function::Copy, &[from], Place::Output(carry));
            }
        }

        let mut operands =
            inputs[..carries].iter().map(Tensor::contiguous).collect::<Result<Vec<_>>>()?;
        for value in &assembly.inputs {
            let index =
                body.arguments.iter().position(|argument| argument == value).expect("an argument");
            let cx = BatchContext {
                inputs: &inputs[index..=index],
                varies: &[index < roles.varying()],
                steps,
            };
            let shape =
                if cx.varies[0] { cx.with_steps(form.shape()) } else { form.shape().into() };
            operands.push(cx.aligned(0, form.rank())?.broadcast_to(shape)?.contiguous()?);
        }
        let rows = Rows { steps, width: form.len(), reverse };
        let op = Self { code: assembly.code, rows, shape: form.shape().into(), carries, outputs };
        let made = Tensor::apply_many(op, &borrowed(&operands))?;

        let [given, taken] = if reverse { [1, 0] } else { [0, 1] };
        let result = |(index, value): (usize, &usize)| match assembly.places[value] {
            _ if index < carries => made[index].index(0, taken * steps),
            Place::Before(carry) => made[carry].slice(0, given..given + steps),
            Place::Output(carry) if carry < carries => made[carry].slice(0, taken..taken + steps),
            Place::Output(output) => Ok(made[output].clone()),
            _ => unreachable!("the inner loop stacks only its own values"),
        };
        body.results.iter().enumerate().map(result).collect::<Result<_>>().map(Some)
    }

    fn run<T: Real + Element>(&self, cx: &mut ForwardContext<'_>) -> Result<()> {
        let (Rows { steps, width, reverse }, mut inputs, mut outputs) =
            (self.rows, List::new(), List::new());
        for input in cx.all_inputs() {
            inputs.push(input.values::<T>()?);
        }
        for index in 0..self.outputs {
            outputs.push(cx.output::<T>(index)?);
        }
        for (trail, init) in outputs.iter_mut().zip(&inputs[..self.carries]) {
            trail[usize::from(reverse) * steps * width..][..width].copy_from_slice(init);
        }
        let inputs: List<&[T]> = inputs[self.carries..].iter().map(|values| &**values).collect();
        Ok(self.code.run(Level::current(), self.rows, &inputs, &mut outputs)?)
    }
}

impl Op for Recurrence {
    fn name(&self) -> &str {
        "recurrence"
    }

    fn shapes(&self, cx: &mut ShapeContext<'_>) -> Result<()> {
        (0..self.outputs).try_for_each(|index| {
            let rows = self.rows.steps + usize::from(index < self.carries);
            cx.output(&[&[rows], &self.shape[..]].concat(), cx.input(0)?.dtype())
        })
    }

    fn forward(&self, cx: &mut ForwardContext<'_>) -> Result<()> {
        if cx.input(0)?.dtype() == DType::F32 { self.run::<f32>(cx) } else { self.run::<f64>(cx) }
    }
}
