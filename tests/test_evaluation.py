"""`geovlm eval` and `compare`, on local folders in the published layouts."""

import io
import json
import zipfile

import datasets
import numpy as np
import pytest

import geovlm
import random_models
from conftest import dialogue, pictures, torchrun, write_rows
from geovlm.evaluation import run, sources
from geovlm.scoring.box_replies import DETECT_PROMPT, locate_prompt
from reference import Reference
from workload import write_video

LETTER = "Answer with the option's letter from the given choices directly."
NOTE = "Note: You only need to respond with {} without providing any additional information.\n"
QUICK = ["--frames", 3, "--max-new-tokens", 3, "--json"]


@pytest.fixture(scope="module")
def model(tiny, tmp_path_factory):
    tiny().save(folder := tmp_path_factory.mktemp("model"))
    return folder


def predictions(out):
    return [json.loads(line) for line in (out / "predictions.jsonl").read_text().splitlines()]


def tokens(out):
    return [row["geovlm"]["token_ids"] for row in predictions(out)]


def embedded(seed=0, size=(64, 48)):
    pictures(1, size, seed)[0].save(buffer := io.BytesIO(), "PNG")
    return {"bytes": buffer.getvalue(), "path": None}


def write_parquet(path, rows):
    path.parent.mkdir(parents=True, exist_ok=True)
    datasets.Dataset.from_list(rows).to_parquet(path)


@pytest.fixture
def vsi(tmp_path):
    """Three videos, whose questions are not listed together."""
    (folder := tmp_path / "vsi/scannet").mkdir(parents=True)
    rows = []
    for number in range(9):
        if number < 3:
            write_video(folder / f"room{number}.mp4", 11, (80, 60), seed=number)
        kind = {"question_type": "route_planning", "options": ["A. left", "B. right"], "ground_truth": "A"}
        kind = kind if number % 2 else {"question_type": "object_counting", "options": None, "ground_truth": "2"}
        scene = {"dataset": "scannet", "scene_name": f"room{number % 3}"}
        rows.append({"id": number, **scene, "question": f"What is {number}?", **kind, "pruned": number > 3})
    write_rows(folder.parent / "test.jsonl", rows)
    return folder.parent


def test_vsibench_gives_the_answers_of_the_authors_procedure(cli, model, vsi, tmp_path):
    out = tmp_path / "out"
    [results] = cli("eval", "vsibench", "--model", model, "--data", vsi, "--out", out, *QUICK).rows
    rows, reference = predictions(out), Reference(geovlm.load(model))
    assert [row["geovlm"]["prompt"] for row in rows[:2]] == [
        "These are frames of a video.\nWhat is 0?\nPlease answer the question using a single word or phrase.",
        f"These are frames of a video.\nWhat is 1?\nOptions:\nA. left\nB. right\n{LETTER}",
    ]
    assert tokens(out) == [
        reference.ask(vsi / f"scannet/{r['scene_name']}.mp4", r["geovlm"]["prompt"], 3, 3) for r in rows
    ]
    assert (rows[0]["geovlm"]["frame_indices"], rows[0]["geovlm"]["resolution"]) == ([0, 5, 10], [128, 96])
    assert (results["rows"], results["scenes"], results) == (9, 3, json.loads((out / "results.json").read_text()))
    assert {"data_sha256", "versions", "model"} <= results["made_with"].keys()
    assert cli("score", "vsibench", out / "predictions.jsonl", "--json").rows[0].items() <= results.items()
    assert (
        cli("eval", "vsibench-debiased", "-m", model, "--data", vsi, "--out", tmp_path / "few", *QUICK).rows[0]["rows"]
        == 4
    )


def test_the_hubs_layout_with_configurations_and_zipped_videos(model, vsi, tmp_path, monkeypatch):
    expected = geovlm.evaluate("vsibench-debiased", model, data=vsi, out=tmp_path / "plain", frames=2)
    rows = [json.loads(line) for line in (vsi / "test.jsonl").read_text().splitlines()]
    hub = tmp_path / "hub"
    write_parquet(hub / "kept.parquet", [{k: v for k, v in row.items() if k != "pruned"} for row in rows[:4]])
    (hub / "README.md").write_text(
        "---\nconfigs:\n- config_name: debiased\n  data_files:\n  - {split: test, path: kept.parquet}\n---\n"
    )
    with zipfile.ZipFile(hub / "scannet.zip", "w") as archive:
        for video in (vsi / "scannet").iterdir():
            archive.write(video, f"scannet/{video.name}")
    monkeypatch.setattr(sources, "cached_assets_path", lambda *_: tmp_path / "assets")
    assert (
        geovlm.evaluate("vsibench-debiased", model, data=hub, out=tmp_path / "local", frames=2)["rows"]
        == expected["rows"]
    )

    load = datasets.load_dataset
    monkeypatch.setattr(
        datasets,
        "load_dataset",
        lambda name, *more, **named: load({"nyu-visionx/VSI-Bench": str(hub)}[name], *more, **named),
    )
    monkeypatch.setattr(sources, "snapshot_download", lambda *_, **__: hub)
    geovlm.evaluate("vsibench-debiased", model, out=tmp_path / "remote", frames=2)
    assert tokens(tmp_path / "remote") == tokens(tmp_path / "local") == tokens(tmp_path / "plain")


