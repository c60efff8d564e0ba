//! The checks on the CPU. In each, a tensor's own axes follow `steps` others, which errors leave out.

use dioid_tensor::internal::{CHUNK, Dims, FloatElement, Reader, broadcast};
use dioid_tensor::op::Input;
use dioid_tensor::{Result, Tensor, bail};

use crate::rules::{Domain, Selective};
use crate::selective::cpu::integer::{Integer, limits, magnitude_bits};
use crate::wide::distinct;

/// Refuses the first value of the argument `name` that lies outside the domain.
pub fn check_domain<F: FloatElement>(
    domain: Domain,
    name: &str,
    x: Input<'_>,
    steps: usize,
) -> Result<()> {
    let all = distinct(x.layout());
    if let Domain::NonNegative = domain {
        let zero = Tensor::scalar(F::default());
        if let Some((at, [value, _])) = first_below::<F>(x.with_layout(&all), zero.as_input())? {
            let place = &unravel(at, all.shape())[steps..];
            let rule = "the values of max_times must be at least 0";
            bail!(Value, "", "{name}{place:?} is {value:?}, but {rule}");
        }
    } else if let count @ 2.. = all.shape()[steps] {
        let [better, worse] = [0..count - 1, 1..count].map(|ranks| {
            let outer = all.shape()[..steps].iter().map(|&size| 0..size);
            all.block(&outer.chain([ranks]).collect::<Vec<_>>())
        });
        let fault = first_below::<F>(x.with_layout(&better), x.with_layout(&worse))?;
        if let Some((at, [value, next])) = fault {
            let place = &unravel(at, better.shape())[steps..];
            let fault = format!("{name}{place:?} is {value:?} and the next component is {next:?}");
            bail!(Value, "", "{fault}, but those of kmax must be in descending order");
        }
    }
    Ok(())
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

/// Refuses the first result of an integer product that does not fit its dtype.
///
/// The kernels saturate each result. That is exact whenever the winner fits, since a term that overflows
/// toward the zero loses anyway. Two values within half the dtype's range cannot overflow, so one pass
/// over the operands clears nearly every product. The others are computed again in i128.
pub fn check_overflow<T: Integer>(
    semiring: Selective,
    [a, b]: [Input<'_>; 2],
    matrix_axes: usize,
    steps: usize,
) -> Result<()> {
    let (zero, greatest) = limits(semiring, T::DTYPE);
    if magnitude_bits::<T>([a, b], zero)? < greatest.count_ones() {
        return Ok(());
    }
    let [(a_batch, a_own), (b_batch, b_own)] =
        [a, b].map(|x| x.shape().split_at(x.shape().len() - matrix_axes));
    let batch = broadcast(("lhs", a_batch), ("rhs", b_batch))?;
    let (m, k, n) = if matrix_axes == 0 { (1, 1, 1) } else { (a_own[0], a_own[1], b_own[1]) };
    let shape = [&batch[..], &[m, n][..matrix_axes]].concat();
    let lhs = Reader::<T>::broadcast(a, &[&batch[..], a_own].concat())?;
    let rhs = Reader::<T>::broadcast(b, &[&batch[..], b_own].concat())?;
    let (mut lhs, mut rhs) = (lhs.cursor(), rhs.cursor());

    let total = |[a, b]: [i64; 2]| i128::from(a) + i128::from(b);
    // The best term is the one that lies furthest from the zero, on the side of the other values.
    let merit = |term| if zero < 0 { total(term) } else { -total(term) };
    let blocks = |row| (0..n).step_by(CHUNK).map(move |first| (row, first));
    let mut winners = Vec::new();
    for (row, first) in (0..batch.iter().product::<usize>() * m).flat_map(blocks) {
        winners.clear();
        winners.resize(CHUNK.min(n - first), None);
        for p in 0..k {
            let left = lhs.chunk(row * k + p, 1)[0].to_index();
            let rights = rhs.chunk((row / m * k + p) * n + first, winners.len());
            for (winner, &right) in winners.iter_mut().zip(rights) {
                let term = [left, right.to_index()];
                if !term.contains(&zero) && winner.is_none_or(|old| merit(term) > merit(old)) {
                    *winner = Some(term);
                }
            }
        }
        for (col, &winner) in (first..).zip(&winners) {
            let Some(term @ [left, right]) = winner else { continue };
            let sum = total(term);
            if sum == zero.into() || !(i128::from(!greatest)..=greatest.into()).contains(&sum) {
                bail!(
                    Value,
                    "",
                    "the product of lhs and rhs at {:?} is {left} + {right} = {sum}, which does not fit {}, where {zero} is the semiring's zero",
                    &unravel(row * n + col, &shape)[steps..],
                    a.dtype()
                );
            }
        }
    }
    Ok(())
}

/// The index of the element at a row-major `position`.
fn unravel(mut position: usize, shape: &[usize]) -> Dims {
    let mut index = Dims::from_slice(shape);
    for slot in index.iter_mut().rev() {
        (*slot, position) = (position % *slot, position / *slot);
    }
    index
}
