"""Pieces of furniture, built from boxes and cylinders. z is up, and the front faces -y."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import trimesh
from numpy.random import Generator

# A mesh within the unit cube, and its paint: "main" or "trim" to be chosen, or a colour for each face.
Part = tuple[trimesh.Trimesh, str | np.ndarray]
_WHOLE = (0.0, 1.0)


@dataclass(frozen=True)
class Kind:
    label: str
    size: tuple[float, float, float]  # Its usual width, depth and height in metres.
    build: Callable[[Generator], Iterator[Part]]
    against_wall: bool = False
    most: int = 1  # In one room.
    raised: float = 0.0  # The usual height of its underside.


def _box(x: tuple[float, float], y: tuple[float, float], z: tuple[float, float], paint: str = "main") -> Part:
    return trimesh.creation.box(bounds=np.array([x, y, z]).T), paint


def _round(radius: float, z: tuple[float, float], paint: str = "main", top: float | None = None) -> Part:
    outline = [(0, z[0]), (radius, z[0]), (radius if top is None else top, z[1]), (0, z[1])]
    return trimesh.creation.revolve(outline, sections=14).apply_translation((0.5, 0.5, 0)), paint


def _legs(random: Generator, height: float) -> Iterator[Part]:
    thick = random.uniform(0.05, 0.12)
    ends = [(0, thick), (1 - thick, 1)]
    return (_box(x, y, (0, height), "trim") for x in ends for y in ends)


def _table(random: Generator) -> Iterator[Part]:
    top = random.uniform(0.88, 0.95)
    if random.random() < 0.3:
        yield from (_round(0.5, (top, 1)), _round(0.05, (0, top), "trim"), _round(0.25, (0, 0.04), "trim"))
    else:
        yield from (_box(_WHOLE, _WHOLE, (top, 1)), *_legs(random, top))


def _chair(random: Generator) -> Iterator[Part]:
    seat = random.uniform(0.42, 0.52)
    yield from (_box(_WHOLE, _WHOLE, (seat, seat + 0.06)), *_legs(random, seat))
    yield _box(_WHOLE, (0.9, 1), (seat + 0.2 * random.integers(2), 1))
    yield from (_box(x, (0.9, 1), (seat, 1), "trim") for x in [(0, 0.1), (0.9, 1)])


def _sofa(random: Generator) -> Iterator[Part]:
    arm, seats = random.uniform(0.06, 0.14), int(random.integers(2, 4))
    yield from (_box(_WHOLE, (0.03, 1), (0.08, 0.35)), _box(_WHOLE, (0.75, 1), (0.08, 1)), *_legs(random, 0.08))
    yield from (_box(x, _WHOLE, (0.08, 0.72)) for x in [(0, arm), (1 - arm, 1)])
    edges = np.linspace(arm, 1 - arm, seats + 1).tolist()
    yield from (_box((edges[n] + 0.005, edges[n + 1] - 0.005), (0, 0.75), (0.35, 0.52)) for n in range(seats))


def _bed(random: Generator) -> Iterator[Part]:
    yield from (_box(_WHOLE, _WHOLE, (0, 0.3), "trim"), _box(_WHOLE, (0.96, 1), _WHOLE, "trim"))
    yield _box((0.02, 0.98), (0.01, 0.96), (0.3, 0.58))
    for x in [(0.08, 0.46), (0.54, 0.92)] if random.random() < 0.6 else [(0.2, 0.8)]:
        yield _box(x, (0.76, 0.94), (0.58, 0.68), "white")


def _cabinet(random: Generator) -> Iterator[Part]:
    yield _box(_WHOLE, (0.08, 1), _WHOLE)
    columns, rows = (np.linspace(0.02, 0.98, random.integers(2, 5)).tolist() for _ in range(2))
    for left, right in pairwise(columns):
        for low, high in pairwise(rows):
            yield _box((left + 0.01, right - 0.01), (0.04, 0.08), (low + 0.01, high - 0.01))
            middle = (left + right) / 2
            yield _box((middle - 0.05, middle + 0.05), (0, 0.04), (high - 0.08, high - 0.06), "trim")


def _bookshelf(random: Generator) -> Iterator[Part]:
    yield from (_box(x, _WHOLE, _WHOLE) for x in [(0, 0.04), (0.96, 1)])
    yield from (_box(_WHOLE, (0.95, 1), _WHOLE), _box(_WHOLE, _WHOLE, (0.98, 1)))
    shelves = int(random.integers(3, 6))
    for low in (np.arange(shelves) / shelves).tolist():
        yield _box(_WHOLE, _WHOLE, (low, low + 0.02))
        for left in random.uniform(0.05, 0.8, 4).tolist():
            book = _box((left, left + 0.12), (0.2, 0.9), (low, low + random.uniform(0.5, 0.8) / shelves))[0]
            yield book, random.uniform(30, 230, (1, 3))


def _fridge(random: Generator) -> Iterator[Part]:
    split = random.uniform(0.35, 0.7)
    yield from (_box(_WHOLE, (0.06, 1), (0, split - 0.004)), _box(_WHOLE, (0.06, 1), (split + 0.004, 1)))
    yield from (
        _box((0.08, 0.13), (0, 0.06), z, "trim") for z in [(split - 0.2, split - 0.04), (split + 0.04, split + 0.2)]
    )


def _television(random: Generator) -> Iterator[Part]:
    yield from (_box(_WHOLE, (0.3, 1), _WHOLE, "trim"), _box((0.02, 0.98), (0, 0.3), (0.03, 0.97), "black"))


def _picture(random: Generator) -> Iterator[Part]:
    yield from (_box(_WHOLE, (0.3, 1), _WHOLE, "trim"), _box((0.07, 0.93), (0, 0.3), (0.07, 0.93)))


def _door(random: Generator) -> Iterator[Part]:
    yield from (_box(_WHOLE, (0.6, 1), _WHOLE, "trim"), _box((0.06, 0.94), (0.4, 0.6), (0, 0.97)))
    yield _box((0.12, 0.26), (0, 0.4), (0.48, 0.495), "black")


def _lamp(random: Generator) -> Iterator[Part]:
    shade = random.uniform(0.72, 0.85)
    yield from (_round(0.35, (0, 0.02), "trim"), _round(0.04, (0, shade), "trim"))
    yield _round(0.5, (shade, 1), top=random.uniform(0.25, 0.5))


def _plant(random: Generator) -> Iterator[Part]:
    yield from (_round(0.2, (0, 0.3), top=0.28), _round(0.03, (0.3, 0.6), "black"))
    for centre in random.uniform((0.2, 0.2, 0.55), 0.8, (7, 3)):
        leaves = trimesh.creation.icosphere(1, 0.2).apply_translation(centre)
        yield leaves, random.uniform((20, 90, 20), (80, 170, 70), (len(leaves.faces), 3))


def _stool(random: Generator) -> Iterator[Part]:
    yield from (_round(0.5, (0.86, 1)), _round(0.07, (0, 0.86), "trim"), _round(0.4, (0, 0.04), "trim"))


def _bin(random: Generator) -> Iterator[Part]:
    yield from (_round(random.uniform(0.35, 0.5), (0, 0.98), top=0.5), _round(0.45, (0.98, 1), "black"))


BUILT = (
    Kind("table", (1.3, 0.8, 0.72), _table, most=2),
    Kind("chair", (0.48, 0.5, 0.9), _chair, most=5),
    Kind("sofa", (2.0, 0.9, 0.85), _sofa, against_wall=True, most=2),
    Kind("bed", (1.5, 2.0, 0.9), _bed, against_wall=True),
    Kind("cabinet", (1.1, 0.45, 1.0), _cabinet, against_wall=True, most=3),
    Kind("bookshelf", (0.9, 0.32, 1.7), _bookshelf, against_wall=True, most=2),
    Kind("fridge", (0.65, 0.65, 1.7), _fridge, against_wall=True),
    Kind("television", (1.1, 0.07, 0.65), _television, against_wall=True, raised=0.9),
    Kind("picture", (0.7, 0.05, 0.55), _picture, against_wall=True, most=4, raised=1.2),
    Kind("door", (0.9, 0.1, 1.9), _door, against_wall=True),
    Kind("lamp", (0.4, 0.4, 1.5), _lamp, most=3),
    Kind("plant", (0.6, 0.6, 1.0), _plant, most=4),
    Kind("stool", (0.38, 0.38, 0.58), _stool, most=5),
    Kind("bin", (0.32, 0.32, 0.45), _bin, most=3),
)
