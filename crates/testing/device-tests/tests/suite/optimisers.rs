//! The optimisers' fused kernels, clipping, and the rounding of 16-bit weights.

use dioid::DType::{BF16, F16, F32, F64};
use dioid::optim::{AdamW, Clipped, Sgd, clip_by_norm, clip_by_norm_queued};
use dioid::{Device, Tensor, Tree};
use testkit::{FLOATS, Rng, assert_close, bits, tensor, values};

use crate::{SPECIALS, agree, each_device};

#[test]
fn steps_and_their_state_with_any_tail_and_alignment() {
    each_device(|device| {
        let mut rng = Rng::new(1);
        for (case, len) in [1, 2, 4, 5, 8, 9, 13, 1030].into_iter().enumerate() {
            let pair = [0.1, 0.2].map(|share| {
                let x = rng.normal(&[len], 1.0, FLOATS[case % 4]);
                rng.sprinkle(&x, &SPECIALS, share)
            });
            agree(device, "steps", &pair, |x| {
                let both = [x[0].slice(0, case % 2..)?, x[1].slice(0, case % 2..)?];
                let ([p, g], mut results) = (both.detach(), Vec::new());
                for mut optimiser in [
                    Sgd::new().learning_rate(0.5).init(&p)?,
                    Sgd::new().learning_rate(0.5).momentum(0.5).init(&p)?,
                    AdamW::new().learning_rate(0.5).epsilon(1e-60).init(&p)?,
                ] {
                    results
                        .push((0..2).try_fold(p.clone(), |p, _| optimiser.step(&p, &g))?.detach());
                    let moments = optimiser.state().into_values().filter(|own| own.rank() == 1);
                    results.extend(moments);
                }
                Ok(results)
            });
        }
    });
}

#[test]
fn norms_of_several_leaves_neither_overflow_nor_underflow() {
    each_device(|device| {
        for (dtype, exponent) in
            [(F16, 13), (BF16, 100), (F32, 125), (F32, -140), (F64, 900), (F64, -900)]
        {
            let unit = 2f64.powi(exponent);
            let leaves = [&[3.0 * unit, 0.0][..], &[], &[-4.0 * unit]]
                .map(|own| tensor(own, &[own.len()], dtype));
            let leaves = leaves.to_device(device).unwrap();
            let Clipped { gradients: clipped, norm, .. } =
                clip_by_norm_queued(&leaves, 5.0 / 4096.0).unwrap();
            assert_eq!((values(&norm), norm.device()), (vec![5.0 * unit], device));
            let expected = if exponent > 0 { 3.0 / 4096.0 } else { 3.0 * unit };
            assert_close(
                &(clipped[0].to_dtype(F64).unwrap() / expected).unwrap(),
                &[1.0, 0.0],
                1e-6,
            );
        }
        for (specials, expected) in [(&SPECIALS[..3], f64::INFINITY), (&SPECIALS, f64::NAN)] {
            for dtype in [F32, F64] {
                let leaf = tensor(specials, &[specials.len()], dtype).to_device(device).unwrap();
                assert_close(&clip_by_norm_queued(&leaf, 1.0).unwrap().norm, &[expected], 0.0);
            }
        }
    });
}

#[test]
fn clipping_takes_long_leaves_any_dtypes_and_several_devices() {
    each_device(|device| {
        let mut rng = Rng::new(2);
        // The long leaf is summed in parts.
        let leaves = [([3, 5], F64), ([1, 16_390], F32), ([7, 3], BF16), ([0, 2], F16)];
        let leaves = leaves.map(|(shape, dtype)| rng.integers(&shape, -3..4, dtype));
        agree(device, "clipping", &[&leaves[..], &[Tensor::arange(3).unwrap()]].concat(), |x| {
            let (waited, queued) =
                (clip_by_norm(&x.to_vec(), 100.0)?, clip_by_norm_queued(&x.to_vec(), 1e3)?);
            assert_eq!(waited.norm, queued.norm.item::<f64>()?);
            Ok([waited.gradients, queued.gradients, vec![queued.norm]].concat())
        });
        let spread = [(3.0, device), (4.0, &Device::CPU)]
            .map(|(value, device)| tensor(&[value, 0.0], &[2], F32).to_device(device).unwrap());
        for clipped in [
            clip_by_norm(&spread, 1.0).unwrap().gradients,
            clip_by_norm_queued(&spread, 1.0).unwrap().gradients,
        ] {
            assert_close(&clipped[0], &[0.6, 0.0], 1e-6);
            assert_close(&clipped[1], &[0.8, 0.0], 1e-6);
        }
    });
}

#[test]
fn sixteen_bit_weights_are_rounded_alike() {
    each_device(|device| {
        for dtype in [F16, BF16] {
            let special = [0.0, 1.0, -1.0, 2.0, 6e-8, 65504.0, f64::NEG_INFINITY];
            let start =
                Rng::new(8).sprinkle(&Rng::new(9).normal(&[7, 9], 1.0, dtype), &special, 0.5);
            // Products with a power of 2 are exact, so both devices round the same numbers.
            let [host, moved] = [start.clone(), start.to_device(device).unwrap()].map(|p| {
                let g = Rng::new(10).integers(&[7, 9], -3..4, dtype).to_device(p.device()).unwrap();
                let mut optimiser = Sgd::new().learning_rate(2f64.powi(-13)).init(&p).unwrap();
                (0..12).fold(p, |p, _| optimiser.step(&p, &g).unwrap())
            });
            assert_eq!(bits(&moved), bits(&host));
            assert_ne!(bits(&host), bits(&start));
        }
    });
}
