//! From a chart down to one tree: a draw, or in a chart of best scores the best.

use dioid_cpu::matrix::{MatMut, MatRef};
use dioid_cpu::memory::Result;
use dioid_cpu::parallel::Threads;
use dioid_tensor::internal::uniform_at;

use super::inside::{Chart, Span};
use crate::weight::{Weight, zeros};

impl<W: Weight> Chart<'_, W> {
    /// Appends the nodes of a row's tree for a key, and tells whether it has one.
    pub fn trace(&self, row: usize, key: i64, nodes: &mut Vec<i64>) -> Result<bool> {
        let mut shares = (0..).map(|draw| uniform_at(key, draw));
        let mut pick = |weights: &[W]| W::pick(weights, shares.next()?);
        let Some(root) = pick(&Vec::from_iter(self.rooted(row))) else { return Ok(false) };
        let mut pending = vec![(self.layout.whole(row), root)];
        // A symbol counts from the first of its kind.
        while let Some((span @ Span { first, width, .. }, symbol)) = pending.pop() {
            let label = if width == 0 { self.grammar.inner + symbol } else { symbol };
            nodes.extend([first, first + width, label].map(|index| index as i64));
            if width > 0 {
                let Some([left, right]) = self.expand(span, symbol, &mut pick)? else {
                    return Ok(false);
                };
                pending.extend([right, left]);
            }
        }
        Ok(true)
    }

    /// Picks a split together with the right child's symbol, and then the left child's.
    fn expand(
        &self,
        span: Span,
        symbol: usize,
        pick: &mut dyn FnMut(&[W]) -> Option<usize>,
    ) -> Result<Option<[(Span, usize); 2]>> {
        let rules =
            |children: [Span; 2]| self.rules.of(symbol, children.map(|child| child.width == 0));
        let pitch = self.grammar.inner.max(self.grammar.leaves);
        let mut weights = zeros::<W>(span.width * pitch)?;
        for ((split, line), factor) in
            weights.chunks_mut(pitch).enumerate().zip(self.splits(span)?.factors)
        {
            let children = span.split(split);
            let [left, right] = children.map(|child| self.of(child));
            let sums = MatMut::new(line, 1, right.len());
            W::add_product(MatRef::new(left, 1, left.len()), rules(children), sums, Threads::ONE)?;
            line.iter_mut()
                .zip(right)
                .for_each(|(weight, &right)| *weight = *weight * right * factor);
        }
        let Some(picked) = pick(&weights) else { return Ok(None) };
        let (children @ [left, right], of_right) = (span.split(picked / pitch), picked % pitch);
        let with_rule =
            |(of_left, &weight): (usize, &W)| weight * rules(children).get(of_left, of_right);
        let weights: Vec<_> = self.of(left).iter().enumerate().map(with_rule).collect();
        Ok(pick(&weights).map(|of_left| [(left, of_left), (right, of_right)]))
    }
}
