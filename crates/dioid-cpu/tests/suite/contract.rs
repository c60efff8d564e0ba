//! The contraction driver against a naive product.
//!
//! Operands are small whole numbers, so every order of summation is exact and ties are common.

use dioid_cpu::contract::{
    Accum, Algebra, Arithmetic, ByRuns, Contraction, Epilogue, Indexed, IndexedRows, Kernel,
    MaxMin, MaxPlus, MaxTimes, Microkernel, MinPlus, Order, Packed, Pass, Plain, Region, Search,
    Source, Sums, Transposed, Widened, Witnessed, gather_rows,
};
use dioid_cpu::dispatch;
use dioid_cpu::float::Float;
use dioid_cpu::matrix::{MatMut, MatRef};
use dioid_cpu::parallel::{Cut, Split, Threads};
use dioid_cpu::simd::{Isa, Level, Real, Vector};
use dioid_cpu::tuning::panel_width;
use half::{bf16, f16};
use testkit::{Rng, each_level, with_threads};

const INF: f64 = f64::INFINITY;

/// How an operand lies in memory, or is made without lying there.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Form {
    Rows,
    Cols,
    Padded,
    Upended,
    Reversed,
    Stepped,
    SameRows,
    SameCols,
    MadeByRows,
    MadeByCols,
}

use Form::*;

const FORMS: [Form; 10] =
    [Rows, Cols, Padded, Upended, Reversed, Stepped, SameRows, SameCols, MadeByRows, MadeByCols];

/// A matrix whose gaps hold a large number, which shows in any sum that reads one.
struct Operand<T> {
    data: Vec<T>,
    offset: usize,
    shape: [usize; 2],
    strides: [isize; 2],
    form: Form,
}

impl<T: Real> Operand<T> {
    fn new(shape: [usize; 2], form: Form, mut draw: impl FnMut() -> f64) -> Self {
        let [rows, cols] = shape.map(|size| size.max(1) as isize);
        let strides = match form {
            Rows | MadeByRows => [cols, 1],
            Cols | MadeByCols => [1, rows],
            Padded => [cols + 19, 1],
            Upended => [-cols, 1],
            Reversed => [-1, -rows],
            Stepped => [3 * cols, 2],
            SameRows => [0, 1],
            SameCols => [1, 0],
        };
        let reach = [(rows - 1) * strides[0], (cols - 1) * strides[1]];
        let offset = -reach[0].min(0) - reach[1].min(0);
        let len = reach[0].abs() + reach[1].abs() + if form == Padded { 20 } else { 1 };
        let mut data = vec![T::of(1e6); len as usize];
        for i in 0..rows {
            for j in 0..cols {
                data[(offset + i * strides[0] + j * strides[1]) as usize] = T::of(draw());
            }
        }
        Self { data, offset: offset as usize, shape, strides, form }
    }

    fn matrix(&self) -> MatRef<'_, T> {
        MatRef::strided(&self.data, self.offset, self.shape, self.strides)
    }
}

fn row_major<T: Real>(matrix: MatRef<'_, T>) -> Vec<f64> {
    let row = |i| (0..matrix.cols()).map(move |j| matrix.get(i, j).as_f64());
    (0..matrix.rows()).flat_map(row).collect()
}

impl<T: Real> Source<T> for Operand<T> {
    fn shape(&self) -> [usize; 2] {
        self.shape
    }

    fn order(&self) -> Order {
        self.matrix().order()
    }

    fn in_place(&self) -> Option<MatRef<'_, T>> {
        (!matches!(self.form, MadeByRows | MadeByCols)).then(|| self.matrix())
    }

    fn read(&self, level: Level, line: usize, start: usize, to: MatMut<'_, T>) {
        self.matrix().read(level, line, start, to);
    }
}

/// `max` and `-`, whose operands may not be exchanged.
struct MaxMinus;

impl<T: Real> Algebra<T> for MaxMinus {
    const COMMUTES: bool = false;

    fn zero(&self) -> T {
        T::neg_infinity()
    }

    #[inline(always)]
    fn add<S: Isa>(&self, sum: Vector<T, S>, term: Vector<T, S>) -> Vector<T, S> {
        sum.max(term)
    }

    #[inline(always)]
    fn mul<S: Isa>(&self, a: Vector<T, S>, b: Vector<T, S>) -> Vector<T, S> {
        a - b
    }

