//! A multiplier as the kernels of `kernels/approx.cu` take it, and the launches of those kernels.

use dioid_tensor::cuda::{
    self, Arguments, Grid, Module, address, address_or_null, arguments, module,
};
use dioid_tensor::{DType, Device, Result, Tensor};

use crate::cpu::{ByteTable, Scale};
use crate::multiplier::{Kind, Multiplier};
use crate::quantiser::Quantiser;

pub const APPROX: Module = module!("approx");

/// The most terms that a truncated multiplier expands an operand to.
const MOST_TERMS: usize = 24;

#[derive(Clone, Copy, Default, PartialEq)]
pub enum Design {
    #[default]
    Truncated,
    Mitchell,
    Table,
    Circuit,
}

#[derive(Default)]
pub struct DeviceUnit {
    pub design: Design,
    /// The masks of each side's terms.
    terms: [Vec<[i32; 2]>; 2],
    table: Option<Tensor>,
    /// A float table's stride and shift.
    layout: [usize; 2],
    is_signed: bool,
    scales: Option<Tensor>,
}

impl DeviceUnit {
    /// The multiplier, for an activation and a weight.
    pub fn new(multiplier: &Multiplier, operands @ [x, _]: [&Tensor; 2]) -> Result<Self> {
        Ok(match multiplier.kind() {
            Kind::Truncated { unit, .. } => {
                let masks =
                    |side: usize| unit.terms[side].iter().map(|term| [term.upto, term.above]);
                Self { terms: [masks(0).collect(), masks(1).collect()], ..Self::default() }
            }
            Kind::Mitchell { unit, .. } => {
                let terms = [vec![[unit.chop, 0]], vec![]];
                Self { design: Design::Mitchell, terms, ..Self::default() }
            }
            Kind::Table { unit, .. } => {
                let (values, layout) = unit.padded();
                let table =
                    unit.copies.on(x.device(), || Tensor::from_slice(values, [values.len()]))?;
                Self { design: Design::Table, table: Some(table), layout, ..Self::default() }
            }
            Kind::Quantised { table, quantisers } => {
                Self::circuit(table.kernels(), x.device())?.quantising(quantisers, operands)?
            }
        })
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
    fn quantising(self, quantisers: &[Quantiser; 2], operands: [&Tensor; 2]) -> Result<Self> {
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
            cuda::launch_named(&APPROX, "resolve", device, Grid::over(1), arguments)?;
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

    /// Runs a kernel that sums the products of `x [groups, m, k]` and `w [groups, n, k]` in tiles.
    pub fn tiles(&self, name: &str, [x, w]: [&Tensor; 2], out: &Tensor) -> Result<()> {
        const SIDE: usize = 64;

        let [groups, m, n] = out.dims()?;
        let grid = Grid { blocks: groups * m.div_ceil(SIDE) * n.div_ceil(SIDE), threads: 256 };
        let sizes = [groups, m, x.shape()[2], n];
        self.launch(name, out, grid, arguments![sizes, matrices(x)?, matrices(w)?, matrices(out)?])
    }

    /// Runs a kernel whose first argument is the multiplier, on the device of `like`.
    pub fn launch(&self, name: &str, like: &Tensor, grid: Grid, rest: Arguments) -> Result<()> {
        cuda::launch_named(&APPROX, name, like.device(), grid, self.argument()?.then(rest))
    }
}

/// The kernels' `Matrices` of a tensor of rank 3.
pub fn matrices(x: &Tensor) -> Result<[i64; 5]> {
    cuda::view(&x.unsqueeze(0)?)
}

/// What is added to a circuit's entries, so that none is negative.
fn offset(is_signed: bool) -> i64 {
    if is_signed { 1 << 15 } else { 0 }
}
