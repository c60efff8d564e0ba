//! Every structure of a small row, from the models' definitions.

use dioid_struct::Mode;

use super::case::{Case, Kind};
use super::forest::{Forest, Part, Scores};
use super::recurrences::points;

#[derive(Clone, Default)]
pub struct Structure {
    /// With their padding.
    pub indices: Vec<i64>,
    pub parts: Vec<Part>,
}

impl Structure {
    fn then(&self, indices: &[usize], parts: &[Part]) -> Self {
        let indices = self.indices.iter().copied().chain(indices.iter().map(|&index| index as i64));
        Self { indices: indices.collect(), parts: [&self.parts, parts].concat() }
    }

    pub fn score(&self, scores: &Scores) -> f64 {
        self.parts.iter().map(|&(input, at)| scores[input][at]).sum()
    }
}

/// All `len` digits below `base`, in the order of a number whose last digit is the highest.
pub fn words(base: usize, len: usize) -> impl Iterator<Item = Vec<usize>> {
    let digits = move |word: usize| (0..len as u32).map(|at| word / base.pow(at) % base).collect();
    (0..base.pow(len as u32)).map(digits)
}

impl Case {
    pub fn listing(&self, row: usize) -> Forest {
        let mut forest = Forest::default();
        forest.sum(self.structures(row), |forest, y| forest.product(&[], &y.parts));
        forest
    }

    /// Those of a chain are in the order that breaks its ties.
    pub fn structures(&self, row: usize) -> Vec<Structure> {
        let (n, empty) = (self.lengths[row], Structure::default());
        let mut all: Vec<_> = match self.kind {
            Kind::Ctc { blank } => {
                words(self.size[2], n).filter_map(|y| self.spelled(row, &y, blank)).collect()
            }
            Kind::Alignment { band } => self.paths(row, [0, 0], band, empty),
            Kind::Transducer => self.emissions(row, [0, 0], empty),
            Kind::Affine { mode, band } => {
                self.pairs(row, [0, 0], (mode == Mode::Local, band), empty)
            }
            Kind::Warping { .. } | Kind::Monotonic if n + self.seconds[row].len() > 0 => {
                self.walks(row, [0, 0], empty)
            }
            _ if n == 0 => vec![empty],
            Kind::Segments { widths } => self.cuts(row, 0, widths, empty),
            Kind::Spans => self.trees(row, 0, n - 1),
            Kind::Heads { multi_root, may_cross } => {
                words(n, n).filter_map(|y| self.parsed(row, &y, multi_root, may_cross)).collect()
            }
            Kind::Grammar { inner, .. } => {
                let trees = self.derivations(row, inner, [0, n - 1]).into_iter().filter(|_| n > 1);
                trees
                    .map(|tree| tree.then(&[], &[self.root(row, tree.indices[2] as usize)]))
                    .collect()
            }
            _ => words(self.size[2], n).filter_map(|y| self.tagged(row, &y)).collect(),
        };
        all.iter_mut().for_each(|y| y.indices.resize(self.index_shape().iter().product(), -1));
        all
    }

    /// The warping paths or monotonic alignments that go on with a cell.
    fn walks(&self, row: usize, cell @ [i, j]: [usize; 2], before: Structure) -> Vec<Structure> {
        let (n, m) = (self.lengths[row], self.seconds[row].len());
        let (indices, steps, band): (_, &[_], _) = match self.kind {
            Kind::Warping { band } => (&cell[..], &[[1, 1], [1, 0], [0, 1]], band),
            _ => (&cell[..1], &[[1, 1], [0, 1]], usize::MAX),
        };
        if i >= n || j >= m || !self.allows(row, cell, band) {
            return Vec::new();
        }
        let own = before.then(indices, &[self.main(row, &cell)]);
        let onward =
            steps.iter().flat_map(|[di, dj]| self.walks(row, [i + di, j + dj], own.clone()));
        onward.chain((cell == [n - 1, m - 1]).then(|| own.clone())).collect()
    }

    fn emissions(&self, row: usize, [t, u]: [usize; 2], before: Structure) -> Vec<Structure> {
        let (frames, symbols) = (self.lengths[row], self.seconds[row].len());
        if t == frames || u > symbols {
            return Vec::from_iter((u == symbols).then_some(before));
        }
        let emitted =
            self.emissions(row, [t, u + 1], before.then(&[t], &[self.main(row, &[t, u])]));
        [emitted, self.emissions(row, [t + 1, u], before.then(&[], &[self.blank(row, t, u)]))]
            .concat()
    }

    /// The sets whose further pairs lie at or after a point.
    fn pairs(
        &self,
        row: usize,
        from: [usize; 2],
        options @ (is_local, band): (bool, usize),
        before: Structure,
    ) -> Vec<Structure> {
        let lens = [self.lengths[row], self.seconds[row].len()];
        let gaps = |to: [usize; 2], is_free: bool| {
            let run = |side: usize| {
                (from[side]..to[side]).map(move |item| (1 + usize::from(item > from[side]), row))
            };
            Vec::from_iter((0..2).flat_map(run).filter(|_| !is_free))
        };
        let next = points(lens)
            .filter(|&[i, j]| i >= from[0] && j >= from[1] && self.allows(row, [i, j], band));
        let onward = next.flat_map(|pair| {
            let parts =
                [gaps(pair, is_local && before.parts.is_empty()), vec![self.main(row, &pair)]]
                    .concat();
            self.pairs(row, pair.map(|item| item + 1), options, before.then(&pair, &parts))
        });
        onward.chain([before.then(&[], &gaps(lens, is_local))]).collect()
    }

