"""The GPU benchmark's peer: PyTorch on the same jobs, by device events, with TF32 off.

PyTorch has no semiring products, so those rows form every term, where that fits in memory. Its
chains and its soft-DTW are loops of basic operations, and RNN-T is torchaudio's, if that is
installed. Banded, sharded and approximate products have no peer here.
"""

import sys
from collections.abc import Callable, Sequence
from functools import partial
from importlib import import_module

import torch


def milliseconds(run: Callable[[], object]) -> float:
    """Return the fastest of ten runs, after one to warm up."""
    run()
    times: list[float] = []
    for _ in range(10):
        start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        start.record()
        run()
        end.record()
        end.synchronize()
        times.append(start.elapsed_time(end))
    return min(times)


def time(name: str, shapes: Sequence[Sequence[int]], f: Callable[..., torch.Tensor]) -> None:
    """Print the times of the forward pass, and of both."""
    inputs = [torch.randn(shape, device="cuda") for shape in shapes]
    tracked = [x.clone().requires_grad_() for x in inputs]
    cotangent = torch.randn_like(f(*inputs))
    print(f"{name},{milliseconds(lambda: f(*inputs)):.4f}")
    both = milliseconds(lambda: torch.autograd.grad(f(*tracked), tracked, cotangent))
    print(f"{name}-grad,{both:.4f}")


def terms(a: torch.Tensor, b: torch.Tensor) -> torch.Tensor:
    """Return every a[i, k] + b[k, j]."""
    return a.unsqueeze(-1) + b.unsqueeze(-3)


def scan(xs: torch.Tensor, w: torch.Tensor) -> torch.Tensor:
    """Return the last state of a plain recurrent layer."""
    h = xs[0]
    for x in xs.unbind():
        h = torch.tanh(x + h @ w)
    return h


def recurrent(layer: torch.nn.RNNBase, x: torch.Tensor, *kernels: torch.Tensor) -> torch.Tensor:
    """Return the outputs of a cuDNN layer that has these kernels."""
    weights = dict(zip(("weight_ih_l0", "weight_hh_l0"), kernels, strict=True))
    outputs: torch.Tensor = torch.func.functional_call(layer, weights, (x,))[0]
    return outputs


def in_bf16(f: Callable[..., torch.Tensor], *inputs: torch.Tensor) -> torch.Tensor:
    """Return f of the rounded inputs."""
    return f(*(x.bfloat16() for x in inputs))


def time_indices() -> None:
    """Time embeddings, and a permutation."""
    for name, rows, width, count in [("embedding", 50_000, 512, 32_768), ("few-rows", 8, 1, 1 << 22)]:
        indices = torch.randint(rows, (count,), device="cuda")
        time(name, [(rows, width)], partial(torch.nn.functional.embedding, indices))
    print(f"permutation,{milliseconds(lambda: torch.randperm(1 << 20, device='cuda')):.4f}")


def time_optimisers() -> None:
    """Time the fused steps, and clipping."""
    leaves = [torch.randn(1024, 1024, device="cuda", requires_grad=True) for _ in range(32)]
    for leaf in leaves:
        leaf.grad = torch.randn_like(leaf)
    print(f"adamw,{milliseconds(torch.optim.AdamW(leaves, fused=True).step):.4f}")
    print(f"sgd,{milliseconds(torch.optim.SGD(leaves, momentum=0.9, fused=True).step):.4f}")
    print(f"clip,{milliseconds(lambda: torch.nn.utils.clip_grad_norm_(leaves, 1.0)):.4f}")


def chain(add: Callable[..., torch.Tensor], emissions: torch.Tensor, transitions: torch.Tensor) -> torch.Tensor:
    """Return each row's sum over its paths, where `add` sums along an axis."""
    first, *rest = emissions.unbind(1)
    for scores in rest:
        first = add(first.unsqueeze(2) + transitions, 1) + scores
    return add(first, 1)


def ctc(targets: torch.Tensor, log_probs: torch.Tensor) -> torch.Tensor:
    """Return the summed loss of full rows."""
    frames, rows, _ = log_probs.shape
    lengths = ((frames,) * rows, (targets.shape[1],) * rows)
    return torch.nn.functional.ctc_loss(log_probs, targets, *lengths, reduction="sum")


def cycle(rows: int, size: int, symbols: int) -> torch.Tensor:
    """Return the integers from 1 to below `symbols`, in turn."""
    return 1 + torch.arange(rows * size, device="cuda").reshape(rows, size) % (symbols - 1)


