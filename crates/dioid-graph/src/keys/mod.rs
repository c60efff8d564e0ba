//! The keys of the sampled products in a body. A loop [folds](fold_step) its step into those that
//! would be the same in every step, and a backward pass [lists](of_record) them to find repeats.

mod fold;
mod list;

pub use self::fold::{Unrolled, fold_step};
pub use self::list::{of_loop, of_record};
