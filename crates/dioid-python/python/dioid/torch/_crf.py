"""A linear-chain CRF with the interface of pytorch-crf."""

from collections.abc import Mapping, Sequence
from typing import Literal, NamedTuple, overload

import torch
from torch import Tensor, nn

from .. import _native
from .._bridge import call
from ..structured import Best, LinearChain
from ._devices import usable


class AllowedMoves(NamedTuple):
    """Bools for the moves `[from, to]` that a `CRF` may make, and for the tags that may begin and end a row."""

    transitions: Tensor
    start: Tensor
    end: Tensor


def allowed_moves(labels: Sequence[str] | Mapping[int, str]) -> AllowedMoves:
    """Return the moves that keep entities well formed, for labels such as `O`, `B-PER` and `I-PER`.

    The scheme is BIO, or BIOES if any label starts with `E` or `S`. BILOU's `L` and `U`, and BMES's `M`, count as
    `E`, `S` and `I`. `labels` may be a model's `id2label`.

    >>> allowed_moves(["O", "B-PER", "I-PER"]).transitions[0].tolist()
    [True, True, False]
    """
    roles = {"O": "O", "B": "B", "I": "I", "M": "I", "E": "E", "L": "E", "S": "S", "U": "S"}
    tags = []
    for index in range(len(labels)):
        prefix, _, entity = labels[index].partition("-")
        if prefix not in roles:
            raise ValueError(f"allowed_moves: label {index} is {labels[index]!r}, but must be O or like B-PER")
        tags.append((roles[prefix], entity))
    has_ends = any(role in "ES" for role, _ in tags)
    start = [role not in "IE" for role, _ in tags]
    end = [role not in "BI" or not has_ends for role, _ in tags]
    transitions = [
        [
            may_end if may_start else role in "BI" and entity == later
            for (_, later), may_start in zip(tags, start, strict=True)
        ]
        for (role, entity), may_end in zip(tags, end, strict=True)
    ]
    return AllowedMoves(*(torch.tensor(table, device="cpu") for table in (transitions, start, end)))


