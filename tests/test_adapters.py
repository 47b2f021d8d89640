"""Adapters that act only with geometry, the trigger as a first token, and a pair of models behind one name."""

import json

import numpy as np
import pytest
import torch
from safetensors.torch import load_file

import geovlm
from conftest import BACKBONES, dialogue, first_logits, pictures, torchrun, write_rows
from geovlm.inference.sense import Question, answer
from geovlm.media.capture import write_capture
from geovlm.model.turns import opening

ALIGN = {"train": "fusion", "geometry_share": 1, "muon_rate": 0.03, "steps": 6, "device": "cpu"}
FAR, WHICH = "How far is the sofa?", "Which object?"


@pytest.fixture(scope="module", params=BACKBONES)
def stages(request, tiny, tmp_path_factory):
    """The plain backbone, and the folders of a model after alignment and after its trigger has learned."""
    folder, name = tmp_path_factory.mktemp("adapters"), request.param
    tiny(name, "guide-on-demand", adapter_rank=8).save(folder / "start")
    pictures(1)[0].save(folder / "a.png")
    rows = write_rows(folder / "rows.jsonl", [{"media": "a.png", "question": FAR, "answer": "2 meters"}])
    aligned = geovlm.train(model=folder / "start", data=rows, out=folder / "aligned", **ALIGN)
    write_rows(rows, [dialogue(f"<image>\n{FAR}", "<vggt>", image="a.png"), dialogue(WHICH, "sofa", image="a.png")])
    settings = {"train": "trigger", "fusion_rate": 0.1, "steps": 40, "save_every": 40, "device": "cpu"}
    asking = geovlm.train(model=aligned, data=rows, out=folder / "asking", **settings)
    return tiny(name, "none"), aligned, asking


def test_without_geometry_it_is_exactly_the_backbone(stages):
    plain, _, asking = stages
    scene, expected = geovlm.load(asking, device="cpu").scene(pictures(1)), plain.scene(pictures(1))
    assert first_logits(scene, WHICH)[:-1].equal(first_logits(expected, WHICH))
    far, which = scene.ask([FAR, WHICH], max_new_tokens=30)
    assert (far.used_geometry, far.reasoning, which.used_geometry) == (True, "", False)
    assert which.token_ids == expected.ask(WHICH, max_new_tokens=30).token_ids
    assert scene.ask(FAR, geometry="off", max_new_tokens=5).token_ids == expected.ask(FAR, max_new_tokens=5).token_ids


def test_each_stage_changes_only_its_own_weights(stages):
    aligned, asking = (load_file(folder / "geovlm.safetensors") for folder in stages[1:])
    assert [name for name in asking if not asking[name].equal(aligned[name])] == ["tokens.head"]
    model = geovlm.load(stages[2], device="cpu")
    adapted = first_logits(model.scene(pictures(1)), FAR, geometry="on")
    for adapter in model.assembly.network.adapters:
        adapter.up.weight.zero_()
    assert not torch.allclose(first_logits(model.scene(pictures(1)), FAR, geometry="on"), adapted, atol=1e-2)


def test_one_batch_with_and_without_geometry_and_streaming(stages):
    scene, heard = geovlm.load(stages[2], device="cpu").scene(pictures(1)), []
    options = [geovlm.inference.options.AskOptions(geometry=mode, max_new_tokens=4) for mode in ("on", "auto")]
    together = answer([Question(scene.encoded, [opening(1, WHICH)], one, heard.append) for one in options])
    alone = [scene.ask(WHICH, geometry=mode, max_new_tokens=4) for mode in ("on", "auto")]
    assert [one.token_ids for one in together] == [one.token_ids for one in alone]
    assert len(heard) > 2 and None not in heard


