//! The checks that layers, stacks and streams share.

use dioid_tensor::internal::same_dtype;
use dioid_tensor::{DType, Result, Tensor, bail};

use crate::layer::Layer;
use crate::options::{LayerOptions, Route};

/// `h`, and `c` for an LSTM: each `[D, B, H]` in the wide type, or absent for zeros. A projected `h` is
/// `[D, B, P]`.
pub type States = [Option<Tensor>; 2];

/// A checked input with its live steps.
pub struct RnnCall<'a> {
    pub op: &'static str,
    pub options: &'a LayerOptions,
    pub route: Route,
    /// `B` and `T`.
    pub rows: usize,
    pub steps: usize,
    /// Of rank 2.
    pub mask: Option<Tensor>,
    /// Of dtype i64.
    pub lengths: Option<Tensor>,
}

impl<'a> RnnCall<'a> {
    /// Checks `x` for the layer that reads it.
    pub fn new(
        op: &'static str,
        first: &Layer,
        x: &Tensor,
        options: &'a LayerOptions,
    ) -> Result<Self> {
        let axes = if options.time_major { "T, B" } else { "B, T" };
        let &[outer, inner, width] = x.shape() else {
            let (shape, rank) = (x.shape(), x.rank());
            bail!(Shape, op, "x has shape {shape:?}, of rank {rank}, but must be [{axes}, I]");
        };
        let kernel = first.layout().names()[0];
        if width != first.input_size() {
            let (shape, inputs) = (x.shape(), first.input_size());
            bail!(Shape, op, "x {shape:?} has {width} features, but {kernel} takes {inputs}");
        }
        same_dtype(op, ("x", x.dtype()), (kernel, first.dtype()))?;
        if options.c0.is_some() && !first.cell().is_lstm() {
            bail!(Value, op, "c0 was given, but a GRU has only the state h");
        }
        let (rows, steps) = if options.time_major { (inner, outer) } else { (outer, inner) };
        let mask = options.mask.as_ref().map(|mask| match *mask.shape() {
            [a, b] | [a, b, 1] if [a, b] == [outer, inner] => mask.detach().reshape([a, b]),
            ref shape => bail!(
                Shape,
                op,
                "mask has shape {shape:?}, but must be [{axes}] = [{outer}, {inner}], or that and 1"
            ),
        });
        let lengths = options.lengths.as_ref().map(|lengths| {
            let (shape, dtype) = (lengths.shape(), lengths.dtype());
            if shape != [rows] {
                bail!(Shape, op, "lengths has shape {shape:?}, but must be [B] = [{rows}]");
            }
            if !dtype.is_integer() {
                bail!(DType, op, "lengths has dtype {dtype}, but must hold integers");
            }
            lengths.to_dtype(DType::I64)
        });
        let (mask, lengths) = (mask.transpose()?, lengths.transpose()?);
        let looped = options.force_loop || options.unroll;
        let route = if looped { Route::Loop } else { Route::Fused };
        Ok(Self { op, options, route, rows, steps, mask, lengths })
    }

    /// The options' initial states as `[count, B, H]`. `accepts` tells the other shapes that `shapes`
    /// describes, for a state of some width.
    pub fn initial(
        &self,
        layer: &Layer,
        count: usize,
        shapes: &str,
        accepts: &dyn Fn(&[usize], usize) -> bool,
    ) -> Result<States> {
        let (op, rows, LayerOptions { h0, c0, .. }) = (self.op, self.rows, self.options);
        let states = [("h0", h0, layer.output_size()), ("c0", c0, layer.units())];
        let [h, c] = states.map(|(name, state, width)| {
            state.as_ref().map(|state| {
                let (shape, full) = (state.shape(), [count, rows, width]);
                if shape != full && !accepts(shape, width) {
                    let shapes =
                        shapes.replace('H', if width == layer.units() { "H" } else { "P" });
                    bail!(Shape, op, "{name} has shape {shape:?}, but must be {shapes} = {full:?}");
                }
                same_dtype(op, (name, state.dtype()), ("x", layer.dtype()))?;
                state.reshape(full)?.to_dtype(state.dtype().wide())
            })
        });
        Ok([h.transpose()?, c.transpose()?])
    }

    /// The axis of the steps.
    pub fn time_axis(&self) -> isize {
        if self.options.time_major { 0 } else { 1 }
    }
}

/// Final states in the layers' dtype, each passed through `shape`.
pub fn narrow(
    states: &States,
    dtype: DType,
    shape: impl Fn(&Tensor) -> Result<Tensor>,
) -> Result<(Tensor, Option<Tensor>)> {
    let [h, c] = states.each_ref().map(|state| state.as_ref().map(|s| shape(s)?.to_dtype(dtype)));
    Ok((h.expect("every cell gives an `h`")?, c.transpose()?))
}

/// Joins states along their first axis.
pub fn join(parts: &[States]) -> Result<States> {
    let [h, c] = [0, 1].map(|which| {
        match &parts.iter().flat_map(|states| &states[which]).collect::<Vec<_>>()[..] {
            [] => Ok(None),
            [only] => Ok(Some(Tensor::clone(only))),
            all => Tensor::concat(all, 0).map(Some),
        }
    });
    Ok([h?, c?])
}
