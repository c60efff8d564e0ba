//! The basic operations.

use dioid::DType::{self, BF16, Bool, F16, F32, F64, I64};
use dioid::flow::{map, scan};
use dioid::optim::{AdamW, Sgd, clip_by_norm};
use dioid::{
    Axis, Device, ErrorKind, Key, Result, Tensor, TensorFile, Tree, grad, vjp, vjp_detached,
};
use testkit::{DTYPES, FLOATS, INTEGERS, Rng, assert_close, bits, tensor, values, views};

use crate::{SPECIALS, agree, each_device, refuse, refuse_saying};

type Unary = fn(&Tensor) -> Result<Tensor>;
type Variadic = fn(&[Tensor]) -> Result<Tensor>;
type Binary = fn(&Tensor, &Tensor) -> Result<Tensor>;

fn any_values(rng: &mut Rng, shape: &[usize], dtype: DType) -> Tensor {
    rng.normal(shape, 4.0, F64).round().unwrap().to_dtype(dtype).unwrap()
}

#[test]
fn transfers_keep_every_bit_of_any_view() {
    each_device(|device| {
        for (dtype, shape) in DTYPES
            .into_iter()
            .flat_map(|dtype| [&[][..], &[0, 3], &[1], &[2, 3, 4]].map(|shape| (dtype, shape)))
        {
            let x = any_values(&mut Rng::new(1), shape, dtype);
            for view in views(&x) {
                let moved = view.to_device(device).unwrap();
                assert_eq!((bits(&moved), moved.device()), (bits(&x), device));
                assert_eq!(moved.to_string(), x.to_string());
            }
        }
        let huge = Tensor::arange(3).unwrap().broadcast_to([1 << 40, 3]).unwrap();
        assert_eq!(huge.to_device(device).unwrap().to_string(), huge.to_string());

        let x = tensor(&[1.0, -2.0], &[2], F32).tracked();
        let y = x.to_device(device).unwrap().square().unwrap();
        let gradient = grad(&y.sum_all().unwrap(), &x).unwrap();
        assert_eq!(
            (gradient.as_slice::<f32>().unwrap(), y.clone().into_vec::<f32>().unwrap()),
            (&[2.0, -4.0][..], vec![1.0, 4.0])
        );
        let file = tempfile::NamedTempFile::new().unwrap();
        TensorFile::new(&vec![y.clone()]).unwrap().save(file.path()).unwrap();
        assert_eq!(bits(&TensorFile::load(file.path()).unwrap().tensors()["0"]), bits(&y));
        let [restored] =
            TensorFile::load(file.path()).unwrap().restore(&[y.to_stand_in()]).unwrap();
        assert_eq!((bits(&restored), restored.device()), (bits(&y), device));
    });
}

#[test]
fn functions_of_one_tensor() {
    let functions: [Unary; 20] = [
        Tensor::neg,
        Tensor::abs,
        Tensor::exp,
        Tensor::expm1,
        Tensor::log,
        Tensor::log1p,
        Tensor::sqrt,
        Tensor::square,
        Tensor::recip,
        Tensor::sin,
        Tensor::cos,
        Tensor::tanh,
        Tensor::sigmoid,
        Tensor::relu,
        Tensor::sign,
        Tensor::floor,
        Tensor::ceil,
        Tensor::round,
        |x| x.powf(3.0),
        |x| x.powf(-0.5),
    ];
    each_device(|device| {
        for (dtype, (index, function)) in FLOATS
            .into_iter()
            .flat_map(|dtype| functions.iter().enumerate().map(move |f| (dtype, f)))
        {
            let specials =
                tensor(&[&SPECIALS[..], &[-0.0, 2.5, -1.0, 100.0, -6e4]].concat(), &[9], dtype);
            for x in [Rng::new(2).normal(&[3, 47], 2.0, dtype), specials] {
                agree(device, &format!("function {index}"), &[x], |x| Ok(vec![function(&x[0])?]));
            }
        }
    });
}

