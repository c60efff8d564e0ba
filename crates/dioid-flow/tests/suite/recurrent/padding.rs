//! Steps that are not live pass no gradient.

use dioid_checkpoint::checkpoint;
use dioid_flow::DType::{F64, I8, I16, I32, I64, U8, U16};
use dioid_flow::{Axis, Recurrent, Result, Tensor, Tree, grad, map, scan, vjp};
use dioid_graph::trace;
use dioid_semiring::{Semiring, matmul};
use dioid_struct::{Distribution, LinearChain};
use dioid_tensor::Op;
use dioid_tensor::op::{BackwardContext, ForwardContext, ShapeContext};
use testkit::{Rng, assert_close, assert_error, check_gradients, property, tensor, values};

const PADDINGS: [f64; 4] = [0.0, f64::NAN, f64::INFINITY, -1.0];

/// From the input, the state and two shared tensors, to the new state.
type StepFn = fn(&Tensor, &Tensor, &[Tensor]) -> Result<Tensor>;

/// Its derivative is infinite at an input of zeros, and it is NaN at a negative one.
fn normalised(x: &Tensor, h: &Tensor, shared: &[Tensor]) -> Result<Tensor> {
    let projected = x.sqrt()?.matmul(&shared[0])?;
    let size = projected.square()?.sum(Axis::keepdim(-1))?.sqrt()?;
    ((projected / size)? + (h * &shared[1])?)?.tanh()
}

fn attending(x: &Tensor, h: &Tensor, shared: &[Tensor]) -> Result<Tensor> {
    (x.log()?.matmul(&shared[0])? + h)?.softmax(-1)? * &shared[1]
}

/// `gain · x / ‖x‖` along the last axis, of which the loop knows nothing.
struct Normalise;

impl Op for Normalise {
    fn name(&self) -> &str {
        "normalise"
    }

    fn shapes(&self, cx: &mut ShapeContext<'_>) -> Result<()> {
        cx.output(cx.input(0)?.shape(), F64)
    }

    fn forward(&self, cx: &mut ForwardContext<'_>) -> Result<()> {
        let (x, gain) = (cx.input(0)?.values::<f64>()?, cx.input(1)?.values::<f64>()?);
        for (y, x) in cx.output::<f64>(0)?.chunks_mut(2).zip(x.chunks(2)) {
            (0..2).for_each(|at| y[at] = gain[at] * x[at] / x[0].hypot(x[1]));
        }
        Ok(())
    }

    fn backward(&self, cx: &mut BackwardContext<'_>) -> Result<()> {
        let (x, dy) = (cx.input(0)?, cx.cotangent(0)?);
        let size = x.square()?.sum(Axis::keepdim(-1))?.sqrt()?;
        let (unit, du) = ((x / &size)?, (&dy * cx.input(1))?);
        let along = (&du * &unit)?.sum(Axis::keepdim(-1))?;
        cx.set_gradient(0, ((du - &unit * along)? / size)?)?;
        cx.set_gradient(1, (dy * unit)?.sum_to([2])?)
    }
}

fn with_own_op(x: &Tensor, h: &Tensor, shared: &[Tensor]) -> Result<Tensor> {
    (Tensor::apply(Normalise, &[&x.matmul(&shared[0])?, &shared[1]])? + h)?.tanh()
}

fn in_a_checkpoint(x: &Tensor, h: &Tensor, shared: &[Tensor]) -> Result<Tensor> {
    checkpoint(&(x.clone(), h.clone()), |(x, h)| normalised(&x, &h, shared))
}

/// The first and second derivatives of `f`, which gives the terms of a loss.
fn derivatives(inputs: &[Tensor], f: impl Fn(&[Tensor]) -> Result<Vec<Tensor>>) -> Vec<Tensor> {
    // The term of `anchor` keeps a loss without live steps from being an error.
    let (inputs, anchor) = (inputs.to_vec(), Tensor::scalar(1.0f64)).tracked();
    let total = |terms: Vec<Tensor>| {
        let sum = terms.iter().try_fold(anchor.clone(), |sum, x| sum + x.sin()?.sum_all());
        grad(&sum.unwrap(), &(inputs.clone(), anchor.clone())).unwrap().0
    };
    let first = total(f(&inputs).unwrap());
    [total(first.clone()), first].concat()
}

