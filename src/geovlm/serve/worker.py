"""The one thread that runs the model. Questions that wait on one scene are answered as a batch."""

import logging
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from dataclasses import dataclass, field
from threading import Condition, Event, Thread
from typing import Any

from accelerate.utils.memory import clear_device_cache

from geovlm.errors import InputError
from geovlm.inference.batching import is_out_of_memory
from geovlm.inference.scene import Scene
from geovlm.inference.sense import Question, answer
from geovlm.model.assembly import Assembly
from geovlm.serve.limits import Refusal
from geovlm.serve.scenes import Scenes, gone
from geovlm.serve.uploads import Upload

logger = logging.getLogger("geovlm")
TEXT_ONLY = "no frames"  # The key of the scene of requests without media.
# Clients that were answered together ask again together. A batch waits until they stop arriving.
_QUIET_SECONDS, _LONGEST_WAIT_SECONDS = 0.025, 0.25


@dataclass(eq=False)
class Job:
    key: str
    upload: Upload | None  # What to decode if the scene is not cached. The worker closes it.
    # It gives a question, which joins a batch, or else the job's result.
    work: Callable[[Scene], Any]
    result: Future = field(default_factory=Future)
    abandoned: Event = field(default_factory=Event)


class Worker:
    def __init__(self, assembly: Assembly, scenes: Scenes) -> None:
        self._assembly, self._scenes = assembly, scenes
        self._waiting: list[Job] = []
        self._changed, self._stopping, self._arriving = Condition(), False, 0
        self._thread = Thread(target=self._run, name="geovlm-worker", daemon=True)
        self._thread.start()

    def submit(self, job: Job) -> None:
        job.result.set_running_or_notify_cancel()  # From here on, only this worker settles it.
        with self._changed:
            self._waiting.append(job)
            self._changed.notify()

    @contextmanager
    def expecting(self) -> Iterator[None]:
        """While a request's media is being checked, and its job is about to come."""
        with self._changed:
            self._arriving += 1
        try:
            yield
        finally:
            with self._changed:
                self._arriving -= 1
                self._changed.notify()

    def stop(self) -> None:
        """Finish what is waiting."""
        with self._changed:
            self._stopping = True
            self._changed.notify()
        self._thread.join()

    def _run(self) -> None:
        while jobs := self._next_batch():
            wanted = [job for job in jobs if not job.abandoned.is_set()]
            try:
                outcomes = self._outcomes(wanted) if wanted else {}
            except Exception as error:
                outcomes = dict.fromkeys(wanted, _refusal(error))
            for job in jobs:
                if job.upload is not None:
                    job.upload.close()
                job.result.set_result(outcomes.get(job))

    def _next_batch(self) -> list[Job]:
        with self._changed:
            self._changed.wait_for(lambda: self._waiting or self._stopping)
            deadline = time.monotonic() + _LONGEST_WAIT_SECONDS
            while time.monotonic() < deadline and (self._changed.wait(_QUIET_SECONDS) or self._arriving):
                pass
            batch = [job for job in self._waiting if job.key == self._waiting[0].key]
            self._waiting = [job for job in self._waiting if job not in batch]
        return batch

    def _outcomes(self, jobs: list[Job]) -> dict[Job, Any]:
        """Each job's result or `Refusal`."""
        key, upload = jobs[0].key, next((job.upload for job in jobs if job.upload), None)
        if (scene := self._scenes.get(key)) is None:
            if upload is None and key != TEXT_ONLY:
                raise gone()
            scene = Scene(self._assembly, upload.read() if upload else [])
        outcomes = {}
        for job in jobs:
            try:
                outcomes[job] = job.work(scene)
            except Exception as error:
                outcomes[job] = _refusal(error)
        questions = {job: outcome for job, outcome in outcomes.items() if isinstance(outcome, Question)}
        outcomes |= zip(questions, self._answers(list(questions.values())), strict=True)
        self._scenes.keep(key, scene)
        return outcomes

    def _answers(self, questions: list[Question]) -> list[Any]:
        """If a batch fails, its halves are tried, so that a fault fails only its own request."""
        try:
            return list(answer(questions))
        except Exception as error:
            if len(questions) == 1:
                return [_refusal(error)]
        half = len(questions) // 2
        return self._answers(questions[:half]) + self._answers(questions[half:])


def _refusal(error: Exception) -> Refusal:
    """Without the error's traceback, whose frames hold tensors."""
    if isinstance(error, Refusal):
        return Refusal(error.status, error.code, str(error))
    if isinstance(error, InputError):
        return Refusal(400, "invalid_input", str(error))
    if is_out_of_memory(error):
        clear_device_cache()
        return Refusal(503, "out_of_memory", "the server ran out of memory; use fewer frames or less text")
    logger.error(f"A request failed: {type(error).__name__}: {error}")
    return Refusal(500, "internal_error", "the request failed inside the server")
