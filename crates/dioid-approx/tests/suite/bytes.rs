//! The 8-bit table product.

use dioid_approx::{DType, Table8, Tensor, matmul8};
use testkit::{Rng, each_level, values, views, with_threads};

/// A table of any entries, those of a zero operand too.
pub fn random_table(rng: &mut Rng, signed: bool) -> Tensor {
    match signed {
        true => rng.integers(&[256, 256], -32768..32768, DType::I16),
        false => rng.integers(&[256, 256], 0..65536, DType::U16),
    }
}

fn codes(rng: &mut Rng, shape: [usize; 2], signed: bool) -> Tensor {
    match signed {
        true => rng.integers(&shape, -128..128, DType::I8),
        false => rng.integers(&shape, 0..256, DType::U8),
    }
}

fn naive(x: &Tensor, w: &Tensor, table: &Tensor) -> Vec<i32> {
    let ([m, k], [n, _]) = (x.dims().unwrap(), w.dims().unwrap());
    let (x, w, table) = (values(x), values(w), values(table));
    let byte = |code: f64| code as i64 as u8 as usize;
    let entry = |i: usize, j: usize, p| table[byte(x[i * k + p]) * 256 + byte(w[j * k + p])] as i64;
    (0..m * n).map(|at| (0..k).map(|p| entry(at / n, at % n, p)).sum::<i64>() as i32).collect()
}

#[test]
fn sums_are_exact_on_every_route_and_view() {
    let shapes = [
        [0, 3, 2],
        [3, 0, 40],
        [2, 3, 0],
        [1, 100, 70],
        [5, 7, 3],
        [90, 33, 65],
        [31, 9, 130],
        [140, 17, 17],
        [1100, 3, 9],
    ];
    let mut rng = Rng::new(1);
    for signed in [false, true] {
        let entries = random_table(&mut rng, signed);
        let table = Table8::new(&entries).unwrap();
        for [m, k, n] in shapes {
            let (x, w) = (codes(&mut rng, [m, k], signed), codes(&mut rng, [n, k], signed));
            let want = naive(&x, &w, &entries);
            each_level(|| {
                for (x, w) in views(&x).iter().zip(views(&w).iter().cycle().skip(1)) {
                    let y = matmul8(x, w, &table).unwrap();
                    assert_eq!(y.shape(), [m, n]);
                    assert!(y.to_vec::<i32>().unwrap() == want, "{signed} {m} {k} {n}");
                }
            });
        }
    }
}

#[test]
fn threads_share_rows_and_columns() {
    let mut rng = Rng::new(2);
    let entries = random_table(&mut rng, true);
    for [m, k, n] in [[200, 60, 260], [1500, 70, 30], [2, 900, 100]] {
        let (x, w) = (codes(&mut rng, [m, k], true), codes(&mut rng, [n, k], true));
        let y = with_threads(3, || matmul8(&x, &w, &Table8::new(&entries).unwrap()).unwrap());
        assert!(y.to_vec::<i32>().unwrap() == naive(&x, &w, &entries));
    }
}

#[test]
fn long_sums_wrap() {
    let (table, k) = (Table8::unsigned(|_, _| u16::MAX), 70_000);
    for rows in [1, 90] {
        let x = Tensor::scalar(7u8).broadcast_to([rows, k]).unwrap();
        let y = matmul8(&x, &x.slice(0, ..rows.min(8)).unwrap(), &table).unwrap();
        assert!(y.to_vec::<i32>().unwrap().iter().all(|&sum| sum == (65535 * k) as i32));
    }
}

#[test]
fn closures_and_tensors_index_by_bit_pattern() {
    let table = Table8::signed(|x, w| i16::from(x) * 100 + i16::from(w));
    let entries = table.to_tensor().unwrap();
    assert_eq!(entries.to_vec::<i16>().unwrap()[128 * 256 + 255], -12801);
    assert_eq!(Table8::new(&entries).unwrap(), table);
    let unsigned = Table8::unsigned(|x, w| (i16::from(x as i8) * 100 + i16::from(w as i8)) as u16);
    assert!(!unsigned.is_signed() && unsigned != table && unsigned.to_signed() == table);
}
