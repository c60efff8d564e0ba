//! The textbook recurrence of each model, for rows too large to list.

use dioid_struct::Mode;

use super::case::{Case, Kind};
use super::forest::{Forest, Part};

impl Case {
    pub fn recurrence(&self, row: usize) -> Forest {
        let (mut forest, n) = (Forest::default(), self.lengths[row]);
        let total = match self.kind {
            Kind::Alignment { band } => self.needleman_wunsch(&mut forest, row, band),
            Kind::Warping { band } => self.cells(&mut forest, row, &[[1, 1], [1, 0], [0, 1]], band),
            Kind::Monotonic => self.cells(&mut forest, row, &[[1, 1], [0, 1]], 0),
            Kind::Transducer => self.graves(&mut forest, row),
            Kind::Affine { mode, band } => self.gotoh(&mut forest, row, mode == Mode::Local, band),
            Kind::Ctc { blank } => self.spelling(&mut forest, row, blank),
            _ if n == 0 => forest.product(&[], &[]),
            Kind::Spans => self.cky(&mut forest, row),
            Kind::Heads { multi_root, may_cross: false } => {
                self.eisner(&mut forest, row, multi_root)
            }
            Kind::Heads { multi_root: true, .. } => self.arborescences(&mut forest, row, None),
            Kind::Heads { .. } => forest.sum(0..n, |f, top| {
                let below = self.arborescences(f, row, Some(top));
                f.product(&[below], &[self.main(row, &[top, top])])
            }),
            Kind::Grammar { inner, .. } => self.inside(&mut forest, row, inner),
            Kind::Segments { widths } => self.segments(&mut forest, row, widths),
            _ => self.segments(&mut forest, row, 1),
        };
        forest.product(&[total], &[]);
        forest
    }

    /// A chain's steps are segments of one position.
    fn segments(&self, f: &mut Forest, row: usize, widths: usize) -> usize {
        let (tags, mut begun, mut ended) = (0..self.size[2], Vec::<Vec<_>>::new(), Vec::new());
        let own = |first, last, tag| match self.kind {
            Kind::Segments { .. } => self.main(row, &[first, last, tag]),
            _ => self.main(row, &[first, tag]),
        };
        for t in 0..self.lengths[row] {
            let begin = |to| match t {
                0 => f.product(&[], &[(2, to)]),
                _ => f.sum(
                    tags.clone()
                        .filter_map(|from| Some((ended[from], self.transition(row, t, from, to)?))),
                    |f, (before, part)| f.product(&[before], &[part]),
                ),
            };
            begun.push(tags.clone().map(begin).collect());
            let end = |tag: usize| {
                f.sum((t + 1).saturating_sub(widths)..=t, |f, first| {
                    f.product(&[begun[first][tag]], &[own(first, t, tag)])
                })
            };
            ended = tags.clone().map(end).collect();
        }
        f.sum(tags, |f, tag| f.product(&[ended[tag]], &[(3, tag)]))
    }

    fn cky(&self, f: &mut Forest, row: usize) -> usize {
        let n = self.lengths[row];
        let mut tree = vec![vec![0; n]; n];
        for (i, j) in spans(0, n) {
            let label =
                f.sum(0..self.size[2], |f, l| f.product(&[], &[self.main(row, &[i, j, l])]));
            let below = f.sum(i..j, |f, k| f.product(&[tree[i][k], tree[k + 1][j]], &[]));
            tree[i][j] = if i == j { label } else { f.product(&[label, below], &[]) };
        }
        tree[0][n - 1]
    }

    /// Tables are indexed by a head, and by the far end of its span.
    fn eisner(&self, f: &mut Forest, row: usize, multi_root: bool) -> usize {
        let (n, one) = (self.lengths[row], f.product(&[], &[]));
        let (mut whole, mut open) = (vec![vec![one; n]; n], vec![vec![one; n]; n]);
        for (i, j) in spans(1, n) {
            let facing = f.sum(i..j, |f, k| f.product(&[whole[i][k], whole[j][k + 1]], &[]));
            open[i][j] = f.product(&[facing], &[self.main(row, &[i, j])]);
            open[j][i] = f.product(&[facing], &[self.main(row, &[j, i])]);
            whole[i][j] = f.sum(i + 1..=j, |f, k| f.product(&[open[i][k], whole[k][j]], &[]));
            whole[j][i] = f.sum(i..j, |f, k| f.product(&[open[j][k], whole[k][i]], &[]));
        }
        // The root's dependents cover the words before each place with their subtrees.
        let mut covered = vec![one];
        for last in 0..n {
            let firsts = 0..=if multi_root { last } else { 0 };
            let subtrees = firsts.flat_map(|first| (first..=last).map(move |head| (first, head)));
            covered.push(f.sum(subtrees, |f, (first, head)| {
                f.product(
                    &[covered[first], whole[head][first], whole[head][last]],
                    &[self.main(row, &[head, head])],
                )
            }));
        }
        covered[n]
    }

