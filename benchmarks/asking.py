"""Benchmarks of asking questions."""

import gc
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from statistics import median

import torch

import geovlm
import workload
from bench import FRAMES, NEW_TOKENS, QUESTIONS
from geovlm.model.checkpoint import DEFAULT_BACKBONE
from measure import Cost, measured, split
from reference import Reference

_EXAMPLE = Path(__file__).parents[1] / "examples/room.mp4"


@dataclass(frozen=True)
class Run:
    cost: Cost
    answers: list  # Token ids.
    parts: dict  # Seconds.
    logits: torch.Tensor  # Those of the first question's first token.


def _ours(bench, model, frames, count):
    seen, assembly = [], model.assembly
    modules = {"encoder": assembly.encoder_module, "tower": assembly.backbone.parts(assembly.stock).tower}
    hook = assembly.network.register_forward_hook(lambda module, arguments, logits: seen.append(logits[:1].float()))
    with hook, split(bench.device, modules | {"decoder": assembly.network}) as parts, measured(bench.device) as cost:
        answers = model.scene(bench.video(), frames).ask(workload.questions(count), max_new_tokens=NEW_TOKENS)
    return Run(cost, [answer.token_ids for answer in answers], parts, torch.cat(seen)[0].cpu())


@cache
def _runs(bench, size, frames):
    """Ours on one question and on 18, then the baseline. A slow baseline is timed on one question."""
    model = bench.warm(bench.model(size))
    if bench.device != "cpu":  # There, the first run at each size chooses kernels and grows the allocator's pool.
        _ours(bench, model, frames, QUESTIONS)
    cold, many = (_ours(bench, model, frames, count) for count in (1, QUESTIONS))
    del model.assembly.encoder_module  # The baseline loads its own, whole.
    reference = Reference(model)
    reference.ask(bench.video(), "Warm up.", 1 if bench.device == "cpu" else frames, 2)
    count = QUESTIONS if size == "small" else 1 if bench.device == "cpu" else 3
    modules = {"tower": model.assembly.backbone.parts(reference.stock).tower, "decoder": reference.network.decoder}
    seen = []
    hook = reference.stock.lm_head.register_forward_hook(lambda module, arguments, logits: seen.append(logits[0, -1]))
    with hook, split(bench.device, modules) as parts, measured(bench.device) as cost:
        answers = [reference.ask(bench.video(), one, frames, NEW_TOKENS) for one in workload.questions(count)]
    parts["encoder_and_rest"] = cost.seconds - sum(parts.values())
    parts = {name: seconds / count for name, seconds in parts.items()}
    return cold, many, Run(cost, answers, parts, seen[0].float().cpu())


def _compared(ours, baseline):
    baseline_seconds = baseline.cost.seconds * len(ours.answers) / len(baseline.answers)
    same = [one == other for one, other in zip(ours.answers, baseline.answers, strict=False)]
    return {
        "ratio": baseline_seconds / ours.cost.seconds,
        "seconds": ours.cost.seconds,
        "baseline_seconds": baseline_seconds,
        "baseline_questions_timed": len(baseline.answers),
        "same_answers": f"{sum(same)} of {len(same)}",
        "logit_error": _logit_error(ours, baseline),
        "peak_gib": ours.cost.peak_gib,
        "baseline_peak_gib": baseline.cost.peak_gib,
        "parts": ours.parts,
        "baseline_parts_a_question": baseline.parts,
    }


def cold_question(bench, size, frames=FRAMES):
    """From the file to the answer, with the model loaded."""
    cold, _, baseline = _runs(bench, size, frames)
    return _compared(cold, baseline)


def many_questions(bench, size, frames=FRAMES):
    _, many, baseline = _runs(bench, size, frames)
    return _compared(many, baseline)


def lossy_question(bench, size):
    if bench.device != "cpu":
        return {"ratio": None, "skipped": "int8 is for CPUs"}
    exact, _, baseline = _runs(bench, size, FRAMES)
    gc.collect()
    lossy = _ours(bench, bench.warm(bench.model(size, dtype="int8")), FRAMES, 1)
    return _compared(lossy, baseline) | {"logit_error": _logit_error(lossy, exact)}


def lossy_on_real_weights(bench):
    """The default backbone in int8 against itself in bfloat16, on 18 questions about the example room."""
    runs = []
    for dtype in ("bfloat16", "int8"):
        model, seen = bench.warm(geovlm.load(DEFAULT_BACKBONE, device="cpu", dtype=dtype)), []
        model.assembly.network.register_forward_hook(lambda module, arguments, logits, seen=seen: seen.append(logits))
        with measured("cpu") as cost:
            answers = model.scene(_EXAMPLE, FRAMES).ask(workload.questions(QUESTIONS), max_new_tokens=NEW_TOKENS)
        runs.append(Run(cost, [one.token_ids for one in answers], {}, torch.cat(seen)[:QUESTIONS].float()))
    exact, lossy = runs
    figures = _compared(lossy, exact)
    return {key: figures[key] for key in ("ratio", "same_answers", "logit_error")}


def _logit_error(run, other):
    """That of the first token's logits, as a share of their spread."""
    return float((run.logits - other.logits).std() / other.logits.std())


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
