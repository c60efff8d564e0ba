//! A step in reverse: from the cotangents of the new states to the gate deltas.
//!
//! Each derivative `σ'` and `φ'` is found from the activation's saved value.
//!
//! ```text
//! LSTM  dc += dh * o * φ'(c')          δi = dc * g * σ'     δf = dc * c * σ'
//!       δo = dh * φ(c') * σ'           δg = dc * i * φ'     then dc = dc * f
//! GRU   δz = dh * (h - n) * σ'         δn = dh * (1 - z) * φ'    then dh = dh * z
//!       reset after    δr = δn * q_n * σ', and the candidate's part of δq is δn * r
//!       reset before   with u = δn · recurrent_kernel_nᵀ:  δr = u * h * σ',  dh += u * r
//! ```
//!
//! Deltas are written as the layout orders the gates, without padding, so that the backward products
//! take the weights as they are stored and give gradients that need no rearranging.

use dioid_cpu::dispatch;
use dioid_cpu::matrix::MatMut;
use dioid_cpu::simd::{Isa, Level, Real, Vector, for_vectors, prefetch};

use super::activation::{activate, get, pull_back, put, specialise};
use super::schedule::LiveStep;
use crate::cell::{Activation, Cell, CellKind};
use crate::fused::plan::{GateStage, planes};

/// One round's rows. All but the deltas are padded to whole vectors.
pub struct DeltaRound<'a, T> {
    pub cell: Cell,
    /// Where each gate lies in a row of deltas, in blocks of `units`.
    pub blocks: &'a [usize],
    pub units: usize,
    pub saved: &'a [T],
    pub live_steps: &'a [LiveStep],
    /// The cotangent of the new `h`, before any projection. A GRU leaves here the part of the old
    /// one's that needs no product.
    pub dh: MatMut<'a, T>,
    /// The cotangent of an LSTM's `c`, or of a GRU's `r * h`.
    pub inner: MatMut<'a, T>,
    /// The deltas of `p`, followed by those of `q` where they differ.
    pub deltas: MatMut<'a, T>,
    /// If a projection follows, where in a row of deltas to put what it multiplied.
    pub m: Option<usize>,
    /// Room for one row.
    pub room: &'a mut [T],
}

impl<T: Real> DeltaRound<'_, T> {
    /// Writes the deltas that a stage's product takes.
    #[inline(never)]
    pub fn reverse(&mut self, level: Level, stage: GateStage) {
        // The usual activations get a copy of the loops in which they are constants.
        const USUAL: (Activation, Activation) = (Activation::Sigmoid, Activation::Tanh);
        dispatch!(level, |isa| match (self.cell.recurrent_activation, self.cell.activation) {
            USUAL => self.rows(isa, USUAL, stage),
            others => self.rows(isa, others, stage),
        });
    }

    #[inline(always)]
    fn rows<S: Isa>(&mut self, isa: S, (sigma, phi): (Activation, Activation), stage: GateStage) {
        let (kind, units, plane) = (self.cell.kind, self.units, self.dh.cols());
        let width = planes(self.cell) * plane;
        let starts = std::array::from_fn(|gate| self.blocks.get(gate).map_or(0, |at| at * units));
        for (i, step) in self.live_steps.iter().enumerate() {
            let following = self.live_steps.get(i + 1).map_or(0, |next| next.index);
            let mut row = DeltaRow {
                isa,
                sigma,
                phi,
                saved: &self.saved[step.index * width..][..width],
                plane,
                dh: self.dh.row(i),
                inner: self.inner.row(i),
                deltas: self.deltas.row(i),
                starts,
                activated: self.room,
                following: self.saved[following * width..].as_ptr(),
            };
            macro_rules! each {
                (|$at:ident, $len:ident| $body:expr) => {
                    for_vectors::<T, S>(
                        isa,
                        units,
                        #[inline(always)]
                        |$at, $len| $body,
                    )
                };
            }
            match (kind, stage) {
                (CellKind::Lstm, _) => {
                    row.activate_cell(units);
                    each!(|at, len| row.lstm(at, len));
                    if let Some(start) = self.m {
                        each!(|at, len| row.unprojected(at, len, start));
                    }
                }
                (CellKind::ResetAfter, _) => each!(|at, len| row.reset_after(at, len, 3 * units)),
                (CellKind::ResetBefore, GateStage::Candidate) => {
                    each!(|at, len| _ = row.blend(at, len))
                }
                (CellKind::ResetBefore, GateStage::Direct) => {
                    each!(|at, len| row.reset_before(at, len))
                }
            }
        }
    }
}

