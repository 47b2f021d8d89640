"""Benchmarks of training, in questions a second, from the files to the optimiser's step."""

import json
import tempfile
from pathlib import Path

import torch.nn.functional as F

import workload
from bench import FRAMES
from geovlm.data.loading import FrameRule
from geovlm.inference.features import FeatureCache
from geovlm.runtime.ranks import Ranks
from geovlm.training.learner import Learner
from geovlm.training.loop import loaded, run_batch
from geovlm.training.mix import Mix
from geovlm.training.passes import Loader
from geovlm.training.recipe import Recipe
from measure import measured
from reference import Reference

ROUNDS, FEWEST_QUESTIONS = 2, 4


def questions_a_second(bench, per_scene, cached=False):
    """LoRA on the small model with 4 frames, or on a GPU at paper size. `cached` times a second epoch.

    The two sides take turns, a step each, so that a drifting clock speed favours neither.
    """
    size, frames = ("small", 4) if bench.device == "cpu" else ("guide-5b", FRAMES)
    model, count = bench.warm(bench.model(size)), max(per_scene, FEWEST_QUESTIONS)
    rows = [
        {"media": str(bench.video(number // per_scene)), "question": question, "answer": str(number)}
        for number, question in enumerate(workload.questions(count))
    ]
    with tempfile.TemporaryDirectory() as folder:
        (data := Path(folder, "rows.jsonl")).write_text("".join(json.dumps(row) + "\n" for row in rows))
        recipe = Recipe(data=data)
        reference, mix = Reference(model), Mix(recipe.data, recipe)
        learner = Learner(model.assembly, recipe, Ranks(bench.device), "ddp")

        def our_step():
            # A new cache each time, so that nothing is reused from memory.
            cache = FeatureCache(Path(folder, "cache") if cached else None)
            for trees in loaded(learner, Loader(model.assembly, FrameRule(frames), 1, cache), mix.epoch(0)):
                learner.normalize(run_batch(learner, trees, learn=True).tokens)
                learner.update(1)

        @reference.stock_kernels()
        def their_step():
            for row in rows[:FEWEST_QUESTIONS]:
                images = reference.images(row["media"], frames)
                with learner.precision():
                    logits, ids = reference.logits(images, [row["question"], row["answer"]])
                labels = ids.clone()
                labels[:-4] = -100
                F.cross_entropy(logits[:-1], labels[1:]).backward()
            learner.normalize(FEWEST_QUESTIONS)
            learner.update(1)

        our_step()  # It makes the optimiser's state, and fills the cache.
        seconds = {our_step: 0, their_step: 0}
        for step in list(seconds) * ROUNDS:
            with measured(bench.device) as cost:
                step()
            seconds[step] += cost.seconds / ROUNDS
    speed, baseline_speed = count / seconds[our_step], FEWEST_QUESTIONS / seconds[their_step]
    return {"ratio": speed / baseline_speed, "questions_a_second": speed, "baseline_questions_a_second": baseline_speed}
