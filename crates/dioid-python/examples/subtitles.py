"""Print WebVTT subtitles with a cue for each word, from a recording of English speech and its transcript.

pip install torch transformers soundfile scipy webencodings
"""

import argparse
import html
import sys
import unicodedata
from collections.abc import Mapping
from pathlib import Path

import soundfile
import torch
import webencodings
from dioid.structured import Ctc
from scipy.signal import resample_poly
from transformers import AutoModelForCTC, AutoTokenizer

RATE, HOP, FIELD = 16_000, 320, 400  # samples a second, between frames, and under one frame
WINDOW = 1500 * HOP  # the model hears 30 seconds at a time


def spelled(text: str, vocabulary: Mapping[str, int]) -> list[tuple[str, list[int]]]:
    """Return the words with their symbols. One without letters, such as a number, joins its neighbour."""
    words: list[tuple[str, list[int]]] = []
    for word in text.split():
        letters = unicodedata.normalize("NFKD", word).upper().replace("’", "'")
        symbols = (
            [vocabulary[c] for c in letters if c in vocabulary and c != "|"] if any(map(str.isalpha, word)) else []
        )
        if words and not (symbols and words[-1][1]):
            word, symbols = f"{words[-1][0]} {word}", words.pop()[1] + symbols
        words.append((word, symbols))
    if not words or not words[0][1]:
        raise ValueError("the transcript has no word in letters that the model knows")
    return words


def log_probabilities(model: torch.nn.Module, recording: Path) -> torch.Tensor:
    """Return the symbols' log-probabilities, `[frames, 1, symbols]`."""
    channels, rate = soundfile.read(recording, dtype="float32", always_2d=True)
    samples = torch.from_numpy(resample_poly(channels.mean(1), RATE, rate)).float()
    if len(samples) < FIELD:
        raise ValueError(f"{recording} is shorter than one frame")
    samples = (samples - samples.mean()) / (samples.std() + 1e-7)
    windows = [samples[None, at : at + WINDOW + FIELD - HOP] for at in range(0, len(samples) - FIELD + 1, WINDOW)]
    with torch.inference_mode():
        return torch.cat([model(window).logits[0] for window in windows]).log_softmax(1).unsqueeze(1)


def clock(frame: int) -> str:
    seconds, milliseconds = divmod(frame * HOP * 1000 // RATE, 1000)
    return f"{seconds // 3600:02}:{seconds // 60 % 60:02}:{seconds % 60:02}.{milliseconds:03}"


def subtitles(recording: Path, text: str, name: str) -> str:
    """Return the subtitles, by the forced alignment of the letters."""
    tokenizer = AutoTokenizer.from_pretrained(name)
    words = spelled(text, tokenizer.get_vocab())
    target = [symbol for _, symbols in words for symbol in (tokenizer.get_vocab()["|"], *symbols)][1:]
    log_probs = log_probabilities(AutoModelForCTC.from_pretrained(name), recording)

    ctc = Ctc(log_probs, [target], [len(log_probs)], [len(target)], blank=tokenizer.pad_token_id)
    best = ctc.best()
    if not best.score.isfinite():
        raise ValueError(f"the recording's {len(log_probs)} frames are too few for {len(target)} letters and spaces")
    first, last, _ = (field[0].tolist() for field in ctc.spans(best.indices))

    cues, at = ["WEBVTT"], 0
    for word, symbols in words:
        cues.append(
            f"{clock(first[at])} --> {clock(last[at + len(symbols) - 1] + 1)}\n{html.escape(word, quote=False)}"
        )
        at += len(symbols) + 1
    return "\n\n".join(cues) + "\n"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("recording", type=Path, help="WAV, FLAC, Ogg or MP3")
    parser.add_argument("transcript", type=Path, help="plain text")
    parser.add_argument("--model", default="facebook/wav2vec2-base-960h", help="a wav2vec2 model's name or folder")
    arguments = parser.parse_args()
    try:
        text, _ = webencodings.decode(arguments.transcript.read_bytes(), "utf-8", errors="strict")
        sys.stdout.buffer.write(subtitles(arguments.recording, text, arguments.model).encode())
    except UnicodeDecodeError as error:
        sys.exit(f"error: {arguments.transcript} is not Unicode text ({error}); save it as UTF-8")
    except (OSError, ValueError, soundfile.SoundFileError) as error:
        sys.exit(f"error: {error}")


if __name__ == "__main__":
    main()