CV = {
    "image": embedded(),
    "question": "Q?",
    "choices": ["x", "y"],
    "prompt": "P",
    "answer": "(B)",
    "source": "COCO",
    "task": "Count",
}
BLINK = {
    "idx": "val_Relative_Depth_1",
    "sub_task": "Relative Depth",
    "prompt": "P",
    "choices": ["x", "y"],
    "answer": "(B)",
}
BLINK |= {"image_1": embedded(), "image_2": embedded(1, (40, 90)), "image_3": None}
SCAN = {"images": ["scannet/s1/0.png"] * 2, "metadata": {"question_type": "unique"}}
BOX = [0, 0, 2, 1, 1, 1, 0, 0, 0]
# benchmark, protocol, file, row, the prompt after the first images, a right reply
LAYOUTS = [
    (
        "cvbench",
        "paper",
        "test_2d.parquet",
        CV,
        f"These are frames of a video.\nQ?\nOptions:\nA. x\nB. y\n{LETTER}",
        "B",
    ),
    ("cvbench", "lmms-eval", "test_2d.parquet", CV, NOTE.format("A, B") + "\nP", "(b)"),
    ("blink-spatial", "paper", "Relative_Depth/val-00000-of-00001.parquet", BLINK, f"P\n{LETTER}", "B"),
    ("blink", "lmms-eval", "Relative_Depth/val-00000-of-00001.parquet", BLINK, NOTE.format("A, B") + "P", "So (B)"),
    (
        "mmsi",
        "paper",
        "MMSI_Bench.parquet",
        {"id": 1, "images": [embedded()["bytes"]] * 2, "question": "Q? ", "answer": "C", "question_type": "MSR"},
        f"Q?\n{LETTER} Enclose the option's letter within ``.",
        "`C`",
    ),
    (
        "viewspatial",
        "paper",
        "data/test-00000-of-00001.parquet",
        {"images": [embedded()], "question": "Q?", "choices": "A. x\nB. y", "answer": "B. y", "question_type": "T"},
        "Question: Q?\nChoices: A. x\nB. y\nReply only to the corresponding option.\nAnswer:",
        "B. y",
    ),
    (
        "mindcube-tiny",
        "paper",
        "tiny/combined-00000-of-00001.parquet",
        {
            "id": "aroundnew_1",
            "images": [embedded()] * 2,
            "input_prompt": "See <image> and <image>\nQ?",
            "gt_answer": "E",
        },
        "See<image>and<image>Q?",
        "E. sofa",
    ),
    (
        "embspatial",
        "paper",
        "data/test-00000-of-00001.parquet",
        {"image": embedded(), "question": "Q?", "answer_options": list("wxyz"), "answer": 0, "relation": "left"},
        NOTE.format("A, B, C, D") + "Q?\nA) w\nB) x\nC) y\nD) z",
        "A",
    ),
    (
        "quantiphy",
        "paper",
        "data/validation-00000-of-00001.parquet",
        {"video_id": "v", "video_type": "S2MC", "inference_type": "SS", "question": "Q?", "prior": "P", "answer": 2.5},
        "Context: P\nQuestion: Q?\nAnswer the question with a single number.",
        "1 or 2.5",
    ),
    (
        "scanrefer",
        "paper",
        "evaluation/scanrefer/scanrefer_val_32frames.json",
        SCAN
        | {
            "prompt": locate_prompt("a bin"),
            "gt_bbox": BOX,
            "cam2global": [np.eye(4).tolist()] * 2,
            "axis_align_matrix": np.eye(4).tolist(),
        },
        "Frame-0: <image>Frame-1: <image>" + locate_prompt("a bin"),
        json.dumps({"frame": 1, "bbox_3d": BOX}),
    ),
    (
        "scan2cap",
        "paper",
        "scan2cap_val_32frames.json",
        dialogue("<image><image>\nDescribe.", "", **SCAN, annotations=["A bin."], iou=0.7),
        "\nDescribe.",
        None,
    ),
    (
        "detection",
        "paper",
        "scannet_det_val_4frames.json",
        dialogue(f"<image><image>\n{DETECT_PROMPT}", "", **SCAN, boxes=[{"label": "bin", "bbox_3d": BOX}]),
        DETECT_PROMPT,
        json.dumps({"label": "bin", "bbox_3d": BOX}),
    ),
]


