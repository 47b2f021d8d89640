"""Vision-language backbones: stock transformers classes, and the facts in which they differ."""

from geovlm.backbones.base import Backbone, Parts, Sight
from geovlm.backbones.qwen import Qwen3VL, Qwen25VL
from geovlm.backbones.smolvlm import SmolVLM
from geovlm.errors import InputError
from geovlm.files import read_json
from geovlm.runtime.hub import Source

BACKBONES: dict[str, type[Backbone]] = {"qwen3_vl": Qwen3VL, "qwen2_5_vl": Qwen25VL, "smolvlm": SmolVLM}

__all__ = ["BACKBONES", "Backbone", "Parts", "Sight", "open_backbone"]


def open_backbone(source: Source) -> Backbone:
    """Describe a backbone from its small files. No weights are fetched."""
    config = source.folder() / "config.json"
    if not config.is_file():
        raise InputError(f"{source.name}: not a model that transformers can load: it has no config.json")
    if (kind := read_json(config).get("model_type")) not in BACKBONES:
        raise InputError(f"{source.name}: model type {kind!r} is not supported; use {', '.join(BACKBONES)}")
    return BACKBONES[kind](source)
