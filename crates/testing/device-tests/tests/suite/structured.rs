//! Linear chains and CTC.

use dioid::DType::{F32, F64, I32, I64, U8};
use dioid::structured::{Banded, Ctc, Distribution, LinearChain, Reduction};
use dioid::{DType, Result, Tensor, Tree, grad_detached};
use testkit::{FLOATS, Rng, tensor, values};

use crate::resources::{counted, simulated};
use crate::{agree, each_device};

/// All that a model has on a device, with the probabilities of any `others`, which are indices.
pub fn quantities(model: &dyn Distribution, others: Option<&Tensor>) -> Result<Vec<Tensor>> {
    let best = model.best()?;
    let mut all = vec![model.log_partition()?, model.marginals()?, model.entropy()?];
    all.extend([model.indicator(&best.indices)?, model.log_prob(&best.indices)?]);
    all.extend(others.map(|others| model.log_prob(others)).transpose()?);
    Ok([all, vec![best.score, best.indices]].concat())
}

pub fn divergences<D: Distribution>(p: &D, q: &D) -> Result<Vec<Tensor>> {
    Ok(vec![p.kl(q)?, p.cross_entropy(q)?])
}

/// Scores that often tie, of which a `fraction` are -inf.
pub fn halves(rng: &mut Rng, shape: &[usize], dtype: DType, fraction: f64) -> Tensor {
    let scores = (rng.integers(shape, -4..5, dtype) * 0.5).unwrap();
    rng.sprinkle(&scores, &[f64::NEG_INFINITY], fraction)
}

/// From the emissions, the transitions, both boundaries and the lengths.
fn chain(x: &[Tensor], band: Option<[isize; 2]>) -> Result<LinearChain> {
    let chain = match band {
        Some([lu, ld]) => LinearChain::from_banded(&x[0], &Banded::new(x[1].clone(), lu, ld)?)?,
        None if x[1].rank() == 4 => LinearChain::from_edges(&x[1])?,
        None => LinearChain::new(&x[0], &x[1])?,
    };
    chain.start(&x[2])?.end(&x[3])?.lengths(&x[4])
}

#[test]
fn chains_of_every_form_with_ties_masks_and_padding() {
    each_device(|device| {
        let mut rng = Rng::new(1);
        let sizes = [[3, 5, 4], [2, 1, 3], [2, 3, 33], [0, 2, 2], [4, 2, 1], [2, 0, 2], [3, 4, 7]];
        for case in 0..36 {
            let ([rows, steps, tags], dtype) = (sizes[case % 7], FLOATS[case / 9]);
            let band = (case % 3 == 2).then(|| [[1, 2], [2, -1], [40, 0], [-50, 50]][case / 3 % 4]);
            let transitions = match band {
                Some([lu, ld]) => vec![tags, (lu + ld + 1) as usize],
                None if case % 3 == 1 && steps > 0 => vec![rows, steps - 1, tags, tags],
                None => vec![tags, tags],
            };
            let scores = [&[rows, steps, tags][..], &transitions, &[tags], &[tags]]
                .map(|shape| halves(&mut rng, shape, dtype, [0.0, 0.3][case % 2]));
            let lengths = rng.integers(&[rows], (steps as i64 - 3).max(0)..steps as i64 + 1, I64);
            let inputs = [
                scores.to_vec(),
                vec![lengths, rng.integers(&[rows, 2, steps], 0..tags as i64, I64)],
            ]
            .concat();
            agree(device, &format!("a chain with {band:?}"), &inputs, |x| {
                let is_padding =
                    Tensor::arange(steps)?.to_device(x[0].device())?.ge(x[4].unsqueeze(1))?;
                let padded =
                    [vec![is_padding.unsqueeze(2)?.select(f64::NAN, &x[0])?], x[1..].to_vec()]
                        .concat();
                let chain = chain(&padded, band)?;
                Ok([quantities(&chain, Some(&x[5]))?, vec![chain.edge_marginals()?]].concat())
            });
        }
    });
}

