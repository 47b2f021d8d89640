"""The exact overlap of oriented boxes."""

import math
from collections.abc import Sequence

import numpy as np

from geovlm.boxes.box import EDGES, UNIT_CORNERS, Box

_SLACK = 1e-9  # Relative to a box's size: a point on a face counts as inside.


def iou(one: Box, other: Box) -> float:
    """Volume of the intersection over that of the union. A box with no volume overlaps nothing."""
    from scipy.spatial import ConvexHull, QhullError  # Slow to import, and only scoring needs it.

    volume, other_volume = one.volume, other.volume
    if not (0 < volume < math.inf and 0 < other_volume < math.inf):
        return 0.0
    # Where `one` is the unit cube, `other` is the cube under this map; and the reverse.
    turn = one.rotation.T @ other.rotation
    linear, inverse = turn * other.size / one.size[:, None], turn.T * one.size / other.size[:, None]
    shift = (other.center - one.center) @ one.rotation / one.size
    # Every vertex of the intersection ends the part of one box's edge that lies within the other box.
    ends, inside = _clipped_edges(np.array([UNIT_CORNERS @ linear.T + shift, (UNIT_CORNERS - shift) @ inverse.T]))
    ends[:, 1] = ends[:, 1] @ linear.T + shift
    if len(vertices := ends[:, inside].reshape(-1, 3)) < 4:
        return 0.0
    try:
        shared = min(ConvexHull(vertices, qhull_options="Q12").volume * volume, volume, other_volume)
    except QhullError:  # They only touch.
        return 0.0
    return shared / (volume + other_volume - shared)


def _clipped_edges(corners: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Cut the edges of boxes (n, 8, 3) to the unit cube: their ends (2, n, 12, 3), and which are left (n, 12)."""
    start = corners[:, EDGES[:, 0]]
    step = corners[:, EDGES[:, 1]] - start
    with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
        near, far = (-0.5 - _SLACK - start) / step, (0.5 + _SLACK - start) / step
        enter = np.minimum(near, far).max(axis=2, initial=0)
        leave = np.maximum(near, far).min(axis=2, initial=1)
        return (start + step * np.array([enter, leave])[..., None]).clip(-0.5, 0.5), enter <= leave


def best_match(box: Box, aligned: np.ndarray | Sequence[Sequence[float]]) -> int | None:
    """Which of the axis-aligned boxes (n, 6) has the highest IoU with `box`, or None if none overlaps it."""
    candidates = np.asarray(aligned, float).reshape(-1, 6)
    centers, sizes = candidates[:, :3] - box.center, candidates[:, 3:].clip(min=0)

    def bounded(centers: np.ndarray, sizes: np.ndarray, size: np.ndarray) -> np.ndarray:
        return (
            (np.minimum(centers + sizes / 2, size / 2) - np.maximum(centers - sizes / 2, -size / 2)).clip(min=0).prod(1)
        )

    # The overlap of bounding boxes, in either's axes, is an upper limit that rules most candidates out.
    reach, volumes = np.abs(box.rotation), sizes.prod(axis=1)
    with np.errstate(invalid="ignore", over="ignore"):
        shared = np.minimum(
            bounded(centers, sizes, reach @ box.size), bounded(centers @ box.rotation, sizes @ reach, box.size)
        )
        shared = np.minimum(shared, np.minimum(volumes, box.volume))
        limits = np.nan_to_num(shared / (volumes + box.volume - shared))
    best, highest = None, 0.0
    for number in np.argsort(-limits, kind="stable").tolist():
        if limits[number] <= highest:
            break
        if (overlap := iou(Box(candidates[number, :3], sizes[number], np.eye(3)), box)) > highest:
            best, highest = number, overlap
    return best
