//! Lengths, targets and indices of every integer dtype.

use dioid_struct::DType::{Bool, F32, I8, I16, I32, I64, U8, U16};
use dioid_struct::{
    Alignment, BinaryTree, Ctc, DType, DependencyTree, Distribution, ErrorKind, LinearChain,
    Result, SemiMarkov,
};
use testkit::{Rng, bits, tensor};

/// One of each model, whose rows are full, so that their indices need no -1.
fn models(dtype: DType) -> Result<Vec<Box<dyn Distribution>>> {
    let scores = |shape: &[usize]| Rng::new(1).normal(shape, 1.0, F32);
    let (lengths, targets) = (tensor(&[3.0; 2], &[2], dtype), tensor(&[1.0, 2.0], &[2, 1], dtype));
    let (transitions, ones) = (scores(&[3, 3]), tensor(&[1.0; 2], &[2], dtype));
    Ok(vec![
        Box::new(LinearChain::new(&scores(&[2, 3, 3]), &transitions)?.lengths(&lengths)?),
        Box::new(SemiMarkov::new(&scores(&[2, 3, 1, 3]), &transitions)?.lengths(&lengths)?),
        Box::new(BinaryTree::new(&scores(&[2, 3, 3, 2]))?.lengths(&lengths)?),
        Box::new(DependencyTree::new(&scores(&[2, 3, 3]))?.lengths(&lengths)?),
        Box::new(Ctc::new(&scores(&[3, 2, 3]), &targets, &lengths, &ones)?),
        Box::new(
            Alignment::new(&scores(&[2, 3, 3]), &scores(&[]), &scores(&[]))?
                .band(0)
                .lengths_a(&lengths)?
                .lengths_b(&lengths)?,
        ),
    ])
}

#[test]
fn every_integer_dtype_gives_the_results_of_i64() -> Result<()> {
    for dtype in [I32, I16, U16, I8, U8] {
        for (got, want) in models(dtype)?.iter().zip(models(I64)?) {
            let indices = want.best()?.indices;
            assert_eq!(bits(&got.best()?.indices), bits(&indices));
            let narrow = indices.to_dtype(dtype)?;
            assert_eq!(bits(&got.log_prob(&narrow)?), bits(&want.log_prob(&indices)?));
            assert_eq!(bits(&got.indicator(&narrow)?), bits(&want.indicator(&indices)?));
        }
    }
    Ok(())
}

#[test]
fn other_dtypes_are_refused() {
    for dtype in [F32, Bool] {
        assert_eq!(models(dtype).err().map(|error| error.kind()), Some(ErrorKind::DType));
    }
}
