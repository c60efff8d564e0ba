//! Sorting lines of indices, by the merge sort of `kernels/sort.cu`.

use dioid_cuda::{Grid, Module, arguments, module};

use super::{address, launch_named, unwritten_like};
use crate::{Result, Tensor, bail};

const SORT: Module = module!("sort");

/// The words that a block sorts, and the runs that a later launch merges into one.
const TILE: usize = 1024;
const RUNS: usize = 4;

/// `[lines, count]` words, each an index above `shift` bits of its position.
pub struct Sorted {
    words: Tensor,
    shift: usize,
}

impl Sorted {
    /// Sorts along the middle axis of contiguous i64 `indices`, which are not empty. Those that are not in
    /// `0..len` become `len`.
    pub fn new(indices: &Tensor, [outer, count, inner]: [usize; 3], len: usize) -> Result<Self> {
        let shift = count.next_power_of_two().ilog2();
        if len.leading_zeros() < shift {
            bail!(
                Unsupported,
                "",
                "a device cannot sort {count} indices into {len} places: the two numbers must fit 64 bits together"
            );
        }
        let (lines, shift, device) = (outer * inner, shift as usize, indices.device());
        let unsorted =
            || unwritten_like(indices, &[lines, count]).map(|words| Self { words, shift });
        let mut sorted = unsorted()?;
        let pitch = count.next_power_of_two().min(count.next_multiple_of(TILE));
        let grid = Grid { blocks: (lines * pitch).div_ceil(TILE), threads: 256 };
        let arguments = arguments![sorted.argument()?, address(indices)?, inner, len, pitch];
        launch_named(&SORT, "sort_tiles", device, grid, arguments)?;
        let mut width = TILE;
        while width < count {
            let runs = std::mem::replace(&mut sorted, unsorted()?);
            let arguments = arguments![sorted.argument()?, address(&runs.words)?, width];
            launch_named(&SORT, "merge_runs", device, Grid::over(lines * count), arguments)?;
            width *= RUNS;
        }
        Ok(sorted)
    }

    /// The kernels' `Sorted`.
    pub fn argument(&self) -> Result<[u64; 4]> {
        let [lines, count] = self.words.dims()?;
        Ok([address(&self.words)?, lines as u64, count as u64, self.shift as u64])
    }
}
