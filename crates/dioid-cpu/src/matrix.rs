//! Borrowed matrices. Their constructors prove the bounds that kernels rely on.

use std::marker::PhantomData;
use std::ops::Range;

/// A shared matrix with any strides.
#[derive(Clone, Copy, Debug)]
pub struct MatRef<'a, T> {
    /// Element `(0, 0)`. Element `(i, j)` is readable for `'a` for all `i < rows` and `j < cols`.
    ptr: *const T,
    rows: usize,
    cols: usize,
    row_stride: isize,
    col_stride: isize,
    /// Everything from any element up to this address is readable too; 0 if nothing more is.
    end: usize,
    borrow: PhantomData<&'a [T]>,
}

// SAFETY: a `MatRef` stands for shared references to its elements.
unsafe impl<T: Sync> Send for MatRef<'_, T> {}
// SAFETY: as for `Send`.
unsafe impl<T: Sync> Sync for MatRef<'_, T> {}

impl<'a, T: Copy> MatRef<'a, T> {
    /// The matrix whose element `(i, j)` is `data[offset + i * strides[0] + j * strides[1]]`.
    ///
    /// # Panics
    /// If an element lies outside `data`.
    #[inline]
    pub fn strided(data: &'a [T], offset: usize, shape: [usize; 2], strides: [isize; 2]) -> Self {
        let [rows, cols] = shape;
        let mut ptr = data.as_ptr();
        if rows > 0 && cols > 0 {
            let by_rows = (rows as i128 - 1) * strides[0] as i128;
            let by_cols = (cols as i128 - 1) * strides[1] as i128;
            let low = (offset as i128 + by_rows.min(0)).saturating_add(by_cols.min(0));
            let high = (offset as i128 + by_rows.max(0)).saturating_add(by_cols.max(0));
            assert!(low >= 0 && high < data.len() as i128, "a matrix exceeds its buffer");
            ptr = ptr.wrapping_add(offset);
        }
        // The stride of a lone row or column means nothing, so it may as well be the friendly one.
        let row_stride = if rows == 1 { 1 } else { strides[0] };
        let col_stride = if cols == 1 { 1 } else { strides[1] };
        let end = data.as_ptr_range().end.addr();
        Self { ptr, rows, cols, row_stride, col_stride, end, borrow: PhantomData }
    }

    /// The row-major matrix at the start of `data`.
    #[inline]
    pub fn new(data: &'a [T], rows: usize, cols: usize) -> Self {
        Self::strided(data, 0, [rows, cols], [cols as isize, 1])
    }

    #[inline(always)]
    pub fn rows(&self) -> usize {
        self.rows
    }

    #[inline(always)]
    pub fn cols(&self) -> usize {
        self.cols
    }

    /// The steps between rows and between columns.
    #[inline(always)]
    pub fn strides(&self) -> [isize; 2] {
        [self.row_stride, self.col_stride]
    }

    /// The address of the first element.
    #[inline(always)]
    pub fn as_ptr(&self) -> *const T {
        self.ptr
    }

    /// Whether each row is a slice.
    #[inline(always)]
    pub fn has_rows(&self) -> bool {
        self.col_stride == 1
    }

    /// Whether each row is a slice that may be read as if it were `cols` long.
    #[inline]
    pub(crate) fn can_overread(&self, cols: usize) -> bool {
        let highest_row = self.ptr.max(self.address(self.rows.saturating_sub(1), 0));
        self.has_rows() && (cols <= self.cols || highest_row.wrapping_add(cols).addr() <= self.end)
    }

    /// The matrix that starts `offset` elements further on and has `cols` columns.
    ///
    /// # Safety
    /// Its elements are readable for `'a`.
    #[inline(always)]
    pub(crate) unsafe fn moved(self, offset: usize, cols: usize) -> Self {
        Self { ptr: self.ptr.wrapping_add(offset), cols, end: 0, ..self }
    }