#[track_caller]
fn assert_same_and_finite(got: &[Tensor], want: &[Tensor]) {
    for (got, want) in got.iter().zip(want) {
        assert!(values(want).iter().all(|x| x.is_finite()));
        assert_close(got, &values(want), 1e-9);
    }
}

/// The outputs of the live steps and the last states, with each row run alone on its live steps.
/// `all` is `x`, `h0` and the shared tensors, and `live` is `[B, T]`.
fn row_by_row(
    all: &[Tensor],
    live: &Tensor,
    visits: &[usize],
    step: StepFn,
) -> Result<Vec<Tensor>> {
    let mut terms = Vec::new();
    for row in 0..live.shape()[0] {
        let (mut h, live) = (all[1].slice(0, row..row + 1)?, values(&live.index(0, row)?));
        for &time in visits.iter().filter(|&&time| live[time] != 0.0) {
            h = step(&all[0].slice(0, row..row + 1)?.index(1, time)?, &h, &all[2..])?;
            terms.push(h.clone());
        }
        terms.push(h);
    }
    Ok(terms)
}

/// The same from the loop. One shared tensor is a constant, and the other is captured.
fn batched(all: &[Tensor], options: Recurrent, reads: bool, step: StepFn) -> Result<Vec<Tensor>> {
    let options = options.zero_output_for_mask(true);
    let y = options.run_with(&all[0], all[1].clone(), &all[3], |x, h, constant| {
        if reads {
            x.to_vec::<f64>()?;
        }
        step(&x, &h, &[all[2].clone(), constant]).map(|h| (h.clone(), h))
    })?;
    Ok(vec![y.outputs, y.states])
}

/// `[x, h0, w, scale]`, where `x` is positive if `live` and is `padding` elsewhere.
fn arguments(rng: &mut Rng, live: &Tensor, padding: f64) -> Vec<Tensor> {
    let x = (rng.normal(&[live.shape(), &[2]].concat(), 1.0, F64).abs().unwrap() + 0.3).unwrap();
    let x = live.unsqueeze(-1).unwrap().select(x, padding).unwrap();
    let h0 = rng.normal(x.index(1, 0).unwrap().shape(), 1.0, F64);
    vec![x, h0, rng.normal(&[2, 2], 1.0, F64), rng.normal(&[2], 1.0, F64)]
}

#[test]
fn derivatives_are_those_of_each_row_alone() {
    property(150, (1..4usize, 1..5usize, 0..u64::MAX), |(rows, steps, seed)| {
        let mut rng = Rng::new(seed);
        let [backwards, unroll, reads] = [0; 3].map(|_| rng.below(2) == 0);
        let mut options = Recurrent::new().go_backwards(backwards).unroll(unroll);
        let mut live = Tensor::full([rows, steps], true).unwrap();
        let form = rng.below(3);
        if form != 0 {
            live = rng.integers(&[rows, steps], 0..2, I64).ne(0).unwrap();
            options = options.mask(&live);
        }
        if form != 1 {
            let lengths = rng.integers(&[rows], 0..=steps as i64, I64);
            let within = Tensor::arange(steps).unwrap().lt(lengths.unsqueeze(1)).unwrap();
            (live, options) = (live.and(within).unwrap(), options.lengths(&lengths));
        }
        let mut visits: Vec<_> = (0..steps).collect();
        if backwards {
            visits.reverse();
        }
        visits.truncate(1 + rng.below(2 * steps));
        options = options.max_steps(visits.len());

        let step = [normalised as StepFn, attending, with_own_op, in_a_checkpoint][rng.below(4)];
        let padding = PADDINGS[rng.below(4)];
        let all = arguments(&mut rng, &live, padding);
        assert_same_and_finite(
            &derivatives(&all, |all| batched(all, options.clone(), reads, step)),
            &derivatives(&all, |all| row_by_row(all, &live, &visits, step)),
        );
    });
}

