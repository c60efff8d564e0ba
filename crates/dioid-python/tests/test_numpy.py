"""Arrays in any layout, errors, threads and forks."""

import copy
import itertools
import pickle
import subprocess
import sys
import textwrap
from concurrent.futures import ThreadPoolExecutor

import dioid
import ml_dtypes
import numpy as np
import pytest
import scipy.linalg
import scipy.sparse
from dioid import approx, banded, conv
from dioid.banded import Banded
from dioid.semiring import closure, matmul, power
from dioid.structured import Ctc, LinearChain
from numpy.testing import assert_allclose, assert_array_equal

RNG = np.random.default_rng(0)


def max_plus(a, b):
    return (a[..., None] + b[..., None, :, :]).max(-2, initial=-np.inf)


def run(code):
    return subprocess.run(
        [sys.executable, "-c", textwrap.dedent(code)], check=True, capture_output=True, text=True, timeout=120
    ).stdout


def test_any_strides_alignment_and_byte_order():
    for _ in range(300):
        dtype = np.dtype(RNG.choice(["<f2", "<f4", ">f4", "<f8", ">f8"]))
        # Any two bytes from 56 to 63 begin an ordinary float.
        memory = RNG.integers(56, 64, 4096, np.uint8).tobytes()
        unit, side = RNG.choice([1, dtype.itemsize]), RNG.integers(0, 6)
        a = np.ndarray((side, side), dtype, memory, 2048 + unit * RNG.integers(8), unit * RNG.integers(-9, 10, 2))
        assert_array_equal(matmul(a, a.T, "max_plus"), max_plus(np.array(a), np.array(a.T)))


def test_bools_with_other_bytes_and_bfloat16():
    flags = np.array([[2, 0], [0, 255]], np.uint8).view(bool)
    assert matmul(flags, flags, "boolean").view(np.uint8).tolist() == [[1, 0], [0, 1]]
    a = np.array([[1, 2], [3, 4]], ml_dtypes.bfloat16)
    assert_array_equal(matmul(a, [[1], [0]], "real"), a[:, :1], strict=True)


def test_lists_and_numbers_take_the_arrays_dtype():
    assert matmul([[0, 1]], [[2], [3]], "log").dtype == np.float64
    assert matmul([[True]], [[False]], "boolean").tolist() == [[False]]
    assert matmul([[2**60 + 1]], [[2]], "max_plus").tolist() == [[2**60 + 3]]
    for dtype in (np.float32, np.int32):
        assert matmul([[0, 1]], np.array([[2], [3]], dtype), "max_plus").dtype == dtype
    assert power([[2.0]], np.int64(3), "real").tolist() == [[8]]


ONES = np.ones((2, 2))
CHAIN = LinearChain(np.ones((1, 3, 2)), ONES)


@pytest.mark.parametrize(("error", "words", "call"), [
    (ValueError, r"matmul: lhs \[2, 2\] has 2 columns but rhs \[3, 2\]", lambda: matmul(ONES, np.ones((3, 2)), "log")),
    (ValueError, 'semiring is "tropical", but must be one of real, log, max_plus', lambda: matmul(ONES, ONES, "tropical")),
    (ValueError, "budget is -1", lambda: matmul(ONES, ONES, "log", budget=-1)),
    (ValueError, "since there is a seed", lambda: matmul(ONES, ONES, "log", seed=1)),
    (ValueError, "n is 2.5", lambda: power(ONES, 2.5, "log")),
    (ValueError, "cycle", lambda: closure(-ONES, "min_plus")),
    (ValueError, "seed is -1", lambda: CHAIN.sample(-1, 1)),
    (ValueError, r"tags\[0, 1\] is 2", lambda: CHAIN.log_prob([[0, 2, 0]])),
    (ValueError, "reduction", lambda: Ctc(np.ones((2, 1, 2)), [[1]], [2], [1]).loss("max")),
    (ValueError, r"stride is \[1,1,1\]", lambda: conv.conv2d([ONES], [[ONES]], stride=(1, 1, 1))),
    (ValueError, "give only one", lambda: conv.conv2d([ONES], [[ONES]], padding=1, asymmetric_padding=(0, 1))),
    (ValueError, "count is -1", lambda: dioid.set_num_threads(-1)),
    (ValueError, "frac_bits", lambda: approx.Multiplier.mitchell(-1)),
    (ValueError, "product of 1 and 1 is -1", lambda: approx.Table8.unsigned(lambda x, w: -x * w)),
    (TypeError, "a has dtype complex128", lambda: matmul(ONES + 0j, ONES, "log")),
    (TypeError, "b has dtype object", lambda: matmul(ONES, [[None]], "log")),
    (TypeError, "b has dtype uint64", lambda: matmul(ONES, ONES.astype(np.uint64), "log")),
    (TypeError, "b must not be None", lambda: matmul(ONES, None, "log")),
    (TypeError, "MaskedArray", lambda: matmul(np.ma.masked_equal(ONES, 1), ONES, "log")),
    (TypeError, "f32.*f64", lambda: matmul(ONES.astype(np.float32), ONES, "log")),
    (TypeError, "f64", lambda: matmul(ONES.astype(np.int64), [[0.5], [1]], "max_plus")),
    (TypeError, "tags has dtype f64", lambda: CHAIN.log_prob([[0.0, 1.0, 0.0]])),
    (TypeError, "must be a Banded", lambda: banded.matmul(ONES, ONES, "log")),
    (TypeError, "Multiplier", lambda: approx.multiply(ONES, ONES, "mitchell")),
    (MemoryError, "allocate", lambda: matmul(np.broadcast_to(1.0, (1 << 22, 1)), np.broadcast_to(1.0, (1, 1 << 22)), "log")),
    (ZeroDivisionError, "division", lambda: approx.Multiplier.from_fn(3, lambda x, w: x / (w - 1))),
])  # fmt: skip
def test_errors(error, words, call):
    with pytest.raises(error, match=words):
        call()


