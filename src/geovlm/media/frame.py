"""One frame, with whatever is known about its camera and depth."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np
from PIL import Image

from geovlm.boxes import Camera
from geovlm.media.markers import Marker, draw_markers

KEPT_PIXELS = 2560 * 1920  # Far above any model's input, and it keeps 32 phone photos under a gigabyte.


@dataclass(frozen=True, eq=False)
class Depth:
    metres: np.ndarray = field(repr=False)  # (height, width) along the optical axis; 0 where there is none.
    camera: Camera  # It shares the colour camera's place and axes, but may have its own size and intrinsics.

    def along(self, rays: np.ndarray) -> np.ndarray:
        """The depth (...) that the sensor saw along rays (..., 3), or 0."""
        pixels = np.rint(self.camera.project(rays)).astype(int)
        inside = pixels.clip(0, np.subtract(self.camera.size, 1))
        return self.metres[inside[..., 1], inside[..., 0]] * (pixels == inside).all(axis=-1)


@dataclass(frozen=True, eq=False)
class Frame:
    """An upright RGB picture, and where it came from."""

    image: Image.Image
    source: str
    index: int = 0  # Its number within a video, folder, capture or stack of arrays.
    seconds: float | None = None
    camera: Camera | None = None
    pose: np.ndarray | None = None  # (4, 4) from its camera to the world.
    depth: Depth | None = None
    markers: tuple[Marker, ...] = ()  # Those that are drawn on the image.

    @property
    def has_depth(self) -> bool:
        return self.depth is not None and bool(self.depth.metres.any())

    @property
    def nbytes(self) -> int:
        return 4 * self.image.width * self.image.height + (self.depth.metres.nbytes if self.depth else 0)

    def marked(self, markers: Sequence[Marker]) -> "Frame":
        if not markers:
            return self
        return replace(self, image=draw_markers(self.image, markers), markers=(*self.markers, *markers))

    def shrunk(self) -> "Frame":
        """Itself, or a smaller copy if it is very large."""
        width, height = self.image.size
        if (scale := math.sqrt(KEPT_PIXELS / (width * height))) >= 1:
            return self
        size = max(1, int(width * scale)), max(1, int(height * scale))
        image = self.image.resize(size, Image.Resampling.BICUBIC)
        return replace(self, image=image, camera=self.camera and self.camera.resized(size))

    def points(self, pixels: np.ndarray) -> np.ndarray:
        """What pixels (..., 2) show, as (..., 3) in its camera's frame. Zeros where there is no depth."""
        assert self.camera is not None and self.depth is not None
        rays = self.camera.rays(pixels)
        return rays * self.depth.along(rays)[..., None]


def share_a_world(frames: Sequence[Frame]) -> bool:
    """Whether all frames have poses, and of one capture."""
    return all(frame.pose is not None and frame.source == frames[0].source for frame in frames)
