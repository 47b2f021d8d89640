"""The 3D point that `describe` is asked about, in the first frame's camera."""

from collections.abc import Sequence

import numpy as np

from geovlm.boxes.camera import moved
from geovlm.errors import InputError, blame
from geovlm.media import Frame
from geovlm.media.frame import share_a_world
from geovlm.media.markers import COLOURS

Point3D = tuple[float, float, float]
_REACH = 3  # Pixels around a point, whose depth stands in for a small hole's.


def checked_point(point: Sequence[float] | np.ndarray) -> Point3D:
    with blame("a 3D point is three numbers", TypeError, ValueError):
        x, y, z = np.asarray_chkfinite(point, float).tolist()
    return x, y, z


def marked_point(frames: Sequence[Frame]) -> Point3D:
    """What the red point shows, by the capture's depth."""
    red = ((frame, marker) for frame in frames for marker in frame.markers if marker.colour == COLOURS["red"])
    frame, marker = next(red, (None, None))
    if frame is None or marker is None:
        raise InputError("describing needs a 3D point, or a point marked on a frame that has depth")
    if frame.depth is None or frame.camera is None:
        raise InputError(f"frame {marker.image} has no depth, so its point has no place in 3D; give a 3D point instead")
    pixel = np.multiply(marker.at, frame.image.size) / 1000 - 0.5
    offsets = np.indices((2 * _REACH + 1,) * 2).reshape(2, -1).T - _REACH
    depths = frame.points(pixel + offsets[np.argsort((offsets**2).sum(axis=1), kind="stable")])[:, 2]
    if not depths.any():
        raise InputError(f"the sensor measured no depth at the point on frame {marker.image}; choose another pixel")
    point = frame.camera.rays(pixel) * depths[depths > 0][0]
    if frame is frames[0]:
        return checked_point(point)
    if frame.pose is None or frames[0].pose is None or not share_a_world([frames[0], frame]):
        raise InputError("without poses, only a point on frame 0 can be described")
    return checked_point(moved(point, np.linalg.inv(frames[0].pose) @ frame.pose))