#[test]
fn chains_with_more_tags_than_threads() {
    each_device(|device| {
        let mut rng = Rng::new(2);
        let mut inputs = [&[1, 3, 300][..], &[300, 3], &[300], &[300]]
            .map(|shape| rng.normal(shape, 1.0, F64))
            .to_vec();
        inputs.extend([tensor(&[3.0], &[1], I64), tensor(&[290.0, 291.0, 290.0], &[1, 1, 3], I64)]);
        agree(device, "many tags", &inputs, |x| quantities(&chain(x, Some([1, 1]))?, Some(&x[5])));

        // The states of these rows do not fit in shared memory.
        let inputs = [rng.normal(&[2, 2, 1030], 1.0, F32), rng.normal(&[1030, 2], 1.0, F32)];
        agree(device, "more tags", &inputs, |x| {
            let chain = LinearChain::from_banded(&x[0], &Banded::new(x[1].clone(), 1, 0)?)?;
            Ok(vec![chain.log_partition()?, chain.best()?.indices])
        });
    });
}

#[test]
fn long_rows_neither_drift_nor_lose_a_trailing_winner() {
    each_device(|device| {
        let mut rng = Rng::new(3);
        let wide = [&[1, 1500, 3][..], &[3, 3]]
            .map(|shape| rng.normal(shape, 1.0, F32).to_dtype(F64).unwrap());
        let narrow = wide.map_leaves(|x| x.to_dtype(F32)?.to_device(device)).unwrap();
        let [expected, found] = [wide, narrow].map(|[x, transitions]| {
            LinearChain::new(&x, &transitions).unwrap().marginals().unwrap()
        });
        assert!(
            values(&expected)
                .iter()
                .zip(values(&found))
                .all(|(expected, found)| (expected - found).abs() < 2e-5)
        );

        let never = f64::NEG_INFINITY;
        let inputs = [
            tensor(&[0.0, -1000.0, 0.0, 0.0, -3000.0, 0.0], &[1, 3, 2], F32),
            tensor(&[0.0, never, never, 0.0], &[2, 2], F32),
        ];
        agree(device, "a trailing winner", &inputs, |x| {
            Ok(vec![LinearChain::new(&x[0], &x[1])?.log_partition()?])
        });
    });
}

#[test]
fn masked_steps_and_shared_offsets_change_no_probability() {
    each_device(|device| {
        let mut rng = Rng::new(6);
        let masks = [(-1e4, F32), (-1e9, F32), (f32::MIN.into(), F32), (1e30, F32), (-1e30, F64)];
        for (case, (mask, dtype)) in masks.into_iter().enumerate() {
            // The first row has two masked steps, and the second has one.
            let steps = tensor(&[0.0, mask, 0.0, 0.0, mask], &[5, 1], dtype);
            let mut normal = |shape: &[usize]| rng.normal(shape, 1.0, dtype);
            let emissions = (normal(&[2, 5, 3]) + &steps).unwrap();
            let edges =
                (normal(&[2, 4, 3, 3]) + steps.slice(0, 1..).unwrap().unsqueeze(1)).unwrap();
            let (lengths, tags) =
                (tensor(&[5.0, 4.0], &[2], I32), tensor(&[1.0; 10], &[2, 1, 5], U8));
            let boundaries = [normal(&[3]), (normal(&[3]) + mask * (case % 2) as f64).unwrap()];
            for (transitions, band) in
                [(normal(&[3, 3]), None), (edges, None), (normal(&[3, 2]), Some([1, 0]))]
            {
                let inputs = [
                    &[emissions.clone(), transitions][..],
                    &boundaries,
                    &[lengths.clone(), tags.clone()],
                ];
                agree(device, "masked steps", &inputs.concat(), |x| {
                    quantities(&chain(x, band)?, Some(&x[5]))
                });
            }
            let targets = tensor(&[1.0, 2.0, 1.0], &[3], U8);
            let inputs = [emissions, targets, lengths, tensor(&[2.0, 1.0], &[2], I32), tags];
            agree(device, "masked frames", &inputs, |x| {
                quantities(&Ctc::new(&x[0].transpose(0, 1)?, &x[1], &x[2], &x[3])?, Some(&x[4]))
            });
        }

        // Entering a tag costs what its emission gains.
        let gains = tensor(&[3e7, -1e6, 10.0], &[3], F32);
        let inputs = [
            (rng.normal(&[2, 5, 3], 1.0, F32) + &gains).unwrap(),
            (rng.normal(&[3, 3], 1.0, F32) - &gains).unwrap(),
            gains.neg().unwrap(),
            rng.normal(&[3], 1.0, F32),
            tensor(&[5.0, 3.0], &[2], I64),
            rng.integers(&[2, 2, 5], 0..3, I64),
        ];
        agree(device, "shared offsets", &inputs, |x| quantities(&chain(x, None)?, Some(&x[5])));
    });
}

