"""From whatever a user passes as media to the frames that a model sees."""

import io
import math
import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path

import numpy as np
from PIL import Image

from geovlm.errors import InputError
from geovlm.media import images
from geovlm.media.sampling import Sampling, evenly
from geovlm.media.video import Video

DEFAULT_FRAMES = 8
MAX_FRAMES = 256
KEPT_PIXELS = 2560 * 1920  # Far above any model's input, and it keeps 32 phone photos under a gigabyte.


@dataclass(frozen=True)
class Frame:
    """An upright RGB picture, and where it came from."""

    image: Image.Image
    source: str
    index: int = 0  # Its number within a video, folder or stack of arrays.
    seconds: float | None = None


Item = str | os.PathLike[str] | bytes | Image.Image | np.ndarray | Frame
Media = Item | Sequence[Item]
_Still = Path | Image.Image | np.ndarray | Frame
_Clip = Video | list[Path] | np.ndarray


class Footage:
    """Media that is checked and measured, but not yet decoded.

    Videos, folders and stacks of arrays are sampled, to at most `frames` in all. Without `frames`
    they share a default number, and every picture that is passed on its own is kept.
    """

    def __init__(self, media: Media, frames: int | None = None, sampling: Sampling | None = None) -> None:
        if frames is not None and not (isinstance(frames, int | np.integer) and 1 <= frames <= MAX_FRAMES):
            raise InputError(f"frames must be a whole number from 1 to the limit of {MAX_FRAMES}, not {frames!r}")
        items = list(media) if isinstance(media, list | tuple) else [media]
        if not items:
            raise InputError("no media was given")
        sources = [(_name(item, number), _source(item)) for number, item in enumerate(items)]
        self._sources = [sources[number] for number in evenly(len(sources), frames or len(sources))]
        self._frames, self._sampling = frames, sampling or Sampling()

    def counts(self, default: int = DEFAULT_FRAMES) -> list[int]:
        """How many frames each source gives: they are dealt in turn, until a source has no more."""
        lengths = [_length(source) for _, source in self._sources]
        stills = lengths.count(None)
        clips = len(lengths) - stills
        total = self._frames or stills + (max(default, clips) if clips else 0)
        if total > MAX_FRAMES:
            raise InputError(f"{total} frames exceed the limit of {MAX_FRAMES}; set frames to sample fewer")
        turns = (number for held in range(total) for number, length in enumerate(lengths) if (length or 1) > held)
        return np.bincount(list(islice(turns, total)), minlength=len(lengths)).tolist()

    @property
    def seconds(self) -> float:
        """How long the videos last. A folder of frames counts as one frame a second."""
        return sum(
            source.duration if isinstance(source, Video) else _length(source) or 0 for _, source in self._sources
        )

    def verify(self, default: int = DEFAULT_FRAMES) -> None:
        """Find damage in the chosen photos without keeping them. Videos were read through when measured."""
        for (_, source), count in zip(self._sources, self.counts(default), strict=True):
            photos = source if isinstance(source, list) else [source] if isinstance(source, Path) else []
            for index in evenly(len(photos), count):
                images.read_photo(photos[index], photos[index], rough=True)

    def decode(self, default: int = DEFAULT_FRAMES) -> Iterator[Frame]:
        """The chosen frames at full size, one at a time."""
        for (name, source), count in zip(self._sources, self.counts(default), strict=True):
            if isinstance(source, Video):
                chosen = self._sampling.choose(source.ticks, count)
                for index, image in zip(chosen, source.decode(chosen), strict=True):
                    yield Frame(image, name, index, source.seconds(index))
            elif isinstance(source, list) or (isinstance(source, np.ndarray) and source.ndim == 4):
                for index in evenly(len(source), count):
                    yield replace(_read_still(source[index], name), index=index)
            else:
                yield _read_still(source, name)

    def read(self, default: int = DEFAULT_FRAMES) -> list[Frame]:
        """The chosen frames, with very large ones scaled down."""
        return [shrunk(frame) for frame in self.decode(default)]


def read_frames(media: Media, frames: int | None = None) -> list[Frame]:
    """The upright RGB frames that a model would be given."""
    return Footage(media, frames).read()


def shrunk(frame: Frame) -> Frame:
    width, height = frame.image.size
    if (scale := math.sqrt(KEPT_PIXELS / (width * height))) >= 1:
        return frame
    size = max(1, int(width * scale)), max(1, int(height * scale))
    return replace(frame, image=frame.image.resize(size, Image.Resampling.BICUBIC))


def _name(item: object, number: int) -> str:
    return os.fspath(item) if isinstance(item, str | os.PathLike) else f"media item {number}"


def _length(source: _Still | _Clip) -> int | None:
    """The frames of a clip, or None for a single picture."""
    if isinstance(source, Video | list) or (isinstance(source, np.ndarray) and source.ndim == 4):
        return len(source)
    return None


def _source(item: object) -> _Still | _Clip:
    if isinstance(item, Frame | Image.Image):
        return item
    if isinstance(item, bytes):
        return Frame(images.read_photo(io.BytesIO(item), "embedded image"), "embedded image")
    if hasattr(item, "__array__"):
        if (array := np.asarray(item)).size == 0:
            raise InputError(f"an array of shape {array.shape} holds no pixels")
        return array
    if not isinstance(item, str | os.PathLike) or item == "":
        raise InputError(f"media must be paths, PIL images or arrays, not {item!r:.40}")
    path = Path(item).expanduser()
    if path.is_dir():
        return _photos_in(path)
    if not path.is_file():
        raise InputError(f"{os.fspath(item)}: no such file or folder")
    if path.stat().st_size == 0:
        raise InputError(f"{path}: the file is empty")
    return path if images.is_photo(path) else Video(path)


def _photos_in(folder: Path) -> list[Path]:
    def natural(path: Path) -> tuple[list[int | str], str]:
        pieces = re.split(r"([0-9]+)", path.stem.casefold())
        return [int(piece) if place % 2 else piece for place, piece in enumerate(pieces)], path.name

    visible = (path for path in folder.iterdir() if not path.name.startswith("."))
    photos = [path for path in visible if path.suffix.lower() in images.SUFFIXES]
    if not photos:
        raise InputError(f"{folder}: the folder holds no images")
    # Frames are often named by a time in seconds, where 1.25 comes before 1.5.
    if all(re.fullmatch(r"[0-9]+\.[0-9]+", path.stem) for path in photos):
        return sorted(photos, key=lambda path: float(path.stem))
    return sorted(photos, key=natural)


def _read_still(still: _Still, name: str) -> Frame:
    if isinstance(still, Frame):
        return still
    if isinstance(still, Path):
        return Frame(images.read_photo(still, still), str(still))
    if isinstance(still, np.ndarray):
        return Frame(images.from_array(still, name), name)
    return Frame(images.upright_rgb(still, name), name)
