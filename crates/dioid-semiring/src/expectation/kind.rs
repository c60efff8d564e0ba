//! The expectation semirings, as the coefficients that tell them apart.

#[derive(Clone, Copy, PartialEq)]
pub enum Expectation {
    Entropy,
    CrossEntropy,
    Kl,
    /// The mean of `h` alone, which the log product's second derivative is made of.
    Mean,
}

impl Expectation {
    /// Whether elements have a component `u`, whose softmax is `q`. Then `μ` is 1, and otherwise 0.
    pub fn has_q(self) -> bool {
        matches!(self, Self::CrossEntropy | Self::Kl)
    }

    /// The number of components.
    pub fn count(self) -> usize {
        2 + usize::from(self.has_q())
    }

    /// `λ`, the weight of `log p` in a term's cost.
    pub fn own_weight(self) -> f64 {
        [-1.0, 0.0, 1.0, 0.0][self as usize]
    }

    /// The places of the components `x`, `u` and `h` of one item, among `count` matrices. Entropy has no
    /// `u`, and gets `x` again.
    pub fn places(self, item: usize, count: usize) -> [usize; 3] {
        let batch = count / self.count();
        [item, (self.count() - 2) * batch + item, count - batch + item]
    }
}
