//! Sizes that only hardware can run: more than 2³¹ elements, and millions of indices. They need 12 GiB of
//! device memory, and do nothing unless `DIOID_TEST_DEVICE` names a GPU.

use dioid::DType::{BF16, F32, I64, U8};
use dioid::{Device, Key, Result, Tensor, Tree};
use testkit::{Rng, assert_close, bits, values};

use crate::each_device;

fn on_hardware(body: impl Fn(&Device) -> Result<()>) {
    if std::env::var("DIOID_TEST_DEVICE").is_ok_and(|name| name != "cpu") {
        each_device(|device| {
            body(device).unwrap();
            device.release_memory().unwrap();
        });
    }
}

/// `ROWS` rows of 1024 are just over 2³¹ elements.
const ROWS: usize = (1 << 21) + 3;

/// Each row's number modulo 251, as `[ROWS, 1]`.
fn labels() -> Result<Tensor> {
    Tensor::from_vec((0..ROWS).map(|row| (row % 251) as u8).collect(), [ROWS, 1])
}

#[test]
fn elements_past_two_to_the_31_are_moved_reduced_and_picked() {
    on_hardware(|device| {
        let (labels, zeros) = (labels()?, Tensor::zeros([1024], U8)?.to_device(device)?);
        let x = (labels.to_device(device)? + zeros)?;
        assert_eq!(bits(&x.max(1)?), bits(&labels));
        assert_eq!(bits(&x.transpose(0, 1)?.contiguous()?.index(0, 1023)?), bits(&labels));

        let ends = Tensor::from_vec(vec![ROWS as i64 - 1, 1], [2])?.to_device(device)?;
        let expected = [((ROWS - 1) % 251) as f64, 1.0];
        assert_eq!(values(&x.take(0, &ends)?.min(1)?), expected);
        // The only 255 is the last element, and the slice is not aligned.
        let last = Tensor::full([1], 255u8)?.to_device(device)?;
        let line = Tensor::concat(&[x.reshape([x.len()])?.slice(0, 1..)?, last], 0)?;
        assert_eq!(line.argmax(0)?.item::<i64>()?, x.len() as i64 - 1);
        Ok(())
    });
}

#[test]
fn a_softmax_reaches_past_two_to_the_31() {
    on_hardware(|device| {
        let shifts = labels()?.to_dtype(BF16)?;
        let scores = Rng::new(1).integers(&[1024], 0..5, BF16);
        let x = (shifts.to_device(device)? + scores.to_device(device))?;
        let expected = (shifts.slice(0, ROWS - 2..)? + scores)?.log_softmax(1)?;
        assert_close(&x.log_softmax(1)?.slice(0, ROWS - 2..)?, &values(&expected), 1e-2);
        Ok(())
    });
}

#[test]
fn millions_of_indices_are_added_and_shuffled() {
    on_hardware(|device| {
        const COUNT: usize = 5_000_003;
        let mut rng = Rng::new(2);
        for len in [1, 3, 1_000_000] {
            // Every sum is below 2²⁴, and so exact.
            let inputs = [
                Tensor::zeros([len, 5], F32)?,
                rng.integers(&[COUNT], 0..len as i64, I64),
                rng.integers(&[COUNT, 5], 0..3, F32),
            ];
            let add = |[base, indices, terms]: &[Tensor; 3]| base.index_add(0, indices, terms);
            assert!(
                bits(&add(&inputs.to_device(device)?)?) == bits(&add(&inputs)?),
                "{len} places"
            );
        }
        let key = Key::new(3);
        assert!(
            bits(&key.to_device(device)?.permutation(COUNT)?) == bits(&key.permutation(COUNT)?)
        );
        Ok(())
    });
}
