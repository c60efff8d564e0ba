//! What a training step of each structured model costs on the simulator. Each bound is a little above that.

use dioid::Device;

use crate::resources::{counted, simulated};
use crate::sharing::Step;

/// Asserts that a step does not wait, its launches, and bounds on the bytes that it moves and on its instructions.
#[track_caller]
fn costs(step: &Step, device: &Device, launches: u64, most: [u64; 2]) {
    let inputs = step.inputs(1, device);
    let used = counted(|| step.gradients(&inputs));
    assert_eq!((used.launches, used.waits, used.downloads), (launches, 0, 0));
    assert!(used.accessed_bytes <= most[0] && used.instructions <= most[1], "{used:?}");
}

#[test]
fn no_step_waits() {
    simulated(|device| {
        costs(&Step::crf(17), device, 32, [470_000, 78_000]);
        costs(&Step::crf(64), device, 32, [5_400_000, 400_000]);
        costs(&Step::ctc(), device, 28, [310_000, 72_000]);
        costs(&Step::transducer(), device, 38, [2_600_000, 730_000]);
    });
}
