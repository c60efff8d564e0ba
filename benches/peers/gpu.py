"""The GPU benchmark's peer: PyTorch on the same jobs, by device events, with TF32 off.

PyTorch has no semiring products, so those rows form every term, where that fits in memory. Its
chains are loops of basic operations. Banded, sharded and approximate products have no peer here.
"""

from collections.abc import Callable, Sequence
from functools import partial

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
    targets = 1 + torch.arange(64 * 80, device="cuda").reshape(64, 80) % 31
    time("ctc", [(400, 64, 32)], partial(ctc, targets))


if __name__ == "__main__":
    main()
