"""Work in the form that `cargo xtask run-cases` takes, each with the same work done by its peers."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import onnx
import onnxruntime
import torch
import torch_struct
import torchcrf
import tropical_gemm
from jax.scipy.special import logsumexp

Arrays = dict[str, np.ndarray]
Call = Callable[[], Any]
RNG = np.random.default_rng(0)


@dataclass
class Workload:
    op: str
    attrs: dict[str, Any]
    inputs: Arrays
    peers: dict[str, Call]
    output: str
    reference: Call
    """Gives `output`, then the gradients of the first names in `wrt`. A NaN in it is not compared."""
    cotangents: Arrays = field(default_factory=dict)
    wrt: Sequence[str] = ()
    terms: int = 0
    """The multiply-adds that the mathematics needs, or the additions with a maximum; 0 if other work dominates."""
    limit: str = "real"
    """Which of the core's two limits bounds those."""

    def counting(self, terms: float, limit: str = "real") -> "Workload":
        """Takes the forward pass's terms. A real product's gradient is two more, and a witness's is none."""
        passes = 3 if self.wrt and limit == "real" else 1
        return replace(self, terms=int(passes * terms), limit=limit)


def normal(*shape: int, scale: float = 1.0) -> np.ndarray:
    return (RNG.standard_normal(shape) * scale).astype(np.float32)


def in_torch(f: Callable[..., Any], arrays: Sequence[np.ndarray], cot: np.ndarray | None = None,
             weights: Sequence[torch.Tensor] = ()) -> Call:
    args = [torch.from_numpy(a).requires_grad_(cot is not None) for a in arrays]
    if cot is None:
        call: Call = torch.no_grad()(lambda: [f(*args)])
        return call
    return lambda: [(y := f(*args)).detach(), *torch.autograd.grad(y, [*args, *weights], torch.from_numpy(cot))]


def in_jax(f: Callable[..., Any], arrays: Sequence[np.ndarray], cot: np.ndarray | None = None) -> Call:
    def both_passes(g: jax.Array, *args: jax.Array) -> object:
        y, pull = jax.vjp(f, *args)
        return y, *pull(g)

    compiled = jax.jit((lambda *args: [f(*args)]) if cot is None else both_passes)
    args = [jnp.asarray(a) for a in (arrays if cot is None else [cot, *arrays])]
    return lambda: jax.block_until_ready(compiled(*args))


def in_onnxruntime(op: str, x: np.ndarray, weights: Arrays, **attrs: Any) -> Call:
    h = onnx.helper
    graph = h.make_graph([h.make_node(op, ["x", *weights], ["y"], **attrs)], op,
                         [h.make_tensor_value_info("x", onnx.TensorProto.FLOAT, x.shape)],
                         [h.make_tensor_value_info("y", onnx.TensorProto.FLOAT, None)],
                         [onnx.numpy_helper.from_array(w, name) for name, w in weights.items()])
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    model = h.make_model(graph, opset_imports=[h.make_opsetid("", 17)], ir_version=9)
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    return lambda: session.run(None, {"x": x})


def workload(op: str, attrs: dict[str, Any], inputs: Arrays, peers: dict[str, Call], output: str,
             cot: np.ndarray | None, reference: Call | None = None) -> Workload:
    """The reference is the first peer, unless one is given."""
    reference = reference or next(iter(peers.values()))
    if cot is None:
        return Workload(op, attrs, inputs, peers, output, reference)
    return Workload(op, attrs, inputs, peers, output, reference, {output: cot},
                    [name for name, a in inputs.items() if a.dtype == np.float32])


def limit_of(semiring: str) -> str:
    return "max_plus" if semiring == "max_plus" else "real"


