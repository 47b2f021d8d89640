"""Softmax attention, by whichever route is fastest on the device."""

import math
from collections.abc import Callable, Mapping, Sequence

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn.attention.bias import causal_lower_right

from geovlm.runtime.devices import Placement
from geovlm.runtime.linear import is_emulated, linear, onednn_outruns_mkl

# Scores a thread, of which a block stays in the processor's cache.
_BLOCK_SCORES = {torch.bfloat16: 2**20, torch.float32: 2**18}
_FEWEST_ROWS = 128
_FEW_QUERIES = 32
_MOST_KEPT_SCORES = 2**26  # The backward pass needs every block. Past this, the fused kernel's thrift matters more.
_FEWEST_SCORES = 2**16  # A thread.
# The fused kernel keeps its scores in float32. Rounding scores that cannot exceed this changes the result by under 1%.
_LARGEST_ROUNDED_SCORE = 128
_LARGEST_UNSHIFTED_SCORE = 64  # Its exponential, summed over any sequence, is far inside float32's range.

Mix = Callable[[Tensor, Tensor, Tensor, float, Tensor | None], Tensor]


def attend(
    query: Tensor, key: Tensor, value: Tensor, scale: float, mask: Tensor | None = None, causal: bool = False
) -> Tensor:
    """(groups, heads, queries, width) over (heads, keys, width): each group of query heads shares the keys.

    `mask` (queries, keys) is added to the scores. With `causal`, the queries are the last of the keys.
    """
    groups, _, queries, _ = query.shape
    learning = query.requires_grad or key.requires_grad or value.requires_grad
    if learning and is_emulated(Placement(value.device, value.dtype)):  # There the backward pass is five times slower.
        mask = None if mask is None else mask.float()
        return attend(query, key, value.float(), scale, mask, causal).to(value.dtype)
    query, key = query.to(value.dtype), key.to(value.dtype)  # Norms that are being trained leave them wider.
    causal = causal and queries > 1
    if mix := _faster_mix(query, key, value, scale, causal or mask is not None, learning):
        return _in_blocks(mix, query, key, value, scale, mask, causal)
    if query.is_cpu and queries <= _FEW_QUERIES:
        mask = _future(value, queries) if causal else mask
        # As rows of one head, the groups read their keys once. For one bfloat16 token that is ten times faster.
        rows, mask = query.transpose(0, 1).flatten(1, 2), None if mask is None else mask.repeat(groups, 1)
        mixed = F.scaled_dot_product_attention(rows[None], key[None], value[None], attn_mask=mask, scale=scale)
        return mixed[0].unflatten(1, (groups, queries)).transpose(0, 1)
    if causal and queries != key.shape[1]:
        mask, causal = causal_lower_right(queries, key.shape[1]), False
    # As a batch, the groups suit every fused kernel, and nothing is copied.
    key, value = key.expand(groups, -1, -1, -1), value.expand(groups, -1, -1, -1)
    return F.scaled_dot_product_attention(query, key, value, attn_mask=mask, is_causal=causal, scale=scale)


def attend_within(query: Tensor, key: Tensor, value: Tensor, scale: float) -> Tensor:
    """(sequences, heads, tokens, width), where each token sees all of its own sequence."""
    if not query.is_cpu:
        return F.scaled_dot_product_attention(query, key, value, scale=scale)
    return attend(query.flatten(0, 1)[None], key.flatten(0, 1), value.flatten(0, 1), scale).view(query.shape)


def attend_in_windows(parts: Sequence[Tensor], windows: Mapping[int, int], scale: float) -> Tensor:
    """Queries, keys and values (frames * tokens, heads, width), where each token sees its own window.

    `windows` counts a frame's windows by their length, in the order in which they come.
    """
    sizes, outputs = [length * count for length, count in windows.items()], []
    pieces = (part.unflatten(0, (-1, sum(sizes))).split(sizes, dim=1) for part in parts)
    for length, *own in zip(windows, *pieces, strict=True):
        query, key, value = (part.reshape(-1, length, *part.shape[2:]).transpose(1, 2) for part in own)
        outputs.append(attend_within(query, key, value, scale).transpose(1, 2).reshape(own[0].shape))
    return joined(outputs, 1).flatten(0, 1)


