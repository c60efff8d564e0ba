//! A call described by plain values, and its comparison with the reference.

use dioid_rnn::{
    Activation, Cell, DType, Init, Key, Layer, LayerOptions, Layout, Result, Tensor, Tree, vjp,
};
use proptest::prelude::*;
use proptest::sample::select;
use testkit::{Rng, assert_close, values};

use crate::reference;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    Lstm,
    Gru,
    ResetBefore,
}

pub const KINDS: [Kind; 3] = [Kind::Lstm, Kind::Gru, Kind::ResetBefore];
pub const LAYOUTS: [Layout; 3] = [Layout::Keras, Layout::Torch, Layout::Onnx];
pub const ACTIVATIONS: [Activation; 7] = [
    Activation::Tanh,
    Activation::Sigmoid,
    Activation::Linear,
    Activation::Relu,
    Activation::Softsign,
    Activation::HardSigmoid,
    Activation::LegacyHardSigmoid,
];

#[derive(Clone, Copy, Debug)]
pub struct Case {
    pub kind: Kind,
    pub layout: Layout,
    pub sigma: Activation,
    pub phi: Activation,
    pub dtype: DType,
    pub rows: usize,
    pub steps: usize,
    pub inputs: usize,
    pub units: usize,
    /// `P`, for an LSTM in PyTorch's layout.
    pub projection: Option<usize>,
    pub bias: bool,
    /// How many of `h0` and `c0` are given.
    pub states: usize,
    /// The share of steps that a mask leaves live, if there is one.
    pub mask: Option<f64>,
    pub lengths: bool,
    pub time_major: bool,
    pub backwards: bool,
    pub zero_output: bool,
    pub sequences: bool,
    pub seed: u64,
}

/// The input, the layer and the initial states.
pub type Arguments = (Tensor, Layer, Vec<Tensor>);

impl Case {
    pub fn new(kind: Kind, [rows, steps, inputs, units]: [usize; 4]) -> Self {
        Self {
            kind,
            layout: Layout::Keras,
            sigma: Activation::Sigmoid,
            phi: Activation::Tanh,
            dtype: DType::F64,
            rows,
            steps,
            inputs,
            units,
            projection: None,
            bias: true,
            states: 2,
            mask: None,
            lengths: false,
            time_major: false,
            backwards: false,
            zero_output: false,
            sequences: true,
            seed: 0,
        }
    }

    /// This case as an LSTM that projects to `size` values.
    pub fn projected(self, size: usize) -> Self {
        Self { kind: Kind::Lstm, layout: Layout::Torch, projection: Some(size), ..self }
    }

    /// Small cases with every option.
    pub fn any() -> impl Strategy<Value = Self> {
        (Self::unprojected(), 0..4, 0..20usize).prop_map(|(case, round, size)| match round {
            0 => case.projected(1 + size % case.units),
            _ => case,
        })
    }

    fn unprojected() -> impl Strategy<Value = Self> {
        let sizes = (0..8usize, 0..7usize, 0..6usize, 1..20usize);
        let activations = prop_oneof![
            Just((Activation::Sigmoid, Activation::Tanh)),
            (select(&ACTIVATIONS[..]), select(&ACTIVATIONS[..]))
        ];
        let mask = select(&[None, Some(0.2), Some(0.7)][..]);
        let choices = (select(&KINDS[..]), select(&LAYOUTS[..]), activations, mask, 0..3usize);
        (sizes, choices, any::<[bool; 6]>(), any::<u32>()).prop_map(
            |(sizes, choices, flags, seed)| {
                let (kind, layout, (sigma, phi), mask, states) = choices;
                let [bias, lengths, time_major, backwards, zero_output, sequences] = flags;
                let (base, seed) = (Self::new(kind, sizes.into()), seed.into());
                let base = Self { layout, sigma, phi, mask, states, bias, lengths, seed, ..base };
                Self { time_major, backwards, zero_output, sequences, ..base }
            },
        )
    }

    pub fn cell(&self) -> Cell {
        let cell = [Cell::LSTM, Cell::GRU, Cell::GRU_RESET_BEFORE][self.kind as usize];
        cell.activation(self.phi).recurrent_activation(self.sigma)
    }

    /// The widths of `h` and `c`.
    pub fn widths(&self) -> [usize; 2] {
        [self.projection.unwrap_or(self.units), self.units]
    }

    /// What makes weights of the right shapes, in a layout that holds them.
    pub fn init(&self) -> Init {
        self.projection.map_or(Init::keras(), |size| Init::torch().proj_size(size)).bias(self.bias)
    }

    /// The shape of the first two axes.
    pub fn axes(&self) -> [usize; 2] {
        if self.time_major { [self.steps, self.rows] } else { [self.rows, self.steps] }
    }

    pub fn arguments(&self) -> Arguments {
        let (mut rng, [outer, inner]) = (Rng::new(self.seed), self.axes());
        let possible = self.kind != Kind::ResetBefore || self.layout != Layout::Torch;
        let shaped = self.init().layer(&Key::new(0), self.cell(), self.inputs, self.units);
        let shaped = shaped.unwrap().to_layout(if possible { self.layout } else { Layout::Onnx });
        let scale = 0.8 / ((self.inputs + self.units) as f64).sqrt();
        let layer =
            shaped.unwrap().map_leaves(|leaf| Ok(rng.normal(leaf.shape(), scale, self.dtype)));
        let count = self.states.min(if self.kind == Kind::Lstm { 2 } else { 1 });
        let states = (0..count)
            .map(|at| rng.normal(&[self.rows, self.widths()[at]], 0.5, self.dtype))
            .collect();
        (rng.normal(&[outer, inner, self.inputs], 1.0, self.dtype), layer.unwrap(), states)
    }

