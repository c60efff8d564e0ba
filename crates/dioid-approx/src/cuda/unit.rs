//! A multiplier, as the kernels of `kernels/approx.cu` take it.

use std::sync::{Mutex, PoisonError};

use dioid_tensor::cuda::{self, Arguments, Grid, address, address_or_null, arguments};
use dioid_tensor::{DType, Device, Result, Tensor};

use super::APPROX;
use crate::Quantiser;
use crate::cpu::{ByteTable, FloatTable, Mitchell, Scale, Truncated};

const MOST_TERMS: usize = 24;

/// A table on each device that has used it. So it is copied once, and freed with its owner.
#[derive(Default)]
pub struct Copies(Mutex<Vec<Tensor>>);

impl Copies {
    fn on(&self, device: &Device, make: impl FnOnce() -> Result<Tensor>) -> Result<Tensor> {
        let lock = || self.0.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(copy) = lock().iter().find(|copy| copy.device() == device) {
            return Ok(copy.clone());
        }
        // Making it may run on a pool, which may take up another caller's work: the lock is not held.
        let copy = cuda::dense(&make()?.to_device(device)?)?;
        let mut copies = lock();
        copies.retain(|other| other.device() != device);
        copies.push(copy.clone());
        Ok(copy)
    }
}

/// They are no part of a table's value.
impl PartialEq for Copies {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

impl Eq for Copies {}

#[derive(Clone, Copy, Default, PartialEq)]
pub enum Design {
    #[default]
    Truncated,
    Mitchell,
    Table,
    Circuit,
}

#[derive(Default)]
pub struct Unit {
    pub design: Design,
    /// The masks of each side's terms.
    terms: [Vec<[i32; 2]>; 2],
    table: Option<Tensor>,
    /// A float table's stride and shift.
    layout: [usize; 2],
    is_signed: bool,
    scales: Option<Tensor>,
}

impl Unit {
    pub fn truncated(unit: &Truncated) -> Self {
        let terms = unit.terms.each_ref();
        let terms = terms.map(|side| side.iter().map(|term| [term.upto, term.above]).collect());
        Self { terms, ..Self::default() }
    }

    pub fn mitchell(unit: &Mitchell) -> Self {
        Self { design: Design::Mitchell, terms: [vec![[unit.chop, 0]], vec![]], ..Self::default() }
    }

    pub fn table(unit: &FloatTable, device: &Device) -> Result<Self> {
        let (values, layout) = unit.padded();
        let table = Some(unit.copies.on(device, || Tensor::from_slice(values, [values.len()]))?);
        Ok(Self { design: Design::Table, table, layout, ..Self::default() })
    }

    pub fn circuit(unit: &ByteTable, device: &Device) -> Result<Self> {
        let raised = |at: usize| {
            (unit.product((at >> 8) as u8, at as u8) + offset(unit.signed) as i32) as u16
        };
        let entries = || Tensor::from_vec((0..1 << 16).map(raised).collect(), [1 << 16]);
        let table = Some(unit.copies.on(device, entries)?);
        Ok(Self { design: Design::Circuit, table, is_signed: unit.signed, ..Self::default() })
    }

    /// A circuit between floats. A dynamic range is found on the device, and stays there.
    pub fn quantising(self, quantisers: &[Quantiser; 2], operands: [&Tensor; 2]) -> Result<Self> {
        let device = operands[0].device();
        let scales = cuda::unwritten(device, &[2, 2], DType::I32)?;
        for (side, x) in operands.into_iter().enumerate() {
            let (mut given, mut range) = ([0, 0], [None, None]);
            if let Some(Scale { scale, zero_point, .. }) = quantisers[side].fixed(self.is_signed) {
                given = [scale.to_bits() as i32, zero_point];
            } else {
                let finite = x.is_finite()?.select(x, 0)?;
                let (low, high) = (finite.min_all()?.minimum(0)?, finite.max_all()?.maximum(0)?);
                range = [Some(cuda::dense(&low)?), Some(cuda::dense(&high)?)];
            }
            let [low, high] = range.each_ref().map(|bound| address_or_null(bound.as_ref()));
            let out = address(&scales.index(0, side)?)?;
            let arguments = arguments![given, low?, high?, i32::from(self.is_signed), out];
            cuda::gpu(device)?.launch(&APPROX, "resolve", Grid::over(1), arguments)?;
        }
        Ok(Self { scales: Some(scales), ..self })
    }

    /// How many terms an operand expands to.
    pub fn term_count(&self) -> usize {
        self.terms[0].len().max(1)
    }

    /// The kernels' `Unit`, as one argument.
    pub fn argument(&self) -> Result<Arguments> {
        let mut terms = [[[0; 2]; MOST_TERMS]; 2];
        for (all, own) in terms.iter_mut().zip(&self.terms) {
            all[..own.len()].copy_from_slice(own);
        }
        let fields = arguments![
            self.design as usize,
            self.term_count(),
            terms,
            address_or_null(self.table.as_ref())?,
            self.layout,
            offset(self.is_signed),
            i64::from(Scale::limits(self.is_signed)[0]),
            address_or_null(self.scales.as_ref())?
        ];
        Ok(fields.into_struct())
    }
}

/// What is added to a circuit's entries, so that none is negative.
fn offset(is_signed: bool) -> i64 {
    if is_signed { 1 << 15 } else { 0 }
}
