//! The approximate multipliers, against their bit-level definitions.

mod bytes;
mod errors;
mod files;
mod gradients;
mod layers;
mod products;
mod quantised;
mod reference;
mod sums;
