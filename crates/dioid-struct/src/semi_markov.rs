//! Semi-Markov CRFs.

use std::ops::Range;

use dioid_cpu::memory;
use dioid_tensor::op::Input;
use dioid_tensor::{Result, Tensor};

use crate::arguments::{
    check_argument, check_not_empty, check_scores, checked_boundary, checked_lengths, or_zeros,
    read_rows,
};
use crate::distribution::{Distribution, Sealed};
use crate::engine::{
    Batch, Choices, Circuit, Decoded, Fault, Indices, Leaves, Model, Part, Parts, Problem, Row,
    Steps, Terms, cell, product, run,
};

/// A batch of [`Distribution`]s over the ways to cut a row into labelled segments.
///
/// There are `B` rows, padded to `T` positions, and `C` labels. A segment covers 1 to `K` positions.
/// The indices are `[B, T, 3]`: the segments in order, each as `[first, last, label]` with `last`
/// inclusive, and then padding. A row takes `O(T·(K·C + C²))` time.
///
/// ```
/// use dioid_struct::{DType, Distribution, SemiMarkov, Tensor};
///
/// // Three positions and one label. The pair that starts at position 1 scores 5.
/// let segments = Tensor::from_vec(vec![0.0f32, 0.0, 0.0, 5.0, 0.0, 0.0], [1, 3, 2, 1])?;
/// let model = SemiMarkov::new(&segments, &Tensor::zeros([1, 1], DType::F32)?)?;
/// assert_eq!(model.best()?.indices.to_vec::<i64>()?, [0, 0, 0, 1, 2, 0, -1, -1, -1]);
/// # Ok::<(), dioid_struct::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct SemiMarkov {
    size: Size,
    segments: Tensor,
    transitions: Tensor,
    start: Option<Tensor>,
    end: Option<Tensor>,
    lengths: Option<Tensor>,
}

const OP: &str = "SemiMarkov";

impl SemiMarkov {
    /// The model in which `segments[b, t, k, c]`, of `[B, T, K, C]`, scores the segment that starts at
    /// `t`, covers `k + 1` positions and has label `c`. It is padding if it ends past the row.
    /// `transitions[from, to]`, of `[C, C]`, is added between neighbouring segments.
    ///
    /// ```
    /// # use dioid_struct::{DType, Distribution, SemiMarkov, Tensor};
    /// // Four positions have 5 cuts into segments of one or two.
    /// let segments = Tensor::zeros([1, 4, 2, 1], DType::F64)?;
    /// let model = SemiMarkov::new(&segments, &Tensor::zeros([1, 1], DType::F64)?)?;
    /// assert!((model.log_partition()?.item::<f64>()? - 5f64.ln()).abs() < 1e-12);
    /// # Ok::<(), dioid_struct::Error>(())
    /// ```
    ///
    /// # Errors
    /// If a shape is wrong, `K` or `C` is 0, or the dtypes differ or are not floats.
    pub fn new(segments: &Tensor, transitions: &Tensor) -> Result<Self> {
        let [_, positions, widths, labels] =
            check_scores(OP, "segments", segments, "[B, T, K, C]")?;
        check_not_empty(OP, "segments", segments, "K", widths)?;
        check_not_empty(OP, "segments", segments, "C", labels)?;
        check_argument(
            OP,
            "transitions",
            transitions,
            "[C, C]",
            &[labels, labels],
            segments.dtype(),
        )?;
        let (size, segments, transitions) =
            (Size { positions, widths, labels }, segments.clone(), transitions.clone());
        Ok(Self { size, segments, transitions, start: None, end: None, lengths: None })
    }

    /// Adds the score in `start [C]` of the first segment's label.
    ///
    /// ```
    /// # use dioid_struct::{DType, Distribution, SemiMarkov, Tensor};
    /// # let segments = Tensor::zeros([1, 2, 1, 2], DType::F32)?;
    /// # let model = SemiMarkov::new(&segments, &Tensor::zeros([2, 2], DType::F32)?)?;
    /// // `model` has two segments of one position and two labels, and every score is 0.
    /// let best = model.start(&Tensor::from_vec(vec![0.0f32, 1.0], [2])?)?.best()?;
    /// assert_eq!(best.indices.to_vec::<i64>()?[..3], [0, 0, 1]);
    /// # Ok::<(), dioid_struct::Error>(())
    /// ```
    ///
    /// # Errors
    /// If the shape or the dtype is wrong.
    pub fn start(self, start: &Tensor) -> Result<Self> {
        Ok(Self {
            start: checked_boundary(OP, "start", start, &self.segments, self.size.labels)?,
            ..self
        })
    }

