"""Scores the bundled models and their controls, and prints the tables of docs/small-models.md. It resumes.

python experiments/results.py [PART ...] --work DIR --assets DIR --media DIR
"""

import argparse
from pathlib import Path
from statistics import fmean

import real
import rooms
from geovlm.model.checkpoint import DEFAULT_BACKBONE
from scores import Scores


def _row(*cells):
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def _rendered(work, test, model, controls):
    ours = Scores(work, test, f"{model}-on", model, geometry="on")
    others = {name: Scores(work, test, name, other, **options) for name, (other, options) in controls.items()}
    _row(f"{len(ours.rows)} questions", "Rows", model, *others)
    for kind in sorted({mark.kind for mark in ours.marks}):
        count = sum(mark.kind == kind for mark in ours.marks)
        _row(kind, count, ours.said(kind), *(f"{other.mean(kind):.1f}" for other in others.values()))
    _row("mean over types", "", ours.said(), *(f"{other.mean():.1f}" for other in others.values()))
    _row("lead", "", "", *(ours.said(minus=other) for other in others.values()))


def _controls(work, model):
    trained = work / f"{model}-control"
    return {f"{model}-on-demand": (model, {})} | ({trained.name: (trained, {})} if trained.exists() else {})


def rgbd(work, test, media):
    swapped = {"small-rgbd-swapped": ("small-rgbd", {"geometry": "on", "control": "swap-geometry"})}
    _rendered(work, test, "small-rgbd", _controls(work, "small-rgbd") | swapped)


def video(work, test, media):
    blind = {"small-video-no-images": ("small-video", {"geometry": "on", "control": "no-images"})}
    _rendered(work, test, "small-video", _controls(work, "small-video") | blind | {"untuned": (DEFAULT_BACKBONE, {})})


def captures(work, test, media):
    models = {"small-rgbd": "small-rgbd", "small-video": "small-video", "untuned": DEFAULT_BACKBONE}
    _row("Capture", *models, "best constant")
    for capture in sorted((media / "rgbd").iterdir()):
        file = real.red_points(work, capture)
        figures = (Scores(work, file, name, model).said() for name, model in models.items())
        _row(capture.name, *figures, f"{real.best_constant(rooms.read_rows(file)):.1f}")


def general(work, test, media):
    if not (file := work / "general-answers.jsonl").exists():
        items = [item for kind in ("videos", "photos") for item in sorted((media / kind).iterdir())]
        rooms.write_rows(file, list(real.general_questions(None, [*items, min((media / "rgbd").iterdir())])))
    rows = rooms.read_rows(file)
    _row("Questions", "triggered", "closed answers that agree", "descriptions that agree")
    agreeing = (
        fmean(row["answer"] == row["untuned"] for row in rows if row["closed"] == closed) for closed in (True, False)
    )
    _row(len(rows), *(f"{share:.1%}" for share in (fmean(row["triggered"] for row in rows), *agreeing)))


def main():
    parts = {part.__name__: part for part in (rgbd, video, captures, general)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("parts", nargs="*", default=parts, help=f"among: {', '.join(parts)}")
    parser.add_argument("--work", type=Path, required=True)
    parser.add_argument("--assets", type=Path, help="a folder of meshes for `geovlm synth`")
    parser.add_argument("--media", type=Path, help="real media, in folders named rgbd, videos and photos")
    arguments = parser.parse_args()
    work = arguments.work.resolve()
    for name in arguments.parts:
        parts[name](work, rooms.test_file(work, arguments.assets), arguments.media)


if __name__ == "__main__":
    main()
