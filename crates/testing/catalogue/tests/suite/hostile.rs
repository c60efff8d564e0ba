//! Every operator on hostile arguments: each call gives a value or an error that names its operation.
//!
//! A huge size is beyond 2⁴⁴, so a call with one is invalid, or its result is empty or cannot be allocated.
//! `DIOID_ROUNDS` multiplies the cases, and `--nocapture` shows each before it runs, in case it aborts.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::mpsc::{RecvTimeoutError, channel};
use std::time::Duration;

use catalogue::{Arguments, Kind, Operator, Sizes};
use dioid::{DType, Device, ErrorKind, Result, Tensor};
use testkit::{DTYPES, FLOATS, Rng, rounds, views};

const HUGE: [usize; 6] =
    [1 << 45, 1 << 56, 1 << 62, isize::MAX as usize, usize::MAX - 1, usize::MAX];

/// A call that takes this long is taken to hang.
const PATIENCE: Duration = Duration::from_secs(120);

struct Hostile<'a> {
    rng: Rng,
    sizes: Sizes,
    dtype: DType,
    /// Most tensors are on the first.
    devices: &'a [Device],
    /// One in so many things is made invalid.
    odds: usize,
    /// The first tensor is a sequence that leaves a small result, so any length of it is valid.
    is_fold: bool,
    drawn: Vec<Tensor>,
}

impl<'a> Hostile<'a> {
    fn new(operator: &Operator, seed: u64, devices: &'a [Device]) -> Self {
        let (mut rng, mut sizes) = (Rng::new(seed), Sizes::new(""));
        let (odds, dtype) = (
            [3, 10, 1000][rng.below(3)],
            if rng.below(6) == 0 { DTYPES[rng.below(11)] } else { FLOATS[rng.below(4)] },
        );
        let huge_odds = [4, 10, 1000][rng.below(3)];
        for size in sizes.0.values_mut() {
            *size = if rng.below(huge_odds) == 0 {
                HUGE[rng.below(3)]
            } else {
                [0, 1, 9, *size, *size, *size][rng.below(6)]
            };
        }
        // A huge number of empty steps is valid, and takes its time.
        if sizes.0[&'t'] >= HUGE[0] {
            sizes.0.values_mut().for_each(|size| *size = 1.max(*size));
        }
        Self {
            rng,
            sizes,
            dtype,
            devices,
            odds,
            is_fold: operator.name == "chain",
            drawn: Vec::new(),
        }
    }

    fn corrupts(&mut self) -> bool {
        self.rng.below(self.odds) == 0
    }

    fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.rng.below(choices.len())]
    }

    /// Some special values among the others.
    fn sprinkled(&mut self, x: &Tensor) -> Tensor {
        let floats = [f64::NAN, f64::INFINITY, f64::NEG_INFINITY, 0.0, -1e30, 3e38, 1e-40];
        let specials =
            if x.dtype().is_float() { &floats[..] } else { &[-1.0, 0.0, 1.0, 7.0, 1e19, -1e19] };
        let (some, share) =
            ([self.pick(specials), self.pick(specials)], self.pick(&[0.1, 0.5, 1.0]));
        self.rng.sprinkle(x, &some, share)
    }
}