#[test]
fn a_confident_chain_keeps_its_results_in_range() {
    each_device(|device| {
        let emissions = tensor(&[21.7, 0.1, 0.3, 19.9].repeat(60), &[1, 120, 2], F32);
        let x = [emissions, Rng::new(7).normal(&[2, 2], 1.0, F32)].to_device(device).unwrap();
        let chain = LinearChain::new(&x[0], &x[1]).unwrap();
        let log_prob = values(&chain.log_prob(&chain.best().unwrap().indices).unwrap())[0];
        assert!((-1e-4..=0.0).contains(&log_prob), "{log_prob}");
        assert!(values(&chain.marginals().unwrap()).iter().all(|p| (0.0..=1.0).contains(p)));
    });
}

#[test]
fn a_row_of_nan_spoils_no_other() {
    each_device(|device| {
        let emissions = tensor(&[0.5, f64::NAN, 1.0, 0.0, 0.25, 1.0, 2.0, 0.0], &[2, 2, 2], F64);
        let [host, there] = [&dioid::Device::CPU, device].map(|device| {
            let x = [emissions.clone(), tensor(&[0.0, 1.0, 2.0, 0.5], &[2, 2], F64)]
                .to_device(device)
                .unwrap()
                .tracked();
            let totals = LinearChain::new(&x[0], &x[1]).unwrap().log_partition().unwrap();
            let [of_emissions, of_transitions] =
                grad_detached(&totals.sum_all().unwrap(), &x).unwrap();
            assert!(values(&totals)[0].is_nan() && values(&of_emissions)[0].is_nan());
            [&values(&totals)[1..], &values(&of_emissions)[4..], &values(&of_transitions)].concat()
        });
        assert!(
            host.iter().zip(&there).all(|(host, there)| (host - there).abs() < 1e-12),
            "{there:?}"
        );
    });
}

#[test]
fn ctc_with_any_targets() {
    each_device(|device| {
        let mut rng = Rng::new(4);
        let sizes = [
            [7, 3, 4, 3],
            [1, 2, 2, 1],
            [0, 2, 3, 1],
            [5, 0, 3, 2],
            [6, 4, 3, 0],
            [40, 1, 6, 20],
            [3, 2, 3, 140],
        ];
        for case in 0..28 {
            let ([frames, rows, symbols, longest], dtype) = (sizes[case % 7], FLOATS[case / 7]);
            let scores = (rng.integers(&[frames, rows, symbols], -6..1, dtype) * 0.5).unwrap();
            let lengths = rng.integers(&[rows], longest as i64 / 2..longest as i64 + 1, I64);
            let (is_flat, blank) = (case % 2 == 1, [0, symbols - 1][case / 2 % 2]);
            let shape = if is_flat {
                vec![values(&lengths).iter().sum::<f64>() as usize]
            } else {
                vec![rows, longest]
            };
            let inputs = [
                rng.sprinkle(&scores, &[f64::NEG_INFINITY], [0.0, 0.0, 0.1][case % 3]),
                (rng.integers(&shape, 0..symbols as i64 - 1, I64) + i64::from(blank == 0)).unwrap(),
                rng.integers(&[rows], frames as i64 * 3 / 4..frames as i64 + 1, I64),
                lengths,
                rng.integers(&[rows, 3, frames], 0..symbols as i64, I64),
            ];
            agree(device, "ctc", &inputs, |x| {
                let ctc =
                    Ctc::new(&x[0], &x[1], &x[2], &x[3])?.blank(blank)?.zero_infinity(case % 4 > 0);
                let q = Ctc::new(&x[0].flip(2)?, &x[1], &x[2], &x[3])?.blank(blank)?;
                let spans = ctc.spans(&ctc.best()?.indices)?;
                let others = vec![
                    ctc.loss(Reduction::Mean)?,
                    ctc.kl(&q)?,
                    spans.first,
                    spans.last,
                    spans.probability.detach(),
                ];
                Ok([quantities(&ctc, Some(&x[4]))?, others].concat())
            });
        }
    });
}