def matmul(semiring: str, batch: int, n: int, *, backward: bool = False, scale: float = 1.0,
           against_gemm: bool = False) -> Workload:
    a, b = normal(batch, n, n, scale=scale), normal(batch, n, n, scale=scale)
    cot = normal(batch, n, n) if backward else None
    reference = in_torch(lambda a, b: (a.exp() @ b.exp()).log(), [a, b], cot) if against_gemm else None
    if semiring == "real" or against_gemm:
        peers = {"PyTorch, a real product": in_torch(torch.matmul, [a, b], cot)}
    else:
        reduce = {"log": logsumexp, "max_plus": jnp.max}[semiring]
        peers = {"JAX, forming every term": in_jax(lambda a, b: reduce(a[..., None] + b[:, None], axis=2), [a, b], cot)}
        if semiring == "log":
            peers["torch-struct, forming every term"] = in_torch(torch_struct.LogSemiring.matmul, [a, b], cot)
        else:
            # With a backward pass to do, the peer is timed on its witnesses alone.
            f = tropical_gemm.maxplus_matmul_with_argmax if backward else tropical_gemm.maxplus_matmul
            name = "tropical-gemm, witnesses and no gradients" if backward else "tropical-gemm"
            peers[name] = lambda: [f(x, y) for x, y in zip(a, b)]
    work = workload("semiring.matmul", {"semiring": semiring}, {"a": a, "b": b}, peers, "y", cot, reference)
    return work.counting(batch * n**3, limit_of(semiring))


def entropy_matmul(batch: int, n: int) -> Workload:
    a, b, cot = (normal(2, batch, n, n) for _ in range(3))
    peers = {"torch-struct, forming every term": in_torch(torch_struct.EntropySemiring.matmul, [a, b], cot)}
    return workload("semiring.matmul", {"semiring": "entropy"}, {"a": a, "b": b}, peers, "y", cot)


def banded(semiring: str, batch: int, n: int, half: int, *, backward: bool = False) -> Workload:
    w = 2 * half + 1
    a, b = normal(batch, n, w), normal(batch, n, w)
    cot = normal(batch, n, 2 * w - 1) if backward else None
    zero, times, reduce = {"real": (0.0, jnp.multiply, jnp.sum), "log": (-1e5, jnp.add, logsumexp),
                           "max_plus": (-1e5, jnp.add, jnp.max)}[semiring]

    def product(a: jax.Array, b: jax.Array) -> jax.Array:
        rows = jnp.pad(a, ((0, 0), (half, half), (w - 1, w - 1)), constant_values=zero)
        terms = [times(rows[:, s:s + n, w - 1 - s:3 * w - 2 - s], b[:, :, s, None]) for s in range(w)]
        return sum(terms[1:], terms[0]) if semiring == "real" else reduce(jnp.stack(terms), axis=0)

    peer = in_jax(product, [a, b], cot)
    name = "JAX, on padded rows: twice the arithmetic"
    inside = np.full((n, 1), np.nan)  # the peer reads slots outside the matrix, so its corners differ
    inside[2 * w:-2 * w] = 1
    attrs = {"semiring": semiring, "a_lu": half, "a_ld": half, "b_lu": half, "b_ld": half}
    return workload("banded.matmul", attrs, {"a": a, "b": b}, {name: peer}, "y", cot,
                    lambda: [inside * np.asarray(result) for result in peer()]
                    ).counting(batch * n * w * w, limit_of(semiring))


