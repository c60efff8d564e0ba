//! A user's algebra on the CPU. The loops over batches and threads depend only on its value type.

mod backward;
pub mod selective;

use dioid_cpu::contract::{Contraction, Kernel, Scalar, ScalarAlgebra, for_products};
use dioid_cpu::matrix::{MatMut, MatRef};
use dioid_cpu::memory::Scratch;
use dioid_cpu::parallel::{Cut, ELEMENT_WORK, Threads, pieces};
use dioid_tensor::internal::{Matrices, Operands, by_item};
use dioid_tensor::op::ForwardContext;
use dioid_tensor::{DType, Element, Error, ErrorKind, Result, Tensor};

use self::backward::{RowBand, WIDTH, chain, scratch_rows};
use super::algebra::{Algebra, Value};
use crate::op::{Gradients, Wanted, gradients_of};
use crate::rules::{Constant, Properties};

#[derive(Clone, Copy, PartialEq)]
pub enum Operation {
    Add,
    Mul,
}

/// An [`Algebra`] whose type is erased.
pub trait Compiled: Send + Sync {
    fn properties(&self) -> Properties<'_>;
    fn dtype(&self) -> DType;
    fn constant(&self, which: Constant) -> Tensor;
    fn product(&self, cx: &mut ForwardContext<'_>) -> Result<()>;
    /// The inputs are the cotangent, the witnesses of a selective algebra, and the operands.
    fn gradients(&self, wanted: &Wanted, cx: &mut ForwardContext<'_>) -> Result<()>;
    fn elementwise(
        &self,
        op: Operation,
        gradient_of: Option<usize>,
        cx: &mut ForwardContext<'_>,
    ) -> Result<()>;
}

/// The code that is compiled for each algebra.
pub struct Kernels<A>(pub A);

impl<A: Algebra> Compiled for Kernels<A> {
    fn properties(&self) -> Properties<'_> {
        Properties {
            name: self.0.name(),
            is_idempotent: self.0.is_idempotent(),
            picks_a_term: self.0.is_selective(),
            may_not_commute: !self.0.is_commutative(),
            ..Default::default()
        }
    }

    fn dtype(&self) -> DType {
        A::Value::DTYPE
    }

    fn constant(&self, which: Constant) -> Tensor {
        Tensor::scalar(if which == Constant::Zero { self.0.zero() } else { self.0.one() })
    }

    fn product(&self, cx: &mut ForwardContext<'_>) -> Result<()> {
        if self.0.is_selective()
            && let Some(witnesses) = cx.extra(0)?
        {
            return selective::product(cx, witnesses, &|block| block.forward(&self.0));
        }
        product(&Scalar(self), cx)
    }

    fn gradients(&self, wanted: &Wanted, cx: &mut ForwardContext<'_>) -> Result<()> {
        if self.0.is_selective() {
            return selective::gradients(wanted, cx, &|saved, part| saved.backward(&self.0, part));
        }
        gradients(wanted, cx, &|band| match band.backward(&self.0)? {
            [true, _] => Err(no_derivatives(self.0.name(), Operation::Add)),
            [_, true] => Err(no_derivatives(self.0.name(), Operation::Mul)),
            _ => Ok(()),
        })
    }

    fn elementwise(
        &self,
        op: Operation,
        gradient_of: Option<usize>,
        cx: &mut ForwardContext<'_>,
    ) -> Result<()> {
        let (algebra, adds) = (&self.0, op == Operation::Add);
        elementwise(cx, &|[a, b, g], out| {
            let pairs = out.iter_mut().zip(a.iter().zip(b));
            let Some(operand) = gradient_of else {
                for (slot, (&a, &b)) in pairs {
                    *slot = if adds { algebra.add(a, b) } else { algebra.mul(a, b) };
                }
                return Ok(());
            };
            for ((slot, (&a, &b)), &g) in pairs.zip(g) {
                let both = if adds {
                    algebra.add_derivatives(a, b)
                } else {
                    algebra.mul_derivatives(a, b)
                };
                *slot = chain(g, both.ok_or_else(|| no_derivatives(algebra.name(), op))?[operand]);
            }
            Ok(())
        })
    }
}

impl<A: Algebra> ScalarAlgebra<A::Value> for &Kernels<A> {
    #[inline(always)]
    fn zero(&self) -> A::Value {
        self.0.zero()
    }

    #[inline(always)]
    fn add(&self, a: A::Value, b: A::Value) -> A::Value {
        self.0.add(a, b)
    }

