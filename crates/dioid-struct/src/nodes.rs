//! Binary trees as indices: a node is `[first, last, label]`, with `last` inclusive.

use std::cmp::Reverse;

use crate::backend::Indices;
use crate::backend::structures::{Decoded, Fault};

pub type Node = [usize; 3];

/// The indices of trees that are padded to so many `words`.
pub fn indices(words: usize) -> Indices {
    let shape = vec![words.saturating_mul(2).saturating_sub(1), 3];
    Indices { name: "nodes", layout: "2N - 1, 3", shape }
}

/// The nodes of a tree over so many `words`, each before its subtrees and with its place among the `indices`.
/// Their labels are below a size that has this name.
pub fn decode(
    indices: &[i64],
    words: usize,
    (name, labels): (&str, usize),
) -> Decoded<Vec<(usize, Node)>> {
    let mut nodes = Vec::new();
    for (at, node) in indices.as_chunks::<3>().0[..(2 * words).saturating_sub(1)].iter().enumerate()
    {
        let own @ [first, last, label] =
            node.map(|index| usize::try_from(index).unwrap_or(usize::MAX));
        if !(first..words).contains(&last) || label >= labels {
            let text = format!(
                "is {node:?}, but must be a span of the {words} words with a label below {name} = {labels}"
            );
            return Err(Fault::malformed(at, text));
        }
        nodes.push((at, own));
    }
    // If no two of the `2n - 1` spans are equal or cross, they are a binary tree.
    nodes.sort_unstable_by_key(|&(at, [first, last, _])| (first, Reverse(last), at));
    let mut open: Vec<Node> = Vec::new();
    for &(at, node @ [first, last, _]) in &nodes {
        open.truncate(open.partition_point(|outer| outer[1] >= first));
        let clashes = |outer: &&Node| outer[1] < last || outer[..2] == node[..2];
        if let Some(outer) = open.last().filter(clashes) {
            let text = format!("is {node:?}, which cannot be in one tree with {outer:?}");
            return Err(Fault::malformed(at, text));
        }
        open.push(node);
    }
    Ok(nodes)
}
