//! A transposed convolution that owns its parameters.

use std::fmt;
use std::sync::Arc;

use dioid_tensor::internal::take_field;
use dioid_tensor::{DType, DynTree, Key, Result, Tensor, Tree, with_float};

use crate::cpu::WeightCache;
use crate::options::PerAxis;
use crate::transposed::ConvTranspose;

/// A [`ConvTranspose`] with its weight and bias: a [`Tree`] with the leaves `bias` and `weight`.
///
/// ```
/// use dioid_conv::{ConvTranspose2d, DType, Key, Tensor, Tree, grad};
///
/// let options = ConvTranspose2d::new().stride(2).same_upper();
/// let layer = options.init(&Key::new(0), 16, 3, 4, DType::F32)?.tracked();
/// let y = layer.apply(&Tensor::ones([16, 5, 5], DType::F32)?)?;
/// assert_eq!(y.shape(), [3, 10, 10]);
/// let gradients = grad(&y.sum_all()?, &layer)?;
/// assert_eq!(gradients.weight().shape(), [16, 3, 4, 4]);
/// # Ok::<(), dioid_conv::Error>(())
/// ```
#[derive(Clone)]
pub struct ConvTransposeLayer<const N: usize> {
    options: ConvTranspose<N>,
    weight: Tensor,
    bias: Option<Tensor>,
    /// The packed forms of `weight`, if the layer is prepared.
    cache: Option<Arc<WeightCache>>,
}

impl<const N: usize> ConvTranspose<N> {
    /// A layer whose weight and bias are uniform within `1 / sqrt(O · kH · kW)` of zero, as
    /// PyTorch's are. `O` is `out_channels / groups`.
    ///
    /// # Errors
    /// If `key` is not a single key, a size is 0, `groups` does not divide both numbers of
    /// channels, an option is out of range, `dtype` is not a float, or the weight is too large.
    pub fn init(
        &self,
        key: &Key,
        in_channels: usize,
        out_channels: usize,
        kernel: impl PerAxis<N>,
        dtype: DType,
    ) -> Result<ConvTransposeLayer<N>> {
        let call = self.call();
        let shape =
            [&[in_channels, call.per_group(out_channels, "output")?][..], &kernel.each()].concat();
        call.transposed_parameters(&Tensor::stand_in(&shape, dtype)?, None)?;
        let (weight, bias) = kaiming(call.op, key, &shape, out_channels, dtype)?;
        self.layer(weight, Some(bias))
    }

    /// A layer with the given parameters: a weight of `[groups·I, O, kH, kW]`, and a bias of
    /// `[groups·O]`.
    ///
    /// # Errors
    /// Those of [`apply_with_bias`](Self::apply_with_bias) that do not depend on the input.
    pub fn layer(&self, weight: Tensor, bias: Option<Tensor>) -> Result<ConvTransposeLayer<N>> {
        self.call().transposed_parameters(&weight, bias.as_ref())?;
        Ok(ConvTransposeLayer { options: *self, weight, bias, cache: None })
    }
}

/// A weight of `shape` and a bias of `biases`, uniform within `1 / sqrt(fan)` of zero, where `fan` is the
/// product of the weight's later sizes. If that is 0, so is the bias.
pub fn kaiming(
    op: &str,
    key: &Key,
    shape: &[usize],
    biases: usize,
    dtype: DType,
) -> Result<(Tensor, Tensor)> {
    key.check_single(op)?;
    let fan: f64 = shape[1..].iter().map(|&size| size as f64).product();
    let (bound, keys) = (if fan > 0.0 { fan.sqrt().recip() } else { 0.0 }, key.split(2)?);
    let draw = |index, shape: &[usize]| {
        let unit = keys.index(index)?.uniform(shape, dtype.wide())?;
        ((unit * (2.0 * bound))? - bound)?.to_dtype(dtype)
    };
    Ok((draw(0, shape)?, draw(1, &[biases])?))
}

impl<const N: usize> ConvTransposeLayer<N> {
    /// The layer's output for `input`. [`ConvTranspose`] has the formula and the shapes.
    ///
    /// # Errors
    /// As [`ConvTranspose::apply`].
    pub fn apply(&self, input: &Tensor) -> Result<Tensor> {
        self.run(&self.options, input)
    }

    /// As [`apply`](Self::apply), with an [`output_size`](ConvTranspose::output_size) for this call:
    /// that of a skip connection, for example.
    ///
    /// # Errors
    /// As [`ConvTranspose::apply`].
    pub fn apply_sized(&self, input: &Tensor, output_size: impl PerAxis<N>) -> Result<Tensor> {
        self.run(&self.options.output_size(output_size), input)
    }

    fn run(&self, options: &ConvTranspose<N>, input: &Tensor) -> Result<Tensor> {
        options.run(input, &self.weight, self.bias.as_ref(), self.cache.clone())
    }

    /// The same layer, for many calls: it packs its weight in the first one and keeps the result.
    ///
    /// Clones share the packed weight, and gradients still pass. A layer that is made from other
    /// leaves, as by [`Tree::tracked`] or an optimiser, is not prepared. In a loop's body, preparing
    /// counts as reading the weight.
    ///
    /// # Errors
    /// If the weight belongs to a loop's body that has returned.
    pub fn prepare(&self) -> Result<Self> {
        if self.weight.is_stand_in() || !self.weight.device().is_cpu() {
            return Ok(self.clone());
        }
        // A record that has seen a read is never replayed on another weight.
        let first = (0..N + 2).try_fold(self.weight.detach(), |rest, _| rest.index(0, 0))?;
        with_float!(first.dtype(), F => first.item::<F>().map(drop)?, else => ());
        Ok(Self { cache: Some(self.cache.clone().unwrap_or_default()), ..self.clone() })
    }

    /// The layer without its bias.
    #[must_use]
    pub fn without_bias(self) -> Self {
        Self { bias: None, ..self }
    }

    /// The options.
    pub fn options(&self) -> &ConvTranspose<N> {
        &self.options
    }

    /// The weight, `[in_channels, out_channels / groups, kH, kW]`.
    pub fn weight(&self) -> &Tensor {
        &self.weight
    }

    /// The bias, `[out_channels]`.
    pub fn bias(&self) -> Option<&Tensor> {
        self.bias.as_ref()
    }
}

impl<const N: usize> Tree for ConvTransposeLayer<N> {
    fn to_dyn(&self) -> DynTree {
        let fields = [("bias", self.bias.to_dyn()), ("weight", self.weight.to_dyn())];
        DynTree::Map(fields.into_iter().map(|(name, tree)| (name.to_owned(), tree)).collect())
    }

    fn rebuild(&self, tree: DynTree) -> Result<Self> {
        let mut fields = tree.into_map(2)?;
        let bias = self.bias.rebuild(take_field(&mut fields, "bias")?)?;
        let weight = self.weight.rebuild(take_field(&mut fields, "weight")?)?;
        Ok(Self { options: self.options, weight, bias, cache: None })
    }

    fn same_settings(&self, other: &Self) -> bool {
        self.options == other.options
    }
}

impl<const N: usize> fmt::Debug for ConvTransposeLayer<N> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ConvTransposeLayer")
            .field("options", &self.options)
            .field("weight", &self.weight)
            .field("bias", &self.bias)
            .field("prepared", &self.cache.is_some())
            .finish()
    }
}
