"""Turns the times of one thread and of two into the tables and the chart of docs/performance.md."""

import argparse
import json
import platform
import re
import subprocess
from importlib.metadata import version
from itertools import groupby
from pathlib import Path
from typing import Any

Result = dict[str, Any]

BEGIN, END = "<!-- cargo xtask compare writes from here -->", "<!-- to here -->"
PEERS = {
    "PyTorch": "torch",
    "JAX": "jax",
    "ONNX Runtime": "onnxruntime",
    "torch-struct": "torch-struct",
    "pytorch-crf": "pytorch-crf",
    "tropical-gemm": "tropical-gemm",
} | {name: name for name in ["torchaudio", "hmmlearn", "dtaidistance", "tslearn", "monotonic-alignment-search", "parasail"]}


def ratio(result: Result) -> float:
    return float(min(result["peers"].values()) / result["seconds"])


def figure(value: float) -> str:
    return f"{value:.{0 if value >= 100 else 1 if value >= 10 else 2}f}"


def ratio_cell(result: Result) -> str:
    shown = figure(ratio(result))
    return f"**{shown}, slower**" if float(shown) < 1 else shown


def machine(peak: Result) -> str:
    fields = dict(re.findall(r"^(.*?)\s*: (.*)$", Path("/proc/cpuinfo").read_text(), re.MULTILINE))
    name = fields.get("model name", platform.machine())
    if "cpu family" in fields:
        name += f" (family {fields['cpu family']}, model {fields['model']})"
    virtual = ", in a virtual machine" if "hypervisor" in fields.get("flags", "") else ""
    rust = subprocess.check_output(["rustc", "--version"], text=True).split()[1]
    peers = ", ".join(f"{peer} {version(package)}" for peer, package in PEERS.items())
    return "\n".join([
        "| | |",
        "| --- | --- |",
        f"| Hardware | {name}, with {peak['simd'].upper()}{virtual} |",
        f"| One core's peak | {peak['real'] / 1e9:.1f} billion multiply-adds a second, "
        + f"or {peak['max_plus'] / 1e9:.1f} billion additions with a maximum |",
        f"| Versions | Rust {rust}, {peers} |",
    ])


def milliseconds(result: Result) -> str:
    seconds = result["seconds"]
    return f"{figure(1e3 * seconds)} ms" if seconds >= 5e-5 else f"{figure(1e6 * seconds)} µs"


def megabytes(size: int) -> str:
    return f"{size / 1e6:,.0f} MB" if size >= 1e6 else "under 1 MB"


def row(lone: Result, pair: Result, peak: Result) -> dict[str, str]:
    peer, other = (min(result["peers"], key=result["peers"].get) for result in (lone, pair))
    if "bytes" in lone:
        ours, theirs = map(megabytes, lone["bytes"])
        cells = {"Job": lone["title"], "Time": milliseconds(lone), "Memory": ours, "Peer": peer, "Its memory": theirs}
    else:
        share = lone["terms"] / lone["seconds"] / peak[lone["limit"]]
        cells = {
            "Job": re.sub(r"\[.*?\]|(?<= of ).*\+ \w\)?", r"`\g<0>`", lone["title"]),
            "Passes": lone["passes"],
            "Time": milliseconds(lone),
            "Of peak": f"{share:.0%}" if share else "",
            "Fastest peer": peer,
        }
    return cells | {
        "Ratio": ratio_cell(lone),
        "Time on two threads": milliseconds(pair),
        "Ratio on two": ratio_cell(pair) + ("" if other == peer else f" ({other})"),
    }


def tables(one: list[Result], two: list[Result], peak: Result) -> str:
    lines = []
    for family, pairs in groupby(zip(one, two, strict=True), lambda pair: pair[0]["family"]):
        rows = [row(lone, pair, peak) for lone, pair in pairs]
        table = [list(rows[0]), ["---"] * len(rows[0]), *(list(cells.values()) for cells in rows)]
        lines += [f"### {family}\n", *(f"| {' | '.join(cells)} |" for cells in table), ""]
    return "\n".join(lines)


def chart(one: list[Result], path: Path) -> None:
    import matplotlib
    from matplotlib.figure import Figure

    matplotlib.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "", "font.size": 9})
    ratios, rows = [ratio(result) for result in one], range(len(one))
    canvas = Figure(figsize=(10, 0.22 * len(one) + 0.7), layout="constrained")
    axes = canvas.subplots()
    colours = ["#2166ac" if value >= 1 else "#d6604d" for value in ratios]
    bars = axes.barh(rows, [value - 1 for value in ratios], left=1, color=colours)
    axes.bar_label(bars, [figure(value) for value in ratios], padding=3)
    axes.set_yticks(rows, [f"{result['title'].replace('`', '')}: {result['passes']}".rstrip(": ") for result in one])
    axes.set(xscale="log", xlim=(min(ratios) / 2, 2 * max(ratios)), ylim=(len(one) - 0.4, -0.6))
    axes.set_xlabel("The fastest peer's time over dioid's, on one thread")
    axes.xaxis.set_major_formatter("{x:g}")
    axes.axvline(1, color="black", linewidth=0.8)
    axes.spines[["top", "right"]].set_visible(False)
    canvas.savefig(path, metadata={"Date": None})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", type=Path, help="a folder with 1.json, 2.json and peak.json")
    parser.add_argument("page", type=Path)
    args = parser.parse_args()

    one, two, peak = (json.loads((args.results / f"{name}.json").read_text()) for name in ("1", "2", "peak"))
    before, rest = args.page.read_text().split(BEGIN)
    picture = args.page.with_suffix(".svg")
    chart(one, picture)
    parts = [machine(peak), f"![The ratios of the tables below]({picture.name})", tables(one, two, peak)]
    args.page.write_text(f"{before}{BEGIN}\n\n" + "\n\n".join(parts) + f"\n{END}{rest.split(END)[1]}")


if __name__ == "__main__":
    main()
