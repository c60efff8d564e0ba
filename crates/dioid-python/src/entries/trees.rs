//! The trees of `dioid.structured`.

use dioid::structured::{BinaryTree, DependencyTree, Pcfg, SpanningTree};
use dioid::{Result, Tensor};

use super::Entry;
use super::structured::{Method, answer};
use crate::arguments::Arguments;

pub const MODELS: &[(&str, Entry)] = &[
    ("BinaryTree", binary_tree),
    ("DependencyTree", dependency_tree),
    ("SpanningTree", spanning_tree),
    ("Pcfg", pcfg),
];

fn binary_tree(args: &Arguments<'_>) -> Result<Vec<Tensor>> {
    answer(args, &[], |own| {
        own.with(BinaryTree::new(own.tensor("spans")?)?, &[("lengths", BinaryTree::lengths)])
    })
}

/// The entry of a dependency model. The two have the same methods, but no trait for them.
macro_rules! dependencies {
    ($entry:ident, $model:ident) => {
        fn $entry(args: &Arguments<'_>) -> Result<Vec<Tensor>> {
            let own: [(&str, Method<$model>); 2] = [
                ("heads_from_conllu", |model, args| {
                    Ok(vec![model.heads_from_conllu(args.tensor("heads")?)?])
                }),
                ("heads_to_conllu", |model, args| {
                    Ok(vec![model.heads_to_conllu(args.tensor("heads")?)?])
                }),
            ];
            answer(args, &own, |own| {
                let model = $model::new(own.tensor("arcs")?)?.multi_root(own.option("multi_root")?);
                own.with(model, &[("lengths", $model::lengths)])
            })
        }
    };
}

dependencies!(dependency_tree, DependencyTree);
dependencies!(spanning_tree, SpanningTree);

fn pcfg(args: &Arguments<'_>) -> Result<Vec<Tensor>> {
    let spans: Method<Pcfg> = |model, _| Ok(vec![model.span_marginals()?]);
    answer(args, &[("span_marginals", spans)], |own| {
        let model =
            Pcfg::new(own.tensor("terminals")?, own.tensor("rules")?, own.tensor("roots")?)?;
        own.with(model, &[("lengths", Pcfg::lengths)])
    })
}
