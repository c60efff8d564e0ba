//! What every lattice holds besides its scores, and how that becomes rows.

use std::ops::RangeInclusive;
use std::sync::Arc;

use dioid_checkpoint::Schedule;
use dioid_cpu::memory;
use dioid_tensor::{Result, Tensor, bail};

use super::row::{Kind, LatticeRow};
use super::wavefront;
use crate::arguments::{Named, counting, or_zeros};
use crate::backend::cpu::CpuCall;
#[cfg(feature = "cuda")]
use crate::backend::cuda::{KernelSets, Sequence, Symbols};
use crate::backend::derived::{Derived, Formula, MAIN, Shown};
use crate::backend::structures::Fault;
use crate::backend::{Backend, BatchAxis, Indices, IntegerInput, product};
use crate::model::{Integers, Lengths, Model, Outline};
use crate::problem::Problem;

/// The most items of a sequence. Scores that are empty or derived would otherwise allow a row that never ends.
const MOST_ITEMS: usize = 1 << 31;

/// The sizes and the options of a batch of lattices.
#[derive(Clone, Debug)]
pub struct Batch {
    op: &'static str,
    pub rows: usize,
    /// The padded items along each axis.
    pub lens: [usize; 2],
    /// The names of the two options, and their values.
    names: [&'static str; 2],
    pub lengths: [Option<Tensor>; 2],
    pub band: usize,
    pub is_local: bool,
    pub schedule: Schedule,
}

/// Where the main scores come from.
#[derive(Clone, Debug)]
pub enum Form {
    Stored(Tensor),
    /// `-‖x[i] - y[j]‖² / gamma`.
    Series {
        features: usize,
        gamma: f64,
    },
    /// `substitution[a[i], b[j]]`.
    Sequences {
        alphabet: usize,
        symbols: [Tensor; 2],
    },
}

impl Form {
    pub fn stored(&self) -> Option<&Tensor> {
        if let Self::Stored(scores) = self { Some(scores) } else { None }
    }

    /// Checks two sequences and their substitution matrix, and gives `[B, N, M]` with the form.
    pub fn of_sequences(
        op: &str,
        [a, b]: [&Tensor; 2],
        substitution: &Tensor,
    ) -> Result<([usize; 3], Self)> {
        let (matrix, [a, b]) = (
            Named::new(op, "substitution", substitution),
            [Named::new(op, "a", a), Named::new(op, "b", b)],
        );
        let ([alphabet, _], [rows, n], [_, m]) =
            (matrix.sizes("[A, A]")?, a.dims("[B, N]")?, b.dims("[B, M]")?);
        matrix.check_shape("[A, A]", &[alphabet; 2])?;
        let symbols = [a.integers("[B, N]", &[rows, n])?, b.integers("[B, M]", &[rows, m])?];
        Ok(([rows, n, m], Self::Sequences { alphabet, symbols }))
    }

    /// The marginals of the cells whose `j - i` is among the `offsets`, given the model's `problem`.
    pub fn diagonal_marginals(
        &self,
        offsets: RangeInclusive<isize>,
        problem: impl Fn(Shown) -> Result<Problem>,
    ) -> Result<Tensor> {
        const OP: &str = "diagonal_marginals";
        let (first, last) = (*offsets.start(), *offsets.end());
        if first > last || first.unsigned_abs().max(last.unsigned_abs()) > MOST_ITEMS {
            bail!(
                Value,
                OP,
                "the offsets run from {first} to {last}, but must not fall or be beyond ±{MOST_ITEMS}"
            );
        }
        let count = last.abs_diff(first) + 1;
        let [marginals] = problem(Shown::Diagonals { first, count })?.marginals(OP, [MAIN])?;
        if self.stored().is_none() {
            return Ok(marginals);
        }
        // Cells outside the matrix read a column of zeros after its last.
        let [rows, n, m] = marginals.dims()?;
        let [lines, diagonals] = [n, count].map(|len| counting(len, marginals.device()));
        let columns = ((lines?.unsqueeze(1)? + diagonals?)? + first as i64)?;
        let columns = columns.lt(0)?.select(m as i64, columns.minimum(m as i64)?)?;
        marginals.pad(2, 0, 1, 0)?.gather(2, &columns.broadcast_to([rows, n, count])?)
    }
}

impl Batch {
    pub fn new(op: &'static str, [rows, n, m]: [usize; 3], names: [&'static str; 2]) -> Self {
        let (lengths, schedule) = ([None, None], Schedule::DIRECT);
        Self { op, rows, lens: [n, m], names, lengths, band: usize::MAX, is_local: false, schedule }
    }

    pub fn with_lengths(mut self, axis: usize, lengths: &Tensor) -> Result<Self> {
        self.lengths[axis] =
            Some(Named::new(self.op, self.names[axis], lengths).lengths(self.rows)?);
        Ok(self)
    }

