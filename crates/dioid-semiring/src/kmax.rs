//! The k best scores.
//!
//! Each lane keeps one result's sorted list. Most terms beat no lane's worst entry, and cost one
//! addition and one comparison.

use dioid_cpu::contract::{Transposed, Widened, for_products, read_rows};
use dioid_cpu::matrix::{MatMut, MatRef};
use dioid_cpu::memory::{self, Scratch};
use dioid_cpu::parallel::Threads;
use dioid_cpu::simd::{Isa, Level, MAX_LANES, Real, Vector};
use dioid_cpu::{dispatch, reduce};
#[cfg(feature = "cuda")]
use dioid_tensor::cuda;
use dioid_tensor::internal::{
    BatchContext, Batched, Dims, FloatElement, Matrices, Operands, ProductPlan, by_item, write_wide,
};
use dioid_tensor::op::{BackwardContext, ForwardContext, SaveContext, ShapeContext};
use dioid_tensor::{DType, Op, Result, Tensor, bail, with_float};

use crate::gradients::{self, Backward, Planes, Wanted, check_witnesses, unchecked_dtype};
use crate::rules::{Constant, Rules};

/// Its pairs of components still leave room in a witness for thousands of terms.
const MOST: usize = 1 << 15;

#[derive(Clone, Copy)]
pub struct KMax(usize);

impl KMax {
    pub fn new(k: usize) -> Result<Self> {
        if !(1..=MOST).contains(&k) {
            bail!(
                Value,
                "Semiring::kmax",
                "k is {k}, but the number of components must be from 1 to {MOST}"
            );
        }
        Ok(Self(k))
    }

    /// The pairs of components `(p, q)` whose sum can be among the best, in order.
    fn pairs(self) -> impl Iterator<Item = (usize, usize)> {
        (0..self.0).flat_map(move |p| (0..self.0 / (p + 1)).map(move |q| (p, q)))
    }
}

impl Rules for KMax {
    fn name(&self) -> &str {
        "kmax"
    }

    fn components(&self) -> Option<usize> {
        Some(self.0)
    }

    fn constant(&self, which: Constant, dtype: DType) -> Result<Tensor> {
        let mut scores = vec![f64::NEG_INFINITY; self.0];
        if which == Constant::One {
            scores[0] = 0.0;
        }
        Tensor::from_vec(scores, [self.0])?.to_dtype(dtype)
    }

    fn matmul(&self, plan: &ProductPlan) -> Result<Tensor> {
        Tensor::apply(*self, &[&plan.lhs, &plan.rhs])
    }

    fn read(&self, y: &Tensor) -> Result<Tensor> {
        y.permute((1..y.rank()).chain([0]).collect::<Dims>())?.contiguous()
    }
}

/// The extra output tells what each score was made from, as `term · P + pair` for one of the `P`
/// pairs of components, or is -1 if the score is not finite.
impl Op for KMax {
    fn name(&self) -> &str {
        "kmax_matmul"
    }

    fn shapes(&self, cx: &mut ShapeContext<'_>) -> Result<()> {
        let [a, b] = cx.inputs()?;
        let shape = ProductPlan::folded_shape(a.shape(), b.shape());
        check_witnesses(a.shape(), &shape, self.pairs().count())?;
        cx.output(&shape, a.dtype())?;
        cx.extra(&shape, DType::I32)
    }

    fn forward(&self, cx: &mut ForwardContext<'_>) -> Result<()> {
        let dtype = cx.input(0)?.dtype();
        with_float!(dtype, F => self.product::<F>(cx), else => unchecked_dtype(dtype))
    }

    #[cfg(feature = "cuda")]
    fn cuda(&self, cx: &cuda::Context<'_>) -> Result<Vec<Tensor>> {
        crate::cuda::winners::kmax(self.pairs().count(), cx)
    }

