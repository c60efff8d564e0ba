//! A chain's inputs as plain numbers, which a test can edit.

use dioid_struct::{DType, LinearChain, Result, Tensor};
use testkit::{Rng, tensor, values};

pub const INF: f64 = f64::INFINITY;
pub const NAN: f64 = f64::NAN;

/// The places of the inputs in [`Model::parts`]. The transitions are `transitions` or `edges`.
pub const TRANSITIONS: usize = 0;
pub const EMISSIONS: usize = 1;
pub const START: usize = 2;
pub const END: usize = 3;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Form {
    Factored,
    Edges,
}

pub const FORMS: [Form; 2] = [Form::Factored, Form::Edges];

#[derive(Clone)]
pub struct Model {
    pub form: Form,
    /// `[B, T, C]`.
    pub size: [usize; 3],
    pub parts: [Option<Vec<f64>>; 4],
    pub lengths: Option<Vec<usize>>,
}

/// A multiple of 1/128 within `±range`. Sums of these are exact, so the best path is certain.
pub fn score(rng: &mut Rng, range: f64) -> f64 {
    ((2.0 * rng.fraction() - 1.0) * range * 128.0).round() / 128.0
}

pub fn integers(values: &[i64], shape: &[usize]) -> Tensor {
    Tensor::from_slice(values, shape).unwrap()
}

impl Model {
    /// Scores of order 1, with `start` and `end`, and full rows.
    pub fn new(rng: &mut Rng, form: Form, size: [usize; 3]) -> Self {
        let mut model = Self { form, size, parts: Default::default(), lengths: None };
        for part in (0..4).filter(|&part| part != EMISSIONS || form == Form::Factored) {
            let len: usize = model.shape(part).iter().product();
            model.parts[part] = Some((0..len).map(|_| score(rng, 2.0)).collect());
        }
        model
    }

    pub fn shape(&self, part: usize) -> Vec<usize> {
        let [rows, steps, tags] = self.size;
        match (part, self.form) {
            (TRANSITIONS, Form::Factored) => vec![tags, tags],
            (TRANSITIONS, Form::Edges) => vec![rows, steps - 1, tags, tags],
            (EMISSIONS, _) => vec![rows, steps, tags],
            _ => vec![tags],
        }
    }

    pub fn part(&mut self, part: usize) -> &mut [f64] {
        self.parts[part].as_deref_mut().unwrap_or_default()
    }

    /// Replaces each score of every input.
    pub fn map(mut self, mut f: impl FnMut(f64) -> f64) -> Self {
        self.parts.iter_mut().flatten().flatten().for_each(|score| *score = f(*score));
        self
    }

    pub fn without(mut self, parts: &[usize]) -> Self {
        parts.iter().for_each(|&part| self.parts[part] = None);
        self
    }

    /// Sets the lengths, and fills the padding with NaN and infinities.
    pub fn with_lengths(mut self, lengths: Vec<usize>) -> Self {
        let ([_, steps, tags], factored) = (self.size, self.form == Form::Factored);
        let (part, lost, width) =
            if factored { (EMISSIONS, 0, tags) } else { (TRANSITIONS, 1, tags * tags) };
        let rows = self.part(part).chunks_mut(((steps - lost) * width).max(1));
        for (row, length) in rows.zip(&lengths) {
            for (at, slot) in row[length.saturating_sub(lost) * width..].iter_mut().enumerate() {
                *slot = [NAN, INF, NAN, -INF][at % 4];
            }
        }
        Self { lengths: Some(lengths), ..self }
    }

    pub fn ragged(self, rng: &mut Rng) -> Self {
        let [rows, steps, _] = self.size;
        self.with_lengths((0..rows).map(|_| rng.below(steps + 2).min(steps)).collect())
    }

    pub fn length(&self, row: usize) -> usize {
        self.lengths.as_ref().map_or(self.size[1], |lengths| lengths[row])
    }