#[test]
fn arithmetic_comparisons_and_selection() {
    let functions: [Binary; 14] = [
        |a, b| a + b,
        |a, b| a - b,
        |a, b| a * b,
        |a, b| a / b.eq(0)?.select(3, b),
        |a, b| a.maximum(b),
        |a, b| a.minimum(b),
        |a, b| a.eq(b),
        |a, b| a.ne(b),
        |a, b| a.lt(b),
        |a, b| a.le(b),
        |a, b| a.gt(b),
        |a, b| a.ge(b),
        |a, b| a.gt(1)?.and(b.gt(0))?.or(b.lt(2)?.not())?.select(a, b),
        |a, _| 100.0 - (a * 100)?.abs()?,
    ];
    each_device(|device| {
        let mut rng = Rng::new(3);
        for dtype in FLOATS.into_iter().chain(INTEGERS) {
            for (index, function) in functions.iter().enumerate() {
                let mut pair =
                    [&[2, 1, 19][..], &[5, 1]].map(|shape| any_values(&mut rng, shape, dtype));
                agree(device, &format!("function {index}"), &pair, |x| {
                    Ok(vec![function(&x[0], &x[1])?])
                });
                pair = pair.map(|x| rng.sprinkle(&x, &[&SPECIALS[..], &[-1.0]].concat(), 0.5));
                agree(device, &format!("special {index}"), &pair, |x| {
                    Ok(vec![function(&x[0], &x[1])?.detach()])
                });
            }
        }
        let numbers = [Tensor::arange(4).unwrap()];
        refuse(device, &numbers, |x| &x[0] / &x[0]);
        refuse(device, &numbers, |x| &x[0] / 0);
    });
}

#[test]
fn numbers_beside_sixteen_bits_keep_f32_precision_in_loops_too() {
    type StepFn = fn(&Tensor, &Tensor, &dyn Fn(Tensor) -> Result<Tensor>) -> Result<Tensor>;
    // Each operation's result is rounded, and no number is a value of f16.
    let steps: [StepFn; 3] = [
        |h, x, round| round((round((h * 0.9003)?)? + round((x / 7e4)?)?)?),
        |h, x, round| round((2049.0 - round(round((h + x)?)?.maximum(2040.3)?)?)?),
        |h, x, round| x.ge(2049)?.select(h, round((1e5 / x)?)?),
    ];
    each_device(|device| {
        let check = |dtype, step: StepFn, width: usize| -> Result<()> {
            let xs = (Rng::new(1).integers(&[5, width], -9..9, F32) + 2048)?.to_dtype(dtype)?;
            let (mut h, mut expected) = (Tensor::ones([width], F32)?, Vec::new());
            for x in xs.to_dtype(F32)?.unbind(0)? {
                h = step(&h, &x, &|y| y.to_dtype(dtype)?.to_dtype(F32))?;
                expected.extend(values(&h));
            }
            let (first, xs) = (Tensor::ones([width], dtype)?, xs).to_device(device)?;
            let (_, found) = scan(first, &xs, |h, x| step(&h, &x, &Ok).map(|h| (h.clone(), h)))?;
            assert_eq!((found.dtype(), values(&found)), (dtype, expected));
            Ok(())
        };
        for dtype in [F16, BF16] {
            // The narrow loop is one kernel on the CPU, and the wide one is not.
            for (step, width) in steps.into_iter().flat_map(|step| [(step, 3), (step, 2100)]) {
                check(dtype, step, width).unwrap();
            }
            let inputs = [&[4, 3][..], &[3]].map(|shape| Rng::new(2).integers(shape, 0..4, dtype));
            let [xs, w] = inputs.to_device(device).unwrap().tracked();
            let ys = map(&xs, |x| (x.maximum(1e-9)? + &w)? / 131_072.0).unwrap();
            let g = tensor(&[32_768.0], &[], dtype).broadcast_to([4, 3]).unwrap();
            let [dx, dw] = vjp(&ys, &g.to_device(device).unwrap(), &[xs.clone(), w]).unwrap();
            let expected: Vec<_> =
                values(&xs).iter().map(|&x| if x > 0.0 { 0.25 } else { 0.0 }).collect();
            assert_eq!((values(&dx), values(&dw)), (expected, vec![1.0; 3]));
        }
    });
}

