//! Semi-Markov CRFs.
//!
//! For the segments with label `c` that begin or end at position `t`, with the values of `c` in the lanes:
//!
//! ```text
//! begun[t][c] = Σ_b ended[t - 1][b] · transitions[b, c]
//! ended[t][c] = Σ_k begun[t - k][c] · segments[t - k, k, c]
//! ```

use std::ops::Range;
use std::sync::Arc;

use dioid_cpu::memory;
use dioid_tensor::{Result, Tensor};

use crate::arguments::{Named, or_zeros};
use crate::backend::structures::{Decoded, Fault, Part};
use crate::backend::{BatchAxis, Indices, product};
use crate::distribution::{Distribution, Sealed};
use crate::hypergraph::{
    ByLength, Choices, Hyperedges, Hypergraph, Leaves, PartRun, Recurrence, StepSize, cell, run,
};
use crate::model::Integers;
use crate::problem::Problem;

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
    /// A row without padding.
    full: SegmentRow,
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
    /// # Errors
    /// If a shape is wrong, `K` or `C` is 0, or the dtypes differ or are not floats.
    pub fn new(segments: &Tensor, transitions: &Tensor) -> Result<Self> {
        let argument = Named::new(OP, "segments", segments);
        let [_, len, widths, labels] = argument.sizes("[B, T, K, C]")?;
        argument.check_not_empty("K", widths)?;
        argument.check_not_empty("C", labels)?;
        let transitions = Named::new(OP, "transitions", transitions);
        let transitions = transitions.scores("[C, C]", &[labels, labels], segments)?;
        let (full, segments) = (SegmentRow { len, widths, labels }, segments.clone());
        Ok(Self { full, segments, transitions, start: None, end: None, lengths: None })
    }

    /// Adds the score in `start [C]` of the first segment's label.
    ///
    /// # Errors
    /// If the shape or the dtype is wrong.
    pub fn start(self, start: &Tensor) -> Result<Self> {
        let start = Named::new(OP, "start", start);
        Ok(Self { start: Some(start.scores("[C]", &[self.full.labels], &self.segments)?), ..self })
    }

    /// Adds the score in `end [C]` of the last segment's label.
    ///
    /// # Errors
    /// If the shape or the dtype is wrong.
    pub fn end(self, end: &Tensor) -> Result<Self> {
        let end = Named::new(OP, "end", end);
        Ok(Self { end: Some(end.scores("[C]", &[self.full.labels], &self.segments)?), ..self })
    }

    /// Sets each row's number of positions, as integers `[B]` from 0 to `T`.
    ///
    /// # Errors
    /// If the shape or the dtype is wrong. A length out of range is an error of each quantity.
    pub fn lengths(self, lengths: &Tensor) -> Result<Self> {
        let lengths = Named::new(OP, "lengths", lengths).lengths(self.segments.shape()[0])?;
        Ok(Self { lengths: Some(lengths), ..self })
    }
}

impl Distribution for SemiMarkov {}

const SEGMENTS: usize = 0;
const TRANSITIONS: usize = 1;
const START: usize = 2;
const END: usize = 3;

impl Sealed for SemiMarkov {
    fn problem(&self) -> Result<Problem> {
        let boundary = |scores| or_zeros(scores, &[self.full.labels], &self.segments);
        let scores = [
            (self.segments.clone(), BatchAxis::First),
            (self.transitions.clone(), BatchAxis::Absent),
            (boundary(&self.start)?, BatchAxis::Absent),
            (boundary(&self.end)?, BatchAxis::Absent),
        ];
        let (full, mut integers) = (self.full, Integers::default());
        let lengths = integers.lengths("lengths", &self.lengths, full.len);
        let model = Arc::new(ByLength {
            lengths,
            form: "segments",
            row: move |len| SegmentRow { len, ..full },
        });
        let SegmentRow { len, widths, labels } = full;
        let indices = Indices { name: "segments", layout: "T, 3", shape: vec![len, 3] };
        let terms = product(&[len, labels, labels.saturating_add(widths.min(len))]);
        Problem::new(model, indices, terms, &scores, integers)
    }

    fn arguments(&self) -> Vec<(&'static str, Option<&Tensor>)> {
        vec![
            ("segments", Some(&self.segments)),
            ("transitions", Some(&self.transitions)),
            ("start", self.start.as_ref()),
            ("end", self.end.as_ref()),
        ]
    }
}

#[derive(Clone, Copy, Debug)]
struct SegmentRow {
    /// The number of positions.
    len: usize,
    widths: usize,
    labels: usize,
}

