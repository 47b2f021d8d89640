"""The exact overlap of oriented boxes."""

import math
from collections.abc import Sequence

import numpy as np

from geovlm.boxes.box import EDGES, UNIT_CORNERS, Box

_SLACK = 1e-9  # Relative to a box's size: a point on a face counts as inside.


def iou(one: Box, other: Box) -> float:
    """Volume of the intersection over that of the union. A box with no volume overlaps nothing."""
    from scipy.spatial import ConvexHull, QhullError  # Slow to import, and only scoring needs it.

    if not (0 < one.volume < math.inf and 0 < other.volume < math.inf):
        return 0.0
    # In the frame where `one` is the unit cube, the other is the cube under this map.
    linear = (one.rotation.T @ other.rotation) * other.size / one.size[:, None]
    shift = one.rotation.T @ (other.center - one.center) / one.size
    theirs = _inside_cube(UNIT_CORNERS @ linear.T + shift)
    ours = _inside_cube((UNIT_CORNERS - shift) @ np.linalg.inv(linear).T) @ linear.T + shift
    # Every vertex of the intersection lies on an edge of one box, at an end of its part within the other.
    if len(vertices := np.vstack([theirs, ours])) < 4:
        return 0.0
    try:
        shared = min(ConvexHull(vertices, qhull_options="Q12").volume * one.volume, one.volume, other.volume)
    except QhullError:  # They only touch.
        return 0.0
    return shared / (one.volume + other.volume - shared)


def _inside_cube(corners: np.ndarray) -> np.ndarray:
    """The ends, (points, 3), of the parts of a box's edges that lie within the unit cube."""
    start = corners[EDGES[:, 0]]
    step = corners[EDGES[:, 1]] - start
    with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
        near, far = (-0.5 - _SLACK - start) / step, (0.5 + _SLACK - start) / step
        enter = np.minimum(near, far).max(axis=1, initial=0)
        leave = np.maximum(near, far).min(axis=1, initial=1)
        ends = (start + step * np.stack([enter, leave])[..., None])[:, enter <= leave]
    return ends.reshape(-1, 3).clip(-0.5, 0.5)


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