#[test]
fn a_traced_loop_finds_its_live_steps_when_it_runs() {
    let like = Tensor::full([2, 3], true).unwrap();
    let traced = trace(&(arguments(&mut Rng::new(1), &like, 0.0), like), |(all, live)| {
        batched(&all, Recurrent::new().mask(&live), false, normalised)
    })
    .unwrap();
    for live in [[0., 1., 0., 0., 0., 0.], [0.; 6], [1., 1., 0., 0., 0., 1.]] {
        let live = tensor(&live, &[2, 3], F64).ne(0).unwrap();
        let all = arguments(&mut Rng::new(2), &live, f64::NAN);
        assert_same_and_finite(
            &derivatives(&all, |all| traced.run(&(all.to_vec(), live.clone()))),
            &derivatives(&all, |all| row_by_row(all, &live, &[0, 1, 2], normalised)),
        );
    }
}

#[test]
fn each_index_of_a_wide_mask_is_a_row_of_its_own() {
    property(48, (0..4usize, 0..u64::MAX), |(padding, seed)| {
        let mut rng = Rng::new(seed);
        let live = rng.integers(&[2, 4, 3], 0..2, I64).ne(0).unwrap();
        let all = arguments(&mut rng, &live, PADDINGS[padding]);
        let options = Recurrent::new().mask(&live).unroll(seed % 2 == 0);
        let step = [normalised as StepFn, attending, with_own_op][rng.below(3)];
        let lanes = |all: &[Tensor]| {
            let [x, h0] = [all[0].transpose(1, 2)?.reshape([6, 4, 2])?, all[1].reshape([6, 2])?];
            let live = live.transpose(1, 2)?.reshape([6, 4])?;
            row_by_row(&[&[x, h0], &all[2..]].concat(), &live, &[0, 1, 2, 3], step)
        };
        assert_same_and_finite(
            &derivatives(&all, |all| batched(all, options.clone(), false, step)),
            &derivatives(&all, lanes),
        );
    });
}

#[test]
fn a_row_without_steps_may_divide_by_its_length() {
    let lengths = tensor(&[2.0, 0.0], &[2], I64);
    let (x, w) = (tensor(&[1., 3., 5., 7.], &[2, 2], F64), Tensor::scalar(2.0f64).tracked());
    let (options, sizes) = (Recurrent::new().lengths(&lengths), lengths.to_dtype(F64).unwrap());
    let mean = |x: Tensor, sum: Tensor| Ok(((), (sum + (x * &w)? / &sizes)?));
    let y = options.run(&x, Tensor::zeros([2], F64).unwrap(), mean).unwrap();
    assert_close(&grad(&y.states.sum_all().unwrap(), &w).unwrap(), &[2.0], 0.0);
}

#[test]
fn an_infinite_derivative_at_a_live_step_stays() {
    let x = tensor(&[0., 4., 9., 1., 1., 1.], &[2, 3], F64).tracked();
    let options = Recurrent::new().lengths(&tensor(&[2.0, 0.0], &[2], I64));
    let step = |x: Tensor, sum: Tensor| Ok(((), (sum + x.sqrt())?));
    let y = options.run(&x, Tensor::zeros([2], F64).unwrap(), step).unwrap();
    let gradient = grad(&y.states.sum_all().unwrap(), &x).unwrap();
    assert_eq!(values(&gradient), [f64::INFINITY, 0.25, 0.0, 0.0, 0.0, 0.0]);
}

#[test]
fn a_step_that_mixes_rows_sees_the_padding_and_has_true_gradients() {
    let x = tensor(&[1., 2., 3., 10., 5., 6.], &[3, 2], F64);
    let options = Recurrent::new().lengths(&tensor(&[2.0, 1.0, 2.0], &[3], I64));
    let run = |x: &Tensor, centre: fn(&Tensor) -> Result<Tensor>| -> Result<Tensor> {
        let step = |x: Tensor, sum: Tensor| Ok(((), (sum + (&x - centre(&x))?)?));
        Ok(options.run(x, Tensor::zeros([3], F64)?, step)?.states)
    };
    assert_close(&run(&x, Tensor::mean_all).unwrap(), &[-6.0, 0.0, 2.0], 1e-12);
    // The second step's maximum is in the padding.
    assert_close(&run(&x, Tensor::max_all).unwrap(), &[-12.0, -2.0, -4.0], 1e-12);
    let shares = |x: &Tensor| x.softmax(0)?.log();
    let totals = x.logsumexp(0).unwrap();
    let [first, both] = [values(&totals)[0], values(&totals).iter().sum()];
    assert_close(&run(&x, shares).unwrap(), &[both, first, both], 1e-12);
    for centre in [Tensor::mean_all, |x: &Tensor| x.logsumexp(0)] {
        check_gradients(std::slice::from_ref(&x), |x| run(&x[0], centre)?.sin());
    }
}

