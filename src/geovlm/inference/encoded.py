"""Everything that is computed once for a scene."""

from collections.abc import Sequence
from functools import cached_property

from torch import Tensor

from geovlm.backbones import Sight
from geovlm.backbones.attention import KeyValues
from geovlm.errors import InputError
from geovlm.media import Frame
from geovlm.model.assembly import Assembly
from geovlm.model.prompt import Prompt
from geovlm.model.views import Views


class EncodedScene:
    """Both encoders' features, and the latest prefix with and without geometry. All are made on first use."""

    def __init__(self, assembly: Assembly, frames: Sequence[Frame], crop: bool = False) -> None:
        self.assembly = assembly
        if assembly.needs_depth and frames and not any(frame.depth and frame.depth.metres.any() for frame in frames):
            raise InputError(f"{frames[0].source}: it has no depth, and this model's geometry is measured depth")
        self.views = Views(frames, assembly.canvas([frame.image for frame in frames], crop))
        self.geometry_views = self.views  # A control may show the encoder something else.
        self.grid = self.views.canvas.grid
        self.gates: Tensor | None = None  # GUIDE's token gates, (layers, frames, rows, columns).
        self._prefixes: dict[bool, tuple[bytes, KeyValues]] = {}

    def resize_ahead(self) -> None:
        """Do now what needs no weights, so that a loading thread can do it while the device is busy."""
        self.views.at(self.assembly.backbone.patch)
        if self.assembly.encoder is not None and not self.assembly.config.on_demand:
            self.geometry_views.of(self.assembly.encoder)

    @cached_property
    def sight(self) -> Sight:
        return self.assembly.see(self.views)

    @cached_property
    def geometry(self) -> dict[int, Tensor]:
        return self.assembly.sense(self.geometry_views)

    @property
    def nbytes(self) -> int:
        """The memory that it holds, on the device and off it."""
        made = vars(self)
        tensors = [
            *made.get("geometry", {}).values(),
            *([self.sight.patches, *self.sight.levels] if "sight" in made else []),
        ]
        prefixes = sum(cache.nbytes for _, cache in self._prefixes.values())
        return self.views.nbytes + prefixes + sum(tensor.nbytes for tensor in tensors)

    def forget(self) -> None:
        """Free all that can be computed again."""
        self._prefixes.clear()
        for name in ("sight", "geometry"):
            vars(self).pop(name, None)

    def prefix(self, prompt: Prompt) -> KeyValues | None:
        geometry, tokens = prompt.prefix_key
        held_tokens, cache = self._prefixes.get(geometry, (None, None))
        return cache if held_tokens == tokens else None

    def start_of(self, prompt: Prompt) -> KeyValues:
        """A new cache for a prompt's prefix. Where geometry only follows the plain prefix, it starts as that."""
        if prompt.uses_geometry and False in self._prefixes:
            tokens, plain = self._prefixes[False]
            if prompt.image_at[-1] < len(plain) <= prompt.geometry_at[0] and prompt.prefix_key[1].startswith(tokens):
                return plain.copy()
        return KeyValues(self.assembly.device)

    def keep(self, prompt: Prompt, cache: KeyValues) -> None:
        geometry, tokens = prompt.prefix_key
        self._prefixes[geometry] = tokens, cache
