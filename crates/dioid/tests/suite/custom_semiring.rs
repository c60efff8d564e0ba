//! A semiring of our own, in a scan of matrix products under a memory budget.

use dioid::checkpoint::{Schedule, plan};
use dioid::flow::Scan;
use dioid::semiring::{Algebra, Semiring, check_laws, matmul, sum};
use dioid::{DType, Key, Result, Tensor, Tree, grad};

const STEPS: usize = 200;
const STATES: usize = 5;
const BUDGET: usize = 2048;

/// Lengths: ⊕ is the hypotenuse and ⊗ the product. Squaring maps it to the ordinary semiring.
struct Euclidean;

impl Algebra for Euclidean {
    type Value = f64;

    fn zero(&self) -> f64 {
        0.0
    }
    fn one(&self) -> f64 {
        1.0
    }
    fn add(&self, a: f64, b: f64) -> f64 {
        a.hypot(b)
    }
    fn mul(&self, a: f64, b: f64) -> f64 {
        a * b
    }
    fn add_derivatives(&self, a: f64, b: f64) -> Option<[f64; 2]> {
        let length = a.hypot(b);
        Some(if length == 0.0 { [0.0; 2] } else { [a / length, b / length] })
    }
    fn mul_derivatives(&self, a: f64, b: f64) -> Option<[f64; 2]> {
        Some([b, a])
    }
}

/// The start `[1, STATES]` and the moves `[STEPS, STATES, STATES]`.
type Inputs = (Tensor, Tensor);

/// The ⊕ over all paths of the ⊗ of their moves.
fn total((start, moves): &Inputs, semiring: &Semiring, scan: Scan) -> Result<Tensor> {
    let step = |state: Tensor, matrix: Tensor| Ok((matmul(&state, &matrix, semiring)?, ()));
    let (end, ()) = scan.run(start.clone(), moves, step)?;
    sum(&end.squeeze(0)?, 0, semiring)
}

/// The same by ordinary products of squares, with no semiring and no scan.
fn by_squares((start, moves): &Inputs) -> Result<Tensor> {
    let mut state = start.square()?;
    for matrix in moves.square()?.unbind(0)? {
        state = state.matmul(&matrix)?;
    }
    state.sum_all()?.sqrt()
}

fn assert_close(what: &str, actual: &Tensor, expected: &Tensor) -> Result<()> {
    assert_eq!(actual.shape(), expected.shape());
    let largest = |x: &Tensor| x.abs()?.max_all()?.item::<f64>();
    let error = largest(&(actual - expected)?)? / largest(expected)?;
    assert!(error < 1e-9, "{what} has a relative error of {error}");
    Ok(())
}

pub fn run() -> Result<()> {
    let semiring = Semiring::custom(Euclidean);
    check_laws(&Tensor::from_vec(vec![0.0f64, 0.25, 1.0, 1.5, 7.0], [5])?, 1e-12, &semiring)?;
    // Negative numbers are no lengths: -1 ⊕ 0 is 1.
    assert!(check_laws(&Tensor::from_vec(vec![-1.0f64, 2.0], [2])?, 1e-12, &semiring).is_err());

    // Moves of this size keep the state near 1.
    let keys = Key::new(0).split(2)?;
    let start = (keys.index(0)?.uniform([1, STATES], DType::F64)? + 0.5)?;
    let moves = ((keys.index(1)?.uniform([STEPS, STATES, STATES], DType::F64)? + 0.5)? * 0.43)?;
    let inputs = (start, moves).tracked();

    // The budget is too small for every carry, so steps are recomputed.
    let schedule = Schedule::budget(BUDGET)?;
    let plans = plan(&inputs, |inputs| total(&inputs, &semiring, Scan::new().schedule(schedule)))?;
    assert!(plans[0].recomputed_steps > 0 && plans[0].peak_bytes <= BUDGET, "{plans:?}");

    let value = total(&inputs, &semiring, Scan::new().schedule(schedule))?;
    let (d_start, d_moves) = grad(&value, &inputs)?;
    for expected in [total(&inputs, &semiring, Scan::new())?, by_squares(&inputs)?] {
        let gradients = grad(&expected, &inputs)?;
        assert_close("the value", &value, &expected)?;
        assert_close("the start's gradient", &d_start, &gradients.0)?;
        assert_close("the moves' gradient", &d_moves, &gradients.1)?;
    }

    // Scaling one step's moves scales the value alike, so Euler's theorem holds at each step.
    let euler = (d_moves * &inputs.1)?.sum(2)?.sum(1)?;
    assert_close("Euler's sum", &euler, &value.broadcast_to([STEPS])?)
}
