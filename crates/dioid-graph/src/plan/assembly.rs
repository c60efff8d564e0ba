//! Turning elementwise steps into [`Code`].

use std::collections::HashMap;

use dioid_cpu::pointwise::{Code, Function, MAX_PLACES, Place, Rounding};
use dioid_tensor::DType;
use dioid_tensor::internal::{Record, Step};
use smallvec::SmallVec;

use crate::records::{like, output};

/// The most inputs of a fused run. Lists of this many stay off the heap.
pub const MOST_INPUTS: usize = 16;

/// Up to this many elements, a step's fixed costs matter.
pub const SMALL: usize = 2048;

pub type List<T> = SmallVec<[T; MOST_INPUTS]>;

/// The 16-bit types are left out: converting would cost what fusing saves, unless a whole loop is fused.
pub fn is_fusable(dtype: DType) -> bool {
    matches!(dtype, DType::F32 | DType::F64)
}

/// A step's function, if it is elementwise on floats that are all computed in one dtype.
pub fn function_of(graph: &Record, step: &Step) -> Option<Function> {
    let wide = output(graph, step).dtype().wide();
    let is_uniform = like(graph, &step.inputs).all(|input| input.dtype().wide() == wide);
    step.op.planning().pointwise().filter(|_| is_fusable(wide) && is_uniform)
}

/// By name, since another crate's feature may have brought these dtypes in.
fn rounding_of(dtype: DType) -> Option<Rounding> {
    match dtype.name() {
        "f16" => Some(Rounding::F16),
        "bf16" => Some(Rounding::Bf16),
        _ => None,
    }
}

/// Whether these steps make one [`Code`], with `spare` places left.
pub fn fits(steps: &[&Step], spare: usize) -> bool {
    let mut inputs: Vec<_> = steps.iter().flat_map(|step| &step.inputs).collect();
    inputs.retain(|&&input| steps.iter().all(|step| step.outputs.start != input));
    inputs.sort_unstable();
    inputs.dedup();
    inputs.len() <= MOST_INPUTS && inputs.len() + steps.len() + spare <= MAX_PLACES
}

/// Code, and the values behind its places.
pub struct Assembly {
    pub code: Code,
    pub inputs: Vec<usize>,
    pub places: HashMap<usize, Place>,
}

impl Assembly {
    /// The code of fusable `steps`. A value without one of the given `places` becomes an input or
    /// gets a register.
    pub fn new(graph: &Record, steps: &[&Step], places: HashMap<usize, Place>) -> Self {
        let mut assembly = Self { code: Code::default(), inputs: Vec::new(), places };
        for (index, step) in steps.iter().enumerate() {
            let arguments = Vec::from_iter(step.inputs.iter().map(|&value| assembly.place(value)));
            let made = step.outputs.start;
            let result = *assembly.places.entry(made).or_insert(Place::Register(index));
            let function = function_of(graph, step).expect("the steps are fusable");
            assembly.code.push(function, &arguments, result);
            assembly.code.round(rounding_of(output(graph, step).dtype()));
        }
        assembly
    }

    /// A value's place. One that has none becomes an input.
    pub fn place(&mut self, value: usize) -> Place {
        *self.places.entry(value).or_insert_with(|| {
            self.inputs.push(value);
            Place::Input(self.inputs.len() - 1)
        })
    }
}
