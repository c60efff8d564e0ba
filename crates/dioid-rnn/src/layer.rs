//! One LSTM or GRU layer.

use std::fmt;

use dioid_tensor::internal::take_field;
use dioid_tensor::{DType, DynTree, Result, Tensor, Tree};

use crate::cell::Cell;
use crate::fused::{self, Prepared};
use crate::layout::{Label, LayerForm, LayerSizes, Layout};

/// An LSTM or GRU layer: a [`Cell`], and its weights in a [`Layout`].
///
/// It is a [`Tree`] whose leaves are the weights under the layout's names. They are used as they are
/// stored, and their gradients have the same layout. [`Init`](crate::Init) makes a fresh layer.
///
/// ```
/// use dioid_rnn::{Cell, DType, Init, Key, LayerOptions, Tree, grad};
///
/// let layer = Init::keras().layer(&Key::new(0), Cell::LSTM, 8, 16)?.tracked();
/// let x = Key::new(1).normal([4, 10, 8], DType::F32)?;
///
/// let y = layer.apply(&x, &LayerOptions::new().return_sequences(true))?;
/// assert_eq!((y.outputs.shape(), y.h.shape()), (&[4, 10, 16][..], &[4, 16][..]));
///
/// let gradients = grad(&y.last_output.sum_all()?, &layer)?;
/// assert_eq!(gradients.weight("kernel").map(|kernel| kernel.shape()), Some(&[8, 64][..]));
/// # Ok::<(), dioid_rnn::Error>(())
/// ```
#[derive(Clone)]
pub struct Layer {
    pub(crate) form: LayerForm,
    /// Those of `tensors`, unless a tree's leaves were replaced by others.
    sizes: LayerSizes,
    dtype: DType,
    /// In the order of the layout's names. The biases may be absent, and a projection follows them.
    pub(crate) tensors: Vec<Tensor>,
    pub(crate) prepared: Option<Prepared>,
    /// Whether `tensors` are known to fit.
    checked: bool,
}

impl Layer {
    /// A layer of Keras's `kernel [I, GH]`, `recurrent_kernel [H, GH]` and `bias`.
    ///
    /// # Errors
    /// If a shape is not the [`Layout`]'s, `H` is 0, or the tensors do not share one float dtype.
    pub fn keras(
        cell: Cell,
        kernel: &Tensor,
        recurrent_kernel: &Tensor,
        bias: Option<&Tensor>,
    ) -> Result<Self> {
        Self::of(cell, Layout::Keras, [kernel, recurrent_kernel], bias.as_slice())
    }

    /// A layer of PyTorch's `weight_ih [GH, I]`, `weight_hh [GH, H]` and `(bias_ih, bias_hh)`.
    ///
    /// # Errors
    /// As [`keras`](Self::keras), and for [`Cell::GRU_RESET_BEFORE`], which PyTorch lacks.
    pub fn torch(
        cell: Cell,
        weight_ih: &Tensor,
        weight_hh: &Tensor,
        biases: Option<(&Tensor, &Tensor)>,
    ) -> Result<Self> {
        let biases = biases.map(<[_; 2]>::from);
        Self::of(cell, Layout::Torch, [weight_ih, weight_hh], biases.as_slice().as_flattened())
    }

