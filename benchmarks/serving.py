"""Benchmarks of the server, through the `openai` client on loopback."""

import base64
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from statistics import median

import openai

import workload
from bench import NEW_TOKENS
from geovlm.serve.app import create_app, listen, server
from geovlm.serve.limits import Limits
from measure import measured

CLIENTS = 8
_CHAT = ["Describe the room.", "What do you see?", "Describe the colours.", "Tell me about the wall."]


@contextmanager
def serving(model, api_key=None, **limits):
    """A server in a thread. Yields its address and its app."""
    app = create_app(model.assembly, "geovlm", api_key, Limits(**limits))
    running = server(app)
    with listen("127.0.0.1", 0) as listener:
        thread = threading.Thread(target=running.run, args=([listener],))
        thread.start()
        try:
            while thread.is_alive() and not running.started:
                time.sleep(0.01)
            yield f"http://127.0.0.1:{listener.getsockname()[1]}", app
        finally:
            running.should_exit = True
            thread.join()


def media_part(data, kind="video_url"):
    return {"type": kind, kind: {"url": "data:application/octet-stream;base64," + base64.b64encode(data).decode()}}


@contextmanager
def _asker(bench):
    """Asks about a video that it sends again with every question."""
    video = media_part(bench.video().read_bytes())
    with serving(bench.warm(bench.model("small"))) as (address, _):
        client = openai.OpenAI(base_url=f"{address}/v1", api_key="none")

        def ask(question, tokens):
            messages = [{"role": "user", "content": [video, {"type": "text", "text": question}]}]
            return client.chat.completions.create(model="geovlm", messages=messages, max_tokens=tokens)

        yield ask


def follow_up(bench):
    seconds = []
    with _asker(bench) as ask:
        for question in workload.questions(6):
            with measured(bench.device) as cost:
                ask(question, NEW_TOKENS)
            seconds.append(cost.seconds)
    return {"ratio": seconds[0] / median(seconds[1:]), "first_seconds": seconds[0], "seconds": median(seconds[1:])}


def clients(bench, chat):
    """Questions a second on one scene. `chat` has short questions and answers of up to 32 tokens."""
    questions, tokens = (_CHAT, 32) if chat else (workload.questions(6), NEW_TOKENS)
    rates = []
    with _asker(bench) as ask:
        ask("Warm up.", 1)

        def ask_all(client):
            return [ask(questions[(client + number) % len(questions)], tokens) for number in range(len(questions))]

        for count in (1, CLIENTS):
            with measured(bench.device) as cost, ThreadPoolExecutor(count) as pool:
                replies = [reply for own in pool.map(ask_all, range(count)) for reply in own]
            rates.append(len(replies) / cost.seconds)
    mean_tokens = sum(reply.usage.completion_tokens for reply in replies) / len(replies)
    return {"ratio": rates[1] / rates[0], "questions_a_second": rates[1], "tokens_an_answer": mean_tokens}
