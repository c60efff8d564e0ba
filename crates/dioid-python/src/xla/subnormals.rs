//! XLA's threads flush subnormal numbers to zero. Rust's code assumes that they do not, and a thread of dioid's
//! pool would inherit the mode for good if it were started from one of them.

/// While it lives, this thread has subnormal numbers.
pub struct Subnormals(u64);

impl Subnormals {
    pub fn new() -> Self {
        let before = mode::get();
        mode::set(before & !mode::FLUSHES);
        Self(before)
    }
}

impl Drop for Subnormals {
    fn drop(&mut self) {
        mode::set(self.0);
    }
}

#[cfg(target_arch = "x86_64")]
mod mode {
    use std::arch::asm;

    /// MXCSR's flush-to-zero and denormals-are-zero.
    pub const FLUSHES: u64 = 1 << 15 | 1 << 6;

    pub fn get() -> u64 {
        let mut mode = 0u32;
        // SAFETY: it writes the four bytes of `mode`.
        unsafe { asm!("stmxcsr [{}]", in(reg) &raw mut mode, options(nostack)) };
        mode.into()
    }

    pub fn set(mode: u64) {
        // SAFETY: this is the mode that Rust expects, or the caller's own as the handler returns to it.
        unsafe { asm!("ldmxcsr [{}]", in(reg) &(mode as u32), options(nostack)) };
    }
}

#[cfg(target_arch = "aarch64")]
mod mode {
    use std::arch::asm;

    /// FPCR's flush-to-zero.
    pub const FLUSHES: u64 = 1 << 24;

    pub fn get() -> u64 {
        let mode;
        // SAFETY: it only reads a register.
        unsafe { asm!("mrs {}, fpcr", out(reg) mode, options(nostack)) };
        mode
    }

    pub fn set(mode: u64) {
        // SAFETY: this is the mode that Rust expects, or the caller's own as the handler returns to it.
        unsafe { asm!("msr fpcr, {}", in(reg) mode, options(nostack)) };
    }
}

/// JAX is built for no other processor.
#[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
mod mode {
    pub const FLUSHES: u64 = 0;

    pub fn get() -> u64 {
        0
    }

    pub fn set(_: u64) {}
}
