//! Large scores that every structure shares, and results that rounding must not take out of range.

use dioid_struct::DType::{BF16, F32, F64, I64};
use dioid_struct::{Ctc, DType, Distribution, Key, Result, Schedule, Tensor, vjp};
use testkit::{Rng, assert_close, bits, each_level, tensor, values};

use super::case::{CHAINS, Case, Kind};
use super::check::Naming;
use super::forest::{INF, Part, Scores, add, mapped};
use crate::assert_all_close;

/// The bound that the manual gives for f32.
const USUAL: f64 = 2e-4;

/// The kinds that have [positions](position). A warping path may stay at an item, and an affine gap has no score of
/// its own for one.
fn kinds() -> Vec<Kind> {
    let has_positions = |kind: &Kind| !matches!(kind, Kind::Warping { .. } | Kind::Affine { .. });
    super::case::kinds().into_iter().filter(has_positions).collect()
}

/// Each of those, and the chains under a schedule too.
fn cases(rng: &mut Rng, size: [usize; 3]) -> Vec<Case> {
    let scheduled = CHAINS.map(|kind| (kind, Schedule::every(2).unwrap()));
    let all = kinds().into_iter().map(|kind| (kind, Schedule::DIRECT)).chain(scheduled);
    all.map(|(kind, schedule)| Case { schedule, ..Case::new(rng, kind, size) }).collect()
}

/// All that depends on the distribution alone: results, their gradients, and structures.
fn probabilities(case: &Case, dtype: DType) -> Vec<Tensor> {
    let inputs = case.tracked(dtype);
    let model = case.model(&inputs).unwrap();
    let best = model.best().unwrap().indices;
    let (mut results, mut all) = (vec![model.entropy(), model.log_prob(&best)], vec![]);
    if CHAINS.contains(&case.kind) {
        let (p, flat) = (case.chain(&inputs).unwrap(), case.clone().set(|_| 0.0));
        let q = flat.chain(&flat.tensors(dtype)).unwrap();
        results.extend([p.kl(&q), p.cross_entropy(&q)]);
        all.extend([p.edge_marginals().unwrap(), p.topk(3).unwrap().indices]);
    }
    for result in results {
        let result = result.unwrap();
        let ones = tensor(&vec![1.0; result.len()], result.shape(), dtype);
        all.extend(vjp(&result, &ones, &inputs).unwrap().into_iter().chain([result]));
    }
    all.extend([model.marginals().unwrap(), best, model.sample(&Key::new(3), 2).unwrap()]);
    all
}

/// The parts that stand for a row's position `t`, of which each structure uses one.
fn position(case: &Case, row: usize, t: usize) -> Vec<Part> {
    let ([_, n, c], len) = (case.size, case.lengths[row]);
    let labelled = |first, last| (0..c).map(move |label| case.main(row, &[first, last, label]));
    match case.kind {
        Kind::Edges => {
            (0..c * c).filter_map(|at| case.transition(row, t, at / c, at % c)).collect()
        }
        Kind::Heads { .. } => (0..len).map(|head| case.main(row, &[head, t])).collect(),
        Kind::Spans => labelled(t, t).collect(),
        Kind::Segments { widths } => (0..=t)
            .flat_map(|first| (t..len.min(first + widths)).map(move |last| (first, last)))
            .flat_map(|(first, last)| labelled(first, last))
            .collect(),
        Kind::Alignment { .. } => {
            (0..c).map(|j| case.main(row, &[t, j])).chain([(1, row * n + t)]).collect()
        }
        Kind::Monotonic => (0..n).map(|token| case.main(row, &[token, t])).collect(),
        Kind::Transducer => (0..=c).map(|symbol| case.blank(row, t, symbol)).collect(),
        _ => (0..c).map(|label| case.main(row, &[t, label])).collect(),
    }
}

