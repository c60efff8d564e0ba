//! Recording the operations that a loop's body applies.
//!
//! The body's arguments carry a tag, and an operation is recorded exactly when an input does. So
//! there is no thread-local state, and a body may use other threads.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, PoisonError};

use crate::autograd::Edge;
use crate::layout::Layout;
use crate::op::apply_shared;
use crate::{Op, Result, Tensor, bail};

/// What a body did. Values are numbered in the order of their making.
#[derive(Clone, Default)]
pub struct Record {
    /// A stand-in for each value.
    pub values: Vec<Tensor>,
    /// The values that are the body's arguments.
    pub arguments: Vec<usize>,
    /// The tensors that the body took from around it, and their values.
    pub captures: Vec<(usize, Tensor)>,
    /// The operations, each after those that it depends on.
    pub steps: Vec<Step>,
    /// The values that the body returned.
    pub results: Vec<usize>,
    /// Whether the body read a tagged tensor, so that other arguments might give another record.
    pub read_values: bool,
    /// Whether the body differentiated a tagged tensor.
    pub took_gradients: bool,
}

/// One recorded operation.
#[derive(Clone)]
pub struct Step {
    /// The operation.
    pub op: Arc<dyn Op>,
    /// The values that it read.
    pub inputs: Vec<usize>,
    /// The values that it made, without its residuals.
    pub outputs: Range<usize>,
    /// Its residuals, which later steps read only if the body took a gradient.
    pub residuals: Range<usize>,
}

/// Gives a step's outputs and residuals for some inputs. The flag tells whether the residuals will be read.
type ApplyStep<'a> = dyn FnMut(&Step, &[&Tensor], bool) -> Result<Vec<Tensor>> + 'a;

/// What tells one captured tensor from another: buffer, layout, history and tag.
#[derive(PartialEq, Eq, Hash)]
struct Identity {
    buffer: Option<usize>,
    layout: Layout,
    dtype: crate::DType,
    device: crate::Device,
    edge: Option<(usize, usize)>,
    tag: Option<(u64, usize)>,
}

#[derive(Default)]
struct Open {
    record: Record,
    captured: HashMap<Identity, usize>,
    /// The tags that the arguments had before, which belong to enclosing bodies.
    outer: Vec<Tag>,
}

impl Open {
    fn push(&mut self, tensor: &Tensor) -> usize {
        self.record.values.push(tensor.to_stand_in());
        self.record.values.len() - 1
    }

    /// The value of `tensor` in the record `serial`. An untagged or outer tensor becomes a capture.
    fn value(&mut self, serial: u64, tensor: &Tensor) -> usize {
        let tag = tensor.tag.as_ref().map(|tag| (tag.shared.serial, tag.value));
        if let Some((_, value)) = tag.filter(|tag| tag.0 == serial) {
            return value;
        }
        let identity = Identity {
            buffer: tensor.buffer.as_ref().map(|buffer| Arc::as_ptr(buffer).addr()),
            layout: tensor.layout.clone(),
            dtype: tensor.dtype,
            device: tensor.device.clone(),
            edge: tensor.edge.as_ref().map(Edge::identity),
            tag,
        };
        if let Some(&value) = self.captured.get(&identity) {
            return value;
        }
        let value = self.push(tensor);
        self.captured.insert(identity, value);
        self.record.captures.push((value, tensor.clone()));
        value
    }
}

struct Shared {
    /// Higher for a record opened later, as an inner one always is.
    serial: u64,
    /// `None` once the body has returned.
    open: Mutex<Option<Open>>,
}

impl Shared {
    fn with<R>(&self, op: &str, f: impl FnOnce(&mut Open) -> R) -> Result<R> {
        match self.open.lock().unwrap_or_else(PoisonError::into_inner).as_mut() {
            Some(open) => Ok(f(open)),
            None => bail!(
                NoData,
                op,
                "a tensor from inside a loop's body was used after the body returned"
            ),
        }
    }