    #[inline(always)]
    fn total<S: Isa>(&self, sum: Vector<T, S>) -> T {
        sum.reduce_max()
    }
}

/// A kernel with its ⊕ and ⊗ on scalars.
struct Semiring<T: 'static>(&'static dyn Kernel<T>, fn(f64, f64) -> f64, fn(f64, f64) -> f64);

fn semirings<T: Real>() -> [Semiring<T>; 10] {
    let (add, mul) = (|a, b| a + b, |a, b| a * b);
    [
        Semiring(&Plain(Arithmetic), add, mul),
        Semiring(&Witnessed(MaxPlus), f64::max, add),
        Semiring(&Plain(MaxPlus), f64::max, add),
        Semiring(&Plain(MinPlus), f64::min, add),
        Semiring(&Plain(MaxTimes), f64::max, mul),
        Semiring(&Plain(MaxMin), f64::max, f64::min),
        Semiring(&Plain(MaxMinus), f64::max, |a, b| a - b),
        Semiring(&Witnessed(MinPlus), f64::min, add),
        Semiring(&Witnessed(MaxTimes), f64::max, mul),
        Semiring(&Witnessed(MaxMin), f64::max, f64::min),
    ]
}

/// A sum, and its witness if there are any.
type Cell = (f64, Option<i64>);

fn naive<T: Real>(semiring: &Semiring<T>, lhs: &Operand<T>, rhs: &Operand<T>) -> Vec<Cell> {
    let (Semiring(kernel, add, mul), [m, k], [_, n]) = (semiring, lhs.shape, rhs.shape);
    let (a, b) = (row_major(lhs.matrix()), row_major(rhs.matrix().t()));
    let cell = |at: usize| {
        let (mut sum, mut witness) = (kernel.zero().as_f64(), -1);
        for p in 0..k {
            let next = add(sum, mul(a[at / n * k + p], b[at % n * k + p]));
            (sum, witness) = (next, if next == sum { witness } else { p as i64 });
        }
        (sum, kernel.has_witnesses().then_some(witness))
    };
    (0..m * n).map(cell).collect()
}

/// The epilogue that copies each sum out, and insists on getting it once.
struct Collect<'a>(MatMut<'a, Option<Cell>>);

impl Split for Collect<'_> {
    fn split(self, cut: Cut) -> (Self, Self) {
        let halves = self.0.split(cut);
        (Self(halves.0), Self(halves.1))
    }
}

impl<T: Real> Epilogue<T> for Collect<'_> {
    fn finish(&mut self, row: usize, col: usize, mut block: Sums<'_, T>) {
        for i in 0..block.values.rows() {
            for (j, value) in block.values.row(i).iter().enumerate() {
                let witness = block.witnesses.as_mut().map(|all| all.row(i)[j].to_index());
                let earlier = self.0.row(row + i)[col + j].replace((value.as_f64(), witness));
                assert!(earlier.is_none(), "a sum is finished twice");
            }
        }
    }
}

fn collect<T: Real>(
    product: Contraction<'_, T>,
    sums: Option<MatMut<'_, T>>,
    [m, n]: [usize; 2],
) -> Vec<Cell> {
    let mut cells = vec![None; m * n];
    product.run(sums, Collect(MatMut::new(&mut cells, m, n))).unwrap();
    cells.into_iter().map(|cell| cell.expect("every sum is finished")).collect()
}

/// Runs the product as it is and prepacked, into scratch and into a padded output, at each level.
fn check<T: Real>(semiring: &Semiring<T>, lhs: &Operand<T>, rhs: &Operand<T>) {
    let (kernel, [m, k], [_, n]) = (semiring.0, lhs.shape, rhs.shape);
    let wanted = naive(semiring, lhs, rhs);
    let compare = |cells: Vec<Cell>, way: &str| {
        for (at, (got, want)) in cells.iter().zip(&wanted).enumerate() {
            let forms = (lhs.form, rhs.form);
            assert_eq!(got, want, "sum {at} of {m}x{k}x{n}, {forms:?}, {way}");
        }
    };
    each_level(|| {
        let packed = Packed::new(rhs).unwrap();
        for way in ["as it is", "prepacked"] {
            let product = || match way {
                "prepacked" => Contraction::prepacked(kernel, lhs, &packed),
                _ => Contraction::new(kernel, lhs, rhs),
            };
            compare(collect(product(), None, [m, n]), way);
            if !kernel.has_witnesses() {
                let mut out = vec![T::of(7e7); m * (n + 3)];
                let sums = MatMut::strided(&mut out, m, n, n + 3);
                compare(collect(product(), Some(sums), [m, n]), way);
                let rows = || out.chunks(n + 3).map(|row| row.split_at(n));
                compare(rows().flat_map(|row| row.0).map(|x| (x.as_f64(), None)).collect(), way);
                assert!(rows().all(|row| row.1 == [T::of(7e7); 3]), "the padding is written");
            }
        }
    });
}