#[test]
fn sums_neither_wrap_nor_stall() {
    each_device(|device| {
        let picks = Tensor::zeros([3], I64).unwrap();
        for dtype in INTEGERS {
            let most = tensor(&[f64::INFINITY], &[1], dtype);
            let over = Tensor::concat(&[&most, &Tensor::ones([2], dtype).unwrap()], 0).unwrap();
            let inputs = [over, picks.clone(), most.clone()];
            let overflows: [Variadic; 5] = [
                |x| x[0].sum_all(),
                |x| x[0].slice(0, ..2)?.cumsum(0),
                |x| x[2].broadcast_to([2, 3, 2])?.sum_to([3, 1]),
                |x| x[2].zeros_like().index_add(0, &x[1], &x[0]),
                |x| x[2].scatter_add(0, &x[1].slice(0, 2..)?, &x[0].slice(0, 2..)?),
            ];
            for overflow in overflows {
                match dtype {
                    // A device has only an estimate of such a sum.
                    I64 => refuse_saying(device, &["sum", "does not fit i64"], &inputs, overflow),
                    _ => refuse(device, &inputs, overflow),
                }
            }
            // The largest value fits, even if a partial sum does not.
            let back = if dtype.name().starts_with('i') { 1.0 } else { 0.0 };
            let terms = Tensor::concat(&[&most, &tensor(&[back, -back], &[2], dtype)], 0).unwrap();
            agree(device, "the largest sum", &[terms, picks.clone()], |x| {
                Ok(vec![x[0].sum(0)?, x[0].zeros_like().index_add(0, &x[1], &x[0])?])
            });
        }
        for (dtype, tolerance) in [(F32, 2e-7), (F64, 4e-16)] {
            let base = tensor(&[0.0, f64::INFINITY], &[1, 2], dtype);
            let terms = tensor(&[0.1], &[], dtype).broadcast_to([5000, 2]).unwrap();
            let [base, picks, terms] =
                [base, Tensor::zeros([5000], I64).unwrap(), terms].to_device(device).unwrap();
            let expected = [5000.0 * values(&terms)[0], f64::INFINITY];
            assert_close(&base.index_add(0, &picks, &terms).unwrap(), &expected, tolerance);
            assert_close(
                &base.scatter_add(0, &picks.unsqueeze(1).unwrap(), &terms).unwrap(),
                &expected,
                tolerance,
            );
        }
    });
}

#[test]
fn conversions_keep_every_bit() {
    // Among them are ties of each 16-bit type that a second rounding would get wrong.
    let edges = [
        0.0,
        -0.0,
        0.7,
        -1.5,
        200.0,
        -129.0,
        7e4,
        -3e9,
        1e19,
        1e300,
        1e-42,
        1.0 + 2f64.powi(-11) + 1e-12,
        1.0 + 2f64.powi(-8) + 1e-12,
    ];
    let wide =
        Tensor::from_vec(vec![i64::MIN, i64::MAX, (1 << 60) + (1 << 52) + 1, 2049], [4]).unwrap();
    each_device(|device| {
        let all = DTYPES.map(|from| tensor(&[&edges[..], &SPECIALS].concat(), &[17], from));
        for (x, to) in all.iter().chain([&wide]).flat_map(|x| DTYPES.map(|to| (x, to))) {
            let [found, expected] = [device, &Device::CPU].map(|device| {
                let y = x.to_device(device).unwrap().to_dtype(to).unwrap();
                (
                    bits(&y.is_nan().unwrap()),
                    bits(&y.eq(&y).unwrap().select(&y, y.zeros_like()).unwrap()),
                )
            });
            assert_eq!(found, expected, "{} to {to}", x.dtype());
        }
    });
}

