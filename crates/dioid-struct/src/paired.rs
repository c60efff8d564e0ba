//! The two distributions of a divergence, as one model.

use std::sync::Arc;

#[cfg(feature = "cuda")]
use dioid_tensor::Tensor;
use dioid_tensor::{DType, Error, Result, bail};

use crate::backend::cpu::CpuCall;
#[cfg(feature = "cuda")]
use crate::backend::cuda::KernelSets;
use crate::backend::{Backend, Query, Residuals};
use crate::model::{Model, Outline};

/// `p`'s backend sweeps the scores of both, once it is known that their rows have the same structures.
pub struct Paired {
    pub p: Arc<dyn Model>,
    pub q: Arc<dyn Model>,
    /// The number of `p`'s integers, after which `q`'s come.
    pub integers_of_p: usize,
}

impl Model for Paired {
    fn form(&self) -> String {
        self.p.form()
    }

    fn outline(&self, call: &CpuCall<'_, '_>) -> Result<Vec<Outline>> {
        self.p.outline(call)
    }

    fn residuals(&self, query: &Query, dtype: DType) -> Option<Residuals> {
        self.p.residuals(query, dtype)
    }

    fn on_cpu<'a>(&self, mut call: CpuCall<'a, '_>) -> Result<Box<dyn Backend + 'a>> {
        let (of_p, integers) = (self.p.outline(&call)?, call.integers);
        call.integers = &integers[self.integers_of_p..];
        let of_q = self.q.outline(&call);
        let of_q = of_q.map_err(|error| Error::new(error.kind(), "", format!("q's {error}")))?;
        of_p.iter().zip(&of_q).try_for_each(|(p, q)| check_same(p, q))?;
        self.p.on_cpu(CpuCall { integers, ..call })
    }

    #[cfg(feature = "cuda")]
    fn on_device(&self, integers: &[Tensor]) -> Result<KernelSets> {
        let (of_p, of_q) = integers.split_at(self.integers_of_p);
        Ok(self.p.on_device(of_p)?.into_iter().chain(self.q.on_device(of_q)?).collect())
    }
}

/// A list's length comes earlier in an outline, so only its entries can differ here.
fn check_same(p: &Outline, q: &Outline) -> Result<()> {
    let difference = |p: &[usize], q: &[usize]| p.iter().zip(q).position(|(p, q)| p != q);
    match (p, q) {
        (Outline::Numbers(name, p), Outline::Numbers(_, q)) => {
            if let Some(row) = difference(p, q) {
                bail!(Value, "", "{name}[{row}] is {}, but q's is {}", p[row], q[row]);
            }
        }
        (Outline::Lists(name, p), Outline::Lists(_, q)) => {
            for (row, (p, q)) in p.iter().zip(q).enumerate() {
                if let Some(at) = difference(p, q) {
                    bail!(Value, "", "{name} {at} of row {row} is {}, but q's is {}", p[at], q[at]);
                }
            }
        }
        _ => unreachable!("both models are of one kind"),
    }
    Ok(())
}
