//! What a training step of each structured model costs on the simulator.

use cuda_sim::Counts;
use dioid::DType::{F32, I64};
use dioid::structured::{Ctc, Distribution, Dtw, LinearChain, Reduction, Transducer};
use dioid::{Device, Result, Tensor, Tree, grad_detached};
use testkit::Rng;

use crate::resources::{counted, simulated};

type Loss<'a> = &'a dyn Fn(&[Tensor]) -> Result<Tensor>;

/// The counts of both passes through a loss of normal scores of these shapes.
fn step(device: &Device, shapes: &[&[usize]], loss: Loss<'_>) -> Counts {
    let mut rng = Rng::new(1);
    let scores = Vec::from_iter(shapes.iter().map(|shape| rng.normal(shape, 1.0, F32)));
    let scores = scores.to_device(device).unwrap().tracked();
    let c = counted(|| grad_detached(&loss(&scores)?.sum_all()?, &scores));
    eprintln!("{shapes:?} launches {} instr {} serial {} bytes {} downloads {} ptx {} peak {}", c.launches, c.instructions, c.serial_instructions, c.accessed_bytes, c.downloads, c.ptx_bytes, c.peak_bytes);
    c
}

#[test]
fn measure() {
    simulated(|device| {
        let integers = |shape: &[usize], range| Rng::new(2).integers(shape, range, I64).to_device(device).unwrap();
        for tags in [17, 64] {
            let (gold, lengths) = (integers(&[2, 32], 0..tags as i64), integers(&[2], 32..33));
            step(device, &[&[2, 32, tags], &[tags, tags], &[tags], &[tags]], &|x| {
                LinearChain::new(&x[0], &x[1])?.start(&x[2])?.end(&x[3])?.lengths(&lengths)?.log_prob(&gold)
            });
            step(device, &[&[2, 32, tags], &[tags, tags]], &|x| Ok(LinearChain::new(&x[0], &x[1])?.best()?.score));
        }
        let (targets, frames, lengths) = (integers(&[2, 12], 1..20), integers(&[2], 40..41), integers(&[2], 12..13));
        step(device, &[&[40, 2, 20]], &|x| Ctc::new(&x[0], &targets, &frames, &lengths)?.loss(Reduction::Mean));
        step(device, &[&[2, 40, 13, 20]], &|x| Transducer::from_logits(&x[0], &targets)?.input_lengths(&frames)?.target_lengths(&lengths)?.loss(Reduction::Mean));
        step(device, &[&[2, 40, 3], &[2, 30, 3]], &|x| Dtw::from_series(&x[0], &x[1], 1.0)?.log_partition());
    });
}
