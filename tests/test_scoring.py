"""`geovlm score`, against published scorers' figures and values worked out by hand."""

import json
import random
import shutil
import subprocess
import sys

import numpy as np
import pytest

import geovlm
from conftest import write_rows
from geovlm.evaluation.predictions import Predictions
from geovlm.scoring import box_replies, judge, lenient, parsers
from geovlm.scoring.benchmark import ScoreOptions
from geovlm.scoring.catalog import BENCHMARKS

LOGS = [
    "llada_v.preds",
    "rediff.preds",
    "llava_ov_7b_a.samples",
    "llava_ov_7b_small.samples",
    "qwen25vl_7b_small.samples",
]


def read(path):
    return json.loads(path.read_text())


def exactly(expected):
    return pytest.approx(expected, abs=1e-6)


@pytest.fixture
def score(tmp_path):
    return lambda benchmark, rows, **options: geovlm.score(benchmark, write_rows(tmp_path / "p.jsonl", rows), **options)


@pytest.mark.parametrize("log", LOGS)
def test_vsibench_logs(shared, log):
    folder, name = shared / "scores/vsibench", f"{log}.jsonl"
    expected, rows = read(folder / "expected.json")["logs"][name], read(folder / "expected_rows.json")[name]
    runs = [("official", "paper", None), ("lmms_eval_0_7_3", "lmms-eval", None)]
    for rule, protocol, ids in [*runs, ("official_debiased_ids_only", "paper", folder / "debiased_removed_ids.txt")]:
        if "error" in expected[rule]:  # The official scorer fails on a run that lacks a level of direction.
            continue
        predictions = Predictions(
            BENCHMARKS["vsibench"], folder / "logs" / name, protocol, ScoreOptions(exclude_ids=ids)
        )
        found = predictions.summary()
        for key, figure in expected[rule].items():
            kind = key.removesuffix("_accuracy").partition("_MRA")[0]
            assert (found | found["per_type"])[kind] == exactly(figure)
        if rule in rows:
            assert [mark.score for mark in predictions.marks] == exactly(rows[rule])


@pytest.mark.parametrize(
    ("protocol", "rule", "headline"), [("paper", "vg_llm", "weighted"), ("lmms-eval", "lmms_eval_0_7_3", "plain_mean")]
)
def test_cvbench_log(shared, protocol, rule, headline):
    expected = read(shared / "scores/cvbench/expected.json")
    found = geovlm.score("CV-Bench", shared / "scores/cvbench/gpt-4.1.jsonl", protocol=protocol)
    found["plain_mean"] = found["mean_of_rows"]
    assert {key: found[key] / 100 for key in expected[rule]} == exactly(expected[rule])
    assert found["overall"] == exactly(found[headline])
    if protocol == "paper":  # The published figure needed a language model as its judge.
        assert found["lenient_overall"] == pytest.approx(100 * expected["published"]["weighted"], abs=3)


@pytest.mark.parametrize("model", ["GPT4o", "GPT4V", "llava-v1.6-34b"])
def test_blink_logs(shared, score, model):
    folder = shared / "scores/blink"
    answers, replies, expected = (
        read(folder / name) for name in ("val_answers.json", f"val_predictions_{model}.json", "expected.json")
    )
    rows = [{"idx": key, "answer": answer, "prediction": replies[key]} for key, answer in answers.items()]
    found, tasks = score("blink", rows, protocol="official"), expected[model]["per_task"]
    assert (found["overall"], found["mean_of_rows"]) == exactly((expected[model]["macro"], expected[model]["micro"]))
    assert found["per_type"] == exactly(tasks)
    spatial = np.mean([tasks[name] for name in ("Multi-view_Reasoning", "Relative_Depth", "Spatial_Relation")])
    assert score("blink-spatial", rows, protocol="official")["overall"] == exactly(spatial)


def test_quantiphy_log(shared):
    expected, log = read(shared / "scores/quantiphy/expected.json"), shared / "scores/quantiphy/gpt-5.1.csv"
    assert geovlm.score("quantiphy", log)["overall"] == exactly(100 * expected["geosense_plain_mean"])
    found, official = geovlm.score("quantiphy", log, protocol="official"), expected["official"]
    names = {"overall": "average", "background_C": "bg_C", "objects_multiple": "obj_multiple"} | {
        k: k for k in found["per_type"]
    }
    assert {k: (found | found["per_type"])[k] for k in names} == exactly(
        {k: 100 * official[f"mra_{v}"] for k, v in names.items()}
    )
    assert found["invalid"] == exactly(official["invalid_percentage"])


def test_scan2cap_log(shared):
    expected = read(shared / "scores/scanrefer/caption_expected.json")["pycocoevalcap"]
    found = geovlm.score("scan2cap", shared / "scores/scanrefer/caption_leave_one_out.jsonl")
    assert [found[key] for key in ("overall", "BLEU-4", "ROUGE-L")] == exactly(
        [expected[key] for key in ("CIDEr", "BLEU4", "ROUGE_L")]
    )
    assert found["METEOR"] == (exactly(expected["METEOR"]) if shutil.which("java") else "not computed: it needs Java")


