//! The gradient of a hidden Markov model's log-likelihood over a long sequence, under several memory
//! budgets.
//!
//! ```sh
//! cargo run --release --example long_sequence
//! cargo run --release --example long_sequence -- --steps 100000000 --budget 1000000
//! ```

use std::io::Write;
use std::process::ExitCode;
use std::time::Instant;

use anyhow::Result;
use bytesize::ByteSize;
use clap::Parser;
use clap::builder::RangedU64ValueParser;
use dioid::checkpoint::{Scan, Schedule, plan};
use dioid::{Axis, DType, Device, Key, Tensor, Tree, grad_detached, impl_tree};
use peak_alloc::PeakAlloc;

#[global_allocator]
static HEAP: PeakAlloc = PeakAlloc;

const SYMBOLS: usize = 4;

/// Times the gradient of an HMM over a random sequence, and reports the most memory that it held.
#[derive(Debug, Parser)]
#[command(name = "long_sequence")]
struct Arguments {
    /// The length of the sequence
    #[arg(long, default_value_t = 1_000_000, value_parser = RangedU64ValueParser::<usize>::new().range(1..=1 << 40))]
    steps: usize,

    /// The number of hidden states
    #[arg(long, default_value_t = 32, value_parser = RangedU64ValueParser::<usize>::new().range(1..=1 << 16))]
    states: usize,

    /// A budget to try in place of the usual ones; it may be repeated
    #[arg(long, value_name = "BYTES")]
    budget: Vec<usize>,

    /// Only show the plan of a run that would hold more bytes, or recompute more steps, than this
    #[arg(long, value_name = "COUNT", default_value_t = 1_000_000_000)]
    limit: u64,

    /// Where to compute: cpu, or with the `cuda` feature cuda or cuda:N
    #[arg(long, default_value = "cpu")]
    device: Device,
}

/// Unnormalised log-probabilities: `[from, to]` and `[symbol, state]`.
struct Model {
    transitions: Tensor,
    emissions: Tensor,
}
impl_tree!(Model { transitions, emissions });

impl Model {
    fn random(states: usize, device: &Device) -> dioid::Result<Self> {
        let transitions = Key::new(1).normal([states, states], DType::F64)?;
        let emissions = Key::new(2).normal([SYMBOLS, states], DType::F64)?;
        Ok(Self { transitions, emissions }.to_device(device)?.tracked())
    }

    /// The forward algorithm. The carry is the belief over states, and the log-likelihood so far.
    fn log_likelihood(&self, symbols: &Tensor, schedule: Schedule) -> dioid::Result<Tensor> {
        let (transitions, emissions) = (self.transitions.softmax(1)?, self.emissions.softmax(0)?);
        let states = transitions.shape()[0];
        let uniform = Tensor::full([1, states], 1.0 / states as f64)?;
        let start = (uniform, Tensor::zeros([1, 1], DType::F64)?).to_device(symbols.device())?;
        let ((_, total), ()) =
            Scan::new().schedule(schedule).run(start, symbols, |(belief, total), symbol| {
                let joint = (belief.matmul(&transitions)? * emissions.take(0, &symbol))?;
                let evidence = joint.sum(Axis::keepdim(1))?;
                Ok((((joint / &evidence)?, (total + evidence.log())?), ()))
            })?;
        Ok(total)
    }
}

/// One byte a step, drawn a block at a time.
fn random_symbols(steps: usize) -> Result<Tensor> {
    const BLOCK: usize = 1 << 16;
    let mut symbols = Vec::new();
    symbols.try_reserve_exact(steps)?;
    for first in (0..steps).step_by(BLOCK) {
        let draws = Key::new(3).fold_in(first)?.uniform([BLOCK.min(steps - first)], DType::F32)?;
        symbols.extend((draws * SYMBOLS)?.to_dtype(DType::U8)?.into_vec::<u8>()?);
    }
    Ok(Tensor::from_vec(symbols, [steps])?)
}

