"""VGGT's aggregator as its authors run it, on geovlm's weights: all frames at once, SDPA, and every layer kept."""

import torch
import torch.nn.functional as F

from geovlm.encoders.base import imagenet_normalized


def all_layers(weights, images):
    """(frames, rows, columns, 2 * width) for each layer."""
    frames, patch = len(images), weights.sizes.patch
    rows, columns = (side // patch for side in images.shape[2:])
    patches = _frame_stage(weights.patch_embed, imagenet_normalized(images))
    leading = torch.cat([weights.camera_token, weights.register_token], dim=2)[0, [0] + [1] * (frames - 1)]
    tokens = torch.cat([leading, patches], dim=1)
    cells = torch.cartesian_prod(torch.arange(rows), torch.arange(columns)) + 1
    places = F.pad(cells, (0, 0, leading.shape[1], 0)).to(images.device).expand(frames, -1, -1)
    layers = []
    for frame_block, global_block in zip(weights.frame_blocks, weights.global_blocks, strict=True):
        within = _block(frame_block, tokens, places)
        tokens = _block(global_block, within.flatten(0, 1)[None], places.flatten(0, 1)[None]).view_as(within)
        layers.append(torch.cat([within, tokens], dim=-1).to(weights.camera_token.dtype))
    return [layer[:, leading.shape[1] :].unflatten(1, (rows, columns)) for layer in layers]


def _frame_stage(stage, images):
    projection = stage.patch_embed["proj"]
    patches = F.conv2d(images, projection.weight.float(), projection.bias.float(), stride=stage.patch)
    patches = (patches + stage.positions(*patches.shape[2:])).flatten(2).mT
    leading = torch.cat([stage.cls_token.float() + stage.pos_embed[:, :1], stage.register_tokens], dim=1)
    tokens = torch.cat([leading.expand(len(images), -1, -1), patches], dim=1)
    for block in stage.blocks:
        tokens = _block(block, tokens, None)
    return stage.norm(tokens)[:, leading.shape[1] :]


def _block(block, tokens, places):
    attention, dtype = block.attn, block.ls1.gamma.dtype
    heads = attention.qkv(block.norm1(tokens).to(dtype)).unflatten(2, (3, -1, attention.head_width))
    query, key, value = heads.permute(2, 0, 3, 1, 4)
    if places is not None:
        query, key = _rotated(attention.q_norm(query), places), _rotated(attention.k_norm(key), places)
    mixed = F.scaled_dot_product_attention(query.to(dtype), key.to(dtype), value)
    tokens = tokens + attention.proj(mixed.transpose(1, 2).flatten(2)) * block.ls1.gamma
    return tokens + block.mlp(block.norm2(tokens).to(dtype)) * block.ls2.gamma


def _rotated(heads, places):
    halves = []
    for half, place in zip(heads.chunk(2, dim=-1), places.unbind(-1), strict=True):
        pairs = half.shape[-1] // 2
        angles = (place[:, None, :, None] / 100 ** (torch.arange(pairs, device=heads.device) / pairs)).tile(2)
        turned = torch.cat([-half[..., pairs:], half[..., :pairs]], dim=-1)
        halves.append(half * angles.cos() + turned * angles.sin())
    return torch.cat(halves, dim=-1)
