//! What kernels cost on the simulator: launches, waits, memory accesses and instructions.
//!
//! Each bound is a little above what the kernel takes. An instruction is a warp's, and an access a thread's.

use cuda_sim::Counts;
use dioid::DType::{self, BF16, F16, F32, I64};
use dioid::conv::{Conv2d, ConvTranspose2d};
use dioid::optim::{AdamW, Sgd, clip_by_norm, clip_by_norm_queued};
use dioid::rnn::{Cell, Init, LayerOptions};
use dioid::semiring::{Semiring, matmul};
use dioid::{Device, Key, Result, Tensor, Tree, vjp_detached};
use testkit::Rng;

use crate::resources::{counted, simulated};

fn normal(device: &Device, shape: &[usize], dtype: DType) -> Tensor {
    Rng::new(shape.len() as u64).normal(shape, 1.0, dtype).to_device(device).unwrap()
}

/// The counts of the backward pass alone.
fn backward<T: Tree>(inputs: &T, f: impl Fn(&T) -> Result<Tensor>) -> Counts {
    let inputs = inputs.tracked();
    let y = f(&inputs).unwrap();
    let g = normal(y.device(), y.shape(), y.dtype());
    counted(|| vjp_detached(&y, &g, &inputs))
}

/// Asserts that nothing waited, the launches, and bounds on the accesses, their bytes and the instructions.
#[track_caller]
fn costs(what: &str, used: Counts, launches: u64, most: [u64; 3]) {
    assert_eq!((used.launches, used.downloads, used.uploads), (launches, 0, 0), "{what}");
    let found = [used.accesses, used.accessed_bytes, used.instructions];
    assert!(found.iter().zip(most).all(|(found, most)| *found <= most), "{what}: {found:?}");
}

#[test]
fn adding_at_indices_sorts_them_and_shares_long_segments() {
    simulated(|device| {
        for (what, shape, count, launches, most, serial) in [
            ("embedding", [512, 32], 2048, 6, [120_000, 1_200_000, 350_000], 7_200),
            ("spread", [4096, 1], 4096, 6, [190_000, 1_500_000, 330_000], 7_400),
            ("one bin", [1, 1], 4096, 6, [120_000, 880_000, 260_000], 14_000),
        ] {
            let indices = Rng::new(1).integers(&[count], 0..shape[0] as i64, I64);
            let indices = indices.to_device(device).unwrap();
            let used = backward(&normal(device, &shape, F32), |table| table.take(0, &indices));
            costs(what, used, launches, most);
            assert!(used.serial_instructions <= serial, "{what}: {used:?}");
        }
    });
}

#[test]
fn no_thread_takes_a_whole_permutation() {
    simulated(|device| {
        let used = counted(|| Key::new(1).to_device(device)?.permutation(4096));
        costs("permutation", used, 5, [270_000, 2_200_000, 540_000]);
        assert!(used.serial_instructions <= 11_000, "{used:?}");
    });
}

#[test]
fn a_step_is_one_launch_a_leaf() {
    simulated(|device| {
        for (what, dtype, most) in [
            ("AdamW f32", F32, [7_500, 120_000, 7_000]),
            ("AdamW bf16", BF16, [7_500, 94_000, 13_000]),
            ("Sgd f32", F32, [5_400, 86_000, 5_600]),
        ] {
            let p = normal(device, &[64, 64], dtype);
            let optimiser = match what {
                "Sgd f32" => Sgd::new().momentum(0.9).weight_decay(0.1).init(&p),
                _ => AdamW::new().init(&p),
            };
            let (mut optimiser, g) = (optimiser.unwrap(), p.neg().unwrap());
            // The first step also writes the moments' zeros.
            let p = optimiser.step(&p, &g).unwrap();
            costs(what, counted(|| optimiser.step(&p, &g)), 1, most);
        }
    });
}

#[test]
fn clipping_is_two_launches_a_leaf_and_waits_only_to_tell_the_norm() {
    simulated(|device| {
        let leaves = vec![normal(device, &[64, 64], F32); 4];
        costs(
            "clipping",
            counted(|| clip_by_norm_queued(&leaves, 1.0)),
            2 * 4 + 1,
            [18_000, 240_000, 24_000],
        );
        let used = counted(|| clip_by_norm(&leaves, 1.0));
        assert_eq!((used.launches, used.downloads, used.downloaded_bytes), (2 * 4 + 1, 1, 8));
    });
}

