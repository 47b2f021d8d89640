"""The routes."""

import asyncio
import json
from base64 import b64encode
from collections.abc import AsyncIterator
from io import BytesIO
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from fastapi import APIRouter, Request
from PIL import Image, ImageOps
from pydantic import BaseModel, PositiveFloat, PositiveInt
from starlette.concurrency import run_in_threadpool
from starlette.datastructures import UploadFile
from starlette.responses import JSONResponse, Response, StreamingResponse

from geovlm.errors import InputError
from geovlm.inference.answer import Answer
from geovlm.inference.scene import Scene
from geovlm.inference.sense import Question
from geovlm.media.images import natural_order
from geovlm.model.assembly import Assembly
from geovlm.serve.chat import ChatRequest, Completion
from geovlm.serve.limits import MEGABYTE, Limits, Refusal
from geovlm.serve.scenes import Scenes
from geovlm.serve.uploads import Upload, from_data_url
from geovlm.serve.worker import TEXT_ONLY, Job, Worker

_PREVIEW, _PICTURE = (480, 480), (960, 960)


class SceneForm(BaseModel):
    frames: PositiveInt | None = None
    depth_scale: PositiveFloat | None = None


class LocateRequest(BaseModel):
    description: str


class Api:
    def __init__(self, assembly: Assembly, name: str, limits: Limits) -> None:
        self._assembly, self._name, self._limits = assembly, name, limits
        self.scenes = Scenes(limits.cache_mb * MEGABYTE)
        self.worker = Worker(assembly, self.scenes)
        self.router = APIRouter()
        for method, path, route in [
            ("GET", "/health", self.health),
            ("GET", "/v1/models", self.models),
            ("POST", "/v1/chat/completions", self.chat),
            ("POST", "/v1/scenes", self.add_scene),
            ("DELETE", "/v1/scenes/{scene_id}", self.delete_scene),
            ("POST", "/v1/scenes/{scene_id}/gates", self.gates),
            ("POST", "/v1/scenes/{scene_id}/locate", self.locate),
        ]:
            self.router.add_api_route(path, route, methods=[method], response_model=None)  # type: ignore[arg-type]

    async def health(self) -> dict[str, str]:
        return {"status": "ok"}

    async def models(self) -> dict[str, Any]:
        config = self._assembly.config
        model = {"id": self._name, "object": "model", "created": 0, "owned_by": "geovlm"}
        about = {name: getattr(config, name) for name in ("method", "trained", "on_demand", "has_token_gates")}
        return {"object": "list", "data": [model | about]}

    async def chat(self, request: Request) -> Response:
        asked = ChatRequest.model_validate_json(await request.body())
        asked.check()
        options, upload = asked.options(self._limits), None
        key = TEXT_ONLY if asked.scene_id is None else self.scenes.key_of(asked.scene_id)
        if urls := asked.urls():
            upload = await run_in_threadpool(
                lambda: self._upload(list(map(from_data_url, urls)), asked.frames, asked.depth_scale)
            )
        completion, pieces, loop = (
            Completion(self._name, asked),
            asyncio.Queue[str | None](),
            asyncio.get_running_loop(),
        )

        def listen(text: str | None) -> bool:
            if text is not None and asked.stream and (new := completion.advance(text)):
                loop.call_soon_threadsafe(pieces.put_nowait, new)
            return job.abandoned.is_set() or completion.has_stopped(text or "")

        def question(scene: Scene) -> Question:
            return Question(
                scene.encoded, asked.turns(upload.counts if upload else (), len(scene.frames)), options, listen
            )

        job = Job(upload.key if upload else key, upload, question)
        job.result.add_done_callback(lambda _: loop.call_soon_threadsafe(pieces.put_nowait, None))
        self.worker.submit(job)
        # The response starts with its first text, so that what fails before then gets its own status.
        first = await _unless_abandoned(request, job, asyncio.ensure_future(pieces.get()))
        if first is None:
            answer = _settled(job)
            if not asked.stream:
                return JSONResponse(completion.whole(answer))
        return StreamingResponse(_events(completion, job, first, pieces), media_type="text/event-stream")

    async def add_scene(self, request: Request) -> dict[str, Any]:
        async with request.form(max_fields=8) as form:
            settings = SceneForm.model_validate({key: value for key, value in form.items() if isinstance(value, str)})
            files = [value for _, value in form.multi_items() if isinstance(value, UploadFile)]
            if not files:
                raise InputError("send the video, photos or zipped capture as the files of a multipart form")
            # Browsers list dropped files in no particular order.
            files.sort(key=lambda file: natural_order(Path(file.filename or "")))
            upload = await run_in_threadpool(
                self._upload, [file.file for file in files], settings.frames, settings.depth_scale
            )

        def previews(scene: Scene) -> list[dict[str, Any]]:
            return [
                {"index": f.index, "seconds": f.seconds, "image": _data_url(f.image, _PREVIEW)} for f in scene.frames
            ]

        frames = await self._run(request, Job(upload.key, upload, previews))
        return {"id": self.scenes.new_id(upload.key), "object": "scene", "frames": frames}

    async def delete_scene(self, scene_id: str) -> dict[str, Any]:
        self.scenes.delete(scene_id)
        return {"id": scene_id, "deleted": True}

    async def gates(self, scene_id: str, request: Request) -> dict[str, Any]:
        def read(scene: Scene) -> dict[str, Any]:
            canvas = scene.encoded.views.canvas
            filled = np.divide(canvas.frame_sizes, canvas.size)  # Less than 1 where a frame is padded.
            return {"gates": scene.gates().mean(axis=0).tolist(), "filled": filled.tolist()}

        return await self._run(request, Job(self.scenes.key_of(scene_id), None, read))

    async def locate(self, scene_id: str, request: Request) -> dict[str, Any]:
        description = LocateRequest.model_validate_json(await request.body()).description

        def find(scene: Scene) -> dict[str, Any]:
            found = scene.locate(description)
            return found.to_dict() | {"image": _data_url(found.draw()[found.frame], _PICTURE)}

        return await self._run(request, Job(self.scenes.key_of(scene_id), None, find))

    def _upload(self, files: list[BinaryIO], frames: int | None, depth_scale: float | None) -> Upload:
        with self.worker.expecting():
            return Upload(
                files, frames or min(self._assembly.config.frames, self._limits.frames), depth_scale, self._limits
            )

    async def _run(self, request: Request, job: Job) -> Any:
        self.worker.submit(job)
        await _unless_abandoned(request, job, asyncio.wrap_future(job.result))
        return _settled(job)


