"""VGGT against its authors' outputs, and DINOv2 against transformers."""

import pathlib

import pytest
import torch
import transformers
from safetensors.torch import load_file, save_file

import geovlm
from conftest import full_size_weights
from geovlm.encoders import open_encoder
from geovlm.encoders.base import imagenet_normalized
from geovlm.encoders.vggt import VggtEncoder
from geovlm.runtime.devices import Placement
from geovlm.runtime.hub import Source

EXACT = Placement(torch.device("cpu"), torch.float32)
IMAGES = torch.rand(3, 3, 28, 42, generator=torch.Generator().manual_seed(0))


def loaded(path, last_layer=7):
    return open_encoder(Source.find(path)).load(EXACT, last_layer)


def check_against(module, expected):
    images = expected["images"][0]
    layers = [int(name.removeprefix("layer_")) for name in expected if name.startswith("layer_")]
    found = {f"layer_{layer}": tokens[None] for layer, tokens in module.tokens(images, layers).items()}
    found["dino_patch_tokens"] = module.patch_embed(imagenet_normalized(images))
    assert len(found) >= 10
    torch.testing.assert_close(found, {name: expected[name] for name in found}, atol=1e-4, rtol=0)


def test_tiny_vggt_matches_the_reference(shared):
    folder = shared / "golden/vggt/tiny"
    check_against(loaded(folder, 23), load_file(folder / "expected.safetensors"))


def test_full_vggt_matches_the_reference(shared):
    folder = shared / "golden/vggt/full"
    check_against(VggtEncoder(full_size_weights(folder)).load(EXACT, 23), load_file(folder / "expected.safetensors"))


def test_only_the_first_frame_is_special(base):
    encoder = loaded(base("vggt-tiny"))
    features = encoder(IMAGES, [7])[7]
    assert features.shape == (3, 2, 3, 32)
    torch.testing.assert_close(encoder(IMAGES[[0, 2, 1]], [7])[7], features[[0, 2, 1]])
    assert not torch.allclose(encoder(IMAGES[[1, 0, 2]], [7])[7], features[[1, 0, 2]], atol=1e-2)


@pytest.mark.parametrize("name", ["vggt-tiny", "dinov2-tiny"])
def test_an_encoder_stops_after_its_last_tap(base, name):
    short, whole = loaded(base(name), 4), loaded(base(name))
    torch.testing.assert_close(short(IMAGES, {2, 4}), {layer: whole(IMAGES, range(8))[layer] for layer in (2, 4)})
    assert len(list(short.parameters())) < len(list(whole.parameters()))


def test_dinov2_gives_the_stock_hidden_states(base):
    stock = transformers.Dinov2Model.from_pretrained(base("dinov2-tiny"))
    mean, std = (torch.tensor(values)[:, None, None] for values in ([0.485, 0.456, 0.406], [0.229, 0.224, 0.225]))
    expected = stock((IMAGES - mean) / std, output_hidden_states=True).hidden_states[4][:, 1:]
    torch.testing.assert_close(loaded(base("dinov2-tiny"))(IMAGES, [3])[3].flatten(1, 2), expected)


def test_a_pt_file_loads_and_its_heads_are_skipped(base, tmp_path):
    tensors = load_file(base("vggt-tiny") / "model.safetensors") | {"track_head.weight": torch.ones(3)}
    torch.save(tensors, tmp_path / "model.pt")
    torch.testing.assert_close(loaded(tmp_path)(IMAGES, [7]), loaded(base("vggt-tiny"))(IMAGES, [7]))


def test_a_pt_file_cannot_run_code(tmp_path):
    class Payload:
        def __reduce__(self):
            return pathlib.Path.touch, (tmp_path / "ran",)

    torch.save({"aggregator.camera_token": Payload()}, tmp_path / "model.pt")
    with pytest.raises(geovlm.InputError, match="code is never run"):
        loaded(tmp_path)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("name", ["vggt-tiny", "dinov2-tiny"])
@pytest.mark.parametrize("fault", ["missing", "unexpected"])
def test_faulty_weights_are_refused_without_loading(base, tmp_path, name, fault):
    tensors = load_file(base(name) / "model.safetensors")
    last = max(tensors)
    tensors |= {last + "_more": tensors[last].clone()} if fault == "unexpected" else {}
    save_file(
        {key: tensor for key, tensor in tensors.items() if (key, fault) != (last, "missing")},
        tmp_path / "model.safetensors",
    )
    for config in base(name).glob("config.json"):
        (tmp_path / "config.json").write_bytes(config.read_bytes())
    with pytest.raises(geovlm.InputError, match=f"{fault} tensors"):
        open_encoder(Source.find(tmp_path))
