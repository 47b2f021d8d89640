"""`train`: a whole run, from checking its input to the finished model."""

import logging
import math
import os
from contextlib import ExitStack, closing
from itertools import chain, islice
from pathlib import Path
from typing import Any

from geovlm.data.dataset import SKIPPING, refuse
from geovlm.data.loading import FrameRule
from geovlm.errors import InputError
from geovlm.files import PathLike, write_text
from geovlm.inference.features import FeatureCache
from geovlm.model import checkpoint
from geovlm.model.assembly import Assembly
from geovlm.runs import claimed, require_ours
from geovlm.runtime.devices import Device
from geovlm.runtime.progress import progress
from geovlm.runtime.ranks import Ranks
from geovlm.training.learner import Learner
from geovlm.training.loop import loaded, run_batch, share_of_peak
from geovlm.training.mix import Mix
from geovlm.training.passes import Loader
from geovlm.training.recipe import Recipe, load_recipe
from geovlm.training.report import Report
from geovlm.training.saving import Checkpoints
from geovlm.training.start import starting_model, trained_config

logger = logging.getLogger("geovlm")
_LONGEST_UNSAVED = 500


def train(recipe: PathLike | None = None, *, out: PathLike, device: Device = None, **overrides: Any) -> Path:
    """Train a model into the folder `out`, or resume the run there.

    `recipe` is a shipped recipe's name or a YAML file, and `overrides` are its keys, such as
    `model="my-model", data="questions.jsonl", steps=100`.
    """
    plan, folder = load_recipe(recipe, overrides), Path(out).expanduser()
    if not plan.data:
        raise InputError("there is no data to train on; pass --data FILE")
    _require_unfinished(folder)
    mix, validation = Mix(plan.data, plan), Mix(plan.validation, plan)
    if not plan.skip_bad_rows:
        refuse(mix.faults() + validation.faults(), SKIPPING)

    ranks = Ranks(device)
    assembly = starting_model(plan, mix, ranks.device)
    rule = FrameRule(
        plan.frames or assembly.config.frames, seconds_per_frame=plan.seconds_per_frame, fewest=plan.fewest_frames
    )
    for rows in (mix, validation):
        rows.check(assembly, rule, ranks)
    skipped = mix.faults() + validation.faults()
    if not plan.skip_bad_rows:
        refuse(skipped, SKIPPING)
    if plan.train == "trigger" and any(dataset.longest_reasoning for dataset in mix.datasets):
        raise InputError("a trigger alone cannot learn the reasoning in these rows; curate them with --no-reasoning")
    steps = plan.steps or max(plan.fewest_steps, math.ceil(plan.epochs * mix.steps_per_epoch()))

    settings = plan.identity() | {
        "model": checkpoint.identity(assembly),
        "data": _hashes(mix),
        "validation": _hashes(validation),
        "skipped_rows": len(skipped),
    }
    strategy = plan.strategy or ("fsdp" if os.environ.get("ACCELERATE_USE_FSDP") == "true" else "ddp")
    learner = Learner(assembly, plan, ranks, strategy)
    cache = FeatureCache(plan.cache, plan.cache_gb)
    loader = Loader(assembly, rule, _geometry_share(plan, assembly, mix), cache, plan.train == "trigger")
    with ExitStack() as held:

        def claim() -> None:
            held.enter_context(claimed(folder, "train", settings))
            _require_unfinished(folder)
            if skipped:
                write_text(folder / "skipped.txt", "\n".join(skipped) + "\n")
                logger.warning(f"Skipping {len(skipped)} bad rows, which are listed in {folder / 'skipped.txt'}.")

        ranks.on_first(claim)
        checkpoints = Checkpoints(folder, learner, trained_config(assembly, rule.frames, mix))
        start = checkpoints.restore()
        report = held.enter_context(closing(Report(folder, start, ranks)))
        if ranks.is_first:
            resuming = f", resuming after step {start}" if start else ""
            weights = sum(parameter.numel() for parameter in learner.trained.values())
            logger.info(
                f"Training {weights:,} weights on {sum(mix.rows_per_epoch()):,} rows for {steps} steps{resuming}."
            )
        _run_steps(learner, loader, mix, validation, checkpoints, report, range(start, steps))
        report.plot()
        checkpoints.finish()
    return folder


def _run_steps(
    learner: Learner,
    loader: Loader,
    mix: Mix,
    validation: Mix,
    checkpoints: Checkpoints,
    report: Report,
    steps: range,
) -> None:
    recipe, ranks = learner.recipe, learner.ranks
    save_every = recipe.save_every or min(_LONGEST_UNSAVED, math.ceil(steps.stop / 10))
    batches = loaded(learner, loader, islice(mix.batches(steps.start), len(steps)))
    with progress("Training", steps.stop, "step", steps.start, ranks.is_first) as bar:
        for step, trees in enumerate(batches, steps.start + 1):
            totals = run_batch(learner, trees, learn=True)
            norm = learner.normalize(totals.tokens)
            if not math.isfinite(totals.loss + norm):
                raise checkpoints.stopped(f"the loss or its gradient is not finite at step {step}")
            share = share_of_peak(recipe, step - 1, steps.stop)
            learner.update(share)

            figures = totals.figures() | {"gradient_norm": norm, "rate": share * recipe.rate}
            figures |= {f"gate/layer_{layer}": gate for layer, gate in enumerate(learner.gates())}
            saving = step % save_every == 0 or step == steps.stop
            if saving and validation.datasets:
                held_out = next(loaded(learner, loader, [list(chain(*validation.epoch(0)))]))
                figures |= run_batch(learner, held_out, learn=False).figures("validation_")
            report.add(step, figures)
            if saving:
                checkpoints.save(step)
            bar.set_postfix(loss=figures["loss"], refresh=False)
            bar.update()


def _require_unfinished(folder: Path) -> None:
    require_ours(folder, "train")
    if (folder / checkpoint.CONFIG_FILE).exists():
        raise InputError(f"{folder}: this run is finished; to train on from it, pass it as --model with a new --out")


def _geometry_share(recipe: Recipe, assembly: Assembly, mix: Mix) -> float:
    if assembly.config.fusion is None:
        return 0
    if recipe.geometry_share is not None:
        return recipe.geometry_share
    if not assembly.config.on_demand:
        return 1
    # Curated data says which rows need geometry. Other data aligns the model, with and without it.
    return 0 if any(dataset.decides_geometry for dataset in mix.datasets) else 0.5


def _hashes(mix: Mix) -> list[list[object]]:
    return [[dataset.hash, rows] for dataset, rows in zip(mix.datasets, mix.rows_per_epoch(), strict=True)]
