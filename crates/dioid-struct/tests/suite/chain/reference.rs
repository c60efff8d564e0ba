//! One row's distribution in f64: by listing its paths, or by the textbook recurrences.

use super::model::{INF, Model, TRANSITIONS};

pub struct Row {
    pub log_partition: f64,
    /// `[T, C]`.
    pub nodes: Vec<f64>,
    /// `[T - 1, C, C]`.
    pub edges: Vec<f64>,
    pub best_score: f64,
    /// Empty if the row is infeasible.
    pub best_path: Vec<usize>,
}

impl Row {
    pub fn new(model: &Model, row: usize) -> Self {
        let ([_, steps, tags], length) = (model.size, model.length(row));
        let mut this = Self {
            log_partition: 0.0,
            nodes: vec![0.0; steps * tags],
            edges: vec![0.0; steps.saturating_sub(1) * tags * tags],
            best_score: 0.0,
            best_path: vec![],
        };
        match tags.checked_pow(length as u32) {
            Some(paths @ ..=300) => this.enumerate(model, row, paths),
            _ => this.recur(model, row),
        }
        this
    }

    /// The last tag is the highest digit of a path's number, so the first best path wins a tie.
    fn enumerate(&mut self, model: &Model, row: usize, count: usize) {
        let (tags, length) = (model.size[2], model.length(row));
        let path =
            |n: usize| (0..length).map(|t| n / tags.pow(t as u32) % tags).collect::<Vec<_>>();
        let scores: Vec<_> = (0..count).map(|n| model.score_of(row, &path(n))).collect();
        let (winner, best) = first_best(&scores);
        (self.log_partition, self.best_score) = (log_sum(&scores), best);
        if best == -INF {
            return;
        }
        self.best_path = path(winner);
        for (n, score) in scores.into_iter().enumerate() {
            let (path, probability) = (path(n), (score - self.log_partition).exp());
            for (t, &tag) in path.iter().enumerate() {
                self.nodes[t * tags + tag] += probability;
                if let Some(next) = path.get(t + 1) {
                    self.edges[(t * tags + tag) * tags + next] += probability;
                }
            }
        }
    }

    fn recur(&mut self, model: &Model, row: usize) {
        let (tags, last) = (model.size[2], model.length(row) - 1);
        let each = |f: &dyn Fn(usize) -> f64| (0..tags).map(f).collect::<Vec<_>>();
        let own = |t: usize, tag: usize| {
            let mut total = 0.0;
            model.at_tag(row, t, tag, |part, at| total += model.get(part, at));
            total
        };
        let own: Vec<_> = (0..=last).map(|t| each(&|tag| own(t, tag))).collect();
        let step = |t, i, j: usize| {
            model.get(TRANSITIONS, model.transition_at(row, t, i, j)) + own[t + 1][j]
        };
        let into = |states: &[f64], t, j| each(&|i| states[i] + step(t, i, j));

        let (mut ahead, mut best) = (vec![own[0].clone()], vec![own[0].clone()]);
        for t in 0..last {
            ahead.push(each(&|j| log_sum(&into(&ahead[t], t, j))));
            best.push(each(&|j| first_best(&into(&best[t], t, j)).1));
        }
        let (winner, top) = first_best(&best[last]);
        (self.log_partition, self.best_score) = (log_sum(&ahead[last]), top);
        if top == -INF {
            return;
        }

        self.best_path = vec![winner; last + 1];
        let mut behind = vec![0.0; tags];
        for t in (0..=last).rev() {
            if t < last {
                for (at, edge) in
                    self.edges[t * tags * tags..][..tags * tags].iter_mut().enumerate()
                {
                    let (i, j) = (at / tags, at % tags);
                    *edge = (ahead[t][i] + step(t, i, j) + behind[j] - self.log_partition).exp();
                }
                behind = each(&|i| log_sum(&each(&|j| step(t, i, j) + behind[j])));
                self.best_path[t] = first_best(&into(&best[t], t, self.best_path[t + 1])).0;
            }
            let nodes = each(&|tag| (ahead[t][tag] + behind[tag] - self.log_partition).exp());
            self.nodes[t * tags..][..tags].copy_from_slice(&nodes);
        }
    }

    /// Calls `f` with each part, a place in it, and a share of its expected number of uses.
    pub fn expected_uses(&self, model: &Model, row: usize, mut f: impl FnMut(usize, usize, f64)) {
        let (tags, length) = (model.size[2], model.length(row));
        for (at, &share) in self.nodes[..length * tags].iter().enumerate() {
            model.at_tag(row, at / tags, at % tags, |part, at| f(part, at, share));
        }
        for (at, &share) in self.edges[..length.saturating_sub(1) * tags * tags].iter().enumerate()
        {
            f(
                TRANSITIONS,
                model.transition_at(row, at / tags / tags, at / tags % tags, at % tags),
                share,
            );
        }
    }
}

fn first_best(scores: &[f64]) -> (usize, f64) {
    let better = |best: (usize, f64), next: (usize, f64)| if next.1 > best.1 { next } else { best };
    scores.iter().copied().enumerate().fold((0, -INF), better)
}

fn log_sum(scores: &[f64]) -> f64 {
    let top = first_best(scores).1;
    if top == -INF { top } else { top + scores.iter().map(|s| (s - top).exp()).sum::<f64>().ln() }
}
