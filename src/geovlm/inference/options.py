"""How questions are answered."""

from typing import Any, Literal

from pydantic import NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt, field_validator

from geovlm.errors import InputError
from geovlm.settings import Settings

DEFAULT_NEW_TOKENS = 256
GeometryMode = Literal["auto", "on", "off"]


class AskOptions(Settings):
    geometry: GeometryMode = "auto"
    max_new_tokens: PositiveInt = DEFAULT_NEW_TOKENS
    reasoning_tokens: NonNegativeInt | None = None  # None is the model's own budget.
    repetition_penalty: PositiveFloat | None = None  # None is the model's own.
    temperature: NonNegativeFloat = 0.0
    seed: NonNegativeInt = 0

    @field_validator("geometry", mode="before")
    @classmethod
    def _accept_switch(cls, value: Any) -> Any:
        return ("on" if value else "off") if isinstance(value, bool) else value


def check_question(question: object) -> str:
    if not isinstance(question, str) or not question.strip():
        raise InputError(f"a question must be text that is not empty, not {question!r:.40}")
    return question
