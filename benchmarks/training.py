"""Benchmarks of training, in questions a second, from the files to the optimiser's step."""

import json
import tempfile
from pathlib import Path

import torch.nn.functional as F

import workload
from bench import FRAMES
from geovlm.data.loading import FrameRule
from geovlm.runtime.ranks import Ranks
from geovlm.training.features import FeatureCache
from geovlm.training.learner import Learner
from geovlm.training.loop import loaded, run_batch
from geovlm.training.mix import Mix
from geovlm.training.passes import Loader
from geovlm.training.recipe import Recipe
from measure import measured
from reference import Reference

BATCH = 8


def questions_a_second(bench, per_scene, cached=False):
    """LoRA on the small model with 4 frames, or on a GPU at paper size. `cached` times a second epoch."""
    size, frames = ("small", 4) if bench.device == "cpu" else ("guide-5b", FRAMES)
    model = bench.warm(bench.model(size))
    count = BATCH if per_scene == 1 else 2 * BATCH
    rows = [
        {"media": str(bench.video(number // per_scene)), "question": question, "answer": str(number)}
        for number, question in enumerate(workload.questions(count))
    ]
    with tempfile.TemporaryDirectory() as folder:
        (data := Path(folder, "rows.jsonl")).write_text("".join(json.dumps(row) + "\n" for row in rows))
        recipe = Recipe(data=data, batch_size=BATCH)
        reference, mix = Reference(model), Mix(recipe.data, recipe)
        learner = Learner(model.assembly, recipe, Ranks(bench.device), "ddp")
        for _ in range(1 + cached):
            # A new cache each time, so that the second epoch reads the disk and not the memory.
            cache = FeatureCache(Path(folder, "cache") if cached else None, 50e9)
            with measured(bench.device) as ours:
                for trees in loaded(learner, Loader(model.assembly, FrameRule(frames), 1, cache), mix.epoch(0)):
                    learner.normalize(run_batch(learner, trees, learn=True).tokens)
                    learner.update(1)

    with measured(bench.device) as baseline:
        for row in rows[:BATCH]:
            with learner.precision():
                logits, ids = reference.logits(reference.images(row["media"], frames), [row["question"], row["answer"]])
            labels = ids.clone()
            labels[:-4] = -100
            F.cross_entropy(logits[:-1], labels[1:]).backward()
        learner.normalize(BATCH)
        learner.update(1)
    speed, baseline_speed = count / ours.seconds, BATCH / baseline.seconds
    return {"ratio": speed / baseline_speed, "questions_a_second": speed, "baseline_questions_a_second": baseline_speed}
