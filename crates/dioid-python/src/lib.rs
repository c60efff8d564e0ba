//! The private extension module of dioid's Python package. It holds no numerics, and uses only dioid's
//! public API.
//!
//! | Module | Job |
//! | --- | --- |
//! | `entries` | each operator, as a named function of tensors and plain options |
//! | `function` | one such function with its options, its derivatives and its mapped forms |
//! | `plan` | a function at fixed shapes, as stateless passes into a framework's buffers |
//! | `call` | a function as Python calls it |
//! | `xla` | a function as XLA calls it |
//! | `arrays` | NumPy's arrays and DLPack's tensors, borrowed, and the room for results |
//! | `multipliers` | the approximate multipliers, which are too large to be plain options |

mod arguments;
mod arrays;
mod call;
mod dtypes;
mod entries;
mod error;
mod function;
mod multipliers;
mod plan;
mod xla;

use numpy::PyReadonlyArray2;
use numpy::ndarray::ArrayView1;
use pyo3::prelude::*;

use crate::error::{detached, natural};

#[pyfunction]
fn set_num_threads(py: Python<'_>, count: &Bound<'_, PyAny>) -> PyResult<()> {
    let count = natural("set_num_threads", "count", count)?;
    detached(py, || dioid::set_num_threads(count))
}

#[pyfunction]
fn get_num_threads(py: Python<'_>) -> PyResult<usize> {
    detached(py, || Ok(dioid::num_threads()))
}

/// Each row of a matrix of indices as a list, without its entries of -1.
#[pyfunction]
fn without_padding(indices: PyReadonlyArray2<'_, i64>) -> Vec<Vec<i64>> {
    let used = |row: ArrayView1<'_, i64>| {
        let mut row = row.to_vec();
        row.retain(|&index| index >= 0);
        row
    };
    indices.as_array().rows().into_iter().map(used).collect()
}

#[pymodule]
mod _native {
    #[pymodule_export]
    use super::{get_num_threads, set_num_threads, without_padding};
    #[pymodule_export]
    use crate::call::{Call, poll};
    #[pymodule_export]
    use crate::multipliers::{Multiplier, Quantiser, Table8};
    #[pymodule_export]
    use crate::xla::{xla_assumptions, xla_handler};

    #[pymodule_export]
    const VERSION: &str = env!("CARGO_PKG_VERSION");
}
