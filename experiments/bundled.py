"""Trains a bundled model, or its control without geometry, from nothing but seeds. The same command resumes it.

python experiments/bundled.py rgbd|video|rgbd-control|video-control --work DIR --assets DIR
"""

import argparse
from pathlib import Path

import geovlm
import rooms
from geovlm.model import checkpoint
from geovlm.runtime.tensors import TensorFiles

DTYPE = "bfloat16"
# Only rows on which geometry made the difference are kept: with so weak a backbone, most others are misses.
CURATION = {"reasoning": False, "rest_share": 0, "max_new_tokens": 12, "dtype": DTYPE}
_CURATED_SCENES = {"points": 12, "four": 4}


def trained(recipe, out, **overrides):
    if not (out / checkpoint.CONFIG_FILE).exists():
        geovlm.train(recipe, out=out, cache=out.parents[1] / "cache", **overrides)
    return out


def aligned(name, work, assets):
    """On marked points alone, then on every type, and for plain video briefly on colour alone."""
    runs, control = work / "runs", "-control" * name.endswith("control")
    recipe = "small-no-geometry" if control else "small-rgbd"
    model = trained(recipe, runs / f"rgbd{control}-points", data=rooms.points_file(work, assets))
    model = trained(recipe, runs / f"rgbd{control}-aligned", model=model, data=rooms.training_file(work, assets))
    if name.startswith("rgbd"):
        return model
    overrides = {"encoder": None} if control else {}
    return trained(
        "small-video", runs / f"{name}-aligned", model=model, data=rooms.colour_file(work, assets), **overrides
    )


def curated(model, work, assets):
    if not (file := work / f"{model.name}-curated.jsonl").exists():
        rows = [
            row
            for name, count in _CURATED_SCENES.items()
            for row in rooms.training_rows(work, assets, name)
            if rooms.scene_number(row) < count and row["question_type"] not in rooms.GENERAL + rooms.BOXES
        ]
        asked = rooms.write_rows(work / f"{model.name}-to-curate.jsonl", rows)
        geovlm.curate(model, asked, file, cache=work / "cache", **CURATION)
    return file


def halved(model, folder):
    """The model in bfloat16, in which it was trained to compute."""
    tensors = TensorFiles.open(model / checkpoint.WEIGHTS_FILE)
    folder.mkdir(parents=True, exist_ok=True)
    checkpoint.write(folder, checkpoint.read_config(model), {name: one.bfloat16() for name, one in tensors.items()})
    return folder


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("name", choices=["rgbd", "video", "rgbd-control", "video-control"])
    parser.add_argument("--work", type=Path, required=True, help="for the data, the runs and 20 GB of features")
    parser.add_argument("--assets", type=Path, help="a folder of meshes for `geovlm synth`")
    arguments = parser.parse_args()
    name, work, assets = arguments.name, arguments.work.resolve(), arguments.assets

    model = aligned(name, work, assets)
    if not name.endswith("control"):
        import general  # It needs scikit-image.

        data = [curated(model, work, assets), general.deciding_file(work, DTYPE)]
        model = trained("small-perception", model.with_name(f"{model.name}-perception"), model=model, data=data)
    print(halved(model, work / f"small-{name}"))


if __name__ == "__main__":
    main()