#[test]
fn chains_with_masks_packed_rows_and_scores_of_their_own() {
    each_device(|device| {
        let mut rng = Rng::new(9);
        for (case, [rows, steps, tags]) in
            [[3, 5, 3], [1, 35, 2], [3, 4, 2], [2, 0, 2]].into_iter().enumerate()
        {
            let dtype = [F32, F64][case / 2 % 2];
            // Each of `p` and `q` has some scores that its rows share.
            let shapes = [
                &[rows, steps, tags][..],
                &[rows, tags, tags],
                &[rows, tags],
                &[tags],
                &[rows, steps, tags],
                &[tags, tags],
            ];
            let mut inputs = Vec::from_iter(
                shapes
                    .iter()
                    .zip([0.0, 0.2, 0.0, 0.0, 0.0, 0.1 * (case % 2) as f64])
                    .map(|(shape, fraction)| halves(&mut rng, shape, dtype, fraction)),
            );
            inputs.push(rng.integers(&[rows, steps], 0..3, U8));
            inputs.push(rng.integers(&[rows], steps as i64 * 3 / 4..steps as i64 + 1, I64));
            inputs.push(rng.integers(&[rows, 2, steps], 0..tags as i64, I64));
            agree(device, "masked rows", &inputs, |x| {
                let p = LinearChain::new(&x[0], &x[1])?
                    .start(&x[2])?
                    .end(&x[3])?
                    .mask(&x[6])?
                    .lengths(&x[7])?;
                let q = LinearChain::new(&x[4], &x[5])?.end(&x[2])?.mask(&x[6])?.lengths(&x[7])?;
                let others =
                    [vec![p.edge_marginals()?], p.counts()?.into_values().collect()].concat();
                Ok([quantities(&p, Some(&x[8]))?, divergences(&p, &q)?, others].concat())
            });

            let all = values(&inputs[7]).iter().sum::<f64>() as usize;
            for input in [0, 4] {
                inputs[input] = halves(&mut rng, &[all, tags], dtype, 0.0);
            }
            inputs[8] = rng.integers(&[2, all], 0..tags as i64, I64);
            agree(device, "packed rows", &inputs, |x| {
                let p = LinearChain::from_packed(&x[0], &x[1], &x[7])?.start(&x[2])?.end(&x[3])?;
                let q = LinearChain::from_packed(&x[4], &x[5], &x[7])?;
                Ok([quantities(&p, Some(&x[8]))?, divergences(&p, &q)?, vec![p.edge_marginals()?]]
                    .concat())
            });
        }

        // The rows' starts are found by more than one warp.
        let lengths = rng.integers(&[300], 0..2, I64);
        let all = values(&lengths).iter().sum::<f64>() as usize;
        let inputs = [rng.normal(&[all, 1], 1.0, F32), rng.normal(&[1, 1], 1.0, F32), lengths];
        agree(device, "many packed rows", &inputs, |x| {
            Ok(vec![LinearChain::from_packed(&x[0], &x[1], &x[2])?.log_partition()?])
        });

        let no_edges =
            Tensor::zeros([0, 0, 1 << 30, 1 << 30], F32).unwrap().to_device(device).unwrap();
        assert!(LinearChain::from_edges(&no_edges).unwrap().log_partition().unwrap().is_empty());
    });
}

