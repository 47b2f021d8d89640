"""RGB-D captures: a ScanNet export, nerfstudio's transforms.json, or arrays."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from geovlm.boxes import Camera
from geovlm.boxes.camera import Size, checked_pose
from geovlm.errors import InputError, blame
from geovlm.files import PathLike, read_json
from geovlm.media import images
from geovlm.media.frame import Depth, Frame

_CALIBRATED = "the capture's calibration"
_PLAUSIBLE_METRES = (0.15, 50.0)  # For a frame's median depth.
_OPENGL_TO_OPENCV = np.diag([1.0, -1.0, -1.0, 1.0])
CameraOf = Callable[[Size], Camera]


@dataclass(frozen=True)
class Shot:
    """A frame that is not read yet."""

    image: images.Still
    camera: CameraOf
    pose: np.ndarray | None
    depth: Path | np.ndarray | None
    depth_camera: CameraOf | None = None  # By default, depth covers the same view as the colour.


class Capture:
    """Frames with their intrinsics and, where there are any, depth and poses.

    `intrinsics` is one 3x3 matrix or one for each frame. `poses` are camera-to-world, with x right,
    y down and z forward. Integer depth is millimetres and float depth metres, unless `depth_scale`
    gives the unit: as metres a unit (0.001) or units a metre (1000).
    """

    def __init__(
        self,
        images: Sequence[Any],
        *,
        intrinsics: Any,
        depths: Sequence[Any] | None = None,
        poses: Sequence[Any] | None = None,
        depth_intrinsics: Any = None,
        depth_scale: float | None = None,
    ) -> None:
        self.name, self.depth_scale = f"capture {id(self):x}", depth_scale

        def each(values: Any, name: str) -> Sequence[Any]:
            if values is None or (name.endswith("intrinsics") and np.ndim(values) == 2):
                return [values] * len(images)
            if len(values) != len(images):
                raise InputError(f"the capture has {len(images)} images but {len(values)} {name}")
            return values

        given = {"intrinsics": intrinsics, "poses": poses, "depths": depths, "depth_intrinsics": depth_intrinsics}
        self.shots = [
            Shot(
                Path(image) if isinstance(image, str) else image,
                _matrix_camera(matrix),
                None if pose is None else checked_pose(pose),
                depth if depth is None or isinstance(depth, Path) else np.asarray(depth),
                None if depth_matrix is None else _matrix_camera(depth_matrix),
            )
            for image, matrix, pose, depth, depth_matrix in zip(images, *map(each, given.values(), given), strict=True)
        ]

    @classmethod
    def open(cls, path: PathLike) -> "Capture | None":
        """The capture at a path, or None if it is other media."""
        path = Path(path).expanduser()
        transforms = path / "transforms.json" if path.is_dir() else path
        if transforms.suffix.lower() == ".json" and transforms.is_file():
            with blame(f"{transforms}: not a nerfstudio capture", KeyError, TypeError, AttributeError):
                shots = _nerfstudio(transforms)
        elif (path / "color").is_dir():
            shots = _scannet(path)
        else:
            return None
        capture = cls([], intrinsics=None)
        capture.name, capture.shots = str(path), shots
        return capture

    def usable(self) -> list[int]:
        """The frames that tracking did not lose, or all if none has a pose."""
        if not self.shots:
            raise InputError(f"{self.name}: it has no frames")
        return [number for number, shot in enumerate(self.shots) if shot.pose is not None] or list(
            range(len(self.shots))
        )

    def read(self, index: int, depth_scale: float | None = None) -> Frame:
        shot = self.shots[index]
        frame = images.read_still(shot.image, self.name)
        with blame(f"{self.name}, frame {index}", InputError):
            camera, depth = shot.camera(frame.image.size), None
            if shot.depth is not None:
                values = images.read_depth(shot.depth) if isinstance(shot.depth, Path) else shot.depth
                metres = _metres(values, self.depth_scale if depth_scale is None else depth_scale)
                depth = Depth(metres, (shot.depth_camera or partial(_same_view, camera))(metres.shape[::-1]))
        return replace(frame, source=self.name, index=index, camera=camera, pose=shot.pose, depth=depth)


def write_capture(folder: Path, frames: Sequence[Frame]) -> None:
    """Write frames of one camera as a ScanNet export. Their depth is stored in millimetres."""

    def path(kind: str, name: str) -> Path:
        (folder / kind).mkdir(parents=True, exist_ok=True)
        return folder / kind / name

    for number, frame in enumerate(frames):
        frame.image.save(path("color", f"{number}.jpg"), quality=92)
        if frame.pose is not None:
            np.savetxt(path("pose", f"{number}.txt"), frame.pose, "%.8f")
        if frame.depth is not None:
            millimetres = np.rint(1000 * frame.depth.metres).clip(0, 65535).astype(np.uint16)
            Image.fromarray(millimetres).save(path("depth", f"{number}.png"), compress_level=3)
        for kind, camera in [("color", frame.camera), ("depth", frame.depth.camera if frame.depth else None)]:
            if camera is not None:
                np.savetxt(path("intrinsic", f"intrinsic_{kind}.txt"), camera.matrix, "%.6f")


def _matrix_camera(matrix: Any) -> CameraOf:
    return lambda size: Camera.from_matrix(np.asarray(matrix, float), size, _CALIBRATED)


def _same_view(camera: Camera, size: Size) -> Camera:
    if not math.isclose(size[0] / size[1], camera.size[0] / camera.size[1], rel_tol=0.02):
        raise InputError(f"an image of {size[0]}x{size[1]} does not fit a camera of {camera.size[0]}x{camera.size[1]}")
    return camera.resized(size)


def _metres(values: np.ndarray, scale: float | None) -> np.ndarray:
    values = values[..., 0] if values.shape[2:] == (1,) else values
    if values.ndim != 2 or not values.size or values.dtype.kind not in "uif" or values.itemsize == 1:
        raise InputError("depth must be one channel of 16-bit or floating-point numbers")
    if scale is not None and not 0 < scale < math.inf:
        raise InputError(f"the depth scale must be a positive number, not {scale}")
    # No sensor counts in units longer than a metre, so a large scale can only be units a metre.
    unit = (1.0 if values.dtype.kind == "f" else 0.001) if scale is None else min(scale, 1 / scale)
    known = np.isfinite(values) & (values > 0) & (values.astype(np.float32) != 65535)
    metres = np.where(known, values.astype(np.float32) * np.float32(unit), 0)
    if known.any() and not _PLAUSIBLE_METRES[0] <= (median := np.median(metres[known])) <= _PLAUSIBLE_METRES[1]:
        raise InputError(
            f"at {unit:g} m a unit the median depth is {median:.3g} m, which is no room's; set the depth scale"
        )
    return metres


def _read_matrix(path: Path) -> np.ndarray:
    with blame(path, OSError, ValueError):
        # Exports made on Windows spell minus infinity as -1.#INF.
        lines = path.read_text("utf-8-sig").replace("1.#INF", "inf").replace(",", " ").strip().splitlines()
        return np.array([line.split() for line in lines if line.strip()], float)


def _scannet(folder: Path) -> list[Shot]:
    camera = _matrix_camera(_read_matrix(folder / "intrinsic/intrinsic_color.txt"))
    of_depth = folder / "intrinsic/intrinsic_depth.txt"
    depth_camera = _matrix_camera(_read_matrix(of_depth)) if of_depth.exists() else None
    depths = {path.stem: path for path in (folder / "depth").glob("*")}
    shots = []
    for photo in images.photos_in(folder / "color"):
        pose = folder / "pose" / f"{photo.stem}.txt"
        matrix = _read_matrix(pose) if pose.exists() else None
        with blame(pose, InputError):
            shots.append(
                Shot(
                    photo,
                    camera,
                    None if matrix is None else checked_pose(matrix),
                    depths.get(photo.stem),
                    depth_camera,
                )
            )
    return shots


def _nerfstudio(file: Path) -> list[Shot]:
    def beside(name: str) -> Path:
        path = file.parent / name.replace("\\", "/")
        return path if path.suffix or path.exists() else path.with_suffix(".png")

    shared, shots = read_json(file), []
    # The frames are often listed in the order in which they were reconstructed.
    for own in sorted(shared["frames"], key=lambda frame: images.natural_order(Path(frame["file_path"]))):
        values = shared | own
        with blame(f"{file}, {own['file_path']}", ValueError):
            if (model := values.get("camera_model", "OPENCV")) not in ("OPENCV", "PINHOLE", "SIMPLE_PINHOLE"):
                raise InputError(f"camera model {model} is not a pinhole; undistort the frames")
            if not {"fl_x", "camera_angle_x"} & values.keys():
                raise InputError("it has no focal length")
            pose = checked_pose(own["transform_matrix"]) if "transform_matrix" in own else None
        depth = beside(own["depth_file_path"]) if own.get("depth_file_path") else None
        camera = partial(_nerfstudio_camera, values)
        shots.append(Shot(beside(own["file_path"]), camera, None if pose is None else pose @ _OPENGL_TO_OPENCV, depth))
    return shots


def _nerfstudio_camera(values: dict[str, Any], size: Size) -> Camera:
    with blame("its intrinsics are malformed", TypeError, ValueError):
        stated = int(values.get("w", size[0])), int(values.get("h", size[1]))
        if "fl_x" not in values:
            camera = Camera.from_fov(stated, math.degrees(values["camera_angle_x"]), _CALIBRATED)
        else:
            focal = float(values["fl_x"]), float(values.get("fl_y", values["fl_x"]))
            principal = float(values.get("cx", stated[0] / 2)), float(values.get("cy", stated[1] / 2))
            camera = Camera(stated, focal, principal, _CALIBRATED)
    return _same_view(camera, size)
