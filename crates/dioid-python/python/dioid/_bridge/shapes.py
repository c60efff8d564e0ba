"""The shapes of results for symbolic sizes, which Rust cannot compute with.

Rust has already checked the call at example sizes, so a rule only has to say where each size comes from. An
entry without a rule still compiles, once for each new size.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import reduce
from types import SimpleNamespace
from typing import Any, TypeAlias

from .calls import Call

Shape: TypeAlias = tuple[Any, ...]

#: From the inputs' shapes and the options, by name, and the results' shapes at the example sizes.
Rule: TypeAlias = Callable[[Any, Any, Sequence[Shape]], Sequence[Shape]]


def of(call: Call, inputs: Sequence[Shape], examples: Sequence[Shape]) -> list[Shape]:
    """Return the shapes of a call's results, given those at the example sizes."""

    def under(
        transforms: Sequence[Mapping[str, Any]], inputs: Sequence[Shape], examples: Sequence[Shape]
    ) -> list[Shape]:
        if not transforms:
            named = SimpleNamespace(**dict(zip(call.inputs, inputs, strict=True)))
            # A rule may go on to results that only some calls have, such as an LSTM's `c`.
            return list(RULES[call.name](named, SimpleNamespace(**call.options), examples)[: len(examples)])
        *earlier, last = transforms
        if last["kind"] == "vjp":
            return [inputs[at] for at in last["inputs"]]
        slices = [shape[1:] if at in last["inputs"] else shape for at, shape in enumerate(inputs)]
        count = inputs[last["inputs"][0]][0]
        return [(count, *shape) for shape in under(earlier, slices, [shape[1:] for shape in examples])]

    return under(call.transforms, inputs, examples)


def _broadcast(a: Shape, b: Shape) -> Shape:
    a, b = (1,) * (len(b) - len(a)) + a, (1,) * (len(a) - len(b)) + b
    return tuple(y if isinstance(x, int) and x == 1 else x for x, y in zip(a, b, strict=True))


def _leading(options: Any) -> int:
    """Return the number of component axes."""
    return int(options.semiring in ("entropy", "cross_entropy", "kl", "kmax"))


def _batch(x: Any, options: Any, axes: int) -> Shape:
    """Return the components and the batch of two operands, each of which ends in so many other `axes`."""
    leading = _leading(options)
    a, b = (shape[leading : len(shape) - axes] for shape in (x.a, x.b))
    return (*x.a[:leading], *_broadcast(a, b))


def _product(x: Any, options: Any, _: Sequence[Shape]) -> list[Shape]:
    return [(*_batch(x, options, 2), x.a[-2], x.b[-1])] * 2


def _einsum(x: Any, options: Any, _: Sequence[Shape]) -> list[Shape]:
    terms, arrow, result = "".join(options.equation.split()).replace("...", ".").partition("->")
    leading, shapes = _leading(options), list(vars(x).values())
    # The sizes of each letter, and of the ellipsis.
    sizes: dict[str, Shape] = {".": ()}
    for term, shape in zip(terms.split(","), shapes, strict=False):
        at = leading
        for symbol in term:
            count = len(shape) - leading - len(term) + 1 if symbol == "." else 1
            sizes[symbol], at = _broadcast(sizes.get(symbol, ()), shape[at : at + count]), at + count
    kept = result if arrow else sorted(symbol for symbol in sizes if symbol == "." or terms.count(symbol) == 1)
    return [(*shapes[0][:leading], *(size for symbol in kept for size in sizes[symbol]))]


def _reduction(x: Any, options: Any, _: Sequence[Shape]) -> list[Shape]:
    axis = options.axis % len(x.x)
    return [(*x.x[:axis], *[1] * bool(options.keepdims), *x.x[axis + 1 :])] * 2


def _lifted(scores: Shape, example: Shape) -> list[Shape]:
    return [(*example[: len(example) - len(scores)], *scores)]


def _read(x: Any, options: Any, y: Sequence[Shape]) -> list[Shape]:
    return [(*x.y[1:], x.y[0]) if options.semiring == "kmax" else x.y[len(x.y) - len(y[0]) :]]