fn check_random<T: Real>(rng: &mut Rng, semiring: usize, [m, k, n]: [usize; 3], forms: [Form; 2]) {
    // A long sum needs more values, or its winner would always be among its first terms.
    let range = if semiring == 0 { 9 } else { k.clamp(5, 2000) };
    let mut draw = || rng.below(range) as f64 - (range / 2) as f64;
    let (lhs, rhs) =
        (Operand::new([m, k], forms[0], &mut draw), Operand::new([k, n], forms[1], &mut draw));
    check(&semirings::<T>()[semiring], &lhs, &rhs);
}

/// Real and witnessed products of each size in each pair of forms, and the others in turn.
fn check_sizes(sizes: &[[usize; 3]], forms: &[[Form; 2]]) {
    let mut rng = Rng::new(1);
    for (turn, (&size, &forms)) in
        sizes.iter().flat_map(|size| forms.iter().map(move |forms| (size, forms))).enumerate()
    {
        check_random::<f32>(&mut rng, turn % 2, size, forms);
        check_random::<f64>(&mut rng, 1 - turn % 2, size, forms);
        check_random::<f32>(&mut rng, 2 + turn % 8, size, forms);
    }
}

const MAIN_FORMS: [[Form; 2]; 5] =
    [[Rows, Rows], [Rows, Cols], [Cols, Padded], [MadeByCols, MadeByRows], [Stepped, MadeByCols]];

#[test]
fn small_products_in_every_algebra_and_form() {
    const EDGES: [usize; 20] =
        [0, 1, 1, 2, 3, 4, 5, 6, 7, 8, 9, 13, 15, 16, 17, 31, 33, 49, 64, 65];
    let mut rng = Rng::new(2);
    for case in 0..1000 {
        let forms = [FORMS[case % 10], FORMS[case / 10 % 10]];
        let size = [(); 3].map(|()| EDGES[rng.below(EDGES.len())]);
        let check = [check_random::<f32>, check_random::<f64>][rng.below(2)];
        check(&mut rng, case / 100, size, forms);
    }
}

#[test]
fn every_ragged_tile() {
    let rows = (1..=15).map(|m| [m, 3, 21]);
    let wide = (1..=140).step_by(3).map(|n| [1 + n % 2, 5, n]);
    let sizes: Vec<_> = rows.chain((1..=66).map(|n| [7, 2, n])).chain(wide).collect();
    check_sizes(&sizes, &[[Rows, Rows], [Rows, Padded], [Cols, Cols]]);
}

#[test]
fn a_few_rows_times_a_large_matrix() {
    let sizes = [[1, 33, 300], [5, 17, 4097], [12, 257, 64], [13, 257, 65], [4, 2049, 33]];
    check_sizes(&sizes, &[[Rows, Rows], [Cols, Upended], [Rows, Cols], [Stepped, MadeByCols]]);
}

#[test]
fn a_large_matrix_times_a_few_columns() {
    let sizes = [[97, 2048, 1], [49, 2049, 2], [600, 257, 4], [4100, 40, 1], [4100, 3, 3]];
    check_sizes(&sizes, &MAIN_FORMS);
}

#[test]
fn sizes_around_mc_kc_and_nc() {
    let sizes = [
        [47, 255, 33],
        [48, 256, 64],
        [49, 257, 65],
        [14, 513, 129],
        [577, 257, 9],
        [13, 30, 1025],
    ];
    check_sizes(&sizes, &MAIN_FORMS);
}

#[test]
fn a_long_inner_dimension_in_parts() {
    let sizes = [[1, 8191, 1], [3, 8192, 2], [7, 12_289, 9], [33, 8193, 1], [1, 140_001, 2]];
    check_sizes(&sizes, &MAIN_FORMS[..4]);
}

#[test]
fn products_that_threads_share() {
    check_sizes(&[[130, 270, 190], [6, 300, 2700], [2700, 300, 3]], &[[Rows, Rows], [Cols, Cols]]);
}