def crf(tags: torch.Tensor, emissions: torch.Tensor, transitions: torch.Tensor) -> torch.Tensor:
    """Return the log-probability of each row's tags."""
    score = emissions.gather(2, tags.unsqueeze(2)).sum((1, 2)) + transitions[tags[:, :-1], tags[:, 1:]].sum(1)
    return score - chain(torch.logsumexp, emissions, transitions)


def soft_dtw(x: torch.Tensor, y: torch.Tensor) -> torch.Tensor:
    """Return each row's sum over the warping paths of two series of one length, an antidiagonal at a time."""
    rows, size, _ = x.shape
    never, pad = -1e30, torch.nn.functional.pad
    scores = -(x.unsqueeze(2) - y.unsqueeze(1)).square().sum(3)
    # Each line moves one place further to the right, so that the columns are the antidiagonals.
    skewed = pad(scores, (0, size), value=never).flatten(1)[:, :-size].reshape(rows, size, 2 * size - 1)
    last, *rest = skewed.unbind(2)
    diagonal = torch.full_like(last, never)
    for own in rest:
        above = pad(last[:, :-1], (1, 0), value=never)
        last, diagonal = own + torch.stack([diagonal, above, last]).logsumexp(0), above
    return last[:, -1]


def time_rnnt(rows: int, frames: int, size: int, symbols: int) -> None:
    """Time torchaudio's summed loss of full rows."""
    try:
        loss = import_module("torchaudio.functional").rnnt_loss
    except (ImportError, AttributeError, OSError) as error:
        print(f"no rnnt job: {error}", file=sys.stderr)
        return
    targets = cycle(rows, size, symbols).int()
    lengths = [torch.full((rows,), full, dtype=torch.int32, device="cuda") for full in (frames, size)]
    time("rnnt", [(rows, frames, size + 1, symbols)], lambda x: loss(x, targets, *lengths, blank=0, reduction="sum"))


def main() -> None:
    """Time every job."""
    torch.backends.cuda.matmul.allow_tf32 = False
    torch.backends.cudnn.allow_tf32 = False
    print(f"job,milliseconds of PyTorch {torch.__version__}")
    for batch, side in [(1, 2048), (16, 256), (4096, 17)]:
        pair = [(batch, side, side)] * 2
        time(f"real-{batch}x{side}", pair, torch.matmul)
        if batch * side**3 <= 1 << 28:
            time(f"log-{batch}x{side}", pair, lambda a, b: terms(a, b).logsumexp(-2))
            time(f"max_plus-{batch}x{side}", pair, lambda a, b: terms(a, b).max(-2).values)
    layers = [("dcgan", 256, 128, 8, 1), ("to-rgb", 64, 3, 32, 1), ("depthwise", 64, 1, 64, 64)]
    for name, channels, outputs, side, groups in layers:
        layer = partial(torch.nn.functional.conv_transpose2d, stride=2, padding=1, groups=groups)
        time(f"conv-{name}", [(128, channels, side, side), (channels, outputs, 4, 4)], layer)
    separable = partial(torch.nn.functional.conv2d, padding=1, groups=64)
    time("conv-separable", [(128, 64, 56, 56), (64, 1, 3, 3)], separable)
    time("add", [(8192, 4096)] * 2, torch.add)
    time("cast", [(8192, 4096)], lambda x: x.bfloat16())
    time("sum", [(8192, 4096)], lambda x: x.sum(-1))
    time("softmax", [(8192, 4096)], lambda x: x.softmax(-1))
    time("log_softmax", [(2048, 32_000)], lambda x: x.log_softmax(-1))
    time("scan", [(256, 64, 512), (512, 512)], scan)
    time_indices()
    time_optimisers()
    for name, cell, gates in [("lstm", torch.nn.LSTM, 4), ("gru", torch.nn.GRU, 3)]:
        shapes = [(128, 64, 512), (gates * 512, 512), (gates * 512, 512)]
        time(name, shapes, partial(recurrent, cell(512, 512, bias=False).cuda()))
        narrow = partial(recurrent, cell(512, 512, bias=False).cuda().bfloat16())
        time(f"{name}-bf16", shapes, partial(in_bf16, narrow))
    for rows, tags in [(256, 17), (64, 256)]:
        time(f"chain-{tags}", [(rows, 128, tags), (tags, tags)], partial(chain, torch.logsumexp))
        time(f"viterbi-{tags}", [(rows, 128, tags), (tags, tags)], partial(chain, torch.amax))
    time("ctc", [(400, 64, 32)], partial(ctc, cycle(64, 80, 32)))
    time("crf", [(256, 128, 17), (17, 17)], partial(crf, cycle(256, 128, 17)))
    time_rnnt(16, 200, 50, 1024)
    time("soft-dtw", [(128, 256, 8)] * 2, soft_dtw)


if __name__ == "__main__":
    main()
