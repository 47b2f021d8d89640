"""`geovlm serve` through the real `openai` client, and its page in Chromium. All on loopback."""

import http.client
import io
import json
import random
import shutil
import socket
import subprocess
import sys
import tempfile
import threading
import time
import zipfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx
import numpy as np
import openai
import pytest
import torch
from playwright.sync_api import expect, sync_playwright

import geovlm
from conftest import pictures
from geovlm.inference import sense
from geovlm.inference.decoding import Reply
from geovlm.media.capture import write_capture
from serving import media_part, serving
from workload import write_video


@pytest.fixture
def model(tiny):
    return tiny("qwen2.5-vl-tiny")


@pytest.fixture(autouse=True)
def no_files_are_left(tmp_path, monkeypatch):
    (folder := tmp_path / "temporary").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(folder))
    yield
    assert list(folder.glob("geovlm-*")) == []


def png(seed=0, size=(160, 120)):
    pictures(1, size, seed)[0].save(buffer := io.BytesIO(), "PNG")
    return buffer.getvalue()


def user(text, *media):
    return {
        "role": "user",
        "content": [*(media_part(data, "image_url") for data in media), {"type": "text", "text": text}],
    }


def client(address, key="none"):
    return openai.OpenAI(base_url=f"{address}/v1", api_key=key, max_retries=0)


def ask(chat, *messages, **options):
    return chat.chat.completions.create(model="geovlm", messages=messages, **{"max_tokens": 6} | options)


def text_of(reply):
    if isinstance(reply, openai.Stream):
        return "".join(chunk.choices[0].delta.content or "" for chunk in reply if chunk.choices)
    return reply.choices[0].message.content


def zipped(members):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, data in members.items():
            archive.writestr(name, data)
    return buffer.getvalue()


def count_encodings(model):
    calls = []
    model.assembly.encoder_module.register_forward_hook(lambda *_: calls.append(1))
    return calls


def test_answers_are_the_librarys(model, tmp_path):
    video = write_video(tmp_path / "room.mp4", 12, (80, 60))
    conversation = model.scene(video).chat()
    first, second = (conversation.ask(question, max_new_tokens=6) for question in ("Why?", "How far?"))
    with serving(model) as (address, _):
        chat, opening = (
            client(address),
            {"role": "user", "content": [media_part(video.read_bytes()), {"type": "text", "text": "Why?"}]},
        )
        reply = ask(chat, opening)
        assert (text_of(reply), reply.used_geometry, reply.choices[0].finish_reason) == (first.text, True, "length")
        assert (reply.usage.prompt_tokens, reply.usage.completion_tokens) == (first.prompt_tokens, 6)
        later = [opening, {"role": "assistant", "content": first.text}, {"role": "user", "content": "How far?"}]
        chunks = list(ask(chat, *later, stream=True, stream_options={"include_usage": True}))
        pieces = [chunk.choices[0].delta.content for chunk in chunks[:-2]]
        assert ("".join(pieces), len(pieces) > 2, chunks[-2].used_geometry) == (second.text, True, True)
        assert chunks[-1].usage.completion_tokens == 6
        assert not ask(chat, opening, extra_body={"geometry": "off"}).used_geometry
        assert not ask(chat, {"role": "developer", "content": "Be brief."}, user("No picture?")).used_geometry
        assert [one.id for one in chat.models.list()] == ["geovlm"]
        assert httpx.get(f"{address}/health").json() == {"status": "ok"}


