"""What `locate`, `describe` and `detect` return. Each says in which coordinates it is."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from geovlm.boxes import Box, Camera
from geovlm.boxes.camera import moved
from geovlm.files import PathLike, new_folder, write_json
from geovlm.inference.answer import Answer
from geovlm.media import Frame
from geovlm.media.drawing import draw_boxes, write_glb
from geovlm.media.frame import share_a_world

FORMAT_VERSION = 1
_POINT_METRES = 0.06  # The size of the box that shows a point.


@dataclass(frozen=True)
class Object:
    label: str
    box: Box
    world_box: Box | None  # Where the frames have poses.

    def to_dict(self) -> dict[str, Any]:
        boxes = {"bbox_3d": self.box, "world_bbox_3d": self.world_box}
        return {"label": self.label} | {name: box and _rounded(box.to_numbers()) for name, box in boxes.items()}


@dataclass(frozen=True)
class Result(ABC):
    frame: int  # The scene's frame in whose camera the coordinates are.
    answer: Answer  # The model's raw reply.
    frames: Sequence[Frame] = field(repr=False)
    cameras: Sequence[Camera] = field(repr=False)

    @property
    def coordinates(self) -> str:
        return f"camera of frame {self.frame}: metres; x right, y down, z forward"

    @property
    def camera(self) -> Camera:
        """The intrinsics by which the pictures are drawn. Its `origin` says whether they are assumed."""
        return self.cameras[self.frame]

    @property
    def pose(self) -> np.ndarray | None:
        """From `coordinates` to the capture's world."""
        return self.frames[self.frame].pose if share_a_world(self.frames) else None

    def to_dict(self) -> dict[str, Any]:
        frame = self.frames[self.frame]
        return {
            "format_version": FORMAT_VERSION,
            **self._findings(),
            "frame": self.frame,
            "coordinates": self.coordinates,
            "box_format": "centre, size, intrinsic ZXY angles in radians",
            "source": {"name": frame.source, "index": frame.index, "seconds": frame.seconds},
            "camera": asdict(self.camera),
            "reply": self.answer.text,
            "truncated": self.answer.truncated,
            "used_geometry": self.answer.used_geometry,
        }

    def draw(self) -> dict[int, Image.Image]:
        """Pictures by frame number: of its own frame, or of every frame where there are poses."""
        boxes, pose = self._boxes(), self.pose
        pictures = {}
        for number, frame in enumerate(self.frames):
            if number == self.frame or (pose is not None and frame.pose is not None):
                motion = np.eye(4) if pose is None or frame.pose is None else np.linalg.inv(frame.pose) @ pose
                seen = [(label, box.transformed(motion)) for label, box in boxes]
                pictures[number] = draw_boxes(frame.image, self.cameras[number], seen)
        return pictures

    def save(self, folder: PathLike) -> None:
        """Write `result.json`, the pictures and, where there are poses, `scene.glb` to a new or empty folder."""
        with new_folder(Path(folder).expanduser()) as scratch:
            write_json(scratch / "result.json", self.to_dict())
            for number, picture in self.draw().items():
                picture.save(scratch / f"{number:03}.png", compress_level=1)
            if (pose := self.pose) is not None:
                write_glb(
                    scratch / "scene.glb", self.frames, [(label, box.transformed(pose)) for label, box in self._boxes()]
                )

    def _object(self, label: str, box: Box) -> Object:
        return Object(label, box, None if self.pose is None else box.transformed(self.pose))

    @abstractmethod
    def _boxes(self) -> Sequence[tuple[str, Box]]: ...

    @abstractmethod
    def _findings(self) -> dict[str, Any]: ...


@dataclass(frozen=True)
class Location(Result):
    description: str
    box: Box

    @property
    def world_box(self) -> Box | None:
        return self._object(self.description, self.box).world_box

    def _boxes(self) -> Sequence[tuple[str, Box]]:
        return [(self.description, self.box)]

    def _findings(self) -> dict[str, Any]:
        return self._object(self.description, self.box).to_dict()


@dataclass(frozen=True)
class Description(Result):
    point: tuple[float, float, float]

    @property
    def text(self) -> str:
        return self.answer.text

    @property
    def world_point(self) -> list[float] | None:
        return None if self.pose is None else moved(np.array(self.point), self.pose).tolist()

    def _boxes(self) -> Sequence[tuple[str, Box]]:
        return [(self.text, Box.from_numbers([*self.point, *[_POINT_METRES] * 3]))]

    def _findings(self) -> dict[str, Any]:
        world = self.world_point
        return {"caption": self.text, "point": _rounded(self.point), "world_point": world and _rounded(world)}


@dataclass(frozen=True)
class Detections(Result):
    found: Sequence[tuple[str, Box]] = field(repr=False)

    @property
    def objects(self) -> list[Object]:
        return [self._object(label, box) for label, box in self.found]

    def _boxes(self) -> Sequence[tuple[str, Box]]:
        return self.found

    def _findings(self) -> dict[str, Any]:
        return {"objects": [one.to_dict() for one in self.objects]}


def _rounded(numbers: Sequence[float]) -> list[float]:
    return [round(number, 6) + 0 for number in numbers]
