"""`geovlm build`."""

from typing import Annotated, Any

from typer import Option

import geovlm
from geovlm.cli import options
from geovlm.files import require_unused


def build(
    out: options.NewFolder,
    backbone: Annotated[str, Option(help="A Qwen3-VL, Qwen2.5-VL or SmolVLM folder or hub id.")],
    encoder: Annotated[str | None, Option(help="A VGGT or DINOv2 folder or hub id, or `measured`.")] = None,
    method: Annotated[str, Option(help="guide, guide-on-demand, geosense, vgllm or none.")] = "guide",
    layers: Annotated[int | None, Option(help="GUIDE: decoder layers that receive geometry. Default: 6.")] = None,
    token_gate: Annotated[bool | None, Option(help="GUIDE: gate each visual token. Default: on.")] = None,
    layer_gate: Annotated[bool | None, Option(help="GUIDE: gate each layer. Default: on.")] = None,
    frames: Annotated[int | None, Option(help="Frames that the model samples by default. Default: 8.")] = None,
    tokens_per_frame: Annotated[int | None, Option(help="About how many visual tokens a frame becomes.")] = None,
    seed: Annotated[int, Option(help="Seeds the new weights.")] = 0,
) -> None:
    """Make an untrained model from a backbone, an encoder and a method."""
    require_unused(out)
    given: dict[str, Any] = {
        "layers": layers,
        "token_gate": token_gate,
        "layer_gate": layer_gate,
        "frames": frames,
        "tokens_per_frame": tokens_per_frame,
    }
    geovlm.build(backbone, encoder, method, seed=seed, **options.only_given(given)).save(out)
    print(out)
