//! What the products allocate.

use dioid_banded::{Banded, DType, Semiring, Tensor, dense_matmul, matmul, vjp};
use testkit::{CountingAllocator, Rng};

const SEMIRINGS: [Semiring; 4] =
    [Semiring::REAL, Semiring::LOG, Semiring::MAX_PLUS, Semiring::MIN_PLUS];

fn bytes(tensors: &[&Tensor]) -> usize {
    tensors.iter().map(|x| x.len() * x.dtype().size()).sum()
}

#[test]
fn a_million_rows_need_little_beyond_operands_result_and_gradients() {
    let tile = Rng::new(1).normal(&[1000, 9], 3.0, DType::F32);
    let data = tile.broadcast_to([1000, 1000, 9]).unwrap().reshape([1_000_000, 9]).unwrap();
    let [a, b] = [(); 2].map(|()| Banded::new(data.tracked(), 4, 4).unwrap());
    let g = Tensor::ones([1_000_000, 17], DType::F32).unwrap().contiguous().unwrap();
    for semiring in &SEMIRINGS {
        let (made, usage) = CountingAllocator::measure(|| {
            let y = matmul(&a, &b, semiring).unwrap();
            let [da, db] = vjp(y.data(), &g, &[a.clone(), b.clone()]).unwrap();
            bytes(&[y.data(), da.data(), db.data()])
        });
        let operands = bytes(&[a.data(), b.data()]);
        assert!(
            usage.peak + operands + bytes(&[&g]) <= 3 * (operands + made),
            "{semiring}: {usage:?}"
        );
        assert!(usage.peak <= made + (1 << 20), "{semiring}: {usage:?}");
    }
}

#[test]
fn nothing_is_copied_once_for_each_broadcast() {
    let mut rng = Rng::new(2);
    for dtype in [DType::F32, DType::BF16] {
        let m = Banded::new(rng.normal(&[500, 41], 1.0, dtype).tracked(), 20, 20).unwrap();
        let x = rng.normal(&[200, 1, 500], 1.0, dtype).tracked();
        for semiring in &SEMIRINGS {
            let (made, usage) = CountingAllocator::measure(|| {
                let y = dense_matmul(&x, &m, semiring).unwrap();
                let (dx, dm) = vjp(&y, &x.detach(), &(x.clone(), m.clone())).unwrap();
                bytes(&[&y, &dx, dm.data()])
            });
            assert!(usage.peak <= made + (1 << 20), "{semiring}, {dtype}: {usage:?}");
        }
    }
}
