//! The outputs of products: components and witnesses.

use dioid_cpu::matrix::MatMut;
use dioid_cpu::parallel::{Cut, Split};
use dioid_tensor::Result;

/// One matrix for each component.
pub struct Planes<'a, T>(pub Vec<MatMut<'a, T>>);

impl<'a, T: Copy> Planes<'a, T> {
    /// Cuts the rows of `all` into equal parts.
    pub fn new(mut all: MatMut<'a, T>, components: usize) -> Self {
        let (items, mut planes) = (all.rows() / components, Vec::with_capacity(components));
        for _ in 0..components {
            let plane;
            (plane, all) = all.split_rows(items);
            planes.push(plane);
        }
        Self(planes)
    }

    pub fn item(&mut self, slot: usize, rows: usize, cols: usize) -> Planes<'_, T> {
        Planes(self.0.iter_mut().map(|plane| plane.item(slot, rows, cols)).collect())
    }
}

impl<T: Copy + Send> Split for Planes<'_, T> {
    fn split(self, cut: Cut) -> (Self, Self) {
        let (first, rest) = self.0.into_iter().map(|plane| plane.split(cut)).unzip();
        (Self(first), Self(rest))
    }
}

/// One item's matrix, whose rows are adjacent, as a slice.
pub fn dense<'a, T: Copy>(matrix: &'a mut MatMut<'_, T>) -> &'a mut [T] {
    matrix.as_slice().expect("an item is dense")
}

/// Checks that an i32 can name any of the `per_term` witnesses of each term of a product.
pub fn check_witnesses(lhs: &[usize], result: &[usize], per_term: usize) -> Result<()> {
    let (k, limit) = (lhs[lhs.len() - 1], i32::MAX as usize / per_term);
    if k > limit && !result.contains(&0) {
        dioid_tensor::bail!(Shape, "", "the inner size {k} is above the limit of {limit}");
    }
    Ok(())
}
