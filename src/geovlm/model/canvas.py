"""How frames are resized, so that the backbone and the encoder see the same things in the same cells."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import geometric_mean

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from geovlm.backbones import Backbone
from geovlm.boxes.camera import Size
from geovlm.model.config import ModelConfig

_PUBLISHED_SIDE = 37  # 518 pixels, in patches of 14.
_MOST_STRETCH = 1.1  # Among frames of mixed shape, one that is further from the canvas's is padded.


@dataclass(frozen=True)
class Canvas:
    """A scene's common size and each frame's size within it, in patches. Frames are centred on white."""

    size: Size
    frame_sizes: tuple[Size, ...]
    merge: int

    @property
    def grid(self) -> tuple[int, int]:
        """Rows and columns of visual tokens."""
        return self.size[1] // self.merge, self.size[0] // self.merge

    def draw(self, images: Sequence[Image.Image], patch: int) -> Tensor:
        """(frames, 3, H, W) uint8, for a model whose patches are `patch` pixels a side."""
        width, height = (side * patch for side in self.size)
        drawn = np.empty((len(images), height, width, 3), np.uint8)
        for number, (image, (columns, rows)) in enumerate(zip(images, self.frame_sizes, strict=True)):
            resized = image.resize((columns * patch, rows * patch), Image.Resampling.BICUBIC)
            sheet = Image.new("RGB", (width, height), "white")
            sheet.paste(resized, ((width - resized.width) // 2, (height - resized.height) // 2))
            drawn[number] = np.asarray(sheet)
        return torch.from_numpy(drawn).permute(0, 3, 1, 2)


def plan_canvas(sizes: Sequence[Size], config: ModelConfig, backbone: Backbone, crop: bool) -> Canvas:
    """The canvas for frames of `sizes` pixels. `crop` follows the published checkpoints' centre crop."""
    merge = backbone.merge
    if not sizes:
        return Canvas((merge, merge), (), merge)
    if config.layout != "geovlm":
        return published_canvas(sizes, merge, crop, pad_if_mixed=config.layout == "geosense")

    aspect = 1.0 if backbone.square_frames else geometric_mean(width / height for width, height in sizes)
    tokens = config.tokens_per_frame
    short = max(1, round(math.sqrt(tokens / max(aspect, 1 / aspect))))
    long = min(tokens, max(short, round(short * max(aspect, 1 / aspect))))
    size = (long * merge, short * merge) if aspect >= 1 else (short * merge, long * merge)

    def stretched(width: int, height: int) -> bool:
        return backbone.square_frames or 1 / _MOST_STRETCH <= width / height / aspect <= _MOST_STRETCH

    return Canvas(size, tuple(size if stretched(*own) else _fitted(own, size) for own in sizes), merge)


def _fitted(frame: Size, canvas: Size) -> Size:
    scale = min(canvas[0] / frame[0], canvas[1] / frame[1])
    return max(1, round(frame[0] * scale)), max(1, round(frame[1] * scale))


def published_canvas(sizes: Sequence[Size], merge: int, crop: bool, pad_if_mixed: bool) -> Canvas:
    """VG-LLM's preparation: 518 pixels wide, and no more than that high."""
    side = _PUBLISHED_SIDE

    def planned(width: int, height: int) -> tuple[Size, Size]:
        # The authors' order of operations, since it decides how a half is rounded.
        rows = max(merge, round(height * (side * 14 / width) / 14))
        if rows <= side or crop:
            return (side, min(rows, side)), (side, rows)
        # The whole of a portrait frame, in whole tokens so that no edge is trimmed either.
        tall = side // merge
        whole = (max(1, round(tall * width / height)) * merge, tall * merge)
        return whole, whole

    canvases, frame_sizes = zip(*(planned(*size) for size in sizes), strict=True)
    if len(set(sizes if pad_if_mixed else canvases)) == 1:
        return Canvas(canvases[0], frame_sizes, merge)
    return Canvas((side, side), tuple(_fitted(size, (side, side)) for size in sizes), merge)
