//! Tensors whose axes have labels, and the products and sums that contract them.

use dioid_tensor::{Result, Tensor};

use super::{OP, order};
use crate::elementwise::elementwise;
use crate::product::{multiply, unguarded};
use crate::semiring::Semiring;

/// The labels of the axes after the component axis. An operand that has one twice stands for its diagonal.
#[derive(Clone)]
#[allow(missing_docs, reason = "they are the arguments of `einsum`")]
pub struct Network {
    pub operands: Vec<Vec<usize>>,
    pub result: Vec<usize>,
    /// The size of each label.
    pub sizes: Vec<usize>,
}

/// A network with its order. It serves for other sizes too.
#[derive(Clone)]
pub struct Plan {
    /// The network that it was made for.
    pub network: Network,
    /// The labels of each operand after its diagonals and its own sums, and then of each step's result.
    nodes: Vec<Vec<usize>>,
    steps: Vec<Step>,
}

/// The product of two nodes, as matrices.
#[derive(Clone)]
struct Step {
    pair: [usize; 2],
    /// The labels of the batch, of the rows, of the inner dimension and of the columns.
    groups: [Vec<usize>; 4],
}

/// What a plan takes for some sizes.
#[derive(Default)]
pub struct Demand {
    /// The terms of all steps.
    pub terms: f64,
    /// Their time, in terms.
    pub cost: f64,
    /// The elements of the operands and of the result.
    pub ends: f64,
    /// Those of the tensors in between, and of the others if they may be copied.
    pub between: f64,
}

impl Network {
    /// Chooses the order.
    pub fn plan(self) -> Plan {
        let distinct = |labels: &Vec<usize>| {
            let firsts =
                labels.iter().enumerate().filter(|&(at, label)| !labels[..at].contains(label));
            Vec::from_iter(firsts.map(|(_, &label)| label))
        };
        let (mut nodes, mut holders) =
            (Vec::from_iter(self.operands.iter().map(distinct)), vec![0; self.sizes.len()]);
        nodes.iter().flatten().chain(&self.result).for_each(|&label| holders[label] += 1);
        nodes.iter_mut().for_each(|labels| labels.retain(|&label| holders[label] > 1));

        let mut steps = Vec::new();
        for pair in order::search(&nodes, &self.result, &self.sizes) {
            let [a, b] = pair.map(|node| &nodes[node]);
            let (shared, rows): (Vec<usize>, _) = a.iter().partition(|label| b.contains(label));
            shared.iter().for_each(|&label| holders[label] -= 1);
            let (batch, inner): (Vec<_>, _) = shared.iter().partition(|&&label| holders[label] > 1);
            let columns = Vec::from_iter(b.iter().copied().filter(|label| !a.contains(label)));
            nodes.push([&batch[..], &rows, &columns].concat());
            steps.push(Step { pair, groups: [batch, rows, inner, columns] });
        }
        Plan { network: self, nodes, steps }
    }
}

impl Plan {
    /// What it takes if the labels have these sizes.
    pub fn demand(&self, sizes: &[usize]) -> Demand {
        let elements =
            |labels: &[usize]| labels.iter().map(|&label| sizes[label] as f64).product::<f64>();
        let Network { operands, result, .. } = &self.network;
        let mut demand = Demand { ends: elements(result), ..Demand::default() };
        for (given, reduced) in operands.iter().zip(&self.nodes) {
            demand.ends += elements(given);
            demand.cost += elements(given);
            demand.between += if given == reduced { 0.0 } else { elements(given) };
        }
        for (Step { pair, groups }, own) in self.steps.iter().zip(&self.nodes[operands.len()..]) {
            let (terms, results) = (elements(own) * elements(&groups[2]), elements(own));
            (demand.terms, demand.cost) =
                (demand.terms + terms, demand.cost + order::cost(terms, results));
            // Joining several axes may copy them.
            let is_plain = groups[2].len() == 1 && groups[1].len() <= 1 && groups[3].len() <= 1;
            let counted = pair.iter().filter(|&&node| !is_plain || node >= operands.len());
            demand.between += counted.map(|&node| elements(&self.nodes[node])).sum::<f64>();
            demand.between += if is_plain { 0.0 } else { results };
        }
        demand
    }

