//! `dioid.approx`.

use dioid::Result;
use dioid::approx::{self, Multiplier};

use super::{Entry, conv};
use crate::arguments::Arguments;
use crate::multipliers::Hardware;

pub const ENTRIES: &[(&str, Entry)] = &[
    ("multiply", |args| {
        Ok(vec![approx::multiply(args.tensor("x")?, args.tensor("weight")?, multiplier(args)?)?])
    }),
    ("linear", |args| {
        let (x, weight, bias) = (args.tensor("x")?, args.tensor("weight")?, args.optional("bias"));
        Ok(vec![approx::linear(x, weight, bias, multiplier(args)?)?])
    }),
    ("conv2d", |args| {
        let (x, weight, bias) = (args.tensor("x")?, args.tensor("weight")?, args.optional("bias"));
        Ok(vec![approx::conv2d(x, weight, bias, &conv::options(args)?, multiplier(args)?)?])
    }),
    ("matmul8", |args| match args.hardware {
        Some(Hardware::Table8(table)) => {
            Ok(vec![approx::matmul8(args.tensor("x")?, args.tensor("weight")?, table)?])
        }
        _ => Err(args.refusal("hardware", "a Table8 of this process")),
    }),
];

fn multiplier<'a>(args: &Arguments<'a>) -> Result<&'a Multiplier> {
    match args.hardware {
        Some(Hardware::Multiplier(multiplier)) => Ok(multiplier),
        _ => Err(args.refusal("hardware", "a Multiplier of this process")),
    }
}