def _faster_mix(query: Tensor, key: Tensor, value: Tensor, scale: float, masked: bool, learning: bool) -> Mix | None:
    """On a CPU the fused kernel multiplies at the speed of MKL's float32, and its backward pass is slower still."""
    if not query.is_cpu or not _blocks_pay(query.shape[:3].numel() * key.shape[1], value, learning):
        return None
    if value.dtype == torch.float32 and (masked or learning):
        return _by_softmax
    largest = scale * _largest_product(query, key)
    if value.dtype == torch.bfloat16 and not largest <= _LARGEST_ROUNDED_SCORE:
        return None
    return _by_powers if largest <= _LARGEST_UNSHIFTED_SCORE and not (masked or learning) else _by_softmax


def _blocks_pay(scores: int, value: Tensor, learning: bool) -> bool:
    if not onednn_outruns_mkl() or (learning and scores > _MOST_KEPT_SCORES):
        return False
    fewest = _FEWEST_SCORES * torch.get_num_threads()
    if value.dtype == torch.float32:
        return scores >= len(value) * fewest  # It takes one head at a time.
    return value.dtype == torch.bfloat16 and (learning or scores >= 2 * fewest)


def _largest_product(query: Tensor, key: Tensor) -> float:
    """A bound, from each head's longest query and key."""
    queries, keys = (torch.linalg.vector_norm(part.detach(), dim=-1) for part in (query, key))
    return float((queries.amax(dim=(0, 2)) * keys.amax(dim=1)).max())


def _in_blocks(
    mix: Mix, query: Tensor, key: Tensor, value: Tensor, scale: float, mask: Tensor | None, causal: bool
) -> Tensor:
    groups, _, queries, _ = query.shape
    keys, room = key.shape[1], _BLOCK_SCORES[value.dtype] * torch.get_num_threads()
    rows = min(queries, max(_FEWEST_ROWS, room // (groups * keys)))
    together = 1 if value.dtype == torch.float32 else max(1, room // (groups * rows * keys))
    key, value = key.contiguous(), value.contiguous()  # Otherwise each block's product would copy them.
    # Every block's causal mask is a lower right corner of this one.
    future = _future(value, rows) if causal else None

    outputs = []
    for some, own_keys, own_values in zip(
        query.transpose(0, 1).split(together), key.split(together), value.split(together), strict=True
    ):
        blocks = []
        for number, block in enumerate(some.split(rows, dim=2)):
            start = number * rows
            seen = keys - queries + start + block.shape[2] if causal else keys
            own_mask = None if mask is None else mask[start : start + rows]
            if future is not None:
                own_mask = future[-block.shape[2] :, -seen:]
            blocks.append(mix(block, own_keys[:, :seen], own_values[:, :seen], scale, own_mask))
        outputs.append(joined(blocks, 2))
    return joined(outputs, 0).transpose(0, 1)


def _future(value: Tensor, queries: int) -> Tensor:
    """The causal mask (queries, keys) of the last tokens."""
    keys = value.shape[1]
    return value.new_full((queries, keys), -torch.inf).triu(keys - queries + 1)


def joined(parts: list[Tensor], dim: int) -> Tensor:
    return parts[0] if len(parts) == 1 else torch.cat(parts, dim)


def _scores(query: Tensor, key: Tensor, scale: float) -> Tensor:
    """(heads, groups, queries, width) and (heads, keys, width) to (heads, groups * queries, keys)."""
    if key.dtype == torch.float32:
        return linear(scale * query.flatten(1, 2), key[0])
    return torch.baddbmm(query.new_zeros(()), query.flatten(1, 2), key.mT, beta=0, alpha=scale)


def _weighted(weights: Tensor, value: Tensor) -> Tensor:
    """oneDNN's float32 product takes one head at a time."""
    return linear(weights, value[0].T) if value.dtype == torch.float32 else weights @ value


def _by_softmax(query: Tensor, key: Tensor, value: Tensor, scale: float, mask: Tensor | None) -> Tensor:
    scores = _scores(query, key, scale)
    if mask is not None:
        scores = (scores.unflatten(1, query.shape[1:3]) + mask).flatten(1, 2)
    return _weighted(scores.softmax(dim=2), value).view(query.shape)


def _by_powers(query: Tensor, key: Tensor, value: Tensor, scale: float, mask: Tensor | None) -> Tensor:
    """One pass over the scores in place of softmax's three: the division comes after the values are mixed."""
    weights = _scores(query, key, scale * math.log2(math.e)).exp2_()
    return _weighted(weights, value).div_(weights.sum(dim=2, keepdim=True)).view(query.shape)
