//! A call among candle's own nodes.

use candle_core::{Result, Tensor as Candle, Var};
use dioid::Tensor;
use dioid_candle::{call, call_list};

use crate::{CPU, assert_refused, gradient, values};

fn pair(x: &Candle) -> Result<[Candle; 2]> {
    call([x], |[x]| Ok([(&x * 3.0)?, x.sqrt()?]))
}

#[test]
fn only_the_results_that_the_loss_uses_pass_anything() -> Result<()> {
    let x = Var::new(&[0.0f64, 4.0], CPU)?;
    let [triple, root] = pair(&x)?;
    assert_eq!(gradient(&(&triple + &root)?, &x), [f64::INFINITY, 3.25]);
    // A cotangent of zeros for the root would make the first NaN.
    assert_eq!(gradient(&triple, &x), [3.0, 3.0]);
    Ok(())
}

#[test]
fn a_failed_pass_leaves_nothing_for_the_next() -> Result<()> {
    let x = Var::new(&[1.0f64], CPU)?;
    let [triple, root] = pair(&x)?;
    let has_no_gradient = call([&triple], |[y]| y.square())?.backward()?.remove(&x).unwrap();
    for loss in [(&root + &has_no_gradient)?, (&has_no_gradient + &root)?] {
        assert_refused(loss.backward(), &["cannot be differentiated", "dioid::grad"]);
        assert_eq!(gradient(&triple, &x), [3.0]);
    }
    Ok(())
}

#[test]
fn threads_run_backward_through_one_graph() -> Result<()> {
    let x = Var::new(&[4.0f64], CPU)?;
    let results = pair(&x)?;
    std::thread::scope(|scope| {
        for (y, slope) in results.iter().zip([3.0, 0.25]) {
            let x = &x;
            scope.spawn(move || (0..200).for_each(|_| assert_eq!(gradient(y, x), [slope])));
        }
    });
    Ok(())
}

#[test]
fn inputs_may_be_many_repeated_unused_or_returned() -> Result<()> {
    let (x, unused) = (Var::new(&[2.0f32], CPU)?, Var::new(&[1.0f32], CPU)?);
    let inputs = std::iter::repeat_n(x.as_tensor(), 20_000);
    assert_eq!(gradient(&call_list(inputs, |all| Tensor::stack(&all, 0))?, &x), [20_000.0]);
    let same = call([&unused, &x], |[_, x]| Ok(x))?;
    assert_eq!([gradient(&same, &x), gradient(&same, &unused)], [[1.0], [0.0]]);
    assert_eq!(values(&call([], |[]| Tensor::arange(2))?), [0.0, 1.0]);
    assert!(call([&x], |_| Ok(Vec::new()))?.is_empty());
    Ok(())
}

#[test]
fn what_depends_on_no_variable_is_a_constant() -> Result<()> {
    let x = Var::new(&[1.0f32, 5.0], CPU)?;
    let [detached, winner] = call([&x], |[x]| Ok([x.detach(), x.argmax(0)?]))?;
    assert!(!detached.track_op() && !winner.track_op());
    assert!(!call([&detached], |[x]| x.exp())?.track_op());
    Ok(())
}
