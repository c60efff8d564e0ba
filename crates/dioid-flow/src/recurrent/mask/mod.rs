//! Questions about masks, and the check of lengths. They read values only when they run, so they work
//! on stand-ins and in traces.

#[cfg(feature = "cuda")]
mod cuda;

use dioid_tensor::internal::{checked_length, hooks};
use dioid_tensor::op::{ForwardContext, ShapeContext};
use dioid_tensor::{DType, Error, ErrorKind, Op, Result, Tensor, bail};

/// A mask of rank 2 and any dtype, whose non-zero entries are the *live* steps of a padded batch.
///
/// ```
/// use dioid_flow::{StepMask, Tensor};
///
/// let mask = StepMask::new(&Tensor::from_vec(vec![1u8, 1, 0, 0, 1, 0], [2, 3])?)?;
/// assert_eq!(mask.lengths()?.to_vec::<i64>()?, [2, 1]);
/// assert!(!mask.right_padded()?.item::<bool>()?);
/// assert!(!mask.has_fully_masked()?.item::<bool>()?);
/// assert_eq!(mask.packed_lengths().unwrap_err().index(), Some(1));
/// # Ok::<(), dioid_flow::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct StepMask {
    mask: Tensor,
    time_major: bool,
}

impl StepMask {
    /// Takes a `[B, T]` mask.
    ///
    /// # Errors
    /// If its rank is not 2.
    pub fn new(mask: &Tensor) -> Result<Self> {
        if mask.rank() != 2 {
            let (op, shape, rank) = ("StepMask", mask.shape(), mask.rank());
            bail!(Shape, op, "mask has shape {shape:?}, of rank {rank}, but must have rank 2");
        }
        Ok(Self { mask: mask.clone(), time_major: false })
    }

    /// Reads it as `[T, B]`.
    #[must_use]
    pub fn time_major(self, time_major: bool) -> Self {
        Self { time_major, ..self }
    }

    fn ask(&self, question: Question) -> Result<Tensor> {
        let rows = self.mask.transpose(0, isize::from(self.time_major))?;
        Tensor::apply(question, &[&rows.to_dtype(DType::Bool)?])
    }

    /// The number of live steps in each row, as i64 `[B]`.
    ///
    /// # Errors
    /// If the mask is a view too large to copy.
    pub fn lengths(&self) -> Result<Tensor> {
        self.ask(Question::Lengths)
    }

    /// Whether no row has a live step after one that is not, as a bool of rank 0.
    ///
    /// # Errors
    /// As [`lengths`](Self::lengths).
    pub fn right_padded(&self) -> Result<Tensor> {
        self.ask(Question::RightPadded)
    }

    /// Whether some row has no live step, as a bool of rank 0.
    ///
    /// # Errors
    /// As [`lengths`](Self::lengths).
    pub fn has_fully_masked(&self) -> Result<Tensor> {
        self.ask(Question::HasFullyMasked)
    }

    /// The [`lengths`](Self::lengths) of a mask that packed kernels, such as cuDNN's, can take.
    ///
    /// # Errors
    /// As `lengths`, and if the mask is not right padded, or a row is fully masked. The first such
    /// row is in the message, and is the error's [`index`](Error::index).
    pub fn packed_lengths(&self) -> Result<Tensor> {
        self.ask(Question::PackedLengths)
    }
}

/// Takes bools `[B, T]`.
#[derive(Clone, Copy, PartialEq)]
enum Question {
    Lengths,
    RightPadded,
    HasFullyMasked,
    PackedLengths,
}

impl Op for Question {
    hooks!(CudaOp);

    fn name(&self) -> &str {
        ["lengths", "right_padded", "has_fully_masked", "packed_lengths"][*self as usize]
    }

    fn shapes(&self, cx: &mut ShapeContext<'_>) -> Result<()> {
        match self {
            Self::RightPadded | Self::HasFullyMasked => cx.output(&[], DType::Bool),
            _ => cx.output(&cx.input(0)?.shape()[..1], DType::I64),
        }
    }

    fn forward(&self, cx: &mut ForwardContext<'_>) -> Result<()> {
        let [mask] = cx.inputs()?;
        let (values, rows, steps) = (mask.values::<bool>()?, mask.shape()[0], mask.shape()[1]);
        // Rows without steps are all alike, and there may be any number of them.
        let distinct = if steps == 0 { rows.min(1) } else { rows };
        let row = |index: usize| &values[index * steps..][..steps];
        let count = |index| row(index).iter().filter(|&&live| live).count();
        let has_gap = |index| row(index)[..count(index)].contains(&false);
        match self {
            Self::RightPadded => cx.output(0)?[0] = !(0..distinct).any(has_gap),
            Self::HasFullyMasked => cx.output(0)?[0] = (0..distinct).any(|index| count(index) == 0),
            Self::Lengths | Self::PackedLengths => {
                for (index, length) in cx.output::<i64>(0)?.iter_mut().enumerate() {
                    *length = count(index) as i64;
                    if *self == Self::PackedLengths && (*length == 0 || has_gap(index)) {
                        let gap = "a live step after one that is not";
                        let fault = if *length == 0 { "no live step" } else { gap };
                        let message = format!("row {index} of mask has {fault}");
                        return Err(Error::new(ErrorKind::Value, "", message).with_index(index));
                    }
                }
            }
        }
        Ok(())
    }
}

/// The same i64 lengths, once they are found to lie from 0 to `steps`.
pub fn checked_lengths(op: &'static str, lengths: &Tensor, steps: usize) -> Result<Tensor> {
    Tensor::apply(CheckLengths { op, steps }, &[lengths])
}

struct CheckLengths {
    /// The operation, as the user knows it.
    op: &'static str,
    steps: usize,
}

impl Op for CheckLengths {
    hooks!(CudaOp);

    fn name(&self) -> &str {
        self.op
    }

    fn shapes(&self, cx: &mut ShapeContext<'_>) -> Result<()> {
        cx.output(cx.input(0)?.shape(), DType::I64)
    }

    fn forward(&self, cx: &mut ForwardContext<'_>) -> Result<()> {
        let lengths = cx.input(0)?.values::<i64>()?;
        for (row, &length) in lengths.iter().enumerate() {
            checked_length(self.op, "lengths", row, length, self.steps)?;
        }
        cx.output(0)?.copy_from_slice(&lengths);
        Ok(())
    }
}
