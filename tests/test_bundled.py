"""The bundled models, on their real weights."""

from pathlib import Path

import numpy as np
import pytest
import torch

import geovlm
from conftest import first_logits
from geovlm.runtime.hub import Source
from geovlm.runtime.int8 import has_int8_arithmetic
from geovlm.scoring import lenient

FAR = "How far is the red point from the camera, in meters?"
EXAMPLE = Path(__file__).parents[1] / "examples/room.mp4"


@pytest.fixture(scope="module")
def model():
    return geovlm.load(device="cpu")


@pytest.mark.parametrize("name", ["small-video", "small-rgbd"])
def test_each_is_small_and_has_a_card(name):
    source = Source.find(name)
    assert source.license == "apache-2.0"
    assert sum(file.stat().st_size for file in source.folder().iterdir()) < 15e6


@pytest.mark.parametrize("scale", [0.6, 1.5])
def test_a_capture_gets_measured_distances(model, scale):
    """One picture at two scales, so that only its depth can tell."""
    [frame] = geovlm.read_frames(EXAMPLE, 1)
    depth = np.linspace(4, 1.5, 480)[:, None].repeat(640, axis=1) * scale
    capture = geovlm.Capture([frame.image], intrinsics=[[520, 0, 320], [0, 520, 240], [0, 0, 1]], depths=[depth])
    answer = model.scene(capture, points=[(0, 450, 300)]).ask(FAR)
    assert answer.used_geometry
    assert lenient.number(answer.text) == pytest.approx(
        depth[300, 450] * np.hypot(1, np.hypot(130, 60) / 520), rel=0.15
    )


def test_a_photo_gets_estimated_distances(model):
    [frame] = geovlm.read_frames(EXAMPLE, 1)
    floor, wall = (model.scene(frame, points=[(0, 320, y)]).ask(FAR) for y in (450, 80))
    assert floor.used_geometry and wall.used_geometry
    assert 0.5 < lenient.number(floor.text) < lenient.number(wall.text) < 8


@pytest.mark.skipif(not has_int8_arithmetic(torch.device("cpu")), reason="needs a CPU with VNNI")
def test_int8_bears_the_outliers_of_a_trained_decoder(model):
    scenes = [one.scene(EXAMPLE, 1) for one in (model, geovlm.load(device="cpu", dtype="int8"))]
    asked = [FAR, "What colour is the sofa?", "Describe the room.", "How many chairs are there?"]
    exact, lossy = (torch.stack([first_logits(scene, one) for one in asked]).float() for scene in scenes)
    assert 0 < (lossy - exact).std() / exact.std() < 0.1
