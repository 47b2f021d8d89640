"""`geovlm ask`."""

import json
import sys
from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from geovlm.cli import options
from geovlm.cli.opening import open_scene
from geovlm.cli.output import notice, printable
from geovlm.errors import InputError

if TYPE_CHECKING:
    from geovlm import Answer, Model, Scene


def ask(
    media: options.Media,
    question: Annotated[
        list[str] | None,
        Option("--question", "-q", help="Repeat it for more. Without it: a conversation, or a question a line."),
    ] = None,
    model: options.Model = None,
    frames: options.Frames = None,
    point: options.Points = None,
    depth_scale: options.DepthScale = None,
    geometry: options.Geometry = "auto",
    max_new_tokens: Annotated[int, Option(min=1, help="The longest answer.")] = 256,
    reasoning_tokens: options.ReasoningTokens = None,
    positions: options.Positions = None,
    crop: Annotated[
        bool, Option("--crop", help="Crop portrait frames as the published checkpoints' code does.")
    ] = False,
    device: options.Device = None,
    dtype: options.DType = None,
    as_json: options.Json = False,
) -> None:
    """Ask questions about a video or photos. The scene is encoded once for all of them."""
    from geovlm.inference.options import check_question

    interactive = not question and sys.stdin.isatty()
    questions = question or ([] if interactive else _piped_questions())
    if not questions and not interactive:
        raise InputError("no question was given; pass -q TEXT")
    for text in questions:
        check_question(text)
    loaded, scene = open_scene(media, frames, point, depth_scale, model, device, dtype, positions, crop=crop)
    settings = {"geometry": geometry, "max_new_tokens": max_new_tokens, "reasoning_tokens": reasoning_tokens}
    if interactive:
        loaded.warn_if_untrained()
        _converse(loaded, scene, settings, as_json)
        return
    answers = scene.ask(questions, **settings)
    loaded.warn_if_untrained()
    for text, answer in zip(questions, answers, strict=True):
        _show(loaded, text, answer, as_json, with_question=len(questions) > 1)


def _piped_questions() -> list[str]:
    lines = sys.stdin.read().removeprefix("\ufeff").splitlines()
    return [line.strip() for line in lines if line.strip()]


def _converse(model: "Model", scene: "Scene", settings: dict[str, Any], as_json: bool) -> None:
    notice("Ask about the scene. An empty line or Ctrl-D ends the conversation.")
    conversation = scene.chat()
    while True:
        print("> ", end="", file=sys.stderr, flush=True)
        if not (question := sys.stdin.readline().strip()):
            return
        try:
            _show(model, question, conversation.ask(question, **settings), as_json, with_question=False)
        except InputError as error:
            notice(f"geovlm: {error}")


def _show(model: "Model", question: str, answer: "Answer", as_json: bool, with_question: bool) -> None:
    if as_json:
        fields = asdict(answer)
        row = {
            "question": question,
            "answer": fields.pop("text"),
            **fields,
            "positions": model.config.positions,
        }
        print(json.dumps(row), flush=True)
    else:
        print(printable(f"Q: {question}\nA: {answer.text}\n" if with_question else answer.text), flush=True)
    if answer.reasoning_ran_out:
        notice("The reasoning budget ran out, so this may be unfinished reasoning; raise --reasoning-tokens.")
    elif answer.truncated and not as_json:
        notice("This answer was cut short; raise --max-new-tokens.")
