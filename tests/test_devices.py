"""Another device against the CPU: CUDA where there is one, and everywhere a stand-in."""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

import geovlm
from conftest import BACKBONES, METHODS, dialogue, first_logits, pictures, write_rows
from workload import questions

stand_in = sys.modules.get("stand_in")
DEVICE = f"{stand_in.NAME}:0" if stand_in else "cuda"
needs_device = pytest.mark.skipif(not stand_in and not torch.cuda.is_available(), reason="needs a CUDA device")
every_backbone = pytest.mark.parametrize("backbone", BACKBONES)


def agree(found, expected):
    torch.testing.assert_close(found, expected, atol=5e-3, rtol=0, check_device=False)


@pytest.mark.skipif(bool(stand_in), reason="this is that process")
def test_these_tests_pass_on_the_stand_in():
    command = [sys.executable, "-m", "pytest", "-q", "-x", "-p", "stand_in", __file__]
    environment = os.environ | {"PYTHONPATH": str(Path(__file__).parent)}
    result = subprocess.run(command, capture_output=True, text=True, env=environment, timeout=600)
    assert result.returncode == 0 and " passed, 1 skipped" in result.stdout, result.stdout[-4000:]


@needs_device
@every_backbone
@pytest.mark.parametrize("method", METHODS)
def test_logits_and_answers(tiny, backbone, method):
    scenes = [tiny(backbone, method, device=device).scene(pictures()) for device in (DEVICE, "cpu")]
    for geometry in ("off", "on"):
        agree(*(first_logits(scene, "Why?", geometry=geometry) for scene in scenes))
    found, expected = ([one.token_ids for one in scene.ask(questions(2), max_new_tokens=3)] for scene in scenes)
    assert found == expected
    if method == "guide":
        agree(*(scene.gates() for scene in scenes))


@needs_device
@every_backbone
def test_bfloat16(tiny, backbone):
    exact = first_logits(tiny(backbone).scene(pictures()), "Why?")
    half = first_logits(tiny(backbone, device=DEVICE, dtype="bfloat16").scene(pictures()), "Why?")
    assert torch.cosine_similarity(exact, half.float().cpu(), dim=0) > 0.995


@needs_device
def test_measured_depth(tiny):
    depths = [np.linspace(1, 3, 120 * 160).reshape(120, 160)] * 2
    capture = geovlm.Capture(pictures(), intrinsics=[[100, 0, 80], [0, 100, 60], [0, 0, 1]], depths=depths)
    models = (tiny("smolvlm-tiny", encoder="measured", device=device) for device in (DEVICE, "cpu"))
    agree(*(first_logits(model.scene(capture, points=[(0, 80, 60)]), "How far?") for model in models))


@needs_device
@pytest.mark.parametrize(
    ("backbone", "method", "kind", "dtype", "rounding"),
    [
        ("qwen3-vl-tiny", "guide", "lora", "bfloat16", 0.05),
        ("qwen3-vl-tiny", "guide", "full", "bfloat16", 0.05),
        ("qwen2.5-vl-tiny", "geosense", "full", "float32", 0.005),
    ],
)
def test_training_from_the_cache_and_evaluation(tiny, photos, monkeypatch, backbone, method, kind, dtype, rounding):
    # Like the device, the CPU must round its updated weights to bfloat16, even if it has no such arithmetic.
    monkeypatch.setattr("geovlm.training.learner.is_emulated", lambda placement: False)
    tiny(backbone, method).save(photos / "start")
    rows = [dialogue(f"<image><vggt>\nHow far is {n}?", f"{n} meters", image="a.png") for n in range(3)]
    data = write_rows(photos / "rows.jsonl", rows if method == "geosense" else [dialogue("Far?", "2", image="a.png")])
    settings = {"model": photos / "start", "data": data, "train": kind, "steps": 3, "cache": photos / "cache"}
    losses = []
    for number, device in enumerate(["cpu", DEVICE]):
        out = geovlm.train(out=photos / f"out{number}", device=device, dtype=dtype, **settings)
        losses.append([json.loads(line)["loss"] for line in (out / "metrics.jsonl").read_text().splitlines()])
    assert losses[1] == pytest.approx(losses[0], abs=rounding)

    asked = write_rows(photos / "asked.jsonl", [{"media": "b.png", "question": "Far?", "answer": "2"}])
    geovlm.evaluate(asked, out, out=photos / "scores", device=DEVICE, dtype="float32", max_new_tokens=2)
    expected = geovlm.load(out, device="cpu").scene(photos / "b.png").ask("Far?", max_new_tokens=2)
    assert json.loads((photos / "scores/predictions.jsonl").read_text())["geovlm"]["token_ids"] == expected.token_ids


if stand_in:

    @every_backbone
    def test_no_layer_waits_for_the_device_and_frames_share_their_kernels(tiny, backbone):
        model, counts = tiny(backbone, device=DEVICE, tokens_per_frame=36), []
        assembly, waits = model.assembly, []
        for module in [*assembly.stock.modules(), *assembly.encoder_module.modules()]:
            if type(module).__name__.endswith(("DecoderLayer", "EncoderLayer", "Dinov2Layer", "Block")):
                module.register_forward_pre_hook(lambda *_: waits.append(stand_in.calls["wait"]))
                module.register_forward_hook(lambda *_: waits.append(stand_in.calls["wait"]))
        for frames in (2, 6):
            stand_in.calls.clear()
            model.scene(pictures(frames)).ask(questions(frames), max_new_tokens=1)
            counts.append(sum(count for name, count in stand_in.calls.items() if "mm" in name or "attention" in name))
        assert waits and waits[::2] == waits[1::2]
        assert counts[0] == counts[1] > 0
