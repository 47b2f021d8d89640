"""A dialogue, before it is tokenised."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum
from itertools import chain, count
from typing import Literal

from geovlm.scoring.box_replies import frame_label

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


def with_frame_labels(turns: Sequence[Turn]) -> list[Turn]:
    """Put before each frame the label by which a reply can name it."""
    labels = map(frame_label, count())

    def labelled(part: str | Mark) -> tuple[str | Mark, ...]:
        return (next(labels), part) if part is Mark.FRAME else (part,)

    return [Turn(turn.role, tuple(chain.from_iterable(map(labelled, turn.parts)))) for turn in turns]