def test_tuning_on_plain_rows_keeps_geometry_in_use(stages, tmp_path):
    rows = [{"media": str(stages[1].parent / "a.png"), "question": FAR, "answer": "3 meters"}]
    tuned = geovlm.train(model=stages[2], data=write_rows(tmp_path / "r.jsonl", rows), steps=1, out=tmp_path / "out")
    assert geovlm.load(tuned).scene(pictures(1)).ask(WHICH, max_new_tokens=1).used_geometry


def test_a_trigger_alone_refuses_reasoning(stages, tmp_path):
    rows = write_rows(tmp_path / "r.jsonl", [dialogue("Far?", "Hm. <vggt>", image=str(stages[1].parent / "a.png"))])
    with pytest.raises(geovlm.InputError, match="--no-reasoning"):
        geovlm.train(model=stages[1], data=rows, train="trigger", out=tmp_path / "out")


@pytest.mark.parametrize("strategy", ["ddp", "fsdp"])
def test_muon_resumes_and_shards(tiny, photos, strategy):
    tiny("smolvlm-tiny", adapter_rank=8).save(photos / "start")
    data = write_rows(photos / "rows.jsonl", [{"media": f"{n}.png", "question": FAR, "answer": n} for n in "ab"])
    settings = ALIGN | {"steps": 3, "save_every": 1, "muon_rate": 0.003}
    one = geovlm.train(model=photos / "start", data=data, out=photos / "one", **settings)
    finished = load_file(one / "geovlm.safetensors", backend="pread")
    (one / "geovlm.json").unlink()
    (one / "checkpoints/step-000003").rename(photos / "lost")
    geovlm.train(model=photos / "start", data=data, out=one, **settings)
    torch.testing.assert_close(load_file(one / "geovlm.safetensors"), finished, atol=0, rtol=0)

    flags = [f"--set={key}={value}" for key, value in (settings | {"strategy": strategy}).items() if key != "device"]
    torchrun("train", "--model", photos / "start", "--data", data, "--out", photos / "two", *flags)
    losses = [[json.loads(line)["loss"] for line in (out / "metrics.jsonl").open()] for out in (one, photos / "two")]
    assert losses[1] == pytest.approx(losses[0], rel=2e-3)


def test_a_pair_gives_each_scene_to_the_model_that_fits(tiny, photos):
    tiny("smolvlm-tiny").save(photos / "pair")
    tiny("smolvlm-tiny", encoder="measured").save(photos / "pair/for-captures")
    geovlm.load(photos / "pair").save(photos / "copy")
    capture = geovlm.Capture(pictures(), intrinsics=[[150, 0, 80], [0, 150, 60], [0, 0, 1]], depths=np.ones((2, 6, 8)))
    write_capture(photos / "scan", geovlm.read_frames(capture))

    pair, expected = geovlm.load(photos / "copy", device="cpu"), []
    for media, encoder in [("a.png", None), ("scan", "measured")]:
        alone = tiny("smolvlm-tiny", encoder=encoder).scene(photos / media)
        assert first_logits(pair.scene(photos / media), FAR).equal(first_logits(alone, FAR))
        expected.append(alone.ask(FAR, max_new_tokens=4).token_ids)
    assert pair.assembly.stock is pair.assembly.for_captures.stock

    rows = [{"media": media, "question": FAR, "answer": "1"} for media in ("a.png", "scan")]
    data = write_rows(photos / "rows.jsonl", rows)
    for out in (photos / "run", photos / "cached"):
        geovlm.evaluate(data, photos / "copy", out=out, max_new_tokens=4, cache=photos / "cache", device="cpu")
        assert [json.loads(line)["geovlm"]["token_ids"] for line in (out / "predictions.jsonl").open()] == expected
        assert len(list((photos / "cache").glob("*.features-v1"))) == 4
    for number, (some, measured) in enumerate([(rows, False), (rows[1:], True)]):
        tuned = geovlm.train(model=photos / "copy", data=write_rows(data, some), steps=1, out=photos / str(number))
        assert (geovlm.load(tuned).config.encoder.name == "measured") == measured
