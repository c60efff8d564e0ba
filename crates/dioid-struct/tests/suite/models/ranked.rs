//! The k best structures.

use std::collections::{HashMap, HashSet};

use dioid_struct::DType::F32;
use dioid_struct::Result;
use testkit::{Rng, assert_close, assert_error, bits, each_level, values};

use super::case::{CHAINS, Case, Kind, kinds};
use super::check::assert_uses;
use super::enumerated::for_small_cases;
use super::forest::{INF, mapped};

#[test]
fn the_k_best_are_the_sorted_structures() {
    for_small_cases(12, |case, rng| {
        if !case.kind.has_topk() {
            assert_error(case.in_f64().topk(2), &["topk", "k is 2", "only `best`"]);
            return;
        }
        let case = if rng.below(2) == 0 { case.clone().set(f64::round) } else { case.clone() };
        let (k, len) = ([1, 2, 7, 300][rng.below(4)], case.index_shape().iter().product::<usize>());
        let sorted = |row| {
            let mut all = case.structures(row);
            all.retain(|y| y.score(&case.scores) > -INF);
            all.sort_by(|a, b| b.score(&case.scores).partial_cmp(&a.score(&case.scores)).unwrap());
            all
        };
        let rows: Vec<_> = (0..case.size[0]).map(sorted).collect();
        each_level(|| {
            let (inputs, mut uses) = (case.tracked(F32), mapped(&case.scores, |_| 0.0));
            let top = case.model(&inputs).unwrap().topk(k).unwrap();
            assert_eq!(top.indices.shape(), [&[case.size[0], k], &case.index_shape()[..]].concat());
            let (indices, scores) = (top.indices.to_vec::<i64>().unwrap(), values(&top.score));
            for (row, all) in rows.iter().enumerate() {
                let mut unseen: HashMap<_, _> = all.iter().map(|y| (&y.indices[..], y)).collect();
                for rank in 0..k {
                    let (found, score) =
                        (&indices[(row * k + rank) * len..][..len], scores[row * k + rank]);
                    let Some(due) = all.get(rank) else {
                        assert!(score == -INF && found.iter().all(|&index| index == -1));
                        continue;
                    };
                    // Only chains say which of two structures that tie comes first.
                    let y = unseen.remove(found).expect("each is a structure, once");
                    assert!(y.indices == due.indices || !CHAINS.contains(&case.kind));
                    assert_eq!([score, y.score(&case.scores)], [due.score(&case.scores); 2]);
                    y.parts.iter().for_each(|&(input, at)| uses[input][at] += 1.0);
                }
            }
            assert_uses(&case, &top.score, &inputs, &uses);
        });
    });
}

#[test]
fn the_k_best_of_a_large_row_are_distinct_and_in_order() -> Result<()> {
    let others =
        kinds().into_iter().filter(|&kind| kind.has_topk() && kind != Kind::Alignment { band: 0 });
    for (kind, size) in others.map(|kind| (kind, [1, 18, 17])).chain([(Kind::Chain, [1, 1500, 19])])
    {
        let model = Case::new(&mut Rng::new(2), kind, size).in_f64();
        let top = model.topk(40)?;
        let Some(count) = values(&top.score).iter().rposition(|score| score.is_finite()) else {
            continue;
        };
        assert_eq!(bits(&top.indices.index(1, 0)?), bits(&model.best()?.indices), "{kind:?}");
        assert_close(
            &(model.log_prob(&top.indices)? + model.log_partition()?)?,
            &values(&top.score),
            1e-12,
        );
        assert!(values(&top.score).is_sorted_by(|a, b| a >= b));
        let indices = bits(&top.indices);
        assert_eq!(
            indices.chunks(indices.len() / 40).take(count + 1).collect::<HashSet<_>>().len(),
            count + 1
        );
    }
    Ok(())
}
