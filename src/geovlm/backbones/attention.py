"""Attention over shared prefixes and their branches, registered with transformers.

The decoder sees one flat sequence with no padding. A list of `Span`s says who attends to whom:
a prefix is causal, and a branch sees its prefix and itself.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor
from transformers import AttentionInterface, AttentionMaskInterface
from transformers.integrations.sdpa_attention import sdpa_attention_forward
from transformers.masking_utils import sdpa_mask

from geovlm.backbones.branches import DISCARDED, Block
from geovlm.runtime.attention import attend, joined
from geovlm.runtime.scaling import changed

IMPLEMENTATION = "geovlm"


class KeyValues:
    """The keys and values of one prefix, followed by those of the branches now growing from it."""

    def __init__(self) -> None:
        self.owners = np.empty(0, int)  # (tokens,)
        self._layers: dict[int, Tensor] = {}  # (2, heads, capacity, head_width)

    def __len__(self) -> int:
        return len(self.owners)

    @property
    def nbytes(self) -> int:
        return sum(held.nbytes for held in self._layers.values())

    def copy(self) -> "KeyValues":
        other = KeyValues()
        other.owners = self.owners
        other._layers = {layer: held[:, :, : len(self)].clone() for layer, held in self._layers.items()}
        return other

    def truncate(self, length: int) -> None:
        self.owners = self.owners[:length]

    def discard(self, branch: int, count: int) -> None:
        """Take back a branch's newest tokens. Those that lie before another branch's stay in place, unseen."""
        if count:
            self.owners[np.flatnonzero(self.owners == branch)[-count:]] = DISCARDED
            self.truncate(1 + int(np.flatnonzero(self.owners != DISCARDED)[-1]))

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
    """The next run of the flat sequence, and what it attends to."""

    length: int
    blocks: Sequence[Block] = ()  # Without any, it is causal.
    cache: KeyValues | None = None  # It holds the earlier keys, and takes these.
    continues: bool = False  # The earlier keys are those of the span before.


def _attend(query: Tensor, key: Tensor, value: Tensor, scale: float, block: Block | None = None) -> Tensor:
    """(heads, queries, head_width) over (key heads, keys, head_width), to (queries, heads, head_width)."""
    if block is not None and block.keys is not None:
        key, value = key.index_select(1, block.keys), value.index_select(1, block.keys)
    mask = None if block is None else block.mask.to(value.dtype)  # Weights that are being trained may be wider.
    mixed = attend(query.unflatten(0, (len(key), -1)).transpose(0, 1), key, value, scale, mask, causal=mask is None)
    return mixed.permute(2, 1, 0, 3).flatten(1, 2)


def span_attention(
    module: Any,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: Tensor | None,
    spans: Sequence[Span] | None = None,
    added: Sequence[Tensor] = (),
    **options: Any,
) -> tuple[Tensor, None]:
    """Attention for (1, heads, sequence, head_width). Without spans the stock model behaves as always.

    `added` holds an adapter's changes to the queries, keys and values, (sequence, heads * head_width) each.
    """
    if spans is None:
        return sdpa_attention_forward(module, query, key, value, attention_mask, **options)
    parts = [part.squeeze(0) for part in (query, key, value)]
    for number, change in enumerate(added):
        parts[number] = changed(parts[number], change.unflatten(1, (len(parts[number]), -1)).transpose(0, 1))
    # Slices of the whole would each have a gradient of its whole size.
    pieces = zip(*(part.split([span.length for span in spans], dim=1) for part in parts), strict=True)
    outputs, earlier = [], (key, value)
    for span, (queries, keys, values) in zip(spans, pieces, strict=True):
        if span.cache is not None:
            keys, values = span.cache.store(module.layer_idx, keys, values)
        elif span.continues:
            keys, values = torch.cat([earlier[0], keys], dim=1), torch.cat([earlier[1], values], dim=1)
        if not span.blocks:
            outputs.append(_attend(queries, keys, values, options["scaling"]))
        else:
            for block, own in zip(span.blocks, queries.split([len(one.mask) for one in span.blocks], 1), strict=True):
                outputs.append(_attend(own, keys, values, options["scaling"], block))
        earlier = keys, values
    return joined(outputs, 0)[None], None


AttentionInterface.register(IMPLEMENTATION, span_attention)
AttentionMaskInterface.register(IMPLEMENTATION, sdpa_mask)
