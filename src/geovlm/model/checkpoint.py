"""Opening, creating and saving models. Ours is a folder with `geovlm.json` and `geovlm.safetensors`."""

import hashlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from geovlm.backbones import Backbone, open_backbone
from geovlm.encoders import open_encoder
from geovlm.errors import InputError, blame
from geovlm.files import PathLike, read_json, staged, write_json
from geovlm.model import published
from geovlm.model.assembly import Assembly
from geovlm.model.config import ModelConfig
from geovlm.model.methods import configure
from geovlm.model.network import OWN_PREFIXES, own_modules
from geovlm.runtime.devices import Device, DType
from geovlm.runtime.hub import FOR_CAPTURES, FOR_VIDEO, Source
from geovlm.runtime.tensors import TensorFiles, require_match, save_tensors, shapes_of

CONFIG_FILE, WEIGHTS_FILE = "geovlm.json", "geovlm.safetensors"
SECOND_FOLDER = "for-captures"  # It holds another model, which takes the scenes that have depth.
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
    described_backbone = open_backbone(Source.find(backbone))
    config, described_encoder = configure(described_backbone, encoder, method, options)
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        fresh = own_modules(config, described_backbone).state_dict()
    return Assembly(config, described_backbone, described_encoder, fresh, device, dtype)


def open_model(
    source: Source | None, device: Device = None, dtype: DType = None, positions: str | None = None
) -> Assembly:
    """One of our checkpoints, a published one, a plain backbone, or the default model."""
    overrides: dict[str, Any] = {} if positions is None else {"positions": positions}
    assembly = _open(source or Source(name=FOR_VIDEO), None, device, dtype, overrides)
    if source is None or (source.folder() / SECOND_FOLDER).is_dir():
        second = Source(name=FOR_CAPTURES if source is None else str(source.folder() / SECOND_FOLDER))
        assembly.pair_with(_open(second, assembly.backbone, device, dtype, overrides))
    return assembly


def _open(source: Source, known: Backbone | None, device: Device, dtype: DType, overrides: dict[str, Any]) -> Assembly:
    if (source.folder() / CONFIG_FILE).is_file():
        config = read_config(source.folder())
        stored = TensorFiles.open(source.folder(WEIGHTS_FILE) / WEIGHTS_FILE)
        backbone = known if known and known.source == config.backbone else open_backbone(config.backbone)
        encoder = None if config.encoder is None else open_encoder(config.encoder)
    elif published.is_published(backbone := open_backbone(source)):
        published.refuse_variants(backbone)
        encoder = open_encoder(source)
        config, stored = published.translate(backbone, encoder)
    else:
        return Assembly(configure(backbone, None, "none", overrides)[0], backbone, None, {}, device, dtype)

    with torch.device("meta"):
        needed = shapes_of(own_modules(config, backbone))
    # The shapes of the backbone's changes are checked when they are applied.
    changes = {name: stored.shapes.get(name, ()) for name in config.changes}
    require_match(stored.shapes, {**changes, **needed}, stored.path)
    return Assembly(config.replace(**overrides), backbone, encoder, stored, device, dtype)


def read_config(folder: Path) -> ModelConfig:
    values = read_json(path := folder / CONFIG_FILE)
    if isinstance(values, dict) and (version := values.get("format_version")) != FORMAT_VERSION:
        raise InputError(f"{path}: format version {version} is not known to this geovlm; upgrade geovlm")
    return ModelConfig.parse(values, path)


def identity(assembly: Assembly) -> dict[str, Any]:
    """What tells one model from another, for the record of a run."""
    digest = hashlib.sha256()
    for name in sorted(assembly.stored):
        digest.update(assembly.stored[name].flatten().view(torch.uint8).numpy().data)
    own = assembly.config.model_dump(mode="json", exclude={"changes"}) | {"weights_sha256": digest.hexdigest()}
    return own | ({"for_captures": identity(assembly.for_captures)} if assembly.for_captures else {})


def save(assembly: Assembly, folder: Path) -> None:
    if assembly.for_captures is not None:
        (folder / SECOND_FOLDER).mkdir()
        save(assembly.for_captures, folder / SECOND_FOLDER)
    write(folder, assembly.config, _current_tensors(assembly))


def _current_tensors(assembly: Assembly) -> dict[str, Tensor]:
    """The stored tensors, with any change that was made to the loaded fusion or tokens."""
    tensors = dict(assembly.stored)
    if "network" in vars(assembly):
        for name, live in assembly.network.state_dict().items():
            # An untouched tensor keeps the precision that it was stored in.
            if name.startswith(OWN_PREFIXES) and not live.cpu().equal(tensors[name].to(live.dtype)):
                tensors[name] = live.cpu()
    return tensors


def write(folder: Path, config: ModelConfig, tensors: Mapping[str, Tensor]) -> None:
    """Write a model into an existing folder. It is a model only once its second file is there."""
    with blame(folder, OSError), staged(folder / WEIGHTS_FILE) as scratch:
        save_tensors(tensors, scratch)
    write_json(folder / CONFIG_FILE, config.model_dump(mode="json"))