#[test]
fn rows_may_be_mixed_in_any_pattern_and_behind_an_embedding() {
    let table = tensor(&[1.0, 20.0, 300.0], &[3], F64);
    let ids = tensor(&[0., 1., 1., 2., 2., 0., 0., 1.], &[4, 2], I64);
    let options = Recurrent::new().lengths(&tensor(&[2.0, 1.0, 2.0, 2.0], &[4], I64));
    let mixes: [fn(&Tensor) -> Result<Tensor>; 3] = [
        |x| x - x.mean_all(),
        |x| x - x.slice(0, 1..2),
        |x| Tensor::concat(&[x.slice(0, 2..)?, x.slice(0, ..2)?], 0),
    ];
    for mix in mixes {
        let step = |ids: Tensor, _: Tensor| Ok(((), mix(&table.take(0, &ids)?)?));
        let got = options.run(&ids, Tensor::zeros([4], F64).unwrap(), step).unwrap().states;
        let [first, mut want] = [0, 1]
            .map(|t| values(&mix(&table.take(0, &ids.index(1, t).unwrap()).unwrap()).unwrap()));
        want[1] = first[1];
        assert_close(&got, &want, 1e-12);
    }
}

#[test]
fn an_empty_row_may_have_any_context() {
    type InContext = fn(&Tensor, &Tensor, &Tensor) -> Result<Tensor>;
    let steps: [InContext; 2] = [
        |x, context, w| Tensor::concat(&[x.clone(), context.index(1, 0)?], 1)?.matmul(w),
        |x, context, w| x.matmul(&w.slice(0, ..2)?)?.unsqueeze(1)?.matmul(context)?.squeeze(1),
    ];
    let mut rng = Rng::new(1);
    let (x, w) = (rng.normal(&[3, 2, 2], 1.0, F64), rng.normal(&[4, 2], 1.0, F64).tracked());
    let (lengths, context) =
        (tensor(&[2.0, 0.0, 1.0], &[3], I64), rng.normal(&[3, 2, 2], 1.0, F64));
    for step in steps {
        let [want, got] = [1.0, f64::NAN].map(|padding| {
            let context = lengths.eq(0)?.reshape([3, 1, 1])?.select(padding, &context)?;
            let cell = |x: Tensor, h: Tensor| Ok(((), step(&(x + h)?, &context, &w)?.tanh()?));
            let y =
                Recurrent::new().lengths(&lengths).run(&x, Tensor::zeros([3, 2], F64)?, cell)?;
            grad(&y.states.sum_all()?, &w)
        });
        assert_same_and_finite(&[got.unwrap()], &[want.unwrap()]);
    }
}

#[test]
fn earlier_outputs_pass_nothing_to_the_last() -> Result<()> {
    let x = tensor(&[0.0, 1.0, 3.0], &[1, 3], F64).tracked();
    let y = Recurrent::new().run(&x, Tensor::zeros([1], F64)?, |x: Tensor, sum: Tensor| {
        let sum = (sum + x)?;
        Ok((sum.sqrt()?, sum))
    })?;
    assert_close(&grad(&y.last_output.sum_all()?, &x)?, &[0.25; 3], 1e-12);
    Ok(())
}

#[test]
fn what_a_row_does_not_use_of_a_live_step_passes_nothing() -> Result<()> {
    for (unroll, zero_output) in [(false, false), (false, true), (true, true)] {
        let options = |lengths: &[f64]| {
            let options = Recurrent::new().lengths(&tensor(lengths, &[2], I64));
            options.unroll(unroll).zero_output_for_mask(zero_output)
        };
        // The first row's last state is the root of 0, at a step where the second row's is still used.
        let x = tensor(&[4., 1., 0., 1., 1., 1., 1., 1.], &[2, 4], F64).tracked();
        let root = |x: Tensor, c: Tensor| Ok((c.clone(), (c * x)?.sqrt()?));
        let y = options(&[3.0, 4.0]).run(&x, Tensor::ones([2], F64)?, root)?.outputs;
        let loss = (y.index(0, 0)?.slice(0, ..3)?.sum_all()? + y.index(0, 1)?.sum_all())?;
        let half_root = 0.5f64.sqrt();
        let due = [0.25 + half_root / 8.0, half_root, 0.0, 0.0, 0.875, 0.75, 0.5, 0.0];
        assert_close(&grad(&loss, &x)?, &due, 1e-12);

        // The first outputs are roots of 0, and only the last ones are used.
        let x = tensor(&[0., 1., 3., 0., 4., 7.], &[2, 3], F64).tracked();
        let total = |x: Tensor, sum: Tensor| (sum + x).and_then(|sum| Ok((sum.sqrt()?, sum)));
        for all_outputs in [false, true] {
            let options = options(&[3.0, 2.0]).return_sequences(all_outputs);
            let y = options.run(&x, Tensor::zeros([2], F64)?, total)?.last_output;
            let second = if zero_output { 0.0 } else { 0.25 };
            assert_close(
                &grad(&y.sum_all()?, &x)?,
                &[0.25, 0.25, 0.25, second, second, 0.0],
                1e-12,
            );
        }
    }
    Ok(())
}

