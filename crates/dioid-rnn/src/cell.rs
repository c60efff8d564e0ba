//! What one step computes.

use std::fmt;
use std::str::FromStr;

use dioid_tensor::{Error, Result, bail};

/// An elementwise function in a [`Cell`]. Its derivative at a kink is 0, and NaN stays NaN.
///
/// It parses from, and prints as, its name in snake case.
///
/// ```
/// use dioid_rnn::Activation;
///
/// assert_eq!("hard_sigmoid".parse::<Activation>()?, Activation::HardSigmoid);
/// # Ok::<(), dioid_rnn::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Activation {
    /// `tanh(v)`.
    Tanh,
    /// `1 / (1 + e^-v)`.
    Sigmoid,
    /// `v`.
    Linear,
    /// `max(v, 0)`.
    Relu,
    /// `v / (1 + |v|)`.
    Softsign,
    /// `clamp(v/6 + 1/2, 0, 1)`, as in Keras 3 and PyTorch.
    HardSigmoid,
    /// `clamp(v/5 + 1/2, 0, 1)`, as in Keras 2 and ONNX.
    LegacyHardSigmoid,
}

impl Activation {
    const NAMES: [(Self, &str); 7] = [
        (Self::Tanh, "tanh"),
        (Self::Sigmoid, "sigmoid"),
        (Self::Linear, "linear"),
        (Self::Relu, "relu"),
        (Self::Softsign, "softsign"),
        (Self::HardSigmoid, "hard_sigmoid"),
        (Self::LegacyHardSigmoid, "legacy_hard_sigmoid"),
    ];

    /// The distance between the kinks of a hard sigmoid.
    #[inline(always)]
    pub(crate) fn ramp(self) -> f64 {
        if self == Self::HardSigmoid { 6.0 } else { 5.0 }
    }
}

impl FromStr for Activation {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        parse("activation", &Self::NAMES, name)
    }
}

impl fmt::Display for Activation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(Self::NAMES[*self as usize].1)
    }
}

/// The value that has a name.
pub fn parse<T: Copy>(what: &str, names: &[(T, &str)], name: &str) -> Result<T> {
    let Some(&(value, _)) = names.iter().find(|(_, known)| *known == name) else {
        let known: Vec<_> = names.iter().map(|(_, name)| *name).collect();
        bail!(Value, "", "there is no {what} {name:?}; the choices are {}", known.join(", "));
    };
    Ok(value)
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum CellKind {
    Lstm,
    /// A GRU whose reset gate scales the recurrent product.
    ResetAfter,
    /// A GRU whose reset gate scales `h`.
    ResetBefore,
}

/// The step of a layer: an LSTM or a GRU, and its activations.
///
/// With `p = x·kernel + b_x` and `q = h·recurrent_kernel + b_h`, each cut into one block for each gate:
///
/// ```text
/// LSTM  c' = σ(p_f + q_f)*c + σ(p_i + q_i)*φ(p_g + q_g)     h' = σ(p_o + q_o)*φ(c')
/// GRU   z = σ(p_z + q_z)    r = σ(p_r + q_r)                h' = z*h + (1 - z)*n
///       reset after    n = φ(p_n + r*q_n)
///       reset before   n = φ(p_n + (r*h)·recurrent_kernel_n + b_h,n)
/// ```
///
/// ```
/// use dioid_rnn::{Activation, Cell};
///
/// // The GRU of Keras 1.
/// let cell = Cell::GRU_RESET_BEFORE.recurrent_activation(Activation::LegacyHardSigmoid);
/// assert_ne!(cell, Cell::GRU);
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Cell {
    pub(crate) kind: CellKind,
    pub(crate) activation: Activation,
    pub(crate) recurrent_activation: Activation,
}

impl Cell {
    /// The LSTM.
    pub const LSTM: Self = Self::new(CellKind::Lstm);

    /// The GRU of PyTorch and of Keras's `reset_after`, which ONNX calls `linear_before_reset = 1`.
    pub const GRU: Self = Self::new(CellKind::ResetAfter);

    /// The GRU that resets `h` before its product. An ONNX node without `linear_before_reset` is one.
    pub const GRU_RESET_BEFORE: Self = Self::new(CellKind::ResetBefore);

    const fn new(kind: CellKind) -> Self {
        Self { kind, activation: Activation::Tanh, recurrent_activation: Activation::Sigmoid }
    }

    /// Sets `φ`, which is `tanh` by default.
    #[must_use]
    pub const fn activation(self, activation: Activation) -> Self {
        Self { activation, ..self }
    }

    /// Sets `σ`, which is `sigmoid` by default.
    #[must_use]
    pub const fn recurrent_activation(self, recurrent_activation: Activation) -> Self {
        Self { recurrent_activation, ..self }
    }

    #[inline(always)]
    pub(crate) fn is_lstm(self) -> bool {
        self.kind == CellKind::Lstm
    }

    pub(crate) fn name(self) -> &'static str {
        if self.is_lstm() { "lstm" } else { "gru" }
    }

    /// `G`.
    #[inline(always)]
    pub(crate) fn gates(self) -> usize {
        if self.is_lstm() { 4 } else { 3 }
    }

    /// The number of gates whose recurrent product reads `h` itself. They come first in every layout.
    pub(crate) fn direct_gates(self) -> usize {
        self.gates() - usize::from(self.kind == CellKind::ResetBefore)
    }
}