@pytest.mark.parametrize(
    ("name", "protocol", "file", "row", "prompt", "right"), LAYOUTS, ids=[f"{one[0]}-{one[1]}" for one in LAYOUTS]
)
def test_every_benchmark(cli, model, tmp_path, name, protocol, file, row, prompt, right):
    data, out = tmp_path / "data", tmp_path / "out"
    for folder in ((data / file).parent, data / "validation_videos", data / "media/scannet/s1"):
        folder.mkdir(parents=True, exist_ok=True)
    write_video(data / "validation_videos/v.mp4", 4, (80, 60))
    pictures(1)[0].save(data / "media/scannet/s1/0.png")
    write_rows(data / file, [[row]]) if file.endswith(".json") else write_parquet(data / file, [row])
    if name.startswith("blink"):
        write_parquet(
            data / "Relative_Depth/test-00000-of-00001.parquet", [row | {"idx": "test_1", "answer": "hidden"}]
        )

    result = cli("eval", name, "-m", model, "--data", data, "--out", out, "--protocol", protocol, *QUICK[:-1])
    assert "1 rows, 0 failed" in result.out, result.err
    [asked] = predictions(out)
    assert (asked["geovlm"]["prompt"], asked["geovlm"]["used_geometry"]) == (prompt, True)
    if right:
        assert (
            geovlm.score(name, write_rows(tmp_path / "p.jsonl", [asked | {"prediction": right}]))["mean_of_rows"] == 100
        )


def test_real_records(shared, model, tmp_path):
    logged = [json.loads(line) for line in (shared / "scores/vsibench/logs/llava_ov_7b_small.samples.jsonl").open()]
    viewspatial = json.loads((shared / "scores/viewspatial/questions.json").read_text())[::300]
    write_parquet(tmp_path / "vsi/test-00000-of-00001.parquet", [row["doc"] for row in logged])
    (tmp_path / "view").mkdir()
    write_rows(tmp_path / "view/ViewSpatial-Bench.json", [viewspatial])
    for path in [tmp_path / "view" / name for row in viewspatial for name in row["image_path"]]:
        path.parent.mkdir(parents=True, exist_ok=True)
        pictures(1)[0].save(path)
    for path in {tmp_path / "vsi" / row["doc"]["dataset"] / f"{row['doc']['scene_name']}.mp4" for row in logged}:
        path.parent.mkdir(exist_ok=True)
        write_video(path, 2, (80, 60))
    for name, folder, rows in [("vsibench", "vsi", 30), ("viewspatial", "view", 20)]:
        results = geovlm.evaluate(name, model, data=tmp_path / folder, out=tmp_path / name, max_new_tokens=1)
        assert (results["rows"], results["failed"]) == (rows, 0)
    assert [row["geovlm"]["prompt"] for row in predictions(tmp_path / "vsibench")] == [row["input"] for row in logged]


def test_released_geosense_is_asked_as_its_authors_asked_it(vsi, tmp_path):
    model = random_models.write_published(tmp_path / "model", "qwen2.5-vl-tiny", "vggt-tiny", geosense=True)
    results = geovlm.evaluate("vsibench", model, data=vsi, out=tmp_path / "out", frames=2, limit=1)
    made = results["made_with"]
    assert (made["model"]["positions"], made["max_new_tokens"], made["crop"]) == ("flat", 256, True)
    assert predictions(tmp_path / "out")[0]["geovlm"]["frame_indices"] == [0, 8]
    assert results["trigger_rate_per_type"] == {"object_counting": 0}


def test_own_questions_are_batched_across_scenes(model, photos, monkeypatch):
    pictures(1, (50, 120))[0].save(photos / "d.png")
    rows = [{"media": f"{name}.png", "question": f"Is {name} far?", "answer": "yes"} for name in "abcd"]
    rows += [{"question": "No picture?", "answer": "2"}, {"media": "a.png", "question": "7" * 200_001, "answer": "2"}]
    batches, ask = [], run.answer_each
    monkeypatch.setattr(run, "answer_each", lambda *arguments: batches.append(len(arguments[0])) or ask(*arguments))
    results = geovlm.evaluate(write_rows(photos / "own.jsonl", rows), model, out=photos / "out", max_new_tokens=5)
    assert (batches, results["failed"], "line 6" in results["failed_rows"][0]) == ([6], 1, True)
    alone = [geovlm.load(model).scene(photos / row["media"]).ask(row["question"], max_new_tokens=5) for row in rows[:4]]
    assert [row["geovlm"]["token_ids"] for row in predictions(photos / "out")[:4]] == [one.token_ids for one in alone]


