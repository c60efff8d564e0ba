//! The families of lattices, spanning trees, grammars and ragged batches. Each one's thin shape is a single row.

use dioid::structured::{
    AffineAlignment, Distribution, Dtw, LinearChain, Mode, MonotonicAlignment, Pcfg, SpanningTree,
    Transducer,
};
use dioid::{Result, Tensor};

use crate::families::{Family, timed};

/// Lengths in no order, from a quarter of `most` to all of it.
fn ragged(rows: usize, most: usize) -> Vec<i64> {
    (0..rows).map(|row| (most - row * 7 % 16 * most / 20) as i64).collect()
}

fn lengths(rows: usize, most: usize) -> Result<Tensor> {
    Tensor::from_vec(ragged(rows, most), [rows])
}

/// The live cells of a ragged batch of size `[rows, n, m]`.
fn ragged_cells(s: &[usize]) -> usize {
    ragged(s[0], s[1]).into_iter().zip(ragged(s[0], s[2])).map(|(n, m)| (n * m) as usize).sum()
}

pub fn lattices() -> Vec<Family> {
    let warping = Family {
        name: "soft-DTW",
        sizes: [&[32, 200, 200], &[31, 203, 197], &[1, 1000, 1000], &[8, 4000, 40], &[4, 64, 64]],
        inputs: |s| vec![vec![s[0], s[1], 8], vec![s[0], s[2], 8]],
        work: |s| s.iter().product(),
        call: |_, x| timed(move || Dtw::from_series(&x[0], &x[1], 1.0)?.log_partition()),
        lacks: &["masked"],
    };
    let ragged_warping = Family {
        name: "ragged soft-DTW",
        work: ragged_cells,
        call: |s, x| {
            let (a, b) = (lengths(s[0], s[1])?, lengths(s[0], s[2])?);
            let model = Dtw::from_series(&x[0], &x[1], 1.0)?.lengths_a(&a)?.lengths_b(&b)?;
            timed(move || model.log_partition())
        },
        ..warping
    };
    let local = Family {
        name: "best local alignment",
        inputs: |s| vec![s.to_vec()],
        call: |_, x| {
            let [open, extend] = [-3.0, -1.0].map(|gap| Tensor::scalar(gap).to_dtype(x[0].dtype()));
            let model = AffineAlignment::new(&x[0], &open?, &extend?)?.mode(Mode::Local);
            timed(move || Ok(model.best()?.score))
        },
        lacks: &["gradients"],
        ..warping
    };
    let monotonic = Family {
        name: "monotonic search",
        sizes: [&[32, 150, 800], &[31, 153, 797], &[1, 800, 4000], &[32, 24, 4000], &[4, 40, 200]],
        call: |_, x| timed(move || Ok(MonotonicAlignment::new(&x[0])?.best()?.score)),
        lacks: &["gradients", "masked"],
        ..local
    };
    let transducer = Family {
        name: "ragged RNN-T",
        sizes: [
            &[8, 100, 32, 256],
            &[7, 103, 29, 261],
            &[1, 400, 64, 256],
            &[8, 400, 64, 32],
            &[2, 50, 12, 256],
        ],
        inputs: |s| vec![vec![s[0], s[1], s[2] + 1, s[3]]],
        work: |s| ragged_cells(s) * s[3],
        call: |s, x| {
            let symbols = (0..s[0] * s[2]).map(|at| (1 + at * at % (s[3] - 1)) as i64).collect();
            let model = Transducer::from_logits(&x[0], &Tensor::from_vec(symbols, [s[0], s[2]])?)?;
            let model = model
                .input_lengths(&lengths(s[0], s[1])?)?
                .target_lengths(&lengths(s[0], s[2])?)?;
            timed(move || model.log_partition())
        },
        lacks: &["masked"],
    };
    vec![warping, ragged_warping, local, monotonic, transducer]
}

pub fn others() -> Vec<Family> {
    fn steps(s: &[usize]) -> usize {
        ragged(s[0], s[1]).iter().sum::<i64>() as usize
    }
    let packed = Family {
        name: "packed ragged chain",
        sizes: [&[512, 128, 8], &[509, 131, 7], &[1, 40_000, 8], &[4096, 16, 8], &[16, 128, 8]],
        inputs: |s| vec![vec![steps(s), s[2]], vec![s[2], s[2]]],
        work: |s| steps(s) * s[2] * s[2],
        call: |s, x| {
            let lengths = lengths(s[0], s[1])?;
            timed(move || LinearChain::from_packed(&x[0], &x[1], &lengths)?.log_partition())
        },
        lacks: &[],
    };
    let spanning = Family {
        name: "spanning tree",
        sizes: [&[64, 40], &[63, 41], &[1, 160], &[256, 24], &[2, 40]],
        inputs: |s| vec![vec![s[0], s[1], s[1]]],
        work: |s| s[0] * s[1].pow(3),
        call: |_, x| timed(move || SpanningTree::new(&x[0])?.log_partition()),
        lacks: &[],
    };
    // The rows, the words and the nonterminals. There are twice as many preterminals.
    let grammar = Family {
        name: "grammar",
        sizes: [&[4, 24, 32], &[3, 25, 29], &[1, 48, 32], &[16, 12, 32], &[1, 12, 32]],
        inputs: |s| vec![vec![s[0], s[1], 2 * s[2]], vec![s[2], 3 * s[2], 3 * s[2]], vec![s[2]]],
        work: |s| s[0] * s[1].pow(2) * s[2].pow(2) * (s[1] + 3 * s[2]),
        call: |_, x| timed(move || Pcfg::new(&x[0], &x[1], &x[2])?.log_partition()),
        lacks: &[],
    };
    vec![packed, spanning, grammar]
}