impl Arguments for Hostile<'_> {
    fn sizes(&self) -> &Sizes {
        &self.sizes
    }

    fn draw(&mut self, shape: &[usize], kind: Kind) -> Result<Tensor> {
        let (mut shape, axis) = (shape.to_vec(), self.rng.below(shape.len().max(1)));
        match (self.corrupts(), self.rng.below(4)) {
            (false, _) => {}
            (true, 0) => shape.insert(axis, self.pick(&[0, 1, 2])),
            (true, 1) => shape.truncate(axis),
            (true, _) if shape.is_empty() => {}
            // As above, it may count empty steps.
            (true, _) if shape.contains(&0) && shape[axis] == self.sizes.0[&'t'] => shape[axis] = 7,
            (true, _) => shape[axis] = self.pick(&[0, 1, 7, HUGE[1]]),
        }
        let is_huge = |size: usize| size > 1 << 20;
        if self.is_fold && self.drawn.is_empty() && !shape.is_empty() {
            shape[0] = shape[0].min(9);
        }
        let stored: Vec<_> =
            shape.iter().map(|&size| if is_huge(size) { 1 } else { size }).collect();
        let mut x = kind.draw(self.rng.word(), &stored, self.dtype)?;
        if self.corrupts() {
            x = x.to_dtype(self.pick(&DTYPES))?;
        }
        if self.rng.below(3) == 0 && (x.dtype().is_float() || self.odds < 1000) {
            x = self.sprinkled(&x);
        }
        let mut layouts = views(&x);
        x = layouts.swap_remove(self.rng.below(layouts.len()));
        let device = if self.corrupts() { self.rng.below(self.devices.len()) } else { 0 };
        x = x.to_device(&self.devices[device])?.broadcast_to(shape)?;
        if self.corrupts()
            && self.rng.below(4) == 0
            && !self.sizes.0.values().any(|&size| is_huge(size))
            && !is_huge(x.len())
        {
            x = x.to_stand_in();
        }
        eprintln!(
            "  {}{:?} on {}, a stand-in: {}",
            x.dtype(),
            x.shape(),
            x.device(),
            x.is_stand_in()
        );
        self.drawn.push(if self.rng.below(5) > 0 { x.tracked() } else { x });
        Ok(self.drawn[self.drawn.len() - 1].clone())
    }

    fn drawn(&self) -> &[Tensor] {
        &self.drawn
    }

    fn count(&mut self, valid: usize) -> usize {
        let huge = self.pick(&HUGE);
        let count = if self.corrupts() {
            self.pick(&[0, 1, valid.saturating_add(1), huge, huge])
        } else {
            valid
        };
        eprintln!("  count {count}");
        count
    }

    fn signed(&mut self, valid: isize) -> isize {
        let others = [0, -1, 2, -3, 64, 1 << 45, -(1 << 56), isize::MIN, isize::MAX];
        let signed = if self.corrupts() { self.pick(&others) } else { valid };
        eprintln!("  signed {signed}");
        signed
    }

    fn number(&mut self, valid: f64) -> f64 {
        let others = [0.0, -1.0, 1e300, 1e-300, f64::NAN, f64::INFINITY, f64::NEG_INFINITY];
        if self.corrupts() { self.pick(&others) } else { valid }
    }

    fn flag(&mut self) -> bool {
        self.pick(&[false, true])
    }

    fn indices(&mut self, valid: Tensor) -> Result<Tensor> {
        match self.rng.below(3) {
            0 if !valid.is_stand_in() && !valid.is_empty() => {
                self.sprinkled(&valid.to_device(&Device::CPU)?).to_device(valid.device())
            }
            1 => self.draw(valid.shape(), Kind::Between(-1, 3)),
            _ => Ok(valid),
        }
    }
}

/// What is wrong with a call, if anything. It counts in `values` if it gave one.
fn fault(operator: &Operator, seed: u64, devices: &[Device], values: &mut usize) -> Option<String> {
    let call = || {
        let results =
            operator.passes(&mut Hostile::new(operator, seed, devices), |y| Ok(y.detach()))?;
        // Whatever came out can be printed.
        Result::<_>::Ok(results.iter().map(|y| format!("{y:?}").len()).sum::<usize>())
    };
    match catch_unwind(AssertUnwindSafe(call)) {
        Ok(Ok(_)) => {
            *values += 1;
            None
        }
        Ok(Err(error)) => {
            let names_its_op =
                error.to_string().split_once(": ").is_some_and(|(op, _)| !op.contains(' '));
            (!names_its_op || error.kind() == ErrorKind::Op).then(|| format!("{error:?}"))
        }
        Err(_) => Some("a panic".to_owned()),
    }
}

fn drive(cases: u64, devices: &[Device]) {
    let (started, watched) = channel::<String>();
    let watchdog = std::thread::spawn(move || {
        let mut latest = String::new();
        loop {
            match watched.recv_timeout(PATIENCE) {
                Ok(case) => latest = case,
                Err(RecvTimeoutError::Disconnected) => return,
                Err(RecvTimeoutError::Timeout) => {
                    // The harness would swallow what is printed.
                    let _ = std::io::Write::write_all(
                        &mut std::io::stderr(),
                        format!("{latest} hangs\n").as_bytes(),
                    );
                    std::process::abort();
                }
            }
        }
    });
    let (mut faults, mut values, mut calls) = (Vec::new(), 0, 0);
    for operator in catalogue::all() {
        let first = operator
            .name
            .bytes()
            .fold(0u64, |hash, byte| hash.wrapping_mul(31).wrapping_add(byte.into()))
            << 20;
        for seed in (first..).take(rounds(cases as usize)) {
            let case = format!("{}, seed {seed}", operator.name);
            eprintln!("{case}");
            started.send(case.clone()).unwrap();
            faults.extend(
                fault(&operator, seed, devices, &mut values)
                    .map(|fault| format!("{case}: {fault}")),
            );
            calls += 1;
        }
    }
    drop(started);
    watchdog.join().unwrap();
    assert!(faults.is_empty(), "{}", faults.join("\n"));
    assert!((calls / 5..calls * 4 / 5).contains(&values), "{values} of {calls} calls gave values");
}

#[test]
fn on_the_cpu() {
    drive(150, &[Device::CPU]);
}

#[cfg(all(feature = "cuda", target_os = "linux"))]
#[test]
fn on_mixed_devices() {
    cuda_sim::Rig::FULL
        .test(|| drive(12, &[Device::cuda(0).unwrap(), Device::CPU, Device::cuda(1).unwrap()]));
}