    /// An LSTM with PyTorch's `proj_size`: `weight_hr [P, H]` projects each step's `h` from `H` values to
    /// `P`. The output, `h0` and the final `h` are then `P` wide, and `weight_hh` is `[4H, P]`.
    ///
    /// ```
    /// use dioid_rnn::{Cell, DType, Layer, LayerOptions, Tensor};
    ///
    /// let zeros = |shape: &[usize]| Tensor::zeros(shape, DType::F32);
    /// let (weight_ih, weight_hh, weight_hr) = (zeros(&[12, 5])?, zeros(&[12, 2])?, zeros(&[2, 3])?);
    /// let lstm = Layer::torch_projected(Cell::LSTM, &weight_ih, &weight_hh, None, &weight_hr)?;
    /// let y = lstm.apply(&zeros(&[1, 7, 5])?, &LayerOptions::new())?;
    /// assert_eq!((y.h.shape(), y.c.unwrap().shape()), (&[1, 2][..], &[1, 3][..]));
    /// # Ok::<(), dioid_rnn::Error>(())
    /// ```
    ///
    /// # Errors
    /// As [`keras`](Self::keras), if the cell is no LSTM, and if `P` is not from 1 to `H`.
    #[doc(alias = "proj_size")]
    pub fn torch_projected(
        cell: Cell,
        weight_ih: &Tensor,
        weight_hh: &Tensor,
        biases: Option<(&Tensor, &Tensor)>,
        weight_hr: &Tensor,
    ) -> Result<Self> {
        let biases = biases.into_iter().flat_map(<[_; 2]>::from);
        let tensors = [weight_ih, weight_hh].into_iter().chain(biases).chain([weight_hr]);
        let form = LayerForm { cell, layout: Layout::Torch, projects: true };
        Self::new(cell.name(), form, tensors.cloned().collect(), &str::to_owned)
    }

    /// A layer of ONNX's `W [1, GH, I]`, `R [1, GH, H]` and `B [1, 2GH]`. For two directions, see
    /// [`Stack::onnx`](crate::Stack::onnx).
    ///
    /// # Errors
    /// As [`keras`](Self::keras).
    pub fn onnx(cell: Cell, w: &Tensor, r: &Tensor, b: Option<&Tensor>) -> Result<Self> {
        Self::of(cell, Layout::Onnx, [w, r], b.as_slice())
    }

    /// A layer without a projection.
    fn of(cell: Cell, layout: Layout, kernels: [&Tensor; 2], biases: &[&Tensor]) -> Result<Self> {
        let tensors = kernels.iter().chain(biases).map(|&tensor| tensor.clone()).collect();
        Self::new(cell.name(), LayerForm { cell, layout, projects: false }, tensors, &str::to_owned)
    }

    pub(crate) fn new(
        op: &str,
        form: LayerForm,
        tensors: Vec<Tensor>,
        label: &Label<'_>,
    ) -> Result<Self> {
        let (sizes, dtype) = (form.sizes(op, &tensors, label)?, tensors[0].dtype());
        Ok(Self { form, sizes, dtype, tensors, prepared: None, checked: true })
    }

    /// The step that it computes.
    pub fn cell(&self) -> Cell {
        self.form.cell
    }

    /// How its weights are stored.
    pub fn layout(&self) -> Layout {
        self.form.layout
    }

    /// `I`, the width of its input.
    pub fn input_size(&self) -> usize {
        self.sizes.inputs
    }

    /// `H`, the width of each gate and of an LSTM's `c`.
    pub fn units(&self) -> usize {
        self.sizes.units
    }

    /// The width of its output and of `h`: `H`, or `P` if it has a projection.
    pub fn output_size(&self) -> usize {
        self.sizes.outputs()
    }

    /// The dtype of its weights, inputs and results.
    pub fn dtype(&self) -> DType {
        self.dtype
    }

    /// The weight that has one of the [`Layout`]'s names, if there is one.
    pub fn weight(&self, name: &str) -> Option<&Tensor> {
        self.named().find(|(own, _)| *own == name).map(|(_, tensor)| tensor)
    }

    pub(crate) fn named(&self) -> impl Iterator<Item = (&'static str, &Tensor)> {
        self.form.names(self.tensors.len()).zip(&self.tensors)
    }

    /// This layer with other tensors. A tree may hold anything of the same structure, such as an
    /// optimiser's moments, so a misfit is an error only once the layer is used.
    pub(crate) fn with_tensors(&self, tensors: Vec<Tensor>) -> Self {
        match self.form.sizes("", &tensors, &|_| String::new()) {
            Ok(sizes) => {
                let dtype = tensors[0].dtype();
                Self { sizes, dtype, tensors, prepared: None, checked: true, ..*self }
            }
            Err(_) => Self { tensors, prepared: None, checked: false, ..*self },
        }
    }

