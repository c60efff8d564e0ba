//! Printing, against NumPy's own output in `fixtures/numpy.txt`.

use dioid_tensor::DType::{BF16, F32};
use dioid_tensor::{Result, Tensor};
use testkit::{DTYPES, tensor, views};

use crate::reference::vector;

#[test]
fn tensors_print_as_in_numpy() {
    // Bools are spelled as in Rust.
    let text =
        include_str!("../fixtures/numpy.txt").replace("True", "true").replace("False", "false");
    let text = text.replace("\r\n", "\n");
    assert!(text.contains("\n=\n"));
    for case in text.split_terminator("\n=\n") {
        let [head, display, debug] = case.split("\n-\n").collect::<Vec<_>>()[..] else {
            panic!("{case}")
        };
        let [name, shape, values] = head.split('|').collect::<Vec<_>>()[..] else {
            panic!("{head}")
        };
        let dtype = DTYPES.into_iter().find(|dtype| dtype.name() == name).unwrap();
        let shape: Vec<usize> =
            shape.split_whitespace().map(|size| size.parse().unwrap()).collect();
        let values = values.split(' ').map(|value| value.parse().unwrap()).cycle();
        for x in
            views(&tensor(&values.take(shape.iter().product()).collect::<Vec<_>>(), &shape, dtype))
        {
            assert_eq!(x.to_string(), display, "{head}");
            assert_eq!(
                format!("{x:?}"),
                format!("{debug}, shape={shape:?}, dtype={name})"),
                "{head}"
            );
        }
    }
}

#[test]
fn what_numpy_lacks() -> Result<()> {
    let x = vector(&[1.0 / 3.0, 2.5]);
    assert_eq!(format!("{x:.3}"), "[0.333 2.5  ]");
    assert_eq!(format!("{x:.0}"), "[0. 2.]");
    assert_eq!(format!("{x:.65535}"), "[0.3333333333333333 2.5               ]");
    assert_eq!(format!("{:.1?}", x.tracked()), "Tensor([0.3, 2.5], shape=[2], dtype=f64, tracked)");
    assert_eq!(x.to_dtype(BF16)?.to_string(), "[0.334 2.5  ]");
    let stand_in = Tensor::stand_in([2, 3], F32)?;
    assert_eq!(stand_in.to_string(), "<stand-in f32[2, 3]>");
    assert_eq!(format!("{stand_in:?}"), "Tensor(<stand-in>, shape=[2, 3], dtype=f32)");
    Ok(())
}
