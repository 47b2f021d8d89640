"""Putting questions into varied words, with answers that a blind guess gets wrong."""

import math
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from numpy.random import Generator

UNITS = "UNITS"  # Stands in a wording for the unit's name.
_UNIT_NAMES = {
    "m": "<meters|meters|meters|metres>",
    "cm": "<centimeters|centimeters|centimetres|cm>",
    "m2": "square <meters|meters|metres>",
}
_OTHER_UNIT = {"m": "cm", "cm": "m", "m2": "m2"}
_OTHER_UNIT_SHARE, _NO_UNIT_SHARE = 0.08, 0.15
LEAD = "<||||||||These are frames of a video.\n|Look at the <scene|image|room|picture>. |Quick question: >"
_FOR_NUMBERS = (
    "<|||||\nPlease answer the question using a single word or phrase.| <Answer|Reply> with <a|one> number<| only>.>"
)
_FOR_LETTERS = "\nAnswer with the <option's letter from the given choices directly|letter>."


@dataclass(frozen=True)
class Candidate:
    """A question that could be asked. In its wordings, <this|that> is either."""

    kind: str
    wordings: Sequence[str]
    answer: str | float  # A measure is in metres or square metres.
    wrong: Sequence[str] = ()  # With these, it is multiple choice.
    unit: Literal["m", "cm", "m2"] | None = None  # In which it is usually asked.
    fields: dict[str, Any] = field(default_factory=dict)  # More of its row.
    verbatim: bool = False  # Its wording is a fixed prompt.

    @property
    def bucket(self) -> object:
        """Numbers within about a fifth of each other count as one answer."""
        return self.answer if isinstance(self.answer, str) else round(math.log(max(self.answer, 0.01)) / 0.2)


class Phraser:
    """Remembers the answers so far, and of several candidates asks the one whose answer has been rarest."""

    def __init__(self) -> None:
        self._answers = Counter[tuple[str, object]]()

    def rows(self, random: Generator, candidates: Iterable[Candidate], each_kind: int) -> list[dict[str, Any]]:
        kinds: dict[str, list[Candidate]] = {}
        for candidate in candidates:
            kinds.setdefault(candidate.kind, []).append(candidate)
        rows = []
        for some in kinds.values():
            some = [some[number] for number in random.permutation(len(some))]
            for _ in range(min(each_kind, len(some))):
                rarest = min(range(len(some)), key=lambda number: self._answers[some[number].kind, some[number].bucket])
                chosen = some.pop(rarest)
                self._answers[chosen.kind, chosen.bucket] += 1
                rows.append(phrased(random, chosen))
        return rows


def expanded(random: Generator, wording: str) -> str:
    """One reading of a wording with <this|that> choices, which may be nested."""
    while "<" in wording:
        wording = re.sub("<([^<>]*)>", lambda choice: _any_of(random, choice[1].split("|")), wording)
    return wording


def _any_of(random: Generator, texts: Sequence[str]) -> str:
    return texts[int(random.random() * len(texts))]


def phrased(random: Generator, candidate: Candidate) -> dict[str, Any]:
    question, answer = _any_of(random, candidate.wordings), candidate.answer
    if candidate.wrong:
        options = random.permutation([str(answer), *candidate.wrong]).tolist()
        lines = [f"{letter}. {option}" for letter, option in zip("ABCD", options, strict=False)]
        question, answer = "\n".join([question, "Options:", *lines]) + _FOR_LETTERS, "ABCD"[options.index(answer)]
    elif candidate.unit:
        question, answer = _with_unit(random, question, float(answer), candidate.unit)
    elif not isinstance(answer, str):
        question += _FOR_NUMBERS
    question = expanded(random, question if candidate.verbatim else LEAD + question)
    return {"question_type": candidate.kind, "question": question, "answer": str(answer), **candidate.fields}


def _with_unit(random: Generator, question: str, amount: float, unit: str) -> tuple[str, str]:
    """Where the question names no unit, the answer does."""
    unstated = UNITS not in question and random.random() < _NO_UNIT_SHARE
    if not unstated and random.random() < _OTHER_UNIT_SHARE:
        unit = _OTHER_UNIT[unit]
    number = f"{amount:.{2 if amount < 1 else 1}f}"
    if unstated:
        return question, f"{number} {'square ' * (unit == 'm2')}meters"
    if UNITS not in question:
        stem, end = question[:-1], question[-1]
        question = (
            f"<{stem}<, in {UNITS}|, in {UNITS}| in {UNITS}| (in {UNITS})>{end}"
            f"|{stem}, in {UNITS}{end}"
            f"|{question} <Answer|Give the answer|Please answer|Reply> in {UNITS}."
            f"|In {UNITS}, {re.sub('(?<![^<|])[A-Z]', lambda first: first[0].lower(), question)}>"
        )
    return question.replace(UNITS, _UNIT_NAMES[unit]) + _FOR_NUMBERS, f"{100 * amount:.0f}" if unit == "cm" else number
