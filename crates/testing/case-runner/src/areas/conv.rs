//! Transposed convolution.

use dioid_conv::{ConvTranspose2d, ConvTransposeLayer, Tensor};

use crate::case::{Case, Failure, Result};

pub fn transpose2d(case: &Case) -> Result<Vec<(&'static str, Tensor)>> {
    let (input, layer) = case.setup(|| Ok((laid_out(case, "input")?, layer(case)?)))?;
    Ok(vec![("output", layer.apply(input)?)])
}

fn layer(case: &Case) -> Result<ConvTransposeLayer<2>> {
    let options = ConvTranspose2d::new()
        .stride(case.sizes("stride")?)
        .dilation(case.sizes("dilation")?)
        .output_padding(case.sizes("output_padding")?)
        .groups(case.integer("groups")?);
    let options = match case.text("padding") {
        Ok("same_upper") => options.same_upper(),
        Ok("same_lower") => options.same_lower(),
        _ => {
            let [top, left, bottom, right] = case.sizes("padding")?;
            options.asymmetric_padding([top, left], [bottom, right])
        }
    };
    let layer = options.layer(laid_out(case, "weight")?, case.optional("bias").cloned())?;
    Ok(if case.is_forward_only() { layer.prepare()? } else { layer })
}

/// An input's values, as a view of the storage that the attribute `{name}_view` names.
fn laid_out(case: &Case, name: &str) -> Result<Tensor> {
    let x = case.input(name)?;
    let exchanged = |a, b| x.transpose(a, b)?.contiguous()?.transpose(a, b);
    Ok(match case.text(&format!("{name}_view"))? {
        "contiguous" => x.clone(),
        "channels_last" => {
            let stored = x.transpose(-3, -2)?.transpose(-2, -1)?.contiguous()?;
            stored.transpose(-2, -1)?.transpose(-3, -2)?
        }
        "transposed" => exchanged(-2, -1)?,
        "swapped" => exchanged(0, 1)?,
        "interior" => interior(x)?,
        "broadcast" => x.slice(0, ..1)?.contiguous()?.broadcast_to(x.shape())?,
        other => return Err(Failure::Error(format!("there is no {name}_view {other:?}"))),
    })
}

/// `x` inside a border of NaN.
fn interior(x: &Tensor) -> Result<Tensor> {
    let (nan, mut stored) =
        (Tensor::scalar(f32::NAN).to_dtype(x.dtype())?.to_device(x.device())?, x.clone());
    for axis in 0..x.rank() {
        let mut shape = stored.shape().to_vec();
        shape[axis] = 1;
        let border = nan.broadcast_to(shape)?;
        stored = Tensor::concat(&[border.clone(), stored, border], axis as isize)?;
    }
    for (axis, &size) in x.shape().iter().enumerate() {
        stored = stored.slice(axis as isize, 1..size + 1)?;
    }
    Ok(stored)
}
