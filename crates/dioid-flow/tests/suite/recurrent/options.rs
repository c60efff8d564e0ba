//! Every option, on a step whose output is not its state.

use dioid_flow::{DType, Recurrent, Result, Tensor, Tree};
use proptest::prelude::*;
use testkit::{Rng, assert_close, check_gradients, check_second_derivatives, property, values};

/// The features of each row.
const WIDTH: usize = 2;

#[derive(Clone, Copy, Debug)]
struct Case {
    rows: usize,
    steps: usize,
    /// The mask's rank and width, if there is one.
    mask: Option<(usize, usize)>,
    lengths: bool,
    limit: Option<usize>,
    backwards: bool,
    time_major: bool,
    zero_output: bool,
    all_outputs: bool,
    unroll: bool,
    /// Whether the step reads a value, and so is called for each.
    reads: bool,
    seed: u64,
}

fn any_case() -> impl Strategy<Value = Case> {
    let mask = proptest::sample::select(&[None, Some((2, 1)), Some((3, 1)), Some((3, WIDTH))][..]);
    let limit = proptest::option::weighted(0.3, 0..8usize);
    (0..4usize, 0..6usize, mask, limit, any::<[bool; 7]>(), any::<u64>()).prop_map(
        |(rows, steps, mask, limit, flags, seed)| {
            let [lengths, backwards, time_major, zero_output, all_outputs, unroll, reads] = flags;
            let (unroll, reads) = (unroll && steps > 0, reads && steps > 0 && limit != Some(0));
            Case {
                rows,
                steps,
                mask,
                lengths,
                limit,
                backwards,
                time_major,
                zero_output,
                all_outputs,
                unroll,
                reads,
                seed,
            }
        },
    )
}

impl Case {
    /// Batch-major `[x, h0, scale, shift]`, the mask `[B, T, W]` and the lengths.
    fn arguments(&self) -> (Vec<Tensor>, Tensor, Tensor) {
        let (Self { rows, steps, .. }, mut rng) = (*self, Rng::new(self.seed));
        let shapes = [&[rows, steps, WIDTH][..], &[rows, WIDTH], &[WIDTH], &[]];
        let floats = shapes.map(|shape| rng.normal(shape, 1.0, DType::F64)).to_vec();
        let (low, width) = self.mask.map_or((1, 1), |(_, width)| (-1, width));
        let mask = rng.integers(&[rows, steps, width], low..=1, DType::F32);
        let shortest = if self.lengths { 0 } else { steps as i64 };
        (floats, mask, rng.integers(&[rows], shortest..=steps as i64, DType::I32))
    }

    /// Batch-major `[last_output, outputs, states]`.
    fn run(&self, floats: &[Tensor]) -> Result<[Tensor; 3]> {
        let (_, mask, lengths) = self.arguments();
        let turn = |sequence: &Tensor| sequence.transpose(0, isize::from(self.time_major));
        let mut general = Recurrent::new()
            .go_backwards(self.backwards)
            .time_major(self.time_major)
            .zero_output_for_mask(self.zero_output)
            .return_sequences(self.all_outputs)
            .unroll(self.unroll);
        if let Some((rank, _)) = self.mask {
            general = general.mask(&turn(&if rank == 2 { mask.squeeze(2)? } else { mask })?);
        }
        if self.lengths {
            general = general.lengths(&lengths);
        }
        if let Some(limit) = self.limit {
            general = general.max_steps(limit);
        }
        let y = general.run_with(
            &turn(&floats[0])?,
            floats[1].clone(),
            &floats[2],
            |x, h, scale| {
                if self.reads {
                    x.to_vec::<f64>()?;
                }
                let h = ((h * scale)? + &x)?.tanh()?;
                Ok((((&h * x)? + &floats[3])?, h))
            },
        )?;
        Ok([y.last_output, turn(&y.outputs)?, y.states])
    }

    fn expected(&self) -> [Vec<f64>; 3] {
        let (floats, mask, lengths) = self.arguments();
        let [x, h0, scale, shift] = [0, 1, 2, 3].map(|index| values(&floats[index]));
        let (mask, lengths) = (mask.broadcast_to(floats[0].shape()).unwrap(), values(&lengths));
        let (mask, visits) = (values(&mask), self.limit.unwrap_or(usize::MAX).min(self.steps));
        let [mut last, mut all, mut states] = [vec![], vec![], vec![]];
        for row in 0..self.rows {
            let (mut h, mut y) = (h0[row * WIDTH..][..WIDTH].to_vec(), [0.0; WIDTH]);
            for visit in 0..visits {
                let time = if self.backwards { self.steps - 1 - visit } else { visit };
                for j in 0..WIDTH {
                    let at = (row * self.steps + time) * WIDTH + j;
                    if mask[at] != 0.0 && (time as f64) < lengths[row] {
                        h[j] = (h[j] * scale[j] + x[at]).tanh();
                        y[j] = h[j] * x[at] + shift[0];
                    } else if self.zero_output {
                        y[j] = 0.0;
                    }
                }
                all.extend(y);
            }
            last.extend(y);
            states.extend(h);
        }
        [last.clone(), if self.all_outputs { all } else { last }, states]
    }

    fn flat(&self, floats: &[Tensor]) -> Result<Tensor> {
        // The term of zeros keeps the result tracked when no step runs.
        let all = (self.run(floats)?, floats.to_vec().map_leaves(|x| x.square()? * 0.0)?);
        Tensor::concat(&all.leaves().map_leaves(|y| y.reshape([y.len()]))?, 0)
    }
}

#[test]
fn any_options_agree_with_the_plain_loop() {
    property(600, any_case(), |case| {
        let got = case.run(&case.arguments().0).unwrap();
        let visits = case.limit.unwrap_or(usize::MAX).min(case.steps);
        assert_eq!(got[1].shape(), [case.rows, if case.all_outputs { visits } else { 1 }, WIDTH]);
        got.iter().zip(case.expected()).for_each(|(got, want)| assert_close(got, &want, 1e-13));
    });
}

#[test]
fn gradients_agree_with_differences() {
    property(60, any_case(), |case| check_gradients(&case.arguments().0, |all| case.flat(all)));
}

#[test]
fn second_derivatives_agree_with_differences() {
    let small = any_case().prop_filter("small", |case| (2..6).contains(&(case.rows * case.steps)));
    property(6, small, |case| check_second_derivatives(&case.arguments().0, |all| case.flat(all)));
}
