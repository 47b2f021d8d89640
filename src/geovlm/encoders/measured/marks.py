"""Features of a scene's marked points."""

import torch
import torch.nn.functional as F
from torch import Tensor

from geovlm.encoders.measured.points import SAMPLES, logarithm, waves

_PAIR_BLOCK = 4  # Patches a side that tell of the same pair: a whole number of visual tokens, on any backbone.
_PAIR_WIDTH = 24


def mark_features(maps: Tensor, covered: Tensor) -> Tensor:
    """(frames, rows, columns, 88): the mark nearest to each patch, in brief all of the marks, and one pair of them.

    A frame without marks takes the scene's first.
    """
    frames, colours, height, width = covered.shape
    for side in (5, 5, 3):  # Blurred, a mark is strongest at its middle.
        covered = F.avg_pool2d(covered, side, 1, side // 2)
    strength, middles = (covered * (maps[:, 2:3] > 0)).movedim(1, 0).flatten(1).max(dim=1)
    found = (strength > 0)[:, None]
    own, first = maps.movedim(1, -1).flatten(0, 2)[middles].split(3, dim=1)
    distance = own.norm(dim=1, keepdim=True)
    brief = torch.cat([found, first / 2, logarithm(distance)], dim=1) * found  # (colours, 5)
    waved = [waves(distance, (0.5, 1, 2, 4, 8, 16)), waves(logarithm(distance), (0.5, 1, 2, 4)), waves(first, (2.5, 6))]
    whole = torch.cat([2 * torch.eye(colours), brief, distance / 3, *waved], dim=1) * found  # (colours, 42)

    frame, *place = torch.unravel_index(middles, (frames, height, width))
    cells = torch.cartesian_prod(torch.arange(0, height, SAMPLES), torch.arange(0, width, SAMPLES)) + SAMPLES / 2
    apart = torch.cdist(cells, torch.stack(place, dim=1).float()) / max(height, width)  # (patches, colours)
    apart = apart.where(frame == torch.arange(frames)[:, None, None], 2 + torch.arange(colours))
    apart, nearest = apart.masked_fill(~found.T, torch.inf).min(dim=2)
    closeness = (-apart[..., None] * apart.new_tensor([4, 16])).exp()

    # No token could hold every pair, so blocks of patches take turns.
    pairs = _pairs(found[:, 0].nonzero()[:, 0], first, distance[:, 0])
    row, column = (cells // (SAMPLES * _PAIR_BLOCK)).long().T
    pair = pairs[(row + column) % len(pairs)].expand(frames, -1, -1)
    features = [2 * whole[nearest], brief.flatten().expand(*nearest.shape, -1), closeness, 2 * pair]
    return torch.cat(features, dim=2).unflatten(1, (height // SAMPLES, -1))


def _pairs(found: Tensor, places: Tensor, distances: Tensor) -> Tensor:
    """(pairs, 24): their colours, the one nearer to its camera, and how far apart they are. Zeros if there is none."""
    if len(found) < 2:
        return torch.zeros(1, _PAIR_WIDTH)
    pairs, colours = torch.combinations(found), 2 * torch.eye(len(places))
    nearer = pairs.take_along_dim(distances[pairs].argmin(dim=1, keepdim=True), dim=1)[:, 0]
    apart = places[pairs].diff(dim=1).norm(dim=2)
    lengths = [apart / 3, logarithm(apart), waves(apart, (1, 2, 4, 8)), waves(logarithm(apart), (0.5, 1, 2))]
    return torch.cat([colours[pairs].sum(dim=1), colours[nearer], *lengths], dim=1)
