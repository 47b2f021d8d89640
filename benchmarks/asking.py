"""Benchmarks of asking questions and of loading."""

import multiprocessing
from concurrent.futures import ProcessPoolExecutor
from statistics import median

import psutil

import geovlm
import workload
from bench import FRAMES, NEW_TOKENS, QUESTIONS
from measure import measured
from reference import Reference


def many_questions(bench, size):
    """18 questions on a scene, from the file to the answers. A slow baseline is timed on two and scaled."""
    model, video, questions = bench.warm(bench.model(size)), bench.video(), workload.questions(QUESTIONS)
    with measured(bench.device) as ours:
        answers = model.scene(video, FRAMES).ask(questions, max_new_tokens=NEW_TOKENS)
    del model.assembly.encoder_module  # The baseline loads its own, whole.
    reference = Reference(model)
    timed = questions[:2] if size != "small" and bench.device == "cpu" else questions
    with measured(bench.device) as baseline:
        expected = [reference.ask(video, question, FRAMES, NEW_TOKENS) for question in timed]
    baseline_seconds = baseline.seconds * len(questions) / len(timed)
    return {
        "ratio": baseline_seconds / ours.seconds,
        "seconds": ours.seconds,
        "baseline_seconds": baseline_seconds,
        "baseline_questions_timed": len(timed),
        "same_answers": sum(answer.token_ids == ids for answer, ids in zip(answers, expected, strict=False)),
        "peak_gib": ours.peak_gib,
        "baseline_peak_gib": baseline.peak_gib,
        "dtype": str(model.dtype),
    }


def untriggered(bench, method):
    """A cold question that does not ask for geometry, against the plain backbone, in alternating rounds."""
    plain, on_demand = (bench.warm(bench.model("small", one)) for one in ("none", method))
    # A trained model's budget. The question is one that the real weights answer within it.
    options = {"max_new_tokens": 16, "reasoning_tokens": 64}
    question = "Is this picture colourful? Answer yes or no."
    ratios = []
    for _ in range(5):
        seconds = []
        for model in (plain, on_demand):
            with measured(bench.device) as cost:
                answer = model.scene(bench.video(), 4).ask(question, **options)
            seconds.append(cost.seconds)
        ratios.append(seconds[0] / seconds[1])
    encoder_loaded = "encoder_module" in vars(on_demand.assembly)
    return {"ratio": median(ratios), "triggered": answer.triggered, "encoder_loaded": encoder_loaded}


def loading_memory(bench):
    """The weights that a published checkpoint keeps, over the memory that loading and reading them takes."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as fresh_process:
        return fresh_process.submit(_load, bench.vgllm_checkpoint(), bench.device).result()


def _load(folder, device):
    load = geovlm.load
    before = psutil.Process().memory_info().rss / 2**30 if device == "cpu" else 0
    with measured(device) as cost:
        assembly = load(folder, device=device, dtype="bfloat16").assembly
        weights = {*assembly.stock.parameters(), *assembly.network.parameters(), *assembly.encoder_module.parameters()}
        for weight in weights:  # Mapped weights take memory only once they are read.
            weight.max()
    kept, peak = sum(weight.nbytes for weight in weights) / 2**30, cost.peak_gib - before
    return {"ratio": kept / peak, "kept_gib": kept, "peak_gib": peak, "seconds": cost.seconds}