    /// The place among the transitions of the one from step `step` to the next.
    pub fn transition_at(&self, row: usize, step: usize, from: usize, to: usize) -> usize {
        let [_, steps, tags] = self.size;
        let matrix = if self.form == Form::Edges { row * (steps - 1) + step } else { 0 };
        (matrix * tags + from) * tags + to
    }

    /// Calls `f` with each part that a tag at a step uses, and the place in it.
    pub fn at_tag(&self, row: usize, step: usize, tag: usize, mut f: impl FnMut(usize, usize)) {
        let [_, steps, tags] = self.size;
        let uses = [
            (EMISSIONS, (row * steps + step) * tags + tag, true),
            (START, tag, step == 0),
            (END, tag, step + 1 == self.length(row)),
        ];
        let used = uses.into_iter().filter(|&(part, _, used)| used && self.parts[part].is_some());
        used.for_each(|(part, at, _)| f(part, at));
    }

    /// As [`Model::at_tag`], for a whole path and its transitions.
    pub fn along(&self, row: usize, path: &[usize], mut f: impl FnMut(usize, usize)) {
        for (step, &tag) in path.iter().enumerate() {
            self.at_tag(row, step, tag, &mut f);
            if let Some(&next) = path.get(step + 1) {
                f(TRANSITIONS, self.transition_at(row, step, tag, next));
            }
        }
    }

    pub fn get(&self, part: usize, at: usize) -> f64 {
        self.parts[part].as_ref().expect("the part is present")[at]
    }

    pub fn score_of(&self, row: usize, path: &[usize]) -> f64 {
        let mut total = 0.0;
        self.along(row, path, |part, at| total += self.get(part, at));
        total
    }

    /// The places of the inputs that are present.
    pub fn present(&self) -> Vec<usize> {
        (0..4).filter(|&part| self.parts[part].is_some()).collect()
    }

    /// The inputs that are present.
    pub fn tensors(&self, dtype: DType) -> Vec<Tensor> {
        let of = |part: usize| Some(tensor(self.parts[part].as_ref()?, &self.shape(part), dtype));
        (0..4).filter_map(of).collect()
    }

    /// The model as `dtype` holds it.
    pub fn rounded(&self, dtype: DType) -> Self {
        let mut model = self.clone();
        for (part, tensor) in self.present().into_iter().zip(self.tensors(dtype)) {
            model.parts[part] = Some(values(&tensor));
        }
        model
    }

    /// The chain of `inputs`, which take the place of [`Model::tensors`].
    pub fn chain(&self, inputs: &[Tensor]) -> Result<LinearChain> {
        let mut chain = match self.form {
            Form::Factored => LinearChain::new(&inputs[1], &inputs[0])?,
            Form::Edges => LinearChain::from_edges(&inputs[0])?,
        };
        for (part, input) in self.present().into_iter().zip(inputs) {
            chain = match part {
                START => chain.start(input)?,
                END => chain.end(input)?,
                _ => chain,
            };
        }
        let Some(lengths) = &self.lengths else { return Ok(chain) };
        let lengths: Vec<_> = lengths.iter().map(|&length| length as i64).collect();
        chain.lengths(&integers(&lengths, &self.size[..1]))
    }

    /// Paths as `[B, T]` tags, padded with `padding`.
    pub fn padded(&self, paths: &[Vec<usize>], padding: i64) -> Tensor {
        let tag =
            |path: &Vec<usize>, step| path.get(step).map_or(padding, |&tag: &usize| tag as i64);
        let all = paths.iter().flat_map(|path| (0..self.size[1]).map(move |step| tag(path, step)));
        integers(&all.collect::<Vec<_>>(), &self.size[..2])
    }

    pub fn random_path(&self, rng: &mut Rng, row: usize) -> Vec<usize> {
        (0..self.length(row)).map(|_| rng.below(self.size[2])).collect()
    }

    pub fn random_tags(&self, rng: &mut Rng) -> Tensor {
        let paths: Vec<_> = (0..self.size[0]).map(|row| self.random_path(rng, row)).collect();
        self.padded(&paths, -100)
    }
}