#[test]
fn selective_algebras_drop_nan_terms() {
    let mut rng = Rng::new(3);
    for size in [[7, 9, 21], [3, 70, 2], [40, 5, 1], [13, 300, 40], [2, 8200, 2]] {
        for (semiring, form) in [1, 2, 3, 4, 7, 8].into_iter().flat_map(|i| [(i, Rows), (i, Cols)])
        {
            let share = 3.0 / size[1] as f64;
            let mut draw = |rare: [f64; 3], usual: f64| {
                if rng.fraction() < share { rare[rng.below(3)] } else { usual }
            };
            let semiring = &semirings::<f32>()[semiring];
            let zero = semiring.0.zero().as_f64();
            let lhs = Operand::new([size[0], size[1]], form, || draw([INF, 1.0, f64::NAN], zero));
            let rhs = Operand::new([size[1], size[2]], form, || draw([INF, -INF, 0.0], 2.0));
            check(semiring, &lhs, &rhs);
        }
    }
}

#[test]
fn threads_do_not_change_the_bits() {
    let sizes = [[200, 300, 210], [5, 600, 2100], [2100, 600, 2], [40, 9000, 30], [1, 150_000, 1]];
    for ([m, k, n], form) in sizes.into_iter().flat_map(|size| [(size, Rows), (size, Cols)]) {
        let mut rng = Rng::new(4);
        let lhs = Operand::<f32>::new([m, k], form, || rng.fraction() - 0.5);
        let rhs = Operand::<f32>::new([k, n], form, || rng.fraction() - 0.5);
        each_level(|| {
            let [one, two, three] = [1, 2, 3].map(|threads| {
                with_threads(threads, || {
                    let packed = Packed::new(&rhs).unwrap();
                    let kernel = &Plain(Arithmetic);
                    [
                        Contraction::new(kernel, &lhs, &rhs),
                        Contraction::prepacked(kernel, &lhs, &packed),
                    ]
                    .map(|product| collect(product, None, [m, n]))
                })
            });
            assert!(one == two && one == three, "{m}x{k}x{n}, {form:?}");
        });
    }
}

#[test]
fn sixteen_bit_products_are_rounded_once() {
    fn check<F: Float<Wide = f32> + PartialEq>([m, k, n]: [usize; 3], form: Form) {
        let mut rng = Rng::new(5);
        let operands =
            [[m, k], [k, n]].map(|shape| Operand::<f32>::new(shape, form, || rng.below(9) as f64));
        let narrow = |values: &[f32]| values.iter().map(|&x| F::narrow(x)).collect::<Vec<_>>();
        let stored = operands.each_ref().map(|operand| narrow(&operand.data));
        let [lhs, rhs] = [0, 1].map(|i| {
            let Operand { offset, shape, strides, .. } = operands[i];
            Widened(MatRef::strided(&stored[i], offset, shape, strides))
        });
        let sums = naive(&semirings()[0], &operands[0], &operands[1]);
        let wanted: Vec<_> = sums.iter().map(|cell| F::narrow(cell.0 as f32)).collect();
        each_level(|| {
            let mut out = vec![F::narrow(f32::NAN); m * n];
            let product = Contraction::new(&Plain(Arithmetic), &lhs, &rhs);
            product.write_rounded(MatMut::new(&mut out, m, n)).unwrap();
            assert!(out == wanted, "{m}x{k}x{n}, {form:?}");
        });
    }
    for size in [[3, 0, 2], [1, 600, 1], [50, 300, 67], [70, 300, 2], [2, 300, 530]] {
        for form in [Rows, Cols, Stepped] {
            check::<f16>(size, form);
            check::<bf16>(size, form);
        }
    }
}

#[test]
fn any_source_can_be_read_by_rows() {
    let mut rng = Rng::new(6);
    for (shape, form) in [[1, 9], [9, 1], [257, 17]].into_iter().flat_map(|s| FORMS.map(|f| (s, f)))
    {
        let source = Operand::<f32>::new(shape, form, || rng.fraction());
        each_level(|| {
            let read = |source| row_major(gather_rows(source, &mut None, Threads::ALL).unwrap());
            let transposed = Transposed(&source);
            assert_eq!(read(&source), row_major(source.matrix()), "{form:?}");
            assert_eq!(read(&transposed), row_major(source.matrix().t()), "{form:?}");
        });
    }
}

