//! An 8-bit circuit inside float layers.

use dioid_approx::{DType::F32, Multiplier, Quantiser, Table8, Tensor, conv2d, linear, multiply};
use testkit::{Rng, each_level, values, views};

use crate::bytes::random_table;
use crate::reference::{self, assert_sums, floats};
use crate::sums::builder;

/// The product, in units of the two scales.
fn units(entries: &[f64], signed: bool, scales: [(f32, i32); 2], x: f32, w: f32) -> f32 {
    let (least, most) = if signed { (-128, 127) } else { (0, 255) };
    let [(sx, zx), (sw, zw)] = scales;
    let code = |v: f32, scale: f32, zero: i32| {
        ((v / scale).round_ties_even() as i32).saturating_add(zero).clamp(least, most)
    };
    let (qx, qw) = (code(x, sx, zx), code(w, sw, zw));
    let entry = entries[usize::from(qx as u8) * 256 + usize::from(qw as u8)] as i32;
    (entry - zw * qx - zx * qw + zx * zw) as f32
}

#[test]
fn layers_sum_the_circuits_products_exactly() {
    let mut rng = Rng::new(1);
    for (signed, scales) in
        [(false, [(0.02, 100), (0.01, 255)]), (true, [(0.03, -128), (0.015, 7)])]
    {
        let table = random_table(&mut rng, signed);
        let ([input, weight], entries) =
            (scales.map(|(scale, zero)| Quantiser::new(scale, zero).unwrap()), values(&table));
        let multiplier =
            Multiplier::quantised(&Table8::new(&table).unwrap(), input, weight).unwrap();
        let product = |x, w| units(&entries, signed, scales, x, w);
        let scaled = |sums: Vec<reference::ExactSum>| -> Vec<_> {
            let step = f64::from(scales[0].0) * f64::from(scales[1].0);
            sums.into_iter().map(|(sum, _)| (sum * step) as f32).collect()
        };
        for [m, k, n] in [[1, 9, 4], [70, 21, 40], [2, 70_000, 2]] {
            let (x, w) = (rng.normal(&[m, k], 1.0, F32), rng.normal(&[n, k], 1.0, F32));
            let (x, want) = (views(&x).swap_remove(1), scaled(reference::linear(&x, &w, product)));
            each_level(|| assert_eq!(floats(&linear(&x, &w, None, &multiplier).unwrap()), want));
        }
        let (x, w) = (rng.normal(&[2, 4, 9, 8], 1.0, F32), rng.normal(&[18, 2, 3, 2], 1.0, F32));
        let options = ([[1, 2], [2, 1], [2, 1]], 2);
        let want = scaled(reference::conv2d(&x, &w, options, product).1);
        each_level(|| {
            assert_eq!(
                floats(&conv2d(&x, &w, None, &builder(options), &multiplier).unwrap()),
                want
            );
        });
        let (x, w) = (rng.normal(&[50, 1], 3.0, F32), rng.normal(&[40, 1], 3.0, F32));
        let singles = multiply(&x, &w.transpose(0, 1).unwrap(), &multiplier).unwrap();
        assert_eq!(floats(&singles), scaled(reference::linear(&x, &w, product)));
    }
}

fn exact(signed: bool, input: Quantiser, weight: Quantiser) -> Multiplier {
    let table = match signed {
        true => Table8::signed(|x, w| i16::from(x) * i16::from(w)),
        false => Table8::unsigned(|x, w| u16::from(x) * u16::from(w)),
    };
    Multiplier::quantised(&table, input, weight).unwrap()
}

#[test]
fn ranges_hold_zero_round_ties_to_even_and_clamp() {
    let quantise = |signed, quantiser, x: &[f32]| {
        let multiplier = exact(signed, quantiser, Quantiser::new(1.0, 0).unwrap());
        let x = Tensor::from_slice(x, [x.len()]).unwrap();
        floats(&multiply(&x, &Tensor::scalar(1f32), &multiplier).unwrap())
    };
    let range = |min, max| Quantiser::range(min, max).unwrap();
    let x = [-300.0, -55.0, 0.5, 1.5, 2.5, 200.0, 3e38];
    assert_eq!(
        quantise(false, range(-55.0, 200.0), &x),
        [-55.0, -55.0, 0.0, 2.0, 2.0, 200.0, 200.0]
    );
    assert_eq!(quantise(false, range(100.0, 510.0), &x), [0.0, 0.0, 0.0, 2.0, 2.0, 200.0, 510.0]);
    assert_eq!(
        quantise(true, range(-127.0, 3.0), &x),
        [-128.0, -55.0, 0.0, 2.0, 2.0, 127.0, 127.0]
    );
    // The range is that of the finite values.
    let x = [-110.0, 3.0, 400.0, f32::INFINITY];
    assert_eq!(quantise(false, Quantiser::DYNAMIC, &x), [-110.0, 4.0, 400.0, f32::INFINITY]);
    assert_eq!(quantise(true, Quantiser::DYNAMIC, &[-254.0, 5.0]), [-254.0, 4.0]);
    assert_eq!(quantise(false, Quantiser::DYNAMIC, &[0.0, -0.0]), [0.0, 0.0]);
}

#[test]
fn an_exact_circuit_follows_the_float_layer_and_passes_on_what_is_not_finite() {
    let mut rng = Rng::new(2);
    let x = rng.normal(&[40, 30], 1.0, F32);
    let (x, w) =
        (rng.sprinkle(&x, &[f64::INFINITY, f64::NAN], 0.01), rng.normal(&[20, 30], 1.0, F32));
    let mut want = reference::linear(&x, &w, |x, w| x * w);
    // Each term is off by up to half a step of each operand.
    want.iter_mut().for_each(|(_, size)| *size = 0.4 / 3e-6);
    for signed in [false, true] {
        let multiplier = exact(signed, Quantiser::DYNAMIC, Quantiser::DYNAMIC);
        assert_sums(&linear(&x, &w, None, &multiplier).unwrap(), &want, &signed);
    }
}
