//! One call of each public operation, written so that its arguments can come from anywhere.
//!
//! The tests in this crate feed the calls recorded, hostile and shared arguments, and the benchmark
//! `scaling` feeds them growing ones. So a new operation is listed here once, and in `golden/make.py`.

mod arguments;
mod basic;
mod layers;
mod loops;
mod products;
mod structured;
mod variations;

use dioid::{Result, Tensor, Tree, vjp};

pub use self::arguments::{Arguments, Kind, Sizes, Usual};

type Call = dyn Fn(&mut dyn Arguments) -> Result<Vec<Tensor>> + Send + Sync;

/// A named call.
pub struct Operator {
    /// No other has it.
    pub name: String,
    /// Draws the arguments, and gives the results.
    pub call: Box<Call>,
}

impl Operator {
    fn new<Y: Tree>(
        name: &str,
        call: impl Fn(&mut dyn Arguments) -> Result<Y> + Send + Sync + 'static,
    ) -> Self {
        Self { name: name.to_owned(), call: Box::new(move |a| Ok(call(a)?.leaves())) }
    }

    /// The results, and then the gradients of the tracked arguments if any result has some. Each
    /// result's cotangent is `cotangent` of it.
    pub fn passes(
        &self,
        arguments: &mut dyn Arguments,
        cotangent: fn(&Tensor) -> Result<Tensor>,
    ) -> Result<Vec<Tensor>> {
        let results = (self.call)(arguments)?;
        let tracked =
            |all: &[Tensor]| all.iter().filter(|x| x.is_tracked()).cloned().collect::<Vec<_>>();
        let (outputs, inputs) = (tracked(&results), tracked(arguments.drawn()));
        if outputs.is_empty() {
            return Ok(results);
        }
        Ok([results, vjp(&outputs, &outputs.map_leaves(cotangent)?, &inputs)?].concat())
    }
}

/// Operators, from their names and the expressions that call them. `a` names the [`Arguments`].
macro_rules! operators {
    ($a:ident; $($name:expr => $call:expr,)+) => {
        vec![$($crate::Operator::new(&$name, move |$a| Ok($call))),+]
    };
}
use operators;

/// Every operator.
pub fn all() -> Vec<Operator> {
    let families =
        [basic::all, products::all, loops::all, layers::all, structured::all, variations::all];
    families.into_iter().flat_map(|family| family()).collect()
}
