"""The transformer block of both VGGT stages.

The residual stream, norms and rotations are float32 whatever the weights' dtype, as under the
autocast that VGGT was trained with.
"""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from geovlm.runtime.attention import attend_within
from geovlm.runtime.devices import in_chunks

_ROTARY_BASE = 100.0
Rotary = tuple[Tensor, Tensor]


def rotary_tables(rows: int, columns: int, leading: int, head_width: int, device: torch.device) -> Rotary:
    """Cosines and signed sines (tokens, 1, head_width) for one frame. Leading tokens sit at (0, 0)."""
    cells = torch.cartesian_prod(torch.arange(1, rows + 1), torch.arange(1, columns + 1))
    positions = F.pad(cells, (0, 0, leading, 0)).float()
    frequencies = _ROTARY_BASE ** (-torch.arange(head_width // 4) / (head_width // 4))
    angles = (positions[:, None, :, None] * frequencies).to(device)  # (tokens, 1, 2 axes, head_width / 4)
    cos, sin = angles.cos(), angles.sin()
    return torch.cat([cos, cos], dim=-1).flatten(2), torch.cat([-sin, sin], dim=-1).flatten(2)


def _rotate(heads: Tensor, rotary: Rotary) -> Tensor:
    """Turn (frames, tokens, heads, head_width) in place: the first half of each head by row, the second by column."""
    cos, sin = rotary
    swapped = heads.unflatten(-1, (2, 2, -1)).flip(-2).flatten(-3)
    return heads.mul_(cos).addcmul_(swapped, sin)


class LayerNorm(nn.LayerNorm):
    def forward(self, input: Tensor) -> Tensor:
        return F.layer_norm(input.float(), self.normalized_shape, self.weight.float(), self.bias.float(), self.eps)


class LayerScale(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.gamma = nn.Parameter(torch.empty(width))


class Attention(nn.Module):
    def __init__(self, width: int, head_width: int, eps: float, qk_norm: bool) -> None:
        super().__init__()
        self.head_width = head_width
        self.qkv = nn.Linear(width, 3 * width)
        self.proj = nn.Linear(width, width)
        if qk_norm:
            self.q_norm = LayerNorm(head_width, eps)
            self.k_norm = LayerNorm(head_width, eps)

    def heads(self, tokens: Tensor, rotary: Rotary | None) -> list[Tensor]:
        """(frames, tokens, width) to queries, keys and values, (frames, heads, tokens, head_width) each."""
        query, key, value = self.qkv(tokens).unflatten(-1, (3, -1, self.head_width)).unbind(2)
        if rotary is not None:
            query = _rotate(self.q_norm(query), rotary).to(value.dtype)
            key = _rotate(self.k_norm(key), rotary).to(value.dtype)
        return [part.transpose(1, 2) for part in (query, key, value)]


class Mlp(nn.Module):
    def __init__(self, width: int, hidden: int, out: int) -> None:
        super().__init__()
        self.fc1 = nn.Linear(width, hidden)
        self.fc2 = nn.Linear(hidden, out)

    def forward(self, tokens: Tensor) -> Tensor:
        return self.fc2(F.gelu(self.fc1(tokens)))


class Block(nn.Module):
    def __init__(self, width: int, head_width: int, mlp_width: int, eps: float, qk_norm: bool) -> None:
        super().__init__()
        self.norm1 = LayerNorm(width, eps)
        self.attn = Attention(width, head_width, eps, qk_norm)
        self.ls1 = LayerScale(width)
        self.norm2 = LayerNorm(width, eps)
        self.mlp = Mlp(width, mlp_width, width)
        self.ls2 = LayerScale(width)

    def forward(self, tokens: Tensor, rotary: Rotary | None = None) -> Tensor:
        """Attend within each frame. `tokens` (frames, tokens, width) are float32, and are changed in place."""
        for chunk in in_chunks(tokens, tokens.shape[1]):
            query, key, value = self._heads(chunk, rotary)
            self._finish(chunk, attend_within(query, key, value, self.attn.head_width**-0.5))
        return tokens

    def across_frames(self, tokens: Tensor, rotary: Rotary) -> Tensor:
        """The same, with attention over all frames."""
        frames, length, width = tokens.shape
        head_width, chunks = self.attn.head_width, in_chunks(tokens, length)
        held = self.ls1.gamma.new_empty(3, width // head_width, frames, length, head_width)
        places = held.split(len(chunks[0]), dim=2)
        for chunk, place in zip(chunks, places, strict=True):
            for own, part in zip(place, self._heads(chunk, rotary), strict=True):
                own.copy_(part.transpose(0, 1))
        # Each head's result takes its queries' place.
        for query, key, value in (some.flatten(2, 3)[:, None] for some in held.split(1 if held.is_cpu else 4, dim=1)):
            query.copy_(attend_within(query, key, value, head_width**-0.5))
        for chunk, place in zip(chunks, places, strict=True):
            self._finish(chunk, place[0].transpose(0, 1))
        return tokens

    def _heads(self, tokens: Tensor, rotary: Rotary | None) -> list[Tensor]:
        return self.attn.heads(self.norm1(tokens).to(self.ls1.gamma.dtype), rotary)

    def _finish(self, tokens: Tensor, mixed: Tensor) -> None:
        """Add the attention's result (frames, heads, tokens, head_width), and then the MLP's."""
        tokens.addcmul_(self.attn.proj(mixed.transpose(1, 2).flatten(2)), self.ls1.gamma)
        tokens.addcmul_(self.mlp(self.norm2(tokens).to(self.ls1.gamma.dtype)), self.ls2.gamma)
