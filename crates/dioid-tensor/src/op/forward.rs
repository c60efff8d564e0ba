//! What an operation sees while its outputs are declared and written.

use smallvec::SmallVec;

use super::Input;
use crate::dtype::{Buffer, Number, SliceMut};
use crate::layout::Layout;
use crate::{DType, Element, Result, bail};

/// The argument of [`Op::shapes`](super::Op::shapes).
///
/// ```
/// # use dioid_tensor::op::ShapeContext;
/// # use dioid_tensor::{DType, Result};
/// // `max(x, 0)`, whose residual is a mask of where `x` is positive.
/// fn shapes(cx: &mut ShapeContext<'_>) -> Result<()> {
///     let [x] = cx.inputs()?;
///     cx.output(x.shape(), x.dtype())?;
///     cx.extra(x.shape(), DType::Bool)
/// }
/// ```
pub struct ShapeContext<'a> {
    pub(super) inputs: &'a [Input<'a>],
    /// The outputs, then the residuals.
    pub(super) outputs: SmallVec<[(Layout, DType); 2]>,
    pub(super) residuals: usize,
}

/// The argument of [`Op::forward`](super::Op::forward).
///
/// ```
/// # use dioid_tensor::op::ForwardContext;
/// # use dioid_tensor::Result;
/// // `max(x, 0)`, whose residual is a mask of where `x` is positive.
/// fn forward(cx: &mut ForwardContext<'_>) -> Result<()> {
///     let x = cx.input(0)?.values::<f32>()?;
///     cx.output::<f32>(0)?.iter_mut().zip(x.iter()).for_each(|(y, x)| *y = x.max(0.0));
///     if let Some(mask) = cx.extra::<bool>(0)? {
///         mask.iter_mut().zip(x.iter()).for_each(|(slot, &x)| *slot = x > 0.0);
///     }
///     Ok(())
/// }
/// ```
pub struct ForwardContext<'a> {
    inputs: &'a [Input<'a>],
    /// The outputs, then the residuals.
    declared: &'a [(Layout, DType)],
    /// Each is handed out once. Residuals that nothing will read are not here.
    buffers: Buffers<'a>,
    residuals: usize,
    /// Whether the buffers are as the allocator gave them.
    pub(super) fresh: bool,
}

/// An operation's buffers, inline for any number that a loop's step is likely to meet.
type Buffers<'a> = SmallVec<[Option<SliceMut<'a>>; 16]>;

/// The methods that both contexts have.
macro_rules! input_methods {
    () => {
        /// The number of inputs.
        pub fn input_count(&self) -> usize {
            self.inputs.len()
        }

        /// One input.
        ///
        /// # Errors
        /// If there is no such input.
        pub fn input(&self, index: usize) -> Result<Input<'a>> {
            match self.inputs.get(index) {
                Some(&input) => Ok(self.seen(input)),
                None => bail!(Op, "", "there is no input {index} among {}", self.inputs.len()),
            }
        }

        /// All inputs.
        ///
        /// # Errors
        /// If there are not exactly `N`.
        #[inline]
        pub fn inputs<const N: usize>(&self) -> Result<[Input<'a>; N]> {
            match <[Input<'a>; N]>::try_from(self.inputs) {
                Ok(inputs) => Ok(inputs.map(|input| self.seen(input))),
                Err(_) => bail!(Op, "", "takes {N} inputs, not {}", self.inputs.len()),
            }
        }
    };
}

impl<'a> ShapeContext<'a> {
    input_methods!();

    #[inline]
    fn seen(&self, input: Input<'a>) -> Input<'a> {
        Input::new(None, input.layout(), input.dtype())
    }

    /// Declares the next output.
    ///
    /// # Errors
    /// If its size overflows, its rank is above 64, or it follows a residual.
    pub fn output(&mut self, shape: &[usize], dtype: DType) -> Result<()> {
        if self.residuals > 0 {
            bail!(Op, "", "outputs must be declared before residuals");
        }
        self.outputs.push((Layout::contiguous("", shape)?, dtype));
        Ok(())
    }

    /// Declares the next residual: an extra output that only the backward pass reads.
    ///
    /// A second derivative that would depend on it is an error.
    ///
    /// # Errors
    /// If its size overflows, or its rank is above 64.
    #[doc(alias = "residual")]
    pub fn extra(&mut self, shape: &[usize], dtype: DType) -> Result<()> {
        self.outputs.push((Layout::contiguous("", shape)?, dtype));
        self.residuals += 1;
        Ok(())
    }
}

impl<'a> ForwardContext<'a> {
    input_methods!();

