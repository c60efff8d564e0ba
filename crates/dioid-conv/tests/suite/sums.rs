//! Every algorithm equals the naive scatter.

use dioid_conv::internal::bias_gradient;
use dioid_conv::{DType, Tensor};
use testkit::{
    FLOATS, assert_close, bits, each_level, property, tensor, values, views, with_threads,
};

use crate::reference::{Case, ConvInputs, Expected, Line, ROUTES, cases, channels_last};

/// Whole numbers sum exactly, so a result is the true one, rounded once.
#[track_caller]
fn assert_exact(got: &Tensor, want: &[f64], what: impl Fn() -> String) {
    let (got, want) = (values(got), values(&tensor(want, got.shape(), got.dtype())));
    if let Some(index) = got.iter().zip(&want).position(|(got, want)| got != want) {
        panic!("element {index} is {}, not {}, in {}", got[index], want[index], what());
    }
}

fn check(case: &Case, operands: &ConvInputs, expected: &Expected) {
    let ConvInputs { x, w, bias, g } = operands;
    let what = |part, route| move || format!("{part} of {} {case:?} by {route:?}", x.dtype());
    for route in ROUTES {
        let geometry = case.geometry(operands, route);
        let y = geometry.fine(x, w, Some(bias)).unwrap();
        assert_eq!(y.shape(), case.shapes()[2]);
        assert_exact(&y, &expected.y, what("y", route));
        assert_exact(&geometry.weight(x, g).unwrap(), &expected.dw, what("dw", route));
        assert_exact(&geometry.coarse(g, w).unwrap(), &expected.dx, what("dx", route));
    }
    assert_exact(&bias_gradient(g).unwrap(), &expected.dbias, what("dbias", None));
}

/// Checks a case at each level, with its channels first and last.
fn check_everywhere(case: &Case, dtypes: &[DType]) {
    let expected = case.expected(&case.integers(DType::F64));
    for &dtype in dtypes {
        let first = case.integers(dtype);
        let last =
            ConvInputs { x: channels_last(&first.x), g: channels_last(&first.g), ..first.clone() };
        each_level(|| {
            [&first, &last].into_iter().for_each(|operands| check(case, operands, &expected))
        });
    }
}

#[test]
fn random_geometry() {
    property(150, cases([6, 20], 8), |case| check_everywhere(&case, &[DType::F32]));
}

#[test]
fn random_geometry_in_every_dtype() {
    property(30, cases([7, 12], 5), |case| check_everywhere(&case, &FLOATS));
}

#[test]
fn every_view() {
    property(12, cases([5, 11], 4), |case| {
        for dtype in [DType::F32, DType::BF16] {
            let plain = case.integers(dtype);
            let (expected, [x, w, bias, g]) =
                (case.expected(&plain), [&plain.x, &plain.w, &plain.bias, &plain.g].map(views));
            each_level(|| {
                for index in 0..x.len() {
                    let [x, w, bias, g] =
                        [&x, &w, &bias, &g].map(|all| all[index % all.len()].clone());
                    check(&case, &ConvInputs { x, w, bias, g }, &expected);
                }
            });
        }
    });
}

#[test]
fn broadcast_views() {
    let case = Case::square(3, 2, [3, 2], Line::new(9, 3, 2, 1));
    for (dtype, axis) in
        [DType::F32, DType::F16].into_iter().flat_map(|dtype| (0..4).map(move |axis| (dtype, axis)))
    {
        let repeat = |x: &Tensor| x.slice(axis, ..1).unwrap().broadcast_to(x.shape()).unwrap();
        let ConvInputs { x, w, bias, g } = case.integers(dtype);
        let operands = ConvInputs { x: repeat(&x), w: repeat(&w), bias, g: repeat(&g) };
        check(&case, &operands, &case.expected(&operands));
    }
}

#[test]
fn channels_around_the_register_tiles() {
    for channels in (1..=15).chain([23, 24, 25, 49, 56]) {
        let lines = [Line::new(3, 3, 2, 1), Line::new(13, 2, 1, 0)];
        check_everywhere(
            &Case { batch: 2, groups: 1, channels: [channels, channels], lines },
            &[DType::F32],
        );
    }
}

#[test]
fn widths_around_the_vectors() {
    for width in (1..=18).chain([31, 32, 33, 63, 64, 65, 127, 129]) {
        for (kernel, stride, padding) in [(3, 1, 1), (4, 2, 1), (4, 4, 0), (9, 8, 0)] {
            let lines = [Line::new(2, 2, 1, 0), Line::new(width, kernel, stride, padding)];
            check_everywhere(&Case { batch: 1, groups: 2, channels: [1, 2], lines }, &[DType::F32]);
        }
    }
}

