//! The operations that cases name, one file an area.

mod approx;
mod banded;
mod checkpoint;
mod conv;
mod flow;
mod lattices;
mod rnn;
mod semiring;
mod structured;

use dioid_tensor::Tensor;

use crate::case::{Case, Failure, Outputs, Result};

fn named(outputs: Result<Vec<(&str, Tensor)>>) -> Result<Outputs> {
    Ok(outputs?.into_iter().map(|(name, output)| (name.to_owned(), output)).collect())
}

/// Runs a case's forward pass.
pub fn forward(case: &Case) -> Result<Outputs> {
    match case.op.as_str() {
        "semiring.matmul" | "checkpoint.matmul" => named(semiring::matmul(case)),
        "semiring.einsum" => named(semiring::einsum(case)),
        "semiring.sum" => named(semiring::sum(case)),
        "banded.from_dense" => named(banded::from_dense(case)),
        "banded.to_dense" => named(banded::to_dense(case)),
        "banded.transpose" => named(banded::transpose(case)),
        "banded.reband" => named(banded::reband(case)),
        "banded.shift" => named(banded::shift(case)),
        "banded.add" | "banded.mul" | "banded.matmul" | "checkpoint.banded_matmul" => {
            named(banded::arithmetic(case))
        }
        "banded.matmul_dense" => named(banded::matmul_dense(case)),
        "banded.dense_matmul" => named(banded::dense_matmul(case)),
        "chain" | "chain_edges" | "chain_packed" => named(structured::chain(case)),
        "semi_markov" => named(structured::semi_markov(case)),
        "cky" => named(structured::cky(case)),
        "spanning" => named(structured::spanning(case)),
        "pcfg" => named(structured::pcfg(case)),
        "dependency" => named(structured::dependency(case)),
        "ctc" => named(structured::ctc(case)),
        "alignment" => named(structured::alignment(case)),
        "dtw" | "dtw_series" => named(lattices::dtw(case)),
        "monotonic" => named(lattices::monotonic(case)),
        "transducer" | "transducer_logits" | "transducer_additive" => {
            named(lattices::transducer(case))
        }
        "affine" | "affine_sequences" => named(lattices::affine(case)),
        "checkpoint.chain" => named(checkpoint::chain(case)),
        "conv.transpose2d" => named(conv::transpose2d(case)),
        "approx.multiply" => named(approx::multiply(case)),
        "approx.linear" | "approx.conv2d" => named(approx::layer(case)),
        "approx.matmul8" => named(approx::matmul8(case)),
        "approx.metrics" | "approx.metrics8" => named(approx::metrics(case)),
        "approx.read_table" => named(approx::read_table(case)),
        "map" | "scan" | "associative_scan" => flow::run(case),
        "rnn" => rnn::general(case),
        "mask_info" | "packed_lengths" => named(rnn::mask(case)),
        "lstm" | "gru" => named(rnn::layer(case)),
        "rnn_convert" => named(rnn::convert(case)),
        "rnn_stack" => named(rnn::stack(case)),
        op => Err(Failure::Unsupported(format!("there is no op {op:?}"))),
    }
}
