//! Tensors that borrow memory for the length of a closure.
//!
//! A tensor has no lifetime, so it may outlive the closure: returned, kept in a history, or sent to a
//! thread. The borrowed memory is therefore reached only under a [`Hold`], which the scope's end waits for.
//! Whoever wants it for longer, or comes after the end, gets a copy that is made once.

use std::marker::PhantomData;
use std::sync::{Arc, Mutex, OnceLock, PoisonError, RwLock, RwLockReadGuard};

use super::RawSlice;
use crate::buffer::Storage;
use crate::dtype::{Buffer, Slice};
use crate::layout::Layout;
use crate::op::Input;
use crate::{Device, Element, Result, Tensor, bail, with_element};

/// Calls `f` with a scope, whose tensors read borrowed memory where it lies.
///
/// They are ordinary tensors. One that outlives `f`, itself or in a result's history, is then given a
/// copy of its memory. So is one that lends its memory on, through `as_slice` or `as_ptr`.
///
/// ```
/// use dioid_tensor::borrowing;
///
/// let values = [1.0f32, 2.0, 3.0, 4.0];
/// let product = borrowing(|scope| {
///     let x = scope.slice(&values, [2, 2])?;
///     x.matmul(&x)
/// })?;
/// assert_eq!(product.to_vec::<f32>()?, [7.0, 10.0, 15.0, 22.0]);
/// # Ok::<(), dioid_tensor::Error>(())
/// ```
pub fn borrowing<'env, R>(f: impl FnOnce(&Scope<'env>) -> R) -> R {
    f(&Scope { loans: Mutex::default(), env: PhantomData })
}

/// Makes tensors of memory that lives for `'env`. [`borrowing`] gives one.
///
/// ```
/// // The columns of a row-major matrix, from last to first.
/// let values = [1i64, 2, 3, 4, 5, 6];
/// let columns = dioid_tensor::borrowing(|scope| scope.strided(&values, &[3, 2], &[-1, 3])?.to_vec::<i64>())?;
/// assert_eq!(columns, [3, 6, 2, 5, 1, 4]);
/// # Ok::<(), dioid_tensor::Error>(())
/// ```
pub struct Scope<'env> {
    loans: Mutex<Vec<Arc<Storage>>>,
    /// Invariant, or a shorter borrow could pass for one of `'env`.
    env: PhantomData<&'env mut &'env ()>,
}

impl<'env> Scope<'env> {
    /// The row-major tensor of `shape` that `values` hold.
    ///
    /// # Errors
    /// If the shape has another number of elements, or a rank above 64.
    pub fn slice<T: Element>(
        &self,
        values: &'env [T],
        shape: impl AsRef<[usize]>,
    ) -> Result<Tensor> {
        let (shape, given) = (shape.as_ref(), values.len());
        let layout = Layout::contiguous("Scope::slice", shape)?;
        if layout.len() != given {
            let needed = format!("shape {shape:?} has {} elements", layout.len());
            bail!(Shape, "Scope::slice", "{needed} but there are {given} values");
        }
        Ok(self.lend(T::wrap_slice(values), layout))
    }

    /// The view whose lowest element is the first of `values`. Its `strides` count elements, and may be
    /// negative or 0.
    ///
    /// # Errors
    /// If the strides are not one for each axis, a size overflows, or the view reaches past `values`.
    pub fn strided<T: Element>(
        &self,
        values: &'env [T],
        shape: &[usize],
        strides: &[isize],
    ) -> Result<Tensor> {
        const OP: &str = "Scope::strided";

        let ((layout, span), given) =
            (Layout::spanning(OP, shape, strides, T::DTYPE)?, values.len());
        if span > given {
            let view = format!("shape {shape:?} with strides {strides:?}");
            bail!(Shape, OP, "{view} spans {span} elements but there are {given} values");
        }
        Ok(self.lend(T::wrap_slice(&values[..span]), layout))
    }

    /// `layout` fits `values`.
    pub(crate) fn lend(&self, values: Slice<'env>, layout: Layout) -> Tensor {
        let dtype = values.dtype();
        let start = with_element!(dtype, T => values.typed::<T>().map(|all| all.as_ptr().cast()));
        let raw = start.ok().map(|start| RawSlice { start, len: values.len(), dtype });
        let loan = Loan { borrowed: RwLock::new(raw), copy: OnceLock::new() };
        let storage = Arc::new(Storage::Lent(Box::new(loan)));
        self.loans.lock().unwrap_or_else(PoisonError::into_inner).push(Arc::clone(&storage));
        Tensor::new(Some(storage), layout, dtype, Device::CPU)
    }
}

impl Drop for Scope<'_> {
    fn drop(&mut self) {
        for storage in self.loans.get_mut().unwrap_or_else(PoisonError::into_inner).drain(..) {
            if let Storage::Lent(loan) = &*storage
                && Arc::strong_count(&storage) > 1
            {
                loan.copy();
                *loan.borrowed.write().unwrap_or_else(PoisonError::into_inner) = None;
            }
        }
    }
}

/// The memory of a scope's tensor.
pub struct Loan {
    /// `None` once the scope has ended.
    borrowed: RwLock<Option<RawSlice>>,
    /// It holds `None` if there was no room, and the tensor then has no values.
    copy: OnceLock<Option<Buffer>>,
}

impl Loan {
    /// The values, in memory of their own.
    pub fn copy(&self) -> Option<Slice<'_>> {
        let make = || {
            let borrowed = self.borrowed.read().unwrap_or_else(PoisonError::into_inner);
            // SAFETY: the scope cannot end while the lock is held, and it borrows the memory until then.
            let values = unsafe { (*borrowed)?.get() };
            let mut copy = Buffer::unspecified(values.dtype(), values.len()).ok()?;
            copy.slice_mut().copy_from(values);
            Some(copy)
        };
        self.copy.get_or_init(make).as_ref().map(Buffer::slice)
    }
}

/// A tensor whose memory stays where it is meanwhile, even if that is borrowed.
pub struct Hold<'a> {
    tensor: &'a Tensor,
    borrowed: Option<RwLockReadGuard<'a, Option<RawSlice>>>,
}

impl Tensor {
    #[inline]
    pub(crate) fn hold(&self) -> Hold<'_> {
        // The lock is refused only while the scope ends, and by then the copy is there. To wait for it
        // would deadlock an operation that holds the same tensor further up.
        let borrowed = match self.buffer.as_deref() {
            Some(Storage::Lent(loan)) => loan.borrowed.try_read().ok(),
            _ => None,
        };
        Hold { tensor: self, borrowed }
    }
}

impl Hold<'_> {
    /// As [`Tensor::as_input`], without a copy of borrowed memory.
    #[inline]
    pub fn input(&self) -> Input<'_> {
        let Tensor { buffer, layout, dtype, .. } = self.tensor;
        let Some(Some(raw)) = self.borrowed.as_deref() else { return self.tensor.as_input() };
        // SAFETY: the input cannot outlive this hold, which keeps the scope from ending.
        let mut input = Input::new(Some(unsafe { raw.get() }), layout, *dtype);
        input.owner = buffer.as_ref();
        input
    }
}
