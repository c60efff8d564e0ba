//! From operands and options to a [`Geometry`], or to an error.

mod axis;

use axis::{AxisCall, LARGEST};
use dioid_tensor::internal::same_dtype;
use dioid_tensor::{Result, Tensor, bail};

use crate::geometry::{Axis, Geometry};
use crate::options::AxisOptions;

/// An operation's name and options. It has one or two axes.
pub struct Call<'a> {
    pub op: &'a str,
    pub axes: &'a [AxisOptions],
    pub groups: usize,
}

impl Call<'_> {
    /// The geometry of a transposed convolution.
    pub fn transposed(
        &self,
        input: &Tensor,
        weight: &Tensor,
        bias: Option<&Tensor>,
    ) -> Result<Geometry> {
        self.transposed_parameters(weight, bias)?;
        let (batch, channels, sizes) = self.input(input, weight)?;
        let (op, given, shape) = (self.op, input.shape(), weight.shape());
        let taken = shape[0];
        if channels != taken {
            let rule = format!("weight {shape:?} takes {taken}");
            bail!(Shape, op, "input {given:?} has {channels} channels but {rule}");
        }
        self.geometry(batch, shape, |axis| axis.enlarged(sizes[axis.index], shape[axis.index + 2]))
    }

    /// The geometry of an ordinary convolution.
    pub fn ordinary(
        &self,
        input: &Tensor,
        weight: &Tensor,
        bias: Option<&Tensor>,
    ) -> Result<Geometry> {
        let (shape, groups) = (weight.shape(), self.groups);
        self.weight(weight, "output")?;
        self.bias(bias, weight, shape[0] as u128)?;
        let (batch, channels, sizes) = self.input(input, weight)?;
        let taken = shape[1] as u128 * groups as u128;
        if channels as u128 != taken {
            let rule = format!("weight {shape:?} takes {taken} with groups = {groups}");
            bail!(Shape, self.op, "input {:?} has {channels} channels but {rule}", input.shape());
        }
        self.geometry(batch, shape, |axis| axis.reduced(sizes[axis.index], shape[axis.index + 2]))
    }

    /// All that can be checked of a transposed convolution without an input.
    pub fn transposed_parameters(&self, weight: &Tensor, bias: Option<&Tensor>) -> Result<()> {
        self.weight(weight, "input")?;
        self.bias(bias, weight, weight.shape()[1] as u128 * self.groups as u128)
    }

    /// The options on their own.
    pub fn options(&self) -> Result<()> {
        if self.groups == 0 {
            bail!(Value, self.op, "groups is 0, but must be at least 1");
        }
        (0..self.axes.len()).try_for_each(|index| self.axis(index).options())
    }

    /// The channels of one group, from all those on a `side`.
    pub fn per_group(&self, channels: usize, side: &str) -> Result<usize> {
        self.options()?;
        let Self { op, groups, .. } = *self;
        if !channels.is_multiple_of(groups) {
            bail!(Shape, op, "groups = {groups} does not divide the {channels} {side} channels");
        }
        Ok(channels / groups)
    }

    /// `side` names the channels along the weight's first axis.
    pub fn weight(&self, weight: &Tensor, side: &str) -> Result<()> {
        self.options()?;
        let (op, shape, rank, groups) = (self.op, weight.shape(), self.axes.len() + 2, self.groups);
        if shape.len() != rank {
            bail!(Shape, op, "weight {shape:?} has rank {}, not {rank}", shape.len());
        } else if shape.contains(&0) {
            bail!(Shape, op, "weight {shape:?} has a size of 0");
        } else if !weight.dtype().is_float() {
            bail!(DType, op, "weight is {}, but must be a float", weight.dtype());
        } else if shape[0] % groups != 0 {
            let channels = format!("the {} {side} channels of weight {shape:?}", shape[0]);
            bail!(Shape, op, "groups = {groups} does not divide {channels}");
        }
        Ok(())
    }

    fn bias(&self, bias: Option<&Tensor>, weight: &Tensor, channels: u128) -> Result<()> {
        let Some(bias) = bias else { return Ok(()) };
        if !matches!(bias.shape(), &[len] if len as u128 == channels) {
            let (op, shape) = (self.op, bias.shape());
            bail!(Shape, op, "bias is {shape:?}, not [{channels}]: one for each output channel");
        }
        same_dtype(self.op, ("weight", weight.dtype()), ("bias", bias.dtype())).map(drop)
    }

    /// The input's batch, channels and spatial sizes.
    fn input<'t>(&self, input: &'t Tensor, weight: &Tensor) -> Result<(usize, usize, &'t [usize])> {
        let (op, shape, rank, least) = (self.op, input.shape(), input.rank(), self.axes.len() + 1);
        let (batch, sample) = match rank.checked_sub(least) {
            Some(0) => (1, shape),
            Some(1) => (shape[0], &shape[1..]),
            _ => bail!(Shape, op, "input {shape:?} has rank {rank}, not {least} or {}", least + 1),
        };
        if sample.contains(&0) {
            bail!(Shape, op, "input {shape:?} has a size of 0, which only the batch may have");
        }
        same_dtype(op, ("input", input.dtype()), ("weight", weight.dtype()))?;
        Ok((batch, sample[0], &sample[1..]))
    }

    fn geometry(
        &self,
        batch: usize,
        weight: &[usize],
        resolve: impl Fn(AxisCall<'_>) -> Result<Axis>,
    ) -> Result<Geometry> {
        let (mut axes, groups) = ([Axis::UNIT; 2], self.groups);
        for (index, axis) in axes[2 - self.axes.len()..].iter_mut().enumerate() {
            *axis = resolve(self.axis(index))?;
        }
        let (coarse_channels, fine_channels) = (weight[0] / groups, weight[1]);
        let geometry =
            Geometry { batch, groups, coarse_channels, fine_channels, axes, route: None };
        // The input's own shape is known to fit.
        for shape in [geometry.coarse_shape(), geometry.fine_shape()] {
            let len =
                shape.iter().fold(1u128, |len, &size| len.saturating_mul(size.max(1) as u128));
            if len > LARGEST {
                bail!(
                    OutOfMemory,
                    self.op,
                    "the output's number of elements overflows: the input, weight, stride, dilation \
                     and padding give it the shape {shape:?}"
                );
            }
        }
        Ok(geometry)
    }

    fn axis(&self, index: usize) -> AxisCall<'_> {
        let name = if self.axes.len() == 1 { "length" } else { ["height", "width"][index] };
        AxisCall { op: self.op, name, index, options: self.axes[index] }
    }
}
