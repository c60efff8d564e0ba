//! The epilogue of a step's product: from the gates' sums to the new state.
//!
//! [`Cell`] has the equations. Rows are padded to whole vectors.
//! What the padding computes is never read as a result.

use std::ops::Range;

use dioid_cpu::dispatch;
use dioid_cpu::matrix::{MatMut, MatRef};
use dioid_cpu::simd::{Isa, Level, Real, Vector, prefetch};

use super::activation::{activate, get, planes_mut, put, specialise, vectorwise};
use super::schedule::LiveStep;
use super::weights::BIASES;
use crate::cell::{Activation, Cell, CellKind};
use crate::fused::plan::{GateStage, planes};

/// One round's rows.
pub struct GateRound<'a, T> {
    pub cell: Cell,
    /// The interleaved projections of the inputs, for this round's rows and any later ones.
    pub p: MatRef<'a, T>,
    pub bias: &'a [T],
    pub h: MatRef<'a, T>,
    /// The new `h`.
    pub next: MatMut<'a, T>,
    /// An LSTM's `c`, or room for a GRU's `r * h`.
    pub inner: MatMut<'a, T>,
    /// The residual, whose planes are as long as a row of `h`. Without `keeps`, it is room for one step.
    pub saved: &'a mut [T],
    pub keeps: bool,
    pub live_steps: &'a [LiveStep],
}

impl<T: Real> GateRound<'_, T> {
    /// Takes `q`, the product's interleaved columns for some vectors of units. A lone row of `q`
    /// serves every row.
    #[inline(never)]
    pub fn finish(
        &mut self,
        level: Level,
        stage: GateStage,
        vectors: Range<usize>,
        q: MatRef<'_, T>,
    ) {
        dispatch!(level, |isa| self.rows(isa, stage, vectors.clone(), q));
    }

    #[inline(always)]
    fn rows<S: Isa>(&mut self, isa: S, stage: GateStage, vectors: Range<usize>, q: MatRef<'_, T>) {
        let (lanes, cell, plane) = (Vector::<T, S>::LANES, self.cell, self.h.cols());
        let units = vectors.start * lanes..vectors.end * lanes;
        let interleaved = |gates: usize| units.start * gates..units.end * gates;
        let (width, keeps) = (planes(cell) * plane, usize::from(self.keeps));
        for (i, step) in self.live_steps.iter().enumerate() {
            let following =
                self.live_steps.get(i + 1).map_or(self.live_steps[0].index + 1, |next| next.index);
            let row = GateRow {
                isa,
                cell,
                p: &self.p.row(i)[interleaved(cell.gates())],
                q: q.row(i.min(q.rows() - 1)),
                bias: &self.bias[interleaved(BIASES)],
                h: &self.h.row(i)[units.clone()],
                next_p: self.p.strides()[0],
                next_saved: (following as isize - step.index as isize) * (keeps * width) as isize,
            };
            let saved = &mut self.saved[keeps * step.index * width..][..width];
            let next = &mut self.next.row(i)[units.clone()];
            let inner = &mut self.inner.row(i)[units.clone()];
            if cell.is_lstm() {
                row.lstm(planes_mut(saved, plane, units.clone()), inner, next);
            } else {
                row.gru(stage, planes_mut(saved, plane, units.clone()), inner, next);
            }
        }
    }
}

/// Some units of one row.
///
/// An activation is a long chain of dependent operations. Each gets a short loop of its own, in which
/// the CPU overlaps successive vectors. In one loop for the whole cell it cannot.
struct GateRow<'a, T, S> {
    isa: S,
    cell: Cell,
    p: &'a [T],
    q: &'a [T],
    bias: &'a [T],
    h: &'a [T],
    /// How far on the next row's values lie. They are fetched while this one computes.
    next_p: isize,
    next_saved: isize,
}