def test_captions_without_java(score, monkeypatch):
    monkeypatch.setenv("PATH", "")
    rows = [
        {"prediction": text, "annotations": [text], "iou": 0.9}
        for text in ("A red sofa by the wall.", "One tall lamp.")
    ]
    found = score("scan2cap", rows)
    assert (found["ROUGE-L"], found["METEOR"]) == (exactly(100), "not computed: it needs Java")
    assert score("scan2cap", [row | {"iou": 0.49} for row in rows])["CIDEr"] == 0


@pytest.mark.parametrize(
    ("truth", "reply", "official", "lmms", "forgiving"),
    [
        ("3", "3", 100, 100, 100),
        ("3", "There are 3", 0, 100, 100),
        ("3", "three", 0, 100, 100),
        ("5", "4", 60, 60, 60),  # An error of exactly 20% misses its threshold.
        ("10", "7.", 50, 50, 50),
        ("3", "", 0, 0, 0),
        ("3", "nan", 0, 0, 0),
        ("3", "1+2", 0, 0, 0),
        ("B", "b.", 100, 100, 100),
        ("B", "<vggt> B", 100, 100, 100),
        ("B", "(B)", 0, 0, 100),
        ("B", "B.\nBecause", 0, 0, 100),
        ("B", "It is to the right", 0, 0, 100),
    ],
)
def test_vsibench_rules(score, truth, reply, official, lmms, forgiving):
    kind = "object_counting" if truth.isdigit() else "route_planning"
    rows = [{"question_type": kind, "ground_truth": truth, "options": ["A. left", "B. right"], "prediction": reply}]
    found = score("vsibench", rows)
    assert (found["overall"], found["lenient_overall"]) == exactly((official, forgiving))
    assert score("vsibench", rows, protocol="lmms-eval")["overall"] == exactly(lmms)
    assert found["unreadable"] == (official == 0 and reply != "nan")


@pytest.mark.parametrize(
    ("parser", "reply", "expected"),
    [
        (parsers.first_capital, "Answer: B", "A"),
        (parsers.first_capital, "Best answer: C", "C"),
        (parsers.first_letter, " (b) yes", "B"),
        (parsers.first_number, "one hundred and twenty-one, or 5", 121),
        (parsers.last_number, "From 3 to 4.5 m", 4.5),
        (parsers.quoted_letter, "A guess: `C`", "C"),
        (parsers.letter_on_last_line, "B\nIt is a chair", "A"),
        (parsers.mindcube_letter, "A. no, rather C. sofa", "C"),
        (lenient.number, "In frame 2 it is far. The answer is 1,200.5 cm", 1200.5),
        (lenient.number, "twenty-one m2", 21),
        (lenient.letter, "A chair is there, so the answer is **C**", "C"),
        (lenient.letter, "A chair", None),
    ],
)
def test_parsers(parser, reply, expected):
    assert parser(reply) == expected


def test_no_reply_breaks_a_parser():
    draw = random.Random(0)
    pieces = [
        *"AB(){}[]\"',.:`\n -9e",
        "1e999",
        "NaN",
        "answer is ",
        "thousand ",
        '"bbox_3d": [',
        '{"frame": 0, ',
        "1, " * 8,
    ]
    readers = [
        reader for name, reader in vars(parsers).items() if name.endswith(("_letter", "_number", "_line", "_word"))
    ]
    for _ in range(1500):
        reply = "".join(draw.choices(pieces, k=draw.randrange(14)))
        for reader in [*readers, lenient.number, lenient.letter]:
            assert isinstance(reader(reply, 4) if reader is parsers.blink_letter else reader(reply), str | float | None)
        assert judge.is_right("Q", "2", reply) in (True, False)
        for strict in (True, False):
            found = box_replies.read_location(reply, 1, "ZXY", strict)
            assert found is None or np.isfinite(found[1].corners).all()


def test_predictions_in_a_spreadsheet(tmp_path):
    lines = ["My run", "ID;Question Type;Ground Truth;Pruned;Prediction", "1;object_abs_distance;2,5;FALSE;2,5", ""]
    lines += ["2;object_abs_distance;3;FALSE;", "3;object_abs_distance;3;TRUE;3"]
    (tmp_path / "p.csv").write_text("\r\n".join(lines), "utf-8-sig")
    found = geovlm.score("vsibench-debiased", tmp_path / "p.csv")
    assert (found["overall"], found["rows"], found["unreadable"]) == (50, 2, 1)


def test_the_interval_resamples_scenes_not_rows(score):
    rows = [
        {
            "scene_name": f"room {n % 40}",
            "question_type": "route_planning",
            "ground_truth": "A",
            "prediction": "AB"[n % 2],
        }
        for n in range(800)
    ]
    low, high = score("vsibench", rows)["interval"]
    assert (low, high) == pytest.approx((50 - 98 / 40**0.5, 50 + 98 / 40**0.5), abs=1.5)
    assert score("vsibench", rows[:1])["interval"] is None


