"""The decision to use geometry, in tiny models that were trained to make it, and the curation of its data."""

import json

import pytest
import torch

import geovlm
from conftest import dialogue, first_logits, pictures, torchrun, write_rows
from geovlm.data.dataset import Dataset
from geovlm.inference.answer import Answer
from geovlm.training import curation
from geovlm.training.reasoning import usable

REASONING = "I can not judge this from these frames, so I must measure the room"
LEARN = {"train": "full", "rate": 5e-3, "fusion_rate": 5e-3, "steps": 70, "save_every": 100, "device": "cpu"}


@pytest.fixture(
    scope="module",
    params=[("qwen3-vl-tiny", "geosense"), ("qwen2.5-vl-tiny", "geosense"), ("smolvlm-tiny", "guide-on-demand")],
    ids="-".join,
)
def trained(request, tiny, tmp_path_factory):
    folder = tmp_path_factory.mktemp("on-demand")
    tiny(*request.param).save(folder / "start")
    pictures(1)[0].save(folder / "a.png")
    rows = [
        dialogue("<image>\nHow far?", f"{REASONING} <vggt>", "<image><vggt>\nHow far?", "2 meters", image="a.png"),
        dialogue("<image>\nWhich object?", "the sofa and the table", image="a.png"),
    ]
    return geovlm.train(
        model=folder / "start", data=write_rows(folder / "rows.jsonl", rows), out=folder / "out", **LEARN
    )


def test_only_questions_that_ask_get_geometry(trained):
    model = geovlm.load(trained)
    scene = model.scene(pictures(1))
    plain = scene.ask("Which object?", max_new_tokens=2)
    assert (len(plain.token_ids), plain.used_geometry, plain.reasoning, plain.truncated) == (2, False, None, True)
    assert plain.text.startswith("the")
    assert "encoder_module" not in vars(model.assembly)

    calls = []
    model.assembly.encoder_module.register_forward_hook(lambda *_: calls.append(1))
    for _ in range(2):
        far, which = scene.ask(["How far?", "Which object?"], max_new_tokens=8)
        assert (far.text, far.used_geometry, far.reasoning) == ("2 meters", True, REASONING)
        assert (which.text, which.used_geometry) == ("the sofa and the table", False)
        assert which.trigger_probability < 0.1 < far.trigger_probability
    assert len(calls) == 1
    assert far.token_ids == scene.ask("How far?", geometry="on").token_ids
    assert json.loads((trained / "metrics.jsonl").read_text().splitlines()[-1])["trigger_rate"] == 0.5


def test_refused_geometry_still_gives_an_answer(trained):
    model = geovlm.load(trained)
    answer = model.scene(pictures(1)).ask("How far?", geometry="off")
    assert (answer.text, answer.triggered, answer.used_geometry) == ("2 meters", True, False)
    assert "encoder_module" not in vars(model.assembly)


def test_running_out_of_reasoning_is_reported(trained, cli):
    command = ["ask", trained.parent / "a.png", "-q", "How far?", "--model", trained, "--max-new-tokens", 4, "--json"]
    assert [(row["reasoning"], row["reasoning_ran_out"]) for row in cli(*command).rows] == [(REASONING, False)]
    short = cli(*command, "--reasoning-tokens", 6)
    assert short.rows[0]["reasoning_ran_out"]
    assert "budget ran out" in short.err


def test_a_model_that_always_triggers_takes_two_passes(tiny):
    model = tiny(method="geosense")
    hidden = []
    model.assembly.network.decoder.norm.register_forward_hook(lambda module, arguments, output: hidden.append(output))
    first_logits(model.scene(pictures()), "Why?")
    model.assembly.network.tokens.head.copy_(hidden[-1])
    answer = model.scene(pictures()).ask("Why?", max_new_tokens=5)
    probability = torch.softmax(first_logits(model.scene(pictures()), "Why?"), 0)[-1]
    assert (answer.used_geometry, answer.reasoning, len(answer.token_ids)) == (True, "", 5)
    assert max(answer.token_ids) < model.assembly.backbone.vocabulary
    assert answer.trigger_probability == pytest.approx(probability.item())


# Question: the true answer, the reply with geometry, and the reply without.
SCRIPT = {
    "How far is the lamp?": ("2.0", "About 2.3 meters.", "2.4"),
    "Is it <image> or <vggt>?\nA. left\nB. right": ("B", "right", "A"),
    "Is it red?": ("yes", "No.", "Yes, it is."),
    **{f"What is {number}?": ("sofa", "A sofa.", "sofa") for number in range(6)},
    "How many?": ("3", "five", "none"),
}


