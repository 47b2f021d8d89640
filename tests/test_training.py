"""`geovlm train`: its gradients, its recipes, and that nothing is lost."""

import errno
import json
import signal
import subprocess
import sys
import time
from collections import Counter

import pytest
import torch
import torch.nn.functional as F
from safetensors.torch import load_file
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import geovlm
import random_models
from conftest import BACKBONES, METHODS, dialogue, first_logits, pictures, torchrun, write_rows
from geovlm.model.assembly import Assembly
from geovlm.runtime import frozen
from geovlm.training import run, saving
from geovlm.training.learner import Learner
from geovlm.training.mix import Mix
from geovlm.training.recipe import Recipe, load_recipe, shipped_recipes
from reference import Reference

ROWS = [
    *(dialogue(f"<image><image>\nHow far is {n}?", f"{n} meters", images=["a.png", "b.png"]) for n in range(3)),
    dialogue("First <image>\nWhy?", "So.", "And <image>?", "The same, really.", images=["c.png", "a.png"]),
    dialogue("No picture?", "None"),
]
ASKING = dialogue("<image>\nHow far?", "I need depth. <vggt>", "<image><vggt>\nHow far?", "2", image="a.png")
ONE_EXACT_STEP = {"steps": 1, "max_gradient_norm": None, "train": "full", "train_connector": True, "device": "cpu"}


@pytest.fixture
def start(tiny, tmp_path):
    def save(*arguments, **options):
        tiny(*arguments, **options).save(tmp_path / "start")
        return tmp_path / "start"

    return save


@pytest.fixture
def data(photos):
    return write_rows(photos / "rows.jsonl", ROWS)


def gradients(out):
    """After one step, Adam's first moment is a tenth of the gradient."""
    state = load_file(out / "checkpoints/step-000001/training.safetensors")
    return {name.removeprefix("exp_avg/"): 10 * value for name, value in state.items() if name.startswith("exp_avg/")}


def metrics(out):
    return [json.loads(line) for line in (out / "metrics.jsonl").read_text().splitlines()]


def close(found, expected):
    torch.testing.assert_close(found, expected, atol=2e-5, rtol=1e-4)


@pytest.mark.parametrize("backbone", BACKBONES)
def test_packed_gradients_are_those_of_the_stock_model(start, photos, backbone):
    model = start(backbone)
    talks = [["How far?", "2 meters"], ["Which way?", "left", "Sure?", "Yes, left"]]
    data = write_rows(photos / "rows.jsonl", [dialogue(*talk, images=["a.png", "b.png"]) for talk in talks])
    out = geovlm.train(model=model, data=data, out=photos / "out", gradient_checkpointing=True, **ONE_EXACT_STEP)

    reference, losses = Reference(geovlm.load(model, device="cpu")), []
    reference.network.requires_grad_()
    images = reference.images([photos / "a.png", photos / "b.png"])
    for talk in talks:
        logits, ids = reference.logits(images, talk)
        for reply in range(1, len(talk), 2):
            # A reply runs from the end of the prompt to its end token, which one newline follows.
            first, last = (reference.inputs(images, talk[:end])["input_ids"].shape[1] for end in (reply, reply + 1))
            losses.append(F.cross_entropy(logits[first - 1 : last - 2], ids[first : last - 1], reduction="none"))
    (loss := torch.cat(losses).mean()).backward()
    assert metrics(out)[0]["loss"] == pytest.approx(loss.item(), abs=1e-5)
    close(gradients(out), {name: weight.grad for name, weight in reference.network.named_parameters()})


@pytest.mark.parametrize("backbone", BACKBONES)
@pytest.mark.parametrize("method", METHODS)
def test_packing_changes_neither_loss_nor_gradients(start, photos, backbone, method):
    data = write_rows(photos / "rows.jsonl", [*ROWS, ROWS[3], ASKING])
    common = {"model": start(backbone, method), "data": data, "geometry_share": 1, **ONE_EXACT_STEP}
    packed = geovlm.train(out=photos / "packed", **common)
    single = geovlm.train(out=photos / "single", questions_per_scene=1, tokens_per_pass=1, **common)
    assert metrics(packed)[0]["loss"] == pytest.approx(metrics(single)[0]["loss"], abs=1e-5)
    close(gradients(packed), gradients(single))
    assert all(value.any() for name, value in gradients(packed).items() if name.startswith(("fusion.", "tokens.")))