/// The case with `f` of each finite score at some positions, and how many of those each row has.
fn at_positions(case: &Case, positions: &[usize], f: impl Fn(f64) -> f64) -> (Case, Vec<f64>) {
    let (mut changed, mut counts) = (case.clone(), vec![0.0; case.size[0]]);
    for (row, count) in counts.iter_mut().enumerate() {
        for &t in positions.iter().filter(|&&t| t < case.lengths[row]) {
            *count += 1.0;
            for (input, at) in position(case, row, t) {
                let score = &mut changed.scores[input][at];
                *score = if score.is_finite() { f(*score) } else { *score };
            }
        }
    }
    (changed, counts)
}

#[test]
fn a_masked_position_changes_the_totals_and_nothing_else() {
    let mut rng = Rng::new(1);
    let masks = [-2e3, -1e4, -1e9, -1e30, 1e30, f32::MIN.into()].map(|mask| (mask, F32));
    let masks = [&masks[..], &[(-1e9, BF16), (-1e30, F64), (f64::MIN, F64)]].concat();
    for case in cases(&mut rng, [3, 10, 5]) {
        let case = case.set(|score| if rng.below(16) == 0 { -INF } else { score });
        let _naming = Naming(&case);
        for &(mask, dtype) in &masks {
            // The smaller masks are added, and leave the scores whole. The others replace them.
            let kept = |score: f64| if mask.abs() < 1e5 { score } else { 0.0 };
            let (plain, counts) = at_positions(&case, &[1, 9], kept);
            let (masked, _) = at_positions(&case, &[1, 9], |score| kept(score) + mask);
            assert_all_close(&probabilities(&masked, dtype), &probabilities(&plain, dtype), 1e-5);
            let [plain, masked] = [plain, masked].map(|case| {
                let model = case.model(&case.tensors(dtype)).unwrap();
                [model.log_partition().unwrap(), model.best().unwrap().score]
            });
            for (got, plain) in masked.iter().zip(plain) {
                let moved = values(&plain).into_iter().zip(&counts);
                let want: Vec<_> = moved.map(|(total, count)| total + count * mask).collect();
                let want = values(&tensor(&want, &[3], dtype));
                assert_close(got, &want, if dtype == BF16 { 1e-2 } else { 1e-6 });
            }
        }
    }
}

#[test]
fn an_offset_beside_a_mask_of_the_other_sign_changes_no_probability() {
    let mut rng = Rng::new(9);
    for case in cases(&mut rng, [2, 6, 4]).into_iter().filter(|case| CHAINS.contains(&case.kind)) {
        let _naming = Naming(&case);
        let with = |offset: f64| {
            let mut changed = at_positions(&case, &[2], |_| offset).0;
            let (input, at) = position(&case, 0, 2)[1];
            changed.scores[input][at] = -1e30;
            changed
        };
        for dtype in [F32, F64] {
            let (got, want) = (with(1e20), with(0.0));
            assert_all_close(&probabilities(&got, dtype), &probabilities(&want, dtype), 1e-5);
        }
    }
}

#[test]
fn a_symbol_outside_the_target_does_not_keep_a_frame_from_being_masked() -> Result<()> {
    let integers = |values: &[f64]| tensor(values, &[values.len()], I64);
    let (target, frames, symbols) =
        (integers(&[1.0, 2.0, 1.0]), integers(&[7.0]), integers(&[3.0]));
    let scores = values(&Rng::new(10).normal(&[7, 1, 4], 1.0, F32));
    for dtype in [F32, F64] {
        // Frame 3 has `mask` for all but symbol 3.
        let [plain, masked] = [0.0, -1e30].map(|mask| -> Result<_> {
            let mut scores = scores.clone();
            scores[12..15].fill(mask);
            let ctc = Ctc::new(&tensor(&scores, &[7, 1, 4], dtype), &target, &frames, &symbols)?;
            let best = ctc.best()?.indices;
            let all = [ctc.marginals()?, ctc.entropy()?, ctc.log_prob(&best)?, best];
            Ok((all, ctc.log_partition()?))
        });
        let ((want, _), (got, log_z)) = (plain?, masked?);
        assert_all_close(&got, &want, 1e-5);
        assert_close(&log_z, &[-1e30], 1e-6);
    }
    Ok(())
}

