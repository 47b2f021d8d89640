"""The transformer block of both VGGT stages.

The residual stream, norms and rotations are float32 whatever the weights' dtype, as under the
autocast that VGGT was trained with.
"""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

_ROTARY_BASE = 100.0
Rotary = tuple[Tensor, Tensor]


def rotary_tables(rows: int, columns: int, leading: int, head_width: int, device: torch.device) -> Rotary:
    """Cosines and sines (tokens, 1, 2 axes, head_width / 4) for one frame. Leading tokens sit at (0, 0)."""
    cells = torch.cartesian_prod(torch.arange(1, rows + 1), torch.arange(1, columns + 1))
    positions = F.pad(cells, (0, 0, leading, 0)).float()
    frequencies = _ROTARY_BASE ** (-torch.arange(head_width // 4) / (head_width // 4))
    angles = (positions[:, None, :, None] * frequencies).to(device)
    return angles.cos(), angles.sin()


def _rotate(heads: Tensor, rotary: Rotary) -> Tensor:
    """Turn (frames, tokens, heads, head_width): the first half of each head by row, the second by column."""
    cos, sin = rotary
    first, second = heads.unflatten(-1, (2, 2, -1)).unbind(-2)
    return torch.stack([first * cos - second * sin, second * cos + first * sin], dim=-2).flatten(-3)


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

    def forward(self, tokens: Tensor, rotary: Rotary | None, across_frames: bool) -> Tensor:
        query, key, value = self.qkv(tokens).unflatten(-1, (3, -1, self.head_width)).unbind(2)
        if rotary is not None:
            query = _rotate(self.q_norm(query), rotary).to(value.dtype)
            key = _rotate(self.k_norm(key), rotary).to(value.dtype)
        if across_frames:
            query, key, value = (part.flatten(0, 1)[None] for part in (query, key, value))
        mixed = F.scaled_dot_product_attention(query.transpose(1, 2), key.transpose(1, 2), value.transpose(1, 2))
        return self.proj(mixed.transpose(1, 2).reshape(tokens.shape))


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

    def forward(self, tokens: Tensor, rotary: Rotary | None = None, across_frames: bool = False) -> Tensor:
        """(frames, tokens, width) in float32, in and out."""
        dtype = self.ls1.gamma.dtype
        tokens = tokens.addcmul(self.attn(self.norm1(tokens).to(dtype), rotary, across_frames), self.ls1.gamma)
        return tokens.addcmul(self.mlp(self.norm2(tokens).to(dtype)), self.ls2.gamma)
