//! The sizes along one axis.

use dioid_tensor::{Result, bail};

use crate::geometry::Axis;
use crate::options::{AxisOptions, Extent, Padding};

/// Sizes are worked out in a type that holds any product of two, and must end up at most this.
pub const LARGEST: u128 = isize::MAX as u128;

/// The options of one axis, and the names that its errors use.
#[derive(Clone, Copy)]
pub struct AxisCall<'a> {
    pub op: &'a str,
    pub name: &'static str,
    pub index: usize,
    pub options: AxisOptions,
}

impl AxisCall<'_> {
    pub fn options(&self) -> Result<()> {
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

    /// The cells from the first tap of the first coarse cell to the last tap of the last.
    fn span(&self, coarse: u128, kernel: usize) -> u128 {
        (coarse - 1).saturating_mul(self.options.stride as u128).saturating_add(self.reach(kernel))
    }

    /// The part of a 'same' padding that lies at the beginning.
    fn share(&self, padding: u128) -> u128 {
        if self.options.padding == Padding::SameLower { padding.div_ceil(2) } else { padding / 2 }
    }

    /// The axis of a transposed convolution whose input has `size` cells.
    pub fn enlarged(&self, size: usize, kernel: usize) -> Result<Axis> {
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
    pub fn reduced(&self, size: usize, kernel: usize) -> Result<Axis> {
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
