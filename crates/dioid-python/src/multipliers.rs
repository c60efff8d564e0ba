//! The approximate multipliers and their parts, as Python objects.

use dioid::approx;
use pyo3::prelude::*;

use crate::arrays::numpy::{self, Fresh};
use crate::error::{detached, exception, natural};

/// What an approximate function multiplies with.
pub enum Hardware {
    Multiplier(approx::Multiplier),
    Table8(approx::Table8),
}

impl Hardware {
    pub fn of(object: &Bound<'_, PyAny>) -> PyResult<Self> {
        Ok(match object.cast::<Table8>() {
            Ok(table) => Self::Table8(table.get().0.clone()),
            Err(_) => Self::Multiplier(object.cast::<Multiplier>()?.get().0.clone()),
        })
    }
}

/// The fields of `Metrics`, in the order of the Python class.
fn fields(of: &approx::Metrics) -> [f64; 7] {
    [of.error_rate, of.med, of.wce, of.mred, of.wcre, of.bias, of.mse]
}

#[pyclass(frozen, weakref, module = "dioid._native")]
pub struct Multiplier(approx::Multiplier);

#[pymethods]
impl Multiplier {
    #[staticmethod]
    fn truncated(frac_bits: &Bound<'_, PyAny>, trunc_bits: &Bound<'_, PyAny>) -> PyResult<Self> {
        let frac_bits = natural("Multiplier", "frac_bits", frac_bits)?;
        let trunc_bits = natural("Multiplier", "trunc_bits", trunc_bits)?;
        approx::Multiplier::truncated(frac_bits, trunc_bits).map(Self).map_err(exception)
    }

    #[staticmethod]
    fn mitchell(frac_bits: &Bound<'_, PyAny>) -> PyResult<Self> {
        let frac_bits = natural("Multiplier", "frac_bits", frac_bits)?;
        approx::Multiplier::mitchell(frac_bits).map(Self).map_err(exception)
    }

    #[staticmethod]
    fn table(table: &Bound<'_, PyAny>) -> PyResult<Self> {
        let tensor = numpy::borrow("Multiplier", "table", table)?;
        detached(table.py(), || approx::Multiplier::table(&tensor).map(Self))
    }

    /// `function` is called with the interpreter's lock, and the first exception that it raises is raised.
    #[staticmethod]
    fn from_fn(frac_bits: &Bound<'_, PyAny>, function: &Bound<'_, PyAny>) -> PyResult<Self> {
        let (frac_bits, mut outcome) = (natural("Multiplier", "frac_bits", frac_bits)?, Ok(1.0));
        let multiplier = approx::Multiplier::from_fn(frac_bits, |x, w| {
            if outcome.is_ok() {
                outcome = function.call1((x, w)).and_then(|product| product.extract::<f32>());
            }
            *outcome.as_ref().unwrap_or(&1.0)
        });
        outcome.and(multiplier.map(Self).map_err(exception))
    }

    #[staticmethod]
    fn quantised(table: &Table8, input: &Quantiser, weight: &Quantiser) -> PyResult<Self> {
        approx::Multiplier::quantised(&table.0, input.0, weight.0).map(Self).map_err(exception)
    }

    #[staticmethod]
    fn read_approxtrain(file: &[u8]) -> PyResult<Self> {
        approx::Multiplier::read_approxtrain(file).map(Self).map_err(exception)
    }

    fn write_approxtrain(&self) -> PyResult<Vec<u8>> {
        let mut file = Vec::new();
        self.0.write_approxtrain(&mut file).map(|()| file).map_err(exception)
    }

    fn frac_bits(&self) -> Option<u32> {
        self.0.frac_bits()
    }

    fn to_table<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        detached(py, || Fresh::new(self.0.to_table()?))?.into_array(py)
    }

    fn metrics(&self, py: Python<'_>) -> PyResult<[f64; 7]> {
        detached(py, || Ok(fields(&self.0.metrics()?)))
    }

    fn __str__(&self) -> String {
        self.0.to_string()
    }
}

#[pyclass(frozen, weakref, module = "dioid._native")]
pub struct Table8(approx::Table8);

#[pymethods]
impl Table8 {
    #[new]
    fn new(table: &Bound<'_, PyAny>) -> PyResult<Self> {
        let tensor = numpy::borrow("Table8", "table", table)?;
        detached(table.py(), || approx::Table8::new(&tensor).map(Self))
    }

    #[staticmethod]
    fn read_tfapprox(file: &[u8]) -> PyResult<Self> {
        approx::Table8::read_tfapprox(file).map(Self).map_err(exception)
    }

    fn write_tfapprox(&self) -> PyResult<Vec<u8>> {
        let mut file = Vec::new();
        self.0.write_tfapprox(&mut file).map(|()| file).map_err(exception)
    }

    fn to_array<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        detached(py, || Fresh::new(self.0.to_tensor()?))?.into_array(py)
    }

    fn metrics(&self) -> [f64; 7] {
        fields(&self.0.metrics())
    }
}

#[pyclass(frozen, module = "dioid._native")]
pub struct Quantiser(approx::Quantiser);

#[pymethods]
impl Quantiser {
    #[staticmethod]
    fn dynamic() -> Self {
        Self(approx::Quantiser::DYNAMIC)
    }

    #[staticmethod]
    fn fixed(scale: f32, zero_point: i32) -> PyResult<Self> {
        approx::Quantiser::new(scale, zero_point).map(Self).map_err(exception)
    }

    #[staticmethod]
    fn range(min: f32, max: f32) -> PyResult<Self> {
        approx::Quantiser::range(min, max).map(Self).map_err(exception)
    }
}
