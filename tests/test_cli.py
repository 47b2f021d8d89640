"""`geovlm ask` as a user runs it."""

import io
import os
import subprocess
import sys
from pathlib import Path

import pytest

import geovlm
from geovlm.cli.output import printable
from reference import Reference

EXAMPLE = Path(__file__).parents[1] / "examples/room.mp4"


@pytest.fixture
def model(tiny, tmp_path):
    tiny().save(tmp_path / "model")
    return tmp_path / "model"


def test_json_rows_follow_the_questions(cli, model):
    result = cli("ask", EXAMPLE, "-q", "Why?", "-q", "How far?", "--model", model, "--max-new-tokens", 3, "--json")
    answers = geovlm.load(model).scene(EXAMPLE).ask(["Why?", "How far?"], max_new_tokens=3)
    found = [(row["question"], row["answer"], row["token_ids"], row["used_geometry"]) for row in result.rows]
    assert found == [(q, a.text, a.token_ids, True) for q, a in zip(["Why?", "How far?"], answers, strict=True)]
    assert "untrained" in result.err


def test_questions_from_a_pipe(cli, model, monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.StringIO("\ufeffWhy?\r\n\nHow far?\n"))
    rows = cli("ask", EXAMPLE, "--model", model, "--max-new-tokens", 1, "--json").rows
    assert [row["question"] for row in rows] == ["Why?", "How far?"]
    assert cli("ask", EXAMPLE, "--model", model).refused("no question")


def test_a_terminal_starts_a_conversation(cli, model, monkeypatch):
    class Terminal(io.StringIO):
        def isatty(self):
            return True

    monkeypatch.setattr(sys, "stdin", Terminal("Why?\nHow far?\n"))
    rows = cli("ask", EXAMPLE, "--model", model, "--max-new-tokens", 4, "--json").rows
    conversation = geovlm.load(model).scene(EXAMPLE).chat()
    assert [row["token_ids"] for row in rows] == [
        conversation.ask(question, max_new_tokens=4).token_ids for question in ("Why?", "How far?")
    ]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--model", "/no/such/model"], "unknown model"),
        (["--model", EXAMPLE.parent], "not a model"),
        (["--frames", 0], "from 1"),
        (["--frames", "many"], "--frames"),
        (["--geometry", "maybe"], "--geometry"),
        (["-q", " "], "not empty"),
    ],
    ids=str,
)
def test_bad_arguments(cli, arguments, cause):
    assert cli("ask", EXAMPLE, "-q", "Why?", *arguments).refused(cause)


def test_running_out_of_memory_is_one_line(cli, model, monkeypatch):
    def run_out(*_):
        raise MemoryError

    monkeypatch.setattr("geovlm.model.assembly.Assembly.see", run_out)
    result = cli("ask", EXAMPLE, "-q", "Why?", "--model", model)
    assert (result.status, result.err.count("\n"), "fewer frames" in result.err) == (1, 1, True)


def test_an_unreachable_hub_is_one_line(tmp_path):
    environment = os.environ | {"HF_HUB_OFFLINE": "1", "HF_HOME": str(tmp_path)}
    command = [sys.executable, "-m", "geovlm", "ask", EXAMPLE, "-q", "Why?", "--model", "nobody/nothing"]
    result = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert (result.returncode, len(result.stderr.splitlines())) == (2, 1)
    assert "nobody/nothing" in result.stderr


def test_help_imports_nothing_heavy():
    imports = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "geovlm", "--help"], capture_output=True, text=True
    )
    assert "ask" in imports.stdout
    assert not {"torch", "numpy", "av", "pydantic"} & set(imports.stderr.split())


def test_model_text_cannot_drive_the_terminal():
    assert printable("a\x1b[2J\x9bb\r\nc\td") == "a\ufffd[2J\ufffdb\nc\td"


def test_the_default_model_leaves_general_questions_to_its_backbone(cli):
    question = "What colour is the sofa?"
    [row] = cli("ask", EXAMPLE, "-q", question, "--frames", 2, "--max-new-tokens", 12, "--json", "--device", "cpu").rows
    assert not row["used_geometry"]
    assert "red" in row["answer"].lower()
    plain = geovlm.load("HuggingFaceTB/SmolVLM2-256M-Video-Instruct", device="cpu")
    assert len(plain.config.backbone.revision) == 40
    assert row["token_ids"] == Reference(plain).ask(EXAMPLE, question, 2, 12)
