"""Opening a model and a scene for a command."""

import gc
import sys
from typing import TYPE_CHECKING, Any

from geovlm.errors import InputError

if TYPE_CHECKING:
    from geovlm import Model, Scene


def numbers(text: str, option: str, form: str) -> tuple[float, float, float]:
    try:
        first, second, third = map(float, text.strip("[]()").split(","))
    except ValueError:
        raise InputError(f"{option} takes {form}, not {text!r}") from None
    return first, second, third


def parsed_points(points: list[str] | None) -> list[Any]:
    return [numbers(point, "--point", "FRAME,X,Y") for point in points or ()]


def _import_models() -> None:
    """Left on, the collector spends a quarter of the time going over objects that will all live to the end."""
    if "torch" not in sys.modules:
        gc.disable()
        import geovlm.inference.model  # noqa: F401

        gc.freeze()
        gc.enable()


def open_scene(
    media: list[str],
    frames: int | None,
    points: list[str] | None,
    depth_scale: float | None,
    model: str | None,
    device: str | None,
    dtype: str | None,
    positions: str | None = None,
    **scene_options: Any,
) -> tuple["Model", "Scene"]:
    """Most bad input is found before torch is imported, and the rest before any weights are read."""
    from geovlm.media import Footage
    from geovlm.runtime.hub import Source

    marks, footage = parsed_points(points), Footage(media, frames, depth_scale=depth_scale)
    footage.verify()
    source = None if model is None else Source.find(model)

    _import_models()
    from geovlm import Model
    from geovlm.model.checkpoint import open_model

    opened = Model(open_model(source, device, dtype, positions))
    return opened, opened.scene(footage.read(opened.config.frames, marks), **scene_options)