@pytest.fixture
def scripted(tiny, photos, monkeypatch):
    """The command that curates `SCRIPT`, and the questions that were answered."""
    asked = []

    def reply(questions, options):
        texts = [question.turns[-1].text for question in questions]
        asked.extend(texts)
        thought = {True: "I need the depth of the lamp. It is", False: "It is on the right side of the room."}
        replies = [SCRIPT[t][1 + (options.geometry == "off")] if t in SCRIPT else thought["lamp" in t] for t in texts]
        return [Answer(text, [], options.geometry == "on") for text in replies]

    monkeypatch.setattr(curation, "answer_each", reply)
    tiny(method="geosense").save(photos / "model")
    rows = [{"media": f"{'ab'[n % 2]}.png", "question": q, "answer": SCRIPT[q][0]} for n, q in enumerate(SCRIPT)]
    data = write_rows(photos / "rows.jsonl", rows)
    return ["curate", "--model", photos / "model", "--data", data, "--out", photos / "curated/rows.jsonl"], asked


def test_curation(cli, photos, scripted):
    [report] = cli(*scripted[0], "--json").rows
    assert report["judged"] == {"TT": 6, "TF": 2, "FT": 1, "FF": 1, "text": 0}
    assert (report["trigger_rate"], report["own_reasoning"]) == (1 / 3, 1)
    out = photos / "curated/rows.jsonl"
    assert list(out.parent.iterdir()) == [out]
    assert [message["value"] for message in json.loads(out.read_text().splitlines()[0])["conversations"]] == [
        "<image>\nHow far is the lamp?",
        "I need the depth of the lamp. <vggt>",
        "<image><vggt>\nHow far is the lamp?",
        "2.0",
    ]
    tagged, noise = (Dataset.open(out)[number].exchanges[0] for number in (1, 2))
    assert (tagged.question[1], tagged.geometry, "right" in tagged.reasoning) == (list(SCRIPT)[1], True, False)
    assert (noise.answer, noise.reasoning, noise.geometry) == ("yes", None, False)
    trained = geovlm.train(model=photos / "model", data=out, steps=1, out=photos / "tuned")
    assert geovlm.load(trained).config.reasoning_tokens > 16
    assert cli(*scripted[0]).refused("already exists")


def test_curation_resumes(cli, photos, scripted, monkeypatch):
    command, asked = scripted
    monkeypatch.setattr("geovlm.data.stream._BATCH_FRAMES", 1)
    judge = curation._judge

    def stop_at_the_second_scene(*arguments):
        if asked:
            raise KeyboardInterrupt
        return judge(*arguments)

    with monkeypatch.context() as patch:
        patch.setattr(curation, "_judge", stop_at_the_second_scene)
        assert cli(*command).status == 130
    with (photos / "curated/rows.jsonl.work/journal-0.jsonl").open("a") as journal:
        journal.write('{"row": 1, "quad')
    assert cli(*command, "--tolerance", 0.5).refused("tolerance was 0.2")
    assert "strategy A" in cli(*command, "--rest-share", 1).out
    assert [asked.count(question) for question in SCRIPT] == [2] * len(SCRIPT)
    assert len(Dataset.open(photos / "curated/rows.jsonl")) == len(SCRIPT)


def test_two_ranks_curate_what_one_does(tiny, photos):
    (model := tiny()).save(photos / "model")
    rows = []
    for name, geometry in zip("abcd", ["on", "off"] * 2, strict=True):
        truth = model.scene(photos / f"{name}.png").ask("Why?", geometry=geometry, max_new_tokens=6).text
        rows.append({"media": f"{name}.png", "question": "Why?", "answer": truth})
    data = write_rows(photos / "rows.jsonl", rows)
    result = geovlm.curate(photos / "model", data, photos / "one.jsonl", max_new_tokens=6, device="cpu")
    assert result.judged["TF"] and result.judged["FT"]
    torchrun(
        "curate", "--model", photos / "model", "--data", data, "--out", photos / "two.jsonl", "--max-new-tokens", 6
    )
    assert (photos / "two.jsonl").read_text() == (photos / "one.jsonl").read_text()


@pytest.mark.parametrize(
    "thought",
    [
        "It is about 3 meters away.",
        "There are two of them here.",
        "The kitchen is what I see.",
        "No.",
        "I need to know",
    ],
)
def test_reasoning_that_answers_or_is_unfinished_is_not_used(thought):
    assert usable(Answer(thought, [], False), "Which room is nearest?", "the small kitchen") is None
