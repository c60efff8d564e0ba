//! Which instruction set runs.

use std::cell::Cell;
use std::sync::OnceLock;

#[cfg(target_arch = "x86_64")]
use fearless_simd::x86::Avx2;

#[cfg(target_arch = "x86_64")]
use super::avx512::Avx512;
use super::portable::{Baseline, baseline};

/// An instruction set, with the proof that this CPU has it.
#[derive(Clone, Copy, Debug)]
pub enum Level {
    Baseline(Baseline),
    #[cfg(target_arch = "x86_64")]
    Avx2(Avx2),
    #[cfg(target_arch = "x86_64")]
    Avx512(Avx512),
}

thread_local! {
    /// Set only on the threads of a pool made by [`Level::pool`], for their whole life.
    static FORCED: Cell<Option<Level>> = const { Cell::new(None) };
}

impl Level {
    /// The best level present, or the one that `DIOID_SIMD` names if the CPU has it.
    #[inline]
    pub fn current() -> Self {
        static CHOSEN: OnceLock<Level> = OnceLock::new();
        FORCED.get().unwrap_or_else(|| {
            *CHOSEN.get_or_init(|| {
                let wanted = std::env::var("DIOID_SIMD").unwrap_or_default();
                let named =
                    Self::present().find(|level| level.name().eq_ignore_ascii_case(&wanted));
                named.or(Self::present().last()).expect("the baseline is always present")
            })
        })
    }

    /// Every level that this CPU has, slowest first.
    pub fn present() -> impl Iterator<Item = Self> {
        let detected = fearless_simd::Level::new();
        let levels = [
            baseline(detected).map(Self::Baseline),
            #[cfg(target_arch = "x86_64")]
            detected.as_avx2().map(Self::Avx2),
            #[cfg(target_arch = "x86_64")]
            Avx512::detect().map(Self::Avx512),
        ];
        levels.into_iter().flatten()
    }

    /// A pool in which everything runs at this level. Tests use it to visit each level side by side.
    pub fn pool(self, threads: usize) -> Result<rayon::ThreadPool, rayon::ThreadPoolBuildError> {
        rayon::ThreadPoolBuilder::new()
            .num_threads(threads)
            .start_handler(move |_| FORCED.set(Some(self)))
            .build()
    }

    /// The name that `DIOID_SIMD` takes.
    pub fn name(self) -> &'static str {
        match self {
            Self::Baseline(_) if cfg!(target_arch = "aarch64") => "neon",
            Self::Baseline(_) => "baseline",
            #[cfg(target_arch = "x86_64")]
            Self::Avx2(_) => "avx2",
            #[cfg(target_arch = "x86_64")]
            Self::Avx512(_) => "avx512",
        }
    }

    /// The number of `T` in a vector.
    #[inline]
    pub fn lanes<T>(self) -> usize {
        let bytes = match self {
            Self::Baseline(_) => 16,
            #[cfg(target_arch = "x86_64")]
            Self::Avx2(_) => 32,
            #[cfg(target_arch = "x86_64")]
            Self::Avx512(_) => 64,
        };
        bytes / size_of::<T>()
    }

    /// The level for a chain of steps on rows of `width` elements: AVX2 in place of AVX-512 if one of its
    /// vectors holds a row. Both round alike, and a load that follows a masked store must wait for it.
    pub fn for_rows_of<T>(self, width: usize) -> Self {
        let is_enough = |level: &Self| (width..self.lanes::<T>()).contains(&level.lanes::<T>());
        // The baseline has no fused multiply-add on x86-64.
        Self::present().skip(1).find(is_enough).unwrap_or(self)
    }

    /// The number of vector registers.
    #[inline]
    pub fn registers(self) -> usize {
        fn of<S: super::Isa>(_: S) -> usize {
            S::REGISTERS
        }
        match self {
            Self::Baseline(isa) => of(isa),
            #[cfg(target_arch = "x86_64")]
            Self::Avx2(isa) => of(isa),
            #[cfg(target_arch = "x86_64")]
            Self::Avx512(isa) => of(isa),
        }
    }
}