    /// Graves's states: the target, with a blank around each symbol.
    /// The trees under the root or else under a word at the `top`, by eliminating one word after another.
    fn arborescences(&self, f: &mut Forest, row: usize, top: Option<usize>) -> usize {
        let words = Vec::from_iter((0..self.lengths[row]).filter(|&word| Some(word) != top));
        let mut line = |word: usize| {
            let heads = words.iter().copied().chain([top.unwrap_or(word)]);
            Vec::from_iter(heads.map(|head| f.product(&[], &[self.main(row, &[head, word])])))
        };
        let (mut lines, mut pivots) =
            (Vec::from_iter(words.iter().map(|&word| line(word))), vec![]);
        for k in 0..words.len() {
            pivots.push(f.sum(k + 1..=words.len(), |_, head| lines[k][head]));
            let inverse = f.inverse(pivots[k]);
            for (word, head) in (k + 1..words.len())
                .flat_map(|word| (k + 1..=words.len()).map(move |head| (word, head)))
            {
                let through = f.product(&[lines[word][k], inverse, lines[k][head]], &[]);
                lines[word][head] = f.sum([lines[word][head], through], |_, term| term);
            }
        }
        f.product(&pivots, &[])
    }

    fn inside(&self, f: &mut Forest, row: usize, inner: usize) -> usize {
        // For each span, its symbols with their totals.
        let n = self.lengths[row];
        let mut chart = vec![vec![Vec::new(); n]; n];
        for [word, p] in points([n, self.size[2]]) {
            chart[word][word].push((inner + p, f.product(&[], &[self.main(row, &[word, p])])));
        }
        for (first, last) in
            (1..n).flat_map(|width| (0..n - width).map(move |first| (first, first + width)))
        {
            let pairs = (first..last).flat_map(|middle| {
                let (lefts, rights) = (&chart[first][middle], &chart[middle + 1][last]);
                points([lefts.len(), rights.len()]).map(|[l, r]| (lefts[l], rights[r]))
            });
            let pairs = Vec::from_iter(pairs);
            for a in 0..inner {
                let total = f.sum(&pairs, |f, &((b, left), (c, right))| {
                    f.product(&[left, right], &[self.rule(row, [a, b, c])])
                });
                chart[first][last].push((a, total));
            }
        }
        f.sum(chart[0][n - 1].iter().filter(|_| n > 1), |f, &(a, total)| {
            f.product(&[total], &[self.root(row, a)])
        })
    }

    fn spelling(&self, f: &mut Forest, row: usize, blank: usize) -> usize {
        let mut states: Vec<_> =
            self.seconds[row].iter().flat_map(|&symbol| [blank, symbol]).collect();
        states.push(blank);
        let mut reached = vec![f.sum(0..0, |_, node| node); states.len()];
        reached[0] = f.product(&[], &[]);
        for t in 0..self.lengths[row] {
            let next = |s: usize| {
                let back = if s >= 2 && states[s] != states[s - 2] { 2 } else { 1 };
                let before = f.sum(s.saturating_sub(back)..=s, |_, from| reached[from]);
                f.product(&[before], &[self.main(row, &[t, states[s]])])
            };
            reached = (0..states.len()).map(next).collect();
        }
        f.sum(states.len().saturating_sub(2)..states.len(), |_, s| reached[s])
    }

