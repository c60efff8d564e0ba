"""The tagger example's peer: python-crfsuite's L-BFGS with c2 = 0.1, on the same features.

Usage: python benches/peers/crfsuite_tagger.py TRAIN.conllu TEST.conllu
"""

import argparse
import itertools
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import pycrfsuite


class Sentence(NamedTuple):
    """Words with one tag each."""

    words: list[str]
    tags: list[str]


def read(path: Path) -> Iterator[Sentence]:
    """Yield the sentences of a well-formed CoNLL-U file, without ranges and empty nodes."""
    for block in path.read_text(encoding="utf-8-sig").split("\n\n"):
        lines = (line.split("\t") for line in block.split("\n"))
        rows = [fields for fields in lines if fields[0].isdigit()]
        if rows:
            yield Sentence([row[1] for row in rows], [row[3] for row in rows])


def character_class(character: str) -> str:
    """Give X for a capital, x for another letter, d for a digit, or else the character."""
    if character.isupper():
        return "X"
    if character.isalpha():
        return "x"
    return "d" if character.isnumeric() else character


def shape(word: str) -> str:
    """Give the classes of the word's characters, with runs cut to one."""
    return "".join(key for key, _ in itertools.groupby(word, character_class))


def features(words: list[str]) -> list[list[str]]:
    """Give each word the features of examples/tagger/features.rs."""
    lowered = ["", *(word.lower() for word in words), ""]
    return [
        [
            "bias=",
            f"word={lowered[i]}",
            *(f"prefix{count}={lowered[i][:count]}" for count in (1, 2, 3)),
            *(f"suffix{count}={lowered[i][-count:]}" for count in (1, 2, 3)),
            f"shape={shape(word)}",
            f"before={lowered[i - 1]}",
            f"after={lowered[i + 1]}",
        ]
        for i, word in enumerate(words, start=1)
    ]


def train(path: Path, model: str) -> None:
    """Write a model of the file's sentences, and print the CPU time of training alone."""
    trainer = pycrfsuite.Trainer("lbfgs", {"c2": 0.1}, verbose=False)
    for words, tags in read(path):
        trainer.append(features(words), tags)
    started = time.process_time()
    trainer.train(model)
    seconds = time.process_time() - started
    iterations = len(trainer.logparser.iterations)
    print(f"Trained in {seconds:.2f} s of CPU time, {iterations} iterations")


def evaluate(path: Path, model: str) -> None:
    """Print the model's accuracy on the file's sentences."""
    tagger = pycrfsuite.Tagger()
    with tagger.open(model):
        hits = [
            guess == tag
            for words, tags in read(path)
            for guess, tag in zip(tagger.tag(features(words)), tags, strict=True)
        ]
    print(f"Accuracy: {sum(hits) / len(hits):.2%} ({sum(hits)} of {len(hits)} words)")


def main() -> None:
    """Train on one file and test on another."""
    parser = argparse.ArgumentParser(description="Train and test a CRFsuite tagger.")
    parser.add_argument("train", type=Path, help="the CoNLL-U file to train on")
    parser.add_argument("test", type=Path, help="the CoNLL-U file to test on")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        model = str(Path(folder, "model.crfsuite"))
        train(arguments.train, model)
        evaluate(arguments.test, model)


if __name__ == "__main__":
    main()
