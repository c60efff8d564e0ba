//! Map and scans, with the bodies that cases name.

use std::collections::BTreeMap;

use dioid_checkpoint::Schedule;
use dioid_flow::{AssociativeScan, Map, Scan, map, scan};
use dioid_graph::Graph;
use dioid_graph::trace;
use dioid_semiring::{Semiring, matmul};
use dioid_tensor::{DynTree, Error, ErrorKind, Tensor, Tree};

use crate::case::{Case, Failure, Outputs, Result};

type Computed<T = DynTree> = dioid_tensor::Result<T>;

/// The subtree at a dotted path.
fn at<'a>(tree: &'a DynTree, path: &str) -> Computed<&'a DynTree> {
    path.split('.').filter(|name| !name.is_empty()).try_fold(tree, |tree, name| {
        let child = match tree {
            DynTree::Sequence(items) => name.parse().ok().and_then(|index: usize| items.get(index)),
            DynTree::Map(entries) => entries.get(name),
            _ => None,
        };
        child.ok_or_else(|| {
            Error::new(ErrorKind::Structure, "case", format!("there is no entry {path:?}"))
        })
    })
}

/// The leaves at these paths.
pub fn leaves<const N: usize>(tree: &DynTree, paths: [&str; N]) -> Computed<[Tensor; N]> {
    let found = paths.iter().map(|path| Tensor::scalar(false).rebuild(at(tree, path)?.clone()));
    Ok(found.collect::<Computed<Vec<_>>>()?.try_into().expect("one for each path"))
}

pub fn entries<const N: usize>(entries: [(&str, DynTree); N]) -> DynTree {
    DynTree::Map(
        entries.into_iter().map(|(name, tree)| (name.to_owned(), tree)).collect::<BTreeMap<_, _>>(),
    )
}

pub fn unknown<T>(body: &str) -> Computed<T> {
    Err(Error::new(ErrorKind::Value, "case", format!("there is no body {body:?}")))
}

fn linear(h: Tensor, x: &DynTree) -> Computed<(Tensor, Tensor)> {
    let [p, q] = leaves(x, ["0", "1"])?;
    let h = ((p * h)? + q)?;
    Ok((h.clone(), h))
}

/// The attributes that bodies read.
struct Body<'a> {
    name: &'a str,
    k: f64,
    change: &'a str,
}

impl Body<'_> {
    fn of_map(&self, x: DynTree, args: &DynTree, captured: &DynTree) -> Computed {
        Ok(match self.name {
            "dense" => {
                let ([x], [w, bias]) = (leaves(&x, [""])?, leaves(args, ["0", "1"])?);
                (x.matmul(&w)? + bias)?.tanh()?.to_dyn()
            }
            "pair" => {
                let ([p, q], [c, d]) = (leaves(&x, ["0", "1"])?, leaves(captured, ["c", "d"])?);
                (((p * q)? + c)? - d)?.to_dyn()
            }
            "scaled" => (&leaves(&x, [""])?[0] * self.k)?.exp()?.to_dyn(),
            "record" => {
                let ([x, p, q], [g]) = (leaves(&x, ["u", "v.0", "v.1"])?, leaves(args, ["0.g"])?);
                let t = ((p.sigmoid()? * &q)?, Tensor::concat(&[p, q], -1)?);
                entries([("s", (x * g)?.sum_all()?.to_dyn()), ("t", t.to_dyn())])
            }
            "lookup" => {
                let ([ids, keep, v], [table]) =
                    (leaves(&x, ["ids", "keep", "v"])?, leaves(args, ["0"])?);
                let y = keep.select(table.take(0, &ids)? * &v, v.exp())?;
                entries([("ids", ids.to_dyn()), ("y", y.to_dyn())])
            }
            "alias" => [at(&x, "0")?, at(&x, "0")?, at(args, "0")?].map(DynTree::clone).to_dyn(),
            "outer" => {
                let ([x], [rows], [c]) =
                    (leaves(&x, [""])?, leaves(args, ["0"])?, leaves(captured, ["c"])?);
                map(&rows, |z| ((z * &x)? + &c)?.tanh())?.to_dyn()
            }
            "filter" => {
                let [init] = leaves(args, ["0"])?;
                scan(init, &x, |h, x| linear(h, &x))?.to_dyn()
            }
            "branch" => {
                let [flag, v] = leaves(&x, ["0", "1"])?;
                match (flag.item()?, self.change) {
                    (true, "shape") => Tensor::concat(&[&v, &v], 0)?.to_dyn(),
                    (true, "structure") => (v.clone(), v).to_dyn(),
                    (true, "dtype") => flag.to_dyn(),
                    _ => v.to_dyn(),
                }
            }
            name => return unknown(name),
        })
    }

    fn of_scan(
        &self,
        carry: DynTree,
        x: DynTree,
        args: &DynTree,
        captured: &DynTree,
    ) -> Computed<(DynTree, DynTree)> {
        let one = |tree| leaves(tree, [""]).map(|[leaf]| leaf);
        Ok(match self.name {
            "linear" => linear(one(&carry)?, &x).map(|(h, y)| (h.to_dyn(), y.to_dyn()))?,
            "total" => ((one(&carry)? + one(&x))?.to_dyn(), ().to_dyn()),
            "cell" => {
                let ([h, s], [w], [u]) =
                    (leaves(&carry, ["h", "s"])?, leaves(args, ["0"])?, leaves(captured, ["u"])?);
                let h = (one(&x)?.matmul(&w)? + h.matmul(&u))?.tanh()?;
                (entries([("h", h.to_dyn()), ("s", (&s + h.sum_all())?.to_dyn())]), (h, s).to_dyn())
            }
            "hmm" => {
                let moved = matmul(&one(&carry)?, &leaves(args, ["0"])?[0], &Semiring::LOG)?;
                ((moved + one(&x))?.to_dyn(), ().to_dyn())
            }
            "iterate" => {
                let h = one(&carry)?.matmul(&leaves(captured, ["w"])?[0])?.tanh()?;
                (h.to_dyn(), h.sum_all()?.to_dyn())
            }
            "machine" => {
                let ([ids, h], [next, table]) =
                    (leaves(&carry, ["0", "1"])?, leaves(args, ["0", "1"])?);
                let h = ((h * one(&x)?.sigmoid())? + table.take(0, &ids))?;
                ((next.take(0, &ids)?, h).to_dyn(), ids.to_dyn())
            }
            "rows" => {
                let (x, [c]) = (one(&x)?, leaves(captured, ["c"])?);
                let h = map(&one(&carry)?, |row| ((row * &x)? + &c)?.tanh())?;
                (h.to_dyn(), h.to_dyn())
            }
            "split" => ((carry.clone(), carry).to_dyn(), x),
            name => return unknown(name),
        })
    }

    fn combine(&self, left: &DynTree, right: &DynTree, captured: &DynTree) -> Computed {
        let both = |path| {
            Computed::Ok((leaves(left, [path])?[0].clone(), leaves(right, [path])?[0].clone()))
        };
        Ok(match self.name {
            "add" => both("").and_then(|(l, r)| l + r)?.to_dyn(),
            "mul" => both("").and_then(|(l, r)| l * r)?.to_dyn(),
            "matmul" => both("").and_then(|(l, r)| l.matmul(&r))?.to_dyn(),
            "affine" => {
                let ((l0, r0), (l1, r1)) = (both("0")?, both("1")?);
                ((l0 * &r0)?, ((r0 * l1)? + r1)?).to_dyn()
            }
            "coupled" => {
                let ((l, r), [k]) = (both("")?, leaves(captured, ["k"])?);
                ((&l + &r)? + ((k * l)? * r))?.to_dyn()
            }
            "segment" => {
                let ((l_start, start), (l, r)) = (both("start")?, both("v")?);
                entries([
                    ("start", start.select(&start, l_start)?.to_dyn()),
                    ("v", start.select(&r, l + &r)?.to_dyn()),
                ])
            }
            name => return unknown(name),
        })
    }
}

