//! Checks of values that do not wait for the device.
//!
//! A check's error is written beforehand, with gaps for the faulty value and its indices, and gets a number. A
//! kernel that finds a fault leaves that number for the host, which completes the error at its next wait.

use std::collections::HashMap;
use std::sync::{Arc, LazyLock, Mutex, MutexGuard, PoisonError};

use dioid_cuda::{Fault, Grid, Module, arguments, module};

use super::transfer::from_bytes;
use super::{address, address_or_null, dense, gpu, unwritten};
use crate::{DType, Device, Error, ErrorKind, Result, Tensor};

const KERNELS: Module = module!("fault");

/// The most flags that one block reads.
const FEW_FLAGS: usize = 1 << 12;

/// Beyond this many different checks, the earlier ones lose their words.
const KEPT_CHECKS: usize = 1 << 16;

#[derive(PartialEq, Eq, Hash)]
pub struct Check {
    pub kind: ErrorKind,
    pub op: String,
    /// It may hold `{at}` and `{value}`.
    pub message: String,
    pub shape: Vec<usize>,
    pub dtype: DType,
}

/// A graph repeats its checks long after they were queued, so equal ones share a number for good.
#[derive(Default)]
struct Numbers {
    of_checks: HashMap<Arc<Check>, u64>,
    last: u64,
}

fn numbers() -> MutexGuard<'static, Numbers> {
    static NUMBERS: LazyLock<Mutex<Numbers>> = LazyLock::new(Mutex::default);
    NUMBERS.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Check {
    /// Queues it, for `values` and the flags of those that are faulty.
    pub fn queue(self, is_faulty: &Tensor, values: &Tensor) -> Result<()> {
        if values.is_empty() {
            return Ok(());
        }
        let (device, count) = (values.device(), values.len());
        let (flags, values, gpu) = (dense(is_faulty)?, dense(values)?, gpu(device)?);
        let firsts =
            (count > FEW_FLAGS).then(|| unwritten(device, &[256], DType::I64)).transpose()?;
        let search = arguments![address(&flags)?, count, address_or_null(firsts.as_ref())?];
        if firsts.is_some() {
            gpu.launch(
                &KERNELS,
                "find_faults",
                Grid { blocks: 256, threads: 256 },
                search.clone(),
            )?;
        }
        let note = arguments![
            address(&values)?,
            values.dtype().size(),
            self.number(),
            gpu.fault_address()?
        ];
        Ok(gpu.launch(&KERNELS, "note_fault", Grid::over(count.min(256)), search.then(note))?)
    }

    fn number(self) -> u64 {
        let Numbers { of_checks, last } = &mut *numbers();
        if of_checks.len() == KEPT_CHECKS {
            of_checks.clear();
        }
        *of_checks.entry(Arc::new(self)).or_insert_with(|| {
            *last += 1;
            *last
        })
    }

    fn error(&self, fault: &Fault) -> Result<Error> {
        let bytes = &fault.value.to_le_bytes()[..self.dtype.size()];
        let value = from_bytes(self.dtype, 1, |room| {
            room.copy_from_slice(bytes);
            Ok(())
        })?;
        let value = match self.dtype.is_float() {
            true => value.to_dtype(DType::F64)?.item::<f64>()?.to_string(),
            false => value.to_dtype(DType::I64)?.item::<i64>()?.to_string(),
        };
        let (mut indices, mut rest) = (vec![String::new(); self.shape.len()], fault.place as usize);
        for (index, size) in indices.iter_mut().zip(&self.shape).rev() {
            (*index, rest) = ((rest % size).to_string(), rest / size);
        }
        let message = self.message.replace("{at}", &indices.join(", ")).replace("{value}", &value);
        Ok(Error::new(self.kind, &self.op, message))
    }
}

/// The error of the first check that has failed on a device by now, if no earlier call has given it.
pub fn report(device: &Device) -> Result<()> {
    let Some(fault) = device.gpu.and_then(|gpu| gpu.take_fault()) else { return Ok(()) };
    let is_it =
        |(check, &number): (&Arc<Check>, &u64)| (number == fault.check).then(|| check.clone());
    let check = numbers().of_checks.iter().find_map(is_it);
    Err(match check {
        Some(check) => check.error(&fault)?,
        None => {
            Error::new(ErrorKind::Value, "", format!("an operation on {device} refused a value"))
        }
    })
}
