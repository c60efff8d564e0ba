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
            let body = step.op.planning().body().map(|body| {
                Self::list(format!("{name}_{}", bodies.next().unwrap_or(0)), body, next)
            });
            nodes.push(Node { name, options: step.op.planning().options(), inputs, outputs, body });
        }
        let results = record.results.iter().map(|&index| value(index, next)).collect();
        Self { name, arguments, constants, nodes, results }
    }

    /// `main`, or for a body a name that is unique in its parent, such as `scan_0`.
    ///
    /// ```
    /// # use dioid_graph::{DType, Tensor, trace};
    /// # let x = Tensor::stand_in([3], DType::F32)?;
    /// assert_eq!(trace(&x, |x| x.exp())?.graph().name(), "main");
    /// # Ok::<(), dioid_graph::Error>(())
    /// ```
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The leaves of the input. A body's are those of its node's inputs, or their slices.
    ///
    /// ```
    /// # use dioid_graph::{DType, Tensor, trace};
    /// # let x = Tensor::stand_in([3], DType::F32)?;
    /// let graph = trace(&(x.clone(), x), |(a, b)| a + b)?.graph();
    /// assert_eq!(graph.arguments().len(), 2);
    /// # Ok::<(), dioid_graph::Error>(())
    /// ```
    pub fn arguments(&self) -> &[Value] {
        &self.arguments
    }

    /// The tensors and numbers that the function took from around it. A body has none.
    ///
    /// ```
    /// # use dioid_graph::{DType, Tensor, trace};
    /// # let x = Tensor::stand_in([3], DType::F32)?;
    /// let weights = Tensor::ones([2, 3], DType::F32)?;
    /// let graph = trace(&x, |x| x * &weights)?.graph();
    /// assert_eq!(graph.constants()[0].shape(), [2, 3]);
    /// # Ok::<(), dioid_graph::Error>(())
    /// ```
    pub fn constants(&self) -> &[Value] {
        &self.constants
    }

    /// The operations, each after those that it depends on.
    ///
    /// ```
    /// # use dioid_graph::{DType, Tensor, trace};
    /// # let x = Tensor::stand_in([3], DType::F32)?;
    /// let graph = trace(&x, |x| x.exp()?.sin())?.graph();
    /// assert!(graph.nodes().iter().map(|node| node.name()).eq(["exp", "sin"]));
    /// # Ok::<(), dioid_graph::Error>(())
    /// ```
    pub fn nodes(&self) -> &[Node] {
        &self.nodes
    }

    /// The leaves of the output.
    ///
    /// ```
    /// # use dioid_graph::{DType, Tensor, trace};
    /// # let x = Tensor::stand_in([3], DType::F32)?;
    /// let graph = trace(&x, |x| Ok((x.sin()?, x.cos()?)))?.graph();
    /// assert_eq!(graph.results().len(), 2);
    /// # Ok::<(), dioid_graph::Error>(())
    /// ```
    pub fn results(&self) -> &[Value] {
        &self.results
    }
}

impl Node {
    /// The operation's name.
    ///
    /// ```
    /// # use dioid_graph::{DType, Tensor, trace};
    /// # let x = Tensor::stand_in([3], DType::F32)?;
    /// assert_eq!(trace(&x, |x| x.tanh())?.graph().nodes()[0].name(), "tanh");
    /// # Ok::<(), dioid_graph::Error>(())
    /// ```
    pub fn name(&self) -> &str {
        &self.name
    }

    /// What it reads. For a loop: the carry, `xs`, the arguments, then the captured tensors.
    ///
    /// ```
    /// # use dioid_graph::{DType, Tensor, trace};
    /// # let x = Tensor::stand_in([3], DType::F32)?;
    /// let graph = trace(&x, |x| x.exp())?.graph();
    /// assert_eq!(graph.nodes()[0].inputs(), graph.arguments());
    /// # Ok::<(), dioid_graph::Error>(())
    /// ```
    pub fn inputs(&self) -> &[Value] {
        &self.inputs
    }

    /// What it makes, with its extra outputs if a gradient in this graph reads them.
    ///
    /// ```
    /// # use dioid_graph::{DType, Tensor, trace};
    /// # let x = Tensor::stand_in([3], DType::F32)?;
    /// let graph = trace(&x, |x| x.exp())?.graph();
    /// assert_eq!(graph.nodes()[0].outputs(), graph.results());
    /// # Ok::<(), dioid_graph::Error>(())
    /// ```
    pub fn outputs(&self) -> &[Value] {
        &self.outputs
    }

    /// The body, if the node is a loop or a checkpoint.
    ///
    /// ```
    /// # use dioid_graph::{DType, Graph, Tensor, trace};
    /// # let x = Tensor::stand_in([3], DType::F32)?;
    /// // The number of operations, with those inside bodies.
    /// fn size(graph: &Graph) -> usize {
    ///     graph.nodes().iter().map(|node| 1 + node.body().map_or(0, size)).sum()
    /// }
    /// assert_eq!(size(&trace(&x, |x| x.exp()?.sin())?.graph()), 2);
    /// # Ok::<(), dioid_graph::Error>(())
    /// ```
    pub fn body(&self) -> Option<&Graph> {
        self.body.as_ref()
    }
}

impl Value {
    /// A number that no other value has, in the whole graph and all its bodies. It is printed
    /// after `%`.
    ///
    /// ```
    /// # use dioid_graph::{DType, Tensor, trace};
    /// # let x = Tensor::stand_in([3], DType::F32)?;
    /// let graph = trace(&x, |x| x.exp())?.graph();
    /// assert_eq!((graph.arguments()[0].id(), graph.results()[0].id()), (0, 1));
    /// # Ok::<(), dioid_graph::Error>(())
    /// ```
    pub fn id(&self) -> usize {
        self.id
    }

    /// The size of each axis.
    ///
    /// ```
    /// # use dioid_graph::{DType, Tensor, trace};
    /// let graph = trace(&Tensor::stand_in([2, 3], DType::F32)?, |x| x.sum(0))?.graph();
    /// assert_eq!(graph.results()[0].shape(), [3]);
    /// # Ok::<(), dioid_graph::Error>(())
    /// ```
    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    /// The type of the elements.
    ///
    /// ```
    /// # use dioid_graph::{DType, Tensor, trace};
    /// # let x = Tensor::stand_in([3], DType::F32)?;
    /// assert_eq!(trace(&x, |x| x.gt(0))?.graph().results()[0].dtype(), DType::Bool);
    /// # Ok::<(), dioid_graph::Error>(())
    /// ```
    pub fn dtype(&self) -> DType {
        self.dtype
    }
}
