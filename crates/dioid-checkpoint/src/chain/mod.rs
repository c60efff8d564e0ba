//! A product of many matrices.

mod rebase;

use dioid_graph::internal::{Argument, Body, Collect, Loop, Roles};
use dioid_semiring::Semiring;
use dioid_semiring::internal::multiply;
use dioid_tensor::internal::{ProductPlan, move_axis, same_dtype};
use dioid_tensor::{DType, Result, Tensor, bail};

use self::rebase::Rebase;
use crate::schedule::Schedule;

/// From this many terms, it pays to keep a product's residuals and not to recompute them from its state.
const LARGE: usize = 1 << 16;

/// A chain of up to this many matrices has the bits of a loop of products. Its states stay within about a
/// hundred times a step's scores.
const SHORT: usize = 128;

/// `((init ⊗ xs[0]) ⊗ xs[1]) ⊗ ...`, strictly from left to right, where ⊗ is the semiring's
/// [`matmul`](crate::matmul).
///
/// `xs` is `[T, .., n, n]` and `init` is `[.., m, n]`, each after the component axis if there is one;
/// their batch axes broadcast, and the result is `[.., m, n]`. Without `init` the chain starts from
/// `xs[0]`, or is the identity if `T` is 0. A [sampled](Semiring::sampled) semiring folds the index
/// of each matrix into its key.
///
/// Up to 128 matrices, each partial product, a *state*, is rounded to the inputs' dtype, as in a loop of
/// products. A longer chain does not let those roundings build up. It holds the states of f16 and bf16 in
/// f32, and where ⊗ is `+` it keeps each row's best entry near 0 and sums what it took out in f64.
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
/// or components differ or do not suit the semiring. Also if a value is no element of the semiring, or an
/// integer state does not fit its dtype.
pub fn chain(
    xs: &Tensor,
    init: Option<&Tensor>,
    semiring: &Semiring,
    schedule: Schedule,
) -> Result<Tensor> {
    let (shape, leading) = (checked_state(xs, init, semiring)?, semiring.leading());
    let xs = move_axis(&semiring.admit("chain", "xs", xs)?, leading, 0)?;
    let init = init.map(|init| semiring.admit("chain", "init", init)).transpose()?;
    let (xs, init, shape) = (&xs, init.as_ref(), &shape[..]);
    let steps = MatrixChain { xs, init, shape, semiring, schedule, rebase: None };
    let (dtype, wide) = (xs.dtype(), xs.dtype().wide());
    // f64 has digits to spare at any length, and integers are exact.
    if xs.shape()[0] <= SHORT || wide != DType::F32 || shape.contains(&0) {
        return Ok(steps.run(dtype)?.0);
    }
    let rebased = MatrixChain { rebase: Rebase::of(semiring), ..steps };
    // A record will be replayed on other values, so these cannot tell whether rebasing is enough.
    let is_recorded = xs.is_recorded() || init.is_some_and(Tensor::is_recorded);
    if is_recorded && !xs.is_stand_in() && rebased.rebase.is_some() {
        return steps.run(DType::F64)?.0.to_dtype(dtype);
    }
    let (last, sums) = rebased.run(wide)?;
    let product = match (rebased.rebase, &sums[..]) {
        (Some(rebase), [offset, alarms]) => rebase.restore(&last, offset, alarms)?,
        _ => Some(last),
    };
    product.map_or_else(|| steps.run(DType::F64)?.0.to_dtype(dtype), |y| y.to_dtype(dtype))
}

/// A state and, if the chain is rebased, the other outputs of [`Rebase`] or their sums.
type Rebased = (Tensor, Vec<Tensor>);

/// The products of a chain.
#[derive(Clone, Copy)]
struct MatrixChain<'a> {
    /// The matrices, with their index first.
    xs: &'a Tensor,
    init: Option<&'a Tensor>,
    /// The shape of a state.
    shape: &'a [usize],
    semiring: &'a Semiring,
    schedule: Schedule,
    rebase: Option<Rebase>,
}

