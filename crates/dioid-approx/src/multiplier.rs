//! The multipliers, as values.

use std::fmt;
use std::sync::Arc;

use dioid_cpu::memory;
use dioid_tensor::op::Input;
use dioid_tensor::{Error, Result, Tensor, bail};

use crate::cpu::{FloatTable, Mitchell, Quantised, Truncated, Unit};
use crate::operands::check_float;
use crate::quantiser::Quantiser;
use crate::table8::Table8;

/// The widest significand for which a table of all pairs is ever made.
const MOST_LISTED_BITS: u32 = 12;

/// A way to multiply two f32 numbers. It is cheap to clone.
///
/// ```
/// use dioid_approx::{Multiplier, Tensor, multiply};
///
/// let x = Tensor::scalar(1.875f32); // Its exact square is 3.515625.
/// assert_eq!(multiply(&x, &x, &Multiplier::truncated(4, 3)?)?.item::<f32>()?, 3.25);
/// assert_eq!(multiply(&x, &x, &Multiplier::chopped(2)?)?.item::<f32>()?, 1.5 * 1.5);
/// assert_eq!(multiply(&x, &x, &Multiplier::mitchell(8)?)?.item::<f32>()?, 3.5);
/// # Ok::<(), dioid_approx::Error>(())
/// ```
///
/// # Float multipliers
///
/// All but [`quantised`](Self::quantised) chop each significand to `frac_bits`, *the leading one
/// included* (24 is f32, 8 is bf16), multiply the two in their own way, and treat signs and exponents
/// exactly. Special values follow these rules, in order:
///
/// 1. A subnormal operand counts as a zero of its sign.
/// 2. If an operand is zero, infinite or NaN, the result is the IEEE product.
/// 3. A result below `2^-126` in size becomes a signed zero, and one of `2^128` or more an infinity.
#[derive(Clone, PartialEq)]
pub struct Multiplier(Arc<Kind>);

#[derive(PartialEq)]
pub enum Kind {
    Truncated { frac_bits: u32, trunc_bits: u32, unit: Truncated },
    Mitchell { frac_bits: u32, unit: Mitchell },
    Table { frac_bits: u32, unit: FloatTable },
    Quantised { table: Table8, quantisers: [Quantiser; 2] },
}

impl Multiplier {
    /// An array multiplier without its `trunc_bits` lowest columns of partial products, which send no
    /// carry. The result is rounded to 24 bits, ties to even.
    ///
    /// With the significands' bits `x[i]` and `w[j]` counted from the lowest, their product is
    /// `Σ x[i] · w[j] · 2^(i + j + 2 - 2 frac_bits)` over `i + j >= trunc_bits`.
    ///
    /// A layer costs at most as much as `min(trunc_bits + 1, 2 frac_bits - 1 - trunc_bits)` exact ones.
    ///
    /// # Errors
    /// Unless `frac_bits` is from 1 to 32, and `trunc_bits` at most `2 frac_bits - 2`.
    pub fn truncated(frac_bits: u32, trunc_bits: u32) -> Result<Self> {
        const OP: &str = "Multiplier::truncated";
        check_frac_bits(OP, frac_bits, 32)?;
        let most = 2 * frac_bits - 2;
        if trunc_bits > most {
            let rule = format!("at most {most} when frac_bits is {frac_bits}");
            bail!(Value, OP, "trunc_bits is {trunc_bits}, but must be {rule}");
        }
        let unit = Truncated::new(frac_bits, trunc_bits);
        Ok(Self(Arc::new(Kind::Truncated { frac_bits, trunc_bits, unit })))
    }

    /// The [`truncated`](Self::truncated) multiplier with its approximation off: operands are chopped,
    /// and no column is dropped.
    ///
    /// # Errors
    /// Unless `frac_bits` is from 1 to 32.
    pub fn chopped(frac_bits: u32) -> Result<Self> {
        check_frac_bits("Multiplier::chopped", frac_bits, 32)?;
        Self::truncated(frac_bits, 0)
    }

    /// Mitchell's logarithmic multiplier, which adds the fractions: `(1 + a) × (1 + b)` is
    /// `1 + a + b` if that is below 2, and otherwise `2 (a + b)`.
    ///
    /// # Errors
    /// Unless `frac_bits` is from 1 to 32.
    pub fn mitchell(frac_bits: u32) -> Result<Self> {
        check_frac_bits("Multiplier::mitchell", frac_bits, 32)?;
        Ok(Self(Arc::new(Kind::Mitchell { frac_bits, unit: Mitchell::new(frac_bits) })))
    }

