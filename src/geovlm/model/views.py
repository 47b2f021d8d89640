"""A scene's frames as the backbone and the encoder are given them."""

from collections.abc import Sequence

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from geovlm.boxes.camera import moved
from geovlm.encoders import Encoder
from geovlm.media.frame import Frame, share_a_world
from geovlm.media.markers import COLOURS, covered_by_marks, draw_markers
from geovlm.model.canvas import Canvas


class Views:
    """Frames on their canvas. Each form is made once."""

    def __init__(self, frames: Sequence[Frame], canvas: Canvas) -> None:
        self.frames, self.canvas = frames, canvas
        self._made: dict[tuple[bool, int], Tensor] = {}

    def at(self, patch: int, points: bool = False) -> Tensor:
        """Pictures (frames, 3, H, W) in uint8, or point maps (frames, 10, H, W), of `patch` pixels a patch."""
        if (points, patch) not in self._made:
            images = [frame.image for frame in self.frames]
            self._made[points, patch] = self._point_maps(patch) if points else self.canvas.draw(images, patch)
        return self._made[points, patch]

    @property
    def nbytes(self) -> int:
        return sum(made.nbytes for made in self._made.values())

    def of(self, encoder: Encoder) -> Tensor:
        return self.at(encoder.patch, encoder.needs_depth)

    def _marks_of(self, frame: Frame) -> Image.Image:
        """Where the scene's marks are known, nothing else of their colours can pass for one."""
        if any(one.markers for one in self.frames):
            return draw_markers(Image.new("RGB", frame.image.size), frame.markers)
        return frame.image

    def _point_maps(self, patch: int) -> Tensor:
        """Each sample in its own camera, then in the first frame's, or without poses in its own again; then marks."""
        width, height = (side * patch for side in self.canvas.size)
        centres = np.stack(np.meshgrid(np.arange(width), np.arange(height)), axis=-1) + 0.5
        maps = np.zeros((len(self.frames), height, width, 6 + len(COLOURS)), np.float32)
        origin = self.frames[0].pose if self.frames and share_a_world(self.frames) else None
        for number, (frame, size) in enumerate(zip(self.frames, self.canvas.frame_sizes, strict=True)):
            if frame.depth is not None:
                shares = (centres - np.subtract(self.canvas.size, size) * patch / 2) / np.multiply(size, patch)
                own = frame.points(shares * frame.image.size - 0.5)
                first = own if origin is None or frame.pose is None else moved(own, np.linalg.inv(origin) @ frame.pose)
                seen = ((shares > 0) & (shares < 1)).all(axis=-1) & (own[..., 2] > 0)
                maps[number, ..., :6] = np.concatenate([own, first], axis=-1) * seen[..., None]
                marks = covered_by_marks(self._marks_of(frame), (size[0] * patch, size[1] * patch))
                top, left = (height - marks.shape[0]) // 2, (width - marks.shape[1]) // 2
                maps[number, top : top + marks.shape[0], left : left + marks.shape[1], 6:] = marks
        return torch.from_numpy(maps).permute(0, 3, 1, 2)