/// Steps whose operations the loop must probe for their rows. Each sees the state too.
const PROBED: [StepFn; 6] = [
    |x, h, shared| matmul(&(x + h)?, &shared[0], &Semiring::LOG)?.tanh(),
    |x, h, shared| matmul(&(x.log()? + h)?, &shared[0], &Semiring::MAX_PLUS)?.tanh(),
    |x, h, shared| (x.log()? + h)?.max(Axis::keepdim(1))? * &shared[1],
    |x, h, shared| (x.log()? + h)?.transpose(0, 1)?.softmax(0)?.transpose(0, 1)? * &shared[1],
    |x, h, shared| {
        let emissions = Tensor::stack(&[x, h], 1)?;
        h + LinearChain::new(&emissions, &shared[0])?.log_partition()?.unsqueeze(1)
    },
    |x, h, shared| {
        let twice = Tensor::stack(&[x, x], 0)?;
        Ok(scan(h.clone(), &twice, |h, x| Ok((normalised(&x, &h, shared)?, ())))?.0)
    },
];

/// An operation of two inputs that hides its rows from the loop. The first function gives its values, and
/// the second its gradients.
struct Hidden([fn(&Tensor, &Tensor) -> Result<Tensor>; 2]);

impl Op for Hidden {
    fn name(&self) -> &str {
        "hidden"
    }

    fn shapes(&self, cx: &mut ShapeContext<'_>) -> Result<()> {
        let [a, b] = cx.inputs()?.map(|x| Tensor::stand_in(x.shape(), F64));
        cx.output(self.0[0](&a?, &b?)?.shape(), F64)
    }

    fn forward(&self, cx: &mut ForwardContext<'_>) -> Result<()> {
        let [a, b] = cx.inputs()?.map(|x| Tensor::from_slice(&x.values::<f64>()?, x.shape()));
        cx.output(0)?.copy_from_slice(&values(&self.0[0](&a?, &b?)?));
        Ok(())
    }

    fn backward(&self, cx: &mut BackwardContext<'_>) -> Result<()> {
        let inputs = [cx.input(0)?, cx.input(1)?].tracked();
        let [a, b] = vjp(&self.0[1](&inputs[0], &inputs[1])?, &cx.cotangent(0)?, &inputs)?;
        cx.set_gradient(0, a)?;
        cx.set_gradient(1, b)
    }
}

/// Steps with an operation whose rows lie on no axis of their own, or that only its gradient reads.
const HIDDEN: [StepFn; 3] = [
    |x, h, shared| {
        let pool = |flat: &Tensor, gain: &Tensor| {
            flat.reshape([flat.len() / 2, 2])?.max(Axis::keepdim(1))? * gain
        };
        let flat = (x + h)?.sin()?.reshape([x.len()])?;
        Tensor::apply(Hidden([pool; 2]), &[&flat, &shared[1]])
    },
    |x, h, shared| {
        let backwards = |flipped: &Tensor, gain: &Tensor| flipped.flip(0)?.sin()? * gain;
        Tensor::apply(Hidden([backwards; 2]), &[&(x + h)?.sin()?.flip(0)?, &shared[1]])
    },
    |x, h, shared| {
        let straight_through = Hidden([|y, _| Ok(y.clone()), |y, slope| y * slope.sin()]);
        Tensor::apply(straight_through, &[&(h * &shared[1])?, &(x + h)?])
    },
];

