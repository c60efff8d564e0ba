//! Stochastic gradient descent.

use std::sync::Arc;

use dioid_cpu::simd::{Isa, Real, Vector};
#[cfg(feature = "cuda")]
use dioid_tensor::cuda::{Arguments, arguments};
use dioid_tensor::{Result, Tensor, Tree, bail};

use crate::optimiser::Algorithm;
use crate::update::{Formula, ParameterStep};
use crate::{Optimiser, check};

/// Stochastic gradient descent, as `torch.optim.SGD` without dampening.
///
/// For a parameter `p` with gradient `g`, and a velocity `v` that starts at 0, a step is
///
/// ```text
/// g ← g + weight_decay · p
/// v ← momentum · v + g
/// p ← p − learning_rate · v                    or, with Nesterov momentum,
/// p ← p − learning_rate · (g + momentum · v)
/// ```
///
/// Without momentum no velocity is kept.
///
/// ```
/// use dioid_optim::{Sgd, Tensor};
///
/// let (mut p, g) = (Tensor::scalar(10.0f32), Tensor::scalar(2.0f32));
/// let mut optimiser = Sgd::new().learning_rate(0.5).momentum(0.5).init(&p)?;
/// for expected in [9.0, 7.5] {
///     p = optimiser.step(&p, &g)?;
///     assert_eq!(p.item::<f32>()?, expected);
/// }
/// # Ok::<(), dioid_optim::Error>(())
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Sgd {
    learning_rate: f64,
    momentum: f64,
    nesterov: bool,
    weight_decay: f64,
}

impl Default for Sgd {
    fn default() -> Self {
        Self::new()
    }
}

impl Sgd {
    /// Plain descent at a rate of 0.001.
    pub fn new() -> Self {
        Self { learning_rate: 1e-3, momentum: 0.0, nesterov: false, weight_decay: 0.0 }
    }

    /// The rate to start with. The default is 0.001.
    pub fn learning_rate(self, learning_rate: f64) -> Self {
        Self { learning_rate, ..self }
    }

    /// The share of the velocity that survives a step. The default is 0.
    pub fn momentum(self, momentum: f64) -> Self {
        Self { momentum, ..self }
    }

    /// Whether the momentum is Nesterov's. By default it is not.
    pub fn nesterov(self, nesterov: bool) -> Self {
        Self { nesterov, ..self }
    }

    /// The factor of the L2 penalty that is added to the gradient. The default is 0.
    pub fn weight_decay(self, weight_decay: f64) -> Self {
        Self { weight_decay, ..self }
    }

    /// An optimiser for trees like `parameters`, whose leaves may be stand-ins.
    ///
    /// # Errors
    /// If an option is negative or not finite, `nesterov` is set without momentum, two parameters
    /// have one path, or the state is too large to allocate.
    pub fn init(&self, parameters: &impl Tree) -> Result<Optimiser> {
        check::non_negative(NAME, "momentum", self.momentum)?;
        check::non_negative(NAME, "weight_decay", self.weight_decay)?;
        if self.nesterov && self.momentum == 0.0 {
            bail!(Value, NAME, "momentum is 0 but must be above 0 when nesterov is set");
        }
        Optimiser::new(Arc::new(self.clone()), self.learning_rate, parameters.to_dyn())
    }
}

const NAME: &str = "Sgd";

impl Algorithm for Sgd {
    fn name(&self) -> &'static str {
        NAME
    }

    fn moments(&self) -> &'static [&'static str] {
        if self.momentum == 0.0 { &[] } else { &["velocity"] }
    }

    fn update(&self, at: &ParameterStep<'_>) -> Result<Vec<Tensor>> {
        let Self { momentum, nesterov, weight_decay, .. } = *self;
        let step = SgdStep { learning_rate: at.learning_rate, momentum, nesterov, weight_decay };
        if momentum == 0.0 { at.apply::<0>(step) } else { at.apply::<1>(step) }
    }
}

#[derive(Clone, Copy)]
struct SgdStep {
    learning_rate: f64,
    momentum: f64,
    nesterov: bool,
    weight_decay: f64,
}

/// `N` is 1 with momentum and 0 without.
impl<const N: usize> Formula<N> for SgdStep {
    const NAME: &'static str = NAME;

    #[inline(always)]
    fn next<T: Real, S: Isa>(
        self,
        p: Vector<T, S>,
        mut g: Vector<T, S>,
        mut moments: [Vector<T, S>; N],
    ) -> (Vector<T, S>, [Vector<T, S>; N]) {
        let isa = p.isa();
        // The test keeps an infinite parameter, such as a forbidden transition, from 0 · ∞.
        if self.weight_decay != 0.0 {
            g = p.mul_add(Vector::of(isa, self.weight_decay), g);
        }
        if let Some(velocity) = moments.first_mut() {
            let momentum = Vector::of(isa, self.momentum);
            *velocity = velocity.mul_add(momentum, g);
            g = if self.nesterov { velocity.mul_add(momentum, g) } else { *velocity };
        }
        (g.mul_add(Vector::of(isa, -self.learning_rate), p), moments)
    }

    #[cfg(feature = "cuda")]
    fn coefficients(self) -> Arguments {
        arguments![self.learning_rate, self.momentum, f64::from(self.nesterov), self.weight_decay]
    }
}
