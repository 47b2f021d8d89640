"""From point maps to one point a patch, and the forms in which a length is given."""

import math
from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

SAMPLES = 4  # Points a side of one patch.
_FILL_ROUNDS = 3  # How many patches into a hole its neighbours' points reach.


def logarithm(lengths: Tensor) -> Tensor:
    return lengths.clamp(min=0.05).log()


def waves(values: Tensor, periods: Sequence[float]) -> Tensor:
    """(..., n) to (..., 2 * n * periods)."""
    phases = (2 * math.pi * values[..., None] / values.new_tensor(periods)).flatten(-2)
    return torch.cat([phases.sin(), phases.cos()], dim=-1)


def patch_points(maps: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Each patch's sample of median depth, the share of its samples that have depth, and their range."""
    samples = F.pixel_unshuffle(maps, SAMPLES).unflatten(1, (6, -1))  # (frames, 6, samples, rows, columns)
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


def surface_normals(points: Tensor) -> Tensor:
    """(frames, rows, columns, 3) unit vectors that face the camera."""
    if min(points.shape[1:3]) < 2:
        return torch.zeros_like(points)
    down, across = torch.gradient(points, dim=(1, 2))
    return F.normalize(torch.linalg.cross(down, across), dim=-1)
