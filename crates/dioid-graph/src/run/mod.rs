//! Running a plan on inputs of known layouts.
//!
//! ```text
//! for each round of groups:             one round of one group, if there are carries
//!     for each group, on any thread:    it has buffers and sums of its own
//!         for each chunk:               the longest that still fits
//!             for each instruction:     one `Op::forward`, on memory that was assigned beforehand
//!             swap the carries, and add to the group's sums
//!     add the groups' sums, in order
//! ```

mod compile;
mod program;

use std::ops::Range;
use std::sync::{Mutex, MutexGuard, PoisonError};

use dioid_cpu::dispatch;
use dioid_cpu::parallel::{self, Threads, WORK_PER_THREAD};
use dioid_cpu::simd::{self, Level, Real};
use dioid_tensor::internal::{Buffer, Slice, SliceMut};
use dioid_tensor::op::Input;
use dioid_tensor::{DType, Result, Tensor};
use smallvec::SmallVec;

use self::compile::Compiler;
use self::program::{Program, RunMemory};
use crate::aligned::AlignedBuffer;
use crate::operations::{Collect, LoopPlan, Roles};
use crate::records::TryVec;

/// Independent chunks are shared among threads in at most this many groups.
const MOST_GROUPS: usize = 64;

/// A loop whose views are resolved, whose buffers are assigned and whose fixed work is done.
///
/// Its writable memory is a table of *slots*: the stacked outputs at their own indices, buffers for
/// the other results at theirs, then the carries that a step reads, then temporaries.
pub struct Runner {
    roles: Roles,
    reverse: bool,
    /// The elements that one step gives for each result.
    sizes: Vec<usize>,
    /// The longest first.
    programs: Vec<Program>,
    constants: Vec<Tensor>,
    /// The dtype and length of each slot's buffer.
    buffers: Vec<(DType, usize)>,
    /// The buffers that no thread is using.
    idle: Mutex<Vec<Vec<AlignedBuffer>>>,
}

