"""Benchmarks of `eval`, and of reading and scoring large files."""

import json
import tempfile
from pathlib import Path

import numpy as np

import geovlm
import workload
from bench import FRAMES, NEW_TOKENS, QUESTIONS
from geovlm.data.dataset import Dataset
from measure import measured
from reference import Reference

BASELINE_QUESTIONS = 4


def evaluation(bench, one_image):
    """All of `evaluate`, loading the model included, against a baseline that has its model loaded already."""
    model = bench.warm(bench.model("small"))
    with tempfile.TemporaryDirectory() as temporary:
        model.save(folder := Path(temporary, "model"))
        media = [bench.video(number // QUESTIONS) for number in range(2 * QUESTIONS)]
        if one_image:
            media = [Path(temporary, f"{number}.jpg") for number in range(16)]
            for path, frame in zip(media, geovlm.read_frames(bench.video(), len(media)), strict=True):
                frame.image.save(path)
        asked = list(zip(media, workload.questions(len(media)), strict=True))
        rows = _write(
            Path(temporary, "rows.jsonl"), ({"media": str(m), "question": q, "answer": "A"} for m, q in asked)
        )
        evaluate, out = geovlm.evaluate, Path(temporary, "out")
        with measured(bench.device) as ours:
            evaluate(rows, folder, out=out, frames=FRAMES, max_new_tokens=NEW_TOKENS, device=bench.device)
        found = [json.loads(line)["geovlm"]["token_ids"] for line in (out / "predictions.jsonl").open()]

        reference, step = Reference(model), 1 if one_image else len(asked) // BASELINE_QUESTIONS
        with measured(bench.device) as baseline:
            expected = [reference.ask(path, question, FRAMES, NEW_TOKENS) for path, question in asked[::step]]
    return {
        "ratio": baseline.seconds * step / ours.seconds,
        "seconds": ours.seconds,
        "baseline_seconds": baseline.seconds * step,
        "baseline_questions_timed": len(expected),
        "same_answers": sum(one == other for one, other in zip(found[::step], expected, strict=True)),
    }


def scanrefer(bench, rows=9508, proposals=100, limit=30):
    """The limit in seconds, over the time to score ScanRefer with refinement in crowded rooms."""
    random = np.random.default_rng(0)
    scenes = np.concatenate(
        [random.uniform(0, [4, 4, 1], (141, proposals, 3)), random.uniform(0.2, 2, (141, proposals, 3))], 2
    )

    def row(number):
        truth = [*random.choice(scenes[number % 141]), 0, 0, 0]
        reply = {"frame": 0, "bbox_3d": (truth + random.normal(0, [0.2] * 3 + [0.05] * 3 + [1] * 3)).round(2).tolist()}
        poses = {"cam2global": [np.eye(4).tolist()] * 32, "axis_align_matrix": np.eye(4).tolist()}
        return {"images": [f"s{number % 141}/0.jpg"] * 32, **poses, "gt_bbox": truth, "prediction": json.dumps(reply)}

    with tempfile.TemporaryDirectory() as folder:
        boxes = _write(
            Path(folder, "boxes.json"), [{f"scannet/s{n}": scene.tolist() for n, scene in enumerate(scenes)}]
        )
        predictions = _write(Path(folder, "rows.jsonl"), map(row, range(rows)))
        with measured("cpu") as cost:
            geovlm.score("scanrefer", predictions, proposals=boxes)
    return {"ratio": limit / cost.seconds, "seconds": cost.seconds}


def reading_rows(bench, rows=600_000):
    """Reading and checking a file like VSI-590K, against parsing its lines with `json` and keeping them."""
    texts = workload.questions(1000)

    def row(number):
        talk = [{"from": "human", "value": f"<image>\n{texts[number % 1000]}"}, {"from": "gpt", "value": "B"}]
        return {"video": f"scannet/scene{number % 6000}.mp4", "conversations": talk}

    with tempfile.TemporaryDirectory() as folder:
        path = _write(Path(folder, "rows.jsonl"), map(row, range(rows)))
        with measured("cpu") as idle:
            pass
        with measured("cpu") as ours:
            Dataset.open(path)
        with measured("cpu") as baseline:
            list(map(json.loads, path.open()))
    memory = {"added_gib": ours.peak_gib - idle.peak_gib, "baseline_added_gib": baseline.peak_gib - idle.peak_gib}
    return {"ratio": baseline.seconds / ours.seconds, "seconds": ours.seconds, **memory}


def _write(path, rows):
    with path.open("w") as lines:
        lines.writelines(json.dumps(row) + "\n" for row in rows)
    return path