/// The number of loop nodes at each depth.
fn count_loops(graph: &Graph, depth: usize, counts: &mut Vec<i64>) {
    for body in graph.nodes().iter().filter_map(|node| node.body()) {
        counts.resize(counts.len().max(depth + 1), 0);
        counts[depth] += 1;
        count_loops(body, depth + 1, counts);
    }
}

pub fn run(case: &Case) -> Result<Outputs> {
    let body = Body {
        name: case.text("body")?,
        k: case.number("k").unwrap_or(1.0),
        change: case.text("change").unwrap_or(""),
    };
    let (reverse, axis) = (case.flag("reverse"), case.optional_integer("axis")?.unwrap_or(0));
    let options = case
        .optional_integer("length")?
        .into_iter()
        .fold(Scan::new().reverse(reverse), Scan::length);
    let schedule = case.optional_integer("budget")?.map(Schedule::budget).transpose()?;
    let options = schedule.into_iter().fold(options, Scan::schedule);
    let op = case.op.as_str();
    let f = |[xs, init, args, captured]: [DynTree; 4]| {
        let (carry, ys) = match op {
            "map" => {
                (init, Map::new().run_with(&xs, &args, |x, args| body.of_map(x, &args, &captured))?)
            }
            "scan" => options.run_with(init, &xs, &args, |carry, x, args| {
                body.of_scan(carry, x, &args, &captured)
            })?,
            _ => (
                init,
                AssociativeScan::new()
                    .axis(axis)
                    .reverse(reverse)
                    .run(&xs, |l, r| body.combine(&l, &r, &captured))?,
            ),
        };
        Ok(entries([("carry", carry), ("ys", ys)]))
    };

    let inputs = [case.tree("xs")?, case.tree("init")?, case.tree("args")?, case.tree("captured")?];
    let stand_ins = || inputs.map_leaves(|leaf| Ok(leaf.to_stand_in()));
    let vector = |values: Vec<i64>| Tensor::from_slice(&values, [values.len()]);
    match case.text("mode").ok() {
        None => Ok(f(inputs)?.named_leaves()),
        Some("shape") => {
            let (mut inputs, leading) = (stand_ins()?, case.optional_integer("leading")?);
            inputs[0] = inputs[0].map_leaves(|leaf| {
                let mut shape = leaf.shape().to_vec();
                shape.iter_mut().zip(leading).for_each(|(size, leading)| *size = leading);
                Tensor::stand_in(shape, leaf.dtype())?.to_device(leaf.device())
            })?;
            let shape = |(name, leaf): (String, Tensor)| {
                Ok((
                    format!("shape.{name}"),
                    vector(leaf.shape().iter().map(|&size| size as i64).collect())?,
                ))
            };
            f(inputs)?.named_leaves().into_iter().map(shape).collect()
        }
        Some("trace") => {
            let (function, mut counts) = (trace(&stand_ins()?, f)?, Vec::new());
            count_loops(&function.graph(), 0, &mut counts);
            Ok([function.run(&inputs)?.named_leaves(), vec![("loops".to_owned(), vector(counts)?)]]
                .concat())
        }
        Some(mode) => Err(Failure::Unsupported(format!("there is no mode {mode:?}"))),
    }
}
