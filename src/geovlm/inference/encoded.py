"""Everything that is computed once for a scene."""

from collections.abc import Callable, Sequence
from functools import cached_property

from torch import Tensor

from geovlm.backbones import Sight
from geovlm.backbones.attention import KeyValues
from geovlm.errors import InputError
from geovlm.inference.features import FeatureCache, Tensors
from geovlm.media import Frame
from geovlm.model.assembly import Assembly
from geovlm.model.prompt import Grid, Prompt
from geovlm.model.views import Views


class EncodedScene:
    """Both encoders' features, and the latest prefix with and without geometry. All are made on first use."""

    def __init__(
        self, assembly: Assembly, frames: Sequence[Frame], crop: bool = False, cache: FeatureCache | None = None
    ) -> None:
        has_depth = any(frame.has_depth for frame in frames)
        if has_depth and assembly.for_captures is not None:
            assembly = assembly.for_captures
        self.assembly, self._cache = assembly, cache
        if assembly.needs_depth and frames and not has_depth:
            raise InputError(f"{frames[0].source}: it has no depth, and this model's geometry is measured depth")
        self.views = Views(frames, assembly.canvas([frame.image for frame in frames], crop))
        self.geometry_views = self.views  # A control may show the encoder something else.
        self.gates: Tensor | None = None  # GUIDE's token gates, (layers, frames, rows, columns).
        self._prefixes: dict[bool, tuple[bytes, KeyValues]] = {}

    @property
    def grid(self) -> Grid:
        return self.views.canvas.grid

    def resize_ahead(self, geometry: bool) -> None:
        """Do now what needs no weights, so that a loading thread can do it while the device is busy."""
        self.views.at(self.assembly.backbone.patch)
        if geometry and self.assembly.encoder is not None:
            self.geometry_views.of(self.assembly.encoder)

    @cached_property
    def sight(self) -> Sight:
        def compute() -> Tensors:
            sight = self.assembly.see(self.views)
            return {str(number): tensor for number, tensor in enumerate([sight.patches, *sight.levels])}

        backbone = self.assembly.backbone
        settings = self.grid, backbone.weights.fingerprint, backbone.pixel_statistics
        tensors = self._cached(self.views.at(backbone.patch), settings, compute)
        patches, *levels = (tensors[str(number)] for number in range(len(tensors)))
        return Sight(patches, tuple(levels))

    @cached_property
    def geometry(self) -> dict[int, Tensor]:
        encoder, config, views = self.assembly.encoder, self.assembly.config, self.geometry_views
        assert encoder is not None and config.fusion is not None
        layers = sorted(config.fusion.encoder_layers)
        settings = views.canvas.grid, encoder.fingerprint, layers, config.reference_frame
        tensors = self._cached(
            views.of(encoder), settings, lambda: {str(k): v for k, v in self.assembly.sense(views).items()}
        )
        return {layer: tensors[str(layer)] for layer in layers}

    def _cached(self, view: Tensor, settings: object, compute: Callable[[], Tensors]) -> Tensors:
        if self._cache is None:
            return compute()
        return self._cache.get(view, (self.assembly.precision, settings), compute)

    @property
    def nbytes(self) -> int:
        """The memory that it holds, on the device and off it."""
        sights = (self.sight.patches, *self.sight.levels) if "sight" in vars(self) else ()
        prefixes = (cache for _, cache in self._prefixes.values())
        held = [*vars(self).get("geometry", {}).values(), *sights, *prefixes, self.views]
        return sum(frame.nbytes for frame in self.views.frames) + sum(one.nbytes for one in held)

    def forget(self) -> None:
        """Free all that can be computed again."""
        self._prefixes.clear()
        vars(self).pop("sight", None)
        vars(self).pop("geometry", None)

    def prefix(self, prompt: Prompt) -> KeyValues | None:
        geometry, tokens = prompt.prefix_key
        held_tokens, cache = self._prefixes.get(geometry, (None, None))
        return cache if held_tokens == tokens else None

    def start_of(self, prompt: Prompt) -> KeyValues:
        """A new cache for a prompt's prefix. Where geometry only follows the plain prefix, it starts as that."""
        if prompt.uses_geometry and False in self._prefixes and not self.assembly.config.adapter_rank:
            tokens, plain = self._prefixes[False]
            if prompt.image_at[-1] < len(plain) <= prompt.geometry_at[0] and prompt.prefix_key[1].startswith(tokens):
                return plain.copy()
        return KeyValues()

    def keep(self, prompt: Prompt, cache: KeyValues) -> None:
        geometry, tokens = prompt.prefix_key
        self._prefixes[geometry] = tokens, cache