@pytest.mark.parametrize(
    ("strategy", "method", "kind"), [("ddp", "geosense", "lora"), ("fsdp", "guide-on-demand", "full")]
)
def test_two_ranks_equal_one(start, photos, strategy, method, kind):
    # In batches of two, a rank has geometry while the other has none, only text, or nothing at all.
    rows = [dialogue("<image><vggt>\nFar?", "Very far", image="a.png"), dialogue("<image>\nRed?", "No", image="b.png")]
    data = write_rows(photos / "rows.jsonl", [*rows, ROWS[4]])
    settings = {"train": kind, "train_connector": True, "batch_size": 2, "steps": 8, "save_every": 1, "seed": 1}
    settings |= {"keep_checkpoints": 8, "max_gradient_norm": 100, "tokens_per_pass": 1, "gradient_checkpointing": True}
    model = start("qwen2.5-vl-tiny", method)
    batches = Mix(Recipe(data=data).data, Recipe(batch_size=2, seed=1)).batches(0)
    assert {(0, 1), (0, 2), (0,)} <= {tuple(sorted(int(g.rows[0]) for g in next(batches))) for _ in range(8)}

    one = geovlm.train(model=model, data=data, validation=data, out=photos / "one", device="cpu", **settings)
    flags = [f"--set={key}={value}" for key, value in (settings | {"strategy": strategy}).items()]
    command = ["train", "--model", model, "--data", data, "--validation", data, "--out", photos / "two", *flags]
    torchrun(*command)
    close(gradients(photos / "two"), gradients(one))
    assert metrics(photos / "two") == [pytest.approx(row, rel=2e-3, abs=1e-5) for row in metrics(one)]

    finished = load_file(photos / "two/geovlm.safetensors", backend="pread")
    (photos / "two/geovlm.json").unlink()
    (photos / "two/checkpoints/step-000008").rename(photos / "lost")
    torchrun(*command)
    torch.testing.assert_close(load_file(photos / "two/geovlm.safetensors"), finished, atol=0, rtol=0)


@pytest.mark.parametrize("name", shipped_recipes())
def test_every_recipe_runs(base, data, name):
    build = load_recipe(name).build or load_recipe("small-video").build
    backbone = base("qwen3-vl-tiny" if "Qwen3" in build.backbone else "qwen2.5-vl-tiny")
    options = build.options | {"tokens_per_frame": 6}
    small = {"backbone": str(backbone), "encoder": str(base("vggt-tiny")), "method": build.method, "options": options}
    data = write_rows(data, [*ROWS, dialogue("<image>\nFar?", "<vggt>", image="a.png")]) if "small-p" in name else data
    # Three steps at the papers' rates change the loss by less than bfloat16 rounds it.
    settings = {"model": None, "encoder": None, "build": small, "dtype": "float32", "device": "cpu"}
    out = geovlm.train(name, data=data, steps=3, out=data.parent / "out", **settings)
    assert metrics(out)[-1]["loss"] < metrics(out)[0]["loss"]
    assert geovlm.load(out).config.trained


@pytest.mark.parametrize(
    ("recipe", "cause"),
    [
        ("learning_rate: 1e-4", "unknown key 'learning_rate'"),
        ("batchsize: 4", "did you mean 'batch_size'"),
        ("data: [{file: a, wieght: 2}]", "did you mean 'weight'"),
        ("rate: fast", "rate: Input should be a valid number"),
        ("rate: 1\nrate: 2", "duplicate key"),
        ("extends: guide5b", "did you mean 'guide-5b'"),
        ("extends: recipe.yaml", "extends itself"),
        ("- a list", "mapping"),
    ],
)
def test_bad_recipes(cli, tmp_path, recipe, cause):
    (tmp_path / "recipe.yaml").write_text(recipe)
    assert cli("train", tmp_path / "recipe.yaml", "--out", tmp_path / "out").refused(cause)


def test_a_recipes_paths_start_at_its_folder(tmp_path):
    (tmp_path / "r.yaml").write_bytes(b"\xef\xbb\xbfextends: vgllm\r\ndata: rows.csv\r\nrate: 2e-5\r\n")
    recipe = load_recipe(tmp_path / "r.yaml")
    assert (recipe.data[0].file, recipe.rate, recipe.schedule) == (tmp_path / "rows.csv", 2e-5, "cosine")


@pytest.mark.parametrize("single_source", [False, True])
def test_an_epoch_has_each_row_as_often_as_its_weight(tmp_path, single_source):
    rows = [{"media": f"{number % 3}.mp4", "question": "Q", "answer": "A"} for number in range(40)]
    sources = [{"file": write_rows(tmp_path / f"{weight}.jsonl", rows), "weight": weight} for weight in (1, 2, 0.25)]
    recipe = Recipe(data=sources, batch_size=7, questions_per_scene=4, single_source_batches=single_source)
    mix = Mix(recipe.data, recipe)
    batches = mix.epoch(0)
    groups = [group for batch in batches for group in batch]
    seen = [Counter(row for group in groups if group.dataset is one for row in group.rows) for one in mix.datasets]
    assert [(len(counts), set(counts.values())) for counts in seen] == [(40, {1}), (40, {2}), (10, {1})]
    assert all(len(group) <= 4 and len(set(group.rows % 3)) == 1 for group in groups)
    sizes = sorted(sum(map(len, batch)) for batch in batches)
    assert sizes == ([3, 3, 5, *[7] * 17] if single_source else [4, *[7] * 18])
    assert len(batches) == mix.steps_per_epoch()
    assert all(len({id(group.dataset) for group in batch}) == 1 for batch in batches) == single_source


