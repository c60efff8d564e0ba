//! What an operation sees while its outputs are declared and written.

use smallvec::SmallVec;

use super::Input;
use crate::dtype::Buffer;
use crate::layout::Layout;
use crate::{DType, Element, Result, Tensor, bail};

/// The argument of [`Op::shapes`](super::Op::shapes).
pub struct ShapeContext<'a> {
    pub(super) inputs: &'a [&'a Tensor],
    /// The outputs, then the extra outputs.
    pub(super) outputs: SmallVec<[(Layout, DType); 2]>,
    pub(super) extras: usize,
}

/// The argument of [`Op::forward`](super::Op::forward).
pub struct ForwardContext<'a> {
    pub(super) inputs: &'a [&'a Tensor],
    pub(super) declared: &'a [(Layout, DType)],
    /// Each is handed out once. Extra outputs that nothing will read are not here.
    pub(super) buffers: SmallVec<[Option<&'a mut Buffer>; 2]>,
    pub(super) extras: usize,
}

macro_rules! input_methods {
    ($tensor:ident => $input:expr) => {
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
                Some($tensor) => Ok($input),
                None => bail!(Op, "", "there is no input {index} among {}", self.inputs.len()),
            }
        }

        /// All inputs.
        ///
        /// # Errors
        /// If there are not exactly `N`.
        #[inline]
        pub fn inputs<const N: usize>(&self) -> Result<[Input<'a>; N]> {
            match <[&'a Tensor; N]>::try_from(self.inputs) {
                Ok(tensors) => Ok(tensors.map(|$tensor| $input)),
                Err(_) => bail!(Op, "", "takes {N} inputs, not {}", self.inputs.len()),
            }
        }
    };
}

impl<'a> ShapeContext<'a> {
    input_methods!(tensor => Input::new(None, &tensor.layout, tensor.dtype));

    /// Declares the next output.
    ///
    /// # Errors
    /// If its size overflows, or it follows an extra output.
    pub fn output(&mut self, shape: &[usize], dtype: DType) -> Result<()> {
        if self.extras > 0 {
            bail!(Op, "", "outputs must be declared before extra outputs");
        }
        self.outputs.push((Layout::contiguous("", shape)?, dtype));
        Ok(())
    }

    /// Declares the next extra output: one that only the backward pass reads.
    ///
    /// A second derivative that would depend on it is an error.
    ///
    /// # Errors
    /// If its size overflows.
    pub fn extra(&mut self, shape: &[usize], dtype: DType) -> Result<()> {
        self.outputs.push((Layout::contiguous("", shape)?, dtype));
        self.extras += 1;
        Ok(())
    }
}

impl<'a> ForwardContext<'a> {
    input_methods!(tensor => tensor.as_input());

    /// The shape that was declared for an output.
    ///
    /// # Errors
    /// If there is no such output.
    pub fn output_shape(&self, index: usize) -> Result<&'a [usize]> {
        match self.declared[..self.declared.len() - self.extras].get(index) {
            Some((layout, _)) => Ok(layout.shape()),
            None => bail!(Op, "", "output {index} was not declared"),
        }
    }

    /// The row-major buffer of an output. Its contents are unspecified.
    ///
    /// # Errors
    /// If there is no such output, `T` is not its dtype, or it was taken before.
    pub fn output<T: Element>(&mut self, index: usize) -> Result<&'a mut [T]> {
        self.output_shape(index)?;
        self.take(index)
    }

    /// As [`output`](Self::output), for an output that is added into.
    #[doc(hidden)]
    pub fn zeroed_output<T: Element>(&mut self, index: usize) -> Result<&'a mut [T]> {
        // Every buffer is fresh from the allocator.
        self.output(index)
    }

    /// The buffer of an extra output, or `None` if no backward pass will read it.
    ///
    /// # Errors
    /// As [`output`](Self::output).
    pub fn extra<T: Element>(&mut self, index: usize) -> Result<Option<&'a mut [T]>> {
        if index >= self.extras {
            bail!(Op, "", "extra output {index} was not declared");
        }
        let index = self.declared.len() - self.extras + index;
        (index < self.buffers.len()).then(|| self.take(index)).transpose()
    }

    fn take<T: Element>(&mut self, index: usize) -> Result<&'a mut [T]> {
        let Some(buffer) = self.buffers[index].take() else {
            bail!(Op, "", "the buffer of output {index} was taken twice");
        };
        match T::values_mut(buffer) {
            Some(values) => Ok(values),
            None => {
                bail!(DType, "", "output {index} is {}, not {}", self.declared[index].1, T::DTYPE)
            }
        }
    }
}
