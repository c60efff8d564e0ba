//! A call's place in candle's graph.
//!
//! A custom operation of candle's has one result and at most three inputs. So a call is a node for each tracked
//! input, a hub, and a node for each tracked result, and only small tokens flow between those:
//!
//! ```text
//! input 0 ──┐                  ┌──► result 0
//! input 1 ──┼──► cat ──► hub ──┤
//! input 2 ──┘                  └──► result 1
//! ```
//!
//! Going backward, each result that the loss uses leaves its cotangent with the history, and passes on a flag.
//! candle adds the flags up and visits the hub, which runs dioid's backward pass once, from just those results.
//! Each input's node then picks up its gradient.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread::{self, ThreadId};

use candle_core::op::BackpropOp;
use candle_core::{
    CpuStorage, CudaStorage, CustomOp1, Device, Error, Layout, Result, Shape, Storage,
    Tensor as Candle, bail,
};
use dioid_tensor::{DType, Tensor, borrowing, vjp_detached};

use crate::values::{self, Exported, Source};

/// What a call leaves for the backward pass.
pub struct History {
    inputs: Vec<Candle>,
    /// The same as dioid's tensors, which have values only while a pass holds the lock.
    lent: Mutex<Vec<Tensor>>,
    /// The results that are tracked.
    roots: Vec<Option<Tensor>>,
    /// What one node leaves for another. Several threads may each run a backward pass through one graph.
    parcels: Mutex<HashMap<(ThreadId, Parcel), Candle>>,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Parcel {
    Cotangent(usize),
    Gradient(usize),
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl History {
    pub fn new(inputs: Vec<Candle>, lent: Vec<Tensor>, roots: Vec<Option<Tensor>>) -> Arc<Self> {
        Arc::new(Self { inputs, lent: Mutex::new(lent), roots, parcels: Mutex::default() })
    }

    /// Makes candle tensors of the results, and ties the tracked ones to the inputs.
    pub fn record(self: Arc<Self>, results: Vec<Exported>, device: &Device) -> Result<Vec<Candle>> {
        let node = |value, role| Node::new(value, role, &self);
        let token = |len: usize| {
            values::export(0, Tensor::zeros([len], DType::F32).map_err(Error::wrap)?, device)
        };
        let of_input =
            |index: usize| self.inputs[index].apply_op1(node(token(1)?, Role::Input(index)));
        let tokens =
            tracked(&lock(&self.lent)).into_iter().map(of_input).collect::<Result<Vec<_>>>()?;
        let hub = match tokens.is_empty() {
            true => None,
            false => {
                Some(Candle::cat(&tokens, 0)?.apply_op1(node(token(results.len())?, Role::Hub))?)
            }
        };
        let tensor = |(index, (storage, shape)): (usize, Exported)| match (&hub, &self.roots[index])
        {
            (Some(hub), Some(_)) => hub.apply_op1(node((storage, shape), Role::Result(index))),
            _ => Ok(Candle::from_storage(storage, shape, BackpropOp::none(), false)),
        };
        results.into_iter().enumerate().map(tensor).collect()
    }

    fn leave(&self, parcel: Parcel, tensor: Candle) {
        lock(&self.parcels).insert((thread::current().id(), parcel), tensor);
    }

    fn take(&self, parcel: Parcel) -> Result<Candle> {
        let tensor = lock(&self.parcels).remove(&(thread::current().id(), parcel));
        tensor.ok_or_else(|| Error::msg("dioid_candle::call: its nodes were visited out of order"))
    }

    /// Writing and reading flags waits for a GPU. If only one result is tracked, it must be the one that was used.
    fn needs_flags(&self) -> bool {
        self.roots.iter().flatten().count() > 1
    }

    /// Takes the cotangents of the results that `flags` marks, and leaves the gradient of each tracked input.
    fn pull_back(&self, flags: &Candle) -> Result<()> {
        let used = if self.needs_flags() { flags.to_vec1()? } else { vec![1f32; self.roots.len()] };
        let (mut roots, mut cotangents) = (Vec::new(), Vec::new());
        for (index, (root, flag)) in self.roots.iter().zip(used).enumerate() {
            if let Some(root) = root.as_ref().filter(|_| flag != 0.0) {
                roots.push(root.clone());
                cotangents.push(self.take(Parcel::Cotangent(index))?);
            }
        }
        let lent = lock(&self.lent);
        let wanted = tracked(&lent);
        let sources: Vec<_> = self.inputs.iter().chain(&cotangents).map(Source::new).collect();
        let gradients = borrowing(|scope| {
            let (inputs, cotangents) = sources.split_at(lent.len());
            inputs.iter().zip(&*lent).try_for_each(|(source, lent)| source.resume(scope, lent))?;
            // The closure may have left a result on another device than candle's.
            let cotangents = cotangents.iter().zip(&roots).map(|(source, root)| {
                source.lend(scope)?.to_device(root.device()).map_err(Error::wrap)
            });
            let targets: Vec<_> = wanted.iter().map(|&input| lent[input].clone()).collect();
            let gradients = vjp_detached(&roots, &cotangents.collect::<Result<_>>()?, &targets);
            let gradients = wanted.iter().zip(gradients.map_err(Error::wrap)?);
            gradients
                .map(|(&input, dx)| values::export(input, dx, flags.device()))
                .collect::<Result<Vec<_>>>()
        })?;
        drop(sources);
        for (input, gradient) in wanted.into_iter().zip(gradients) {
            // It is tied to its input, so that differentiating it is an error, and not silently zero.
            let gradient = self.inputs[input]
                .apply_op1(Node { value: Mutex::new(Some(gradient)), role: None })?;
            self.leave(Parcel::Gradient(input), gradient);
        }
        Ok(())
    }
}

fn tracked(tensors: &[Tensor]) -> Vec<usize> {
    (0..tensors.len()).filter(|&index| tensors[index].is_tracked()).collect()
}

/// An operation whose value has been computed already.
struct Node {
    value: Mutex<Option<Exported>>,
    /// A gradient has none.
    role: Option<(Role, Arc<History>)>,
}

enum Role {
    Input(usize),
    Hub,
    Result(usize),
}

impl Node {
    fn new(value: Exported, role: Role, history: &Arc<History>) -> Self {
        Self { value: Mutex::new(Some(value)), role: Some((role, Arc::clone(history))) }
    }
}

impl CustomOp1 for Node {
    fn name(&self) -> &'static str {
        "dioid"
    }

    fn cpu_fwd(&self, _: &CpuStorage, _: &Layout) -> Result<(CpuStorage, Shape)> {
        match lock(&self.value).take() {
            Some((Storage::Cpu(storage), shape)) => Ok((storage, shape)),
            _ => bail!("dioid_candle::call: a node has no value on the CPU"),
        }
    }

    fn cuda_fwd(&self, _: &CudaStorage, _: &Layout) -> Result<(CudaStorage, Shape)> {
        match lock(&self.value).take() {
            Some((Storage::Cuda(storage), shape)) => Ok((storage, shape)),
            _ => bail!("dioid_candle::call: a node has no value on its GPU"),
        }
    }

    fn bwd(&self, argument: &Candle, _: &Candle, cotangent: &Candle) -> Result<Option<Candle>> {
        let Some((role, history)) = &self.role else {
            bail!(
                "dioid_candle::call: its gradient cannot be differentiated in candle; `detach` it, or \
                 return it from the closure, where `dioid::grad` computes it"
            );
        };
        let passed = match *role {
            Role::Result(index) => {
                history.leave(Parcel::Cotangent(index), cotangent.detach());
                if history.needs_flags() {
                    let flags = (0..argument.elem_count()).map(|at| f32::from(at == index));
                    Candle::from_iter(flags, argument.device())
                } else {
                    argument.zeros_like()
                }
            }
            Role::Hub => history.pull_back(cotangent).and_then(|()| argument.zeros_like()),
            Role::Input(index) => history.take(Parcel::Gradient(index)),
        };
        passed.map(Some)
    }
}
