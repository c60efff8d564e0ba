//! Reading any view as a series of contiguous chunks.
//!
//! Elementwise kernels see only slices. A chunk of a view that is not contiguous there is gathered
//! into a small buffer first, so one kernel serves every layout.

use std::borrow::Cow;
use std::convert::Infallible;

use dioid_cpu::matrix::{MatMut, MatRef};
use dioid_cpu::memory;
use dioid_cpu::parallel::{Cut, ELEMENT_WORK, Threads};
use dioid_cpu::simd::{Lane, Level};
use dioid_cpu::transpose::transpose;
use smallvec::{SmallVec, smallvec};

use crate::dtype::SliceMut;
use crate::op::Input;
use crate::{DType, Element, Result, with_element};

/// The elements of a chunk: a few such buffers fit in L1 together.
pub const CHUNK: usize = 512;

/// The elements of a view, by row-major position.
pub struct Reader<'a, T> {
    data: &'a [T],
    offset: usize,
    /// Sizes and strides, with at least one entry.
    runs: SmallVec<[(usize, isize); 6]>,
}

impl<'a, T: Element> Reader<'a, T> {
    /// The elements of `input`.
    pub fn new(input: Input<'a>) -> Result<Self> {
        Self::broadcast(input, input.shape())
    }

    /// `input`, broadcast to the checked shape `shape`.
    #[inline(never)]
    pub fn broadcast(input: Input<'a>, shape: &[usize]) -> Result<Self> {
        let layout = input.layout();
        let mut runs =
            if shape == layout.shape() { layout.runs() } else { layout.broadcast(shape).runs() };
        if runs.is_empty() {
            runs.push((1, 1));
        }
        Ok(Self { data: input.data()?, offset: layout.offset(), runs })
    }

    /// The index along each run of the element at `position`, and its place in the buffer.
    fn locate(&self, mut position: usize) -> (SmallVec<[usize; 6]>, usize) {
        let (mut index, mut at) = (smallvec![0; self.runs.len()], self.offset);
        for (slot, &(size, stride)) in index.iter_mut().zip(&self.runs).rev() {
            (*slot, position) =
                if position < size { (position, 0) } else { (position % size, position / size) };
            at = at.wrapping_add_signed(*slot as isize * stride);
        }
        (index, at)
    }

    /// The `len` elements from `start`, if they lie side by side.
    fn borrow(&self, start: usize, len: usize) -> Option<&'a [T]> {
        let &(size, 1) = self.runs.last()? else { return None };
        let (index, at) = self.locate(start);
        (index.last()? + len <= size).then(|| &self.data[at..at + len])
    }

    /// Copies the elements from `start` on into `out`.
    #[inline(never)]
    pub fn copy(&self, start: usize, mut out: &mut [T]) {
        if out.is_empty() {
            return;
        }
        let (last, (mut index, mut at)) = (self.runs.len() - 1, self.locate(start));
        let (size, stride) = self.runs[last];
        loop {
            let (run, rest) = out.split_at_mut((size - index[last]).min(out.len()));
            match stride {
                1 => run.copy_from_slice(&self.data[at..at + run.len()]),
                0 => run.fill(self.data[at]),
                _ => {
                    for (i, slot) in run.iter_mut().enumerate() {
                        *slot = self.data[at.wrapping_add_signed(i as isize * stride)];
                    }
                }
            }
            if rest.is_empty() {
                return;
            }
            out = rest;
            // Back to the run's start, then one step of the odometer.
            at = at.wrapping_add_signed(-(index[last] as isize) * stride);
            index[last] = 0;
            for (slot, &(size, stride)) in index[..last].iter_mut().zip(&self.runs[..last]).rev() {
                if *slot + 1 < size {
                    (*slot, at) = (*slot + 1, at.wrapping_add_signed(stride));
                    break;
                }
                (*slot, at) = (0, at.wrapping_add_signed(-(*slot as isize) * stride));
            }
        }
    }

    /// Copies every element into `out`.
    #[inline(never)]
    pub fn copy_all(&self, out: &mut [T]) {
        match (T::DTYPE, &self.runs[..]) {
            _ if out.is_empty() => {}
            (DType::F32, [.., (8.., 1), (8.., _)]) => self.copy_transposed::<f32>(out),
            (DType::F64, [.., (8.., 1), (8.., _)]) => self.copy_transposed::<f64>(out),
            _ => {
                let Ok(()) = Threads::ALL.rows(out.len(), ELEMENT_WORK, out, |run, out, _| {
                    self.copy(run.start, out);
                    Ok::<_, Infallible>(())
                });
            }
        }
    }

    /// For a view whose last two runs are a column-major matrix. `L` is `T`.
    fn copy_transposed<L: Lane + Element>(&self, out: &mut [T]) {
        let [.., (rows, _), (cols, stride)] = self.runs[..] else {
            unreachable!("matched by the caller")
        };
        let (data, out, level) = (T::same::<L>(self.data), T::same_mut::<L>(out), Level::current());
        let (size, items) = (rows * cols, out.len() / (rows * cols));
        let out = MatMut::new(out, items, size);
        let Ok(()) = Threads::ALL.rows(items, size * ELEMENT_WORK, out, |run, mut out, threads| {
            run.enumerate().try_for_each(|(slot, item)| {
                let (_, first) = self.locate(item * size);
                let columns = MatRef::strided(data, first, [cols, rows], [stride, 1]);
                let out = out.item(slot, rows, cols);
                threads.runs(Cut::Rows, rows, 16, cols * ELEMENT_WORK, out, |run, to, _| {
                    transpose(level, columns.block(0..cols, run), to);
                    Ok::<_, Infallible>(())
                })
            })
        });
    }

    /// Access by chunks.
    pub fn cursor(&self) -> Cursor<'_, 'a, T> {
        Cursor { reader: self, buffer: None, holds: None }
    }
}