    /// The multiplier whose product of the significands `1 + i/h` and `1 + j/h` is `table[i, j]`.
    /// The table is copied, and gets no gradient.
    ///
    /// ```
    /// # use dioid_approx::{Multiplier, Tensor, multiply};
    /// let table = Tensor::from_vec(vec![1.0f32, 1.25, 1.75, 2.0], [2, 2])?;
    /// let (x, w) = (Tensor::scalar(1.5f32), Tensor::scalar(4.0f32));
    /// assert_eq!(multiply(&x, &w, &Multiplier::table(&table)?)?.item::<f32>()?, 1.75 * 4.0);
    /// # Ok::<(), dioid_approx::Error>(())
    /// ```
    ///
    /// # Errors
    /// Unless `table` is f32 `[h, h]`, with `h` a power of two up to 2048 and entries from 0.5 to 8.
    /// Also if it is a stand-in.
    pub fn table(table: &Tensor) -> Result<Self> {
        const OP: &str = "Multiplier::table";
        let side = match *table.shape() {
            [rows, cols] if rows == cols && rows.is_power_of_two() && rows <= 2048 => rows,
            ref shape => {
                let rule = "square, with a power of two up to 2048 as its side";
                bail!(Shape, OP, "table has shape {shape:?}, but must be {rule}")
            }
        };
        check_float(OP, "table", table)?;
        Self::of_entries(OP, side, &table.to_vec().map_err(|error| error.in_op(OP))?)
    }

    /// The [`table`](Self::table) of `f`, which gets each pair of significands, from 1 to below 2.
    ///
    /// ```
    /// use dioid_approx::Multiplier;
    ///
    /// // (1 + a)(1 + b), without its term a·b.
    /// let linearised = Multiplier::from_fn(8, |x, w| x + w - 1.0)?;
    /// assert!(linearised.metrics()?.wcre < 0.25);
    /// # Ok::<(), dioid_approx::Error>(())
    /// ```
    ///
    /// # Errors
    /// Unless `frac_bits` is from 1 to 12, and every result from 0.5 to 8.
    pub fn from_fn(frac_bits: u32, mut f: impl FnMut(f32, f32) -> f32) -> Result<Self> {
        const OP: &str = "Multiplier::from_fn";
        check_frac_bits(OP, frac_bits, MOST_LISTED_BITS)?;
        let all = significands(frac_bits);
        let mut entries = room(OP, all.len())?;
        all.iter().for_each(|&x| entries.extend(all.iter().map(|&w| f(x, w))));
        Self::of_entries(OP, all.len(), &entries)
    }

    pub(crate) fn of_entries(op: &str, side: usize, entries: &[f32]) -> Result<Self> {
        if let Some(at) = entries.iter().position(|entry| !(0.5..=8.0).contains(entry)) {
            let (i, j, entry) = (at / side, at % side, entries[at]);
            bail!(Value, op, "table[{i}, {j}] is {entry}, but must be from 0.5 to 8");
        }
        let unit = FloatTable::new(side, entries).map_err(|error| Error::from(error).in_op(op))?;
        Ok(Self(Arc::new(Kind::Table { frac_bits: side.ilog2() + 1, unit })))
    }

    /// An 8-bit circuit inside a float network. Operands are rounded to codes `qx` and `qw`, the circuit
    /// multiplies those, and the terms with the zero points `zx` and `zw` are exact:
    ///
    /// ```text
    /// x (*) w = scale_x · scale_w · (table[qx, qw] - zw·qx - zx·qw + zx·zw)
    /// ```
    ///
    /// A layer sums these integers exactly, and a convolution's padding goes through the circuit as the
    /// zero point. If an operand is infinite or NaN, the result is the IEEE product.
    ///
    /// ```
    /// use dioid_approx::{Multiplier, Quantiser, Table8, Tensor, linear};
    ///
    /// let circuit = Table8::unsigned(|x, w| (u16::from(x) * u16::from(w)) & !63);
    /// let multiplier = Multiplier::quantised(&circuit, Quantiser::DYNAMIC, Quantiser::DYNAMIC)?;
    /// let x = Tensor::from_vec(vec![0.5f32, 2.0], [1, 2])?;
    /// let weight = Tensor::from_vec(vec![-1.0f32, 3.0], [1, 2])?;
    /// assert!((linear(&x, &weight, None, &multiplier)?.item::<f32>()? - 5.5).abs() < 0.05);
    /// # Ok::<(), dioid_approx::Error>(())
    /// ```
    ///
    /// # Errors
    /// If a zero point is not one of the table's operands.
    #[doc(alias = "quantized")]
    pub fn quantised(table: &Table8, input: Quantiser, weight: Quantiser) -> Result<Self> {
        for (name, quantiser) in [("input", input), ("weight", weight)] {
            quantiser.check("Multiplier::quantised", name, table.is_signed())?;
        }
        Ok(Self(Arc::new(Kind::Quantised { table: table.clone(), quantisers: [input, weight] })))
    }

