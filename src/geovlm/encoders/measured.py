"""Sensor depth and poses as features. It has no weights, and unlike the others it knows the scale.

A patch's feature tells of its own point, of the scene's marked points, of the solid that it lies on and of the room.
Every length is given as it is and as waves, from which a small network can read digits.
"""

import math
from collections.abc import Collection, Sequence

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from geovlm.boxes import Box
from geovlm.encoders.base import Encoder, EncoderModule
from geovlm.runtime.devices import Placement

NAME = "measured"
_SAMPLES = 4  # Points a side of one patch.
_FILL_ROUNDS = 3  # How many patches into a hole its neighbours' points reach.
_SHORTEST_WAVE, _WAVE_GROWTH, _WAVES = 0.5, 1.4, (1.0, 2.5, 6.25)  # Metres; from layer to layer; within a layer.
_FIRST_COARSE_LAYER = 4


class MeasuredEncoder(Encoder):
    """Its input is point maps (frames, 10, H, W).

    A sample is a point in its own camera, the same in the first frame's, and how much of it each mark's colour covers.
    """

    patch, depth, width = _SAMPLES, 8, 192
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
        points, seen, spread = _patch_points(maps)  # (frames, rows, columns, 6), and two of (..., 1).
        own, first = points.split(3, dim=-1)
        distance = own.norm(dim=-1, keepdim=True)
        known = distance > 0
        places = torch.cat([own, first, distance, 3 * _log(distance)], dim=-1)
        direction = own[..., :2] / distance.clamp(min=0.05)
        plain = torch.cat([places / 3, _normals(first), direction, seen, spread.clamp(max=1), known], dim=-1)
        marks, (owners, solids, rooms) = _marks(maps, covered), _solids(maps)

        def features(layer: int) -> Tensor:
            waves = _waves(places, [wave * _SHORTEST_WAVE * _WAVE_GROWTH**layer for wave in _WAVES])
            chosen = _foremost(owners, 2 if layer < _FIRST_COARSE_LAYER else 4)
            solid = solids[torch.arange(len(maps))[:, None, None], chosen]
            room = rooms[:, None, None].expand(*chosen.shape, -1)
            return torch.cat([plain * known, waves * known, marks, solid, room], dim=-1).to(images.device, self.dtype)

        return {layer: features(layer) for layer in layers}


def _log(lengths: Tensor) -> Tensor:
    return lengths.clamp(min=0.05).log()


def _waves(values: Tensor, periods: Sequence[float]) -> Tensor:
    """(..., n) to (..., 2 * n * periods)."""
    phases = (2 * math.pi * values[..., None] / values.new_tensor(periods)).flatten(-2)
    return torch.cat([phases.sin(), phases.cos()], dim=-1)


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


