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
        plain, canvas = (
            assembly.canvas([frame.image for frame in frames], crop, geometry) for geometry in (False, True)
        )
        self.views = Views(frames, canvas)
        self.geometry_views = self.views  # A control may show the encoder something else.
        self._views = {True: self.views, False: self.views if plain == canvas else Views(frames, plain)}
        self.gates: Tensor | None = None  # GUIDE's token gates, (layers, frames, rows, columns).
        self._sights: dict[Views, Sight] = {}
        self._prefixes: dict[bool, tuple[bytes, KeyValues]] = {}

    def grid(self, geometry: bool) -> Grid:
        return self._views[geometry].canvas.grid

    def resize_ahead(self, geometry: bool) -> None:
        """Do now what needs no weights, so that a loading thread can do it while the device is busy."""
        self._views[geometry].at(self.assembly.backbone.patch)
        if geometry and self.assembly.encoder is not None:
            self.geometry_views.of(self.assembly.encoder)

    def sight(self, geometry: bool) -> Sight:
        views, backbone = self._views[geometry], self.assembly.backbone

        def compute() -> Tensors:
            sight = self.assembly.see(views)
            return {str(number): tensor for number, tensor in enumerate([sight.patches, *sight.levels])}

        if views not in self._sights:
            settings = views.canvas.grid, backbone.weights.fingerprint, backbone.pixel_statistics
            tensors = self._cached(views.at(backbone.patch), settings, compute)
            patches, *levels = (tensors[str(number)] for number in range(len(tensors)))
            self._sights[views] = Sight(patches, tuple(levels))
        return self._sights[views]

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
        sights = (tensor for sight in self._sights.values() for tensor in (sight.patches, *sight.levels))
        prefixes = (cache for _, cache in self._prefixes.values())
        held = [*vars(self).get("geometry", {}).values(), *sights, *prefixes, *set(self._views.values())]
        return sum(frame.nbytes for frame in self.views.frames) + sum(one.nbytes for one in held)

    def forget(self) -> None:
        """Free all that can be computed again."""
        self._prefixes.clear()
        self._sights.clear()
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
        return KeyValues(self.assembly.device)

    def keep(self, prompt: Prompt, cache: KeyValues) -> None:
        geometry, tokens = prompt.prefix_key
        self._prefixes[geometry] = tokens, cache
