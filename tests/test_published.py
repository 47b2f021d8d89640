"""The released checkpoints, against the outputs of their authors' code on random weights."""

import hashlib
import json
import shutil
from functools import cache

import pytest
import torch
from safetensors.torch import load_file, save_file

import geovlm
import random_models
from conftest import first_logits, pictures
from geovlm.inference import sense
from geovlm.inference.decoding import Reply
from reference import Reference
from workload import questions

CASES = ["three_4x3", "two_16x9", "one_portrait"]
SCHEMES = {"A": "grid", "B": "text", "C": "flat"}


@cache
def load(folder, positions=None):
    return geovlm.load(folder / "checkpoint", device="cpu", dtype="float32", positions=positions)


def golden(folder, name):
    case = next(case for case in json.loads((folder / "cases.json").read_text()) if case["name"] == name)
    return case, load_file(folder / case["tensors"]), [folder / path for path in case["media"]]


def traced(scene, question, **options):
    """An answer, with the ids, positions and logits of every token that the network read and kept."""
    calls = []

    def note(module, arguments, logits):
        ids, positions = arguments[0].ids, arguments[0].positions
        if calls and len(calls[-1][2]) > 1:  # Wrong guesses are those whose positions are read again.
            earlier_ids, earlier_positions, earlier_logits = calls.pop()
            kept = earlier_positions[0] < positions[0, 0]
            calls.append((earlier_ids[kept], earlier_positions[:, kept], earlier_logits[kept]))
        calls.append((ids, positions, logits.clone()))

    with scene.encoded.assembly.network.register_forward_hook(note):
        answer = scene.ask(question, max_new_tokens=8, **options)
    ids, positions, logits = zip(*calls, strict=True)
    return answer, torch.cat(ids), torch.cat(positions, dim=1), torch.cat(logits)


def check_pass(trace, expected, tensors, ids_key, prefix):
    answer, ids, positions, logits = trace
    length = len(tensors[ids_key])
    assert ids[:length].tolist() == tensors[ids_key].tolist()
    assert positions[:, :length].tolist() == tensors[prefix + "position_ids"].tolist()
    assert positions[:, length:].tolist() == tensors[prefix + "decode_position_ids"].tolist()
    assert answer.token_ids == expected["greedy_ids"]
    assert answer.text == expected["greedy_text"].strip()
    close(logits[0, tensors[prefix + "top_ids"].long()], tensors[prefix + "top_logits"])
    close(logits[range(8), answer.token_ids], tensors[prefix + "step_logits_of_greedy_ids"])
    assert logits[0].logsumexp(0).item() == pytest.approx(expected["logsumexp"], abs=2e-4)


def close(found, expected):
    torch.testing.assert_close(found, expected, atol=2e-4, rtol=0)


@pytest.mark.parametrize("name", CASES)
def test_vgllm(shared, name):
    folder = shared / "golden/vgllm"
    case, tensors, media = golden(folder, name)
    model = load(folder)
    scene = model.scene(media, crop=True)
    check_pass(traced(scene, case["question"]), case, tensors, "input_ids", "")

    encoded = scene.encoded
    pixels = encoded.views.at(14).contiguous().numpy()
    assert hashlib.sha256(pixels).hexdigest() == case["vggt_input"]["sha256_uint8"]
    close(model.assembly.network.fusion.anchor(encoded.geometry[22])[::4], tensors["geometry_embeds_every_4th"])
    without = scene.ask(case["question"], geometry="off", max_new_tokens=8)
    assert without.token_ids == case["geometry_zeroed"]["greedy_ids"]


@pytest.mark.parametrize("scheme", SCHEMES)
@pytest.mark.parametrize("name", CASES)
def test_geosense(shared, name, scheme, monkeypatch):
    folder = shared / "golden/geosense"
    case, tensors, media = golden(folder, name)
    model = load(folder, SCHEMES[scheme])
    scene = model.scene(media, crop=True)
    first = traced(scene, case["question"], reasoning_tokens=0)
    check_pass(first, case["pass1"][scheme], tensors, "pass1.input_ids", f"pass1.{scheme}.")
    assert not first[0].used_geometry

    # Random weights never ask for geometry, so the first pass's reply is replaced, as it was for the reference.
    forced = model.assembly.prompter.template.encode(case["forced_pass1_reply"])
    generate = sense.generate

    def force(assembly, requests):
        if requests and requests[0].trigger_steps:
            return [Reply(forced, True, [0.5] * len(forced))]
        return generate(assembly, requests)

    monkeypatch.setattr(sense, "generate", force)
    second = traced(scene, case["question"])
    check_pass(second, case["pass2"][scheme], tensors, "pass2.input_ids", f"pass2.{scheme}.")
    assert second[0].used_geometry
    assert second[0].reasoning == case["forced_pass1_reply"].removesuffix("<vggt>").strip()
    pieces = len(model.assembly.prompter.template.encode(" <vggt>"))
    assert second[0].trigger_probability == 0.5**pieces