impl<T: Real, S: Isa> GateRow<'_, T, S> {
    const LANES: usize = Vector::<T, S>::LANES;

    /// Activates `p + q + bias` for a gate, which is number `of_q` among the `q_gates` of `q`.
    #[inline(always)]
    fn gate(
        &self,
        activation: Activation,
        gate: usize,
        (of_q, q_gates): (usize, usize),
        out: &mut [T],
    ) {
        let (isa, lanes, gates) = (self.isa, Self::LANES, self.cell.gates());
        let (at, q_at) = (gate * lanes, of_q * lanes);
        let p = self.p.chunks_exact(gates * lanes).zip(self.bias.chunks_exact(BIASES * lanes));
        let all = p.zip(self.q.chunks_exact(q_gates * lanes).zip(out.chunks_exact_mut(lanes)));
        specialise!(activation, |activation| for ((p, bias), (q, out)) in all {
            let p = &p[at..at + lanes];
            prefetch(p.as_ptr().wrapping_offset(self.next_p));
            prefetch(out.as_ptr().wrapping_offset(self.next_saved));
            let input = Vector::load(isa, p) + Vector::load(isa, &bias[at..at + lanes]);
            activate(activation, input + Vector::load(isa, &q[q_at..q_at + lanes])).store(out);
        });
    }

    /// Applies `φ` in place. It also fetches the next row's part of some saved planes.
    #[inline(always)]
    fn activate_in_place(&self, values: &mut [T], planes: [*const T; 2]) {
        let all = values.chunks_exact_mut(Self::LANES).enumerate();
        specialise!(self.cell.activation, |phi| for (v, values) in all {
            for plane in planes {
                prefetch(plane.wrapping_offset(self.next_saved).wrapping_add(v * Self::LANES));
            }
            activate(phi, Vector::load(self.isa, values)).store(values);
        });
    }

    #[inline(always)]
    fn lstm(&self, planes: [&mut [T]; 6], c: &mut [T], next: &mut [T]) {
        let Cell { activation: phi, recurrent_activation: sigma, .. } = self.cell;
        for gate in 0..4 {
            self.gate(if gate == 2 { phi } else { sigma }, gate, (gate, 4), planes[gate]);
        }
        let [i, f, g, o, old_c, old_h] = planes;
        let h = self.h;
        vectorwise!(self.isa, [i, f, g, h], [c, old_c, old_h, next] => {
            (old_c, old_h, c) = (c, h, f.mul_add(c, i * g));
            next = c;
        });
        self.activate_in_place(next, [old_c.as_ptr(), old_h.as_ptr()]);
        vectorwise!(self.isa, [o], [next] => { next = o * next; });
    }

    /// Between the stages, `z` waits in `next`.
    #[inline(always)]
    fn gru(&self, stage: GateStage, planes: [&mut [T]; 5], reset: &mut [T], next: &mut [T]) {
        let (isa, lanes, h) = (self.isa, Self::LANES, self.h);
        if stage == GateStage::Direct {
            let (sigma, gates) = (self.cell.recurrent_activation, self.cell.direct_gates());
            for gate in 0..2 {
                self.gate(sigma, gate, (gate, gates), planes[gate]);
            }
        }
        let [z, r, n, inner, old_h] = planes;
        let z = if stage == GateStage::Candidate {
            self.gate(self.cell.activation, 2, (0, 1), n);
            None
        } else if self.cell.kind == CellKind::ResetBefore {
            return vectorwise!(isa, [z, r, h], [inner, reset, old_h, next] => {
                (inner, reset, old_h, next) = (r * h, r * h, h, z);
            });
        } else {
            for v in 0..h.len() / lanes {
                let (at, third) = (v * lanes, 2 * lanes);
                prefetch(self.p.as_ptr().wrapping_offset(self.next_p).wrapping_add(3 * at + third));
                let p = get(isa, self.p, 3 * at + third) + get(isa, self.bias, BIASES * at + third);
                let q =
                    get(isa, self.q, 3 * at + third) + get(isa, self.bias, BIASES * at + 3 * lanes);
                put(inner, at, q);
                put(n, at, get(isa, r, at).mul_add(q, p));
            }
            self.activate_in_place(n, [inner.as_ptr(), old_h.as_ptr()]);
            Some(z)
        };
        let one = Vector::of(isa, 1.0);
        match z {
            Some(z) => vectorwise!(isa, [z, n, h], [old_h, next] => {
                (old_h, next) = (h, z.mul_add(h, (one - z) * n));
            }),
            None => {
                vectorwise!(isa, [n, h], [next] => { next = next.mul_add(h, (one - next) * n); })
            }
        }
    }
}