async def _unless_abandoned(request: Request, job: Job, awaited: asyncio.Future) -> Any:
    """Wait, but tell the worker to drop the job if its client hangs up first."""

    async def disconnection() -> None:
        while (await request.receive())["type"] != "http.disconnect":
            pass

    hung_up = asyncio.ensure_future(disconnection())
    try:
        await asyncio.wait([awaited, hung_up], return_when=asyncio.FIRST_COMPLETED)
        if not awaited.done():
            job.abandoned.set()
            await asyncio.wrap_future(job.result)  # It holds its place in the queue, and its files, until then.
            raise Refusal(400, "abandoned", "the client hung up")
        return awaited.result()
    finally:
        hung_up.cancel()
        awaited.cancel()


def _settled(job: Job) -> Any:
    if isinstance(outcome := job.result.result(), Refusal):
        raise Refusal(outcome.status, outcome.code, str(outcome))
    return outcome


async def _events(
    completion: Completion, job: Job, piece: str | None, pieces: asyncio.Queue[str | None]
) -> AsyncIterator[str]:
    def event(body: dict[str, Any]) -> str:
        return f"data: {json.dumps(body)}\n\n"

    try:
        yield event(completion.chunk({"role": "assistant", "content": ""}))
        while piece is not None:
            yield event(completion.chunk({"content": piece}))
            piece = await pieces.get()
        outcome: Answer | Refusal = job.result.result()
        for body in [outcome.body] if isinstance(outcome, Refusal) else completion.last_chunks(outcome):
            yield event(body)
        yield "data: [DONE]\n\n"
    finally:
        job.abandoned.set()


def _data_url(image: Image.Image, within: tuple[int, int]) -> str:
    ImageOps.contain(image, within).save(buffer := BytesIO(), "JPEG", quality=85)
    return "data:image/jpeg;base64," + b64encode(buffer.getvalue()).decode()
