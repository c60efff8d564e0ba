//! What is built on sorted indices: adding at many of them, and permutations. Also faulty indices.

use dioid::DType::{BF16, F32, F64, I32, I64};
use dioid::{Device, Key, Tensor, Tree};
use testkit::{FLOATS, Rng, assert_close, assert_error, bits, tensor, values};

use crate::{agree, each_device};

#[test]
fn segments_on_both_sides_of_blocks_tiles_and_merges() {
    each_device(|device| {
        let mut rng = Rng::new(1);
        // A level of blocks begins at 64 and at 2048 indices, and a merge after 1024 and after 4096.
        for (case, [outer, count, len, inner]) in [
            [2, 16, 3, 5],
            [3, 17, 40, 2],
            [2, 63, 1, 4],
            [2, 64, 1, 3],
            [70, 33, 2, 1],
            [1, 200, 3, 9],
            [1, 1024, 900, 1],
            [2, 1025, 7, 1],
            [1, 2048, 1, 1],
            [1, 4200, 2, 1],
        ]
        .into_iter()
        .enumerate()
        {
            // Sums of small integers are exact in any order, so a term that is missed or repeated shows.
            let dtype = [F32, F64, I32, I64, BF16][case % 5];
            let inputs = [
                rng.integers(&[outer, len, inner], -9..9, dtype),
                rng.integers(&[outer, count, inner], 1..4, dtype),
                rng.integers(&[count], 0..len as i64, I64),
                rng.integers(&[outer, count, inner], 0..len as i64, I32),
            ];
            let [found, expected] = [device, &Device::CPU].map(|device| {
                let [base, terms, slices, elements] = inputs.to_device(device).unwrap();
                [base.index_add(1, &slices, &terms), base.scatter_add(1, &elements, &terms)]
                    .map(|sums| bits(&sums.unwrap()))
            });
            assert_eq!(found, expected, "case {case}");
        }
        let special = [f64::INFINITY, f64::NEG_INFINITY, f64::NAN];
        let terms = rng.normal(&[150, 6], 1.0, F32);
        let inputs = [rng.sprinkle(&terms, &special, 0.01), rng.integers(&[150], 0..2, I64)];
        agree(device, "special terms", &inputs, |x| {
            Ok(vec![x[0].slice(0, ..3)?.index_add(0, &x[1], &x[0])?])
        });
    });
}

#[test]
fn permutations_are_the_cpus() {
    each_device(|device| {
        for (keys, len) in [(3, 0), (3, 1), (40, 2), (70, 31), (2, 1024), (2, 1025), (1, 4100)] {
            let [found, expected] = [device, &Device::CPU].map(|device| {
                let keys = Key::new(len as u64).to_device(device).unwrap().split(keys).unwrap();
                bits(&keys.permutation(len).unwrap())
            });
            assert_eq!(found, expected, "{keys} of {len}");
        }
    });
}

/// The error may come from the call. If it comes from the next wait, the result is there to be seen.
#[test]
fn a_faulty_index_reads_nan_and_adds_nothing() {
    each_device(|device| {
        let check = |result: dioid::Result<Tensor>, expected: &[f64]| {
            let outcome = result.clone().and_then(|_| device.synchronize());
            assert_error(outcome, &["index -1 is out of range for axis 0"]);
            result.iter().for_each(|result| assert_close(result, expected, 0.0));
        };
        for dtype in FLOATS.into_iter().chain([I32]) {
            let missing = if dtype.is_float() { f64::NAN } else { 0.0 };
            let table = tensor(&[1.0, 2.0], &[2, 1], dtype).broadcast_to([2, 4]).unwrap();
            let table = table.contiguous().unwrap().to_device(device).unwrap();
            for repeats in [1, 40] {
                let picks = [1, -1, 2, i64::MAX, i64::MIN].repeat(repeats);
                let picks =
                    Tensor::from_vec(picks, [5 * repeats]).unwrap().to_device(device).unwrap();
                let rows = [&[2.0; 4][..], &[missing; 16]].concat().repeat(repeats);
                check(table.take(0, &picks), &rows);
                let ones =
                    Tensor::ones([5 * repeats, 4], dtype).unwrap().to_device(device).unwrap();
                let sums = [[1.0; 4], [2.0 + repeats as f64; 4]].concat();
                check(table.index_add(0, &picks, &ones), &sums);
                check(table.scatter_add(0, &picks.unsqueeze(1).unwrap(), &ones), &sums);
            }
            let picks = Tensor::from_vec(vec![-1i64, 0], [2]).unwrap().to_device(device).unwrap();
            check(table.slice(0, ..0).unwrap().take(0, &picks), &[missing; 8]);
            assert_eq!(values(&table)[0], 1.0);
        }
    });
}
