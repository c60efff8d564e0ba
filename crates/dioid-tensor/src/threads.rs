//! How many threads operations use on the CPU.

use dioid_cpu::pool;

use crate::{Result, bail};

/// Above any machine's cores. Idle workers search each other's queues, so far more would stall it.
const MOST_THREADS: usize = 4096;

/// Sets the number of threads that an operation may use on the CPU, for the whole process.
///
/// With 1, all work stays on the calling thread. 0 restores the default, which is `RAYON_NUM_THREADS`
/// or else the number of cores. It may be called at any time, and changes no bit of any result.
/// Operations that are called on a worker of a rayon pool use that pool instead.
///
/// ```
/// dioid_tensor::set_num_threads(3)?;
/// assert_eq!(dioid_tensor::num_threads(), 3);
/// # Ok::<(), dioid_tensor::Error>(())
/// ```
///
/// # Errors
/// If `count` is above 4096.
pub fn set_num_threads(count: usize) -> Result<()> {
    if count > MOST_THREADS {
        bail!(Value, "set_num_threads", "count is {count}, but must be at most {MOST_THREADS}");
    }
    pool::resize(count);
    Ok(())
}

/// The number of threads that an operation may use if it is called on this thread.
///
/// It starts them if they are not running, and is 1 if the system refuses.
///
/// ```
/// assert!(dioid_tensor::num_threads() >= 1);
/// ```
pub fn num_threads() -> usize {
    pool::threads()
}
