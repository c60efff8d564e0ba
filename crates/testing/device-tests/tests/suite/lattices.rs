//! Warping paths, alignments and transducers.

use dioid::DType::{F32, F64, I32, I64, U8};
use dioid::structured::{
    AffineAlignment, Alignment, Distribution, Dtw, Mode, MonotonicAlignment, Reduction, Transducer,
};
use dioid::{DType, Result, Tensor};
use testkit::{FLOATS, Rng, tensor, values};

use crate::structured::{divergences, halves, quantities};
use crate::{agree, each_device};

/// `[B, N, M]`.
const SIZES: [[usize; 3]; 7] =
    [[3, 4, 5], [2, 1, 3], [2, 5, 2], [0, 2, 2], [2, 0, 3], [3, 3, 0], [2, 1, 1]];

/// The lattices of stored scores.
#[derive(Clone, Copy, Debug)]
enum Kind {
    Warping(usize),
    Monotonic,
    Transducer,
    Linear(usize),
    Affine(usize, Mode),
}

const NO_BAND: usize = usize::MAX;
const KINDS: [Kind; 9] = [
    Kind::Warping(NO_BAND),
    Kind::Warping(0),
    Kind::Monotonic,
    Kind::Transducer,
    Kind::Linear(NO_BAND),
    Kind::Linear(1),
    Kind::Affine(NO_BAND, Mode::Global),
    Kind::Affine(0, Mode::Global),
    Kind::Affine(1, Mode::Local),
];

impl Kind {
    /// Those of its three inputs, of which it may not use the last two.
    fn shapes(self, [rows, n, m]: [usize; 3]) -> [Vec<usize>; 3] {
        let [first, second] = match self {
            Self::Transducer => [vec![rows, n, m + 1], vec![]],
            Self::Linear(_) => [vec![rows, n], vec![m]],
            _ => [vec![rows], vec![]],
        };
        [vec![rows, n, m], first, second]
    }

    /// All quantities of the model of the scores `x`, with its divergences from that of `q` if there is one.
    fn all(self, x: &[Tensor], q: Option<&[Tensor]>, [a, b]: [&Tensor; 2]) -> Result<Vec<Tensor>> {
        fn of<D: Distribution>(
            x: &[Tensor],
            q: Option<&[Tensor]>,
            model: impl Fn(&[Tensor]) -> Result<D>,
        ) -> Result<Vec<Tensor>> {
            let p = model(x)?;
            let Some(q) = q.map(model).transpose()? else { return quantities(&p, None) };
            Ok([quantities(&p, Some(&q.best()?.indices.unsqueeze(1)?))?, divergences(&p, &q)?]
                .concat())
        }
        match self {
            Self::Warping(band) => {
                of(x, q, |x| Dtw::new(&x[0])?.band(band).lengths_a(a)?.lengths_b(b))
            }
            Self::Monotonic => {
                of(x, q, |x| MonotonicAlignment::new(&x[0])?.token_lengths(a)?.frame_lengths(b))
            }
            Self::Transducer => {
                of(x, q, |x| Transducer::new(&x[1], &x[0])?.input_lengths(a)?.target_lengths(b))
            }
            Self::Linear(band) => of(x, q, |x| {
                Alignment::new(&x[0], &x[1], &x[2])?.band(band).lengths_a(a)?.lengths_b(b)
            }),
            Self::Affine(band, mode) => of(x, q, |x| {
                AffineAlignment::new(&x[0], &x[1], &x[2])?
                    .band(band)
                    .mode(mode)
                    .lengths_a(a)?
                    .lengths_b(b)
            }),
        }
    }
}

/// Lengths along both axes, which are full or a little less.
fn lengths(rng: &mut Rng, [rows, n, m]: [usize; 3]) -> [Tensor; 2] {
    [(n, I64), (m, I32)]
        .map(|(len, dtype)| rng.integers(&[rows], (len as i64 - 2).max(0)..len as i64 + 1, dtype))
}

fn full([rows, n, m]: [usize; 3]) -> [Tensor; 2] {
    [n, m].map(|len| Tensor::full([rows], len as i64).unwrap())
}

