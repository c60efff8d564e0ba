//! Einstein summation in any commutative semiring.
//!
//! | File | Job |
//! | --- | --- |
//! | `equation` | from the text and the operands' shapes to a label for each axis |
//! | `order` | which two tensors to contract next |
//! | `network` | the steps of that order, as products and sums |

mod equation;
pub mod network;
mod order;

use std::borrow::Borrow;

use dioid_tensor::{Result, Tensor, bail};

use self::equation::Equation;
use crate::semiring::Semiring;

const OP: &str = "einsum";

/// The ⊕ over all letters that the result lacks of the ⊗ of the `operands`, in NumPy's notation.
///
/// - A letter that an operand repeats takes its diagonal, and `...` stands for axes that broadcast. So does any
///   axis of size 1.
/// - Without `->`, the result has `...` and then the letters that occur once, in alphabetical order.
/// - Every character outside ASCII is a letter too. A component axis has none.
///
/// The operands are contracted in pairs, each by a [`matmul`](crate::matmul) or a [`mul`](crate::mul), after a
/// [`sum`](crate::sum) over the letters that only one has. The order is the cheapest for up to 10 operands, and a
/// greedy one for more. f16 and bf16 are rounded once.
///
/// ```
/// use dioid_semiring::{Semiring, Tensor, einsum};
///
/// // The cheapest round trip of three hops.
/// let roads = Tensor::from_vec(vec![9.0f32, 1.0, 5.0, 5.0, 9.0, 2.0, 3.0, 5.0, 9.0], [3, 3])?;
/// let trip = einsum("ij,jk,ki->", &[&roads, &roads, &roads], &Semiring::MIN_PLUS)?;
/// assert_eq!(trip.item::<f32>()?, 6.0);
/// # Ok::<(), dioid_semiring::Error>(())
/// ```
///
/// # Errors
/// If the equation is malformed, or does not fit the operands' ranks or sizes; the message points at the letter.
/// Also if the semiring is your own and not [commutative](crate::Algebra::is_commutative), or as `matmul`.
pub fn einsum(
    equation: &str,
    operands: &[impl Borrow<Tensor>],
    semiring: &Semiring,
) -> Result<Tensor> {
    contract(equation, &Vec::from_iter(operands.iter().map(Borrow::borrow)), semiring)
}

fn contract(equation: &str, operands: &[&Tensor], semiring: &Semiring) -> Result<Tensor> {
    if semiring.properties().may_not_commute {
        bail!(
            Value,
            OP,
            "the {semiring} semiring's product is not known to commute; if it does, say so in `Algebra::is_commutative`"
        );
    }
    let (equation, leading) = (Equation::parse(equation)?, semiring.leading());
    for (at, operand) in operands.iter().enumerate() {
        let (dtype, first) = (operand.dtype(), operands[0].dtype());
        if dtype != first {
            bail!(DType, OP, "operand {at} has dtype {dtype}, but operand 0 has {first}");
        }
        semiring.check(OP, &format!("operand {at}"), operand)?;
    }
    let shapes: Vec<_> = operands.iter().map(|operand| &operand.shape()[leading..]).collect();
    let mut network = equation.bind(&shapes)?;
    let shape_of = |labels: &[usize]| {
        let sizes = labels.iter().map(|&label| network.sizes[label]);
        Vec::from_iter(semiring.components().into_iter().chain(sizes))
    };

    // An axis of size 1 has nothing to sum, and without it no operand broadcasts.
    let shape = shape_of(&network.result);
    for labels in network.operands.iter_mut().chain([&mut network.result]) {
        labels.retain(|&label| network.sizes[label] != 1);
    }
    let squeezed = |(operand, labels): (&&Tensor, &Vec<usize>)| {
        semiring.admit(OP, "an operand", operand)?.reshape(shape_of(labels))
    };
    let operands: Vec<_> =
        operands.iter().zip(&network.operands).map(squeezed).collect::<Result<_>>()?;
    let plan = network.plan();
    let result = match &semiring.memory {
        Some(memory) => memory.contraction(plan, &operands, semiring)?,
        None => plan.contract(&operands, semiring)?,
    };
    result.to_dtype(operands[0].dtype())?.reshape(shape)
}
