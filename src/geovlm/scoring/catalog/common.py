"""Wording and helpers that several benchmarks share."""

from collections.abc import Callable, Sequence
from typing import Any

from geovlm.scoring import lenient

Reader = Callable[[str], Any]
VIDEO_LEAD = "These are frames of a video."
ASK_FOR_LETTER = "Answer with the option's letter from the given choices directly."
LMMS_EVAL = "lmms-eval 0.7.3"


def options_prompt(question: str, lettered: Sequence[str]) -> str:
    return "\n".join([VIDEO_LEAD, question, "Options:", *lettered, ASK_FOR_LETTER])


def with_letters(options: Sequence[str], separator: str) -> list[str]:
    return [f"{chr(ord('A') + number)}{separator} {option}" for number, option in enumerate(options)]


def letters_note(options: int) -> str:
    letters = ", ".join("ABCDEFGH"[:options])
    return f"Note: You only need to respond with {letters} without providing any additional information.\n"


def option_texts(text: str) -> list[str]:
    return list(lenient.options_in(text).values())


def in_percent(shares: dict[str, float]) -> dict[str, float]:
    return {name: 100 * share for name, share in shares.items()}
