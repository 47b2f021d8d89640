"""The model that a run starts from, and the configuration of the one that it ends with."""

from geovlm.encoders import find_encoder, open_encoder
from geovlm.errors import InputError
from geovlm.model import checkpoint
from geovlm.model.assembly import Assembly
from geovlm.model.config import ModelConfig
from geovlm.runtime.devices import Device
from geovlm.runtime.hub import Source
from geovlm.runtime.tensors import Shapes, require_match
from geovlm.training.mix import Mix
from geovlm.training.recipe import Recipe


def starting_model(recipe: Recipe, mix: Mix, device: Device) -> Assembly:
    if recipe.model is None and (build := recipe.build):
        assembly = checkpoint.create(
            build.backbone, build.encoder, build.method, device, recipe.dtype, recipe.seed, **build.options
        )
    else:
        source = None if recipe.model is None else Source.find(recipe.model)
        assembly = checkpoint.open_model(source, device, recipe.dtype)
        if assembly.for_captures is not None and all(dataset.has_depth() for dataset in mix.datasets):
            assembly = assembly.for_captures
        assembly.for_captures, config = None, assembly.config
        told_when = recipe.geometry_share is not None or any(dataset.decides_geometry for dataset in mix.datasets)
        if config.trained and config.on_demand and config.adapter_rank and not config.has_channel and not told_when:
            assembly = _always_on(assembly, recipe)
    if recipe.encoder is not None:
        config = assembly.config.replace(encoder=(source := find_encoder(recipe.encoder)))
        assembly = Assembly(config, assembly.backbone, open_encoder(source), assembly.stored, device, recipe.dtype)
    if recipe.projector_from is not None:
        donor = checkpoint.open_model(Source.find(recipe.projector_from), "cpu")
        (ours, our_shapes), (theirs, their_shapes) = _input_projector(assembly), _input_projector(donor)
        require_match(their_shapes, our_shapes, f"{recipe.projector_from}: its projector does not fit")
        assembly.stored = {**assembly.stored, **{ours + name: donor.stored[theirs + name] for name in our_shapes}}
    return assembly


def _always_on(assembly: Assembly, recipe: Recipe) -> Assembly:
    """Rows that never ask for geometry would teach a model to stop asking, and so to leave its adapters unused."""
    config = assembly.config.replace(method="guide", on_demand=False)
    stored = {name: assembly.stored[name] for name in assembly.stored if not name.startswith("tokens.")}
    return Assembly(config, assembly.backbone, assembly.encoder, stored, assembly.device, recipe.dtype)


def _input_projector(assembly: Assembly) -> tuple[str, Shapes]:
    """The prefix and the tensors of the projector that acts at the model's input."""
    for prefix in ("fusion.anchor.", "fusion.projector."):
        if names := [name for name in assembly.stored if name.startswith(prefix)]:
            return prefix, {name.removeprefix(prefix): tuple(assembly.stored[name].shape) for name in names}
    raise InputError(f"projector_from: a model of method {assembly.config.method} has no input projector")


def trained_config(assembly: Assembly, frames: int, mix: Mix) -> ModelConfig:
    config = assembly.config.replace(trained=True, frames=frames)
    reasonings = [dataset.longest_reasoning for dataset in mix.datasets if dataset.longest_reasoning]
    if config.on_demand and reasonings:
        longest = max(len(assembly.prompter.template.encode(text)) for text in reasonings)
        return config.replace(reasoning_tokens=max(config.reasoning_tokens, 2 * longest + 16))
    return config