def chain(quantity: str, batch: int, steps: int, tags: int) -> Workload:
    emissions, transitions = normal(batch, steps, tags), normal(tags, tags)

    def rescaled(e: jax.Array, t: jax.Array) -> jax.Array:
        """The fastest known form. Unlike ours it may underflow."""
        transitions = jnp.exp(t)

        def step(alpha: jax.Array, x: jax.Array) -> tuple[jax.Array, None]:
            top = jax.lax.stop_gradient(alpha.max(1, keepdims=True))
            return jnp.log(jnp.exp(alpha - top) @ transitions) + top + x, None

        return logsumexp(jax.lax.scan(step, e[:, 0], e[:, 1:].swapaxes(0, 1))[0], axis=1)

    def viterbi(e: jax.Array, t: jax.Array) -> object:
        def step(best: jax.Array, x: jax.Array) -> tuple[jax.Array, jax.Array]:
            return (best[:, :, None] + t).max(1) + x, best

        def back(tag: jax.Array, best: jax.Array) -> tuple[jax.Array, jax.Array]:
            return (best + t.T[tag]).argmax(1), tag

        last, kept = jax.lax.scan(step, e[:, 0], e[:, 1:].swapaxes(0, 1))
        return last.max(1), jax.lax.scan(back, last.argmax(1), kept, reverse=True)

    crf, mask = torchcrf.CRF(tags), torch.ones(steps, batch, dtype=torch.bool)
    time_major = [emissions.swapaxes(0, 1).copy()]
    if quantity == "viterbi":
        cot = None
        peers = {"JAX, a scan": in_jax(viterbi, [emissions, transitions]), "pytorch-crf": in_torch(crf.decode, time_major)}
    else:
        cot = np.ones(batch, np.float32)
        peers = {"JAX, a rescaled scan that can underflow": in_jax(rescaled, [emissions, transitions], cot),
                 "pytorch-crf": in_torch(lambda e: crf._compute_normalizer(e, mask), time_major, cot, [crf.transitions])}
    inputs = {"emissions": emissions, "transitions": transitions}
    attrs, terms = {"quantity": quantity}, batch * (steps - 1) * tags**2
    if quantity == "viterbi":
        work = workload("chain", attrs, inputs, peers, "score", cot, lambda: peers["JAX, a scan"]()[0][:1])
        return work.counting(terms, "max_plus")
    return workload("chain", attrs, inputs, peers, quantity, cot).counting(terms)


def ctc(batch: int, frames: int, symbols: int, target: int) -> Workload:
    log_probs = torch.from_numpy(normal(frames, batch, symbols)).log_softmax(2).numpy()
    labels = {"targets": RNG.integers(1, symbols, (batch, target)),
              "input_lengths": np.full(batch, frames), "target_lengths": np.full(batch, target)}
    rest, cot = [torch.from_numpy(a) for a in labels.values()], np.ones(batch, np.float32)
    peers = {"PyTorch, its native loss": in_torch(lambda x: torch.nn.functional.ctc_loss(x, *rest, reduction="none"), [log_probs], cot)}
    attrs = {"quantity": "loss", "blank": 0, "reduction": "none", "zero_infinity": False}

    def reference() -> list[np.ndarray]:
        loss, gradient = peers["PyTorch, its native loss"]()
        return [loss, gradient.numpy() - np.exp(log_probs)]

    return workload("ctc", attrs, {"log_probs": log_probs, **labels}, peers, "loss", cot, reference)


def tree(op: str, batch: int, words: int) -> Workload:
    name, scores, model = {"cky": ("spans", normal(batch, words, words, 16), torch_struct.TreeCRF),
                           "dependency": ("arcs", normal(batch, words, words), torch_struct.DependencyCRF)}[op]
    model.set_default_validate_args(False)
    cot = np.ones(batch, np.float32)
    peers = {"torch-struct, by autograd": in_torch(lambda s: model(s).partition.reshape(batch), [scores], cot)}
    attrs = {"quantity": "log_partition"} | ({"multi_root": True} if op == "dependency" else {})
    return workload(op, attrs, {name: scores}, peers, "log_partition", cot)


def keep(v: np.ndarray, bits: int) -> np.ndarray:
    """`v` chopped to its leading `bits` significant bits."""
    return (v.view(np.int32) & -(1 << (24 - bits))).view(np.float32)


