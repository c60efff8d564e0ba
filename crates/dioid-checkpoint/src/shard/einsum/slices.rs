//! How large the slices of a contraction are, and where each lies.

use dioid_semiring::internal::{Network, Plan, unguarded};
use dioid_tensor::{Result, Tensor};

use crate::shard::cut::Ranges;
use crate::shard::plan::DirectProduct;
use crate::shard::tree;

/// A tensor's values, its cotangent, a copy of each, and the residuals and the scratch of the step that makes it.
pub const COPIES: f64 = 8.0;
/// Slices repeat the steps that lack their labels. They may take so many times the whole's work.
const MOST_WORK: f64 = 64.0;

#[derive(Clone)]
pub struct Slices {
    /// The plan for one slice, whose network has its sizes.
    pub plan: Plan,
    /// Those of the whole.
    sizes: Vec<usize>,
    direct: DirectProduct,
}

impl Slices {
    /// Halves one label after another, until a slice has `room` for its elements. If that would take too much work,
    /// it gives the slices with the least product of work and memory, unless the whole has less.
    pub fn search(whole: &Plan, direct: &DirectProduct, room: f64) -> Option<Self> {
        let sizes = &whole.network.sizes;
        let mut slices = Self { plan: whole.clone(), sizes: sizes.clone(), direct: direct.clone() };
        let (first @ (least_work, _), mut best) = (slices.demand(sizes), None);
        let mut least = first.0 * first.1;
        loop {
            let (Network { sizes, .. }, (work, held)) =
                (&slices.plan.network, slices.demand(&slices.plan.network.sizes));
            if work > MOST_WORK * least_work {
                return best;
            } else if held <= room {
                return Some(slices);
            } else if work * held < least {
                (least, best) = (work * held, Some(slices.clone()));
            }
            let halved = |label: usize| {
                let mut sizes = sizes.clone();
                sizes[label] = sizes[label].div_ceil(2);
                let (more, less) = slices.demand(&sizes);
                // Of two cuts that save alike, the one that repeats less work is much the better.
                (more / work * (less / held).powi(4), sizes)
            };
            let cuts = (0..sizes.len()).filter(|&label| sizes[label] > 1).map(halved);
            let Some((_, sizes)) = cuts.min_by(|a, b| a.0.total_cmp(&b.0)) else {
                return Some(slices);
            };
            slices.plan = Network { sizes, ..slices.plan.network }.plan();
        }
    }

    /// The work of all slices of these sizes, and the elements that one holds.
    fn demand(&self, sizes: &[usize]) -> (f64, f64) {
        let (demand, result) = (self.plan.demand(sizes), &self.plan.network.result);
        let count = |label: usize| self.sizes[label].div_ceil(sizes[label]) as f64;
        let all: f64 = (0..sizes.len()).map(count).product();
        let parts = all / result.iter().map(|&label| count(label)).product::<f64>();
        let tile = result.iter().map(|&label| sizes[label] as f64).product();
        (
            all * demand.cost,
            COPIES * (demand.ends + demand.between)
                + tree::held(&self.direct, parts as usize, tile),
        )
    }

    /// The number of ranges of each label that the result has, if `is_kept`, or else of each that it lacks.
    fn counts(&self, is_kept: bool) -> impl Iterator<Item = (usize, usize)> {
        let Network { result, sizes, .. } = &self.plan.network;
        let labels = (0..sizes.len()).filter(move |label| result.contains(label) == is_kept);
        labels.map(|label| (label, self.sizes[label].div_ceil(sizes[label])))
    }

    pub fn count(&self, is_kept: bool) -> usize {
        self.counts(is_kept).fold(1, |all, (_, count)| all.saturating_mul(count))
    }

    /// The block of a tensor with these `labels` in one part of one tile.
    pub fn block(&self, labels: &[usize], tile: usize, part: usize) -> Ranges {
        let mut ranges = vec![0..0; self.sizes.len()];
        for (is_kept, mut index) in [(true, tile), (false, part)] {
            for (label, count) in self.counts(is_kept) {
                let size = self.plan.network.sizes[label];
                ranges[label] =
                    index % count * size..self.sizes[label].min((index % count + 1) * size);
                index /= count;
            }
        }
        let components = self.direct.semiring.components().map(|count| 0..count);
        components.into_iter().chain(labels.iter().map(|&label| ranges[label].clone())).collect()
    }

    pub fn shape(&self) -> Vec<usize> {
        let sizes = self.plan.network.result.iter().map(|&label| self.sizes[label]);
        self.direct.semiring.components().into_iter().chain(sizes).collect()
    }

    pub fn contract(&self, operands: &[Tensor]) -> Result<Tensor> {
        self.plan.contract(operands, &self.direct.semiring)
    }

    pub fn add(&self, stack: &[Tensor]) -> Result<Tensor> {
        unguarded::sum(&stack[0], self.axis().into(), &self.direct.semiring)
    }

    /// The axis along which parts are stacked.
    pub fn axis(&self) -> isize {
        self.direct.semiring.leading() as isize
    }
}