    fn close(&self) -> Option<Open> {
        let open = self.open.lock().unwrap_or_else(PoisonError::into_inner).take()?;
        let Record { read_values, took_gradients, ref captures, .. } = open.record;
        if read_values || took_gradients {
            // What was read or differentiated may have come from the enclosing bodies' arguments,
            // even if this body then failed. A record that has ended need not be told.
            let captured = captures.iter().filter_map(|(_, tensor)| tensor.tag.as_ref());
            for tag in open.outer.iter().chain(captured) {
                drop(tag.shared.with("", |outer| {
                    outer.record.read_values |= read_values;
                    outer.record.took_gradients |= took_gradients;
                }));
            }
        }
        Some(open)
    }
}

/// A tensor's place in a record.
#[derive(Clone)]
pub struct Tag {
    shared: Arc<Shared>,
    value: usize,
}

impl Tag {
    /// The tag of the innermost record among `inputs`, all of whose records must be open.
    pub fn innermost<'a>(op: &str, inputs: &[&'a Tensor]) -> Result<Option<&'a Self>> {
        let tags = inputs.iter().filter_map(|input| input.tag.as_ref());
        tags.clone().try_for_each(|tag| tag.shared.with(op, |_| ()))?;
        Ok(tags.max_by_key(|tag| tag.shared.serial))
    }

    /// Enters an operation in the record, and tags its outputs.
    pub fn record(
        &self,
        op: &Arc<dyn Op>,
        inputs: &[&Tensor],
        outputs: &mut [Tensor],
        visible: usize,
    ) -> Result<()> {
        self.shared.with(op.name(), |open| {
            let inputs = inputs.iter().map(|input| open.value(self.shared.serial, input)).collect();
            let first = open.record.values.len();
            for output in outputs {
                output.tag =
                    Some(Self { shared: Arc::clone(&self.shared), value: open.push(output) });
            }
            open.record.steps.push(Step {
                op: Arc::clone(op),
                inputs,
                outputs: first..first + visible,
                residuals: first + visible..open.record.values.len(),
            });
        })
    }

    pub fn is_open(&self) -> bool {
        self.shared.open.lock().unwrap_or_else(PoisonError::into_inner).is_some()
    }

    pub fn note_read(&self, op: &str) -> Result<()> {
        self.shared.with(op, |open| open.record.read_values = true)
    }

    pub fn note_gradient(&self, op: &str) -> Result<()> {
        self.shared.with(op, |open| open.record.took_gradients = true)
    }
}

impl Tensor {
    /// Whether operations on the tensor enter a record.
    #[doc(hidden)]
    pub fn is_recorded(&self) -> bool {
        self.tag.is_some()
    }
}

/// An open record. Dropping it ends the record too.
pub struct Recorder(Arc<Shared>);

impl Default for Recorder {
    fn default() -> Self {
        static OPENED: AtomicU64 = AtomicU64::new(0);
        let serial = OPENED.fetch_add(1, Ordering::Relaxed);
        Self(Arc::new(Shared { serial, open: Mutex::new(Some(Open::default())) }))
    }
}

impl Recorder {
    /// `tensor` as the body's next argument.
    pub fn argument(&self, op: &str, tensor: &Tensor) -> Result<Tensor> {
        Tag::innermost(op, &[tensor])?;
        self.0.with(op, |open| {
            let (value, mut argument) = (open.push(tensor), tensor.clone());
            open.record.arguments.push(value);
            open.outer.extend(argument.tag.replace(Tag { shared: Arc::clone(&self.0), value }));
            argument
        })
    }

    /// `value` as the body's next argument, in place of the caller's `origin`. A gradient that the
    /// body takes stops at it.
    pub fn stand_for(&self, op: &str, origin: &Tensor, value: &Tensor) -> Result<Tensor> {
        let own = Tensor { tag: origin.tag.clone(), ..value.bare() };
        self.argument(op, &if value.is_tracked() { own.tracked() } else { own })
    }

