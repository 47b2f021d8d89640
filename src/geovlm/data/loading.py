"""From a record to frames and a dialogue."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from geovlm.data.records import Parts, Record
from geovlm.media import Footage, Frame, Sampling
from geovlm.model.turns import Mark, Turn, with_frame_labels


@dataclass(frozen=True)
class FrameRule:
    """How many frames are taken from a row's videos and folders. Its separate images are all kept."""

    frames: int
    sampling: Sampling = field(default_factory=Sampling)
    # VG-LLM takes fewer from short videos: one for each `seconds_per_frame`, but at least `fewest`.
    seconds_per_frame: float | None = None
    fewest: int = 1

    def open(self, media: Sequence[str | bytes]) -> tuple[Footage, int]:
        """The media, and the number of frames for its clips to share."""
        footage = Footage(media, sampling=self.sampling)
        if self.seconds_per_frame is None:
            return footage, self.frames
        return footage, min(self.frames, max(self.fewest, round(footage.seconds / self.seconds_per_frame)))


@dataclass(frozen=True)
class Shown:
    """A record's frames, markers drawn."""

    frames: list[Frame]
    counts: list[int]  # How many each item of media gave.

    @classmethod
    def of(cls, record: Record, rule: FrameRule) -> "Shown":
        if not record.media:
            return cls([], [])
        footage, default = rule.open(record.media)
        frames = [
            frame.marked([marker for marker in record.markers if marker.image == number]).shrunk()
            for number, frame in enumerate(footage.decode(default, record.points))
        ]
        return cls(frames, footage.counts(default))

    def dialogue(self, record: Record, exchange: int = 0) -> list[Turn]:
        """The turns up to and including one exchange's question, with the record's own earlier answers."""
        turns = [Turn("system", (record.system,))] if record.system else []
        for earlier in record.exchanges[:exchange]:
            turns += [self._asking(earlier.question), Turn("assistant", (earlier.answer or "",))]
        turns.append(self._asking(record.exchanges[exchange].question))
        return with_frame_labels(turns) if record.frame_labels else turns

    def _asking(self, question: Parts) -> Turn:
        parts: list[str | Mark] = []
        for part in question:
            parts += [part] if isinstance(part, str) else [Mark.FRAME] * self.counts[part]
        return Turn("user", tuple(parts))