def test_many_threads_get_the_bits_of_one():
    inputs = [RNG.standard_normal((side, side)) for side in (3, 50, 300) * 6]
    with ThreadPoolExecutor(6) as pool:
        for a, found in zip(inputs, pool.map(lambda a: matmul(a, a, "log"), inputs), strict=True):
            assert_array_equal(found, matmul(a, a, "log"))


@pytest.mark.skipif(sys.platform != "linux", reason="it forks, and reads /proc")
def test_a_process_imports_no_framework_copies_no_input_and_forks_beside_a_thread():
    grown = run("""
        import os, sys, threading, numpy as np, dioid
        peak = lambda: int(open("/proc/self/status").read().split("VmHWM:")[1].split()[0])
        assert not {"torch", "jax", "scipy"} & set(sys.modules)
        dioid.set_num_threads(3)
        x = np.ones((4000, 4000), np.float32)
        before = peak()
        dioid.semiring.matmul(x[::-1].T, x[:, :1], "max_plus")
        print(peak() - before, flush=True)
        work = lambda: dioid.semiring.matmul(x[:500], x[:, :500], "max_plus").sum()
        threading.Thread(target=lambda: [work() for _ in range(10**6)], daemon=True).start()
        for _ in range(4):
            if os.fork() == 0:
                os._exit(work() != 500_000 or dioid.get_num_threads() != 3)
            assert os.wait()[1] == 0
    """)
    assert int(grown) < 16_000  # kB, of an input of 64,000


def test_bands_are_their_dense_matrices():
    bands = [(1, 2), (3, -2), (-1, 1), (0, 0)]
    for (a_lu, a_ld), (b_lu, b_ld) in itertools.product(bands, bands):
        a, b = (Banded(RNG.standard_normal((6, lu + ld + 1)), lu, ld) for lu, ld in [(a_lu, a_ld), (b_lu, b_ld)])
        x, y = a.to_dense("real"), b.to_dense("real")
        for name, expected in [("matmul", x @ y), ("add", x + y), ("mul", x * y)]:
            assert_allclose(getattr(banded, name)(a, b, "real").to_dense("real"), expected, atol=1e-12)
        assert_array_equal(a.transpose("real").to_dense("real"), x.T)
        assert_array_equal(a.shift(1, 2, "real").to_dense("real")[:5, :4], x[1:, 2:])
        assert_array_equal(a.to_dia().toarray(), x)
        assert_array_equal(Banded.from_dia(scipy.sparse.dia_array(x)).to_dense("real"), x)


def test_scipys_forms():
    matrix = scipy.sparse.dia_array(([[1, 2, 3], [4, 5, 6], [7, 8, 9]], [2, -1, 99]), shape=(4, 4))
    assert_array_equal(Banded.from_dia(matrix).to_dense("real"), matrix.toarray())
    ab, rhs = RNG.standard_normal((4, 6)), RNG.standard_normal((6, 1))
    a = Banded.from_scipy(ab, 2, 1)
    assert_allclose(banded.matmul_dense(a, scipy.linalg.solve_banded((2, 1), ab, rhs), "real"), rhs)
    for layout in ("scipy", "gbmv", "gbsv"):
        back = getattr(Banded, f"from_{layout}")(getattr(a, f"to_{layout}")(), 2, 1)
        assert_array_equal(back.to_dense("real"), a.to_dense("real"))


def test_multipliers_survive_pickles_and_files(tmp_path):
    circuit = approx.Table8.signed(lambda x, w: x * w & ~15)
    circuit.write_tfapprox(tmp_path / "circuit.bin")
    assert_array_equal(approx.Table8.read_tfapprox(tmp_path / "circuit.bin").to_signed().to_array(), circuit.to_array())
    assert circuit.is_signed and circuit.metrics().wce == 15
    assert approx.matmul8(np.int8([[-3, 7]]), np.int8([[9, 11]]), circuit).tolist() == [[-32 + 64]]
    approx.Multiplier.mitchell(8).write_approxtrain(tmp_path / "table.bin")

    x, w = RNG.standard_normal((2, 50), np.float32)
    mitchell = approx.multiply(x, w, approx.Multiplier.mitchell(8))
    assert_array_equal(approx.multiply(x, w, approx.Multiplier.read_approxtrain(tmp_path / "table.bin")), mitchell)
    assert_array_equal(approx.multiply(x, w, approx.Multiplier.chopped(24)), x * w)
    multipliers = [
        approx.Multiplier.truncated(8, 6),
        approx.Multiplier.from_fn(4, lambda x, w: x + w - 1),
        approx.Multiplier.table(np.full((8, 8), 2)),
        approx.Multiplier.quantised(circuit, approx.Quantiser.range(-3, 3), approx.Quantiser.DYNAMIC),
        approx.Multiplier.quantised(circuit, approx.Quantiser(0.1, 0), approx.Quantiser.DYNAMIC),
    ]
    products = [approx.multiply(x, w, multiplier) for multiplier in multipliers]
    assert len({y.tobytes() for y in products}) == len(products)
    for multiplier, expected in zip(pickle.loads(pickle.dumps(copy.deepcopy(multipliers))), products, strict=True):
        assert_array_equal(approx.multiply(x, w, multiplier), expected)
    (tmp_path / "short.bin").write_bytes(b"abc")
    with pytest.raises(ValueError, match="3 bytes"):
        approx.Table8.read_tfapprox(tmp_path / "short.bin")
