//! A named function with its options, and the functions that frameworks derive from it.

use std::collections::HashMap;
use std::sync::{Arc, LazyLock, Mutex, PoisonError, Weak};

use dioid::graph::trace;
use dioid::{DType, Device, Error, ErrorKind, Result, Tensor, flow};
use serde::Deserialize;
use serde_json::{Map, Value};

use crate::arguments::Arguments;
use crate::entries::{self, Entry};
use crate::multipliers::Hardware;
use crate::plan::{Plan, Traced};

/// A plan takes a few kB and some tens of microseconds, so beyond this many they are simply made again.
const KEPT_PLANS: usize = 256;

/// A function as JSON, which is how it passes through a framework's graph.
#[derive(Deserialize)]
struct Description {
    name: String,
    inputs: Vec<String>,
    options: Map<String, Value>,
    /// Each applies to the function that those before it give.
    transforms: Vec<Transform>,
}

#[derive(Deserialize)]
#[serde(tag = "kind", rename_all = "lowercase")]
enum Transform {
    /// From the function's `arity` inputs and a cotangent for each output, to the gradients of some inputs.
    Vjp { arity: usize, inputs: Vec<usize> },
    /// The function of each slice along the first axis of some inputs.
    Map { inputs: Vec<usize> },
}

pub struct Function {
    /// Its name without its module.
    pub op: String,
    description: Description,
    entry: Entry,
    hardware: Option<Hardware>,
    plans: Mutex<HashMap<PlanKey, Arc<Plan>>>,
}

/// The inputs' device. Their dtypes, ranks and sizes, and then the wanted inputs.
type PlanKey = (Device, Vec<usize>);

impl Function {
    /// The function with this description that is in use, with its plans and its hardware, or else a new one.
    pub fn shared(description: &str, hardware: Option<Hardware>) -> Result<Arc<Self>> {
        static ALL: LazyLock<Mutex<HashMap<String, Weak<Function>>>> =
            LazyLock::new(Mutex::default);

        let mut all = ALL.lock().unwrap_or_else(PoisonError::into_inner);
        let is_whole = |function: &Arc<Self>| function.hardware.is_some() || hardware.is_none();
        if let Some(function) = all.get(description).and_then(Weak::upgrade).filter(is_whole) {
            return Ok(function);
        }
        if all.len() == all.capacity() {
            all.retain(|_, function| function.strong_count() > 0);
        }
        let function = Arc::new(Self::new(description, hardware)?);
        all.insert(description.to_owned(), Arc::downgrade(&function));
        Ok(function)
    }

    fn new(description: &str, hardware: Option<Hardware>) -> Result<Self> {
        let fault = |message: String| Error::new(ErrorKind::Value, "call", message);
        let description: Description =
            serde_json::from_str(description).map_err(|error| fault(error.to_string()))?;
        let name = &description.name;
        let entry = entries::find(name).ok_or_else(|| fault(format!("there is no {name}")))?;
        let op = name.rsplit('.').next().unwrap_or_default().to_owned();
        Ok(Self { op, description, entry, hardware, plans: Mutex::default() })
    }

    pub fn input_name(&self, index: usize) -> &str {
        self.description.inputs.get(index).map_or("a cotangent", String::as_str)
    }

    pub fn run(&self, inputs: &[Tensor]) -> Result<Vec<Tensor>> {
        self.apply(&self.description.transforms, inputs)
    }

    /// The passes for inputs `like` these, with residuals for the gradients of the `wanted` ones.
    ///
    /// Call it with the interpreter's lock, so that no fork finds the plans locked. XLA does not, but JAX cannot fork.
    pub fn plan(&self, like: &[Tensor], wanted: &[usize]) -> Result<Arc<Plan>> {
        let mut key = Vec::with_capacity(8 * like.len());
        key.push(like.len());
        for x in like {
            key.extend([x.dtype() as usize, x.rank()].iter().chain(x.shape()));
        }
        key.extend(wanted);
        let key = (like.first().map_or(Device::CPU, |x| x.device().clone()), key);
        let mut plans = self.plans.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(plan) = plans.get(&key) {
            return Ok(Arc::clone(plan));
        }
        let traced = self.trace(&self.description.transforms, like, wanted)?;
        let plan = Arc::new(Plan::new(&self.op, traced, wanted)?);
        // A framework may destroy its stream, or replay a graph that reads that memory, at any later time.
        if plan.holds_gpu_memory() {
            return Ok(plan);
        }
        if plans.len() == KEPT_PLANS {
            plans.clear();
        }
        plans.insert(key, Arc::clone(&plan));
        Ok(plan)
    }

    fn apply(&self, transforms: &[Transform], all: &[Tensor]) -> Result<Vec<Tensor>> {
        let misfit = || Error::new(ErrorKind::Structure, &self.op, "there are too few inputs");
        match transforms.split_last() {
            None => {
                let Description { inputs: names, options, .. } = &self.description;
                let hardware = self.hardware.as_ref();
                let outputs = (self.entry)(&Arguments {
                    op: &self.op,
                    names,
                    tensors: all,
                    options,
                    hardware,
                })?;
                match options.get("narrow") {
                    Some(Value::Bool(true)) => outputs.iter().map(narrowed).collect(),
                    _ => Ok(outputs),
                }
            }
            Some((Transform::Vjp { arity, inputs: wanted }, inner)) => {
                let (inputs, cotangents) = all.split_at_checked(*arity).ok_or_else(misfit)?;
                let (split, inputs) =
                    (self.trace(inner, inputs, wanted)?.split(wanted)?, inputs.to_vec());
                let has_residuals = !split.forward.outputs().1.is_empty();
                let residuals =
                    if has_residuals { split.forward.run(&inputs)?.1 } else { Vec::new() };
                split.backward.run(&(inputs, residuals, cotangents.to_vec()))
            }
            Some((Transform::Map { inputs: mapped }, inner)) => {
                let stacks: Option<Vec<_>> =
                    mapped.iter().map(|&at| all.get(at).cloned()).collect();
                flow::map(&stacks.ok_or_else(misfit)?, |slices| {
                    let mut inputs = all.to_vec();
                    mapped.iter().zip(slices).for_each(|(&at, slice)| inputs[at] = slice);
                    self.apply(inner, &inputs)
                })
            }
        }
    }

    /// The record for inputs `like` these. The `wanted` ones are tracked, as they would be in a call from Rust.
    fn trace(&self, transforms: &[Transform], like: &[Tensor], wanted: &[usize]) -> Result<Traced> {
        let stand_in = |(index, x): (usize, &Tensor)| match wanted.contains(&index) {
            true => x.to_stand_in().tracked(),
            false => x.to_stand_in(),
        };
        let inputs: Vec<_> = like.iter().enumerate().map(stand_in).collect();
        trace(&inputs, |inputs| self.apply(transforms, &inputs))
    }
}

/// An output for a framework that has no dtype of 64 bits. Those that have one are indices.
fn narrowed(output: &Tensor) -> Result<Tensor> {
    output.to_dtype(if output.dtype() == DType::I64 { DType::I32 } else { output.dtype() })
}
