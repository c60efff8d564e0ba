//! A recurrent loop's arguments, checked and put in the order of the visit.

use dioid_graph::internal::TryVec;
use dioid_tensor::internal::describe;
use dioid_tensor::{DType, DynTree, Result, Tensor, Tree, bail};

use super::mask::checked_lengths;
use super::options::{OP, Options};

/// Unrolled steps leave their records in small blocks, and running out of those would abort.
const MOST_UNROLLED: usize = 1 << 20;

/// Each sequence is a view `[visits, B, ...]`.
pub struct Sequences {
    /// `B`, and the `T` of the inputs as they were given.
    pub rows: usize,
    pub steps: usize,
    pub visits: usize,
    pub inputs: Vec<Tensor>,
    /// Of rank 2, or of rank 3 if it is wide.
    pub mask: Option<Tensor>,
    /// i64 `[B]`.
    pub lengths: Option<Tensor>,
}

impl Sequences {
    pub fn new(options: &Options, inputs: &[(String, Tensor)], states: &DynTree) -> Result<Self> {
        let axes = if options.time_major { "T, B" } else { "B, T" };
        let Some((first_path, first)) = inputs.first() else {
            bail!(Structure, OP, "inputs has no leaf, so there is nothing to loop over");
        };
        for (path, leaf) in inputs {
            let (name, shape, rank) = (describe("inputs", path), leaf.shape(), leaf.rank());
            if rank < 2 {
                let due = format!("[{axes}, ...]");
                bail!(Shape, OP, "{name} has shape {shape:?}, of rank {rank}, but must be {due}");
            }
            if shape[..2] != first.shape()[..2] {
                let (other, due) = (describe("inputs", first_path), first.shape());
                bail!(Shape, OP, "{name} {shape:?} and {other} {due:?} differ in [{axes}]");
            }
        }
        let (outer, inner) = (first.shape()[0], first.shape()[1]);
        let (rows, steps) = if options.time_major { (inner, outer) } else { (outer, inner) };
        if options.unroll && steps == 0 {
            bail!(Value, OP, "unroll needs a step, but the inputs have 0");
        }
        let visits = options.max_steps.map_or(steps, |length| length.min(steps));
        if options.unroll && visits > MOST_UNROLLED {
            bail!(Value, OP, "unroll takes at most {MOST_UNROLLED} steps, but there are {visits}");
        }
        let in_order = |sequence: &Tensor| {
            let sequence = sequence.transpose(0, isize::from(!options.time_major))?;
            let sequence = if options.go_backwards { sequence.flip(0)? } else { sequence };
            if visits < steps { sequence.slice(0, ..visits) } else { Ok(sequence) }
        };

        let mask = options.mask.as_ref().map(|mask| match *mask.shape() {
            [a, b] | [a, b, 1] if [a, b] == [outer, inner] => in_order(&mask.detach().reshape([a, b])?),
            [a, b, _] if [a, b] == [outer, inner] => in_order(&mask.detach()),
            ref shape => bail!(
                Shape,
                OP,
                "mask has shape {shape:?}, but must be [{axes}] = [{outer}, {inner}], or that and a width"
            ),
        });
        let lengths = options.lengths.as_ref().map(|lengths| {
            let (shape, dtype) = (lengths.shape(), lengths.dtype());
            if shape != [rows] {
                bail!(Shape, OP, "lengths has shape {shape:?}, but must be [B] = [{rows}]");
            }
            if !dtype.is_integer() {
                bail!(DType, OP, "lengths has dtype {dtype}, but must hold integers");
            }
            checked_lengths(options.layer.unwrap_or(OP), &lengths.to_dtype(DType::I64)?, steps)
        });
        // Without rows there is no reason to count the steps, however many they are.
        let (mask, lengths) = (mask.transpose()?, lengths.transpose()?.filter(|_| rows > 0));
        let inputs = inputs.iter().map(|(_, leaf)| in_order(leaf)).try_vec()?;
        let sequences = Self { rows, steps, visits, inputs, mask, lengths };
        sequences.check_rows("states", states)?;
        Ok(sequences)
    }

    /// Checks that each leaf has the batch's rows, and the width of a wide mask.
    pub fn check_rows(&self, name: &str, tree: &DynTree) -> Result<()> {
        let (rows, width) = (self.rows, self.mask.as_ref().and_then(|mask| mask.shape().get(2)));
        for (path, leaf) in tree.named_leaves() {
            let (leaf, shape) = (describe(name, &path), leaf.shape());
            if shape.first() != Some(&rows) {
                bail!(
                    Shape,
                    OP,
                    "{leaf} has shape {shape:?}, but must be [B, ...] with B = {rows}"
                );
            }
            if let Some(w) = width.filter(|&width| shape.get(1) != Some(width)) {
                bail!(Shape, OP, "mask has width {w}, which axis 1 of {leaf} {shape:?} must match");
            }
        }
        Ok(())
    }
}
