//! A named call of one operation.

use dioid::{Result, Tensor, Tree, vjp};

use crate::arguments::Arguments;

type Call = dyn Fn(&mut dyn Arguments) -> Result<Vec<Tensor>> + Send + Sync;

/// A named call.
pub struct Operator {
    /// The name, which is unique in the catalogue.
    pub name: String,
    /// Draws the arguments, and gives the results.
    pub call: Box<Call>,
}

impl Operator {
    pub(crate) fn new<Y: Tree>(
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
        vec![$($crate::operator::Operator::new(&$name, move |$a| Ok($call))),+]
    };
}
pub(crate) use operators;