    /// Adds the score in `end [C]` of the last segment's label.
    ///
    /// ```
    /// # use dioid_struct::{DType, Distribution, SemiMarkov, Tensor};
    /// # let segments = Tensor::zeros([1, 2, 1, 2], DType::F32)?;
    /// # let model = SemiMarkov::new(&segments, &Tensor::zeros([2, 2], DType::F32)?)?;
    /// // `model` has two segments of one position and two labels, and every score is 0.
    /// let best = model.end(&Tensor::from_vec(vec![0.0f32, 1.0], [2])?)?.best()?;
    /// assert_eq!(best.indices.to_vec::<i64>()?[3..], [1, 1, 1]);
    /// # Ok::<(), dioid_struct::Error>(())
    /// ```
    ///
    /// # Errors
    /// If the shape or the dtype is wrong.
    pub fn end(self, end: &Tensor) -> Result<Self> {
        Ok(Self {
            end: checked_boundary(OP, "end", end, &self.segments, self.size.labels)?,
            ..self
        })
    }

    /// Sets each row's number of positions, as integers `[B]` from 0 to `T`.
    ///
    /// ```
    /// # use dioid_struct::{DType, Distribution, SemiMarkov, Tensor};
    /// # let segments = Tensor::zeros([1, 2, 1, 2], DType::F32)?;
    /// # let model = SemiMarkov::new(&segments, &Tensor::zeros([2, 2], DType::F32)?)?;
    /// // `model` has two segments of one position and two labels, and every score is 0.
    /// let best = model.lengths(&Tensor::full([1], 1i64)?)?.best()?;
    /// assert_eq!(best.indices.to_vec::<i64>()?[3..], [-1, -1, -1]);
    /// # Ok::<(), dioid_struct::Error>(())
    /// ```
    ///
    /// # Errors
    /// If the shape or the dtype is wrong. A length out of range is an error of each quantity.
    pub fn lengths(self, lengths: &Tensor) -> Result<Self> {
        Ok(Self {
            lengths: checked_lengths(OP, "lengths", lengths, self.segments.shape()[0])?,
            ..self
        })
    }
}

impl Distribution for SemiMarkov {}

const SEGMENTS: usize = 0;
const TRANSITIONS: usize = 1;
const START: usize = 2;
const END: usize = 3;

impl Sealed for SemiMarkov {
    fn problem(&self) -> Result<Problem> {
        let [start, end] = [&self.start, &self.end]
            .map(|scores| or_zeros(scores, &[self.size.labels], &self.segments));
        let scores = [
            (&self.segments, Batch::First),
            (&self.transitions, Batch::Absent),
            (&start?, Batch::Absent),
            (&end?, Batch::Absent),
        ];
        Problem::new(self.size, &scores, [self.lengths.as_ref(), None, None])
    }
}

#[derive(Clone, Copy, Debug)]
struct Size {
    positions: usize,
    widths: usize,
    labels: usize,
}

impl Size {
    fn segment(&self, first: usize, last: usize, label: usize) -> Part {
        Part::new(SEGMENTS, (first * self.widths + last - first) * self.labels + label)
    }
}

