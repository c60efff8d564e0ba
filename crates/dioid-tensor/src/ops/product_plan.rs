//! The checked shape of a batched matrix product, in any semiring.

use super::same_dtype;
use crate::layout::{Dims, Layout, broadcast_shapes};
use crate::{Result, Tensor, bail};

/// Turns a product whose batch axes broadcast into one whose batch axes are equal.
///
/// A batch axis that only `lhs` has joins its rows, and one that only `rhs` has joins its columns.
/// The operand that is shared is then packed once, and its gradient's sum over the batch is part of
/// an ordinary inner sum: nothing is copied or stored once per broadcast. The kernels and their
/// gradients know no broadcasting.
pub struct ProductPlan {
    /// The result's shape.
    shape: Dims,
    /// The batch axes that both operands have, that only `lhs` has, and that only `rhs` has.
    groups: [Dims; 3],
    /// The left operand, with batch axes equal to the right one's.
    pub lhs: Tensor,
    /// The right operand.
    pub rhs: Tensor,
}

impl ProductPlan {
    /// Checks `lhs [.., m, k]` and `rhs [.., k, n]`. The first `leading` axes are set aside before
    /// the batch axes are aligned; the caller has checked that they are equal.
    pub fn new(op: &str, lhs: &Tensor, rhs: &Tensor, leading: usize) -> Result<Self> {
        let (a, b) = (lhs.shape(), rhs.shape());
        Self::check_ranks(op, lhs, rhs, leading)?;
        same_dtype(op, ("lhs", lhs.dtype()), ("rhs", rhs.dtype()))?;
        let ([m, k], [depth, n]) =
            ([a[a.len() - 2], a[a.len() - 1]], [b[b.len() - 2], b[b.len() - 1]]);
        if k != depth {
            bail!(Shape, op, "lhs {a:?} has {k} columns but rhs {b:?} has {depth} rows");
        }
        let mut shape = match broadcast_shapes(&a[leading..a.len() - 2], &b[leading..b.len() - 2]) {
            Ok(batch) => batch,
            Err((x, y)) => bail!(
                Shape,
                op,
                "the batch axes of lhs {a:?} and rhs {b:?} do not broadcast: sizes {x} and {y} differ"
            ),
        };
        shape.insert_from_slice(0, &a[..leading]);
        let batch = shape.len();
        shape.extend([m, n]);
        Layout::contiguous(op, &shape)?;

        let aligned = |operand: &Tensor| {
            let mut sizes = Dims::from_slice(operand.shape());
            sizes.insert_many(leading, std::iter::repeat_n(1, shape.len() - operand.rank()));
            operand.reshape(sizes)
        };
        let (lhs, rhs) = (aligned(lhs)?, aligned(rhs)?);
        let mut groups: [Dims; 3] = Default::default();
        for (axis, (&x, &y)) in lhs.shape()[..batch].iter().zip(rhs.shape()).enumerate() {
            match (x, y) {
                _ if x == y => groups[0].push(axis),
                (_, 1) => groups[1].push(axis),
                _ => groups[2].push(axis),
            }
        }
        let mut plan = Self { shape, groups, lhs, rhs };
        if plan.folds() {
            let [both, left, right] = plan.groups.each_ref().map(|axes| &axes[..]);
            let size =
                |axes: &[usize]| axes.iter().map(|&axis| plan.shape[axis]).product::<usize>();
            let folded = |rows, cols| {
                both.iter().map(|&axis| plan.shape[axis]).chain([rows, cols]).collect::<Dims>()
            };
            let lhs = plan.lhs.permute([both, right, left, &[batch, batch + 1]].concat())?;
            let rhs = plan.rhs.permute([both, left, &[batch], right, &[batch + 1]].concat())?;
            let (lhs, rhs) =
                (lhs.reshape(folded(size(left) * m, k))?, rhs.reshape(folded(k, size(right) * n))?);
            (plan.lhs, plan.rhs) = (lhs, rhs);
        }
        Ok(plan)
    }

    /// The first check of [`ProductPlan::new`].
    pub fn check_ranks(op: &str, lhs: &Tensor, rhs: &Tensor, leading: usize) -> Result<()> {
        for (name, shape) in [("lhs", lhs.shape()), ("rhs", rhs.shape())] {
            let (rank, least) = (shape.len(), leading + 2);
            if rank < least {
                bail!(Shape, op, "{name} {shape:?} has rank {rank}, but needs at least {least}");
            }
        }
        Ok(())
    }

    fn folds(&self) -> bool {
        !self.groups[1].is_empty() || !self.groups[2].is_empty()
    }

    /// The result's shape.
    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    /// The result's axes, in the order in which the folded product has them.
    fn order(&self) -> Vec<usize> {
        let ([both, left, right], batch) =
            (self.groups.each_ref().map(|axes| &axes[..]), self.shape.len() - 2);
        [both, left, &[batch], right, &[batch + 1]].concat()
    }

    /// A tensor of the result's shape, in the shape of the folded product.
    pub fn fold(&self, result: &Tensor) -> Result<Tensor> {
        let shape = Self::folded_shape(self.lhs.shape(), self.rhs.shape());
        result.permute(self.order())?.reshape(shape)
    }

    /// An output of the folded product, in the shape of the original one.
    pub fn unfold(&self, product: Tensor) -> Result<Tensor> {
        if !self.folds() {
            return Ok(product);
        }
        let order = self.order();
        let mut inverse = order.clone();
        order.iter().enumerate().for_each(|(to, &from)| inverse[from] = to);
        let shape: Dims = order.iter().map(|&axis| self.shape[axis]).collect();
        product.reshape(shape)?.permute(inverse)?.contiguous()
    }

    /// The shape of the product of two operands whose batch axes are equal.
    pub fn folded_shape(lhs: &[usize], rhs: &[usize]) -> Dims {
        lhs[..lhs.len() - 1].iter().chain(rhs.last()).copied().collect()
    }
}
