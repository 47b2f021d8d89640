"""From a dialogue to token ids and positions: the one way in, for asking, training and scoring."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from geovlm.backbones import Backbone
from geovlm.errors import InputError, PromptError
from geovlm.model import published
from geovlm.model.config import ModelConfig
from geovlm.model.template import ChatTemplate, Outline, Place
from geovlm.model.turns import TRIGGER_TEXT, Mark, Turn

MAX_CHARACTERS = 200_000
Grid = tuple[int, int]  # Rows and columns of visual tokens in one frame.


@dataclass(frozen=True)
class Prompt:
    """A prefix that ends with the last frame or its geometry, then a branch of text."""

    ids: np.ndarray  # (tokens,)
    positions: np.ndarray  # (3, tokens): time, row and column.
    shared: int  # The prefix's length.
    image_at: np.ndarray  # The places of visual tokens.
    geometry_at: np.ndarray  # The places that receive geometry; empty when it is off.
    replies_at: np.ndarray  # The places of what the assistant wrote.
    adapted: bool  # Geometry is on, even if there are no frames to have any.

    def __len__(self) -> int:
        return len(self.ids)

    @property
    def uses_geometry(self) -> bool:
        return len(self.geometry_at) > 0

    @property
    def prefix_key(self) -> tuple[bool, bytes]:
        """Equal for two prompts on one scene exactly when they can share a prefix."""
        return self.uses_geometry, self.ids[: self.shared].tobytes()

    @property
    def next_position(self) -> int:
        return int(self.positions[0, -1]) + 1

    def to_first_reply_token(self) -> "Prompt":
        """Up to the start of the first reply that follows every frame."""
        first = self.replies_at[self.replies_at >= self.shared][:1]
        return replace(
            self, ids=self.ids[: first[0] + 1], positions=self.positions[:, : first[0] + 1], replies_at=first
        )

    def followed_by(self, ids: Sequence[int]) -> "Prompt":
        positions = np.tile(self.next_position + np.arange(len(ids)), (3, 1))
        return replace(self, ids=np.append(self.ids, ids), positions=np.hstack([self.positions, positions]))


@dataclass(frozen=True)
class _Segment:
    """The geometry of some frames, between boundary tokens."""

    frames: int


@dataclass
class _Writer:
    """Collects a prompt. Text is held back until a token ends it, so that it is tokenised as a whole."""

    template: ChatTemplate
    grid: Grid
    text: str = ""
    ids: list[int] = field(default_factory=list)
    frames: list[int] = field(default_factory=list)  # Where each frame's visual tokens start.
    geometry: list[int] = field(default_factory=list)  # Where each frame's geometry tokens start.

    def write(self, *ids: int) -> int:
        """Append the held text and `ids`, and return the new length."""
        self.ids += [*(self.template.encode(self.text) if self.text else ()), *ids]
        self.text = ""
        return len(self.ids)

    def places(self, starts: list[int]) -> np.ndarray:
        return (np.array(starts, int)[:, None] + np.arange(self.grid[0] * self.grid[1])).ravel()

    def positions(self, grids_at: list[int]) -> np.ndarray:
        """Consecutive positions, except that a grid spreads out from one position by row and column."""
        rows, columns = np.indices(self.grid).reshape(2, -1)
        steps, offsets = np.ones(len(self.ids), int), np.zeros((3, len(self.ids)), int)
        for start in grids_at:
            end = start + len(rows)
            steps[start:end], steps[end - 1] = 0, max(self.grid)
            offsets[1:, start:end] = rows, columns
        return steps.cumsum() - steps + offsets


class Prompter:
    def __init__(self, backbone: Backbone, config: ModelConfig) -> None:
        self.backbone, self.config = backbone, config
        self.template = ChatTemplate(backbone)
        # The released GeoSense has its boundary tokens in the vocabulary, and spells its trigger out.
        self.trigger: int | None = None
        if config.layout == "geosense":
            added = backbone.tokenizer.get_added_vocab()
            if missing := [token for token in published.BOUNDARY_TOKENS if token not in added]:
                raise InputError(f"{backbone.source.name}: its tokenizer lacks {', '.join(missing)}")
            self._start, self._end, self._pad = (added[token] for token in published.BOUNDARY_TOKENS)
        else:
            trigger, self._start, self._end = range(backbone.vocabulary, backbone.vocabulary + 3)
            self._pad = backbone.image_token
            self.trigger = trigger if config.on_demand else None

    def encode(self, turns: Sequence[Turn], grid: Grid, geometry: bool) -> Prompt:
        """Tokenise a dialogue about frames of `grid` tokens each."""
        if (characters := sum(len(turn.text) for turn in turns)) > MAX_CHARACTERS:
            raise PromptError(f"{characters:,} characters of text exceed the limit of {MAX_CHARACTERS:,}")
        parts = [list(self._parts(turn, geometry)) for turn in turns]
        outlines = tuple(
            Outline(turn.role, tuple(part is Mark.FRAME for part in own))
            for turn, own in zip(turns, parts, strict=True)
        )
        slots = (part for own in parts for part in own if part is not Mark.FRAME)
        per_frame = grid[0] * grid[1]
        image = self.backbone.image_tokens(per_frame)
        writer = _Writer(self.template, grid)
        shared, reply_start, replies = 0, None, list[int]()

        for piece in self.template.pieces(outlines):
            match next(slots) if piece is Place.SLOT else piece:
                case str(text):
                    writer.text += text
                case int(token):
                    closes_frame = shared > 0 and writer.write() == shared
                    length = writer.write(token)
                    shared += closes_frame
                    if reply_start is not None:  # The token that ends a turn is the assistant's to write.
                        replies += range(reply_start, length)
                        reply_start = None
                case Place.REPLY:
                    reply_start = writer.write()
                case Place.IMAGE:
                    writer.frames.append(writer.write() + image.index(self.backbone.image_token))
                    shared = writer.write(*image)
                case _Segment(frames):
                    start = writer.write(self._start)
                    writer.geometry += range(start, start + frames * per_frame, per_frame)
                    shared = writer.write(*[self._pad] * (frames * per_frame), self._end)
                case Mark.TRIGGER if self.trigger is not None:
                    if reply_start == len(writer.ids) and writer.text.isspace():
                        writer.text = ""  # Without reasoning, the trigger is the reply's very first token.
                    writer.write(self.trigger)
                case Mark.TRIGGER:
                    writer.text += f" {TRIGGER_TEXT}"
        writer.write()

        grids = {"grid": writer.frames + writer.geometry, "text": writer.frames, "flat": []}
        receivers = writer.geometry if self.config.has_channel or not geometry else writer.frames
        return Prompt(
            ids=np.array(writer.ids),
            positions=writer.positions(grids[self.config.positions if self.backbone.grid_positions else "flat"]),
            shared=shared,
            image_at=writer.places(writer.frames),
            geometry_at=writer.places(receivers),
            replies_at=np.array(replies, int),
            adapted=geometry,
        )

    def require_room(self, prompt: Prompt, new_tokens: int = 0) -> None:
        if len(prompt) + new_tokens > self.backbone.context:
            raise PromptError(
                f"{prompt.shared:,} tokens of frames, {len(prompt) - prompt.shared:,} of text and {new_tokens:,} "
                f"new ones exceed the model's context of {self.backbone.context:,}; use fewer frames or less text"
            )

    def _parts(self, turn: Turn, geometry: bool) -> Iterator[str | Mark | _Segment]:
        """A turn's parts with the channel's segments: ours after the last frame, GeoSense's after each."""
        each = 1 if self.config.layout == "geosense" else turn.frames
        seen = 0
        for part in turn.parts:
            yield part
            if part is Mark.FRAME and geometry and self.config.has_channel and (seen := seen + 1) % each == 0:
                yield _Segment(each)
