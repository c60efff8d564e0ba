//! An interpreter for straight-line elementwise code, whose temporaries stay in L1.
//!
//! ```text
//! for each block of columns:
//!     for each step, which is a row:
//!         for each instruction:
//!             result[block] = function(arguments[block])
//! ```

use super::function::Function;
use super::linear::Linear;
use super::rounding::Rounding;
use crate::dispatch;
use crate::memory::{Result, Scratch};
use crate::simd::{self, Level, Real};
use crate::tuning::POINTWISE_BLOCK;

/// The most places that [`Code`] may name.
pub const MAX_PLACES: usize = 64;
const FEW_PLACES: usize = 6;

/// Where an instruction reads or writes a row.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Place {
    Input(usize),
    Output(usize),
    /// The row of an output that the step before wrote. Such an output has one row more than there
    /// are steps, and the caller fills the one before the first step.
    Before(usize),
    /// A temporary.
    Register(usize),
}

#[derive(Clone, Copy)]
pub(super) struct Instruction {
    pub function: Function,
    /// Indices of places. Those that the function does not take repeat the first.
    pub arguments: [u8; 3],
    pub result: u8,
    pub rounding: Option<Rounding>,
}

/// A list of elementwise instructions.
#[derive(Clone, Default)]
pub struct Code {
    places: Vec<Place>,
    instructions: Vec<Instruction>,
}

/// The rows that [`Code`] runs over.
#[derive(Clone, Copy, Debug)]
pub struct Rows {
    /// Their number.
    pub steps: usize,
    /// The elements of each.
    pub width: usize,
    /// Whether the last comes first.
    pub reverse: bool,
}

impl Code {
    /// Appends `result = function(arguments)`.
    ///
    /// # Panics
    /// If `result` is read-only or is an argument, or there are more than [`MAX_PLACES`].
    pub fn push(&mut self, function: Function, arguments: &[Place], result: Place) {
        assert!(
            matches!(result, Place::Output(_) | Place::Register(_)) && !arguments.contains(&result)
        );
        let arguments = [0, 1, 2].map(|i| self.index(*arguments.get(i).unwrap_or(&arguments[0])));
        let result = self.index(result);
        self.instructions.push(Instruction { function, arguments, result, rounding: None });
    }

    /// Rounds the latest instruction's result, if the code runs on f32.
    pub fn round(&mut self, rounding: Option<Rounding>) {
        self.instructions.last_mut().into_iter().for_each(|last| last.rounding = rounding);
    }

    fn index(&mut self, place: Place) -> u8 {
        let index =
            self.places.iter().position(|&known| known == place).unwrap_or(self.places.len());
        if index == self.places.len() {
            assert!(index < MAX_PLACES);
            self.places.push(place);
        }
        index as u8
    }

    /// The number of instructions.
    pub fn size(&self) -> usize {
        self.instructions.len()
    }

    /// Runs the instructions on each row in turn. An input has a row for each step, or one for all.
    ///
    /// # Panics
    /// If a slice is missing or has the wrong length.
    #[inline(never)]
    pub fn run<T: Real>(
        &self,
        level: Level,
        rows: Rows,
        inputs: &[&[T]],
        outputs: &mut [&mut [T]],
    ) -> Result<()> {
        // Clearing the largest tables would take longer than a short row.
        match self.places.len().max(outputs.len()) {
            ..=FEW_PLACES => self.run_among::<T, FEW_PLACES>(level, rows, inputs, outputs),
            _ => self.run_among::<T, MAX_PLACES>(level, rows, inputs, outputs),
        }
    }

