//! A sequence that arrives in chunks.

use dioid_tensor::internal::Truncation;
use dioid_tensor::{DType, Result, Tensor, Tree, bail};

use crate::call::{RnnCall, States, join, narrow};
use crate::layer::Layer;
use crate::options::{LayerOptions, StackOptions};
use crate::stack::Stack;

const OP: &str = "rnn_stream";
const ADVICE: &str = "to train on chunks, `apply` each from the last one's states; to hold the stream's inputs fixed, `detach` them";

/// A prepared layer or stack with the states that it has reached. Its chunks' outputs, joined, are
/// those of one call on the whole sequence, up to rounding.
///
/// It is for inference, and keeps no history. Its results are tracked if the weights, the initial states
/// or a chunk are, and a gradient through it to any of those is an error. What follows it, such as a
/// head, still gets its own. To train on chunks, pass the final states of each `apply` to the next.
///
/// A clone shares the packed weights and has its own states.
///
/// ```
/// use dioid_rnn::{Cell, DType, Init, Key, LayerOptions};
///
/// let layer = Init::keras().layer(&Key::new(0), Cell::LSTM, 8, 16)?;
/// let x = Key::new(1).normal([1, 10, 8], DType::F32)?;
///
/// let mut stream = layer.stream(&LayerOptions::new())?;
/// assert_eq!(stream.feed(&x.slice(1, ..9)?)?.shape(), [1, 9, 16]);
/// let last = stream.step(&x.index(1, 9)?)?;
///
/// let whole = layer.apply(&x, &LayerOptions::new())?.last_output;
/// assert!((&last - whole)?.abs()?.max_all()?.item::<f32>()? < 1e-6);
/// assert_eq!(stream.states()?.h.to_vec::<f32>()?, last.to_vec::<f32>()?);
///
/// stream.reset();
/// assert!(stream.states().is_err());
/// # Ok::<(), dioid_rnn::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Stream {
    stack: Stack,
    /// Whether it was made of a layer, whose states have no axis for the levels.
    single: bool,
    options: StackOptions,
    /// The weights and the initial states as they were given, where `stack` and `options` have them detached.
    sources: Vec<Tensor>,
    progress: Option<Progress>,
}

/// The states that a [`Stream`] has reached.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct StreamStates {
    /// The hidden state.
    pub h: Tensor,
    /// An LSTM's cell state.
    pub c: Option<Tensor>,
}

/// What the chunks so far have left.
#[derive(Clone, Debug)]
struct Progress {
    rows: usize,
    /// In the wide type, so that 16-bit layers lose nothing between chunks.
    states: Vec<States>,
    /// The latest step's outputs, which a step that is not live may repeat.
    outputs: Option<Tensor>,
    history: Truncation,
}

impl Layer {
    /// A [`Stream`] of this layer. It gives every step's output, whatever `return_sequences` is. With
    /// `go_backwards`, feed it the last chunk first.
    ///
    /// ```
    /// # use dioid_rnn::{Activation::Linear, Cell, Layer, LayerOptions, Tensor};
    /// # let cell = Cell::LSTM.activation(Linear).recurrent_activation(Linear);
    /// # let w = Tensor::from_vec(vec![0.0f32, 0.0, 1.0, 0.0], [1, 4])?;
    /// # let sum = Layer::keras(cell, &w, &w.zeros_like(), Some(&w.neg()?.add(1)?.squeeze(0)?))?;
    /// // `sum` is an LSTM whose output is the running sum of its input.
    /// let x = Tensor::from_vec(vec![1.0f32, 2.0, 3.0], [1, 3, 1])?;
    /// let mut stream = sum.stream(&LayerOptions::new().go_backwards(true))?;
    /// assert_eq!(stream.feed(&x.slice(1, 1..)?)?.to_vec::<f32>()?, [3.0, 5.0]);
    /// assert_eq!(stream.feed(&x.slice(1, ..1)?)?.to_vec::<f32>()?, [6.0]);
    /// # Ok::<(), dioid_rnn::Error>(())
    /// ```
    ///
    /// # Errors
    /// If `options` has a mask or lengths, which belong to a chunk, and as [`prepare`](Self::prepare).
    /// The first chunk checks the initial states.
    pub fn stream(&self, options: &LayerOptions) -> Result<Stream> {
        self.check(OP, &str::to_owned)?;
        Stream::new(&Stack::new(vec![self.clone()], false)?, true, options)
    }
}

impl Stack {
    /// A [`Stream`] of this stack.
    ///
    /// # Errors
    /// As [`Layer::stream`], and if it is bidirectional.
    pub fn stream(&self, options: &StackOptions) -> Result<Stream> {
        if self.is_bidirectional() {
            bail!(Value, OP, "a bidirectional stack needs the whole sequence at once");
        }
        Stream::new(self, false, &options.0)
    }
}

impl Stream {
    fn new(stack: &Stack, single: bool, options: &LayerOptions) -> Result<Self> {
        if options.mask.is_some() || options.lengths.is_some() {
            let advice = "give `feed_masked` a mask for each chunk";
            bail!(Value, OP, "the options have a mask or lengths; {advice}");
        }
        let weights = stack.layers().iter().flat_map(|layer| &layer.tensors);
        let sources = weights.chain(&options.h0).chain(&options.c0).cloned().collect();
        let layers = stack.layers().iter().map(|layer| {
            let mut layer = layer.prepare()?;
            layer.tensors = layer.tensors.detach();
            Ok(layer)
        });
        let stack = Stack::new(layers.collect::<Result<_>>()?, false)?;
        let (h0, c0) = (options.h0.detach(), options.c0.detach());
        let options =
            StackOptions(LayerOptions { h0, c0, return_sequences: true, ..options.clone() });
        Ok(Self { stack, single, options, sources, progress: None })
    }