#[test]
fn depthwise_convolution_forms_no_matrix() {
    simulated(|device| {
        let inputs = [&[8, 4, 16, 16][..], &[4, 1, 4, 4]].map(|shape| normal(device, shape, F32));
        let up = |[x, w]: &[Tensor; 2]| {
            ConvTranspose2d::new().stride(2).padding(1).groups(4).apply(x, w)
        };
        let down = |[x, w]: &[Tensor; 2]| Conv2d::new().padding(1).groups(4).apply(x, w);
        costs("transposed", counted(|| up(&inputs)), 1, [180_000, 720_000, 120_000]);
        costs("ordinary", counted(|| down(&inputs)), 1, [140_000, 540_000, 62_000]);
        let used = backward(&inputs, up);
        costs("conv gradients", used, 4, [300_000, 1_200_000, 160_000]);
        assert!(used.products == 0 && used.peak_bytes < 2 * 4 * inputs[0].len() as u64, "{used:?}");
    });
}

#[test]
fn a_tropical_product_loads_one_kernel_and_its_gradient_reads_each_winner_once() {
    simulated(|device| {
        let pair = [(); 2].map(|()| normal(device, &[64, 64], F32));
        let product = |[a, b]: &[Tensor; 2]| matmul(a, b, &Semiring::MAX_PLUS);
        let first = counted(|| product(&pair));
        costs("max-plus", first, 1, [6_400, 52_000, 29_000]);
        assert!(first.modules == 1 && first.ptx_bytes <= 37_000, "{first:?}");
        assert_eq!(counted(|| product(&pair)).ptx_bytes, 0);
        costs("max-plus gradient", backward(&pair, product), 4, [25_000, 97_000, 55_000]);
    });
}

#[test]
fn a_softmax_and_its_gradient_read_their_inputs_once() {
    simulated(|device| {
        let x = normal(device, &[16, 1024], F32);
        costs("softmax", counted(|| x.softmax(1)), 1, [8_600, 140_000, 53_000]);
        costs("softmax gradient", backward(&x, |x| x.softmax(1)), 1, [13_000, 210_000, 22_000]);
        costs(
            "log_softmax gradient",
            backward(&x, |x| x.log_softmax(1)),
            1,
            [13_000, 210_000, 61_000],
        );
    });
}

#[test]
fn aligned_elements_move_in_fours() {
    simulated(|device| {
        let [x, row] = [&[16, 1024][..], &[1024]].map(|shape| normal(device, shape, F32));
        costs("add", counted(|| &x + &x), 1, [13_000, 210_000, 21_000]);
        costs("bias", counted(|| &x + &row), 1, [13_000, 210_000, 26_000]);
        costs("cast", counted(|| x.to_dtype(BF16)), 1, [8_600, 110_000, 24_000]);
        costs("copy", counted(|| x.slice(1, 512..)?.contiguous()), 1, [4_300, 69_000, 12_000]);
        costs("sum", counted(|| x.sum(1)), 1, [4_300, 69_000, 9_800]);
        costs("max", counted(|| x.max(1)), 1, [4_300, 69_000, 24_000]);
    });
}

#[test]
fn sixteen_bit_layers_have_sixteen_bit_products() {
    simulated(|device| {
        for (cell, dtype) in [(Cell::LSTM, BF16), (Cell::GRU, F16), (Cell::GRU_RESET_BEFORE, BF16)]
        {
            let layer = Init::keras().layer(&Key::new(0), cell, 8, 8).unwrap();
            let layer = layer.map_leaves(|w| w.to_dtype(dtype)?.to_device(device)).unwrap();
            let inputs = (normal(device, &[4, 6, 8], dtype), layer);
            let run = |(x, layer): &(Tensor, dioid::rnn::Layer)| {
                Ok(layer.apply(x, &LayerOptions::new())?.outputs)
            };
            for used in [counted(|| run(&inputs)), backward(&inputs, run)] {
                assert!(used.products > 6 && used.narrow_products == used.products, "{used:?}");
            }
        }
    });
}
