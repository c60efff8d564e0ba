//! Stepping a tree of parameters, and the state that steps leave behind.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::{self, Debug};
use std::sync::Arc;

use dioid_tensor::{DynTree, Result, Tensor, Tree, bail};

use crate::check;
use crate::update::{Dither, ParameterStep};

/// The names in [`Optimiser::state`] that are not moments.
const STEPS: &str = "steps";
const LEARNING_RATE: &str = "learning_rate";

/// What sets one optimiser apart from another.
pub trait Algorithm: Debug + Send + Sync + 'static {
    /// The name that errors show.
    fn name(&self) -> &'static str;

    /// The names of the tensors that are kept for each float parameter. All start at 0.
    fn moments(&self) -> &'static [&'static str];

    /// The next parameter, and then its moments.
    fn update(&self, at: &ParameterStep<'_>) -> Result<Vec<Tensor>>;
}

/// An algorithm and its state, for one tree of parameters. [`Sgd::init`](crate::Sgd::init) and
/// [`AdamW::init`](crate::AdamW::init) make one.
///
/// A method that fails changes nothing. A clone is cheap, and is independent of the original.
///
/// ```
/// # use dioid_optim::{Sgd, Tensor, grad};
/// let p = Tensor::scalar(3.0f32).tracked();
/// let mut optimiser = Sgd::new().learning_rate(0.25).init(&p)?;
/// let p = optimiser.step(&p, &grad(&p.square()?, &p)?)?;
/// assert_eq!(p.item::<f32>()?, 3.0 - 0.25 * 6.0);
/// # Ok::<(), dioid_optim::Error>(())
/// ```
#[derive(Clone)]
#[doc(alias = "Optimizer")]
pub struct Optimiser {
    algorithm: Arc<dyn Algorithm>,
    /// Stand-ins for the parameters.
    template: Arc<DynTree>,
    /// The moments of each leaf of `template`; none for a leaf that is not a float.
    moments: Vec<Vec<Tensor>>,
    /// At least 0. It is an i64 because it is saved as one.
    steps: i64,
    learning_rate: f64,
}

impl Optimiser {
    pub(crate) fn new(
        algorithm: Arc<dyn Algorithm>,
        learning_rate: f64,
        parameters: DynTree,
    ) -> Result<Self> {
        let name = algorithm.name();
        check::non_negative(name, LEARNING_RATE, learning_rate)?;
        let (mut paths, mut moments) = (BTreeSet::new(), Vec::new());
        for (path, leaf) in parameters.named_leaves() {
            if let Some(path) = paths.replace(path) {
                bail!(Structure, name, "two parameters have the path {path:?}");
            }
            let count = if leaf.dtype().is_float() { algorithm.moments().len() } else { 0 };
            let zeros =
                |_| Tensor::zeros(leaf.shape(), leaf.dtype().wide())?.to_device(leaf.device());
            moments.push((0..count).map(zeros).collect::<Result<_>>()?);
        }
        let template = Arc::new(parameters.map_leaves(|leaf| Ok(leaf.to_stand_in()))?);
        Ok(Self { algorithm, template, moments, steps: 0, learning_rate })
    }

    /// The parameters after one step along `gradients`, by the formula of [`Sgd`](crate::Sgd) or
    /// [`AdamW`](crate::AdamW).
    ///
    /// Float leaves come back as fresh tracked tensors with no history, ready for the next loss.
    /// Other leaves come back as they are. A NaN or infinite gradient affects its own element only.
    ///
    /// f16 and bf16 are updated in f32, with f32 moments. The result is rounded up in some steps and
    /// down in others, in proportion, so updates far below its last place add up. The step count and the
    /// element's place decide which, so a run can be repeated bit for bit.
    ///
    /// # Errors
    /// If either tree differs in structure, or in a leaf's shape or dtype, from the one that `init`
    /// saw, or holds a stand-in. Also if the two are swapped, or one tracked variable is two leaves of
    /// `parameters`.
    pub fn step<T: Tree>(&mut self, parameters: &T, gradients: &T) -> Result<T> {
        let (leaves, next) = self.advance(&parameters.to_dyn(), &gradients.to_dyn())?;
        let parameters = parameters.with_leaves(leaves)?;
        *self = next;
        Ok(parameters)
    }

    /// The parameters' leaves and the optimiser, one step on.
    fn advance(&self, parameters: &DynTree, gradients: &DynTree) -> Result<(Vec<Tensor>, Self)> {
        let parameters = self.accept("parameters", parameters)?;
        let gradients = self.accept("gradients", gradients)?;
        check::not_swapped(&parameters, &gradients)?;
        check::not_shared(&parameters)?;
        let (steps, learning_rate) = (self.steps.saturating_add(1), self.learning_rate);
        let (mut leaves, mut moments) = (Vec::new(), Vec::new());
        for (leaf, ((_, p), (_, g))) in parameters.into_iter().zip(gradients).enumerate() {
            let mut next = if p.dtype().is_float() {
                let (detached, dither) = ([p.detach(), g.detach()], Dither::new(steps, leaf));
                let inputs = detached.iter().chain(&self.moments[leaf]).collect();
                self.algorithm.update(&ParameterStep { steps, learning_rate, dither, inputs })?
            } else {
                vec![p]
            };
            leaves.push(next.remove(0).tracked());
            moments.push(next);
        }
        let (algorithm, template) = (self.algorithm.clone(), self.template.clone());
        Ok((leaves, Self { algorithm, template, moments, steps, learning_rate }))
    }

