//! Map and scans, against the plain loops that they equal.

mod associative;
mod bodies;
mod derivatives;
mod errors;
mod operators;
mod plain;
mod planner;
mod random;
mod sampling;
mod tracing;
mod unused;
