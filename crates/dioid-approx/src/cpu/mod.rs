//! Each multiplier's CPU kernels.
//!
//! | Multiplier | Its sums are |
//! | --- | --- |
//! | truncated | one real product of operands that are [expanded] as they are packed, or a table's |
//! | Mitchell | the contraction driver's, with a microkernel that adds bit patterns |
//! | tables | rows of products, which are [tabulated](lookup) once and added as vectors |

mod bytes;
mod expanded;
mod float;
mod lookup;
mod mitchell;
mod quantised;
mod special;
mod table;
mod truncated;
mod unit;

pub use self::bytes::ByteTable;
pub use self::mitchell::Mitchell;
pub use self::quantised::{Quantised, Scale};
pub use self::special::sums;
pub use self::table::FloatTable;
pub use self::truncated::Truncated;
pub use self::unit::{SumJob, Unit};
