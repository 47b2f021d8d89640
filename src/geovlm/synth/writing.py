"""`synthesize`: a folder of captures and questions that trains as it is."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
from numpy.random import Generator
from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt

from geovlm.ahead import ahead
from geovlm.boxes import Camera
from geovlm.errors import InputError
from geovlm.files import PathLike, new_folder, write_json
from geovlm.media import Capture, Frame
from geovlm.media.capture import write_capture
from geovlm.runtime.progress import progress
from geovlm.settings import Settings
from geovlm.synth.assets import kinds
from geovlm.synth.furniture import Kind
from geovlm.synth.phrasing import Candidate, Phraser
from geovlm.synth.point_questions import choose_points, point_questions
from geovlm.synth.room_questions import RoomQuestions
from geovlm.synth.rooms import close_up, make_room, walk

FORMAT_VERSION = 1
_SIZES = ((640, 480), (640, 480), (640, 360), (540, 360), (480, 640), (960, 720), (1280, 720))
_FIELD_OF_VIEW = (55, 85)  # Degrees across the longer side.
_WINDOW = 4  # A real scene's frames are drawn from this many times as many neighbours.


class SynthOptions(Settings):
    scenes: int = Field(100, ge=1, le=1_000_000)
    frames: int = Field(4, ge=1, le=64)
    seed: NonNegativeInt = 0
    each_type: PositiveInt = 2  # The most questions of one type on a scene.
    rays: int = Field(640, ge=32, le=1280)  # Across a frame's longer side, and so the size of its depth.
    noisy_depth: bool = False
    close_up: bool = False
    assets: Path | None = None
    capture: Path | None = None  # Ask about this real capture instead of rendering rooms.
    depth_scale: PositiveFloat | None = None


def synthesize(out: PathLike, **options: Any) -> Path:
    """Write scenes and their questions to a new folder, and return its `questions.jsonl`."""
    chosen, folder = SynthOptions.parse(options, "option"), Path(out).expanduser()
    capture = None if chosen.capture is None else Capture.open(chosen.capture)
    if chosen.capture is not None and capture is None:
        raise InputError(f"{chosen.capture}: not a ScanNet export or a nerfstudio capture")
    if capture is None and find_spec("embreex") is None:
        raise InputError("rendering rooms needs an extra: in geovlm's folder, run pip install '.[synth]'")
    catalogue, phraser, written = kinds(chosen.assets), Phraser(), 0

    with new_folder(folder) as scratch, (scratch / "questions.jsonl").open("w") as lines:

        def make(number: int) -> tuple[Generator, str, list[Candidate]]:
            random, name = np.random.default_rng([chosen.seed, number]), f"scenes/{number:05}"
            if capture is None:
                frames, candidates = _rendered(random, catalogue, chosen, scratch / name)
            else:
                frames, candidates = list(_drawn(random, capture, chosen)), []
            write_capture(scratch / name, frames)
            return random, name, [*candidates, *point_questions(frames, choose_points(random, frames))]

        for random, name, candidates in progress(
            "Scenes", chosen.scenes, "scene", items=ahead(make, range(chosen.scenes))
        ):
            rows = phraser.rows(random, candidates, chosen.each_type)
            lines.writelines(json.dumps({"media": name, **row}) + "\n" for row in rows)
            written += len(rows)
        if not written:
            raise InputError(f"{chosen.capture}: it has no depth to ask about")
        write_json(scratch / "synth.json", {"format_version": FORMAT_VERSION, **chosen.model_dump(mode="json")})
    return folder / "questions.jsonl"


def _rendered(
    random: Generator, catalogue: Sequence[Sequence[Kind]], options: SynthOptions, folder: Path
) -> tuple[list[Frame], list[Candidate]]:
    from geovlm.synth.rendering import as_sensed, render  # It needs the extra, which real captures do not.

    room, size = make_room(random, catalogue), _SIZES[random.integers(len(_SIZES))]
    camera = Camera.from_fov(size, random.uniform(*_FIELD_OF_VIEW), "rendered", across=max(size))
    poses = [close_up(random, room, pose) if options.close_up else pose for pose in walk(random, room, options.frames)]
    frames, owners = zip(*render(random, room, camera, poses, options.rays), strict=True)
    if options.noisy_depth:
        frames = tuple(as_sensed(random, frame) for frame in frames)
    things = [{"label": one.label, "colour": one.colour, "bbox_3d": one.box.to_numbers()} for one in room.things]
    write_json(folder / "room.json", {"size": room.size.tolist(), "objects": things})
    return list(frames), list(RoomQuestions(random, room, frames, owners))


def _drawn(random: Generator, capture: Capture, options: SynthOptions) -> Iterator[Frame]:
    """A few frames from one stretch of a capture."""
    usable = capture.usable()
    start = random.integers(max(1, len(usable) - _WINDOW * options.frames + 1))
    stretch = usable[start : start + _WINDOW * options.frames]
    first = None
    for index in sorted(random.permutation(stretch)[: options.frames].tolist()):
        frame = capture.read(index, options.depth_scale)
        first = first or frame
        assert frame.camera is not None and first.camera is not None
        # An export has one camera, so a frame with another is left out.
        if np.allclose(frame.camera.matrix, first.camera.matrix, rtol=0.01):
            yield replace(frame, camera=first.camera)