    /// Takes the next steps `[B, T, I]`, and gives their outputs `[B, T, H]`; both have `T` first if
    /// time-major.
    ///
    /// # Errors
    /// As [`Layer::apply`], and if `B` is not that of the chunks before. The states are then unchanged.
    pub fn feed(&mut self, x: &Tensor) -> Result<Tensor> {
        self.advance(x, None)
    }

    /// As [`feed`](Self::feed), with the chunk's part of the [mask](LayerOptions::mask).
    ///
    /// # Errors
    /// As `feed`.
    pub fn feed_masked(&mut self, x: &Tensor, mask: &Tensor) -> Result<Tensor> {
        self.advance(x, Some(mask))
    }

    /// Takes one step `[B, I]`, and gives its output `[B, H]`.
    ///
    /// # Errors
    /// If the rank of `x` is not 2, and as [`feed`](Self::feed).
    pub fn step(&mut self, x: &Tensor) -> Result<Tensor> {
        if x.rank() != 2 {
            bail!(Shape, OP, "x has shape {:?}, but one step must be [B, I]", x.shape());
        }
        let axis = if self.options.0.time_major { 0 } else { 1 };
        self.feed(&x.unsqueeze(axis)?)?.squeeze(axis)
    }

    /// The current `h`, and `c` for an LSTM, shaped as the results of `apply`.
    ///
    /// # Errors
    /// Before the first chunk, which sets `B`.
    pub fn states(&self) -> Result<StreamStates> {
        let Some(progress) = &self.progress else {
            bail!(NoData, OP, "there are no states before the first chunk");
        };
        let shape = |state: &Tensor| {
            progress.history.mark(if self.single { state.squeeze(0)? } else { state.clone() })
        };
        let (h, c) = narrow(&join(&progress.states)?, self.stack.layers()[0].dtype(), shape)?;
        Ok(StreamStates { h, c })
    }

    /// Goes back to the initial states, for another sequence. Its `B` may differ, if they allow it.
    pub fn reset(&mut self) {
        self.progress = None;
    }

    fn advance(&mut self, chunk: &Tensor, mask: Option<&Tensor>) -> Result<Tensor> {
        let masked = mask.map(|mask| self.options.clone().mask(mask));
        let (x, options) = (chunk.detach(), masked.as_ref().unwrap_or(&self.options));
        let first = &self.stack.layers()[0];
        let (call, initial) = match &self.progress {
            Some(_) => (RnnCall::new(OP, first, &x, &options.0)?, Vec::new()),
            None if self.single => {
                first.call(&x, &options.0).map(|(call, own)| (call, vec![own]))?
            }
            None => self.stack.call(&x, options)?,
        };
        let (rows, before) = (call.rows, self.progress.as_ref());
        if let Some(before) = before.filter(|before| before.rows != rows) {
            bail!(Shape, OP, "x has {rows} rows, but the chunks before had {}", before.rows);
        }
        let states = before.map_or(&initial, |before| &before.states);
        let (mut outputs, states) = self.stack.run_levels(&call, &x, states)?;

        let earlier = before.and_then(|before| before.outputs.as_ref());
        let repeats = !options.0.zero_output_for_mask && call.steps > 0;
        if let (Some(earlier), Some(mask), true) = (earlier, &call.mask, repeats) {
            outputs = fill_start(&call, mask, earlier, &outputs)?;
        }
        let latest = match call.steps {
            _ if !repeats => earlier.cloned(),
            1 => Some(outputs.clone()),
            // A view would keep the whole chunk.
            steps => Some(outputs.slice(call.time_axis(), steps - 1..)?.mul(1)?),
        };
        let history = self.history_with(chunk)?;
        let outputs = history.mark(outputs)?;
        self.progress = Some(Progress { rows, states, outputs: latest, history });
        Ok(outputs)
    }

    /// What the results depend on from `chunk` on.
    fn history_with(&self, chunk: &Tensor) -> Result<Truncation> {
        let (mut history, sources) = match &self.progress {
            Some(before) => (before.history.clone(), &[][..]),
            None => (Truncation::new(OP, ADVICE), &self.sources[..]),
        };
        sources.iter().chain([chunk]).try_for_each(|source| history.add_source(source))?;
        Ok(history)
    }
}

/// Puts the step `earlier` in `outputs` before each row's first live step.
fn fill_start(
    call: &RnnCall<'_>,
    mask: &Tensor,
    earlier: &Tensor,
    outputs: &Tensor,
) -> Result<Tensor> {
    let axis = call.time_axis();
    let live = mask.to_dtype(DType::Bool)?;
    let live = if call.options.go_backwards { live.flip(axis)? } else { live };
    let positions = Tensor::arange(call.steps)?.to_device(mask.device())?.unsqueeze(1 - axis)?;
    let first = live.select(&positions, call.steps as i64)?.min(axis)?.unsqueeze(axis)?;
    positions.lt(first)?.unsqueeze(2)?.select(earlier, outputs)
}
