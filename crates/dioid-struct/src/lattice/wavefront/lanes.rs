//! Between a run of numbers for each lane, and a run of vectors.

use dioid_cpu::dispatch;
use dioid_cpu::simd::{Isa, Level, MAX_LANES, Real, Vector};
use dioid_cpu::transpose::transposed;

/// Writes `len` vectors for each set of `firsts`. Each lane reads its own one of the `sources` from its own place in
/// the set on, with zeros before the start and after the end.
#[inline(never)]
pub fn interleave<I: Real, T: Real>(
    level: Level,
    sources: &[&[I]],
    firsts: &[isize],
    len: usize,
    out: &mut [T],
) {
    dispatch!(level, |isa| {
        // A block of columns is whole vectors of either type.
        let (lanes, block) = (isa.lanes::<T>(), isa.lanes::<T>().max(isa.lanes::<I>()));
        let (sources, padded, mut copies) =
            (&sources[..lanes], len.next_multiple_of(block), Vec::new());
        for (firsts, out) in
            firsts.chunks_exact(lanes).zip(out.chunks_exact_mut((len * lanes).max(1)))
        {
            let (mut lines, mut is_whole) = ([&[][..]; MAX_LANES], true);
            for lane in 0..lanes {
                let line =
                    sources[lane].get(firsts[lane] as usize..).and_then(|rest| rest.get(..padded));
                (lines[lane], is_whole) = (line.unwrap_or_default(), is_whole & line.is_some());
            }
            if !is_whole {
                copy_padded(sources, firsts, padded, &mut copies);
                for lane in 0..lanes {
                    lines[lane] = &copies[lane * padded..];
                }
            }
            for lane in 0..lanes {
                lines[lane] = &lines[lane][..padded];
            }
            for (index, out) in out.chunks_mut(block * lanes).take(padded / block).enumerate() {
                let mut squares = [[Vector::of(isa, 0.0); MAX_LANES]; 2];
                for lane in 0..lanes {
                    [squares[0][lane], squares[1][lane]] =
                        converted(isa, &lines[lane][index * block..][..block]);
                }
                let squares = [transposed(squares[0]), transposed(squares[1])];
                for at in 0..block {
                    if let Some(out) = out.get_mut(at * lanes..(at + 1) * lanes) {
                        squares[at / lanes][at % lanes].store(out);
                    }
                }
            }
        }
    });
}

/// A block of values as one vector, or as two if they are widened. Without the loads of whole vectors, the compiler
/// would transpose a number at a time.
#[inline(always)]
fn converted<I: Real, T: Real, S: Isa>(isa: S, block: &[I]) -> [Vector<T, S>; 2] {
    let (lanes, mut all) = (Vector::<I, S>::LANES, [T::zero(); 2 * MAX_LANES]);
    for (values, to) in block.chunks_exact(lanes).zip(all.chunks_exact_mut(lanes)) {
        let values = Vector::load(isa, values);
        for lane in 0..lanes {
            to[lane] = T::of(values.lanes()[lane].as_f64());
        }
    }
    [Vector::load(isa, &all), Vector::load(isa, &all[Vector::<T, S>::LANES..])]
}

/// Copies `len` numbers of each source, with zeros for those that it lacks.
#[inline(never)]
fn copy_padded<I: Real>(sources: &[&[I]], firsts: &[isize], len: usize, copies: &mut Vec<I>) {
    copies.clear();
    copies.resize(sources.len() * len, I::zero());
    for ((values, &first), copy) in sources.iter().zip(firsts).zip(copies.chunks_exact_mut(len)) {
        let copy = copy.get_mut(first.min(0).unsigned_abs()..).unwrap_or_default();
        let values = values.get(first.max(0) as usize..).unwrap_or_default();
        let count = copy.len().min(values.len());
        copy[..count].copy_from_slice(&values[..count]);
    }
}

/// Writes some `vectors` from the place `first` on in each of the `records`, which belong to the first lanes.
#[inline(never)]
pub fn deinterleave<T: Real>(level: Level, vectors: &[T], records: &mut [&mut [T]], first: usize) {
    dispatch!(level, |isa| {
        let lanes = isa.lanes::<T>();
        for (block, vectors) in vectors.chunks(lanes * lanes).enumerate() {
            let (at, mut square) = (first + block * lanes, [Vector::of(isa, 0.0); MAX_LANES]);
            for index in 0..lanes {
                if let Some(vector) = vectors.get(index * lanes..(index + 1) * lanes) {
                    square[index] = Vector::load(isa, vector);
                }
            }
            let square = transposed(square);
            for lane in 0..lanes {
                if let Some(record) = records.get_mut(lane) {
                    square[lane].store(&mut record[at..at + vectors.len() / lanes]);
                }
            }
        }
    });
}
