//! A contraction of several tensors in slices, for when the tensors between its products would not fit the budget.
//!
//! A *slice* is the same contraction over a range of each label. Ranges of the result's labels make the *tiles*, and
//! ranges of the others the *parts* of a tile, which a [tree](super::tree) adds up.

mod slices;

use std::ops::Range;
use std::sync::Arc;

use dioid_cpu::parallel::{self, SPARE_BYTES};
use dioid_graph::internal::{differentiate, pull_back};
use dioid_semiring::Semiring;
use dioid_semiring::internal::{Plan, lane_bytes};
use dioid_tensor::op::{BackwardContext, ForwardContext, Input, SaveContext, ShapeContext};
use dioid_tensor::{Op, Result, Tensor};

use self::slices::{COPIES, Slices};
use super::cpu;
use super::cut::Ranges;
use super::plan::DirectProduct;
use super::tree::branches;

/// Each thread may pack so many bytes of a product's operands.
const THREAD_BYTES: usize = 4 << 20;

/// The contraction within `budget`. `halved` is its semiring with products within half of that, which leaves the other
/// half for the tensors between them.
pub fn contraction(
    plan: Plan,
    operands: &[Tensor],
    halved: &Semiring,
    budget: usize,
) -> Result<Tensor> {
    let (dtype, components) = (operands[0].dtype(), halved.components().unwrap_or(1));
    let elements = |bytes: usize| bytes as f64 / (components * lane_bytes(dtype.wide())) as f64;
    let demand = plan.demand(&plan.network.sizes);
    let held = demand.between + if dtype == dtype.wide() { 0.0 } else { demand.ends };
    if COPIES * held > elements(budget / 2 + SPARE_BYTES / 4) {
        let direct = DirectProduct { semiring: halved.with_memory(None), argmax: false };
        let threads = 1 + budget / THREAD_BYTES;
        if let Some(slices) =
            Slices::search(&plan, &direct, elements(budget.saturating_add(SPARE_BYTES / 2)))
        {
            return Tensor::apply(
                Sliced { slices: Arc::new(slices), threads },
                &Vec::from_iter(operands),
            );
        }
    }
    plan.contract(operands, halved)
}

/// One tile in one pass.
struct Tile<'a> {
    slices: &'a Slices,
    inputs: &'a [Input<'a>],
    index: usize,
}

impl Tile<'_> {
    /// A block of an input, in the wide dtype.
    fn piece(&self, input: usize, block: &Ranges) -> Result<Tensor> {
        let input = self.inputs[input];
        input.with_layout(&input.layout().block(block)).to_tensor()?.widened()
    }

    fn operand_block(&self, operand: usize, part: usize) -> Ranges {
        self.slices.block(&self.slices.plan.network.operands[operand], self.index, part)
    }

    fn result_block(&self) -> Ranges {
        self.slices.block(&self.slices.plan.network.result, self.index, 0)
    }

    fn operands(&self, part: usize) -> Result<Vec<Tensor>> {
        let operands = 0..self.slices.plan.network.operands.len();
        operands.map(|operand| self.piece(operand, &self.operand_block(operand, part))).collect()
    }

    fn sum(&self, parts: Range<usize>) -> Result<Tensor> {
        match parts.len() {
            1 => self.slices.contract(&self.operands(parts.start)?),
            _ => self.slices.add(&[self.stacked_sums(&parts)?]),
        }
    }

    fn stacked_sums(&self, parts: &Range<usize>) -> Result<Tensor> {
        let sums = branches(parts).into_iter().map(|parts| self.sum(parts));
        Tensor::stack(&sums.collect::<Result<Vec<_>>>()?, self.slices.axis())
    }

    /// Passes the cotangent of the sum of some parts on, and calls `put` with each part's gradients.
    fn pull(
        &self,
        parts: Range<usize>,
        cotangent: &Tensor,
        wanted: &[usize],
        put: &mut dyn FnMut(usize, Vec<Tensor>) -> Result<()>,
    ) -> Result<()> {
        let slices = self.slices;
        if parts.len() == 1 {
            let operands = self.operands(parts.start)?;
            return put(
                parts.start,
                pull_back(&operands, wanted, cotangent, |all| slices.contract(all))?,
            );
        }
        let shares =
            pull_back(&[self.stacked_sums(&parts)?], &[0], cotangent, |stack| slices.add(stack))?;
        let mut branches = branches(&parts).into_iter().enumerate();
        branches.try_for_each(|(at, parts)| {
            self.pull(parts, &shares[0].index(slices.axis(), at)?, wanted, put)
        })
    }
}