#[test]
fn copies_joins_and_slices() {
    each_device(|device| {
        let mut rng = Rng::new(4);
        for dtype in DTYPES {
            let inputs = [&[2, 33, 17][..], &[2, 0, 17], &[2; 10]]
                .map(|shape| any_values(&mut rng, shape, dtype));
            agree(device, "copies", &inputs, |x| {
                Ok(vec![
                    x[0].permute([2, 0, 1])?.contiguous()?,
                    x[0].transpose(1, 2)?.reshape([34, 33])?,
                    x[2].permute([9, 8, 7, 6, 5, 4, 3, 2, 1, 0])?.contiguous()?,
                    Tensor::concat(&[&x[0].slice_step(1, 1.., 5)?, &x[1], &x[0].zeros_like()], 1)?,
                    Tensor::stack(&[x[0].index(2, 3)?, x[0].flip(1)?.index(2, 3)?], 1)?,
                ])
            });
        }
    });
}

#[test]
fn reductions_and_softmaxes() {
    each_device(|device| {
        let mut rng = Rng::new(5);
        for (index, shape) in [
            [1, 1, 1],
            [3, 0, 2],
            [300, 5, 1],
            [2, 37, 33],
            [3, 9, 3],
            [1, 17_000, 1],
            [2, 600, 17],
            [2, 3, 0],
        ]
        .iter()
        .enumerate()
        {
            for dtype in [F32, DTYPES[1 + index], DTYPES[10 - index]] {
                let x = any_values(&mut rng, shape, dtype);
                for x in
                    [rng.sprinkle(&x, &SPECIALS[..2], 0.05), rng.sprinkle(&x, &SPECIALS, 0.01), x]
                {
                    agree(device, "reductions", &[x], |x| {
                        let (x, mut results) = (&x[0], Vec::new());
                        if shape[1] > 0 {
                            results.extend([
                                x.max(1)?,
                                x.min(Axis::keepdim(1))?,
                                x.argmax(1)?,
                                x.argmin(1)?,
                            ]);
                        }
                        // A sum of integers that is refused on one device must be on the other.
                        let sums: [&dyn Fn() -> Result<Tensor>; 4] = [
                            &|| x.sum(1),
                            &|| x.sum_to([shape[1], 1]),
                            &|| x.sum_to([1, shape[2]]),
                            &|| x.sum_to([shape[0], 1, 1]),
                        ];
                        for sum in sums.into_iter().filter(|_| dtype != Bool) {
                            match sum().and_then(|sum| x.device().synchronize().map(|()| sum)) {
                                Err(error) if error.kind() == ErrorKind::Value => {}
                                sum => results.push(sum?),
                            }
                        }
                        if dtype.is_float() {
                            results.extend([
                                x.mean(1)?,
                                x.logsumexp(1)?,
                                x.softmax(1)?,
                                x.log_softmax(1)?,
                            ]);
                        }
                        Ok(results)
                    });
                }
            }
        }
    });
}

#[test]
fn fours_at_any_alignment_and_with_any_tail() {
    each_device(|device| {
        let mut rng = Rng::new(9);
        for dtype in [F32, F64, BF16, DType::U8, DType::I16] {
            let inputs = [rng.integers(&[3, 24], 0..9, dtype), rng.integers(&[5], 0..3, I64)];
            let [found, expected] = [device, &Device::CPU].map(|device| -> Result<_> {
                let ([x, picks], mut results) = (inputs.to_device(device)?, Vec::new());
                for (start, len) in [(0, 24), (4, 8), (2, 8), (1, 12), (8, 7), (16, 3)] {
                    let rows = x.slice(1, start..start + len)?;
                    let (row, column) = (rows.index(0, 1)?, rows.slice(1, ..1)?);
                    results.extend([(&rows + &row)?, (&rows * &column)?, (&row + 1)?]);
                    results.extend([
                        rows.contiguous()?,
                        row.to_dtype(F64)?,
                        row.sum(0)?,
                        row.argmax(0)?,
                    ]);
                    results.extend([rows.gt(3)?.select(&rows, &row)?, rows.take(0, &picks)?]);
                    results.push(Tensor::concat(&[&rows, &x, &column], 1)?);
                    results.push(rows.gather(0, &x.slice(1, ..len)?.minimum(2)?.to_dtype(I64)?)?);
                }
                Ok(results.iter().map(bits).collect::<Vec<_>>())
            });
            assert_eq!(found.unwrap(), expected.unwrap(), "{dtype}");
        }
    });
}

