"""A room that is encoded once and can be asked about many times."""

from collections.abc import Iterable, Sequence
from functools import cached_property
from threading import Lock
from typing import Any, overload

import numpy as np

from geovlm.boxes import Camera
from geovlm.errors import InputError, ReplyError
from geovlm.files import PathLike
from geovlm.inference import cameras
from geovlm.inference.answer import Answer
from geovlm.inference.encoded import EncodedScene
from geovlm.inference.options import DEFAULT_NEW_TOKENS, AskOptions, GeometryMode, check_question
from geovlm.inference.pointing import checked_point, marked_point
from geovlm.inference.results import Description, Detections, Location
from geovlm.inference.sense import Question, answer
from geovlm.media import Frame
from geovlm.model.assembly import Assembly
from geovlm.model.turns import Turn, opening, with_frame_labels
from geovlm.runtime.hub import Source
from geovlm.scoring import box_replies


class Scene:
    """Made by `Model.scene`. The frames are encoded at the first question."""

    def __init__(
        self,
        assembly: Assembly,
        frames: Sequence[Frame],
        crop: bool = False,
        fov: float | None = None,
        camera_model: PathLike | None = None,
    ) -> None:
        if fov is not None and camera_model is not None:
            raise InputError("give either a field of view or a camera model, not both")
        self.frames = tuple(frames)
        self.encoded = EncodedScene(assembly, frames, crop)
        self._assembly, self._lock = self.encoded.assembly, Lock()
        self._known_cameras = cameras.known_or_assumed(frames, fov)
        self._camera_model = None if camera_model is None else Source.find(camera_model)

    @overload
    def ask(self, questions: str, **options: Any) -> Answer: ...

    @overload
    def ask(self, questions: Iterable[str], **options: Any) -> list[Answer]: ...

    def ask(  # type: ignore[misc]
        self,
        questions: str | Iterable[str],
        *,
        geometry: GeometryMode | bool = "auto",
        max_new_tokens: int = DEFAULT_NEW_TOKENS,
        reasoning_tokens: int | None = None,
    ) -> Answer | list[Answer]:
        """Answer one question, or several together. Each is answered as if it were the only one.

        With `geometry="auto"`, geometry is used as the model was built to: always, or when it asks.
        `reasoning_tokens` bounds what such a model may write before asking.
        """
        single = isinstance(questions, str) or not isinstance(questions, Iterable)
        texts = [questions] if single else list(questions)
        dialogues = [[opening(len(self.frames), check_question(text))] for text in texts]
        options = {"geometry": geometry, "max_new_tokens": max_new_tokens, "reasoning_tokens": reasoning_tokens}
        answers = self._answer(dialogues, options)
        return answers[0] if single else answers

    def chat(self) -> "Conversation":
        """Start a conversation, in which each question sees the earlier ones and their answers."""
        return Conversation(self)

    def locate(self, description: str, **options: Any) -> Location:
        """Find an object: a frame that shows it, and its box in that frame's camera. The options are `ask`'s."""
        turns = with_frame_labels([opening(len(self.frames), box_replies.locate_prompt(check_question(description)))])
        [reply] = self._answer([turns], {"max_new_tokens": box_replies.LOCATE_TOKENS} | options)
        found = box_replies.read_location(reply.text, len(self.frames), self._assembly.config.box_angles, strict=False)
        if found is None or not found[1].volume:
            raise ReplyError(f"a frame from 0 to {len(self.frames) - 1} and a box for {description!r}", reply.text)
        return Location(found[0], reply, self.frames, self.cameras, description, found[1])

    def describe(self, point: Sequence[float] | np.ndarray | None = None, **options: Any) -> Description:
        """Caption the object at (x, y, z) in the first frame's camera, or else at the scene's red point."""
        at = marked_point(self.frames) if point is None else checked_point(point)
        reply = self.ask(box_replies.describe_prompt(at), **{"max_new_tokens": box_replies.DESCRIBE_TOKENS} | options)
        if not reply.text:
            raise ReplyError("a caption", reply.text)
        return Description(0, reply, self.frames, self.cameras, at)

    def detect(self, **options: Any) -> Detections:
        """List labelled boxes in the first frame's camera. A list that is cut short keeps its complete entries."""
        limit = min(box_replies.DETECT_TOKENS, self._assembly.backbone.context // 4)
        reply = self.ask(box_replies.DETECT_PROMPT, **{"max_new_tokens": limit} | options)
        found = box_replies.read_detections(reply.text, self._assembly.config.box_angles, strict=False)
        solid = [(label, box) for label, box in found or () if box.volume]
        if found is None or (found and not solid):
            raise ReplyError("a list of labelled boxes", reply.text)
        return Detections(0, reply, self.frames, self.cameras, solid)

    def gates(self) -> np.ndarray:
        """How much geometry each visual token takes, from 0 to 1: (layers, frames, rows, columns)."""
        if self.encoded.gates is None and self._assembly.config.has_token_gates:
            self.ask(".", geometry="on", max_new_tokens=1)  # They depend on the frames alone.
        if self.encoded.gates is None:
            raise InputError("this model has no token gates")
        return self.encoded.gates.float().cpu().numpy()

    @cached_property
    def cameras(self) -> list[Camera]:
        """Each frame's intrinsics, by which boxes are placed on the pictures."""
        if self._camera_model is None:
            return self._known_cameras
        return cameras.estimated(self.frames, self._camera_model, self._assembly.placement)

    def _answer(self, dialogues: Sequence[Sequence[Turn]], options: dict[str, Any]) -> list[Answer]:
        checked = AskOptions.parse(options, "option")
        questions = [Question(self.encoded, turns, checked) for turns in dialogues]
        # Branches grow in the prefix's own memory, so threads take turns.
        with self._lock:
            return answer(questions)


class Conversation:
    def __init__(self, scene: Scene) -> None:
        self._scene = scene
        self._turns: list[Turn] = []

    def ask(self, question: str, **options: Any) -> Answer:
        """Answer in the light of the conversation so far. The options are those of `Scene.ask`."""
        asked = opening(0 if self._turns else len(self._scene.frames), check_question(question))
        [reply] = self._scene._answer([[*self._turns, asked]], options)
        self._turns += [asked, Turn("assistant", (reply.text,))]
        return reply
