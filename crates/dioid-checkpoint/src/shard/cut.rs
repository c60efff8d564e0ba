//! Choosing the size of the pieces. Shapes and the budget alone decide it, never the threads.
//!
//! The semiring reports what its product holds for a piece of any size. A greedy search then shrinks
//! the piece until that fits, with the shard's own copies and its [tree] of partial sums.

use std::ops::Range;

use dioid_cpu::parallel::{SPARE_BYTES, WORK_PER_THREAD};
use dioid_semiring::internal::{Sizes, lane_bytes};
use dioid_tensor::DType;
use dioid_tensor::internal::Dims;
use smallvec::SmallVec;

use super::plan::{ShardPlan, Site};
use super::tree;

/// The cost in multiply-adds of starting a piece, and of getting one of its elements in or out.
const PIECE_WORK: f64 = 5e5;
const ELEMENT_WORK: f64 = 40.0;

/// A block of a tensor: a range on each axis.
pub type Ranges = SmallVec<[Range<usize>; 6]>;

/// A way to cut a product.
pub struct ShardCut<'a> {
    plan: &'a ShardPlan,
    /// A piece's size on each axis of the result, and then on the inner one.
    sizes: Dims,
    /// The number of pieces along each of those.
    counts: Dims,
    /// What pieces are computed in.
    pub dtype: DType,
    /// The most that one piece holds on one thread, and what each further thread in it adds.
    pub bytes: usize,
    pub thread_bytes: usize,
    /// The work of all pieces.
    pub work: f64,
}

impl<'a> ShardCut<'a> {
    /// The cut of one pass that is about the fastest, and leaves room for the most threads.
    pub fn new(plan: &'a ShardPlan, backward: bool, site: Site) -> Self {
        let whole = plan.result.iter().copied().chain([plan.inner()]).collect();
        let (search, room) = (CutSearch { plan, backward, site, whole }, plan.room() as f64);
        let alone = search.best(0.95 * room);
        if alone.work < (2 * WORK_PER_THREAD) as f64 || matches!(site, Site::Device { .. }) {
            return alone;
        }
        // Smaller pieces let several run at once. That is worth little if threads can share a piece.
        let threads_within = alone.work > (2 * WORK_PER_THREAD) as f64 * alone.pieces() as f64
            && alone.bytes + alone.thread_bytes <= plan.room();
        let most_work = alone.work * if threads_within { 1.05 } else { 1.5 };
        let shared = [64.0, 16.0, 4.0, 2.0].into_iter().find_map(|threads| {
            let cut = search.best(room / threads);
            (cut.bytes as f64 <= room / threads && cut.work <= most_work).then_some(cut)
        });
        shared.unwrap_or(alone)
    }

    /// The most that the pieces in progress hold, on any number of threads.
    pub fn peak_bytes(&self) -> usize {
        let threads = (self.work as usize / WORK_PER_THREAD).max(1);
        let workers = threads.min(self.pieces().try_into().unwrap_or(usize::MAX)).max(1);
        let further = (threads - workers).saturating_mul(self.thread_bytes);
        let all = workers.saturating_mul(self.bytes).saturating_add(further);
        all.saturating_add(SPARE_BYTES).min(self.plan.room()).max(self.bytes)
    }

    pub fn tiles(&self) -> usize {
        self.counts[..self.counts.len() - 1].iter().product()
    }

    pub fn parts(&self) -> usize {
        self.counts[self.counts.len() - 1]
    }

    pub fn pieces(&self) -> u64 {
        (self.tiles() as u64).saturating_mul(self.parts() as u64)
    }

    /// The products that the backward pass runs, besides one for each piece's own gradient.
    pub fn recomputed(&self) -> u64 {
        let levels = if self.plan.is_linear() { 0 } else { tree::levels(self.parts()) };
        self.pieces().saturating_mul(levels.into())
    }

    /// The block of the result that a tile covers.
    pub fn tile(&self, mut index: usize) -> Ranges {
        let axes = self.plan.result.iter().zip(&self.sizes).zip(&self.counts);
        let mut block = Ranges::new();
        for ((&whole, &size), &count) in axes.rev() {
            block.insert(0, index % count * size..whole.min((index % count + 1) * size));
            index /= count;
        }
        block
    }

    /// The terms of one part of a sum.
    pub fn terms(&self, part: usize) -> Range<usize> {
        let size = self.sizes[self.sizes.len() - 1];
        part * size..self.plan.inner().min((part + 1) * size)
    }

    /// The block of an operand that one part of a tile reads.
    pub fn block(&self, operand: usize, tile: &Ranges, part: usize) -> Ranges {
        let own = |(range, &size): (&Range<usize>, _)| if size == 1 { 0..1 } else { range.clone() };
        let mut block: Ranges = tile.iter().zip(&self.plan.operands[operand]).map(own).collect();
        block[tile.len() - 1 - operand] = self.terms(part);
        block
    }
}

struct CutSearch<'a> {
    plan: &'a ShardPlan,
    backward: bool,
    site: Site,
    /// The result's sizes, and then the inner one.
    whole: Dims,
}