#[test]
fn sums_that_underflow_are_redone_beside_those_that_do_not() {
    each_device(|device| {
        let mut rng = Rng::new(10);
        for (spread, dtype) in [(15.0, F32), (60.0, F32), (60.0, F64), (600.0, F64)] {
            let shapes = [&[2, 6, 5][..], &[5, 5], &[2, 6, 5], &[5, 5]];
            let mut inputs = shapes.map(|shape| rng.normal(shape, spread, dtype));
            // Both forbid some transitions, and `q` those into a tag that `p` never reaches.
            let forbidden = rng.sprinkle(&inputs[1].zeros_like(), &[f64::NEG_INFINITY], 0.3);
            let unreached = tensor(&[0.0, 0.0, 0.0, 0.0, f64::NEG_INFINITY], &[5], dtype);
            inputs[0] = (&inputs[0] + &unreached).unwrap();
            inputs[1] = (&inputs[1] + &forbidden).unwrap();
            inputs[3] = ((&inputs[3] + &forbidden).unwrap() + unreached.unsqueeze(1)).unwrap();
            agree(device, "a wide spread", &inputs, |x| {
                let (p, q) = (LinearChain::new(&x[0], &x[1])?, LinearChain::new(&x[2], &x[3])?);
                Ok([quantities(&p, None)?, divergences(&p, &q)?].concat())
            });
        }
    });
}

#[test]
fn resources_do_not_grow_with_the_steps() {
    simulated(|device| {
        let [short, long] = [3, 12].map(|steps| {
            let x = [&[2, steps, 3][..], &[3, 3]]
                .map(|shape| Rng::new(5).normal(shape, 1.0, F32))
                .to_device(device)
                .unwrap();
            let total = |[emissions, transitions]: &[Tensor; 2]| {
                LinearChain::new(emissions, transitions)?.log_partition()?.sum_all()
            };
            let tracked = x.tracked();
            let both = counted(|| grad_detached(&total(&tracked)?, &tracked));
            assert_eq!((both.uploads, both.downloads, both.live_bytes), (0, 0, 0));
            (both.launches, counted(|| total(&x)).peak_bytes)
        });
        assert_eq!(short, long);
    });
}

#[test]
fn a_score_beside_a_mask_does_not_keep_it_in_the_sums() {
    each_device(|device| {
        let mut rng = Rng::new(8);
        let mut scores = values(&rng.normal(&[1, 5, 3], 1.0, F32));
        let (lengths, others) = (tensor(&[5.0], &[1], I64), tensor(&[1.0; 5], &[1, 1, 5], I64));
        scores[6..9].copy_from_slice(&[1e20, -1e30, 1e20]);
        let mut inputs = vec![tensor(&scores, &[1, 5, 3], F32)];
        inputs.extend([&[3, 3][..], &[3], &[3]].map(|shape| rng.normal(shape, 1.0, F32)));
        inputs.extend([lengths.clone(), others.clone()]);
        agree(device, "both signs", &inputs, |x| quantities(&chain(x, None)?, Some(&x[5])));

        // The target does not use symbol 2.
        scores[6..9].copy_from_slice(&[-1e30, -1e30, 0.0]);
        let one = tensor(&[1.0], &[1], I64);
        let inputs = [tensor(&scores, &[5, 1, 3], F32), one, lengths, others];
        agree(device, "an unused symbol", &inputs, |x| {
            quantities(&Ctc::new(&x[0], &x[1], &x[2], &x[1])?, Some(&x[3]))
        });
    });
}
