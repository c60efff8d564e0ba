//! ONNX.

use dioid::conv::ConvTranspose2d;
use dioid::rnn::{Activation, Cell, Layer, LayerOptions, Stack, StackOptions};
use dioid::{DType, Result, Tensor};

use super::agrees;

#[test]
fn conv_transpose() {
    let up = ConvTranspose2d::new().stride([2, 3]);
    agrees("onnx pads", |[x, weight]| {
        let all = [up.asymmetric_padding([0, 1], [2, 3]), up.same_upper(), up.same_lower()];
        all.iter().map(|options| options.apply(x, weight)).collect::<Result<Vec<_>>>()
    });
    agrees("onnx output_shape", |[x, weight]| {
        let (uncut, mut results) = ([7usize, 11], Vec::new());
        for is_upper in [false, true, false] {
            for size in [[4, 9], [5, 8], [6, 11], [8, 12]] {
                let cut = [0, 1].map(|axis| uncut[axis].saturating_sub(size[axis]));
                let (less, more) = (cut.map(|cut| cut / 2), cut.map(|cut| cut.div_ceil(2)));
                let (begin, end) = if is_upper { (less, more) } else { (more, less) };
                results.push(up.asymmetric_padding(begin, end).output_size(size).apply(x, weight)?);
            }
        }
        Ok(results)
    });
}

/// A stack's outputs with an axis for the directions before the last.
fn by_direction(outputs: &Tensor, directions: usize) -> Result<Tensor> {
    let [outer, inner, width] = outputs.dims()?;
    outputs.reshape([outer, inner, directions, width / directions])
}

#[test]
fn a_gru_and_its_layouts() {
    let hard = Cell::GRU.recurrent_activation(Activation::LegacyHardSigmoid);
    for (name, cell) in
        [("onnx default GRU", Cell::GRU_RESET_BEFORE), ("onnx linear_before_reset", hard)]
    {
        agrees(name, |[x, w, r, b]| {
            let y = Stack::onnx(cell, w, r, Some(b))?
                .apply(x, &StackOptions::new().time_major(true))?;
            Ok([by_direction(&y.outputs, 1)?.transpose(1, 2)?, y.h])
        });
    }
    agrees("onnx layout", |[x, w, r, b]| {
        let y =
            Stack::onnx(Cell::GRU_RESET_BEFORE, w, r, Some(b))?.apply(x, &StackOptions::new())?;
        Ok([by_direction(&y.outputs, 1)?, y.h.transpose(0, 1)?])
    });
}

#[test]
fn an_empty_row_keeps_its_state_where_onnx_runtime_gives_zeros() {
    agrees("onnx empty rows", |[x, w, r, b, lengths, h0]| {
        let options = StackOptions::new().time_major(true).lengths(lengths).h0(h0);
        let y = Stack::onnx(Cell::GRU_RESET_BEFORE, w, r, Some(b))?.apply(x, &options)?;
        Ok([y.outputs.unsqueeze(1)?, (y.h - h0)?])
    });
}

#[test]
fn directions() {
    agrees("onnx reverse", |[x, w, r, b, lengths, h0, c0]| {
        let options = LayerOptions::new().time_major(true).h0(h0).c0(c0);
        let options = options.lengths(&lengths.to_dtype(DType::I32)?).go_backwards(true);
        let options = options.return_sequences(true).zero_output_for_mask(true);
        let y = Layer::onnx(Cell::LSTM, w, r, Some(b))?.apply(x, &options)?;
        Ok([y.outputs.flip(0)?.unsqueeze(1)?, y.h.unsqueeze(0)?, y.c.unwrap().unsqueeze(0)?])
    });
    agrees("onnx bidirectional", |[x, w, r, b, lengths, h0, c0]| {
        let options = StackOptions::new().time_major(true).lengths(lengths).h0(h0).c0(c0);
        let y = Stack::onnx(Cell::LSTM, w, r, Some(b))?.apply(x, &options)?;
        Ok((by_direction(&y.outputs, 2)?.transpose(1, 2)?, y.h, y.c))
    });
}