impl Model for Size {
    fn rows(&self, count: usize, [lengths, ..]: [Option<Input<'_>>; 3]) -> Result<Vec<Row>> {
        read_rows(lengths, count, self.positions)
    }

    fn indices(&self) -> Indices {
        Indices { name: "segments", layout: "T, 3", shape: vec![self.positions, 3] }
    }

    fn terms(&self) -> usize {
        product(&[
            self.positions,
            self.labels,
            self.labels.saturating_add(self.widths.min(self.positions)),
        ])
    }

    fn steps(&self, row: &Row) -> Option<Steps> {
        let (widths, pair) = (self.widths.min(row.len), 2 * Steps::room(self.labels));
        (row.len > 0).then(|| Steps { state: widths * pair, cells: widths * self.labels + pair })
    }

    /// One segment covers each position. The number of transitions varies.
    fn choices(&self, row: &Row, visit: &mut Choices<'_>) -> memory::Result<()> {
        let mut covering = Vec::new();
        for t in 0..row.len {
            covering.clear();
            covering.extend(((t + 1).saturating_sub(self.widths)..=t).map(|first| {
                let lasts = t..row.len.min(first + self.widths);
                Parts::adjacent(self.segment(first, t, 0), lasts.len() * self.labels)
            }));
            visit(1, &covering)?;
        }
        let boundary = |input| [Parts::adjacent(Part::new(input, 0), self.labels)];
        let mut boundaries = [START, END].into_iter().filter(|_| row.len > 0);
        boundaries.try_for_each(|input| visit(1, &boundary(input)))
    }

    /// ```text
    /// begun[t][c] = Σ_b ended[t - 1][b] · transitions[b, c]
    /// ended[t][c] = Σ_k begun[t - k][c] · segments[t - k, k, c]
    /// ```
    fn circuit(&self, row: &Row, steps: Range<usize>, circuit: &mut Circuit) -> memory::Result<()> {
        if row.len == 0 {
            return circuit.trivial();
        }
        let (labels, widths) = (self.labels, |last: usize| self.widths.min(last + 1));
        let mut shared = |input, len| circuit.load(Leaves::adjacent(Part::new(input, 0), len));
        let transitions = shared(TRANSITIONS, if row.len > 1 { labels * labels } else { 0 })?;
        let (start, end) = (shared(START, labels)?, shared(END, labels)?);
        let mut segments = circuit.zeros(0);
        for last in steps.clone() {
            for k in 0..widths(last) {
                circuit.load(Leaves::adjacent(self.segment(last - k, last, 0), labels))?;
            }
        }

        // Each position has its `begun` and then its `ended`, and up to `K` of them are handed on.
        let (pitch, held) = (2 * circuit.padded(labels), |before: usize| before.min(self.widths));
        let first = circuit.nodes((held(steps.start) + steps.len()) * pitch);
        let begun = |t: usize| first + (t + held(steps.start) - steps.start) * pitch;
        let ended = |t: usize| begun(t) + pitch / 2;
        circuit.entry = first..begun(steps.start);
        for t in steps.clone() {
            let before = match t {
                0 => Terms::of(run(start)),
                _ => Terms::product(cell(ended(t - 1)).by(1), run(transitions).by(labels as isize))
                    .times(labels),
            };
            circuit.sum(begun(t), labels, &[before], None)?;
            let last = Terms::product(
                run(begun(t)).by(-(pitch as isize)),
                run(segments).by(labels as isize),
            );
            circuit.sum(ended(t), labels, &[last.times(widths(t))], None)?;
            segments += widths(t) * labels;
        }
        circuit.exit = begun(steps.end - held(steps.end))..begun(steps.end);
        if steps.end == row.len {
            circuit.total(&[
                Terms::product(run(ended(row.len - 1)).by(1), run(end).by(1)).times(labels)
            ])?;
        }
        Ok(())
    }

    /// Each segment goes to the entry of its first position, until they are closed up.
    fn encode(&self, parts: &[Part], indices: &mut [i64]) {
        for part in parts.iter().filter(|part| part.input == SEGMENTS) {
            let (segment, label) = (part.offset / self.labels, part.offset % self.labels);
            let (first, k) = (segment / self.widths, segment % self.widths);
            indices.as_chunks_mut().0[first] = [first, first + k, label].map(|index| index as i64);
        }
    }

    fn tidy(&self, indices: &mut [i64]) {
        let (segments, mut count) = (indices.as_chunks_mut::<3>().0, 0);
        for at in 0..segments.len() {
            if segments[at][0] >= 0 {
                segments.swap(at, count);
                count += 1;
            }
        }
    }

    fn decode(&self, row: &Row, indices: &[i64], visit: &mut dyn FnMut(Part)) -> Decoded {
        let (mut next, mut before, mut too_wide) = (0, None, None);
        for (at, segment @ &[first, last, label]) in indices.as_chunks().0.iter().enumerate() {
            if next == row.len {
                break;
            }
            if first != next as i64
                || !(first..row.len as i64).contains(&last)
                || !(0..self.labels as i64).contains(&label)
            {
                let (len, labels) = (row.len, self.labels);
                let text = format!(
                    "is {segment:?}, but must start at {next}, end before the length {len} and have a label below C = {labels}"
                );
                return Err(Fault::malformed(at, text));
            }
            let (last, label) = (last as usize, label as usize);
            if last - next < self.widths {
                visit(self.segment(next, last, label));
            } else {
                too_wide = Some(Fault::impossible(
                    at,
                    format!("is {segment:?}, which is wider than K = {}", self.widths),
                ));
            }
            visit(before.map_or(Part::new(START, label), |before| {
                Part::new(TRANSITIONS, before * self.labels + label)
            }));
            (next, before) = (last + 1, Some(label));
        }
        before.into_iter().for_each(|label| visit(Part::new(END, label)));
        too_wide.map_or(Ok(()), Err)
    }
}
