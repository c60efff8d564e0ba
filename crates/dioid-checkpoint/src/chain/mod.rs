//! A product of many matrices.

use dioid_flow::Scan;
use dioid_semiring::{Semiring, matmul};
use dioid_tensor::internal::{ProductPlan, move_axis, same_dtype};
use dioid_tensor::{Result, Tensor, bail};

use crate::Schedule;

/// From this many terms a product is worth keeping what its gradient needs, in place of its state alone.
const LARGE: usize = 1 << 16;

/// `((init ⊗ xs[0]) ⊗ xs[1]) ⊗ ...`, strictly from left to right, where ⊗ is the semiring's
/// [`matmul`].
///
/// `xs` is `[T, .., n, n]` and `init` is `[.., m, n]`, each after the component axis if there is one;
/// their batch axes broadcast, and the result is `[.., m, n]`. Without `init` the chain starts from
/// `xs[0]`, or is the identity if `T` is 0. Each partial product, a *state*, is rounded to the
/// inputs' dtype. A [sampled](Semiring::sampled) semiring folds the index of each matrix into its
/// key.
///
/// ```
/// use dioid_checkpoint::{Schedule, Semiring, Tensor, chain};
///
/// let steps = Tensor::from_vec(vec![1.0f64, 1.0, 1.0, 0.0], [2, 2])?.broadcast_to([10, 2, 2])?;
/// let fibonacci = chain(&steps, None, &Semiring::REAL, Schedule::every(3)?)?;
/// assert_eq!(fibonacci.to_vec::<f64>()?, [89.0, 55.0, 55.0, 34.0]);
/// # Ok::<(), dioid_checkpoint::Error>(())
/// ```
///
/// # Errors
/// If a rank is too low, the matrices of `xs` are not square, `init` does not fit them, or the dtypes
/// or components differ or do not suit the semiring.
pub fn chain(
    xs: &Tensor,
    init: Option<&Tensor>,
    semiring: &Semiring,
    schedule: Schedule,
) -> Result<Tensor> {
    let (shape, leading) = (checked_state(xs, init, semiring)?, semiring.leading());
    let (xs, n) = (move_axis(xs, leading, 0)?, shape[shape.len() - 1]);
    let length = xs.shape()[0];
    let spread = |x: &Tensor| {
        let mut aligned = x.shape().to_vec();
        aligned.splice(leading..leading, std::iter::repeat_n(1, shape.len() - x.rank()));
        x.reshape(aligned)?.broadcast_to(&shape)
    };
    let start = match init {
        Some(init) => spread(init)?,
        None if length == 0 && !xs.is_stand_in() => {
            spread(&semiring.identity(n, xs.dtype())?.to_device(xs.device())?)?
        }
        None => semiring.zero(&shape[leading..], xs.dtype())?.to_device(xs.device())?,
    };
    let number = |index: usize| Tensor::scalar(index as i64).to_device(xs.device());
    let multiply =
        |state: &Tensor, x: &Tensor, index: &Tensor| matmul(state, x, &semiring.for_step(index)?);

    if schedule == Schedule::DIRECT
        && length > 0
        && start.len().saturating_mul(n) >= LARGE
        && !xs.is_stand_in()
        && !start.is_stand_in()
    {
        let first = init.map_or_else(|| xs.index(0, 0), |init| Ok(init.clone()))?;
        let mut rest = usize::from(init.is_none())..length;
        return rest.try_fold(first, |state, index| {
            multiply(&state, &xs.index(0, index)?, &number(index)?)
        });
    }

    // Cutting `xs[0]` off instead of selecting it would copy the whole gradient of `xs`.
    let counter = (init.is_none() || semiring.key().is_some()).then(|| number(0)).transpose()?;
    let scan = Scan::new()
        .on_stand_ins()
        .schedule(schedule.for_carries_of(start.len().saturating_mul(start.dtype().size())));
    let ((last, _), ()) = scan.run((start, counter), &xs, |(state, counter), x| {
        let Some(index) = counter else { return Ok(((matmul(&state, &x, semiring)?, None), ())) };
        let product = multiply(&state, &x, &index)?;
        let state = if init.is_some() { product } else { index.eq(0)?.select(x, product)? };
        Ok(((state, Some((index + 1)?)), ()))
    })?;
    Ok(last)
}

/// The shape of the states.
fn checked_state(xs: &Tensor, init: Option<&Tensor>, semiring: &Semiring) -> Result<Vec<usize>> {
    let (mut shape, leading) = (xs.shape().to_vec(), semiring.leading());
    for (name, x, least) in [("xs", Some(xs), leading + 3), ("init", init, leading + 2)] {
        let Some(x) = x else { continue };
        if x.rank() < least {
            bail!(
                Shape,
                "chain",
                "{name} {:?} has rank {}, but needs at least {least}",
                x.shape(),
                x.rank()
            );
        }
        same_dtype("chain", ("xs", xs.dtype()), (name, x.dtype()))?;
        semiring.check("chain", name, x)?;
    }
    let [rows, cols] = [shape[shape.len() - 2], shape[shape.len() - 1]];
    if rows != cols {
        bail!(Shape, "chain", "the matrices of xs {shape:?} have {rows} rows but {cols} columns");
    }
    shape.remove(leading);
    let Some(init) = init else { return Ok(shape) };
    if let Some(&width) = init.shape().last().filter(|&&width| width != rows) {
        bail!(
            Shape,
            "chain",
            "init {:?} has {width} columns but the matrices of xs have {rows} rows",
            init.shape()
        );
    }
    Ok(ProductPlan::new(
        "chain",
        &init.to_stand_in(),
        &Tensor::stand_in(shape, xs.dtype())?,
        leading,
    )?
    .shape()
    .to_vec())
}
