"""Opening, creating and saving models. Ours is a folder with `geovlm.json` and `geovlm.safetensors`."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError
from safetensors.torch import save_file
from torch import Tensor

from geovlm.backbones import open_backbone
from geovlm.encoders import open_encoder
from geovlm.errors import InputError, blame
from geovlm.files import PathLike, read_json
from geovlm.model import published
from geovlm.model.assembly import Assembly
from geovlm.model.config import ModelConfig
from geovlm.model.methods import configure
from geovlm.model.network import own_modules
from geovlm.runtime.devices import Device, DType
from geovlm.runtime.hub import Source
from geovlm.runtime.tensors import TensorFiles, require_match, shapes_of

CONFIG_FILE, WEIGHTS_FILE = "geovlm.json", "geovlm.safetensors"
FORMAT_VERSION = 1
DEFAULT_BACKBONE, DEFAULT_ENCODER = "HuggingFaceTB/SmolVLM2-256M-Video-Instruct", "facebook/dinov2-small"


def create(
    backbone: PathLike,
    encoder: PathLike | None,
    method: str,
    device: Device = None,
    dtype: DType = None,
    seed: int = 0,
    **options: Any,
) -> Assembly:
    """An untrained model. The backbone's weights are not read."""
    config, described_backbone, described_encoder = configure(backbone, encoder, method, options)
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        fresh = own_modules(config, described_backbone).state_dict()
    return Assembly(config, described_backbone, described_encoder, fresh, device, dtype)


def open_model(
    source: Source | None, device: Device = None, dtype: DType = None, positions: str | None = None
) -> Assembly:
    """One of our checkpoints, a published one, a plain backbone, or the default model."""
    overrides = {} if positions is None else {"positions": positions}
    if source is None:
        return create(DEFAULT_BACKBONE, DEFAULT_ENCODER, "guide", device, dtype, **overrides)  # type: ignore[arg-type]
    if (source.folder() / CONFIG_FILE).is_file():
        config = read_config(source.folder())
        stored = TensorFiles.open(source.folder(WEIGHTS_FILE) / WEIGHTS_FILE)
        backbone, encoder = open_backbone(config.backbone), config.encoder and open_encoder(config.encoder)
    elif published.is_published(backbone := open_backbone(source)):
        published.refuse_variants(backbone)
        encoder = open_encoder(source)
        config, stored = published.translate(backbone, encoder)
    else:
        config = ModelConfig(method="none", backbone=source, tokens_per_frame=backbone.tokens_per_frame)
        return Assembly(config.replace(**overrides), backbone, None, {}, device, dtype)

    with torch.device("meta"):
        needed = shapes_of(own_modules(config, backbone))
    require_match(
        stored.shapes,
        {change: stored.shapes.get(change, ()) for change in config.changes} | dict(needed),
        stored.path,
    )
    return Assembly(config.replace(**overrides), backbone, encoder, stored, device, dtype)


def read_config(folder: Path) -> ModelConfig:
    values = read_json(path := folder / CONFIG_FILE)
    if isinstance(values, dict) and (version := values.get("format_version")) != FORMAT_VERSION:
        raise InputError(f"{path}: format version {version} is not known to this geovlm; upgrade geovlm")
    return ModelConfig.parse(values, path)


def current_tensors(assembly: Assembly) -> dict[str, Tensor]:
    """The stored tensors, with any change that was made to the loaded fusion or tokens."""
    tensors = dict(assembly.stored)
    if "network" in vars(assembly):
        for name, live in assembly.network.state_dict().items():
            # An untouched tensor keeps the precision that it was stored in.
            if name.startswith(("fusion.", "tokens.")) and not live.cpu().equal(tensors[name].to(live.dtype)):
                tensors[name] = live.cpu()
    return tensors


def write(folder: Path, config: ModelConfig, tensors: Mapping[str, Tensor]) -> None:
    """Write a model's two files into an existing folder."""
    (folder / CONFIG_FILE).write_text(config.model_dump_json(indent=2) + "\n", encoding="utf-8")
    with blame("cannot write the weights", SafetensorError):
        save_file({name: tensor.contiguous() for name, tensor in tensors.items()}, folder / WEIGHTS_FILE)
    # safetensors writes through a private temporary file, whose permissions would otherwise stay.
    (folder / WEIGHTS_FILE).chmod((folder / CONFIG_FILE).stat().st_mode)
