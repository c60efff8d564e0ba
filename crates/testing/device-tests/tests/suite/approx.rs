//! Approximate multipliers.

use dioid::DType::{F32, I8, U8};
use dioid::approx::{Conv2d, Multiplier, Quantiser, Table8, conv2d, linear, matmul8, multiply};
use dioid::{Tensor, Tree};
use testkit::Rng;

use crate::resources::{counted, simulated};
use crate::{SPECIALS, agree, each_device};

/// Neither is symmetric, nor 0 at 0.
fn circuits() -> [Table8; 2] {
    [
        Table8::unsigned(|x, w| (u16::from(x | 1) * u16::from(w)) | 2),
        Table8::signed(|x, w| (i16::from(x) * i16::from(w & !2)) | 1),
    ]
}

fn multipliers() -> Vec<Multiplier> {
    let [unsigned, signed] = circuits();
    let fixed = Quantiser::new(0.03, -5).unwrap();
    let all = [
        Multiplier::truncated(8, 6),
        Multiplier::truncated(24, 23),
        Multiplier::truncated(30, 20),
        Multiplier::chopped(1),
        Multiplier::mitchell(8),
        Multiplier::mitchell(32),
        Multiplier::from_fn(6, |x, w| x * w * (0.5 + x / 2.0)),
        Multiplier::from_fn(1, |_, _| 7.5),
        Multiplier::quantised(&unsigned, Quantiser::DYNAMIC, Quantiser::range(-1.0, 2.0).unwrap()),
        Multiplier::quantised(&signed, fixed, Quantiser::DYNAMIC),
    ];
    all.map(Result::unwrap).to_vec()
}

#[test]
fn products_equal_the_cpus_bit_for_bit() {
    each_device(|device| {
        let mut rng = Rng::new(1);
        let edges =
            [0.0, -0.0, 1e-40, f32::MIN_POSITIVE, -f32::MAX, f32::INFINITY, f32::NAN, 1.5, -1.0];
        let any: Vec<_> = (0..24).map(|_| f32::from_bits(rng.word() as u32)).chain(edges).collect();
        let any = Tensor::from_slice(&any, [any.len()]).unwrap();
        for x in [any, rng.normal(&[33], 1.0, F32)] {
            let both = [x.unsqueeze(1).unwrap(), x.flip(0).unwrap()];
            for multiplier in multipliers() {
                let [host, there] =
                    [both.clone(), both.to_device(device).unwrap()].map(|[x, w]| {
                        let products =
                            multiply(&x, &w, &multiplier).unwrap().to_vec::<f32>().unwrap();
                        products
                            .into_iter()
                            .map(|y| (!y.is_nan()).then(|| y.to_bits()))
                            .collect::<Vec<_>>()
                    });
                assert_eq!(there, host, "{multiplier}");
            }
        }
        let inputs = [rng.normal(&[3, 1], 1.0, F32), rng.normal(&[4], 1.0, F32)];
        agree(device, "gradients", &inputs, |x| {
            Ok(vec![multiply(&x[0], &x[1], &multipliers()[0])?])
        });
    });
}

#[test]
fn linear_layers_around_the_edges_of_tiles() {
    each_device(|device| {
        let mut rng = Rng::new(2);
        let sizes = [[65, 17, 3], [2, 33, 64], [5, 0, 3], [0, 4, 2], [1, 1, 1], [7, 16, 9]];
        for (index, multiplier) in multipliers().iter().enumerate() {
            for case in index..index + 3 {
                let [m, k, n] = sizes[case % sizes.len()];
                let specials = [&SPECIALS[..], &[3e38, 1e-40]].concat();
                let inputs = [&[m, k][..], &[n, k], &[n]].map(|shape| {
                    let x = rng.normal(shape, 1.0, F32);
                    rng.sprinkle(&x, if case % 2 == 0 { &[0.0, 1e-40] } else { &specials }, 0.02)
                });
                agree(device, &format!("{multiplier}"), &inputs, |x| {
                    // Sums of huge terms overflow in no fixed order, so their gradients are not compared.
                    let x = if case % 2 == 0 { x.to_vec() } else { x.to_vec().detach() };
                    Ok(vec![linear(&x[0], &x[1], (case % 3 > 0).then(|| &x[2]), multiplier)?])
                });
            }
        }
    });
}

#[test]
fn convolutions_multiply_their_padding() {
    each_device(|device| {
        let mut rng = Rng::new(3);
        for (case, multiplier) in multipliers().iter().enumerate() {
            let (groups, batch) = (1 + case % 2, [3, 1, 5, 0][case % 4]);
            let shapes = [&[batch, 2 * groups, 5, 4][..], &[3 * groups, 2, 3, 2], &[3 * groups]];
            let options = Conv2d::new()
                .stride([1 + case % 3, 1])
                .padding([2, 1])
                .dilation([1, 2])
                .groups(groups);
            agree(
                device,
                &format!("{multiplier}"),
                &shapes.map(|shape| rng.normal(shape, 1.0, F32)),
                |x| {
                    let pointwise = x[0].index(3, 0)?.index(2, 0)?;
                    let y = conv2d(&x[0], &x[1], Some(&x[2]), &options, multiplier)?;
                    Ok(vec![y, linear(&x[0], &pointwise, None, multiplier)?])
                },
            );
        }
    });
}

#[test]
fn sums_of_bytes_are_exact() {
    each_device(|device| {
        let mut rng = Rng::new(4);
        for (table, (range, dtype)) in circuits().iter().zip([(0..256, U8), (-128..128, I8)]) {
            for [m, k, n] in [[65, 17, 5], [3, 0, 2], [2, 40, 66], [0, 3, 3]] {
                let inputs =
                    [[m, k], [n, k]].map(|shape| rng.integers(&shape, range.clone(), dtype));
                agree(device, "matmul8", &inputs, |x| Ok(vec![matmul8(&x[0], &x[1], table)?]));
            }
        }
    });
}

#[test]
fn resources_are_one_product_or_one_copy_of_a_table() {
    simulated(|device| {
        let x = Rng::new(5).normal(&[9, 20], 1.0, F32).to_device(device).unwrap();
        for (index, multiplier) in multipliers().into_iter().enumerate() {
            let [first, second] = [0; 2].map(|_| counted(|| linear(&x, &x, None, &multiplier)));
            assert_eq!(
                (first.uploads, first.products),
                (u64::from(index >= 6), u64::from(index < 4))
            );
            assert_eq!((second.uploads, second.downloads, second.live_bytes), (0, 0, 0));
        }
    });
}
