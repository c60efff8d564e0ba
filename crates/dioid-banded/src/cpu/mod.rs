//! The CPU kernels. They take matrices and slices, and know nothing of tensors or ops.
//!
//! Along a diagonal, every operand of a banded product is read at consecutive indices. So a tile of
//! columns is packed with one *line* for each diagonal, and vectors run along the lines. No lane is
//! wasted on a narrow band, no sum crosses lanes, and an entry outside the band never forms a term.
//! A dense operand is packed the same way, with one line for each of its `p` vectors.
//!
//! | Module | Job |
//! | --- | --- |
//! | [`plan`] | clips the bands to the matrix and sizes the tiles |
//! | [`driver`] | visits the tiles, on threads |
//! | [`pack`] | moves a tile between a matrix and a [`panel`], which [`turn`] transposes |
//! | [`tile`] | says which entries of a tile meet, and picks the semiring's kernels |
//! | [`kernel`] | sums terms in registers, for both passes of every product |
//! | [`log`] | turns a log product into a real one, and recomputes what that spoils |
//! | [`lean`] | works term by term, under a budget in which no tile fits |
//! | [`copy`] | moves entries between bands and dense matrices |

pub mod copy;
pub mod driver;
mod kernel;
mod lean;
mod log;
mod pack;
mod panel;
pub mod plan;
mod tile;
mod turn;

use dioid_cpu::matrix::MatRef;

/// The matrices of a batch, by index.
pub type Items<'a, F> = &'a (dyn Fn(usize) -> MatRef<'a, F> + Sync);
