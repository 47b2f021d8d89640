"""The released VG-LLM and GeoSense checkpoints, translated to our configuration and tensor names."""

import re
from collections.abc import Sequence

from geovlm.backbones import Backbone
from geovlm.encoders import Encoder
from geovlm.errors import InputError
from geovlm.fusion import ChannelConfig, GuideConfig
from geovlm.fusion.base import ProjectorConfig
from geovlm.model.config import ModelConfig
from geovlm.model.turns import Mark, Turn
from geovlm.runtime.tensors import TensorFiles

BOUNDARY_TOKENS = ("<|vggt_start|>", "<|vggt_end|>", "<|vggt_pad|>")
# What such a checkpoint holds beside the backbone: the current names, then those of the first release.
GEOMETRY_PREFIXES = ("geometry_encoder.vggt.", "geometry_merger.", "vggt.", "merger.")

_IMPLEMENTED = {
    "geometry_encoder_type": "vggt",
    "geometry_merger_type": "mlp",
    "feature_fusion_method": "add",
}
_PROJECTOR_NAMES = {"ln_q.": "norm.", "mlp.0.": "up.", "mlp.2.": "down."}
_EVALUATION_FRAMES = 32
_REASONING_TOKENS = 256  # The authors' limit for the first pass on VSI-Bench.
_HISTORY_TURNS = 8


def is_published(backbone: Backbone) -> bool:
    flags = ("use_geometry_encoder", "use_vggt_feature", "vggt_pad_token_id")
    return any(backbone.stored_config.get(flag) for flag in flags)


def refuse_variants(backbone: Backbone) -> None:
    for key, implemented in _IMPLEMENTED.items():
        if (value := backbone.stored_config.get(key, implemented)) != implemented:
            raise InputError(f"{backbone.source.name}: {key} {value!r} is not implemented, only {implemented!r}")


def translate(backbone: Backbone, encoder: Encoder) -> tuple[ModelConfig, TensorFiles]:
    """The configuration of a published checkpoint, and its fusion's tensors."""
    theirs = backbone.stored_config
    projector = ProjectorConfig(
        channels=encoder.width,
        merge=backbone.merge,
        hidden=theirs.get("geometry_merger_hidden_dim") or theirs.get("vggt_merger_hidden_dim") or 4096,
        width=backbone.width,
    )
    # GeoSense keeps VG-LLM's architecture name and its "add", although it adds nothing.
    geosense = "vggt_pad_token_id" in theirs
    tap = encoder.depth - 2
    config = ModelConfig(
        method="geosense" if geosense else "vgllm",
        layout="geosense" if geosense else "vgllm",
        backbone=backbone.source,
        encoder=backbone.source,
        fusion=ChannelConfig(projector=projector, tap=tap)
        if geosense
        else GuideConfig(projector=projector, anchor=tap),
        trained=True,
        on_demand=geosense,
        reasoning_tokens=_REASONING_TOKENS if geosense else 0,
        positions="text" if geosense else "grid",
        box_angles="zxy" if theirs.get("use_vggt_feature") else "ZXY",
        frames=_EVALUATION_FRAMES,
        tokens_per_frame=backbone.tokens_per_frame,
        reference_frame="first" if theirs.get("reference_frame", "first") == "first" else "last",
    )
    weights = backbone.weights
    merger = weights.under("geometry_merger.") or weights.under("merger.")
    home = "fusion.projector." if geosense else "fusion.anchor."

    def ours(name: str) -> str:
        for old, new in _PROJECTOR_NAMES.items():
            name = name.replace(old, new)
        return home + name

    return config, merger.renamed(ours)


def second_pass(turns: Sequence[Turn], reply: str | None) -> list[Turn]:
    """GeoSense's prompt after a trigger: one new turn, with the dialogue so far as text ahead of the frames."""
    system = [turn for turn in turns if turn.role == "system"]
    dialogue = [turn for turn in turns if turn.role != "system"]
    question = dialogue[-1]
    earlier = dialogue[:-1] if reply is None else [*dialogue, Turn("assistant", (reply,))]
    lines = [
        f"{turn.role.capitalize()}: {text}" for turn in earlier[-2 * _HISTORY_TURNS :] if (text := _cleaned(turn.text))
    ]
    history = ["Conversation history:\n" + "\n".join(lines) + "\n\n"] if lines else []
    frames = [Mark.FRAME] * sum(turn.frames for turn in dialogue)
    leads = question.parts[: question.frames] == (Mark.FRAME,) * question.frames
    if leads:
        return [*system, Turn("user", (*history, *frames, "\n" + question.text))]
    return [*system, Turn("user", (*history, *frames[question.frames :], *question.parts))]


def _cleaned(text: str) -> str:
    """Their history drops whatever stands in angle brackets, the trigger included, and spare white space."""
    text = re.sub(r"[ \t]+", " ", re.sub(r"<[^<>]*>", "", text))
    return re.sub(r"\n{3,}", "\n\n", text).strip()
