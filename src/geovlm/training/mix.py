"""The checked data of a run, and the order in which it is seen."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import count

import numpy as np

from geovlm.data.dataset import Dataset, by_scene
from geovlm.data.loading import FrameRule, Shown
from geovlm.errors import InputError
from geovlm.inference.encoded import EncodedScene
from geovlm.model.assembly import Assembly
from geovlm.runtime.ranks import Ranks
from geovlm.training.examples import training_prompts
from geovlm.training.recipe import DataSource, Recipe

_TOKENS_AROUND_FRAME = 8


@dataclass(frozen=True)
class Group:
    """Rows of one file that are about the same frames."""

    dataset: Dataset
    rows: np.ndarray
    draws: np.ndarray  # For each row a number from 0 to 1. It gets geometry if that is below the share.

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, part: slice) -> "Group":
        return Group(self.dataset, self.rows[part], self.draws[part])


Batch = list[Group]


class Mix:
    def __init__(self, sources: Sequence[DataSource], recipe: Recipe) -> None:
        self.sources, self.recipe = sources, recipe
        self.datasets = [Dataset.open(source.file, source.root) for source in sources]
        for dataset in self.datasets:
            dataset.require_answers(asking_is_enough=True)

    def faults(self) -> list[str]:
        return [fault for dataset in self.datasets for fault in dataset.named_faults()]

    def check(self, assembly: Assembly, rule: FrameRule, ranks: Ranks) -> None:
        """Note the rows whose media is bad, that are too long, or that hold nothing for this model to learn."""
        limit = min(self.recipe.max_tokens or assembly.backbone.context, assembly.backbone.context)
        found = ranks.on_first(lambda: [_checked(dataset, assembly, rule, limit) for dataset in self.datasets])
        for dataset, faults in zip(self.datasets, found, strict=True):
            dataset.faults = faults

    def rows_per_epoch(self) -> list[int]:
        sizes = [len(dataset) - len(dataset.faults) for dataset in self.datasets]
        for source, size in zip(self.sources, sizes, strict=True):
            if not size:
                raise InputError(f"{source.file}: none of its rows can be used")
        return [
            source.rows or max(1, round(source.weight * size)) for source, size in zip(self.sources, sizes, strict=True)
        ]

    def steps_per_epoch(self) -> int:
        rows = self.rows_per_epoch()
        return sum(
            -(-some // self.recipe.batch_size) for some in (rows if self.recipe.single_source_batches else [sum(rows)])
        )

    def epoch(self, number: int) -> list[Batch]:
        """Every chosen row once. The last batch may be short."""
        random = np.random.default_rng([self.recipe.seed, number])
        pools = [list(self._groups(*pair, random)) for pair in zip(self.datasets, self.rows_per_epoch(), strict=True)]
        if not self.recipe.single_source_batches:
            pools = [[group for pool in pools for group in pool]]
        batches = [batch for pool in pools for batch in _cut(_shuffled(pool, random), self.recipe.batch_size)]
        return _shuffled(batches, random) if len(pools) > 1 else batches

    def batches(self, start: int) -> Iterator[Batch]:
        """The batches from step `start` on, without end."""
        first, skipped = divmod(start, self.steps_per_epoch())
        for number in count(first):
            yield from self.epoch(number)[skipped if number == first else 0 :]

    def _groups(self, dataset: Dataset, wanted: int, random: np.random.Generator) -> Iterator[Group]:
        good, most = dataset.good, self.recipe.questions_per_scene
        for taken in range(0, wanted, len(good)):
            for rows in by_scene(dataset.scenes, random.permutation(good)[: wanted - taken]):
                group = Group(dataset, rows, random.random(len(rows)))
                yield from (group[start : start + most] for start in range(0, len(rows), most))


def share_of(batch: Batch, ranks: Ranks) -> Batch:
    """This rank's groups. A scene costs more than its questions, so each rank gets as many scenes."""
    return sorted(batch, key=len, reverse=True)[ranks.rank :: ranks.count]


def _shuffled(items: list, random: np.random.Generator) -> list:
    return [items[number] for number in random.permutation(len(items))]


def _cut(groups: list[Group], size: int) -> Iterator[Batch]:
    batch, room = list[Group](), size
    for group in groups:
        while len(group):
            batch.append(group[:room])
            group, room = group[room:], room - len(batch[-1])
            if not room:
                yield batch
                batch, room = [], size
    if batch:
        yield batch


def _checked(dataset: Dataset, assembly: Assembly, rule: FrameRule, limit: int) -> dict[int, str]:
    frames, config = dataset.check_media(rule, assembly.needs_depth), assembly.config
    if not config.on_demand:
        dataset.faults |= dict.fromkeys(
            dataset.only_asking, "it ends by asking for geometry, which this model cannot do"
        )
    # Only rows that could be too long are tokenised. No canvas has twice the tokens that it aims for.
    frame_tokens = 2 * config.tokens_per_frame * (1 + config.has_channel) + _TOKENS_AROUND_FRAME
    most_tokens = frames * frame_tokens + dataset.most_text_tokens * (1 + (config.layout == "geosense"))
    good = dataset.good
    for rows in by_scene(dataset.media, good[most_tokens[good] > limit]):
        shown = None
        for number in rows.tolist():
            record = dataset[number]
            try:
                shown = shown or Shown.of(record, rule)
                grid = EncodedScene(assembly, shown.frames).grid
                prompts = training_prompts(assembly.prompter, record, shown, grid, config.fusion is not None)
                if (length := max(map(len, prompts))) > limit:
                    raise InputError(f"it needs {length:,} tokens, and the limit is {limit:,}")
            except InputError as error:
                dataset.faults[number] = str(error)
    return dataset.faults
