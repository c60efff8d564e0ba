//! Transposes, reductions, 16-bit rounding, scratch memory and the sharing of work.

use std::convert::Infallible;

use dioid_cpu::contract::{MinPlus, Widened};
use dioid_cpu::float::Float;
use dioid_cpu::matrix::{MatMut, MatRef};
use dioid_cpu::memory::{self, Scratch};
use dioid_cpu::parallel::{Cut, Threads, beside, in_pool};
use dioid_cpu::pointwise::Function;
use dioid_cpu::reduce::{self, Extreme, MAX, Reducer, Sum};
use dioid_cpu::simd::{Lane, Level};
use dioid_cpu::transpose::transpose;
use half::{bf16, f16};
use testkit::{Rng, each_level, with_threads};

#[test]
fn transposes_of_every_small_shape() {
    fn check<T: Lane>(level: Level, rows: usize, cols: usize) {
        let from: Vec<_> = (0..rows * (cols + 2)).map(|i| T::from_index(i as i64)).collect();
        let mut to = vec![T::from_index(-1); cols * (rows + 1)];
        let matrix = MatRef::strided(&from, 0, [rows, cols], [cols as isize + 2, 1]);
        transpose(level, matrix, MatMut::strided(&mut to, cols, rows, rows + 1));
        for (at, value) in to.into_iter().enumerate() {
            let (j, i) = (at / (rows + 1), at % (rows + 1));
            let want = if i < rows { (i * (cols + 2) + j) as i64 } else { -1 };
            assert_eq!(value.to_index(), want, "{rows}x{cols} at {level:?}");
        }
    }
    for level in Level::present() {
        for (rows, cols) in (0..35 * 35).map(|i| (i / 35, i % 35)) {
            check::<f32>(level, rows, cols);
            check::<f64>(level, rows, cols);
            check::<i32>(level, rows, cols);
        }
    }
}

#[test]
fn the_level_for_short_rows_holds_a_row_and_rounds_alike() {
    use Function::*;
    let x: Vec<_> = (0..=u32::MAX).step_by(99_991).map(f32::from_bits).collect();
    let bits = |function: Function, level| {
        let mut y = vec![0.0; x.len()];
        function.apply(level, &[&x], &mut y);
        y.iter().map(|y| (!y.is_nan()).then(|| y.to_bits())).collect::<Vec<_>>()
    };
    for level in Level::present() {
        let narrow = if level.name() == "avx512" { "avx2" } else { level.name() };
        assert_eq!([1, 8].map(|width| level.for_rows_of::<f32>(width).name()), [narrow; 2]);
        assert_eq!(level.for_rows_of::<f64>(4).name(), narrow);
        assert_eq!(level.for_rows_of::<f32>(9).name(), level.name());
        assert_eq!(level.for_rows_of::<f64>(5).name(), level.name());
        for function in [Exp, Expm1, Log, Log1p, Sqrt, Recip, Sin, Cos, Tanh, Sigmoid, Power(1.5)] {
            let same = bits(function, level) == bits(function, level.for_rows_of::<f32>(1));
            assert!(same, "{function:?} at {level:?}");
        }
    }
}

fn reduced(reducer: &impl Reducer<f32>, values: &[f32], sizes: [usize; 3]) -> Vec<f32> {
    let mut out = vec![1e9; sizes[0] * sizes[2]];
    reduce::axis(reducer, values, sizes, &mut out, Threads::ALL).unwrap();
    out
}

