"""GeoSense's data curation: find the rows on which geometry changes whether a model is right."""

import logging
import math
import shutil
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveInt

from geovlm.data.dataset import SKIPPING, Dataset, refuse
from geovlm.data.loading import FrameRule, Shown
from geovlm.data.stream import Failed, Loaded, in_batches, scenes_for
from geovlm.errors import InputError
from geovlm.files import PathLike, write_text
from geovlm.inference.encoded import EncodedScene
from geovlm.inference.features import FeatureCache
from geovlm.inference.options import AskOptions
from geovlm.inference.sense import answer_each
from geovlm.media import MAX_FRAMES
from geovlm.model import checkpoint
from geovlm.model.turns import Turn
from geovlm.runs import Journal, claimed, require_ours
from geovlm.runtime.devices import Device, DType
from geovlm.runtime.hub import Source
from geovlm.runtime.progress import progress
from geovlm.runtime.ranks import Ranks
from geovlm.scoring import judge
from geovlm.settings import Settings
from geovlm.training import reasoning
from geovlm.training.curated_rows import write_curated
from geovlm.training.recipe import Share

logger = logging.getLogger("geovlm")
# Right (T) or wrong (F), with geometry and then without.
NEEDED, NOISE, QUADRANTS = "TF", "FT", ("TT", "TF", "FT", "FF")
_USUAL_REST_SHARE, _HIGHEST_TRIGGER_RATE = 0.1, 1 / 3


class CurationOptions(Settings):
    frames: int | None = Field(None, ge=1, le=MAX_FRAMES)
    max_new_tokens: PositiveInt = 64
    tolerance: NonNegativeFloat = judge.DEFAULT_TOLERANCE
    rest_share: Share | None = None  # Of the rows on which geometry changes nothing, those that are kept.
    reasoning: bool = True  # Whether a sentence leads up to each trigger.
    cache: Path | None = None
    skip_bad_rows: bool = False
    seed: NonNegativeInt = 0


@dataclass(frozen=True)
class Curation:
    """Row counts by quadrant: T or F for right or wrong, with geometry and then without. Text rows are "text"."""

    judged: dict[str, int]
    written: dict[str, int]
    own_reasoning: int  # Strategy A rows whose reasoning is the model's own.
    skipped: list[str]

    @property
    def trigger_rate(self) -> float:
        return self.written[NEEDED] / max(1, sum(self.written.values()))


def curate(
    model: PathLike,
    data: PathLike,
    out: PathLike,
    *,
    media_root: PathLike | None = None,
    device: Device = None,
    dtype: DType = None,
    **options: Any,
) -> Curation:
    """Answer each row of `data` with and without geometry, and write training rows to the new file `out`."""
    chosen, target = CurationOptions.parse(options, "option"), Path(out).expanduser()
    work = target.with_name(target.name + ".work")
    if target.exists():
        raise InputError(f"{target}: already exists; choose another path")
    require_ours(work, "curate")
    dataset = Dataset.open(Path(data), None if media_root is None else Path(media_root))
    dataset.require_answers(asking_is_enough=False)
    ranks = Ranks(device)
    assembly = checkpoint.open_model(Source.find(model), ranks.device, dtype)
    if assembly.config.fusion is None:
        raise InputError(f"{model}: it has no geometry, so there is nothing to compare")
    rule = FrameRule(chosen.frames or assembly.config.frames)
    cache = FeatureCache(chosen.cache) if chosen.cache else None
    dataset.faults = ranks.on_first(lambda: (dataset.check_media(rule, assembly.needs_depth), dataset.faults)[1])
    if not chosen.skip_bad_rows:
        refuse(dataset.named_faults(), SKIPPING)

    settings = chosen.model_dump(include={"frames", "max_new_tokens", "tolerance", "reasoning"})
    settings |= {"model": checkpoint.identity(assembly), "dtype": assembly.precision, "data": dataset.hash}
    with ExitStack() as held:
        ranks.on_first(lambda: held.enter_context(claimed(work, "curate", settings)))
        done = ranks.on_first(lambda: [entry["row"] for entry in Journal.of_all_ranks(work)])
        scenes = scenes_for(dataset, np.setdiff1d(dataset.good, done), ranks)

        def prepare(number: int) -> tuple[Shown, EncodedScene]:
            shown = Shown.of(dataset[number], rule)
            return shown, EncodedScene(assembly, shown.frames, cache=cache)

        with progress("Curating", sum(map(len, scenes)), "row", shown=ranks.is_first) as bar:
            for batch in in_batches(dataset, scenes, prepare):
                Journal.of_rank(work, ranks.rank).append(list(_judge(batch, chosen)))
                bar.update(len(batch))
        result = ranks.on_first(lambda: _conclude(dataset, work, target, chosen))
    ranks.on_first(lambda: shutil.rmtree(work))
    return result