    fn save(&self, _: &mut SaveContext<'_>) {}

    fn backward(&self, cx: &mut BackwardContext<'_>) -> Result<()> {
        gradients::backward(cx, &[cx.cotangent(0)?, cx.extra(0)?], KMaxGradient)
    }

    fn batch(&self, cx: &BatchContext<'_>) -> Batched {
        crate::batch::product(cx, 1, *self)
    }
}

type Outputs<'a, T> = (Planes<'a, T>, Option<Planes<'a, i32>>);

impl KMax {
    fn product<F: FloatElement>(self, cx: &mut ForwardContext<'_>) -> Result<()> {
        let Operands { lhs, rhs, count, size: [m, k, n] } = Operands::<F>::new(cx)?;
        let (components, batch, level) = (self.0, count / self.0, Level::current());
        let witnesses = cx.extra::<i32>(0)?.map(|out| Planes::new(by_item(out, count), components));
        write_wide(cx.output::<F>(0)?, |y| {
            let (out, size) = (
                (Planes::new(by_item(y, count), components), witnesses),
                [m, k.saturating_mul(4 * components), n],
            );
            Ok(for_products(batch, size, out, |items, (mut y, mut witnesses), threads| {
                if items.is_empty() {
                    return Ok(());
                }
                let mut packed = Packed::new(level, components, [m, k, n])?;
                items.enumerate().try_for_each(|(slot, item)| {
                    packed.poison.fill(Default::default());
                    for component in 0..components {
                        packed.take::<F>(
                            component,
                            lhs.get(component * batch + item),
                            rhs.get(component * batch + item),
                        )?;
                    }
                    packed.product(
                        (y.item(slot, m, n), witnesses.as_mut().map(|all| all.item(slot, m, n))),
                        threads,
                    )
                })
            })?)
        })
    }
}

/// One product's operands, widened.
struct Packed<T> {
    /// `[C, m, k]`.
    a: Scratch<T>,
    /// `[vectors of columns, C, k, lanes]`, padded with -inf.
    b: Scratch<T>,
    /// For each row and then each column: NaN if it has one, and otherwise 0.
    poison: Scratch<T>,
    components: usize,
    pairs: usize,
    size: [usize; 3],
    level: Level,
}

impl<T: Real> Packed<T> {
    fn new(level: Level, components: usize, size @ [m, k, n]: [usize; 3]) -> memory::Result<Self> {
        let b = Scratch::filled(
            (components * k).saturating_mul(n.next_multiple_of(level.lanes::<T>())),
            T::neg_infinity(),
        )?;
        Ok(Self {
            a: Scratch::matrix(components * m, k)?,
            b,
            poison: Scratch::filled(m + n, T::zero())?,
            components,
            pairs: KMax(components).pairs().count(),
            size,
            level,
        })
    }

    fn take<F: FloatElement<Wide = T>>(
        &mut self,
        component: usize,
        a: MatRef<'_, F>,
        b: MatRef<'_, F>,
    ) -> memory::Result<()> {
        let ([m, k, n], level, (a, b)) = (self.size, self.level, (Widened(a), Widened(b)));
        let lanes = level.lanes::<T>();
        if k == 0 {
            return Ok(());
        }
        read_rows(level, &a, 0, 0, MatMut::new(&mut self.a[component * m * k..], m, k))?;
        for (panel, j) in
            self.b.chunks_exact_mut(self.components * k * lanes).zip((0..n).step_by(lanes))
        {
            read_rows(
                level,
                &b,
                0,
                j,
                MatMut::strided(&mut panel[component * k * lanes..], k, lanes.min(n - j), lanes),
            )?;
        }
        let mut maxima = Scratch::new(m + n)?;
        reduce::rows_of(level, &reduce::MAX, &a, 0, &mut maxima[..m])?;
        reduce::rows_of(level, &reduce::MAX, &Transposed(&b), 0, &mut maxima[m..])?;
        self.poison
            .iter_mut()
            .zip(&*maxima)
            .filter(|(_, top)| top.is_nan())
            .for_each(|(slot, &nan)| *slot = nan);
        Ok(())
    }

    fn product(&self, out: Outputs<'_, T>, threads: Threads) -> memory::Result<()> {
        let ([m, k, n], components) = (self.size, self.components);
        threads.rows(
            m,
            (4 * components * k).saturating_mul(n),
            out,
            |rows, (mut y, mut witnesses), _| {
                let mut lists = Scratch::matrix(2 * components, MAX_LANES)?;
                let (scores, sources) =
                    lists.as_chunks_mut::<MAX_LANES>().0.split_at_mut(components);
                dispatch!(self.level, |isa| {
                    let lanes = isa.lanes::<T>();
                    for j in (0..n).step_by(lanes) {
                        let (panel, cols) = (
                            &self.b[j * components * k..][..components * k * lanes],
                            j..n.min(j + lanes),
                        );
                        for (slot, i) in rows.clone().enumerate() {
                            self.best(isa, i, panel, scores, sources);
                            let poison = Vector::splat(isa, self.poison[i])
                                + Vector::load(isa, &self.poison[m + j..]);
                            for rank in 0..components {
                                let score = Vector::load(isa, &scores[rank]) + poison;
                                score.store(&mut y.0[rank].row(slot)[cols.clone()]);
                                if let Some(witnesses) = &mut witnesses {
                                    let source = score.is_finite().select(
                                        Vector::load(isa, &sources[rank]),
                                        Vector::splat(isa, T::from_index(-1)),
                                    );
                                    for (out, source) in witnesses.0[rank].row(slot)[cols.clone()]
                                        .iter_mut()
                                        .zip(source.lanes())
                                    {
                                        *out = source.to_index() as i32;
                                    }
                                }
                            }
                        }
                    }
                });
                Ok(())
            },
        )
    }

