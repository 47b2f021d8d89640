"""One suite over every backbone and method: what `Scene.ask` returns."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
import transformers

import geovlm
from conftest import BACKBONES, METHODS, first_logits, pictures
from geovlm.inference import batching, decoding
from reference import Reference
from workload import questions

QUESTIONS = ["Why?", *questions(4)]
every_backbone = pytest.mark.parametrize("backbone", BACKBONES)
every_method = pytest.mark.parametrize("method", METHODS)


def ids(answers):
    return [answer.token_ids for answer in answers]


def count_calls(module):
    calls = []
    module.register_forward_hook(lambda *_: calls.append(1))
    return calls


@every_backbone
@pytest.mark.parametrize("method", [*METHODS, "none"])
def test_without_geometry_logits_are_the_stock_models(tiny, base, backbone, method):
    model, images = tiny(backbone, method), pictures(3)
    stock = transformers.AutoModelForImageTextToText.from_pretrained(base(backbone), dtype=torch.float32)
    with torch.no_grad():
        expected = stock(**Reference(model).inputs(images, [QUESTIONS[1]])).logits[0, -1]
    logits = first_logits(model.scene(images), QUESTIONS[1], geometry="off")
    torch.testing.assert_close(logits[: len(expected)], expected, atol=2e-5, rtol=0)


@every_backbone
@pytest.mark.parametrize("method", ["guide", "vgllm", "guide-on-demand"])
def test_a_batch_equals_stock_generate_on_each_question(tiny, backbone, method):
    model, images = tiny(backbone, method), pictures(3, (90, 160))
    reference = Reference(model)
    answers = model.scene(images).ask(QUESTIONS, geometry="on", max_new_tokens=12)
    assert ids(answers) == [reference.ask(images, question, max_new_tokens=12) for question in QUESTIONS]
    assert ids(answers) != ids(model.scene(images).ask(QUESTIONS, geometry="off", max_new_tokens=12))


@every_backbone
@every_method
def test_alternating_scenes_equal_cold_runs(tiny, backbone, method):
    model = tiny(backbone, method)
    media = [pictures(3), pictures(2, (70, 150), seed=1)]
    scenes = [model.scene(images) for images in media]
    for which, geometry in [(0, "off"), (1, "on"), (0, "on"), (1, "off"), (0, "on")]:
        options = {"geometry": geometry, "max_new_tokens": 6}
        cold = [model.scene(media[which]).ask(question, **options) for question in QUESTIONS[:3]]
        assert ids(scenes[which].ask(QUESTIONS[:3], **options)) == ids(cold)
        warm = first_logits(scenes[which], "Why?", geometry=geometry)
        torch.testing.assert_close(warm, first_logits(model.scene(media[which]), "Why?", geometry=geometry))
    moved = first_logits(scenes[0], "Why?", geometry="on") - first_logits(scenes[0], "Why?", geometry="off")
    assert moved[:-1].abs().max() > 0.05


@every_method
def test_a_scene_is_encoded_once(tiny, method):
    model = tiny(method=method)
    assembly = model.assembly
    tower, encoder = count_calls(assembly.stock.model.visual), count_calls(assembly.encoder_module)
    prefixes = count_calls(assembly.network.connector)
    scene = model.scene(pictures(1))
    for question in QUESTIONS:
        scene.ask(question, geometry="on", max_new_tokens=2)
    # The stock tower calls the connector too.
    assert (len(tower), len(encoder), len(prefixes)) == (1, 1, 2)


@every_backbone
def test_a_conversation_remembers_its_turns(tiny, backbone):
    model, images = tiny(backbone), pictures()
    conversation = model.scene(images).chat()
    first = conversation.ask("How many chairs?", max_new_tokens=3)
    seen = []
    model.assembly.network.register_forward_hook(lambda module, arguments, logits: seen.append(logits))
    conversation.ask("And tables?", max_new_tokens=1)
    with torch.no_grad():
        expected, _ = Reference(model).logits(images, ["How many chairs?", first.text, "And tables?"])
    torch.testing.assert_close(seen[0][0], expected[-1], atol=2e-5, rtol=0)


@every_backbone
@every_method
def test_special_tokens_that_a_user_types_stay_text(tiny, backbone, method):
    assembly = tiny(backbone, method).assembly
    special = assembly.backbone.tokenizer.get_added_vocab()
    typed = f"a < b {''.join(special)} <vggt> \ue000\ue001 {{{{ 1 + 1 }}}}"
    scene = geovlm.Model(assembly).scene(pictures(1))
    read = []
    assembly.network.register_forward_pre_hook(lambda module, arguments: read.append(arguments[0].ids.tolist()))
    for question in ("plain", typed):
        scene.ask(question, max_new_tokens=1)
    plain, quoted = read[-2:]
    assert typed in assembly.prompter.template.decode(quoted)
    assert [token for token in quoted if token in special.values()] == [t for t in plain if t in special.values()]


def test_long_questions_are_read_in_steps(tiny, monkeypatch):
    model = tiny()
    expected = ids(model.scene(pictures()).ask(QUESTIONS, max_new_tokens=4))
    monkeypatch.setattr(decoding, "_STEP_TOKENS", 7)
    assert ids(model.scene(pictures()).ask(QUESTIONS, max_new_tokens=4)) == expected


def test_a_batch_that_runs_out_of_memory_is_halved(tiny):
    model, asked = tiny(), questions(8)
    expected = ids(model.scene(pictures()).ask(asked, max_new_tokens=4))
    room = 2

    def run_out(module, arguments):
        if len(arguments[0]) > room:
            raise torch.OutOfMemoryError("CUDA out of memory.")

    model.assembly.network.head.register_forward_pre_hook(run_out)
    scene = model.scene(pictures())
    assert ids(scene.ask(asked, max_new_tokens=4)) == expected
    room = 0
    with pytest.raises(torch.OutOfMemoryError):
        scene.ask(asked)
    room = 8
    assert ids(scene.ask(asked, max_new_tokens=4)) == expected


def test_batches_shrink_with_free_memory(tiny, monkeypatch):
    model, rows = tiny(), []
    model.assembly.network.head.register_forward_hook(lambda module, arguments, logits: rows.append(len(logits)))
    model.scene(pictures()).ask(questions(12), max_new_tokens=1)
    assert max(rows) == 12
    rows.clear()
    monkeypatch.setattr(batching, "free_memory", lambda device: 2_000_000)
    assert len(model.scene(pictures()).ask(questions(12), max_new_tokens=1)) == 12
    assert 1 < max(rows) < 6


def test_threads_can_share_a_scene(tiny):
    scene = tiny().scene(pictures())
    expected = ids(scene.ask(QUESTIONS, max_new_tokens=5))
    with ThreadPoolExecutor(4) as pool:
        assert ids(pool.map(lambda question: scene.ask(question, max_new_tokens=5), QUESTIONS)) == expected


@every_backbone
@pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
def test_half_precision_is_close(tiny, backbone, dtype):
    exact, half = (first_logits(tiny(backbone, dtype=one).scene(pictures()), "Why?") for one in ("float32", dtype))
    assert half.dtype == getattr(torch, dtype)
    assert torch.cosine_similarity(exact, half.float(), dim=0) > 0.995


@pytest.mark.parametrize(
    ("question", "options", "cause"),
    [
        ("", {}, "not empty"),
        (None, {}, "must be text"),
        (["fine", 3], {}, "must be text"),
        ("\ud800", {}, "not valid Unicode"),
        ("x" * 200_001, {}, "limit of 200,000"),
        ("7" * 5000, {}, "context of 4,096"),
        ("Why?", {"max_new_tokens": 5000}, "context of 4,096"),
        ("Why?", {"max_new_tokens": 0}, "max_new_tokens"),
        ("Why?", {"geometry": "yes"}, "'auto', 'on' or 'off'"),
    ],
    ids=lambda value: ascii(value)[:20],
)
def test_bad_questions_are_refused_before_weights_load(tiny, question, options, cause):
    model = tiny("smolvlm-tiny")
    with pytest.raises(geovlm.InputError, match=cause):
        model.scene(pictures()).ask(question, **options)
    assert not {"stock", "encoder_module"} & vars(model.assembly).keys()


def test_a_plain_model_cannot_use_geometry(base):
    scene = geovlm.load(base("smolvlm-tiny")).scene(pictures(1))
    assert not scene.ask("Why?", max_new_tokens=1).used_geometry
    assert scene.ask([]) == []
    with pytest.raises(geovlm.InputError, match="no geometry encoder"):
        scene.ask("Why?", geometry="on")


@every_backbone
@pytest.mark.parametrize("step_tokens", [5, 1024])
def test_guesses_change_no_answer_whether_right_or_wrong(tiny, monkeypatch, backbone, step_tokens):
    model, images, asked = tiny(backbone), pictures(1), questions(3)
    expected = [Reference(model).ask(images, question, max_new_tokens=24) for question in asked]
    random = np.random.default_rng(0)

    class Informed:
        """Knows the answers, and spoils a token in four."""

        def __init__(self):
            self.ids = []
            self.note = self.ids.append

        def guess(self, most):
            known = next(one for one in expected if one[: len(self.ids)] == self.ids)[len(self.ids) : -1]
            return [token if random.random() < 0.75 else 7 for token in known[:most]]

    monkeypatch.setattr(decoding, "Guesser", Informed)
    monkeypatch.setattr(decoding, "_STEP_TOKENS", step_tokens)
    scene = model.scene(images)
    assert ids(scene.ask(asked, max_new_tokens=24)) == expected
    assert [scene.ask(question, max_new_tokens=24).token_ids for question in asked] == expected


def test_a_reply_that_repeats_itself_takes_fewer_steps_than_tokens(tiny):
    model, steps = tiny("qwen3-vl-tiny", "none"), []
    cycle = [11, 12, 13, 14, 15]

    def recite(module, arguments, options, logits):
        pack, keep = (*arguments, *options.values())
        steps.append(len(keep))
        following = [cycle[(cycle.index(one) + 1) % 5] if one in cycle else 11 for one in pack.ids[keep].tolist()]
        return logits.index_put((torch.arange(len(keep)), torch.tensor(following, dtype=torch.long)), torch.tensor(1e3))

    model.assembly.network.register_forward_hook(recite, with_kwargs=True)
    assert model.scene(pictures(1)).ask("Recite.", max_new_tokens=100).token_ids == cycle * 20
    assert len(steps) < 25