#[test]
fn an_empty_row_may_have_any_state_under_any_operation() {
    // With two rows, the weights have the batch's size too.
    let steps = PROBED.into_iter().chain(HIDDEN);
    for (step, lengths) in
        steps.flat_map(|step| [(step, &[0.0, 2.0][..]), (step, &[3.0, 0.0, 1.0])])
    {
        let lengths = tensor(lengths, &[lengths.len()], I64);
        let live = Tensor::arange(3).unwrap().lt(lengths.unsqueeze(1)).unwrap();
        let mut all = arguments(&mut Rng::new(3), &live, f64::NAN);
        let is_empty = lengths.eq(0).unwrap().unsqueeze(1).unwrap();
        let finite = all[1].clone();
        all[1] = is_empty.select(f64::NAN, &finite).unwrap();
        let gradients = |terms: &dyn Fn(&[Tensor]) -> Result<Vec<Tensor>>| -> Result<_> {
            let all = all.tracked();
            let sums = terms(&all)?.map_leaves(|term| term.sin()?.sum_all())?;
            grad(&Tensor::stack(&sums, 0)?.sum_all()?, &all)
        };
        let got = gradients(&|all| {
            let y = batched(all, Recurrent::new().lengths(&lengths), false, step)?;
            Ok(vec![y[0].clone(), is_empty.select(&finite, &y[1])?])
        });
        let want = gradients(&|all| {
            let h0 = is_empty.select(&finite, &all[1])?;
            row_by_row(&[&[all[0].clone(), h0], &all[2..]].concat(), &live, &[0, 1, 2], step)
        });
        assert_same_and_finite(&got.unwrap(), &want.unwrap());
    }
}

#[test]
fn an_empty_row_of_a_constant_may_be_projected_and_normalised() -> Result<()> {
    let live = tensor(&[1., 1., 0., 0.], &[2, 2], F64).ne(0)?;
    for padding in [f64::NAN, 0.0] {
        let all = arguments(&mut Rng::new(4), &live, 0.0);
        let context = tensor(&[0.5, 2.0, padding, padding], &[2, 2], F64);
        let run = |all: &[Tensor], rows: usize| {
            let [x, h0, context, live] =
                [&all[0], &all[1], &context, &live].map(|x| x.slice(0, ..rows));
            let step = |x: Tensor, h: Tensor, context: Tensor| {
                normalised(&context, &(x + h)?, &all[2..]).map(|h| (h.clone(), h))
            };
            Ok(vec![Recurrent::new().mask(&live?).run_with(&x?, h0?, &context?, step)?.outputs])
        };
        assert_same_and_finite(
            &derivatives(&all, |all| run(all, 2)),
            &derivatives(&all, |all| run(all, 1)),
        );
    }
    Ok(())
}

#[test]
fn the_padding_passes_nothing_inside_checkpoints_maps_and_traced_gradients() -> Result<()> {
    let live = tensor(&[1., 0., 1., 0., 0., 0.], &[2, 3], F64).ne(0)?;
    let all = arguments(&mut Rng::new(5), &live, f64::NAN);
    let want = derivatives(&all, |all| row_by_row(all, &live, &[0, 1, 2], normalised));
    for unroll in [false, true] {
        let options = Recurrent::new().mask(&live).unroll(unroll);
        let run = |all: Vec<Tensor>| batched(&all, options.clone(), false, normalised);
        assert_same_and_finite(&derivatives(&all, |all| checkpoint(&all.to_vec(), run)), &want);
        let in_map = |all: &[Tensor]| {
            let copies = all.to_vec().map_leaves(|x| Tensor::stack(&[x, x], 0))?;
            map(&copies, run)?.map_leaves(|both| both.index(0, 1))
        };
        assert_same_and_finite(&derivatives(&all, in_map), &want);
        let loss = |all| {
            run(all)?.iter().try_fold(Tensor::scalar(0.0f64), |sum, y| sum + y.sin()?.sum_all())
        };
        let got = trace(&all, loss)?.vjp()?.run(&(all.clone(), Tensor::scalar(1.0f64)))?;
        assert_same_and_finite(&got, &want[all.len()..]);
    }
    Ok(())
}