#[test]
fn every_lattice_with_ties_forbidden_parts_and_padding() {
    each_device(|device| {
        let mut rng = Rng::new(1);
        for case in 0..45 {
            // Each kind has the first size in both wide dtypes, and three of the others.
            let size = SIZES[if case < 18 { 0 } else { 1 + (case + case / 9) % 6 }];
            let (kind, dtype) =
                (KINDS[case % 9], FLOATS[if case < 18 { case / 9 } else { case % 4 }]);
            let shapes = kind.shapes(size);
            let mut inputs = Vec::from_iter(
                shapes.iter().map(|shape| halves(&mut rng, shape, dtype, [0.0, 0.15][case % 2])),
            );
            inputs.extend(shapes.iter().map(|shape| halves(&mut rng, shape, dtype, 0.0)));
            inputs.extend(lengths(&mut rng, size));
            agree(device, &format!("{kind:?}"), &inputs, |x| {
                let is_past = |len, lengths: &Tensor| {
                    Tensor::arange(len)?
                        .to_device(x[0].device())?
                        .ge(lengths.to_dtype(I64)?.unsqueeze(1)?)
                };
                let is_padding = is_past(size[1], &x[6])?
                    .unsqueeze(2)?
                    .or(is_past(size[2], &x[7])?.unsqueeze(1)?)?;
                let padded = [is_padding.select(f64::NAN, &x[0])?, x[1].clone(), x[2].clone()];
                kind.all(&padded, Some(&x[3..6]), [&x[6], &x[7]])
            });
        }
    });
}

#[test]
fn a_forbidden_structure_makes_a_divergence_infinite_however_unlikely() {
    each_device(|device| {
        let p = tensor(&[0.0, -2000.0, 0.0, 0.0].repeat(2), &[2, 2, 2], F32);
        let q = tensor(&[0.0, f64::NEG_INFINITY, 0.0, 0.0, 1.0, 2.0, 0.0, 0.5], &[2, 2, 2], F32);
        agree(device, "a forbidden cell", &[p, q], |x| {
            let both = divergences(&Dtw::new(&x[0])?, &Dtw::new(&x[1])?)?;
            assert!(
                both.iter()
                    .all(|own| values(own)[0] == f64::INFINITY && values(own)[1].is_finite())
            );
            Ok(both)
        });
    });
}

#[test]
fn antidiagonals_beyond_a_warp_a_block_and_shared_memory() {
    each_device(|device| {
        let mut rng = Rng::new(2);
        let inputs = [rng.normal(&[2, 34, 35], 1.0, F32), rng.normal(&[2, 34, 36], 1.0, F32)];
        agree(device, "two warps", &inputs, |x| {
            let model = Transducer::new(&x[1], &x[0])?;
            Ok(vec![model.log_partition()?, model.best()?.indices])
        });
        // Given lengths leave room for antidiagonals of 50 points, each with seven states in dual numbers.
        let size = [2, 49, 49];
        let mut inputs = Vec::from(
            Kind::Affine(1, Mode::Local).shapes(size).map(|shape| rng.normal(&shape, 1.0, F64)),
        );
        inputs.extend([tensor(&[4.0, 3.0], &[2], I64), tensor(&[5.0, 3.0], &[2], I64)]);
        agree(device, "global memory", &inputs, |x| {
            let model = AffineAlignment::new(&x[0], &x[1], &x[2])?.mode(Mode::Local);
            Ok(vec![model.lengths_a(&x[3])?.lengths_b(&x[4])?.entropy()?])
        });
        agree(device, "more points than threads", &[rng.normal(&[1, 258, 258], 1.0, F32)], |x| {
            Ok(vec![Dtw::new(&x[0])?.log_partition()?])
        });
    });
}

