//! Tensors that borrow memory for the length of a closure.
//!
//! A tensor has no lifetime, so it may outlive the closure: returned, kept in a history, or sent to a
//! thread. The borrowed memory is therefore reached only under a [`Hold`], which the scope's end waits for.
//! Whoever wants it for longer, or comes after the end, gets a copy that is made once. A suspended tensor
//! gets none, and has no values until a later scope resumes it.

use std::marker::PhantomData;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError, RwLock, RwLockReadGuard};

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
    /// Each with whether it is suspended when the scope ends.
    loans: Mutex<Vec<(Arc<Storage>, bool)>>,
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

    /// Spares the tensors that this scope has made so far their copies. When it ends, they and their views
    /// have no values until a later scope [resumes](Self::resume) them.
    ///
    /// This lets a history outlive memory that another library lends only during a call.
    ///
    /// ```
    /// use dioid_tensor::{borrowing, grad_detached};
    ///
    /// let values = [1.0f32, 2.0];
    /// let (x, loss) = borrowing(|scope| {
    ///     let x = scope.slice(&values, [2])?.tracked();
    ///     scope.suspend();
    ///     x.square()?.sum_all().map(|loss| (x, loss))
    /// })?;
    /// let dx = borrowing(|scope| {
    ///     scope.resume(&x, &values)?;
    ///     grad_detached(&loss, &x)?.to_vec::<f32>()
    /// })?;
    /// assert_eq!(dx, [2.0, 4.0]);
    /// assert!(x.to_vec::<f32>().is_err());
    /// # Ok::<(), dioid_tensor::Error>(())
    /// ```
    pub fn suspend(&self) {
        self.loans().iter_mut().for_each(|(_, is_suspended)| *is_suspended = true);
    }

    /// Lends a [suspended](Self::suspend) tensor its memory again, until this scope ends. `values` must start
    /// with the same numbers as those that it was made of, wherever they lie now.
    ///
    /// ```
    /// use dioid_tensor::borrowing;
    ///
    /// let x = borrowing(|scope| scope.slice(&[1i64, 2], [2]).inspect(|_| scope.suspend()))?;
    /// let sum = borrowing(|scope| scope.resume(&x, &[1i64, 2]).and_then(|()| x.sum_all()))?;
    /// assert_eq!(sum.item::<i64>()?, 3);
    /// # Ok::<(), dioid_tensor::Error>(())
    /// ```
    ///
    /// # Errors
    /// If the tensor is not of borrowed memory, or some scope is lending to it; or if the values are too few, or
    /// of another dtype.
    pub fn resume<T: Element>(&self, tensor: &Tensor, values: &'env [T]) -> Result<()> {
        const OP: &str = "Scope::resume";

        let Some((storage, Storage::Lent(loan))) = tensor.buffer.as_ref().map(|own| (own, &**own))
        else {
            bail!(Value, OP, "the tensor is not one that a scope has made");
        };
        let (len, dtype) = (loan.len, tensor.dtype);
        if dtype != T::DTYPE {
            bail!(DType, OP, "the tensor is {dtype}, but the values are {}", T::DTYPE);
        }
        let Some(values) = values.get(..len) else {
            bail!(Shape, OP, "the tensor was made of {len} values, but there are {}", values.len());
        };
        match loan.borrowed.try_write() {
            Ok(mut borrowed) if borrowed.is_none() => *borrowed = raw(T::wrap_slice(values)),
            _ => bail!(Value, OP, "the tensor is in use, or a scope is still lending to it"),
        }
        self.loans().push((Arc::clone(storage), true));
        Ok(())
    }

    /// `layout` fits `values`.
    pub(crate) fn lend(&self, values: Slice<'env>, layout: Layout) -> Tensor {
        let borrowed = RwLock::new(raw(values));
        let loan = Loan { borrowed, len: values.len(), copy: OnceLock::new() };
        let storage = Arc::new(Storage::Lent(Box::new(loan)));
        self.loans().push((Arc::clone(&storage), false));
        Tensor::new(Some(storage), layout, values.dtype(), Device::CPU)
    }

    fn loans(&self) -> MutexGuard<'_, Vec<(Arc<Storage>, bool)>> {
        self.loans.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

fn raw(values: Slice<'_>) -> Option<RawSlice> {
    let dtype = values.dtype();
    let start = with_element!(dtype, T => values.typed::<T>().map(|all| all.as_ptr().cast()));
    start.ok().map(|start| RawSlice { start, len: values.len(), dtype })
}

impl Drop for Scope<'_> {
    fn drop(&mut self) {
        for (storage, is_suspended) in self.loans().drain(..) {
            if let Storage::Lent(loan) = &*storage
                && Arc::strong_count(&storage) > 1
            {
                if !is_suspended {
                    loan.copy();
                }
                *loan.borrowed.write().unwrap_or_else(PoisonError::into_inner) = None;
            }
        }
    }
}

/// The memory of a scope's tensor.
pub struct Loan {
    /// `None` while no scope lends it.
    borrowed: RwLock<Option<RawSlice>>,
    len: usize,
    copy: OnceLock<Buffer>,
}

impl Loan {
    /// The values, in memory of their own. There are none if there was no room, or the loan is suspended.
    pub fn copy(&self) -> Option<Slice<'_>> {
        let make = || {
            let borrowed = self.borrowed.try_read().ok()?;
            // SAFETY: the scope cannot end while the lock is held, and it borrows the memory until then.
            let values = unsafe { (*borrowed)?.get() };
            let mut copy = Buffer::unspecified(values.dtype(), values.len()).ok()?;
            copy.slice_mut().copy_from(values);
            Some(copy)
        };
        if self.copy.get().is_none()
            && let Some(copy) = make()
        {
            self.copy.get_or_init(|| copy);
        }
        self.copy.get().map(Buffer::slice)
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
        // The lock is refused only while a scope ends or resumes, and by then any copy is there. To wait
        // for it would deadlock an operation that holds the same tensor further up.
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
