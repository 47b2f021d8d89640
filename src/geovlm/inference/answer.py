"""What a question returns."""

from collections.abc import Iterable
from dataclasses import dataclass


@dataclass(frozen=True)
class Answer:
    text: str
    token_ids: list[int]  # The answer as it was generated, with its end token if it reached one.
    used_geometry: bool
    truncated: bool = False  # It was cut at `max_new_tokens`.
    prompt_tokens: int = 0

    # For models that ask for geometry.
    triggered: bool = False
    reasoning: str | None = None  # What the model wrote before its trigger.
    trigger_probability: float | None = None
    reasoning_ran_out: bool = False  # The first pass neither ended nor triggered within its budget.

    def __str__(self) -> str:
        return self.text


def before_stops(text: str, stops: Iterable[str]) -> str:
    """The text up to the first of `stops` in it."""
    return min([text, *(text.partition(stop)[0] for stop in stops if stop)], key=len)