    /// The problem of a lattice whose other scores follow the main ones. `shown` matters only if the main scores are derived.
    pub fn problem(
        &self,
        kind: &'static Kind,
        (form, shown): (&Form, Shown),
        others: &[(Tensor, BatchAxis)],
        indices: Indices,
    ) -> Result<Problem> {
        let ([n, m], mut integers) = (self.lens, Integers::default());
        if n.max(m) > MOST_ITEMS && self.rows > 0 {
            bail!(
                OutOfMemory,
                self.op,
                "the sequences have {n} and {m} items, but may have at most {MOST_ITEMS}"
            );
        }
        let lengths = [0, 1]
            .map(|axis| integers.lengths(self.names[axis], &self.lengths[axis], self.lens[axis]));
        let main = match form {
            Form::Stored(scores) => scores.clone(),
            _ => {
                let shape = match shown {
                    Shown::Nothing => [self.rows, 0, 0],
                    Shown::All => [self.rows, n, m],
                    Shown::Diagonals { count, .. } => [self.rows, n, count],
                };
                or_zeros(&None, &shape, &others[others.len() - 1].0)?
            }
        };
        let source = match form {
            Form::Stored(_) => Source::Stored,
            &Form::Series { features, gamma } => Source::Series { features, gamma },
            Form::Sequences { alphabet, symbols } => Source::Sequences {
                alphabet: *alphabet,
                symbols: symbols.each_ref().map(|own| integers.add(own)),
            },
        };
        let (band, is_local, lens) =
            (self.band, self.is_local, self.lens.map(|len| len.min(MOST_ITEMS)));
        let full = LatticeRow { kind, lens, width: m, band, is_local, derived: None };
        let points = product(&[full.steps(), full.longest()]).min(product(&full.grid()));
        let terms =
            product(&[points.max(16 * n.max(m).min(MOST_ITEMS)), kind.rules.move_count() + 1]);
        let scores = [&[(main, BatchAxis::First)], others].concat();
        let model = Arc::new(LatticeModel { full, lengths, source, shown });
        Ok(Problem::new(model, indices, terms, &scores, integers)?.under(self.schedule))
    }
}

/// A [`Form`], with handles in place of tensors.
#[derive(Clone, Copy)]
pub enum Source {
    Stored,
    Series { features: usize, gamma: f64 },
    Sequences { alphabet: usize, symbols: [IntegerInput; 2] },
}

struct LatticeModel {
    full: LatticeRow,
    lengths: [Lengths; 2],
    source: Source,
    shown: Shown,
}

impl LatticeModel {
    /// Checks and gives each row's symbols along an axis. Only sequences have any.
    fn symbols(&self, call: &CpuCall<'_, '_>, axis: usize) -> Result<Vec<Vec<usize>>> {
        let Source::Sequences { alphabet, symbols } = self.source else { return Ok(Vec::new()) };
        let (all, lengths) =
            (call.integers(symbols[axis]).values::<i64>()?, self.lengths[axis].read(call)?);
        let mut rows = memory::with_capacity(lengths.len())?;
        for (row, len) in lengths.into_iter().enumerate() {
            let own = &all[row * self.full.lens[axis]..][..len];
            for (at, &symbol) in own.iter().enumerate() {
                if let Err(fault) = Fault::unless_below(at, symbol, "A", alphabet) {
                    bail!(Value, "", "{}[{row}, {at}] {}", ["a", "b"][axis], fault.text);
                }
            }
            rows.push(memory::collected(len, own.iter().map(|&symbol| symbol as usize))?);
        }
        Ok(rows)
    }
}

impl Model for LatticeModel {
    fn form(&self) -> String {
        let LatticeRow { lens: [n, m], band, is_local, .. } = self.full;
        let source = match self.source {
            Source::Stored => String::new(),
            Source::Series { features, gamma } => {
                format!("series of {n} and {m} steps and {features} features, a gamma of {gamma}, ")
            }
            Source::Sequences { alphabet, .. } => {
                format!("sequences of {n} and {m} symbols from {alphabet}, ")
            }
        };
        let band =
            if band == usize::MAX { "no band".to_owned() } else { format!("a band of {band}") };
        format!("{source}{}{band}", if is_local { "the local mode and " } else { "" })
    }

    fn is_quadratic(&self) -> bool {
        matches!(self.source, Source::Series { .. })
    }

    fn outline(&self, call: &CpuCall<'_, '_>) -> Result<Vec<Outline>> {
        Ok(vec![
            self.lengths[0].outline(call)?,
            self.lengths[1].outline(call)?,
            Outline::Lists("a's symbol", self.symbols(call, 0)?),
            Outline::Lists("b's symbol", self.symbols(call, 1)?),
        ])
    }

    fn on_cpu<'a>(&self, call: CpuCall<'a, '_>) -> Result<Box<dyn Backend + 'a>> {
        let lengths = self.lengths[0].read(&call)?.into_iter().zip(self.lengths[1].read(&call)?);
        let mut symbols = self.symbols(&call, 0)?.into_iter().zip(self.symbols(&call, 1)?);
        let rows = lengths.map(|lens| {
            let formula = match self.source {
                Source::Stored => None,
                Source::Series { features, gamma } => {
                    Some(Formula::Distances { features, scale: -gamma.recip() })
                }
                Source::Sequences { alphabet, .. } => symbols
                    .next()
                    .map(|own| Formula::Substitution { alphabet, symbols: own.into() }),
            };
            let derived = formula.map(|formula| {
                Arc::new(Derived { width: self.full.width, formula, shown: self.shown })
            });
            LatticeRow { lens: lens.into(), derived, ..self.full }
        });
        let rows = memory::collected(call.query.rows, rows)?;
        wavefront::open(call, &self.full, rows)
    }

    #[cfg(feature = "cuda")]
    fn on_device(&self, integers: &[Tensor]) -> Result<KernelSets> {
        let sequence = |axis: usize| -> Result<Sequence> {
            let lengths = self.lengths[axis].on_device(integers)?;
            let Source::Sequences { alphabet, symbols } = self.source else { return Ok(lengths) };
            let values = dioid_tensor::cuda::dense(&integers[symbols[axis].0])?;
            let symbols =
                Symbols { name: ["a", "b"][axis], values, alphabet: ("A", alphabet), blank: None };
            Ok(Sequence { symbols: Some(symbols), ..lengths })
        };
        let (full, source, shown) = (self.full.clone(), self.source, self.shown);
        let sequences = [sequence(0)?, sequence(1)?];
        Ok(vec![Box::new(super::cuda::LatticeKernels { full, source, shown, sequences })])
    }
}