#[test]
fn reductions_around_every_block_edge() {
    let lens = [1, 3, 16, 17, 31, 127, 128, 129, 191, 4096, 4097, 16_385];
    let mut rng = Rng::new(1);
    for (len, inner) in lens.into_iter().flat_map(|len| [1, 2, 17].map(|inner| (len, inner))) {
        let sizes = [3, len, inner];
        let mut values: Vec<_> =
            (0..3 * len * inner).map(|_| rng.below(999) as f32 - 600.0).collect();
        values[rng.below(len * inner)] = f32::NAN;
        let naive = |f: fn(f32, f32) -> f32| {
            let line = |at: usize| {
                values[at / inner * len * inner + at % inner..].iter().step_by(inner).take(len)
            };
            let sticky = |a: f32, b: f32| if a.is_nan() || b.is_nan() { f32::NAN } else { f(a, b) };
            let all: Vec<_> =
                (0..3 * inner).filter_map(|at| line(at).copied().reduce(sticky)).collect();
            format!("{all:?}")
        };
        each_level(|| {
            let got = [
                reduced(&Sum, &values, sizes),
                reduced(&MAX, &values, sizes),
                reduced(&Extreme(MinPlus), &values, sizes),
            ];
            let wanted = [naive(|a, b| a + b), naive(f32::max), naive(f32::min)];
            assert_eq!(got.map(|got| format!("{got:?}")), wanted, "{sizes:?}");
        });
    }
}

#[test]
fn long_sums_are_accurate_and_the_same_on_any_threads() {
    let mut rng = Rng::new(2);
    let values: Vec<_> = (0..1 << 20).map(|_| rng.fraction() as f32).collect();
    let total: f64 = values.iter().copied().map(f64::from).sum();
    each_level(|| {
        for sizes in [[1, 1 << 20, 1], [1, 1 << 19, 2], [2, 64, 1 << 13], [1 << 12, 256, 1]] {
            let sums = [1, 2, 3].map(|n| with_threads(n, || reduced(&Sum, &values, sizes)));
            assert!(sums[0] == sums[1] && sums[0] == sums[2], "{sizes:?}");
            let got: f64 = sums[0].iter().copied().map(f64::from).sum();
            assert!((got / total - 1.0).abs() < 3e-7, "{sizes:?}: {got} for {total}");
        }
    });
}

#[test]
fn rows_of_any_source_are_reduced() {
    let (rows, cols) = (270, 259);
    let wide: Vec<_> = (0..2 * rows * cols).map(|i| (i * 7 % 23) as f32).collect();
    let narrow: Vec<_> = wide.iter().map(|&x| f16::from_f32(x)).collect();
    for strides in [[cols as isize, 1], [1, rows as isize], [2 * cols as isize, 2]] {
        let matrix = MatRef::strided(&wide, 0, [rows, cols], strides);
        let widened = Widened(MatRef::strided(&narrow, 0, [rows, cols], strides));
        let wanted: Vec<f32> =
            (5..rows).map(|i| (0..cols).map(|j| matrix.get(i, j)).sum()).collect();
        for level in Level::present() {
            let mut got = [wanted.clone(), wanted.clone()];
            reduce::rows_of(level, &Sum, &matrix, 5, &mut got[0]).unwrap();
            reduce::rows_of(level, &Sum, &widened, 5, &mut got[1]).unwrap();
            assert!(got[0] == wanted && got[1] == wanted, "{strides:?} at {level:?}");
        }
    }
}

#[test]
fn a_nan_is_found_in_any_lane() {
    for (level, len) in Level::present().flat_map(|level| (0..35).map(move |len| (level, len))) {
        for at in 0..=len {
            let mut values = vec![f32::INFINITY; len + 1];
            values[at] = f32::NAN;
            assert_eq!(reduce::has_nan(level, &values[..len]), at < len);
        }
    }
}

#[test]
fn sixteen_bit_slices_convert_as_scalars_do() {
    fn check<F: Float<Wide = f32>>(values: &[f32]) {
        let (mut narrow, mut wide) = (vec![F::default(); values.len()], vec![0.0; values.len()]);
        F::narrow_slice(values, &mut narrow);
        F::widen_slice(&narrow, &mut wide);
        for (&value, got) in values.iter().zip(wide) {
            let want = F::narrow(value).widen();
            assert!(got.to_bits() == want.to_bits() || got.is_nan() && value.is_nan(), "{value:e}");
        }
    }
    // Every upper half, with lower halves around the ties of both types.
    let lows = [0, 1, 0xfff, 0x1000, 0x1001, 0x3000, 0x7fff, 0x8000, 0x8001, 0xffff];
    let values: Vec<_> =
        (0..1 << 16).flat_map(|high| lows.map(|low| f32::from_bits(high << 16 | low))).collect();
    each_level(|| {
        check::<bf16>(&values[3..]);
        check::<f16>(&values[3..]);
    });
}

