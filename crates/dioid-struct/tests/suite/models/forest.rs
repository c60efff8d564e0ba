//! Sums and products of scores, evaluated naively in f64.

pub const INF: f64 = f64::INFINITY;

/// An input, and a place in it.
pub type Part = (usize, usize);
/// The values of each input.
pub type Scores = Vec<Vec<f64>>;

enum Node {
    Leaf(Part),
    Sum(Vec<usize>),
    Product(Vec<usize>),
    /// That of zero is zero.
    Inverse(usize),
}

/// The last node is the total.
#[derive(Default)]
pub struct Forest(Vec<Node>);

impl Forest {
    fn add(&mut self, node: Node) -> usize {
        self.0.push(node);
        self.0.len() - 1
    }

    /// The product of some nodes and some scores.
    pub fn product(&mut self, nodes: &[usize], parts: &[Part]) -> usize {
        let leaves: Vec<_> = parts.iter().map(|&part| self.add(Node::Leaf(part))).collect();
        self.add(Node::Product([nodes, &leaves].concat()))
    }

    pub fn inverse(&mut self, node: usize) -> usize {
        self.add(Node::Inverse(node))
    }

    pub fn sum<A>(
        &mut self,
        items: impl IntoIterator<Item = A>,
        mut term: impl FnMut(&mut Self, A) -> usize,
    ) -> usize {
        let terms = items.into_iter().map(|item| term(self, item)).collect();
        self.add(Node::Sum(terms))
    }

    pub fn parts(&self) -> impl Iterator<Item = Part> {
        self.0
            .iter()
            .filter_map(|node| if let Node::Leaf(part) = node { Some(*part) } else { None })
    }

    fn values(&self, scores: &Scores, is_max: bool) -> Vec<f64> {
        let mut values: Vec<f64> = Vec::new();
        for node in &self.0 {
            values.push(match node {
                Node::Leaf((input, at)) => scores[*input][*at],
                Node::Product(nodes) => nodes.iter().map(|&node| values[node]).sum(),
                Node::Inverse(node) if values[*node] == -INF => -INF,
                Node::Inverse(node) => -values[*node],
                Node::Sum(nodes) => match nodes.iter().fold(-INF, |top, &n| top.max(values[n])) {
                    top if is_max || top == -INF => top,
                    top => top + nodes.iter().map(|&n| (values[n] - top).exp()).sum::<f64>().ln(),
                },
            });
        }
        values
    }

    pub fn best(&self, scores: &Scores) -> f64 {
        self.values(scores, true)[self.0.len() - 1]
    }

    /// `log Z`, and each score's expected number of uses.
    pub fn expect(&self, scores: &Scores) -> (f64, Scores) {
        let (values, mut uses) = (self.values(scores, false), mapped(scores, |_| 0.0));
        let (total, mut marginals) = (values[values.len() - 1], vec![0.0; values.len()]);
        marginals[values.len() - 1] = f64::from(total > -INF);
        for (here, node) in self.0.iter().enumerate().rev() {
            let marginal = marginals[here];
            match node {
                _ if marginal == 0.0 => {}
                Node::Leaf((input, at)) => uses[*input][*at] += marginal,
                Node::Product(nodes) => nodes.iter().for_each(|&node| marginals[node] += marginal),
                Node::Inverse(node) => marginals[*node] -= marginal,
                Node::Sum(nodes) => {
                    let share = |node: usize| (values[node] - values[here]).exp();
                    nodes.iter().for_each(|&node| marginals[node] += marginal * share(node));
                }
            }
        }
        (total, uses)
    }

    /// The entropy, and its gradient: minus the marginals' derivative along the scores themselves.
    pub fn entropy(&self, scores: &Scores) -> (f64, Scores) {
        const STEP: f64 = 1e-5;
        let (total, uses) = self.expect(scores);
        let [above, mut below] =
            [STEP, -STEP].map(|step| self.expect(&mapped(scores, |s| s * (1.0 + step))).1);
        add(&mut below, -1.0, &above);
        let entropy = if total == -INF { 0.0 } else { total - dot(&uses, scores) };
        (entropy, mapped(&below, |difference| difference / (2.0 * STEP)))
    }
}

pub fn mapped(scores: &Scores, mut f: impl FnMut(f64) -> f64) -> Scores {
    scores.iter().map(|input| input.iter().map(|&score| f(score)).collect()).collect()
}

pub fn add(sums: &mut Scores, weight: f64, terms: &Scores) {
    let pairs = sums.iter_mut().flatten().zip(terms.iter().flatten());
    pairs.for_each(|(sum, term)| *sum += weight * term);
}

/// The sum of the scores that are used.
pub fn dot(uses: &Scores, scores: &Scores) -> f64 {
    let pairs = uses.iter().flatten().zip(scores.iter().flatten());
    pairs.filter(|(uses, _)| **uses != 0.0).map(|(uses, score)| uses * score).sum()
}