#[test]
fn running_sums_around_the_ends_of_runs() {
    each_device(|device| {
        let mut rng = Rng::new(11);
        let shapes = [[3, 1, 2], [2, 0, 3], [2, 64, 1], [3, 65, 2], [1, 128, 3], [1, 4097, 1]];
        for (case, shape) in shapes.iter().enumerate() {
            let x = rng.normal(shape, 1.0, FLOATS[case % 4]);
            let integers = rng.integers(shape, -9..9, [I64, DType::I16][case % 2]);
            for x in [rng.sprinkle(&x, &SPECIALS, 0.01), x, integers] {
                agree(device, "cumsum", &[x], |x| Ok(vec![x[0].cumsum(1)?, x[0].cumsum(0)?]));
            }
        }
    });
}

/// Without a history, a device takes each gradient in one launch.
#[test]
fn softmax_gradients_without_a_history() {
    type Normalise = fn(&Tensor, isize) -> Result<Tensor>;
    let forms: [Normalise; 4] = [
        Tensor::softmax,
        Tensor::log_softmax,
        |x, axis| x.logsumexp(axis),
        |x, axis| x.log_semiring_sum(axis.into()),
    ];
    each_device(|device| {
        let mut rng = Rng::new(10);
        // The longest line does not fit shared memory.
        let shapes =
            [[9, 1, 1], [40, 3, 1], [5, 33, 1], [2, 0, 1], [3, 7, 5], [2, 150, 18], [1, 4101, 1]];
        for (case, shape) in shapes.iter().enumerate() {
            let x = rng.normal(shape, 2.0, FLOATS[case % 2]);
            let specials = rng.sprinkle(&x, &SPECIALS, 0.5 / shape[1].max(2) as f64);
            let masked = rng.sprinkle(&x, &SPECIALS[..1], 0.7);
            let narrow = x.to_dtype(FLOATS[2 + case % 2]).unwrap();
            for x in [specials, masked, narrow] {
                agree(device, "softmax gradients", &[x], |x| {
                    let x = x[0].detach().tracked();
                    let gradient = |form: Normalise| {
                        let y = form(&x, 1)?;
                        let g = Rng::new(1).normal(y.shape(), 1.0, y.dtype());
                        // A line without weights takes nothing even from an infinite cotangent.
                        let is_void =
                            x.ne(f64::NEG_INFINITY)?.to_dtype(F32)?.sum(Axis::keepdim(1))?.eq(0)?;
                        let is_void = if y.rank() < 3 { is_void.index(1, 0)? } else { is_void };
                        vjp_detached(
                            &y,
                            &is_void.select(f64::INFINITY, g.to_device(x.device()))?,
                            &x,
                        )
                    };
                    forms.into_iter().map(gradient).collect()
                });
            }
        }
    });
}

