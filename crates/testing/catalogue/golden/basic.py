"""Tensors' methods and the optimisers, by PyTorch."""

from collections.abc import Callable
from functools import partial

import torch
from cases import Cases
from torch import Tensor


def two_steps(make: Callable[[list[Tensor]], torch.optim.Optimizer], x: Tensor, gradient: Tensor) -> Tensor:
    """Return the parameters after two steps with one gradient."""
    x = x.detach().clone()
    optimiser = make([x])
    for _ in range(2):
        x.grad = gradient.detach().clone()
        optimiser.step()
    return x


def clipped(clip: Callable[[list[Tensor]], object], *gradients: Tensor) -> list[Tensor]:
    """Return the gradients as `clip` leaves them."""
    copies = [gradient.detach().clone() for gradient in gradients]
    holders = [torch.zeros_like(copy) for copy in copies]
    for holder, copy in zip(holders, copies, strict=True):
        holder.grad = copy
    clip(holders)
    return copies


def add(cases: Cases) -> None:
    """Add the family's cases."""
    renamed = {"recip": "reciprocal", "is_nan": "isnan", "is_finite": "isfinite", "max": "amax", "min": "amin"}
    renamed |= {f"{name}_all": name for name in ("sum", "mean", "max", "min")}
    renamed |= {"contiguous": "clone", "and": "logical_and", "or": "logical_or", "not": "logical_not"}
    families: list[tuple[str, list[str], dict[str, int]]] = [
        ("neg abs exp expm1 square recip sin cos tanh sigmoid relu sign floor ceil round", ["m n"], {}),
        ("log log1p sqrt", ["m n:positive"], {}),
        ("is_nan is_finite sum_all mean_all max_all min_all contiguous", ["m n"], {}),
        ("add sub mul div maximum minimum eq ne lt le gt ge", ["m n", "n"], {}),
        ("and or", ["m n:bool", "m 1:bool"], {}),
        ("not", ["m n:bool"], {}),
        ("sum mean max min argmax argmin logsumexp softmax log_softmax", ["m n"], {"dim": -1}),
        ("squeeze unsqueeze", ["m 1 n"], {"dim": 1}),
        ("unbind", ["m n"], {"dim": 0}),
    ]
    for names, arguments, options in families:
        for name in names.split():
            cases.add(name, arguments, partial(getattr(torch, renamed.get(name, name)), **options))

    cases.add("flip", ["m n"], lambda x: x.flip(0))
    cases.add("powf", ["m n:positive"], lambda x: x**1.5)
    cases.add("clamp", ["m n"], lambda x: x.clamp(-0.5, 0.7))
    cases.add("select", ["m 1:bool", "m n", "n"], torch.where)
    cases.add("to_dtype", ["m n"], lambda x: x.int())
    cases.add("sum with keepdim", ["m n"], lambda x: x.sum(0, keepdim=True))
    cases.add("sum_to", ["b m n"], lambda x: x.sum_to_size(3, 1))
    cases.add("matmul", ["b m k", "k n"], torch.matmul)
    cases.add("reshape", ["b m n"], lambda x: x.reshape(3, 10))
    cases.add("broadcast_to", ["m 1"], lambda x: x.expand(2, 3, 5))
    cases.add("permute", ["b m n"], lambda x: x.permute(2, 0, 1))
    cases.add("transpose", ["b m n"], lambda x: x.transpose(0, -1))
    cases.add("slice", ["m n"], lambda x: x[:, 1:3])
    cases.add("slice_step", ["m n"], lambda x: x[:, 1:5:2])
    cases.add("index", ["m n"], lambda x: x[:, 2])
    cases.add("cumsum", ["m n"], lambda x: x.cumsum(0))
    cases.add("argsort", ["m n:ties"], lambda x: x.argsort(dim=0, stable=True))
    cases.add("diagonal", ["b m n"], lambda x: x.diagonal(1, 1, -1))
    cases.add("pad", ["m n"], lambda x: torch.nn.functional.pad(x, (1, 2), value=0.5))
    cases.add("concat", ["m n", "k n"], lambda *parts: torch.cat(parts))
    cases.add("stack", ["m n", "m n"], lambda *parts: torch.stack(parts, 1))
    cases.add("take", ["m n", "k:0..m"], lambda x, at: x[at])
    cases.add("gather", ["m n", "m k:0..n"], lambda x, at: x.gather(1, at))
    cases.add("index_add", ["m n", "k:0..m", "k n"], lambda x, at, terms: x.index_add(0, at, terms))
    cases.add("scatter_add", ["m n", "m k:0..n", "m k"], lambda x, at, terms: x.scatter_add(1, at, terms))
    cases.add("grad", ["m n"], lambda x: torch.autograd.grad(x.tanh().sum(), x, create_graph=True))

    cases.add("zeros", [], lambda: torch.zeros(3, 5, dtype=torch.float64))
    cases.add("ones", [], lambda: torch.ones(3, 5, dtype=torch.int8))
    cases.add("full", [], lambda: torch.full((3, 5), 2.5, dtype=torch.float64))
    cases.add("arange", [], lambda: torch.arange(5))
    cases.add("from_vec", [], lambda: torch.tensor([[1, 2, 3], [4, 5, 6]]))

    sgd = partial(torch.optim.SGD, lr=0.1, momentum=0.9, weight_decay=0.01, nesterov=True)
    adamw = partial(torch.optim.AdamW, lr=0.1, betas=(0.8, 0.9), eps=1e-3)
    cases.add("sgd", ["m n", "m n"], partial(two_steps, sgd))
    cases.add("adamw", ["m n", "m n"], partial(two_steps, adamw))
    cases.add("clip_by_norm", ["m n", "k"], partial(clipped, partial(torch.nn.utils.clip_grad_norm_, max_norm=1.5)))
    cases.add("clip_by_value", ["m n"], partial(clipped, partial(torch.nn.utils.clip_grad_value_, clip_value=0.5)))
