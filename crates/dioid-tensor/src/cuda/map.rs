//! Elementwise kernels, which take views with any strides. The structs are those of `kernels/map.cuh`.

use std::convert::identity;

use bytemuck::{Pod, Zeroable};
use dioid_cpu::pointwise::Function;
use dioid_cuda::{Arguments, Grid, Module, arguments, module};
use smallvec::SmallVec;

use super::{address, class, launch_named};
use crate::buffer::Storage;
use crate::{DType, Device, Result, Tensor, bail, with_element};

pub(crate) const ELEMENTWISE: Module = module!("elementwise");
const LONG_FUNCTIONS: Module = module!("long_functions");
pub(crate) const MOVES: Module = module!("moves");

const MOST_AXES: usize = 8;

/// The elements that each thread of an unrolled kernel takes.
pub(crate) const WAYS: usize = 4;

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Operand {
    data: u64,
    kind: i32,
    is_constant: i16,
    is_packed: i16,
    strides: [i64; MOST_AXES],
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Walk {
    len: usize,
    rank: usize,
    sizes: [usize; MOST_AXES],
    operands: [Operand; 4],
}

pub(crate) fn kind(dtype: DType) -> i32 {
    let names = ["f32", "f64", "f16", "bf16", "bool", "i64", "i32", "i16", "u16", "i8", "u8"];
    names.iter().position(|name| *name == dtype.name()).expect("every dtype is there") as i32
}

/// The integer type that moves a dtype's bits.
pub(crate) fn raw(dtype: DType) -> DType {
    [DType::U8, DType::U16, DType::I32, DType::I64][dtype.size().ilog2() as usize]
}

impl Operand {
    fn new(x: &Tensor, dtype: DType) -> Result<Self> {
        let Some(buffer) = x.buffer.as_deref().and_then(Storage::host) else {
            return Ok(Self { data: address(x)?, kind: kind(dtype), ..Self::zeroed() });
        };
        let mut bits = [0; 8];
        with_element!(x.dtype, T => bits[..size_of::<T>()].copy_from_slice(bytemuck::cast_slice(buffer.typed::<T>()?)));
        let data = u64::from_le_bytes(bits);
        Ok(Self { data, kind: kind(dtype), is_constant: 1, ..Self::zeroed() })
    }
}

/// Calls `launch` with the walk over `out` and the inputs, which broadcast to it; or with several, if
/// they have too many axes for one. `view` gives the dtype that the kernel is to see.
pub(crate) fn walks(
    out: &Tensor,
    inputs: &[&Tensor],
    view: fn(DType) -> DType,
    launch: impl Fn(&Walk) -> Result<()>,
) -> Result<()> {
    if out.is_empty() {
        return Ok(());
    }
    let tensors: SmallVec<[_; 4]> = [out].into_iter().chain(inputs.iter().copied()).collect();
    let layouts: SmallVec<[_; 4]> =
        tensors.iter().map(|x| x.layout.broadcast(out.shape())).collect();
    // From the innermost axis out, joining those that every operand steps through evenly.
    let mut axes = SmallVec::<[(usize, [i64; 4]); MOST_AXES]>::new();
    for (axis, &size) in out.shape().iter().enumerate().rev().filter(|(_, size)| **size > 1) {
        let strides =
            std::array::from_fn(|i| layouts.get(i).map_or(0, |own| own.strides()[axis] as i64));
        match axes.last_mut() {
            Some((len, inner))
                if inner.map(|stride| stride.wrapping_mul(*len as i64)) == strides =>
            {
                *len *= size
            }
            _ => axes.push((size, strides)),
        }
    }
    axes.resize(axes.len().max(1), (1, [0; 4]));
    let (inner, outer) = axes.split_at(axes.len().min(MOST_AXES));
    let len = inner.iter().map(|axis| axis.0).product();
    let mut walk = Walk { len, rank: inner.len(), ..Walk::zeroed() };
    for (i, x) in tensors.iter().enumerate() {
        walk.operands[i] = Operand::new(x, view(x.dtype))?;
        for (axis, (size, strides)) in inner.iter().enumerate() {
            (walk.sizes[axis], walk.operands[i].strides[axis]) = (*size, strides[i]);
        }
    }
    (0..out.len() / walk.len).try_for_each(|mut index| {
        let mut own = walk;
        for (size, strides) in outer {
            for ((operand, x), stride) in own.operands.iter_mut().zip(&tensors).zip(strides) {
                let bytes = (index % size * x.dtype.size()) as i64 * stride;
                operand.data = operand.data.wrapping_add_signed(bytes);
            }
            index /= size;
        }
        own.pack(&tensors);
        launch(&own)
    })
}

impl Walk {
    /// Runs a kernel whose threads take `ways` elements each, and which has further arguments after its walk.
    pub fn launch(
        &self,
        module: &Module,
        name: &str,
        device: &Device,
        ways: usize,
        further: Arguments,
    ) -> Result<()> {
        let grid = Grid::over(self.len.div_ceil(ways));
        launch_named(module, name, device, grid, arguments![*self].then(further))
    }

    /// Marks the operands that can be moved in quads, if the output can and the others repeat along them.
    fn pack(&mut self, tensors: &[&Tensor]) {
        if self.rank > 1 && !self.sizes[0].is_multiple_of(WAYS) {
            return;
        }
        let mut packed = self.operands;
        for (operand, x) in packed.iter_mut().zip(tensors).filter(|(own, _)| own.strides[0] != 0) {
            let (size, [step, outer @ ..]) = (x.dtype.size() as i64, operand.strides);
            let is_aligned = |bytes: i64| bytes % (WAYS as i64 * size).min(16) == 0;
            let mut offsets = outer.iter().map(|stride| stride * size).chain([operand.data as i64]);
            if step != 1 || !offsets.all(is_aligned) {
                return;
            }
            operand.is_packed = 1;
        }
        self.operands = packed;
    }

    /// The walk of a gather, whose indices move operand 1 by multiples of `stride`.
    pub fn gathering(mut self, stride: isize) -> Self {
        if self.operands[2].strides[0] != 0 || stride % WAYS as isize != 0 {
            self.operands[1].is_packed = 0;
        }
        self
    }

    /// The walk with the input's contiguous axis second, if that is not the output's and both are long.
    fn transposing(mut self) -> Option<Self> {
        let along = self.operands[1].strides.iter().position(|&stride| stride == 1)?;
        let shorter = self.sizes[0].min(self.sizes[along]);
        if along == 0 || self.operands[0].strides[0] != 1 || shorter < 16 {
            return None;
        }
        self.sizes.swap(1, along);
        self.operands.iter_mut().for_each(|operand| operand.strides.swap(1, along));
        Some(self)
    }
}

/// Runs a kernel that takes one element a thread, and has further arguments after its walk.
pub fn launch(
    module: &Module,
    name: &str,
    out: &Tensor,
    inputs: &[&Tensor],
    further: &Arguments,
) -> Result<()> {
    walks(out, inputs, identity, |walk| walk.launch(module, name, out.device(), 1, further.clone()))
}

/// Runs an unrolled kernel that takes the number of its function, in its form for the narrowest input.
pub(crate) fn numbered(
    module: &Module,
    family: &str,
    number: i32,
    out: &Tensor,
    inputs: &[&Tensor],
) -> Result<()> {
    let narrowest = inputs.iter().map(|x| x.dtype).min_by_key(|dtype| dtype.size());
    let name = format!("{family}_{}", class(narrowest.expect("every function has an input")));
    walks(out, inputs, identity, |walk| {
        walk.launch(module, &name, out.device(), WAYS, arguments![number])
    })
}

/// Writes a function of the inputs, which have the dtype of `out`. One of two may have its wide dtype.
pub(crate) fn function(function: Function, out: &Tensor, inputs: &[&Tensor]) -> Result<()> {
    use Function::*;
    let among = |functions: &[Function]| {
        functions.iter().position(|own| *own == function).map(|at| at as i32)
    };
    let quick =
        [Neg, Abs, Exp, Log, Sqrt, Square, Recip, Tanh, Sigmoid, Relu, Sign, Floor, Ceil, Round];
    if let Some(number) = among(&quick) {
        return numbered(&ELEMENTWISE, "unary", number, out, inputs);
    }
    if let Some(number) = among(&[Add, Sub, Mul, Div, Maximum, Minimum]) {
        return numbered(&ELEMENTWISE, "binary", number, out, inputs);
    }
    let (number, exponent) = match (function, among(&[Expm1, Log1p, Sin, Cos])) {
        (Power(exponent), _) => (4, exponent),
        (_, Some(number)) => (number, 0.0),
        _ => bail!(Op, "", "has no kernel"),
    };
    let name = format!("long_function_{}", out.dtype);
    launch(&LONG_FUNCTIONS, &name, out, inputs, &arguments![number, exponent])
}

/// Adds to `sum` in place.
pub fn add(sum: &Tensor, term: &Tensor) -> Result<()> {
    function(Function::Add, sum, &[sum, term])
}

/// Writes `x`, broadcast and converted, to a view.
pub fn copy(out: &Tensor, x: &Tensor) -> Result<()> {
    let run = |name: &str, walk: &Walk| walk.launch(&MOVES, name, out.device(), WAYS, arguments![]);
    if out.dtype != x.dtype {
        return walks(out, &[x], identity, |walk| run(&format!("cast_{}", class(x.dtype)), walk));
    }
    walks(out, &[x], raw, |walk| {
        let Some(walk @ Walk { sizes: [cols, rows, ..], len, .. }) = walk.transposing() else {
            return run("copy", walk);
        };
        let blocks = len / (cols * rows) * cols.div_ceil(32) * rows.div_ceil(32);
        let grid = Grid { blocks, threads: 256 };
        launch_named(&MOVES, "transpose", out.device(), grid, arguments![walk, blocks])
    })
}
