"""Model folders in the published layouts with random weights, at paper size or tiny. Nothing is downloaded."""

import json
import math
import re

import torch
import transformers
from safetensors.torch import save_file
from tokenizers import Tokenizer, models, pre_tokenizers, trainers

from geovlm.encoders.vggt import Aggregator, Sizes
from workload import questions

_QWEN_TOKENS = ["im_start", "im_end", "vision_start", "vision_end", "image_pad", "video_pad"]
_QWEN_TOKENS = [f"<|{name}|>" for name in [*_QWEN_TOKENS, "vggt_start", "vggt_end", "vggt_pad"]]
_SMOL_TOKENS = ["<|im_start|>", "<global-img>", "<fake_token_around_image>", "<image>", "<end_of_utterance>"]
_CONTENT = (
    "{% for part in turn.content %}{% if part.type == 'image' %}IMAGE{% else %}{{ part.text }}{% endif %}{% endfor %}"
)
_CHATML = (
    "{% for turn in messages %}<|im_start|>{{ turn.role }}\n"
    + _CONTENT.replace("IMAGE", "<|vision_start|><|image_pad|><|vision_end|>")
    + "<|im_end|>\n{% endfor %}{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)
_DEFAULT_SYSTEM = (
    "{% if messages[0].role != 'system' %}<|im_start|>system\nYou are a helpful assistant.<|im_end|>\n{% endif %}"
)
_SMOL_TEMPLATE = (
    "<|im_start|>{% for turn in messages %}{{ turn.role | capitalize }}:"
    "{{ '' if turn.content[0].type == 'image' else ' ' }}"
    + _CONTENT.replace("IMAGE", "<image>")
    + "<end_of_utterance>\n{% endfor %}{% if add_generation_prompt %}Assistant:{% endif %}"
)


def _text(width, layers, heads, key_heads, mlp, **more):
    sizes = {"hidden_size": width, "num_hidden_layers": layers, "intermediate_size": mlp}
    return sizes | {"num_attention_heads": heads, "num_key_value_heads": key_heads, **more}


def _tower(width, depth, heads, mlp, out, **more):
    sizes = {"hidden_size": width, "depth": depth, "num_heads": heads, "intermediate_size": mlp}
    return sizes | {"out_hidden_size": out, **more}


def _mrope(theta, sections):
    return {"rope_type": "default", "rope_theta": theta, "mrope_section": sections}


# model type, text model, vision tower
BACKBONES = {
    "qwen3-vl-4b": (
        "qwen3_vl",
        _text(2560, 36, 32, 8, 9728, head_dim=128, vocab_size=151936, rope_parameters=_mrope(5e6, [24, 20, 20])),
        _tower(1024, 24, 16, 4096, 2560, deepstack_visual_indexes=[5, 11, 17]),
    ),
    "qwen2.5-vl-3b": (
        "qwen2_5_vl",
        _text(2048, 36, 16, 2, 11008, vocab_size=151936, rope_parameters=_mrope(1e6, [16, 24, 24])),
        _tower(1280, 32, 16, 3420, 2048),
    ),
    "qwen3-vl-tiny": (
        "qwen3_vl",
        _text(48, 8, 4, 2, 64, head_dim=16, rope_parameters=_mrope(5e6, [4, 2, 2])),
        _tower(32, 3, 2, 48, 48, deepstack_visual_indexes=[0, 1, 2], num_position_embeddings=64),
    ),
    "qwen2.5-vl-tiny": (
        "qwen2_5_vl",
        _text(48, 8, 4, 2, 64, rope_parameters=_mrope(1e6, [2, 2, 2])),
        _tower(32, 2, 2, 48, 48, fullatt_block_indexes=[1], window_size=56),
    ),
    "smolvlm-tiny": (
        "smolvlm",
        _text(48, 8, 6, 2, 64, model_type="llama", max_position_embeddings=4096),
        {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 48}
        | {"image_size": 192, "patch_size": 16},
    ),
}
VGGT_SIZES = {
    "vggt-1b": Sizes(1024, 64, 4096, 14, 4, 1370, dino_blocks=24, pairs=24),
    "vggt-tiny": Sizes(16, 8, 32, 14, 4, 1370, dino_blocks=1, pairs=8),
}


def write_backbone(folder, name, seed=0, **text_sizes):
    config = _write_description(folder, name, text_sizes)
    _write_weights(folder, _backbone_shapes(config), seed)
    return folder


def write_encoder(folder, name, seed=0):
    folder.mkdir(parents=True)
    if name in VGGT_SIZES:
        _write_weights(folder, _vggt_shapes(name, "aggregator."), seed)
    else:
        torch.manual_seed(seed)
        config = transformers.Dinov2Config(hidden_size=24, num_hidden_layers=8, num_attention_heads=2, patch_size=14)
        transformers.Dinov2Model(config).save_pretrained(folder)
    return folder


def write_published(folder, backbone, encoder, geosense=False, seed=0):
    """A VG-LLM or GeoSense checkpoint: one set of shards with the backbone, VGGT and the merger."""
    config = _write_description(folder, backbone, {})
    flags = {"use_geometry_encoder": True} | ({"vggt_pad_token_id": 0} if geosense else {})
    (folder / "config.json").write_text(json.dumps(config.to_dict() | flags))
    shapes = {
        name.replace("model.visual.", "visual.").replace("model.language_model.", "model."): shape
        for name, shape in _backbone_shapes(config).items()
    }
    channels, width = 2 * VGGT_SIZES[encoder].width, config.text_config.hidden_size
    merger = {"ln_q.weight": (channels,), "mlp.0.weight": (4096, 4 * channels), "mlp.0.bias": (4096,)}
    merger |= {"mlp.2.weight": (width, 4096), "mlp.2.bias": (width,)}
    shapes |= {f"geometry_merger.{name}": shape for name, shape in merger.items()}
    _write_weights(folder, shapes | _vggt_shapes(encoder, "geometry_encoder.vggt.aggregator."), seed)
    return folder


def open_gates(model, seed=0):
    """A fresh model's geometry has no effect, which would hide a fault in it. Give it one."""
    generator = torch.Generator().manual_seed(seed)
    for name, tensor in model.assembly.stored.items():
        if name.endswith("alphas"):
            tensor.uniform_(0.3, 1.0, generator=generator)
        elif name.startswith("fusion.") and not tensor.any():
            tensor.normal_(std=1 / math.sqrt(tensor.shape[-1]), generator=generator)
    return model


def _tokenizer(special, end):
    """Byte-level BPE, in which the workload's words are single tokens as they are in real vocabularies."""
    bpe = Tokenizer(models.BPE())
    bpe.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    trainer = trainers.BpeTrainer(initial_alphabet=pre_tokenizers.ByteLevel.alphabet(), show_progress=False)
    bpe.train_from_iterator([*questions(200), "system user assistant User Assistant You helpful"], trainer)
    learned = json.loads(bpe.to_str())["model"]
    tokenizer = transformers.Qwen2Tokenizer(vocab=learned["vocab"], merges=list(map(tuple, learned["merges"])))
    tokenizer.add_special_tokens({"extra_special_tokens": special, "eos_token": end})
    return tokenizer


def _write_description(folder, name, text_sizes):
    kind, text, tower = BACKBONES[name]
    smol = kind == "smolvlm"
    tokenizer = _tokenizer(*((_SMOL_TOKENS, "<end_of_utterance>") if smol else (_QWEN_TOKENS, "<|im_end|>")))
    number = tokenizer.convert_tokens_to_ids
    text = {"vocab_size": len(tokenizer), "bos_token_id": None, "eos_token_id": None} | text | text_sizes
    if smol:
        own = {"image_token_id": number("<image>"), "scale_factor": 4, "pad_token_id": None}
        pixels = transformers.SmolVLMImageProcessor(max_image_size={"longest_edge": tower["image_size"]})
        video = transformers.SmolVLMVideoProcessor()
        processor = transformers.SmolVLMProcessor(pixels, tokenizer, video, 9, chat_template=_SMOL_TEMPLATE)
    else:
        own = {f"{name}_token_id": number(f"<|{name}_pad|>") for name in ("image", "video")}
        own |= {f"{name}_token_id": number(f"<|{name}|>") for name in ("vision_start", "vision_end")}
        if kind == "qwen3_vl":
            pixels = transformers.Qwen2VLImageProcessor(patch_size=16, image_mean=[0.5] * 3, image_std=[0.5] * 3)
            video = transformers.Qwen3VLVideoProcessor()
            processor = transformers.Qwen3VLProcessor(pixels, tokenizer, video, chat_template=_CHATML)
        else:
            pixels, video = transformers.Qwen2VLImageProcessor(), transformers.Qwen2VLVideoProcessor()
            template = _DEFAULT_SYSTEM + _CHATML
            processor = transformers.Qwen2_5_VLProcessor(pixels, tokenizer, video, chat_template=template)
    tied = kind == "qwen2_5_vl" or name == "qwen3-vl-4b"
    config = transformers.AutoConfig.for_model(
        kind, text_config=text, vision_config=dict(tower), tie_word_embeddings=tied, **own
    )
    config.save_pretrained(folder)
    processor.save_pretrained(folder)
    generation = {"eos_token_id": tokenizer.eos_token_id, "pad_token_id": tokenizer.pad_token_id}
    penalty = 1.05 if kind == "qwen2_5_vl" else 1.0
    transformers.GenerationConfig(repetition_penalty=penalty, **generation).save_pretrained(folder)
    return config


def _backbone_shapes(config):
    with torch.device("meta"):
        model = transformers.AutoModelForImageTextToText.from_config(config)
    return {name: parameter.shape for name, parameter in model.named_parameters()}


def _vggt_shapes(name, prefix):
    with torch.device("meta"):
        return {prefix + key: tensor.shape for key, tensor in Aggregator(VGGT_SIZES[name]).state_dict().items()}


def _write_weights(folder, shapes, seed, shard_elements=500_000_000):
    """bfloat16 weights that keep activations near unit size, cut from one pool since drawing billions is slow."""
    generator = torch.Generator().manual_seed(seed)
    pool = torch.randn(2**22 + 15, generator=generator)

    def draw(name, shape):
        start = int(torch.randint(len(pool), (), generator=generator))
        count = math.prod(shape)
        noise = pool[start : start + count] if start + count <= len(pool) else pool.roll(start)
        if len(shape) == 1:
            noise = 0.1 * noise + (1 if name.endswith("weight") else 0.3 if name.endswith("gamma") else 0)
        else:
            noise = noise * (0.3 if re.search(r"pos_embed|_token$", name) else math.prod(shape[1:]) ** -0.5)
        return noise.bfloat16().repeat(-(-count // len(noise)))[:count].view(shape).clone()

    shards, size = [[]], 0
    for name, shape in shapes.items():
        if (size := size + math.prod(shape)) > shard_elements and shards[-1]:
            shards, size = [*shards, []], math.prod(shape)
        shards[-1].append(name)
    files = {}
    for number, names in enumerate(shards):
        file = "model.safetensors" if len(shards) == 1 else f"model-{number + 1:05}-of-{len(shards):05}.safetensors"
        save_file({name: draw(name, shapes[name]) for name in names}, folder / file, {"format": "pt"})
        files |= dict.fromkeys(names, file)
    if len(shards) > 1:
        (folder / "model.safetensors.index.json").write_text(json.dumps({"metadata": {}, "weight_map": files}))