    /// Ends the record with what the body returned, and gives those results without its tag.
    ///
    /// An enclosing record has not seen the steps that made them: inside one, replay the record
    /// instead of using them.
    pub fn finish(self, op: &str, results: &[Tensor]) -> Result<(Record, Vec<Tensor>)> {
        Tag::innermost(op, &results.iter().collect::<Vec<_>>())?;
        let mut open = self.0.close().expect("only `finish` and `drop` close a record");
        open.record.results =
            results.iter().map(|result| open.value(self.0.serial, result)).collect();
        let mut untagged = results.to_vec();
        for result in &mut untagged {
            result.tag.take_if(|tag| tag.shared.serial == self.0.serial);
        }
        Ok((open.record, untagged))
    }
}

impl Drop for Recorder {
    fn drop(&mut self) {
        self.0.close();
    }
}

impl Step {
    /// The outputs and the residuals.
    pub fn made(&self) -> Range<usize> {
        self.outputs.start..self.residuals.end
    }
}

impl Record {
    /// Whether the backward pass of some step may draw random numbers.
    pub fn draws(&self) -> bool {
        self.steps.iter().any(|step| step.op.planning().draws())
    }

    /// The last step that reads each value. The results are read after all steps.
    pub fn last_uses(&self) -> Vec<Option<usize>> {
        let mut last = vec![None; self.values.len()];
        let reads = self.steps.iter().map(|step| &step.inputs).chain([&self.results]);
        for (index, values) in reads.enumerate() {
            values.iter().for_each(|&value| last[value] = Some(index));
        }
        last
    }

    /// Applies the recorded operations to other arguments of the same shapes and dtypes.
    pub fn replay(&self, op: &str, arguments: &[Tensor]) -> Result<Vec<Tensor>> {
        self.replay_with(op, arguments, &mut |step, inputs, with_residuals| {
            apply_shared(Arc::clone(&step.op), inputs, with_residuals)
        })
    }

    /// As [`replay`](Self::replay), where `apply` runs each step.
    pub fn replay_with(
        &self,
        op: &str,
        arguments: &[Tensor],
        apply: &mut ApplyStep<'_>,
    ) -> Result<Vec<Tensor>> {
        let (needed, given) = (self.arguments.len(), arguments.len());
        if needed != given {
            bail!(Structure, op, "the record takes {needed} arguments, not {given}");
        }
        // A value that is not live is absent here, and reads as its stand-in.
        let mut live: Vec<Option<Tensor>> = vec![None; self.values.len()];
        for (index, (&value, given)) in self.arguments.iter().zip(arguments).enumerate() {
            let name = format_args!("argument {index}");
            self.values[value].check_like(op, "the recorded one", given, name)?;
            live[value] = Some(given.clone());
        }
        for (value, capture) in &self.captures {
            live[*value] = Some(capture.clone());
        }
        let last_use = self.last_uses();
        for (index, step) in self.steps.iter().enumerate() {
            let inputs: Vec<_> = step.inputs.iter().map(|&value| self.read(&live, value)).collect();
            let with_residuals = last_use[step.residuals.clone()].iter().any(Option::is_some);
            let outputs = apply(step, &inputs, with_residuals)?;
            let (before, now) = (step.made().len(), outputs.len());
            if before != now {
                bail!(Op, step.op.name(), "declared {before} outputs, and now {now}");
            }
            step.made().zip(outputs).for_each(|(value, output)| live[value] = Some(output));
            for value in step.inputs.iter().copied().chain(step.made()) {
                if last_use[value].is_none_or(|last| last == index) {
                    live[value] = None;
                }
            }
        }
        Ok(self.results.iter().map(|&value| self.read(&live, value).clone()).collect())
    }

    fn read<'a>(&'a self, live: &'a [Option<Tensor>], value: usize) -> &'a Tensor {
        live[value].as_ref().unwrap_or(&self.values[value])
    }
}