    #[inline(always)]
    fn mul(&self, a: A::Value, b: A::Value) -> A::Value {
        self.0.mul(a, b)
    }
}

fn no_derivatives(name: &str, op: Operation) -> Error {
    let method = ["add_derivatives", "mul_derivatives"][op as usize];
    let message = format!("the {name} semiring has no gradient: `{method}` gave None");
    Error::new(ErrorKind::Gradient, "", message)
}

/// Takes runs of the operands, and of the cotangent if there is one.
type ElementwiseKernel<'k, T> = dyn Fn([&[T]; 3], &mut [T]) -> Result<()> + Sync + 'k;

fn elementwise<T: Value>(
    cx: &mut ForwardContext<'_>,
    kernel: &ElementwiseKernel<'_, T>,
) -> Result<()> {
    let (a, b) = (cx.input(0)?.values::<T>()?, cx.input(1)?.values::<T>()?);
    let g = (cx.input_count() > 2).then(|| cx.input(2)?.values::<T>()).transpose()?;
    Threads::ALL.rows(a.len(), 4 * ELEMENT_WORK, cx.output::<T>(0)?, |run, out, _| {
        kernel([&a[run.clone()], &b[run.clone()], g.as_ref().map_or(&[], |g| &g[run])], out)
    })
}

fn product<T: Value>(kernel: &dyn Kernel<T>, cx: &mut ForwardContext<'_>) -> Result<()> {
    let Operands { lhs, rhs, count, size: [m, k, n] } = Operands::<T>::new(cx)?;
    let (work, out) = ([m, k.saturating_mul(4), n], by_item(cx.output(0)?, count));
    Ok(for_products(count, work, out, |items, mut out, threads| {
        items.enumerate().try_for_each(|(slot, item)| {
            let (a, b) = (lhs.get(item), rhs.get(item));
            Contraction::new(kernel, &a, &b).threads(threads).write(out.item(slot, m, n))
        })
    })?)
}

/// The work of a product's gradients.
fn work([m, k, n]: [usize; 3]) -> usize {
    m.saturating_mul(k).saturating_mul(n).saturating_mul(32)
}

/// The bands of rows that each sum their own share of `db`, in one of `count` products. The sizes
/// alone fix their number, so that the bits do not depend on the threads.
fn bands(size: [usize; 3], count: usize) -> usize {
    (work(size) >> 24).clamp(1, 16usize.div_ceil(count.max(1))).min(size[0])
}

/// Bounds on the copies of `db` that the backward pass holds, and on the elements of each thread.
pub fn backward_scratch(size @ [_, k, n]: [usize; 3]) -> (f64, f64) {
    ((1 + bands(size, 1)) as f64, scratch_rows(k) as f64 * n.min(WIDTH) as f64)
}

type BandKernel<'k, T> = dyn Fn(RowBand<'_, '_, T>) -> Result<()> + Sync + 'k;

fn gradients<T: Value>(
    wanted: &Wanted,
    cx: &mut ForwardContext<'_>,
    kernel: &BandKernel<'_, T>,
) -> Result<()> {
    let [g, a, b] = cx.inputs()?;
    let (g, a, b) = (Matrices::new(g)?, Matrices::new(a)?, Matrices::new(b)?);
    let (count, size) = (g.count(), wanted.size());
    let out = wanted.by_item(wanted.buffers::<T>(cx)?, count);
    if size.contains(&0) {
        return Ok(());
    }
    let height = size[0].div_ceil(bands(size, count));
    Threads::ALL.rows(count, work(size), out, |items, mut out, threads| {
        items.enumerate().try_for_each(|(slot, item)| {
            let inputs = [a.get(item), b.get(item), g.get(item)];
            by_bands(kernel, inputs, gradients_of(&mut out, slot, size), height, threads)
        })
    })
}

/// The gradients of one product, in bands of `height` rows.
fn by_bands<T: Value>(
    kernel: &BandKernel<'_, T>,
    [a, b, g]: [MatRef<'_, T>; 3],
    (mut da, mut db): Gradients<'_, T>,
    height: usize,
    threads: Threads,
) -> Result<()> {
    let [m, k, n] = [a.rows(), a.cols(), b.cols()];
    if height == m && da.is_none() {
        // The gradient of a sum has one row, so the threads share its columns.
        return threads.runs(Cut::Cols, n, WIDTH, work([m, k, 1]), db, |cols, db, _| {
            let (b, g) = (b.block(0..k, cols.clone()), g.block(0..m, cols));
            kernel(RowBand { a, b, g, da: None, db })
        });
    }
    // The first band adds to `db` itself, and each later one to a share of its own.
    let later = if db.is_some() { m.div_ceil(height) - 1 } else { 0 };
    let mut shares = Scratch::filled(later.saturating_mul(k * n), T::zero())?;
    let others = shares.chunks_exact_mut(k * n).map(|share| MatMut::new(share, k, n));
    let mut targets = db.as_mut().map(MatMut::reborrow).into_iter().chain(others);
    let mut parts = Vec::new();
    for rows in pieces(0..m, height) {
        let (a, g, own) = (a.row_block(rows.clone()), g.row_block(rows), da);
        let (own, rest) = own.map(|da| da.split_rows(a.rows())).unzip();
        parts.push(Some(RowBand { a, b, g, da: own, db: targets.next() }));
        da = rest;
    }
    threads.rows(parts.len(), work([height, k, n]), &mut parts[..], |_, parts, _| {
        parts.iter_mut().filter_map(Option::take).try_for_each(kernel)
    })?;
    if let Some(mut db) = db {
        for (p, share) in shares.chunks_exact(n).enumerate() {
            db.row(p % k).iter_mut().zip(share).for_each(|(sum, &share)| *sum += share);
        }
    }
    Ok(())
}