def test_scanrefer(score, tmp_path):
    # The second camera is turned a quarter about z and stands at x = 1; the scan is then raised by 2.
    turned, raised = (
        [[0, -1, 0, 1], [1, 0, 0, 0], [0, 0, 1, 0], [0, 0, 0, 1]],
        np.eye(4) + 2 * np.eye(4, k=3)[[1, 2, 0, 3]],
    )
    row = {
        "images": ["scannet/s1/0.jpg"] * 2,
        "cam2global": [np.eye(4).tolist(), turned],
        "axis_align_matrix": raised.tolist(),
    }
    row["gt_bbox"] = [1, 3, 2, 1, 2, 1, 0, 0, 0]
    replies = [
        ("unique", '```json\n\t{"frame": 1, "bbox_3d": [3, 0, 0, 2, 1, 1, 0, 0, 0]}\n```'),  # IoU 1
        ("unique", '{"frame": 1, "bbox_3d": [4, 0, 0, 2, 1, 1, 0, 0, 0]}'),  # IoU 1/3
        ("multiple", '{"frame": 0, "bbox_3d": [3, 0, 0, 2, 1, 1, 0, 0, 0]}'),  # The wrong frame.
        ("multiple", '{"frame": 1,\n"bbox_3d": [3, 0, 0, 2, 1, 1, 0, 0, 0]}'),  # Right, but on two lines.
        ("multiple", '{"frame": 2 - 1, "bbox_3d": [3, 0, 0, 2, 1, 1, 0, 0, 0]}'),  # Code.
    ]
    rows = [row | {"metadata": {"question_type": kind}, "prediction": reply} for kind, reply in replies]
    (tmp_path / "boxes.json").write_text(json.dumps({"scannet/s1": [[9, 9, 9, 1, 1, 1], [1, 3.1, 2, 1, 2, 1]]}))
    found = score("scanrefer", rows, proposals=tmp_path / "boxes.json")
    keys = [
        "acc@0.25",
        "acc@0.5",
        "acc@0.5_unique",
        "acc@0.25_multiple",
        "refined_acc@0.5",
        "lenient_overall",
        "unreadable",
    ]
    assert [found[key] for key in keys] == exactly([40, 20, 50, 0, 40, 60, 2])


def test_detection(score):
    def entry(label, x):
        return {"label": label, "bbox_3d": [x, 0, 0, 1, 1, 1, 0, 0, 0]}

    found = [entry("chair", 0.1), entry("chair", 0), entry("lamp", 5), entry("table", 9)]
    reply = "```json\n[\n" + "".join(f"\t{json.dumps(one)},\n" for one in found) + '\t{"label": "chair", "bbox_3d": [3'
    rows = [{"boxes": [entry("chair", 0), entry("lamp", 5), entry("bed", 9)], "prediction": reply}]
    figures = score("detection", [*rows, {"boxes": [], "prediction": "No."}])
    # The chair has precision 1/2 and recall 1. The lamp is right, and is on the list of 31 twice.
    assert [figures[key] for key in ("precision", "recall", "overall")] == exactly(
        [250 / 31, 300 / 31, (200 / 3 + 200) / 31]
    )
    assert (figures["f1_8_classes"], figures["unreadable"]) == (exactly(200 / 3 / 8), 1)


@pytest.mark.parametrize(
    ("benchmark", "rows", "cause"),
    [
        ("vsibnch", [{}], "did you mean 'vsibench'"),
        ("vsibench", [{"question_type": "object_counting", "ground_truth": "1"}], "line 1: it has no prediction"),
        ("vsibench", [{"question_type": "object_counting", "prediction": "1"}], "line 1: it has no ground_truth"),
        ("vsibench", [{"question_type": "object_counting", "ground_truth": "x", "prediction": "1"}], "malformed"),
        ("vsibench", [{"id": 7, "task": "object_counting", "gt": "1", "raw": "1"}] * 2, "line 2: id 7 is also at"),
        ("vsibench-debiased", [{"task": "object_counting", "gt": "1", "raw": "1"}], "no `pruned` field"),
    ],
)
def test_bad_predictions(cli, tmp_path, benchmark, rows, cause):
    assert cli("score", benchmark, write_rows(tmp_path / "p.jsonl", rows)).refused(cause)


def test_scoring_does_not_import_torch(tmp_path):
    rows = write_rows(tmp_path / "p.jsonl", [{"question": "How far?", "answer": "2 m", "prediction": "About 2.5"}])
    command = [sys.executable, "-X", "importtime", "-m", "geovlm", "score", "questions", rows, "--json"]
    result = subprocess.run(command, capture_output=True, text=True)
    assert json.loads(result.stdout)["overall"] == 60
    assert "torch" not in result.stderr.split()