    /// [`run`](Self::run), with room for `N` places.
    #[inline(always)]
    fn run_among<T: Real, const N: usize>(
        &self,
        level: Level,
        rows: Rows,
        inputs: &[&[T]],
        outputs: &mut [&mut [T]],
    ) -> Result<()> {
        let Rows { steps, width, reverse } = rows;
        let Some(all) = steps.checked_mul(width).filter(|&all| all > 0) else { return Ok(()) };
        let block = width.min(POINTWISE_BLOCK).next_multiple_of(simd::MAX_LANES);
        let registers = self.places.iter().filter(|place| matches!(place, Place::Register(_)));
        let mut registers = Scratch::<T>::matrix(registers.count(), block)?;
        let mut free = registers.chunks_exact_mut(block);

        let (first, stride) =
            if reverse { (all - width, -(width as isize)) } else { (0, width as isize) };
        // An output has two places, and borrowing it for the second would end the first's pointer.
        let mut spans = [(std::ptr::null_mut(), 0); N];
        for (span, output) in spans.iter_mut().zip(outputs) {
            span.1 = output.len();
            span.0 = output.as_mut_ptr();
        }
        let mut cursors = [Cursor { at: std::ptr::null_mut(), step: 0, column: 0 }; N];
        for (cursor, &place) in cursors.iter_mut().zip(&self.places) {
            *cursor = match place {
                Place::Input(index) => {
                    let (at, len) = (inputs[index].as_ptr().cast_mut(), inputs[index].len());
                    assert!(len == all || len == width);
                    let (first, step) = if len == all { (first, stride) } else { (0, 0) };
                    Cursor { at: at.wrapping_add(first), step, column: 1 }
                }
                Place::Output(index) | Place::Before(index) => {
                    let ((at, len), written) = (spans[index], place == Place::Output(index));
                    assert!(len.checked_sub(width) == Some(all) || (written && len == all));
                    let skip = if len > all && written != reverse { width } else { 0 };
                    Cursor { at: at.wrapping_add(first + skip), step: stride, column: 1 }
                }
                Place::Register(_) => {
                    let at = free.next().expect("each was counted").as_mut_ptr();
                    Cursor { at, step: 0, column: 0 }
                }
            };
        }
        // SAFETY: the lengths were just checked against `rows`, and a register holds a block. An output's
        // two places are a row apart, and come from one pointer. `push` keeps each result apart from its
        // arguments, and `index` keeps every index below the number of cursors.
        unsafe {
            match Linear::of(&self.instructions, &self.places) {
                Some(linear) => linear.run(level, rows, &cursors),
                None => interpret(level, &self.instructions, rows, POINTWISE_BLOCK, &cursors),
            }
        }
        Ok(())
    }
}

impl Function {
    /// Writes the function of `arguments`, of which there are as many as it takes, to `out`.
    #[inline(never)]
    pub fn apply<T: Real>(self, level: Level, arguments: &[&[T]], out: &mut [T]) {
        let width = out.len();
        let input = |i| arguments.get(i).unwrap_or(&arguments[0])[..width].as_ptr().cast_mut();
        let cursors = [input(0), input(1), input(2), out.as_mut_ptr()];
        let cursors = cursors.map(|at| Cursor { at, step: 0, column: 1 });
        let code =
            [Instruction { function: self, arguments: [0, 1, 2], result: 3, rounding: None }];
        // SAFETY: each of the four cursors covers one row, and only the exclusive `out` is written.
        unsafe {
            interpret(level, &code, Rows { steps: 1, width, reverse: false }, width, &cursors)
        };
    }
}

/// Runs `code` on `rows`, `block` columns at a time. This is the only place where the functions are
/// compiled.
///
/// # Safety
/// Each index in `code` is that of a cursor, which covers `rows`, or a block if it is a register's. A
/// result is writable, and overlaps no argument of its instruction.
#[inline(never)]
unsafe fn interpret<T: Real>(
    level: Level,
    code: &[Instruction],
    rows: Rows,
    block: usize,
    cursors: &[Cursor<T>],
) {
    dispatch!(level, |isa| {
        let mut column = 0;
        while column < rows.width {
            let len = block.min(rows.width - column);
            for step in 0..rows.steps as isize {
                for Instruction { function, arguments, result, rounding } in code {
                    // SAFETY: the caller's promise. The only `Real` of four bytes is f32.
                    unsafe {
                        let out = cursors.get_unchecked(usize::from(*result)).row(step, column);
                        function.evaluate(
                            isa,
                            #[inline(always)]
                            |index| {
                                let cursor = cursors.get_unchecked(usize::from(arguments[index]));
                                std::slice::from_raw_parts(cursor.row(step, column), len)
                            },
                            std::slice::from_raw_parts_mut(out, len),
                        );
                        if let (Some(rounding), 4) = (rounding, size_of::<T>()) {
                            rounding.apply(isa, std::slice::from_raw_parts_mut(out.cast(), len));
                        }
                    }
                }
            }
            column += len;
        }
    });
}

/// A place's first row, and how far it moves with each step and each column.
#[derive(Clone, Copy)]
pub(super) struct Cursor<T> {
    at: *mut T,
    step: isize,
    column: usize,
}

impl<T> Cursor<T> {
    #[inline(always)]
    pub fn row(&self, step: isize, column: usize) -> *mut T {
        self.at.wrapping_offset(step * self.step).wrapping_add(column * self.column)
    }
}
