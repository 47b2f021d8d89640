"""`build`, `save` and `load`."""

import json
import shutil

import pytest
import torch
from safetensors.torch import load_file, save_file

import geovlm
from conftest import BACKBONES, METHODS, first_logits, pictures


def logits(model):
    return first_logits(model.scene(pictures()), "Why?", geometry="auto" if model.config.fusion is None else "on")


@pytest.mark.parametrize("backbone", BACKBONES)
@pytest.mark.parametrize("method", [*METHODS, "none"])
def test_a_saved_model_gives_the_same_logits(tiny, tmp_path, backbone, method):
    model = tiny(backbone, method)
    model.save(tmp_path / "model")
    assert logits(geovlm.load(tmp_path / "model", device="cpu")).equal(logits(model))
    assert all(name.startswith(("fusion.", "tokens.")) for name in load_file(tmp_path / "model/geovlm.safetensors"))


def test_saving_keeps_edits_and_precision(tiny, tmp_path):
    model = tiny(dtype="bfloat16")
    model.assembly.network.fusion.alphas.fill_(0.123456)
    model.save(tmp_path / "model")
    expected = dict(model.assembly.stored) | {"fusion.alphas": torch.full((6,), 0.123456)}
    torch.testing.assert_close(load_file(tmp_path / "model/geovlm.safetensors"), expected, atol=0, rtol=0)


def test_building_is_seeded_and_records_its_bases(cli, base, tmp_path):
    encoder = shutil.copytree(base("vggt-tiny"), tmp_path / "vggt")
    (encoder / "README.md").write_text("---\nlicense: cc-by-nc-4.0\n---\n")
    command = ["build", "--backbone", base("qwen3-vl-tiny"), "--encoder", encoder, "--layers", 3, "--no-token-gate"]
    for name in "ab":
        assert cli(*command, "--out", tmp_path / name).status == 0
    assert (tmp_path / "a/geovlm.safetensors").read_bytes() == (tmp_path / "b/geovlm.safetensors").read_bytes()
    config = json.loads((tmp_path / "a/geovlm.json").read_text())
    assert (config["format_version"], config["encoder"]["license"]) == (1, "cc-by-nc-4.0")
    assert (config["fusion"]["taps"], config["fusion"]["token_gate"]) == ([3, 5, 7], False)
    assert cli(*command, "--out", tmp_path / "a").refused("already exists")


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"method": "giude"}, "did you mean 'guide'"),
        ({"layers": 9}, "the backbone has 8"),
        ({"taps": [8]}, "layers 0 to 7"),
        ({"token_gates": False}, "did you mean 'token_gate'"),
        ({"device": "tpu"}, "unknown device"),
        ({"device": "cuda:99"}, "not available"),
        ({"dtype": "int4"}, "unknown dtype"),
    ],
    ids=str,
)
def test_bad_options(tiny, options, cause):
    with pytest.raises(geovlm.InputError, match=cause):
        tiny(**options)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda tensors: tensors.pop("fusion.alphas"), "missing tensors: fusion.alphas"),
        (lambda tensors: tensors.update(more=torch.ones(1)), "unexpected tensors: more"),
        (lambda tensors: tensors.update({"fusion.alphas": torch.ones(2)}), "wrongly shaped tensors: fusion.alphas"),
    ],
)
def test_faulty_tensors(tiny, tmp_path, change, cause):
    tiny().save(tmp_path)
    tensors = {name: tensor.clone() for name, tensor in load_file(tmp_path / "geovlm.safetensors").items()}
    change(tensors)
    save_file(tensors, tmp_path / "geovlm.safetensors")
    with pytest.raises(geovlm.InputError, match=cause):
        geovlm.load(tmp_path)


@pytest.mark.parametrize(
    ("file", "content", "cause"),
    [
        ("geovlm.json", '{"format_version": 2}', "upgrade geovlm"),
        ("geovlm.json", "{", "geovlm.json"),
        ("geovlm.json", "[]", "geovlm.json"),
        ("geovlm.safetensors", "", "unreadable weights"),
    ],
)
def test_faulty_files(tiny, tmp_path, file, content, cause):
    tiny().save(tmp_path)
    (tmp_path / file).write_text(content)
    with pytest.raises(geovlm.InputError, match=cause):
        geovlm.load(tmp_path)


@pytest.mark.parametrize("method", ["geosense", "guide-on-demand"])
def test_an_encoder_on_demand_is_checked_but_not_loaded(base, tmp_path, method):
    encoder = shutil.copytree(base("vggt-tiny"), tmp_path / "vggt")
    geovlm.build(base("smolvlm-tiny"), encoder, method).save(tmp_path / "model")
    model = geovlm.load(tmp_path / "model")
    assert not model.scene(pictures(1)).ask("Why?", max_new_tokens=3).used_geometry
    assert "encoder_module" not in vars(model.assembly)
    (encoder / "model.safetensors").unlink()
    with pytest.raises(geovlm.InputError, match="no weights found"):
        geovlm.load(tmp_path / "model")
