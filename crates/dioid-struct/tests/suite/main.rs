//! The structured models, through the public API.

mod chain;
mod models;
