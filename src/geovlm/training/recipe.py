"""What to train, on what, and how."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt, field_validator
from ruamel.yaml import YAML, YAMLError

from geovlm.errors import InputError, blame, unknown
from geovlm.files import PathLike
from geovlm.inference.features import DEFAULT_GB
from geovlm.media import MAX_FRAMES
from geovlm.settings import Settings

Share = Annotated[float, Field(ge=0, le=1)]
_SHIPPED = Path(__file__).with_name("recipes")
_DEEPEST_EXTENSION = 16


class DataSource(Settings):
    file: Path
    root: Path | None = None  # Where its media paths start. By default, the file's folder.
    weight: PositiveFloat = 1.0  # How often a row is seen in an epoch: 0.25 takes a quarter, 2 takes all twice.
    rows: PositiveInt | None = None  # Instead of a weight: this many rows an epoch.


class Build(Settings):
    backbone: str
    encoder: str | None = None
    method: str = "guide"
    options: dict[str, Any] = Field(default_factory=dict)


class Recipe(Settings):
    """The defaults suit a small file of one's own."""

    model: str | None = None  # The model to start from, or else
    build: Build | None = None  # a fresh one. With neither, the default model.
    encoder: str | None = None  # Takes the place of that model's, whose features must be alike.
    projector_from: str | None = None  # A model, such as VG-LLM, whose projector ours starts as.

    data: tuple[DataSource, ...] = ()
    validation: tuple[DataSource, ...] = ()
    skip_bad_rows: bool = False
    frames: int | None = Field(None, ge=1, le=MAX_FRAMES)  # From each video. By default, the model's.
    seconds_per_frame: PositiveFloat | None = None  # Take fewer frames from short videos,
    fewest_frames: PositiveInt = 1  # but at least this many.
    max_tokens: PositiveInt | None = None  # A longer row is a bad row. By default, the model's context.
    geometry_share: Share | None = None  # Of the rows that do not say, those that get geometry.

    train: Literal["lora", "full", "fusion", "trigger"] = "lora"
    train_connector: bool = False
    lora_rank: PositiveInt = 16
    lora_alpha: PositiveInt = 32
    lora_targets: tuple[str, ...] = ("q_proj", "k_proj", "v_proj", "o_proj", "gate_proj", "up_proj", "down_proj")

    rate: PositiveFloat = 5e-4  # The language model's.
    fusion_rate: PositiveFloat = 5e-4  # The projectors', token gates', adapters' and added tokens'.
    gate_rate: PositiveFloat = 1e-2  # The layer gates'.
    muon_rate: PositiveFloat | None = None  # If set, the fusion's and adapters' matrices learn by Muon, at this rate.
    weight_decay: NonNegativeFloat = 0.0
    max_gradient_norm: PositiveFloat | None = 1.0
    schedule: Literal["linear", "cosine", "constant"] = "linear"
    warmup: Share = 0.03

    batch_size: PositiveInt = 8  # Questions a step, over all ranks.
    questions_per_scene: PositiveInt = 8
    single_source_batches: bool = False
    epochs: PositiveFloat = 1
    fewest_steps: NonNegativeInt = 40  # A small file is repeated until it has had this many.
    steps: PositiveInt | None = None  # Instead of the two above.
    seed: NonNegativeInt = 0
    dtype: Literal["float32", "bfloat16"] | None = None  # Of the arithmetic. Trained weights are kept in float32.

    # These do not change what is learned, so a run may resume with other values.
    strategy: Literal["ddp", "fsdp"] | None = None
    gradient_checkpointing: bool | None = None  # By default, on in bfloat16.
    tokens_per_pass: PositiveInt | None = None  # Scenes are packed up to this. By default 4096, or 1024 on a CPU.
    cache: Path | None = None  # A folder for frozen features.
    cache_gb: PositiveFloat = DEFAULT_GB
    save_every: PositiveInt | None = None  # By default, a tenth of the run and at most 500 steps.
    keep_checkpoints: PositiveInt = 3

    @field_validator("model", "encoder", "projector_from", mode="before")
    @classmethod
    def _accept_path(cls, name: Any) -> Any:
        return str(name) if isinstance(name, Path) else name

    @field_validator("data", "validation", mode="before")
    @classmethod
    def _accept_paths(cls, sources: Any) -> Any:
        return _sources(sources)

    def identity(self) -> dict[str, Any]:
        """The values that must be the same for a run to resume. Files are compared by content instead."""
        names = list(Recipe.model_fields)
        free = {*names[names.index("strategy") :], "model", "build", "encoder", "projector_from", "data", "validation"}
        return self.model_dump(mode="json", exclude=free)


def shipped_recipes() -> list[str]:
    return sorted(path.stem for path in _SHIPPED.glob("*.yaml"))


def load_recipe(recipe: PathLike | None, overrides: Mapping[str, Any] | None = None) -> Recipe:
    """A shipped recipe by name, a YAML file, or the defaults."""
    written = Recipe() if recipe is None else Recipe.parse(_read(str(recipe), Path()), recipe)
    return written.replace(**overrides or {})


def parse_yaml(text: str | bytes, origin: object) -> Any:
    with blame(f"{origin}: not valid YAML", YAMLError):
        return YAML(typ="safe").load(text)


def _read(name: str, beside: Path, depth: int = 0) -> dict[str, Any]:
    """A recipe's values over those of the recipe that it extends."""
    shipped = not (path := beside / name).is_file()
    if shipped and not (path := _SHIPPED / f"{name}.yaml").is_file():
        raise unknown("recipe", name, shipped_recipes())
    if depth > _DEEPEST_EXTENSION:
        raise InputError(f"{path}: it extends itself")
    with blame(path, OSError):
        values = parse_yaml(path.read_bytes(), path) or {}
    if not isinstance(values, dict):
        raise InputError(f"{path}: a recipe is a mapping of keys to values")
    if not shipped:
        values = _anchored(values, path.parent)
    parent = values.pop("extends", None)
    return (_read(str(parent), path.parent, depth + 1) if parent else {}) | values


def _sources(sources: Any) -> list[Any]:
    listed = sources if isinstance(sources, list | tuple) else [sources]
    return [{"file": source} if isinstance(source, str | Path) else source for source in listed]


def _anchored(values: Any, folder: Path, key: str = "") -> Any:
    """A recipe's paths start at its own folder. A model's name is a path only if there is such a folder."""
    if key in ("data", "validation"):
        return [_anchored(source, folder) for source in _sources(values)]
    if isinstance(values, dict):
        return {name: _anchored(value, folder, name) for name, value in values.items()}
    if isinstance(values, str):
        path = folder / Path(values).expanduser()
        if key in ("file", "root", "cache") or (
            key in ("model", "backbone", "encoder", "projector_from") and path.exists()
        ):
            return str(path)
    return values