fn show_bytes(bytes: usize) -> String {
    ByteSize(bytes as u64).display().si().to_string()
}

fn run(arguments: &Arguments, out: &mut dyn Write) -> Result<()> {
    let Arguments { steps, states, limit, ref device, .. } = *arguments;
    let (mut schedules, mut budgets) = (Vec::new(), arguments.budget.clone());
    if budgets.is_empty() {
        let every = steps.isqrt();
        schedules.push(("keep all".to_owned(), Schedule::DIRECT));
        schedules.push((format!("every {every}"), Schedule::every(every)?));
        budgets.extend([4000, 400, 40].map(|carries| carries * (states + 1) * size_of::<f64>()));
    }
    for budget in budgets {
        schedules.push((format!("budget {}", show_bytes(budget)), Schedule::budget(budget)?));
    }
    let (model, symbols) =
        (Model::random(states, device)?, random_symbols(steps)?.to_device(device)?);

    writeln!(out, "An HMM of {states} states over {steps} steps.\n")?;
    writeln!(out, "schedule             carries  recomputed  peak heap      time   gradient norm")?;
    for (name, schedule) in schedules {
        let plan = plan(&symbols, |symbols| model.log_likelihood(&symbols, schedule))?.remove(0);
        let recomputed = plan.recomputed_steps as f64 / steps as f64;
        write!(out, "{name:<18}{:>10}{recomputed:>11.2}x", show_bytes(plan.peak_bytes))?;
        if plan.recomputed_steps.max(plan.peak_bytes as u64) > limit {
            writeln!(out, "  not run: it is over --limit")?;
            continue;
        }
        out.flush()?;
        HEAP.reset_peak_usage();
        let (before, start) = (HEAP.current_usage(), Instant::now());
        let gradient = grad_detached(&model.log_likelihood(&symbols, schedule)?, &model)?;
        device.synchronize()?;
        let seconds = start.elapsed().as_secs_f64();
        let peak = HEAP.peak_usage().saturating_sub(before);
        let squares = |leaf: &Tensor| leaf.square()?.sum_all()?.item::<f64>();
        let norm = (squares(&gradient.transitions)? + squares(&gradient.emissions)?).sqrt();
        // On a device the carries are not on the heap.
        let peak = if device.is_cpu() { show_bytes(peak) } else { "-".to_owned() };
        writeln!(out, "{peak:>11}{seconds:>8.2} s{norm:>16.4}")?;
    }
    Ok(())
}

fn main() -> ExitCode {
    common::main(run)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn report(arguments: &str) -> Result<String> {
        common::output(run, &arguments.split(' ').collect::<Vec<_>>())
    }

    #[test]
    fn every_schedule_gives_one_gradient() {
        let report = report("--steps 5000 --states 3").unwrap();
        let norms: Vec<_> =
            report.lines().skip(3).map(|line| line.split(' ').next_back().unwrap()).collect();
        assert!(norms.len() == 5 && norms.iter().all(|&norm| norm == norms[0]), "{report}");
        assert!(norms[0].parse::<f64>().unwrap() > 0.0);
    }

    #[test]
    fn bad_and_hopeless_budgets_are_not_run() {
        common::assert_fails(report("--budget 0"), "budget");
        assert!(report("--steps 100000 --budget 1").unwrap().contains("not run"));
    }

    #[cfg(all(feature = "simulator", target_os = "linux"))]
    #[test]
    fn a_device_gives_the_same_gradient() {
        cuda_sim::Rig::FULL.test(|| {
            let [host, device] = ["cpu", "cuda"].map(|device| {
                let report =
                    report(&format!("--steps 20 --states 3 --budget 100 --device {device}"));
                report.unwrap().split(' ').next_back().unwrap().trim().parse::<f64>().unwrap()
            });
            assert_eq!(host, device);
        });
    }
}
