//! Table files.

use std::io::{self, Read};

use dioid_approx::{ErrorKind, Multiplier, Table8};
use testkit::{Rng, assert_error, fuzz, values};

#[test]
fn tfapprox_files_are_little_endian_rows_of_the_activation() {
    let mut rng = Rng::new(1);
    let file: Vec<_> = (0..1 << 17).map(|_| rng.word() as u8).collect();
    let table = Table8::read_tfapprox(&file[..]).unwrap();
    let at = 256 * 200 + 3;
    let entry = u16::from_le_bytes([file[2 * at], file[2 * at + 1]]);
    assert_eq!(values(&table.to_tensor().unwrap())[at], f64::from(entry));
    assert_eq!(values(&table.to_signed().to_tensor().unwrap())[at], f64::from(entry as i16));
    for table in [table.to_signed(), table] {
        let mut written = Vec::new();
        table.write_tfapprox(&mut written).unwrap();
        assert!(written == file);
    }
}

#[test]
fn approxtrain_files_come_back_whole_at_every_width() {
    let mut rng = Rng::new(2);
    for m in 1..=7 {
        let side = 1usize << m;
        let file: Vec<_> =
            (0..side * side).map(|_| rng.word() as u8 & (128 | (side - 1) as u8)).collect();
        let multiplier = Multiplier::read_approxtrain(&file[..]).unwrap();
        assert_eq!(multiplier.frac_bits(), Some(m + 1));
        let entry =
            |&byte: &u8| (1.0 + f64::from(byte % 128) / side as f64) * f64::from(1 + byte / 128);
        assert!(values(&multiplier.to_table().unwrap()).into_iter().eq(file.iter().map(entry)));
        let mut written = Vec::new();
        multiplier.write_approxtrain(&mut written).unwrap();
        assert_eq!(written, file);
    }
}

#[test]
fn damaged_files_are_refused() {
    for len in [0, 1000, (1 << 17) - 1, (1 << 17) + 2] {
        let error =
            assert_error(Table8::read_tfapprox(&vec![0; len][..]), &[&format!(" {len} bytes")]);
        assert_eq!(error.kind(), ErrorKind::File);
    }
    for len in [0, 1, 8, 65536] {
        assert_error(Multiplier::read_approxtrain(&vec![0; len][..]), &[&format!(" {len} bytes")]);
    }
    assert_error(Multiplier::read_approxtrain(&[0, 1, 130, 0][..]), &["byte 2 is 130", "below 2"]);
    assert_error(Table8::read_tfapprox(io::repeat(0)), &["over"]);

    struct Broken;
    impl Read for Broken {
        fn read(&mut self, _: &mut [u8]) -> io::Result<usize> {
            Err(io::Error::other("the disk is gone"))
        }
    }
    assert_error(Multiplier::read_approxtrain(Broken), &["the disk is gone"]);
    assert_error(Table8::unsigned(|_, _| 0).write_tfapprox(&mut [0; 9][..]), &["cannot write"]);
}

#[test]
fn no_damage_makes_a_reader_panic() {
    fuzz(&[vec![7; 1 << 17]], |bytes| Table8::read_tfapprox(bytes).is_ok());
    let tables = [vec![0, 1, 1, 128], vec![131; 16], vec![5; 64]];
    fuzz(&tables, |bytes| {
        Multiplier::read_approxtrain(bytes).and_then(|own| own.to_table()).is_ok()
    });
}

#[test]
fn what_approxtrain_cannot_hold_is_not_written() {
    let cases = [
        (Multiplier::chopped(2), "table[1, 1] is 2.25"),
        (Multiplier::from_fn(3, |_, _| 0.5), "table[0, 0] is 0.5"),
        (Multiplier::from_fn(8, |_, _| 4.0), "table[0, 0] is 4"),
        (Multiplier::mitchell(9), "frac_bits is 9"),
        (Multiplier::mitchell(1), "frac_bits is 1"),
    ];
    for (multiplier, cause) in cases {
        let mut written = Vec::new();
        assert_error(multiplier.unwrap().write_approxtrain(&mut written), &[cause]);
        assert!(written.is_empty());
    }
}