def test_a_run_resumes_and_counts_what_failed(cli, model, vsi, tmp_path, monkeypatch):
    command = ["eval", "vsibench", "-m", model, "--data", vsi, *QUICK, "--out"]
    cli(*command, tmp_path / "whole")
    asked, ask, out = [], run.answer_each, tmp_path / "out"

    def die_at_the_second_scene(questions, options):
        if len(asked) == 3 and not (out / "killed").exists():
            (out / "killed").touch()
            raise KeyboardInterrupt
        asked.extend(questions)
        return ask(questions, options)

    monkeypatch.setattr(run, "answer_each", die_at_the_second_scene)
    monkeypatch.setattr("geovlm.data.stream._BATCH_FRAMES", 1)
    (vsi / "scannet/room2.mp4").rename(tmp_path / "away.mp4")
    assert cli(*command, out).status == 130
    assert cli(*command, out, "--frames", 2).refused("frames was 3, and is now 2")
    result = cli(*command, out)
    assert (result.rows[0]["rows"], result.rows[0]["failed"]) == (9, 3)
    assert "line 3: " in result.err and "room2.mp4: no such file" in result.err
    (tmp_path / "away.mp4").rename(vsi / "scannet/room2.mp4")
    assert cli(*command, out).rows[0]["failed"] == 0
    assert (len(asked), predictions(out)) == (9, predictions(tmp_path / "whole"))

    assert json.loads(torchrun(*command, tmp_path / "ranks"))["rows"] == 9
    assert tokens(tmp_path / "ranks") == tokens(out)
    assert sorted(len(path.read_text().splitlines()) for path in (tmp_path / "ranks").glob("journal-*")) == [3, 6]


def test_bad_input_leaves_nothing(cli, model, vsi, base, tmp_path):
    command = ["eval", "vsibench", "-m", model, "--data", vsi, "--out", tmp_path / "out"]
    assert cli(*command, "--media-root", tmp_path).refused("none of the rows' media")
    assert cli(*command, "--data", vsi / "scannet").refused("holds no Parquet")
    assert cli(*command, "--protocol", "official").refused("unknown protocol")
    assert cli(*command, "--swap-geometry", "--limit", 1).refused("two scenes")
    assert cli(*command, "--swap-geometry", "-m", base("smolvlm-tiny")).refused("no geometry encoder")
    assert cli(*command, "--out", vsi).refused("not a run")
    assert not (tmp_path / "out").exists()


def test_controls(cli, model, vsi, tmp_path):
    controls = {"plain": [], "off": ["--geometry", "off"]} | {
        name: [f"--{name}"] for name in ("swap-geometry", "no-images", "noise-images")
    }
    for name, flags in controls.items():
        assert cli("eval", "vsibench", "-m", model, "--data", vsi, "--out", tmp_path / name, *QUICK, *flags).status == 0
    assert len({str(tokens(tmp_path / name)) for name in controls}) == 5
    assert predictions(tmp_path / "no-images")[0]["geovlm"]["frame_indices"] == []

    # With the same video under every name, another scene's geometry is this one's.
    for number in (1, 2):
        (vsi / f"scannet/room{number}.mp4").write_bytes((vsi / "scannet/room0.mp4").read_bytes())
    cli("eval", "vsibench", "-m", model, "--data", vsi, "--out", tmp_path / "same", *QUICK, "--swap-geometry")
    assert tokens(tmp_path / "same")[::3] == tokens(tmp_path / "plain")[::3]


def test_compare(cli, model, vsi, tmp_path):
    script = "<script>alert(1)</script>"
    for name, letter in [("first", "A"), ("second", script)]:
        cli("eval", "vsibench", "-m", model, "--data", vsi, "--out", tmp_path / name, *QUICK)
        rows = predictions(tmp_path / name)
        write_rows(
            tmp_path / name / "predictions.jsonl",
            [row | {"prediction": letter if row["options"] else "2"} for row in rows],
        )
    command = ["compare", tmp_path / "first", tmp_path / "second", "--out", tmp_path / "report.html"]
    overall, counting, routes = geovlm.compare(command[1:3]).lines
    assert (overall.first, overall.others[0].change) == (100, -50)
    assert [(line.others[0].interval, line.others[0].verdict) for line in (counting, routes)] == [
        ((0, 0), ""),
        ((-100, -100), "drop"),
    ]
    for _ in range(2):
        assert "drop" in cli(*command).out.splitlines()[-1]
    page = (tmp_path / "report.html").read_text()
    assert ("<script" in page, page.count("&lt;script&gt;"), page.count("data:image/jpeg")) == (False, 4, 4)
    assert cli(*command[:-1], vsi / "test.jsonl").refused("not a report")
    cli("eval", "vsibench", "-m", model, "--data", vsi, "--out", tmp_path / "fewer", "--limit", 2, *QUICK)
    assert cli("compare", tmp_path / "first", tmp_path / "fewer").refused("not runs on the same rows")
