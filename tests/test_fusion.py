"""GUIDE's and GeoSense's equations, and the alignment of the two streams."""

import numpy as np
import pytest
import torch
import transformers
from PIL import Image
from scipy.special import erf, expit

import geovlm
import random_models
from conftest import BACKBONES, first_logits, pictures
from geovlm.fusion.guide import sample_layers
from geovlm.model.packing import Packer, Run
from geovlm.model.turns import opening
from reference import Reference

GATINGS = [(False, False), (True, False), (True, True)]
TABLE_5 = [(0, False, False), *[(layers, *gating) for layers in (3, 6, 9, 24) for gating in GATINGS]]


def gelu(values):
    return values * (1 + erf(values / np.sqrt(2))) / 2


def unit_rms(values):
    return values / np.sqrt((values**2).mean(-1, keepdims=True) + 1e-6)


class Equations:
    """The paper's formulas in float64, from the stored tensors alone."""

    def __init__(self, model, images):
        assembly = model.assembly
        self.weights = {name: tensor.double().numpy() for name, tensor in assembly.stored.items()}
        self.merge, self.scale = assembly.backbone.merge, assembly.backbone.token_scale
        pixels = assembly.canvas(images).draw(images, 14) / 255
        self.features = assembly.encoder_module(pixels, model.config.fusion.encoder_layers)

    def mlp(self, name, values):
        w = {key.removeprefix(f"fusion.{name}."): value for key, value in self.weights.items()}
        return gelu(values @ w["up.weight"].T + w["up.bias"]) @ w["down.weight"].T + w["down.bias"]

    def project(self, name, layer):
        normed = unit_rms(self.features[layer].double().numpy()) * self.weights[f"fusion.{name}.norm.weight"]
        blocks = [
            frame[row : row + self.merge, column : column + self.merge].ravel()
            for frame in normed
            for row in range(0, frame.shape[0], self.merge)
            for column in range(0, frame.shape[1], self.merge)
        ]
        return self.scale * self.mlp(name, np.stack(blocks))


@pytest.mark.parametrize("backbone", BACKBONES)
@pytest.mark.parametrize(
    "options",
    [{}, {"layer_gate": False}, {"layer_gate": False, "token_gate": False}, {"per_channel_gate": True}],
    ids=str,
)
def test_guide_equations(tiny, backbone, options):
    model, images = tiny(backbone, **options), pictures()
    fusion, equations, reference = model.config.fusion, Equations(model, images), Reference(model)
    inputs = reference.inputs(images, ["Why?"])
    visual = inputs["input_ids"][0] == model.assembly.backbone.image_token
    found = first_logits(model.scene(images), "Why?")

    def anchor(module, arguments, keywords):
        keywords["inputs_embeds"][0, visual] += torch.tensor(equations.project("anchor", fusion.anchor)).float()

    def inject(layer):
        def hook(module, arguments, hidden):
            update = equations.project(f"projectors.{layer}", fusion.taps[layer])
            if fusion.token_gate:
                update *= expit(equations.mlp(f"token_gates.{layer}", unit_rms(hidden[0, visual].double().numpy())))
            if fusion.layer_gate:
                update *= np.tanh(equations.weights["fusion.alphas"][layer])
            hidden[0, visual] += torch.tensor(update).float()

        return hook

    decoder = model.assembly.network.decoder
    decoder.register_forward_pre_hook(anchor, with_kwargs=True)
    for layer in range(6):
        decoder.layers[layer].register_forward_hook(inject(layer))
    torch.testing.assert_close(found, reference.stock(**inputs).logits[0, -1], atol=5e-5, rtol=0)


@pytest.mark.parametrize("backbone", BACKBONES)
def test_the_channel_is_a_segment_between_untouched_frames_and_the_question(tiny, base, backbone):
    model, images = tiny(backbone, "geosense"), pictures()
    stock = transformers.AutoModelForImageTextToText.from_pretrained(base(backbone), dtype=torch.float32)
    decoder, seen = model.assembly.backbone.parts(stock).decoder, {}
    inputs = Reference(model).inputs(images, ["Why?"])
    with decoder.register_forward_pre_hook(lambda _, __, keywords: seen.update(keywords), with_kwargs=True):
        stock(**inputs)

    cut = int((inputs["input_ids"][0] == model.assembly.backbone.image_token).nonzero().max()) + 2
    _, start, end = model.assembly.stored["tokens.embeddings"]
    geometry = torch.tensor(Equations(model, images).project("projector", 6)).float()
    segment = torch.cat([start[None], geometry, end[None]])[None]
    plain = seen["inputs_embeds"]
    changed = {"inputs_embeds": torch.cat([plain[:, :cut], segment, plain[:, cut:]], dim=1)}
    if model.assembly.backbone.grid_positions:
        # Each frame's geometry is a 3 x 4 grid of its own, which takes four positions.
        old = seen["position_ids"][-3:, 0]
        at = int(old[0, cut])
        grids = [[at + 1 + 4 * frame + step for step in (0, row, column)] for frame, row, column in np.ndindex(2, 3, 4)]
        new = torch.tensor([[at] * 3, *grids, [at + 9] * 3]).T
        changed["position_ids"] = torch.cat([old[:, :cut], new, old[:, cut:] + 10], dim=1)[:, None]
    if seen.get("visual_pos_masks") is not None:
        changed["visual_pos_masks"] = torch.nn.functional.pad(seen["visual_pos_masks"], (0, segment.shape[1]))
        changed["deepstack_visual_embeds"] = seen["deepstack_visual_embeds"]
    expected = stock.lm_head(decoder(**changed).last_hidden_state[0, -1])
    found = first_logits(model.scene(images), "Why?", geometry="on")
    torch.testing.assert_close(found[:-1], expected, atol=5e-5, rtol=0)