/// The case with every part that involves a position from `first` on replaced by `mask`.
fn padded_by(case: &Case, first: usize, mask: f64) -> Case {
    let (mut padded, [_, n, c]) = (case.clone(), case.size);
    for (input, scores) in padded.scores.iter_mut().enumerate() {
        for (at, score) in scores.iter_mut().enumerate() {
            let last = match (case.kind, input) {
                (Kind::Segments { widths }, 0) => at / c / widths + at / c % widths,
                (Kind::Grammar { .. }, 0) => at / c,
                (Kind::Spans, _) => at / c % n,
                (Kind::Heads { .. }, _) => (at / n).max(at % n),
                (Kind::Alignment { .. }, 0) => (at / c).max(at % c),
                (Kind::Alignment { .. }, _) => at,
                _ => 0,
            };
            *score = if last >= first { mask } else { *score };
        }
    }
    padded
}

#[test]
fn the_size_of_a_mask_that_stands_for_padding_does_not_matter() {
    let mut rng = Rng::new(8);
    let is_sequence = |kind: &Kind| {
        CHAINS.contains(kind)
            || matches!(kind, Kind::Ctc { .. } | Kind::Monotonic | Kind::Transducer)
    };
    for kind in kinds().into_iter().filter(|kind| !is_sequence(kind)) {
        let case = Case::new(&mut rng, kind, [1, 9, 8]);
        let (_naming, small) = (Naming(&case), padded_by(&case, 5, -1e6));
        let (want, model) = (probabilities(&small, F64), small.in_f64());
        // How many masks the likely structures use, and how many more some other one does.
        let other = case.in_f64().best().unwrap().indices;
        let counts = [model.log_partition(), model.log_prob(&other)]
            .map(|total| (values(&total.unwrap())[0] / -1e6).round());
        for (mask, dtype) in [(-1e9, F32), (-1e18, F32), (f32::MIN.into(), F32), (-1e30, F64)] {
            let masked = padded_by(&case, 5, mask);
            for (got, want) in probabilities(&masked, dtype).iter().zip(&want).rev().skip(1) {
                assert_close(got, &values(want), USUAL);
            }
            let model = masked.model(&masked.tensors(dtype)).unwrap();
            let totals = [model.log_partition(), model.log_prob(&other)];
            for (got, count) in totals.into_iter().zip(counts).filter(|(_, count)| *count > 0.0) {
                assert_close(&got.unwrap(), &values(&tensor(&[count * mask], &[1], dtype)), 1e-6);
            }
        }
    }
}

/// Offsets of up to `size` that add the same to each of a row's structures, and differ within a step.
fn potentials(rng: &mut Rng, case: &Case, size: f64) -> Scores {
    let [rows, n, c] = case.size;
    let mut draw =
        |count| (0..count).map(|_| (size * (2.0 * rng.fraction() - 1.0)).round()).collect();
    let (of_label, of_position): (Vec<f64>, Vec<f64>) = (draw(c), draw(n));
    let mut offsets = mapped(&case.scores, |_| 0.0);
    for row in 0..rows {
        for t in (usize::from(case.kind == Kind::Edges)..case.lengths[row]).step_by(2) {
            position(case, row, t)
                .into_iter()
                .for_each(|(input, at)| offsets[input][at] += of_position[t]);
        }
    }
    let by_label = |line: &mut [f64], sign: f64| {
        line.iter_mut().enumerate().for_each(|(at, offset)| *offset += sign * of_label[at % c]);
    };
    match case.kind {
        // A label costs on the way in what it gains on the way out.
        Kind::Edges => {
            by_label(&mut offsets[1], -1.0);
            offsets[1]
                .iter_mut()
                .enumerate()
                .for_each(|(at, offset)| *offset += of_label[at / c % c]);
            by_label(&mut offsets[2], -1.0);
            by_label(&mut offsets[3], 1.0);
        }
        // It costs on the way in what its own score gains.
        Kind::Chain | Kind::Segments { .. } | Kind::Banded { .. } => {
            by_label(&mut offsets[0], 1.0);
            by_label(&mut offsets[2], -1.0);
            for (from, to) in (0..c * c).map(|at| (at / c, at % c)) {
                case.transition(0, 1, from, to)
                    .into_iter()
                    .for_each(|(_, at)| offsets[1][at] = -of_label[to]);
            }
        }
        Kind::Alignment { .. } => {
            [0, 2].into_iter().for_each(|input| by_label(&mut offsets[input], 1.0))
        }
        Kind::Spans => offsets[0].iter_mut().for_each(|offset| *offset += of_label[0]),
        _ => {}
    }
    offsets
}

