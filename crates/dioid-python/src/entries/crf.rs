//! The likelihood of `dioid.torch.CRF`. As one entry, it spares a short row the cost of six PyTorch operations.

use dioid::op::{ForwardContext, ShapeContext};
use dioid::structured::{Distribution, LinearChain};
use dioid::{DType, Error, ErrorKind, Op, Result, Tensor};

use super::Entry;
use crate::arguments::Arguments;

pub const ENTRIES: &[(&str, Entry)] = &[("CRF", likelihood)];

/// The tag that turns its step off, as in PyTorch's losses and Hugging Face's labels.
const IGNORED: i64 = -100;

/// From the rows' log-likelihoods and the live steps, to the result.
type Reduction = fn(Tensor, &Tensor) -> Result<Tensor>;

const REDUCTIONS: [(&str, Reduction); 4] = [
    ("none", |rows, _| Ok(rows)),
    ("sum", |rows, _| rows.sum_all()),
    ("mean", |rows, _| rows.mean_all()),
    // Neither the count nor the sum need fit 16 bits.
    ("token_mean", |rows, live| {
        let steps = live.to_dtype(DType::F64)?.sum_all()?.maximum(1)?;
        (rows.to_dtype(DType::F64)?.sum_all()? / steps)?.to_dtype(rows.dtype())
    }),
];

fn likelihood(args: &Arguments<'_>) -> Result<Vec<Tensor>> {
    let (reduce, batch_first) =
        (args.choice("reduction", &REDUCTIONS)?, args.option("batch_first")?);
    let by_row = |x: &Tensor| if batch_first { Ok(x.clone()) } else { x.transpose(0, 1) };
    let mut tags = by_row(args.tensor("tags")?)?;
    if !tags.dtype().is_integer() {
        let message = format!("tags has dtype {}, but must be an integer", tags.dtype());
        return Err(Error::new(ErrorKind::DType, args.op, message));
    }
    tags = tags.to_dtype(DType::I64)?;
    let mut live = tags.ne(IGNORED)?;
    if let Some(mask) = args.optional("mask") {
        live = live.and(by_row(mask)?.to_dtype(DType::Bool))?;
    }
    if let Some(moves) = args.optional("allowed_transitions") {
        let [start, end] = ["allowed_start", "allowed_end"].map(|name| args.tensor(name));
        tags = Tensor::apply(CheckTags, &[&tags, &live, start?, moves, end?])?;
    }
    let chain = LinearChain::new(&by_row(args.tensor("emissions")?)?, args.tensor("transitions")?)?;
    let chain = chain.start(args.tensor("start")?)?.end(args.tensor("end")?)?.mask(&live)?;
    Ok(vec![reduce(chain.log_prob(&tags)?, &live)?])
}

/// Takes i64 tags `[B, T]`, the live steps, and bools for the allowed first tags, moves and last tags. It gives
/// the same tags. Those out of range are left for the chain to refuse.
///
/// It is an operation so that it runs under `torch.compile` and `vmap` too.
struct CheckTags;

impl Op for CheckTags {
    fn name(&self) -> &str {
        "CRF"
    }

    fn shapes(&self, cx: &mut ShapeContext<'_>) -> Result<()> {
        let [tags, mask, start, moves, end] = cx.inputs()?.map(|input| input.shape());
        let fits = matches!((tags, start), (&[_, _], &[count]) if moves == [count; 2]);
        if !fits || tags != mask || start != end {
            let message =
                format!("tags {tags:?}, mask {mask:?} and allowed moves {moves:?} do not fit");
            return Err(Error::new(ErrorKind::Shape, "", message));
        }
        cx.output(tags, DType::I64)
    }

    fn forward(&self, cx: &mut ForwardContext<'_>) -> Result<()> {
        let [tags, flags @ ..] = cx.inputs::<5>()?;
        let [live, start, moves, end] = flags.map(|input| input.values::<bool>());
        let (steps, tags, live) = (tags.shape()[1].max(1), tags.values::<i64>()?, live?);
        let (start, moves, end) = (start?, moves?, end?);
        for (row, (tags, live)) in tags.chunks(steps).zip(live.chunks(steps)).enumerate() {
            let refuse = |step: usize, rule: String| {
                let place = format!("tag {} at row {row}, step {step}", tags[step]);
                Err(Error::new(ErrorKind::Value, "", format!("{place} may not {rule}")))
            };
            let path =
                (0..steps).filter(|&step| live[step]).map(|step| (step, tags[step] as usize));
            if path.clone().any(|(_, tag)| tag >= start.len()) {
                break;
            }
            let mut before = None;
            for (step, tag) in path {
                match before.replace((step, tag)) {
                    None if !start[tag] => return refuse(step, "begin a row".to_owned()),
                    Some((_, from)) if !moves[from * start.len() + tag] => {
                        return refuse(step, format!("follow tag {from}"));
                    }
                    _ => {}
                }
            }
            if let Some((step, _)) = before.filter(|&(_, tag)| !end[tag]) {
                return refuse(step, "end a row".to_owned());
            }
        }
        cx.output(0)?.copy_from_slice(&tags);
        Ok(())
    }
}