def test_taps_are_the_papers():
    assert sample_layers(24, 6) == (8, 11, 14, 17, 20, 23)
    assert sample_layers(24, 3) == (11, 17, 23)
    assert sample_layers(24, 9) == tuple(range(7, 24, 2))
    assert sample_layers(24, 24) == tuple(range(24))


@pytest.fixture(scope="module")
def deep_backbone(tmp_path_factory):
    return random_models.write_backbone(tmp_path_factory.mktemp("deep"), "qwen3-vl-tiny", num_hidden_layers=25)


@pytest.mark.parametrize(("layers", "token_gate", "layer_gate"), TABLE_5)
def test_a_fresh_model_equals_its_backbone_yet_gets_gradients(deep_backbone, base, layers, token_gate, layer_gate):
    options = {"layers": layers, "token_gate": token_gate, "layer_gate": layer_gate, "tokens_per_frame": 12}
    model = geovlm.build(deep_backbone, base("vggt-tiny"), device="cpu", **options)
    scene = model.scene(pictures())
    assert first_logits(scene, "Why?", geometry="on").equal(first_logits(scene, "Why?", geometry="off"))

    encoded, network = model.scene(pictures()).encoded, model.assembly.network
    prompt = model.assembly.prompter.encode([opening(2, "Why?")], encoded.grid, geometry=True)
    packer = Packer(model.assembly.placement)
    packer.add_branches([Run.of(0, prompt)], packer.add_prefix(prompt, encoded))
    optimizer = torch.optim.SGD(network.fusion.requires_grad_().parameters(), lr=0.1)
    for _ in range(2):  # The first step opens the way to every other weight.
        network(packer.finish(), torch.tensor([-1])).log_softmax(1)[0, 5].neg().backward()
        optimizer.step()
    assert [name for name, weight in network.fusion.named_parameters() if not weight.grad.any()] == []


@pytest.mark.parametrize("backbone", BACKBONES)
@pytest.mark.parametrize("size", [(640, 480), (540, 960)])
def test_a_mark_changes_the_same_token_in_both_streams(tiny, backbone, size):
    model = tiny(backbone)
    blank = model.scene(Image.new("RGB", size, "grey")).encoded
    (rows, columns), (width, height) = blank.grid, size
    for row, column in [(0, 0), (0, columns - 1), (1, 1), (rows - 1, 0), (rows - 1, columns - 1)]:
        image = Image.new("RGB", size, "grey")
        left, top = column * width // columns, row * height // rows
        image.paste("red", (left + 8, top + 8, left + width // columns - 8, top + height // rows - 8))
        marked = model.scene(image).encoded
        for change in (marked.sight.patches - blank.sight.patches, marked.geometry[7] - blank.geometry[7]):
            assert change.flatten(1).norm(dim=1).argmax() == row * columns + column


@pytest.mark.parametrize("layout", ["geovlm", "vgllm", "geosense"])
@pytest.mark.parametrize("sizes", [[(1080, 1920)], [(1080, 1920), (640, 480), (900, 300)]], ids=["portrait", "mixed"])
def test_no_corner_is_cropped_away(tiny, layout, sizes):
    assembly = tiny("qwen2.5-vl-tiny", tokens_per_frame=252).assembly
    assembly.config = assembly.config.replace(layout=layout)
    colours, images = [(255, 0, 0), (0, 255, 0), (0, 0, 255), (255, 255, 0)], []
    for width, height in sizes:
        images.append(Image.new("RGB", (width, height)))
        for colour, (x, y) in zip(colours, np.ndindex(2, 2), strict=True):
            images[-1].paste(Image.new("RGB", (24, 24), colour), (x * (width - 24), y * (height - 24)))
    for frame in assembly.canvas(images).draw(images, 14).flatten(2).mT:
        assert all((frame == torch.tensor(colour)).all(1).any() for colour in colours)


def test_default_sizes(base):
    assembly = geovlm.build(base("qwen3-vl-tiny"), base("vggt-tiny")).assembly
    landscape, portrait = (assembly.canvas([Image.new("RGB", size)]) for size in [(640, 480), (480, 640)])
    assert (landscape.grid, portrait.grid) == ((12, 16), (16, 12))
    assert [landscape.draw(pictures(1), patch).shape[2:] for patch in (16, 14)] == [(384, 512), (336, 448)]
