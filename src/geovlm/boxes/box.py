"""A box with any orientation."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations, permutations, product
from typing import Literal

import numpy as np

from geovlm.errors import InputError

# ZXY is intrinsic: R = Rz(a) Rx(b) Ry(c). zxy is the extrinsic order of VG-LLM's first release: R = Ry(c) Rx(b) Rz(a).
Angles = Literal["ZXY", "zxy"]

UNIT_CORNERS = np.array(list(product((-0.5, 0.5), repeat=3)))
EDGES = np.array([(one, other) for one, other in combinations(range(8), 2) if (one ^ other).bit_count() == 1])


@dataclass(frozen=True, eq=False)
class Box:
    center: np.ndarray  # (3,)
    size: np.ndarray  # (3,) full lengths along its own axes.
    rotation: np.ndarray  # (3, 3) whose columns are its own axes.

    @classmethod
    def from_numbers(cls, numbers: Sequence[float], angles: Angles = "ZXY") -> "Box":
        """From centre, size and three angles in radians. Without the angles, it is aligned with the axes."""
        if len(numbers) not in (6, 9) or not all(map(math.isfinite, numbers)):
            raise InputError(f"a box is 6 or 9 finite numbers, not {numbers!r:.120}")
        (ca, sa), (cb, sb), (cc, sc) = ((math.cos(angle), math.sin(angle)) for angle in [*numbers[6:], 0, 0, 0][:3])
        z, x, y = np.array(
            [
                [[ca, -sa, 0], [sa, ca, 0], [0, 0, 1]],
                [[1, 0, 0], [0, cb, -sb], [0, sb, cb]],
                [[cc, 0, sc], [0, 1, 0], [-sc, 0, cc]],
            ]
        )
        return cls(
            np.array(numbers[:3], float), np.array(numbers[3:6], float), z @ x @ y if angles == "ZXY" else y @ x @ z
        )

    def to_numbers(self) -> list[float]:
        """Centre, size and intrinsic ZXY angles."""
        r = self.rotation
        tilt = math.hypot(r[2, 0], r[2, 2])
        if tilt < 1e-9:  # The first and last axes coincide, so the first takes the whole turn.
            first, last = math.atan2(r[1, 0], r[0, 0]), 0.0
        else:
            first, last = math.atan2(-r[0, 1], r[1, 1]), math.atan2(-r[2, 0], r[2, 2])
        return [*self.center.tolist(), *self.size.tolist(), first, math.atan2(r[2, 1], tilt), last]

    @property
    def corners(self) -> np.ndarray:
        """(8, 3), joined by `EDGES`."""
        return (UNIT_CORNERS * self.size) @ self.rotation.T + self.center

    @property
    def volume(self) -> float:
        return math.prod(max(0.0, side) for side in self.size.tolist())

    def transformed(self, pose: np.ndarray) -> "Box":
        """Moved by a rigid (4, 4) transform."""
        return Box(pose[:3, :3] @ self.center + pose[:3, 3], self.size, pose[:3, :3] @ self.rotation)

    def least_turned(self) -> "Box":
        """The same solid, with its axes named so that its angles are the smallest."""
        order = list(max(permutations(range(3)), key=lambda order: np.abs(self.rotation[range(3), order]).sum()))
        axes = self.rotation[:, order]
        return Box(self.center, self.size[order], axes * np.copysign(1, axes.diagonal()))

    def __repr__(self) -> str:
        return f"Box({[round(number, 3) + 0 for number in self.to_numbers()]})"
