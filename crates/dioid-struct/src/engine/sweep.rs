//! A whole row, in pieces if it is long.
//!
//! A piece is the circuit of some steps. The way back evaluates each piece again, from a state that
//! was kept or that the binomial schedule rebuilds.

use std::ops::Range;

use dioid_checkpoint::internal::{Kind, Move, revolve};
use dioid_cpu::memory::Scratch;
use dioid_cpu::simd::Real;
use dioid_tensor::Result;

use super::chart::{Chart, Source, Total};
use super::circuit::Circuit;
use super::{Model, Row, Steps};

/// A piece's chart takes about this many bytes, unless a schedule asks for less.
const PIECE_BYTES: usize = 4 << 20;
/// The steps of a piece. Fewer would not outweigh loading what all steps share, and more would let
/// the roundings of the flows add up.
const PIECE_STEPS: [usize; 2] = [16, 1024];
/// What a step's rules take in the circuit, with the slack of growing lists.
const RULE_BYTES: usize = 512;

/// One row of a model.
#[derive(Clone, Copy)]
pub struct Subject<'a> {
    pub model: &'a dyn Model,
    pub row: &'a Row,
    /// A budget is this row's share.
    pub schedule: Kind,
}

/// What the way back does with each piece. The total is the row's.
pub type Visit<'a, T, const P: usize> = dyn FnMut(&mut Chart<T, P>, &Circuit, Total) + 'a;

pub struct Sweep<'a, I, T, const P: usize> {
    subject: Subject<'a>,
    source: Source<'a, I>,
    circuit: &'a mut Circuit,
    chart: Chart<T, P>,
    /// The steps of a piece, and the number of pieces.
    steps: usize,
    pieces: usize,
    /// The most states to keep, and the room for each.
    slots: usize,
    state_len: usize,
}

impl<'a, I: Real, T: Real, const P: usize> Sweep<'a, I, T, P> {
    pub fn new(
        subject: Subject<'a>,
        source: Source<'a, I>,
        circuit: &'a mut Circuit,
    ) -> Result<Self> {
        let chart = Chart::new()?;
        let mut sweep = Self {
            subject,
            source,
            circuit,
            chart,
            steps: subject.row.len,
            pieces: 1,
            slots: 2,
            state_len: 0,
        };
        let Some(Steps { state, cells }) = subject.model.steps(subject.row) else {
            return Ok(sweep);
        };
        sweep.state_len = P * state;
        let step_bytes =
            cells.saturating_mul((2 * P - 1) * size_of::<T>()).saturating_add(RULE_BYTES);
        let usual = (PIECE_BYTES / step_bytes).clamp(PIECE_STEPS[0], PIECE_STEPS[1]);
        let (most, slots) = match subject.schedule {
            Kind::Direct => (usual, usize::MAX),
            Kind::Every(steps) => (steps.min(PIECE_STEPS[1]), usize::MAX),
            Kind::Snapshots(slots) => (1, slots),
            Kind::Budget(bytes) => {
                let steps = (bytes / 2 / step_bytes).clamp(1, usual);
                (
                    steps,
                    bytes.saturating_sub(steps * step_bytes) / (sweep.state_len * size_of::<T>()),
                )
            }
        };
        sweep.pieces = subject.row.len.div_ceil(most).max(1);
        (sweep.steps, sweep.slots) =
            (subject.row.len.div_ceil(sweep.pieces), slots.clamp(2, sweep.pieces.max(2)));
        Ok(sweep)
    }

    /// Evaluates the row as one piece, whatever its length.
    pub fn whole(mut self) -> Result<(Chart<T, P>, &'a Circuit)> {
        self.steps = self.subject.row.len;
        self.evaluate(0, &[], false)?;
        Ok((self.chart, self.circuit))
    }

    pub fn total(mut self) -> Result<Total> {
        let mut state = Scratch::new(if self.pieces > 1 { self.state_len } else { 0 })?;
        self.advance(0..self.pieces - 1, &mut state)?;
        self.evaluate(self.pieces - 1, &state, false)?;
        Ok(self.chart.total(self.circuit))
    }

    /// Visits the evaluated pieces, last to first, and gives the total. With `for_flows` their charts can retreat.
    pub fn reverse(mut self, for_flows: bool, visit: &mut Visit<'_, T, P>) -> Result<Total> {
        let len = if self.pieces > 1 { self.state_len } else { 0 };
        let (mut states, mut total) = (Scratch::matrix(self.slots, len)?, Total::default());
        revolve(0..self.pieces, self.slots, |action, pieces, slot| {
            let mut advance = |sweep: &mut Self, pieces, from: usize| {
                states.copy_within(from * len..(from + 1) * len, (from + 1) * len);
                sweep.advance(pieces, &mut states[(from + 1) * len..][..len])
            };
            if let Move::Advance = action {
                return advance(&mut self, pieces, slot);
            }
            let slot_of = |piece: usize| slot + piece - pieces.start;
            for piece in pieces.start..pieces.end - 1 {
                advance(&mut self, piece..piece + 1, slot_of(piece))?;
            }
            pieces.clone().rev().try_for_each(|piece| {
                self.evaluate(piece, &states[slot_of(piece) * len..][..len], for_flows)?;
                if piece + 1 == self.pieces {
                    total = self.chart.total(self.circuit);
                }
                visit(&mut self.chart, self.circuit, total);
                Ok(())
            })
        })?;
        Ok(total)
    }

    /// Takes `state` from before `pieces` to after them.
    fn advance(&mut self, pieces: Range<usize>, state: &mut [T]) -> Result<()> {
        for piece in pieces {
            self.evaluate(piece, state, false)?;
            self.chart.save_exit(self.circuit, &mut state[..P * self.circuit.exit.len()]);
        }
        Ok(())
    }

    fn evaluate(&mut self, piece: usize, state: &[T], for_flows: bool) -> Result<()> {
        let Subject { model, row, .. } = self.subject;
        self.circuit.reset(self.chart.lanes());
        model.circuit(
            row,
            piece * self.steps..row.len.min((piece + 1) * self.steps),
            self.circuit,
        )?;
        let entry = &state[..P * self.circuit.entry.len()];
        Ok(self.chart.evaluate(self.circuit, self.source, entry, for_flows)?)
    }
}
