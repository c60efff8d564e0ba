//! Main scores that are a function of other inputs, and are never stored.
//!
//! The main input is then empty, unless marginals are asked for. In that case it holds a zero for each cell that is
//! [`Shown`], to which the derived score is added, so that its gradient is those marginals.

use dioid_cpu::matrix::MatRef;
use dioid_cpu::simd::Real;

use super::cpu::RowGradient;
use super::structures::Part;

/// The place of the main scores among the inputs.
pub const MAIN: usize = 0;
/// Those of the two series, and of the substitution matrix.
pub const SERIES: [usize; 2] = [1, 2];
pub const SUBSTITUTION: usize = 3;

/// One row's main scores `[N, M]`.
pub struct Derived {
    /// `M`.
    pub width: usize,
    pub formula: Formula,
    pub shown: Shown,
}

/// The cells that the main input has.
#[derive(Clone, Copy)]
pub enum Shown {
    Nothing,
    All,
    /// For each `i`, so many cells from `j = i + first` on.
    Diagonals {
        first: isize,
        count: usize,
    },
}

pub enum Formula {
    /// `scale · ‖x[i] - y[j]‖²`, for series of so many features.
    Distances { features: usize, scale: f64 },
    /// `substitution[a[i], b[j]]`, for the `symbols` of `a` and of `b`.
    Substitution { alphabet: usize, symbols: [Vec<usize>; 2] },
}

/// A matrix of one line for each input of one distribution.
type Inputs<'a, I> = &'a [MatRef<'a, I>];

impl Derived {
    /// The score at an offset or, with `tangents` for the inputs, its derivative along those.
    pub fn score<I: Real>(
        &self,
        inputs: Inputs<'_, I>,
        tangents: Option<Inputs<'_, I>>,
        offset: usize,
    ) -> f64 {
        let (along, point) = (tangents.unwrap_or(inputs), self.point(offset));
        let derived = match &self.formula {
            &Formula::Distances { features, scale } => {
                let pairs =
                    differences(inputs, features, point).zip(differences(along, features, point));
                let sum = pairs.fold(0.0, |sum, (own, other)| sum + own * other);
                sum * if tangents.is_some() { 2.0 * scale } else { scale }
            }
            Formula::Substitution { alphabet, symbols: [a, b] } => {
                along[SUBSTITUTION].row(0)[a[point[0]] * alphabet + b[point[1]]].as_f64()
            }
        };
        self.place(point).map_or(derived, |place| derived + along[MAIN].row(0)[place].as_f64())
    }

    /// Adds `weight` times the gradient of the score at an offset, which is taken at these `inputs`.
    pub fn add<I: Real>(
        &self,
        inputs: Inputs<'_, I>,
        offset: usize,
        weight: f64,
        gradients: &mut [RowGradient<'_, I>],
    ) {
        self.add_linear(self.point(offset), weight, gradients);
        self.add_curvature(inputs, offset, weight, gradients);
    }

    /// The part of that gradient which does not depend on the inputs.
    #[inline]
    pub fn add_linear<I: Real>(
        &self,
        point @ [i, j]: [usize; 2],
        weight: f64,
        gradients: &mut [RowGradient<'_, I>],
    ) {
        if let Some(place) = self.place(point) {
            gradients[MAIN].add(Part::new(MAIN, place), weight);
        }
        if let Formula::Substitution { alphabet, symbols: [a, b] } = &self.formula {
            gradients[SUBSTITUTION].add(Part::new(SUBSTITUTION, a[i] * alphabet + b[j]), weight);
        }
    }

    /// Adds `weight` times the product of that score's Hessian with the `tangents`. The distances are a
    /// quadratic form, so that is also their gradient at the tangents.
    pub fn add_curvature<I: Real>(
        &self,
        tangents: Inputs<'_, I>,
        offset: usize,
        weight: f64,
        gradients: &mut [RowGradient<'_, I>],
    ) {
        // An infinite distance has no weight, and must not leave NaN.
        let (&Formula::Distances { features, scale }, true) = (&self.formula, weight != 0.0) else {
            return;
        };
        let point = self.point(offset);
        for (feature, difference) in differences(tangents, features, point).enumerate() {
            for (side, sign) in [(0, 2.0), (1, -2.0)] {
                let part = Part::new(SERIES[side], point[side] * features + feature);
                gradients[part.input].add(part, sign * scale * weight * difference);
            }
        }
    }

    /// A cell's place in the main input, if that has it.
    #[inline]
    fn place(&self, [i, j]: [usize; 2]) -> Option<usize> {
        match self.shown {
            Shown::Nothing => None,
            Shown::All => Some(i * self.width + j),
            Shown::Diagonals { first, count } => {
                let diagonal =
                    usize::try_from((j as isize - i as isize).checked_sub(first)?).ok()?;
                (diagonal < count).then(|| i * count + diagonal)
            }
        }
    }

    fn point(&self, offset: usize) -> [usize; 2] {
        [offset / self.width, offset % self.width]
    }
}

/// Each feature of `x[i] - y[j]`.
fn differences<I: Real>(
    inputs: Inputs<'_, I>,
    features: usize,
    point: [usize; 2],
) -> impl Iterator<Item = f64> {
    let [x, y] =
        [0, 1].map(|side| &inputs[SERIES[side]].row(0)[point[side] * features..][..features]);
    x.iter().zip(y).map(|(x, y)| x.as_f64() - y.as_f64())
}
