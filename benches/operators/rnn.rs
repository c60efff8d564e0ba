//! LSTM and GRU layers.

use criterion::Criterion;
use dioid::rnn::{Cell, Init, LayerOptions, StackConfig, StackOptions};
use dioid::{Key, Result, Tensor, Tree, vjp};

use crate::{normal, time_on};

pub fn run(criterion: &mut Criterion) -> Result<()> {
    let mut group = criterion.benchmark_group("rnn");
    for (name, cell, gates) in [("lstm", Cell::LSTM, 4), ("gru", Cell::GRU, 3)] {
        for shape @ [rows, steps, units] in [[1, 512, 128], [32, 64, 256], [256, 32, 50]] {
            let stack = Init::torch().stack(&Key::new(0), &StackConfig::new(cell), units, units)?;
            let (x, cotangent) = (normal(1, &shape)?, normal(2, &shape)?);
            let (prepared, tracked) = (stack.prepare()?, (x.clone(), stack).tracked());
            let (name, terms) = (format!("{name} {shape:?}"), 2 * gates * units * x.len());
            let lengths = (0..rows).map(|row| (steps - row * steps / rows) as i64).collect();
            let full = StackOptions::new();
            let ragged = full.clone().lengths(&Tensor::from_vec(lengths, [rows])?);

            time_on(1, &mut group, &name, terms, || prepared.apply(&x, &full));
            time_on(2, &mut group, &format!("{name} on 2 threads"), terms, || {
                prepared.apply(&x, &full)
            });
            for (kind, options) in [("", &full), (", ragged,", &ragged)] {
                time_on(1, &mut group, &format!("{name}{kind} with gradients"), terms, || {
                    vjp(&tracked.1.apply(&tracked.0, options)?.outputs, &cotangent, &tracked)
                });
            }
        }
        let stream =
            Init::torch().layer(&Key::new(0), cell, 128, 128)?.stream(&LayerOptions::new())?;
        let xs = normal(1, &[64, 1, 128])?.unbind(0)?;
        time_on(
            1,
            &mut group,
            &format!("{name} stream of 64 steps"),
            64 * gates * 256 * 128,
            || {
                let mut stream = stream.clone();
                xs.iter().try_for_each(|x| stream.step(x).map(drop))
            },
        );
    }
    group.finish();
    Ok(())
}
