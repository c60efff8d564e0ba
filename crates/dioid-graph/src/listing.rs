//! A record as users see it.

use dioid_tensor::DType;
use dioid_tensor::internal::Record;

use crate::operations::Call;
use crate::records::downcast;

/// The operations of a [`Function`](crate::Function), or of a loop's body.
///
/// `Display` prints it as text, and [`to_dot`](Self::to_dot) for Graphviz. Both are for people to
/// read, and may change, as may the operations that a method is made of.
#[derive(Clone, Debug)]
pub struct Graph {
    name: String,
    arguments: Vec<Value>,
    constants: Vec<Value>,
    nodes: Vec<Node>,
    results: Vec<Value>,
}

/// One operation of a [`Graph`].
#[derive(Clone, Debug)]
pub struct Node {
    name: String,
    pub(crate) options: String,
    inputs: Vec<Value>,
    outputs: Vec<Value>,
    body: Option<Graph>,
}

/// One tensor of a [`Graph`].
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Value {
    id: usize,
    shape: Vec<usize>,
    dtype: DType,
}

/// Lists one record's values and steps.
struct Lister<'a> {
    record: &'a Record,
    /// The values that have their numbers.
    values: Vec<Option<Value>>,
    /// The first number that no value has yet.
    next: &'a mut usize,
}

impl<'a> Lister<'a> {
    fn new(record: &'a Record, next: &'a mut usize) -> Self {
        Self { record, values: vec![None; record.values.len()], next }
    }

    fn values(&mut self, indices: &[usize]) -> Vec<Value> {
        let value = |&index: &usize| {
            let new = || {
                let like = &self.record.values[index];
                *self.next += 1;
                Value { id: *self.next - 1, shape: like.shape().to_vec(), dtype: like.dtype() }
            };
            self.values[index].get_or_insert_with(new).clone()
        };
        indices.iter().map(value).collect()
    }

    fn graph(mut self, name: String) -> Graph {
        let (record, mut nodes) = (self.record, Vec::new());
        let arguments = self.values(&record.arguments);
        let constants = self.values(&record.captures.iter().map(|(at, _)| *at).collect::<Vec<_>>());
        self.steps(&mut nodes, &mut 0);
        Graph { name, arguments, constants, nodes, results: self.values(&record.results) }
    }

    /// Appends the steps to `nodes`. `bodies` counts the nodes that have a body, to name each.
    fn steps(&mut self, nodes: &mut Vec<Node>, bodies: &mut usize) {
        let read = self.record.last_uses();
        for step in &self.record.steps {
            let (inputs, planning) = (self.values(&step.inputs), step.op.planning());
            // A call that is there only for its repair, as around an unrolled loop, shows its steps.
            if let Some(Call { body, repair: Some(_), .. }) = downcast(&*step.op) {
                let mut inner = Lister::new(body, self.next);
                body.arguments.iter().zip(inputs).for_each(|(&at, x)| inner.values[at] = Some(x));
                inner.steps(nodes, bodies);
                let results = inner.values(&body.results);
                step.made().zip(results).for_each(|(at, y)| self.values[at] = Some(y));
                continue;
            }
            let reads_residuals = read[step.residuals.clone()].iter().any(Option::is_some);
            let made = if reads_residuals { step.made() } else { step.outputs.clone() };
            let (name, outputs) = (step.op.name().to_owned(), self.values(&Vec::from_iter(made)));
            let body = planning.body().map(|body| {
                *bodies += 1;
                Lister::new(body, self.next).graph(format!("{name}_{}", *bodies - 1))
            });
            nodes.push(Node { name, options: planning.options(), inputs, outputs, body });
        }
    }
}

impl Graph {
    pub(crate) fn new(record: &Record) -> Self {
        Lister::new(record, &mut 0).graph("main".to_owned())
    }

    /// `main`, or for a body a name that is unique in its parent, such as `scan_0`.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The leaves of the input. A body's are those of its node's inputs, or their slices.
    pub fn arguments(&self) -> &[Value] {
        &self.arguments
    }

    /// The tensors and numbers that the function took from around it. A body has none.
    pub fn constants(&self) -> &[Value] {
        &self.constants
    }

    /// The operations, each after those that it depends on.
    pub fn nodes(&self) -> &[Node] {
        &self.nodes
    }

    /// The leaves of the output.
    pub fn results(&self) -> &[Value] {
        &self.results
    }
}

impl Node {
    /// The operation's name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// What it reads. For a loop: the carry, `xs`, the arguments, then the captured tensors.
    pub fn inputs(&self) -> &[Value] {
        &self.inputs
    }

    /// What it makes, with its residuals if a gradient in this graph reads them.
    pub fn outputs(&self) -> &[Value] {
        &self.outputs
    }

    /// The body, if the node is a loop or a checkpoint.
    pub fn body(&self) -> Option<&Graph> {
        self.body.as_ref()
    }
}

impl Value {
    /// A number that no other value has, in the whole graph and all its bodies. It is printed
    /// after `%`.
    pub fn id(&self) -> usize {
        self.id
    }

    /// The size of each axis.
    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    /// The type of the elements.
    pub fn dtype(&self) -> DType {
        self.dtype
    }
}