impl<'a> CutSearch<'a> {
    /// The faster of the cuts with whole sums and with split ones, or the smaller if they do not both fit.
    fn best(&self, room: f64) -> ShardCut<'a> {
        let whole = self.shrink(self.whole.clone(), room, false);
        let fits = |cut: &ShardCut<'_>| cut.bytes as f64 <= room;
        // A draw may not depend on the pieces, and on a device it is made within one.
        let draws = self.plan.is_sampled() && self.backward;
        if (fits(&whole) && whole.tiles() == 1)
            || (draws && matches!(self.site, Site::Device { .. }))
        {
            return whole;
        }
        let mut halves = self.whole.clone();
        halves[self.whole.len() - 1] = self.plan.inner().div_ceil(2);
        let split = self.shrink(halves, room, true);
        let is_better = if fits(&whole) && fits(&split) {
            split.work < whole.work
        } else {
            split.bytes < whole.bytes
        };
        if is_better { split } else { whole }
    }

    /// Shrinks one axis at a time: the one that saves the most memory for the work that it adds.
    fn shrink(&self, sizes: Dims, room: f64, inner_too: bool) -> ShardCut<'a> {
        let axes = self.plan.direct.semiring.leading()..sizes.len() - usize::from(!inner_too);
        // Where even one term does not fit, pieces of a few cost no more.
        let mut least = sizes.clone();
        least[axes.clone()].fill(1);
        let (room, mut cut) = (room.max(self.cost(least).bytes as f64 * 1.1), self.cost(sizes));
        while cut.bytes as f64 > room {
            let is_far = cut.bytes as f64 > 4.0 * room;
            let smaller = axes.clone().filter(|&axis| cut.sizes[axis] > 1).map(|axis| {
                let (mut sizes, whole) = (cut.sizes.clone(), self.whole[axis]);
                sizes[axis] -= sizes[axis].div_ceil(if is_far { 2 } else { 8 });
                // The least size that gives as many pieces makes them nearly equal.
                sizes[axis] = whole.div_ceil(whole.div_ceil(sizes[axis]));
                self.cost(sizes)
            });
            let price = |next: &ShardCut<'_>| {
                (next.work / cut.work - 0.999).max(1e-9)
                    / (1.0 - next.bytes as f64 / cut.bytes as f64).max(1e-12)
            };
            match smaller.min_by(|a, b| price(a).total_cmp(&price(b))) {
                Some(next) => cut = next,
                None => break,
            }
        }
        cut
    }

    /// The cut into pieces of these `sizes`, with its memory and its work.
    fn cost(&self, sizes: Dims) -> ShardCut<'a> {
        let Self { plan, backward, .. } = *self;
        let (semiring, rank) = (&plan.direct.semiring, plan.result.len());
        let counts: Dims =
            self.whole.iter().zip(&sizes).map(|(whole, size)| whole.div_ceil(*size)).collect();
        let matrices = [&plan.operands[0], &plan.operands[1], &plan.result].map(|shape| {
            (0..rank - 2).map(|axis| shape[axis].min(sizes[axis]) as f64).product::<f64>()
        });
        let size = [sizes[rank - 2], sizes[rank], sizes[rank - 1]];
        let piece = Sizes::new(matrices, size, backward, plan.direct.argmax);
        let ([lhs, rhs, result], parts) = (piece.elements(), counts[rank]);
        // The weight of a part comes from its rounded logarithm, for which f32 has too few digits.
        let is_promoted = parts > 1 && semiring.is_logarithmic();
        let dtype = if is_promoted { DType::F64 } else { plan.dtype.wide() };

        let (all, tree) = (lhs + rhs + result, tree::held(&plan.direct, parts, result));
        let (product, copied) = match self.site {
            Site::Host { copies } => {
                let is_copied = copies || dtype != plan.dtype;
                (semiring.footprint(&piece, dtype), if is_copied { all } else { 0.0 })
            }
            // A feed holds the operands of this piece and of the next.
            Site::Device { is_offloaded } => {
                let fed = if is_offloaded { 2.0 * (lhs + rhs) } else { 0.0 };
                (semiring.device_footprint(&piece, dtype), fed)
            }
        };
        let shared = product.shared + (copied + tree) * lane_bytes(dtype) as f64;
        let thread_bytes = product.per_thread as usize;
        let bytes = thread_bytes.saturating_add(shared as usize);

        // The backward pass takes two products, and unless the sum is linear it repeats the forward
        // one for each level of the tree and for the piece's own gradient.
        let products = match backward {
            false => 1.0,
            true if plan.is_linear() => 2.0,
            true => 3.0 + f64::from(tree::levels(parts)),
        };
        let Sizes { items, size: [m, k, n], .. } = piece;
        let each = items * m as f64 * k as f64 * (n as f64 + 2.0) + ELEMENT_WORK * all + 4.0 * tree;
        let pieces = counts.iter().map(|&count| count as f64).product::<f64>();
        let work = pieces * products * (PIECE_WORK + each * if is_promoted { 2.0 } else { 1.0 });
        ShardCut { plan, sizes, counts, dtype, bytes, thread_bytes, work }
    }
}