def test_bad_rows_are_named_before_anything_starts(cli, start, photos):
    (photos / "cut.png").write_bytes((photos / "a.png").read_bytes()[:200])
    bad = [dialogue("Q", "A", image="gone.png"), dialogue("Q", "A", image="cut.png"), dialogue("7" * 5000, "A")]
    data = write_rows(photos / "rows.jsonl", [ROWS[0], *bad])
    command = ["train", "--model", start("smolvlm-tiny"), "--data", data, "--steps", 1, "--out", photos / "out"]
    assert cli(*command).refused("line 2", "gone.png: no such file", "line 3", "truncated", "line 4: it needs 5,0")
    assert not (photos / "out").exists()
    assert "Skipping 3 bad rows" in cli(*command, "--skip-bad-rows").err
    assert len((photos / "out/skipped.txt").read_text().splitlines()) == 3


def test_the_defaults_learn_a_small_file(cli, start, photos):
    answers = {"a": "left", "b": "right", "c": "behind"}
    (photos / "rows.csv").write_text(
        "media,question,answer\n" + "".join(f"{k}.png,Where?,{v}\n" for k, v in answers.items())
    )
    out = photos / "out"
    command = [
        "train",
        "--model",
        start(fresh=True),
        "--data",
        photos / "rows.csv",
        "--validation",
        photos / "rows.csv",
    ]
    assert cli(*command, "--out", out, "--steps", 60).out == f"{out}\n"
    model = geovlm.load(out)
    assert {name: model.scene(photos / f"{name}.png").ask("Where?").text for name in answers} == answers
    board = EventAccumulator(str(out / "tensorboard")).Reload()
    assert [len(board.Scalars(name)) for name in ("loss", "gate/layer_5", "validation_loss")] == [60, 60, 10]
    assert geovlm.read_frames(out / "training.png")[0].image.width > 1000
    assert [path.name for path in sorted((out / "checkpoints").iterdir())] == [f"step-0000{n}" for n in (48, 54, 60)]
    assert cli(*command, "--out", out, "--steps", 60).refused("finished")
    assert cli(*command, "--out", photos).refused("not a run of `geovlm train`")


@pytest.mark.parametrize("stages", [["lora", "lora"], ["lora", "full"], ["full", "lora"], ["fusion"]], ids="-".join)
def test_what_was_trained_is_what_is_loaded(start, photos, stages, monkeypatch):
    learners = []
    monkeypatch.setattr(run, "Learner", lambda *arguments: learners.append(Learner(*arguments)) or learners[-1])
    data, model = write_rows(photos / "rows.jsonl", [ASKING]), start("qwen2.5-vl-tiny", "geosense")  # Tied embeddings.
    before = first_logits(geovlm.load(model, device="cpu").scene(pictures()), "How far?")
    for number, kind in enumerate(stages):
        settings = {"train": kind, "train_connector": True, "steps": 3, "rate": 3e-3, "device": "cpu"}
        model = geovlm.train(model=model, data=data, out=photos / str(number), **settings)
    live, loaded = geovlm.Model(learners[-1].assembly), geovlm.load(model, device="cpu")
    for geometry in ("on", "auto"):
        found, expected = (first_logits(one.scene(pictures()), "How far?", geometry=geometry) for one in (loaded, live))
        close(found, expected)
    assert (found - before).abs().max() > 0.01
    assert found[-1] != 0  # The trigger's row.
    loaded.save(photos / "copy")
    assert first_logits(geovlm.load(photos / "copy", device="cpu").scene(pictures()), "How far?").equal(found)


def test_a_published_checkpoint_trains_and_lends_its_projector(start, photos):
    published = random_models.write_published(photos / "published", "qwen2.5-vl-tiny", "vggt-tiny", geosense=True)
    common = {"data": write_rows(photos / "rows.jsonl", [ASKING]), "steps": 2, "device": "cpu"}
    out = geovlm.train(model=published, out=photos / "out", **common)
    assert metrics(out)[1]["loss"] < metrics(out)[0]["loss"]
    assert geovlm.load(out).config.layout == "geosense"

    ours = start("qwen2.5-vl-tiny", "geosense", projector_hidden=4096)
    lent = geovlm.train(model=ours, projector_from=published, fusion_rate=1e-12, out=photos / "lent", **common)
    merger = load_file(published / "model.safetensors")["geometry_merger.mlp.2.weight"]
    close(load_file(lent / "geovlm.safetensors")["fusion.projector.down.weight"], merger.float())


