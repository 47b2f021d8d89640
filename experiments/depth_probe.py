"""Fits the bundled `dinov2-depth` encoder: ridge regression from DINOv2's patches to the logarithm of distance.

python experiments/depth_probe.py --work DIR --assets DIR
The ridge, the share of close views and the encoder's smoothing were chosen on renders and on one real capture,
7-Scenes' red kitchen.
"""

import argparse
from pathlib import Path

import torch
import torch.nn.functional as F

import geovlm
import rooms
from geovlm.encoders import find_encoder, open_encoder
from geovlm.encoders.estimated import ProbeConfig, probe_inputs
from geovlm.files import write_json
from geovlm.model.canvas import Canvas
from geovlm.model.checkpoint import DEFAULT_ENCODER
from geovlm.model.views import Views
from geovlm.runtime.devices import Placement
from geovlm.runtime.tensors import save_tensors

_LAYERS, _RIDGE = (4, 7, 9, 11), 0.1
_FAR_SCENES = 50  # Beside 200 close frames.
_CANVAS = Canvas((32, 32), ((32, 32),), 4)


@torch.no_grad()
def fitted(dinov2, frames):
    gram, moment, total = 0, 0, 0
    for frame in frames:
        views = Views([frame], _CANVAS)
        inputs, maps = probe_inputs(dinov2, _LAYERS, views.at(14) / 255).flatten(0, 2), views.at(4, points=True)
        distances = F.pixel_unshuffle(maps[:, :3].norm(dim=1, keepdim=True), 4).median(dim=1).values.flatten()
        inputs, distances = inputs[distances > 0], distances[distances > 0]
        gram, moment, total = gram + inputs.T @ inputs, moment + inputs.T @ distances.log(), total + len(inputs)
    ridge = torch.diag(F.pad(torch.full((len(moment) - 1,), _RIDGE), (0, 1)))
    return torch.linalg.solve((gram / total + ridge).double(), (moment / total).double()).float()


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--work", type=Path, required=True)
    parser.add_argument("--assets", type=Path, help="a folder of meshes for `geovlm synth`")
    arguments = parser.parse_args()
    work, folder = arguments.work, arguments.work / "dinov2-depth"
    far, close = (
        sorted({row["media"] for row in rooms.training_rows(work, arguments.assets, name)})
        for name in ("points", "close")
    )
    source = find_encoder(DEFAULT_ENCODER)
    dinov2 = open_encoder(source).load(Placement(torch.device("cpu"), torch.bfloat16), max(_LAYERS))
    weight = fitted(dinov2, (one for media in far[:_FAR_SCENES] + close for one in geovlm.read_frames(work / media)))
    folder.mkdir(exist_ok=True)
    save_tensors({"weight": weight}, folder / "model.safetensors")
    write_json(folder / "config.json", ProbeConfig(encoder=source, layers=_LAYERS).model_dump(mode="json"))
    print(folder)


if __name__ == "__main__":
    main()