#[derive(Clone)]
struct Sliced {
    slices: Arc<Slices>,
    threads: usize,
}

impl Sliced {
    /// Calls `f` for each tile, on threads that keep no scratch memory.
    fn for_tiles(
        &self,
        inputs: &[Input<'_>],
        mut f: impl FnMut(Tile<'_>) -> Result<()>,
    ) -> Result<()> {
        // This refuses a broadcast view that would take days.
        inputs.iter().try_for_each(|input| input.check_readable())?;
        let mut tiles =
            (0..self.slices.count(true)).map(|index| Tile { slices: &self.slices, inputs, index });
        parallel::confined(self.threads, || tiles.try_for_each(&mut f))
    }
}

impl Op for Sliced {
    fn name(&self) -> &str {
        "einsum"
    }

    fn shapes(&self, cx: &mut ShapeContext<'_>) -> Result<()> {
        cx.output(&self.slices.shape(), cx.input(0)?.dtype())
    }

    fn forward(&self, cx: &mut ForwardContext<'_>) -> Result<()> {
        let (inputs, shape, mut out) =
            (cx.all_inputs(), self.slices.shape(), Vec::from_iter(cx.all_outputs()));
        self.for_tiles(inputs, |tile| {
            let sum = tile.sum(0..self.slices.count(false))?.to_dtype(inputs[0].dtype())?;
            cpu::store(&sum, &shape, &tile.result_block(), out[0].reborrow())
        })
    }

    fn save(&self, cx: &mut SaveContext<'_>) {
        cx.keep_inputs();
    }

    fn backward(&self, cx: &mut BackwardContext<'_>) -> Result<()> {
        let mut inputs = cx.all_inputs()?;
        let (dtype, wanted) =
            (inputs[0].dtype(), Vec::from_iter((0..inputs.len()).filter(|&at| cx.wants(at))));
        inputs.push(cx.cotangent(0)?);
        let op = SlicedGradient { whole: self.clone(), wanted: wanted.clone() };
        let mut gradients =
            wanted.into_iter().zip(Tensor::apply_many(op, &Vec::from_iter(&inputs))?);
        gradients
            .try_for_each(|(operand, gradient)| cx.set_gradient(operand, gradient.to_dtype(dtype)?))
    }
}

/// Takes the operands and the cotangent, and gives the wanted gradients in the wide dtype.
struct SlicedGradient {
    whole: Sliced,
    wanted: Vec<usize>,
}

impl Op for SlicedGradient {
    fn name(&self) -> &str {
        "einsum_backward"
    }

    fn shapes(&self, cx: &mut ShapeContext<'_>) -> Result<()> {
        self.wanted
            .iter()
            .try_for_each(|&at| cx.output(cx.input(at)?.shape(), cx.input(at)?.dtype().wide()))
    }

    fn forward(&self, cx: &mut ForwardContext<'_>) -> Result<()> {
        let (inputs, mut sums) = (cx.all_inputs(), Vec::from_iter(cx.all_outputs()));
        sums.iter_mut().for_each(|sum| sum.clear());
        self.whole.for_tiles(inputs, |tile| {
            let cotangent = tile.piece(inputs.len() - 1, &tile.result_block())?;
            tile.pull(
                0..self.whole.slices.count(false),
                &cotangent,
                &self.wanted,
                &mut |part, gradients| {
                    self.wanted.iter().zip(gradients).zip(&mut sums).try_for_each(
                        |((&at, gradient), sum)| {
                            cpu::accumulate(
                                &gradient,
                                inputs[at].shape(),
                                &tile.operand_block(at, part),
                                sum.reborrow(),
                            )
                        },
                    )
                },
            )
        })
    }

    fn save(&self, cx: &mut SaveContext<'_>) {
        cx.keep_inputs();
    }

    /// Second derivatives are those of the whole contraction, and are outside the budget.
    fn backward(&self, cx: &mut BackwardContext<'_>) -> Result<()> {
        differentiate(cx, |inputs| {
            let inputs: Vec<_> = inputs.iter().map(Tensor::widened).collect::<Result<_>>()?;
            let (cotangent, operands) = inputs.split_last().expect("the cotangent is there");
            pull_back(operands, &self.wanted, cotangent, |all| self.whole.slices.contract(all))
        })
    }
}
