//! Times each family of operators at a round size and at its awkward neighbours, on one thread and on two, and
//! prints the table for `docs/cliffs.md`. Arguments keep only the families whose names hold them.
//!
//! Each single measurement goes to standard error.

mod families;
mod models;

use std::time::{Duration, Instant};

use dioid::{DType, Key, Result, Tensor, Tree, vjp};
use families::Family;
use rayon::{ThreadPool, ThreadPoolBuilder};

/// What the four other shapes of a family are.
const SHAPES: [&str; 4] = ["odd", "thin", "tall", "small"];

/// Work that takes less is not expected to gain from a second thread.
const WORTH_SPLITTING: f64 = 5e-3;

type Form = fn(&Tensor) -> Result<Tensor>;

/// Other forms of the round shape's inputs.
const FORMS: [(&str, Form); 4] = [
    ("transposed", |x| match x.rank() {
        0 | 1 => Ok(x.clone()),
        _ => x.transpose(-1, -2)?.contiguous()?.transpose(-1, -2),
    }),
    ("f64", |x| x.to_dtype(DType::F64)),
    ("f16", |x| x.to_dtype(DType::F16)),
    ("masked", |x| {
        Key::new(9).uniform(x.shape(), x.dtype())?.lt(0.25)?.select(f64::NEG_INFINITY, x)
    }),
];

struct Case {
    name: &'static str,
    sizes: &'static [usize],
    inputs: Vec<Tensor>,
}

/// The round case, then each neighbour that the family has.
fn cases(family: &Family) -> Result<Vec<Option<Case>>> {
    let shaped = |name, sizes: &'static [usize]| -> Result<Case> {
        let shapes = (family.inputs)(sizes).into_iter().zip(1..);
        let inputs = shapes.map(|(shape, seed)| Key::new(seed).normal(shape, DType::F32));
        Ok(Case { name, sizes, inputs: inputs.collect::<Result<_>>()? })
    };
    let names = ["round"].into_iter().chain(SHAPES);
    let mut cases: Vec<_> = names
        .zip(family.sizes)
        .map(|(name, sizes)| shaped(name, sizes).map(Some))
        .collect::<Result<_>>()?;
    for (name, form) in FORMS {
        let Case { sizes, inputs, .. } = shaped(name, family.sizes[0])?;
        let case = Case { name, sizes, inputs: inputs.map_leaves(form)? };
        cases.push((!family.lacks.contains(&name)).then_some(case));
    }
    Ok(cases)
}

/// The fastest time on each pool, from rounds that alternate between them.
fn measure(
    family: &Family,
    case: &Case,
    backward: bool,
    pools: &[ThreadPool; 2],
) -> Result<[f64; 2]> {
    let inputs = if backward { case.inputs.tracked() } else { case.inputs.clone() };
    let call = (family.call)(case.sizes, inputs.clone())?;
    let output = call()?;
    let cotangent = Key::new(0).normal(output.shape(), output.dtype())?;
    let passes =
        || if backward { vjp(&call()?, &cotangent, &inputs).map(drop) } else { call().map(drop) };
    let mut fastest = [f64::INFINITY; 2];
    for _ in 0..3 {
        for (pool, fastest) in pools.iter().zip(&mut fastest) {
            pool.install(|| -> Result<()> {
                let round = Instant::now();
                while round.elapsed() < Duration::from_millis(40) {
                    let start = Instant::now();
                    passes()?;
                    *fastest = fastest.min(start.elapsed().as_secs_f64());
                }
                Ok(())
            })?;
        }
    }
    Ok(fastest)
}

fn row(family: &Family, backward: bool, pools: &[ThreadPool; 2]) -> Result<String> {
    let title = format!("{} | {}", family.name, if backward { "both" } else { "forward" });
    let (mut cells, mut round, mut least_gain) = (Vec::new(), None, None::<(f64, &str)>);
    for case in cases(family)? {
        let Some(case) = case else {
            cells.push(String::new());
            continue;
        };
        let [one, two] = measure(family, &case, backward, pools)?;
        let (rate, gain) = ((family.work)(case.sizes) as f64 / one, one / two);
        let share = rate / *round.get_or_insert(rate);
        eprintln!(
            "{title} {:10} {:?}: {:.3} ms, {share:.2}, {gain:.2} on two",
            case.name,
            case.sizes,
            1e3 * one
        );
        cells.push(match share {
            _ if cells.is_empty() => format!("{:.1} ms", 1e3 * one),
            ..0.495 => format!("**{share:.2}**"),
            _ => format!("{share:.2}"),
        });
        if one > WORTH_SPLITTING && least_gain.is_none_or(|(least, _)| gain < least) {
            least_gain = Some((gain, case.name));
        }
    }
    cells.push(match least_gain {
        Some((gain @ ..1.695, name)) => format!("**{gain:.2}**, {name}"),
        Some((gain, _)) => format!("{gain:.2}"),
        None => String::new(),
    });
    Ok(format!("| {title} | {} |", cells.join(" | ")))
}

fn main() -> Result<()> {
    let wanted: Vec<_> = std::env::args().skip(1).filter(|word| !word.starts_with('-')).collect();
    let pools = [1, 2].map(|threads| {
        ThreadPoolBuilder::new().num_threads(threads).build().expect("a thread pool")
    });
    let columns = [SHAPES, FORMS.map(|form| form.0)].concat().join(" | ");
    println!("| Family | Passes | Round | {columns} | Two threads |\n{}|", "| --- ".repeat(12));
    for family in families::all() {
        if wanted.is_empty() || wanted.iter().any(|word| family.name.contains(word)) {
            println!("{}", row(&family, false, &pools)?);
            if !family.lacks.contains(&"gradients") {
                println!("{}", row(&family, true, &pools)?);
            }
        }
    }
    Ok(())
}