    /// The lists of one row against one vector of columns.
    ///
    /// Candidates come in the order that breaks ties, and take a place only by beating its holder.
    /// Components `p` and `q` have `(p + 1)(q + 1) - 1` candidates of the same term ahead of them.
    #[inline(always)]
    fn best<S: Isa>(
        &self,
        isa: S,
        row: usize,
        panel: &[T],
        scores: &mut [[T; MAX_LANES]],
        sources: &mut [[T; MAX_LANES]],
    ) {
        let ([m, k, _], components, lanes) = (self.size, self.components, isa.lanes::<T>());
        let mut worst = Vector::splat(isa, T::neg_infinity());
        scores.fill([T::neg_infinity(); MAX_LANES]);
        // The best terms of `C` separate runs are `C` candidates, so none below them all has a place.
        let (firsts, mut floor) = (&self.a[row * k..][..k], Vector::splat(isa, T::infinity()));
        for run in 0..components {
            let mut top = worst;
            for term in run * k / components..(run + 1) * k / components {
                top = top.max(
                    Vector::splat(isa, firsts[term])
                        + Vector::load(isa, &panel[term * lanes..][..lanes]),
                );
            }
            floor = floor.min(top);
        }
        for (term, (&first, firsts)) in firsts.iter().zip(panel.chunks_exact(lanes)).enumerate() {
            let best = Vector::splat(isa, first) + Vector::load(isa, firsts);
            if !(best.gt(worst) & best.ge(floor)).any() {
                continue;
            }
            let mut first_pair = term * self.pairs;
            'term: for p in 0..components {
                let left = Vector::splat(isa, self.a[(p * m + row) * k + term]);
                for q in (0..components).take_while(|q| (p + 1) * (q + 1) <= components) {
                    let candidate =
                        left + Vector::load(isa, &panel[(q * k + term) * lanes..][..lanes]);
                    match ((candidate.gt(worst) & candidate.ge(floor)).any(), q) {
                        (false, 0) => break 'term,
                        (false, _) => break,
                        _ => {}
                    }
                    let source = T::from_index((first_pair + q) as i64);
                    insert(candidate, Vector::splat(isa, source), scores, sources);
                    worst = Vector::load(isa, &scores[components - 1]);
                }
                first_pair += components / (p + 1);
            }
        }
    }
}

/// Puts `candidate` ahead of the first entry that it beats in each lane, and moves the rest down.
#[inline(always)]
fn insert<T: Real, S: Isa>(
    candidate: Vector<T, S>,
    source: Vector<T, S>,
    scores: &mut [[T; MAX_LANES]],
    sources: &mut [[T; MAX_LANES]],
) {
    let (isa, mut moving) = (candidate.isa(), (candidate, source));
    for (score, source) in scores.iter_mut().zip(sources) {
        let held = (Vector::load(isa, score), Vector::load(isa, source));
        let beaten = candidate.gt(held.0);
        beaten.select(moving.0, held.0).store(score);
        beaten.select(moving.1, held.1).store(source);
        moving = (beaten.select(held.0, moving.0), beaten.select(held.1, moving.1));
    }
}

/// Takes the cotangent and the witnesses.
#[derive(Clone, Copy)]
struct KMaxGradient;

impl Backward for KMaxGradient {
    const NAME: &str = "kmax_matmul_backward";
    const LEADING: usize = 1;

    fn run<F: FloatElement>(&self, wanted: &Wanted, cx: &mut ForwardContext<'_>) -> Result<()> {
        let (g, witnesses) =
            (Matrices::<F>::new(cx.input(0)?)?, Matrices::<i32>::new(cx.input(1)?)?);
        let (components, [m, k, n]) = (cx.input(0)?.shape()[0], wanted.size());
        let (batch, pairs) = (g.count() / components, Vec::from_iter(KMax(components).pairs()));
        wanted.write::<F>(cx, g.count(), |(da, db)| {
            let out = (
                da.map(|da| Planes::new(da, components)),
                db.map(|db| Planes::new(db, components)),
            );
            Ok(for_products(batch, [m, 64 * components, n], out, |items, (mut da, mut db), _| {
                for ((slot, item), rank) in
                    items.enumerate().flat_map(|item| (0..components).map(move |rank| (item, rank)))
                {
                    let (g, witnesses) =
                        (g.get(rank * batch + item), witnesses.get(rank * batch + item));
                    for (i, j) in (0..m).flat_map(|i| (0..n).map(move |j| (i, j))) {
                        let Ok(source) = usize::try_from(witnesses.get(i, j)) else { continue };
                        let (term, (p, q)) = (source / pairs.len(), pairs[source % pairs.len()]);
                        da.iter_mut()
                            .for_each(|da| da.0[p].row(slot)[i * k + term] += g.get(i, j).widen());
                        db.iter_mut()
                            .for_each(|db| db.0[q].row(slot)[term * n + j] += g.get(i, j).widen());
                    }
                }
                Ok(())
            })?)
        })
    }

    #[cfg(feature = "cuda")]
    fn cuda(&self, inputs: &[Tensor], terms: usize, sides: &[usize]) -> Result<Vec<Tensor>> {
        let pairs = KMax(inputs[0].shape()[0]).pairs().count();
        crate::cuda::winners::gradients(
            crate::selective::Selective::MaxPlus,
            Some(pairs),
            inputs,
            terms,
            sides,
        )
    }
}
