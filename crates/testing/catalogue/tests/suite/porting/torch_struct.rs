//! torch-struct.

use dioid::semiring::{Semiring, matmul};
use dioid::structured::{DependencyTree, Distribution, LinearChain, SemiMarkov};

use super::{agrees, differs};

#[test]
fn chains_are_indexed_the_other_way() {
    agrees("torch-struct LinearChainCRF", |[edges]| {
        let chain = LinearChain::from_edges(&edges.transpose(2, 3)?)?;
        let tags = chain.indicator(&chain.best()?.indices)?;
        let argmax = (tags.slice(1, 1..)?.unsqueeze(3)? * tags.slice(1, ..4)?.unsqueeze(2))?;
        let (marginals, best) = (chain.edge_marginals()?, chain.topk(3)?.score);
        Ok([chain.log_partition()?, marginals.transpose(2, 3)?, argmax, best.transpose(0, 1)?])
    });
    agrees("torch-struct HMM", |[transition, emission, init, observations]| {
        let chain =
            LinearChain::new(&emission.take(0, observations)?, &transition.transpose(0, 1)?)?;
        chain.start(init)?.log_partition()
    });
}

#[test]
fn the_first_segment_has_a_label_before_it() {
    let name = "torch-struct SemiMarkovCRF";
    differs(name, |[segments, transitions]| {
        SemiMarkov::new(segments, transitions)?.log_partition()
    });
    agrees(name, |[segments, transitions]| {
        SemiMarkov::new(segments, transitions)?.start(&transitions.logsumexp(0)?)?.log_partition()
    });
}

#[test]
fn a_dependency_tree_has_many_roots_by_default() {
    let name = "torch-struct DependencyCRF";
    differs(name, |[arcs]| DependencyTree::new(arcs)?.log_partition());
    agrees(name, |[arcs]| DependencyTree::new(arcs)?.multi_root(true).log_partition());
}

#[test]
fn unconvert_keeps_only_the_best() {
    agrees("torch-struct unconvert", |[a, b]| {
        let ring = Semiring::kmax(2)?;
        ring.read(&matmul(&ring.lift(a)?, &ring.lift(b)?, &ring)?)?.index(-1, 0)
    });
}
