//! Telling in constant time that a node cannot lead to a target, so that a backward pass need not
//! walk the history behind it.

use std::sync::atomic::{AtomicU64, Ordering};

/// When a node was made, and when the oldest and the newest of the leaves behind it were.
#[derive(Clone, Copy)]
pub struct Lineage {
    serial: u64,
    oldest_leaf: u64,
    newest_leaf: u64,
    /// A bit for each of those leaves, at its serial modulo 64.
    leaf_bits: u64,
}

impl Lineage {
    /// For a new node with these inputs. Without any, the node is a leaf.
    pub fn after(inputs: impl IntoIterator<Item = Self>) -> Self {
        static MADE: AtomicU64 = AtomicU64::new(0);
        // An input's increment happens before this one, so its serial is lower on any thread.
        let serial = MADE.fetch_add(1, Ordering::Relaxed);
        let leaf_bits = 1 << (serial % 64);
        let leaf = Self { serial, oldest_leaf: serial, newest_leaf: serial, leaf_bits };
        let both = |a: Self, b: Self| Self {
            serial,
            oldest_leaf: a.oldest_leaf.min(b.oldest_leaf),
            newest_leaf: a.newest_leaf.max(b.newest_leaf),
            leaf_bits: a.leaf_bits | b.leaf_bits,
        };
        Self { serial, ..inputs.into_iter().reduce(both).unwrap_or(leaf) }
    }

    /// Whether this node was made after `other`.
    pub fn is_after(self, other: Self) -> bool {
        self.serial > other.serial
    }
}

/// The lineages of the targets, by their oldest leaves.
pub struct Targets(Vec<Lineage>);

impl Targets {
    pub fn new(targets: impl IntoIterator<Item = Lineage>) -> Self {
        let mut targets: Vec<_> = targets.into_iter().collect();
        targets.sort_unstable_by_key(|target| target.oldest_leaf);
        Self(targets)
    }

    /// False only if `node` is no target and has none behind it: a node is newer than what it was
    /// made from, and has all of its leaves.
    pub fn may_lie_behind(&self, node: Lineage) -> bool {
        let first = self.0.partition_point(|target| target.oldest_leaf < node.oldest_leaf);
        self.0[first..]
            .iter()
            .take_while(|target| target.oldest_leaf <= node.newest_leaf)
            .filter(|target| target.serial <= node.serial && target.newest_leaf <= node.newest_leaf)
            .any(|target| target.leaf_bits & !node.leaf_bits == 0)
    }
}
