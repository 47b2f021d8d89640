"""Benchmarks of long answers: tokens a second after the first, against stock `generate`."""

import json
import re
import time
from functools import cache

import numpy as np
import torch

from reference import Reference

_PLAIN_TOKENS, _BOXES = 48, 8
_LABELS = ["chair", "table", "pillow", "cabinet", "door", "window", "lamp", "box", "book", "picture"]
_FIRST_ID = 300  # Past any tokenizer's leading special tokens.


def _boxes():
    """A detection reply with random numbers, cut into tokens as Qwen cuts: words, single digits, runs of signs."""
    random = np.random.default_rng(0)
    low, high = [-2, -1, 1] + [0.1] * 3 + [-3] * 3, [2, 1, 4] + [1.2] * 3 + [3] * 3
    found = [
        {"label": random.choice(_LABELS), "bbox_3d": random.uniform(low, high).round(2).tolist()} for _ in range(_BOXES)
    ]
    pieces = re.findall(r"[a-z]+|\d| ?[^\sa-z\d]+\n?|\s", ",\n".join(map(json.dumps, found)))
    return (_FIRST_ID + np.unique(pieces, return_inverse=True)[1]).tolist()


def _reciting(scene, script):
    """Tokens a second, where the model does all its arithmetic and is then made to say `script`."""
    starts = []

    def dictate(module, arguments, logits):
        positions = arguments[0].positions[0, arguments[1]]
        if not starts:
            starts.extend([int(positions[0]), time.perf_counter()])
        return logits.scatter(1, positions.new_tensor(script)[positions - starts[0], None], torch.inf)

    with scene.encoded.assembly.network.register_forward_hook(dictate):
        answer = scene.ask("Go on.", max_new_tokens=len(script))
    assert answer.token_ids == script
    return (len(script) - 1) / (time.perf_counter() - starts[1])


@cache
def _rates(bench, size):
    model = bench.warm(bench.model(size))
    scene = model.scene(bench.video(), 1)
    scene.ask("Warm up.", max_new_tokens=2)
    plain, boxes = (_reciting(scene, one) for one in (list(range(_FIRST_ID, _FIRST_ID + _PLAIN_TOKENS)), _boxes()))
    reference, stamps = Reference(model), []
    reference.stock.generation_config.min_new_tokens = _PLAIN_TOKENS
    with reference.stock.lm_head.register_forward_hook(lambda *_: stamps.append(time.perf_counter())):
        reference.ask(bench.video(), "Go on.", 1, _PLAIN_TOKENS, geometry=False)
    return {"plain": plain, "boxes": boxes}, (len(stamps) - 1) / (stamps[-1] - stamps[0])


def long_answer(bench, size, kind):
    """A `plain` reply never repeats a token, so nothing in it can be guessed."""
    ours, baseline = _rates(bench, size)
    return {"ratio": ours[kind] / baseline, "tokens_a_second": ours[kind], "baseline_tokens_a_second": baseline}
