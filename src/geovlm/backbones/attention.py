"""Attention over shared prefixes and their branches, registered with transformers.

The decoder sees one flat sequence with no padding. A list of `Span`s says who attends to whom:
a prefix is causal, and a branch sees its prefix and itself.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn.attention.bias import causal_lower_right
from transformers import AttentionInterface, AttentionMaskInterface
from transformers.integrations.sdpa_attention import sdpa_attention_forward
from transformers.masking_utils import sdpa_mask

IMPLEMENTATION = "geovlm"
SHARED = -1  # The owner of prefix tokens. Branches are numbered from 0.


class KeyValues:
    """The keys and values of one prefix, followed by those of the branches now growing from it."""

    def __init__(self, device: torch.device) -> None:
        self.owners = torch.empty(0, dtype=torch.long, device=device)  # (tokens,)
        self._layers: dict[int, Tensor] = {}  # (2, heads, capacity, head_width)

    def __len__(self) -> int:
        return len(self.owners)

    @property
    def nbytes(self) -> int:
        return sum(held.nbytes for held in self._layers.values())

    def copy(self) -> "KeyValues":
        other = KeyValues(self.owners.device)
        other.owners = self.owners
        other._layers = {layer: held[:, :, : len(self)].clone() for layer, held in self._layers.items()}
        return other

    def truncate(self, length: int) -> None:
        self.owners = self.owners[:length]

    def store(self, layer: int, key: Tensor, value: Tensor) -> Tensor:
        """Write the newest tokens, (heads, tokens, head_width), and return all keys and values."""
        end, start = len(self), len(self) - key.shape[1]
        held = self._layers.get(layer)
        if held is None or held.shape[2] < end:
            # Spare room, so that decoding does not copy the prefix at every step.
            grown = key.new_empty(2, key.shape[0], end + end // 8 + 64, key.shape[2])
            if held is not None:
                grown[:, :, :start] = held[:, :, :start]
            held = self._layers[layer] = grown
        held[0, :, start:end], held[1, :, start:end] = key, value
        return held[:, :, :end]


@dataclass(frozen=True)
class Span:
    """A run of the flat sequence, and what it attends to."""

    queries: slice
    keys: slice
    mask: Tensor | None = None  # (queries, cached + keys); None is causal.
    cache: KeyValues | None = None  # Earlier keys, to which these are added.


def branch_mask(owners: Tensor, queries: int, dtype: torch.dtype) -> Tensor:
    """An additive mask that shows the last `queries` tokens the prefix and their own branch's past."""
    places = torch.arange(len(owners), device=owners.device)
    visible = ((owners == owners[-queries:, None]) | (owners == SHARED)) & (places <= places[-queries:, None])
    return torch.zeros_like(visible, dtype=dtype).masked_fill_(~visible, -torch.inf)


def _attend(query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None, scale: float) -> Tensor:
    """(heads, queries, head_width) over (key heads, keys, head_width), to (queries, heads, head_width)."""
    # Query heads that share keys become a batch: fused kernels take that with a mask, and nothing is copied.
    query = query.unflatten(0, (len(key), -1)).transpose(0, 1)
    key, value = key.expand(len(query), -1, -1, -1), value.expand(len(query), -1, -1, -1)
    mask = None if mask is None else mask.to(query.dtype)  # Weights that are being trained may be wider.
    causal = mask is None and query.shape[2] == key.shape[2]
    if mask is None and not causal:
        mask = causal_lower_right(query.shape[2], key.shape[2])
    mixed = F.scaled_dot_product_attention(query, key, value, attn_mask=mask, is_causal=causal, scale=scale)
    return mixed.permute(2, 1, 0, 3).flatten(1, 2)


def span_attention(
    module: Any,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: Tensor | None,
    spans: Sequence[Span] | None = None,
    **options: Any,
) -> tuple[Tensor, None]:
    """Attention for (1, heads, sequence, head_width). Without spans the stock model behaves as always."""
    if spans is None:
        return sdpa_attention_forward(module, query, key, value, attention_mask, **options)
    outputs = []
    for span in spans:
        keys, values = key[0, :, span.keys], value[0, :, span.keys]
        if span.cache is not None:
            keys, values = span.cache.store(module.layer_idx, keys, values)
        outputs.append(_attend(query[0, :, span.queries], keys, values, span.mask, options["scaling"]))
    return torch.cat(outputs)[None], None


AttentionInterface.register(IMPLEMENTATION, span_attention)
AttentionMaskInterface.register(IMPLEMENTATION, sdpa_mask)