class CRF(nn.Module):
    """A conditional random field, in place of `torchcrf.CRF`.

    Emissions are `[T, B, num_tags]`, and tags and masks `[T, B]`, unless `batch_first`. A mask may have any
    pattern: the steps that are off are left out, as if the row were closed up. A tag of -100 turns its step off.

    `allowed` restricts the moves, in training and in decoding. It is not part of the `state_dict`.

    >>> crf = CRF(3, batch_first=True, allowed=allowed_moves(["O", "B-PER", "I-PER"]))
    >>> emissions = torch.tensor([[[0.0, 5.0, 9.0], [9.0, 0.0, 0.0], [0.0, 0.0, 9.0]]])
    >>> crf.decode(emissions, mask=torch.tensor([[True, False, True]]))
    [[1, 2]]
    """

    def __init__(self, num_tags: int, batch_first: bool = False, *, allowed: AllowedMoves | None = None) -> None:
        if num_tags <= 0:
            raise ValueError(f"CRF: num_tags is {num_tags}, but must be at least 1")
        super().__init__()
        self.num_tags, self.batch_first = num_tags, batch_first
        self.start_transitions = nn.Parameter(torch.empty(num_tags))
        self.end_transitions = nn.Parameter(torch.empty(num_tags))
        self.transitions = nn.Parameter(torch.empty(num_tags, num_tags))
        # They are no buffers, because `to_empty` and Hugging Face's loading would leave those without values.
        self._allowed = None if allowed is None else _checked(allowed, num_tags)
        self._allowed_on: dict[torch.device, AllowedMoves] = {}
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Draw the parameters uniformly from -0.1 to 0.1."""
        for parameter in (self.start_transitions, self.end_transitions, self.transitions):
            nn.init.uniform_(parameter, -0.1, 0.1)

    def extra_repr(self) -> str:
        return f"num_tags={self.num_tags}"

    def forward(
        self,
        emissions: Tensor,
        tags: Tensor,
        mask: Tensor | None = None,
        reduction: Literal["none", "sum", "mean", "token_mean"] = "sum",
    ) -> Tensor:
        """Return the log-likelihood of `tags`: for each row, summed, or averaged over rows or over live steps.

        Tags that make a move which is not allowed are a `ValueError` that names the row and the step. On a GPU, that
        check would wait, so their row has its true log-likelihood of -inf.
        """
        integers = {"tags": self._steps("tags", tags, emissions), "mask": self._steps("mask", mask, emissions)}
        if self._allowed is not None and not emissions.is_cuda:
            integers |= {
                f"allowed_{name}": table for name, table in zip(AllowedMoves._fields, self._allowed, strict=True)
            }
        options = {"batch_first": self.batch_first, "reduction": reduction}
        likelihood: Tensor = call("torch.CRF", self._scores(emissions), integers, **options)[0]
        return likelihood if emissions.is_cpu else likelihood.to(emissions.device)

    @overload
    def decode(self, emissions: Tensor, mask: Tensor | None = None, *, n: None = None) -> list[list[int]]: ...

    @overload
    def decode(self, emissions: Tensor, mask: Tensor | None = None, *, n: int) -> list[list[list[int]]]: ...

    def decode(
        self, emissions: Tensor, mask: Tensor | None = None, *, n: int | None = None
    ) -> list[list[int]] | list[list[list[int]]]:
        """Return each row's best tags at its live steps, or its `n` best paths if it has so many, best first.

        A row that has no path, or whose scores hold NaN, is a `ValueError`.
        """
        with torch.no_grad():
            score, tags = self._search(emissions, mask, n)
        # A path has tags at its live steps alone. So an empty one either has no steps, or does not exist.
        count = 1 if n is None else n
        paths = _native.without_padding(tags.cpu().numpy().reshape(len(tags) * count, tags.shape[-1]))
        rows = [paths[row * count : (row + 1) * count] for row in range(len(tags))]
        for row, own in enumerate(rows):
            if own and not own[0] and score[row].flatten()[0] != 0:
                raise ValueError(f"CRF: row {row} has no path of finite score")
        return paths if n is None else [own[:1] + [path for path in own[1:] if path] for own in rows]

    def decode_tensor(self, emissions: Tensor, mask: Tensor | None = None, *, n: int | None = None) -> Tensor:
        """Return the best tags in the mask's shape, with -1 at steps that are off and in a row without a path.

        The `n` best paths lie along one more axis, which is the first.
        """
        with torch.no_grad():
            tags = self._search(emissions, mask, n).indices
        tags = tags if n is None else tags.transpose(0, 1)
        return (tags if self.batch_first else tags.transpose(-1, -2)).to(emissions.device)

    def marginals(self, emissions: Tensor, mask: Tensor | None = None) -> Tensor:
        """Return each tag's probability at each step, in the emissions' shape. It is 0 at steps that are off."""
        marginals = self.distribution(emissions, mask).marginals()
        return (marginals if self.batch_first else marginals.transpose(0, 1)).to(emissions.device)

    def distribution(self, emissions: Tensor, mask: Tensor | None = None) -> LinearChain[Tensor]:
        """Return the chain of these scores, for entropies, samples and divergences. It is batch-first."""
        return self._chain(self._scores(emissions), self._steps("mask", mask, emissions))

    def _search(self, emissions: Tensor, mask: Tensor | None, n: int | None) -> Best[Tensor]:
        """Return the best path, or the `n` best, which only the CPU can find."""
        if n is None:
            return self.distribution(emissions, mask).best()
        scores, live = self._scores(emissions), self._steps("mask", mask, emissions)
        if emissions.is_cuda:
            scores, live = {name: x.cpu() for name, x in scores.items()}, None if live is None else live.cpu()
        return self._chain(scores, live).topk(n)

    def _chain(self, scores: Mapping[str, Tensor], live: Tensor | None) -> LinearChain[Tensor]:
        if live is not None:
            live = live.bool() if self.batch_first else live.bool().t()
        emissions = scores["emissions"] if self.batch_first else scores["emissions"].transpose(0, 1)
        return LinearChain(emissions, scores["transitions"], start=scores["start"], end=scores["end"], mask=live)

    def _steps(self, name: str, x: Tensor | None, emissions: Tensor) -> Tensor | None:
        """Return tags or a mask, once its shape is checked."""
        if x is not None and x.shape != emissions.shape[:2]:
            raise ValueError(f"CRF: {name} has shape {tuple(x.shape)}, but emissions has {tuple(emissions.shape)}")
        return usable(x)

    def _scores(self, emissions: Tensor) -> dict[str, Tensor]:
        """Return the chain's scores in one dtype, with -inf for what is not allowed."""
        if emissions.dim() != 3 or emissions.shape[2] != self.num_tags:
            raise ValueError(
                f"CRF: emissions has shape {tuple(emissions.shape)}, but needs 3 axes and {self.num_tags} tags"
            )
        moves: Tensor = self.transitions
        scores = {
            "emissions": emissions,
            "transitions": moves,
            "start": self.start_transitions,
            "end": self.end_transitions,
        }
        if self._allowed is not None:
            for name, allowed in self._beside(self._allowed, moves)._asdict().items():
                scores[name] = scores[name].where(allowed, -torch.inf)
        if emissions.dtype != moves.dtype or not (emissions.is_cpu and moves.is_cpu):
            dtype = torch.promote_types(emissions.dtype, moves.dtype)
            scores = {name: usable(x.to(dtype)) for name, x in scores.items()}
        return scores

    def _beside(self, allowed: AllowedMoves, moves: Tensor) -> AllowedMoves:
        """Return the tables on the device of `moves`. The copies are kept, because a CUDA graph cannot capture one."""
        if moves.is_cpu:
            return allowed
        kept = self._allowed_on.get(moves.device)
        # Loading a pickled module with a `map_location` moves the copies too.
        if kept is not None and kept.start.device == moves.device:
            return kept
        # Autograd refuses tensors that were made in inference mode.
        with torch.inference_mode(False):
            copies = AllowedMoves(*(table.to(moves.device) for table in allowed))
        if not torch.compiler.is_compiling() and type(copies.start) is Tensor:
            self._allowed_on[moves.device] = copies
        return copies


def _checked(allowed: AllowedMoves, num_tags: int) -> AllowedMoves:
    tables = [torch.as_tensor(table, device="cpu").clone() for table in allowed]
    for name, table, rank in zip(AllowedMoves._fields, tables, (2, 1, 1), strict=True):
        if table.dtype != torch.bool:
            raise TypeError(f"CRF: allowed.{name} has dtype {table.dtype}, but must be torch.bool")
        if table.shape != (num_tags,) * rank:
            raise ValueError(f"CRF: allowed.{name} has shape {tuple(table.shape)}, but must be {(num_tags,) * rank}")
    return AllowedMoves(*tables)
