"""Putting questions into varied words, with answers that a blind guess gets wrong."""

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

from numpy.random import Generator

_FOR_NUMBERS = ("", "", "\nPlease answer the question using a single word or phrase.", " Answer with a number.")
_FOR_LETTERS = ("\nAnswer with the option's letter from the given choices directly.", "\nAnswer with the letter.")
_VIDEO_LEAD = "These are frames of a video.\n"


@dataclass(frozen=True)
class Candidate:
    """A question that could be asked."""

    kind: str
    wordings: Sequence[str]
    answer: str | float
    wrong: Sequence[str] = ()  # With these, it is multiple choice.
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
                rows.append(_row(random, chosen))
        return rows


def _row(random: Generator, candidate: Candidate) -> dict[str, Any]:
    def any_of(texts: Sequence[str]) -> str:
        return texts[int(random.integers(len(texts)))]

    question, answer = any_of(candidate.wordings), candidate.answer
    if candidate.wrong:
        options = random.permutation([str(answer), *candidate.wrong]).tolist()
        lines = [f"{letter}. {option}" for letter, option in zip("ABCD", options, strict=False)]
        question, answer = (
            "\n".join([question, "Options:", *lines]) + any_of(_FOR_LETTERS),
            "ABCD"[options.index(answer)],
        )
    elif not isinstance(answer, str):
        question += any_of(_FOR_NUMBERS)
        answer = str(answer) if isinstance(answer, int) else f"{answer:.{2 if answer < 1 else 1}f}"
    if not candidate.verbatim and random.random() < 0.2:
        question = _VIDEO_LEAD + question
    return {"question_type": candidate.kind, "question": question, "answer": answer, **candidate.fields}
