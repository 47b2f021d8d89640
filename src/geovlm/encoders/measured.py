"""Sensor depth and poses as features. It has no weights, and unlike the others it knows the scale."""

import math
from collections.abc import Collection

import torch
import torch.nn.functional as F
from torch import Tensor

from geovlm.encoders.base import Encoder, EncoderModule
from geovlm.runtime.devices import Placement

NAME = "measured"
_SAMPLES = 4  # Points a side of one patch.
_FILL_ROUNDS = 3  # How many patches into a hole its neighbours' points reach.
_SHORTEST_WAVE, _WAVE_GROWTH, _WAVES = 0.5, 1.4, (1.0, 2.5, 6.25)  # Metres; from layer to layer; within a layer.


class MeasuredEncoder(Encoder):
    """Its input is point maps (frames, 6, H, W): each sample in its own camera, then in the first frame's."""

    patch, depth, width = _SAMPLES, 8, 64
    needs_depth = True
    fingerprint = NAME

    def load(self, placement: Placement, last_layer: int) -> EncoderModule:
        return PointFeatures(placement.dtype)


class PointFeatures(EncoderModule):
    """Each patch's point, as it is and as waves. Like a network's, early layers are fine and late ones coarse."""

    def __init__(self, dtype: torch.dtype) -> None:
        super().__init__()
        self.dtype = dtype

    def forward(self, images: Tensor, layers: Collection[int]) -> dict[int, Tensor]:
        points, seen, spread = _patch_points(images)  # (frames, rows, columns, 6), and two of (..., 1).
        own, first = points.split(3, dim=-1)
        distance = own.norm(dim=-1, keepdim=True)
        known = distance > 0
        places = torch.cat([own, first, distance, 3 * distance.clamp(min=0.05).log()], dim=-1)
        direction = own[..., :2] / distance.clamp(min=0.05)
        plain = torch.cat([places / 3, _normals(first), direction, seen, spread.clamp(max=1), known], dim=-1)

        def features(layer: int) -> Tensor:
            waves = places.new_tensor(_WAVES) * _SHORTEST_WAVE * _WAVE_GROWTH**layer
            phases = (2 * math.pi * places[..., None] / waves).flatten(-2)
            return (torch.cat([plain, phases.sin(), phases.cos()], dim=-1) * known).to(self.dtype)

        return {layer: features(layer) for layer in layers}


def _patch_points(maps: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Each patch's sample of median depth, the share of its samples that have depth, and their range."""
    samples = F.pixel_unshuffle(maps, _SAMPLES).unflatten(1, (6, -1))  # (frames, 6, samples, rows, columns)
    depths = samples[:, 2:3].where(samples[:, 2:3] > 0, torch.nan)
    # The median is a real point: a mean would float between an edge and what is behind it.
    median, which = depths.nanmedian(dim=2, keepdim=True)
    points = samples.take_along_dim(which, dim=2)[:, :, 0]
    spread = (depths - median).abs().nan_to_num().amax(dim=2)
    for _ in range(_FILL_ROUNDS):
        known = (points[:, 2:3] > 0).float()
        nearby = F.avg_pool2d(points * known, 3, 1, 1) / F.avg_pool2d(known, 3, 1, 1).clamp(min=1e-6)
        points = points.where(known > 0, nearby)
    seen = depths.isfinite().float().mean(dim=2)
    return points.movedim(1, -1), seen.movedim(1, -1), spread.movedim(1, -1)


def _normals(points: Tensor) -> Tensor:
    """(frames, rows, columns, 3) unit vectors that face the camera."""
    if min(points.shape[1:3]) < 2:
        return torch.zeros_like(points)
    down, across = torch.gradient(points, dim=(1, 2))
    return F.normalize(torch.linalg.cross(down, across), dim=-1)