#[test]
fn nan_stays_where_the_plain_loop_has_it() -> Result<()> {
    let options = Recurrent::new().lengths(&tensor(&[2.0, 1.0], &[2], I64));
    let x = tensor(&[0., 4., 1., f64::NAN], &[2, 2], F64).tracked();
    let gradient = |term: fn(Tensor) -> Result<Tensor>| -> Result<Vec<f64>> {
        let step = |x: Tensor, sum: Tensor| Ok(((), (sum + term(x))?));
        let y = options.run(&x, Tensor::zeros([2], F64)?, step)?.states;
        Ok(values(&grad(&y.sum_all()?, &x)?))
    };
    // A factor of zero, and a branch that the step itself does not select, meet the root of 0.
    for term in [|x: Tensor| x.sqrt()? * 0.0, |x: Tensor| x.gt(9)?.select(x.sqrt(), 0.0)] {
        let got = gradient(term)?;
        assert!(got[0].is_nan() && got[1..] == [0.0; 3], "{got:?}");
    }
    // A step that mixes rows does use the padding, even with a weight of zero.
    let mixed = gradient(|x| &x + (x.square()?.mean_all()? * 0.0))?;
    assert!(mixed[3].is_nan(), "{mixed:?}");
    Ok(())
}

#[test]
fn a_result_that_is_nan_does_not_hide_what_it_uses() -> Result<()> {
    const NAN: f64 = f64::NAN;
    for unroll in [false, true] {
        let options =
            |lengths| Recurrent::new().lengths(&tensor(lengths, &[2], I64)).unroll(unroll);
        // The first row of `w` makes the product NaN, but the second row is used too.
        let x = tensor(&[1., 2., NAN, NAN], &[2, 1, 2], F64);
        let w = tensor(&[NAN, NAN, 3., 4.], &[2, 2], F64).tracked();
        let step = |x: Tensor, sum: Tensor| Ok(((), (sum + x.matmul(&w))?));
        let y = options(&[1.0, 0.0]).run(&x, Tensor::zeros([2, 2], F64)?, step)?.states;
        assert_close(&grad(&y.sum_all()?, &w)?, &[1.0, 1.0, 2.0, 2.0], 0.0);

        // The states are NaN from the start, and the mean uses the padding.
        let (x, w) = (tensor(&[1., 2., 3., NAN], &[2, 2], F64), Tensor::scalar(1.0f64).tracked());
        let step = |x: Tensor, sum: Tensor| Ok(((), (sum + (x * &w)?.mean_all())?));
        let y = options(&[2.0, 1.0]).run(&x, Tensor::full([2], NAN)?, step)?.states;
        assert!(grad(&y.sum_all()?, &w)?.item::<f64>()?.is_nan());
    }
    Ok(())
}

#[test]
fn a_long_loop_is_repaired_without_unrolling_or_is_refused() -> Result<()> {
    const STEPS: usize = 1 << 19;
    let within = Tensor::arange(STEPS)?.lt(2)?.unsqueeze(0)?;
    let run = |x: &Tensor, w: &Tensor, start: f64| {
        let step = |x: Tensor, sum: Tensor| Ok(((), (sum.sqrt()? + x * w)?));
        let y = Recurrent::new().mask(&within).run(x, Tensor::full([1], start)?, step)?;
        grad(&y.states.sum_all()?, w)
    };
    let (x, w) =
        (within.select(Tensor::scalar(3.0f64), f64::NAN)?, Tensor::scalar(1.0f64).tracked());
    assert_close(&run(&x, &w, 1.0)?, &[3.75], 1e-12);
    assert_error(run(&x, &w, -1.0), &["rnn", "not finite", "operations"]);
    Ok(())
}

#[test]
fn lengths_have_any_integer_dtype() {
    let x = Tensor::ones([2, 300], F64).unwrap();
    let run = |lengths: &[f64], dtype| {
        let options = Recurrent::new().lengths(&tensor(lengths, &[2], dtype)).go_backwards(true);
        options.run(&x, Tensor::zeros([2], F64)?, |x, sum: Tensor| Ok(((), (sum + x)?)))
    };
    for dtype in [I64, I32, I16, U16, I8, U8] {
        assert_close(&run(&[127.0, 0.0], dtype).unwrap().states, &[127.0, 0.0], 0.0);
    }
    assert_error(run(&[1.0, -1.0], I8), &["lengths[1] is -1"]);
}
