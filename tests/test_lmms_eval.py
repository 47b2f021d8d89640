"""geovlm inside the real lmms-eval, on a local task."""

import importlib
import json
import random
from types import SimpleNamespace

import pytest

import geovlm
from conftest import pictures, write_rows
from geovlm.scoring import parsers

pytest.importorskip("lmms_eval", reason="needs the lmms-eval extra")

TASK = """
task: rooms
dataset_path: json
dataset_kwargs:
  data_files:
    test: {folder}/rows.jsonl
test_split: test
output_type: generate_until
doc_to_visual: !function rooms.visual
doc_to_text: question
doc_to_target: answer
process_results: !function rooms.process
generation_kwargs:
  max_new_tokens: 4
metric_list:
  - metric: same
    aggregation: mean
    higher_is_better: true
"""
FUNCTIONS = """
from PIL import Image
def visual(doc): return [Image.open(doc["path"]).convert("RGB")]
def process(doc, results): return {"same": float(results[0] == doc["answer"])}
"""


def test_a_local_task(cli, tiny, photos):
    (model := tiny()).save(photos / "model")
    rows = [
        {"path": str(photos / f"{name}.png"), "question": question}
        for question in ("Why?", "How far?")
        for name in "ab"
    ]
    answers = [model.scene(row["path"]).ask(row["question"], max_new_tokens=4).text for row in rows[:3]]
    write_rows(
        photos / "rows.jsonl", [row | {"answer": text} for row, text in zip(rows, [*answers, "other"], strict=True)]
    )
    (photos / "rooms.yaml").write_text(TASK.format(folder=photos))
    (photos / "rooms.py").write_text(FUNCTIONS)
    command = ["eval", "lmms-eval:rooms", "--model", photos / "model", "--data", photos, "--json", "--out"]
    assert cli(*command, photos / "out").rows[0]["metrics"]["rooms"]["same,none"] == 0.75

    (photos / "b.png").unlink()
    failed = cli(*command, photos / "failed")
    assert (failed.status, "lmms-eval failed" in failed.err) == (2, True)
    assert not (photos / "failed/results.json").exists()


def test_requests_with_the_same_media_share_a_scene(tiny, tmp_path):
    from lmms_eval.models import get_model

    tiny().save(tmp_path)
    plugin = get_model("geovlm").create_from_arg_string(f"pretrained={tmp_path}", {"batch_size": 1})
    plugin.task_dict = {"task": {"test": [0, 1, 0, 0]}}

    def messages(seed):
        content = [{"type": "image", "url": pictures(1, seed=seed)[0]}, {"type": "text", "text": "Why?"}]
        return [{"role": "user", "content": content}]

    calls = []
    plugin._assembly.encoder_module.register_forward_hook(lambda *_: calls.append(1))
    requests = [SimpleNamespace(args=("", messages, {"max_new_tokens": 4}, n, "task", "test")) for n in range(4)]
    expected = [
        geovlm.load(tmp_path).scene(pictures(1, seed=seed)).ask("Why?", max_new_tokens=4).text for seed in (0, 1, 0, 0)
    ]
    assert (plugin.generate_until(requests), len(calls)) == (expected, 2)


def test_our_parsers_read_as_its_own_do():
    def theirs(task):
        return importlib.import_module(f"lmms_eval.tasks.{task}.utils")

    vsi, cv, blink, mmsi, view, cube = map(
        theirs, ["vsibench", "cv_bench", "blink", "mmsi_bench", "viewspatial", "mindcube"]
    )
    pieces = [
        *'ABCEabG()`{}.:*"\n  -3',
        "1.5",
        "The answer is ",
        "my answer is ",
        "Answer: ",
        "<Answer>",
        "two ",
        "hundred ",
        "and ",
        "thousand",
    ]
    draw = random.Random(0)
    for _ in range(20_000):
        reply = "".join(draw.choices(pieces, k=draw.randrange(9)))
        ours = [parsers.first_number(reply), parsers.first_letter(reply), parsers.blink_letter(reply, 3)]
        ours += [
            parsers.quoted_letter(reply) == "B",
            parsers.letter_on_last_line(reply),
            parsers.mindcube_letter(reply),
        ]
        assert ours == [
            vsi.extract_number(reply),
            cv._extract_answer_letter(reply) or None,
            blink._extract_answer_letter(reply, "ABC") or None,
            bool(mmsi.extract_single_choice_with_word_boundary(reply, "B")),
            view.extract_option(reply.split("\n")[-1]),
            cube.extract_answer(reply.strip()),
        ], json.dumps(reply)


def test_the_general_benchmarks_are_its_tasks():
    from lmms_eval.tasks import TaskManager

    from geovlm.scoring.catalog import DELEGATED

    assert set(DELEGATED.values()) <= set(TaskManager("ERROR").all_tasks)