    pub(crate) fn check(&self, op: &str, label: &Label<'_>) -> Result<()> {
        if self.checked { Ok(()) } else { self.form.sizes(op, &self.tensors, label).map(drop) }
    }

    /// The same layer in another layout. Gradients pass through the conversion.
    ///
    /// A lone Keras bias becomes `b_x`, with `b_h = 0`. Two biases become their sum where Keras
    /// has one.
    ///
    /// ```
    /// use dioid_rnn::{Cell, Init, Key, Layout};
    ///
    /// let onnx = Init::torch().layer(&Key::new(0), Cell::GRU, 5, 2)?.to_layout(Layout::Onnx)?;
    /// assert_eq!(onnx.weight("B").map(|bias| bias.shape()), Some(&[1, 12][..]));
    /// # Ok::<(), dioid_rnn::Error>(())
    /// ```
    ///
    /// # Errors
    /// If a [`Cell::GRU_RESET_BEFORE`] would go to PyTorch's, a projection would leave it, or the
    /// layer was rebuilt from leaves that do not fit it.
    pub fn to_layout(&self, layout: Layout) -> Result<Self> {
        self.check("to_layout", &str::to_owned)?;
        if layout == self.layout() {
            return Ok(self.clone());
        }
        let form = LayerForm { layout, ..self.form };
        form.check("to_layout")?;
        let tensors = self.form.convert(layout, self.units(), &self.tensors)?;
        Ok(Self { form, tensors, prepared: None, ..*self })
    }

    /// The same layer with a packed copy of its weights, which its calls then need not make.
    ///
    /// This pays for short sequences and small batches. Gradients work as before. A layer rebuilt
    /// from other leaves, as by an optimiser or by `tracked`, has no such copy. In a loop's body,
    /// preparing counts as reading the weights. On a CUDA device there is nothing to pack.
    ///
    /// ```
    /// use dioid_rnn::{Cell, DType, Init, Key, LayerOptions};
    ///
    /// let layer = Init::torch().layer(&Key::new(0), Cell::GRU, 5, 2)?.prepare()?;
    /// let x = Key::new(1).normal([1, 3, 5], DType::F32)?;
    /// assert_eq!(layer.apply(&x, &LayerOptions::new())?.h.shape(), [1, 2]);
    /// # Ok::<(), dioid_rnn::Error>(())
    /// ```
    ///
    /// # Errors
    /// If the copy is too large to allocate, or the layer was rebuilt from leaves that do not
    /// fit it.
    pub fn prepare(&self) -> Result<Self> {
        self.check("prepare", &str::to_owned)?;
        let mut layer = self.clone();
        let is_packable = |x: &Tensor| !x.is_stand_in() && x.device().is_cpu();
        if layer.prepared.is_none() && self.tensors.iter().all(is_packable) {
            let prepared = fused::prepare(self.form, &self.tensors);
            layer.prepared = Some(prepared.map_err(|error| error.in_op("prepare"))?);
        }
        Ok(layer)
    }
}

impl Tree for Layer {
    fn to_dyn(&self) -> DynTree {
        let entries = self.named().map(|(name, tensor)| (name.to_owned(), tensor.to_dyn()));
        DynTree::Map(entries.collect())
    }

    fn rebuild(&self, tree: DynTree) -> Result<Self> {
        let mut entries = tree.into_map(self.tensors.len())?;
        let tensors = self.named().map(|(name, old)| old.rebuild(take_field(&mut entries, name)?));
        Ok(self.with_tensors(tensors.collect::<Result<_>>()?))
    }

    fn same_settings(&self, other: &Self) -> bool {
        (self.cell(), self.layout()) == (other.cell(), other.layout())
    }
}

impl fmt::Debug for Layer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = f.debug_struct("Layer");
        fields.field("cell", &self.cell()).field("layout", &self.layout());
        for (name, tensor) in self.named() {
            fields.field(name, &format_args!("{}{:?}", tensor.dtype(), tensor.shape()));
        }
        fields.field("prepared", &self.prepared.is_some()).finish()
    }
}
