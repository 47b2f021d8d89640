"""`evaluate`: asking a model every row of a benchmark, and recording how."""

import json
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import asdict
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import Field, NonNegativeInt, PositiveInt

from geovlm.data.loading import FrameRule
from geovlm.data.stream import Failed, Loaded, in_batches, scenes_for
from geovlm.errors import InputError, blame
from geovlm.evaluation.predictions import PREDICTIONS_FILE, Predictions
from geovlm.evaluation.questions import Questions, benchmark_questions, own_questions
from geovlm.evaluation.showing import Control, Showing, contact_sheet
from geovlm.files import PathLike, staged, write_json
from geovlm.inference.features import FeatureCache
from geovlm.inference.options import AskOptions, GeometryMode
from geovlm.inference.sense import answer_each, require_geometry
from geovlm.media import MAX_FRAMES, Sampling
from geovlm.model import checkpoint
from geovlm.model.assembly import Assembly
from geovlm.model.config import Positions
from geovlm.model.turns import Mark
from geovlm.runs import FORMAT_VERSION, RESULTS_FILE, Journal, claimed, require_ours
from geovlm.runtime.devices import Device, DType
from geovlm.runtime.hub import Source
from geovlm.runtime.progress import progress
from geovlm.runtime.ranks import Ranks
from geovlm.scoring.benchmark import Benchmark, Protocol, ScoreOptions
from geovlm.scoring.catalog import BENCHMARKS, find_benchmark

_BENCHMARK_FRAMES = 32
_LIBRARIES = ("geovlm", "torch", "transformers", "av", "pillow")


class EvalOptions(ScoreOptions):
    protocol: str = "paper"
    data: Path | None = None
    media_root: Path | None = None
    limit: PositiveInt | None = None
    geometry: GeometryMode = "auto"
    control: Control | None = None
    cache: Path | None = None
    # By default these are the protocol's, or else the model's.
    frames: int | None = Field(None, ge=1, le=MAX_FRAMES)
    max_new_tokens: PositiveInt | None = None
    reasoning_tokens: NonNegativeInt | None = None
    positions: Positions | None = None


def evaluate(
    benchmark: PathLike,
    model: PathLike | None = None,
    *,
    out: PathLike,
    device: Device = None,
    dtype: DType = None,
    **options: Any,
) -> dict[str, Any]:
    """Run a benchmark, or a file of one's own questions, into the folder `out`. The same call resumes it."""
    chosen, folder = EvalOptions.parse(options, "option"), Path(out).expanduser()
    require_ours(folder, "eval")
    own = Path(benchmark).is_file() or bool(Path(benchmark).suffix)
    task = BENCHMARKS["questions"] if own else find_benchmark(str(benchmark))
    protocol = task.protocol(chosen.protocol)
    if own:
        questions = own_questions(Path(benchmark), chosen.media_root or chosen.data)
    else:
        questions = benchmark_questions(task, protocol, chosen.data, chosen.media_root, chosen)
    questions = questions.first(chosen.limit)
    if chosen.control != "no-images":
        questions.require_some_media()

    ranks = Ranks(device)
    assembly = checkpoint.open_model(
        None if model is None else Source.find(model), ranks.device, dtype, chosen.positions
    )
    showing, asking = _under_protocol(assembly, questions, protocol, chosen, own)
    settings = {
        "benchmark": task.name,
        "protocol": chosen.protocol,
        "data_sha256": questions.sha256(),
        "model": checkpoint.identity(assembly),
        "dtype": assembly.precision,
        "control": chosen.control,
        "frames": showing.rule.frames,
        "sampling": asdict(showing.rule.sampling),
        "crop": showing.crop,
        **asking.model_dump(exclude={"temperature", "seed"}),
    }
    with ExitStack() as held:
        ranks.on_first(lambda: held.enter_context(claimed(folder, "eval", settings)))
        # Rows that failed are tried again: their files may be there now.
        done = ranks.on_first(lambda: [entry["row"] for entry in Journal.of_all_ranks(folder) if "error" not in entry])
        scenes = scenes_for(questions.dataset, np.setdiff1d(questions.chosen, done), ranks)
        with progress(task.name, sum(map(len, scenes)), "question", shown=ranks.is_first) as bar:
            for batch in in_batches(questions.dataset, scenes, showing):
                Journal.of_rank(folder, ranks.rank).append(list(_ask(assembly, questions, batch, asking, folder)))
                bar.update(len(batch))
        made = settings | {"model_name": model and str(model), "device": ranks.device.type}
        made["versions"] = {library: version(library) for library in _LIBRARIES}
        notes = {
            "protocol": chosen.protocol,
            "angles": assembly.config.box_angles,
            "on_demand": assembly.config.on_demand,
        }
        return ranks.on_first(lambda: _conclude(task, questions, folder, chosen, notes, made))