#[test]
fn indices() {
    each_device(|device| {
        let mut rng = Rng::new(6);
        for dtype in FLOATS.into_iter().chain(INTEGERS) {
            let picks = [&[4, 10][..], &[2, 21, 3], &[0]]
                .map(|shape| rng.integers(shape, 0..7, INTEGERS[dtype.size() % 6]));
            agree(
                device,
                "indices",
                &[&[rng.integers(&[2, 7, 3], 0..8, dtype)], &picks[..]].concat(),
                |x| {
                    let (taken, gathered) = (x[0].take(1, &x[1])?, x[0].gather(1, &x[2])?);
                    let (one, none) = (x[0].take(-1, &x[1].zeros_like())?, x[0].take(0, &x[3])?);
                    Ok(vec![
                        x[0].index_add(1, &x[1], &taken)?,
                        x[0].scatter_add(1, &x[2], &gathered)?,
                        one,
                        none,
                    ])
                },
            );
        }
        let inputs =
            [Tensor::arange(3).unwrap(), Tensor::from_vec(vec![0i64, 3, -1], [3]).unwrap()];
        refuse(device, &inputs, |x| x[0].take(0, &x[1]));
        refuse(device, &inputs, |x| x[0].scatter_add(0, &x[1].flip(0)?, &x[0]));
        // Indices are checked even if the result is empty.
        refuse(device, &inputs, |x| x[0].slice(0, ..0)?.scatter_add(0, &x[1], &x[0]));
        refuse(device, &inputs, |x| x[0].broadcast_to([0, 3])?.take(1, &x[1]));
    });
}

#[test]
fn products_and_second_derivatives() {
    let shapes: [[&[usize]; 2]; 6] = [
        [&[5, 7], &[7, 3]],
        [&[2, 1, 4, 6], &[3, 6, 1]],
        [&[1, 9], &[2, 9, 8]],
        [&[3, 0], &[0, 2]],
        [&[0, 4], &[4, 2]],
        [&[2, 6, 1], &[2, 1, 5]],
    ];
    each_device(|device| {
        let mut rng = Rng::new(7);
        for (dtype, shapes) in
            FLOATS.into_iter().flat_map(|dtype| shapes.map(|shapes| (dtype, shapes)))
        {
            let pair = shapes.map(|shape| rng.normal(shape, 1.0, dtype));
            for layout in ["a", "b", "c"] {
                agree(device, layout, &pair, |x| Ok(vec![x[0].matmul(&x[1])?]));
            }
        }
        agree(device, "broadcast views", &[rng.normal(&[4], 1.0, F64)], |x| {
            let rows = x[0].broadcast_to([2, 4, 4])?;
            let loss =
                (rows.matmul(&rows)?.tanh()? + rows.zeros_like().matmul(&rows))?.sum_all()?;
            Ok(vec![grad(&loss, &x[0])?])
        });
    });
}

#[test]
fn keys_draw_the_same_numbers() {
    each_device(|device| {
        let draws = |device: &Device| -> Result<_> {
            let keys = Key::new(8)
                .to_device(device)?
                .split(3)?
                .fold_in(Tensor::arange(2)?.to_device(device))?;
            let mut draws = vec![keys.permutation(9)?, keys.fold_in(5)?.leaves().remove(0)];
            draws.extend(FLOATS.map(|dtype| keys.uniform([7], dtype).unwrap()));
            Ok(draws.iter().map(bits).collect::<Vec<_>>())
        };
        assert_eq!(draws(device).unwrap(), draws(&Device::CPU).unwrap());
        agree(device, "normal", &Key::new(8).leaves(), |x| {
            let key = Key::new(0).with_leaves(x.to_vec())?;
            FLOATS.iter().map(|&dtype| key.normal([33], dtype)).collect()
        });
    });
}

#[test]
fn optimisers_step_alike() {
    each_device(|device| {
        for dtype in FLOATS {
            let pair = [1, 2].map(|seed| Rng::new(seed).normal(&[3, 5], 1.0, dtype));
            agree(device, "steps", &pair, |x| {
                let (mut p, g) = (x[0].detach(), clip_by_norm(&x[1], 2.0)?.gradients);
                let sgd =
                    Sgd::new().learning_rate(0.1).momentum(0.9).nesterov(true).weight_decay(0.1);
                for mut optimiser in [sgd.init(&p)?, AdamW::new().learning_rate(0.1).init(&p)?] {
                    p = (0..3).try_fold(p, |p, _| optimiser.step(&p, &g))?;
                }
                Ok(vec![p.detach()])
            });
        }
    });
}