def _band(x: Any, _: Any, y: Sequence[Shape]) -> list[Shape]:
    """A band's width follows from options, so it is the example's."""
    return [(*reduce(_broadcast, [shape[:-1] for shape in vars(x).values()]), y[0][-1])]


def _convolution(x: Any, options: Any, y: Sequence[Shape]) -> list[Shape]:
    axes, is_transposed, sizes = len(options.stride), hasattr(options, "output_size"), []
    for axis, (size, taps) in enumerate(zip(x.x[-axes:], x.weight[2:], strict=True)):
        stride, reach = options.stride[axis], options.dilation[axis] * (taps - 1) + 1
        # The kernel's extent, less the padding.
        extra = reach - options.padding_begin[axis] - options.padding_end[axis]
        if not is_transposed:
            sizes.append((size - (1 if options.padding else extra)) // stride + 1)
        elif options.output_size:
            sizes.append(options.output_size[axis])
        else:
            sizes.append((size - 1) * stride + (stride if options.padding else extra) + options.output_padding[axis])
    channels = x.weight[1] * options.groups if is_transposed else x.weight[0]
    return [(*x.x[: -axes - 1], channels, *sizes)]


def _recurrent(x: Any, options: Any, y: Sequence[Shape]) -> list[Shape]:
    """The widths are the example's. `int` ties the compiled code to the weights' sizes, which decide them."""
    for size in (size for name, shape in vars(x).items() if name[0].isdigit() for size in shape):
        int(size)
    rows = x.x[int(options.time_major)]
    if hasattr(options, "layers"):
        return [(*x.x[:2], y[0][2]), *((state[0], rows, state[2]) for state in y[1:])]
    steps = x.x[:2] if options.return_sequences else (1, rows) if options.time_major else (rows, 1)
    return [(rows, y[0][1]), (*steps, y[1][2]), *((rows, state[1]) for state in y[2:])]


def _model(layout: Callable[[Any], tuple[Shape, Shape]]) -> Rule:
    """Return a structured model's rule, from the shapes of its marginals and of its indices."""

    def rule(x: Any, options: Any, _: Sequence[Shape]) -> list[Shape]:
        marginals, (rows, *structure) = layout(x)
        # Packed rows have no axis of their own among the indices.
        batch = () if hasattr(options, "packed") else (rows,)
        match options.quantity:
            case "counts":
                return list(vars(x).values())
            case "marginals" | "indicator":
                return [marginals]
            case "diagonal_marginals":
                return [(*marginals[:2], options.last - options.first + 1)]
            case "log_prob":
                return [(rows, *x.indices[len(batch) : len(x.indices) - len(structure)])]
            case "best":
                return [(rows,), (*batch, *structure)]
            case "topk":
                return [(rows, options.k), (*batch, options.k, *structure)]
            case "sample":
                return [(*batch, options.count, *structure)]
            case "edge_marginals" if not batch:
                return [(*marginals, marginals[1])]
            case "edge_marginals":
                return [(rows, max(marginals[1] - 1, 0), marginals[2], marginals[2])]
            case "gap_marginals" | "gap_indicators":
                return [marginals[:2], marginals[::2]]
            case "span_marginals":
                return [(rows, marginals[1], marginals[1], x.roots[-1])]
            case "heads_from_conllu" | "heads_to_conllu":
                return [x.heads]
            case "spans":
                return [x.targets] * 3
            case "loss" if options.reduction != "none":
                return [()]
            case _:
                return [(rows,)]

    return rule


def _chain(x: Any) -> tuple[Shape, Shape]:
    marginals = (x.edges[0], x.edges[1] + 1, x.edges[2]) if hasattr(x, "edges") else x.emissions
    return marginals, marginals[:2] if len(marginals) == 3 else (x.lengths[0], marginals[0])


def _nodes(main: Shape) -> tuple[Shape, Shape]:
    return main, (main[0], max(2 * main[1] - 1, 0), 3)


def _warping(x: Any) -> tuple[Shape, Shape]:
    rows, n, m = x.scores if hasattr(x, "scores") else (*x.x[:2], x.y[1])
    return (rows, n, m), (rows, max(n + m - 1, 0), 2)


def _transducer(x: Any) -> tuple[Shape, Shape]:
    rows, frames = next(iter(vars(x).values()))[:2]
    symbols = x.emits[2] if hasattr(x, "emits") else x.targets[1]
    return (rows, frames, symbols), (rows, symbols)


def _matches(x: Any) -> Shape:
    shape: Shape = x.matches if hasattr(x, "matches") else (*x.a, x.b[1])
    return shape


def _linear_gaps(x: Any) -> tuple[Shape, Shape]:
    rows, n, m = _matches(x)
    return (rows, n, m), (rows, n + m, 2)


def _affine_gaps(x: Any) -> tuple[Shape, Shape]:
    rows, n, m = _matches(x)
    # Unlike `min`, this does not tie the compiled code to which is the smaller.
    return (rows, n, m), (rows, (n + m - abs(n - m)) // 2, 2)


RULES: dict[str, Rule] = {
    "semiring.matmul": _product,
    "semiring.matmul_argmax": _product,
    "semiring.dot": lambda x, options, _: [_batch(x, options, 1)],
    "semiring.add": lambda x, options, _: [_batch(x, options, 0)],
    "semiring.mul": lambda x, options, _: [_batch(x, options, 0)],
    "semiring.sum": _reduction,
    "semiring.sum_argmax": _reduction,
    "semiring.einsum": _einsum,
    "semiring.power": lambda x, *_: [x.x],
    "semiring.closure": lambda x, *_: [x.x],
    "semiring.lift": lambda x, _, y: _lifted(x.scores, y[0]),
    "semiring.lift_pair": lambda x, _, y: _lifted(x.p, y[0]),
    "semiring.read": _read,
    **dict.fromkeys(
        [f"banded.{name}" for name in ("matmul", "add", "mul", "from_dense", "transpose", "reband", "shift")]
        + [f"banded.{way}_{layout}" for way in ("from", "to") for layout in ("gbmv", "gbsv")],
        _band,
    ),
    "banded.matmul_dense": lambda x, *_: [(*_broadcast(x.a[:-2], x.x[:-2]), *x.x[-2:])],
    "banded.dense_matmul": lambda x, *_: [(*_broadcast(x.x[:-2], x.b[:-2]), *x.x[-2:])],
    "banded.to_dense": lambda x, *_: [(*x.a[:-1], x.a[-2])],
    "banded.from_scipy": lambda x, *_: [(*x.ab[:-2], x.ab[-1], x.ab[-2])],
    "banded.to_scipy": lambda x, *_: [(*x.a[:-2], x.a[-1], x.a[-2])],
    **dict.fromkeys([f"conv.conv{kind}{axes}d" for kind in ("", "_transpose") for axes in (1, 2)], _convolution),
    "approx.multiply": lambda x, *_: [_broadcast(x.x, x.weight)],
    "approx.linear": lambda x, *_: [(x.x[0], x.weight[0], *x.x[2:])],
    "approx.conv2d": _convolution,
    "approx.matmul8": lambda x, *_: [(x.x[0], x.weight[0])],
    "rnn.Layer": _recurrent,
    "rnn.Stack": _recurrent,
    "structured.LinearChain": _model(_chain),
    "structured.SemiMarkov": _model(lambda x: (x.segments, (*x.segments[:2], 3))),
    "structured.BinaryTree": _model(lambda x: _nodes(x.spans)),
    "structured.DependencyTree": _model(lambda x: (x.arcs, x.arcs[:2])),
    "structured.SpanningTree": _model(lambda x: (x.arcs, x.arcs[:2])),
    "structured.Pcfg": _model(lambda x: _nodes(x.terminals)),
    "structured.Ctc": _model(lambda x: (x.log_probs, x.log_probs[1::-1])),
    "structured.Alignment": _model(_linear_gaps),
    "structured.Dtw": _model(_warping),
    "structured.MonotonicAlignment": _model(lambda x: (x.scores, x.scores[::2])),
    "structured.Transducer": _model(_transducer),
    "structured.AffineAlignment": _model(_affine_gaps),
    "dtw.pairwise": lambda x, *_: [(x.xs[0], getattr(x, "ys", x.xs)[0])],
    "torch.CRF": lambda x, options, _: [(x.tags[not options.batch_first],) * (options.reduction == "none")],
}