/// Shapes that take several blocks of channels, several tiles along each axis, or two threads.
fn large_cases() -> Vec<Case> {
    let dilated = Line { dilation: 9, ..Line::new(30, 3, 1, 9) };
    let signal =
        |batch, groups, channels, line| Case { batch, groups, channels, lines: [Line::UNIT, line] };
    vec![
        Case::square(7, 1, [70, 37], Line::new(5, 4, 2, 1)),
        Case::square(1, 1, [300, 310], Line::new(3, 2, 2, 0)),
        Case::square(1, 1, [31, 300], Line::new(4, 3, 1, 1)),
        Case::square(1, 1, [14, 13], Line::new(61, 3, 2, 1)),
        Case::square(1, 1, [9, 7], dilated),
        Case::square(2, 40, [1, 1], Line::new(45, 4, 2, 1)),
        Case::square(5, 70, [1, 2], Line::new(6, 3, 2, 0)),
        Case::square(1, 3, [20, 7], Line::new(33, 3, 3, 0)),
        Case::square(70, 1, [40, 33], Line::new(1, 4, 1, 0)),
        Case::square(1, 1, [2, 3], Line::new(5, 33, 17, 8)),
        Case {
            batch: 1,
            groups: 1,
            channels: [5, 6],
            lines: [Line::new(2, 3, 2, 1), Line::new(7001, 3, 2, 0)],
        },
        signal(1, 1, [17, 9], Line::new(9001, 7, 3, 2)),
        signal(2, 2, [3, 2], Line::new(300, 300, 1, 100)),
    ]
}

#[test]
fn several_blocks_and_tiles() {
    large_cases().iter().for_each(|case| check_everywhere(case, &[DType::F32]));
}

#[test]
fn several_blocks_and_tiles_in_other_dtypes() {
    for (case, dtype) in large_cases().iter().zip([DType::BF16, DType::F64, DType::F16].repeat(5)) {
        let operands = case.integers(dtype);
        with_threads(3, || check(case, &operands, &case.expected(&operands)));
    }
}

#[test]
fn bits_do_not_depend_on_the_threads() {
    for case in large_cases() {
        let operands @ ConvInputs { x, w, bias, g } = &case.normal(DType::F32);
        for route in ROUTES {
            let geometry = case.geometry(operands, route);
            let run = || {
                let y = geometry.fine(x, w, Some(bias));
                [y, geometry.coarse(g, w), geometry.weight(x, g), bias_gradient(g)]
                    .map(|y| bits(&y.unwrap()))
            };
            let alone = with_threads(1, run);
            assert!([2, 5].iter().all(|&threads| with_threads(threads, run) == alone), "{case:?}");
        }
    }
}

#[test]
fn the_convolution_is_the_adjoint() {
    property(100, cases([6, 12], 4), |mut case| {
        // With more output padding than this, the convolution has a further position.
        case.lines.iter_mut().for_each(|line| {
            let less = line.extra - line.extra % line.stride;
            (line.extra, line.padding) =
                (line.extra - less, if less > 0 { [0, 0] } else { line.padding });
        });
        let ConvInputs { x, w, g, .. } = &case.normal(DType::F64);
        let dot = |a: &Tensor, b: Tensor| {
            assert_eq!(a.shape(), b.shape());
            (a * b).unwrap().sum_all().unwrap()
        };
        let enlarged = dot(g, case.options().apply(x, w).unwrap());
        assert_close(&enlarged, &values(&dot(x, case.adjoint().apply(g, w).unwrap())), 1e-11);
    });
}

#[test]
fn long_sums_stay_accurate() {
    let case = Case::square(8, 1, [1, 2], Line::new(256, 2, 1, 0));
    let [x, _, y] = case.shapes().map(|shape| Tensor::full(shape, 0.1f32).unwrap());
    let geometry =
        case.options().geometry(&x, &Tensor::ones([1, 2, 2, 2], DType::F32).unwrap()).unwrap();
    for y in [y.contiguous().unwrap(), channels_last(&y)] {
        assert_close(&geometry.weight(&x, &y).unwrap(), &[0.01 * 8.0 * 256.0 * 256.0; 8], 1e-5);
        assert_close(&bias_gradient(&y).unwrap(), &[0.1 * 8.0 * 257.0 * 257.0; 2], 1e-5);
    }
}