def approx(multiplier: str, m: int, k: int, n: int) -> Workload:
    x, w = normal(m, k), normal(n, k)
    peers = {"PyTorch, the exact product": in_torch(torch.nn.functional.linear, [x, w])}
    if multiplier == "int8":
        codes = (np.outer(*2 * [np.arange(256)]) & ~RNG.integers(0, 64, (256, 256))).astype(np.uint16)
        x, w = (RNG.integers(0, 256, a.shape, np.uint8) for a in (x, w))
        return workload("approx.matmul8", {}, {"input": x, "weight": w, "table": codes}, peers, "output", None,
                        lambda: [np.stack([codes[row, w].sum(1) for row in x])])
    table = RNG.uniform(1, 4, (128, 128)).astype(np.float32)

    def truncated(row: np.ndarray) -> np.ndarray:
        bits = [keep(row, 8 - i) - keep(row, 7 - i) for i in range(6)] + [keep(row, 2)]
        return sum(keep(w, 2 + i) * u for i, u in enumerate(bits))

    def mitchell(row: np.ndarray) -> np.ndarray:
        return (row.view(np.uint32) + w.view(np.uint32) - np.uint32(0x3F800000)).view(np.float32)

    def looked_up(row: np.ndarray) -> np.ndarray:
        return table[row.view(np.int32) >> 16 & 127, w.view(np.int32) >> 16 & 127] * keep(row, 1) * keep(w, 1)

    attrs, extra, products = {"truncated": ({"frac_bits": 8, "trunc_bits": 6, "approximate": True}, {}, truncated),
                              "mitchell": ({"frac_bits": 24}, {}, mitchell),
                              "table": ({}, {"table": table}, looked_up)}[multiplier]
    return workload("approx.linear", {"multiplier": multiplier, **attrs}, {"input": x, "weight": w, **extra}, peers,
                    "output", None, lambda: [np.stack([products(row).sum(1) for row in x])])