    /// The leaves of an argument of `step`, checked, with their paths.
    fn accept(&self, argument: &str, tree: &DynTree) -> Result<Vec<(String, Tensor)>> {
        self.template.check_like("step", "the tree given to `init`", tree, argument)?;
        // A stand-in would turn the moments that it met into stand-ins.
        check::has_data("step", argument, tree)?;
        Ok(tree.named_leaves())
    }

    /// The number of steps taken.
    pub fn steps(&self) -> u64 {
        self.steps.unsigned_abs()
    }

    /// The rate of the next step.
    pub fn learning_rate(&self) -> f64 {
        self.learning_rate
    }

    /// Sets the rate of the steps to come.
    ///
    /// # Errors
    /// If it is negative or not finite.
    pub fn set_learning_rate(&mut self, learning_rate: f64) -> Result<()> {
        check::non_negative("set_learning_rate", LEARNING_RATE, learning_rate)?;
        self.learning_rate = learning_rate;
        Ok(())
    }

    /// Everything that changes during training, as a tree to save. Nothing is copied.
    ///
    /// | Name | Tensor |
    /// | --- | --- |
    /// | `steps` | an i64 scalar |
    /// | `learning_rate` | an f64 scalar |
    /// | `velocity.PATH` | for each float parameter of [`Sgd`](crate::Sgd) with momentum |
    /// | `first_moment.PATH`, `second_moment.PATH` | for each float parameter of [`AdamW`](crate::AdamW) |
    ///
    /// The other options, such as the momentum, are not state: they stay those given to `init`.
    pub fn state(&self) -> BTreeMap<String, Tensor> {
        let moments = self.moments.iter().flatten().cloned();
        let mut state: BTreeMap<_, _> = self.moment_names().into_iter().zip(moments).collect();
        state.insert(STEPS.to_owned(), Tensor::scalar(self.steps));
        state.insert(LEARNING_RATE.to_owned(), Tensor::scalar(self.learning_rate));
        state
    }

    /// Takes up a [`state`](Self::state), from any tree whose leaves have its names as their paths.
    /// With the same options, training then goes on bit for bit as it would have.
    ///
    /// ```
    /// # use dioid_optim::{AdamW, Tensor};
    /// let (p, g) = (Tensor::scalar(1.0f32), Tensor::scalar(0.3f32));
    /// let mut optimiser = AdamW::new().init(&p)?;
    /// let p = optimiser.step(&p, &g)?;
    ///
    /// let mut resumed = AdamW::new().init(&p)?;
    /// resumed.load_state(&optimiser.state())?;
    /// assert_eq!(resumed.step(&p, &g)?.item::<f32>()?, optimiser.step(&p, &g)?.item::<f32>()?);
    /// # Ok::<(), dioid_optim::Error>(())
    /// ```
    ///
    /// # Errors
    /// If a tensor is missing, spare, a stand-in or of another shape or dtype, or `steps` or
    /// `learning_rate` is out of range.
    pub fn load_state(&mut self, state: &impl Tree) -> Result<()> {
        self.load(&state.to_dyn().detach())
    }

    fn load(&mut self, state: &DynTree) -> Result<()> {
        const OP: &str = "load_state";

        let (own, mut given) = (self.state(), BTreeMap::new());
        for (name, tensor) in state.named_leaves() {
            if !own.contains_key(&name) || given.contains_key(&name) {
                bail!(Structure, OP, "{} has no place for {name:?}", self.algorithm.name());
            }
            given.insert(name, tensor);
        }
        if let Some(name) = own.keys().find(|&name| !given.contains_key(name)) {
            bail!(Structure, OP, "state lacks {name:?}, which {} needs", self.algorithm.name());
        }
        own.to_dyn().check_like(OP, "the optimiser's", &given.to_dyn(), "state")?;
        check::has_data(OP, "state", state)?;

        let (steps, learning_rate) = (given[STEPS].item()?, given[LEARNING_RATE].item()?);
        if steps < 0 {
            bail!(Value, OP, "{STEPS} is {steps} but must be at least 0");
        }
        check::non_negative(OP, LEARNING_RATE, learning_rate)?;
        (self.steps, self.learning_rate) = (steps, learning_rate);
        for (name, moment) in self.moment_names().iter().zip(self.moments.iter_mut().flatten()) {
            moment.clone_from(&given[name]);
        }
        Ok(())
    }

    /// The name in the state of each tensor in `self.moments`, in order.
    fn moment_names(&self) -> Vec<String> {
        let mut names = Vec::new();
        for ((path, _), moments) in self.template.named_leaves().iter().zip(&self.moments) {
            let dot = if path.is_empty() { "" } else { "." };
            let kinds = &self.algorithm.moments()[..moments.len()];
            names.extend(kinds.iter().map(|kind| format!("{kind}{dot}{path}")));
        }
        names
    }
}

impl Debug for Optimiser {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Optimiser")
            .field("algorithm", &self.algorithm)
            .field(STEPS, &self.steps)
            .field(LEARNING_RATE, &self.learning_rate)
            .finish_non_exhaustive()
    }
}
