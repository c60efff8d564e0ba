//! Fresh weights.

use dioid_cpu::memory;
use dioid_tensor::{DType, Error, Key, Result, Tensor, bail};

use crate::cell::Cell;
use crate::layer::Layer;
use crate::layout::{LayerForm, LayerSizes, Layout};
use crate::stack::{Stack, StackConfig};

const OP: &str = "rnn_init";

/// How fresh layers start. They are f32 and have a bias unless told otherwise.
///
/// ```
/// use dioid_rnn::{Cell, DType, Init, Key, Layout};
///
/// let layer = Init::torch().bias(false).dtype(DType::F64).layer(&Key::new(0), Cell::GRU, 5, 2)?;
/// assert_eq!((layer.layout(), layer.weight("bias_ih").is_some()), (Layout::Torch, false));
/// # Ok::<(), dioid_rnn::Error>(())
/// ```
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct Init {
    layout: Layout,
    dtype: DType,
    bias: bool,
    projection: Option<usize>,
}

impl Init {
    /// As in Keras, and in its layout: `kernel` is uniform within `±√(6 / (I + GH))`,
    /// `recurrent_kernel` has orthonormal rows, and the bias is 0, but 1 for an LSTM's forget gate.
    pub fn keras() -> Self {
        Self { layout: Layout::Keras, dtype: DType::F32, bias: true, projection: None }
    }

    /// As in PyTorch, and in its layout: every weight and bias is uniform within `±1/√H`.
    pub fn torch() -> Self {
        Self { layout: Layout::Torch, ..Self::keras() }
    }

    /// Sets the dtype, which must be a float.
    pub fn dtype(self, dtype: DType) -> Self {
        Self { dtype, ..self }
    }

    /// Sets whether layers have a bias.
    pub fn bias(self, bias: bool) -> Self {
        Self { bias, ..self }
    }

    /// Gives LSTMs a [projection](Layer::torch_projected) to `size` values, or with 0 none, as PyTorch's
    /// `proj_size` does. Only PyTorch's layout holds one.
    pub fn proj_size(self, size: usize) -> Self {
        Self { projection: (size > 0).then_some(size), ..self }
    }

    /// A layer from `inputs` features to `units`.
    ///
    /// # Errors
    /// If `units` is 0, the dtype is not a float, `key` is a batch, the weights are too large to
    /// allocate, or PyTorch's layout is asked for a [`Cell::GRU_RESET_BEFORE`]. Also if `proj_size` is
    /// above `units`, or is set for a GRU or for Keras's layout.
    pub fn layer(&self, key: &Key, cell: Cell, inputs: usize, units: usize) -> Result<Layer> {
        let sizes = LayerSizes { inputs, units, projection: self.projection };
        let form = LayerForm { cell, layout: self.layout, projects: self.projection.is_some() };
        sizes.check(OP)?;
        form.check(OP)?;
        if !self.dtype.is_float() {
            bail!(DType, OP, "dtype is {}, but must be a float", self.dtype);
        }
        key.check_single(OP)?;
        let (shapes, wide) = (form.shapes(sizes, self.bias), self.dtype.wide());
        let keys = key.split(shapes.len())?;
        let draw = |(index, shape): (usize, &Vec<usize>)| {
            let key = keys.index(index)?;
            let uniform = |limit: f64| (key.uniform(shape, wide)? * (2.0 * limit))? - limit;
            match (self.layout, index) {
                (Layout::Keras, 0) => uniform((6.0 / (inputs + shape[1]) as f64).sqrt()),
                (Layout::Keras, 1) => orthonormal(&key.normal(shape, DType::F64)?),
                (Layout::Keras, _) if cell.is_lstm() => {
                    let gates = Tensor::from_vec(vec![0.0f32, 1.0, 0.0, 0.0], [4, 1])?;
                    gates.broadcast_to([4, units])?.contiguous()?.reshape(shape)
                }
                (Layout::Keras, _) => Tensor::zeros(shape, wide),
                _ => uniform((units as f64).sqrt().recip()),
            }?
            .to_dtype(self.dtype)
        };
        let tensors = shapes.iter().enumerate().map(draw).collect::<Result<_>>()?;
        Layer::new(OP, form, tensors, &str::to_owned)
    }

    /// A stack from `inputs` features to `units` in each direction. The layers above the first take
    /// `D·units` features, or `D·proj_size`.
    ///
    /// # Errors
    /// As [`layer`](Self::layer), and if `num_layers` is 0.
    pub fn stack(
        &self,
        key: &Key,
        config: &StackConfig,
        inputs: usize,
        units: usize,
    ) -> Result<Stack> {
        let StackConfig { cell, num_layers, directions } = *config;
        let count = num_layers.saturating_mul(directions);
        let mut layers =
            memory::with_capacity(count).map_err(|error| Error::from(error).in_op(OP))?;
        for index in 0..count {
            let below = layers.first().filter(|_| index >= directions).map(Layer::output_size);
            let inputs = below.map_or(inputs, |width| directions * width);
            layers.push(self.layer(&key.fold_in(index as i64)?, cell, inputs, units)?);
        }
        Stack::new(layers, directions == 2)
    }
}

/// Gram-Schmidt on the rows, by halves so that the work is in matrix products. Normal rows that are
/// three times as long as they are many are far from dependent, so one pass is accurate.
fn orthonormal(rows: &Tensor) -> Result<Tensor> {
    let half = rows.shape()[0] / 2;
    if half == 0 {
        return rows / rows.square()?.sum_all()?.sqrt();
    }
    let (top, bottom) = (orthonormal(&rows.slice(0, ..half)?)?, rows.slice(0, half..)?);
    let along_top = bottom.matmul(&top.transpose(0, 1)?)?.matmul(&top)?;
    Tensor::concat(&[top, orthonormal(&bottom.sub(along_top)?)?], 0)
}