    #[inline]
    fn seen(&self, input: Input<'a>) -> Input<'a> {
        input
    }

    /// The context for writing the outputs `declared`, of which the last `residuals` are residuals.
    #[doc(hidden)]
    #[inline]
    pub fn new(inputs: &'a [Input<'a>], declared: &'a [(Layout, DType)], residuals: usize) -> Self {
        Self { inputs, declared, buffers: SmallVec::new(), residuals, fresh: false }
    }

    /// Supplies the buffer of the next output.
    #[doc(hidden)]
    #[inline]
    pub fn lend(&mut self, buffer: SliceMut<'a>) {
        self.buffers.push(Some(buffer));
    }

    /// Every input.
    #[doc(hidden)]
    #[inline]
    pub fn all_inputs(&self) -> &'a [Input<'a>] {
        self.inputs
    }

    /// The buffer of every output, and then of the residuals if they will be read.
    #[doc(hidden)]
    #[inline]
    pub fn all_outputs(&mut self) -> impl Iterator<Item = SliceMut<'a>> {
        self.buffers.drain(..).flatten()
    }

    /// The shape that was declared for an output.
    ///
    /// # Errors
    /// If there is no such output.
    #[inline]
    pub fn output_shape(&self, index: usize) -> Result<&'a [usize]> {
        match self.declared[..self.declared.len() - self.residuals].get(index) {
            Some((layout, _)) => Ok(layout.shape()),
            None => bail!(Op, "", "output {index} was not declared"),
        }
    }

    /// The row-major buffer of an output. Its contents are unspecified, so clear it before adding into it.
    ///
    /// # Errors
    /// If there is no such output, `T` is not its dtype, or it was taken before.
    pub fn output<T: Element>(&mut self, index: usize) -> Result<&'a mut [T]> {
        self.output_shape(index)?;
        self.take(index).map(unspecified)
    }

    /// As [`output`](Self::output), for an output that is added into.
    #[doc(hidden)]
    pub fn zeroed_output<T: Element>(&mut self, index: usize) -> Result<&'a mut [T]> {
        self.output_shape(index)?;
        let values = self.take(index)?;
        if !(self.fresh && Buffer::starts_zeroed(T::DTYPE, values.len())) {
            values.fill(T::default());
        }
        Ok(values)
    }

    /// The buffer of a residual, or `None` if no backward pass will read it. Residuals
    /// are numbered from 0, separately from the outputs.
    ///
    /// # Errors
    /// As [`output`](Self::output).
    #[doc(alias = "residual")]
    pub fn extra<T: Element>(&mut self, index: usize) -> Result<Option<&'a mut [T]>> {
        if index >= self.residuals {
            bail!(Op, "", "residual {index} was not declared");
        }
        let index = self.declared.len() - self.residuals + index;
        (index < self.buffers.len()).then(|| self.take(index).map(unspecified)).transpose()
    }

    #[inline(never)]
    fn take<T: Element>(&mut self, index: usize) -> Result<&'a mut [T]> {
        let Some(buffer) = self.buffers.get_mut(index).and_then(Option::take) else {
            bail!(Op, "", "the buffer of output {index} was taken twice");
        };
        match T::of_slice_mut(buffer) {
            Ok(values) => Ok(values),
            Err(dtype) => bail!(DType, "", "output {index} is {dtype}, not {}", T::DTYPE),
        }
    }
}

/// Debug builds poison all but huge buffers, so that an operation that counts on zeros is found out.
fn unspecified<T: Element>(values: &mut [T]) -> &mut [T] {
    if cfg!(debug_assertions) && values.len() <= 1 << 20 {
        values.fill(T::from_number(Number::Int(-77)));
    }
    values
}
