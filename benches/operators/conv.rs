//! Transposed convolution.

use criterion::Criterion;
use dioid::conv::ConvTranspose2d;
use dioid::{DType, Result};

use crate::{normal, time_on, time_passes};

/// The input's shape, and the output channels, the kernel, the stride, the padding and the groups.
const LAYERS: [(&str, [usize; 4], [usize; 5]); 8] = [
    ("latent", [32, 100, 1, 1], [512, 4, 1, 0, 1]),
    ("dcgan", [16, 256, 8, 8], [128, 4, 2, 1, 1]),
    ("to rgb", [16, 64, 32, 32], [3, 4, 2, 1, 1]),
    ("unet", [1, 128, 128, 128], [64, 2, 2, 0, 1]),
    ("odd", [3, 67, 13, 19], [45, 3, 2, 0, 1]),
    ("stride 1", [2, 64, 56, 56], [64, 3, 1, 1, 1]),
    ("grouped", [4, 128, 32, 32], [128, 4, 2, 1, 8]),
    ("depthwise", [4, 64, 64, 64], [64, 4, 2, 1, 64]),
];

pub fn run(criterion: &mut Criterion) -> Result<()> {
    let mut group = criterion.benchmark_group("conv");
    for (name, shape, [outputs, kernel, stride, padding, groups]) in LAYERS {
        let options = ConvTranspose2d::new().stride(stride).padding(padding).groups(groups);
        let (x, bias) = (normal(1, &shape)?, normal(3, &[outputs])?);
        let weight = normal(2, &[shape[1], outputs / groups, kernel, kernel])?;
        let terms = x.len() / shape[1] * weight.len();
        time_passes(&mut group, name, terms, &[&x, &weight, &bias], |t| {
            options.apply_with_bias(&t[0], &t[1], &t[2])
        })?;

        let last = x.permute([0, 2, 3, 1])?.contiguous()?.permute([0, 3, 1, 2])?;
        let forms =
            [("", x.clone()), (", channels last", last), (", f16", x.to_dtype(DType::F16)?)];
        for (form, x) in forms {
            let layer = options.layer(weight.to_dtype(x.dtype())?, None)?.prepare()?;
            time_on(1, &mut group, &format!("{name} prepared{form}"), terms, || layer.apply(&x));
        }
    }
    group.finish();
    Ok(())
}