def test_a_killed_run_reaches_the_same_weights(cli, start, data):
    out = data.parent / "out"
    command = ["train", "--model", start(), "--data", data, "--steps", 40, "--set", "batch_size=2", "--device", "cpu"]
    process = subprocess.Popen([sys.executable, "-m", "geovlm", *map(str, command), "--out", out])
    while not (out / "checkpoints/step-000008").exists():
        assert process.poll() is None
        time.sleep(0.01)
    process.send_signal(signal.SIGSTOP)
    assert cli(*command, "--out", out).refused("another process")
    process.kill()
    process.wait()
    assert cli(*command, "--out", out, "--set", "rate=1").refused("rate was 0.0005")
    assert "resuming after step" in cli(*command, "--out", out).err
    assert cli(*command, "--out", data.parent / "whole").status == 0
    for name in ("geovlm.safetensors", "metrics.jsonl"):
        assert (out / name).read_bytes() == (data.parent / "whole" / name).read_bytes()


def test_a_full_disk_spoils_no_checkpoint(start, data, monkeypatch):
    settings = {"model": start(), "data": data, "steps": 3, "keep_checkpoints": 1, "out": data.parent / "out"}
    save = saving.save_tensors

    def fill_up(tensors, path):
        if "000002" in str(path):
            path.write_bytes(b"half")
            raise OSError(errno.ENOSPC, "No space left on device")
        save(tensors, path)

    with monkeypatch.context() as patch, pytest.raises(geovlm.InputError, match="No space left"):
        patch.setattr(saving, "save_tensors", fill_up)
        geovlm.train(**settings)
    [kept] = (data.parent / "out/checkpoints").iterdir()
    assert (kept.name, geovlm.load(kept).config.trained) == ("step-000001", True)
    assert [row["step"] for row in metrics(geovlm.train(**settings))] == [1, 2, 3]


def test_a_loss_that_is_not_finite_stops_the_run(start, data):
    with pytest.raises(geovlm.InputError, match=r"finite.*last good checkpoint is .*step-"):
        geovlm.train(model=start(), data=data, steps=10, rate=1e30, out=data.parent / "out")
    for kept in (data.parent / "out/checkpoints").iterdir():
        assert all(tensor.isfinite().all() for tensor in load_file(kept / "geovlm.safetensors").values())
    assert not (data.parent / "out/geovlm.json").exists()


@pytest.mark.parametrize("train", ["lora", "full"])
def test_bfloat16_layers_learn_the_same_at_a_size_that_is_laid_out(start, data, monkeypatch, train):
    common = {"model": start(), "data": data, "dtype": "bfloat16", **ONE_EXACT_STEP, "train": train}
    expected = gradients(geovlm.train(out=data.parent / "small", **common))
    monkeypatch.setattr(frozen, "_FEWEST_WEIGHTS", 1)
    found = gradients(geovlm.train(out=data.parent / "large", **common))
    assert found.keys() == expected.keys()
    assert sum((found[name] - one).norm() for name, one in expected.items()) < 0.05 * sum(
        map(torch.norm, expected.values())
    )


def test_the_feature_cache(start, data, monkeypatch):
    calls, folder, runs = [], data.parent / "cache", iter(range(100))
    for name in ("see", "sense"):
        original = getattr(Assembly, name)
        monkeypatch.setattr(Assembly, name, lambda *arguments, call=original: calls.append(1) or call(*arguments))
    common = {"model": start(), "data": data, "steps": 2, "cache": folder, "device": "cpu"}

    def encoder_calls(**settings):
        calls.clear()
        losses = metrics(geovlm.train(out=data.parent / f"out{next(runs)}", **common | settings))
        return len(calls), losses

    cold = encoder_calls()
    assert (cold[0], encoder_calls()) == (4, (0, cold[1]))
    entries = sorted(folder.glob("*.features-v1"))
    entries[0].write_bytes(entries[0].read_bytes()[:100])
    assert encoder_calls() == (1, cold[1])
    assert encoder_calls(dtype="bfloat16")[0] == 4
    pictures(1, seed=9)[0].save(data.parent / "c.png")
    budget = 2.5 * max(entry.stat().st_size for entry in entries)
    assert encoder_calls(cache_gb=budget / 1e9)[0] >= 2
    assert sum(entry.stat().st_size for entry in folder.iterdir()) <= budget
