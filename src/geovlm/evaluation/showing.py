"""What a row's model is shown: its frames under the protocol, or a control's stand-ins."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal

import numpy as np
from PIL import Image, ImageOps

from geovlm.data.loading import FrameRule, Shown
from geovlm.errors import InputError
from geovlm.evaluation.questions import Questions
from geovlm.inference.encoded import EncodedScene
from geovlm.inference.features import FeatureCache
from geovlm.media import Frame
from geovlm.media.sampling import evenly
from geovlm.model.assembly import Assembly
from geovlm.model.views import Views

Control = Literal["swap-geometry", "no-images", "noise-images"]
_DONORS_TRIED = 8


@dataclass(frozen=True)
class Showing:
    assembly: Assembly
    questions: Questions
    rule: FrameRule
    crop: bool
    square_mixed_images: bool
    control: Control | None
    cache: FeatureCache | None

    def __call__(self, number: int) -> tuple[Shown, EncodedScene]:
        if self.control == "no-images":
            shown = Shown([], [0] * len(self.questions.dataset[number].media))
        else:
            shown = Shown.of(self.questions.record(number), self.rule)
        frames = shown.frames
        if self.square_mixed_images and len({frame.image.size for frame in frames}) > 1:
            frames = [Frame(_centre_square(frame.image), frame.source, frame.index) for frame in frames]
        if self.control == "noise-images":
            random = np.random.default_rng(self.questions.dataset.scenes[number])
            noise = (random.integers(0, 256, (frame.image.height, frame.image.width, 3), np.uint8) for frame in frames)
            frames = [replace(frame, image=Image.fromarray(one)) for frame, one in zip(frames, noise, strict=True)]
        scene = EncodedScene(self.assembly, frames, self.crop, self.cache)
        if self.control == "swap-geometry" and frames:
            other = self._another_scene(number)
            picked = np.linspace(0, len(other) - 1, len(frames)).astype(int)
            scene.geometry_views = Views([other[index] for index in picked], scene.views.canvas)
        return replace(shown, frames=frames), scene

    @cached_property
    def donors(self) -> list[int]:
        """One row for each set of media, in a fixed random order: neighbouring rows are often of one room."""
        dataset, chosen = self.questions.dataset, self.questions.chosen
        firsts = chosen[np.unique(dataset.media[chosen], return_index=True)[1]]
        return [number for number in np.random.default_rng(0).permutation(firsts).tolist() if dataset[number].media]

    def _another_scene(self, number: int) -> list[Frame]:
        media = self.questions.dataset.media
        own = media[self.donors].tolist().index(media[number])
        cause = "there is no other scene"
        for donor in (self.donors[own + 1 :] + self.donors[:own])[:_DONORS_TRIED]:
            try:
                return Shown.of(self.questions.record(donor), self.rule).frames
            except InputError as error:
                cause = str(error)
        raise InputError(f"geometry cannot be swapped: {cause}")


def _centre_square(image: Image.Image) -> Image.Image:
    side = min(image.size)
    left, top = (image.width - side) // 2, (image.height - side) // 2
    return image.crop((left, top, left + side, top + side))


def contact_sheet(frames: list[Frame], most: int = 8, height: int = 96) -> Image.Image:
    """A strip of small frames, by which a report shows what a row was about."""
    picked = evenly(len(frames), most)
    small = [ImageOps.contain(frames[index].image, (2 * height, height), Image.Resampling.BOX) for index in picked]
    sheet, left = Image.new("RGB", (sum(one.width + 2 for one in small) - 2, height), "white"), 0
    for one in small:
        sheet.paste(one, (left, 0))
        left += one.width + 2
    return sheet
