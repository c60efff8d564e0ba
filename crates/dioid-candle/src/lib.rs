//! Runs [dioid](https://docs.rs/dioid)'s operators on candle tensors, forward and backward.
//!
//! [`call`] takes any closure of dioid operators. dioid's own history of that closure becomes a few nodes of
//! candle's graph, so a model keeps its `Var`s, its `backward` and its optimiser.

#[cfg(dioid_candle_cuda)]
mod cuda;
mod graph;
mod outputs;
mod values;

use std::collections::hash_map::{Entry, HashMap};

use candle_core::{Device, Error, Result, Tensor as Candle};
use dioid_tensor::{Tensor, borrowing};

use self::graph::History;
pub use self::outputs::Outputs;
use self::values::Source;

/// Calls `f` with dioid tensors that read the memory of candle's `inputs`, and gives its results to candle.
///
/// The results are a tensor, an array of them or a `Vec`. candle's `backward` passes gradients from any of them
/// to all the inputs.
///
/// ```
/// use candle_core::{Device, Tensor, Var};
/// use dioid::semiring::{Semiring, matmul};
///
/// let a = Var::new(&[[1.0f32, 5.0]], &Device::Cpu)?;
/// let b = Tensor::new(&[[2.0f32], [1.0]], &Device::Cpu)?;
/// let y = dioid_candle::call([&a, &b], |[a, b]| matmul(&a, &b, &Semiring::MAX_PLUS))?;
/// assert_eq!(y.to_vec2::<f32>()?, [[6.0]]);
/// assert_eq!(y.backward()?.get(&a).unwrap().to_vec2::<f32>()?, [[0.0, 1.0]]);
/// # Ok::<(), candle_core::Error>(())
/// ```
///
/// dioid has no u32, so such an input arrives as a copy in i64. candle has no bool, so such a result becomes u8.
/// The tensors that `f` is given have no values once it has returned.
///
/// # Errors
/// If the inputs are on two devices or on one that it cannot take, if an input or a result has a dtype that the other library lacks, or if `f`
/// fails.
pub fn call<const N: usize, Y: Outputs>(
    inputs: [&Candle; N],
    f: impl FnOnce([Tensor; N]) -> dioid_tensor::Result<Y>,
) -> Result<Y::Candle> {
    call_list(inputs, |lent| f(lent.try_into().expect("there is one for each input")))
}

/// As [`call`], for a number of inputs that is known only at run time.
///
/// ```
/// use candle_core::{Device, Tensor};
///
/// let rows = vec![Tensor::new(&[1.0f32, 2.0], &Device::Cpu)?; 5];
/// let stacked = dioid_candle::call_list(&rows, |rows| dioid::Tensor::stack(&rows, 0))?;
/// assert_eq!(stacked.dims(), [5, 2]);
/// # Ok::<(), candle_core::Error>(())
/// ```
///
/// # Errors
/// As [`call`].
pub fn call_list<'a, Y: Outputs>(
    inputs: impl IntoIterator<Item = &'a Candle>,
    f: impl FnOnce(Vec<Tensor>) -> dioid_tensor::Result<Y>,
) -> Result<Y::Candle> {
    run(inputs.into_iter().collect(), Box::new(|lent| f(lent).map(Y::into_list))).map(Y::from_list)
}

type Body<'a> = Box<dyn FnOnce(Vec<Tensor>) -> dioid_tensor::Result<Vec<Tensor>> + 'a>;

fn run(inputs: Vec<&Candle>, body: Body<'_>) -> Result<Vec<Candle>> {
    let device = inputs.first().map_or(&Device::Cpu, |x| x.device());
    // An input that is repeated is lent once. candle would add up its gradients in a chain that it frees recursively.
    let (mut distinct, mut places) = (Vec::new(), HashMap::new());
    for (index, x) in inputs.iter().enumerate() {
        if let Entry::Vacant(place) = places.entry(x.id()) {
            place.insert(distinct.len());
            distinct.push(values::readable(index, x, device)?);
        }
    }
    let sources: Vec<_> = distinct.iter().map(Source::new).collect();
    let (lent, roots, results) = borrowing(|scope| {
        let lent = sources.iter().map(|source| source.lend(scope)).collect::<Result<Vec<_>>>()?;
        // candle overwrites its variables, so their memory is borrowed only while a pass runs.
        scope.suspend();
        let arguments = inputs.iter().map(|x| lent[places[&x.id()]].clone());
        let outputs = body(arguments.collect()).map_err(Error::wrap)?;
        let roots = outputs.iter().map(|y| y.is_tracked().then(|| y.clone())).collect();
        let results =
            outputs.into_iter().enumerate().map(|(index, y)| values::export(index, y, device));
        Ok::<_, Error>((lent, roots, results.collect::<Result<_>>()?))
    })?;
    drop(sources);
    History::new(distinct, lent, roots).record(results, device)
}

#[cfg(doctest)]
#[doc = include_str!("../../../docs/candle.md")]
mod manual {}
