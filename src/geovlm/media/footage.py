"""From whatever a user passes as media to the frames that a model sees."""

import io
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path

import numpy as np
from PIL import Image

from geovlm.errors import InputError, blame
from geovlm.media import images
from geovlm.media.capture import Capture
from geovlm.media.frame import Frame
from geovlm.media.markers import Point
from geovlm.media.sampling import Sampling, evenly
from geovlm.media.video import Video

DEFAULT_FRAMES = 8
MAX_FRAMES = 256

Item = str | os.PathLike[str] | bytes | Image.Image | np.ndarray | Frame | Capture
Media = Item | Sequence[Item]
Points = Sequence[tuple[int, float, float]]


@dataclass(frozen=True)
class _Stills:
    """A folder of frames, a stack of arrays, or a single picture."""

    name: str
    stills: Sequence[images.Still] | np.ndarray
    is_single: bool = False


_Source = _Stills | Video | Capture


class Footage:
    """Media that is checked and measured, but not yet decoded.

    Videos, captures, folders and stacks of arrays are sampled, to at most `frames` in all. Without
    `frames` they share a default number, and every picture that is passed on its own is kept.
    """

    def __init__(
        self,
        media: Media,
        frames: int | None = None,
        sampling: Sampling | None = None,
        depth_scale: float | None = None,
    ) -> None:
        if frames is not None and not (isinstance(frames, int | np.integer) and 1 <= frames <= MAX_FRAMES):
            raise InputError(f"frames must be a whole number from 1 to the limit of {MAX_FRAMES}, not {frames!r}")
        items = list(media) if isinstance(media, list | tuple) else [media]
        if not items:
            raise InputError("no media was given")
        sources = [_source(item, f"media item {number}") for number, item in enumerate(items)]
        self._sources = [sources[number] for number in evenly(len(sources), frames or len(sources))]
        self._frames, self._sampling, self._depth_scale = frames, sampling or Sampling(), depth_scale

    @property
    def seconds(self) -> float:
        """How long the videos last. Other frames count as one a second."""
        return sum(source.duration if isinstance(source, Video) else _length(source) for source in self._sources)

    @property
    def has_depth(self) -> bool:
        captures = (source for source in self._sources if isinstance(source, Capture))
        return any(shot.depth is not None for capture in captures for shot in capture.shots)

    @property
    def files(self) -> list[Path]:
        """Every picture and depth file that could be read."""
        stills = [still for source in self._sources if isinstance(source, _Stills) for still in source.stills]
        shots = [shot for source in self._sources if isinstance(source, Capture) for shot in source.shots]
        return [one for one in (*stills, *(s.image for s in shots), *(s.depth for s in shots)) if isinstance(one, Path)]

    @property
    def most_pixels(self) -> int:
        """Of any of its files' frames, by their headers."""
        videos = [source.pixels for source in self._sources if isinstance(source, Video)]
        return max([0, *videos, *(images.pixels_of(file) for file in self.files if file.suffix.lower() != ".npy")])

    def counts(self, default: int = DEFAULT_FRAMES) -> list[int]:
        """How many frames each source gives: they are dealt in turn, until a source has no more."""
        lengths = list(map(_length, self._sources))
        singles = sum(isinstance(source, _Stills) and source.is_single for source in self._sources)
        clips = len(lengths) - singles
        total = self._frames or singles + (max(default, clips) if clips else 0)
        if total > MAX_FRAMES:
            raise InputError(f"{total} frames exceed the limit of {MAX_FRAMES}; set frames to sample fewer")
        turns = (number for held in range(total) for number, length in enumerate(lengths) if length > held)
        return np.bincount(list(islice(turns, total)), minlength=len(lengths)).tolist()

    def verify(self, default: int = DEFAULT_FRAMES) -> None:
        """Find damage in the chosen pictures without keeping them. Videos were read through when measured."""
        for source, count in zip(self._sources, self.counts(default), strict=True):
            if isinstance(source, Capture):
                list(self._decode(source, count))
            elif isinstance(source, _Stills):
                for still in (source.stills[index] for index in evenly(len(source.stills), count)):
                    if isinstance(still, Path):
                        images.read_photo(still, str(still), rough=True)

    def decode(self, default: int = DEFAULT_FRAMES, points: Points = ()) -> Iterator[Frame]:
        """The chosen frames at full size, one at a time, with `points` marked."""
        counts = self.counts(default)
        with blame("a point is (frame, x, y)", TypeError, ValueError):
            marks = [Point(int(frame), float(x), float(y)) for frame, x, y in points]
        for point in marks:
            if not 0 <= point.frame < sum(counts):
                raise InputError(f"a point is on frame {point.frame}, but the frames are 0 to {sum(counts) - 1}")
        frames = (frame for pair in zip(self._sources, counts, strict=True) for frame in self._decode(*pair))
        for number, frame in enumerate(frames):
            yield frame.marked(
                [point.marker(n, frame.image.size) for n, point in enumerate(marks) if point.frame == number]
            )

    def read(self, default: int = DEFAULT_FRAMES, points: Points = ()) -> list[Frame]:
        """The chosen frames, with very large ones scaled down."""
        return [frame.shrunk() for frame in self.decode(default, points)]

    def _decode(self, source: _Source, count: int) -> Iterator[Frame]:
        if isinstance(source, Video):
            yield from source.decode(self._sampling.choose(source.ticks, count))
        elif isinstance(source, Capture):
            usable = source.usable()
            yield from (source.read(usable[place], self._depth_scale) for place in evenly(len(usable), count))
        else:
            for index in evenly(len(source.stills), count):
                frame = images.read_still(source.stills[index], source.name)
                yield frame if source.is_single else replace(frame, index=index)


def read_frames(media: Media, frames: int | None = None, *, depth_scale: float | None = None) -> list[Frame]:
    """The upright RGB frames that a model would be given."""
    return Footage(media, frames, depth_scale=depth_scale).read()


def _length(source: _Source) -> int:
    return len(
        source.stills if isinstance(source, _Stills) else source.usable() if isinstance(source, Capture) else source
    )


def _source(item: object, name: str) -> _Source:
    if isinstance(item, Capture):
        return item
    if isinstance(item, bytes):
        item = images.read_photo(io.BytesIO(item), "embedded image")
    if isinstance(item, Frame | Image.Image):
        return _Stills(name, [item], is_single=True)
    if hasattr(item, "__array__"):
        if (array := np.asarray(item)).size == 0:
            raise InputError(f"an array of shape {array.shape} holds no pixels")
        return _Stills(name, array) if array.ndim == 4 else _Stills(name, [array], is_single=True)
    if not isinstance(item, str | os.PathLike) or item == "":
        raise InputError(f"media must be paths, PIL images, arrays or a Capture, not {item!r:.40}")
    with blame(path := Path(item).expanduser(), OSError):
        if not (path.is_file() or path.is_dir()):
            raise InputError(f"{os.fspath(item)}: no such file or folder")
        if path.is_file() and path.stat().st_size == 0:
            raise InputError(f"{path}: the file is empty")
        if capture := Capture.open(path):
            return capture
        if path.is_dir():
            return _Stills(name, images.photos_in(path))
        return _Stills(name, [path], is_single=True) if images.is_photo(path) else Video(path)
