"""`geovlm locate`, `describe` and `detect`."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from geovlm.cli import options
from geovlm.cli.opening import numbers, open_scene
from geovlm.cli.output import notice, print_table, printable
from geovlm.errors import InputError
from geovlm.files import require_unused

if TYPE_CHECKING:
    from geovlm import Model
    from geovlm.inference.results import Result

Out = Annotated[Path | None, Option(help="A new folder for the JSON, the pictures and, with poses, a GLB.")]
Fov = Annotated[float | None, Option(help="The horizontal field of view in degrees, for drawing.")]
CameraModel = Annotated[
    str | None, Option(help="Estimate the field of view with VGGT: facebook/VGGT-1B is 5 GB and non-commercial.")
]
MaxNewTokens = Annotated[int | None, Option(min=1, help="The longest reply.")]


def locate(
    media: options.Media,
    description: Annotated[str, Option("--description", "--query", "-q", help="The object to find.")],
    out: Out = None,
    model: options.Model = None,
    frames: options.Frames = None,
    point: options.Points = None,
    depth_scale: options.DepthScale = None,
    fov: Fov = None,
    camera_model: CameraModel = None,
    geometry: options.Geometry = "auto",
    max_new_tokens: MaxNewTokens = None,
    device: options.Device = None,
    dtype: options.DType = None,
    as_json: options.Json = False,
) -> None:
    """Find a described object: its frame and its 3D box."""
    _check(out)
    opened, scene = open_scene(
        media, frames, point, depth_scale, model, device, dtype, fov=fov, camera_model=camera_model
    )
    _report(opened, scene.locate(description, **_asking(geometry, max_new_tokens)), out, as_json)


def describe(
    media: options.Media,
    at: Annotated[str | None, Option(metavar="X,Y,Z", help="A point in the first frame's camera, in metres.")] = None,
    point: options.Points = None,
    out: Out = None,
    model: options.Model = None,
    frames: options.Frames = None,
    depth_scale: options.DepthScale = None,
    fov: Fov = None,
    camera_model: CameraModel = None,
    geometry: options.Geometry = "auto",
    max_new_tokens: MaxNewTokens = None,
    device: options.Device = None,
    dtype: options.DType = None,
    as_json: options.Json = False,
) -> None:
    """Caption the object at a 3D point, or at a pixel that has depth."""
    if at is None and not point:
        raise InputError("pass --at X,Y,Z, or for a capture with depth --point FRAME,X,Y")
    where = None if at is None else numbers(at, "--at", "X,Y,Z")
    _check(out)
    opened, scene = open_scene(
        media, frames, point, depth_scale, model, device, dtype, fov=fov, camera_model=camera_model
    )
    _report(opened, scene.describe(where, **_asking(geometry, max_new_tokens)), out, as_json)


def detect(
    media: options.Media,
    out: Out = None,
    model: options.Model = None,
    frames: options.Frames = None,
    depth_scale: options.DepthScale = None,
    fov: Fov = None,
    camera_model: CameraModel = None,
    geometry: options.Geometry = "auto",
    max_new_tokens: MaxNewTokens = None,
    device: options.Device = None,
    dtype: options.DType = None,
    as_json: options.Json = False,
) -> None:
    """List the objects in view, with their 3D boxes."""
    _check(out)
    opened, scene = open_scene(
        media, frames, None, depth_scale, model, device, dtype, fov=fov, camera_model=camera_model
    )
    _report(opened, scene.detect(**_asking(geometry, max_new_tokens)), out, as_json)


def _check(out: Path | None) -> None:
    if out is not None:
        require_unused(out)


def _asking(geometry: str, max_new_tokens: int | None) -> dict[str, Any]:
    return options.only_given({"geometry": geometry, "max_new_tokens": max_new_tokens})


def _report(model: "Model", result: "Result", out: Path | None, as_json: bool) -> None:
    if out is not None:
        result.save(out)
        notice(f"Wrote {out}. Intrinsics for drawing: {result.camera.origin}.")
    model.warn_if_untrained()
    if result.answer.truncated:
        notice("The reply was cut short; raise --max-new-tokens.")
    found = result.to_dict()
    if as_json:
        print(json.dumps(found))
        return
    if "caption" in found:
        print(printable(found["caption"]))
        return
    rows = [
        [
            one["label"],
            frame,
            *(" ".join(f"{number:5.2f}" for number in one[key][start : start + 3]) for start in (0, 3, 6)),
        ]
        for one in found.get("objects", [found])
        for key, frame in [("bbox_3d", f"frame {result.frame}"), ("world_bbox_3d", "world")]
        if one[key]
    ]
    print_table(["object", "in", "centre (m)", "size (m)", "ZXY angles (rad)"], rows, text_columns=2)
    notice(f"Coordinates are those of the {result.coordinates}.")
