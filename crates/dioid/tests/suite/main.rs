//! Programs written against the first release, from its manual, and a file that one of them saved.
//!
//! They must keep working as they are: a change that needs an edit here breaks users.

mod approx_cnn;
mod bilstm_crf;
mod custom_semiring;

use std::path::Path;

use dioid::Result;

#[test]
fn a_bilstm_crf_trains_saves_and_loads() -> Result<()> {
    bilstm_crf::run()
}

#[test]
fn weights_saved_by_the_first_release_load() -> Result<()> {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/suite");
    bilstm_crf::load_and_check(&folder.join("bilstm_crf_0_1.safetensors"))
}

#[test]
fn a_custom_semiring_runs_in_a_checkpointed_scan() -> Result<()> {
    custom_semiring::run()
}

#[test]
fn an_approximate_cnn_trains() -> Result<()> {
    approx_cnn::run()
}
