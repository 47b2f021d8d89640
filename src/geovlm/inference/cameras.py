"""The intrinsics by which boxes are drawn on frames that have no calibration."""

import math
from collections.abc import Sequence

from geovlm.boxes import Camera
from geovlm.encoders.vggt_camera import estimate_cameras
from geovlm.errors import InputError
from geovlm.media import Frame
from geovlm.model.canvas import published_canvas
from geovlm.runtime.devices import Placement
from geovlm.runtime.hub import Source
from geovlm.runtime.tensors import TensorFiles

_ASSUMED_DEGREES = 60
_PATCH = 14


def known_or_assumed(frames: Sequence[Frame], fov: float | None) -> list[Camera]:
    """`fov` is horizontal, in degrees, and takes the place of what the files say."""
    if fov is not None:
        return [Camera.from_fov(frame.image.size, fov, f"given: {fov:g} degrees wide") for frame in frames]
    assumed = f"assumed: {_ASSUMED_DEGREES} degrees across the longer side"
    return [
        frame.camera or Camera.from_fov(frame.image.size, _ASSUMED_DEGREES, assumed, across=max(frame.image.size))
        for frame in frames
    ]


def estimated(frames: Sequence[Frame], source: Source, placement: Placement) -> list[Camera]:
    """From VGGT's camera head. Its poses have no metric scale, so only the fields of view are used."""
    images = [frame.image for frame in frames]
    canvas = published_canvas([image.size for image in images], merge=2, crop=False, pad_if_mixed=False)
    poses = estimate_cameras(TensorFiles.of(source), canvas.draw(images, _PATCH) / 255, placement)
    cameras = []
    for image, drawn, (vertical, horizontal) in zip(images, canvas.frame_sizes, poses[:, 7:].tolist(), strict=True):
        if not (0 < vertical < math.pi and 0 < horizontal < math.pi):
            raise InputError(f"{source.name} found no plausible field of view; give one instead")
        across, down = (
            whole / 2 / math.tan(angle / 2) * pixels / own
            for whole, angle, pixels, own in zip(canvas.size, (horizontal, vertical), image.size, drawn, strict=True)
        )
        cameras.append(Camera.centred(image.size, (across, down), f"estimated by {source.name}"))
    return cameras