#[test]
fn series_and_sequences() {
    each_device(|device| {
        let mut rng = Rng::new(3);
        for (case, size @ [rows, n, m]) in [0, 0, 2, 4].map(|at| SIZES[at]).into_iter().enumerate()
        {
            let (dtype, band, features) =
                ([F64, F32][case % 2], [NO_BAND, 1][case % 2], [2, 33, 1, 1][case]);
            // Series far from 0 lose nothing.
            let mut inputs = Vec::from(
                [n, m, n, m]
                    .map(|len| (rng.normal(&[rows, len, features], 0.3, dtype) + 1000).unwrap()),
            );
            inputs.extend(lengths(&mut rng, size));
            agree(device, "series", &inputs, |x| {
                let model = |at: usize| {
                    Dtw::from_series(&x[at], &x[at + 1], 0.7)?
                        .band(band)
                        .lengths_a(&x[4])?
                        .lengths_b(&x[5])
                };
                let (p, q) = (model(0)?, model(2)?);
                let shown = vec![p.diagonal_marginals(-1..=2)?];
                Ok([quantities(&p, Some(&q.best()?.indices))?, divergences(&p, &q)?, shown]
                    .concat())
            });

            let mut inputs = Vec::from(
                [&[3, 3][..], &[3, 3], &[], &[]].map(|shape| halves(&mut rng, shape, dtype, 0.0)),
            );
            inputs.extend([n, m].map(|len| rng.integers(&[rows, len], 0..3, U8)));
            inputs.extend(lengths(&mut rng, size));
            agree(device, "sequences", &inputs, |x| {
                let affine = |at: usize| {
                    let model =
                        AffineAlignment::from_sequences(&x[4], &x[5], &x[at], &x[2], &x[3])?;
                    model
                        .band(band)
                        .mode([Mode::Global, Mode::Local][case % 2])
                        .lengths_a(&x[6])?
                        .lengths_b(&x[7])
                };
                let linear =
                    Alignment::from_sequences(&x[4], &x[5], &x[0], &x[2], &x[3])?.band(band);
                let stored = Dtw::new(&linear.marginals()?.detach())?.diagonal_marginals(-2..=0)?;
                let others = [linear.gap_marginals()?, [linear.log_partition()?, stored]].concat();
                Ok([quantities(&affine(0)?, None)?, divergences(&affine(0)?, &affine(1)?)?, others]
                    .concat())
            });
        }
    });
}

#[test]
fn transducers_of_logits() {
    each_device(|device| {
        let mut rng = Rng::new(4);
        let sizes = [
            ([2, 3, 2], 5),
            ([1, 2, 1], 131),
            ([2, 2, 0], 33),
            ([2, 0, 1], 2),
            ([2, 3, 2], 4),
            ([0, 2, 2], 3),
        ];
        for (case, (size @ [rows, frames, longest], symbols)) in sizes.into_iter().enumerate() {
            let (dtype, blank) = (FLOATS[case % 4], [0, symbols - 1][case % 2]);
            let shapes = [
                &[rows, frames, longest + 1, symbols][..],
                &[rows, frames, symbols],
                &[rows, longest + 1, symbols],
            ];
            let mut inputs =
                Vec::from(shapes.map(|shape| halves(&mut rng, shape, dtype, [0.0, 0.1][case / 4])));
            inputs.push(
                (rng.integers(&[rows, longest], 0..symbols as i64 - 1, I32)
                    + i64::from(blank == 0))
                .unwrap(),
            );
            inputs.extend(if case % 4 == 0 { lengths(&mut rng, size) } else { full(size) });
            agree(device, "logits", &inputs, |x| {
                let mut all = Vec::new();
                for model in [
                    Transducer::from_logits(&x[0], &x[3])?,
                    Transducer::from_additive(&x[1], &x[2], &x[3])?,
                ] {
                    let model = model.blank(blank)?.input_lengths(&x[4])?.target_lengths(&x[5])?;
                    all.extend([
                        model.loss(Reduction::Mean)?,
                        model.marginals()?,
                        model.best()?.indices,
                    ]);
                }
                Ok(all)
            });
        }

        // A large offset cancels, and NaN, +inf and a line without weight each stay in their row.
        let mut logits = values(&rng.integers(&[4, 2, 2, 3], -3..4, F32));
        logits[..12].iter_mut().for_each(|logit| *logit += 1e7);
        (logits[13], logits[26]) = (f64::NAN, f64::INFINITY);
        logits[36..39].fill(f64::NEG_INFINITY);
        let inputs = [tensor(&logits, &[4, 2, 2, 3], F32), tensor(&[1.0; 4], &[4, 1], I64)];
        agree(device, "special logits", &inputs, |x| {
            Ok(vec![Transducer::from_logits(&x[0], &x[1])?.log_partition()?])
        });
    });
}

