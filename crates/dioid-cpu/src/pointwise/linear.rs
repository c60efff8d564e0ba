//! A linear recurrence, `h = p · h + q` or its gradient's `h = (h + q) · p`, without the interpreter.
//!
//! On narrow rows, dispatching its two instructions would take several times as long as their arithmetic.

use std::ops::{Add, Mul};

use super::code::{Cursor, Instruction, Place, Rows};
use super::function::Function;
use crate::dispatch;
use crate::simd::{Isa, Level, Real, Vector};

/// The indices of the places that such code names.
#[derive(Clone, Copy)]
pub(super) struct Linear {
    multiplies_first: bool,
    /// The two arguments of the first instruction, and the other one of the second.
    arguments: [u8; 3],
    /// The first result, unless it is a temporary.
    between: Option<u8>,
    result: u8,
}

impl Linear {
    /// Recognises a product and a sum, in either order, of which the second takes the first.
    pub fn of(code: &[Instruction], places: &[Place]) -> Option<Self> {
        let [first, second] = code else { return None };
        let multiplies_first = match (first.function, second.function) {
            (Function::Mul, Function::Add) => true,
            (Function::Add, Function::Mul) => false,
            _ => return None,
        };
        let other = match second.arguments {
            [taken, other, _] | [other, taken, _] if taken == first.result => other,
            _ => return None,
        };
        let is_kept = |index: u8| !matches!(places[usize::from(index)], Place::Register(_));
        let arguments = [first.arguments[0], first.arguments[1], other];
        let between = is_kept(first.result).then_some(first.result);
        let suits = first.rounding.or(second.rounding).is_none()
            && other != first.result
            && arguments.into_iter().chain([second.result]).all(is_kept);
        suits.then_some(Self { multiplies_first, arguments, between, result: second.result })
    }

    /// # Safety
    /// Each index is that of a cursor, which covers `rows`. Those of the results are writable.
    #[inline(never)]
    pub unsafe fn run<T: Real>(self, level: Level, rows: Rows, cursors: &[Cursor<T>]) {
        let cursor = |index: u8| cursors[usize::from(index)];
        let ([x, y, z], result) = (self.arguments.map(cursor), cursor(self.result));
        // The result then overwrites a temporary.
        let between = self.between.map_or(result, cursor);
        dispatch!(level, |isa| {
            let lanes = isa.lanes::<T>();
            let whole = rows.width - rows.width % lanes;
            for step in 0..rows.steps as isize {
                let (x, y, z) = (x.row(step, 0), y.row(step, 0), z.row(step, 0));
                let (between, result) = (between.row(step, 0), result.row(step, 0));
                // SAFETY: the caller's promise. No two of the slices live at once.
                unsafe {
                    for at in (0..whole).step_by(lanes) {
                        let (x, y) = (Vector::read(isa, x.add(at)), Vector::read(isa, y.add(at)));
                        let [first, second] = self.evaluate(x, y, Vector::read(isa, z.add(at)));
                        first.store(std::slice::from_raw_parts_mut(between.add(at), lanes));
                        second.store(std::slice::from_raw_parts_mut(result.add(at), lanes));
                    }
                    // A load from a masked store would have to wait for it to reach the cache.
                    for at in whole..rows.width {
                        let values = self.evaluate(*x.add(at), *y.add(at), *z.add(at));
                        [*between.add(at), *result.add(at)] = values;
                    }
                }
            }
        });
    }

    #[inline(always)]
    fn evaluate<V: Copy + Add<Output = V> + Mul<Output = V>>(self, x: V, y: V, z: V) -> [V; 2] {
        if self.multiplies_first { [x * y, x * y + z] } else { [x + y, (x + y) * z] }
    }
}