    fn tagged(&self, row: usize, tags: &[usize]) -> Option<Structure> {
        let mut parts = vec![(2, tags[0]), (3, tags[tags.len() - 1])];
        for (t, &tag) in tags.iter().enumerate() {
            parts.push(self.main(row, &[t, tag]));
            if t > 0 {
                parts.push(self.transition(row, t, tags[t - 1], tag)?);
            }
        }
        Some(Structure::default().then(tags, &parts))
    }

    fn spelled(&self, row: usize, symbols: &[usize], blank: usize) -> Option<Structure> {
        let mut merged = symbols.to_vec();
        merged.dedup();
        merged.retain(|&symbol| symbol != blank);
        let parts: Vec<_> = (0..symbols.len()).map(|t| self.main(row, &[t, symbols[t]])).collect();
        (merged == self.seconds[row]).then(|| Structure::default().then(symbols, &parts))
    }

    /// A tree is projective if each word between the ends of an arc descends from its head.
    fn parsed(
        &self,
        row: usize,
        heads: &[usize],
        multi_root: bool,
        may_cross: bool,
    ) -> Option<Structure> {
        let n = heads.len();
        let above =
            |word: usize| std::iter::successors(Some(word), |&word| Some(heads[word])).take(n);
        let roots = (0..n).filter(|&word| heads[word] == word).count();
        let is_tree = (0..n).all(|word| above(word).any(|top| heads[top] == top));
        let is_projective = heads.iter().enumerate().all(|(word, &head)| {
            (word.min(head) + 1..word.max(head)).all(|inner| above(inner).any(|top| top == head))
        });
        let parts: Vec<_> = (0..n).map(|word| self.main(row, &[heads[word], word])).collect();
        (is_tree && (is_projective || may_cross) && (multi_root || roots == 1))
            .then(|| Structure::default().then(heads, &parts))
    }

    fn cuts(&self, row: usize, first: usize, widths: usize, so_far: Structure) -> Vec<Structure> {
        let (before, mut all) = (so_far.indices.last().map(|&label| label as usize), vec![]);
        if first == self.lengths[row] {
            return vec![so_far.then(&[], &[(3, before.unwrap())])];
        }
        for last in first..self.lengths[row].min(first + widths) {
            for label in 0..self.size[2] {
                let entered = before.map_or((2, label), |from| (1, from * self.size[2] + label));
                let segment = [first, last, label];
                all.extend(self.cuts(
                    row,
                    last + 1,
                    widths,
                    so_far.then(&segment, &[entered, self.main(row, &segment)]),
                ));
            }
        }
        all
    }

    fn trees(&self, row: usize, first: usize, last: usize) -> Vec<Structure> {
        let nodes = (0..self.size[2]).map(|label| [first, last, label]);
        let tops: Vec<_> =
            nodes.map(|node| Structure::default().then(&node, &[self.main(row, &node)])).collect();
        let join = |a: &Structure, b: &Structure| Structure {
            indices: [&a.indices[..], &b.indices].concat(),
            parts: [&a.parts[..], &b.parts].concat(),
        };
        let pairs = |lefts: &[Structure], rights: Vec<Structure>| -> Vec<_> {
            lefts.iter().flat_map(|left| rights.iter().map(|right| join(left, right))).collect()
        };
        let split =
            |k| pairs(&pairs(&tops, self.trees(row, first, k)), self.trees(row, k + 1, last));
        if first == last { tops } else { (first..last).flat_map(split).collect() }
    }

    /// A grammar's trees over some words, under any symbol.
    fn derivations(&self, row: usize, inner: usize, [first, last]: [usize; 2]) -> Vec<Structure> {
        let (empty, mut all) = (Structure::default(), Vec::new());
        if first == last {
            let leaf = |p| empty.then(&[first, last, inner + p], &[self.main(row, &[first, p])]);
            return (0..self.size[2]).map(leaf).collect();
        }
        for middle in first..last {
            let [lefts, rights] = [[first, middle], [middle + 1, last]]
                .map(|span| self.derivations(row, inner, span));
            for ([l, r], a) in points([lefts.len(), rights.len()])
                .flat_map(|pair| (0..inner).map(move |a| (pair, a)))
            {
                let [b, c] = [&lefts[l], &rights[r]].map(|child| child.indices[2] as usize);
                let mut tree = empty.then(&[first, last, a], &[self.rule(row, [a, b, c])]);
                for child in [&lefts[l], &rights[r]] {
                    tree.indices.extend(&child.indices);
                    tree.parts.extend(&child.parts);
                }
                all.push(tree);
            }
        }
        all
    }

    fn paths(
        &self,
        row: usize,
        [i, j]: [usize; 2],
        band: usize,
        so_far: Structure,
    ) -> Vec<Structure> {
        let (n, m, gap) = (self.lengths[row], self.seconds[row].len(), usize::MAX);
        if i > n || j > m || i.abs_diff(j) > band {
            return vec![];
        }
        if [i, j] == [n, m] {
            return vec![so_far];
        }
        let steps = [
            ([i + 1, j + 1], [i, j], self.main(row, &[i, j])),
            ([i + 1, j], [i, gap], (1, row * self.size[1] + i)),
            ([i, j + 1], [gap, j], (2, row * self.size[2] + j)),
        ];
        steps
            .into_iter()
            .flat_map(|(next, step, part)| self.paths(row, next, band, so_far.then(&step, &[part])))
            .collect()
    }
}
