//! Where a matrix stores its entries, and which of them a copy takes to another storage.

use std::ops::Range;

use crate::band::{Band, diagonals_of, overlap};

/// How a square matrix is laid out in `n` rows.
#[derive(Clone, Copy)]
pub enum MatrixStorage {
    Dense,
    Banded(Band),
}

impl MatrixStorage {
    /// The length of a row.
    pub fn width(self, n: usize) -> usize {
        match self {
            Self::Dense => n,
            Self::Banded(band) => band.width(),
        }
    }

    fn diagonals(self, n: usize) -> Range<i128> {
        match self {
            Self::Dense => diagonals_of(n),
            Self::Banded(band) => overlap(band.diagonals(), diagonals_of(n)),
        }
    }

    /// Where entry `[r, c]` is stored.
    #[inline]
    pub fn place(self, [r, c]: [isize; 2]) -> [isize; 2] {
        match self {
            Self::Dense => [r, c],
            Self::Banded(band) => [c, r - c + band.lu()],
        }
    }
}

/// The entry of the source that becomes `[r, c]`.
#[derive(Clone, Copy)]
pub enum Mapping {
    /// `[r + rows, c + cols]`.
    Shift { rows: i128, cols: i128 },
    /// `[c, r]`.
    Transpose,
}

impl Mapping {
    /// Every entry stays.
    pub const SAME: Self = Self::Shift { rows: 0, cols: 0 };

    /// Every entry leaves the matrix.
    pub const NOTHING: Self = Self::Shift { rows: usize::MAX as i128, cols: 0 };
}

/// A copy of the entries that both storages hold.
#[derive(Clone, Copy)]
pub struct CopyPlan {
    pub from: MatrixStorage,
    pub to: MatrixStorage,
    pub mapping: Mapping,
}

impl CopyPlan {
    /// The copy that takes each copied entry back.
    pub fn inverse(self) -> Self {
        let mapping = match self.mapping {
            Mapping::Shift { rows, cols } => Mapping::Shift { rows: -rows, cols: -cols },
            Mapping::Transpose => Mapping::Transpose,
        };
        Self { from: self.to, to: self.from, mapping }
    }

    /// The entries of the result that are copied, or `None` if a range is empty. Otherwise the
    /// shifts are below `n` and both bands meet the matrix, so all further arithmetic fits `isize`.
    pub fn entries(&self, n: usize) -> Option<EntrySet> {
        let (size, stored) = (n as i128, self.from.diagonals(n));
        let (rows, cols, diagonals) = match self.mapping {
            Mapping::Shift { rows, cols } => {
                (rows, cols, stored.start - rows + cols..stored.end - rows + cols)
            }
            Mapping::Transpose => (0, 0, 1 - stored.end..1 - stored.start),
        };
        let narrow = |range: Range<i128>| {
            (!range.is_empty()).then_some(range.start as isize..range.end as isize)
        };
        Some(EntrySet {
            rows: narrow(overlap(0..size, -rows..size - rows))?,
            cols: narrow(overlap(0..size, -cols..size - cols))?,
            diagonals: narrow(overlap(self.to.diagonals(n), diagonals))?,
        })
    }

    /// Where the source stores what becomes `[r, c]`.
    #[inline]
    pub fn source(&self, [r, c]: [isize; 2]) -> [isize; 2] {
        self.from.place(match self.mapping {
            Mapping::Shift { rows, cols } => [r + rows as isize, c + cols as isize],
            Mapping::Transpose => [c, r],
        })
    }
}

/// The entries that lie in all three ranges.
#[derive(Clone)]
pub struct EntrySet {
    pub rows: Range<isize>,
    pub cols: Range<isize>,
    pub diagonals: Range<isize>,
}

impl EntrySet {
    /// The first copied entry of one stored row, and the number of them.
    #[inline]
    pub fn run(&self, storage: MatrixStorage, row: isize) -> ([isize; 2], usize) {
        let Range { start, end } = self.diagonals;
        match storage {
            MatrixStorage::Dense if self.rows.contains(&row) => {
                let cols = overlap(self.cols.clone(), row + 1 - end..row + 1 - start);
                ([row, cols.start], cols.len())
            }
            MatrixStorage::Banded(_) if self.cols.contains(&row) => {
                let rows = overlap(self.rows.clone(), row + start..row + end);
                ([rows.start, row], rows.len())
            }
            _ => ([0, 0], 0),
        }
    }
}
