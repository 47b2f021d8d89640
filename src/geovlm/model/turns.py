"""A dialogue, before it is tokenised."""

from dataclasses import dataclass
from enum import Enum
from typing import Literal

TRIGGER_TEXT = "<vggt>"
Role = Literal["system", "user", "assistant"]


class Mark(Enum):
    """What a turn can hold besides text. No text, whoever wrote it, can stand for one of these."""

    FRAME = "frame"  # The scene's next frame.
    TRIGGER = "trigger"  # The model asks for geometry.


@dataclass(frozen=True)
class Turn:
    role: Role
    parts: tuple[str | Mark, ...]

    @property
    def text(self) -> str:
        return "".join(part for part in self.parts if isinstance(part, str))

    @property
    def frames(self) -> int:
        return self.parts.count(Mark.FRAME)


def opening(frames: int, question: str) -> Turn:
    """The usual first turn: every frame, then the question."""
    return Turn("user", (*[Mark.FRAME] * frames, question))