struct DeltaRow<'a, T, S> {
    isa: S,
    sigma: Activation,
    phi: Activation,
    saved: &'a [T],
    plane: usize,
    dh: &'a mut [T],
    inner: &'a mut [T],
    deltas: &'a mut [T],
    starts: [usize; 4],
    /// An LSTM's `φ(c')`.
    activated: &'a mut [T],
    /// The next row's planes, which are fetched while this one computes.
    following: *const T,
}

impl<T: Real, S: Isa> DeltaRow<'_, T, S> {
    #[inline(always)]
    fn saved(&self, plane: usize, at: usize) -> Vector<T, S> {
        get(self.isa, self.saved, plane * self.plane + at)
    }

    #[inline(always)]
    fn set(&mut self, gate: usize, at: usize, len: usize, delta: Vector<T, S>) {
        delta.store(&mut self.deltas[self.starts[gate] + at..][..len]);
    }

    /// Fetches some of the next row's planes, at the pace of a loop over this one.
    #[inline(always)]
    fn fetch(&self, planes: std::ops::Range<usize>, at: usize) {
        for plane in planes {
            prefetch(self.following.wrapping_add(plane * self.plane + at));
        }
    }

    /// Recomputes `φ(c')`, which costs less than storing it and reading it back.
    #[inline(always)]
    fn activate_cell(&mut self, units: usize) {
        specialise!(self.phi, |phi| for at in (0..units).step_by(Vector::<T, S>::LANES) {
            self.fetch(0..3, at);
            let c =
                self.saved(1, at).mul_add(self.saved(4, at), self.saved(0, at) * self.saved(2, at));
            put(self.activated, at, activate(phi, c));
        });
    }

    #[inline(always)]
    fn lstm(&mut self, at: usize, len: usize) {
        let (isa, sigma, phi) = (self.isa, self.sigma, self.phi);
        let (i, f, g) = (self.saved(0, at), self.saved(1, at), self.saved(2, at));
        let (o, c) = (self.saved(3, at), self.saved(4, at));
        let (activated, dh) = (get(isa, self.activated, at), get(isa, self.dh, at));
        self.fetch(3..6, at);
        let dc = get(isa, self.inner, at) + pull_back(phi, activated, dh * o);
        put(self.inner, at, dc * f);
        self.set(0, at, len, pull_back(sigma, i, dc * g));
        self.set(1, at, len, pull_back(sigma, f, dc * c));
        self.set(2, at, len, pull_back(phi, g, dc * i));
        self.set(3, at, len, pull_back(sigma, o, dh * activated));
    }

    /// Recomputes `m = o * φ(c')`, which goes to `start`.
    #[inline(always)]
    fn unprojected(&mut self, at: usize, len: usize, start: usize) {
        let m = self.saved(3, at) * get(self.isa, self.activated, at);
        m.store(&mut self.deltas[start + at..][..len]);
    }

    /// Reverses `h' = z*h + (1 - z)*n`, and gives the deltas of `z` and `n`.
    #[inline(always)]
    fn blend(&mut self, at: usize, len: usize) -> [Vector<T, S>; 2] {
        self.fetch(0..5, at);
        let (z, n, h) = (self.saved(0, at), self.saved(2, at), self.saved(4, at));
        let (dh, one) = (get(self.isa, self.dh, at), Vector::of(self.isa, 1.0));
        let (dz, dn) =
            (pull_back(self.sigma, z, dh * (h - n)), pull_back(self.phi, n, dh * (one - z)));
        put(self.dh, at, dh * z);
        self.set(0, at, len, dz);
        self.set(2, at, len, dn);
        [dz, dn]
    }

    /// The deltas of `q` start at `second`.
    #[inline(always)]
    fn reset_after(&mut self, at: usize, len: usize, second: usize) {
        let ([dz, dn], r) = (self.blend(at, len), self.saved(1, at));
        let dr = pull_back(self.sigma, r, dn * self.saved(3, at));
        self.set(1, at, len, dr);
        self.set(0, second + at, len, dz);
        self.set(1, second + at, len, dr);
        self.set(2, second + at, len, dn * r);
    }

    #[inline(always)]
    fn reset_before(&mut self, at: usize, len: usize) {
        let (r, h, product) = (self.saved(1, at), self.saved(4, at), get(self.isa, self.inner, at));
        let dh = product.mul_add(r, get(self.isa, self.dh, at));
        put(self.dh, at, dh);
        self.set(1, at, len, pull_back(self.sigma, r, product * h));
    }
}
