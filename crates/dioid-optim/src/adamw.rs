//! Adam with decoupled weight decay.

use std::sync::Arc;

use dioid_cpu::simd::{Isa, Real, Vector};
#[cfg(feature = "cuda")]
use dioid_tensor::cuda::{Arguments, arguments};
use dioid_tensor::{Result, Tensor, Tree};

use crate::optimiser::Algorithm;
use crate::update::{Formula, ParameterStep};
use crate::{Optimiser, check};

/// Adam with decoupled weight decay, as `torch.optim.AdamW`. With no decay it is plain Adam.
///
/// For a parameter `p` with gradient `g`, and moments `m` and `v` that start at 0, step `t` ≥ 1 is
///
/// ```text
/// m ← β₁ · m + (1 − β₁) · g
/// v ← β₂ · v + (1 − β₂) · g²
/// p ← (1 − learning_rate · weight_decay) · p
///     − learning_rate · (m / (1 − β₁ᵗ)) / (√(v / (1 − β₂ᵗ)) + epsilon)
/// ```
///
/// ```
/// use dioid_optim::{AdamW, Tensor};
///
/// let p = Tensor::scalar(1.0f64);
/// let mut optimiser = AdamW::new().learning_rate(0.1).weight_decay(0.0).init(&p)?;
/// // The first step is as long as the rate, whatever the size of the gradient.
/// let p = optimiser.step(&p, &Tensor::scalar(500.0f64))?;
/// assert!((p.item::<f64>()? - 0.9).abs() < 1e-9);
/// # Ok::<(), dioid_optim::Error>(())
/// ```
#[derive(Clone, Debug)]
#[must_use]
#[doc(alias = "Adam")]
pub struct AdamW {
    learning_rate: f64,
    betas: [f64; 2],
    epsilon: f64,
    weight_decay: f64,
}

impl Default for AdamW {
    fn default() -> Self {
        Self::new()
    }
}

impl AdamW {
    /// PyTorch's defaults: a rate of 0.001, betas of 0.9 and 0.999, an epsilon of 1e-8 and a weight
    /// decay of 0.01.
    pub fn new() -> Self {
        Self { learning_rate: 1e-3, betas: [0.9, 0.999], epsilon: 1e-8, weight_decay: 0.01 }
    }

    /// The rate to start with. The default is 0.001.
    pub fn learning_rate(self, learning_rate: f64) -> Self {
        Self { learning_rate, ..self }
    }

    /// The shares of the first and the second moment that survive a step. The defaults are 0.9 and
    /// 0.999.
    pub fn betas(self, beta1: f64, beta2: f64) -> Self {
        Self { betas: [beta1, beta2], ..self }
    }

    /// The term that keeps the denominator from 0. The default is 1e-8.
    #[doc(alias = "eps")]
    pub fn epsilon(self, epsilon: f64) -> Self {
        Self { epsilon, ..self }
    }

    /// How fast parameters shrink, for each unit of the learning rate. The default is 0.01.
    pub fn weight_decay(self, weight_decay: f64) -> Self {
        Self { weight_decay, ..self }
    }

    /// An optimiser for trees like `parameters`, whose leaves may be stand-ins.
    ///
    /// # Errors
    /// If an option is negative or not finite, a beta is not below 1, `epsilon` is 0, two parameters
    /// have one path, or the state is too large to allocate.
    pub fn init(&self, parameters: &impl Tree) -> Result<Optimiser> {
        check::decay_rate(NAME, "beta1", self.betas[0])?;
        check::decay_rate(NAME, "beta2", self.betas[1])?;
        check::positive(NAME, "epsilon", self.epsilon)?;
        check::non_negative(NAME, "weight_decay", self.weight_decay)?;
        Optimiser::new(Arc::new(self.clone()), self.learning_rate, parameters.to_dyn())
    }
}

const NAME: &str = "AdamW";

impl Algorithm for AdamW {
    fn name(&self) -> &'static str {
        NAME
    }

    fn moments(&self) -> &'static [&'static str] {
        &["first_moment", "second_moment"]
    }

    fn update(&self, at: &ParameterStep<'_>) -> Result<Vec<Tensor>> {
        let [first_bias, second_bias] = self.betas.map(|beta| 1.0 - beta.powf(at.steps as f64));
        at.apply(AdamWStep {
            betas: self.betas,
            epsilon: self.epsilon,
            shrink: 1.0 - at.learning_rate * self.weight_decay,
            size: at.learning_rate / first_bias,
            root_scale: second_bias.sqrt().recip(),
        })
    }
}

/// The coefficients of one step, worked out in f64.
#[derive(Clone, Copy)]
struct AdamWStep {
    betas: [f64; 2],
    epsilon: f64,
    /// `1 − learning_rate · weight_decay`.
    shrink: f64,
    /// `learning_rate / (1 − β₁ᵗ)`.
    size: f64,
    /// `1 / √(1 − β₂ᵗ)`.
    root_scale: f64,
}

impl Formula<2> for AdamWStep {
    const NAME: &'static str = NAME;

    #[inline(always)]
    fn next<T: Real, S: Isa>(
        self,
        p: Vector<T, S>,
        g: Vector<T, S>,
        [m, v]: [Vector<T, S>; 2],
    ) -> (Vector<T, S>, [Vector<T, S>; 2]) {
        let (isa, [beta1, beta2]) = (p.isa(), self.betas);
        let m = m.mul_add(Vector::of(isa, beta1), g * Vector::of(isa, 1.0 - beta1));
        let v = v.mul_add(Vector::of(isa, beta2), g * Vector::of(isa, 1.0 - beta2) * g);
        // An epsilon that rounds to 0 would turn a zero gradient into 0 / 0.
        let epsilon = Vector::splat(isa, T::of(self.epsilon).max(T::min_positive_value()));
        let direction = m / v.sqrt().mul_add(Vector::of(isa, self.root_scale), epsilon);
        (direction.mul_add(Vector::of(isa, -self.size), p * Vector::of(isa, self.shrink)), [m, v])
    }

    #[cfg(feature = "cuda")]
    fn coefficients(self) -> Arguments {
        arguments![self.betas, self.epsilon, self.shrink, self.size, self.root_scale]
    }
}
