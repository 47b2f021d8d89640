"""The papers' methods, as configurations."""

from typing import Any

from geovlm.backbones import Backbone
from geovlm.encoders import Encoder, find_encoder, open_encoder
from geovlm.errors import InputError, unknown
from geovlm.files import PathLike
from geovlm.fusion import ChannelConfig, GuideConfig
from geovlm.fusion.base import ProjectorConfig
from geovlm.fusion.guide import sample_layers
from geovlm.model.config import ModelConfig

METHODS = ("guide", "guide-on-demand", "geosense", "vgllm", "none")
_GUIDE_LAYERS = 6
_MODEL_OPTIONS = ("frames", "tokens_per_frame", "adapter_rank", "on_demand", "positions", "reference_frame")


def configure(
    backbone: Backbone, encoder_name: PathLike | None, method: str, options: dict[str, Any]
) -> tuple[ModelConfig, Encoder | None]:
    """A fresh model's configuration. `options` override the method's choices."""
    if method not in METHODS:
        raise unknown("method", method, METHODS)
    if encoder_name is None and method != "none":
        raise InputError(f"method {method} needs an encoder")
    options = dict(options)
    values: dict[str, Any] = {
        "method": method,
        "backbone": backbone.source,
        "on_demand": method in ("guide-on-demand", "geosense"),
        "tokens_per_frame": backbone.tokens_per_frame,
        "positions": "grid" if backbone.grid_positions else "flat",
    } | {name: options.pop(name) for name in _MODEL_OPTIONS if name in options}
    if backbone.square_frames and values["tokens_per_frame"] not in [side**2 for side in range(1, 65)]:
        raise InputError(f"{backbone.source.name} takes square frames, so tokens_per_frame must be a square number")

    encoder = None
    if encoder_name is not None and method != "none":
        values["encoder"] = source = find_encoder(encoder_name)
        encoder = open_encoder(source)
        values["fusion"] = _fusion(method, backbone, encoder, options)
    elif options:
        raise unknown("option of method none", next(iter(options)), _MODEL_OPTIONS)
    return ModelConfig.parse(values, "option"), encoder


def _fusion(method: str, backbone: Backbone, encoder: Encoder, options: dict[str, Any]) -> GuideConfig | ChannelConfig:
    sizes = {
        "channels": encoder.width,
        "merge": backbone.merge,
        "hidden": options.pop("projector_hidden", 2 * encoder.width),
        "width": backbone.width,
        "scale": options.pop("projector_scale", backbone.token_scale),
    }
    projector = ProjectorConfig.parse(sizes, "projector")
    # VG-LLM and GeoSense read the second to last layer; GUIDE anchors on the last.
    second_to_last = max(0, encoder.depth - 2)
    if method == "geosense":
        return ChannelConfig.parse({"projector": projector, "tap": second_to_last} | options, "option")
    # Geometry that is added after the last decoder layer could not reach the answer.
    layers = options.pop("layers", 0 if method == "vgllm" else min(_GUIDE_LAYERS, backbone.depth - 1))
    if not isinstance(layers, int) or layers < 0:
        raise InputError(f"layers must be a whole number from 0, not {layers!r}")
    anchor = second_to_last if method == "vgllm" else encoder.depth - 1
    defaults = {"projector": projector, "anchor": anchor, "taps": sample_layers(encoder.depth, layers)}
    return GuideConfig.parse(defaults | options, "option")
