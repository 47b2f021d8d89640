"""The things that stand in a room, found in its points alone: what is left apart once floor and walls are gone."""

from dataclasses import dataclass

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from scipy.spatial import KDTree

from geovlm.boxes import Box

# Lengths are in metres, and shares are of all points.
_ON_PLANE, _BEHIND_PLANE = 0.04, 0.12
_LEAST_ON, _MOST_BEHIND = 0.02, 0.02
_MOST_PLANES, _CANDIDATES, _VOTERS = 10, 128, 2048
_VOXEL, _TOUCHING = 0.04, 0.13
_FEWEST_POINTS = 8
_TURNS = np.linspace(0, np.pi / 2, 18, endpoint=False)
_USUAL_UP = np.array([0, -0.96, -0.28])  # In a camera that looks a little down.


@dataclass(frozen=True)
class Solids:
    owners: np.ndarray  # (points,) the number of each point's box, or -1.
    boxes: list[Box]  # Upright.
    whole: Box  # Around all points.


def find_solids(points: np.ndarray, normals: np.ndarray) -> Solids:
    """(points, 3) in a camera's frame, with unit normals that face the camera that saw them."""
    voters = np.linspace(0, len(points) - 1, min(len(points), _VOTERS)).astype(int)
    up, inside = _up(normals[voters]), np.ones(len(points), bool)
    for normal, offset in _boundaries(points[voters], normals[voters]):
        inside &= points @ normal - offset > _ON_PLANE

    owners, boxes = np.full(len(points), -1), list[Box]()
    groups = _touching(points[inside])
    members = np.flatnonzero(inside)[np.argsort(groups, kind="stable")]
    for own in np.split(members, np.bincount(groups).cumsum()[:-1]):
        if len(own) >= _FEWEST_POINTS:
            owners[own] = len(boxes)
            boxes.append(_upright_box(points[own], up))
    return Solids(owners, boxes, _upright_box(points[voters], up))


def _up(normals: np.ndarray) -> np.ndarray:
    """The direction that floors and table tops face, and that walls run along."""
    up = _USUAL_UP
    for _ in range(3):
        along = np.abs(normals @ up)
        level, upright = normals[along > 0.8], normals[along < 0.5]
        found = np.linalg.eigh(level.T @ level - upright.T @ upright + 0.01 * len(normals) * np.outer(up, up))[1][:, -1]
        up = found * np.copysign(1, found @ up)
    return up


def _boundaries(points: np.ndarray, normals: np.ndarray) -> list[tuple[np.ndarray, float]]:
    """The large planes that have next to nothing behind them, as normal and offset."""
    seeds = np.linspace(0, len(points) - 1, _CANDIDATES).astype(int)
    offsets = np.einsum("ij,ij->i", points[seeds], normals[seeds])
    # (points, candidates). One point's normal is rough, so its plane is fitted again to those that it gathers.
    votes = (np.abs(points @ normals[seeds].T - offsets) < _BEHIND_PLANE) & (normals @ normals[seeds].T > 0.9)
    planes = []
    for _ in range(_MOST_PLANES):
        best = votes.sum(axis=0).argmax()
        on, normal = votes[:, best].copy(), normals[seeds[best]]
        if on.sum() < max(3, _LEAST_ON * len(points)):
            break
        gathered = on
        for reach in (2 * _ON_PLANE, _ON_PLANE, _ON_PLANE):
            if on.sum() >= 3:
                centre, fitted = points[on].mean(axis=0), np.linalg.eigh(np.cov(points[on].T))[1][:, 0]
                normal = fitted * np.copysign(1, fitted @ normal)
                on = (np.abs((points - centre) @ normal) < reach) & (normals @ normal > 0.7)
        votes[on | gathered] = False
        if np.mean((points - centre) @ normal < -_BEHIND_PLANE) < _MOST_BEHIND:
            planes.append((normal, float(centre @ normal)))
    return planes


def _touching(points: np.ndarray) -> np.ndarray:
    """(points,) numbers that are equal for points joined by a chain of near ones."""
    if not len(points):
        return np.empty(0, int)
    cells = np.rint(points / _VOXEL).astype(int)
    _, firsts, voxels = np.unique(cells @ (1, 2**20, 2**40), return_index=True, return_inverse=True)
    pairs = KDTree(points[firsts]).query_pairs(_TOUCHING, output_type="ndarray")
    links = coo_array((np.ones(len(pairs), bool), pairs.T), shape=(len(firsts),) * 2)
    return connected_components(links, directed=False)[1][voxels]


def _upright_box(points: np.ndarray, up: np.ndarray) -> Box:
    """Turned about `up` so that the points lie closest to its sides."""
    side = np.cross(up, (0, 0, 1))
    side /= max(float(np.linalg.norm(side)), 1e-6)
    sides = np.cos(_TURNS)[:, None] * side + np.sin(_TURNS)[:, None] * np.cross(up, side)
    axes = np.stack([sides, np.cross(up, sides), np.broadcast_to(up, sides.shape)], axis=-1)  # (turns, 3, 3)
    along = points[:: 1 + len(points) // _VOTERS] @ axes  # (turns, points, 3)
    low, high = along.min(axis=1, keepdims=True), along.max(axis=1, keepdims=True)
    best = np.minimum(along - low, high - along)[..., :2].min(axis=2).mean(axis=1).argmin()
    return Box(axes[best] @ (low + high)[best, 0] / 2, (high - low)[best, 0], axes[best])
