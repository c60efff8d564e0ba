"""Print the named entities in a text, by a constrained CRF on a token classifier's sub-word logits.

Taking each word's likeliest label can give `I-PER` after `O`. The CRF finds the best well-formed labelling.

pip install torch transformers
"""

import argparse
import sys
from typing import NamedTuple

import torch
from dioid.torch import CRF, allowed_moves
from transformers import AutoModelForTokenClassification, AutoTokenizer


class Entity(NamedTuple):
    start: int
    end: int
    kind: str
    confidence: float  # the least probability among its words' labels


def entities(text: str, name: str) -> list[Entity]:
    """Return the entities, with their places in `text`."""
    tokenizer, model = AutoTokenizer.from_pretrained(name), AutoModelForTokenClassification.from_pretrained(name)
    labels = model.config.id2label
    # A long text goes through the model in windows, and through the CRF as one row.
    length = model.config.max_position_embeddings
    windows = tokenizer(
        text, truncation=True, max_length=length, return_overflowing_tokens=True, return_offsets_mapping=True
    )
    with torch.inference_mode():
        logits = torch.cat([model(torch.tensor([ids])).logits for ids in windows["input_ids"]], 1)

    # Each word's first sub-word bears its label. The mask turns off the others, and the special tokens.
    words: dict[int, tuple[int, int]] = {}
    mask = []
    for window, offsets in enumerate(windows["offset_mapping"]):
        for word, (start, end) in zip(windows.word_ids(window), offsets, strict=True):
            mask.append(word is not None and word not in words)
            if word is not None:
                words[word] = (words.get(word, (start, end))[0], end)
    live = torch.tensor([mask])

    # To fine-tune, minimise `-crf(logits, tags)`, where a tag of -100 turns its step off.
    crf = CRF(len(labels), batch_first=True, allowed=allowed_moves(labels))
    for parameter in crf.parameters():
        torch.nn.init.zeros_(parameter)
    (tags,) = crf.decode(logits, live)
    with torch.no_grad():
        probabilities = crf.marginals(logits, live)[live][range(len(tags)), tags].tolist()

    found: list[Entity] = []
    for (start, end), tag, probability in zip(words.values(), tags, probabilities, strict=True):
        role, _, kind = labels[tag].partition("-")
        if role in ("B", "S", "U"):
            found.append(Entity(start, end, kind, probability))
        elif role != "O":
            found[-1] = found[-1]._replace(end=end, confidence=min(found[-1].confidence, probability))
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("text")
    parser.add_argument("--model", default="dslim/bert-base-NER", help="a token classifier's name or folder")
    arguments = parser.parse_args()
    try:
        for start, end, kind, confidence in entities(arguments.text, arguments.model):
            print(f"{kind}\t{confidence:.3f}\t{' '.join(arguments.text[start:end].split())}")
    except (OSError, ValueError) as error:
        sys.exit(f"error: {error}")


if __name__ == "__main__":
    main()