    /// The transpose.
    #[inline(always)]
    pub fn t(self) -> Self {
        let Self { rows, cols, row_stride, col_stride, .. } = self;
        Self { rows: cols, cols: rows, row_stride: col_stride, col_stride: row_stride, ..self }
    }

    /// Whether an address at or after some element is still inside the borrowed slice.
    #[inline(always)]
    pub(crate) fn buffer_holds(&self, address: *const T) -> bool {
        address.addr() < self.end
    }

    /// The address of an element, which need not exist.
    #[inline(always)]
    pub(crate) fn address(&self, row: usize, col: usize) -> *const T {
        let by_rows = (row as isize).wrapping_mul(self.row_stride);
        let by_cols = (col as isize).wrapping_mul(self.col_stride);
        self.ptr.wrapping_offset(by_rows).wrapping_offset(by_cols)
    }

    #[inline(always)]
    pub fn block(self, rows: Range<usize>, cols: Range<usize>) -> Self {
        assert!(rows.start <= rows.end && rows.end <= self.rows);
        assert!(cols.start <= cols.end && cols.end <= self.cols);
        let ptr = self.address(rows.start, cols.start);
        Self { ptr, rows: rows.len(), cols: cols.len(), ..self }
    }

    #[inline(always)]
    pub fn row_block(self, rows: Range<usize>) -> Self {
        self.block(rows, 0..self.cols)
    }

    #[inline(always)]
    pub fn get(&self, row: usize, col: usize) -> T {
        assert!(row < self.rows && col < self.cols);
        // SAFETY: the element is inside the matrix.
        unsafe { *self.address(row, col) }
    }

    /// One row, of a matrix that [has rows](Self::has_rows).
    #[inline(always)]
    pub fn row(&self, row: usize) -> &'a [T] {
        assert!(row < self.rows && self.has_rows());
        if self.cols == 0 {
            return &[];
        }
        // SAFETY: the row is inside the matrix, and its elements are adjacent.
        unsafe { std::slice::from_raw_parts(self.address(row, 0), self.cols) }
    }

    /// All elements, if they are adjacent and in row-major order.
    #[inline(always)]
    pub fn as_slice(&self) -> Option<&'a [T]> {
        if self.rows == 0 || self.cols == 0 {
            return Some(&[]);
        }
        let dense = self.has_rows() && (self.rows == 1 || self.row_stride == self.cols as isize);
        // SAFETY: with these strides the elements are exactly the `rows * cols` values from `ptr`.
        dense.then(|| unsafe { std::slice::from_raw_parts(self.ptr, self.rows * self.cols) })
    }
}

/// An exclusive matrix whose rows are slices. It splits by rows or columns, so threads can share an
/// output.
#[derive(Debug)]
pub struct MatMut<'a, T> {
    /// Row `i` is the `cols` values from `ptr + i * stride`, which nothing else can reach for `'a`.
    ptr: *mut T,
    rows: usize,
    cols: usize,
    /// At least `cols`.
    stride: usize,
    borrow: PhantomData<&'a mut [T]>,
}

// SAFETY: a `MatMut` stands for exclusive references to its elements.
unsafe impl<T: Send> Send for MatMut<'_, T> {}

impl<'a, T: Copy> MatMut<'a, T> {
    /// The matrix at the start of `data` whose rows are `stride` apart.
    ///
    /// # Panics
    /// If rows overlap, or `data` is shorter than `rows * stride`.
    #[inline]
    pub fn strided(data: &'a mut [T], rows: usize, cols: usize, stride: usize) -> Self {
        let fits = rows.checked_mul(stride).is_some_and(|len| len <= data.len());
        assert!(cols <= stride && fits, "a matrix exceeds its buffer");
        Self { ptr: data.as_mut_ptr(), rows, cols, stride, borrow: PhantomData }
    }

    /// The row-major matrix at the start of `data`.
    #[inline]
    pub fn new(data: &'a mut [T], rows: usize, cols: usize) -> Self {
        Self::strided(data, rows, cols, cols)
    }

