"""A room that is encoded once and can be asked about many times."""

from collections.abc import Iterable, Sequence
from threading import Lock
from typing import Any, overload

from geovlm.inference.answer import Answer
from geovlm.inference.encoded import EncodedScene
from geovlm.inference.options import DEFAULT_NEW_TOKENS, AskOptions, GeometryMode, check_question
from geovlm.inference.sense import Question, answer
from geovlm.media import Frame
from geovlm.model.assembly import Assembly
from geovlm.model.turns import Turn, opening


class Scene:
    """Made by `Model.scene`. The frames are encoded at the first question."""

    def __init__(self, assembly: Assembly, frames: Sequence[Frame], crop: bool = False) -> None:
        self.frames = tuple(frames)
        self._encoded = EncodedScene(assembly, [frame.image for frame in frames], crop)
        self._lock = Lock()

    @overload
    def ask(self, questions: str, **options: Any) -> Answer: ...  # type: ignore[overload-overlap]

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
        options = {
            "geometry": geometry,
            "max_new_tokens": max_new_tokens,
            "reasoning_tokens": reasoning_tokens,
        }
        answers = self._answer(dialogues, options)
        return answers[0] if single else answers

    def chat(self) -> "Conversation":
        """Start a conversation, in which each question sees the earlier ones and their answers."""
        return Conversation(self)

    def _answer(self, dialogues: Sequence[Sequence[Turn]], options: dict[str, Any]) -> list[Answer]:
        questions = [Question(self._encoded, turns) for turns in dialogues]
        # Branches grow in the prefix's own memory, so threads take turns.
        with self._lock:
            return answer(self._encoded.assembly, questions, AskOptions.parse(options, "option"))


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
