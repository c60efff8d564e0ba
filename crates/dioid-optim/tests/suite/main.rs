//! The optimisers and clipping, through the public API.

mod arguments;
mod clip;
mod formulas;
mod rounding;
mod state;

use dioid_optim::{AdamW, Optimiser, Sgd, Tree};

/// An algorithm and its options, which the library and the reference both read.
#[derive(Clone, Copy, Debug)]
enum Recipe {
    Sgd { rate: f64, momentum: f64, nesterov: bool, decay: f64 },
    AdamW { rate: f64, betas: (f64, f64), epsilon: f64, decay: f64 },
}

const RECIPES: [Recipe; 6] = [
    Recipe::Sgd { rate: 0.1, momentum: 0.9, nesterov: false, decay: 0.05 },
    Recipe::Sgd { rate: 0.1, momentum: 0.9, nesterov: true, decay: 0.05 },
    Recipe::AdamW { rate: 0.1, betas: (0.8, 0.95), epsilon: 1e-3, decay: 0.2 },
    Recipe::Sgd { rate: 0.1, momentum: 0.0, nesterov: false, decay: 0.0 },
    Recipe::Sgd { rate: 0.1, momentum: 0.0, nesterov: false, decay: 0.3 },
    Recipe::AdamW { rate: 0.03, betas: (0.0, 0.0), epsilon: 1e-8, decay: 0.0 },
];

impl Recipe {
    fn init(self, parameters: &impl Tree) -> Optimiser {
        let optimiser = match self {
            Self::Sgd { rate, momentum, nesterov, decay } => {
                let sgd = Sgd::new().learning_rate(rate).momentum(momentum).nesterov(nesterov);
                sgd.weight_decay(decay).init(parameters)
            }
            Self::AdamW { rate, betas, epsilon, decay } => {
                let adamw = AdamW::new().learning_rate(rate).betas(betas.0, betas.1);
                adamw.epsilon(epsilon).weight_decay(decay).init(parameters)
            }
        };
        optimiser.unwrap()
    }
}

/// The path and the bits of each leaf.
fn tree_bits(tree: &impl Tree) -> Vec<(String, Vec<u64>)> {
    tree.named_leaves().into_iter().map(|(path, leaf)| (path, testkit::bits(&leaf))).collect()
}