    /// The width of a significand, unless the multiplier is quantised.
    pub fn frac_bits(&self) -> Option<u32> {
        self.float().map(|(frac_bits, _)| frac_bits)
    }

    /// The products of all pairs of significands, as [`table`](Self::table) takes them: f32
    /// `[h, h]`, with `h = 2^(frac_bits - 1)`.
    ///
    /// # Errors
    /// If `frac_bits` is above 12, or the multiplier is quantised.
    pub fn to_table(&self) -> Result<Tensor> {
        let (side, entries) = self.entries("Multiplier::to_table")?;
        Tensor::from_vec(entries, [side, side])
    }

    /// The side of the table, and its entries.
    pub(crate) fn entries(&self, op: &str) -> Result<(usize, Vec<f32>)> {
        let Some((frac_bits, unit)) = self.float() else {
            bail!(Value, op, "the multiplier is quantised, and has no significands; use its Table8")
        };
        check_frac_bits(op, frac_bits, MOST_LISTED_BITS)?;
        let all = significands(frac_bits);
        let mut entries = room(op, all.len())?;
        entries.resize(all.len() * all.len(), 0.0);
        unit.all_products(&all, &mut entries);
        Ok((all.len(), entries))
    }

    fn float(&self) -> Option<(u32, &dyn Unit)> {
        match self.kind() {
            Kind::Truncated { frac_bits, unit, .. } => Some((*frac_bits, unit)),
            Kind::Mitchell { frac_bits, unit } => Some((*frac_bits, unit)),
            Kind::Table { frac_bits, unit } => Some((*frac_bits, unit)),
            Kind::Quantised { .. } => None,
        }
    }

    pub(crate) fn kind(&self) -> &Kind {
        &self.0
    }

    /// Whether the products depend on the range of a whole operand: the activation at 0, the weight at 1.
    pub(crate) fn ranges_over(&self, operand: usize) -> bool {
        matches!(self.kind(), Kind::Quantised { quantisers, .. } if quantisers[operand] == Quantiser::DYNAMIC)
    }

    /// Calls `f` with the kernels for an activation and a weight.
    pub(crate) fn with_unit(
        &self,
        [x, w]: [Input<'_>; 2],
        f: impl FnOnce(&dyn Unit) -> Result<()>,
    ) -> Result<()> {
        match self.kind() {
            Kind::Truncated { unit, .. } => f(unit),
            Kind::Mitchell { unit, .. } => f(unit),
            Kind::Table { unit, .. } => f(unit),
            Kind::Quantised { table, quantisers: [input, weight] } => {
                let signed = table.is_signed();
                let scales = [input.resolve(x, signed)?, weight.resolve(w, signed)?];
                f(&Quantised { table: table.kernels(), scales })
            }
        }
    }
}

/// Every significand of a width, in order.
pub fn significands(frac_bits: u32) -> Vec<f32> {
    let side = 1u32 << (frac_bits - 1);
    (side..2 * side).map(|bits| bits as f32 / side as f32).collect()
}

/// An empty vector with room for a table.
fn room(op: &str, side: usize) -> Result<Vec<f32>> {
    memory::with_capacity(side * side).map_err(|error| Error::from(error).in_op(op))
}

fn check_frac_bits(op: &str, frac_bits: u32, most: u32) -> Result<()> {
    if !(1..=most).contains(&frac_bits) {
        bail!(Value, op, "frac_bits is {frac_bits}, but must be from 1 to {most}");
    }
    Ok(())
}

impl fmt::Display for Multiplier {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.kind() {
            Kind::Truncated { frac_bits, trunc_bits, .. } => {
                write!(f, "truncated({frac_bits}, {trunc_bits})")
            }
            Kind::Mitchell { frac_bits, .. } => write!(f, "mitchell({frac_bits})"),
            Kind::Table { frac_bits, .. } => write!(f, "table({frac_bits})"),
            Kind::Quantised { table, .. } => write!(f, "quantised({})", table.operand_dtype()),
        }
    }
}

impl fmt::Debug for Multiplier {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Multiplier::{self}")
    }
}
