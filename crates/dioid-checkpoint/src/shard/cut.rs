//! Choosing the size of the pieces. Shapes and the budget alone decide it, never the threads.

use dioid_cpu::parallel::{SPARE_BYTES, WORK_PER_THREAD};
use dioid_semiring::Semiring;
use dioid_semiring::internal::{Sizes, lane_bytes};
use dioid_tensor::DType;
use dioid_tensor::internal::Dims;

use super::Product;
use super::tree::FAN;

/// In multiply-adds: starting a piece, and getting one element of it in or out.
const PIECE_WORK: f64 = 5e5;
const ELEMENT_WORK: f64 = 40.0;

#[derive(Clone, Copy, PartialEq)]
pub enum Pass {
    Forward,
    Backward,
}

/// Where pieces are computed.
#[derive(Clone, Copy, PartialEq)]
pub enum Site {
    /// With `copies`, pieces are copied even if their dtype stays.
    Host { copies: bool },
    /// If it `is_fed`, the operands are on the host.
    Device { is_fed: bool },
}

/// A way to cut a product.
#[derive(Clone)]
pub struct Cut {
    /// A piece's size on each axis of the result, and then on the inner one.
    pub sizes: Dims,
    /// The number of pieces along each of those.
    pub counts: Dims,
    /// What pieces are computed in.
    pub dtype: DType,
    /// The most that one piece holds on one thread, and what each further thread in it adds.
    pub bytes: usize,
    pub thread_bytes: usize,
    /// The work of all pieces.
    pub work: f64,
}

/// A product, and one pass over it.
struct Cutter<'a> {
    product: &'a Product,
    pass: Pass,
    site: Site,
    /// The result's sizes, and then the inner one.
    whole: Dims,
}

impl Cut {
    /// The cut that is about the fastest, and leaves room for the most threads.
    pub fn new(product: &Product, pass: Pass, site: Site) -> Self {
        let [lhs, _, result] = &product.shapes;
        let whole = result.iter().chain(lhs.last()).copied().collect();
        let (cutter, room) = (Cutter { product, pass, site, whole }, product.room() as f64);
        let alone = cutter.best(0.95 * room);
        if alone.work < (2 * WORK_PER_THREAD) as f64 || matches!(site, Site::Device { .. }) {
            return alone;
        }
        let threads_within = alone.work > (2 * WORK_PER_THREAD) as f64 * alone.pieces() as f64
            && alone.bytes + alone.thread_bytes <= product.room();
        let slower = if threads_within { 1.05 } else { 1.5 };
        let shared = [64.0, 16.0, 4.0, 2.0]
            .into_iter()
            .map(|threads| (cutter.best(room / threads), room / threads));
        let mut suited = shared
            .filter(|(cut, room)| cut.bytes as f64 <= *room && cut.work <= slower * alone.work);
        suited.next().map_or(alone, |(cut, _)| cut)
    }

    /// The most that the pieces in progress hold, on any number of threads.
    pub fn peak_bytes(&self, room: usize) -> usize {
        let threads = (self.work as usize / WORK_PER_THREAD).max(1);
        let workers = threads.min(self.pieces().try_into().unwrap_or(usize::MAX)).max(1);
        let further = (threads - workers).saturating_mul(self.thread_bytes);
        let all = workers.saturating_mul(self.bytes).saturating_add(further);
        all.saturating_add(SPARE_BYTES).min(room).max(self.bytes)
    }

    /// The pieces of the result.
    pub fn tiles(&self) -> usize {
        self.counts[..self.counts.len() - 1].iter().product()
    }

    /// The pieces of each sum.
    pub fn parts(&self) -> usize {
        self.counts[self.counts.len() - 1]
    }

    pub fn pieces(&self) -> u64 {
        (self.tiles() as u64).saturating_mul(self.parts() as u64)
    }

    /// The levels of the tree that adds up the parts.
    pub fn levels(&self) -> u32 {
        (self.parts() - 1).checked_ilog(FAN).map_or(0, |below| below + 1)
    }
}

impl Product {
    pub fn is_sampled(&self) -> bool {
        self.direct.semiring.key().is_some()
    }

    /// The bytes that a pass may hold in pieces.
    pub fn room(&self) -> usize {
        self.budget.saturating_add(SPARE_BYTES)
    }

    /// Whether each part of a sum has the sum's own cotangent.
    pub fn is_linear(&self) -> bool {
        self.direct.semiring == Semiring::REAL
    }

    /// The products that the backward pass runs, besides one for each piece's own gradient.
    pub fn recomputed(&self, cut: &Cut) -> u64 {
        if self.is_linear() { 0 } else { cut.pieces().saturating_mul(cut.levels().into()) }
    }
}

