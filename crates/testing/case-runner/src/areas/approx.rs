//! Approximate multipliers.

use dioid_approx::{Conv2d, Metrics, Multiplier, Table8, Tensor};

use crate::case::{Case, Failure, Result};

type Named = Result<Vec<(&'static str, Tensor)>>;

fn multiplier(case: &Case) -> Result<Multiplier> {
    Ok(match case.text("multiplier")? {
        "truncated" if case.flag_or_true("approximate") => {
            Multiplier::truncated(case.integer("frac_bits")?, case.integer("trunc_bits")?)?
        }
        "truncated" => Multiplier::chopped(case.integer("frac_bits")?)?,
        "mitchell" => Multiplier::mitchell(case.integer("frac_bits")?)?,
        "table" => Multiplier::table(case.input("table")?)?,
        name => return Err(Failure::Error(format!("there is no multiplier {name:?}"))),
    })
}

pub fn multiply(case: &Case) -> Named {
    let (a, b) = (case.input("a")?, case.input("b")?);
    Ok(vec![("output", dioid_approx::multiply(a, b, &multiplier(case)?)?)])
}

pub fn layer(case: &Case) -> Named {
    let (input, weight, bias) =
        (case.input("input")?, case.input("weight")?, case.optional("bias"));
    let output = if case.op == "approx.linear" {
        dioid_approx::linear(input, weight, bias, &multiplier(case)?)?
    } else {
        let options = Conv2d::new()
            .stride(case.sizes("stride")?)
            .padding(case.sizes("padding")?)
            .dilation(case.sizes("dilation")?);
        dioid_approx::conv2d(input, weight, bias, &options, &multiplier(case)?)?
    };
    Ok(vec![("output", output)])
}

pub fn matmul8(case: &Case) -> Named {
    let table = Table8::new(case.input("table")?)?;
    Ok(vec![(
        "output",
        dioid_approx::matmul8(case.input("input")?, case.input("weight")?, &table)?,
    )])
}

pub fn metrics(case: &Case) -> Named {
    let Metrics { error_rate, med, wce, mred, wcre, bias, mse, .. } = match &*case.op {
        "approx.metrics" => multiplier(case)?.metrics()?,
        _ => Table8::new(case.input("table")?)?.metrics(),
    };
    let names = ["error_rate", "med", "wce", "mred", "wcre", "bias", "mse"];
    let values = [error_rate, med, wce, mred, wcre, bias, mse].map(Tensor::scalar);
    Ok(names.into_iter().zip(values).collect())
}

pub fn read_table(case: &Case) -> Named {
    let bytes = case.input("bytes")?.to_vec::<u8>()?;
    let table = match case.text("format")? {
        "tfapprox" => Table8::read_tfapprox(&bytes[..])?.to_tensor()?,
        "approxtrain" => Multiplier::read_approxtrain(&bytes[..])?.to_table()?,
        name => return Err(Failure::Error(format!("there is no format {name:?}"))),
    };
    Ok(vec![("table", table)])
}
