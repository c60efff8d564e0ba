//! Spanning trees where a determinant fails, and CoNLL-U's numbering.

use dioid_struct::DType::{F32, F64};
use dioid_struct::{DependencyTree, Distribution, Key, Result, SpanningTree, Tensor};
use testkit::{Rng, assert_close, assert_error, each_level, tensor, values};

use super::case::{Case, Kind, integers};
use super::check::{Naming, check_inputs};
use super::forest::INF;

const KINDS: [Kind; 2] = [
    Kind::Heads { multi_root: false, may_cross: true },
    Kind::Heads { multi_root: true, may_cross: true },
];

/// Scores in which each word prefers, by `margin`, its head in these cycles and chains.
fn favouring(rng: &mut Rng, kind: Kind, heads: &[usize], margin: f64) -> Case {
    let mut case = Case::new(rng, kind, [1, heads.len(), 1]);
    heads
        .iter()
        .enumerate()
        .for_each(|(word, head)| case.scores[0][head * heads.len() + word] += margin);
    case
}

#[test]
fn strong_cycles_cancel_nothing() {
    let mut rng = Rng::new(1);
    for kind in KINDS {
        for margin in [40.0, 260.0, 280.0, 560.0, 700.0, 1000.0, 1e5] {
            for heads in [[1, 0, 3, 2, 0], [1, 2, 0, 3, 4], [4, 0, 1, 2, 3]] {
                let case = favouring(&mut rng, kind, &heads, margin);
                let (model, (log_z, uses)) = (case.in_f64(), case.listing(0).expect(&case.scores));
                assert_close(&model.log_partition().unwrap(), &[log_z], 1e-14);
                assert_close(&model.marginals().unwrap(), &uses[0], 1e-10);
                let log_probs =
                    case.structures(0).into_iter().map(|y| y.score(&case.scores) - log_z);
                assert_close(
                    &model.entropy().unwrap(),
                    &[log_probs.map(|own| -own * own.exp()).sum()],
                    1e-9,
                );
            }
        }
    }
}

#[test]
fn small_marginals_keep_their_digits() {
    for kind in KINDS {
        // Word 0 much prefers word 1, which can only depend on word 0.
        let mut case = favouring(&mut Rng::new(2), kind, &[1, 0, 2, 2], 100.0);
        case.scores[0][1] += 100.0;
        let want = case.listing(0).expect(&case.scores).1.remove(0);
        assert!(want.iter().any(|&p| p < 1e-60));
        let got = values(&case.in_f64().marginals().unwrap());
        assert!(
            got.iter().zip(&want).all(|(got, want)| (got / want - 1.0).abs() < 1e-11),
            "{got:?}"
        );
    }
}

#[test]
fn a_mask_that_forces_the_root_swallows_nothing() {
    for (mask, spread) in [(-1e9, 1.0), (-1e30, 1.0), (-1e30, 400.0), (f64::MIN, 400.0)] {
        let mut case = Case::new(&mut Rng::new(3), KINDS[0], [1, 5, 1]).set(|score| score * spread);
        (1..5).for_each(|head| case.scores[0][head * 5] = -INF);
        let masked = case.clone().set(|score| score.max(mask));
        let (log_z, uses) = case.listing(0).expect(&case.scores);
        assert_close(&masked.in_f64().log_partition().unwrap(), &[log_z], 1e-12);
        assert_close(&masked.in_f64().marginals().unwrap(), &uses[0], 1e-10);
    }
}

#[test]
fn sparse_graphs_of_any_spread() {
    let mut rng = Rng::new(4);
    for (kind, round) in KINDS.into_iter().flat_map(|kind| (0..12).map(move |round| (kind, round)))
    {
        let spread = [1.0, 64.0, 256.0][round % 3];
        let case = Case::new(&mut rng, kind, [2, 12, 1]);
        let case = case.set(|score| if rng.below(3) > 0 { -INF } else { score * spread });
        check_inputs(&case, &case.tensors(F64), Case::recurrence, 1e-4);
    }
}