impl SegmentRow {
    fn segment(&self, first: usize, last: usize, label: usize) -> Part {
        Part::new(SEGMENTS, (first * self.widths + last - first) * self.labels + label)
    }
}

impl Recurrence for SegmentRow {
    fn items(&self) -> usize {
        self.len
    }

    fn key(&self) -> Option<Vec<usize>> {
        Some(vec![self.len])
    }

    fn step_size(&self) -> Option<StepSize> {
        let (widths, pair) = (self.widths.min(self.len), 2 * StepSize::room(self.labels));
        (self.len > 0)
            .then(|| StepSize { state: widths * pair, cells: widths * self.labels + pair })
    }

    /// One segment covers each position. The number of transitions varies.
    fn choices(&self, choices: &mut dyn Choices) -> memory::Result<()> {
        for t in 0..self.len {
            let mut covering = ((t + 1).saturating_sub(self.widths)..=t).map(|first| {
                let lasts = t..self.len.min(first + self.widths);
                PartRun::adjacent(self.segment(first, t, 0), lasts.len() * self.labels)
            });
            choices.add(1, &mut covering)?;
        }
        let boundary = |input| PartRun::adjacent(Part::new(input, 0), self.labels);
        let mut boundaries = [START, END].into_iter().filter(|_| self.len > 0);
        boundaries.try_for_each(|input| choices.add_run(1, boundary(input)))
    }

    fn build(&self, steps: Range<usize>, graph: &mut Hypergraph) -> memory::Result<()> {
        if self.len == 0 {
            return graph.trivial();
        }
        let (labels, widths) = (self.labels, |last: usize| self.widths.min(last + 1));
        let mut shared = |input, len| graph.load(Leaves::adjacent(Part::new(input, 0), len));
        let transitions = shared(TRANSITIONS, if self.len > 1 { labels * labels } else { 0 })?;
        let (start, end) = (shared(START, labels)?, shared(END, labels)?);
        let mut segments = graph.zeros(0);
        for last in steps.clone() {
            for k in 0..widths(last) {
                graph.load(Leaves::adjacent(self.segment(last - k, last, 0), labels))?;
            }
        }

        // Each position has its `begun` and then its `ended`, and up to `K` of them are handed on.
        let (pitch, held) = (2 * graph.padded(labels), |before: usize| before.min(self.widths));
        let first = graph.cells((held(steps.start) + steps.len()) * pitch);
        let begun = |t: usize| first + (t + held(steps.start) - steps.start) * pitch;
        let ended = |t: usize| begun(t) + pitch / 2;
        graph.entry = first..begun(steps.start);
        for t in steps.clone() {
            let after_each = |ended: usize| {
                let transitions = run(transitions).by(labels as isize);
                Hyperedges::product(cell(ended).by(1), transitions).times(labels)
            };
            let before = if t == 0 { Hyperedges::of(run(start)) } else { after_each(ended(t - 1)) };
            graph.sum(begun(t), labels, &[before], None)?;
            let starts = run(begun(t)).by(-(pitch as isize));
            let last = Hyperedges::product(starts, run(segments).by(labels as isize));
            graph.sum(ended(t), labels, &[last.times(widths(t))], None)?;
            segments += widths(t) * labels;
        }
        graph.exit = begun(steps.end - held(steps.end))..begun(steps.end);
        if steps.end == self.len {
            let last = Hyperedges::product(run(ended(self.len - 1)).by(1), run(end).by(1));
            graph.total(&[last.times(labels)])?;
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

    fn decode(&self, indices: &[i64], visit: &mut dyn FnMut(Part)) -> Decoded {
        let (mut next, mut before, mut too_wide) = (0, None, None);
        for (at, segment @ &[first, last, label]) in indices.as_chunks().0.iter().enumerate() {
            if next == self.len {
                break;
            }
            let (len, labels) = (self.len as i64, self.labels as i64);
            let is_next = first == next as i64 && (first..len).contains(&last);
            if !is_next || !(0..labels).contains(&label) {
                let text = format!(
                    "is {segment:?}, but must start at {next}, end before the length {len} and have a label below C = {labels}"
                );
                return Err(Fault::malformed(at, text));
            }
            let (last, label) = (last as usize, label as usize);
            if last - next < self.widths {
                visit(self.segment(next, last, label));
            } else {
                let text = format!("is {segment:?}, which is wider than K = {}", self.widths);
                too_wide = Some(Fault::impossible(at, text));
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
