"""Time whole Python calls beside the tools that they replace, on one thread, and print the manual's table."""

import timeit
from collections.abc import Callable, Iterator
from typing import Any

import dioid
import dioid.torch
import numpy as np
import torch
import torch_struct
import torchcrf
from torch import Tensor

#: A name, the peer's name, and the two calls.
Job = tuple[str, str, Callable[[], Any], Callable[[], Any]]


def trained(loss: Callable[..., Tensor], *inputs: Tensor, parameters: tuple[Tensor, ...] = ()) -> Callable[[], Any]:
    """Return a call that gives the gradients of the inputs and the parameters."""
    leaves = [x.clone().requires_grad_() for x in inputs]
    return lambda: torch.autograd.grad(loss(*leaves).sum(), [*leaves, *parameters])


def crf(rows: int, steps: int, tags: int) -> Iterator[Job]:
    ours, theirs = dioid.torch.CRF(tags, batch_first=True), torchcrf.CRF(tags, batch_first=True)
    ours.load_state_dict(theirs.state_dict())
    emissions, gold = torch.randn(rows, steps, tags), torch.randint(tags, (rows, steps))
    mask = torch.arange(steps) < torch.linspace(steps, steps // 4, rows).unsqueeze(1)

    def step(layer: torch.nn.Module) -> Callable[[], Any]:
        return trained(lambda x: layer(x, gold, mask), emissions, parameters=tuple(layer.parameters()))

    size = f"`[{rows}, {steps}, {tags}]`"
    yield f"CRF, {size}, with gradients", "pytorch-crf", step(ours), step(theirs)
    yield (
        f"CRF, {size}, decoding",
        "pytorch-crf",
        lambda: ours.decode(emissions, mask),
        lambda: theirs.decode(emissions, mask),
    )


def ctc() -> Job:
    logits, rest = (
        torch.randn(400, 16, 32),
        (torch.randint(1, 32, (16, 80)), torch.full([16], 400), torch.full([16], 80)),
    )
    ours = trained(lambda x: dioid.torch.ctc_loss(x.log_softmax(2), *rest), logits)
    theirs = trained(lambda x: torch.nn.functional.ctc_loss(x.log_softmax(2), *rest), logits)
    return "CTC, `[400, 16, 32]`, targets of 80, with gradients", "PyTorch", ours, theirs


def products() -> Iterator[Job]:
    a, b = torch.randn(2, 4, 256, 256)
    ours, theirs = (trained(semiring.matmul, a, b) for semiring in (dioid.torch.LogSemiring, torch_struct.LogSemiring))
    yield "log product, 4 of size 256, with gradients", "torch-struct", ours, theirs
    x, y = a[0, :8, :8].numpy().copy(), b[0, :8, :8].numpy().copy()
    yield (
        "max-plus product of size 8",
        "NumPy, forming every term",
        lambda: dioid.semiring.matmul(x, y, "max_plus"),
        lambda: (x[:, :, None] + y).max(1),
    )


def fastest(call: Callable[[], Any]) -> float:
    """Return the seconds of the fastest of as many calls as fill a fifth of a second or more."""
    timer = timeit.Timer(call)
    return min(timer.repeat(timer.autorange()[0], 1))


def main() -> None:
    torch.manual_seed(0)
    torch.set_num_threads(1)
    dioid.set_num_threads(1)
    print("| Job | Time | Peer | Ratio |\n| --- | --- | --- | --- |")
    for name, peer, *calls in [*crf(32, 128, 17), *crf(1, 12, 9), ctc(), *products()]:
        ours, theirs = np.min([[fastest(call) for call in calls] for _ in range(5)], axis=0)
        time = f"{ours * 1e3:.2f} ms" if ours > 1e-4 else f"{ours * 1e6:.1f} µs"
        print(f"| {name} | {time} | {peer} | {theirs / ours:.3g} |")


if __name__ == "__main__":
    main()
