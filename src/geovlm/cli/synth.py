"""`geovlm synth`."""

from pathlib import Path
from typing import Annotated

from typer import Option

import geovlm
from geovlm.cli import options


def synth(
    out: options.NewFolder,
    scenes: Annotated[int, Option("--scenes", "--rooms", help="How many to make.")] = 100,
    frames: Annotated[int, Option(help="In each scene.")] = 4,
    seed: Annotated[int, Option(help="Another seed gives other rooms.")] = 0,
    each_type: Annotated[int, Option(help="The most questions of one type on a scene.")] = 2,
    rays: Annotated[int, Option(help="Across a frame, and so the size of its depth. Fewer are faster.")] = 640,
    noisy_depth: Annotated[bool, Option("--noisy-depth", help="Give depth a real sensor's noise and holes.")] = False,
    close_up: Annotated[bool, Option("--close-up", help="Walk up to the furniture, as in a handheld scan.")] = False,
    assets: Annotated[Path | None, Option(help="A folder of meshes, named like chair_2.glb.")] = None,
    capture: Annotated[Path | None, Option(help="Ask about points in this RGB-D capture instead of rendering.")] = None,
    depth_scale: options.DepthScale = None,
) -> None:
    """Make training data: rendered rooms, or stretches of your own capture, with questions about them."""
    sizes = {
        "scenes": scenes,
        "frames": frames,
        "each_type": each_type,
        "rays": rays,
        "noisy_depth": noisy_depth,
        "close_up": close_up,
    }
    print(geovlm.synthesize(out, seed=seed, assets=assets, capture=capture, depth_scale=depth_scale, **sizes))
