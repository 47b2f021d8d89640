"""From groups of rows to the packed sequences of forward passes."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from geovlm.data.loading import FrameRule, Shown
from geovlm.errors import InputError, blame
from geovlm.inference.encoded import EncodedScene
from geovlm.inference.features import FeatureCache
from geovlm.model.assembly import Assembly
from geovlm.model.network import Pack
from geovlm.model.packing import Packer, Run
from geovlm.model.prompt import Prompt
from geovlm.training.examples import training_prompts
from geovlm.training.mix import Group


@dataclass(frozen=True)
class Tree:
    """Prompts that share one prefix."""

    scene: EncodedScene
    prompts: list[Prompt]

    def __len__(self) -> int:
        return self.prompts[0].shared + sum(len(prompt) - prompt.shared for prompt in self.prompts)


@dataclass(frozen=True)
class Loader:
    assembly: Assembly
    rule: FrameRule
    geometry_share: float
    cache: FeatureCache
    trigger_only: bool = False  # Then only the first token of a reply without geometry teaches anything.

    def __call__(self, group: Group) -> list[Tree]:
        """Decode a group's frames and tokenise its rows. It reads no weights, so threads can run it ahead."""
        records = [group.dataset[number] for number in group.rows.tolist()]
        with blame(group.dataset.rows.place(int(group.rows[0])), InputError):
            shown = Shown.of(records[0], self.rule)
            scene = EncodedScene(self.assembly, shown.frames, cache=self.cache)
        sharing: dict[tuple[bool, bytes], list[Prompt]] = {}
        for record, draw in zip(records, group.draws, strict=True):
            geometry = draw < self.geometry_share
            for prompt in training_prompts(self.assembly.prompter, record, shown, scene.grid, geometry):
                if not self.trigger_only:
                    sharing.setdefault(prompt.prefix_key, []).append(prompt)
                elif not prompt.uses_geometry:
                    sharing.setdefault(prompt.prefix_key, []).append(prompt.to_first_reply_token())
        scene.resize_ahead(any(geometry for geometry, _ in sharing))
        return [Tree(scene, prompts) for prompts in sharing.values()]


@dataclass(frozen=True)
class Pass:
    pack: Pack
    keep: Tensor  # (supervised,) the places whose logits predict
    targets: Tensor  # these tokens, prompt by prompt.
    prompts: list[Prompt]


def in_passes(trees: Iterable[Tree], tokens: int) -> Iterator[list[Tree]]:
    """Runs of trees of at most `tokens` in all, or of one larger tree."""
    run: list[Tree] = []
    for tree in trees:
        if run and sum(map(len, run)) + len(tree) > tokens:
            yield run
            run = []
        run.append(tree)
    if run:
        yield run


def pack(assembly: Assembly, trees: Sequence[Tree]) -> Pass:
    """With no trees, a pass that teaches nothing: it keeps an idle rank in step with the others."""
    packer = Packer(assembly.placement)
    keep, targets = [np.empty(0, int)], [np.empty(0, int)]
    for tree in trees:
        prefix = packer.add_prefix(tree.prompts[0], tree.scene)
        branches = packer.add_branches([Run.of(number, prompt) for number, prompt in enumerate(tree.prompts)], prefix)
        for prompt, branch in zip(tree.prompts, branches, strict=True):
            places = np.r_[prefix, branch]
            keep.append(places[prompt.replies_at - 1])
            targets.append(prompt.ids[prompt.replies_at])
    if not trees:
        packer.add_branches([Run(0, np.zeros(1, int), np.zeros((3, 1), int), False)], slice(0, 0))
    kept, wanted = (torch.as_tensor(np.concatenate(part), device=assembly.device) for part in (keep, targets))
    return Pass(packer.finish(), kept, wanted, [prompt for tree in trees for prompt in tree.prompts])
