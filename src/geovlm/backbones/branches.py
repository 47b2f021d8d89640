"""Which keys the tokens of branches attend to: their prefix's, and those of their own branch so far."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from geovlm.runtime.devices import Placement

SHARED = -1  # The owner of prefix tokens. Branches are numbered from 0.
DISCARDED = -2
# Branches in one block compute scores for each other's keys, only to mask them. A new block costs about this many.
_BLOCK_COST = {"cpu": 2**14, "cuda": 2**22, "mps": 2**22}
_MOST_SELECTED = 0.75  # Selecting a larger share of the keys costs more than masking the rest.


@dataclass(frozen=True)
class Block:
    """The newest tokens of a few branches, which attend together."""

    keys: Tensor | None  # The places of the keys that concern them, or None for all.
    mask: Tensor  # (queries, keys), added to the scores.


def in_blocks(owners: np.ndarray, new: int, placement: Placement) -> list[Block]:
    """Blocks for the last `new` tokens, in order. Their cost grows with the branches, and not with their square.

    A lone branch needs none: it is causal, which fused kernels do without a mask.
    """
    if ((owners == SHARED) | (owners == owners[-1])).all():
        return []
    return [_block(owners, queries, placement) for queries in _groups(owners, new, _BLOCK_COST[placement.device.type])]


def _groups(owners: np.ndarray, new: int, cost: int) -> Iterator[slice]:
    start = len(owners) - new
    lengths, held = np.bincount(owners[owners >= 0]), 0
    for stop in [*start + 1 + np.flatnonzero(np.diff(owners[start:])), len(owners)]:
        held += lengths[owners[stop - 1]]
        if (stop - start) * held >= cost or stop == len(owners):
            yield slice(start, stop)
            start, held = stop, 0


def _block(owners: np.ndarray, queries: slice, placement: Placement) -> Block:
    needed = np.flatnonzero(np.isin(owners[: queries.stop], [SHARED, *set(owners[queries])]))
    selected = len(needed) <= _MOST_SELECTED * len(owners)
    places = needed if selected else np.arange(len(owners))
    keys, holders, askers = (
        torch.as_tensor(part, device=placement.device) for part in (places, owners[places], owners[queries, None])
    )
    asked_at = torch.arange(queries.start, queries.stop, device=placement.device)[:, None]
    visible = ((holders == askers) | (holders == SHARED)) & (keys <= asked_at)
    mask = torch.zeros_like(visible, dtype=placement.dtype).masked_fill_(~visible, -torch.inf)
    return Block(keys if selected else None, mask)
