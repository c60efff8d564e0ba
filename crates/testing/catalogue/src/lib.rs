//! One call of each public operation, written so that its arguments can come from anywhere.
//!
//! The tests in this crate feed the calls recorded, hostile and shared arguments, and the benchmark
//! `scaling` feeds them growing ones. So a new operation is listed here once, and in `golden/make.py`.

mod arguments;
mod basic;
mod layers;
mod loops;
mod operator;
mod products;
mod structured;
mod variations;

pub use self::arguments::{Arguments, Kind, Sizes, Usual};
pub use self::operator::Operator;

/// Every operator.
pub fn all() -> Vec<Operator> {
    let families =
        [basic::all, products::all, loops::all, layers::all, structured::all, variations::all];
    families.into_iter().flat_map(|family| family()).collect()
}
