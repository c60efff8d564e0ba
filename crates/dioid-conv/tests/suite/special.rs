//! Infinities, NaN, and the empty batch.

use dioid_conv::{DType, Tensor, Tree, vjp};
use testkit::{FLOATS, Rng, assert_close, each_level, property, values};

use crate::reference::{Case, ConvInputs, Line, ROUTES, cases};

const SPECIALS: [f64; 3] = [f64::INFINITY, f64::NEG_INFINITY, f64::NAN];

#[test]
fn a_special_input_reaches_only_the_cells_that_the_formula_names() {
    property(40, cases([6, 18], 3), |case| {
        let (plain, mut rng) = (case.integers(DType::F32), Rng::new(1));
        let [x, g] = [&plain.x, &plain.g].map(|x| rng.sprinkle(x, &SPECIALS, 0.02));
        let operands @ ConvInputs { x, w, bias, g } = &ConvInputs { x, g, ..plain };
        let expected = case.expected(operands);
        each_level(|| {
            for route in ROUTES {
                let geometry = case.geometry(operands, route);
                assert_close(&geometry.fine(x, w, Some(bias)).unwrap(), &expected.y, 0.0);
                assert_close(&geometry.coarse(g, w).unwrap(), &expected.dx, 0.0);
                let dw = values(&geometry.weight(x, g).unwrap());
                assert!(dw.iter().zip(&expected.dw).all(|(got, want)| got == want || got.is_nan()));
            }
        });
    });
}

#[test]
fn a_special_weight_stays_in_its_output_channel() {
    let case = Case::square(2, 2, [3, 4], Line::new(6, 3, 2, 1));
    let plain = case.integers(DType::F32);
    let mut w = values(&plain.w);
    w[9 + 4] = f64::INFINITY;
    let operands = ConvInputs { w: testkit::tensor(&w, plain.w.shape(), DType::F32), ..plain };
    let expected = case.expected(&operands).y;
    for route in ROUTES {
        let y =
            case.geometry(&operands, route).fine(&operands.x, &operands.w, Some(&operands.bias));
        for (index, (got, want)) in values(&y.unwrap()).iter().zip(&expected).enumerate() {
            assert!(got == want || (got.is_nan() && index / (11 * 11) % 8 == 1), "cell {index}");
        }
    }
}

#[test]
fn what_an_earlier_call_left_in_scratch_does_not_show() {
    let soiling = Case::square(4, 1, [9, 9], Line::new(30, 4, 2, 1));
    let [x, w, g] = soiling.shapes().map(|shape| Tensor::full(shape, f32::NAN).unwrap().tracked());
    property(40, cases([5, 11], 4), |case| {
        vjp(&soiling.options().apply(&x, &w).unwrap(), &g, &[x.clone(), w.clone()]).unwrap();
        let operands = case.integers(DType::F32);
        let expected = case.expected(&operands);
        for route in ROUTES {
            let dw = case.geometry(&operands, route).weight(&operands.x, &operands.g).unwrap();
            assert_close(&dw, &expected.dw, 0.0);
        }
    });
}

#[test]
fn an_empty_batch_has_gradients_of_zero() {
    let case = Case::square(0, 2, [3, 2], Line::new(4, 3, 2, 1));
    for dtype in FLOATS {
        let ConvInputs { x, w, bias, g } = case.integers(dtype);
        let targets @ [x, w, bias] = &[x, w, bias].tracked();
        let y = case.options().apply_with_bias(x, w, bias).unwrap();
        assert_eq!(y.shape(), [0, 4, 7, 7]);
        let [dx, dw, dbias] = vjp(&y, &g, targets).unwrap();
        assert_eq!(dx.shape(), x.shape());
        assert_close(&dw, &[0.0; 6 * 2 * 9], 0.0);
        assert_close(&dbias, &[0.0; 4], 0.0);
        assert_eq!(case.adjoint().apply(&g, w).unwrap().shape(), x.shape());
    }
}