impl<'a> Input<'a> {
    /// The elements in row-major order, copied only if the input is a view that needs it.
    ///
    /// ```
    /// # use dioid_tensor::op::ForwardContext;
    /// # use dioid_tensor::Result;
    /// fn forward(cx: &mut ForwardContext<'_>) -> Result<()> {
    ///     cx.output::<f32>(0)?[0] = cx.input(0)?.values::<f32>()?.iter().sum();
    ///     Ok(())
    /// }
    /// ```
    ///
    /// # Errors
    /// If `T` is not the input's dtype, the copy is too large to allocate, or outside
    /// [`Op::forward`](crate::Op::forward).
    pub fn values<T: Element>(&self) -> Result<Cow<'a, [T]>> {
        match self.layout().range() {
            Some(range) => Ok(Cow::Borrowed(&self.data()?[range])),
            None => self.to_vec().map(Cow::Owned),
        }
    }

    /// Copies the elements to `out`, in row-major order.
    #[doc(hidden)]
    pub fn copy_to(&self, out: SliceMut<'_>) -> Result<()> {
        with_element!(self.dtype(), T => match self.layout().range() {
            Some(range) => out.typed::<T>()?.copy_from_slice(&self.data()?[range]),
            None => Reader::<T>::new(*self)?.copy_all(out.typed()?),
        });
        Ok(())
    }

    #[inline(never)]
    pub(crate) fn to_vec<T: Element>(self) -> Result<Vec<T>> {
        let reader = Reader::new(self)?;
        let mut values = memory::zeroed(self.layout().len())?;
        reader.copy_all(&mut values);
        Ok(values)
    }
}

/// One thread's access to a [`Reader`].
pub struct Cursor<'r, 'a, T> {
    reader: &'r Reader<'a, T>,
    buffer: Option<[T; CHUNK]>,
    /// The place in the data and the length of what the buffer holds.
    holds: Option<(usize, usize)>,
}

impl<T: Element> Cursor<'_, '_, T> {
    /// The `len` elements from `start`, where `len` is from 1 to [`CHUNK`].
    #[inline(never)]
    pub fn chunk(&mut self, start: usize, len: usize) -> &[T] {
        if let Some(values) = self.reader.borrow(start, len) {
            return values;
        }
        let buffer = &mut self.buffer.get_or_insert_with(|| [T::default(); CHUNK])[..len];
        // A number, or a row that repeats in step with the chunks, is gathered only once.
        let place = match self.reader.runs[..] {
            [(_, 0)] => Some((0, len)),
            [(_, 0), (size, _)] => Some((start % size, len)),
            _ => None,
        };
        if place.is_none() || place != self.holds {
            self.reader.copy(start, buffer);
        }
        self.holds = place;
        buffer
    }
}

/// Calls `f` with each chunk of `out` and its position, on as many threads as `work` an element
/// is worth. Each thread first makes its `state`.
pub fn for_chunks<O: Send, S>(
    out: &mut [O],
    work: usize,
    state: impl Fn() -> S + Sync,
    f: impl Fn(&mut S, usize, &mut [O]) -> Result<()> + Sync,
) -> Result<()> {
    Threads::ALL.runs(Cut::Rows, out.len(), CHUNK, work, out, |run, out, _| {
        let mut state = state();
        out.chunks_mut(CHUNK)
            .zip(run.step_by(CHUNK))
            .try_for_each(|(out, start)| f(&mut state, start, out))
    })
}

/// A kernel over one chunk of each input.
pub type Kernel<'k, T, O, const N: usize> = dyn Fn([&[T]; N], &mut [O]) -> Result<()> + Sync + 'k;

/// Runs `kernel` over `inputs` broadcast to `shape`, which is the shape of `out`.
#[inline(never)]
pub fn map<T: Element, O: Send, const N: usize>(
    inputs: [Input<'_>; N],
    shape: &[usize],
    out: &mut [O],
    work: usize,
    kernel: &Kernel<'_, T, O, N>,
) -> Result<()> {
    let readers = inputs.into_iter().map(|input| Reader::broadcast(input, shape));
    let readers: SmallVec<[Reader<'_, T>; N]> = readers.collect::<Result<_>>()?;
    let cursors = || std::array::from_fn::<_, N, _>(|i| readers[i].cursor());
    for_chunks(out, work, cursors, |cursors, start, out| {
        kernel(cursors.each_mut().map(|cursor| cursor.chunk(start, out.len())), out)
    })
}
