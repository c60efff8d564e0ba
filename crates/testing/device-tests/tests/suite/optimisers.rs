//! The rounding of 16-bit weights.

use dioid::DType::{BF16, F16};
use dioid::optim::Sgd;
use testkit::{Rng, bits};

use crate::each_device;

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
