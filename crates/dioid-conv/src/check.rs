//! From operands and options to a [`Geometry`], or to an error.

use dioid_tensor::internal::same_dtype;
use dioid_tensor::{Result, Tensor, bail};

use crate::geometry::{Axis, Geometry};
use crate::options::{AxisOptions, Extent, Padding};

/// Sizes are worked out in a type that holds any product of two, and must end up at most this.
const LARGEST: u128 = isize::MAX as u128;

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
        let shape = weight.shape();
        if channels != shape[0] {
            bail!(
                Shape,
                self.op,
                "input {:?} has {channels} channels but weight {shape:?} takes {}",
                input.shape(),
                shape[0]
            );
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
            bail!(
                Shape,
                self.op,
                "input {:?} has {channels} channels but weight {shape:?} takes {taken} with groups = {groups}",
                input.shape()
            );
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
        let groups = self.groups;
        if !channels.is_multiple_of(groups) {
            bail!(
                Shape,
                self.op,
                "groups = {groups} does not divide the {channels} {side} channels"
            );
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
            bail!(
                Shape,
                op,
                "groups = {groups} does not divide the {} {side} channels of weight {shape:?}",
                shape[0]
            );
        }
        Ok(())
    }

    fn bias(&self, bias: Option<&Tensor>, weight: &Tensor, channels: u128) -> Result<()> {
        let Some(bias) = bias else { return Ok(()) };
        if !matches!(bias.shape(), &[len] if len as u128 == channels) {
            let shape = bias.shape();
            bail!(
                Shape,
                self.op,
                "bias is {shape:?}, not [{channels}]: one for each output channel"
            );
        }
        same_dtype(self.op, ("weight", weight.dtype()), ("bias", bias.dtype())).map(drop)
    }

    /// The input's batch, channels and spatial sizes.
    fn input<'t>(&self, input: &'t Tensor, weight: &Tensor) -> Result<(usize, usize, &'t [usize])> {
        let (op, shape, axes) = (self.op, input.shape(), self.axes.len());
        let (batch, sample) = match shape.len().wrapping_sub(axes) {
            1 => (1, shape),
            2 => (shape[0], &shape[1..]),
            _ => {
                let rank = shape.len();
                bail!(
                    Shape,
                    op,
                    "input {shape:?} has rank {rank}, not {} or {}",
                    axes + 1,
                    axes + 2
                )
            }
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

#[derive(Clone, Copy)]
struct AxisCall<'a> {
    op: &'a str,
    name: &'static str,
    index: usize,
    options: AxisOptions,
}

impl AxisCall<'_> {
    fn options(&self) -> Result<()> {
        let (op, name, AxisOptions { stride, dilation, extent, .. }) =
            (self.op, self.name, self.options);
        for (option, value) in [("stride", stride), ("dilation", dilation)] {
            if value == 0 {
                bail!(Value, op, "{option} is 0 along the {name}, but must be at least 1");
            }
        }
        match extent {
            Extent::OutputPadding(extra) if extra >= stride.max(dilation) => bail!(
                Value,
                op,
                "output_padding is {extra} along the {name}, but must be below the larger of \
                 stride {stride} and dilation {dilation}"
            ),
            _ => Ok(()),
        }
    }

    /// The cells from the kernel's first tap to its last.
    fn reach(&self, kernel: usize) -> u128 {
        self.options.dilation as u128 * (kernel as u128 - 1) + 1
    }

    /// The cells from the first stamp's start to the last one's end.
    fn span(&self, coarse: u128, kernel: usize) -> u128 {
        (coarse - 1).saturating_mul(self.options.stride as u128).saturating_add(self.reach(kernel))
    }

    /// The part of a 'same' padding that lies at the beginning.
    fn share(&self, padding: u128) -> u128 {
        if self.options.padding == Padding::SameLower { padding.div_ceil(2) } else { padding / 2 }
    }

    /// The axis of a transposed convolution whose input has `size` cells.
    fn enlarged(&self, size: usize, kernel: usize) -> Result<Axis> {
        let (op, name, options) = (self.op, self.name, self.options);
        let (coarse, stride) = (size as u128, options.stride as u128);
        let span = self.span(coarse, kernel);
        if span > LARGEST {
            return self.overflow(size, kernel);
        }
        let (fine, begin) = match (options.padding, options.extent) {
            (Padding::Cells { begin, end }, extent) => {
                let cut = begin as u128 + end as u128;
                let (least, most) = match extent {
                    Extent::OutputPadding(extra) => (extra, extra),
                    Extent::OutputSize(_) => (0, options.stride.max(options.dilation) - 1),
                };
                let [least, most] = [least, most].map(|extra| span + extra as u128);
                if most <= cut {
                    bail!(
                        Value,
                        op,
                        "padding cuts {begin} + {end} cells from an output {name} of {most}, but \
                         at least 1 must be left"
                    );
                }
                (self.wanted(least.saturating_sub(cut).max(1), most - cut)?, begin as u128)
            }
            (_, Extent::OutputPadding(extra)) => (
                coarse * stride,
                self.share((span + extra as u128).saturating_sub(coarse * stride)),
            ),
            (_, Extent::OutputSize(_)) => {
                let fine = self.wanted((coarse - 1) * stride + 1, coarse * stride)?;
                (fine, self.share(span.saturating_sub(fine)))
            }
        };
        self.axis([coarse, fine, begin], size, kernel)
    }

    /// The output size, which may be from `least` to `most`.
    fn wanted(&self, least: u128, most: u128) -> Result<u128> {
        match self.options.extent {
            Extent::OutputPadding(_) => Ok(least),
            Extent::OutputSize(size) if (least..=most).contains(&(size as u128)) => {
                Ok(size as u128)
            }
            Extent::OutputSize(size) => bail!(
                Value,
                self.op,
                "output_size is {size} along the {}, but this input allows only {least} to {most}",
                self.name
            ),
        }
    }

    /// The axis of an ordinary convolution whose input has `size` cells.
    fn reduced(&self, size: usize, kernel: usize) -> Result<Axis> {
        let (fine, stride, reach) = (size as u128, self.options.stride as u128, self.reach(kernel));
        let (coarse, begin) = match self.options.padding {
            Padding::Cells { begin, end } => {
                let Some(room) = (fine + begin as u128 + end as u128).checked_sub(reach) else {
                    bail!(
                        Shape,
                        self.op,
                        "the input's {} of {size}, with padding {begin} + {end}, is below the \
                         {reach} cells that the weight's {kernel} taps span at dilation {}",
                        self.name,
                        self.options.dilation
                    );
                };
                (room / stride + 1, begin as u128)
            }
            Padding::SameUpper | Padding::SameLower => {
                let coarse = fine.div_ceil(stride);
                (coarse, self.share(self.span(coarse, kernel).saturating_sub(fine)))
            }
        };
        self.axis([coarse, fine, begin], size, kernel)
    }

    fn axis(&self, sizes: [u128; 3], input: usize, kernel: usize) -> Result<Axis> {
        if sizes.iter().any(|&size| size > LARGEST) || self.span(sizes[0], kernel) > LARGEST {
            return self.overflow(input, kernel);
        }
        let [coarse, fine, begin] = sizes.map(|size| size as usize);
        // A step that is never taken may be of any size.
        let stride = if coarse == 1 { self.options.stride.min(fine) } else { self.options.stride };
        let dilation = if kernel == 1 { 1 } else { self.options.dilation };
        Ok(Axis { coarse, fine, kernel, stride, dilation, begin })
    }

    fn overflow<T>(&self, input: usize, kernel: usize) -> Result<T> {
        let AxisOptions { stride, dilation, padding, extent } = self.options;
        let padding = match padding {
            Padding::Cells { begin, end } => format!("{begin} + {end}"),
            Padding::SameUpper | Padding::SameLower => "'same'".to_owned(),
        };
        let extent = match extent {
            Extent::OutputPadding(0) => String::new(),
            Extent::OutputPadding(extra) => format!(", output_padding {extra}"),
            Extent::OutputSize(size) => format!(", output_size {size}"),
        };
        bail!(
            OutOfMemory,
            self.op,
            "the output's {} overflows, with an input of {input}, a weight of {kernel} taps, \
             stride {stride}, dilation {dilation}{extent} and padding {padding}",
            self.name
        )
    }
}
