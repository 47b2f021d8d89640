"""A pinhole camera."""

import math
import re
from dataclasses import dataclass, replace

import numpy as np

from geovlm.errors import InputError

Size = tuple[int, int]  # Width and height.
_FILM_DIAGONAL_MM = math.hypot(36, 24)


@dataclass(frozen=True, eq=False)
class Camera:
    """Pixel (0, 0) is the centre of the top left pixel."""

    size: Size
    focal: tuple[float, float]
    principal: tuple[float, float]
    origin: str  # Where these intrinsics come from, in words.

    def __post_init__(self) -> None:
        # A centre far from the image's means that the image was resized and the intrinsics were not.
        inside = all(
            0.3 * side <= centre + 0.5 <= 0.7 * side for centre, side in zip(self.principal, self.size, strict=True)
        )
        if not (inside and all(0 < focal < math.inf for focal in self.focal)):
            raise InputError(
                f"intrinsics with focal length {self.focal} and centre {self.principal} "
                f"do not fit an image of {self.size[0]}x{self.size[1]}"
            )

    @classmethod
    def from_matrix(cls, matrix: np.ndarray, size: Size, origin: str) -> "Camera":
        if matrix.shape not in ((3, 3), (4, 4)):
            raise InputError(f"intrinsics must be a 3x3 or 4x4 matrix, not of shape {matrix.shape}")
        return cls(size, (float(matrix[0, 0]), float(matrix[1, 1])), (float(matrix[0, 2]), float(matrix[1, 2])), origin)

    @classmethod
    def centred(cls, size: Size, focal: tuple[float, float], origin: str) -> "Camera":
        return cls(size, focal, ((size[0] - 1) / 2, (size[1] - 1) / 2), origin)

    @classmethod
    def from_fov(cls, size: Size, degrees: float, origin: str, across: int | None = None) -> "Camera":
        """`degrees` is the field of view over `across` pixels, by default the width."""
        if not 1 <= degrees < 180:
            raise InputError(f"a field of view is from 1 to 180 degrees, not {degrees}")
        focal = (across or size[0]) / 2 / math.tan(math.radians(degrees) / 2)
        return cls.centred(size, (focal, focal), origin)

    @classmethod
    def from_35mm(cls, size: Size, stated: object) -> "Camera | None":
        """From the focal length in a file's metadata, if that is there and is a lens's."""
        if not re.fullmatch(r"[0-9]+(\.[0-9]+)?", str(stated)) or not 5 <= (millimetres := float(str(stated))) <= 2000:
            return None
        focal = millimetres * math.hypot(*size) / _FILM_DIAGONAL_MM
        return cls.centred(size, (focal, focal), f"the file's metadata: {millimetres:g} mm in 35 mm terms")

    @property
    def matrix(self) -> np.ndarray:
        """(4, 4), as ScanNet stores it."""
        matrix = np.diag([*self.focal, 1, 1])
        matrix[:2, 2] = self.principal
        return matrix

    def resized(self, size: Size) -> "Camera":
        scale = np.divide(size, self.size)
        focal, principal = np.multiply(self.focal, scale), (np.add(self.principal, 0.5)) * scale - 0.5
        return replace(self, size=size, focal=tuple(focal.tolist()), principal=tuple(principal.tolist()))

    def project(self, points: np.ndarray) -> np.ndarray:
        """(..., 3) points in front of the camera to (..., 2) pixels."""
        return points[..., :2] / points[..., 2:] * self.focal + self.principal

    def rays(self, pixels: np.ndarray) -> np.ndarray:
        """(..., 2) pixels to the (..., 3) points that they show at a depth of one."""
        flat = (pixels - np.array(self.principal)) / self.focal
        return np.concatenate([flat, np.ones_like(flat[..., :1])], axis=-1)


def moved(points: np.ndarray, pose: np.ndarray) -> np.ndarray:
    """(..., 3) points under a (4, 4) transform."""
    return points @ pose[:3, :3].T + pose[:3, 3]


def checked_pose(matrix: object) -> np.ndarray | None:
    """A rigid (4, 4) transform, or None for a pose that tracking lost."""
    pose = np.asarray(matrix, float)
    if pose.shape not in ((4, 4), (3, 4)):
        raise InputError(f"a pose is a 4x4 matrix, not of shape {pose.shape}")
    if not np.isfinite(pose).all():
        return None
    pose = np.vstack([pose, [0, 0, 0, 1]])[:4]
    rigid = np.allclose(pose[:3, :3].T @ pose[:3, :3], np.eye(3), atol=0.02) and np.linalg.det(pose[:3, :3]) > 0
    if not rigid or not np.allclose(pose[3], [0, 0, 0, 1], atol=1e-4):
        raise InputError("a pose must be a rotation, with the translation in its last column")
    return pose
