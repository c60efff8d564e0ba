//! A record as users see it.

use dioid_tensor::DType;
use dioid_tensor::internal::Record;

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

impl Graph {
    pub(crate) fn new(record: &Record) -> Self {
        Self::list("main".to_owned(), record, &mut 0)
    }

    /// `next` is the first number that no value has yet.
    fn list(name: String, record: &Record, next: &mut usize) -> Self {
        let (mut values, read) = (vec![None; record.values.len()], record.last_uses());
        let mut value = |index: usize, next: &mut usize| -> Value {
            let new = || {
                let like = &record.values[index];
                *next += 1;
                Value { id: *next - 1, shape: like.shape().to_vec(), dtype: like.dtype() }
            };
            values[index].get_or_insert_with(new).clone()
        };
        let arguments = record.arguments.iter().map(|&index| value(index, next)).collect();
        let constants = record.captures.iter().map(|&(index, _)| value(index, next)).collect();
        let (mut nodes, mut bodies) = (Vec::new(), 0..);
        for step in &record.steps {
            let name = step.op.name().to_owned();
            let made = if read[step.extras.clone()].iter().any(Option::is_some) {
                step.made()
            } else {
                step.outputs.clone()
            };
            let inputs = step.inputs.iter().map(|&index| value(index, next)).collect();
            let outputs = made.map(|index| value(index, next)).collect();
            let body = step.op.body().map(|body| {
                Self::list(format!("{name}_{}", bodies.next().unwrap_or(0)), body, next)
            });
            nodes.push(Node { name, options: step.op.options(), inputs, outputs, body });
        }
        let results = record.results.iter().map(|&index| value(index, next)).collect();
        Self { name, arguments, constants, nodes, results }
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

    /// What it makes, with its extra outputs if a gradient in this graph reads them.
    pub fn outputs(&self) -> &[Value] {
        &self.outputs
    }

    /// The body, if the node is a loop or a checkpoint.
    pub fn body(&self) -> Option<&Graph> {
        self.body.as_ref()
    }
}

impl Value {
    /// A number that no other value has, in the whole graph and all its bodies.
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
