//! Rows that are cut into pieces, and the searches of long ones.

use dioid_struct::DType::{F32, F64};
use dioid_struct::{Distribution, Result, Schedule, grad};
use testkit::{Rng, bits, each_level, values, with_threads};

use super::case::{Case, Kind, kinds};
use super::check::{Naming, check, everything};
use super::divergences::rival;
use super::forest::INF;
use crate::assert_all_close;

fn schedules() -> Vec<Schedule> {
    let every = [1, 3, 1000].map(Schedule::every);
    every.into_iter().chain([1, 6000, 1 << 40].map(Schedule::budget)).map(Result::unwrap).collect()
}

#[test]
fn a_schedule_changes_no_quantity() {
    let mut rng = Rng::new(5);
    for kind in [Kind::Chain, Kind::Edges, Kind::Banded { lu: 2, ld: 1 }] {
        for (index, schedule) in schedules().into_iter().enumerate() {
            let size = [[4, 23, 5], [35, 7, 3], [2, 40, 17]][index % 3];
            let spread = [1.0, 16.0][index % 2];
            let direct = Case::new(&mut rng, kind, size)
                .set(|score| if rng.below(12) == 0 { -INF } else { score * spread });
            let case = Case { schedule, ..direct.clone() };
            check(&case, &[[F32, F64][index % 2]]);

            let x = [direct.tracked(F64), rival(&direct, &mut rng, 0.0).tracked(F64)].concat();
            let [got, want] = [&case, &direct].map(|case| {
                let (result, chain) =
                    (case.divergences(&x).unwrap(), case.chain(&x[..x.len() / 2]).unwrap());
                let others = [chain.edge_marginals(), chain.sample(&dioid_struct::Key::new(0), 3)]
                    .map(Result::unwrap);
                [&grad(&result.sum_all().unwrap(), &x).unwrap()[..], &[result], &others].concat()
            });
            assert_all_close(&got, &want, 1e-9);
        }
    }
}

#[test]
fn under_a_budget_the_number_of_threads_changes_no_bit() {
    let case = Case::new(&mut Rng::new(6), Kind::Chain, [40, 200, 20]);
    let case = Case { schedule: Schedule::budget(800_000).unwrap(), ..case };
    let [one, three] = [1, 3].map(|threads| with_threads(threads, || everything(&case, F32)));
    assert!(one.iter().map(bits).eq(three.iter().map(bits)));
}

#[test]
fn ctc_and_lattices_follow_a_schedule() {
    let mut rng = Rng::new(7);
    let lattices = kinds().into_iter().filter(|kind| kind.is_lattice());
    for kind in lattices.chain([
        Kind::Alignment { band: 1 },
        Kind::Alignment { band: 4 },
        Kind::Ctc { blank: 1 },
    ]) {
        for (index, schedule) in schedules().into_iter().enumerate().take(5) {
            let size = [[4, 12, 12], [3, 7, 9], [2, 20, 18]][index % 3];
            let case = Case::new(&mut rng, kind, size)
                .set(|score| if rng.below(40) == 0 { -INF } else { score });
            check(&Case { schedule, ..case }, &[[F32, F64][index % 2]]);
        }
    }
}

/// `topk` keeps the engine's whole chart, and the other tests vouch for it.
fn assert_best_is_first_of_top(case: &Case) {
    let (_naming, inputs) = (Naming(case), case.tensors(F32));
    let top = case.model(&inputs).unwrap().topk(1).unwrap();
    let agrees = |schedule| {
        let best = Case { schedule, ..case.clone() }.model(&inputs).unwrap().best().unwrap();
        assert_eq!(bits(&best.score), bits(&top.score), "{:?}", values(&best.score));
        assert!(bits(&best.indices) == bits(&top.indices), "under {schedule:?}");
    };
    each_level(|| agrees(Schedule::DIRECT));
    with_threads(3, || [Schedule::DIRECT, Schedule::budget(1).unwrap()].map(agrees));
}

#[test]
fn forced_alignment_by_parts_finds_the_engines_path() {
    let mut rng = Rng::new(8);
    for (frames, symbols, targets) in
        [(129, 3, [128, 90]), (700, 5, [340, 0]), (2100, 40, [1200, 9]), (513, 9, [450, 33])]
    {
        let mut case = Case::new(&mut rng, Kind::Ctc { blank: 0 }, [2, 2, symbols]);
        (case.size[1], case.lengths) = (frames, vec![frames, frames - 65]);
        case.seconds =
            targets.map(|len| (0..len).map(|_| 1 + rng.below(symbols - 1)).collect()).to_vec();
        case.scores = vec![(0..frames * 2 * symbols).map(|_| 4.0 * rng.fraction() - 2.0).collect()];
        let mut all = [case.clone(), case.clone(), case.clone(), case];
        all[1].scores[0].iter_mut().for_each(|score| *score = (*score / 2.0).round());
        all[2].scores[0]
            .iter_mut()
            .for_each(|score| *score = if rng.below(200) == 0 { -INF } else { *score });
        all[3].scores[0][frames / 2 * 2 * symbols] = f64::NAN;
        all.iter().for_each(assert_best_is_first_of_top);
    }
}

#[test]
fn an_alignment_by_tiles_finds_the_engines_path() {
    let mut rng = Rng::new(9);
    for (lens, band) in [([513, 770], usize::MAX), ([1100, 900], 520)] {
        let mut case = Case::new(&mut rng, Kind::Alignment { band }, [1, 1, 1]);
        (case.size, case.lengths, case.seconds) =
            ([1, lens[0], lens[1]], vec![lens[0]], vec![vec![0; lens[1]]]);
        let mut draw = |len: usize| (0..len).map(|_| 4.0 * rng.fraction() - 2.5).collect();
        case.scores = vec![draw(lens[0] * lens[1]), draw(lens[0]), draw(lens[1])];
        let mut all = [case.clone(), case.clone(), case];
        all[1]
            .scores
            .iter_mut()
            .flatten()
            .for_each(|score| *score = if *score < -2.45 { -INF } else { score.round() });
        all[2].scores[0][300 * lens[1] + 300] = f64::NAN;
        all.iter().for_each(assert_best_is_first_of_top);
    }
}