impl MatrixChain<'_> {
    /// The last state, where all are held in `dtype`.
    fn run(&self, dtype: DType) -> Result<Rebased> {
        let Self { xs, init, shape, semiring, .. } = *self;
        let (length, leading, n) = (xs.shape()[0], semiring.leading(), shape[shape.len() - 1]);
        let spread =
            |x: &Tensor| semiring.aligned(&x.to_dtype(dtype)?, shape.len())?.broadcast_to(shape);
        let start = match init {
            Some(init) => spread(init)?,
            None if length == 0 && !xs.is_stand_in() => {
                spread(&semiring.identity(n, dtype)?.to_device(xs.device())?)?
            }
            None => semiring.zero(&shape[leading..], dtype)?.to_device(xs.device())?,
        };
        // Unrolled in another dtype, every product would keep its own copy of its matrix.
        let unrolls = self.schedule == Schedule::DIRECT
            && length > 0
            && start.len().saturating_mul(n) >= LARGE
            && dtype == xs.dtype()
            && !xs.is_stand_in()
            && !start.is_stand_in();
        match init {
            Some(init) if unrolls => self.unrolled(init.clone(), 0),
            None if unrolls => self.unrolled(xs.index(0, 0)?, 1),
            _ => self.looped(start),
        }
    }

    fn number(&self, index: usize) -> Result<Tensor> {
        Tensor::scalar(index as i64).to_device(self.xs.device())
    }

    /// One product. A sampled semiring needs the matrix's `index`.
    fn times(&self, state: &Tensor, x: &Tensor, index: Option<&Tensor>) -> Result<Tensor> {
        let semiring = index.map(|index| self.semiring.for_step(index)).transpose()?;
        multiply("chain", state, x, semiring.as_ref().unwrap_or(self.semiring))
    }

    /// The state that a product becomes, and its shift. This ends a step, so that the backward pass
    /// need not repeat it. `unless` is a matrix, and a bool that tells whether it replaces the product.
    fn rebased(&self, product: Tensor, unless: Option<[&Tensor; 2]>) -> Result<Rebased> {
        let Some(rebase) = self.rebase else {
            let Some([x, replaces]) = unless else { return Ok((product, Vec::new())) };
            return Ok((replaces.select(x, product)?, Vec::new()));
        };
        let inputs: Vec<_> = [&product].into_iter().chain(unless.into_iter().flatten()).collect();
        let mut outputs = Tensor::apply_many(rebase, &inputs)?;
        Ok((outputs.remove(0), outputs))
    }

    /// Multiplies `state` by the matrices from `first` on, as separate operations.
    fn unrolled(&self, mut state: Tensor, first: usize) -> Result<Rebased> {
        let mut sums = Vec::new();
        for index in first..self.xs.shape()[0] {
            let product =
                self.times(&state, &self.xs.index(0, index)?, Some(&self.number(index)?))?;
            let mut terms;
            (state, terms) = self.rebased(product, None)?;
            for (term, sum) in terms.iter_mut().zip(&sums) {
                *term = (&*term + sum)?;
            }
            sums = terms;
        }
        Ok((state, sums))
    }

    /// Multiplies `start` by all the matrices in one loop. Without `init`, the first product
    /// gives way to the first matrix: cutting that off instead would copy the whole gradient of `xs`.
    ///
    /// The loop sums the shifts without carrying them, so a schedule holds nothing for them.
    fn looped(&self, start: Tensor) -> Result<Rebased> {
        let schedule =
            self.schedule.for_carries_of(start.len().saturating_mul(start.dtype().size()));
        let counts = self.init.is_none() || self.semiring.key().is_some();
        let mut inputs = vec![start];
        inputs.extend(counts.then(|| self.number(0)).transpose()?);
        let carries = inputs.len();
        inputs.push(self.xs.clone());

        let argument = |(at, origin): (usize, _)| {
            let shape = &Tensor::shape(origin)[usize::from(at == carries)..];
            let like = Tensor::stand_in_like(origin, shape)?;
            Ok(Argument { origin, value: if origin.is_tracked() { like.tracked() } else { like } })
        };
        let arguments = inputs.iter().enumerate().map(argument).collect::<Result<Vec<_>>>()?;
        let (body, ()) = Body::record("chain", arguments, |arguments| {
            let (state, index) = (&arguments[0], arguments[..carries].get(1));
            let x = arguments[carries].to_dtype(state.dtype())?;
            let product = self.times(state, &x, index)?;
            let is_first =
                index.filter(|_| self.init.is_none()).map(|index| index.eq(0)).transpose()?;
            let (next, terms) =
                self.rebased(product, is_first.as_ref().map(|is_first| [&x, is_first]))?;
            let next_index = index.map(|index| index + 1).transpose()?;
            Ok(([next].into_iter().chain(next_index).chain(terms).collect(), ()))
        })?;

        let mut roles = Roles::stacking(carries, 1, carries);
        roles.results.extend(self.rebase.iter().flat_map(|_| [Collect::Sum; 2]));
        let order = (self.xs.shape()[0], false);
        let outputs = Loop::over("scan", body, roles, order, &inputs, Some(&schedule))?;
        Ok((outputs[0].clone(), outputs[carries..].to_vec()))
    }
}

/// The shape of the states.
fn checked_state(xs: &Tensor, init: Option<&Tensor>, semiring: &Semiring) -> Result<Vec<usize>> {
    let (mut shape, leading) = (xs.shape().to_vec(), semiring.leading());
    for (name, x, least) in [("xs", Some(xs), leading + 3), ("init", init, leading + 2)] {
        let Some(x) = x else { continue };
        if x.rank() < least {
            let (shape, rank) = (x.shape(), x.rank());
            bail!(Shape, "chain", "{name} {shape:?} has rank {rank}, but needs at least {least}");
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
    let (own, width) = (init.shape(), init.shape()[init.rank() - 1]);
    if width != rows {
        bail!(
            Shape,
            "chain",
            "init {own:?} has {width} columns but the matrices of xs have {rows} rows"
        );
    }
    let x = Tensor::stand_in(shape, xs.dtype())?;
    Ok(ProductPlan::new("chain", &init.to_stand_in(), &x, leading)?.shape().to_vec())
}
