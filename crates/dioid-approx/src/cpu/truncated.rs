//! The truncated array multiplier.
//!
//! With `t` columns dropped, bit `i` of one significand meets the bits of the other from `t - i` up:
//!
//! ```text
//! x (*) w = Σ_i (bit i of x) · (w without its bits below t - i)
//! ```
//!
//! All bits from `t` up meet the whole of `w`, and so are one term. A product is thus a short sum of real
//! products, and a layer is one real matrix product that many times as deep. Each factor is exact in
//! f32, and the terms share their sign, so none cancel.
//!
//! With many terms and a narrow significand, a large layer is cheaper through the table of all products.

use std::sync::OnceLock;

use dioid_cpu::contract::{Arithmetic, Contraction, Plain, Transposed, gather_rows};
use dioid_cpu::dispatch;
use dioid_cpu::matrix::MatMut;
use dioid_cpu::memory::{Result, Scratch};
use dioid_cpu::simd::{Level, MAX_LANES, Real};

use super::expanded::{BitField, Expanded};
use super::float::{assemble, bits, from_bits, leading, significand};
use super::lookup;
use super::table::FloatTable;
use super::unit::{SumJob, Unit};
use crate::multiplier::significands;

/// The widest significand whose table stays in L2.
const MOST_TABULATED_BITS: u32 = 9;

/// The multiply-adds of a real product that take as long as an addition from a table.
const LOOKUP_COST: u128 = 3;

pub struct Truncated {
    /// The terms of one operand, and their partners in the other. The roles may be exchanged.
    pub terms: [Vec<BitField>; 2],
    /// The leading bits of a significand that the terms read.
    frac_bits: u32,
    /// It is made when a layer first gains by it.
    table: OnceLock<FloatTable>,
}

impl PartialEq for Truncated {
    fn eq(&self, other: &Self) -> bool {
        self.terms == other.terms
    }
}

impl Truncated {
    pub fn new(frac_bits: u32, trunc_bits: u32) -> Self {
        // The columns below an f32's own bits hold zeros.
        let f = frac_bits.min(24);
        let t = trunc_bits.saturating_sub(2 * (frac_bits - f));
        let (low, high) = ((t + 1).saturating_sub(f), t.min(f - 1));
        let from_bit = |i: u32| leading(f - i);
        let own = (low..high).map(|i| BitField { upto: from_bit(i), above: from_bit(i + 1) });
        let own = own.chain([BitField::head(from_bit(high))]).collect();
        let partners = (low..=high).map(|i| BitField::head(from_bit(t - i))).collect();
        Self {
            terms: [own, partners],
            frac_bits: f.saturating_sub(low).max(1),
            table: OnceLock::new(),
        }
    }

    /// Whether the table is the cheaper route to `m` by `n` sums.
    fn suits_table(&self, m: usize, n: usize) -> bool {
        let (codes, lanes) =
            (MAX_LANES.max(1 << (self.frac_bits - 1)), Level::current().lanes::<f32>());
        let by_table = lookup::cost([m, n], codes, lanes).min(lookup::cost([n, m], codes, lanes));
        let by_terms = self.work() as u128 * m as u128 * n as u128 / lanes as u128;
        self.frac_bits <= MOST_TABULATED_BITS && LOOKUP_COST * by_table < by_terms
    }

    fn table(&self) -> Result<&FloatTable> {
        if let Some(table) = self.table.get() {
            return Ok(table);
        }
        let all = significands(self.frac_bits);
        let mut entries = Scratch::matrix(all.len(), all.len())?;
        self.all_products(&all, &mut entries);
        let table = FloatTable::new(all.len(), &entries)?;
        Ok(self.table.get_or_init(|| table))
    }

    /// The products of the significands, summed exactly in `T` and rounded once.
    #[inline(always)]
    fn significands<T: Real>(&self, x: &[f32], w: &[f32], out: &mut [f32]) {
        const LEN: usize = 128;

        for ((x, w), out) in x.chunks(LEN).zip(w.chunks(LEN)).zip(out.chunks_mut(LEN)) {
            let mut sums = [T::zero(); LEN];
            for (own, partner) in self.terms[0].iter().zip(&self.terms[1]) {
                for ((sum, &x), &w) in sums.iter_mut().zip(x).zip(w) {
                    let (x, w) = (bits(significand(x)), bits(significand(w)));
                    let u = from_bits(x & own.upto) - from_bits(x & own.above);
                    *sum += T::of(u.into()) * T::of(from_bits(w & partner.upto).into());
                }
            }
            out.iter_mut().zip(&sums).for_each(|(out, sum)| *out = sum.as_f64() as f32);
        }
    }
}

impl Unit for Truncated {
    fn work(&self) -> usize {
        self.terms[0].len()
    }

    fn products(&self, x: &[f32], w: &[f32], out: &mut [f32]) {
        dispatch!(Level::current(), |_isa| {
            // Whether a product of significands fits in an f32.
            match self.frac_bits <= 12 {
                true => self.significands::<f32>(x, w, out),
                false => self.significands::<f64>(x, w, out),
            }
            assemble(x, w, out);
        });
    }

    fn ordinary_sums(&self, job: SumJob<'_, f32>, zeros: bool, out: MatMut<'_, f32>) -> Result<()> {
        if self.suits_table(out.rows(), out.cols()) {
            return self.table()?.ordinary_sums(job, zeros, out);
        }
        let SumJob { lhs, mut rhs, threads, .. } = job;
        // The driver packs `rhs` by columns. One transpose here costs less than one for each term.
        let (columns, mut store) = (rhs.t(), None);
        if self.work() > 1 && lhs.rows().min(rhs.rows()) > 4 {
            rhs = gather_rows(&columns, &mut store, threads)?.t();
        }
        let lhs = Expanded { matrix: lhs, terms: &self.terms[0] };
        let rhs = Expanded { matrix: rhs, terms: &self.terms[1] };
        Contraction::new(&Plain(Arithmetic), &lhs, &Transposed(&rhs)).threads(threads).write(out)
    }
}
