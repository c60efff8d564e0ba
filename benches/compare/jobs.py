"""The jobs of the comparison, by family. Each is timed for the passes that it lists."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from workloads import (
    Workload,
    approx,
    banded,
    chain,
    conv,
    ctc,
    entropy_matmul,
    log_scan,
    mapped,
    matmul,
    recurrent,
    scan,
    tree,
)


@dataclass
class Job:
    title: str
    passes: str
    build: Callable[[], Workload]


def forward(title: str, build: Callable[..., Workload]) -> list[Job]:
    return [Job(title, "forward", build)]


def both(title: str, build: Callable[..., Workload]) -> list[Job]:
    return [Job(title, "both", build)]


def each(title: str, build: Callable[..., Workload]) -> list[Job]:
    return forward(title, build) + both(title, partial(build, backward=True))


FAMILIES = {
    "Semiring products": [
        *forward("real product, size 512", partial(matmul, "real", 1, 512)),
        *each("log product, size 512", partial(matmul, "log", 1, 512, against_gemm=True)),
        *each("log product, 4 of size 256", partial(matmul, "log", 4, 256)),
        *both("log product, 4 of size 256, scores scaled by 100", partial(matmul, "log", 4, 256, backward=True, scale=100)),
        *both("log product, 4096 of size 17", partial(matmul, "log", 4096, 17, backward=True)),
        *each("max-plus product, size 512", partial(matmul, "max_plus", 1, 512)),
        *forward("max-plus product, 4096 of size 17", partial(matmul, "max_plus", 4096, 17)),
        *both("entropy product, 4 of size 128", partial(entropy_matmul, 4, 128)),
    ],
    "Banded products: 4 of size 4096, with 33 diagonals": [
        *forward("banded real", partial(banded, "real", 4, 4096, 16)),
        *forward("banded max-plus", partial(banded, "max_plus", 4, 4096, 16)),
        *both("banded log", partial(banded, "log", 4, 4096, 16, backward=True)),
    ],
    "Structured models": [
        *both("chain, [32, 128, 17]", partial(chain, "log_partition", 32, 128, 17)),
        *both("chain, [8, 128, 512]", partial(chain, "log_partition", 8, 128, 512)),
        *forward("Viterbi, [32, 128, 17]", partial(chain, "viterbi", 32, 128, 17)),
        *forward("Viterbi, [8, 128, 512]", partial(chain, "viterbi", 8, 128, 512)),
        *both("CTC, [400, 16, 32], targets of 80", partial(ctc, 16, 400, 32, 80)),
        *both("binary tree, [16, 40, 40, 16]", partial(tree, "cky", 16, 40)),
        *both("dependency tree, [16, 40, 40]", partial(tree, "dependency", 16, 40)),
    ],
    "Approximate multipliers: 256 rows, 1024 inputs and 512 outputs": [
        *forward("truncated(8, 6)", partial(approx, "truncated", 256, 1024, 512)),
        *forward("Mitchell's", partial(approx, "mitchell", 256, 1024, 512)),
        *forward("table of 8-bit significands", partial(approx, "table", 256, 1024, 512)),
        *forward("8-bit circuit, by matmul8", partial(approx, "int8", 256, 1024, 512)),
    ],
    "Transposed convolution: stride 2, with a bias": [
        *each("conv, [16, 256, 8, 8] to 128, kernel 4", partial(conv, 16, 256, 128, 8, 4, 2, 1)),
        *each("conv, [16, 64, 32, 32] to 3, kernel 4", partial(conv, 16, 64, 3, 32, 4, 2, 1)),
        *each("conv, [1, 128, 128, 128] to 64, kernel 2", partial(conv, 1, 128, 64, 128, 2, 2, 0)),
        *each("conv, [4, 64, 64, 64] depthwise, kernel 4", partial(conv, 4, 64, 64, 64, 4, 2, 1, groups=64)),
        *each("conv, [3, 67, 17, 17] to 45, kernel 3", partial(conv, 3, 67, 45, 17, 3, 2, 0)),
    ],
    "LSTM and GRU: rows, steps and units": [
        *forward("LSTM, [1, 512, 128]", partial(recurrent, "lstm", 1, 512, 128)),
        *each("LSTM, [32, 64, 256]", partial(recurrent, "lstm", 32, 64, 256)),
        *both("LSTM, [32, 8 to 64, 256]", partial(recurrent, "lstm", 32, 64, 256, backward=True, ragged=True)),
        *forward("GRU, [1, 512, 128]", partial(recurrent, "gru", 1, 512, 128)),
        *both("GRU, [32, 64, 256]", partial(recurrent, "gru", 32, 64, 256, backward=True)),
    ],
    "Loops": [
        *each("scan of p * h + q, [10000, 16]", partial(scan, 10000, 16)),
        *both("log products in a scan, [10000, 4, 16]", partial(log_scan, 10000, 4, 16)),
        *both("the same, with room for 100 carries", partial(log_scan, 10000, 4, 16, carries=100)),
        *both("log products in a scan, [10000, 1, 8]", partial(log_scan, 10000, 1, 8)),
        *both("the same, with room for 100 carries", partial(log_scan, 10000, 1, 8, carries=100)),
        *each("map of tanh(x @ w + b), [2048, 4, 64]", partial(mapped, 2048, 4, 64)),
    ],
}