/// `scores` with `mask` wherever `is_masked` holds for the indices after the row's.
fn masked(scores: &Tensor, mask: f64, is_masked: impl Fn(usize, usize) -> bool) -> Tensor {
    let (shape, mut all) = (scores.shape(), values(scores));
    let [lines, columns] = [1, 2].map(|axis| shape.get(axis).copied().unwrap_or(1));
    for (at, score) in all.iter_mut().enumerate() {
        *score = if is_masked(at / columns % lines, at % columns) { mask } else { *score };
    }
    tensor(&all, shape, scores.dtype())
}

#[test]
fn masks_change_no_probability() {
    each_device(|device| {
        let (mut rng, size) = (Rng::new(5), [1, 4, 5]);
        let masks: [(f64, DType); 3] = [(-1e9, F32), (f32::MIN.into(), F32), (-1e30, F64)];
        for (mask, dtype) in masks {
            let mut normal = |shape: &[usize]| rng.normal(shape, 1.0, dtype);
            let (main, blanks, gaps) =
                (normal(&size), normal(&[1, 4, 6]), [normal(&[1, 4]), normal(&[1, 5])]);
            let gap = |side: usize, item: usize| masked(&gaps[side], mask, |at, _| at == item);
            let cases = [
                (Kind::Warping(NO_BAND), vec![masked(&main, mask, |i, j| (i + j) % 7 == 0)]),
                (Kind::Monotonic, vec![masked(&main, mask, |_, j| j == 2)]),
                (
                    Kind::Transducer,
                    vec![masked(&main, mask, |_, j| j == 3), masked(&blanks, mask, |i, _| i == 1)],
                ),
                (
                    Kind::Linear(2),
                    vec![masked(&main, mask, |i, _| i == 1), gap(0, 1), gaps[1].clone()],
                ),
                (
                    Kind::Linear(NO_BAND),
                    vec![masked(&main, mask, |_, j| j == 4), gaps[0].clone(), gap(1, 4)],
                ),
            ];
            for (kind, scores) in cases {
                agree(
                    device,
                    &format!("{kind:?} under {mask}"),
                    &[&full(size)[..], &scores].concat(),
                    |x| kind.all(&x[2..], None, [&x[0], &x[1]]),
                );
            }
        }

        // Masks that stand for the padding of both sequences are in no whole choice, and are shrunk.
        let main = masked(&rng.normal(&size, 1.0, F32), -1e30, |i, j| i.max(j) >= 3);
        let gaps =
            [4, 5].map(|len| masked(&rng.normal(&[1, len], 1.0, F32), -1e30, |at, _| at >= 3));
        let all_gaps =
            (0..4).flat_map(|i| [i, -1]).chain((0..5).flat_map(|j| [-1, j])).map(f64::from);
        let inputs =
            [&[main][..], &gaps, &[tensor(&Vec::from_iter(all_gaps), &[1, 9, 2], I64)]].concat();
        agree(device, "padding by masks", &inputs, |x| {
            quantities(&Alignment::new(&x[0], &x[1], &x[2])?, Some(&x[3]))
        });
    });
}

#[test]
fn a_long_row_does_not_drift() {
    each_device(|device| {
        let scores = Rng::new(6).normal(&[1, 3, 2000], 1.0, F32);
        let [expected, found] = [scores.to_dtype(F64), scores.to_device(device)]
            .map(|x| values(&MonotonicAlignment::new(&x.unwrap()).unwrap().marginals().unwrap()));
        assert!(
            expected.iter().zip(found).all(|(expected, found)| (expected - found).abs() < 2e-5)
        );
    });
}

#[test]
fn a_row_of_nan_spoils_no_other() {
    each_device(|device| {
        let (mut rng, size) = (Rng::new(7), [2, 2, 3]);
        for kind in [Kind::Warping(NO_BAND), Kind::Linear(1), Kind::Affine(NO_BAND, Mode::Local)] {
            let mut inputs = Vec::from(kind.shapes(size).map(|shape| rng.normal(&shape, 1.0, F32)));
            inputs[0] = (&inputs[0] + tensor(&[f64::NAN, 0.0], &[2, 1, 1], F32)).unwrap();
            inputs.extend(full(size));
            agree(device, "NaN", &inputs, |x| kind.all(x, None, [&x[3], &x[4]]));
        }
    });
}
