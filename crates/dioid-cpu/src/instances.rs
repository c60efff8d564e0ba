//! The list of the generic kernels that are compiled here, for f32 and f64, and in no other crate.
//!
//! A generic function is normally compiled again in each crate that calls it. One that is marked
//! `#[inline(never)]` is not, if a dependency already has that instance: rustc links to it, at every
//! optimisation level. So each entry of a kernel bears that mark and is listed here, and the callers
//! stay generic at no cost.

use std::hint::black_box;

use crate::contract::{
    self, Arithmetic, ByRuns, Contraction, Interleaved, Kernel, MaxMin, MaxPlus, MaxTimes, MinPlus,
    Packed, Plain, Selective, Witnessed,
};
use crate::logspace::Exponentials;
use crate::pointwise::{Code, Function};
use crate::reduce::{self, Extreme, Sum};
use crate::simd::Real;
use crate::transpose::transpose;

/// A static is always compiled, and so is everything that it refers to.
#[allow(dead_code, reason = "it exists to be compiled")]
static INSTANCES: [fn() -> Vec<*const ()>; 2] = [entries::<f32>, entries::<f64>];

fn entries<T: Real>() -> Vec<*const ()> {
    let real: &dyn Kernel<T> = &Plain(Arithmetic);
    black_box(real);
    selective::<T>(MaxPlus);
    selective::<T>(MinPlus);
    selective::<T>(MaxTimes);
    selective::<T>(MaxMin);
    vec![
        Contraction::<T>::new as _,
        Contraction::<T>::run::<()> as _,
        Packed::<T>::new as _,
        Packed::<T>::multiply as _,
        Interleaved::<T>::load as _,
        contract::gather_rows::<T> as _,
        <crate::matrix::MatRef<T> as contract::Source<T>>::read as _,
        <Exponentials<T> as contract::Source<T>>::read as _,
        transpose::<T> as _,
        reduce::axis::<T, Sum> as _,
        reduce::axis::<T, Extreme<MaxPlus>> as _,
        reduce::rows_of::<T, Sum> as _,
        reduce::rows_of::<T, Extreme<MaxPlus>> as _,
        reduce::has_nan::<T> as _,
        Function::apply::<T> as _,
        Code::run::<T> as _,
    ]
}

fn selective<T: Real>(algebra: impl Selective<T> + Copy) {
    let kernels: [&dyn Kernel<T>; 3] = [&Plain(algebra), &Witnessed(algebra), &ByRuns(algebra)];
    black_box(kernels);
}
