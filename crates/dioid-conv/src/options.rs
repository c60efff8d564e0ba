//! The options that a convolution and its transpose share.

/// A number for each of `N` spatial axes: `[usize; N]`, height first, or one `usize` for all.
///
/// ```
/// # use dioid_conv::Conv2d;
/// assert_eq!(Conv2d::new().stride(2), Conv2d::new().stride([2, 2]));
/// ```
pub trait PerAxis<const N: usize>: sealed::Sealed<N> {}

impl<const N: usize> PerAxis<N> for usize {}
impl<const N: usize> PerAxis<N> for [usize; N] {}

mod sealed {
    pub trait Sealed<const N: usize> {
        fn each(self) -> [usize; N];
    }

    impl<const N: usize> Sealed<N> for usize {
        fn each(self) -> [usize; N] {
            [self; N]
        }
    }

    impl<const N: usize> Sealed<N> for [usize; N] {
        fn each(self) -> [usize; N] {
            self
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Padding {
    Cells { begin: usize, end: usize },
    SameUpper,
    SameLower,
}

/// What settles a transposed convolution's size, which the stride leaves open.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Extent {
    OutputPadding(usize),
    OutputSize(usize),
}

/// One axis's options, unchecked.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct AxisOptions {
    pub stride: usize,
    pub dilation: usize,
    pub padding: Padding,
    pub extent: Extent,
}

impl AxisOptions {
    pub const DEFAULT: Self = Self {
        stride: 1,
        dilation: 1,
        padding: Padding::Cells { begin: 0, end: 0 },
        extent: Extent::OutputPadding(0),
    };
}

/// The constructor and the setters of a builder with the fields `axes` and `groups`.
macro_rules! shared_options {
    ($name:ident) => {
        impl<const N: usize> Default for $name<N> {
            fn default() -> Self {
                Self::new()
            }
        }

        impl<const N: usize> $name<N> {
            /// Stride 1, dilation 1, no padding and one group. `N` must be 1 or 2.
            pub const fn new() -> Self {
                const { assert!(N == 1 || N == 2, "a convolution has 1 or 2 spatial axes") };
                Self { axes: [AxisOptions::DEFAULT; N], groups: 1 }
            }

            /// The step between the places of the kernel.
            #[must_use]
            pub fn stride(self, stride: impl PerAxis<N>) -> Self {
                self.set(stride.each(), |axis, stride| axis.stride = stride)
            }

            /// The step between the kernel's taps.
            #[must_use]
            pub fn dilation(self, dilation: impl PerAxis<N>) -> Self {
                self.set(dilation.each(), |axis, dilation| axis.dilation = dilation)
            }

            /// The same padding at both ends of an axis.
            #[must_use]
            pub fn padding(self, cells: impl PerAxis<N>) -> Self {
                let cells = cells.each();
                self.asymmetric_padding(cells, cells)
            }

            /// Padding that differs between the ends: `[top, left]`, and `[bottom, right]`.
            #[must_use]
            pub fn asymmetric_padding(self, begin: impl PerAxis<N>, end: impl PerAxis<N>) -> Self {
                self.set(begin.each().into_iter().zip(end.each()), |axis, (begin, end)| {
                    axis.padding = Padding::Cells { begin, end };
                })
            }

            /// The padding with which sizes change by the stride alone. An odd cell of it goes to the
            /// end, as with ONNX's `SAME_UPPER` and Keras's `"same"`.
            #[must_use]
            pub fn same_upper(self) -> Self {
                self.set([Padding::SameUpper; N], |axis, padding| axis.padding = padding)
            }

            /// As [`same_upper`](Self::same_upper), with an odd cell at the beginning.
            #[must_use]
            pub fn same_lower(self) -> Self {
                self.set([Padding::SameLower; N], |axis, padding| axis.padding = padding)
            }

            /// Splits the channels into groups that do not mix.
            #[must_use]
            pub fn groups(self, groups: usize) -> Self {
                Self { groups, ..self }
            }

            fn set<V>(
                mut self,
                values: impl IntoIterator<Item = V>,
                set: impl Fn(&mut AxisOptions, V),
            ) -> Self {
                self.axes.iter_mut().zip(values).for_each(|(axis, value)| set(axis, value));
                self
            }
        }
    };
}

pub(crate) use shared_options;
