//! `dioid.conv`.

use dioid::conv::{Conv, ConvTranspose};
use dioid::{Result, Tensor};

use super::Entry;
use crate::arguments::Arguments;

pub const ENTRIES: &[(&str, Entry)] = &[
    ("conv1d", ordinary::<1>),
    ("conv2d", ordinary::<2>),
    ("conv_transpose1d", transposed::<1>),
    ("conv_transpose2d", transposed::<2>),
];

/// A builder with the options that both kinds have. They share those methods, but no trait.
macro_rules! configured {
    ($builder:ty, $args:ident) => {{
        let options = <$builder>::new()
            .stride($args.option::<[usize; N]>("stride")?)
            .dilation($args.option::<[usize; N]>("dilation")?)
            .groups($args.option("groups")?);
        if $args.is_given("padding") {
            let same = [("same_upper", options.same_upper()), ("same_lower", options.same_lower())];
            $args.choice("padding", &same)?
        } else {
            let [begin, end] =
                ["padding_begin", "padding_end"].map(|name| $args.option::<[usize; N]>(name));
            options.asymmetric_padding(begin?, end?)
        }
    }};
}

pub fn options<const N: usize>(args: &Arguments<'_>) -> Result<Conv<N>> {
    Ok(configured!(Conv<N>, args))
}

fn ordinary<const N: usize>(args: &Arguments<'_>) -> Result<Vec<Tensor>> {
    let (options, x, weight) = (options::<N>(args)?, args.tensor("x")?, args.tensor("weight")?);
    Ok(vec![match args.optional("bias") {
        Some(bias) => options.apply_with_bias(x, weight, bias)?,
        None => options.apply(x, weight)?,
    }])
}

fn transposed<const N: usize>(args: &Arguments<'_>) -> Result<Vec<Tensor>> {
    let options = configured!(ConvTranspose<N>, args);
    let options = match args.option::<Option<[usize; N]>>("output_size")? {
        Some(size) => options.output_size(size),
        None => options.output_padding(args.option::<[usize; N]>("output_padding")?),
    };
    let (x, weight) = (args.tensor("x")?, args.tensor("weight")?);
    Ok(vec![match args.optional("bias") {
        Some(bias) => options.apply_with_bias(x, weight, bias)?,
        None => options.apply(x, weight)?,
    }])
}
