import json
import math
import os
import subprocess
import sys
import zlib
from functools import cache
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

import geovlm
import random_models
from geovlm.cli import main
from geovlm.runtime.tensors import TensorFiles

SHARED = Path(__file__).resolve().parents[2] / "shared"
BACKBONES = ["qwen3-vl-tiny", "qwen2.5-vl-tiny", "smolvlm-tiny"]
METHODS = ["guide", "vgllm", "geosense", "guide-on-demand"]


@pytest.fixture(scope="session")
def shared():
    if not SHARED.is_dir():
        pytest.skip("needs the reference outputs and test media in ../shared, which are not distributed")
    return SHARED


@pytest.fixture(scope="session")
def base(tmp_path_factory):
    """The folder of a tiny backbone or encoder, by name."""
    root = tmp_path_factory.mktemp("base")

    @cache
    def folder(name):
        write = random_models.write_backbone if name in random_models.BACKBONES else random_models.write_encoder
        return write(root / name, name)

    return folder


@pytest.fixture(scope="session")
def tiny(base):
    """Builds a tiny float32 model on the CPU. Unless it is `fresh`, its geometry has an effect."""

    def build(backbone="qwen3-vl-tiny", method="guide", encoder=None, fresh=False, **options):
        smol = backbone.startswith("smolvlm")
        encoder = encoder or ("dinov2-tiny" if smol else "vggt-tiny")
        options = {"device": "cpu", "dtype": "float32", "tokens_per_frame": 9 if smol else 12} | options
        model = geovlm.build(base(backbone), encoder if encoder == "measured" else base(encoder), method, **options)
        return model if fresh else random_models.open_gates(model)

    return build


def pictures(count=2, size=(160, 120), seed=0):
    random = np.random.default_rng(seed)
    return [Image.fromarray(random.integers(0, 256, (6, 8, 3), np.uint8)).resize(size) for _ in range(count)]


def first_logits(scene, question, **options):
    """The logits from which the first token of a question's first pass is chosen."""
    seen = []
    head = scene.encoded.assembly.network
    with head.register_forward_hook(lambda module, arguments, logits: seen.append(logits.clone())):
        scene.ask(question, max_new_tokens=1, **options)
    return torch.cat(seen)[0]


class Result:
    def __init__(self, status, out, err):
        self.status, self.out, self.err = status, out, err

    @property
    def rows(self):
        assert self.status == 0, self.err
        return [json.loads(line) for line in self.out.splitlines()]

    def refused(self, *phrases):
        """Whether this is how bad input must end: status 2, and one line that names the cause."""
        assert (self.status, self.out, len(self.err.splitlines())) == (2, "", 1), self.err
        return all(str(phrase) in self.err for phrase in phrases)

    def __repr__(self):
        return f"Result({self.status}, {self.out!r}, {self.err!r})"


@pytest.fixture
def cli(capsys):
    def run(*arguments):
        capsys.readouterr()
        with pytest.raises(SystemExit) as stop:
            main([str(argument) for argument in arguments])
        return Result(stop.value.code, *capsys.readouterr())

    return run


def write_rows(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def dialogue(*texts, **fields):
    """A row in the LLaVA format."""
    messages = [{"from": ("human", "gpt")[number % 2], "value": text} for number, text in enumerate(texts)]
    return {**fields, "conversations": messages}


def torchrun(*arguments):
    """Run a geovlm command as two CPU ranks that talk over loopback."""
    launch = [
        "-m",
        "torch.distributed.run",
        "--nproc-per-node",
        2,
        "--rdzv-backend",
        "c10d",
        "--rdzv-endpoint",
        "127.0.0.1:0",
    ]
    command = [sys.executable, *launch, "--local-addr", "127.0.0.1", "-m", "geovlm", *arguments, "--device", "cpu"]
    loopback = {"GLOO_SOCKET_IFNAME": "lo"} if sys.platform == "linux" else {}
    result = subprocess.run(
        list(map(str, command)), capture_output=True, text=True, env=os.environ | loopback, timeout=300
    )
    assert result.returncode == 0, result.stderr[-4000:]
    return result.stdout


@pytest.fixture
def photos(tmp_path):
    """The test's folder, holding a.png to d.png."""
    for name, image in zip("abcd", pictures(4), strict=True):
        image.save(tmp_path / f"{name}.png")
    return tmp_path


def full_size_weights(folder):
    """VGGT's real-size random weights, regenerated as the reference's notes describe."""
    shapes = {name: tuple(shape) for name, shape in json.loads((folder / "keys.json").read_text()).items()}

    def draw(name):
        shape = shapes[name]
        centred = 2 * np.random.default_rng(zlib.crc32(name.encode())).random(shape, np.float32) - 1
        if name.startswith("camera_head.pose_branch.fc2."):
            offset, scale = (0, 0.005) if name.endswith(".weight") else (0.25, 0.1)
        elif name.endswith(".gamma"):
            offset, scale = 0.3, 0.1
        elif name.endswith(".bias"):
            offset, scale = 0, 0.1
        elif name.endswith(".weight"):
            offset, scale = (1, 0.2) if len(shape) == 1 else (0, math.sqrt(3 / math.prod(shape[1:])))
        else:
            offset, scale = 0, 0.5
        return torch.from_numpy(np.float32(offset) + np.float32(scale) * centred)

    return TensorFiles(folder, shapes, draw)