def _under_protocol(
    assembly: Assembly, questions: Questions, protocol: Protocol, chosen: EvalOptions, own: bool
) -> tuple[Showing, AskOptions]:
    """A user's own file is asked as `ask` would. Benchmarks are asked as their authors did."""
    paper = chosen.protocol == "paper" and not own
    geosense = paper and assembly.config.layout == "geosense"
    if geosense and chosen.positions is None and not assembly.config.changes:
        # Through a fault in its code, the released model was scored with other positions than it was trained with.
        assembly.use_positions("flat")
    sampling = Sampling() if own else Sampling("index", skip_last=2 if geosense else 0)
    rule = FrameRule(chosen.frames or (assembly.config.frames if own else _BENCHMARK_FRAMES), sampling)
    cache = FeatureCache(chosen.cache) if chosen.cache else None
    showing = Showing(assembly, questions, rule, paper, protocol.square_mixed_images, chosen.control, cache)

    require_geometry(assembly, chosen.geometry == "on" or chosen.control == "swap-geometry")
    if chosen.control == "swap-geometry" and (chosen.geometry == "off" or len(showing.donors) < 2):
        raise InputError("swapping geometry needs geometry, and at least two scenes")
    limit = protocol.geosense_new_tokens if geosense and protocol.geosense_new_tokens else protocol.max_new_tokens
    return showing, AskOptions(
        geometry=chosen.geometry,
        max_new_tokens=chosen.max_new_tokens or min(limit, assembly.backbone.context // 2),
        reasoning_tokens=chosen.reasoning_tokens,
        repetition_penalty=protocol.repetition_penalty,
    )


def _ask(
    assembly: Assembly, questions: Questions, batch: Sequence[Loaded | Failed], options: AskOptions, folder: Path
) -> Iterator[dict[str, Any]]:
    """A journal entry for each row."""
    yield from ({"row": row.number, "error": row.cause} for row in batch if isinstance(row, Failed))
    rows = [row for row in batch if isinstance(row, Loaded)]
    for row, answer in zip(rows, answer_each([row.question for row in rows], options), strict=True):
        if isinstance(answer, InputError):
            yield {"row": row.number, "error": str(answer)}
            continue
        scene, frames = int(questions.dataset.scenes[row.number]), row.shown.frames
        if frames and not (sheet := folder / "frames" / f"{scene}.jpg").exists():
            with blame(sheet, OSError), staged(sheet) as scratch:
                contact_sheet(frames).save(scratch, "JPEG", quality=70)
        token_pixels = assembly.backbone.merge * assembly.backbone.patch
        grid = row.question.scene.grid
        parts = row.question.turns[-1].parts
        yield {
            "row": row.number,
            **asdict(answer),
            "prompt": "".join(part if isinstance(part, str) else "<image>" for part in _after_frames(parts)),
            "frame_indices": [frame.index for frame in frames],
            "resolution": [tokens * token_pixels for tokens in reversed(grid)] if frames else None,
        }


def _after_frames(parts: Sequence[str | Mark]) -> Sequence[str | Mark]:
    return parts[next((place for place, part in enumerate(parts) if isinstance(part, str)), 0) :]


def _conclude(
    task: Benchmark,
    questions: Questions,
    folder: Path,
    chosen: EvalOptions,
    notes: dict[str, Any],
    made: dict[str, Any],
) -> dict[str, Any]:
    entries: dict[int, dict[str, Any]] = {}
    for entry in Journal.of_all_ranks(folder):
        if "error" not in entry or "error" in entries.get(entry["row"], entry):
            entries[entry["row"]] = entry
    if all("error" in entry for entry in entries.values()):
        raise InputError(f"every row failed; the first: {entries[min(entries)]['error']}")

    dataset = questions.dataset
    with blame(folder, OSError), staged(folder / PREDICTIONS_FILE) as scratch, scratch.open("w") as lines:
        for number in questions.chosen.tolist():
            entry = (
                entries[number] | notes | {"scene": int(dataset.scenes[number]), "source": dataset.rows.place(number)}
            )
            if truth := dataset[number].exchanges[0].answer:
                entry["truth"] = truth
            row = questions.constant | dataset.rows[number] | {"prediction": entry.pop("text", ""), "geovlm": entry}
            lines.write(json.dumps(row, default=_without_pixels) + "\n")
    summary = Predictions(task, folder, chosen.protocol, chosen).summary()
    scoring = chosen.model_dump(mode="json", include=set(ScoreOptions.model_fields) - {"exclude_ids", "proposals"})
    results = {"format_version": FORMAT_VERSION, **summary, "made_with": made | {"scoring": scoring}}
    write_json(folder / RESULTS_FILE, results)
    return results


def _without_pixels(value: object) -> str | None:
    return None if isinstance(value, bytes) else str(value)
