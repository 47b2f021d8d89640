"""The papers' ablations at a small scale: the distance to a marked point in one RGB-D frame. It resumes.

python experiments/ablations.py [VARIANT ...] --work DIR --assets DIR
It prints a table. Once every variant has run, it draws ablations.png and gates.png in the work folder.
"""

import argparse
import re
from pathlib import Path

from matplotlib.figure import Figure

import geovlm
import rooms
from bundled import CURATION, trained
from geovlm.training.recipe import load_recipe
from scores import Scores

_GATINGS = {
    "no gate": {"token_gate": False, "layer_gate": False},
    "token gate": {"layer_gate": False},
    "both gates": {},
}
_ALWAYS_ON, _ON_DEMAND = "channel, always on", "GeoSense, on demand"
# name: (method, options)
VARIANTS = {
    "no geometry": ("none", {}),
    "input addition": ("vgllm", {}),
    **{
        f"GUIDE, m = {m}, {name}": ("guide", {"layers": m, **gates}) for m in (3, 6) for name, gates in _GATINGS.items()
    },
    _ALWAYS_ON: ("geosense", {}),
    _ON_DEMAND: ("geosense", {}),
}
_TEST = {"scenes": 80, "frames": 1, "seed": 1001, "each_type": 4, "rays": 288}
_CURATED_ROWS = 60


def _short(name):
    return re.sub(r"\W+", "-", name.lower())


def model_of(name, work, assets, steps):
    """All have the start of the bundled RGB-D model's training, and differ only in their fusion."""
    (method, changes), build = VARIANTS[name], load_recipe("small-rgbd").build
    kept = {"none": ["adapter_rank"], "guide": build.options}.get(method, build.options.keys() - {"initial_alpha"})
    build = build.replace(method=method, options={key: build.options[key] for key in kept} | changes)
    data = rooms.points_file(work, assets)
    out = work / "runs" / f"ablation-{'channel' if method == 'geosense' else _short(name)}"
    model = trained("small-rgbd", out, build=build, data=data, steps=steps)
    if name != _ON_DEMAND:
        return model
    if not (curated := work / "ablation-curated.jsonl").exists():
        some = rooms.write_rows(work / "ablation-to-curate.jsonl", rooms.read_rows(data)[:_CURATED_ROWS])
        geovlm.curate(model, some, curated, cache=work / "cache", **CURATION)
    return trained("small-perception", out.with_name(f"{out.name}-perception"), model=model, data=curated)


def draw(scores, file):
    figure = Figure((7, 3.6), layout="constrained")
    axes, means = figure.subplots(), [one.mean() for one in scores.values()]
    spans = [[abs(end - one.mean()) for end in one.span()] for one in scores.values()]
    axes.barh(list(scores), means, xerr=list(zip(*spans, strict=True)), color="#4878a8")
    axes.set(xlabel="MRA of the distance to a marked point, with its 95% interval", xlim=(0, 100))
    axes.invert_yaxis()
    figure.savefig(file, dpi=110)


def draw_gates(scene, file):
    """The first frame, and over it each layer's token gates."""
    image, gates = scene.frames[0].image, scene.gates()[:, 0]
    figure = Figure((9, 3.7), layout="constrained")
    places = figure.subplot_mosaic([["frame", "frame", 0, 1, 2], ["frame", "frame", 3, 4, 5]])
    for name, axes in places.items():
        axes.imshow(image if name == "frame" else image.convert("L").convert("RGB"))
        axes.set_axis_off()
        if name != "frame":
            shown = axes.imshow(gates[name], "inferno", vmin=0, vmax=1, alpha=0.7, extent=(0, *image.size, 0))
            axes.set_title(f"after layer {name + 1}", fontsize=9)
    figure.colorbar(shown, ax=list(places.values()), shrink=0.7, label="token gate")
    figure.savefig(file, dpi=100)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("variants", nargs="*", help=f"among: {', '.join(map(_short, VARIANTS))}")
    parser.add_argument("--work", type=Path, required=True)
    parser.add_argument("--assets", type=Path, help="a folder of meshes for `geovlm synth`")
    parser.add_argument("--steps", type=int, default=100)
    arguments = parser.parse_args()
    if unknown := set(arguments.variants) - set(map(_short, VARIANTS)):
        parser.error(f"there is no variant named {min(unknown)}")
    work, assets = arguments.work.resolve(), arguments.assets
    rows = rooms.synthesized(work, "ablation", assets=assets, **_TEST)
    test = rooms.write_rows(work / "ablation.jsonl", [row for row in rows if row["question_type"] == "point_distance"])
    scores = {}
    for name in [name for name in VARIANTS if not arguments.variants or _short(name) in arguments.variants]:
        model = model_of(name, work, assets, arguments.steps)
        options = {"geometry": "on"} if name == _ALWAYS_ON else {}
        scores[name] = one = Scores(work, test, _short(name), model, **options)
        print(f"| {name} | {one.said()} | {one.said(minus=next(iter(scores.values())))} |", flush=True)
    if scores.keys() == VARIANTS.keys():
        draw(scores, work / "ablations.png")
        marked = max(rooms.read_rows(test), key=lambda row: len(row["points"]))
        draw_gates(geovlm.load("small-rgbd").scene(work / marked["media"], points=marked["points"]), work / "gates.png")


if __name__ == "__main__":
    main()
