"""The papers' ablations at a small scale: the distance to a marked point in one RGB-D frame. It resumes.

python experiments/ablations.py [VARIANT ...] --work DIR --assets DIR
It prints a table, and once every variant has run it draws ablations.png in the work folder.
"""

import argparse
from pathlib import Path

from matplotlib.figure import Figure

import geovlm
import rooms
from bundled import DTYPE, trained
from geovlm.training.recipe import load_recipe
from scores import Scores

_GATINGS = {
    "ungated": {"token_gate": False, "layer_gate": False},
    "token-gate": {"layer_gate": False},
    "both-gates": {},
}
# name: (method, options)
VARIANTS = {
    "no-geometry": ("none", {}),
    "addition": ("vgllm", {}),
    **{f"guide-{m}-{name}": ("guide", {"layers": m, **gates}) for m in (3, 6) for name, gates in _GATINGS.items()},
    "channel": ("geosense", {"on_demand": False}),
    "geosense": ("geosense", {}),
}
_TEST = {"scenes": 150, "frames": 1, "seed": 1001, "each_type": 4}
_CURATED_ROWS = 300


def model_of(name, work, assets, steps):
    """All have the bundled RGB-D model's first stage, and differ only in their fusion."""
    (method, changes), build = VARIANTS[name], load_recipe("small-rgbd").build
    kept = {"none": ("tokens_per_frame", "adapter_rank"), "guide": build.options}.get(
        method, ("tokens_per_frame", "adapter_rank", "projector_hidden", "projector_scale")
    )
    options = {key: build.options[key] for key in kept if key != "plain_tokens_per_frame"} | changes
    data, out = rooms.points_file(work, assets), work / "runs" / f"ablation-{name}"
    model = trained("small-rgbd", out, build=build.replace(method=method, options=options), data=data, steps=steps)
    if name != "geosense":
        return model
    if not (curated := work / "ablation-curated.jsonl").exists():
        some = rooms.write_rows(work / "ablation-to-curate.jsonl", rooms.read_rows(data)[:_CURATED_ROWS])
        geovlm.curate(model, some, curated, dtype=DTYPE, reasoning=False, rest_share=0, max_new_tokens=12)
    return trained("small-perception", out.with_name(f"{out.name}-perception"), model=model, data=curated)


def draw(scores, file):
    figure = Figure((7, 3.6), layout="constrained")
    axes, means = figure.subplots(), [one.mean() for one in scores.values()]
    spans = [[abs(end - one.mean()) for end in one.span()] for one in scores.values()]
    axes.barh(list(scores), means, xerr=list(zip(*spans, strict=True)), color="#4878a8")
    axes.set(xlabel="MRA of the distance to a marked point, with its 95% interval", xlim=(0, 100))
    axes.invert_yaxis()
    figure.savefig(file, dpi=110)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("variants", nargs="*", default=VARIANTS, help=f"among: {', '.join(VARIANTS)}")
    parser.add_argument("--work", type=Path, required=True)
    parser.add_argument("--assets", type=Path, help="a folder of meshes for `geovlm synth`")
    parser.add_argument("--steps", type=int, default=120)
    arguments = parser.parse_args()
    work, assets = arguments.work.resolve(), arguments.assets
    rows = rooms.synthesized(work, "ablation", assets=assets, **_TEST)
    test = rooms.write_rows(work / "ablation.jsonl", [row for row in rows if row["question_type"] == "point_distance"])
    scores = {}
    for name in arguments.variants:
        scores[name] = one = Scores(work, test, name, model_of(name, work, assets, arguments.steps))
        print(f"| {name} | {one.said()} | {one.said(minus=next(iter(scores.values())))} |", flush=True)
    if scores.keys() == VARIANTS.keys():
        draw(scores, work / "ablations.png")


if __name__ == "__main__":
    main()
