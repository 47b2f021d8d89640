"""The faster routes against plain arithmetic."""

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import plain_vggt
from conftest import BACKBONES, first_logits, pictures
from geovlm.backbones import branches
from geovlm.encoders import open_encoder
from geovlm.runtime import attention, devices, frozen, int8
from geovlm.runtime.devices import Placement
from geovlm.runtime.hub import Source
from geovlm.runtime.linear import HAS_ONEDNN, adapt_linears, has_bfloat16_arithmetic
from reference import Reference
from workload import questions

CPU = torch.device("cpu")
STOCK_PACKAGES = {"torch", "transformers"}


def error(found, expected):
    return float((found.detach() - expected.detach()).norm() / expected.detach().norm())


@pytest.fixture(params=["Zen 4", "AVX2", "AMX"])
def any_processor(request, monkeypatch):
    """Takes the routes of each kind, whichever runs the tests."""
    for module in ("attention", "linear"):
        monkeypatch.setattr(
            f"geovlm.runtime.{module}.onednn_outruns_mkl", lambda: HAS_ONEDNN and request.param == "Zen 4"
        )
    monkeypatch.setattr(torch.ops.mkldnn, "_is_mkldnn_bf16_supported", lambda: request.param != "AVX2")


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32])
@pytest.mark.parametrize("learning", [False, True])
@pytest.mark.parametrize(
    "form", ["whole", "causal", "continued", "masked", "few", "few causal", "one causal", "huge scores", "large scores"]
)
def test_attention(any_processor, monkeypatch, form, learning, dtype):
    monkeypatch.setattr(torch, "get_num_threads", lambda: 1)
    monkeypatch.setitem(attention._BLOCK_SCORES, dtype, 2**15)
    torch.manual_seed(0)
    queries, keys = {"continued": 150, "masked": 150, "few": 3, "few causal": 3, "one causal": 1}.get(form, 330), 330
    query, key, value = torch.randn(2, 3, queries, 16), torch.randn(3, keys, 16), torch.randn(3, keys, 16)
    # Keys with a large common part, as Qwen's have, give scores that 16 bits cannot hold.
    key[..., 0] += {"huge scores": 3000, "large scores": 60}.get(form, 0)
    visible = torch.ones(queries, keys, dtype=torch.bool)
    visible = torch.rand(queries, keys) < 0.5 if (masked := form in ("masked", "few")) else visible
    visible = visible.tril(keys - queries) if (causal := "causal" in form or form == "continued") else visible
    mask = torch.zeros(queries, keys).masked_fill(~visible, -torch.inf)

    given = [part.to(dtype, copy=True).requires_grad_(learning) for part in (query, key, value)]
    wide = [part.detach().double().requires_grad_() for part in given]
    found = attention.attend(*given, 0.25, mask.to(dtype) if masked else None, causal)
    rounding = 0.01 if dtype == torch.bfloat16 else 1e-4
    expected = (wide[0] @ wide[1].mT * 0.25 + mask).softmax(dim=-1) @ wide[2]
    assert found.dtype == dtype
    assert error(found, expected) < (4 if form == "large scores" else 1) * rounding
    if learning and "scores" not in form:
        for output in (found, expected):
            (output * value[:, :queries]).sum().backward()
        assert max(error(ours.grad, exact.grad) for ours, exact in zip(given, wide, strict=True)) < 2 * rounding


@pytest.mark.parametrize("rows", [(1,), (2, 37), (0,)])
def test_float32_linear_layers_and_their_gradients(any_processor, rows):
    torch.manual_seed(0)
    layer, input = nn.Linear(300, 400), torch.randn(*rows, 300, requires_grad=True)
    adapt_linears(layer, Placement(CPU, torch.float32))
    found, expected = (
        (output, *torch.autograd.grad(output.square().sum(), [input, layer.weight, layer.bias]))
        for output in (layer(input), F.linear(input, layer.weight, layer.bias))
    )
    torch.testing.assert_close(found, expected, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("chunk", [1, 25, 1000])
def test_vggt_in_chunks_equals_the_plain_one(base, monkeypatch, chunk):
    monkeypatch.setitem(devices._CHUNK_PATCHES, "cpu", chunk)
    encoder = open_encoder(Source.find(base("vggt-tiny"))).load(Placement(CPU, torch.float32), 7)
    images = torch.rand(5, 3, 28, 42, generator=torch.Generator().manual_seed(0))
    torch.testing.assert_close(list(encoder(images, range(8)).values()), plain_vggt.all_layers(encoder, images))


@pytest.mark.parametrize("backbone", BACKBONES)
@pytest.mark.parametrize("cost", [1, 300, 10**9])
def test_branches_give_the_same_answers_in_blocks_of_any_size(tiny, monkeypatch, backbone, cost):
    monkeypatch.setitem(branches._BLOCK_COST, "cpu", cost)
    model, images, asked = tiny(backbone), pictures(1), ["Why?", *questions(3), "Far?", "Near?"]
    reference, answers = Reference(model), model.scene(images).ask(asked, max_new_tokens=5)
    with reference.stock_kernels():
        assert {type(module).__module__.partition(".")[0] for module in reference.stock.modules()} <= STOCK_PACKAGES
    assert [one.token_ids for one in answers] == [reference.ask(images, one, max_new_tokens=5) for one in asked]


@pytest.mark.parametrize("backbone", BACKBONES)
@pytest.mark.parametrize(("dtype", "rounding"), [("bfloat16", 0.02), ("float32", 1e-5)])
def test_weights_that_are_laid_out_give_the_same_logits_and_thaw_unchanged(
    tiny, monkeypatch, backbone, dtype, rounding
):
    if not (has_bfloat16_arithmetic() if dtype == "bfloat16" else HAS_ONEDNN):
        pytest.skip("this CPU lays out no such weights")
    monkeypatch.setattr(frozen, "_FEWEST_WEIGHTS", 2**40)
    plain = tiny(backbone, dtype=dtype)
    expected = first_logits(plain.scene(pictures()), "Far?").float()
    monkeypatch.setattr(frozen, "_FEWEST_WEIGHTS", 1)
    laid_out = tiny(backbone, dtype=dtype)
    assert error(first_logits(laid_out.scene(pictures()), "Far?").float(), expected) < rounding
    assert any(weight.is_mkldnn for weight in laid_out.assembly.stock.parameters())
    frozen.thaw(laid_out.assembly.stock)
    torch.testing.assert_close(laid_out.assembly.stock.state_dict(), plain.assembly.stock.state_dict(), atol=0, rtol=0)


@pytest.mark.skipif(not int8.has_int8_arithmetic(CPU), reason="needs a CPU with VNNI")
@pytest.mark.parametrize("backbone", BACKBONES)
def test_int8_is_close_to_bfloat16(tiny, monkeypatch, backbone):
    monkeypatch.setattr(int8, "_FEWEST_WEIGHTS", 1)
    exact, lossy = (first_logits(tiny(backbone, dtype=one).scene(pictures()), "Far?") for one in ("bfloat16", "int8"))
    assert 0 < error(lossy.float(), exact.float()) < 0.15


def test_int8_takes_the_plain_path_on_other_hardware(tiny, monkeypatch):
    monkeypatch.setattr("geovlm.model.assembly.has_int8_arithmetic", lambda device: False)
    monkeypatch.setattr(int8, "_FEWEST_WEIGHTS", 1)
    exact, asked = (first_logits(tiny(dtype=one).scene(pictures()), "Far?") for one in ("bfloat16", "int8"))
    assert exact.equal(asked)
