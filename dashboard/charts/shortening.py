"""Shortening of axis and legend labels, which keeps distinct labels distinct."""

import re
from collections import Counter
from collections.abc import Iterable

_ELLIPSIS = "…"


def shorten_labels(labels: Iterable[str], max_length: int) -> dict[str, str]:
    """Map each of `labels` to a distinct label whose lines have at most `max_length` characters.

    The words that most labels share are elided first. If that leaves duplicates, every label is numbered,
    which may exceed `max_length`.
    """
    labels = list(dict.fromkeys(labels))
    word_counts = Counter(word for label in labels for word in set(label.split()))
    shortened = [
        "\n".join(_shorten_line(line, word_counts, max_length) for line in label.split("\n"))
        for label in labels
    ]
    if len(set(shortened)) < len(labels):
        shortened = [f"{index}. {label}" for index, label in enumerate(shortened, 1)]
    return dict(zip(labels, shortened, strict=True))


def _shorten_line(line: str, word_counts: Counter[str], max_length: int) -> str:
    words = line.split()
    elision_order = sorted(range(len(words)), key=lambda index: (word_counts[words[index]], index))[:0:-1]
    for index in elision_order:
        if len(line) <= max_length:
            break
        words[index] = _ELLIPSIS
        line = re.sub(f"( ?{_ELLIPSIS})+", _ELLIPSIS, " ".join(words))
    half = max_length // 2
    return line if len(line) <= max_length else f"{line[:half]}{_ELLIPSIS}{line[1 - half :]}"
