"""The marks of multiple-choice and numeric answers."""

from collections.abc import Sequence

from geovlm.scoring import lenient
from geovlm.scoring.benchmark import Mark

# One minus each confidence from 0.5 to 0.95, with the rounding errors that the official scorer has:
# an error of exactly 20% misses its threshold, and one of exactly 30% meets it.
_VSI_TOLERANCES = (
    0.5,
    0.44999999999999996,
    0.4,
    0.35,
    0.30000000000000004,
    0.25,
    0.19999999999999996,
    0.15000000000000002,
    0.10000000000000009,
    0.050000000000000044,
)
_QUANTIPHY_CONFIDENCES = (0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95)


def relative_accuracy(found: float | None, truth: float) -> float:
    """VSI-Bench's mean relative accuracy."""
    if found is None or truth == 0:
        return float(found == truth)
    return sum(abs(found - truth) / abs(truth) <= tolerance for tolerance in _VSI_TOLERANCES) / 10


def quantiphy_accuracy(found: float | None, truth: float) -> float:
    if found is None:
        return 0.0
    return sum(abs(found - truth) / abs(truth) < 1 - confidence for confidence in _QUANTIPHY_CONFIDENCES) / 10


def marked(score: float, forgiving: float, read: object, truth: object, kind: str, group: str | None = None) -> Mark:
    """`read` is what the protocol's parser found, and `group` is what the overall score averages over."""
    cell = group or kind
    return Mark(score, kind, str(truth), {cell: (score, 1)}, read is None, {cell: (forgiving, 1)})


def choice(
    read: str | None, reply: str, truth: str, options: Sequence[str], kind: str, group: str | None = None
) -> Mark:
    """`options` are the texts without their letters, where they are known."""
    lettered = {chr(ord("A") + number): str(text) for number, text in enumerate(options)}
    letter = truth.strip().lstrip("(")[:1].upper()
    read = read.upper() if read and len(read) == 1 and read.upper() in (lettered or "ABCDEFGH") else None
    return marked(float(read == letter), float(lenient.letter(reply, lettered) == letter), read, letter, kind, group)