/// Asserts that `offsets` change no probability of a case in f32, beyond rounding its scores.
fn assert_shared(case: &Case, offsets: &Scores) {
    let (_naming, mut moved) = (Naming(case), case.clone());
    add(&mut moved.scores, 1.0, offsets);
    let mut plain = moved.rounded(F32);
    add(&mut plain.scores, -1.0, offsets);
    // The last result holds samples, which a rounding may change.
    let want = probabilities(&plain, F64);
    each_level(|| {
        for (got, want) in probabilities(&moved, F32).iter().zip(&want).rev().skip(1) {
            assert_close(got, &values(want), USUAL);
        }
    });
}

#[test]
fn offsets_that_every_structure_shares_change_no_probability() {
    let mut rng = Rng::new(2);
    for size in [100.0, 3e3, 1e5, 3e7] {
        for case in cases(&mut rng, [3, 12, 5]) {
            assert_shared(&case, &potentials(&mut rng, &case, size));
        }
    }
}

#[test]
fn so_does_a_cost_that_rival_paths_pay_at_different_steps() {
    let mut rng = Rng::new(3);
    for (cost, spread) in [(1e3, 1), (1e8, 1), (2e4, 100)] {
        for kind in [Kind::Chain, Kind::Edges, Kind::Banded { lu: 2, ld: 3 }] {
            // Odd and even tags never meet. The odd pay in the first half, and the even in the second.
            let mut case = Case::new(&mut rng, kind, [1, 2 * spread + 3, 4]);
            let mut offsets = mapped(&case.scores, |_| 0.0);
            for (t, from, to) in (16..case.size[1] * 16).map(|at| (at / 16, at / 4 % 4, at % 4)) {
                let Some(part) = case.transition(0, t, from, to) else { continue };
                if from % 2 != to % 2 {
                    case.scores[part.0][part.1] = -INF;
                } else if t <= 2 * spread && (t <= spread) == (to % 2 == 1) {
                    let (input, at) =
                        if kind == Kind::Edges { part } else { case.main(0, &[t, to]) };
                    offsets[input][at] = -cost / spread as f64;
                }
            }
            assert_shared(&case, &offsets);
        }
    }
}

