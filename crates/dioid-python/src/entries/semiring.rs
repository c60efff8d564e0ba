//! `dioid.semiring`.

use dioid::checkpoint::Strategy;
use dioid::semiring::{self, Argmax, Semiring};
use dioid::{Axis, Result, Tensor};

use super::Entry;
use crate::arguments::Arguments;

pub const ENTRIES: &[(&str, Entry)] = &[
    ("matmul", |args| Ok(vec![binary(args, semiring::matmul)?])),
    ("matmul_argmax", |args| binary(args, semiring::matmul_argmax).map(both)),
    ("dot", |args| Ok(vec![binary(args, semiring::dot)?])),
    ("add", |args| Ok(vec![binary(args, semiring::add)?])),
    ("mul", |args| Ok(vec![binary(args, semiring::mul)?])),
    ("sum", |args| Ok(vec![reduction(args, semiring::sum)?])),
    ("sum_argmax", |args| reduction(args, semiring::sum_argmax).map(both)),
    ("einsum", |args| {
        let operands =
            &args.tensors[..args.tensors.len() - usize::from(args.optional("seed").is_some())];
        Ok(vec![semiring::einsum(&args.option::<String>("equation")?, operands, &named(args)?)?])
    }),
    ("power", |args| {
        let exponent = args.option::<usize>("n")? as u64;
        Ok(vec![semiring::power(args.tensor("x")?, exponent, &named(args)?)?])
    }),
    ("closure", |args| Ok(vec![semiring::closure(args.tensor("x")?, &named(args)?)?])),
    ("lift", |args| Ok(vec![chosen(args, |args| args.option("k"))?.lift(args.tensor("scores")?)?])),
    ("lift_pair", |args| Ok(vec![named(args)?.lift_pair(args.tensor("p")?, args.tensor("q")?)?])),
    ("read", |args| Ok(vec![named(args)?.read(args.tensor("y")?)?])),
];

/// The semiring that the options name. For `kmax`, `k` is the first tensor's number of components.
pub fn named(args: &Arguments<'_>) -> Result<Semiring> {
    chosen(args, |args| {
        Ok(args.tensors.first().and_then(|x| x.shape().first().copied()).unwrap_or(1))
    })
}

fn chosen(args: &Arguments<'_>, k: fn(&Arguments<'_>) -> Result<usize>) -> Result<Semiring> {
    #[derive(Clone, Copy)]
    enum Choice {
        Constant(&'static Semiring),
        KMax,
        Sampled,
    }
    use Choice::{Constant, KMax, Sampled};

    let choices = &[
        ("real", Constant(&Semiring::REAL)),
        ("log", Constant(&Semiring::LOG)),
        ("max_plus", Constant(&Semiring::MAX_PLUS)),
        ("min_plus", Constant(&Semiring::MIN_PLUS)),
        ("max_times", Constant(&Semiring::MAX_TIMES)),
        ("max_min", Constant(&Semiring::MAX_MIN)),
        ("boolean", Constant(&Semiring::BOOLEAN)),
        ("entropy", Constant(&Semiring::ENTROPY)),
        ("cross_entropy", Constant(&Semiring::CROSS_ENTROPY)),
        ("kl", Constant(&Semiring::KL)),
        ("kmax", KMax),
        ("sampled", Sampled),
    ];
    let semiring = match args.choice("semiring", choices)? {
        Sampled => Semiring::sampled(&args.key()?)?,
        _ if args.optional("seed").is_some() => {
            return Err(args.refusal("semiring", "sampled, since there is a seed"));
        }
        KMax => Semiring::kmax(k(args)?)?,
        Constant(semiring) => semiring.clone(),
    };
    match args.option("budget")? {
        Some(bytes) => Ok(Strategy::shard(bytes)?.wrap(&semiring)),
        None => Ok(semiring),
    }
}

fn binary<T>(args: &Arguments<'_>, f: fn(&Tensor, &Tensor, &Semiring) -> Result<T>) -> Result<T> {
    f(args.tensor("a")?, args.tensor("b")?, &named(args)?)
}

fn reduction<T>(args: &Arguments<'_>, f: fn(&Tensor, Axis, &Semiring) -> Result<T>) -> Result<T> {
    let axis: isize = args.option("axis")?;
    let axis = if args.option("keepdims")? { Axis::keepdim(axis) } else { axis.into() };
    f(args.tensor("x")?, axis, &named(args)?)
}

fn both(result: Argmax) -> Vec<Tensor> {
    vec![result.values, result.indices]
}
