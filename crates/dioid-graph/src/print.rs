//! A graph as text, and in Graphviz's language.

use std::collections::HashMap;
use std::fmt;

use crate::{Graph, Node, Value};

fn list(values: &[Value], show: fn(&Value) -> String) -> String {
    values.iter().map(show).collect::<Vec<_>>().join(", ")
}

fn named(value: &Value) -> String {
    format!("%{}", value.id())
}

fn typed(value: &Value) -> String {
    format!("%{}: {}{:?}", value.id(), value.dtype(), value.shape())
}

/// The name and the options, on one line: a user's operation may be called anything.
fn title(node: &Node) -> String {
    let name = node.name().escape_debug();
    if node.options.is_empty() { name.to_string() } else { format!("{name}{{{}}}", node.options) }
}

impl fmt::Display for Graph {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.write_text(f, "")
    }
}

impl Graph {
    fn write_text(&self, f: &mut fmt::Formatter<'_>, indent: &str) -> fmt::Result {
        writeln!(f, "{}({}) {{", self.name(), list(self.arguments(), typed))?;
        let inner = format!("{indent}  ");
        for constant in self.constants() {
            writeln!(f, "{inner}{} = constant", typed(constant))?;
        }
        for node in self.nodes() {
            let (outputs, inputs) = (list(node.outputs(), typed), list(node.inputs(), named));
            write!(f, "{inner}{outputs} = {}({inputs})", title(node))?;
            if let Some(body) = node.body() {
                f.write_str(" with ")?;
                body.write_text(f, &inner)?;
            }
            writeln!(f)?;
        }
        write!(f, "{inner}return {}\n{indent}}}", list(self.results(), named))
    }

    /// The graph in Graphviz's DOT language, with each body in a box of its own.
    pub fn to_dot(&self) -> String {
        let mut dot = Dot { text: "digraph {\n  compound=true;\n".to_owned(), count: 0 };
        dot.graph(self, "  ");
        dot.text + "}\n"
    }
}

struct Dot {
    text: String,
    /// The vertices so far.
    count: usize,
}

/// A string that Graphviz shows as it is. It would read backslashes and entities.
fn quoted(text: &str) -> String {
    format!("\"{}\"", text.replace('\\', "\\\\").replace('"', "\\\"").replace('&', "&amp;"))
}

impl Dot {
    fn line(&mut self, indent: &str, line: fmt::Arguments<'_>) {
        self.text += &format!("{indent}{line}\n");
    }

    fn vertex(&mut self, indent: &str, label: &str, shape: &str) -> usize {
        let vertex = self.count;
        self.count += 1;
        self.line(indent, format_args!("n{vertex} [label={}, shape={shape}];", quoted(label)));
        vertex
    }

    /// Writes the vertices and edges, and gives the vertex of the results.
    fn graph(&mut self, graph: &Graph, indent: &str) -> usize {
        let mut makers = HashMap::new();
        for (values, role) in [(graph.arguments(), "argument"), (graph.constants(), "constant")] {
            for value in values {
                let vertex = self.vertex(indent, &format!("{role} {}", named(value)), "ellipse");
                makers.insert(value.id(), vertex);
            }
        }
        for node in graph.nodes() {
            let vertex = self.vertex(indent, &title(node), "box");
            self.edges(indent, &makers, node.inputs(), vertex);
            makers.extend(node.outputs().iter().map(|value| (value.id(), vertex)));
            if let Some(body) = node.body() {
                self.line(indent, format_args!("subgraph cluster_{vertex} {{"));
                self.line(indent, format_args!("  label={};", quoted(body.name())));
                let end = self.graph(body, &format!("{indent}  "));
                self.line(indent, format_args!("}}"));
                let style = format!("style=dashed, ltail=cluster_{vertex}");
                self.line(indent, format_args!("n{end} -> n{vertex} [{style}];"));
            }
        }
        let end = self.vertex(indent, "return", "ellipse");
        self.edges(indent, &makers, graph.results(), end);
        end
    }

    fn edges(&mut self, indent: &str, makers: &HashMap<usize, usize>, values: &[Value], to: usize) {
        for value in values {
            let (from, label) = (makers[&value.id()], quoted(&typed(value)));
            self.line(indent, format_args!("n{from} -> n{to} [label={label}];"));
        }
    }
}
