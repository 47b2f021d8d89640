"""Sensor depth and poses as features. It has no weights, and unlike the others it knows the scale.

A patch's feature tells of its own point, of the scene's marked points, of the solid that it lies on and of the room.
Every length is given as it is and as waves, from which a small network can read digits.
"""

from collections.abc import Collection

import torch
from torch import Tensor

from geovlm.encoders.base import Encoder, EncoderModule
from geovlm.encoders.measured.marks import mark_features
from geovlm.encoders.measured.points import SAMPLES, logarithm, patch_points, surface_normals, waves
from geovlm.encoders.measured.things import foremost, thing_features
from geovlm.runtime.devices import Placement

NAME = "measured"
_SHORTEST_WAVE, _WAVE_GROWTH, _WAVES = 0.5, 1.4, (1.0, 2.5, 6.25)  # Metres; from layer to layer; within a layer.
_FIRST_COARSE_LAYER = 4


class MeasuredEncoder(Encoder):
    """Its input is point maps (frames, 10, H, W).

    A sample is a point in its own camera, the same in the first frame's, and how much of it each mark's colour covers.
    """

    patch, depth, width = SAMPLES, 8, 232
    needs_depth = True
    fingerprint = NAME

    def load(self, placement: Placement, last_layer: int) -> EncoderModule:
        return PointFeatures(placement.dtype)


class PointFeatures(EncoderModule):
    """Like a network's, its early layers are fine and its late ones coarse."""

    def __init__(self, dtype: torch.dtype) -> None:
        super().__init__()
        self.dtype = dtype

    def forward(self, images: Tensor, layers: Collection[int]) -> dict[int, Tensor]:
        maps, covered = images.cpu().split([6, 4], dim=1)
        points, seen, spread = patch_points(maps)  # (frames, rows, columns, 6), and two of (..., 1).
        own, first = points.split(3, dim=-1)
        distance = own.norm(dim=-1, keepdim=True)
        known = distance > 0
        places = torch.cat([own, first, distance, 3 * logarithm(distance)], dim=-1)
        direction = own[..., :2] / distance.clamp(min=0.05)
        plain = torch.cat([places / 3, surface_normals(first), direction, seen, spread.clamp(max=1), known], dim=-1)
        marks, (owners, solids, rooms) = mark_features(maps, covered), thing_features(maps)

        def features(layer: int) -> Tensor:
            waved = waves(places, [wave * _SHORTEST_WAVE * _WAVE_GROWTH**layer for wave in _WAVES])
            chosen = foremost(owners, 2 if layer < _FIRST_COARSE_LAYER else 4)
            solid = solids[torch.arange(len(maps))[:, None, None], chosen]
            room = rooms[:, None, None].expand(*chosen.shape, -1)
            return torch.cat([plain * known, waved * known, marks, solid, room], dim=-1).to(images.device, self.dtype)

        return {layer: features(layer) for layer in layers}