    fn mask_and_lengths(&self) -> (Tensor, Tensor) {
        let mut rng = Rng::new(!self.seed);
        let share = self.mask.unwrap_or(1.0);
        let mask = (0..self.rows * self.steps).map(|_| rng.fraction() < share).collect();
        let low = if self.lengths { 0 } else { self.steps as i64 };
        let lengths = rng.integers(&[self.rows], low..=self.steps as i64, DType::I64);
        (Tensor::from_vec(mask, self.axes()).unwrap(), lengths)
    }

    /// The steps that are live in both the mask and the lengths.
    pub fn live(&self) -> Tensor {
        let ((mask, lengths), axis) = (self.mask_and_lengths(), isize::from(!self.time_major));
        let times = Tensor::arange(self.steps).unwrap().unsqueeze(1 - axis).unwrap();
        mask.and(times.lt(lengths.unsqueeze(axis))).unwrap()
    }

    /// The options but for the live steps.
    pub fn unmasked_options(&self, states: &[Tensor]) -> LayerOptions {
        let options = LayerOptions::new()
            .time_major(self.time_major)
            .go_backwards(self.backwards)
            .zero_output_for_mask(self.zero_output)
            .return_sequences(self.sequences);
        let setters = [LayerOptions::h0, LayerOptions::c0].into_iter().zip(states);
        setters.fold(options, |options, (set, state)| set(options, state))
    }

    pub fn options(&self, states: &[Tensor]) -> LayerOptions {
        let ((mask, lengths), options) = (self.mask_and_lengths(), self.unmasked_options(states));
        let options = if self.mask.is_some() { options.mask(&mask) } else { options };
        if self.lengths { options.lengths(&lengths) } else { options }
    }

    /// The results in the reference's order.
    pub fn run(&self, (x, layer, states): &Arguments) -> Result<Vec<Tensor>> {
        results(layer, x, &self.options(states))
    }

    /// What `f` gives, and then the gradient of each argument for random cotangents.
    pub fn with_gradients(
        &self,
        arguments: &Arguments,
        f: impl Fn(&Arguments) -> Result<Vec<Tensor>>,
    ) -> Vec<Tensor> {
        let (tracked, mut rng) = (arguments.tracked(), Rng::new(self.seed + 1));
        let mut results = f(&tracked).unwrap();
        // Quarters, so that those of `last_output` and `outputs` add up exactly in every dtype.
        let cotangents =
            results.map_leaves(|y| rng.integers(y.shape(), -8..=8, y.dtype()) / 4.0).unwrap();
        let gradients = match results.iter().any(Tensor::is_tracked) {
            true => vjp(&results, &cotangents, &tracked).unwrap().leaves(),
            false => tracked.leaves().iter().map(Tensor::zeros_like).collect(),
        };
        results.extend(gradients);
        results
    }

    /// The reference's results and gradients.
    pub fn expected(&self, arguments: &Arguments) -> Vec<Tensor> {
        let wide = arguments.map_leaves(|leaf| leaf.to_dtype(DType::F64)).unwrap();
        self.with_gradients(&wide, |(x, layer, states)| reference::run(self, layer, x, states))
    }

    pub fn tolerance(&self) -> f64 {
        match self.dtype {
            DType::F64 => 1e-11,
            DType::F32 => 5e-5,
            // One rounding.
            DType::F16 => 5.5e-4,
            _ => 4e-3,
        }
    }

    /// Compares the leading tensors of `want` with `got`.
    #[track_caller]
    pub fn assert_like(&self, got: &[Tensor], want: &[Tensor]) {
        assert!(got.len() >= 3 && got.len() <= want.len());
        for (index, (got, want)) in got.iter().zip(want).enumerate() {
            assert_eq!(
                (got.shape(), got.dtype()),
                (want.shape(), self.dtype),
                "{index} of {self:?}"
            );
            let check = || assert_close(got, &values(want), self.tolerance());
            let outcome = std::panic::catch_unwind(std::panic::AssertUnwindSafe(check));
            assert!(outcome.is_ok(), "in result {index} of {self:?}");
        }
    }

    /// Checks the results with and without gradients, and with packed weights.
    #[track_caller]
    pub fn check_with(&self, arguments: &Arguments, want: &[Tensor]) {
        self.assert_like(&self.with_gradients(arguments, |tracked| self.run(tracked)), want);
        let (x, layer, states) = arguments.clone();
        self.assert_like(&self.run(&(x, layer.prepare().unwrap(), states)).unwrap(), want);
    }

    #[track_caller]
    pub fn check(&self) {
        let arguments = self.arguments();
        self.check_with(&arguments, &self.expected(&arguments));
    }

    /// As [`check`](Self::check), at every SIMD level.
    pub fn check_each_level(&self) {
        let arguments = self.arguments();
        let want = self.expected(&arguments);
        testkit::each_level(|| self.check_with(&arguments, &want));
    }
}

pub fn results(layer: &Layer, x: &Tensor, options: &LayerOptions) -> Result<Vec<Tensor>> {
    let y = layer.apply(x, options)?;
    Ok([y.last_output, y.outputs, y.h].into_iter().chain(y.c).collect())
}
