//! Floats that are no elements of a semiring. NaN is an element of all.

use dioid_tensor::internal::{CHUNK, FloatElement, Reader};
use dioid_tensor::op::Input;
use dioid_tensor::{Result, Tensor, bail, try_float};

use super::{distinct, unravel};

/// The rule that a semiring's elements obey.
#[derive(Clone, Copy)]
pub enum Domain {
    NonNegative,
    /// No component is below the next.
    Descending,
}

impl Domain {
    /// Refuses the first faulty value of the argument `name`, whose own axes follow `steps` others.
    pub(super) fn check(self, name: &str, x: Input<'_>, steps: usize) -> Result<()> {
        try_float!(x.dtype(), F => self.check_as::<F>(name, x, steps))
    }

    fn check_as<F: FloatElement>(self, name: &str, x: Input<'_>, steps: usize) -> Result<()> {
        let all = distinct(x.layout());
        if let Self::NonNegative = self {
            let zero = Tensor::scalar(F::default());
            if let Some((at, [value, _])) = first_below::<F>(x.with_layout(&all), zero.as_input())?
            {
                let place = &unravel(at, all.shape())[steps..];
                bail!(
                    Value,
                    "",
                    "{name}{place:?} is {value:?}, but the values of max_times must be at least 0"
                );
            }
        } else if let count @ 2.. = all.shape()[steps] {
            let [better, worse] = [0..count - 1, 1..count].map(|ranks| {
                let outer = all.shape()[..steps].iter().map(|&size| 0..size);
                all.block(&outer.chain([ranks]).collect::<Vec<_>>())
            });
            let fault = first_below::<F>(x.with_layout(&better), x.with_layout(&worse))?;
            if let Some((at, [value, next])) = fault {
                let place = &unravel(at, better.shape())[steps..];
                bail!(
                    Value,
                    "",
                    "{name}{place:?} is {value:?} and the next component is {next:?}, but those of kmax must be in descending order"
                );
            }
        }
        Ok(())
    }

    /// Bools, of which one is true if `x` has a faulty value.
    #[cfg(feature = "cuda")]
    pub(super) fn faults(self, x: &Tensor, steps: usize) -> Result<Tensor> {
        let Self::Descending = self else { return x.lt(0) };
        // A lone component is compared with itself.
        let (count, axis) = (x.shape()[steps], steps as isize);
        let pairs = (count - 1).max(1);
        x.slice(axis, ..pairs)?.lt(x.slice(axis, count - pairs..))
    }
}

/// The first position at which `x` is below `floor`, which broadcasts to it, and both values there.
fn first_below<F: FloatElement>(
    x: Input<'_>,
    floor: Input<'_>,
) -> Result<Option<(usize, [F::Wide; 2])>> {
    let readers = [Reader::<F>::new(x)?, Reader::broadcast(floor, x.shape())?];
    let ([mut values, mut floors], len) =
        (readers.each_ref().map(Reader::cursor), x.layout().len());
    for start in (0..len).step_by(CHUNK) {
        let size = CHUNK.min(len - start);
        let pairs = values.chunk(start, size).iter().zip(floors.chunk(start, size));
        let pairs = pairs.map(|(value, floor)| [value.widen(), floor.widen()]);
        // A fold has no early exit, and so is vectorised.
        if pairs.clone().fold(false, |any, [value, floor]| any | (value < floor)) {
            return Ok((start..).zip(pairs).find(|(_, [value, floor])| value < floor));
        }
    }
    Ok(None)
}