#[test]
fn a_packed_operand_multiplies_any_rows_by_any_of_its_panels() {
    fn check<T: Real>([m, k, n]: [usize; 3], rng: &mut Rng) {
        let mut draw = || rng.below(7) as f64 - 3.0;
        let lhs = Operand::<T>::new([m, k], Padded, &mut draw);
        let rhs = Operand::<T>::new([k, n], Cols, &mut draw);
        let (lhs, packed) = (lhs.matrix(), Packed::new(&rhs).unwrap());
        let width = panel_width::<T>(Level::current());
        for (col, accum) in [(0, Accum::Replace), (n / 2 / width * width, Accum::Add)] {
            // One more column, which must stay as it is.
            let (cols, mut sums) = (n - col, vec![T::of(5.0); m * (n - col + 1)]);
            packed.multiply(lhs, col, MatMut::strided(&mut sums, m, cols, cols + 1), accum);
            for (index, got) in sums.iter().enumerate() {
                let (i, j) = (index / (cols + 1), index % (cols + 1));
                let term = |p| (lhs.get(i, p) * rhs.matrix().get(p, col + j)).as_f64();
                let product = if j < cols { (0..k).map(term).sum() } else { 0.0 };
                let before = if j == cols || accum == Accum::Add { 5.0 } else { 0.0 };
                assert_eq!(got.as_f64(), before + product, "[{i}, {j}] of {:?}", [m, k, n]);
            }
        }
    }
    each_level(|| {
        let rng = &mut Rng::new(9);
        let rows = (0..=14).flat_map(|m| [1, 15, 33, 50, 64, 113, 200].map(|n| [m, m % 6 + 3, n]));
        for size in rows.chain([[3, 0, 5], [1, 257, 130], [7, 1030, 20], [101, 520, 17]]) {
            check::<f32>(size, rng);
            check::<f64>(size, rng);
        }
    });
}

#[test]
fn witnesses_found_by_runs_are_the_lowest_winners() {
    let (mut rng, semiring) = (Rng::new(10), &semirings::<f32>()[1]);
    let sizes = (1..=7).map(|m| [m, 70, 9 * m]).chain([[33, 257, 67], [40, 33, 1], [9, 8200, 9]]);
    for [m, k, n] in sizes {
        let mut draw = || rng.below(k.min(2000)) as f64;
        let lhs = Operand::<f32>::new([m, k], Padded, &mut draw);
        let rhs = Operand::<f32>::new([k, n], Cols, &mut draw);
        let wanted: Vec<_> = naive(semiring, &lhs, &rhs).into_iter().map(Some).collect();
        each_level(|| {
            let mut cells = vec![None; m * n];
            let then = Collect(MatMut::new(&mut cells, m, n));
            let search =
                Search { algebra: MaxPlus, rows: lhs.matrix(), columns: rhs.matrix().t(), then };
            Contraction::new(&ByRuns(MaxPlus), &lhs, &rhs).run(None, search).unwrap();
            assert_eq!(cells, wanted, "{m}x{k}x{n}");
        });
    }
}

#[test]
fn indexed_rows_are_multiplied_in_place_and_never_past_their_end() {
    let values: Vec<_> = (0..40).map(|value| value as f32).collect();
    for level in Level::present() {
        let multiply = |offsets: [u32; 2], terms| {
            let (mut sums, rhs) = ([0.0; 16], IndexedRows::new(&values, &offsets, 16));
            let mut product = Microkernel {
                kernel: &Plain(Arithmetic),
                operands: Indexed { lhs: &[1.0, 10.0], rhs, bias: Some(&[0.5]) },
                sums: Sums::new(MatMut::new(&mut sums, 1, 16)),
                pass: Pass { start: 0, first: true },
            };
            let region = Region { rows: 0..1, terms, cols: 0..16 };
            dispatch!(level, |isa| product.run::<_, 1, 1>(isa, &region));
            sums
        };
        assert_eq!(multiply([3, 24], 0..2), std::array::from_fn(|j| 243.5 + 11.0 * j as f32));
        assert_eq!(multiply([3, 24], 1..2), std::array::from_fn(|j| 240.5 + 10.0 * j as f32));
        assert!(std::panic::catch_unwind(|| multiply([3, 25], 0..2)).is_err());
        assert!(std::panic::catch_unwind(|| multiply([3, 24], 0..3)).is_err());
    }
}
