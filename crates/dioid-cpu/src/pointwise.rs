//! Elementwise functions: one at a time, or many as straight-line [`Code`] that runs in L1.

use crate::dispatch;
use crate::memory::{Result, Scratch};
use crate::simd::{self, Isa, Level, Real, Vector};

/// An elementwise function of floats. Truth values are 1 and 0.
#[derive(Clone, Copy, Debug, PartialEq)]
#[allow(missing_docs, reason = "each is the tensor method of that name")]
pub enum Function {
    Copy,
    Neg,
    Abs,
    Exp,
    Expm1,
    Log,
    Log1p,
    Sqrt,
    Square,
    Recip,
    Sin,
    Cos,
    Tanh,
    Sigmoid,
    Relu,
    Sign,
    Floor,
    Ceil,
    Round,
    Power(f64),
    Add,
    Sub,
    Mul,
    Div,
    Maximum,
    Minimum,
    Eq,
    Ne,
    Lt,
    Le,
    Gt,
    Ge,
    Select,
}

impl Function {
    /// Writes the function of `arguments`, of which there are as many as it takes, to `out`.
    pub fn apply<T: Real>(self, level: Level, arguments: &[&[T]], out: &mut [T]) {
        dispatch!(level, |isa| self.evaluate(
            isa,
            #[inline(always)]
            |index| arguments[index],
            out
        ));
    }

    #[inline(always)]
    fn evaluate<'a, T: Real, S: Isa>(
        self,
        isa: S,
        argument: impl Fn(usize) -> &'a [T],
        out: &mut [T],
    ) {
        macro_rules! vectors {
            (|$($name:ident $index:literal),+| $body:expr) => {
                simd::map(isa, [$(argument($index)),+], out, #[inline(always)] |[$($name),+]| $body)
            };
        }
        macro_rules! side_by_side {
            ($function:ident) => {{
                let (lanes, from, mut at) = (isa.lanes::<T>(), &argument(0)[..out.len()], 0);
                // As many vectors go through a long formula together as the registers have room for.
                if const { S::REGISTERS >= 32 } {
                    side_by_side!($function, 8, lanes, from, at);
                }
                side_by_side!($function, 4, lanes, from, at);
                simd::map(
                    isa,
                    [&from[at..]],
                    &mut out[at..],
                    #[inline(always)]
                    |x| Vector::$function(x)[0],
                )
            }};
            ($function:ident, $ways:literal, $lanes:ident, $from:ident, $at:ident) => {
                let groups = $from[$at..].chunks_exact($ways * $lanes);
                for (from, to) in groups.zip(out[$at..].chunks_exact_mut($ways * $lanes)) {
                    let mut x = [Vector::of(isa, 0.0); $ways];
                    for i in 0..$ways {
                        x[i] = Vector::load(isa, &from[i * $lanes..]);
                    }
                    let y = Vector::$function(x);
                    for i in 0..$ways {
                        y[i].store(&mut to[i * $lanes..]);
                    }
                    $at += $ways * $lanes;
                }
            };
        }
        macro_rules! scalars {
            (|$x:ident| $body:expr) => {
                for (slot, &$x) in out.iter_mut().zip(argument(0)) {
                    *slot = $body;
                }
            };
        }
        let (zero, one) = (Vector::<T, S>::of(isa, 0.0), Vector::<T, S>::of(isa, 1.0));
        match self {
            Self::Copy => vectors!(|x 0| x),
            Self::Neg => vectors!(|x 0| -x),
            Self::Abs => vectors!(|x 0| x.abs()),
            Self::Exp => side_by_side!(exp_of),
            Self::Log => vectors!(|x 0| x.ln()),
            Self::Sqrt => vectors!(|x 0| x.sqrt()),
            Self::Square => vectors!(|x 0| x * x),
            Self::Recip => vectors!(|x 0| one / x),
            Self::Tanh => side_by_side!(tanh_of),
            Self::Sigmoid => side_by_side!(sigmoid_of),
            Self::Relu => vectors!(|x 0| x.max(zero)),
            Self::Sign => vectors!(|x 0| x.abs().gt(zero).select(one.copysign(x), x)),
            Self::Expm1 => scalars!(|x| x.exp_m1()),
            Self::Log1p => scalars!(|x| x.ln_1p()),
            Self::Sin => scalars!(|x| x.sin()),
            Self::Cos => scalars!(|x| x.cos()),
            Self::Floor => scalars!(|x| x.floor()),
            Self::Ceil => scalars!(|x| x.ceil()),
            Self::Round => scalars!(|x| T::of(x.as_f64().round_ties_even())),
            Self::Power(exponent) => scalars!(|x| x.powf(T::of(exponent))),
            Self::Add => vectors!(|a 0, b 1| a + b),
            Self::Sub => vectors!(|a 0, b 1| a - b),
            Self::Mul => vectors!(|a 0, b 1| a * b),
            Self::Div => vectors!(|a 0, b 1| a / b),
            Self::Maximum => vectors!(|a 0, b 1| b.is_nan().select(b, a.max(b))),
            Self::Minimum => vectors!(|a 0, b 1| b.is_nan().select(b, a.min(b))),
            Self::Eq => vectors!(|a 0, b 1| a.eq(b).keep(one)),
            Self::Ne => vectors!(|a 0, b 1| (!a.eq(b)).keep(one)),
            Self::Lt => vectors!(|a 0, b 1| a.lt(b).keep(one)),
            Self::Le => vectors!(|a 0, b 1| a.le(b).keep(one)),
            Self::Gt => vectors!(|a 0, b 1| a.gt(b).keep(one)),
            Self::Ge => vectors!(|a 0, b 1| a.ge(b).keep(one)),
            Self::Select => vectors!(|mask 0, yes 1, no 2| mask.eq(zero).select(no, yes)),
        }
    }
}

