"""Times every job beside its peers on the same inputs, checks dioid's answers, and writes the times as JSON."""

import argparse
import ctypes
import gc
import json
import math
import os
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from functools import partial
from multiprocessing import get_context
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from workloads import Arrays, Workload

ROUNDS = 3
ROUND_SECONDS = 0.5
M_MMAP_THRESHOLD = -3


def fastest(call: Callable[[], object]) -> float:
    times: list[float] = []
    while sum(times) < ROUND_SECONDS:
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return min(times)


def peak_bytes(call: Callable[[], object]) -> int:
    """How far the process's resident memory rises during a call, from a thread that has kept no scratch."""

    def resident(field: str) -> int:
        return int(re.findall(rf"{field}:\s*(\d+) kB", Path("/proc/self/status").read_text())[0]) << 10

    with ThreadPoolExecutor(1) as fresh:
        fresh.submit(gc.collect).result()
        ctypes.CDLL(None).malloc_trim(0)
        Path("/proc/self/clear_refs").write_text("5")  # It resets the peak.
        before = resident("VmRSS")
        fresh.submit(call).result()
        return max(resident("VmHWM") - before, 0)


def memories(titles: list[str]) -> dict[str, list[int]]:
    """The peaks of both calls of some Python jobs. It slows the process's allocator for good."""
    import calls

    # Larger blocks than this then come from the system and go back to it, so no call reuses pages unseen.
    ctypes.CDLL(None).mallopt(M_MMAP_THRESHOLD, 64 << 10)
    found = {}
    for title, _, *pair in calls.jobs():
        if title in titles:
            for call in pair:
                call()
            found[title] = [peak_bytes(call) for call in pair]
    return found


def race_calls(peer: str, calls: list[Callable[[], object]]) -> dict[str, Any]:
    """Takes dioid's call, and then the peer's."""
    for call in calls:
        call()
    ours, theirs = map(min, zip(*([fastest(call) for call in calls] for _ in range(ROUNDS))))
    return {"seconds": ours, "peers": {peer: theirs}}


def run_dioid(work: "Workload", runner: Path) -> tuple[float, "Arrays"]:
    from safetensors import safe_open
    from safetensors.numpy import load_file, save_file

    tensors = {f"in.{k}": v for k, v in work.inputs.items()} | {f"cot.{k}": v for k, v in work.cotangents.items()}
    metadata = {"op": work.op, "attrs": json.dumps(work.attrs)} | ({"wrt": json.dumps(work.wrt)} if work.wrt else {})
    with tempfile.TemporaryDirectory() as questions, tempfile.TemporaryDirectory() as answers:
        save_file(tensors, f"{questions}/job.safetensors", metadata)
        subprocess.run([runner, questions, answers, "--time"], check=True, stdout=subprocess.DEVNULL)
        path = Path(answers, "job.safetensors")
        with safe_open(path, "np") as answer:
            said = answer.metadata() or {}
        if "seconds" not in said:
            sys.exit(f"{work.op} gave no time: {said}")
        return float(said["seconds"]), load_file(path)


def verify(work: "Workload", answer: "Arrays") -> None:
    import numpy as np

    names = [f"out.{work.output}", *(f"grad.{name}" for name in work.wrt)]
    for name, result in zip(names, work.reference()):
        want = np.asarray(result, np.float64)
        if name not in answer or answer[name].shape != want.shape:
            sys.exit(f"{work.op}: {name} is missing or misshapen")
        known = ~np.isnan(want)
        error = np.linalg.norm((answer[name] - want)[known]) / np.linalg.norm(want[known])
        # A peer may split the gradient of a tie, so gradients get more room.
        if not error <= (1e-4 if name.startswith("out.") else 1e-2):
            sys.exit(f"{work.op}: {name} is wrong by {error:.2g}")


def race(build: Callable[[], "Workload"], runner: Path) -> dict[str, Any]:
    work = build()
    for call in work.peers.values():
        call()
    peers, ours = dict.fromkeys(work.peers, math.inf), math.inf
    for _ in range(ROUNDS):
        peers = {peer: min(peers[peer], fastest(call)) for peer, call in work.peers.items()}
        seconds, answer = run_dioid(work, runner)
        ours = min(ours, seconds)
    verify(work, answer)
    return {"seconds": ours, "peers": peers, "terms": work.terms, "limit": work.limit}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runner", type=Path, help="an optimised case-runner")
    parser.add_argument("threads", type=int)
    parser.add_argument("results", type=Path)
    parser.add_argument("words", nargs="*", help="keep only the jobs whose family or title holds one of them")
    args = parser.parse_args()

    cores = sorted(os.sched_getaffinity(0))
    if len(cores) < args.threads:
        sys.exit(f"{args.threads} threads need as many cores, but there are {len(cores)}")
    # Libraries size their pools as they load, so nothing numeric is imported before this.
    os.sched_setaffinity(0, cores[: args.threads])
    pools = ["RAYON_NUM_THREADS", "OMP_NUM_THREADS", "NUMBA_NUM_THREADS"]
    os.environ.update(dict.fromkeys(pools, str(args.threads)), JAX_PLATFORMS="cpu")
    import calls
    from jobs import FAMILIES

    results = []

    def run(family: str, title: str, passes: str, measure: Callable[[], dict[str, Any]]) -> None:
        if not args.words or any(word in f"{family} {title}" for word in args.words):
            result = measure()
            seconds, peer = result["seconds"], min(result["peers"].values())
            print(f"{title:64} {passes:8} {1e3 * seconds:8.3f} ms {peer / seconds:7.2f}x", flush=True)
            results.append({"family": family, "title": title, "passes": passes, **result})

    for title, peer, *pair in calls.jobs():
        run("Whole jobs from Python", title, "", partial(race_calls, peer, pair))
    if results and args.threads == 1:
        with ProcessPoolExecutor(1, get_context("spawn")) as child:
            peaks = child.submit(memories, [result["title"] for result in results]).result()
        results[:] = [result | {"bytes": peaks[result["title"]]} for result in results]
    for family, jobs in FAMILIES.items():
        for job in jobs:
            run(family, job.title, job.passes, partial(race, job.build, args.runner))
    args.results.write_text(json.dumps(results, indent=1))


if __name__ == "__main__":
    main()