def _judge(batch: Sequence[Loaded | Failed], options: CurationOptions) -> Iterator[dict[str, Any]]:
    """A journal entry for each row. A row of several exchanges is judged by its first."""
    yield from ({"row": row.number, "error": row.cause} for row in batch if isinstance(row, Failed))
    loaded = [row for row in batch if isinstance(row, Loaded)]
    yield from ({"row": row.number, "quadrant": "text"} for row in loaded if not _sees(row))
    rows = list(filter(_sees, loaded))
    questions = [row.question for row in rows]
    off = AskOptions(geometry="off", max_new_tokens=options.max_new_tokens)
    without, with_geometry = (answer_each(questions, one) for one in (off, off.replace(geometry="on")))

    needing = []
    for row, *answers in zip(rows, with_geometry, without, strict=True):
        if error := next((one for one in answers if isinstance(one, InputError)), None):
            yield {"row": row.number, "error": str(error)}
            continue
        question, truth = row.question.turns[-1].text, row.record.exchanges[0].answer or ""
        quadrant = "".join("FT"[judge.is_right(question, truth, str(one), options.tolerance)] for one in answers)
        if quadrant == NEEDED and options.reasoning:
            needing.append(row)
        else:
            yield {"row": row.number, "quadrant": quadrant}

    # The request follows the question, so it is one more branch of the plain prefix.
    asked = [
        replace(row.question, turns=[*turns[:-1], Turn("user", (*turns[-1].parts, reasoning.REQUEST))])
        for row in needing
        for turns in [row.question.turns]
    ]
    for row, thought in zip(needing, answer_each(asked, off.replace(max_new_tokens=reasoning.TOKENS)), strict=True):
        question, truth = row.question.turns[-1].text, row.record.exchanges[0].answer or ""
        own = None if isinstance(thought, InputError) else reasoning.usable(thought, question, truth)
        yield {"row": row.number, "quadrant": NEEDED, "reasoning": own}


def _sees(row: Loaded) -> bool:
    return any(turn.frames for turn in row.question.turns)


def _conclude(dataset: Dataset, work: Path, target: Path, options: CurationOptions) -> Curation:
    entries = {}
    for entry in Journal.of_all_ranks(work):
        if "error" in entry:
            dataset.faults[entry["row"]] = entry["error"]
        else:
            entries[entry["row"]] = entry
    if not options.skip_bad_rows:
        refuse(dataset.named_faults(), " (the work is kept; run again with --skip-bad-rows)")
    if not entries:
        raise InputError(f"{dataset.rows.path}: none of its rows can be used")

    judged = Counter(entry["quadrant"] for entry in entries.values())
    rest = sorted(number for number, entry in entries.items() if entry["quadrant"] not in (NEEDED, NOISE))
    if options.rest_share is None:
        diluting = judged[NEEDED] / _HIGHEST_TRIGGER_RATE - judged[NEEDED] - judged[NOISE]
        wanted = math.ceil(max(diluting, _USUAL_REST_SHARE * len(rest)))
    else:
        wanted = round(options.rest_share * len(rest))
    dropped = set(np.random.default_rng(options.seed).permutation(rest)[wanted:].tolist())
    kept = [entries[number] for number in sorted(entries) if number not in dropped]
    if not kept:
        raise InputError("geometry changed no row's answer, so there is nothing to write; raise --rest-share")
    if skipped := dataset.named_faults():
        write_text(listed := target.with_name(target.name + ".skipped.txt"), "\n".join(skipped) + "\n")
        logger.warning(f"Skipped {len(skipped)} bad rows, which are listed in {listed}.")
    write_curated(dataset, kept, target)

    written, names = Counter(entry["quadrant"] for entry in kept), (*QUADRANTS, "text")
    own = sum(bool(entry.get("reasoning")) for entry in kept)
    return Curation({name: judged[name] for name in names}, {name: written[name] for name in names}, own, skipped)