#[test]
fn scratch_is_aligned_exclusive_and_reused() {
    with_threads(1, || {
        let lens = [1, 63, 64, 1000, 1000];
        let fill = || lens.map(|len| Scratch::filled(len, len as f32).unwrap());
        let addresses = |all: &[Scratch<f32>]| {
            all.iter().map(|one| one.as_ptr().addr()).collect::<std::collections::BTreeSet<_>>()
        };
        let first = fill();
        let before = addresses(&first);
        assert!(before.len() == lens.len() && before.iter().all(|address| address % 64 == 0));
        assert!(first.iter().zip(lens).all(|(one, len)| **one == vec![len as f32; len]));
        drop(first);
        assert_eq!(addresses(&fill()), before);
    });
}

#[test]
fn too_much_memory_is_an_error() {
    for len in [1 << 58, usize::MAX / 8, usize::MAX / 2, usize::MAX] {
        assert!(Scratch::<f64>::new(len).is_err() && Scratch::<f32>::matrix(len, len).is_err());
        assert_eq!(memory::zeroed::<f32>(len).unwrap_err().bytes, len.saturating_mul(4));
        assert_eq!(memory::with_capacity::<f32>(len).unwrap_err().bytes, len.saturating_mul(4));
    }
}

#[test]
fn runs_cover_their_range_once_and_give_the_first_error() {
    for threads in 1..=3 {
        with_threads(threads, || {
            for (len, step) in [(0, 1), (1, 4), (7, 1), (9, 4), (100, 7), (1025, 512)] {
                let mut seen = vec![0; len];
                let Ok(()) = Threads::ALL.runs(
                    Cut::Rows,
                    len,
                    step,
                    usize::MAX,
                    &mut seen[..],
                    |run, part, _| {
                        assert!(run.start % step == 0 && run.len() == part.len());
                        part.iter_mut().zip(run).for_each(|(slot, index)| *slot += index + 1);
                        Ok::<_, Infallible>(())
                    },
                );
                assert!(seen.into_iter().eq(1..=len));
            }
            let fail =
                |mut run: std::ops::Range<usize>, (), _| run.find(|&i| i >= 40).map_or(Ok(()), Err);
            assert_eq!(Threads::ALL.rows(100, usize::MAX, (), fail), Err(40));
        });
    }
}

#[test]
fn loops_that_keep_threads_awake_nest_and_run_side_by_side() {
    /// Adds 1 to each count at each step, through `depth` inner loops of one step.
    fn count(counts: &mut [usize], steps: usize, depth: usize) {
        in_pool(3, || {
            for _ in 0..steps {
                let step = |_, part: &mut [usize], _| {
                    match depth {
                        0 => part.iter_mut().for_each(|count| *count += 1),
                        _ => count(part, 1, depth - 1),
                    }
                    Ok::<_, Infallible>(())
                };
                let Ok(()) =
                    Threads::ALL.awake().rows(counts.len(), usize::MAX, &mut *counts, step);
            }
        });
    }
    for threads in [1, 2, 5] {
        let (mut left, mut right) = ([0; 30], [0; 7]);
        with_threads(threads, || beside(|| count(&mut left, 20, 1), || count(&mut right, 9, 2)));
        assert_eq!((left, right), ([20; 30], [9; 7]));
    }
}

#[test]
fn a_matrix_cannot_leave_its_buffer() {
    let fits = |offset, shape, strides| {
        std::panic::catch_unwind(|| MatRef::strided(&[0f32; 6], offset, shape, strides).rows())
            .is_ok()
    };
    assert!(fits(0, [2, 3], [3, 1]) && fits(5, [2, 3], [-3, -1]) && fits(9, [0, 3], [3, 1]));
    assert!(!fits(1, [2, 3], [3, 1]) && !fits(4, [2, 3], [-3, -1]));
    assert!(
        !fits(0, [usize::MAX; 2], [isize::MAX; 2]) && !fits(0, [usize::MAX; 2], [isize::MIN; 2])
    );
}
