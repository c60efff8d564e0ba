//! What a convolution allocates.

use dioid_conv::{ConvTranspose2d, DType, Key, Tensor, Tree, vjp};
use testkit::{CountingAllocator, Rng};

/// The most bytes that both passes hold, beyond the output and the gradients.
fn scratch(batch: usize, [channels, size, groups]: [usize; 3], dtype: DType, last: bool) -> usize {
    let images = |size| {
        let sample = Rng::new(1).normal(&[channels, size, size], 1.0, dtype);
        let all = sample.broadcast_to([batch, channels, size, size]).unwrap();
        let order = if last { [[0, 2, 3, 1], [0, 3, 1, 2]] } else { [[0, 1, 2, 3]; 2] };
        all.permute(order[0]).unwrap().contiguous().unwrap().permute(order[1]).unwrap()
    };
    let options = ConvTranspose2d::new().stride(2).padding(1).groups(groups);
    let layer = options.init(&Key::new(0), channels, channels, 4, dtype).unwrap();
    let (targets, g) = ((images(size), layer).tracked(), images(2 * size));
    let (made, usage) = CountingAllocator::measure(|| {
        let y = targets.1.apply(&targets.0).unwrap();
        let gradients = vjp(&y, &g, &targets).unwrap();
        (y, gradients).leaves().iter().map(|x| x.len() * dtype.size()).sum::<usize>()
    });
    usage.peak - made
}

#[test]
fn scratch_does_not_grow_with_the_batch() {
    // Each smaller batch already fills several tiles, and the packed blocks of the largest cache.
    for (shape, few) in [([16, 32, 1], 16), ([32, 32, 32], 16), ([96, 2, 1], 1536)] {
        for (dtype, last) in [(DType::F32, false), (DType::F32, true), (DType::BF16, false)] {
            let [small, large] = [few, 4 * few].map(|batch| scratch(batch, shape, dtype, last));
            assert!(
                large <= small + 1024 && small < 4 << 20,
                "{shape:?}, {dtype}: {small}, {large}"
            );
        }
    }
}

#[test]
fn a_prepared_layer_packs_its_weight_once() {
    let options = ConvTranspose2d::new().stride(2).padding(1);
    let layer = options.init(&Key::new(0), 256, 256, 4, DType::F16).unwrap();
    for size in [1, 16] {
        let x = Tensor::ones([256, size, size], DType::F16).unwrap();
        let prepared = layer.prepare().unwrap();
        let [first, second] =
            [(); 2].map(|()| CountingAllocator::measure(|| prepared.apply(&x)).1.total);
        assert!(first >= second + 4 * layer.weight().len(), "{first}, {second}");
    }
}
