//! Nested collections of tensors.

use std::collections::{BTreeMap, HashMap};

use dioid_tensor::{DynTree, ErrorKind, Key, Result, Tensor, Tree, grad, impl_tree};
use testkit::{assert_error, values};

use crate::reference::vector;

struct Layer {
    weight: Tensor,
    bias: Option<Tensor>,
    r#in: Box<(Tensor, ())>,
    stride: usize,
}
impl_tree!(Layer { weight, bias, r#in; stride });

struct Empty {}
impl_tree!(Empty {});

fn leaf(value: f64) -> Tensor {
    vector(&[value])
}

fn layer(first: f64, bias: bool) -> Layer {
    let bias = bias.then(|| leaf(first));
    Layer { weight: leaf(first + 2.0), bias, r#in: Box::new((leaf(first + 1.0), ())), stride: 3 }
}

fn listing(tree: &impl Tree) -> String {
    let entry = |(path, leaf): (String, Tensor)| format!("{path}={}", values(&leaf)[0]);
    tree.named_leaves().into_iter().map(entry).collect::<Vec<_>>().join(" ")
}

#[test]
fn leaves_are_ordered_and_named() {
    assert_eq!(listing(&leaf(1.0)), "=1");
    assert_eq!(listing(&(Empty {}, None::<Tensor>, Key::new(4))), "2=4");
    let layers = vec![layer(0.0, true), layer(10.0, false)];
    assert_eq!(listing(&layers), "0.bias=0 0.in.0=1 0.weight=2 1.in.0=11 1.weight=12");
    let entries =
        [("b", 1.0), ("c", 2.0), ("a", 3.0)].map(|(name, x)| (name.to_owned(), [leaf(x)]));
    assert_eq!(listing(&HashMap::from(entries.clone())), "a.0=3 b.0=1 c.0=2");
    assert_eq!(listing(&BTreeMap::from(entries)), "a.0=3 b.0=1 c.0=2");
}

#[test]
fn rebuilding_keeps_the_structure_and_the_other_fields() -> Result<()> {
    let tree = (HashMap::from([("x".to_owned(), layer(0.0, false))]), [leaf(5.0)], Empty {});
    let doubled = tree.map_leaves(|leaf| leaf * 2)?;
    assert_eq!(listing(&doubled), "0.x.in.0=2 0.x.weight=4 1.0=10");
    assert!(doubled.0["x"].stride == 3 && doubled.0["x"].bias.is_none());
    assert_eq!(listing(&tree.to_dyn().with_leaves(doubled.leaves())?), listing(&doubled));
    assert_error(tree.map_leaves(|leaf| leaf.reshape([2])), &["reshape"]);
    Ok(())
}

#[test]
fn gradients_come_as_a_tree() -> Result<()> {
    let tree = (layer(1.0, true), Key::new(7)).tracked();
    let loss = (&tree.0.weight * &tree.0.r#in.0)?;
    assert_eq!(listing(&grad(&loss, &tree)?), "0.bias=0 0.in.0=3 0.weight=2 1=0");
    assert!(!tree.detach().leaves().iter().any(Tensor::is_tracked));
    Ok(())
}

#[test]
fn another_structure_is_an_error() {
    let (pair, one) = ([leaf(0.0), leaf(1.0)], layer(0.0, true));
    let map = |name: &str| BTreeMap::from([(name.to_owned(), leaf(0.0))]);
    for (result, words) in [
        (pair.with_leaves(vec![]).map(drop), "2 leaves but 0 were given"),
        (pair.with_leaves(vec![leaf(0.0); 3]).map(drop), "2 leaves but 3 were given"),
        (
            pair.rebuild((leaf(0.0),).to_dyn()).map(drop),
            "a sequence of 1 stands where a sequence of 2",
        ),
        (leaf(0.0).rebuild(pair.to_dyn()).map(drop), "where a tensor belongs"),
        (one.rebuild(map("weight").to_dyn()).map(drop), "a map of 3 entries"),
        (layer(0.0, false).rebuild(one.to_dyn()).map(drop), "a tensor stands where"),
        (map("a").rebuild(map("b").to_dyn()).map(drop), "no entry \"a\""),
        (one.to_dyn().rebuild(layer(0.0, false).to_dyn()).map(drop), "at \"bias\""),
    ] {
        assert_eq!(assert_error(result, &[words]).kind(), ErrorKind::Structure);
    }
}

#[test]
fn paths_make_a_tree() -> Result<()> {
    let build = |paths: &[&str]| {
        DynTree::from_paths(paths.iter().map(|&path| (path.to_owned(), leaf(0.0))))
    };
    let twelve: Vec<_> = (0..12).map(|i| layer(f64::from(i), true)).collect();
    assert_eq!(listing(&DynTree::from_paths(twelve.named_leaves())?), listing(&twelve));
    assert!(matches!(build(&[""])?, DynTree::Leaf(_)));
    assert!(matches!(build(&["0", "2"])?, DynTree::Map(_)));
    assert_error(build(&["a", "a.b"]), &["\"a.b\" runs through a leaf"]);
    assert_error(build(&["a.b", "a"]), &["\"a\" is taken"]);
    assert_error(build(&["a", "a"]), &["\"a\" is taken"]);
    assert_error(build(&[&".".repeat(1 << 20)]), &["the limit is 64"]);
    Ok(())
}