def conv(batch: int, c_in: int, c_out: int, size: int, kernel: int, stride: int, pad: int, *, groups: int = 1,
         backward: bool = False) -> Workload:
    x, w, bias = normal(batch, c_in, size, size), normal(c_in, c_out // groups, kernel, kernel), normal(c_out)
    out = (size - 1) * stride + kernel - 2 * pad
    cot = normal(batch, c_out, out, out) if backward else None
    f = partial(torch.nn.functional.conv_transpose2d, stride=stride, padding=pad, groups=groups)
    peers = {"PyTorch": in_torch(f, [x, w, bias], cot)}
    if not backward:
        peers["ONNX Runtime"] = in_onnxruntime("ConvTranspose", x, {"w": w, "b": bias}, strides=[stride] * 2,
                                              pads=[pad] * 4, group=groups)
    attrs = {"stride": [stride] * 2, "dilation": [1, 1], "output_padding": [0, 0], "padding": [pad] * 4,
             "groups": groups, "input_view": "contiguous", "weight_view": "contiguous"}
    work = workload("conv.transpose2d", attrs, {"input": x, "weight": w, "bias": bias}, peers, "output", cot)
    # Padding crops what some taps of the outermost pixels would add.
    taps = sum(0 <= at * stride + tap - pad < out for at in range(size) for tap in range(kernel))
    return work.counting(batch * c_in * c_out // groups * taps**2)


def recurrent(cell: str, batch: int, steps: int, units: int, *, backward: bool = False, ragged: bool = False) -> Workload:
    layer = {"lstm": torch.nn.LSTM, "gru": torch.nn.GRU}[cell](units, units)
    params = {name: p.detach().numpy() for name, p in layer.named_parameters()}
    x = normal(steps, batch, units)
    cot = normal(steps, batch, units) if backward else None
    lengths = {"lengths": np.append(RNG.integers(steps // 8, steps, batch - 1), steps)} if ragged else {}

    def run(x: torch.Tensor) -> torch.Tensor:
        if not ragged:
            return layer(x)[0]
        packed = torch.nn.utils.rnn.pack_padded_sequence(x, lengths["lengths"].tolist(), enforce_sorted=False)
        return torch.nn.utils.rnn.pad_packed_sequence(layer(packed)[0])[0]

    peers = {"PyTorch, a packed sequence" if ragged else "PyTorch": in_torch(run, [x], cot, list(layer.parameters()))}
    if not backward and not ragged:
        weights = {"W": params["weight_ih_l0"][None], "R": params["weight_hh_l0"][None],
                   "B": np.concatenate([params["bias_ih_l0"], params["bias_hh_l0"]])[None]}
        reset = {"linear_before_reset": 1} if cell == "gru" else {}
        peers["ONNX Runtime"] = in_onnxruntime(cell.upper(), x, weights, hidden_size=units, **reset)
    inputs = {"x": x, **{f"params.{name}": p for name, p in params.items()}, **lengths}
    work = workload("rnn_stack", {"cell": cell, "time_major": True}, inputs, peers, "output", cot)
    live = lengths["lengths"].sum() if ragged else batch * steps
    return work.counting(live * 2 * params["weight_hh_l0"].size)


def scan(steps: int, width: int, *, backward: bool = False) -> Workload:
    h, p, q = normal(width), RNG.uniform(0, 1, (steps, width)).astype(np.float32), normal(steps, width)
    cot = normal(steps, width) if backward else None

    def loop(h: torch.Tensor, p: torch.Tensor, q: torch.Tensor) -> torch.Tensor:
        return torch.stack([h := a * h + b for a, b in zip(p, q)])

    def compiled(h: jax.Array, p: jax.Array, q: jax.Array) -> jax.Array:
        return jax.lax.scan(lambda h, x: (x[0] * h + x[1],) * 2, h, (p, q))[1]

    peers = {"JAX, a compiled loop": in_jax(compiled, [h, p, q], cot), "PyTorch, a loop": in_torch(loop, [h, p, q], cot)}
    return workload("scan", {"body": "linear"}, {"init": h, "xs.0": p, "xs.1": q}, peers, "ys", cot)


def log_scan(steps: int, rows: int, states: int, *, carries: int | None = None) -> Workload:
    """An HMM's forward algorithm as a user's own loop, perhaps with room for only so many carries."""
    h, emissions, cot = normal(rows, states), normal(steps, rows, states, scale=0.1), normal(rows, states)
    moves = torch.from_numpy(normal(states, states)).log_softmax(1).numpy()

    def compiled(h: jax.Array, emissions: jax.Array, moves: jax.Array) -> jax.Array:
        return jax.lax.scan(lambda h, x: (logsumexp(h[:, :, None] + moves, axis=1) + x, None), h, emissions)[0]

    peers = {"JAX, a compiled loop that forms and keeps every term": in_jax(compiled, [h, emissions, moves], cot)}
    attrs = {"body": "hmm"} | ({} if carries is None else {"budget": carries * h.nbytes})
    return workload("scan", attrs, {"init": h, "xs": emissions, "args.0": moves}, peers, "carry", cot)


def mapped(slices: int, rows: int, width: int, *, backward: bool = False) -> Workload:
    x, w, bias = normal(slices, rows, width), normal(width, width, scale=0.1), normal(width)
    cot = normal(slices, rows, width) if backward else None
    peers = {"JAX, a compiled loop": in_jax(lambda x, w, b: jax.lax.map(lambda r: jnp.tanh(r @ w + b), x), [x, w, bias], cot),
             "JAX, one expression and no loop": in_jax(lambda x, w, b: jnp.tanh(x @ w + b), [x, w, bias], cot),
             "PyTorch, a loop": in_torch(lambda x, w, b: torch.stack([torch.tanh(r @ w + b) for r in x]), [x, w, bias], cot)}
    work = workload("map", {"body": "dense"}, {"xs": x, "args.0": w, "args.1": bias}, peers, "ys", cot)
    return work.counting(x.size * width)
