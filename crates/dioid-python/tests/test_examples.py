"""The manual's Python, and the examples on their real models where those can be had."""

import doctest
import importlib
import pkgutil
import re
import shutil
import subprocess
import sys
from pathlib import Path

import dioid
import numpy as np
import pytest
import soundfile
from transformers import AutoConfig

CRATE = Path(__file__).parents[1]
ROOT = CRATE.parents[1]
PAGES = [page for page in [ROOT / "README.md", *(ROOT / "docs").glob("*.md")] if "```python" in page.read_text()]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_manuals_code_runs(page):
    for block in re.findall(r"^```python\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE):
        exec(compile(block, str(page), "exec"), {})  # noqa: S102


def test_the_docstrings_examples_hold():
    modules = [importlib.import_module(found.name) for found in pkgutil.walk_packages(dioid.__path__, "dioid.")]
    results = [doctest.testmod(module) for module in modules]
    assert sum(result.attempted for result in results) > 10 and not any(result.failed for result in results)


def example(name, model, *arguments):
    try:
        AutoConfig.from_pretrained(model)
    except OSError:
        pytest.skip(f"{model} cannot be had")
    return subprocess.run(
        [sys.executable, CRATE / "examples" / name, *arguments], capture_output=True, encoding="utf-8", check=False
    )


def test_entities_in_a_text_longer_than_the_models_window():
    text = (
        "Wolfgang Amadeus Mozart left Salzburg. "
        + "It was raining, and the road was long. " * 60
        + "He never saw New York."
    )
    result = example("entities.py", "dslim/bert-base-NER", text)
    found = [line.split("\t") for line in result.stdout.splitlines()]
    expected = [("PER", "Wolfgang Amadeus Mozart"), ("LOC", "Salzburg"), ("LOC", "New York")]
    assert [(kind, words) for kind, _, words in found] == expected, result.stderr
    assert all(0.5 < float(confidence) <= 1 for _, confidence, _ in found)


@pytest.mark.skipif(shutil.which("espeak-ng") is None, reason="espeak-ng makes the speech")
def test_each_words_cue_lies_where_it_is_spoken(tmp_path):
    pieces, spoken = [], []
    for word in ["hello", "little", "window", "morning"]:
        subprocess.run(["espeak-ng", "-w", tmp_path / "word.wav", word], check=True)
        samples, rate = soundfile.read(tmp_path / "word.wav")
        start = sum(map(len, pieces)) / rate + 0.5
        pieces += [np.zeros(rate // 2), samples]
        spoken.append((start, start + len(samples) / rate))
    soundfile.write(tmp_path / "speech.flac", np.concatenate(pieces)[:, None].repeat(2, 1), rate)
    (tmp_path / "words.txt").write_text("– Hello,\r\n<little> wíndow & morning.", encoding="utf-16")

    result = example("subtitles.py", "facebook/wav2vec2-base-960h", tmp_path / "speech.flac", tmp_path / "words.txt")
    cues = re.findall(r"00:00:(\S+) --> 00:00:(\S+)\n(.*)", result.stdout)
    assert [text for _, _, text in cues] == ["– Hello,", "&lt;little&gt;", "wíndow &amp;", "morning."], result.stderr
    for (start, end, _), (earliest, latest) in zip(cues, spoken, strict=True):
        assert earliest - 0.1 < float(start) < float(end) < latest + 0.1
