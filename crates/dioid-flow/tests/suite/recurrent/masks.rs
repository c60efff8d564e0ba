//! The mask utilities, on every small mask.

use dioid_flow::{DType, StepMask, Tensor};
use testkit::{DTYPES, assert_error, tensor};

#[test]
fn every_mask_of_two_rows_and_three_steps() {
    for code in 0..64usize {
        let rows = [code & 7, code >> 3];
        let bits: Vec<_> = (0..6).map(|bit| (code >> bit & 1) as f64 * 3.0).collect();
        let (mask, time_major) =
            (tensor(&bits, &[2, 3], DTYPES[code % DTYPES.len()]), code % 3 == 0);
        let mask = mask.transpose(0, isize::from(time_major)).unwrap();
        let mask = StepMask::new(&mask).unwrap().time_major(time_major);

        let lengths = rows.map(|row| i64::from(row.count_ones()));
        let padded = rows.map(|row| (row + 1).is_power_of_two());
        assert_eq!(mask.lengths().unwrap().to_vec::<i64>().unwrap(), lengths);
        assert_eq!(mask.right_padded().unwrap().item::<bool>().unwrap(), padded == [true; 2]);
        assert_eq!(mask.has_fully_masked().unwrap().item::<bool>().unwrap(), rows.contains(&0));
        match (0..2).find(|&row| rows[row] == 0 || !padded[row]) {
            None => assert_eq!(mask.packed_lengths().unwrap().to_vec::<i64>().unwrap(), lengths),
            Some(row) => {
                let error = assert_error(mask.packed_lengths(), &["mask", &format!("row {row}")]);
                assert_eq!(error.index(), Some(row));
            }
        }
    }
}

#[test]
fn empty_masks_stand_ins_and_other_ranks() {
    let zeros =
        |shape: [usize; 2]| StepMask::new(&Tensor::zeros(shape, DType::Bool).unwrap()).unwrap();
    for (shape, has_fully_masked) in [([0, 3], false), ([1 << 60, 0], true)] {
        assert!(zeros(shape).right_padded().unwrap().item::<bool>().unwrap());
        assert_eq!(
            zeros(shape).has_fully_masked().unwrap().item::<bool>().unwrap(),
            has_fully_masked
        );
    }
    assert_eq!(zeros([0, 3]).packed_lengths().unwrap().shape(), [0]);
    assert_error(zeros([2, 0]).packed_lengths(), &["row 0", "no live step"]);

    let stand_in = StepMask::new(&Tensor::stand_in([4, 1 << 40], DType::F32).unwrap()).unwrap();
    assert!(
        stand_in
            .packed_lengths()
            .is_ok_and(|lengths| lengths.is_stand_in() && lengths.shape() == [4])
    );
    assert_error(
        StepMask::new(&Tensor::zeros([2, 3, 1], DType::Bool).unwrap()),
        &["mask", "rank 3"],
    );
}
