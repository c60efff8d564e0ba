//! A function as Python calls it.
//!
//! NumPy's arrays are given the memory of the results. Any other framework allocates its own, for which it is
//! told their shapes, strides and dtypes, and the results are written there. A call on a GPU is told the
//! device's ordinal and the framework's current stream, and queues its work there.

use std::sync::Arc;

use dioid::{Device, Tensor};
use pyo3::prelude::*;
use pyo3::types::PyTuple;

use crate::arrays::dlpack::{self, Writable};
use crate::arrays::{self, Room, numpy};
use crate::dtypes;
use crate::error::{attached, detached};
use crate::function::Function;
use crate::multipliers::Hardware;

type Object<'py> = Bound<'py, PyAny>;

/// Some tensors' shapes, and the names of their dtypes.
type Signature<Name> = Vec<(Vec<usize>, Name)>;

/// An ordinal and a stream's handle, or nothing for the CPU.
type Gpu = Option<(usize, usize)>;

#[pyclass(frozen, module = "dioid._native")]
pub struct Call(Arc<Function>);

#[pymethods]
impl Call {
    #[new]
    fn new(description: &str, hardware: Option<&Object<'_>>) -> PyResult<Self> {
        let hardware = hardware.map(Hardware::of).transpose()?;
        attached(|| Function::shared(description, hardware).map(Self))
    }

    /// The outputs for NumPy's arrays.
    #[pyo3(signature = (*arrays))]
    fn run<'py>(&self, arrays: &Bound<'py, PyTuple>) -> PyResult<Vec<Object<'py>>> {
        let (function, py) = (&self.0, arrays.py());
        let borrow = |(at, array)| numpy::borrow(&function.op, function.input_name(at), &array);
        let inputs = arrays.iter().enumerate().map(borrow).collect::<PyResult<Vec<_>>>()?;
        let results: Vec<_> =
            detached(py, || function.run(&inputs)?.into_iter().map(numpy::Fresh::new).collect())?;
        results.into_iter().map(|result| result.into_array(py)).collect()
    }

    /// What `forward` gives for such inputs, on the CPU or on the GPU with this ordinal.
    #[pyo3(signature = (inputs, wanted, ordinal = None))]
    fn declare(
        &self,
        inputs: Signature<String>,
        wanted: Vec<usize>,
        ordinal: Option<usize>,
    ) -> PyResult<Signature<&'static str>> {
        attached(|| {
            let device = ordinal.map_or(Ok(Device::CPU), Device::cuda)?;
            let stand_in = |(at, (shape, dtype)): (usize, &(Vec<usize>, String))| {
                let dtype = dtypes::parse(&self.0.op, self.0.input_name(at), dtype)?;
                Tensor::stand_in(shape, dtype)?.to_device(&device)
            };
            let inputs: dioid::Result<Vec<_>> = inputs.iter().enumerate().map(stand_in).collect();
            Ok(signature(&self.0.plan(&inputs?, &wanted)?.results))
        })
    }

    /// The outputs, and then the residuals for the gradients of the `wanted` inputs.
    #[pyo3(signature = (inputs, wanted, allocate, gpu = None))]
    fn forward<'py>(
        &self,
        inputs: Vec<Object<'py>>,
        wanted: Vec<usize>,
        allocate: &Object<'py>,
        gpu: Gpu,
    ) -> PyResult<Vec<Object<'py>>> {
        let device = device(gpu)?;
        let inputs = self.borrow(&inputs, &device)?;
        let plan = attached(|| self.0.plan(&inputs, &wanted))?;
        self.write(&plan.results, &device, allocate, |all| plan.forward(&self.0.op, &inputs, all))
    }

    /// The gradients of the `wanted` inputs. The `arguments` are `arity` inputs, the cotangents and the residuals.
    #[pyo3(signature = (arguments, arity, wanted, allocate, gpu = None))]
    fn backward<'py>(
        &self,
        arguments: Vec<Object<'py>>,
        arity: usize,
        wanted: Vec<usize>,
        allocate: &Object<'py>,
        gpu: Gpu,
    ) -> PyResult<Vec<Object<'py>>> {
        let device = device(gpu)?;
        let arguments = self.borrow(&arguments, &device)?;
        let (plan, all) = attached(|| {
            let (inputs, rest) = arguments.split_at(arity);
            let (cotangents, residuals) = rest.split_at(rest.len() - 1);
            Ok((
                self.0.plan(inputs, &wanted)?,
                (inputs.to_vec(), residuals[0].clone(), cotangents.to_vec()),
            ))
        })?;
        self.write(plan.gradients(), &device, allocate, |gradients| {
            plan.backward(&self.0.op, all, gradients)
        })
    }
}

impl Call {
    fn borrow(&self, tensors: &[Object<'_>], device: &Device) -> PyResult<Vec<Tensor>> {
        let mut all = Vec::with_capacity(tensors.len());
        for (at, tensor) in tensors.iter().enumerate() {
            all.push(dlpack::borrow(&self.0.op, self.0.input_name(at), tensor, device)?);
        }
        Ok(all)
    }

    /// The framework's tensors `like` these, once `fill` has written their bytes.
    fn write<'py>(
        &self,
        like: &[Tensor],
        device: &Device,
        allocate: &Object<'py>,
        fill: impl FnOnce(Vec<Room<'_>>) -> dioid::Result<()> + Send,
    ) -> PyResult<Vec<Object<'py>>> {
        let py = allocate.py();
        let layout = |x: &Tensor| {
            Ok((
                PyTuple::new(py, x.shape())?,
                PyTuple::new(py, x.strides())?,
                dtypes::name(x.dtype()),
            ))
        };
        let layouts = like.iter().map(layout).collect::<PyResult<Vec<_>>>()?;
        let tensors: Vec<Object<'py>> = allocate.call1((&self.0.op, layouts))?.extract()?;
        let writable = tensors.iter().map(|tensor| Writable::new(&self.0.op, tensor, device));
        let mut writable = writable.collect::<PyResult<Vec<_>>>()?;
        let rooms = writable.iter_mut().map(Writable::room).collect();
        detached(py, || fill(rooms))?;
        Ok(tensors)
    }
}

/// Raises the fault that the finished calls on a GPU's stream have found, if any.
#[pyfunction]
pub fn poll(gpu: Gpu) -> PyResult<()> {
    device(gpu).map(drop)
}

fn device(gpu: Gpu) -> PyResult<Device> {
    gpu.map_or(Ok(Device::CPU), |(ordinal, stream)| {
        // SAFETY: the bridge names the stream that its framework has made current for this call.
        attached(|| unsafe { arrays::gpu(ordinal, stream) })
    })
}

fn signature(tensors: &[Tensor]) -> Signature<&'static str> {
    tensors.iter().map(|x| (x.shape().to_vec(), dtypes::name(x.dtype()))).collect()
}