impl Runner {
    /// For inputs with these strides. Shared inputs that have values here keep them.
    pub(crate) fn new(plan: &LoopPlan, inputs: &[Input<'_>], local: usize) -> Result<Self> {
        let mut compiler = Compiler::new(plan, inputs, local);
        let programs = plan.chunks.iter().map(|chunk| compiler.program(chunk)).try_vec()?;
        let Compiler { constants, buffers, .. } = compiler;
        let (roles, reverse, sizes) = (plan.roles.clone(), plan.reverse, plan.sizes.clone());
        Ok(Self { roles, reverse, sizes, programs, constants, buffers, idle: Mutex::default() })
    }

    /// Runs the first `length` steps of the sequences, which the chunks' lengths must add up to.
    pub fn run(
        &self,
        inputs: &[Input<'_>],
        outputs: &mut [SliceMut<'_>],
        length: usize,
    ) -> Result<()> {
        self.sums(outputs).for_each(SliceMut::clear);
        if self.sizes.iter().all(|&size| size == 0) {
            return Ok(());
        }
        // Shapes alone fix the groups, and so the order of the sums.
        let Program { steps, work, .. } = self.programs[0];
        let chunks = length.div_ceil(steps);
        let group =
            steps * (2 * WORK_PER_THREAD).div_ceil(work.max(1)).max(chunks.div_ceil(MOST_GROUPS));
        if self.roles.carries > 0 || group >= length {
            return self.range(inputs, outputs, 0..length);
        }
        let threads = Threads::ALL.count(chunks.saturating_mul(work));
        if self.roles.results.contains(&Collect::Sum) {
            return parallel::in_pool(threads, || {
                self.groups(inputs, outputs, length, group, threads)
            });
        }
        // Without sums there is one round, and small groups let the threads end it together.
        self.groups(inputs, outputs, length, steps * chunks.div_ceil(MOST_GROUPS), threads)
    }

    fn sums<'a, T>(&self, outputs: &'a mut [T]) -> impl Iterator<Item = &'a mut T> {
        let with_roles = outputs.iter_mut().zip(&self.roles.results);
        with_roles.filter_map(|(out, &role)| (role == Collect::Sum).then_some(out))
    }

    /// Runs independent steps in groups. Each has sums of its own, which are added in order after
    /// each round of groups.
    fn groups(
        &self,
        inputs: &[Input<'_>],
        outputs: &mut [SliceMut<'_>],
        length: usize,
        group: usize,
        threads: usize,
    ) -> Result<()> {
        let roles = &self.roles.results;
        let most = if roles.contains(&Collect::Sum) { threads } else { MOST_GROUPS };
        let round = length.div_ceil(group).min(most);
        let partial = |index: usize| {
            let len = if roles[index] == Collect::Sum { self.sizes[index] } else { 0 };
            Buffer::unspecified(self.buffers[index].0, len)
        };
        let mut partials = (0..round).map(|_| (0..roles.len()).map(partial).try_vec()).try_vec()?;
        for first in (0..length).step_by(round * group) {
            // A group writes to its own sums, and to its rows of the stacked outputs.
            let mut tasks = Vec::with_capacity(round);
            for (start, partials) in (first..length).step_by(group).zip(&mut partials) {
                let parts: Vec<_> = partials.iter_mut().map(Buffer::slice_mut).collect();
                tasks.push((parts, start..length.min(start + group)));
            }
            for (index, out) in outputs.iter_mut().enumerate() {
                if roles[index] == Collect::Stack {
                    let mut rest = out.reborrow().split_at(first * self.sizes[index]).1;
                    for (parts, range) in &mut tasks {
                        (parts[index], rest) = rest.split_at(range.len() * self.sizes[index]);
                    }
                }
            }
            let count = tasks.len();
            parallel::for_each(tasks, threads, |(mut parts, range)| {
                self.sums(&mut parts).for_each(SliceMut::clear);
                self.range(inputs, &mut parts, range)
            })?;
            for partials in &mut partials[..count] {
                self.sums(outputs)
                    .zip(self.sums(partials))
                    .for_each(|(sum, partial)| accumulate(sum, partial.slice()));
            }
        }
        Ok(())
    }

    /// The elements that one step gives for each result.
    pub fn sizes(&self) -> &[usize] {
        &self.sizes
    }

    /// Takes over those idle buffers of `other` that fit, and frees the rest. Runners of one body that
    /// take turns then hold one set between them.
    pub fn take_buffers(&self, other: &Self) -> Result<()> {
        let Some(spare) = other.idle().pop() else { return Ok(()) };
        let mut spare: Vec<_> = other.buffers.iter().zip(spare).collect();
        let take = |kind @ &(dtype, len)| match spare.iter().position(|(own, _)| *own == kind) {
            Some(at) => Ok(spare.swap_remove(at).1),
            None => AlignedBuffer::new(dtype, len),
        };
        let buffers = self.buffers.iter().map(take).try_vec()?;
        self.idle().push(buffers);
        Ok(())
    }

    fn idle(&self) -> MutexGuard<'_, Vec<Vec<AlignedBuffer>>> {
        self.idle.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Runs some steps on this thread, adding to the sums. The stacked outputs start at the first step.
    pub fn range(
        &self,
        inputs: &[Input<'_>],
        outputs: &mut [SliceMut<'_>],
        steps: Range<usize>,
    ) -> Result<()> {
        let kept = self.idle().pop();
        let mut buffers = match kept {
            Some(buffers) => buffers,
            None => self.buffers.iter().map(|&(of, len)| AlignedBuffer::new(of, len)).try_vec()?,
        };
        self.steps(inputs, outputs, steps, &mut buffers)?;
        self.idle().push(buffers);
        Ok(())
    }

    fn steps(
        &self,
        inputs: &[Input<'_>],
        outputs: &mut [SliceMut<'_>],
        steps: Range<usize>,
        buffers: &mut [AlignedBuffer],
    ) -> Result<()> {
        let (carries, results) = (self.roles.carries, self.roles.results.len());
        let mut slots: SmallVec<[_; 64]> =
            buffers.iter_mut().map(AlignedBuffer::slice_mut).collect();
        let mut sums = SmallVec::<[_; 16]>::new();
        let (last, others) = outputs.split_at_mut(carries);
        for (out, index) in others.iter_mut().zip(carries..) {
            match self.roles.results[index] {
                Collect::Sum => sums.push((index, out.reborrow())),
                _ => slots[index] = out.reborrow(),
            }
        }
        for carry in 0..carries {
            inputs[carry].copy_to(slots[results + carry].reborrow())?;
        }

        let (slots, sums, mut left) = (&mut slots[..], &mut sums[..], steps.clone());
        for program in &self.programs {
            let mut taken = SmallVec::<[_; 16]>::new();
            taken.resize_with(program.most_outputs(), SliceMut::default);
            while left.len() >= program.steps {
                let step = if self.reverse { left.end - program.steps } else { left.start };
                left = if self.reverse { left.start..step } else { step + program.steps..left.end };
                let (constants, row) = (&self.constants[..], step - steps.start);
                program.run(&mut RunMemory { inputs, constants, slots, step, row }, &mut taken)?;
                (0..carries).for_each(|carry| slots.swap(carry, results + carry));
                sums.iter_mut().for_each(|(index, sum)| accumulate(sum, slots[*index].shared()));
            }
        }
        debug_assert!(left.is_empty());
        last.iter_mut()
            .zip(&slots[results..])
            .for_each(|(out, carry)| out.copy_from(carry.shared()));
        Ok(())
    }
}

/// `sum += term`, for f32 or f64.
fn accumulate(sum: &mut SliceMut<'_>, term: Slice<'_>) {
    fn add<T: Real>(sum: &mut [T], term: &[T]) {
        dispatch!(Level::current(), |isa| {
            simd::update(
                isa,
                [term],
                sum,
                #[inline(always)]
                |sum, [term]| sum + term,
            );
        });
    }
    match (sum, term) {
        (SliceMut::F32(sum), Slice::F32(term)) => add(sum, term),
        (SliceMut::F64(sum), Slice::F64(term)) => add(sum, term),
        _ => unreachable!("sums are wide floats"),
    }
}