def test_stops_and_temperature(model):
    with serving(model) as (address, _):
        chat, question = client(address), user("Why?", png())
        for seed in range(12):
            sampling = {"temperature": 1, "seed": seed, "max_tokens": 20}
            whole = text_of(ask(chat, question, **sampling))
            assert (
                text_of(ask(chat, question, stream=True, **sampling))
                == whole
                != text_of(ask(chat, question, max_tokens=20))
            )
            if "\ufffd" not in (stop := whole[len(whole) // 2 :][:5]):
                stopped = ask(chat, question, stop=stop, **sampling)
                assert (text_of(stopped), stopped.choices[0].finish_reason) == (whole.partition(stop)[0], "stop")
                assert text_of(ask(chat, question, stop=[stop], stream=True, **sampling)) == whole.partition(stop)[0]


def test_reasoning_is_never_streamed(tiny, monkeypatch):
    model, generate = tiny(method="geosense"), sense.generate
    expected = model.scene(pictures(1)).ask("Why?", geometry="on", max_new_tokens=6).text
    thought = [*model.assembly.prompter.template.encode("I need depth"), model.assembly.prompter.trigger]

    def reason(assembly, requests):
        if not requests or not requests[0].trigger_steps:
            return generate(assembly, requests)
        for end in range(1, len(thought) + 1):
            requests[0].watch(thought[:end])
        return [Reply(thought, True, [1.0], [1.0])]

    monkeypatch.setattr(sense, "generate", reason)
    with serving(model) as (address, _):
        chunks = list(ask(client(address), user("Why?", png()), stream=True))
    assert ("".join(chunk.choices[0].delta.content or "" for chunk in chunks), chunks[-1].reasoning) == (
        expected,
        "I need depth",
    )


def test_scenes_are_cached_by_content_and_leave_by_age(model):
    (scene := model.scene([png(0), png(1)])).ask("Why?", max_new_tokens=6)
    calls = count_encodings(model)
    with serving(model, cache_mb=2.5 * scene.encoded.nbytes / 1e6) as (address, _):
        encodings = []
        for seeds in [(0, 1), (0, 1), (1, 0), (0, 1), (0, 2), (0, 1), (1, 0)]:
            ask(client(address), user("Why?", *map(png, seeds)))
            encodings.append(len(calls))
    assert encodings == [1, 1, 2, 2, 3, 3, 4]


def test_a_capture_is_uploaded_once_and_asked_by_id(tiny, tmp_path):
    model, matrix = tiny(encoder="measured"), [[150, 0, 80], [0, 150, 60], [0, 0, 1]]
    capture = geovlm.Capture(pictures(), intrinsics=matrix, depths=np.full((2, 120, 160), 2.0), poses=[np.eye(4)] * 2)
    write_capture(tmp_path / "scan", geovlm.read_frames(capture))
    archive = Path(shutil.make_archive(tmp_path / "scan", "zip", tmp_path, "scan")).read_bytes()
    scene = model.scene(tmp_path / "scan")
    with serving(model) as (address, _):
        mine, theirs = (httpx.post(f"{address}/v1/scenes", files={"file": archive}).json() for _ in range(2))
        assert (len(mine["frames"]), mine["id"] != theirs["id"], len(mine["id"]) > 32) == (2, True, True)
        assert (
            text_of(ask(client(address), user("Why?"), extra_body={"scene_id": mine["id"]}))
            == scene.ask("Why?", max_new_tokens=6).text
        )
        np.testing.assert_allclose(
            httpx.post(f"{address}/v1/scenes/{mine['id']}/gates").json()["gates"], scene.gates().mean(0), atol=1e-6
        )
        assert httpx.get(f"{address}/v1/scenes").status_code == 405
        assert httpx.delete(f"{address}/v1/scenes/{mine['id']}").status_code == 200
        with pytest.raises(openai.NotFoundError):
            ask(client(address), user("Why?"), extra_body={"scene_id": mine["id"]})
        assert ask(client(address), user("Why?"), extra_body={"scene_id": theirs["id"]}).used_geometry


def test_media_cannot_name_a_file_or_an_address(model, photos):
    lens = {"fl_x": 100, "frames": [{"file_path": str(photos / "a.png")}]}
    with serving(model, body_mb=1) as (address, _), socket.create_server(("127.0.0.1", 0)) as bait:
        bait_url = f"http://127.0.0.1:{bait.getsockname()[1]}/a.png"
        for url in (bait_url, str(photos / "a.png"), (photos / "a.png").as_uri()):
            with pytest.raises(openai.BadRequestError, match="data URL"):
                ask(client(address), {"role": "user", "content": [{"type": "image_url", "image_url": {"url": url}}]})
        for data, status, cause in [
            (
                f"#EXTM3U\n#EXT-X-TARGETDURATION:1\n#EXTINF:1,\n{bait_url}\n#EXT-X-ENDLIST\n".encode(),
                400,
                "item 1: not a video",
            ),
            (json.dumps(lens).encode(), 400, "not a video"),
            (zipped({"transforms.json": json.dumps(lens)}), 400, "outside its archive"),
            (zipped({"../../written.png": png()}), 400, "outside itself"),
            (zipped({"a.png": bytes(3_000_000)}), 413, "an archive may hold"),
            (zipped({"a.png": png()})[:-30], 400, "zip"),
            (png()[:300], 400, "truncated"),
        ]:
            refused = httpx.post(f"{address}/v1/scenes", files={"file": ("transforms.json", data)})
            assert (refused.status_code, cause in refused.text, "geovlm-" in refused.text) == (status, True, False), (
                refused.text
            )
        bait.setblocking(False)
        with pytest.raises(BlockingIOError):
            bait.accept()
    assert list(photos.rglob("written.png")) == []


def test_who_may_connect(model, cli):
    assert cli("serve", "--host", "0.0.0.0").refused("needs an API key")
    with serving(model) as (address, _):
        for headers in ({"origin": "https://other.example"}, {"origin": "null"}, {"host": "other.example"}):
            assert httpx.post(f"{address}/v1/chat/completions", headers=headers).status_code == 403
        assert (
            "frame-ancestors 'none'"
            in httpx.get(address, headers={"origin": address}).headers["content-security-policy"]
        )
        assert cli("serve", "--port", address.rpartition(":")[2]).refused("cannot listen")
    with serving(model, api_key="secret") as (address, _):
        with pytest.raises(openai.AuthenticationError):
            client(address, "wrong").models.list()
        assert client(address, "secret").models.list().data
        assert [httpx.get(address, auth=auth).status_code for auth in (None, ("me", "wrong"), ("me", "secret"))] == [
            401,
            401,
            200,
        ]


def test_limits(model):
    with serving(model, body_mb=0.2, megapixels=0.02, frames=2, tokens=50) as (address, _):
        for message, options, cause in [
            (user("Why?", png(size=(200, 120))), {}, "0.02 megapixels"),
            (user("Why?", *[png()] * 3), {}, "limit of 2"),
            (user("Why?", png()), {"extra_body": {"frames": 3}}, "limit of 2"),
            (user("Why?"), {"max_tokens": 51}, "limit of 50"),
            (user("7" * 40_000), {"stream": True}, "context"),
            (user("Why?"), {"n": 2}, "n: "),
            ({"role": "assistant", "content": "Hm."}, {}, "the user's"),
        ]:
            with pytest.raises(openai.BadRequestError, match=cause):
                ask(client(address), message, **options)
        for path, kind in [("chat/completions", "application/json"), ("scenes", "multipart/form-data; boundary=x")]:
            head = b'--x\r\nContent-Disposition: form-data; name="f"; filename="f"\r\n\r\n'
            for body in (head + bytes(200_000), iter([head, bytes(200_000)])):  # With a stated length, and without.
                assert (
                    httpx.post(f"{address}/v1/{path}", content=body, headers={"content-type": kind}).status_code == 413
                )
        assert (
            httpx.post(f"{address}/v1/chat/completions", content=b"{").json()["error"]["type"]
            == "invalid_request_error"
        )


def test_waiting_questions_are_batched_and_a_full_queue_refuses(model):
    entered, release, sizes = threading.Event(), threading.Event(), []

    def hold(module, arguments, logits):
        sizes.append(len(logits))
        entered.set()
        assert release.wait(60)

    model.assembly.network.head.register_forward_hook(hold)
    with serving(model, queue=5) as (address, app), ThreadPoolExecutor(5) as pool:
        replies = [pool.submit(ask, client(address), user("First?", png()), max_tokens=1)]
        assert entered.wait(60)
        replies += [pool.submit(ask, client(address), user(f"{n}?", png()), max_tokens=1) for n in range(4)]
        while len(app.state.api.worker._waiting) < 4:
            time.sleep(0.01)
        with pytest.raises(openai.RateLimitError):
            ask(client(address), user("One more?"))
        release.set()
        assert [reply.result().usage.completion_tokens for reply in replies] == [1] * 5
    assert [size for size in sizes if size] == [1, 4]


@pytest.mark.parametrize("stream", [False, True])
def test_a_client_that_hangs_up_stops_its_answer(model, stream):
    steps, started = [], threading.Event()

    def slow_step(*_):
        steps.append(started.set() if len(steps) > 5 else None)
        time.sleep(0.02)

    model.assembly.network.head.register_forward_hook(slow_step)
    model.assembly.backbone.end_tokens = frozenset()
    with serving(model) as (address, _):
        connection = http.client.HTTPConnection(address.removeprefix("http://"))
        connection.request(
            "POST",
            "/v1/chat/completions",
            json.dumps({"messages": [user("Why?", png())], "max_tokens": 2000, "stream": stream}),
        )
        assert started.wait(60)
        connection.close()
        assert ask(client(address), user("Why?", png())).usage.completion_tokens == 6
    assert len(steps) < 2000


def test_a_thousand_mixed_requests(model):
    questions = ["Why?", "How far is the sofa?", "Which way?"]
    scenes = [model.scene(png(seed)) for seed in range(6)]
    expected = [[answer.text for answer in scene.ask(questions, max_new_tokens=3)] for scene in scenes]
    assert len({tuple(texts) for texts in expected}) == 6
    budget, fatal = 3.5 * scenes[0].encoded.nbytes, model.assembly.prompter.template.encode("~")[0]

    def run_out(module, arguments):
        if fatal in arguments[0].ids:
            raise torch.OutOfMemoryError("CUDA out of memory.")

    model.assembly.network.register_forward_pre_hook(run_out)
    with serving(model, cache_mb=budget / 1e6) as (address, app):

        def act_as_client(number):
            draw, chat, held = random.Random(number), client(address), []
            for _ in range(63):
                scene, question, luck = draw.randrange(6), draw.randrange(3), draw.random()
                if luck < 0.05:
                    with pytest.raises(openai.BadRequestError):
                        ask(chat, user("Why?", png(scene)[:300]))
                elif luck < 0.1:
                    with pytest.raises(openai.InternalServerError, match="out of memory"):
                        ask(chat, user("~", png(scene)))
                else:
                    reply = ask(chat, user(questions[question], png(scene)), max_tokens=3, stream=luck > 0.6)
                    assert text_of(reply) == expected[scene][question]
                held.append(app.state.api.scenes.nbytes)
            return max(held)

        with ThreadPoolExecutor(16) as pool:
            assert budget / 2 < max(pool.map(act_as_client, range(16))) <= budget


def test_the_command(model, tmp_path):
    model.save(tmp_path / "mine")
    command = [sys.executable, "-m", "geovlm", "serve", "--model", tmp_path / "mine", "--port", "0"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            address = next(
                line for line in process.stderr if line.startswith("Serving mine at http://127.0.0.1:")
            ).split()[-1]
            assert ask(client(address), user("Why?", png())).used_geometry
        finally:
            process.terminate()


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium on the PATH")
def test_the_page(model, photos, monkeypatch):
    markup, decode = '<img src=x onerror="window.broken=1"><b>bold</b>', model.assembly.prompter.template.decode
    with serving(model, api_key="secret") as (address, _), sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page, requested = browser.new_page(http_credentials={"username": "me", "password": "secret"}), []
        page.on("request", lambda request: requested.append(request.url))
        expect.set_options(timeout=60_000)
        page.goto(address)
        page.get_by_text("Try the example room").click()
        expect(page.locator("#frames img")).to_have_count(8)

        monkeypatch.setattr(model.assembly.prompter.template, "decode", lambda ids: markup + decode(ids))
        page.get_by_label("Question").fill(markup)
        page.get_by_role("button", name="Ask").click()
        expect(page.locator(".answer .note")).to_have_text(["With geometry", "Without geometry"])
        expect(page.locator(".question")).to_have_text(markup)
        expect(page.locator(".answer .text").first).to_contain_text(markup)
        assert page.locator("#messages img, #messages b").count() == 0

        expect(page.locator("#status")).to_contain_text("Done")
        page.get_by_label("Gate map").check()
        expect(page.locator("#frames canvas")).to_have_count(8)
        box = '{"frame": 2, "bbox_3d": [0, 0, 3, 2, 1, 1, 0, 0, 0]}'
        monkeypatch.setattr(model.assembly.prompter.template, "decode", lambda ids: box)
        page.get_by_label("Question").fill("the sofa")
        page.get_by_role("button", name="Locate").click()
        expect(page.get_by_alt_text("The box on frame 2")).to_be_visible()

        expect(page.locator("#status")).to_contain_text("Done")
        page.locator("#files").set_input_files([photos / "a.png", photos / "b.png"])
        expect(page.locator("#frames img")).to_have_count(2)
        expect(page.locator("#status")).to_contain_text("Done")
        page.locator("#files").set_input_files(__file__)
        expect(page.locator("#status")).to_contain_text("not a video or image")
        browser.close()
    assert all(url.startswith((address, "data:")) for url in requested)