#[test]
fn a_confident_model_keeps_its_results_in_range() {
    let mut rng = Rng::new(4);
    for case in cases(&mut rng, [2, 40, 4]) {
        let case = case.set(|score| score * 0.7 + rng.fraction() / 3.0);
        let (_naming, model) = (Naming(&case), case.in_f64());
        let gold = model.best().unwrap().indices;
        for (margin, dtype) in [(17.3, F32), (90.1, F32), (40.3, F64)] {
            let mut inputs = case.tracked(F64);
            let score = case.model(&inputs).unwrap().best().unwrap().score.sum_all().unwrap();
            let uses = dioid_struct::grad(&score, &inputs[0]).unwrap();
            inputs[0] = (&inputs[0] + uses * margin).unwrap();
            let inputs: Vec<_> = inputs.iter().map(|x| x.to_dtype(dtype).unwrap()).collect();
            let model = case.model(&inputs).unwrap();
            assert!(values(&model.log_prob(&gold).unwrap()).iter().all(|&x| x <= 0.0));
            assert!(values(&model.entropy().unwrap()).iter().all(|&x| x >= 0.0));
            let mut marginals = values(&model.marginals().unwrap());
            if CHAINS.contains(&case.kind) {
                let chain = case.chain(&inputs).unwrap();
                marginals.extend(values(&chain.edge_marginals().unwrap()));
                assert!(values(&chain.kl(&chain).unwrap()).iter().all(|&x| x >= 0.0));
            }
            assert!(marginals.iter().all(|p| (0.0..=1.0).contains(p)));
        }
    }
}

#[test]
fn a_long_confident_row_has_a_loss_near_zero() {
    for kind in [Kind::Chain, Kind::Edges, Kind::Banded { lu: 2, ld: 3 }] {
        let mut case = Case::new(&mut Rng::new(5), kind, [1, 1500, 3]).set(|score| score * 0.37);
        for t in 1..1500 {
            let part = case.transition(0, t, (t - 1) % 3, t % 3).unwrap();
            let (input, at) = if kind == Kind::Edges { part } else { case.main(0, &[t, t % 3]) };
            case.scores[input][at] = 57.7;
        }
        let [narrow, wide] = [F32, F64].map(|dtype| {
            let model = case.rounded(F32).model(&case.rounded(F32).tensors(dtype)).unwrap();
            model.log_prob(&model.best().unwrap().indices).unwrap()
        });
        assert_close(&narrow, &values(&wide), USUAL);
    }
}

/// Sums of such different sizes round in f64 too, and the rounding then breaks the ties.
#[test]
fn ties_among_tiny_scores_break_alike() {
    let mut rng = Rng::new(7);
    for size in [[1, 400, 3], [16, 200, 3]] {
        let mut case = Case::new(&mut rng, Kind::Chain, size).set(|_| rng.below(3) as f64 * 1e-7);
        case.scores[0].iter_mut().for_each(|emission| *emission -= 3.7);
        let chain = case.chain(&case.tensors(F32)).unwrap();
        assert_eq!(bits(&chain.best().unwrap().indices), bits(&chain.topk(1).unwrap().indices));
    }
}

/// Tenths round in every sum, and so few values make many paths tie or nearly tie.
#[test]
fn best_paths_are_the_same_on_every_route() {
    let mut rng = Rng::new(6);
    for size in [[17, 60, 3], [20, 40, 17], [2, 1500, 5], [3, 30, 70]] {
        for (kind, values) in
            [(Kind::Chain, 4), (Kind::Chain, 40), (Kind::Chain, 4000), (Kind::Edges, 40)]
        {
            let mut case = Case::new(&mut rng, kind, size).set(|_| rng.below(values) as f64 / 10.0);
            if values == 40 {
                // An outlier step, and costs that the later steps do not pay back.
                case = at_positions(&case, &[2], |score| score - 1e5).0;
                case = at_positions(&case, &[5, 11], |score| score - 700.0).0;
            }
            let _naming = Naming(&case);
            for dtype in [F32, F64] {
                let chain = case.chain(&case.tensors(dtype)).unwrap();
                let top = chain.topk(1).unwrap();
                let scheduled = chain.clone().schedule(Schedule::every(7).unwrap());
                each_level(|| {
                    for best in [chain.best().unwrap(), scheduled.best().unwrap()] {
                        assert_eq!(
                            bits(&best.indices),
                            bits(&top.indices),
                            "{values} values in {dtype}"
                        );
                        assert_close(&best.score, &testkit::values(&top.score), 1e-12);
                    }
                });
            }
        }
    }
}
