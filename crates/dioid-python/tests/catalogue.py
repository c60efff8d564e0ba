"""A call of each function of the package, for the tests that hold for all of them."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from dioid import approx, banded, conv, dtw, rnn
from dioid import semiring as sr
from dioid import structured as st
from dioid.banded import Banded

#: Two sets of sizes. None is 0 or 1, or equals another or a fixed size, so that the compiler keeps them apart.
SIZES = [{"b": 5, "m": 7, "k": 8, "n": 9, "t": 10}, {"b": 6, "m": 12, "k": 11, "n": 14, "t": 13}]
SMALL = {"b": 2, "m": 3, "k": 2, "n": 3, "t": 4}

MITCHELL = approx.Multiplier.mitchell(8)
CIRCUIT = approx.Table8(np.outer(np.arange(256), np.arange(256)).astype(np.uint16) & 0xFFF0)


class Case(NamedTuple):
    """Each argument is a shape in the letters of the sizes, and after a colon its kind if it is no plain float."""

    name: str
    arguments: str
    function: Callable
    has_gradient: bool = True

    def inputs(self, sizes=SMALL, dtype=torch.float64):
        return [draw(argument, sizes, dtype) for argument in self.arguments.split(",")]

    def __call__(self, *inputs):
        results = self.function(*inputs)
        results = results.data if isinstance(results, Banded) else results
        return tuple(y for y in results if y is not None) if isinstance(results, tuple) else (results,)


def draw(argument, sizes, dtype):
    words, _, kind = argument.partition(":")
    shape = [sizes[word] if word in sizes else int(word) for word in words.split()]
    match kind.strip():
        case "":
            return torch.randn(shape).to(dtype)
        case "positive":
            return (torch.rand(shape) + 0.5).to(dtype)
        case "single":
            return torch.randn(shape)
        case "bool":
            return torch.rand(shape) < 0.7
        case "bytes":
            return torch.randint(256, shape, dtype=torch.uint8)
        case "lengths":
            return torch.randint(3, sizes["t"] + 1, shape)
        case "ones":
            return torch.ones(shape, dtype=torch.long)


def products():
    for name in ("real", "log", "max_plus", "min_plus", "max_min"):
        yield Case(f"matmul {name}", "b m k, k n", lambda a, b, name=name: sr.matmul(a, b, name))
    yield Case("matmul max_times", "m k:positive, b k n:positive", lambda a, b: sr.matmul(a, b, "max_times"))
    yield Case("matmul boolean", "m k:bool, k n:bool", lambda a, b: sr.matmul(a, b, "boolean"), False)
    yield Case("matmul entropy", "2 b m k, 2 k n", lambda a, b: sr.read(sr.matmul(a, b, "entropy"), "entropy"))
    yield Case("matmul sampled", "m k, k n", lambda a, b: sr.matmul(a, b, "sampled", seed=1), False)
    yield Case("matmul budget", "b m k, b k n", lambda a, b: sr.matmul(a, b, "log", budget=1 << 10))
    yield Case("matmul_argmax", "b m k, 1 k n", lambda a, b: sr.matmul_argmax(a, b, "max_plus"))
    yield Case("sum", "b m k", lambda x: sr.sum(x, -2, "log", keepdims=True))
    yield Case("sum kl", "m k, m k", lambda p, q: sr.sum(sr.lift_pair(p, q, "kl"), 1, "kl"))
    yield Case("sum kmax", "m k", lambda x: sr.read(sr.sum(sr.lift(x, "kmax", k=2), 1, "kmax"), "kmax"))
    yield Case("sum_argmax", "b m k", lambda x: sr.sum_argmax(x, 0, "min_plus"))
    for function in (sr.dot, sr.add, sr.mul):
        yield Case(function.__name__, "b 1 k, m k", lambda a, b, f=function: f(a, b, "log"))
    yield Case("einsum", "b m k, k n n, 1 m", lambda *x: sr.einsum("...ij,jkk,...i -> k...", *x, semiring="log"))
    yield Case("einsum implicit", "2 k m, 2 n 1", lambda *x: sr.einsum("jk,ij", *x, semiring="entropy"))
    yield Case("power", "b n n", lambda x: sr.power(x, 5, "log"))
    yield Case("closure", "n n:positive", lambda x: sr.closure(x, "min_plus"))


def bands():
    def band(data):
        return Banded(data, 2, 0)

    for f in (banded.matmul, banded.add, banded.mul):
        yield Case(f"banded {f.__name__}", "b n 3, n 4", lambda a, b, f=f: f(band(a), Banded(b, 1, 2), "real"))
    yield Case("banded matmul_dense", "n 3, b n k", lambda a, x: banded.matmul_dense(band(a), x, "log"))
    yield Case("banded dense_matmul", "k n, b n 3", lambda x, b: banded.dense_matmul(x, band(b), "max_plus"))
    yield Case("banded from_dense", "b n n", lambda x: Banded.from_dense(x, 1, 2, "real"))
    for f, rest in [(Banded.to_dense, ()), (Banded.transpose, ()), (Banded.reband, (1, 2)), (Banded.shift, (1, 0))]:
        yield Case(f"banded {f.__name__}", "b n 3", lambda a, f=f, rest=rest: f(band(a), *rest, "real"))
    for f, shape in [(Banded.from_scipy, "b 3 n"), (Banded.from_gbmv, "b n 3"), (Banded.from_gbsv, "b n 4")]:
        yield Case(f"banded {f.__name__}", shape, lambda ab, f=f: f(ab, 1, 1))
    for f in (Banded.to_scipy, Banded.to_gbmv, Banded.to_gbsv):
        yield Case(f"banded {f.__name__}", "b n 3", lambda a, f=f: f(Banded(a, 1, 1)))


def layers():
    yield Case("conv1d", "k t, m k 3", lambda x, w: conv.conv1d(x, w, stride=3, padding="same_lower"))
    yield Case(
        "conv2d", "b 4 t n, 4 2 3 2, 4", lambda *x: conv.conv2d(*x, stride=(2, 1), padding=1, dilation=(1, 2), groups=2)
    )
    yield Case(
        "conv_transpose1d", "b k t, k m 3, m", lambda *x: conv.conv_transpose1d(*x, stride=2, padding="same_upper")
    )
    options = {"stride": 2, "asymmetric_padding": (0, (1, 2)), "output_padding": (1, 0), "groups": 2}
    yield Case("conv_transpose2d", "b 4 t n, 4 m 3 2", lambda x, w: conv.conv_transpose2d(x, w, **options))
    yield Case(
        "lstm", "b t 3, 8 3, 8 2, 8, 8, b:lengths", lambda x, *w: rnn.Layer.torch("lstm", *w[:4]).apply(x, lengths=w[4])
    )
    gru = rnn.Cell("gru_reset_before", "softsign")
    yield Case(
        "gru",
        "t b 3, 3 12, 4 12, b 4, t b:bool",
        lambda x, w, u, h0, mask: rnn.Layer.keras(gru, w, u).apply(
            x, h0=h0, mask=mask, time_major=True, return_sequences=True
        ),
    )
    yield Case("stack", "b t 3, 2 16 3, 2 16 4", lambda x, w, r: rnn.Stack.onnx("lstm", w, r).apply(x))
    # Straight-through gradients are no finite differences.
    yield Case("approx multiply", "b 1:single, k:single", lambda x, w: approx.multiply(x, w, MITCHELL), False)
    yield Case("approx linear", "b k:single, n k:single, n:single", lambda *x: approx.linear(*x, MITCHELL), False)
    yield Case(
        "approx conv2d", "b k t n:single, m k 2 2:single", lambda *x: approx.conv2d(*x, None, MITCHELL, stride=2), False
    )
    yield Case("approx matmul8", "m k:bytes, n k:bytes", lambda x, w: approx.matmul8(x, w, CIRCUIT), False)


MODELS = {
    "chain": ("b t k, k k, k, k, b:lengths", lambda e, t, s, f, n: st.LinearChain(e, t, start=s, end=f, lengths=n)),
    "masked chain": ("b t k, k k, b t:bool", lambda e, t, mask: st.LinearChain(e, t, mask=mask)),
    "banded chain": (
        "b t k, k 2",
        lambda e, t: st.LinearChain.from_banded(e, Banded(t, 1, 0), schedule=st.Schedule.every(2)),
    ),
    "own chain": ("b t k, b k k, b k", lambda e, t, s: st.LinearChain(e, t, start=s)),
    "packed chain": (
        "b 3 k, k k, b:ones",
        lambda e, t, n: st.LinearChain.from_packed(e.reshape(-1, e.shape[2]), t, 3 * n),
    ),
    "edges": ("b t k k", st.LinearChain.from_edges),
    "segments": ("b t m k, k k, b:lengths", lambda s, t, n: st.SemiMarkov(s, t, lengths=n)),
    "binary tree": ("b t t k", st.BinaryTree),
    "dependency tree": ("b t t, b:lengths", lambda arcs, n: st.DependencyTree(arcs, lengths=n, multi_root=True)),
    "spanning tree": ("b t t, b:lengths", lambda arcs, n: st.SpanningTree(arcs, lengths=n)),
    "grammar": ("b t 2, 2 4 4, b 2, b:lengths", lambda *x: st.Pcfg(*x[:3], lengths=x[3])),
    "ctc": ("t b k, b m:ones, b:lengths, b:ones", st.Ctc),
    "alignment": ("b t n, n", lambda matches, gap: st.Alignment(matches, -0.5, gap)),
    "dtw": ("b t n, b:lengths", lambda scores, n: st.Dtw(scores, band=1, lengths_a=n)),
    "series": ("b t k, b n k", lambda x, y: st.Dtw.from_series(x, y, 2.0)),
    "monotonic": ("b n t, b:ones", lambda scores, n: st.MonotonicAlignment(scores, token_lengths=2 * n)),
    "transducer": ("b t 3, b t 2", st.Transducer),
    "logits": ("b t 3 k, b 2:ones, b:lengths", lambda x, y, n: st.Transducer.from_logits(x, y, input_lengths=n)),
    "additive": ("b t k, b 3 k, b 2:ones", st.Transducer.from_additive),
    "affine": ("b t n, b", lambda matches, gap: st.AffineAlignment(matches, gap, -0.5, mode="local")),
    "sequences": (
        "k k, b t:ones, b n:ones",
        lambda table, a, b: st.AffineAlignment.from_sequences(a.cumsum(1) % 2, b, table, -1.0, -0.5),
    ),
}


def models():
    quantities = {
        "log_partition": (True, lambda model: model.log_partition()),
        "log_prob": (True, lambda model: model.log_prob(model.best().indices)),
        "entropy": (True, lambda model: model.entropy()),
        "best": (True, lambda model: model.best()),
        "topk": (True, lambda model: model.topk(1)),
        "marginals": (True, lambda model: model.marginals()),
        "counts": (True, lambda model: tuple(model.counts().values())),
        "indicator": (False, lambda model: model.indicator(model.best().indices)),
        "sample": (False, lambda model: model.sample(3, 2)),
    }
    chains = {"edge_marginals": (True, lambda chain: chain.edge_marginals())}
    own = {
        "masked chain": chains,
        "packed chain": chains,
        "edges": chains,
        "ctc": {
            "loss": (True, lambda ctc: (ctc.loss(), ctc.loss("none"))),
            "spans": (False, lambda ctc: ctc.spans(ctc.best().indices)),
        },
        "spanning tree": {
            "conllu": (False, lambda trees: trees.heads_from_conllu(trees.heads_to_conllu(trees.sample(1, 2)))),
        },
        "grammar": {"span_marginals": (True, lambda grammar: grammar.span_marginals())},
        "series": {"diagonal_marginals": (True, lambda model: model.diagonal_marginals(-1, 2))},
        "logits": {"loss": (True, lambda model: (model.loss(), model.loss("none")))},
        "alignment": {
            "gap_marginals": (True, lambda model: model.gap_marginals()),
            "gap_indicators": (False, lambda model: model.gap_indicators(model.best().indices)),
        },
    }
    for model, (arguments, build) in MODELS.items():
        for name, (has_gradient, ask) in (quantities | own.get(model, {})).items():
            if name == "topk" and model in ("spanning tree", "grammar"):
                continue
            yield Case(f"{model} {name}", arguments, lambda *x, ask=ask, build=build: ask(build(*x)), has_gradient)
    for name in ("kl", "cross_entropy"):
        divergence = getattr(st.LinearChain, name)
        yield Case(
            f"chain {name}",
            "b t k, k k, b t k",
            lambda p, t, q, f=divergence: f(st.LinearChain(p, t), st.LinearChain(q, t)),
        )
    yield Case(
        "series kl", "b t k, b n k, b n k", lambda x, y, z: st.Dtw.from_series(x, y).kl(st.Dtw.from_series(x, z))
    )
    yield Case(
        "linear sequences",
        "k k, b t:ones, b n:ones",
        lambda table, a, b: st.Alignment.from_sequences(a, b, table, -1, -2).gap_marginals(),
    )
    yield Case("dtw pairwise", "b t k, m n k", lambda xs, ys: dtw.pairwise(xs, ys, band=1))
    yield Case("dtw distance", "t, n", dtw.distance)
    yield Case("tree kl", "b t t, b t t", lambda p, q: st.DependencyTree(p).kl(st.DependencyTree(q)))
    yield Case("ctc kl", "t b k, t b k, b m:ones, b:lengths, b:ones", lambda p, q, *x: st.Ctc(p, *x).kl(st.Ctc(q, *x)))


CASES = [*products(), *bands(), *layers(), *models()]