/// The most places that [`Code`] may name.
pub const MAX_PLACES: usize = 64;

/// The elements that go through all instructions together. Every register then stays in L1.
const BLOCK: usize = 256;

/// Where an instruction reads or writes a row.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Place {
    /// An input.
    Input(usize),
    /// An output.
    Output(usize),
    /// The row of an output that the step before wrote. Such an output has one row more than there
    /// are steps, and the caller fills the one before the first step.
    Before(usize),
    /// A temporary.
    Register(usize),
}

#[derive(Clone, Copy)]
struct Instruction {
    function: Function,
    /// Indices of places. Those that the function does not take repeat the first.
    arguments: [u8; 3],
    result: u8,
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
        self.instructions.push(Instruction { function, arguments, result });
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
    pub fn run<T: Real>(
        &self,
        level: Level,
        rows: Rows,
        inputs: &[&[T]],
        outputs: &mut [&mut [T]],
    ) -> Result<()> {
        let Rows { steps, width, reverse } = rows;
        let Some(all) = steps.checked_mul(width).filter(|&all| all > 0) else { return Ok(()) };
        let block = width.min(BLOCK).next_multiple_of(simd::MAX_LANES);
        let registers = self.places.iter().filter(|place| matches!(place, Place::Register(_)));
        let mut registers = Scratch::<T>::matrix(registers.count(), block)?;
        let mut free = registers.chunks_exact_mut(block);

        let (first, stride) =
            if reverse { (all - width, -(width as isize)) } else { (0, width as isize) };
        let mut cursors = [Cursor { at: std::ptr::null_mut(), step: 0, column: 0 }; MAX_PLACES];
        for (cursor, &place) in cursors.iter_mut().zip(&self.places) {
            *cursor = match place {
                Place::Input(index) => {
                    let (at, len) = (inputs[index].as_ptr().cast_mut(), inputs[index].len());
                    assert!(len == all || len == width);
                    let (first, step) = if len == all { (first, stride) } else { (0, 0) };
                    Cursor { at: at.wrapping_add(first), step, column: 1 }
                }
                Place::Output(index) | Place::Before(index) => {
                    let (len, written) = (outputs[index].len(), place == Place::Output(index));
                    assert!(len.checked_sub(width) == Some(all) || (written && len == all));
                    let skip = if len > all && written != reverse { width } else { 0 };
                    Cursor {
                        at: outputs[index].as_mut_ptr().wrapping_add(first + skip),
                        step: stride,
                        column: 1,
                    }
                }
                Place::Register(_) => Cursor {
                    at: free.next().expect("each was counted").as_mut_ptr(),
                    step: 0,
                    column: 0,
                },
            };
        }
        // SAFETY: the lengths were just checked against `rows`, and a register holds a block.
        dispatch!(level, |isa| unsafe { self.sweep(isa, rows, &cursors) });
        Ok(())
    }

    /// # Safety
    /// Each place's cursor covers `rows`, or a block if it is a register. Only inputs may overlap in
    /// one step, and only they may be read-only.
    #[inline(always)]
    unsafe fn sweep<T: Real, S: Isa>(&self, isa: S, rows: Rows, cursors: &[Cursor<T>; MAX_PLACES]) {
        for column in (0..rows.width).step_by(BLOCK) {
            let len = BLOCK.min(rows.width - column);
            for step in 0..rows.steps as isize {
                for instruction in &self.instructions {
                    // SAFETY: the caller's promise; `push` keeps the result apart from the arguments.
                    unsafe {
                        let out =
                            cursors[usize::from(instruction.result) % MAX_PLACES].row(step, column);
                        instruction.function.evaluate(
                            isa,
                            #[inline(always)]
                            |index| {
                                let cursor = &cursors
                                    [usize::from(instruction.arguments[index]) % MAX_PLACES];
                                std::slice::from_raw_parts(cursor.row(step, column), len)
                            },
                            std::slice::from_raw_parts_mut(out, len),
                        );
                    }
                }
            }
        }
    }
}

/// A place's first row, and how far it moves with each step and each column.
#[derive(Clone, Copy)]
struct Cursor<T> {
    at: *mut T,
    step: isize,
    column: usize,
}

impl<T> Cursor<T> {
    #[inline(always)]
    fn row(&self, step: isize, column: usize) -> *mut T {
        self.at.wrapping_offset(step * self.step).wrapping_add(column * self.column)
    }
}