    fn needleman_wunsch(&self, f: &mut Forest, row: usize, band: usize) -> usize {
        let (n, m, none) =
            (self.lengths[row], self.seconds[row].len(), f.sum(0..0, |_, node| node));
        let mut paths = vec![vec![none; m + 1]; n + 1];
        paths[0][0] = f.product(&[], &[]);
        let points = (0..=n).flat_map(|i| (0..=m).map(move |j| (i, j))).skip(1);
        for (i, j) in points.filter(|&(i, j)| i.abs_diff(j) <= band) {
            let steps = [
                (i > 0 && j > 0).then(|| (paths[i - 1][j - 1], self.main(row, &[i - 1, j - 1]))),
                (i > 0).then(|| (paths[i - 1][j], (1, row * self.size[1] + i - 1))),
                (j > 0).then(|| (paths[i][j - 1], (2, row * self.size[2] + j - 1))),
            ];
            paths[i][j] = f.sum(steps.into_iter().flatten(), |f, (before, part)| {
                f.product(&[before], &[part])
            });
        }
        paths[n][m]
    }

    /// Paths of cells with these `steps`. The table's indices are one more than the cells'.
    fn cells(&self, f: &mut Forest, row: usize, steps: &[[usize; 2]], band: usize) -> usize {
        let (n, m) = (self.lengths[row], self.seconds[row].len());
        let mut paths = vec![vec![f.sum(0..0, |_, node| node); m + 1]; n + 1];
        paths[0][0] = f.product(&[], &[]);
        for [i, j] in points([n, m]).filter(|&cell| self.allows(row, cell, band)) {
            let before = f.sum(steps, |_, [di, dj]| paths[i + 1 - di][j + 1 - dj]);
            paths[i + 1][j + 1] = f.product(&[before], &[self.main(row, &[i, j])]);
        }
        paths[n][m]
    }

    fn graves(&self, f: &mut Forest, row: usize) -> usize {
        let (frames, symbols) = (self.lengths[row], self.seconds[row].len());
        let mut paths = vec![vec![f.product(&[], &[]); symbols + 1]; frames + 1];
        for [t, u] in points([frames + 1, symbols + 1]).skip(1) {
            let moves = [
                (t > 0).then(|| (paths[t - 1][u], self.blank(row, t - 1, u))),
                (u > 0 && t < frames).then(|| (paths[t][u - 1], self.main(row, &[t, u - 1]))),
            ];
            paths[t][u] = f.sum(moves.into_iter().flatten(), |f, (before, part)| {
                f.product(&[before], &[part])
            });
        }
        paths[frames][symbols]
    }

    /// Between two pairs, the items of `a` are skipped first. The tables hold the paths that end in a pair, in a
    /// gap in `b` and in a gap in `a`.
    fn gotoh(&self, f: &mut Forest, row: usize, is_local: bool, band: usize) -> usize {
        let (n, m, one) = (self.lengths[row], self.seconds[row].len(), f.product(&[], &[]));
        let (none, [open, extend]) = (f.sum(0..0, |_, node| node), [(1, row), (2, row)]);
        let (mut paths, mut ended) = (vec![vec![[none; 3]; m + 1]; n + 1], vec![one]);
        paths[0][0][0] = if is_local { none } else { one };
        let gaps = |f: &mut Forest, from: &[(usize, Part)]| {
            f.sum(from, |f, &(before, part)| f.product(&[before], &[part]))
        };
        for [i, j] in points([n + 1, m + 1]) {
            if i > 0 && j > 0 && self.allows(row, [i, j], band) {
                let before = f.sum(
                    paths[i - 1][j - 1].into_iter().chain(is_local.then_some(one)),
                    |_, node| node,
                );
                paths[i][j][0] = f.product(&[before], &[self.main(row, &[i - 1, j - 1])]);
                ended.push(paths[i][j][0]);
            }
            if let Some([pair, skipping_a, _]) = i.checked_sub(1).map(|i| paths[i][j]) {
                paths[i][j][1] = gaps(f, &[(pair, open), (skipping_a, extend)]);
            }
            if let Some([pair, skipping_a, skipping_b]) = j.checked_sub(1).map(|j| paths[i][j]) {
                paths[i][j][2] = gaps(f, &[(pair, open), (skipping_a, open), (skipping_b, extend)]);
            }
        }
        f.sum(if is_local { ended } else { paths[n][m].to_vec() }, |_, node| node)
    }
}

/// The spans `i..=j` of `n` words with `j - i` at least `least`, narrowest first.
fn spans(least: usize, n: usize) -> impl Iterator<Item = (usize, usize)> {
    (least..n).flat_map(move |width| (0..n - width).map(move |i| (i, i + width)))
}

pub fn points([n, m]: [usize; 2]) -> impl Iterator<Item = [usize; 2]> {
    (0..n).flat_map(move |i| (0..m).map(move |j| [i, j]))
}
