"""Answering dialogues, with GeoSense's decision whether to use geometry in front of any fusion.

The first pass answers, or reasons and asks for geometry. Only those that asked take a second pass,
in which they cannot ask again.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from geovlm.errors import InputError, PromptError
from geovlm.inference.answer import Answer
from geovlm.inference.batching import generate
from geovlm.inference.decoding import Reply, Request
from geovlm.inference.encoded import EncodedScene
from geovlm.inference.options import AskOptions
from geovlm.model import published
from geovlm.model.assembly import Assembly
from geovlm.model.turns import TRIGGER_TEXT, Turn


@dataclass(frozen=True)
class Question:
    scene: EncodedScene
    turns: Sequence[Turn]  # The last is the user's.


def answer(assembly: Assembly, questions: Sequence[Question], options: AskOptions) -> list[Answer]:
    config, limit = assembly.config, options.max_new_tokens
    require_geometry(assembly, options.geometry == "on")
    allowed = options.geometry != "off" and config.fusion is not None
    if options.geometry == "on" or not config.on_demand:
        return _answer_directly(assembly, [_direct(assembly, one, allowed, limit) for one in questions], options)

    budget = config.reasoning_tokens if options.reasoning_tokens is None else options.reasoning_tokens
    requests = [
        Request(
            one.scene,
            assembly.prompter.encode(one.turns, one.scene.grid, False),
            max(limit, budget),
            True,
        )
        for one in questions
    ]
    replies = generate(assembly, requests, options)
    answers = [_first_answer(assembly, reply, limit, budget) for reply in replies]

    asking = [number for number, first in enumerate(answers) if first.triggered]
    again = [
        _second(assembly, questions[number], requests[number], replies[number], allowed, limit) for number in asking
    ]
    for number, second in zip(asking, _answer_directly(assembly, again, options), strict=True):
        first = answers[number]
        answers[number] = replace(
            second, triggered=True, reasoning=first.reasoning, trigger_probability=first.trigger_probability
        )
    return answers


def require_geometry(assembly: Assembly, needed: bool) -> None:
    if needed and assembly.config.fusion is None:
        raise InputError(f"{assembly.config.backbone.name} is a plain model with no geometry encoder")


def answer_each(assembly: Assembly, questions: Sequence[Question], options: AskOptions) -> list[Answer | InputError]:
    """Like `answer`, but a question that cannot be asked, such as one too long, fails alone."""
    try:
        return list(answer(assembly, questions, options))
    except PromptError as error:
        if len(questions) == 1:
            return [error]
    half = len(questions) // 2
    return answer_each(assembly, questions[:half], options) + answer_each(assembly, questions[half:], options)


def _direct(assembly: Assembly, question: Question, geometry: bool, limit: int, reply: str | None = None) -> Request:
    """A request that has to be answered. `reply` is the first pass's, if there was one."""
    turns = question.turns
    if assembly.config.layout == "geosense":
        turns = published.second_pass(turns, reply)
    return Request(question.scene, assembly.prompter.encode(turns, question.scene.grid, geometry), limit)


def _second(
    assembly: Assembly, question: Question, first: Request, reply: Reply, geometry: bool, limit: int
) -> Request:
    if geometry or assembly.prompter.trigger is None:
        return _direct(assembly, question, geometry, limit, assembly.prompter.template.decode(reply.ids))
    # Refused geometry, our models go on after their trigger, where they were taught to give their best guess.
    return Request(question.scene, first.prompt.followed_by(reply.ids), limit)


def _answer_directly(assembly: Assembly, requests: Sequence[Request], options: AskOptions) -> list[Answer]:
    answers = []
    for request, reply in zip(requests, generate(assembly, requests, options), strict=True):
        text = assembly.prompter.template.decode(reply.ids)
        if assembly.config.layout == "geosense":  # A trigger that is spelled out cannot be forbidden.
            text = text.rpartition(TRIGGER_TEXT)[2]
        answers.append(Answer(text.strip(), reply.ids, request.prompt.uses_geometry, truncated=not reply.ended))
    return answers


def _first_answer(assembly: Assembly, reply: Reply, limit: int, budget: int) -> Answer:
    """What a first pass came to: a trigger with its reasoning, or an answer within the answer's own limit."""
    decode, trigger = assembly.prompter.template.decode, assembly.prompter.trigger
    reasoning = decode(reply.ids)
    if trigger is None:
        reasoning, spelled, _ = reasoning.partition(TRIGGER_TEXT)
        triggered, probability = bool(spelled), _spelling_probability(assembly, reply) if spelled else None
    else:
        triggered, probability = reply.ids[-1] == trigger, max(reply.trigger_probabilities)
    if triggered:
        return Answer("", [], False, triggered=True, reasoning=reasoning.strip(), trigger_probability=probability)
    return Answer(
        decode(reply.ids[:limit]).strip(),
        reply.ids[:limit],
        used_geometry=False,
        truncated=not reply.ended or len(reply.ids) > limit,
        trigger_probability=probability,
        reasoning_ran_out=budget > 0 and not reply.ended,
    )


def _spelling_probability(assembly: Assembly, reply: Reply) -> float:
    """The probability of the tokens that first spell the trigger."""

    def spells(start: int, stop: int) -> bool:
        return TRIGGER_TEXT in assembly.prompter.template.decode(reply.ids[start:stop])

    stop = next(stop for stop in range(1, len(reply.ids) + 1) if spells(0, stop))
    start = next(start for start in reversed(range(stop)) if spells(start, stop))
    return math.prod(reply.chosen_probabilities[start:stop])
