//! Multipliers of 8-bit integers, given by their tables.

use std::fmt;
use std::sync::Arc;

use dioid_tensor::{DType, Result, Tensor, bail};

use crate::cpu::ByteTable;

/// A multiplier of two bytes, signed or not, as the table of its 65536 products. It is cheap to clone.
///
/// Rows belong to the activation and columns to the weight. Both are indexed by bit pattern, so
/// -128 is at 128 and -1 at 255.
///
/// ```
/// use dioid_approx::{Table8, Tensor, matmul8};
///
/// let even = Table8::unsigned(|x, w| u16::from(x & !1) * u16::from(w));
/// let (x, w) = (Tensor::full([1, 1], 3u8)?, Tensor::full([1, 1], 5u8)?);
/// assert_eq!(matmul8(&x, &w, &even)?.item::<i32>()?, 2 * 5);
/// assert_eq!(Table8::new(&even.to_tensor()?)?, even);
/// # Ok::<(), dioid_approx::Error>(())
/// ```
#[derive(Clone, PartialEq, Eq)]
pub struct Table8(Arc<ByteTable>);

impl Table8 {
    /// From a tensor of shape `[256, 256]`: u16 for u8 operands, or i16 for i8 operands.
    ///
    /// # Errors
    /// If it has another shape or dtype, or is a stand-in.
    pub fn new(table: &Tensor) -> Result<Self> {
        const OP: &str = "Table8::new";
        if table.shape() != [256, 256] {
            bail!(Shape, OP, "table has shape {:?}, not [256, 256]", table.shape());
        }
        let entries = match table.dtype() {
            DType::U16 => table.to_vec::<u16>(),
            DType::I16 => table.to_vec::<i16>().map(bytemuck::cast_vec),
            dtype => bail!(DType, OP, "table is {dtype}, but must be u16 or i16"),
        };
        let entries = entries.map_err(|error| error.in_op(OP))?;
        Ok(Self::of_bits(table.dtype() == DType::I16, |at| entries[at]))
    }

    /// The table of `f`, which gets an activation and a weight.
    pub fn unsigned(mut f: impl FnMut(u8, u8) -> u16) -> Self {
        Self::of_bits(false, |at| f((at >> 8) as u8, at as u8))
    }

    /// As [`unsigned`](Self::unsigned), in two's complement.
    pub fn signed(mut f: impl FnMut(i8, i8) -> i16) -> Self {
        Self::of_bits(true, |at| f((at >> 8) as i8, at as i8) as u16)
    }

    /// The table whose entry at each row-major position has these bits.
    pub(crate) fn of_bits(signed: bool, mut bits: impl FnMut(usize) -> u16) -> Self {
        Self(Arc::new(ByteTable::new(signed, &mut bits)))
    }

    /// The same bits, with operands and products read in two's complement. A file does not say which
    /// kind of circuit it holds.
    #[must_use]
    pub fn to_signed(&self) -> Self {
        Self::of_bits(true, |at| self.entry(at) as u16)
    }

    /// Whether the operands are i8.
    pub fn is_signed(&self) -> bool {
        self.0.signed
    }

    /// The table, as [`new`](Self::new) takes it: `[256, 256]`, i16 if it is signed and else u16.
    ///
    /// # Errors
    /// If there is no memory for it.
    pub fn to_tensor(&self) -> Result<Tensor> {
        let entries = (0..1 << 16).map(|at| self.entry(at)).collect();
        let dtype = if self.is_signed() { DType::I16 } else { DType::U16 };
        Tensor::from_vec(entries, [256, 256])?.to_dtype(dtype)
    }

    /// The product at a row-major position.
    pub(crate) fn entry(&self, at: usize) -> i32 {
        self.0.product((at >> 8) as u8, at as u8)
    }

    pub(crate) fn operand_dtype(&self) -> DType {
        if self.is_signed() { DType::I8 } else { DType::U8 }
    }

    pub(crate) fn kernels(&self) -> &ByteTable {
        &self.0
    }
}

impl fmt::Debug for Table8 {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Table8").field("signed", &self.is_signed()).finish_non_exhaustive()
    }
}