def _marks(maps: Tensor, covered: Tensor) -> Tensor:
    """(frames, rows, columns, 64): the mark that is nearest to each patch, and in brief all of the scene's marks.

    A frame without marks takes the scene's first.
    """
    frames, colours, height, width = covered.shape
    for side in (5, 5, 3):  # Blurred, a mark is strongest at its middle.
        covered = F.avg_pool2d(covered, side, 1, side // 2)
    strength, middles = (covered * (maps[:, 2:3] > 0)).movedim(1, 0).flatten(1).max(dim=1)
    found = (strength > 0)[:, None]
    own, first = maps.movedim(1, -1).flatten(0, 2)[middles].split(3, dim=1)
    distance = own.norm(dim=1, keepdim=True)
    brief = torch.cat([found, first / 2, _log(distance)], dim=1) * found  # (colours, 5)
    waves = [_waves(distance, (0.5, 1, 2, 4, 8, 16)), _waves(_log(distance), (0.5, 1, 2, 4)), _waves(first, (2.5, 6))]
    whole = torch.cat([2 * torch.eye(colours), brief, distance / 3, *waves], dim=1) * found  # (colours, 42)

    frame, *place = torch.unravel_index(middles, (frames, height, width))
    cells = torch.cartesian_prod(torch.arange(0, height, _SAMPLES), torch.arange(0, width, _SAMPLES)) + _SAMPLES / 2
    apart = torch.cdist(cells, torch.stack(place, dim=1).float()) / max(height, width)  # (patches, colours)
    apart = apart.where(frame == torch.arange(frames)[:, None, None], 2 + torch.arange(colours))
    apart, nearest = apart.masked_fill(~found.T, torch.inf).min(dim=2)
    closeness = (-apart[..., None] * apart.new_tensor([4, 16])).exp()
    features = torch.cat([2 * whole[nearest], brief.flatten().expand(*nearest.shape, -1), closeness], dim=2)
    return features.unflatten(1, (height // _SAMPLES, -1))


def _solids(maps: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Each sample's solid (frames, H, W), their features as each frame sees them, and the room's (frames, 8).

    Solid 0 is none, and its features (frames, solids, 56) are zero.
    """
    from geovlm.encoders.solids import find_solids  # scipy is slow to import, and no other encoder needs it.

    own, first = maps.movedim(1, -1).split(3, dim=-1)
    known, normals = own[..., 2] > 0, _normals(first)
    owners, rooms = torch.zeros(known.shape, dtype=torch.long), torch.zeros(len(maps), 8)
    seen: list[Tensor] = [torch.zeros(1, 56)] * len(maps)
    # Without poses, each frame is a room of its own.
    for frames in torch.arange(len(maps)).split(1 if own.equal(first) else len(maps)):
        inside = known & torch.isin(torch.arange(len(maps)), frames)[:, None, None]
        if not inside.any():
            continue
        solids = find_solids(first[inside].numpy(), normals[inside].numpy())
        owners[inside] = torch.from_numpy(solids.owners + 1)
        sides = _log(torch.from_numpy(solids.whole.size).float())
        area = sides[:2].sum(dim=0, keepdim=True)
        rooms[frames] = torch.cat([area - 3, sides[2:] - 1, _waves(area, (0.7, 1.5, 4))])
        for frame in frames[known[frames].flatten(1).any(dim=1)].tolist():
            pose = _rigid_motion(first[frame][known[frame]], own[frame][known[frame]])
            seen[frame] = torch.cat([seen[frame], _box_features(solids.boxes, pose)])
    return owners, torch.nn.utils.rnn.pad_sequence(seen, batch_first=True), rooms


def _rigid_motion(before: Tensor, after: Tensor) -> np.ndarray:
    """The (4, 4) transform that moved points (n, 3)."""
    left, _, right = torch.linalg.svd((after - after.mean(dim=0)).T @ (before - before.mean(dim=0)))
    left[:, 2] *= torch.linalg.det(left @ right).sign()
    pose = torch.eye(4)
    pose[:3, :3] = left @ right
    pose[:3, 3] = after.mean(dim=0) - left @ right @ before.mean(dim=0)
    return pose.numpy()


def _box_features(boxes: Sequence[Box], pose: np.ndarray) -> Tensor:
    """(boxes, 56) for boxes in the first camera, which `pose` moves to another."""
    numbers = [[*box.transformed(pose).least_turned().to_numbers(), *box.center] for box in boxes]
    centre, size, angles, first = torch.tensor(numbers, dtype=torch.float32).view(-1, 12).split(3, dim=1)
    longest, distance = size.amax(dim=1, keepdim=True), centre.norm(dim=1, keepdim=True)
    plain = [torch.ones_like(longest), centre / 2, _log(size), 3 * angles, first / 2, _log(longest), _log(distance)]
    waves = [_waves(centre, (1, 2.5, 6)), _waves(size, (1, 3)), _waves(longest, (1, 3)), _waves(distance, (1, 2.5, 6))]
    return torch.cat([*plain, centre[:, :1].mul(8).tanh(), *waves], dim=1)


def _foremost(owners: Tensor, patches: int) -> Tensor:
    """(frames, rows, columns): one solid for each block of `patches` a side. Small solids count for more."""
    side, (height, width) = patches * _SAMPLES, owners.shape[1:]
    blocks = F.pad(owners, (0, -width % side, 0, -height % side)).unfold(1, side, side).unfold(2, side, side).flatten(3)
    counts = torch.zeros(*blocks.shape[:3], int(owners.max()) + 1).scatter_add_(3, blocks, torch.ones(blocks.shape))
    claims = counts / counts.sum(dim=(1, 2), keepdim=True).clamp(min=1).sqrt()
    claims[..., 0] = 1e-6
    chosen = claims.argmax(dim=3).repeat_interleave(patches, dim=1).repeat_interleave(patches, dim=2)
    return chosen[:, : height // _SAMPLES, : width // _SAMPLES]
