//! Convolution, in both directions.

use dioid::conv::{Conv2d, ConvTranspose1d, ConvTranspose2d};
use dioid::{DType, grad};
use testkit::{FLOATS, Rng};

use crate::{agree, each_device};

#[test]
fn both_directions_with_any_options() {
    each_device(|device| {
        let mut rng = Rng::new(1);
        for case in 0..48 {
            let mut pair =
                |least: usize, count: usize| [least + rng.below(count), least + rng.below(count)];
            let (size, kernel, stride, dilation) = (pair(3, 4), pair(1, 3), pair(1, 3), pair(1, 2));
            let (begin, end, [groups, fine]) = (pair(0, 2), pair(0, 2), pair(1, 3));
            // Groups of few coarse channels take the direct route.
            let (batch, coarse, dtype) =
                ([3, 1, 0, 7, 2][case % 5], [1, 5, 4][case % 3], FLOATS[case % 4]);
            let shapes = [
                &[batch, groups * coarse, size[0], size[1]][..],
                &[groups * coarse, fine, kernel[0], kernel[1]],
                &[groups * fine],
            ];
            let inputs = shapes.map(|shape| (rng.integers(shape, -2..3, dtype) * 0.25).unwrap());
            let up = ConvTranspose2d::new()
                .stride(stride)
                .dilation(dilation)
                .asymmetric_padding(begin, end)
                .groups(groups);
            let down = Conv2d::new()
                .stride(stride)
                .dilation(dilation)
                .asymmetric_padding(begin, end)
                .groups(groups);
            agree(device, &format!("{up:?}"), &inputs, |x| {
                let y = up
                    .output_padding(stride.map(|stride| stride - 1))
                    .apply_with_bias(&x[0], &x[1], &x[2])?;
                let bias = x[1].index(3, 0)?.index(2, 0)?.index(1, 0)?;
                // Each gradient alone, too.
                let alone = (up.apply(&x[0].detach(), &x[1])? + up.apply(&x[0], &x[1].detach()))?;
                Ok(vec![down.apply_with_bias(&y.detach().tracked(), &x[1], &bias)?, y, alone])
            });
        }
    });
}

#[test]
fn few_channels_with_many_samples_taps_and_cells() {
    each_device(|device| {
        let mut rng = Rng::new(3);
        // A thread takes 8 samples, and a warp 4 by 4 taps over 256 cells.
        for (case, ([batch, height, width], kernel)) in
            [([9, 6, 5], [5, 4]), ([17, 1, 16], [1, 9]), ([8, 4, 8], [3, 3]), ([1, 17, 31], [2, 1])]
                .into_iter()
                .enumerate()
        {
            let shapes = [[batch, 2, height, width], [2, 1 + case % 2, kernel[0], kernel[1]]];
            let inputs = shapes.map(|shape| rng.normal(&shape, 0.25, FLOATS[case]));
            let up = ConvTranspose2d::new().stride([1, 2]).padding([0, 1]).groups(1 + case / 2);
            agree(device, "direct sums", &inputs, |x| Ok(vec![up.apply(&x[0], &x[1])?]));
        }
    });
}

#[test]
fn second_derivatives_and_huge_strides() {
    each_device(|device| {
        let inputs =
            [[2, 5, 4], [5, 2, 3]].map(|shape| Rng::new(2).normal(&shape, 0.5, DType::F64));
        agree(device, "second derivatives", &inputs, |x| {
            let y = ConvTranspose1d::new().stride(2).apply(&x[0], &x[1])?.tanh()?;
            let z = dioid::conv::Conv1d::new().stride(2).apply(&y, &x[1])?;
            grad(&z.square()?.sum_all()?, &x.to_vec())
        });
        agree(device, "a huge stride", &inputs, |x| {
            let cut = ConvTranspose1d::new().stride(1 << 40).asymmetric_padding(3 << 40, 0);
            Ok(vec![cut.apply(&x[0], &x[1])?])
        });
    });
}