    /// The result for `operands` that have been checked, in their wide dtype.
    pub fn contract(&self, operands: &[Tensor], semiring: &Semiring) -> Result<Tensor> {
        let mut runner = Runner { semiring, leading: semiring.leading(), calls: 0 };
        let mut nodes = Vec::new();
        for ((operand, given), kept) in operands.iter().zip(&self.network.operands).zip(&self.nodes)
        {
            nodes.push(Some(runner.reduced(operand, given, kept)?));
        }
        for Step { pair, groups } in &self.steps {
            let [a, b] = pair.map(|node| {
                (nodes[node].take().expect("a node is used once"), &self.nodes[node][..])
            });
            nodes.push(Some(runner.product(a, b, groups)?));
        }
        let last = nodes.pop().flatten().expect("there is an operand");
        runner.arranged(&last, &self.nodes[nodes.len()], &self.network.result)
    }
}

struct Runner<'a> {
    semiring: &'a Semiring,
    leading: usize,
    calls: i64,
}

impl Runner<'_> {
    /// The semiring for one more call. A sampled one has another key each time.
    fn semiring(&mut self) -> Result<Semiring> {
        self.calls += 1;
        match self.semiring.key() {
            Some(_) => self.semiring.for_step(&Tensor::scalar(self.calls)),
            None => Ok(self.semiring.clone()),
        }
    }

    fn axis(&self, labels: &[usize], label: usize) -> usize {
        self.leading
            + labels.iter().position(|&own| own == label).expect("the tensor has the label")
    }

    /// `x`, whose axes have `labels`, with them in this `order`.
    fn arranged(&self, x: &Tensor, labels: &[usize], order: &[usize]) -> Result<Tensor> {
        if labels == order {
            return Ok(x.clone());
        }
        x.permute(Vec::from_iter(
            (0..self.leading).chain(order.iter().map(|&label| self.axis(labels, label))),
        ))
    }

    /// An operand's diagonals, summed over the labels that are not `kept`.
    fn reduced(&mut self, operand: &Tensor, labels: &[usize], kept: &[usize]) -> Result<Tensor> {
        let (mut x, mut labels) = (operand.clone(), labels.to_vec());
        while let Some(second) = (0..labels.len()).find(|&at| labels[..at].contains(&labels[at])) {
            let (label, first) = (labels[second], self.axis(&labels, labels[second]));
            x = x.diagonal(0, first as isize, (self.leading + second) as isize)?;
            labels.remove(second);
            labels.remove(first - self.leading);
            labels.push(label);
        }
        x = x.widened()?;
        while let Some(at) = labels.iter().rposition(|label| !kept.contains(label)) {
            x = unguarded::sum(&x, ((self.leading + at) as isize).into(), &self.semiring()?)?;
            labels.remove(at);
        }
        self.arranged(&x, &labels, kept)
    }

    fn product(
        &mut self,
        a: (Tensor, &[usize]),
        b: (Tensor, &[usize]),
        [batch, rows, inner, columns]: &[Vec<usize>; 4],
    ) -> Result<Tensor> {
        let sizes = |(x, labels): &(Tensor, &[usize]), group: &[usize]| {
            Vec::from_iter(group.iter().map(|&label| x.shape()[self.axis(labels, label)]))
        };
        let outer = [&a.0.shape()[..self.leading], &sizes(&a, batch)].concat();
        let matrices = |node: &(Tensor, &[usize]), groups: [&[usize]; 2]| {
            let sides = groups.map(|group| sizes(node, group).iter().product());
            let x = self.arranged(&node.0, node.1, &[batch, groups[0], groups[1]].concat())?;
            x.reshape([&outer[..], &sides].concat())
        };
        let (lhs, rhs) = (matrices(&a, [rows, inner])?, matrices(&b, [inner, columns])?);
        let shape = [outer.clone(), sizes(&a, rows), sizes(&b, columns)].concat();
        let semiring = self.semiring()?;
        // An outer product is a matrix product of one term.
        if !inner.is_empty() || (!rows.is_empty() && !columns.is_empty()) {
            return multiply(OP, &lhs, &rhs, &semiring)?.reshape(shape);
        }
        let mut y = elementwise(OP, &lhs, &rhs, &semiring, |rules, a, b| rules.mul(a, b))?;
        semiring.refuse_overflow(OP, [&lhs, &rhs], 0, &mut [&mut y])?;
        y.reshape(shape)
    }
}