#[test]
fn a_long_row_has_the_determinant_of_its_laplacian() -> Result<()> {
    let (n, mut rng) = (150, Rng::new(5));
    let arcs = rng.normal(&[1, n, n], 1.0, F64);
    let weights = values(&arcs.exp()?);
    // Koo, Globerson, Carreras and Collins put the root's weights in the first row.
    let entry = |head: usize, word: usize| match head {
        0 => weights[word * n + word],
        _ if head == word => {
            (0..n).filter(|&other| other != word).map(|other| weights[other * n + word]).sum()
        }
        _ => -weights[head * n + word],
    };
    let mut rows =
        Vec::from_iter((0..n).map(|head| Vec::from_iter((0..n).map(|word| entry(head, word)))));
    let mut log_z = 0.0;
    while let Some(last) = rows.pop() {
        let k = rows.len();
        log_z += last[k].ln();
        for row in &mut rows {
            let factor = row[k] / last[k];
            row.iter_mut().zip(&last).for_each(|(own, last)| *own -= factor * last);
        }
    }
    each_level(|| {
        let trees = SpanningTree::new(&arcs).unwrap();
        assert_close(&trees.log_partition().unwrap(), &[log_z], 1e-12);
        let marginals = trees.marginals().unwrap();
        assert_close(&marginals.diagonal(0, 1, 2).unwrap().sum_all().unwrap(), &[1.0], 1e-12);
    });
    Ok(())
}

#[test]
fn a_wide_margin_recovers_any_tree() -> Result<()> {
    let mut rng = Rng::new(6);
    for (kind, n) in KINDS.into_iter().flat_map(|kind| [2, 31, 90].map(|n| (kind, n))) {
        let flat = Case::new(&mut rng, kind, [1, n, 1]);
        let gold = flat.in_f64().sample(&Key::new(1), 1)?.squeeze(1)?;
        let heads = Vec::from_iter(values(&gold).into_iter().map(|head| head as usize));
        for margin in [50.0, 800.0, 1e6] {
            let case = favouring(&mut rng, kind, &heads, margin);
            let (_naming, trees) = (Naming(&case), case.spanning(&case.tensors(F32))?);
            assert_close(&trees.best()?.indices, &values(&gold), 0.0);
            assert_close(&trees.sample(&Key::new(2), 1)?, &values(&gold), 0.0);
            assert_close(&trees.log_prob(&gold)?, &[0.0], 1e-6);
            assert_close(&trees.marginals()?, &values(&trees.indicator(&gold)?), 1e-6);
        }
    }
    Ok(())
}

#[test]
fn heads_go_to_and_from_conllu() -> Result<()> {
    let (arcs, lengths) = (Tensor::zeros([3, 4, 4], F32)?, integers([4, 2, 0], &[3]));
    let (conllu, own) =
        ([2, 0, 4, 2, 0, 1, 77, 4, 9, 0, -100, 1], [1, 1, 3, 1, 0, 0, -1, -1, -1, -1, -1, -1]);
    let trees = DependencyTree::new(&arcs)?.lengths(&lengths)?;
    let heads =
        trees.heads_from_conllu(&integers(conllu, &[3, 4]).to_dtype(dioid_struct::DType::I32)?)?;
    assert_eq!(heads.to_vec::<i64>()?, own);
    let trees = SpanningTree::new(&arcs)?.lengths(&lengths)?;
    let back = trees.heads_to_conllu(&Tensor::stack(&[&heads, &heads.zeros_like().sub(1)?], 1)?)?;
    assert_eq!(back.index(1, 0)?.to_vec::<i64>()?[..8], [2, 0, 4, 2, 0, 1, -1, -1]);
    assert_close(&trees.heads_from_conllu(&back)?.index(1, 1)?, &[-1.0; 12], 0.0);

    let with = |at: usize, head| {
        let mut heads = conllu;
        heads[at] = head;
        integers(heads, &[3, 4])
    };
    assert_error(
        trees.heads_from_conllu(&with(5, 3)),
        &["heads_from_conllu", "heads[1, 1] is 3", "length, 2"],
    );
    assert_error(trees.heads_from_conllu(&with(2, 3)), &["heads[0, 2] is 3", "another word"]);
    assert_error(
        trees.heads_to_conllu(&with(0, 2).unsqueeze(1)?),
        &["heads_to_conllu", "heads[0, 0, 2] is 4"],
    );
    assert_error(trees.heads_from_conllu(&tensor(&[0.0; 12], &[3, 4], F32)), &["heads", "f32"]);
    assert_error(trees.heads_from_conllu(&integers([0; 4], &[4])), &["heads", "[4]", "[3, 4]"]);
    assert_error(trees.log_prob(&trees.heads_from_conllu(&with(3, 3))?), &["heads[0, 2]", "cycle"]);
    Ok(())
}
