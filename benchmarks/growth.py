"""How the default model's cost grows: the time of one unit in a usual job, over that in one ten times as large."""

import geovlm
import workload
from bench import NEW_TOKENS
from measure import measured

_QUESTION = "How far is the sofa from the table?"


def _growth(bench, run, usual, large):
    costs = {}
    for size in (usual, large):
        with measured(bench.device) as costs[size]:
            run(size)
    return {
        "ratio": (costs[usual].seconds / usual) / (costs[large].seconds / large),
        "seconds": {size: cost.seconds for size, cost in costs.items()},
        "peak_gib": {size: cost.peak_gib for size, cost in costs.items()},
    }


def _model(bench):
    model = geovlm.load(device=bench.device)
    model.scene(bench.video(), 1).ask(_QUESTION, geometry="on", max_new_tokens=2)
    return model


def _encoded_scene(bench):
    scene = _model(bench).scene(bench.video())
    scene.ask(_QUESTION, geometry="on", max_new_tokens=1)
    return scene


def frames(bench):
    """One cold question on a portrait video."""
    model, video = _model(bench), bench.made("portrait.mp4", lambda path: workload.write_video(path, size=(720, 1280)))
    return _growth(bench, lambda count: model.scene(video, count).ask(_QUESTION, max_new_tokens=NEW_TOKENS), 6, 64)


def questions(bench):
    scene, options = _encoded_scene(bench), {"geometry": "on", "max_new_tokens": NEW_TOKENS}
    return _growth(bench, lambda count: scene.ask(workload.questions(count), **options), 50, 500)


def answers(bench):
    """Eight answers at once, which cannot end early."""
    scene, asked = _encoded_scene(bench), workload.questions(8)
    scene.encoded.assembly.backbone.end_tokens = frozenset()
    return _growth(bench, lambda tokens: scene.ask(asked, geometry="on", max_new_tokens=tokens), 50, 500)