impl Cutter<'_> {
    /// The faster of the cuts with whole sums and with split ones, or the smallest if none fits.
    fn best(&self, room: f64) -> Cut {
        let (inner, whole) = (self.whole.len() - 1, self.shrink(self.whole.clone(), room, false));
        let mut halves = self.whole.clone();
        halves[inner] = halves[inner].div_ceil(2);
        let fits = |cut: &Cut| cut.bytes as f64 <= room;
        if (fits(&whole) && whole.tiles() == 1) || self.draws_whole_sums() {
            return whole;
        }
        let split = self.shrink(halves, room, true);
        let better = match (fits(&whole), fits(&split)) {
            (true, true) => split.work < whole.work,
            _ => split.bytes < whole.bytes,
        };
        if better { split } else { whole }
    }

    /// A draw may not depend on the pieces, and on a device it is made within one.
    fn draws_whole_sums(&self) -> bool {
        let is_drawn = self.product.is_sampled() && self.pass == Pass::Backward;
        is_drawn && matches!(self.site, Site::Device { .. })
    }

    /// Shrinks one axis at a time: the one that saves the most memory for the work that it adds.
    fn shrink(&self, sizes: Dims, room: f64, inner_too: bool) -> Cut {
        let axes = self.product.direct.semiring.leading()..sizes.len() - usize::from(!inner_too);
        // Where even one term does not fit, pieces of a few cost no more.
        let mut least = sizes.clone();
        least[axes.clone()].fill(1);
        let (room, mut cut) = (room.max(self.judge(least).bytes as f64 * 1.1), self.judge(sizes));
        while cut.bytes as f64 > room {
            let far = cut.bytes as f64 > 4.0 * room;
            let smaller = axes.clone().filter(|&axis| cut.sizes[axis] > 1).map(|axis| {
                let (mut sizes, whole) = (cut.sizes.clone(), self.whole[axis]);
                sizes[axis] -= sizes[axis].div_ceil(if far { 2 } else { 8 });
                sizes[axis] = whole.div_ceil(whole.div_ceil(sizes[axis]));
                self.judge(sizes)
            });
            let price = |next: &Cut| {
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

    fn judge(&self, sizes: Dims) -> Cut {
        let Product { direct, shapes, dtype, .. } = self.product;
        let (semiring, backward, rank) =
            (&direct.semiring, self.pass == Pass::Backward, shapes[2].len());
        let counts: Dims =
            self.whole.iter().zip(&sizes).map(|(whole, size)| whole.div_ceil(*size)).collect();
        let [m, n, k] = [sizes[rank - 2], sizes[rank - 1], sizes[rank]];
        let matrices = shapes.each_ref().map(|shape| {
            (0..rank - 2).map(|axis| shape[axis].min(sizes[axis]) as f64).product::<f64>()
        });
        let piece = Sizes::new(matrices, [m, k, n], backward, direct.argmax);
        let [lhs, rhs, result] = piece.elements();
        let mut cut =
            Cut { sizes, counts, dtype: dtype.wide(), bytes: 0, thread_bytes: 0, work: 0.0 };
        // The weight of a part comes from its rounded logarithm, which f32 would spoil.
        let promoted = cut.parts() > 1 && semiring.is_logarithmic();
        if promoted {
            cut.dtype = DType::F64;
        }

        let all = lhs + rhs + result;
        let (product, copied) = match self.site {
            Site::Host { copies } => {
                let is_copied = copies || cut.dtype != *dtype;
                (semiring.footprint(&piece, cut.dtype), if is_copied { all } else { 0.0 })
            }
            // A feed holds the operands of this piece and of the next.
            Site::Device { is_fed } => {
                let fed = if is_fed { 2.0 * (lhs + rhs) } else { 0.0 };
                (semiring.device_footprint(&piece, cut.dtype), fed)
            }
        };
        // Each level of the tree holds some parts twice, and one level at a time is added up.
        let per_level = (FAN * (1 + 2 * usize::from(direct.argmax))) as f64 * result;
        let tree = match cut.levels() {
            0 => 0.0,
            levels => per_level * f64::from(2 * levels + 6) + semiring.sum_padding(FAN),
        };
        let shared = product.shared + (copied + tree) * lane_bytes(cut.dtype) as f64;
        cut.thread_bytes = product.per_thread as usize;
        cut.bytes = cut.thread_bytes.saturating_add(shared as usize);

        let pieces = cut.counts.iter().map(|&count| count as f64).product::<f64>();
        let Sizes { items, size: [rows, _, cols], .. } = piece;
        let padded = items * rows as f64 * k as f64 * (cols as f64 + 2.0);
        let runs = match (backward, self.product.is_linear()) {
            (false, _) => 1.0,
            (true, true) => 2.0,
            (true, false) => 3.0 + f64::from(cut.levels()),
        };
        cut.work = pieces
            * runs
            * (PIECE_WORK
                + (padded + ELEMENT_WORK * all + 4.0 * tree) * if promoted { 2.0 } else { 1.0 });
        cut
    }
}
