//! NumPy's files.

use std::fs;

use dioid_tensor::DType::{BF16, Bool, F16, F32, F64, I16};
use dioid_tensor::{ErrorKind, Result, Tensor};
use tempfile::NamedTempFile;
use testkit::{DTYPES, Rng, assert_error, bits, fuzz, values, views};

macro_rules! fixture {
    ($name:literal) => {
        include_bytes!(concat!("../fixtures/", $name, ".npy"))
    };
}

const FROM_NUMPY: [&[u8]; 5] = [
    fixture!("rows"),
    fixture!("big_columns"),
    fixture!("big_half"),
    fixture!("version_2"),
    fixture!("mask"),
];

fn load(bytes: &[u8]) -> Result<Tensor> {
    let file = NamedTempFile::new().unwrap();
    fs::write(&file, bytes).unwrap();
    Tensor::load_npy(&file)
}

fn with_header(header: &str, data: &[u8]) -> Vec<u8> {
    [b"\x93NUMPY\x01\x00", &(header.len() as u16).to_le_bytes()[..], header.as_bytes(), data]
        .concat()
}

#[test]
fn numpys_files_load_in_either_order_and_either_byte_order() {
    for (bytes, dtype) in FROM_NUMPY.into_iter().zip([F32, F64, F16, I16, Bool]) {
        let (x, due) = (load(bytes).unwrap(), Tensor::arange(24).unwrap().to_dtype(dtype).unwrap());
        assert_eq!((x.shape(), x.dtype(), values(&x)), (&[2, 3, 4][..], dtype, values(&due)));
    }
}

#[test]
fn every_view_and_dtype_comes_back_as_it_was_saved() {
    let file = NamedTempFile::new().unwrap().into_temp_path();
    for dtype in DTYPES.into_iter().filter(|&dtype| dtype != BF16) {
        for shape in [&[3, 2][..], &[], &[0, 4]] {
            let x = Rng::new(1).normal(shape, 50.0, dtype);
            views(&x).last().unwrap().save_npy(&file).unwrap();
            let back = Tensor::load_npy(&file).unwrap();
            assert_eq!((back.shape(), back.dtype(), bits(&back)), (shape, dtype, bits(&x)));
        }
    }
    let before = fs::read(&file).unwrap();
    assert_error(Tensor::zeros([1], BF16).unwrap().save_npy(&file), &["save_npy", "bf16"]);
    assert_error(Tensor::stand_in([1], F32).unwrap().save_npy(&file), &["stand-in"]);
    assert_eq!(fs::read(&file).unwrap(), before);
    assert_eq!(Tensor::load_npy(file.join("none")).unwrap_err().kind(), ErrorKind::File);
}

#[test]
fn what_cannot_be_read_is_named() {
    let header = |descr: &str, shape: &str| {
        format!("{{'descr': {descr}, 'fortran_order': False, 'shape': {shape}, }}")
    };
    let nested = format!("{}1{}", "(".repeat(200), ")".repeat(200));
    let cases = [
        (b"PK\x03\x04".to_vec(), ".npz"),
        (b"1,2,3".to_vec(), "not a .npy file"),
        (b"\x93NUMPY\x02\x00\xff\xff\xff\xff{}".to_vec(), "claims 4294967295 bytes"),
        (FROM_NUMPY[0][..200].to_vec(), "72 bytes of data"),
        ([FROM_NUMPY[0], &[0]].concat(), "needs 96"),
        (with_header(&header("'<u4'", "(1,)"), &[0; 4]), "\"<u4\" is not supported"),
        (with_header(&header("'|O'", "(1,)"), b"a pickle"), "\"|O\" is not supported"),
        (with_header(&header("[('a', '<f4')]", "(1,)"), &[0; 4]), "records"),
        (with_header(&header("'|b1'", "(1,)"), &[2]), "bool"),
        (with_header(&header("'<f4'", "(4294967296, 4294967296)"), &[]), "too large"),
        (with_header(&header("'<f4'", "(-1,)"), &[]), "negative"),
        (with_header(&header("'<f4'", &nested), &[]), "damaged"),
    ];
    for (bytes, cause) in cases {
        assert_error(load(&bytes), &["load_npy", cause]);
    }
}

#[test]
fn damaged_files_are_values_or_errors() {
    fuzz(&FROM_NUMPY, |bytes| load(bytes).is_ok());
}
