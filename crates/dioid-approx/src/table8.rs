//! Multipliers of 8-bit integers, given by their tables.

use std::fmt;
use std::sync::Arc;

use dioid_cpu::matrix::{MatMut, MatRef};
use dioid_cpu::parallel::Threads;
use dioid_tensor::internal::{BatchContext, Batched, Planning, hooks};
use dioid_tensor::op::{ForwardContext, Input, ShapeContext};
use dioid_tensor::{DType, Op, Result, Tensor, bail};

use crate::cpu::{ByteTable, Factors};
use crate::linear::{batch_rows, check_channels};

/// A multiplier of two bytes, signed or not, as the table of its 65536 products. It is cheap to clone.
///
/// Rows belong to the activation and columns to the weight. Both are indexed by bit pattern, so
/// -128 is at 128 and -1 at 255.
#[derive(Clone, PartialEq, Eq)]
pub struct Table8(Arc<ByteTable>);

impl Table8 {
    /// From a tensor of shape `[256, 256]`: u16 for u8 operands, or i16 for i8 operands.
    ///
    /// ```
    /// # use dioid_approx::{Table8, Tensor};
    /// let sevens = Table8::new(&Tensor::full([256, 256], 7i16)?)?;
    /// assert_eq!(sevens, Table8::signed(|_, _| 7));
    /// # Ok::<(), dioid_approx::Error>(())
    /// ```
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
    ///
    /// ```
    /// # use dioid_approx::{Table8, Tensor, matmul8};
    /// let even = Table8::unsigned(|x, w| u16::from(x & !1) * u16::from(w));
    /// let (x, w) = (Tensor::full([1, 1], 3u8)?, Tensor::full([1, 1], 5u8)?);
    /// assert_eq!(matmul8(&x, &w, &even)?.item::<i32>()?, 2 * 5);
    /// # Ok::<(), dioid_approx::Error>(())
    /// ```
    pub fn unsigned(mut f: impl FnMut(u8, u8) -> u16) -> Self {
        Self::of_bits(false, |at| f((at >> 8) as u8, at as u8))
    }

    /// As [`unsigned`](Self::unsigned), in two's complement.
    ///
    /// ```
    /// # use dioid_approx::{Table8, Tensor, matmul8};
    /// let even = Table8::signed(|x, w| i16::from(x & !1) * i16::from(w));
    /// let (x, w) = (Tensor::full([1, 1], -3i8)?, Tensor::full([1, 1], 5i8)?);
    /// assert_eq!(matmul8(&x, &w, &even)?.item::<i32>()?, -4 * 5);
    /// # Ok::<(), dioid_approx::Error>(())
    /// ```
    pub fn signed(mut f: impl FnMut(i8, i8) -> i16) -> Self {
        Self::of_bits(true, |at| f((at >> 8) as i8, at as i8) as u16)
    }

    /// From each entry's bits, by its row-major place.
    pub(crate) fn of_bits(signed: bool, bits: impl FnMut(usize) -> u16) -> Self {
        Self(Arc::new(ByteTable::new(signed, bits)))
    }

    /// The same bits, with operands and products read in two's complement. A file does not say which
    /// kind of circuit it holds.
    ///
    /// ```
    /// # use dioid_approx::Table8;
    /// assert_eq!(Table8::unsigned(|_, _| 0xffff).to_signed(), Table8::signed(|_, _| -1));
    /// ```
    #[must_use]
    pub fn to_signed(&self) -> Self {
        Self::of_bits(true, |at| self.entry(at) as u16)
    }

    /// Whether the operands are i8.
    ///
    /// ```
    /// # use dioid_approx::Table8;
    /// let table = Table8::unsigned(|x, w| u16::from(x) * u16::from(w));
    /// assert!(!table.is_signed() && table.to_signed().is_signed());
    /// ```
    pub fn is_signed(&self) -> bool {
        self.0.signed
    }