def test_geosense_defaults_to_the_positions_that_it_was_trained_with(shared, cli):
    folder = shared / "golden/geosense"
    case, _, media = golden(folder, "two_16x9")
    command = ["ask", *media, "-q", case["question"], "-m", folder / "checkpoint", "--json", "--max-new-tokens", 8]
    for extra, scheme in [([], "B"), (["--positions", "flat"], "C")]:
        [row] = cli(*command, "--reasoning-tokens", 12, "--dtype", "float32", *extra).rows
        assert (row["token_ids"], row["positions"]) == (case["pass1"][scheme]["greedy_ids"], SCHEMES[scheme])
        assert row["reasoning_ran_out"]


@pytest.fixture
def published(tmp_path):
    """Writes a tiny checkpoint in the released layout, with changes to its config and tensors."""

    def write(name="model", config=(), rename=lambda name: name, geosense=False):
        folder = random_models.write_published(tmp_path / name, "qwen2.5-vl-tiny", "vggt-tiny", geosense)
        (folder / "config.json").write_text(json.dumps(json.loads((folder / "config.json").read_text()) | dict(config)))
        tensors = load_file(folder / "model.safetensors")
        renamed = {rename(name): tensor for name, tensor in tensors.items() if rename(name)}
        save_file(renamed, folder / "model.safetensors", {"format": "pt"})
        return folder

    return write


def logits(folder, images, **options):
    return first_logits(geovlm.load(folder, device="cpu").scene(images), "Why?", **options)


def test_a_batch_equals_stock_generate(published):
    model, asked = geovlm.load(published(), device="cpu"), questions(3)
    answers = model.scene(pictures()).ask(asked, max_new_tokens=6)
    assert [answer.token_ids for answer in answers] == [Reference(model).ask(pictures(), one, None, 6) for one in asked]


def test_first_release_names(published):
    flags = {"use_geometry_encoder": None, "use_vggt_feature": True}
    first = published("v1", flags, lambda name: name.replace("geometry_encoder.", "").replace("geometry_", ""))
    assert logits(first, pictures(1)).equal(logits(published(), pictures(1)))


def test_last_frame_as_reference(published):
    images = pictures(2, (200, 60))
    first, last = (
        geovlm.load(published(name, {"reference_frame": name})).scene(order).encoded.geometry[6]
        for name, order in [("first", images[::-1]), ("last", images)]
    )
    assert last.unflatten(0, (2, -1)).equal(first.unflatten(0, (2, -1)).flip(0))


@pytest.mark.parametrize(
    ("key", "value"),
    [("feature_fusion_method", "gated"), ("geometry_encoder_type", "pi3"), ("geometry_merger_type", "avg")],
)
def test_other_variants_are_refused_by_name(published, key, value):
    with pytest.raises(geovlm.InputError, match=f"{key} '{value}' is not implemented"):
        geovlm.load(published(config={key: value}))


@pytest.mark.parametrize("geosense", [False, True])
@pytest.mark.parametrize("lost", ["geometry_merger.mlp.2.bias", "global_blocks.3.ls1.gamma", "layers.1.mlp.up_proj"])
def test_a_missing_tensor_is_an_error(published, geosense, lost):
    with pytest.raises(geovlm.InputError, match="missing tensors"):
        geovlm.load(published(rename=lambda name: None if lost in name else name, geosense=geosense))


@pytest.mark.parametrize("geosense", [False, True])
def test_a_saved_copy_is_the_same_model(published, tmp_path, geosense):
    folder = published(geosense=geosense)
    geovlm.load(folder).save(tmp_path / "copy")
    assert logits(tmp_path / "copy", pictures(1), geometry="on").equal(logits(folder, pictures(1), geometry="on"))
    shutil.rmtree(folder)
    with pytest.raises(geovlm.InputError, match="no longer there"):
        geovlm.load(tmp_path / "copy")


def test_a_second_trigger_does_not_loop(published, monkeypatch):
    model, passes = geovlm.load(published(geosense=True)), []
    asking = model.assembly.prompter.template.encode("I need depth. <vggt> 3")

    def always_ask(assembly, requests):
        passes.append(len(requests))
        return [Reply(asking, True, [1.0] * len(asking)) for _ in requests]

    monkeypatch.setattr(sense, "generate", always_ask)
    answer = model.scene(pictures(1)).ask("How far?")
    assert (passes, answer.text, answer.reasoning) == ([1, 1], "3", "I need depth.")