    #[inline(always)]
    pub fn rows(&self) -> usize {
        self.rows
    }

    #[inline(always)]
    pub fn cols(&self) -> usize {
        self.cols
    }

    /// A shorter exclusive borrow.
    #[inline(always)]
    pub fn reborrow(&mut self) -> MatMut<'_, T> {
        MatMut { borrow: PhantomData, ..*self }
    }

    /// A shared borrow.
    #[inline(always)]
    pub fn as_ref(&self) -> MatRef<'_, T> {
        let Self { ptr, rows, cols, stride, .. } = *self;
        let row_stride = if rows == 1 { 1 } else { stride as isize };
        MatRef { ptr, rows, cols, row_stride, col_stride: 1, end: 0, borrow: PhantomData }
    }

    /// A block, for the whole borrow.
    #[inline(always)]
    pub fn into_block(self, rows: Range<usize>, cols: Range<usize>) -> Self {
        assert!(rows.start <= rows.end && rows.end <= self.rows);
        assert!(cols.start <= cols.end && cols.end <= self.cols);
        let ptr = self.ptr.wrapping_add(rows.start * self.stride + cols.start);
        Self { ptr, rows: rows.len(), cols: cols.len(), ..self }
    }

    #[inline(always)]
    pub fn block(&mut self, rows: Range<usize>, cols: Range<usize>) -> MatMut<'_, T> {
        self.reborrow().into_block(rows, cols)
    }

    #[inline(always)]
    pub fn row_block(&mut self, rows: Range<usize>) -> MatMut<'_, T> {
        self.block(rows, 0..self.cols)
    }

    /// The rows before `at`, and the rest.
    #[inline]
    pub fn split_rows(self, at: usize) -> (Self, Self) {
        let (rows, cols) = (self.rows, self.cols);
        (Self { ..self }.into_block(0..at, 0..cols), self.into_block(at..rows, 0..cols))
    }

    /// The columns before `at`, and the rest.
    #[inline]
    pub fn split_cols(self, at: usize) -> (Self, Self) {
        let (rows, cols) = (self.rows, self.cols);
        (Self { ..self }.into_block(0..rows, 0..at), self.into_block(0..rows, at..cols))
    }

    #[inline(always)]
    pub fn row(&mut self, row: usize) -> &mut [T] {
        assert!(row < self.rows);
        // SAFETY: the row is inside the matrix, and `self` stays borrowed. An empty row's pointer
        // is aligned and not null, since it was offset from a slice's by at most that slice's length.
        unsafe {
            std::slice::from_raw_parts_mut(self.ptr.wrapping_add(row * self.stride), self.cols)
        }
    }

    /// The first element and the step between rows, if the matrix has at least this size.
    #[inline(always)]
    pub(crate) fn raw(&mut self, rows: usize, cols: usize) -> (*mut T, usize) {
        assert!(rows <= self.rows && cols <= self.cols);
        (self.ptr, self.stride)
    }

    /// One row, read as a matrix of its own: an item of a batch.
    #[inline(always)]
    pub fn item(&mut self, row: usize, rows: usize, cols: usize) -> MatMut<'_, T> {
        MatMut::new(self.row(row), rows, cols)
    }

    /// All elements, if they are adjacent.
    #[inline(always)]
    pub fn as_slice(&mut self) -> Option<&mut [T]> {
        // SAFETY: with no gaps between rows, the elements are the `rows * cols` values from `ptr`.
        (self.rows <= 1 || self.stride == self.cols)
            .then(|| unsafe { std::slice::from_raw_parts_mut(self.ptr, self.rows * self.cols) })
    }

    #[inline]
    pub fn fill(&mut self, value: T) {
        match self.as_slice() {
            Some(all) => all.fill(value),
            None => (0..self.rows).for_each(|i| self.row(i).fill(value)),
        }
    }
}
