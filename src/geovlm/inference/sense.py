"""Answering dialogues, with GeoSense's decision whether to use geometry in front of any fusion.

The first pass answers, or reasons and asks for geometry. Only those that asked take a second pass,
in which they cannot ask again.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

from geovlm.errors import InputError, PromptError
from geovlm.inference.answer import Answer
from geovlm.inference.batching import generate
from geovlm.inference.decoding import Reply, Request
from geovlm.inference.encoded import EncodedScene
from geovlm.inference.options import AskOptions
from geovlm.model import published
from geovlm.model.assembly import Assembly
from geovlm.model.prompt import Prompt
from geovlm.model.turns import TRIGGER_TEXT, Turn

# Called after each token with the answer so far, or with None while the text could still turn out
# to be reasoning. If it returns true, the reply ends there.
Listener = Callable[[str | None], bool]


@dataclass(frozen=True)
class Question:
    scene: EncodedScene
    turns: Sequence[Turn]  # The last is the user's.
    options: AskOptions = field(default_factory=AskOptions)
    listener: Listener | None = None


def answer(questions: Sequence[Question]) -> list[Answer]:
    answers: dict[int, Answer] = {}
    for assembly in dict.fromkeys(question.scene.assembly for question in questions):
        own = {number: question for number, question in enumerate(questions) if question.scene.assembly is assembly}
        answers.update(zip(own, _in_two_passes(assembly, list(own.values())), strict=True))
    return [answers[number] for number in range(len(questions))]


def _in_two_passes(assembly: Assembly, questions: Sequence[Question]) -> list[Answer]:
    requests = [_first(assembly, question) for question in questions]
    replies = generate(assembly, requests)
    answers = [_conclusion(assembly, *pair) for pair in zip(requests, replies, strict=True)]

    asking = [number for number, first in enumerate(answers) if first.triggered]
    again = [_second(assembly, questions[number], requests[number], replies[number]) for number in asking]
    for number, request, reply in zip(asking, again, generate(assembly, again), strict=True):
        first = answers[number]
        answers[number] = replace(
            _conclusion(assembly, request, reply),
            triggered=True,
            reasoning=first.reasoning,
            trigger_probability=first.trigger_probability,
        )
    return answers


def answer_each(questions: Sequence[Question], options: AskOptions) -> list[Answer | InputError]:
    """Answer all with the same options. A question that cannot be asked, such as one too long, fails alone."""
    try:
        return list(answer([replace(question, options=options) for question in questions]))
    except PromptError as error:
        if len(questions) == 1:
            return [error]
    half = len(questions) // 2
    return answer_each(questions[:half], options) + answer_each(questions[half:], options)


def require_geometry(assembly: Assembly, needed: bool) -> None:
    if needed and assembly.config.fusion is None:
        raise InputError(f"{assembly.config.backbone.name} is a plain model with no geometry encoder")


def _first(assembly: Assembly, question: Question) -> Request:
    mode = question.options.geometry
    require_geometry(assembly, mode == "on")
    if (
        mode == "on"
        or not assembly.config.on_demand
        or (mode == "off" and _decides_at_once(assembly, question.options))
    ):
        return _direct(assembly, question, None)
    prompt = assembly.prompter.encode(question.turns, question.scene.grid, geometry=False)
    return _request(assembly, question, prompt, may_trigger=True)


def _second(assembly: Assembly, question: Question, first: Request, reply: Reply) -> Request:
    if question.options.geometry != "off" or assembly.prompter.trigger is None:
        return _direct(assembly, question, assembly.prompter.template.decode(reply.ids))
    # Refused geometry, our models go on after their trigger, where they were taught to give their best guess.
    return _request(assembly, question, first.prompt.followed_by(reply.ids))


def _direct(assembly: Assembly, question: Question, reply: str | None) -> Request:
    """A request that has to be answered. `reply` is the first pass's, if there was one."""
    turns = question.turns
    if assembly.config.layout == "geosense":
        turns = published.second_pass(turns, reply)
    geometry = question.options.geometry != "off" and assembly.config.fusion is not None
    return _request(assembly, question, assembly.prompter.encode(turns, question.scene.grid, geometry))


def _request(assembly: Assembly, question: Question, prompt: Prompt, may_trigger: bool = False) -> Request:
    options, listener = question.options, question.listener
    limit = max(options.max_new_tokens, _budget(assembly, options) if may_trigger else 0)
    trigger_steps = 0 if not may_trigger else 1 if _decides_at_once(assembly, options) else limit

    def watch(ids: list[int]) -> bool:
        is_answer = trigger_steps <= 1 and ids != [assembly.prompter.trigger] and assembly.config.layout != "geosense"
        return listener is not None and listener(assembly.prompter.template.decode(ids).strip() if is_answer else None)

    return Request(question.scene, prompt, options, limit, trigger_steps, watch)


def _decides_at_once(assembly: Assembly, options: AskOptions) -> bool:
    """A model that was taught no reasoning asks with its first token, or not at all."""
    return assembly.config.trained and not assembly.config.reasoning_tokens and not _budget(assembly, options)


def _budget(assembly: Assembly, options: AskOptions) -> int:
    return assembly.config.reasoning_tokens if options.reasoning_tokens is None else options.reasoning_tokens


def _conclusion(assembly: Assembly, request: Request, reply: Reply) -> Answer:
    """What a pass came to: a trigger with its reasoning, or an answer within the answer's own limit."""
    decode, trigger = assembly.prompter.template.decode, assembly.prompter.trigger
    ids = reply.ids[: request.options.max_new_tokens]
    text = decode(ids)
    if assembly.config.layout == "geosense":  # A trigger that is spelled out cannot be forbidden.
        text = text.rpartition(TRIGGER_TEXT)[2]
    given = Answer(
        text.strip(), ids, request.prompt.uses_geometry, not reply.ended or ids != reply.ids, len(request.prompt)
    )
    if not request.trigger_steps:
        return given

    reasoning = decode(reply.ids)
    if trigger is None:
        reasoning, spelled, _ = reasoning.partition(TRIGGER_TEXT)
        triggered, probability = bool(spelled), _spelling_probability(assembly, reply) if spelled else None
    else:
        triggered, probability = reply.ids[-1] == trigger, max(reply.trigger_probabilities)
    if triggered:
        return replace(given, triggered=True, reasoning=reasoning.strip(), trigger_probability=probability)
    ran_out = _budget(assembly, request.options) > 0 and not reply.ended
    return replace(given, trigger_probability=probability, reasoning_ran_out=ran_out)


def _spelling_probability(assembly: Assembly, reply: Reply) -> float:
    """The probability of the tokens that first spell the trigger."""

    def spells(start: int, stop: int) -> bool:
        return TRIGGER_TEXT in assembly.prompter.template.decode(reply.ids[start:stop])

    stop = next(stop for stop in range(1, len(reply.ids) + 1) if spells(0, stop))
    start = next(start for start in reversed(range(stop)) if spells(start, stop))
    return math.prod(reply.chosen_probabilities[start:stop])
