"""The part of a model that can be trained: everything after the two frozen encoders."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from geovlm.backbones import Backbone, Parts, Sight
from geovlm.backbones.attention import Span
from geovlm.fusion import Fusion, Geometry
from geovlm.fusion.adapter import Adapter
from geovlm.model.config import ModelConfig
from geovlm.runtime.scaling import changed

ADDED_TOKENS = 3
OWN_PREFIXES = ("fusion.", "tokens.", "adapters.")  # The names of what is not the backbone's.


@dataclass(frozen=True)
class Pack:
    """Any number of prefixes and branches as one flat sequence."""

    ids: Tensor  # (tokens,)
    positions: Tensor  # (3, tokens)
    spans: Sequence[Span]
    sight: Sight | None
    image_at: Tensor  # The places of the sight's tokens.
    geometry: Geometry | None
    adapted: Tensor | None  # (tokens, 1) whether each is of a dialogue that has geometry, if any is.


class AddedTokens(nn.Module):
    """The trigger and the two boundary tokens, numbered after the backbone's vocabulary.

    They live beside the backbone's tables, which are therefore never resized or untied.
    """

    def __init__(self, width: int, scale: float, predicts_trigger: bool) -> None:
        super().__init__()
        self.embeddings = nn.Parameter(0.02 * scale * torch.randn(ADDED_TOKENS, width))
        self.head = nn.Parameter(torch.zeros(1, width)) if predicts_trigger else None


def own_modules(config: ModelConfig, backbone: Backbone) -> nn.ModuleDict:
    """What a configuration adds to its backbone, freshly initialised."""
    modules = nn.ModuleDict()
    if config.fusion is not None:
        modules["fusion"] = config.fusion.build()
    if config.adapter_rank:
        widths = (heads * backbone.head_width for heads in (backbone.heads, backbone.key_heads))
        sizes = backbone.width, config.adapter_rank, *widths
        modules["adapters"] = nn.ModuleList(Adapter(*sizes) for _ in range(backbone.depth))
    if config.adds_tokens:
        modules["tokens"] = AddedTokens(backbone.width, backbone.token_scale, config.on_demand)
    return modules


class Network(nn.Module):
    def __init__(self, backbone: Backbone, parts: Parts, own: nn.ModuleDict) -> None:
        super().__init__()
        self.backbone = backbone
        self.connector, self.decoder, self.head = parts.connector, parts.decoder, parts.head
        self.fusion: Fusion = getattr(own, "fusion", Fusion())
        self.tokens: AddedTokens | None = getattr(own, "tokens", None)
        self.adapters: nn.ModuleList = getattr(own, "adapters", nn.ModuleList())
        self._has_fusion = "fusion" in own

    def forward(self, pack: Pack, keep: Tensor) -> Tensor:
        """Logits (len(keep), vocabulary) at the places `keep`. The trigger's, if any, comes last."""
        hidden = self._embed(pack.ids)  # (tokens, width)
        levels: tuple[Tensor, ...] = ()
        if pack.sight is not None:
            patches = pack.sight.patches.to(next(self.connector.parameters()).dtype)
            visual = self.backbone.connect(self.connector, patches)
            hidden, levels = hidden.index_copy(0, pack.image_at, visual.to(hidden.dtype)), pack.sight.levels
        if pack.geometry is not None:
            hidden = self.fusion.at_input(hidden, pack.geometry)

        positions = pack.positions[:, None] if self.backbone.grid_positions else pack.positions[:1]
        rotary = self.decoder.rotary_emb(hidden, positions)
        adapted = pack.adapted if self._has_fusion else hidden.new_ones(1, 1)
        for number, layer in enumerate(self.decoder.layers):
            added: list[Tensor] = []
            if self.adapters and adapted is not None:
                stream, *added = self.adapters[number](hidden, adapted)
                hidden = changed(hidden, stream)
            hidden = layer(
                hidden[None], position_embeddings=rotary, attention_mask=None, spans=pack.spans, added=added
            )[0]
            if pack.geometry is not None:
                hidden = self.fusion.after_layer(number, hidden, pack.geometry)
            if number < len(levels):
                hidden = hidden.index_add(0, pack.image_at, levels[number].to(hidden.dtype))

        hidden = self.decoder.norm(hidden[keep])
        logits = self.head(hidden)
        if self.tokens is None or self.tokens.head is None:
            return logits
        return torch.cat([logits, F.linear(hidden, self.tokens.head.to(hidden.dtype))], dim=1)

    def _embed(self, ids: Tensor) -> Tensor:
        if self.tokens is None:
            return self.decoder.embed_tokens(ids)
        added = ids - self.backbone.vocabulary
        known = self.decoder.embed_tokens(ids.where(added < 0, 0))
        return known.where(added[:, None] < 0, F.embedding(added.clamp(min=0), self.tokens.embeddings).to(known.dtype))