    /// The table, as [`new`](Self::new) takes it: `[256, 256]`, i16 if it is signed and else u16.
    ///
    /// ```
    /// # use dioid_approx::Table8;
    /// let table = Table8::signed(|x, w| i16::from(x) * i16::from(w)).to_tensor()?;
    /// assert_eq!(table.index(0, 255)?.index(0, 5)?.item::<i16>()?, -5);
    /// # Ok::<(), dioid_approx::Error>(())
    /// ```
    ///
    /// # Errors
    /// If there is no memory for it.
    pub fn to_tensor(&self) -> Result<Tensor> {
        let entries = (0..1 << 16).map(|at| self.entry(at)).collect();
        let dtype = if self.is_signed() { DType::I16 } else { DType::U16 };
        Tensor::from_vec(entries, [256, 256])?.to_dtype(dtype)
    }

    /// The product at a row-major place.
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

/// `y[m, n] = Σ table[input[m, k], weight[n, k]]`, as i32, summed exactly and modulo 2³².
///
/// ```
/// use dioid_approx::{Table8, Tensor, matmul8};
///
/// let odd = Table8::signed(|x, w| (i16::from(x) * i16::from(w)) | 1);
/// let (x, w) = (Tensor::from_vec(vec![-3i8, 0], [1, 2])?, Tensor::from_vec(vec![5i8, 7], [1, 2])?);
/// assert_eq!(matmul8(&x, &w, &odd)?.item::<i32>()?, -15 + 1);
/// # Ok::<(), dioid_approx::Error>(())
/// ```
///
/// # Errors
/// Unless `input` is `[M, K]` and `weight` `[N, K]`, both i8 for a signed table and u8 otherwise.
pub fn matmul8(input: &Tensor, weight: &Tensor, table: &Table8) -> Result<Tensor> {
    const OP: &str = "matmul8";
    let (due, entries) = (table.operand_dtype(), if table.is_signed() { "i16" } else { "u16" });
    for (name, operand) in [("input", input), ("weight", weight)] {
        if operand.dtype() != due {
            bail!(DType, OP, "{name} is {}, but a table of {entries} takes {due}", operand.dtype());
        }
    }
    check_channels(OP, input, weight, &[2])?;
    Tensor::apply(Matmul8(table.clone()), &[input, weight])
}

#[derive(Clone)]
struct Matmul8(Table8);

impl Op for Matmul8 {
    hooks!(Planning, CudaOp);

    fn name(&self) -> &str {
        "matmul8"
    }

    fn shapes(&self, cx: &mut ShapeContext<'_>) -> Result<()> {
        let [x, w] = cx.inputs()?;
        cx.output(&[x.shape()[0], w.shape()[0]], DType::I32)
    }

    fn forward(&self, cx: &mut ForwardContext<'_>) -> Result<()> {
        let ([x, w], out) = (cx.inputs()?, cx.output::<i32>(0)?);
        if out.is_empty() {
            return Ok(());
        }
        let factors = Factors { lhs: bytes(x)?, rhs: bytes(w)?, weight_first: false };
        let out = MatMut::new(out, x.shape()[0], w.shape()[0]);
        Ok(self.0.kernels().sums(factors, out, Threads::ALL)?)
    }
}

impl Planning for Matmul8 {
    fn batch(&self, cx: &BatchContext<'_>) -> Batched {
        batch_rows(cx, |_| self.clone())
    }
}

#[cfg(feature = "cuda")]
impl dioid_tensor::cuda::CudaOp for Matmul8 {
    fn forward(&self, cx: &mut dioid_tensor::cuda::Context<'_>) -> Result<()> {
        crate::cuda::matmul8(self.0.kernels(), cx)
    }
}

/// The bit patterns of a matrix of u8 or i8.
fn bytes(matrix: Input<'_>) -> Result<MatRef<'_, u8>> {
    matrix.check_readable()?;
    let (data, offset, strides) = if matrix.dtype() == DType::U8 {
        matrix.strided::<u8>()?
    } else {
        let (data, offset, strides) = matrix.strided::<i8>()?;
        (bytemuck::cast_slice(data), offset, strides)
    };
    let shape = matrix.shape();
    Ok(MatRef::strided(data, offset, [shape[0], shape[1]], [strides[0], strides[1]]))
}
